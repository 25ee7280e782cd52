"""Places a gang whose pods differ: part by part where that works, and by a bounded complete search where not."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from scheduler.placement.exact import place_part, span_order
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.problem import Part, Problem
from topology.fabric import CLUSTER

Rows = dict[int, int]
"""Rank to row."""

SEARCH_STEPS = 4000
_GREEDY_DOMAINS = 32
_TIGHTER_DOMAINS = 3
_FEW_PARTS = 8


class GaveUp(Exception):
    """The search reached its bound with neither a placement nor a proof that there is none."""


def place_unlike(problem: Problem, free: Ints, polish: bool = True) -> Rows | None:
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
    return None


def _tightest(problem: Problem, free: Ints, found: Rows) -> Rows:
    """The largest part alone takes the tightest domain, which may leave the rest outside it. Tries roomier ones."""
    if problem.pinned.any() or len(problem.parts) > _FEW_PARTS:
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


def _greedy(problem: Problem, free: Ints, parts: Sequence[Part], within: Flags) -> tuple[Rows | None, int | None]:
    """Each part exactly, near those before it. Also returns the required domain that the first part chose."""
    free, touched, rows = free.copy(), problem.pinned.copy(), Rows()
    required_of = problem.fabric.domain_of[problem.required]
    segment_of = problem.fabric.domain_of[problem.segment_level]
    home: int | None = None
    ties: dict[int, Flags] = {}
    for part in sorted(parts, key=lambda part: part.tie is None):
        allowed = problem.view.fleet.present if part.anywhere else within
        level = CLUSTER if part.anywhere else problem.required
        if part.tie is not None:
            if part.tie not in ties:
                mates = [mate for mate in parts if mate.tie == part.tie]
                ties[part.tie] = problem.roomy_domains(free, problem.segment_level, mates)[segment_of]
            allowed, level = allowed & ties[part.tie], problem.segment_level
        placed = place_part(problem, part, part.slots(free, allowed), touched, level)
        if placed is None:
            return None, home
        if not part.anywhere:
            home = int(required_of[placed[0]])
            if (required_of[placed] != home).any():
                return None, home
            within = within & (required_of == home)
        if part.tie is not None:
            ties[part.tie] = segment_of == segment_of[placed[0]]
        np.subtract.at(free.T, placed, part.need)
        touched[placed] = True
        rows.update(zip(part.ranks, placed, strict=True))
    return rows, home


class _Search:
    """Depth first over the pods of every part but one, which is kept possible by counting and placed last.

    Nodes in the same state are tried once, and like pods take rows in rising order, so no placement is met twice.
    """

    def __init__(self, problem: Problem, free: Ints) -> None:
        self._problem, self._free = problem, free.copy()
        self._steps = SEARCH_STEPS * 500 // max(500, len(problem.view.fleet) * len(problem.parts) // 4)
        untied = [part for part in problem.parts if part.tie is None]
        self._last = max(untied, key=lambda part: len(part.ranks), default=None)
        self._pods = [
            (part, rank, problem.request.segment_of(rank).start if part.step > 1 else part.tie)
            for part in sorted(problem.parts, key=lambda part: -part.shape.gpus)
            if part is not self._last
            for rank in part.ranks
        ]
        self._segment_of = problem.fabric.domain_of[problem.segment_level]
        random = np.random.default_rng(0)
        self._weights = random.integers(1, 1 << 62, len(free))
        self._identity = self._segment_of * random.integers(1, 1 << 62)
        for part in problem.parts:
            self._identity += part.eligible * random.integers(1, 1 << 62)

    def run(self, within: Flags) -> Rows | None:
        chosen: list[int] = []
        stack = [self._options(chosen, within)]
        while stack:
            if len(chosen) == len(self._pods):
                return self._finish(chosen, within)
            row = next(stack[-1], None)
            if row is None:
                stack.pop()
                if chosen:
                    self._undo(chosen)
                continue
            self._steps -= 1
            if self._steps < 0:
                raise GaveUp
            self._free[:, row] -= self._pods[len(chosen)][0].need
            chosen.append(row)
            if self._still_possible(len(chosen), within):
                stack.append(self._options(chosen, within))
            else:
                self._undo(chosen)
        return None

    def _undo(self, chosen: list[int]) -> None:
        row = chosen.pop()
        self._free[:, row] += self._pods[len(chosen)][0].need

    def _slots(self, part: Part, within: Flags) -> Ints:
        return part.slots(self._free, None if part.anywhere else within)

    def _options(self, chosen: list[int], within: Flags) -> Iterator[int]:
        part, _, tie = self._pods[len(chosen)]
        usable = self._slots(part, within) > 0
        if chosen and self._pods[len(chosen) - 1][::2] == (part, tie):
            usable[: chosen[-1]] = False
        if tie is not None:
            mate = next((row for (_, _, other), row in zip(self._pods, chosen, strict=False) if other == tie), None)
            if mate is not None:
                usable &= self._segment_of == self._segment_of[mate]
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
            placed = place_part(self._problem, last, self._slots(last, within), touched, level)
            if placed is None:
                return None
            rows.update(zip(last.ranks, placed, strict=True))
        return rows
