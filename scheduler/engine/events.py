"""Tells each part of the engine what a change in the cluster means for it."""

from collections.abc import Iterable

from scheduler.cluster.store import PodChange
from scheduler.engine.wiring import Parts
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Fault, Note
from scheduler.model.autoscaling import REQUEST_KIND
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.placement.reservations import Reservation, ReservationKind


class Events:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._before_regrouping = (
            parts.job_pods.change,
            parts.suspensions.pod_changed,
            parts.evictions.follow_job,
            parts.time_limits.pod_changed,
            self._follow_notice,
            parts.forewarnings.pod_changed,
            parts.evacuation.pod_changed,
            parts.idle_holds.pod_changed,
            parts.dependencies.pod_changed,
            parts.mover.pod_changed,
            parts.scheduled_condition.pod_changed,
            parts.nominations.pod_changed,
        )
        """The others ask the first which pods a job has. All of them see the gangs as they were."""

    def pods_changed(self, changes: Iterable[PodChange]) -> None:
        """A fault in one part keeps the news from no other, least of all from the gang cache."""
        for change in changes:
            old, new, _, fault = change
            pod = new or old
            assert pod is not None
            if fault:
                self._parts.outbox.add(Fault(pod.full_name, fault))
            for tell in self._before_regrouping:
                try:
                    tell(old, new)
                except Exception as error:
                    self._parts.outbox.add(Fault(pod.full_name, error))
            if pod.node:
                self._bound_pod_changed(pod, change)
            self._parts.guards.once(pod.full_name, self._regroup, pod, change)

    def _follow_notice(self, old: Pod | None, new: Pod | None) -> None:
        if self._parts.notices.pod_changed(old, new):
            self._parts.evictions.notice_answered()

    def _bound_pod_changed(self, pod: Pod, change: PodChange) -> None:
        (old, new, declaration, _), parts = change, self._parts
        name, once, gang = pod.full_name, parts.guards.once, parts.cache.of.get(pod.uid)
        once(name, parts.annotations.pod_changed, pod.uid, new, bool(declaration.name))
        if old and gang:
            once(name, parts.recovery.member_changed, gang, old, new)
        if old and old.occupies and old.owner and old.owner.kind == "ReplicaSet":
            once(name, parts.rollouts.replica_changed, gang, old, new)
        once(name, parts.suspects.pod_changed, old, new, gang.name if gang and not gang.solo else declaration.name)
        if old and old.live and not (new and new.live):
            once(name, self._pod_stopped, old, gang, bool(pod.on_failed_node))

    def _pod_stopped(self, old: Pod, gang: Gang | None, on_failed_node: bool) -> None:
        parts = self._parts
        stopped_by_berth = parts.evictions.speaks_for(old.uid)
        if not (stopped_by_berth or on_failed_node):
            parts.history.pod_stopped(old, gang, parts.work_queue.now())
        if not (stopped_by_berth and old.lenders):  # Its suspension record says what a borrower has left.
            parts.clocks.pod_stopped(old, parts.work_queue.now())
        if old.shape.accelerated and old.ready_since is not None and old.workload_name and not on_failed_node:
            parts.ledger.note_run(old.workload_name, old.node)
        parts.evictions.pod_stopped(old.uid)

    def _regroup(self, pod: Pod, change: PodChange) -> None:
        (old, new, declaration, _), parts = change, self._parts
        parts.work_queue.add(*(parts.cache.update(new, declaration) if new else parts.cache.remove(pod.uid)))
        if new and new.occupies and not (old and old.occupies):
            parts.reconciler.clear_refusals_on(new.node)
            parts.spares.node_changed(new.node, new)
            parts.backfill.node_changed(new.node, new)
            parts.scale_ups.pod_bound(new)
            if new.shape.accelerated:
                losers = parts.job_reservations.give_up_what_is_taken(new, parts.cache.of.get(new.uid))
                parts.work_queue.add(*filter(None, map(parts.cache.gangs.get, losers)))
        if old is None and not pod.placeholder:
            self._pod_came(pod)
        elif old and old.pending and not (new and new.pending):
            parts.binder.pod_stopped_pending(pod)
            parts.verbs.forget(pod.uid)
            parts.ownership.forget(pod.uid)
        elif old and old.occupies and not (new and new.occupies):
            parts.reconciler.clear_refusals_on(old.node)
            parts.store.budgets.refund(pod.uid)
            parts.spares.node_changed(old.node)
        if new is None:
            parts.reporter.forget_pod(pod.uid)
        elif not declaration.name:
            parts.reporter.lone_pod_changed(new)

    def _pod_came(self, pod: Pod) -> None:
        parts = self._parts
        if not pod.finished:
            parts.mix.observe(pod.shape)
        if pod.pending:
            gang, now = parts.cache.of[pod.uid], parts.work_queue.now()
            gang.arrivals = gang.arrivals[0] if gang.arrivals else now, now
            if gang.solo and gang.roster.terms.notes and parts.ownership.decides_for(gang):
                parts.outbox.add(Note(pod, "NotHonoured", "; ".join(gang.roster.terms.notes)))

    def object_changed(self, key: Key) -> None:
        """Of anything but a pod."""
        parts = self._parts
        parts.suspensions.object_changed(key)
        parts.job_reservations.object_changed(key)
        parts.dependencies.object_changed(key)
        parts.pod_groups.object_changed(key)
        if key[0] == "Node":
            parts.locks.node_changed(key[1])
        if key[0] == REQUEST_KIND:
            parts.scale_ups.request_changed(key)

    def settings_changed(self, settings: Settings) -> None:
        parts, were_over_budget = self._parts, self._parts.store.settings.tree.over_budget
        parts.store.reconfigure(settings)
        parts.history.reconfigure(settings, parts.work_queue.now())
        parts.bookings.reconfigure()
        parts.idleness.reconsider()
        if changed := were_over_budget ^ settings.tree.over_budget:
            parts.work_queue.add(*(gang for gang in parts.line if gang.minimal_demand.queue in changed))

    def follow_nodes(self) -> None:
        parts = self._parts
        for node in parts.ledger.take_changed_nodes():
            for part in (
                parts.recovery,
                parts.spares,
                parts.scale_ups,
                parts.backfill,
                parts.suspensions,
                parts.evacuation,
                parts.forewarnings,
            ):
                parts.guards.once(f"node {node}", part.node_changed, node)

    def follow_clock(self) -> None:
        parts = self._parts
        parts.work_queue.fire_timers()
        for pod in parts.evictions.take_reprieved():
            parts.guards.once(pod.full_name, parts.preemption.pod_runs_on, pod)
        for reservation in parts.ledger.expire_reservations(parts.work_queue.now()):
            parts.guards.once(reservation.owner, self._reservation_expired, reservation)
        if parts.suspects.outdated:
            parts.guards.step("suspect nodes", lambda: self.pods_changed(parts.suspects.settle()))
        parts.history.follow(parts.work_queue.now())
        if (spent := parts.gpu_budgets.follow_clock()) != parts.store.settings.tree.spent:
            self.settings_changed(parts.store.settings.given_spent(spent))
        if parts.bookings.follow_clock():
            parts.backfill.reconsider()
            parts.spares.reconsider()

    def _reservation_expired(self, reservation: Reservation) -> None:
        parts = self._parts
        if (gang := parts.cache.gangs.get(reservation.owner)) is None:
            return parts.job_reservations.reservation_expired(reservation)
        parts.work_queue.add(gang)
        if reservation.kind is ReservationKind.CLEARING:
            parts.preemption.reservation_expired(gang)
        if reservation.kind is ReservationKind.LATE:
            parts.quota_check.bar_late_members(gang.namespace)
