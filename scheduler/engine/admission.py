"""The pass over the waiting line: plans each gang in its turn, and reserves for those that fit.

A plan is made on the loop while that is quick. A large or slow one goes to a thread, and is checked when its gang's
turn comes again.
"""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scheduler.engine.binding.attempts import Attempts
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.searches import Searches
from scheduler.engine.recovery.spares import Spares
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Planned, Work
from scheduler.model.cancellation import Cancellation, Cancelled
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Guarantee, Reservation
from scheduler.placement.scoring import ShapeMix, score_nodes
from scheduler.placement.view import View
from scheduler.queues.line import Line
from scheduler.queues.quota_options import QuotaOption
from scheduler.queues.shortfalls import ANY_ROOM, NOT_ROOM, Lack, Shortfall
from topology.errors import InputError
from topology.network import CLUSTER

LARGEST_ON_LOOP = 4_000_000
"""Pods times nodes. One call of a kernel cannot be interrupted, and at this size takes about 20 ms."""
_SECONDS_ON_LOOP = 0.04
_HEAD_START = 2.0
"""How long those behind wait for a gang's plan or first search, so as not to take its room or become its victims."""
_BETWEEN_HEAD_STARTS = 2.0
_REST_PER_SECOND_PLANNED = 4


class _Candidate(NamedTuple):
    demand: Demand
    view: View


class _Plan(NamedTuple):
    candidate: _Candidate
    nodes: dict[int, str]
    waves: Sequence[Sequence[int]] = ()


class _HeadStart(NamedTuple):
    gang: Gang
    work: Work[Any]
    until: float


def _first_plan(candidates: Sequence[_Candidate]) -> _Plan | None:
    for candidate in candidates:
        placement = candidate.demand.plan(candidate.view)
        if placement.nodes is not None:
            return _Plan(candidate, placement.nodes, placement.waves)
    return None


@dataclass(eq=False)
class Admission:
    _ledger: Ledger
    _line: Line
    _mix: ShapeMix
    _quota_check: QuotaCheck
    _attempts: Attempts
    _suspensions: Suspensions
    _spares: Spares
    _searches: Searches
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _from_threads: dict[Gang, _Plan] = field(default_factory=dict, init=False)
    _resting_until: dict[Gang, float] = field(default_factory=dict, init=False)
    """Gangs whose plan took long and found nothing."""
    _awaiting_thread: dict[Gang, None] = field(default_factory=dict, init=False)
    _head_start: _HeadStart | None = field(default=None, init=False)
    _no_head_start_before: float = field(default=-math.inf, init=False)
    _views: dict[tuple[Hashable, ...], View] = field(default_factory=dict, init=False)

    @property
    def next_due(self) -> float:
        return self._paused_until if self._line.due or self._head_start else math.inf

    @property
    def _paused_until(self) -> float:
        return self._head_start.until if self._head_start and self._head_start.work in self._workers else -math.inf

    @property
    def busy(self) -> bool:
        """A gang may yet take the room that is free now."""
        return self._line.due or self._head_start is not None

    def is_planning(self, gang: Gang) -> bool:
        return self._line.is_untried(gang) or gang in self._workers.requesters_in(Lane.PLAN)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._from_threads.pop(gang, None)
        self._resting_until.pop(gang, None)
        self._awaiting_thread.pop(gang, None)
        if self._workers.cancel(Lane.PLAN, gang):
            self._thread_freed()

    def leadership_changed(self) -> None:
        for gang in self._workers.requesters_in(Lane.PLAN):
            if isinstance(gang, Gang):
                self.stop(gang)
                self._line.unpark(gang)

    def run(self, until: float) -> None:
        if self._work_queue.now() < self.next_due:
            return
        if self._head_start and self._head_start.work in self._workers:  # It has run out, so the others get their turn.
            self._no_head_start_before = self._work_queue.now() + _BETWEEN_HEAD_STARTS
        elif self._head_start and self._head_start.work.lane is Lane.SEARCH:  # Another kind of search may be due.
            self._line.unpark(self._head_start.gang)
        self._head_start = None
        for gang in self._line.in_turn():
            try:
                work = self._take_turn(gang)
            except Exception as error:
                self._line.leave(gang)
                self._work_queue.fail(gang, error)
                continue
            if (work and self._grant_head_start(gang, work)) or self._work_queue.now() > until:
                break
        self._views = {}

    def _grant_head_start(self, gang: Gang, work: Work[Any]) -> bool:
        now = self._work_queue.now()
        if now < self._no_head_start_before:
            return False
        self._head_start = _HeadStart(gang, work, now + _HEAD_START)
        return True

    def _take_turn(self, gang: Gang) -> Work[Any] | None:
        """Reserves for the gang or parks it. Returns any work that was begun for it."""
        if self._work_queue.now() < self._resting_until.get(gang, -math.inf) or gang in self._workers.requesters_in(
            Lane.PLAN
        ):
            self._line.park(gang, NOT_ROOM)  # The end of either brings it back.
            return None
        earlier = self._from_threads.pop(gang, None)
        candidates, shortfall = self._candidates(gang)
        plan = self._checked(earlier, candidates) if earlier else None
        if earlier and not plan:
            candidates = [_starting_from(earlier, candidate) for candidate in candidates]
        try:
            if candidates and not plan:
                plan = self._plan_on_loop(gang, candidates)
        except Cancelled:
            return self._plan_in_thread(gang, candidates)
        except InputError:  # An unknown level, which the report names.
            plan = None
        if plan and self._searches.defers(gang, plan.candidate.demand, plan.candidate.view, plan.nodes):
            self._line.park_for_room(gang)
            return self._searches.waits(gang)
        if plan:
            self._line.leave(gang)
            if plan.candidate.demand.is_placeholder:
                self._suspensions.resume(gang, plan.candidate.demand, plan.nodes)
            else:
                self._attempts.reserve(gang, plan.candidate.demand, plan.nodes, plan.waves)
            self._spares.review(gang)
            return None
        if candidates:
            self._line.park_for_room(gang, shortfall)
        else:
            self._line.park(gang, shortfall)
        return self._searches.did_not_fit(gang)

    def _candidates(self, gang: Gang) -> tuple[list[_Candidate], Shortfall]:
        """The demands that pass the quota and a count of free slots, and what the others lack."""
        candidates, lacking = [], NOT_ROOM
        for demand in gang.demands:
            options, rejection, limited_by = self._quota_check.options_for(gang, demand)
            lacking = lacking.either(rejection.shortfall if rejection else Shortfall(None, limited_by))
            if rejection and rejection.until < math.inf:
                self._work_queue.call_at(rejection.until, gang, partial(self._line.unpark, gang))
            for option in options:
                yielding = self._ledger.reservations.yielding(option.claimant)
                view = self._view(yielding).excluding(option.exclusions)
                shortfall = _count_slots(view, demand)
                if shortfall is None:
                    candidates.append(_Candidate(demand, view))
                elif any(reservation.owner == gang.id for reservation in yielding):
                    shortfall = ANY_ROOM  # Room freed inside its own reservation is no gain, so it is tried on any.
                lacking = lacking.either(self._with_bars(shortfall or NOT_ROOM, option))
        return candidates, lacking

    def _view(self, yielding: list[Reservation]) -> View:
        if (key := (self._ledger.version, *yielding)) not in self._views:
            self._views = {other: view for other, view in self._views.items() if other[0] == key[0]}
            self._views[key] = self._ledger.view().releasing(yielding)
        return self._views[key]

    def _with_bars(self, shortfall: Shortfall, option: QuotaOption) -> Shortfall:
        """Once it is within its guarantee, it may outrank a reservation that it does not now."""
        claimant = option.claimant
        barred = frozenset(
            reservation.terms for reservation in self._ledger.reservations.open if not reservation.yields_to(claimant)
        )
        own = self._ledger.usage.tree.path(claimant.queue)[0]
        rising = barred and own.guaranteed and claimant.guaranteed is not Guarantee.OWN
        return Shortfall(
            shortfall.lack and shortfall.lack._replace(barred_from=barred), frozenset([own.name] if rising else [])
        )

    def _plan_on_loop(self, gang: Gang, candidates: list[_Candidate]) -> _Plan | None:
        """Raises Cancelled for one that is too large or too slow."""
        began, clock, first = self._work_queue.now(), self._work_queue.now, candidates[0]
        if gang.solo:
            plan = next(
                (_Plan(one, nodes) for one in candidates if (nodes := self._best_node(one.view, one.demand))), None
            )
        elif first.demand.request.pods * len(first.view.fleet) > LARGEST_ON_LOOP:
            raise Cancelled
        else:
            plan = Cancellation(overdue=lambda: clock() > began + _SECONDS_ON_LOOP).run(
                partial(_first_plan, candidates)
            )
        self._outbox.add(Planned(clock() - began))
        return plan

    def _best_node(self, view: View, demand: Demand) -> dict[int, str] | None:
        (role,), (pod,) = demand.request.roles, demand.pods.values()
        slots = view.slots(pod.labelled_shape)
        slots[view.fleet.rows_of(role.refused)] = 0
        rows = np.flatnonzero(slots)
        if not len(rows):
            return None
        for node in demand.offered.values():
            if node in view.fleet.rows and slots[view.fleet.rows[node]]:
                return {role.ranks[0]: node}
        best = rows[score_nodes(view, role.shape, rows, self._mix, demand.request.hints).argmax()]
        return {role.ranks[0]: view.fleet.node(best).name}

    def _plan_in_thread(self, gang: Gang, candidates: list[_Candidate]) -> Work[Any] | None:
        self._line.park(gang, NOT_ROOM)
        if self._workers.busy_for(Lane.PLAN, gang.namespace):
            self._awaiting_thread[gang] = None
            return None
        copies = [candidate._replace(view=candidate.view.copy()) for candidate in candidates]
        on_result = partial(self._planned, gang, gang.demands, self._work_queue.now(), self._ledger.version)
        return self._workers.start(Lane.PLAN, gang, partial(_first_plan, copies), on_result)

    def _planned(
        self, gang: Gang, demands: list[Demand], began: float, version: int, plan: _Plan | Exception | None
    ) -> None:
        now = self._work_queue.now()
        self._outbox.add(Planned(now - began))
        self._thread_freed()
        if isinstance(plan, Cancelled):
            gang.setbacks.back_off(f"planning it took over {self._workers.time_limit:g} s", now, first=60)
            self._work_queue.add(gang)
        elif isinstance(plan, Exception) and not isinstance(plan, InputError):
            raise plan
        elif gang not in self._line:
            return
        elif isinstance(plan, _Plan):
            self._from_threads[gang] = plan
            self._line.unpark(gang)
        elif gang.demands is not demands:
            self._line.unpark(gang)
        else:
            self._searches.did_not_fit(gang)
            self._rest(gang, now + (now - began) * _REST_PER_SECOND_PLANNED, version)

    def _rest(self, gang: Gang, until: float, version: int) -> None:
        def end() -> None:
            if self._resting_until.pop(gang, None) is None or gang not in self._line:
                return
            if self._ledger.version == version:
                self._line.park_for_room(gang)
            else:
                self._line.unpark(gang)

        self._resting_until[gang] = until
        self._work_queue.call_at(until, gang, end)

    def _thread_freed(self) -> None:
        for gang in self._awaiting_thread:
            self._line.unpark(gang)
        self._awaiting_thread = {}

    def _checked(self, plan: _Plan, candidates: list[_Candidate]) -> _Plan | None:
        """The plan from a thread, if the gang still asks for that and its nodes are as good as they were."""
        was, request = plan.candidate.view.fleet, plan.candidate.demand.request
        for candidate in candidates:
            if candidate.demand.request == request and candidate.demand.pinned == plan.candidate.demand.pinned:
                view, seats = candidate.demand.within(candidate.view), request.seats(plan.nodes)
                sited = view.unseated(seats) is None and all(
                    self._ledger.nodes[name].site == was.node(was.rows[name]).site for name in set(plan.nodes.values())
                )
                if sited and (waves := view.waves(seats)) is not None:
                    return _Plan(candidate, plan.nodes, waves)
        return None


def _starting_from(stale: _Plan, candidate: _Candidate) -> _Candidate:
    """Mending a plan is quicker than making one, so a large gang gets there even while the cluster keeps changing."""
    moved = candidate.view.fleet.fabric is not stale.candidate.view.fleet.fabric
    if moved or candidate.demand.request != stale.candidate.demand.request:
        return candidate
    return candidate._replace(demand=dataclasses.replace(candidate.demand, offered=stale.nodes))


def _count_slots(view: View, demand: Demand) -> Shortfall | None:
    """What the first role that is short of slots lacks."""
    fabric = view.fleet.fabric
    for role in demand.request.roles:
        slots = view.room_for(role.shape)
        if slots.sum() >= len(role.ranks):  # Selectors and taints cost more to work out than room does.
            slots = view.slots_without_rules(role.shape)
        try:
            level = (
                fabric.resolve(demand.request.required) if demand.request.required and not role.anywhere else CLUSTER
            )
        except InputError:
            return NOT_ROOM
        room = int(slots.sum() if level == CLUSTER else np.bincount(fabric.domain_of[level], slots).max(initial=0))
        if room < len(role.ranks):
            return Shortfall(Lack(role.shape.requests, len(role.ranks) - room, confined_to=role.shape.constraints))
    return None
