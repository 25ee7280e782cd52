"""The three rules between pods, with kube-scheduler's meaning.

Each is a tally of certain pods on every node, kept as one row of the planner's `free` array and counted down like a
resource. So whatever seats a member or evicts a pod by arithmetic on that array keeps the rules up to date.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scheduler.model.rules import WHOLE_CLUSTER, PodTerm, Spread
from scheduler.model.selectors import NODE_NAME
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.rules.census import Roll
from topology.network import CLUSTER
from topology.schemes import NODE


@dataclass(frozen=True, eq=False)
class Domains:
    """The values of one topology key."""

    key: str
    level: str
    of_node: Ints
    size: int
    labelled: Flags
    """[nodes]"""

    @staticmethod
    def of(fleet: Fleet, key: str) -> "Domains":
        fabric, labelled = fleet.fabric, fleet.present
        if key in (NODE_NAME, WHOLE_CLUSTER):
            level = NODE if key == NODE_NAME else CLUSTER
        elif key in fabric.label_keys:
            level = fabric.label_level(key)
            labelled = labelled & fabric.labelled(level)
        else:
            level, labelled = NODE, np.zeros_like(labelled)
        if len(fabric.domains[level]) == len(fabric.order):
            level = NODE
        return Domains(key, level, fabric.domain_of[level], max(len(fabric.domains[level]), 1), labelled)

    @property
    def single_nodes(self) -> bool:
        return self.level == NODE

    @property
    def traits(self) -> list[Ints | Flags]:
        """What tells nodes apart. Where each is its own domain, its tally says all that there is to say."""
        return [self.labelled] if self.single_nodes else [self.labelled, self.of_node]

    def total(self, by_node: Ints | Flags) -> Ints:
        return np.bincount(self.of_node, by_node, self.size).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    row: int
    """Of `free`."""
    domains: Domains
    own: bool
    """The pods that must obey it also count toward it."""
    tallied: Callable[[Roll], Ints]
    """The entries of a roll that count."""

    @property
    def traits(self) -> list[Ints | Flags]:
        """Two nodes that are equal in these and in `free` are the same to the rule."""
        return self.domains.traits

    @abstractmethod
    def admits(self, free: Ints) -> Ints:
        """Per node, how many more pods may come now, if none went to another node."""

    def may_admit(self, free: Ints) -> Ints | None:
        """The same, whatever other members are seated first. None for no limit."""
        return self.admits(free)


@dataclass(frozen=True, eq=False)
class Repulsion(Rule):
    """Anti-affinity, in both directions. It does not hold on a node without the label."""

    def caps(self, free: Ints) -> Ints:
        taken = self.domains.total(-free[self.row] * self.domains.labelled) > 0
        return np.where(taken, 0, self._caps_when_empty)

    @cached_property
    def _caps_when_empty(self) -> Ints:
        return np.where(self.domains.total(self.domains.labelled) * self.own, 1, MANY)

    def admits(self, free: Ints) -> Ints:
        return self.caps(free)[self.domains.of_node]


@dataclass(frozen=True, eq=False)
class Attraction(Rule):
    """All of a pod's affinity terms. Only a pod that every one of them selects counts."""

    terms: tuple[PodTerm, ...]
    keys: tuple[Domains, ...]
    supplied: bool
    """Members that need not obey it count toward it."""

    @property
    def traits(self) -> list[Ints | Flags]:
        return [trait for domains in self.keys for trait in domains.traits]

    def first(self, free: Ints) -> bool:
        """No such pod exists yet."""
        return not any(free[self.row][domains.labelled].any() for domains in self.keys)

    def admits(self, free: Ints) -> Ints:
        if self.own and self.first(free):
            return np.full(free.shape[1], MANY)
        beside = [(domains.total(-free[self.row] * domains.labelled) > 0)[domains.of_node] for domains in self.keys]
        return np.where(np.all(beside, axis=0), MANY, 0)

    def may_admit(self, free: Ints) -> Ints | None:
        return None if self.supplied else self.admits(free)


@dataclass(frozen=True, eq=False)
class Skew(Rule):
    """Topology spread: with a new pod, its domain has at most `max_skew` more than the emptiest, the floor."""

    spread: Spread
    included: Flags
    """[nodes] Those whose pods and domains count."""
    planned: Ints
    """[domains] Pods for which room is held. They may never come, so they fill a domain but do not raise the floor."""

    @property
    def traits(self) -> list[Ints | Flags]:
        return [*self.domains.traits, self.included, self.planned[self.domains.of_node]]

    @cached_property
    def counted(self) -> Flags:
        """[domains] Those that set the floor. With fewer than minDomains none does, and it stays at 0."""
        counted = self.domains.total(self.included) > 0
        return counted if counted.sum() >= self.spread.min_domains else np.zeros_like(counted)

    def counts(self, free: Ints) -> Ints:
        return self.domains.total(-free[self.row] * self.included)

    def floor(self, counts: Ints) -> int:
        return int(counts[self.counted].min()) if self.counted.any() else 0

    def caps_at(self, counts: Ints, floor: int) -> Ints:
        spare = floor + self.spread.max_skew - counts - self.planned
        return np.maximum(spare, 0) if self.own else np.where(spare >= 0, MANY, 0)

    def caps(self, free: Ints) -> Ints:
        counts = self.counts(free)
        return self.caps_at(counts, self.floor(counts))

    def admits(self, free: Ints) -> Ints:
        return self.caps(free)[self.domains.of_node]

    def may_admit(self, free: Ints) -> Ints | None:
        return None

    def owed(self, counts: Ints, floor: int) -> Ints:
        """[domains] The pods that it takes to raise the floor to this."""
        return np.maximum(floor - counts, 0) * self.counted

    def highest_floor(self, counts: Ints, room: Ints, pods: int) -> int:
        """That so many more pods can raise it to, given each domain's room for them."""
        if not self.counted.any():
            return 0
        floors = range(self.floor(counts), min(self.floor(counts + room), self.floor(counts) + pods) + 1)
        return floors[bisect_left(floors, True, key=lambda floor: self.owed(counts, floor).sum() > pods) - 1]

    def room(self, slots: Ints) -> Ints:
        """[domains] For pods that obey it. Where held pods take up the whole skew, there is none at any floor."""
        return self.domains.total(slots) * (self.planned < self.spread.max_skew)
