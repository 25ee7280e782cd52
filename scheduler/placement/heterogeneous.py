"""Places a gang whose pods differ: part by part where that works, and by a bounded complete search where not."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.placement.bounds import highest_floor
from scheduler.placement.capped import place_part
from scheduler.placement.exact import span_order
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.parts import Part, Together, mates
from scheduler.placement.problem import Problem
from scheduler.placement.rules.tallies import Attraction, Repulsion, Skew
from topology.network import CLUSTER

Rows = dict[int, int]
"""Rank to row."""

SEARCH_STEPS = 4000
_GREEDY_DOMAINS = 32
_TIGHTER_DOMAINS = 3
_FEW_PARTS = 8


class GaveUp(Exception):
    """The search reached its bound with neither a placement nor a proof that there is none."""


def place_heterogeneous(problem: Problem, free: Ints, polish: bool = True) -> Rows | None:
    domain_of = problem.fabric.domain_of[problem.required]
    roomy = problem.roomy_domains(free, problem.required)
    untried = roomy.copy()
    for _ in range(_GREEDY_DOMAINS):
        if not untried.any():
            break
        found, domain = _greedy(problem, free, problem.parts, untried[domain_of])
        if found is None and domain is not None:
            scarce_first = sorted(problem.parts, key=lambda part: int(part.slots(free).sum()) - len(part.ranks))
            found, _ = _greedy(problem, free, scarce_first, domain_of == domain)
        if found is not None:
            return _tightest(problem, free, found) if polish else found
        if domain is None:
            break
        untried[domain] = False

    search = _Search(problem, free)
    for candidate in np.flatnonzero(roomy):
        if found := search.run(domain_of == candidate):
            return found
    if not _search_is_complete(problem):
        raise GaveUp
    return None


def _search_is_complete(problem: Problem) -> bool:
    """Only one order of admission is tried for each placement. With two rules to order by, another might pass."""
    ordering = [
        rule
        for rule in problem.rules.all
        if (isinstance(rule, Attraction) and rule.supplied)
        or (isinstance(rule, Skew) and any(part.load[rule.row] for part in problem.parts))
    ]
    if len(ordering) != 1:
        return not ordering
    counted = [part for part in problem.parts if part.load[ordering[0].row]]
    if isinstance(ordering[0], Skew):
        return all(ordering[0] in part.rules for part in counted)
    return not ordering[0].own and not any(part.shape.rules.affinity for part in counted)


def _tightest(problem: Problem, free: Ints, found: Rows) -> Rows:
    """The largest part alone takes the tightest domain, which may leave the rest outside it. Tries roomier ones."""
    if problem.pinned.any() or not 1 < len(problem.parts) <= _FEW_PARTS:
        return found
    fabric, options = problem.fabric, [found]
    for level, span in reversed(fabric.spans(found.values()).items()):
        if span == 1:
            break
        room = problem.capacity(problem.parts[0], problem.parts[0].slots(free), level)
        tightest_first = sorted(np.flatnonzero(problem.roomy_domains(free, level)), key=lambda domain: room[domain])
        for domain in islice(tightest_first, _TIGHTER_DOMAINS):
            if tighter := _greedy(problem, free, problem.parts, fabric.domain_of[level] == domain)[0]:
                options.append(tighter)
        if len(options) > 1:
            break
    order = span_order(fabric.levels)
    return min(options, key=lambda rows: [fabric.spans(rows.values())[level] for level in order])


def _in_turn(parts: Sequence[Part]) -> list[Part]:
    """Those that go together come first and next to each other, and an affinity comes after what meets it."""
    first_seen = {together: index for index, together in enumerate(mates(parts))}

    def turn(part: Part) -> tuple[bool, list[int], bool]:
        follows = any(isinstance(rule, Attraction) and rule.supplied and not rule.own for rule in part.rules)
        return not part.together, sorted(first_seen[together] for together in part.together)[:1], follows

    return sorted(parts, key=turn)


def _greedy(problem: Problem, free: Ints, parts: Sequence[Part], within: Flags) -> tuple[Rows | None, int | None]:
    """Each part exactly, near those before it. Also returns the required domain that the first part chose."""
    left, touched, rows = free.copy(), problem.pinned.copy(), Rows()
    domain_of, sharing = problem.fabric.domain_of, mates(parts)
    home: int | None = None
    domains: dict[Together, Flags] = {}
    for part in _in_turn(parts):
        allowed = problem.view.fleet.present if part.anywhere else within
        for together in part.together:
            if together not in domains:
                domains[together] = problem.roomy_for(sharing[together], left, together.level)[
                    domain_of[together.level]
                ]
            allowed = allowed & domains[together]
        levels = (CLUSTER if part.anywhere else problem.required, *(together.level for together in part.together))
        placed = place_part(problem, part, left, allowed, touched, problem.fabric.intersection(*levels))
        if placed is None:
            return None, home
        if not part.anywhere:
            home = int(domain_of[problem.required][placed.rows[0]])
            within = within & (domain_of[problem.required] == home)
        for together in part.together:
            domains[together] = domain_of[together.level] == domain_of[together.level][placed.rows[0]]
        np.subtract.at(left.T, placed.rows, part.load)
        touched[placed.rows] = True
        rows.update(zip(part.ranks, placed.rows, strict=True))
    return None if problem.waves(free, rows) is None else rows, home


def _runs_with(part: Part, place: int) -> Iterator[Together]:
    """Those of its layers that the pod at this place in the part is in."""
    return (Together(level, f"run from {part.ranks[place - place % size]}") for size, level in part.layers)


class _Search:
    """Depth first over the pods of every part but one, which is kept possible by counting and placed last.

    Nodes in the same state are tried once, and like pods take rows in rising order, so no placement is met twice.
    """

    def __init__(self, problem: Problem, free: Ints) -> None:
        self._problem, self._before, self._free = problem, free, free.copy()
        self._steps = SEARCH_STEPS * 500 // max(500, len(problem.view.fleet) * len(problem.parts) // 4)
        rules = problem.rules.all
        unordered = all(isinstance(rule, Repulsion) for rule in rules)
        countable = [part for part in problem.parts if unordered and not part.together and not part.caps]
        self._last = max(countable, key=lambda part: len(part.ranks), default=None)
        self._pods = [
            (part, rank, (*part.together, *_runs_with(part, place)))
            for part in sorted(problem.parts, key=lambda part: -part.shape.gpus)
            if part is not self._last
            for place, rank in enumerate(part.ranks)
        ]
        slots = {part: part.slots(free) for part in problem.parts}
        self._floors = {rule: highest_floor(rule, slots, free) for rule in rules if isinstance(rule, Skew)}
        levels = {together.level for together in mates(problem.parts)}
        levels |= {layer.level for part in problem.parts for layer in part.layers}
        traits = [
            *(problem.fabric.domain_of[level] for level in sorted(levels)),
            *(part.eligible for part in problem.parts),
            *(trait for rule in rules for trait in rule.traits),
        ]
        random = np.random.default_rng(0)
        self._weights = random.integers(1, 1 << 62, len(free))
        self._identity = np.zeros(len(problem.view.fleet), np.int64)
        for trait in traits:
            self._identity += trait * random.integers(1, 1 << 62)

    def run(self, within: Flags) -> Rows | None:
        chosen: list[int] = []
        stack = [self._options(chosen, within)]
        while stack:
            checkpoint()
            if len(chosen) == len(self._pods) and (found := self._finish(chosen, within)):
                return found
            row = next(stack[-1], None) if len(chosen) < len(self._pods) else None
            if row is None:
                stack.pop()
                if chosen:
                    self._undo(chosen)
                continue
            self._steps -= 1
            if self._steps < 0:
                raise GaveUp
            self._free[:, row] -= self._pods[len(chosen)][0].load
            chosen.append(row)
            if self._still_possible(len(chosen), within):
                stack.append(self._options(chosen, within))
            else:
                self._undo(chosen)
        return None

    def _undo(self, chosen: list[int]) -> None:
        row = chosen.pop()
        self._free[:, row] += self._pods[len(chosen)][0].load

    def _slots(self, part: Part, within: Flags) -> Ints:
        slots = part.slots(self._free, None if part.anywhere else within)
        for rule in part.rules:
            if isinstance(rule, Skew):
                caps = rule.caps_at(rule.counts(self._free), self._floors[rule])
                slots = np.minimum(slots, caps[rule.domains.of_node])
        return slots

    def _options(self, chosen: list[int], within: Flags) -> Iterator[int]:
        part, _, shares = self._pods[len(chosen)]
        usable = self._slots(part, within) > 0
        if chosen and self._pods[len(chosen) - 1][::2] == (part, shares):
            usable[: chosen[-1]] = False
        for together in shares:
            seated = zip(self._pods, chosen, strict=False)
            mate = next((row for (_, _, others), row in seated if together in others), None)
            if mate is not None:
                domain_of = self._problem.fabric.domain_of[together.level]
                usable &= domain_of == domain_of[mate]
        rows = np.flatnonzero(usable)
        states = self._weights @ self._free[:, rows] + self._identity[rows] + within[rows]
        yield from np.sort(rows[np.unique(states, return_index=True)[1]]).tolist()

    def _still_possible(self, placed: int, within: Flags) -> bool:
        left: dict[Part, int] = {}
        for part, _, _ in self._pods[placed:]:
            left[part] = left.get(part, 0) + 1
        if any(self._slots(part, within).sum() < count for part, count in left.items()):
            return False
        last = self._last
        return last is None or self._problem.capacity(last, self._slots(last, within), CLUSTER)[0] >= len(last.ranks)

    def _finish(self, chosen: list[int], within: Flags) -> Rows | None:
        rows = {rank: row for (_, rank, _), row in zip(self._pods, chosen, strict=True)}
        if last := self._last:
            touched = self._problem.pinned.copy()
            touched[chosen] = True
            level = CLUSTER if last.anywhere else self._problem.required
            allowed = self._problem.view.fleet.present if last.anywhere else within
            placed = place_part(self._problem, last, self._free, allowed, touched, level)
            if placed is None:
                return None
            rows.update(zip(last.ranks, placed.rows, strict=True))
        return None if self._problem.waves(self._before, rows) is None else rows
