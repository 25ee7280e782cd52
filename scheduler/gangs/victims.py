"""Chooses whom to preempt. Pure: it reads a snapshot, so it runs off the event loop."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.gangs.queues import Quotas
from scheduler.gangs.snapshot import Snapshot, Unit
from scheduler.model.objects import DisruptionBudget
from scheduler.model.pod import Pod
from scheduler.model.resources import Size
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.holds import Claimant
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import View

_GENTLE_ROUNDS, _ROUNDS = 5, 10


class Preemption(NamedTuple):
    victims: list[Unit]
    """None, if pods that are already leaving free enough."""
    nodes: dict[int, str]


def weight(pod: Pod) -> int:
    """In hundredths of a GPU, so that a pod without one is cheap but not free."""
    return 100 * pod.size.gpu + 1


def work_lost(pods: Sequence[Pod], now: float) -> float:
    """A checkpoint is the whole job's, whichever member notes it."""
    saved = max(pod.checkpoint or 0 for pod in pods)
    return sum(weight(pod) * max(now - max(pod.started or pod.created, saved), 1) for pod in pods)


def overdrawn(budgets: Iterable[DisruptionBudget], pods: Sequence[Pod]) -> DisruptionBudget | None:
    """The first budget that evicting all of these would break. The Eviction API refuses a pod that has two."""
    covered: set[str] = set()
    for budget in budgets:
        uids = {pod.uid for pod in pods if budget.covers(pod)}
        if len(uids) > max(budget.allowed, 0) or uids & covered:
            return budget
        covered |= uids
    return None


def choose_victims(snapshot: Snapshot, demand: Demand, claimant: Claimant, held: Size) -> Preemption | None:
    return _Search(snapshot, demand, claimant, held).run()


class _Search:
    """Priority preempts within a queue. Between queues only a guarantee does, and only what was borrowed."""

    def __init__(self, snapshot: Snapshot, demand: Demand, claimant: Claimant, held: Size) -> None:
        self.snapshot, self.demand, self.held = snapshot, demand, held
        usage = dict(snapshot.usage)
        for pod in snapshot.leaving:
            usage[pod.queue] = usage.get(pod.queue, Size()).plus(pod.size, -1)
        self.quotas = Quotas(snapshot.settings, usage)
        lenders = {queue for queue in usage if claimant.guaranteed and self.quotas.borrowing(queue, Size())}
        self.view = demand.within(snapshot.view_for(claimant)).without(snapshot.leaving)
        self.units = snapshot.units(
            lambda pod: pod.priority < demand.priority if pod.queue == demand.queue else pod.queue in lenders,
            shrink=True,
            spare=claimant.owner,
        )
        self.budgets: dict[str, list[DisruptionBudget]] = {}
        for budget in snapshot.budgets:
            self.budgets.setdefault(budget.namespace, []).append(budget)
        self.blockers = [self.blocker(unit) for unit in self.units]

    def pods_of(self, unit: Unit) -> Sequence[Pod]:
        return (
            [*unit.pods, *(pod for index in unit.implies for pod in self.units[index].pods)]
            if unit.implies
            else unit.pods
        )

    def blocker(self, unit: Unit) -> Blocker:
        pods = self.pods_of(unit)
        protected = overdrawn(self.budgets.get(pods[0].namespace, ()), pods)
        loads = () if protected else [(pod.node, pod.footprint) for pod in unit.pods]
        return Blocker(loads, max(pod.priority for pod in pods), work_lost(pods, self.snapshot.now), unit.implies)

    def run(self) -> Preemption | None:
        """Each round rules out what a budget or a guarantee could not spare: first just that, later all its kind."""
        problem = Problem(self.view, self.demand.request, self.demand.pinned)
        for attempt in range(_ROUNDS):
            clearing = clear_room(problem, self.blockers)
            if clearing is None:
                return None
            chosen = self.under_limit(clearing.chosen)
            if chosen is None:
                return None
            affordable = self.affordable(chosen)
            if len(affordable) == len(chosen):
                victims = [self.units[index] for index in chosen]
                nodes = (
                    clearing.nodes
                    if chosen == clearing.chosen
                    else plan(self.without(chosen), self.demand.request, self.demand.pinned).nodes
                )
                return Preemption(victims, nodes) if nodes else None
            excess = set(chosen) - set(affordable)
            if attempt >= _GENTLE_ROUNDS:
                excess = {
                    index
                    for index in range(len(self.units))
                    if index not in affordable and not self.can_add(affordable, index)
                }
            for index in excess:
                self.blockers[index] = self.blockers[index]._replace(loads=())
        return None

    def pods_in(self, indices: Iterable[int]) -> list[Pod]:
        return list({pod.uid: pod for index in indices for pod in self.pods_of(self.units[index])}.values())

    def without(self, indices: Iterable[int]) -> View:
        return self.view.without(self.pods_in(indices))

    def freed(self, pods: Iterable[Pod], queue: str) -> Size:
        freed = Size()
        for size, count in Counter(pod.size for pod in pods if pod.queue == queue).items():
            freed = freed.plus(size, -count)
        return freed

    def affordable(self, chosen: list[int]) -> list[int]:
        if not self.budgets and not self.snapshot.settings.queues:
            return chosen
        kept: list[int] = []
        for index in sorted(chosen, key=lambda index: sum(map(weight, self.pods_of(self.units[index])))):
            if self.can_add(kept, index):
                kept.append(index)
        return kept

    def can_add(self, kept: list[int], index: int) -> bool:
        first = self.units[index].pods[0]
        budgets = self.budgets.get(first.namespace, ())
        if budgets and overdrawn(budgets, self.pods_in([*kept, index])):
            return False
        return first.queue == self.demand.queue or self.quotas.borrowing(
            first.queue, self.freed(self.pods_in(kept), first.queue)
        )

    def under_limit(self, chosen: list[int]) -> list[int] | None:
        """A queue at its limit gives up its own lower-priority work too."""
        queue = self.demand.queue

        def over(indices: list[int]) -> bool:
            return bool(
                self.quotas.over_limit(
                    queue, self.demand.size, self.held.plus(self.freed(self.pods_in(indices), queue), -1)
                )
            )

        if not over(chosen):
            return chosen
        by_cost = sorted(range(len(self.units)), key=lambda index: self.blockers[index][1:3])
        chosen = list(chosen)
        for index in by_cost:
            if index not in chosen and self.blockers[index].loads and self.units[index].pods[0].queue == queue:
                chosen += [other for other in (*self.units[index].implies, index) if other not in chosen]
                if not over(chosen):
                    break
        else:
            return None
        for index in [index for index in reversed(by_cost) if index in chosen]:
            rest = [other for other in chosen if other != index]
            problem = Problem(self.without(rest), self.demand.request, self.demand.pinned)
            needed = any(index in self.units[other].implies for other in rest)
            if not needed and not over(rest) and fits(problem, problem.free):
                chosen = rest
        return chosen
