"""Chooses whom to preempt."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from scheduler.analysis.allowance import Allowance, Debt, weight
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs
from scheduler.gangs.demand import Demand
from scheduler.gangs.summary import GangSummary
from scheduler.model.amounts import amount_of
from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.holds import Hold
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import View
from scheduler.queues.footing import Grant
from scheduler.queues.quotas import Excess

_GENTLE_ROUNDS, _ROUNDS = 5, 10
_NEXT_BAND = 100
"""How much dearer a victim is for each branch that has borrowed more than its own."""


class Victim(NamedTuple):
    pods: Sequence[Pod]
    gang: GangSummary | None
    holds: Sequence[Hold] = ()

    @property
    def name(self) -> str:
        first = self.pods[0]
        return (self.gang or (first.job if len(self.pods) > 1 else None) or first).full_name


class Victims(NamedTuple):
    victims: list[Victim]
    """Empty, if pods that are already leaving free enough. A gang that goes whole repeats its surplus."""
    nodes: dict[int, str]


def work_lost(pods: Collection[Pod], now: float, size: Callable[[Pod], float] = weight) -> float:
    """A checkpoint is the whole job's, whichever member notes it."""
    saved, lost = max([pod.checkpoint or 0 for pod in pods]), 0.0
    for pod in pods:
        lost += size(pod) * max(now - max(pod.started or pod.created, saved), 1)
    return lost


def gpu_seconds_lost(pods: Collection[Pod], now: float) -> float:
    return work_lost(pods, now, lambda pod: pod.size.gpu)


def gpu_hours_lost(pods: Collection[Pod], now: float) -> float:
    """To three figures."""
    return round(float(f"{gpu_seconds_lost(pods, now) / 3600:.3g}"), 1)


class NotYet(NamedTuple):
    """There are not enough victims, but there may be once some have had their minimum run time."""

    until: float


def choose_victims(
    snapshot: Snapshot, owner: str | None, demand: Demand, spared: Collection[str] = ()
) -> Victims | NotYet | None:
    """`spared` are the UIDs of pods whose eviction was refused."""
    soonest = math.inf
    for grant in sorted(snapshot.footing.choices(owner, demand), key=lambda grant: -grant.claimant.guaranteed):
        search = _Search(snapshot, grant, demand, spared)
        if found := search.run():
            return found
        soonest = min(soonest, search.next_unprotected)
    return NotYet(soonest) if soonest < math.inf else None


class _Search:
    def __init__(self, snapshot: Snapshot, grant: Grant, demand: Demand, spared: Collection[str]) -> None:
        self.snapshot, self.demand, self.next_unprotected = snapshot, demand, math.inf
        self.allowance = allowance = Allowance(
            snapshot.footing, snapshot.budgets, snapshot.leaving, demand, grant, snapshot.holds, snapshot.being_bound
        )
        self.view = demand.within(snapshot.view_for(grant)).without(snapshot.leaving)
        occupants = snapshot.occupants(
            lambda pod: allowance.may_go(pod) and pod.uid not in spared, shrink=True, spare=grant.claimant.owner
        )
        self.occupants, self.nobody_yet = as_whole_jobs(snapshot, occupants), allowance.tally()
        self.blockers = [self.blocker(occupant) for occupant in self.occupants]
        if not allowance.urgent:
            self.put_borrowers_first()

    def pods_of(self, occupant: Occupant) -> Sequence[Pod]:
        if not occupant.implies:
            return occupant.pods
        return [*occupant.pods, *(pod for index in occupant.implies for pod in self.occupants[index].pods)]

    def blocker(self, occupant: Occupant) -> Blocker:
        pods = self.pods_of(occupant)
        blocker = occupant.blocker(max(pod.priority for pod in pods), work_lost(pods, self.snapshot.now))
        if (self.snapshot.budgets or pods[0].queue != self.demand.queue) and self.nobody_yet.cost(pods) is None:
            return blocker._replace(loads=())
        if (until := self.allowance.protected_until(pods)) > self.snapshot.now:
            self.next_unprotected = min(self.next_unprotected, until)
            return blocker._replace(loads=())
        return blocker

    def put_borrowers_first(self) -> None:
        """The branch that is furthest above its guarantee gives until it is level with the next, and then both do.

        Within a branch the furthest queue goes first, and then the lowest priority. The gang's own queue goes last.
        """
        quotas, blockers = self.allowance.running, self.blockers
        branches: dict[str, list[tuple[float, int, Debt]]] = {}
        for index, occupant in enumerate(self.occupants):
            if blockers[index].loads and (debt := self.allowance.debt_of(occupant.pods[0].queue)):
                inner = quotas.surplus(debt.accounts[0], debt.keys[0]) if len(debt.accounts) > 1 else math.inf
                branches.setdefault(debt.accounts[-1].name, []).append((-inner, index, debt))
        if not branches:
            return
        tops = {name: quotas.surplus(debt.accounts[-1], debt.keys[0]) for name, ((_, _, debt), *_) in branches.items()}
        levels = sorted({-surplus for surplus in tops.values()})
        places = [(len(levels), 0.0, blocker.tier) for blocker in blockers]
        for name, borrowers in branches.items():
            left = tops[name]
            for inner, index, debt in sorted(
                borrowers, key=lambda one: (one[0], blockers[one[1]].tier, blockers[one[1]].cost)
            ):
                places[index] = bisect_right(levels, -left) - 1, inner, blockers[index].tier
                left -= (
                    amount_of(debt.keys[0], self.allowance.amounts(self.occupants[index].pods))
                    / debt.accounts[-1].weight
                )
        for index, occupant in enumerate(self.occupants):
            places[index] = max(places[at] for at in (index, *occupant.implies))
        tiers = {place: tier for tier, place in enumerate(sorted(set(places)))}
        self.blockers = [
            blocker._replace(tier=tiers[place], cost=blocker.cost * (1 + _NEXT_BAND * place[0]))
            for blocker, place in zip(blockers, places, strict=True)
        ]

    def run(self) -> Victims | None:
        """Each round rules out what a budget or a guarantee could not spare: first just that, later all its kind."""
        problem = Problem(self.view, self.demand.request, self.demand.pinned)
        for attempt in range(_ROUNDS):
            clearing = clear_room(problem, self.blockers)
            chosen = self.under_limit(clearing.chosen) if clearing else None
            if clearing is None or chosen is None:
                return None
            tally, pods = self.allowance.tally(), {index: self.pods_of(self.occupants[index]) for index in chosen}
            lightest_first = sorted(chosen, key=lambda index: sum(map(weight, pods[index])))
            excess = [index for index in lightest_first if not tally.add(pods[index])]
            if not excess:
                nodes: dict[int, str] | None = clearing.nodes
                if chosen != clearing.chosen:
                    nodes = plan(self.without(chosen), self.demand.request, self.demand.pinned).nodes
                victims = [
                    Victim(pods[index], self.occupants[index].gang, self.occupants[index].holds) for index in chosen
                ]
                return Victims(victims, nodes) if nodes else None
            if attempt >= _GENTLE_ROUNDS:
                others = (index for index in range(len(self.occupants)) if index not in pods)
                excess += [index for index in others if tally.cost(self.pods_of(self.occupants[index])) is None]
            for index in excess:
                self.blockers[index] = self.blockers[index]._replace(loads=())
        return None

    def pods_in(self, indices: Iterable[int]) -> list[Pod]:
        checkpoint()
        return list({pod.uid: pod for index in indices for pod in self.pods_of(self.occupants[index])}.values())

    def without(self, indices: Collection[int]) -> View:
        holds = (hold for index in indices for hold in self.occupants[index].holds)
        return self.view.without(self.pods_in(indices)).releasing(holds)

    def excess(self, indices: Iterable[int]) -> Excess | None:
        return self.allowance.excess(self.pods_in(indices))

    def relieves(self, index: int, excess: Excess) -> bool:
        pods = self.pods_of(self.occupants[index])
        below = self.snapshot.settings.tree.is_below(pods[0].queue, excess.account)
        return below and bool(self.blockers[index].loads) and amount_of(excess.key, self.allowance.amounts(pods)) > 0

    def under_limit(self, chosen: list[int]) -> list[int] | None:
        """Where a limit is in the way, work below it that the gang may preempt goes too."""
        if not (excess := self.excess(chosen)):
            return chosen
        by_cost = sorted(range(len(self.blockers)), key=lambda at: (self.blockers[at].tier, self.blockers[at].cost))
        chosen = list(chosen)
        for index in by_cost:
            if index not in chosen and self.relieves(index, excess):
                chosen += [other for other in (*self.occupants[index].implies, index) if other not in chosen]
                if not (excess := self.excess(chosen)):
                    break
        else:
            return None
        for index in [index for index in reversed(by_cost) if index in chosen]:
            rest = [other for other in chosen if other != index]
            problem = Problem(self.without(rest), self.demand.request, self.demand.pinned)
            needed = any(index in self.occupants[other].implies for other in rest)
            if not needed and not self.excess(rest) and fits(problem, problem.free):
                chosen = rest
        return chosen
