"""Chooses whom to preempt."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from scheduler.analysis.preemption_policy import PreemptionPolicy, weight
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs, must_go_whole
from scheduler.gangs.demand import Demand
from scheduler.gangs.summary import GangSummary
from scheduler.model.actions import StopCause
from scheduler.model.amounts import amount_of
from scheduler.model.cancellation import checkpoint
from scheduler.model.gpu_use import IdleJob
from scheduler.model.pod import Pod
from scheduler.model.queues import Account
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.reservations import Reservation
from scheduler.placement.view import View
from scheduler.queues.quota_options import QuotaOption
from scheduler.queues.quotas import Excess

RESTART_SECONDS = 120
"""For which a job that was moved, or that saved as it stopped, is taken to hold its new GPUs before it works."""
_GENTLE_ROUNDS, _ROUNDS = 5, 10
_LATER_KIND = 100
"""How much dearer a victim is for each kind that goes before its own."""
_TIERS: dict[StopCause | None, float] = {
    StopCause.IDLE: -math.inf,
    StopCause.BUDGET: -(2.0**33),
    StopCause.TAKE_BACK: -(2.0**32),
}
"""Of work that gives way. They are below every priority."""


class _Kind(IntEnum):
    BORROWED = 0
    PARTLY_GUARANTEED = 1
    OWN = 2


class _Place(NamedTuple):
    """The lower goes first."""

    forced: bool
    kind: _Kind
    branch: float
    queue: float
    priority: float


class _Borrower(NamedTuple):
    order: tuple[float, float, float]
    """Within its branch."""
    occupant: int
    accounts: Sequence[Account]
    keys: Sequence[str]


class Victim(NamedTuple):
    pods: Sequence[Pod]
    gang: GangSummary | None
    reservations: Sequence[Reservation] = ()

    @property
    def name(self) -> str:
        first = self.pods[0]
        return (self.gang or (first.job if len(self.pods) > 1 else None) or first).full_name


class Victims(NamedTuple):
    victims: list[Victim]
    """Empty, if pods that are already leaving free enough. A gang that goes whole repeats its surplus."""
    nodes: dict[int, str]
    forced: Sequence[Pod] = ()
    """Those of the victims, in other queues, that go only once `timing.reclaim_grace` is over."""
    lingering: Sequence[Pod] = ()
    """Pods of other queues that are being deleted, and whose grace period must then be cut short."""
    idle: Sequence[IdleJob] = ()
    """Those of the victims that go because they are."""


def work_lost(pods: Collection[Pod], now: float, size: Callable[[Pod], float] = weight) -> float:
    """A checkpoint is the whole job's, whichever member notes it."""
    saved, lost = max([pod.checkpoint or 0 for pod in pods]), 0.0
    most = RESTART_SECONDS if any(pod.saves for pod in pods) else math.inf
    for pod in pods:
        lost += size(pod) * min(max(now - max(pod.started or pod.created, saved), 1), most)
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
    snapshot: Snapshot, owner: str | None, demand: Demand, eviction_refused: Collection[str] = ()
) -> Victims | NotYet | None:
    """`spared` are the UIDs of pods whose eviction was refused. Force is the last resort."""
    soonest, whole = math.inf, set[str]()
    options = sorted(snapshot.quota_snapshot.choices(owner, demand), key=lambda option: -option.claimant.guaranteed)
    protected = snapshot.settings.queues and (snapshot.budgets or eviction_refused or snapshot.lingering)
    guaranteed = any(account.guaranteed for account in snapshot.settings.tree.path(demand.queue))
    own = [pod for pod in snapshot.pods.values() if pod.queue == demand.queue and pod.live] if guaranteed else []
    lower = [pod for pod in own if pod.priority < demand.priority and snapshot.may_stop(pod)]
    # Where neither right is enough alone, what it preempts in its own queue frees guarantee with which to reclaim.
    for forcing, giving_up, option in product(
        [False, True] if protected else [False], [[], lower] if lower else [[]], options
    ):
        policy = policy_on(snapshot, demand, option, giving_up, forcing)
        while True:
            search = _Search(snapshot, policy, option, demand, eviction_refused, whole)
            found = search.run()
            lone = (victim.pods[0] for victim in (found.victims if found else ()) if len(victim.pods) == 1)
            if whole >= (failing := must_go_whole(snapshot, lone)):
                break
            whole |= failing
        if found:
            return found
        soonest = min(soonest, search.next_unprotected)
    return NotYet(soonest) if soonest < math.inf else None


def policy_on(
    snapshot: Snapshot, demand: Demand, option: QuotaOption, giving_up: Iterable[Pod] = (), forcing: bool = False
) -> PreemptionPolicy:
    as_it_is = (
        snapshot.quota_snapshot,
        snapshot.budgets,
        snapshot.leaving,
        demand,
        option,
        snapshot.reservations,
        snapshot.being_bound,
        snapshot.giving_way,
    )
    return PreemptionPolicy(*as_it_is, giving_up=giving_up, forcing=forcing)


class _Search:
    def __init__(
        self,
        snapshot: Snapshot,
        policy: PreemptionPolicy,
        option: QuotaOption,
        demand: Demand,
        eviction_refused: Collection[str],
        whole: Collection[str],
    ) -> None:
        self.snapshot, self.policy, self.demand, self.eviction_refused = snapshot, policy, demand, eviction_refused
        self.next_unprotected = math.inf
        self.lingering = [
            pod for pod in snapshot.lingering if policy.may_force(pod) and policy.may_go(pod) and snapshot.may_stop(pod)
        ]
        self.view = demand.within(snapshot.view_for(option)).without((*snapshot.leaving, *self.lingering))
        occupants = snapshot.occupants(self.may_go, among=snapshot.may_stop, shrink=True, exclude=option.claimant.owner)
        self.occupants = [*as_whole_jobs(snapshot, occupants, whole, policy.forcing), *self.idle(option.claimant.owner)]
        self.nobody_yet = policy.victim_set()
        self.blockers = [self.blocker(occupant) for occupant in self.occupants]
        if snapshot.settings.queues:
            self.put_borrowers_first()

    def may_go(self, pod: Pod) -> bool:
        return self.policy.may_go(pod) and pod.uid not in self.snapshot.giving_way and self.can_be_evicted(pod)

    def can_be_evicted(self, pod: Pod) -> bool:
        return pod.uid not in self.eviction_refused or self.policy.may_force(pod)

    def idle(self, owner: str | None) -> Iterator[Occupant]:
        """Each goes whole, since it is not to come back. None goes for more of itself."""
        snapshot = self.snapshot
        own = {owner, *(pod.job.uid for pod in self.demand.pods.values() if pod.job)}
        for job in {job.holders[0]: job for job in snapshot.giving_way.values()}.values():
            pods = tuple(pod for one in job.pods if (pod := snapshot.pods.get(one.uid)) and pod.live)
            stoppable = all(pod.uid not in snapshot.spoken_for and self.can_be_evicted(pod) for pod in pods)
            if pods and stoppable and job.ties.isdisjoint(own):
                yield Occupant(pods, snapshot.gang_of.get(pods[0].uid))

    def needs_force(self, pod: Pod) -> bool:
        return self.policy.may_force(pod) and (
            pod.uid in self.eviction_refused or bool(self.snapshot.budgets.protecting(pod))
        )

    def pods_of(self, occupant: Occupant) -> Sequence[Pod]:
        if not occupant.implies:
            return occupant.pods
        return [*occupant.pods, *(pod for index in occupant.implies for pod in self.occupants[index].pods)]

    def blocker(self, occupant: Occupant) -> Blocker:
        pods, now = self.pods_of(occupant), self.snapshot.now
        tier = min(_TIERS.get(self.policy.gives_way(pod), math.inf) for pod in pods)
        tier = min(tier, max(pod.priority for pod in pods))
        # Those that have had notice go before any like them, so that a stop which is planned again carries it on.
        blocker = occupant.blocker(tier, len(pods) if pods[0].stop_at else work_lost(pods, now))
        if (self.snapshot.budgets or pods[0].queue != self.demand.queue) and self.nobody_yet.cost(pods) is None:
            return blocker._replace(loads=())
        if (until := self.policy.protected_until(pods)) > now:
            self.next_unprotected = min(self.next_unprotected, until)
            return blocker._replace(loads=())
        return blocker

    def put_borrowers_first(self) -> None:
        """The branch that is furthest above its guarantee gives until it is level with the next, and then both do.

        Within a branch the furthest queue goes first, and then the lowest priority. Priorities are never compared
        between queues, since each chooses its own. Work that is partly within its guarantee goes after all that is
        wholly borrowed, and then the gang's own queue. Idle work, and work that is over its queue's budget of
        GPU-hours, go before all of these. A disruption budget is overridden last.
        """
        quotas, blockers, own = self.policy.running, self.blockers, self.demand.queue
        branches: dict[str, list[_Borrower]] = {}
        for index, occupant in enumerate(self.occupants):
            if blockers[index].loads and (queue := occupant.pods[0].queue) != own:
                accounts: Sequence[Account] = quotas.tree.apart(queue, own)
                borrowed = self.policy.borrowed_by(queue)
                keys = borrowed.keys if borrowed else ["gpu"]
                inner = quotas.surplus(accounts[0], keys[0]) if len(accounts) > 1 else math.inf
                order = -inner, blockers[index].tier, blockers[index].cost
                branches.setdefault(accounts[-1].name, []).append(_Borrower(order, index, accounts, keys))
        if not branches:
            return
        places = [_Place(False, _Kind.OWN, 0, 0, blocker.tier) for blocker in blockers]
        for borrowers in branches.values():
            top, key = borrowers[0].accounts[-1], borrowers[0].keys[0]
            left = quotas.surplus(top, key)
            for (inner, tier, _), index, accounts, keys in sorted(borrowers, key=lambda one: one.order):
                pods = self.pods_of(self.occupants[index])
                taken = self.policy.amounts(pods, self.occupants[index].reservations)
                straddles = any(quotas.falls_below_guarantee(account, taken, keys) for account in accounts)
                kind = _Kind.PARTLY_GUARANTEED if straddles else _Kind.BORROWED
                places[index] = _Place(
                    any(map(self.needs_force, pods)), kind, -left if branches.keys() - {top.name} else 0, inner, tier
                )
                left -= amount_of(key, self.policy.amounts(self.occupants[index].pods)) / top.weight
        for index, blocker in enumerate(blockers):
            if blocker.tier <= _TIERS[StopCause.BUDGET]:
                places[index] = _Place(places[index].forced, _Kind.BORROWED, -math.inf, -math.inf, blocker.tier)
        for index, occupant in enumerate(self.occupants):
            places[index] = max(places[at] for at in (index, *occupant.implies))
        tiers = {place: tier for tier, place in enumerate(sorted(set(places)))}
        self.blockers = [
            blocker._replace(
                tier=tiers[place], cost=blocker.cost * (1 + _LATER_KIND * (place.kind + len(_Kind) * place.forced))
            )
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
            victim_set, pods = (
                self.policy.victim_set(),
                {index: self.pods_of(self.occupants[index]) for index in chosen},
            )
            lightest_first = sorted(chosen, key=lambda index: sum(map(weight, pods[index])))
            excess = [
                index for index in lightest_first if not victim_set.add(pods[index], self.occupants[index].reservations)
            ]
            if not excess:
                nodes: dict[int, str] | None = clearing.nodes
                if chosen != clearing.chosen:
                    nodes = plan(self.without(chosen), self.demand.request, self.demand.pinned).nodes
                return self.result(chosen, nodes) if nodes else None
            if attempt >= _GENTLE_ROUNDS:
                others = (index for index in range(len(self.occupants)) if index not in pods)
                excess += [index for index in others if victim_set.cost(self.pods_of(self.occupants[index])) is None]
            for index in excess:
                self.blockers[index] = self.blockers[index]._replace(loads=())
        return None

    def result(self, chosen: Sequence[int], nodes: dict[int, str]) -> Victims:
        occupants, wanted = [self.occupants[index] for index in chosen], set(nodes.values())
        return Victims(
            [Victim(self.pods_of(occupant), occupant.gang, occupant.reservations) for occupant in occupants],
            nodes,
            forced=[pod for pod in self.pods_in(chosen) if self.needs_force(pod)],
            lingering=[pod for pod in self.lingering if pod.node in wanted],
            idle=[job for occupant in occupants if (job := self.snapshot.giving_way.get(occupant.pods[0].uid))],
        )

    def pods_in(self, indices: Iterable[int]) -> list[Pod]:
        checkpoint()
        return list({pod.uid: pod for index in indices for pod in self.pods_of(self.occupants[index])}.values())

    def without(self, indices: Collection[int]) -> View:
        reservations = (reservation for index in indices for reservation in self.occupants[index].reservations)
        return self.view.without(self.pods_in(indices)).releasing(reservations)

    def excess(self, indices: Iterable[int]) -> Excess | None:
        return self.policy.excess(self.pods_in(indices))

    def relieves(self, index: int, excess: Excess) -> bool:
        pods = self.pods_of(self.occupants[index])
        below = self.snapshot.settings.tree.is_below(pods[0].queue, excess.account)
        return below and bool(self.blockers[index].loads) and amount_of(excess.key, self.policy.amounts(pods)) > 0

    def under_limit(self, chosen: list[int]) -> list[int] | None:
        """Where a limit or its guarantee is in the way, work below it that the gang may preempt goes too."""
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
