"""Chooses whom to preempt."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from scheduler.analysis.allowance import Allowance, weight
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs
from scheduler.gangs.demand import Demand
from scheduler.gangs.summary import GangSummary
from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.holds import Hold
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import View

_GENTLE_ROUNDS, _ROUNDS = 5, 10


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


def work_lost(pods: Sequence[Pod], now: float) -> float:
    """A checkpoint is the whole job's, whichever member notes it."""
    saved = max(pod.checkpoint or 0 for pod in pods)
    return sum(weight(pod) * max(now - max(pod.started or pod.created, saved), 1) for pod in pods)


def choose_victims(snapshot: Snapshot, owner: str, demand: Demand, spared: Collection[str] = ()) -> Victims | None:
    """`spared` are the UIDs of pods whose eviction was refused."""
    return _Search(snapshot, owner, demand, spared).run()


class _Search:
    def __init__(self, snapshot: Snapshot, owner: str, demand: Demand, spared: Collection[str]) -> None:
        self.snapshot, self.demand = snapshot, demand
        self.allowance = allowance = Allowance(
            snapshot.settings, snapshot.usage, snapshot.budgets, snapshot.leaving, demand, snapshot.holds, owner
        )
        self.view = demand.within(snapshot.view_for(snapshot.claimant(owner, demand))).without(snapshot.leaving)
        occupants = snapshot.occupants(
            lambda pod: allowance.may_go(pod) and pod.uid not in spared, shrink=True, spare=owner
        )
        self.occupants = as_whole_jobs(snapshot, occupants)
        self.blockers = [self.blocker(occupant) for occupant in self.occupants]

    def pods_of(self, occupant: Occupant) -> Sequence[Pod]:
        if not occupant.implies:
            return occupant.pods
        return [*occupant.pods, *(pod for index in occupant.implies for pod in self.occupants[index].pods)]

    def blocker(self, occupant: Occupant) -> Blocker:
        pods = self.pods_of(occupant)
        protected = self.snapshot.budgets and self.snapshot.budgets.cost(pods, {}) is None
        blocker = occupant.blocker(max(pod.priority for pod in pods), work_lost(pods, self.snapshot.now))
        return blocker._replace(loads=()) if protected else blocker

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

    def over_limit(self, indices: Iterable[int]) -> bool:
        return self.allowance.over_limit(self.pods_in(indices))

    def under_limit(self, chosen: list[int]) -> list[int] | None:
        """A queue at its limit gives up its own lower-priority work too."""
        if not self.over_limit(chosen):
            return chosen
        by_cost = sorted(range(len(self.blockers)), key=lambda at: (self.blockers[at].tier, self.blockers[at].cost))
        chosen = list(chosen)
        for index in by_cost:
            occupant = self.occupants[index]
            if occupant.pods[0].queue == self.demand.queue and self.blockers[index].loads and index not in chosen:
                chosen += [other for other in (*occupant.implies, index) if other not in chosen]
                if not self.over_limit(chosen):
                    break
        else:
            return None
        for index in [index for index in reversed(by_cost) if index in chosen]:
            rest = [other for other in chosen if other != index]
            problem = Problem(self.without(rest), self.demand.request, self.demand.pinned)
            needed = any(index in self.occupants[other].implies for other in rest)
            if not needed and not self.over_limit(rest) and fits(problem, problem.free):
                chosen = rest
        return chosen
