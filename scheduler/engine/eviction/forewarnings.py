"""Gives notice ahead of the stops whose time is known, so that waiting for a job to save makes nothing late."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.cluster.store import Store
from scheduler.engine.eviction.notices import RENEWAL_SECONDS, Notices
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.model.departures import IMMINENT_NOTICE
from scheduler.model.pod import Pod
from scheduler.model.queues import Booking
from scheduler.model.tenancy import may_stop
from scheduler.placement.jit import Flags
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.queues.bookings import booked_nodes, is_foreign

_LATE_SECONDS = 120.0
"""A notice stands for this long past its time, since the stop itself can come a little late."""
_TIMERS = Chore("forewarnings")


class _ComingStop(NamedTuple):
    at: float
    why: str
    waits: bool = True
    """For a job that has not had its notice."""


@dataclass(eq=False)
class Forewarnings:
    _store: Store
    _ledger: Ledger
    _notices: Notices
    _ownership: Ownership
    _work_queue: WorkQueue
    _exposed: set[str] = field(default_factory=set, init=False)
    """The UIDs of the running pods that take notice."""
    _needed_at: dict[str, float] = field(default_factory=dict, init=False)
    """By lender: when its other nodes are sure to be free."""
    _ending_at: dict[str, _ComingStop] = field(default_factory=dict, init=False)
    """By node, for those whose end is imminent. It is not Berth that then stops the job, but saving helps as much."""
    _looking: bool = field(default=False, init=False)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.notice and new.live and may_stop(new, self._store.settings):
            self._exposed.add(new.uid)
            if not self._looking:
                self._looking = True
                self._work_queue.call_at(self._work_queue.now(), _TIMERS, self._look)
        elif old and old.notice:
            self._exposed.discard(old.uid)

    def node_changed(self, name: str) -> None:
        node = self._ledger.nodes.get(name)
        if node and node.departure and node.departure.imminent:
            at = self._work_queue.now() + IMMINENT_NOTICE
            self._ending_at.setdefault(name, _ComingStop(at, f"node {name} {node.departure.why}", waits=False))
        else:
            self._ending_at.pop(name, None)

    def lends_until(self, lender: str, at: float | None) -> None:
        """None where the time is only an estimate."""
        others = self._lenders - {lender}
        self._needed_at = {one: when for one, when in self._needed_at.items() if one in others}
        if at is not None:
            self._needed_at[lender] = at

    @property
    def _lenders(self) -> set[str]:
        return {reservation.lender for reservation in self._ledger.reservations.of_kind(ReservationKind.BACKFILL)}

    def _look(self) -> None:
        now = self._work_queue.now()
        self._looking = bool(self._exposed)
        if self._looking:
            self._work_queue.call_at(now + RENEWAL_SECONDS, _TIMERS, self._look)
        if not self._ownership.deciding:
            return
        settings, fleet, lenders = self._store.settings, self._ledger.fleet, self._lenders
        coming = (one for one in settings.bookings if now < one.times[1] and settings.preemption == "evict")
        bookings = [(booking, booked_nodes(fleet, booking)) for booking in coming]
        needed_at = {lender: at for lender, at in self._needed_at.items() if lender in lenders}
        told: set[str] = set()
        for pod in map(self._store.pods.__getitem__, self._exposed):
            stops = (stop for stop in self._stops_of(pod, bookings, needed_at) if now < stop.at + _LATE_SECONDS)
            if pod.uid not in told and (stop := min(stops, default=None)) and self._tell_if_due(pod, stop):
                told.update(member.uid for member in self._notices.with_gang(pod))

    def _tell_if_due(self, pod: Pod, stop: _ComingStop) -> bool:
        now, begins = self._work_queue.now(), stop.at - pod.notice
        if stop.waits and begins > now + RENEWAL_SECONDS:
            return False
        # One that started knowing the time gets what is left. For any other it is news, and it gets it all.
        is_news = stop.waits and pod.running_since < begins < now - 1
        self._notices.give([pod], stop.why, at=None if is_news else math.ceil(stop.at))
        return True

    def _stops_of(
        self, pod: Pod, bookings: list[tuple[Booking, Flags]], needed_at: Mapping[str, float]
    ) -> Iterator[_ComingStop]:
        if pod.node in self._ending_at:
            yield self._ending_at[pod.node]
        if pod.binding and pod.binding.ends:
            yield _ComingStop(pod.binding.ends, "it reaches its time limit")
        for lender in needed_at.keys() & pod.lenders:
            yield _ComingStop(needed_at[lender], "the nodes that it borrows are needed")
        row, settings = self._ledger.fleet.rows.get(pod.node), self._store.settings
        for booking, nodes in bookings if row is not None and pod.scheduler in settings.served_names else ():
            if nodes[row] and is_foreign(settings, booking, pod.queue):
                yield _ComingStop(booking.times[1], f"{booking.domain} is booked by {booking.name}")
