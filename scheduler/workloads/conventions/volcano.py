"""Volcano: its PodGroup, with tasks, subgroups and network tiers, and its annotations on pods and their owners."""

from scheduler.model import wire
from scheduler.model.groups import Segments, roles_with
from scheduler.model.objects import SubgroupRule, Terms
from scheduler.model.settings import Settings
from scheduler.model.text import whole_number
from scheduler.workloads.conventions.base import (
    MIN_RESOURCES_UNUSED,
    PRIORITY_CLASS_UNUSED,
    Convention,
    GroupKind,
    Metadata,
    Reference,
    not_honoured,
    notes_on,
    parse_count,
)
from scheduler.workloads.positions import parse_index
from topology.errors import InputError
from topology.schemes import scoped

VOLCANO = "volcano"
"""Its scheduler's name, and the scope of the levels that HyperNodes name."""
TASK, PARTITION = "volcano.sh/task-spec", "volcano.sh/partition-id"
TASK_INDEX, _MIN_MEMBER = "volcano.sh/task-index", "scheduling.volcano.sh/group-min-member"


class NetworkTopology(wire.Wire, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: wire.Int32 | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(wire.Name, frozen=True):
    sub_group_size: wire.Int32 = 1
    min_sub_groups: wire.Int32 = 0
    label_selector: wire.LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class PodGroupSpec(wire.Wire, frozen=True):
    min_member: wire.Int32 | None = None
    min_task_member: dict[str, wire.Int32] = {}
    queue: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    min_resources: wire.Quantities | None = None
    priority_class_name: str = ""


class PodGroupStatus(wire.Wire, frozen=True):
    phase: str = ""


class PodGroup(wire.Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


def _tier_level(tier: object, settings: Settings) -> str:
    number = whole_number("the Volcano tier", tier, 0)
    if number not in settings.volcano_tiers:
        raise InputError(f"Volcano tier {number} stands for no level; add it to the setting volcano_tiers")
    return settings.volcano_tiers[number]


def _hard_level(topology: NetworkTopology | None, settings: Settings) -> str:
    if topology is None or topology.mode == "soft":
        return ""
    tier = topology.highest_tier_allowed
    return scoped(VOLCANO, topology.highest_tier_name) or ("" if tier is None else _tier_level(tier, settings))


def _subgroup_terms(policies: tuple[SubGroupPolicy, ...], settings: Settings) -> Terms:
    rules = []
    for policy in policies:
        size = whole_number("subGroupSize", policy.sub_group_size)
        least = whole_number("minSubGroups", policy.min_sub_groups, 0)
        level = _hard_level(policy.network_topology, settings) if size > 1 else ""
        selector = policy.label_selector.term if policy.label_selector else ()
        rules.append(SubgroupRule(policy.name, size, least, selector, policy.match_label_keys, level))
    minimum = sum(rule.size * rule.least for rule in rules)
    # A lone entry that tells no pods apart can only mean runs of consecutive ranks.
    if len(rules) == 1 and not (rules[0].selector or rules[0].keys):
        return Terms(minimum, segments=(Segments(rules[0].size, rules[0].level),) if rules[0].level else ())
    return Terms(minimum, rules=tuple(rules))


def pod_group_terms(group: PodGroup, settings: Settings) -> Terms:
    spec = group.spec
    subgroups, in_tasks = _subgroup_terms(spec.sub_group_policy, settings), sum(spec.min_task_member.values())
    minimum = max(in_tasks, 1) if spec.min_member is None else spec.min_member
    return Terms(
        minimum=max(minimum, subgroups.minimum or 0),
        # Volcano's Job controller always fills minTaskMember, and its scheduler ignores it below its sum.
        subgroups=roles_with(sorted(spec.min_task_member.items())) if minimum >= in_tasks else (),
        required=_hard_level(spec.network_topology, settings),
        queue=spec.queue,
        notes=notes_on(spec, {"min_resources": MIN_RESOURCES_UNUSED, "priority_class_name": PRIORITY_CLASS_UNUSED}),
    ).over(subgroups)


def _awaits_admission(group: PodGroup) -> bool:
    return group.status.phase in ("", "Pending")


POD_GROUP = GroupKind("PodGroup", "scheduling.volcano.sh", ("v1beta1",), PodGroup, pod_group_terms, _awaits_admission)


def _read(meta: Metadata) -> Reference:
    name = meta.get("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
    tier = meta.get("volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-highest-tier-allowed")
    hard = bool(tier) and meta.get("volcano.sh/network-topology-mode") != "soft"
    terms = Terms(
        minimum=parse_count(_MIN_MEMBER, meta.inherited(_MIN_MEMBER), 0),
        required=_tier_level(tier, meta.settings) if hard else "",
        queue=meta.get("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"),
        notes=not_honoured(meta.get, "volcano.sh/preemptable"),
    )
    return Reference(
        name,
        terms,
        POD_GROUP.key(meta.pod, name),
        role=meta.get(TASK),
        rank=parse_index(TASK_INDEX, meta.get(TASK_INDEX)),
        asks=hard or (terms.minimum or 0) > 1,
    )


CONVENTION = Convention(30, ("scheduling.k8s.io/", "scheduling.volcano.sh/", "volcano.sh/"), _read, (POD_GROUP,))
