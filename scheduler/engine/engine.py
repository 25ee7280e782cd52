"""The one door: events in, actions out."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.records import goes_back
from scheduler.engine.events import Events
from scheduler.engine.extender.verbs import WAITING, BindReply, Filtered
from scheduler.engine.wiring import Parts
from scheduler.gangs.gang import Gang
from scheduler.model.actions import (
    PLACED,
    Action,
    Announcement,
    Bind,
    Fault,
    Lane,
    Nominate,
    Note,
    Notice,
    Refusal,
    Remove,
    Report,
    SetSuspended,
    Signal,
    Step,
    Work,
    Write,
)
from scheduler.model.gpu_use import GpuUse
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.past_use import PastUse
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.signing import Signer
from scheduler.model.volumes import VolumeClaim

Result = TypeVar("Result")

SLICE_SECONDS = 0.03
"""A call stops between two gangs once it has taken this long, and `next_due` then says to call again at once."""


class Engine:
    """Call `advance` after events, and again at `next_due`; carry out what it returns, and report each result.

    It starts on standby: it keeps the books and answers questions, but decides nothing until `set_deciding`.
    """

    def __init__(
        self, settings: Settings, clock: Callable[[], float], *, reports: bool = True, only_offered: bool = False
    ) -> None:
        """With `only_offered`, a pod is Berth's only once it has come through filter, whatever its schedulerName."""
        self._options = clock, reports, only_offered
        self._start_empty(settings)

    def _start_empty(self, settings: Settings) -> None:
        self._parts = Parts(settings, *self._options)
        self._events = Events(self._parts)
        self._pass_is_owed = False

    # What the watch sees.

    def apply(self, value: ClusterObject) -> None:
        parts = self._parts
        if isinstance(value, Pod):
            parts.offered_pods.watched(value.uid)
        elif isinstance(value, VolumeClaim):
            parts.volumes.claim_changing(value)
        self._events.pods_changed(parts.store.apply(value))
        if not isinstance(value, Pod):
            self._events.object_changed(value.key)

    def remove(self, key: Key) -> None:
        if key[0] == "Pod":
            self._parts.offered_pods.deleted(key[1])
        self._events.pods_changed(self._parts.store.remove(key))
        if key[0] != "Pod":
            self._events.object_changed(key)

    def goes_back(self, listed: ClusterObject) -> bool:
        """Whether a fresh list shows a state that cannot follow the known one, so that etcd must have been restored."""
        parts = self._parts
        if not isinstance(listed, Pod):
            return False
        if known := parts.store.pods.get(listed.uid):
            return goes_back(listed, known, self.signer, parts.store.settings)
        return parts.offered_pods.was_deleted(listed.uid)

    def forget_cluster(self) -> None:
        """It is as a new process, on standby, but for its key and past use. Results that come later are dropped."""
        signer, past = self.signer, self.past_use()
        for lane in Lane:
            self._parts.workers.cancel(lane)
        self._start_empty(self._parts.store.settings)
        self.signer = signer
        self.restore_past_use(past)

    def keys(self, kind: str) -> list[Key]:
        """Of all that is known of a kind, however it was learned. What a later list lacks has gone."""
        return [
            key
            for key in self._parts.store.keys(kind)
            if kind != "Pod" or not self._parts.store.pods[key[1]].placeholder
        ]

    # Settings and past use.

    def reconfigure(self, settings: Settings) -> None:
        """Only the live settings may differ."""
        parts = self._parts
        self._events.settings_changed(settings.given_spent(parts.store.settings.tree.spent))
        parts.gpu_budgets.reconsider()

    @property
    def signer(self) -> Signer:
        return self._parts.store.signer

    @signer.setter
    def signer(self, signer: Signer) -> None:
        """Before the first event."""
        self._parts.store.signer = signer

    def past_use(self) -> PastUse:
        parts = self._parts
        parts.history.follow(parts.work_queue.now(), refresh_after=0)
        return parts.history.as_counted()

    def restore_past_use(self, saved: PastUse) -> None:
        self._parts.history.restore(saved, self._parts.work_queue.now())
        self._parts.gpu_budgets.reconsider()

    def gpu_use_read(self, use: GpuUse) -> None:
        self._parts.idleness.read(use)

    # Deciding.

    @property
    def deciding(self) -> bool:
        return self._parts.ownership.deciding

    def set_deciding(self, deciding: bool) -> None:
        """Stopping drops every plan of which nothing is bound, and keeps the room held for those that wait."""
        parts = self._parts
        if deciding == parts.ownership.deciding:
            return
        parts.ownership.deciding = deciding
        if deciding:
            parts.ownership.term += 1
        for part in (parts.admission, parts.searches, parts.reporter, parts.reconciler, parts.nominations):
            part.leadership_changed()
        for stopper in (parts.recalls, parts.suspensions, parts.time_limits, parts.idleness, parts.notices):
            stopper.leadership_changed()
        parts.gpu_budgets.reconsider()
        for gang in parts.cache.gangs.values():
            parts.attempts.stand_by(gang)
        parts.binder.carry_over(gang.attempt for gang in parts.cache.gangs.values() if deciding and gang.attempt)
        parts.work_queue.add(*parts.cache.gangs.values())

    def advance(self) -> list[Action]:
        parts = self._parts
        until = parts.work_queue.now() + SLICE_SECONDS
        for uid in parts.offered_pods.take_expired():
            if uid in parts.store.pods and parts.store.pods[uid].pending:
                self._events.pods_changed(parts.store.remove(("Pod", uid)))
        self._decide(until)
        if parts.ownership.deciding and self.up_to_date:
            step = parts.guards.step
            step("searches", partial(parts.searches.sweep, max(until, parts.work_queue.now() + SLICE_SECONDS / 3)))
            step("bookings", parts.bookings.evict_intruders)
            step("evacuation", parts.evacuation.run)
            step("provisioning", parts.provisioning.run)
            step("locks", parts.locks.sweep)
            step("corrections", parts.scheduled_condition.run)
            step("reports", parts.reporter.run)
        parts.history.follow(parts.work_queue.now())
        return self.take_actions()

    def _decide(self, until: float) -> None:
        parts = self._parts
        # 1. What the clock and the nodes have changed.
        self._events.follow_clock()
        self._events.follow_nodes()
        # 2. Each gang that this concerns gets its demands, or its reason. A standby stops here.
        if not self._catch_up(until) or not parts.ownership.deciding:
            return
        # However busy the books keep it, every other call has time for the line.
        if parts.work_queue.now() > until and not self._pass_is_owed:
            self._pass_is_owed = True
            return
        self._pass_is_owed = False
        # 3. Room that has come free goes first to spares and to backfill reservations.
        parts.guards.step("spares", parts.spares.refill)
        parts.backfill.follow_freed_room(parts.ledger.gains.rows)
        # 4. The gangs in line take their turns.
        while self._catch_up(until) and parts.admission.next_due <= parts.work_queue.now():
            parts.admission.run(until)
            if not self._catch_up(until) or parts.work_queue.now() > until:
                return

    def _catch_up(self, until: float) -> bool:
        """Brings every gang up to date with the events so far. False if the time ran out first."""
        parts = self._parts
        while not self.up_to_date:
            if parts.store.outdated:
                self._events.pods_changed(parts.store.refresh())
            elif parts.suspensions.outdated:
                self._events.pods_changed(parts.suspensions.refresh())
            else:
                gang, fault = parts.work_queue.peek()
                if fault and gang.id not in parts.cache.gangs:  # There is no gang to set aside.
                    parts.outbox.add(Fault(gang.full_name, fault))
                parts.guards.once(gang.full_name, parts.reconciler.reconcile_next)
                if not parts.work_queue:
                    parts.reconciler.enqueue_contenders()
            if parts.work_queue.now() > until:
                return self.up_to_date
        return True

    @property
    def up_to_date(self) -> bool:
        parts = self._parts
        return not (parts.work_queue or parts.store.outdated or parts.suspensions.outdated)

    @property
    def next_due(self) -> float:
        """When `advance` has something to do, if no event comes first."""
        parts = self._parts
        if parts.outbox or not self.up_to_date:
            return -math.inf
        expiring = parts.ledger.reservations.next_to_expire
        due = [parts.work_queue.next_due, parts.offered_pods.next_due, expiring.expires if expiring else math.inf]
        rested = parts.guards.due
        due += [parts.evictions.next_due, rested("suspect nodes", -math.inf if parts.suspects.outdated else math.inf)]
        due += [parts.bookings.next_due(deciding=False), parts.gpu_budgets.next_due]
        if parts.ownership.deciding:
            due += [parts.admission.next_due, rested("bookings", parts.bookings.next_due(deciding=True))]
            due += [rested("searches", parts.searches.next_due), rested("reports", parts.reporter.next_due)]
            due += [rested("provisioning", parts.provisioning.next_due), rested("locks", parts.locks.next_due)]
            due.append(rested("corrections", parts.scheduled_condition.next_due))
            due.append(rested("evacuation", parts.evacuation.next_due))
        return min(due)

    def take_actions(self) -> list[Action]:
        """After a call other than `advance`."""
        return self._parts.outbox.take()

    # Writes and their results.

    def clear_to_send(self, action: Notice | Write) -> bool:
        """Ask just before each write, which may have queued. A Write that is not sent is WITHHELD."""
        parts = self._parts
        if isinstance(action, Bind):
            return parts.binder.clear_to_send(action)
        if isinstance(action, SetSuspended) and action.step is Step.PAUSE:
            return parts.ownership.deciding and parts.deadlines.awaits(action)
        if isinstance(action, SetSuspended) and not action.step.suspends:
            return parts.suspensions.clear_to_send(action)
        if isinstance(action, (Remove, SetSuspended)):
            return parts.evictions.clear_to_send(action)
        if isinstance(action, Announcement | Signal):
            return parts.ownership.deciding
        pod, gang = parts.store.pods.get(action.pod.uid), parts.cache.of.get(action.pod.uid)
        if not parts.ownership.deciding or pod is None:
            return parts.ownership.deciding and isinstance(action, Note)
        if isinstance(action, Nominate):
            parts.attempts.postpone_nudges()
            attempt = gang and gang.attempt
            return pod.pending and not (attempt and (pod.uid in attempt.accepted or pod.uid in attempt.own))
        return not isinstance(action, Report) or pod.pending == action.pod.pending or action.reason == PLACED

    def write_finished(self, action: Write, refusal: Refusal | None) -> None:
        parts = self._parts
        if isinstance(action, Bind):
            self._events.pods_changed(parts.binder.finished(action, refusal))
        elif isinstance(action, SetSuspended) and action.step is Step.PAUSE:
            parts.deadlines.finished(action, refusal)
        elif isinstance(action, SetSuspended) and not action.step.suspends:
            parts.suspensions.finished(action, refusal)
        elif not parts.evictions.awaits(action):
            return
        elif isinstance(action, Remove):
            parts.evictions.finished(action, refusal)
        else:
            parts.evictions.suspension_finished(action, refusal)

    def work_finished(self, work: Work[Result], result: Result | Exception) -> None:
        self._parts.workers.finished(work, result)

    # kube-scheduler's calls.

    def filter(self, pod: Pod, names: Sequence[str]) -> Filtered:
        parts = self._parts
        self._observe(pod)
        gang = parts.cache.of.get(pod.uid)
        if not (gang and gang.attempt):
            self._decide(parts.work_queue.now() + SLICE_SECONDS)
            gang = parts.cache.of.get(pod.uid)
            if gang and gang.solo and parts.ownership.deciding and self._may_jump_the_queue(gang):
                parts.reconciler.enqueue(gang)
        filtered = parts.verbs.filter(pod, names)
        hidden = not filtered.passed and gang and parts.ownership.deciding and parts.provisioning.hides(gang)
        return filtered._replace(error=WAITING) if hidden else filtered

    def _may_jump_the_queue(self, lone: Gang) -> bool:
        """Whether the pod might take what a gang is about to be given, since the pass has not got that far."""
        accelerated = any(pod.shape.accelerated for pod in lone.roster.pending.values())
        return lone in self._parts.work_queue or (accelerated and (self._parts.admission.busy or not self.up_to_date))

    def _observe(self, pod: Pod) -> None:
        parts = self._parts
        known = parts.store.pods.get(pod.uid)
        if parts.offered_pods.was_deleted(pod.uid) or (known and not known.pending):
            return
        adopted = not parts.ownership.covers_pod(known or pod)
        if adopted:
            parts.ownership.adopt(pod)
        if known is None:
            parts.offered_pods.offered(pod.uid)
        if parts.offered_pods.is_unconfirmed(pod.uid):
            self._events.pods_changed(parts.store.apply(pod))
        elif known and known.gates and not pod.gates:  # Gates only ever go. In all else the watch may be the newer.
            self._events.pods_changed(parts.store.apply(replace(parts.store.as_decoded(pod.uid), gates=())))
        if adopted and pod.uid in parts.cache.of:
            parts.work_queue.add(parts.cache.of[pod.uid])

    def preview(self, pod: Pod, names: Sequence[str]) -> Filtered:
        return self._parts.verbs.preview(pod, names)

    def prioritize(self, pod: Pod, names: Sequence[str]) -> list[int]:
        return self._parts.verbs.prioritize(pod, names)

    def bind(self, uid: str, namespace: str, name: str, node: str) -> BindReply:
        parts = self._parts
        gang = parts.cache.of.get(uid)
        if gang and gang.solo:  # The seat of a member that has just been lost is held before a lone pod can take it.
            self._catch_up(parts.work_queue.now() + SLICE_SECONDS)
        return parts.verbs.bind(uid, namespace, name, node)

    def withdraw(self, uid: str) -> None:
        """kube-scheduler has hung up on a bind call."""
        if gang := self._parts.cache.of.get(uid):
            self._parts.attempts.withdraw(gang, uid)

    def preempt(self, pod: Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        self._observe(pod)
        return self._parts.verbs.preempt(pod, victims)

    def is_planning(self, uid: str) -> bool:
        """The answer for this pod is being worked out, so a refusal now says nothing."""
        parts = self._parts
        gang = parts.cache.of.get(uid)
        if gang is None or gang.attempt or not parts.ownership.deciding:
            return False
        return gang in parts.work_queue or parts.admission.is_planning(gang)

    def is_filling_up(self, uid: str) -> bool:
        parts = self._parts
        return uid in parts.cache.of and parts.verbs.is_filling_up(parts.cache.of[uid])

    def is_being_taken_over(self, uid: str) -> bool:
        """Berth is binding the pod's gang around kube-scheduler."""
        gang = self._parts.cache.of.get(uid)
        return bool(gang and gang.attempt and uid in gang.attempt.own)

    def planned_with(self, uid: str) -> Iterable[str]:
        """The UIDs of the members in the same plan as this pod."""
        gang = self._parts.cache.of.get(uid)
        return gang.attempt.seats.keys() if gang and gang.attempt else ()

    def postpone_nudges(self) -> None:
        """kube-scheduler is being kept waiting, so members that have not turned up are not lost."""
        self._parts.attempts.postpone_nudges()

    # Questions.

    @property
    def node_names(self) -> Mapping[str, int]:
        """The same object until the nodes change."""
        return self._parts.ledger.fleet.rows

    def has_node(self, name: str) -> bool:
        return name in self._parts.ledger.nodes

    def snapshot(self) -> Snapshot:
        parts = self._parts
        parts.history.follow(parts.work_queue.now(), refresh_after=1)
        return parts.snapshots.take()
