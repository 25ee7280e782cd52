"""The order in which kube-scheduler will let a placement's pods in.

It checks one pod at a time, against those it has already let in and those nominated to the same node. So a placement
that ends up evenly spread may still be refused on the way, unless the emptiest domains are filled first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.placement.jit import Ints
from scheduler.placement.rules.tallies import Attraction, Rule, Skew


class Seated(NamedTuple):
    """Interchangeable members, and where they go."""

    ranks: Sequence[int]
    rows: Sequence[int]
    obeys: Sequence[Rule]
    adds: Ints
    """[rules]"""


class _Spreading:
    def __init__(self, rule: Skew, free: Ints) -> None:
        self._rule, self._counts = rule, rule.counts(free)
        self.begin_wave()

    def begin_wave(self) -> None:
        self._limit = self._rule.floor(self._counts) + self._rule.spread.max_skew - self._rule.own

    def place(self, row: int) -> tuple[int, ...]:
        return int(self._rule.domains.of_node[row]), int(self._rule.included[row])

    def excess(self, place: tuple[int, ...]) -> int:
        """Above 0, a pod is refused."""
        return int(self._counts[place[0]] + self._rule.planned[place[0]]) - self._limit

    def add(self, place: tuple[int, ...]) -> None:
        self._counts[place[0]] += place[1]


class _Gathering:
    def __init__(self, rule: Attraction, free: Ints) -> None:
        self._rule, self._first = rule, rule.first(free)
        self._counts = [domains.total(-free[rule.row] * domains.labelled) for domains in rule.keys]

    def begin_wave(self) -> None:
        pass

    def place(self, row: int) -> tuple[int, ...]:
        return tuple(int(domains.of_node[row]) if domains.labelled[row] else -1 for domains in self._rule.keys)

    def excess(self, place: tuple[int, ...]) -> int:
        beside = all(counts[domain] for counts, domain in zip(self._counts, place, strict=True))
        return 0 if beside or (self._first and self._rule.own) else 1

    def add(self, place: tuple[int, ...]) -> None:
        for counts, domain in zip(self._counts, place, strict=True):
            if domain >= 0:
                counts[domain] += 1
                self._first = False


def _order_matters(rule: Skew | Attraction, free: Ints, members: Sequence[Seated]) -> bool:
    obeying = [row for seated in members if rule in seated.obeys for row in seated.rows]
    counted = [row for seated in members if seated.adds[rule.row] for row in seated.rows]
    if isinstance(rule, Attraction):
        if rule.own and rule.first(free):
            return any(len(np.unique(domains.of_node[counted])) > 1 for domains in rule.keys)
        return not rule.admits(free)[obeying].all()
    counts = rule.counts(free)
    added = rule.domains.total(np.bincount(np.array(counted, np.int64), minlength=free.shape[1]) * rule.included)
    skew = counts + rule.planned + added - rule.floor(counts)
    return bool((skew[rule.domains.of_node[obeying]] > rule.spread.max_skew).any())


class _Queue:
    """One kind of member. Those in the same domains of every rule wait together, and go by rank."""

    def __init__(self, seated: Seated, states: dict[Rule, _Spreading | _Gathering]) -> None:
        concerned = [rule for rule in states if rule in seated.obeys or seated.adds[rule.row]]
        self.obeys = [(at, states[rule]) for at, rule in enumerate(concerned) if rule in seated.obeys]
        self.adds = [(at, states[rule]) for at, rule in enumerate(concerned) if seated.adds[rule.row]]
        self.waiting: dict[tuple[tuple[int, ...], ...], list[int]] = {}
        for rank, row in sorted(zip(seated.ranks, seated.rows, strict=True), reverse=True):
            self.waiting.setdefault(tuple(states[rule].place(row) for rule in concerned), []).append(rank)

    def wave(self) -> list[int]:
        """All that may come now, in any order among themselves."""
        checkpoint()
        for _, state in self.obeys:
            state.begin_wave()
        wave = []
        for places in sorted(self.waiting, key=self._urgency):
            ranks = self.waiting[places]
            while ranks and all(state.excess(places[at]) <= 0 for at, state in self.obeys):
                wave.append(ranks.pop())
                for at, state in self.adds:
                    state.add(places[at])
            if not ranks:
                del self.waiting[places]
        return wave

    def _urgency(self, places: tuple[tuple[int, ...], ...]) -> tuple[int, int]:
        return sum(state.excess(places[at]) for at, state in self.obeys), -len(self.waiting[places])


def admission_waves(rules: Sequence[Rule], free: Ints, members: Sequence[Seated]) -> list[list[int]] | None:
    """Ranks, in waves that each need the ones before. Empty if any order will do; None if none was found."""
    states: dict[Rule, _Spreading | _Gathering] = {}
    for rule in rules:
        if isinstance(rule, Skew | Attraction) and _order_matters(rule, free, members):
            states[rule] = _Spreading(rule, free) if isinstance(rule, Skew) else _Gathering(rule, free)
    if not states:
        return []
    queues = [_Queue(seated, states) for seated in members]
    unconcerned = [rank for queue in queues if not queue.obeys and not queue.adds for rank in queue.wave()]
    # A member that fills a domain, but is itself let in anywhere, waits until the others need it.
    queues.sort(key=lambda queue: not queue.obeys)
    waves: list[list[int]] = []
    while queues := [queue for queue in queues if queue.waiting]:
        wave = next(filter(None, (queue.wave() for queue in queues)), None)
        if wave is None:
            return None
        waves.append(wave)
    waves[0] += unconcerned
    return waves if len(waves) > 1 else []
