"""Counts that a gang must pass to obey its rules. They prove that it cannot fit without a search, and say why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.parts import Part
from scheduler.placement.rules.tallies import Repulsion, Skew
from topology.fabric import Fabric
from topology.network import CLUSTER


class Bound(NamedTuple):
    rule: Repulsion | Skew
    wanted: int
    has: Ints
    """For each domain of the level asked about."""


def highest_floor(rule: Skew, slots: Mapping[Part, Ints], free: Ints) -> int:
    """That the whole gang could raise a spread to."""
    counted = [part for part in slots if part.load[rule.row]]
    room = np.zeros(rule.domains.size, np.int64)
    for part in counted:
        room += rule.room(slots[part]) if rule in part.rules else rule.domains.total(slots[part])
    return rule.highest_floor(rule.counts(free), room, sum(len(part.ranks) for part in counted))


def cap_bounds(fabric: Fabric, parts: Sequence[Part], free: Ints, level: str) -> Iterator[Bound]:
    """For each cap, the pods that obey it against the room that it leaves them."""
    obeying: dict[Repulsion | Skew, list[Part]] = {}
    for part in parts:
        for rule in part.rules:
            if isinstance(rule, Skew) or (isinstance(rule, Repulsion) and rule.own):
                obeying.setdefault(rule, []).append(part)
    slots = {part: part.slots(free) for part in parts} if obeying else {}
    for rule in sorted(obeying, key=lambda rule: -rule.domains.size):
        checkpoint()
        if isinstance(rule, Skew):
            caps = rule.caps_at(rule.counts(free), highest_floor(rule, slots, free))[rule.domains.of_node]
        else:
            caps = rule.admits(free)
        for part in obeying[rule]:
            slots[part] = np.minimum(slots[part], caps)
        confined = [part for part in obeying[rule] if level == CLUSTER or not part.anywhere]
        cell_of, domain_of_cell = fabric.cells(level, rule.domains.level)
        supply, cell_caps = np.zeros((2, len(domain_of_cell)))
        cell_caps[cell_of] = caps
        for part in confined:
            supply += np.bincount(cell_of, slots[part], len(supply))
        has = np.bincount(domain_of_cell, np.minimum(supply, cell_caps), len(fabric.domains[level]))
        yield Bound(rule, sum(len(part.ranks) for part in confined), has.astype(np.int64))


def rival_bounds(
    fabric: Fabric, parts: Sequence[Part], level: str, options: Callable[[Part], Flags]
) -> Iterator[Bound]:
    """Parts that all repel each other need a domain each, and so do any few of them that have the least choice."""
    rivals: dict[str, dict[Part, Repulsion]] = {}
    for part in parts:
        checkpoint()
        for rule in part.rules:
            if isinstance(rule, Repulsion) and not rule.own and not part.anywhere:
                found = rivals.setdefault(rule.domains.key, {})
                if all(other.load[rule.row] for other in found):
                    found[part] = rule
    for found in rivals.values():
        if len(found) == 1:
            continue
        rule, choices = next(iter(found.values())), [options(part) for part in found]
        cell_of, domain_of_cell = fabric.cells(level, rule.domains.level)
        cells = [np.unique(cell_of[nodes]) for nodes in choices if rule.domains.labelled[nodes].all()]
        usable, bounds = np.zeros(len(domain_of_cell), np.bool_), []
        for wanted, more in enumerate(sorted(cells, key=len), 1):
            usable[more] = True
            has = np.bincount(domain_of_cell[usable], minlength=len(fabric.domains[level]))
            bounds.append(Bound(rule, wanted, has))
        yield from reversed(bounds)
