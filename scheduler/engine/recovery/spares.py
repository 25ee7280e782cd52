"""Keeps nodes ready beside a running gang, to replace those that fail. Each spare is a reservation of its own."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from scheduler.cluster.effects import Buckets
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.recovery.lost_members import TOLERATION
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import STOPPING
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.model.resources import resources
from scheduler.model.settings import Timing
from scheduler.model.text import counted
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import plan
from scheduler.placement.reservations import Reservation, ReservationKind
from scheduler.placement.view import NodeExclusion, View
from topology.errors import InputError


class _Need(NamedTuple):
    shape: Shape
    """Of all the members that one node holds, as one pod."""
    model: Pod
    nodes: frozenset[str]
    """The gang's own."""
    spares: int
    """No more than those, since no ResourceQuota counts them."""


class _Lack(NamedTuple):
    need: _Need
    fleet: Fleet
    usable: Flags
    """By row of that fleet: where a spare could be."""


@dataclass(eq=False)
class Spares:
    _timing: Timing
    _ledger: Ledger
    _quota_check: QuotaCheck
    _work_queue: WorkQueue
    _lacking: dict[Gang, _Lack] = field(default_factory=dict, init=False)
    _by_node: Buckets[str, Gang] = field(default_factory=Buckets, init=False)
    _away: dict[Gang, dict[str, float]] = field(default_factory=dict, init=False)
    """The failed nodes that have cost it a spare, with until when each keeps that spare's quota in case it returns."""
    _filled_at: int | None = field(default=None, init=False)
    """The ledger's version."""

    def _of(self, gang: Gang) -> list[Reservation]:
        return [
            reservation
            for reservation in self._ledger.reservations.of(gang.id, ReservationKind.SPARE)
            if reservation.holder
        ]

    def _release_quota(self, gang: Gang) -> None:
        for reservation in self._ledger.reservations.of(gang.id, ReservationKind.SPARE):
            if not reservation.holder:
                self._release(gang, reservation)

    def _take(self, gang: Gang, reservation: Reservation) -> None:
        self._by_node.set(reservation.seats[0].node, gang, True)
        self._ledger.reserve(reservation)

    def note(self, gang: Gang) -> str:
        wanted, has = gang.roster.terms.spares, len(self._of(gang))
        why = "for want of room or quota in its domain" if gang in self._lacking else "as it runs on no more nodes"
        return f"it has {has} of {counted(wanted, 'spare')}, {why}" if gang in self._lacking or 0 < has < wanted else ""

    def node_changed(self, node: str, newcomer: Pod | None = None) -> None:
        """A spare that is taken by work which the gang could not preempt is no spare."""
        for gang in list(self._by_node[node]):
            self._work_queue.add(gang)
            for reservation in self._of(gang) if newcomer else ():
                taken = newcomer and node in reservation.nodes and not self._is_idle(reservation)
                if taken and newcomer and not self._quota_check.could_preempt(reservation, newcomer):
                    self._release(gang, reservation)

    def _is_idle(self, reservation: Reservation) -> bool:
        (seat,) = reservation.seats
        return self._ledger.unused().has_room(seat.node, seat.shape.requests)

    def _release(self, gang: Gang, reservation: Reservation) -> None:
        self._ledger.release(reservation)
        (node,) = reservation.nodes
        self._by_node.set(node, gang, False)

    def forget(self, gang: Gang) -> None:
        self._lacking.pop(gang, None)
        for node in self._away.pop(gang, ()):
            self._by_node.set(node, gang, False)
        for reservation in self._ledger.reservations.of(gang.id, ReservationKind.SPARE):
            self._release(gang, reservation)

    def review(self, gang: Gang) -> None:
        """Lets go of the spares that are used or useless, and takes others if there are any."""
        if not (gang.roster.terms.spares or self._ledger.reservations.of(gang.id, ReservationKind.SPARE)):
            return None
        if (need := self._need(gang)) is None:
            return self.forget(gang)
        quota_snapshot = self._quota_check.quota_snapshot
        empty = quota_snapshot.view.excluding(
            quota_snapshot.booked(self._demand(need), quota_snapshot.now)[0]
        ).emptied()
        self._note_failed_nodes(gang, need)
        for place, reservation in enumerate(self._of(gang)):
            (seat,) = reservation.seats
            usable = seat.node not in need.nodes and empty.suits(seat.node, seat.shape)
            if place >= need.spares or not usable or self._quota_check.is_above_limit(reservation):
                self._release(gang, reservation)
            elif reservation.lent == self._is_idle(reservation):
                self._ledger.release(reservation, filled=True)
                self._ledger.reserve(replace(reservation, lent=not reservation.lent))
        self._fill(gang, need)

    def _note_failed_nodes(self, gang: Gang, need: _Need) -> None:
        known, empty = self._away.pop(gang, {}), self._ledger.unused().emptied()
        until = self._work_queue.now() + self._timing.replacement + TOLERATION
        nodes = (
            *known,
            *(reservation.seats[0].node for reservation in self._of(gang)),
            *(pod.node for pod in gang.roster.on_failed_node.values()),
            *(seat.node for seat in self._ledger.reservations.vacancies(gang.id).values()),
        )
        if away := {node: known.get(node, until) for node in nodes if not empty.suits(node, need.shape)}:
            self._away[gang] = away

    def reconsider(self) -> None:
        self._work_queue.add(*(gang for node in self._by_node for gang in self._by_node[node]))

    def refill(self) -> None:
        """Before the pass, so that a node which frees is not given to work that would keep it."""
        if self._filled_at == self._ledger.version or not self._lacking:
            return
        view = self._ledger.view()
        with_room = cache(lambda shape: np.flatnonzero(view.slots_without_rules(shape)))
        over_quota: set[tuple[str, Shape]] = set()
        for gang, (need, fleet, usable) in list(self._lacking.items()):
            try:
                rows, asked = with_room(need.shape), (need.model.queue, need.shape)
                if not len(rows) or (fleet is view.fleet and not usable[rows].any()) or asked in over_quota:
                    continue
                if self._quota_check.options_for(None, self._demand(need)).rejection:
                    over_quota.add(asked)
                elif self._fill(gang, need):
                    self._work_queue.add(gang)
            except Exception as error:
                self._work_queue.fail(gang, error)
        self._filled_at = self._ledger.version

    def _need(self, gang: Gang) -> _Need | None:
        roster = gang.roster
        members = [(pod.node, pod) for pod in (*roster.live.values(), *roster.on_failed_node.values())]
        planned = gang.attempt.seats.items() if gang.attempt else ()
        members += [(seat.node, roster.pending[uid]) for uid, seat in planned if uid in roster.pending]
        if not members or gang.state in STOPPING or roster.succeeded:
            return None
        model = max((pod for _, pod in members), key=lambda pod: pod.size.gpu)
        shape = model.movable_shape
        each = max(Counter(node for node, pod in members if pod.movable_shape.requests == shape.requests).values())
        whole = Shape(resources({name: each * amount for name, amount in shape.requests}), shape.constraints)
        reserved = (seat.node for seat in self._ledger.reservations.vacancies(gang.id).values())
        nodes = frozenset(reserved).union(node for node, _ in members)
        return _Need(whole, model, nodes, min(roster.terms.spares, len(nodes)))

    @staticmethod
    def _demand(need: _Need) -> Demand:
        return replace(Demand.of_pod(need.model), request=Request((Role(need.shape, (0,)),)))

    def _fill(self, gang: Gang, need: _Need) -> bool:
        """True if it took any."""
        had, demand = self._of(gang), self._demand(need)
        self._release_quota(gang)
        taken = set(need.nodes).union(*(reservation.nodes for reservation in had))
        for _ in range(need.spares - len(had)):
            options = self._quota_check.options_for(None, demand).options
            node = options and self._nearest(
                gang, need, self._ledger.view().excluding(options[-1].exclusions), frozenset(taken)
            )
            if not node:
                break
            holder = options[-1].claimant._replace(owner=gang.id, ends_by=None)
            taken.add(node)
            self._take(
                gang,
                Reservation(
                    gang.id, ReservationKind.SPARE, (Seat(0, node, need.shape),), demand.queue, math.inf, holder
                ),
            )
        has = len(self._of(gang))
        away = [(node, until) for node, until in self._away.get(gang, {}).items() if self._work_queue.now() < until]
        for node, until in away[: max(need.spares - has, 0)]:
            if not self._quota_check.options_for(None, demand).rejection:
                self._take(
                    gang, Reservation(gang.id, ReservationKind.SPARE, (Seat(0, node, need.shape),), demand.queue, until)
                )
        self._lacking.pop(gang, None)
        if has < need.spares:
            self._lacking[gang] = _Lack(need, self._ledger.fleet, _usable(gang, need, self._ledger.fleet, taken))
        return has > len(had)

    @staticmethod
    def _nearest(gang: Gang, need: _Need, view: View, taken: frozenset[str]) -> str | None:
        view = view.excluding([NodeExclusion("outside its domain", ~_usable(gang, need, view.fleet, taken))])
        if not view.slots_without_rules(need.shape).any():
            return None
        role = Role(need.shape, (0,))
        pinned = [Seat(rank, node, need.model.shape) for rank, node in enumerate(sorted(need.nodes), 1)]
        nodes = plan(view, Request((role,)), pinned).nodes
        return nodes[0] if nodes else None


def _usable(gang: Gang, need: _Need, fleet: Fleet, taken: Iterable[str]) -> Flags:
    """In the required domain, and where subgroups have levels, in the domain of one."""
    rows, usable = fleet.rows_of(need.nodes), fleet.present.copy()
    usable[fleet.rows_of(taken)] = False
    try:
        levels = [fleet.fabric.resolve(level) for level in gang.roster.levels]
    except InputError:
        return np.zeros_like(usable)
    for domain_of in (fleet.fabric.domain_of[level] for level in levels):
        usable &= np.isin(domain_of, domain_of[rows])
    return usable
