"""Which nodes to reserve for a gang that waits, and when it will start on them."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from scheduler.analysis.estimates import ends_of, saved_by_closeness
from scheduler.analysis.preemption_policy import weight
from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.model.estimates import Basis, Estimate
from scheduler.model.request import Request
from scheduler.placement.clearing import Clearing, clear_room
from scheduler.placement.closeness import clear_fewest_leaves
from scheduler.placement.problem import Problem
from scheduler.placement.reservations import Reservation, ReservationKind
from scheduler.placement.rules.census import Presence
from scheduler.placement.rules.members import told_apart
from scheduler.placement.view import View
from scheduler.queues.quota_options import QuotaOption
from topology.errors import InputError


class BackfillPlan(NamedTuple):
    option: QuotaOption
    nodes: dict[int, str]
    """Empty where only quota is reserved."""
    start: Estimate
    backfill_until: float
    """The latest time limit among the work that it waits for."""
    free_at: Mapping[str, float]
    """By node."""


class BackfillSearch:
    """Work that never ends is not waited for. The gang's own borrowers count as ending now."""

    def __init__(self, snapshot: Snapshot, owner: str, demand: Demand) -> None:
        self._snapshot, self._owner, self._demand, now = snapshot, owner, demand, snapshot.now
        occupants = snapshot.occupants(
            lambda pod: not pod.restarts or pod.uid in snapshot.gang_of or pod.ends_by(now) is not None, exclude=owner
        )
        self._ends = ends_of(snapshot, [(one.pods, one.gang) for one in occupants])
        self._blockers = []
        for index, occupant in enumerate(occupants):
            if demand.lender in occupant.pods[0].lenders:
                self._ends[index] = Estimate(now, Basis.TIME_LIMITS)
            self._blockers.append(occupant.blocker(self._ends[index].at, sum(map(weight, occupant.pods))))

    def soonest(self, options: Sequence[QuotaOption], with_nodes: bool = True) -> BackfillPlan | None:
        """Where earlier reservations leave it too few nodes, it lies behind them on the same, with no known start."""
        snapshot, demand = self._snapshot, self._demand
        for behind_others in (False, True):
            for option in options:
                view = snapshot.view_for(option)
                others = [
                    reservation
                    for reservation in snapshot.reservations_against(option.claimant)
                    if reservation.kind is ReservationKind.BACKFILL
                ]
                if behind_others and not others:
                    continue
                view = demand.within(view.releasing(others) if behind_others else view).without(snapshot.leaving)
                clearing = clear_room(Problem(view, demand.request, demand.pinned), self._blockers)
                if clearing and (found := self._plan(option, clearing)):
                    found = _behind(found, others) if behind_others else found
                    return found if with_nodes and not option.excess else found._replace(nodes={})
        return None

    def closest(self, options: Sequence[QuotaOption], until: float) -> BackfillPlan | None:
        """The fewest leaves, if they will be free within its patience, and sooner than the time that they save it."""
        snapshot = self._snapshot
        by = min(until, snapshot.now + saved_by_closeness(snapshot, self._owner, self._demand))
        in_time = [one if one.tier <= by else one._replace(loads=()) for one in self._blockers]
        for option in (option for option in options if not option.excess):
            view = snapshot.view_for(option).without(snapshot.leaving)
            if clearing := clear_fewest_leaves(view, self._demand.request, in_time):
                return self._plan(option, clearing)
        return None

    def _plan(self, option: QuotaOption, clearing: Clearing) -> BackfillPlan | None:
        snapshot, nodes = self._snapshot, set(clearing.nodes.values())
        if (ends := self._ends_for_quota(option)) is None:
            return None
        free_at = dict.fromkeys(nodes, snapshot.now)
        for index in clearing.chosen:
            ends.append(end := self._ends[index])
            free_at |= {node: max(free_at[node], end.at) for node, _ in self._blockers[index].loads if node in nodes}
        exits = (pod.deletion_due or snapshot.now + pod.grace for pod in snapshot.leaving if pod.node in nodes)
        ends += [Estimate(at, Basis.TIME_LIMITS) for at in exits]
        at = self._after_bookings(clearing.nodes, max([snapshot.now, *(end.at for end in ends)]))
        limits = (end.at for end in ends if end.basis is Basis.TIME_LIMITS)
        start = Estimate(at, min((end.basis for end in ends), default=Basis.TIME_LIMITS))
        return BackfillPlan(option, clearing.nodes, start, max(limits, default=-math.inf), free_at)

    def _ends_for_quota(self, option: QuotaOption) -> list[Estimate] | None:
        """Of the work that must go first, the soonest first. None if that is not enough."""
        snapshot, queue, ends = self._snapshot, self._demand.queue, list[Estimate]()
        quotas = snapshot.quota_snapshot.quotas(self._owner, self._demand)
        if not (excess := quotas.over_limit(queue, option.asked)):
            return ends
        leaving = (pod for pod in snapshot.leaving if not pod.on_failed_node)
        going = [(Estimate(pod.deletion_due or snapshot.now, Basis.TIME_LIMITS), [pod]) for pod in leaving]
        running = zip(self._ends, (blocker.pods for blocker in self._blockers), strict=True)
        for end, pods in sorted([*going, *running], key=itemgetter(0)):
            if snapshot.settings.tree.is_below(pods[0].queue, excess.account):
                freed = snapshot.usage.amounts((pod.node, pod.footprint) for pod in pods)
                quotas, ends = quotas.without([(pods[0].queue, freed)]), [*ends, end]
                if not (excess := quotas.over_limit(queue, option.asked)):
                    return ends
        return None

    def _after_bookings(self, nodes: Mapping[int, str], start: float) -> float:
        rows, quota_snapshot = self._snapshot.view.fleet.rows_of(nodes.values()), self._snapshot.quota_snapshot
        while closed := [one for one in quota_snapshot.booked(self._demand, start)[0] if one.nodes[rows].any()]:
            start = max(one.until or start for one in closed)
        return start


def _behind(plan: BackfillPlan, others: Sequence[Reservation]) -> BackfillPlan:
    """It starts after those whose nodes it shares, so what ends in time for them does not delay it."""
    theirs = (other.needed_at for other in others if not other.nodes.isdisjoint(plan.nodes.values()))
    return plan._replace(
        start=plan.start._replace(basis=Basis.GUESS), backfill_until=max([plan.backfill_until, *theirs])
    )


def freed_nodes(view: View, request: Request, nodes: Mapping[int, str], free_at: Mapping[str, float]) -> dict[int, str]:
    """For ranks whose own node is still busy, the latest first: one that is free now, in the domains that it needs."""
    fleet, shapes = view.fleet, request.shapes()
    if nodes.keys() != shapes.keys() or not set(nodes.values()) <= fleet.rows.keys():
        return {}
    try:
        levels = {fleet.fabric.resolve(level) for level in request.levels}
    except InputError:
        return {}
    alike = np.stack([fleet.architectures, *(fleet.fabric.domain_of[level] for level in levels)], axis=1)
    moved: dict[int, str] = {}
    empty, roles = view.emptied(), told_apart(view.occupancy, request)
    for role in roles:
        slots, busy = view.slots(role.shape), []
        slots[fleet.rows_of(role.refused)] = 0
        for rank in role.ranks:
            if slots[row := fleet.rows[nodes[rank]]]:
                slots[row] -= 1
            else:
                busy.append(rank)
        free_in: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(slots).tolist()[::-1] if busy else ():
            free_in.setdefault(alike[row].tobytes(), []).extend([row] * min(slots[row], len(busy)))
        for rank in sorted(busy, key=lambda rank: -free_at.get(nodes[rank], math.inf)):
            if rows := free_in.get(alike[fleet.rows[nodes[rank]]].tobytes()):
                moved[rank] = fleet.node(rows.pop()).name
        if len(roles) > 1:
            seats = request.seats({rank: moved.get(rank, nodes[rank]) for rank in role.ranks})
            view = view.taking(seats, Presence.KEPT)
    return moved if moved and empty.waves(request.seats({**nodes, **moved})) is not None else {}
