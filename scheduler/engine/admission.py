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

from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.outbox import Outbox
from scheduler.engine.searches import Searches
from scheduler.engine.spares import Spares
from scheduler.engine.starter import Starter
from scheduler.engine.suspensions import Suspensions
from scheduler.engine.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Planned, Work
from scheduler.model.cancellation import Cancellation, Cancelled
from scheduler.placement.holds import Guarantee, Hold
from scheduler.placement.ledger import Ledger
from scheduler.placement.scoring import ShapeMix, score_nodes
from scheduler.placement.view import View
from scheduler.queues.footing import Grant
from scheduler.queues.line import Line
from scheduler.queues.shortfalls import ANY_ROOM, NOT_ROOM, Lack, Shortfall
from topology.errors import InputError
from topology.network import CLUSTER

LARGEST_ON_LOOP = 4_000_000
"""Pods times nodes. One call of a kernel cannot be interrupted, and at this size takes about 20 ms."""
_SECONDS_ON_LOOP = 0.04
_HEAD_START = {Lane.PLAN: 2.0, Lane.SEARCH: 0.5}
"""How long those behind wait for a gang's plan or first search, so as not to take its room or become its victims."""
_BETWEEN_HEAD_STARTS = 2.0
_REST_PER_SECOND_PLANNED = 4


class _Option(NamedTuple):
    demand: Demand
    view: View


class _Plan(NamedTuple):
    option: _Option
    nodes: dict[int, str]
    waves: Sequence[Sequence[int]] = ()


class _HeadStart(NamedTuple):
    work: Work[Any]
    until: float


def _first_plan(options: Sequence[_Option]) -> _Plan | None:
    for option in options:
        placement = option.demand.plan(option.view)
        if placement.nodes is not None:
            return _Plan(option, placement.nodes, placement.waves)
    return None


@dataclass(eq=False)
class Admission:
    _ledger: Ledger
    _line: Line
    _mix: ShapeMix
    _entitlements: Entitlements
    _starter: Starter
    _suspensions: Suspensions
    _spares: Spares
    _searches: Searches
    _workers: Workers
    _agenda: Agenda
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
        return self._paused_until if self._line.due else math.inf

    @property
    def _paused_until(self) -> float:
        return self._head_start.until if self._head_start and self._head_start.work in self._workers else -math.inf

    @property
    def busy(self) -> bool:
        """A gang may yet take the room that is free now."""
        return self._line.due or self._agenda.now() < self._paused_until

    def is_planning(self, gang: Gang) -> bool:
        return self._line.is_untried(gang) or gang in self._workers.gangs_in(Lane.PLAN)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._from_threads.pop(gang, None)
        self._resting_until.pop(gang, None)
        self._awaiting_thread.pop(gang, None)
        if self._workers.cancel(Lane.PLAN, gang):
            self._thread_freed()

    def pause(self) -> None:
        """Berth has stopped deciding."""
        for gang in self._workers.gangs_in(Lane.PLAN):
            self.stop(gang)
            self._line.unpark(gang)

    def run(self, until: float) -> None:
        if self._agenda.now() < self.next_due:
            return
        if self._head_start and self._head_start.work in self._workers:  # It has run out, so the others get their turn.
            self._no_head_start_before = self._agenda.now() + _BETWEEN_HEAD_STARTS
        self._head_start = None
        for gang in self._line.in_turn():
            try:
                work = self._take_turn(gang)
            except Exception as error:
                self._line.leave(gang)
                self._agenda.fail(gang, error)
                continue
            if (work and self._grant_head_start(work)) or self._agenda.now() > until:
                break
        self._views = {}

    def _grant_head_start(self, work: Work[Any]) -> bool:
        now = self._agenda.now()
        if now < self._no_head_start_before:
            return False
        self._head_start = _HeadStart(work, now + _HEAD_START[work.lane])
        return True

    def _take_turn(self, gang: Gang) -> Work[Any] | None:
        """Reserves for the gang or parks it. Returns any work that was begun for it."""
        if self._agenda.now() < self._resting_until.get(gang, -math.inf) or gang in self._workers.gangs_in(Lane.PLAN):
            self._line.park(gang, NOT_ROOM)  # The end of either brings it back.
            return None
        earlier = self._from_threads.pop(gang, None)
        options, shortfall = self._options(gang)
        plan = self._checked(earlier, options) if earlier else None
        if earlier and not plan:
            options = [_starting_from(earlier, option) for option in options]
        try:
            if options and not plan:
                plan = self._plan_on_loop(gang, options)
        except Cancelled:
            return self._plan_in_thread(gang, options)
        except InputError:  # An unknown level, which the report names.
            plan = None
        if plan and self._searches.defers(gang, plan.option.demand, plan.option.view, plan.nodes):
            self._line.park_for_room(gang)
            return self._searches.waits(gang)
        if plan:
            self._line.leave(gang)
            if plan.option.demand.stands_in:
                self._suspensions.resume(gang, plan.option.demand, plan.nodes)
            else:
                self._starter.reserve(gang, plan.option.demand, plan.nodes, plan.waves)
            self._spares.review(gang)
            return None
        if options:
            self._line.park_for_room(gang, shortfall)
        else:
            self._line.park(gang, shortfall)
        return self._searches.did_not_fit(gang)

    def _options(self, gang: Gang) -> tuple[list[_Option], Shortfall]:
        """The demands that pass the quota and a count of free slots, and what the others lack."""
        options, lacking = [], NOT_ROOM
        for demand in gang.demands:
            grants, objection, limited_by = self._entitlements.ways(gang, demand)
            lacking = lacking.either(objection.shortfall if objection else Shortfall(None, limited_by))
            if objection and objection.until < math.inf:
                self._agenda.call_at(objection.until, gang, partial(self._line.unpark, gang))
            for grant in grants:
                yielding = self._ledger.holds.yielding(grant.claimant)
                view = self._view(yielding).closing(grant.closures)
                shortfall = _count_slots(view, demand)
                if shortfall is None:
                    options.append(_Option(demand, view))
                elif any(hold.owner == gang.id for hold in yielding):
                    shortfall = ANY_ROOM  # What frees under its own holds is free to nobody else.
                lacking = lacking.either(self._with_bars(shortfall or NOT_ROOM, grant))
        return options, lacking

    def _view(self, yielding: list[Hold]) -> View:
        if (key := (self._ledger.version, *yielding)) not in self._views:
            self._views = {other: view for other, view in self._views.items() if other[0] == key[0]}
            self._views[key] = self._ledger.view().releasing(yielding)
        return self._views[key]

    def _with_bars(self, shortfall: Shortfall, grant: Grant) -> Shortfall:
        """Once it is within its guarantee, it may outrank a hold that it does not now."""
        claimant = grant.claimant
        barred = frozenset(hold.terms for hold in self._ledger.holds.open if not hold.yields_to(claimant))
        own = self._ledger.usage.tree.path(claimant.queue)[0]
        rising = barred and own.guaranteed and claimant.guaranteed is not Guarantee.OWN
        return Shortfall(
            shortfall.lack and shortfall.lack._replace(barred_from=barred), frozenset([own.name] if rising else [])
        )

    def _plan_on_loop(self, gang: Gang, options: list[_Option]) -> _Plan | None:
        """Raises Cancelled for one that is too large or too slow."""
        began, clock, first = self._agenda.now(), self._agenda.now, options[0]
        if gang.solo:
            plan = next(
                (_Plan(one, nodes) for one in options if (nodes := self._best_node(one.view, one.demand))), None
            )
        elif first.demand.request.pods * len(first.view.fleet) > LARGEST_ON_LOOP:
            raise Cancelled
        else:
            plan = Cancellation(overdue=lambda: clock() > began + _SECONDS_ON_LOOP).run(partial(_first_plan, options))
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
        best = rows[score_nodes(view, role.shape, rows, self._mix).argmax()]
        return {role.ranks[0]: view.fleet.node(best).name}

    def _plan_in_thread(self, gang: Gang, options: list[_Option]) -> Work[Any] | None:
        self._line.park(gang, NOT_ROOM)
        if self._workers.busy_for(Lane.PLAN, gang.namespace):
            self._awaiting_thread[gang] = None
            return None
        copies = [option._replace(view=option.view.copy()) for option in options]
        on_result = partial(self._planned, gang, gang.demands, self._agenda.now(), self._ledger.version)
        return self._workers.start(Lane.PLAN, gang, partial(_first_plan, copies), on_result)

    def _planned(
        self, gang: Gang, demands: list[Demand], began: float, version: int, plan: _Plan | Exception | None
    ) -> None:
        now = self._agenda.now()
        self._outbox.add(Planned(now - began))
        self._thread_freed()
        if isinstance(plan, Cancelled):
            gang.setbacks.back_off(f"planning it took over {self._workers.time_limit:g} s", now, first=60)
            self._agenda.touch(gang)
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
        self._agenda.call_at(until, gang, end)

    def _thread_freed(self) -> None:
        for gang in self._awaiting_thread:
            self._line.unpark(gang)
        self._awaiting_thread = {}

    def _checked(self, plan: _Plan, options: list[_Option]) -> _Plan | None:
        """The plan from a thread, if the gang still asks for that and its nodes are as good as they were."""
        was, request = plan.option.view.fleet, plan.option.demand.request
        for option in options:
            if option.demand.request == request and option.demand.pinned == plan.option.demand.pinned:
                view, seats = option.demand.within(option.view), request.seats(plan.nodes)
                sited = view.unseated(seats) is None and all(
                    self._ledger.nodes[name].site == was.node(was.rows[name]).site for name in set(plan.nodes.values())
                )
                if sited and (waves := view.waves(seats)) is not None:
                    return _Plan(option, plan.nodes, waves)
        return None


def _starting_from(stale: _Plan, option: _Option) -> _Option:
    """Mending a plan is quicker than making one, so a large gang gets there even while the cluster keeps changing."""
    moved = option.view.fleet.fabric is not stale.option.view.fleet.fabric
    if moved or option.demand.request != stale.option.demand.request:
        return option
    return option._replace(demand=dataclasses.replace(option.demand, offered=stale.nodes))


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
            return Shortfall(Lack(role.shape.requests, len(role.ranks) - room))
    return None
