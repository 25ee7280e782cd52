"""Opens and closes booked domains on time, and stops the work that is still there when a booking starts."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.intruders import Intruder, intruders
from scheduler.cluster.store import Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.evictions import Eviction, Evictions
from scheduler.engine.outbox import Outbox
from scheduler.engine.recalls import Recalls
from scheduler.engine.snapshots import Snapshots
from scheduler.engine.workers import Workers
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Decision, Fault, Lane, Note, Removal, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger
from scheduler.queues.bookings import enforced_from, next_change

_LOOK_SECONDS, _RETRY_SECONDS = 5.0, 60.0


@dataclass(eq=False)
class Bookings:
    _store: Store
    _ledger: Ledger
    _evictions: Evictions
    _recalls: Recalls
    _snapshots: Snapshots
    _workers: Workers
    _agenda: Agenda
    _outbox: Outbox
    _changes_at: float = field(default=-math.inf, init=False)
    _any_started: bool = field(default=False, init=False)
    _work: Work[Any] | None = field(default=None, init=False)
    _looked_version: int | None = field(default=None, init=False)
    _not_before: float = field(default=-math.inf, init=False)
    _told: set[str] = field(default_factory=set, init=False)
    """The first pods of those that could not be stopped."""

    def reconfigure(self) -> None:
        self._changes_at = -math.inf

    def follow_clock(self) -> bool:
        """True if nodes may have opened or closed."""
        settings, now = self._store.settings, self._agenda.now()
        if now < self._changes_at:
            return False
        self._changes_at, self._any_started = next_change(settings, now), bool(settings.bookings_at(now))
        self._not_before, self._looked_version = -math.inf, None
        self._ledger.reconsider()
        return True

    def next_due(self, deciding: bool) -> float:
        return min(self._changes_at, self._look_due if deciding else math.inf)

    @property
    def _look_due(self) -> float:
        idle = self._work is None or self._work not in self._workers
        changed = self._looked_version != self._snapshots.cluster_version()
        return self._not_before if self._any_started and idle and changed else math.inf

    def clear(self) -> None:
        if (now := self._agenda.now()) >= self._look_due:
            self._not_before, look = now + _LOOK_SECONDS, partial(intruders, self._snapshots.take())
            looked = partial(self._looked, self._snapshots.cluster_version())
            self._work = self._workers.start(Lane.SEARCH, Gang.on_behalf_of("bookings"), look, looked)

    def _looked(self, version: int, found: list[Intruder] | Exception) -> None:
        if isinstance(found, Exception):
            self._not_before = self._agenda.now() + _RETRY_SECONDS
            return None if isinstance(found, Cancelled) else self._outbox.add(Fault("bookings", found))
        self._looked_version = version
        self._told &= {intruder.pods[0].uid for intruder in found}
        for intruder in found:
            self._stop(intruder)

    def _stop(self, intruder: Intruder) -> None:
        booking, settings, first = intruder.booking, self._store.settings, intruder.pods[0]
        enforced = self._agenda.now() >= enforced_from(settings, booking)
        if first.terminating:
            if enforced and settings.preemption == "evict":
                self._recall(intruder)
        elif not intruder.ours:
            self._blocked(intruder, "another scheduler placed it")
        elif settings.preemption != "evict":
            self._blocked(intruder, "preemption is not set to evict")
        elif not enforced and self._store.budgets.cost(intruder.pods, {}) is None:
            self._blocked(intruder, "a disruption budget protects it")
        elif pods := self._still_running(intruder):
            message = f"{booking.domain} is booked by {booking.name} until {timestamp(booking.times[2])}"
            checks = partial(self._justified, intruder), partial(self._progressed, intruder)
            owner, forced = Gang.on_behalf_of(booking.name), frozenset(pods if enforced else ())
            self._evictions.begin(Eviction(owner, pods, Removal.DRY_EVICTION, "Booked", message, *checks, forced))

    def _is_booked(self, intruder: Intruder) -> bool:
        return intruder.booking in self._store.settings.bookings_at(self._agenda.now())

    def _recall(self, intruder: Intruder) -> None:
        if (deadline := enforced_from(self._store.settings, intruder.booking)) < math.inf:
            self._recalls.enforce(intruder.pods, deadline, partial(self._is_booked, intruder))

    def _still_running(self, intruder: Intruder) -> dict[str, Pod]:
        pods = (self._store.pods.get(pod.uid) for pod in intruder.pods if not self._evictions.speaks_for(pod.uid))
        return {pod.uid: pod for pod in pods if pod and pod.live}

    def _justified(self, intruder: Intruder, eviction: Eviction) -> bool:
        """Once one pod has gone, the rest follow, so that no gang is left in part."""
        unspent = eviction.how is Removal.DRY_EVICTION and not eviction.forced
        protected = unspent and self._store.budgets.cost(eviction.remaining.values(), {}) is None
        return bool(eviction.removed) or (self._is_booked(intruder) and not protected)

    def _progressed(self, intruder: Intruder, eviction: Eviction) -> None:
        if eviction.ended and eviction.refused:
            self._not_before = self._agenda.now() + _RETRY_SECONDS
            self._blocked(intruder, next(iter(eviction.refused.values())).message)
        elif eviction.removed == 1 and not eviction.ended:
            details = {"booking": intruder.booking.name, "pods": len(intruder.pods)}
            self._outbox.add(Decision("stopped for a booking", intruder.pods[0].full_name, details))
            self._recall(intruder)

    def _blocked(self, intruder: Intruder, why: str) -> None:
        if (pod := intruder.pods[0]).uid not in self._told:
            self._told.add(pod.uid)
            self._outbox.add(Decision("booking blocked", pod.full_name, {"booking": intruder.booking.name, "why": why}))
            self._outbox.add(Note(pod, "Booked", f"it runs on in the booking {intruder.booking.name}, as {why}"))
