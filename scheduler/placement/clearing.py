"""What must go for a gang to fit. Preemption, backfill and remedies all ask this, with different blockers and costs."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod
from scheduler.model.resources import Resources
from scheduler.placement.jit import Flags, Floats, Ints
from scheduler.placement.kernels.clearing import EXHAUSTIVE, clear_domains
from scheduler.placement.planner import fits, solve
from scheduler.placement.problem import Problem
from scheduler.placement.rules.census import Resident, Roll
from scheduler.placement.rules.tallies import Attraction
from scheduler.placement.view import Load
from topology.schemes import NODE

_MAX_REPRIEVES = 256
"""For unlike pods, each blocker put back costs a plan. Past this many, only those off the chosen nodes are."""


class Blocker(NamedTuple):
    """Something that takes room, and goes whole or not at all."""

    loads: Sequence[Load]
    tier: float
    """No blocker of a higher tier goes if the lower ones are enough."""
    cost: float
    implies: Sequence[int] = ()
    """Indices of blockers that cannot stay if this one goes."""
    pods: Sequence[Pod] = ()
    """Whose loads they are, for the rules between pods. A blocker without loads never goes."""

    @staticmethod
    def of(pods: Sequence[Pod], tier: float, cost: float, implies: Sequence[int] = ()) -> "Blocker":
        return Blocker([(pod.node, pod.footprint) for pod in pods], tier, cost, implies, pods)


class Clearing(NamedTuple):
    chosen: list[int]
    """Indices of the blockers that go."""
    nodes: dict[int, str]


def clear_room(problem: Problem, blockers: Sequence[Blocker]) -> Clearing | None:
    """The lowest tier that is enough, and within it a cheap set of which none is needless."""
    return _Search(problem, blockers).run()


class _Search:
    def __init__(self, problem: Problem, blockers: Sequence[Blocker]) -> None:
        self.problem, self.blockers = problem, blockers
        self.tier = np.array([blocker.tier for blocker in blockers], np.float64)
        # Whole numbers add up exactly in any order, so that equal costs tie.
        self.cost = np.ceil(np.array([blocker.cost for blocker in blockers], np.float64))
        self.tallied = self._tally()
        row_of = problem.view.fleet.rows
        needed = self._meeting_an_affinity()
        self.tallied = [(owners[~needed[owners]], rows[~needed[owners]]) for owners, rows in self.tallied]
        """For each rule, the blocker and the row of each pod that counts toward it."""
        kinds: dict[Resources, int] = {}
        entries = [
            (index, row_of[node], kinds.setdefault(requests, len(kinds)))
            for index, blocker in enumerate(blockers)
            if not needed[index]
            for node, requests in blocker.loads
            if node in row_of
        ]
        self.owner, self.row, kind = np.array(entries, np.int64).reshape(-1, 3).T
        vectors = np.array([problem.vector(requests) for requests in kinds], np.int64)
        self.first_resource = len(problem.rules.all)
        self.loads = vectors.reshape(len(kinds), len(problem.free) - self.first_resource)[kind]

    def _tally(self) -> list[tuple[Ints, Ints]]:
        rules, row_of = self.problem.rules.all, self.problem.view.fleet.rows
        if not rules:
            return []
        pods = [
            (index, pod)
            for index, blocker in enumerate(self.blockers)
            if blocker.loads
            for pod in blocker.pods
            if pod.node in row_of
        ]
        roll = Roll.of((row_of[pod.node], Resident.of_pod(pod)) for _, pod in pods)
        owner = np.array([index for index, _ in pods], np.int64)
        return [(owner[entries], roll.rows[entries]) for entries in (rule.tallied(roll) for rule in rules)]

    def _meeting_an_affinity(self) -> Flags:
        """These are spared, so that no eviction can make the gang fit less."""
        needed = np.zeros(len(self.blockers), np.bool_)
        for rule, (owners, _) in zip(self.problem.rules.all, self.tallied, strict=True):
            needed[owners] |= isinstance(rule, Attraction)
        return needed

    def freed(self, going: Flags) -> Ints:
        checkpoint()
        free, gone = self.problem.free.copy(), going[self.owner]
        rows = self.row[gone]
        for resource, amounts in enumerate(free[self.first_resource :]):
            np.add.at(amounts, rows, self.loads[gone, resource])
        for tally, (owners, rows) in zip(free, self.tallied, strict=False):
            np.add.at(tally, rows[going[owners]], 1)
        return free

    def enough(self, going: Flags) -> bool:
        return fits(self.problem, self.freed(going))

    def run(self) -> Clearing | None:
        going = np.zeros(len(self.blockers), np.bool_)
        if not self.enough(going):
            tiers = np.unique(self.tier)
            at = bisect_left(tiers.tolist(), True, key=lambda tier: self.enough(self.tier <= tier))
            if at == len(tiers):
                return None
            going = self.choose(tiers[at])
        placement = solve(self.problem, self.freed(going))
        return Clearing(np.flatnonzero(going).tolist(), placement.nodes) if placement.nodes else None

    def choose(self, top_tier: float) -> Flags:
        allowed = self.tier <= top_tier
        going = self.cheapest_for_largest_part(allowed, top_tier)
        irreducible = self.problem.alike and not self.problem.rules.all and len(self.problem.parts[0].layers) < 2
        if not self.enough(going):
            going, irreducible = self.extended(going, allowed), False
        implied = self.implied(going)
        irreducible &= not (implied & ~going).any()
        going |= implied
        if going.sum() <= (EXHAUSTIVE if irreducible else _MAX_REPRIEVES):
            for index in sorted(np.flatnonzero(going), key=lambda index: (-self.tier[index], -self.cost[index])):
                if not self.implied(going)[index]:
                    going[index] = False
                    going[index] = not self.enough(going)
        return going

    def implied(self, going: Flags) -> Flags:
        implied = np.zeros(len(going), np.bool_)
        implied[[other for index in np.flatnonzero(going).tolist() for other in self.blockers[index].implies]] = True
        return implied

    def extended(self, going: Flags, allowed: Flags) -> Flags:
        """Makes room for the other parts too: nearby and cheap blockers first, and only those in the way."""
        domain_of = self.problem.fabric.domain_of[self.problem.required][self.row]
        near = np.zeros(len(going), np.bool_)
        near[self.owner[np.isin(domain_of, domain_of[going[self.owner]])]] = True
        place = np.argsort(np.lexsort((self.cost, self.tier, ~near, ~going, ~allowed)))
        count = bisect_left(range(int(allowed.sum())), True, key=lambda count: self.enough(place < count))
        placement = solve(self.problem, self.freed(place < count), polish=False)
        taken = self.problem.view.fleet.rows_of((placement.nodes or {}).values())
        in_the_way = np.zeros(len(going), np.bool_)
        in_the_way[self.owner[np.isin(self.row, taken)]] = True
        for rule, (owners, rows) in zip(self.problem.rules.all, self.tallied, strict=True):
            in_the_way[owners[np.isin(rule.domains.of_node[rows], rule.domains.of_node[taken])]] = True
        trimmed = (place < count) & in_the_way
        return trimmed if self.enough(trimmed) else place < count

    def cheapest_for_largest_part(self, allowed: Flags, top_tier: float) -> Flags:
        """Tries each level that could hold the part, and several orders. Of equal costs the narrowest level wins."""
        problem, part = self.problem, self.problem.parts[0]
        entries = np.flatnonzero(allowed[self.owner] & part.eligible[self.row])
        emptied = self.freed(allowed)
        # The kernel counts resources alone, so it sees the rules as they are once all that may go has gone.
        slots = part.slots(np.vstack([emptied[: self.first_resource], problem.free[self.first_resource :]]))
        cleared = part.slots(emptied)
        entries = entries[(cleared > slots)[self.row[entries]]]
        cost = np.stack([self.cost * (self.tier == top_tier), self.cost * (self.tier < top_tier)], axis=1)
        orders = {place.tobytes(): place for place in self.orders(entries, cleared - slots)}.values()
        best, going = (np.inf, np.inf), np.zeros(len(allowed), np.bool_)
        for level in [NODE] if len(part.ranks) == 1 else self.levels():
            domain_of = problem.fabric.domain_of[level]
            shortfall = len(part.ranks) - problem.capacity(part, slots, level)
            hopeful = problem.roomy_domains(emptied, level) & (shortfall > 0)
            inside = entries[hopeful[domain_of[self.row[entries]]]]
            for place in orders if len(inside) else ():
                total, chosen = self.clear_level(level, inside, place, cost, slots, cleared, shortfall)
                if total < best:
                    best, going = total, np.isin(np.arange(len(allowed)), chosen)
        return going

    def levels(self) -> list[str]:
        """The required level, after those whose domains all lie inside one of its domains."""
        fabric, required = self.problem.fabric, self.problem.required
        narrower = [level for level in reversed(fabric.levels) if level != required]
        cell_counts = {level: len(np.unique(fabric.cells(required, level)[0][fabric.order])) for level in narrower}
        nested = [level for level in narrower if cell_counts[level] == len(fabric.domains[level])]
        return [*nested, required]

    def orders(self, entries: Ints, gain: Ints) -> Iterator[Ints]:
        """Each blocker's place in line: by its own cost, and by what clearing its cheapest node costs a slot."""
        owner, row, count = self.owner[entries], self.row[entries], len(self.blockers)
        position = np.full(count, np.inf)
        np.minimum.at(position, owner, self.problem.fabric.domain_of[NODE][row])
        yield np.argsort(np.lexsort((position, self.cost, self.tier)))
        node_tier = np.full(len(gain), -np.inf)
        np.maximum.at(node_tier, row, self.tier[owner])
        spread = np.maximum(np.bincount(owner, minlength=count), 1)
        for share in (self.cost / spread, self.cost) if spread.max() > 1 else (self.cost,):
            price = np.bincount(row, share[owner], len(gain)) / np.maximum(gain, 1)
            node_place = np.argsort(np.lexsort((self.problem.fabric.domain_of[NODE], price, node_tier)))
            first_node = np.full(count, len(gain))
            np.minimum.at(first_node, owner, node_place[row])
            yield np.argsort(np.lexsort((self.cost, self.tier, first_node)))

    def clear_level(
        self, level: str, entries: Ints, place: Ints, cost: Floats, slots: Ints, cleared: Ints, shortfall: Ints
    ) -> tuple[tuple[float, float], Ints]:
        problem, part = self.problem, self.problem.parts[0]
        domain = problem.fabric.domain_of[level][self.row[entries]]
        keys = domain * len(place) + place[self.owner[entries]]
        by_key = np.argsort(keys, kind="stable")
        entries, keys = entries[by_key], keys[by_key]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        owners = self.owner[entries[starts]]
        domains, domain_starts = np.unique(keys[starts] // len(place), return_index=True)
        domain_starts = np.append(domain_starts, len(starts))
        cell_of, cell_domains = problem.cells(part, level)
        cards = problem.card_room(part.shape, 0)
        goes, totals = clear_domains(
            domain_starts,
            np.append(starts, len(entries)),
            cost[owners],
            self.row[entries],
            np.column_stack([self.loads[entries], np.zeros(len(entries), np.int64)]),
            np.vstack([problem.free[self.first_resource :], cleared]),
            np.append(part.need[self.first_resource :], 1),
            np.stack([slots, cell_of]),
            np.bincount(cell_of, slots, len(cell_domains)).astype(np.int64),
            part.step,
            cards.arguments(part.shape.requests) if cards else None,
            shortfall[domains],
        )
        winner = np.lexsort(totals.T[::-1])[0]
        own = slice(domain_starts[winner], domain_starts[winner + 1])
        return (totals[winner, 0], totals[winner, 1]), owners[own][goes[own]]
