"""Ends a job at its time limit. It is suspended for good where it can be, so that its controller makes no new pods."""

import math
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import RETRY_SECONDS, TIME_TO_SUSPEND, Evictions
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.model.actions import Decision, Removal
from scheduler.model.decisions import Decided
from scheduler.model.pod import Pod

_WHY = "it reached its time limit"
_TIMERS = Chore("time limits")


@dataclass(eq=False)
class TimeLimits:
    _store: Store
    _cache: GangCache
    _records: SuspensionRecords
    _evictions: Evictions
    _recalls: Recalls
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _ending_at: dict[int, set[str]] = field(default_factory=dict, init=False)
    """The UIDs of the pods that have a limit, and still take room."""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.occupies and new.binding and (ends := new.binding.ends):
            if ends not in self._ending_at:
                self._work_queue.call_at(ends, _TIMERS, partial(self._time_is_up, ends))
            self._ending_at.setdefault(ends, set()).add(new.uid)
        elif old and old.binding and old.binding.ends in self._ending_at:
            self._ending_at[old.binding.ends].discard(old.uid)

    def leadership_changed(self) -> None:
        for ends in [ends for ends in self._ending_at if ends <= self._work_queue.now()]:
            self._work_queue.call_at(-math.inf, _TIMERS, partial(self._end_jobs, ends))

    def _time_is_up(self, ends: int) -> None:
        """It looks again until the pods have gone, since their owner can undo a suspension."""
        if not self._ending_at[ends]:
            del self._ending_at[ends]
            return
        self._work_queue.call_at(self._work_queue.now() + RETRY_SECONDS, _TIMERS, partial(self._time_is_up, ends))
        self._end_jobs(ends)

    def _end_jobs(self, ends: int) -> None:
        jobs: dict[str, list[Pod]] = {}
        for uid in sorted(self._ending_at.get(ends, ())) if self._ownership.deciding else ():
            pod = self._store.pods[uid]
            jobs.setdefault((pod.job or self._cache.of.get(uid) or pod).full_name, []).append(pod)
        for name, pods in jobs.items():
            if running := {pod.uid: pod for pod in pods if pod.live and not self._evictions.speaks_for(pod.uid)}:
                stops = self._records.for_good(running.values(), _WHY)
                self._evictions.begin(Eviction(Chore(name), running, Removal.DELETION, "TimeLimit", _WHY, stops=stops))
                self._outbox.add(Decision(Decided.TIME_LIMIT_REACHED, name, {"pods": len(running)}))
            unwatched = [pod for pod in pods if not self._recalls.awaits(pod.uid)]
            grace = min(max(pod.grace for pod in pods), self._store.settings.timing.reclaim_grace)
            self._recalls.enforce(unwatched, ends + grace + TIME_TO_SUSPEND, lambda: self._ownership.deciding, _WHY)
