"""Bounds how long the pods of one queue can keep another from room that it has a right to.

A disruption budget, a grace period and a controller that takes no notice of its suspension are all their owner's to
choose. Together they get `timing.reclaim_grace`, and then the pods are deleted with the usual grace period.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import USUAL_GRACE, Evictions
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Removal
from scheduler.model.pod import Pod
from scheduler.model.text import roughly

_KEPT = 3600.0
"""How long past its deadline a claimant that has not started keeps its clock."""
_TAKING_OVER = 10.0
"""A claim that a new leader finds this soon is taken to be as old as its gang's wait."""


@dataclass(eq=False)
class Recalls:
    _store: Store
    _evictions: Evictions
    _work_queue: WorkQueue
    _began: dict[str, float] = field(default_factory=dict, init=False)
    """By claimant: when another queue's pods were first found in its way."""
    _awaited: dict[str, float] = field(default_factory=dict, init=False)
    """By UID: when each is to be deleted, if it is still there."""
    _leading_since: float = field(default=-math.inf, init=False)

    def leadership_changed(self) -> None:
        self._leading_since = self._work_queue.now()

    def deadline(self, gang: Gang, demand: Demand) -> float:
        """Asking starts the clock. It is the job's, since a suspension and a resumption each make a new gang."""
        now, grace = self._work_queue.now(), self._store.settings.timing.reclaim_grace
        self._began = {claimant: began for claimant, began in self._began.items() if now < began + grace + _KEPT}
        job = next((pod.job for pod in demand.pods.values()), None)
        began = (gang.waiting_since or now) if now < self._leading_since + _TAKING_OVER else now
        return self._began.setdefault(job.uid if job else gang.id, max(began, now - grace)) + grace

    def claimant_started(self, gang: Gang) -> None:
        if self._began:
            for claimant in (gang.id, *(pod.job.uid for pod in gang.roster.live.values() if pod.job)):
                self._began.pop(claimant, None)

    def enforce(self, pods: Iterable[Pod], deadline: float, still_wanted: Callable[[], bool], why: str = "") -> None:
        """For pods that have been told to stop. However late it is, they get the usual grace period."""
        if uids := [pod.uid for pod in pods]:
            owner, when = Chore("a recall"), max(deadline, self._work_queue.now() + USUAL_GRACE)
            why = why or f"it has kept another queue waiting for {roughly(self._store.settings.timing.reclaim_grace)}"
            self._awaited |= dict.fromkeys(uids, when)
            self._work_queue.call_at(when, owner, partial(self._cut_short, owner, uids, still_wanted, why))

    def awaits(self, uid: str) -> bool:
        return uid in self._awaited

    def _cut_short(self, owner: Chore, uids: list[str], still_wanted: Callable[[], bool], why: str) -> None:
        now, there = self._work_queue.now(), filter(None, map(self._store.pods.get, uids))
        self._awaited = {uid: when for uid, when in self._awaited.items() if when > now}
        pods = (pod for pod in there if pod.occupies and not self._evictions.is_under_way(pod.uid))
        slow = {
            pod.uid: pod
            for pod in pods
            if not pod.terminating or (pod.grace > USUAL_GRACE and now < (pod.deletion_due or 0))
        }
        if slow and still_wanted():
            what = owner, slow, Removal.DELETION, "GraceCutShort", why
            self._evictions.begin(Eviction(*what, grace=USUAL_GRACE, longest_notice=0))
