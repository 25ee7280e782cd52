"""The other Kubernetes objects that Berth reads. Each has a `key` under which the cluster stores it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.autoscaling import Condition
from scheduler.model.formats import OrderRecord
from scheduler.model.groups import Segments, Subgroup, segments_over
from scheduler.model.node import Node
from scheduler.model.pod import Owner, Pod
from scheduler.model.selectors import AnyOf, Term, matches
from scheduler.model.suspension import Switch

Key = tuple[str, ...]


class SubgroupRule(Struct, frozen=True, cache_hash=True):
    """Makes a subgroup of the selected pods that have equal values for the keys."""

    name: str
    size: int
    least: int
    """How many of them the gang needs."""
    selector: Term
    keys: tuple[str, ...]
    level: str = ""

    @property
    def parent(self) -> Subgroup:
        return Subgroup(f"policy {self.name}".strip(), least=self.least)

    def subgroups_of(self, pod: Pod) -> tuple[Subgroup, ...]:
        values = [pod.labels.get(key, "") for key in self.keys]
        if not (all(values) and matches(self.selector, pod.labels)):
            return ()
        name = "-".join(filter(None, (self.name, *values)))
        return Subgroup(f"subgroup {name}", self.size, level=self.level, parent=self.parent.name), self.parent


class Terms(Struct, frozen=True, cache_hash=True):
    """What a gang asks for, in whichever convention it was written."""

    minimum: int | None = None
    subgroups: tuple[Subgroup, ...] = ()
    """Those that are declared by name. The gang needs each that has no parent."""
    required: str = ""
    segments: tuple[Segments, ...] = ()
    """Of the same ranks, the widest first."""
    rules: tuple[SubgroupRule, ...] = ()
    """The first that selects a pod counts."""
    replicated: int = 0
    """For a service, the pods that its controllers want now."""
    queue: str = ""
    notes: tuple[str, ...] = ()
    """Declared fields that Berth does not honour."""
    error: str = ""
    spares: int = 0
    held: bool = False
    """By its owner."""
    patience: float | None = None
    """In seconds. None leaves it to its queue."""
    time_limit: float | None = None
    """Likewise."""
    after: tuple[str, ...] = ()
    """The names of the jobs that must succeed first."""
    never_borrows: bool = False
    basic: bool = False
    """Its group has Kubernetes' basic policy, which neither asks for a gang nor states a size."""
    notice: float = 0
    saves_on_stop: bool = False
    replaces_surplus: bool = False
    """Its operator rolls members beyond the minimum by deleting them, and does not say how many it wants."""

    @property
    def needed(self) -> list[Subgroup]:
        return [*(rule.parent for rule in self.rules), *(one for one in self.subgroups if not one.parent)]

    def over(self, other: "Terms") -> "Terms":
        """These terms, with the gaps filled from the other's."""
        if self == _NO_TERMS or other == _NO_TERMS:  # As for most pods, several times over.
            return other if self == _NO_TERMS else self
        return Terms(
            self.minimum if self.minimum is not None else other.minimum,
            self.subgroups or other.subgroups,
            self.required or other.required,
            segments_over(self.segments, other.segments),
            self.rules or other.rules,
            self.replicated or other.replicated,
            self.queue or other.queue,
            tuple(dict.fromkeys(self.notes + other.notes)),
            self.error or other.error,
            self.spares or other.spares,
            self.held or other.held,
            self.patience if self.patience is not None else other.patience,
            self.time_limit or other.time_limit,
            self.after or other.after,
            self.never_borrows or other.never_borrows,
            self.basic or other.basic,
            self.notice or other.notice,
            self.saves_on_stop or other.saves_on_stop,
            self.replaces_surplus or other.replaces_surplus,
        )


_NO_TERMS = Terms()


class _Examined(Struct, frozen=True, kw_only=True):
    unknown_fields: tuple[str, ...] = ()
    """Where its kind bears on placement. Each is KIND.PATH."""


class Named(_Examined, frozen=True):
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Key:
        return self.kind, self.namespace, self.name


class Group(Named, frozen=True):
    """A PodGroup of any scheduler; `kind` is its API group. A Workload of Kubernetes 1.35 has several parts."""

    terms: Terms
    parts: dict[str, Terms] = {}
    unadmitted_since: float | None = None
    """Its operator makes no pods until a scheduler has admitted it."""
    parent: str = ""
    """The composite group that it is in."""


class WorkloadRole(Struct, frozen=True):
    name: str
    count: int
    template: Pod
    first_rank: int = 0
    pods_per_replica: int = 1
    minimum: int | None = None
    """Where fewer than `count` will do."""
    late_from: int | None = None
    """From this index on, its pods are created only once the others run."""
    stage: int = 0
    """Roles of different stages run one after the other, as separate gangs."""

    @property
    def ranks(self) -> range:
        return range(self.first_rank, self.first_rank + self.count)


def in_rank_order(roles: Iterable[WorkloadRole]) -> tuple[WorkloadRole, ...]:
    """Each role's ranks follow those of the role before it in its stage."""
    ranked, next_rank = [], Counter[int]()
    for role in roles:
        ranked.append(replace(role, count=max(role.count, 0), first_rank=next_rank[role.stage]))
        next_rank[role.stage] += ranked[-1].count
    return tuple(ranked)


class Sibling(NamedTuple):
    """One of several controllers that serve together, or that follow one another in a rollout."""

    kind: str
    name: str
    role: str
    """What it has in common with its other revisions."""
    revision: str
    replicas: int
    wanted: int
    """The replicas of its role, once any rollout is over."""
    size: int = 1
    """The pods in one replica."""


class Workload(Named, frozen=True):
    """A controller object: Job, JobSet, StatefulSet and so on."""

    uid: str
    roles: tuple[WorkloadRole, ...]
    owner: Owner | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    terms: Terms = Terms()
    """What its own spec asks of a scheduler."""
    deadline: float | None = None
    replicas: int = 0
    """Where it runs so many gangs, each of all its roles."""
    details: Struct | None = None
    """Whatever else its kind needs to remember."""
    switch: Switch | None = None
    """Where its kind can be suspended."""
    sibling_in: tuple[tuple[str, Sibling], ...] = ()
    """By the name of each set of siblings that it is in."""

    @property
    def pods(self) -> int:
        return sum(role.count for role in self.roles)

    @property
    def gpus(self) -> int:
        return sum(role.count * role.template.size.gpu for role in self.roles)


class LabelLevels(Named, frozen=True):
    """A Topology of Kueue or KAI."""

    keys: tuple[str, ...]
    """Nearest the node first."""
    aliases: dict[str, str]


class HyperNode(Named, frozen=True):
    tier: int
    tier_name: str
    children: frozenset[str]
    nodes: frozenset[str]
    patterns: tuple[str, ...]
    selectors: AnyOf


class NodeRequest(Named, frozen=True):
    """A ProvisioningRequest."""

    created: float
    conditions: dict[str, Condition]
    record: OrderRecord | None
    resize: str = ""
    """On GKE, the name with which its nodes are labelled."""

    @property
    def granted(self) -> Condition | None:
        found = self.conditions.get("Provisioned")
        return found if found and found.is_true else None


class Namespace(Named, frozen=True):
    labels: dict[str, str]


class PriorityClass(Named, frozen=True):
    value: int
    preempts: bool
    default: bool


class DisruptionBudget(Named, frozen=True):
    selector: Term | None
    allowed: int
    lets_unready_go: bool = False
    """Evicting a pod that is not ready takes nothing from it."""

    def covers(self, pod: Pod) -> bool:
        return self.namespace == pod.namespace and self.selector is not None and matches(self.selector, pod.labels)


ClusterObject = Node | Pod | Named
