"""Places one part of a gang under its rules.

Anti-affinity is a fixed cap on each domain. So is a spread, until the pods outnumber the room that it leaves: then the
emptiest domains are first brought up to a higher floor, which raises the cap for the rest.
"""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np

from scheduler.placement.exact import Placed, place_exactly
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.parts import Part
from scheduler.placement.problem import Problem
from scheduler.placement.rules.tallies import Repulsion, Rule, Skew
from topology.schemes import NODE


def place_part(problem: Problem, part: Part, free: Ints, allowed: Flags, pinned: Flags, within: str) -> Placed | None:
    """All in one domain of the level `within`, and allowed by the pods that are in `free` so far."""
    skews = [rule for rule in part.rules if isinstance(rule, Skew) and rule.own]
    pods, whole = len(part.ranks), _Stages(problem, part, free, allowed, pinned, within)
    if not any(whole.highest_floor(rule, pods - 1) > rule.floor(rule.counts(free)) for rule in skews):
        return whole.place(pods, {})
    skews.sort(key=lambda rule: -rule.domains.size)
    # The lowest floor leaves the most freedom to keep pods close, and the highest the most room.
    for lowest in (True, False):
        if rows := _Stages(problem, part, free.copy(), allowed, pinned.copy(), within).raise_and_place(skews, lowest):
            segments = np.array(rows).reshape(-1, part.step)
            in_order = np.argsort(problem.fabric.domain_of[NODE][segments[:, 0]], kind="stable")
            return Placed(segments[in_order].ravel().tolist(), best=False)
    return None


class _Stages:
    def __init__(self, problem: Problem, part: Part, free: Ints, allowed: Flags, pinned: Flags, within: str) -> None:
        self._problem, self._part, self._within = problem, part, within
        self._free, self._allowed, self._pinned = free, allowed, pinned
        self._rows: list[int] = []

    def place(self, pods: int, instead: Mapping[Rule, Ints]) -> Placed | None:
        """`instead` replaces some rules' present caps."""
        slots, caps = self._part.slots(self._free, self._allowed), dict[str, Ints]()
        for rule in self._part.rules:
            if rule.own and isinstance(rule, Skew | Repulsion):
                most = instead[rule] if rule in instead else rule.caps(self._free)
                if rule.domains.single_nodes:
                    slots = np.minimum(slots, most[rule.domains.of_node])
                else:
                    slots = slots * (most > 0)[rule.domains.of_node]
                    caps[rule.domains.level] = np.minimum(caps.get(rule.domains.level, most), most)
            else:
                slots = np.minimum(slots, rule.admits(self._free))
        return place_exactly(self._problem, self._part, pods, slots, caps, self._pinned, self._within)

    def _room(self, rule: Skew) -> Ints:
        return rule.room(self._part.slots(self._free, self._allowed))

    def highest_floor(self, rule: Skew, pods: int) -> int:
        return rule.highest_floor(rule.counts(self._free), self._room(rule), pods)

    def _lowest_floor(self, rule: Skew, pods: int) -> int:
        counts, room = rule.counts(self._free), self._room(rule)
        floors = range(rule.floor(counts), self.highest_floor(rule, pods))
        enough = bisect_left(
            floors, True, key=lambda floor: np.minimum(rule.caps_at(counts, floor), room).sum() >= pods
        )
        return floors.start + enough

    def raise_and_place(self, skews: list[Skew], lowest: bool) -> list[int] | None:
        step = self._part.step
        for at, rule in enumerate(skews):
            left = len(self._part.ranks) - len(self._rows)
            floor = self._lowest_floor(rule, left) if lowest else self.highest_floor(rule, left)
            owed = rule.owed(rule.counts(self._free), floor)
            if step > 1 and self._problem.fabric.nests(self._part.step_level, rule.domains.level):
                owed += -owed % step
            instead: dict[Rule, Ints] = {rule: owed}
            for wider in skews[at + 1 :]:
                instead[wider] = wider.caps_at(wider.counts(self._free), self.highest_floor(wider, left))
            if owed.sum() > left or owed.sum() % step or not self._take(int(owed.sum()), instead):
                return None
        return self._rows if self._take(len(self._part.ranks) - len(self._rows), {}) else None

    def _take(self, pods: int, instead: Mapping[Rule, Ints]) -> bool:
        if not pods:
            return True
        placed = self.place(pods, instead)
        if placed is None:
            return False
        domain_of = self._problem.fabric.domain_of[self._within]
        self._allowed = self._allowed & (domain_of == domain_of[placed.rows[0]])
        np.subtract.at(self._free.T, placed.rows, self._part.load)
        self._pinned[placed.rows] = True
        self._rows += placed.rows
        return True
