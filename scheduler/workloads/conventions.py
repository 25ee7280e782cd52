"""How pods declare a gang: one small reader for each scheduler's keys. A new convention is one entry in READERS."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from scheduler.model import keys
from scheduler.model.objects import Key, Terms
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.text import listed, whole_number
from topology.errors import InputError
from topology.schemes import scoped

KUEUE, KAI, YUNIKORN = "kueue.x-k8s.io/", "kai.scheduler/", "yunikorn.apache.org/"
VOLCANO = "volcano"
VOLCANO_TASK, VOLCANO_PARTITION = "volcano.sh/task-spec", "volcano.sh/partition-id"
_HOSTNAME = "kubernetes.io/hostname"


class Reference(NamedTuple):
    """What one convention says about a pod."""

    name: str = ""
    terms: Terms = Terms()
    group: Key | None = None
    """The object that holds the rest of the terms."""
    part: str = ""
    role: str = ""
    rank: int | None = None
    asks: bool = False
    """It asks for a gang without naming one: the pod's controller is the gang."""
    per_role: bool = False
    """Its required level binds only the pods that state it."""


class Metadata(NamedTuple):
    pod: Pod
    owner: Mapping[str, str]
    """Labels and annotations of the pod's controller."""
    settings: Settings

    def get(self, *names: str) -> str:
        """The first of these keys on the pod, as a label or an annotation."""
        for name in names:
            if value := self.pod.labels.get(name) or self.pod.annotations.get(name):
                return value
        return ""

    def inherited(self, name: str) -> str:
        return self.get(name) or self.owner.get(name, "")


def _number(key: str, text: str, least: int = 1) -> int | None:
    return whole_number(key, text, least) if text else None


def _rank(key: str, text: str) -> int | None:
    return whole_number(key, text, 0, 1_000_000) if text else None


def _ignored(found: Callable[[str], str], *names: str) -> tuple[str, ...]:
    return tuple(f"{name} is not honoured" for name in names if found(name))


def _berth(meta: Metadata) -> Reference:
    stated = [*meta.pod.labels, *meta.pod.annotations]
    if unknown := [key for key in stated if key.startswith("berth.dev/") and key not in keys.POD_KEYS]:
        valid = ", ".join(sorted(keys.POD_KEYS - {keys.PLAN, keys.NUDGE}))
        raise InputError(f"unknown key {listed(unknown)}; the valid ones are {valid}")
    if meta.pod.annotations.get(keys.GANG_SIZE) == "":
        whole_number(keys.GANG_SIZE, "")
    terms = Terms(
        minimum=_number(keys.GANG_SIZE, meta.get(keys.GANG_SIZE)),
        required=meta.get(keys.REQUIRED_TOPOLOGY),
        segment_size=_number(keys.SEGMENT_SIZE, meta.get(keys.SEGMENT_SIZE)),
        segment_level=meta.get(keys.SEGMENT_TOPOLOGY),
    )
    return Reference(meta.get(keys.GANG), terms, rank=_rank(keys.RANK, meta.get(keys.RANK)))


def _kubernetes(meta: Metadata) -> Reference:
    group, namespace = meta.pod.group, meta.pod.namespace
    if len(group) > 1:
        return Reference(
            "-".join(filter(None, group)), group=("Workload.scheduling.k8s.io", namespace, group[0]), part=group[1]
        )
    return Reference(group[0], group=("PodGroup.scheduling.k8s.io", namespace, group[0])) if group else Reference()


def _scheduler_plugins(meta: Metadata) -> Reference:
    for label, api in (
        ("scheduling.x-k8s.io/pod-group", "scheduling.x-k8s.io"),
        ("pod-group.scheduling.sigs.k8s.io", "scheduling.sigs.k8s.io"),
    ):
        if name := meta.get(label):
            return Reference(name, group=(f"PodGroup.{api}", meta.pod.namespace, name))
    for prefix in ("pod-group.scheduling.sigs.k8s.io/", "pod-group.scheduling.x-k8s.io/"):
        if name := meta.get(prefix + "name"):
            return Reference(name, Terms(_number(prefix + "min-available", meta.get(prefix + "min-available"))))
    return Reference()


def volcano_level(tier: object, settings: Settings) -> str:
    number = whole_number("the Volcano tier", tier, 0)
    if number not in settings.volcano_tiers:
        raise InputError(f"Volcano tier {number} stands for no level; add it to the setting volcano_tiers")
    return settings.volcano_tiers[number]


def _volcano(meta: Metadata) -> Reference:
    name = meta.get("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
    tier = meta.get("volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-highest-tier-allowed")
    hard = tier and meta.get("volcano.sh/network-topology-mode") != "soft"
    minimum = "scheduling.volcano.sh/group-min-member"
    terms = Terms(
        minimum=_number(minimum, meta.inherited(minimum), 0),
        required=volcano_level(tier, meta.settings) if hard else "",
        queue=meta.get("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"),
        notes=_ignored(meta.get, "volcano.sh/preemptable"),
    )
    return Reference(
        name,
        terms,
        ("PodGroup.scheduling.volcano.sh", meta.pod.namespace, name) if name else None,
        role=meta.get(VOLCANO_TASK),
        rank=_rank("volcano.sh/task-index", meta.get("volcano.sh/task-index")),
        asks=bool(hard or (terms.minimum or 0) > 1),
    )


def _kai(meta: Metadata) -> Reference:
    name = meta.pod.annotations.get("pod-group-name", "")
    topology = meta.inherited(KAI + "topology")
    segment_level = scoped(topology, meta.inherited(KAI + "segment-topology-required-placement"))
    terms = Terms(
        minimum=_number(KAI + "batch-min-member", meta.inherited(KAI + "batch-min-member")),
        required=scoped(topology, meta.inherited(KAI + "topology-required-placement")),
        segment_size=_number(KAI + "segment-size", segment_level and meta.inherited(KAI + "segment-size")),
        segment_level=segment_level,
        queue=meta.inherited(KAI + "queue"),
        notes=_ignored(meta.inherited, "gpu-fraction", "gpu-memory", KAI + "preemptibility", KAI + "task-priority"),
    )
    group = ("PodGroup.scheduling.run.ai", meta.pod.namespace, name) if name else None
    return Reference(
        name, terms, group, role=meta.get(KAI + "subgroup-name"), asks=bool(terms.minimum or terms.required)
    )


def _kueue(meta: Metadata) -> Reference:
    required = meta.get(KUEUE + "podset-required-topology")
    level, size = meta.get(KUEUE + "podset-slice-required-topology"), meta.get(KUEUE + "podset-slice-size")
    notes: tuple[str, ...] = ()
    if text := meta.get(key := KUEUE + "podset-slice-required-topology-constraints"):
        layers = _json_list(key, text)
        level, size = str(layers[0].get("topology", "")), str(layers[0].get("size", ""))
        notes = (f"only the first layer of {key} is enforced",) if len(layers) > 1 else ()
    asks = bool(required or level or meta.get(KUEUE + "podset-preferred-topology"))
    selected = {need.key for choices in meta.pod.shape.constraints.required for term in choices for need in term}
    if _HOSTNAME in selected and meta.get(KUEUE + "workload", KUEUE + "tas"):
        required, level, notes = "", "", ()  # Kueue has chosen the node, within its own constraints.

    count, index = KUEUE + "pod-group-total-count", meta.get(KUEUE + "pod-group-pod-index-label")
    rank = _rank(index or KUEUE + "pod-group-pod-index", meta.get(index or KUEUE + "pod-group-pod-index"))
    terms = Terms(
        minimum=_number(count, meta.get(count)),
        required=required,
        segment_size=_number(KUEUE + "podset-slice-size", level and size),
        segment_level=level,
        notes=notes,
    )
    return Reference(meta.get(KUEUE + "pod-group-name"), terms, rank=rank, asks=asks, per_role=bool(required))


def _yunikorn(meta: Metadata) -> Reference:
    name = meta.get(YUNIKORN + "app-id", "applicationId", "spark-app-selector")
    text, role = meta.get(YUNIKORN + "task-groups"), meta.get(YUNIKORN + "task-group-name")
    if not (text or role):
        return Reference(terms=Terms(queue=meta.get(YUNIKORN + "queue")))
    groups = _json_list(YUNIKORN + "task-groups", text) if text else []
    minimums = tuple((str(group.get("name")), whole_number("minMember", group.get("minmember"), 0)) for group in groups)
    terms = Terms(
        minimum=whole_number("the sum of minMember", sum(count for _, count in minimums)) if groups else None,
        role_minimums=minimums,
        queue=meta.get(YUNIKORN + "queue", "queue").rpartition(".")[2],
        notes=_ignored(meta.get, YUNIKORN + "schedulingPolicyParameters"),
    )
    return Reference(name, terms, role=role, asks=True)


@lru_cache(maxsize=256)
def _json_list(key: str, text: str) -> list[dict[str, Any]]:
    """Keys come back in lower case, since Go reads them in any."""
    try:
        entries = msgspec.json.decode(text, type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{key} is not a JSON list of objects: {error}") from error
    if not entries:
        raise InputError(f"{key} is an empty list")
    return [{name.lower(): value for name, value in entry.items()} for entry in entries]


READERS: dict[str, Callable[[Metadata], Reference]] = {
    "berth": _berth,
    "kubernetes": _kubernetes,
    "scheduler-plugins": _scheduler_plugins,
    "volcano": _volcano,
    "kai": _kai,
    "kueue": _kueue,
    "yunikorn": _yunikorn,
}
"""Where two conventions state the same thing, the earlier wins."""

_PREFIXES = (
    "berth.dev/",
    "scheduling.",
    "pod-group",
    "volcano.sh/",
    KUEUE,
    KAI,
    YUNIKORN,
    "gpu-fraction",
    "gpu-memory",
)


def is_convention_key(key: str) -> bool:
    return key.startswith(_PREFIXES)
