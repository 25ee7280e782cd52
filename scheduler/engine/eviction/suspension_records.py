"""Which pods are stopped by suspending their controller, what is recorded on it, and which controllers will not do."""

import math
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.analysis.whole_jobs import essential, failed_by_losing
from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.formats import SIGNED_VERSION, SuspensionRecord
from scheduler.model.objects import Workload
from scheduler.model.pod import Pod
from scheduler.model.retry import Backoff
from scheduler.model.settings import Settings
from scheduler.model.suspension import Job

LONGEST_WHY = 400
_DENIED_SECONDS = 600.0
_AFTER_ROLLBACK = Backoff(30.0, 3600.0)
_MOST_TOLERATIONS = 32


class Stop(NamedTuple):
    job: Job
    pods: list[Pod]
    record: SuspensionRecord

    def as_of(self, now: float) -> "Stop":
        """For a job that has run on since the stop was planned."""
        record, left = self.record, self.record.time_left
        left = max(left - (now - record.at), 1) if left and not record.has_borrowed else left
        return self._replace(record=replace(record, at=now, time_left=left))


@dataclass(eq=False)
class SuspensionRecords:
    _settings: Settings
    _store: Store
    _cache: GangCache
    _job_pods: JobPods
    _work_queue: WorkQueue
    _outbox: Outbox
    _denied_until: dict[str, float] = field(default_factory=dict, init=False)
    _deadlines: dict[str, float] = field(default_factory=dict, init=False)
    """By when the controllers of suspended jobs should have stopped their pods."""

    @property
    def denied(self) -> frozenset[str]:
        """UIDs of the jobs that could not be suspended after all, and whose pods are evicted like any others."""
        now = self._work_queue.now()
        self._denied_until = {uid: until for uid, until in self._denied_until.items() if until > now}
        return frozenset(self._denied_until)

    def deny(self, job_uid: str) -> None:
        self._denied_until[job_uid] = self._work_queue.now() + _DENIED_SECONDS

    def for_eviction(
        self, pods: Iterable[Pod], why: str, forced: Container[str], newcomer: Demand | None
    ) -> dict[str, Stop]:
        """By job UID. A job that runs on without these pods, and is not failed by their loss, is left to run.

        Those that are `forced` would be deleted, which no job's failure policy forgives.
        """
        room_for, lender = (newcomer.pod_uid, newcomer.lender) if newcomer else ("", "")
        return {
            job.uid: Stop(job, lost, replace(self._record(job, lost, why, lender), room_for=room_for))
            for job, lost in self._by_job(pods)
            if not self._others(job, lost) or self._is_failed_by(job, lost) or any(pod.uid in forced for pod in lost)
        }

    def for_good(self, pods: Iterable[Pod], why: str, room_for: str = "") -> dict[str, Stop]:
        """Only its owner resumes such a job."""
        return {
            job.uid: Stop(job, lost, replace(self._record(job, lost, why), time_left=0, room_for=room_for))
            for job, lost in self._by_job(pods)
        }

    def _is_failed_by(self, job: Job, lost: Collection[Pod]) -> bool:
        """Pods that are terminating may be yet to count against it."""
        return bool(failed_by_losing([*lost, *(pod for pod in self._job_pods.of(job.uid) if pod.terminating)]))

    def while_it_waits(self, job: Job, pods: Collection[Pod], why: str) -> SuspensionRecord:
        """For a job of which nothing runs. It keeps its place in line."""
        earlier = self._earlier(job)
        since = median_low(pod.in_line_since for pod in pods)
        record = replace(self._record(job, pods, why), in_line_since=since)
        if earlier is None:
            return record
        preempts = record.preempts and earlier.preempts
        kept = {name: getattr(earlier, name) for name in ("rollbacks", "has_borrowed", "time_left")}
        return replace(record, repeats=earlier.repeats + 1, preempts=preempts, **kept)

    def _earlier(self, job: Job) -> SuspensionRecord | None:
        found = self._store.objects.get(job.key)
        return found.switch.record if isinstance(found, Workload) and found.switch else None

    def for_rollback(self, gang: Gang, pods: Iterable[Pod], why: str) -> dict[str, Stop]:
        """A deletion always counts as a failure, so the job's other gangs stop too, unless a budget protects them."""
        return {
            job.uid: Stop(job, lost, self._backed_off(gang, job, self._record(job, lost, why)))
            for job, lost in self._by_job(pods)
            if self._store.budgets.cost(self._others(job, lost), {}) is not None
        }

    def _by_job(self, pods: Iterable[Pod]) -> Iterable[tuple[Job, list[Pod]]]:
        found, denied = dict[str, tuple[Job, list[Pod]]](), self.denied
        for pod in pods:
            if pod.job and pod.job.suspendable and pod.job.uid not in denied:
                found.setdefault(pod.job.uid, (pod.job, []))[1].append(pod)
        return found.values()

    def _others(self, job: Job, lost: Collection[Pod]) -> list[Pod]:
        uids, running = {pod.uid for pod in lost}, [pod for pod in self._job_pods.of(job.uid) if pod.live]
        return [pod for pod in essential(running, self._cache.of) if pod.uid not in uids]

    def _record(self, job: Job, lost: Collection[Pod], why: str, lender: str = "") -> SuspensionRecord:
        """A run that its lender cuts short does not count toward its time limit, or borrowing could end the job."""
        pods, now = essential(lost, self._cache.of), self._work_queue.now()
        counted_until = min((pod.started or now) if lender in pod.lenders else now for pod in pods)
        first, *others = {pod.shape.constraints.tolerations for pod in pods if pod.shape.accelerated} or {()}
        tolerations = sorted((one for one in first if all(one in other for other in others)), key=repr)
        ends = [pod.binding.ends for pod in pods if pod.binding and pod.binding.ends]
        time_left = max(min(ends) - counted_until, 1) if ends else None
        if not job.resumable:
            why, time_left = f"{why}; a new cluster would not know its job, so submit it again", 0
        return SuspensionRecord(
            SIGNED_VERSION,
            job.uid,
            self._settings.served_names[0],
            now,
            self._outbox.as_shown_in(job.namespace, why)[:LONGEST_WHY],
            pods[0].queue,
            min(pod.priority for pod in pods),
            all(pod.preempts for pod in pods),
            tuple(tolerations[:_MOST_TOLERATIONS]),
            has_borrowed=any(pod.lenders for pod in pods),
            time_left=time_left,
        )

    def _backed_off(self, gang: Gang, job: Job, record: SuspensionRecord) -> SuspensionRecord:
        """The gang ends with its pods, so the record counts for it."""
        earlier = self._earlier(job)
        rollbacks = earlier.rollbacks if earlier else 0
        pause = _AFTER_ROLLBACK.pause(rollbacks)
        in_vain = gang.setbacks.failed_since_evicting or bool(earlier and not earlier.preempts)
        preempts = record.preempts and not in_vain
        return replace(record, rollbacks=rollbacks + 1, not_before=record.at + pause, preempts=preempts)

    def expect_stopped(self, job_uid: str, by: float) -> None:
        self._deadlines[job_uid] = max(by, self._deadlines.get(job_uid, by))

    @property
    def next_due(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def take_overdue(self) -> list[Pod]:
        """Pods that run on though their job was suspended. Its operator is down, or takes no notice."""
        now, overdue = self._work_queue.now(), list[Pod]()
        for uid in [uid for uid, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[uid]
            overdue += (running := [pod for pod in self._job_pods.of(uid) if pod.live])
            if any(pod.job and pod.job.suspended for pod in running):
                self.deny(uid)
        return overdue
