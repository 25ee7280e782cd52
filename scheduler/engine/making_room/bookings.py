"""Opens and closes booked domains on time, and stops the work that is still there when a booking starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.intruders import Intruder, intruders
from scheduler.analysis.victims import Victim
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.commit import Commits, Proposal
from scheduler.engine.snapshots import Snapshots
from scheduler.model.actions import Decision, Fault, Lane, Note, StopCause, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger
from scheduler.queues.bookings import enforced_from, next_change

_LOOK_SECONDS, _RETRY_SECONDS = 5.0, 60.0


@dataclass(eq=False)
class Bookings:
    _store: Store
    _ledger: Ledger
    _commits: Commits
    _evictions: Evictions
    _recalls: Recalls
    _snapshots: Snapshots
    _workers: Workers
    _work_queue: WorkQueue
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
        settings, now = self._store.settings, self._work_queue.now()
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

    def evict_intruders(self) -> None:
        if (now := self._work_queue.now()) >= self._look_due:
            self._not_before, look = now + _LOOK_SECONDS, partial(intruders, self._snapshots.take())
            looked = partial(self._looked, self._snapshots.cluster_version())
            self._work = self._workers.start(Lane.SEARCH, Chore("bookings"), look, looked)

    def _looked(self, version: int, found: list[Intruder] | Exception) -> None:
        if isinstance(found, Exception):
            self._not_before = self._work_queue.now() + _RETRY_SECONDS
            return None if isinstance(found, Cancelled) else self._outbox.add(Fault("bookings", found))
        self._looked_version = version
        self._told &= {intruder.pods[0].uid for intruder in found}
        for intruder in found:
            self._stop(intruder)

    def _stop(self, intruder: Intruder) -> None:
        booking, settings, first = intruder.booking, self._store.settings, intruder.pods[0]
        enforced = self._work_queue.now() >= enforced_from(settings, booking)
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
            proposal = Proposal(
                Chore(booking.name),
                [Victim(pods, None)],
                "Booked",
                f"{booking.domain} is booked by {booking.name} until {timestamp(booking.times[2])}",
                lambda _: StopCause.BOOKING,
                partial(self._is_permitted, intruder, () if enforced else pods),
                partial(self._stopping, intruder),
                partial(self._given_up, intruder),
                forced=pods if enforced else (),
            )
            if self._commits.stands(proposal):
                self._commits.commit(proposal)

    def _is_booked(self, intruder: Intruder) -> bool:
        return intruder.booking in self._store.settings.bookings_at(self._work_queue.now())

    def _recall(self, intruder: Intruder) -> None:
        if (deadline := enforced_from(self._store.settings, intruder.booking)) < math.inf:
            self._recalls.enforce(intruder.pods, deadline, partial(self._is_booked, intruder))

    def _still_running(self, intruder: Intruder) -> list[Pod]:
        pods = (self._store.pods.get(pod.uid) for pod in intruder.pods if not self._evictions.speaks_for(pod.uid))
        return [pod for pod in pods if pod and pod.live]

    def _is_permitted(self, intruder: Intruder, unforced: Sequence[Pod], budgets_spent: bool) -> bool:
        return self._is_booked(intruder) and (budgets_spent or self._store.budgets.cost(unforced, {}) is not None)

    def _stopping(self, intruder: Intruder) -> None:
        details = {"booking": intruder.booking.name, "pods": len(intruder.pods)}
        self._outbox.add(Decision(Decided.STOPPED_FOR_A_BOOKING, intruder.pods[0].full_name, details))
        self._recall(intruder)

    def _given_up(self, intruder: Intruder, eviction: Eviction) -> None:
        if eviction.refused:
            self._not_before = self._work_queue.now() + _RETRY_SECONDS
            self._blocked(intruder, next(iter(eviction.refused.values())).message)

    def _blocked(self, intruder: Intruder, why: str) -> None:
        if (pod := intruder.pods[0]).uid not in self._told:
            self._told.add(pod.uid)
            self._outbox.add(
                Decision(Decided.BOOKING_BLOCKED, pod.full_name, {"booking": intruder.booking.name, "why": why})
            )
            self._outbox.add(Note(pod, "Booked", f"it runs on in the booking {intruder.booking.name}, as {why}"))
