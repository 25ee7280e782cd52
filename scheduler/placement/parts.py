"""The members of a gang that the planner can place in one step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Shape
from scheduler.placement.cards import CardRoom
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import count_slots
from scheduler.placement.rules.tallies import Repulsion, Rule, Skew
from topology.network import CLUSTER


class Together(NamedTuple):
    """The parts that have the same value share one domain of the level."""

    level: str
    name: str


class Layer(NamedTuple):
    """Each run of so many of a part's ranks shares one domain of the level."""

    size: int
    level: str


@dataclass(frozen=True, eq=False)
class Part:
    shape: Shape
    ranks: Sequence[int]
    need: Ints
    """[rows of `free`] The resources that one pod needs."""
    load: Ints
    """[rows of `free`] What it takes once seated: those, and 1 of each rule that it counts toward."""
    eligible: Flags
    anywhere: bool
    rules: tuple[Rule, ...] = ()
    together: tuple[Together, ...] = ()
    """It stays in one domain for each of these, with the other parts that have it."""
    layers: tuple[Layer, ...] = ()
    """Where the part is like subgroups within like subgroups, the widest first. Each level nests in the one before."""
    cards: CardRoom | None = None
    """Where single cards bear on it. Its shares are then in `load`, and not in `need`."""

    @property
    def step(self) -> int:
        return self.layers[0].size if self.layers else 1

    @property
    def step_level(self) -> str:
        return self.layers[0].level if self.layers else CLUSTER

    def slots(self, free: Ints, within: Flags | None = None) -> Ints:
        """Per node, the most pods that it can take. A cap on a wider domain may allow fewer."""
        checkpoint()
        asked = np.flatnonzero(self.need)
        slots = count_slots(free, asked, self.need[asked], self.eligible if within is None else self.eligible & within)
        if self.cards:
            self.cards.limit(slots, free, self.shape.requests)
        for rule in self.rules:
            if (limit := rule.may_admit(free)) is not None:
                np.minimum(slots, limit, out=slots)
        return slots

    @property
    def caps(self) -> list[Rule]:
        """The rules that `slots` does not settle."""
        return [
            rule
            for rule in self.rules
            if isinstance(rule, Skew) or (isinstance(rule, Repulsion) and rule.own and not rule.domains.single_nodes)
        ]


def mates(parts: Iterable[Part]) -> dict[Together, list[Part]]:
    found: dict[Together, list[Part]] = {}
    for part in parts:
        for together in part.together:
            found.setdefault(together, []).append(part)
    return found
