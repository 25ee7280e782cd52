"""Suspends a job that has a deadline while it waits, since Kubernetes counts that from its creation and not its start.

It then stands in line as any job does that Berth has suspended, and has its whole time once it is resumed.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import Store
from scheduler.engine.eviction.evictions import RETRY_SECONDS, Evictions
from scheduler.engine.eviction.job_reservations import JobReservations
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import State
from scheduler.model.actions import Decision, Refusal, SetSuspended, Step
from scheduler.model.decisions import Decided
from scheduler.model.reasons import IN_LINE_LATER, Cause, Reason
from scheduler.model.retry import RETRY
from scheduler.model.suspension import Job
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, Reservation, ReservationKind

_SHARE_LOST, _LEAST_WAIT, _LONGEST_WAIT = 0.01, 2.0, 60.0
"""A short wait is let pass, so that a job which starts soon costs no writes, and an autoscaler sees its pods."""
_LOOK_AGAIN = 1.0
_WHY = "its activeDeadlineSeconds would run while it waits"


class _Suspending(NamedTuple):
    write: SetSuspended
    pods: frozenset[str]
    kept: Reservation | None
    """The room that others are leaving for it."""
    until: float
    """Its controller should have deleted the pods by then."""


@dataclass(eq=False)
class Deadlines:
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _job_pods: JobPods
    _records: SuspensionRecords
    _evictions: Evictions
    _job_reservations: JobReservations
    _work_queue: WorkQueue
    _outbox: Outbox
    _suspending: dict[str, _Suspending] = field(default_factory=dict, init=False)
    """By job UID."""
    _failures: dict[str, tuple[int, float]] = field(default_factory=dict, init=False)
    """By job UID: how many in a row, and when it is tried again."""

    def obstacle(self, gang: Gang) -> Reason | None:
        """Pods that are about to be deleted are not bound, and nobody is preempted for them."""
        pod = next(iter(gang.roster.pending.values()), None) if self._suspending else None
        under_way = self._suspending.get(pod.job.uid) if pod and pod.job else None
        if not (pod and under_way and pod.uid in under_way.pods and self._work_queue.now() < under_way.until):
            return None
        self._work_queue.wake(gang, under_way.until)
        return Reason(Cause.BACKING_OFF, f"it is being suspended, as {_WHY}")

    def review(self, gang: Gang) -> None:
        """One that is incomplete or invalid is left to its deadline, since it is not Berth that it waits for."""
        pod = next(iter(gang.roster.pending.values()), None)
        if not (pod and (job := pod.job) and job.time_limit and gang.arrivals) or pod.placeholder:
            return
        waits = gang.demands or (gang.blocked and gang.blocked.cause in IN_LINE_LATER)
        if not (waits and job.suspendable) or job.suspended or self.obstacle(gang) or job.uid in self._records.denied:
            return
        now = self._work_queue.now()
        due = gang.arrivals[1] + min(max(job.time_limit * _SHARE_LOST, _LEAST_WAIT), _LONGEST_WAIT)
        due = max(due, self._failures.get(job.uid, (0, due))[1])
        if now < due or self._evictions.kind_for(gang):
            self._work_queue.wake(gang, max(due, now + _LOOK_AGAIN))
        elif not self._ledger.reservations.of(gang.id, ReservationKind.SCALE_UP) and self._waits_whole(job):
            self._suspend(job, gang)

    def _waits_whole(self, job: Job) -> bool:
        def waits(gang: Gang | None) -> bool:
            return gang is not None and not gang.attempt and gang.state is not State.UNQUEUED

        return all(
            pod.terminating or (pod.pending and waits(self._cache.of.get(pod.uid)))
            for pod in self._job_pods.of(job.uid)
        )

    def _suspend(self, job: Job, gang: Gang) -> None:
        now, pods = self._work_queue.now(), [pod for pod in self._job_pods.of(job.uid) if pod.pending]
        write = SetSuspended(job, Step.PAUSE, self._records.while_it_waits(job, pods, _WHY), self._store.signer)
        self._suspending = {uid: one for uid, one in self._suspending.items() if now < one.until}
        uids = frozenset(pod.uid for pod in pods)
        self._suspending[job.uid] = _Suspending(write, uids, self._keep_room(job, gang), now + RETRY_SECONDS)
        self._touch(uids)
        self._outbox.add(write)

    def _keep_room(self, job: Job, gang: Gang) -> Reservation | None:
        """Room that is held for the gang becomes the job's, which is resumed once that is free."""
        if (reservation := next(iter(self._ledger.reservations.of(gang.id, ReservationKind.CLEARING)), None)) is None:
            return None
        self._ledger.release_all(gang.id, ReservationKind.CLEARING, *AWAITING_PODS)
        expires = reservation.expires + self._store.settings.timing.resumption
        return self._job_reservations.keep(
            job.key, gang.name, replace(reservation, kind=ReservationKind.DESTINATION, expires=expires)
        )

    def _touch(self, uids: frozenset[str]) -> None:
        self._work_queue.add(*(self._cache.of[uid] for uid in sorted(uids) if uid in self._cache.of))

    def awaits(self, write: SetSuspended) -> bool:
        return write.job.uid in self._suspending and self._suspending[write.job.uid].write is write

    def finished(self, write: SetSuspended, refusal: Refusal | None) -> None:
        if not self.awaits(write):
            return None
        if refusal is None:
            return self._outbox.add(
                Decision(Decided.SUSPENDED, write.job.full_name, {"kind": write.job.kind, "why": _WHY})
            )
        under_way = self._suspending.pop(write.job.uid)
        if under_way.kept:
            self._job_reservations.drop(under_way.kept)
        if refusal.denied:
            self._records.deny(write.job.uid)
        now = self._work_queue.now()
        self._failures = {uid: one for uid, one in self._failures.items() if now < one[1] + RETRY_SECONDS}
        failures, _ = self._failures.get(write.job.uid, (0, now))
        self._failures[write.job.uid] = failures + 1, now + RETRY.pause(failures, refusal.retry_after)
        self._touch(under_way.pods)
