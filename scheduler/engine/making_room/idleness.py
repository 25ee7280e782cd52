"""Follows each reading of GPU use: counts it, warns idle jobs, and then lets them give way or stops them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from scheduler.analysis.idleness import idle_jobs, utilisation, when_idle
from scheduler.analysis.smaller_slices import Underused, underused_jobs
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import Victim
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.commit import IDLE, Commits, Proposal
from scheduler.engine.snapshots import Snapshots
from scheduler.model.actions import Announcement, Decision, Fault, Lane, Note, StopCause, Subject
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.gpu_use import GpuUse, IdleJob
from scheduler.model.past_use import Meter
from scheduler.model.pod import Pod
from scheduler.model.text import roughly, timestamp
from scheduler.model.utilisation import Utilisation
from scheduler.queues.history import History

_CHORE = Chore("GPU use")
_MOST_PODS_TOLD = 8
_MOST_AT_ONCE = 100
"""Of warnings, of advice and of stops, for one reading. Events go out at ten a second."""


class _Found(NamedTuple):
    cards: dict[Meter, Utilisation]
    to_give_way: list[IdleJob]
    """Those that have been idle for long enough to be warned, the longest first."""
    underused: list[Underused]


def _look(snapshot: Snapshot) -> _Found:
    idle, settings = idle_jobs(snapshot), snapshot.settings
    least = settings.gpu_use.idle_after - settings.gpu_use.warning_time
    due = [job for job in idle if job.seconds >= least and when_idle(job, settings) != "report"]
    underused = [one for one in underused_jobs(snapshot) if one.pods[0].scheduler in settings.served_names]
    return _Found(utilisation(snapshot, idle), sorted(due, key=lambda job: job.since), underused)


@dataclass
class _Spell:
    """Of one job's idleness."""

    gives_way_at: float
    told_of_obstacle: bool = False


@dataclass(eq=False)
class Idleness:
    _store: Store
    _history: History
    _commits: Commits
    _snapshots: Snapshots
    _ownership: Ownership
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _spells: dict[tuple[str, float], _Spell] = field(default_factory=dict, init=False)
    """By the job's first pod, and since when. Only those that this leader has warned."""
    _advised: set[str] = field(default_factory=set, init=False)

    def leadership_changed(self) -> None:
        """A warning may not have been sent."""
        self._spells = {}
        self.reconsider()

    def reconsider(self) -> None:
        """Nothing gives way until the next reading."""
        self._store.set_giving_way(())

    def read(self, use: GpuUse) -> None:
        store, now = self._store, self._work_queue.now()
        store.gpu_use = use
        giving_way = {job.holders[0]: job for job in store.giving_way.values()}
        store.set_giving_way([job for job in giving_way.values() if store.is_still_idle(job, now)])
        if use.expires < math.inf:
            self._work_queue.call_at(use.expires, _CHORE, self._expire)
        if not self._workers.requesters_in(Lane.USE):
            self._workers.start(Lane.USE, _CHORE, partial(_look, self._snapshots.take()), partial(self._looked, use))

    def _expire(self) -> None:
        if self._work_queue.now() >= (use := self._store.gpu_use).expires:
            self.read(GpuUse(trouble=f"GPU use has not been read since {timestamp(use.until)}"))

    def _looked(self, use: GpuUse, found: _Found | Exception) -> None:
        if isinstance(found, Exception):
            self.reconsider()
            return None if isinstance(found, Cancelled) else self._outbox.add(Fault(_CHORE.full_name, found))
        self._history.count_activity(found.cards, use.since, use.until)
        if self._ownership.deciding:
            store, now = self._store, self._work_queue.now()
            jobs = (job for job in found.to_give_way if when_idle(job, store.settings) != "report")
            self._follow([job for job in jobs if store.is_still_idle(job, now)])
            self._advise(found.underused)

    def _follow(self, jobs: Sequence[IdleJob]) -> None:
        by_key = {(min(job.holders), job.since): job for job in jobs}
        self._spells = {key: spell for key, spell in self._spells.items() if key in by_key}
        for key in list(islice((key for key in by_key if key not in self._spells), _MOST_AT_ONCE)):
            self._spells[key] = self._warn(by_key[key])
        warned = ((by_key[key], spell) for key, spell in self._spells.items())
        due = [(job, spell) for job, spell in warned if job.since + job.seconds >= spell.gives_way_at]
        self._store.set_giving_way([job for job, _ in due])
        begun = 0
        for job, spell in due:
            if begun < _MOST_AT_ONCE and when_idle(job, self._store.settings) == "stop":
                begun += self._stop(job, spell)

    def _warn(self, job: IdleJob) -> _Spell:
        settings = self._store.settings
        protected_until = min(pod.running_since for pod in job.pods) + settings.tree.min_runtime(job.queue)
        options = settings.gpu_use
        at = max(job.since + options.idle_after, self._work_queue.now() + options.warning_time, protected_until)
        then = "it is stopped" if when_idle(job, settings) == "stop" else "it is stopped for any job that needs them"
        warning = f"its GPUs have been idle for {roughly(job.seconds)}; unless it uses them by {timestamp(at)}, {then}"
        self._tell(job.pods, "IdleWarning", warning)
        return _Spell(at)

    def _tell(self, pods: Sequence[Pod], reason: str, message: str) -> None:
        self._outbox.extend(Note(pod, reason, message) for pod in pods[:_MOST_PODS_TOLD])
        if job := pods[0].job:
            self._outbox.add(Announcement(Subject(job.kind, job.namespace, job.name, job.uid), reason, message))

    def _stop(self, job: IdleJob, spell: _Spell) -> bool:
        """True if it is begun."""
        pods = [pod for one in job.pods if (pod := self._store.pods.get(one.uid)) and pod.live]
        proposal = Proposal(
            Chore(job.full_name),
            [Victim(pods, None)],
            IDLE,
            job.why,
            lambda _: StopCause.IDLE,
            partial(self._is_permitted, job),
            partial(
                self._outbox.add, Decision(Decided.STOPPED_AS_IDLE, job.full_name, {"seconds": round(job.seconds)})
            ),
            partial(self._given_up, job, spell),
            idle=[job],
        )
        if self._store.budgets.cost(pods, {}) is None:
            self._blocked(job, spell, "a disruption budget protects it")
        elif pods and self._commits.stands(proposal):
            self._commits.commit(proposal)
            return True
        return False

    def _is_permitted(self, job: IdleJob, _: bool) -> bool:
        return job.holders[0] in self._store.giving_way

    def _given_up(self, job: IdleJob, spell: _Spell, eviction: Eviction) -> None:
        if eviction.refused:
            self._blocked(job, spell, next(iter(eviction.refused.values())).message)

    def _blocked(self, job: IdleJob, spell: _Spell, why: str) -> None:
        if not spell.told_of_obstacle:
            spell.told_of_obstacle = True
            self._tell(job.pods, "IdleWarning", f"it is idle, and runs on for now, as {why}")

    def _advise(self, underused: Sequence[Underused]) -> None:
        self._advised &= self._store.pods.keys()
        untold = [one for one in underused if self._advised.isdisjoint(pod.uid for pod in one.pods)]
        for one in untold[:_MOST_AT_ONCE]:
            self._advised.add(one.pods[0].uid)
            self._tell(one.pods[:1], "Underused", one.advice)
