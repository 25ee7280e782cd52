"""Tells each part of the engine what a change to a pod means for it."""

from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import PodChange, Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.binder import Binder
from scheduler.engine.corrections import Corrections
from scheduler.engine.evictions import Evictions
from scheduler.engine.guards import Guards
from scheduler.engine.mandate import Mandate
from scheduler.engine.marks import Marks
from scheduler.engine.moving import Moving
from scheduler.engine.outbox import Outbox
from scheduler.engine.reconciler import Reconciler
from scheduler.engine.recovery import Recovery
from scheduler.engine.reporter import Reporter
from scheduler.engine.spares import Spares
from scheduler.engine.suspects import Suspects
from scheduler.engine.suspensions import Suspensions
from scheduler.engine.verbs import Verbs
from scheduler.gangs.cache import GangCache
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Fault, Note
from scheduler.model.pod import Pod
from scheduler.placement.scoring import ShapeMix
from scheduler.queues.history import History


@dataclass(eq=False)
class PodChanges:
    _store: Store
    _cache: GangCache
    _job_pods: JobPods
    _mix: ShapeMix
    _history: History
    _mandate: Mandate
    _binder: Binder
    _evictions: Evictions
    _suspensions: Suspensions
    _recovery: Recovery
    _suspects: Suspects
    _spares: Spares
    _moving: Moving
    _marks: Marks
    _corrections: Corrections
    _reporter: Reporter
    _reconciler: Reconciler
    _verbs: Verbs
    _guards: Guards
    _agenda: Agenda
    _outbox: Outbox

    def follow(self, changes: Iterable[PodChange]) -> None:
        """A fault in one part keeps the news from no other, least of all from the gang cache."""
        for change in changes:
            old, new, declaration, fault = change
            pod = new or old
            assert pod is not None
            name, once = pod.full_name, self._guards.once
            if fault:
                self._outbox.add(Fault(name, fault))
            once(name, self._job_pods.change, old, new)
            once(name, self._suspensions.pod_changed, old, new)
            once(name, self._evictions.follow_job, old, new)
            once(name, self._moving.pod_changed, old, new)
            once(name, self._marks.pod_changed, pod.uid, new, bool(declaration.name))
            once(name, self._corrections.pod_changed, pod.uid, new)
            gang = self._cache.of.get(pod.uid)
            if old and gang:
                once(name, self._recovery.member_changed, gang, old, new)
            once(name, self._suspects.pod_changed, old, new, gang.name if gang and not gang.solo else declaration.name)
            if old and old.live and not (new and new.live):
                once(name, self._pod_stopped, old, gang, bool(pod.stranded))
            once(name, self._regroup, pod, change)

    def _pod_stopped(self, old: Pod, gang: Gang | None, stranded: bool) -> None:
        if not (self._evictions.speaks_for(old.uid) or stranded):
            self._history.pod_stopped(old, gang, self._agenda.now())
        self._evictions.pod_stopped(old.uid)

    def _regroup(self, pod: Pod, change: PodChange) -> None:
        old, new, declaration, _ = change
        self._agenda.touch(*(self._cache.update(new, declaration) if new else self._cache.remove(pod.uid)))
        if new and new.occupies and not (old and old.occupies):
            self._reconciler.clear_refusals_on(new.node)
            self._spares.node_changed(new.node, new)
        if old is None and not pod.stand_in:
            self._pod_came(pod)
        elif old and old.pending and not (new and new.pending):
            self._binder.pod_stopped_pending(pod)
            self._verbs.forget(pod.uid)
            self._mandate.forget(pod.uid)
        elif old and old.occupies and not (new and new.occupies):
            self._reconciler.clear_refusals_on(old.node)
            self._store.budgets.refund(pod.uid)
            self._spares.node_changed(old.node)
        if new is None:
            self._reporter.forget_pod(pod.uid)
        elif not declaration.name:
            self._reporter.lone_pod_changed(new)

    def _pod_came(self, pod: Pod) -> None:
        if not pod.finished:
            self._mix.observe(pod.shape)
        if pod.pending:
            gang, now = self._cache.of[pod.uid], self._agenda.now()
            gang.arrivals = gang.arrivals[0] if gang.arrivals else now, now
            if gang.solo and gang.roster.terms.notes and self._mandate.decides_for(gang):
                self._outbox.add(Note(pod, "NotHonoured", "; ".join(gang.roster.terms.notes)))
