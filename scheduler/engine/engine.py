"""The one door: events in, actions out."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.records import goes_back
from scheduler.engine.parts import Parts
from scheduler.engine.verbs import WAITING, BindReply, Filtered
from scheduler.gangs.gang import Gang
from scheduler.model.actions import (
    PLACED,
    Action,
    Announcement,
    Bind,
    Fault,
    Flip,
    Lane,
    Nominate,
    Note,
    Notice,
    Refusal,
    Remove,
    Report,
    Signal,
    Step,
    Work,
    Write,
)
from scheduler.model.autoscaling import REQUEST_KIND
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.past_use import PastUse
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.signing import Signer
from scheduler.model.volumes import VolumeClaim
from scheduler.placement.holds import Hold, HoldKind

Result = TypeVar("Result")

SLICE_SECONDS = 0.03
"""A call stops between two gangs once it has taken this long, and `next_due` then says to call again at once."""


class Engine(Parts):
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
        super().__init__(settings, *self._options)
        self._pass_is_owed = False

    # What the watch sees.

    def apply(self, value: ClusterObject) -> None:
        if isinstance(value, Pod):
            self._sightings.watched(value.uid)
        elif isinstance(value, VolumeClaim):
            self._volumes.claim_changing(value)
        self._tell_parts(self._store.apply(value))
        self._object_changed(value.key)

    def remove(self, key: Key) -> None:
        if key[0] == "Pod":
            self._sightings.deleted(key[1])
        self._tell_parts(self._store.remove(key))
        self._object_changed(key)

    def goes_back(self, listed: ClusterObject) -> bool:
        """Whether a fresh list shows a state that cannot follow the known one, so that etcd must have been restored."""
        if not isinstance(listed, Pod):
            return False
        if known := self._store.pods.get(listed.uid):
            return goes_back(listed, known, self.signer, self._store.settings)
        return self._sightings.was_deleted(listed.uid)

    def forget_cluster(self) -> None:
        """It is as a new process, on standby, but for its key and past use. Results that come later are dropped."""
        signer, past = self.signer, self.past_use()
        for lane in Lane:
            self._workers.cancel(lane)
        self._start_empty(self._store.settings)
        self.signer = signer
        self.restore_past_use(past)

    def _object_changed(self, key: Key) -> None:
        if key[0] != "Pod":
            self._suspensions.object_changed(key)
            self._kept_room.object_changed(key)
        if key[0] == "Node":
            self._locks.node_changed(key[1])
        if key[0] == REQUEST_KIND:
            self._provisioning.request_changed(key)

    def keys(self, kind: str) -> list[Key]:
        """Of all that is known of a kind, however it was learned. What a later list lacks has gone."""
        return [key for key in self._store.keys(kind) if kind != "Pod" or not self._store.pods[key[1]].stand_in]

    # Settings and past use.

    def reconfigure(self, settings: Settings) -> None:
        """Only the live settings may differ."""
        self._store.reconfigure(settings)
        self._history.reconfigure(settings, self._agenda.now())
        self._bookings.reconfigure()

    @property
    def signer(self) -> Signer:
        return self._store.signer

    @signer.setter
    def signer(self, signer: Signer) -> None:
        """Before the first event."""
        self._store.signer = signer

    def past_use(self) -> PastUse:
        self._history.follow(self._agenda.now(), refresh_after=0)
        return self._history.as_counted()

    def restore_past_use(self, saved: PastUse) -> None:
        self._history.restore(saved, self._agenda.now())

    # Deciding.

    @property
    def deciding(self) -> bool:
        return self._mandate.deciding

    def set_deciding(self, deciding: bool) -> None:
        """Stopping drops every plan of which nothing is bound, and keeps the room held for those that wait."""
        if deciding == self._mandate.deciding:
            return
        self._mandate.deciding = deciding
        if deciding:
            self._mandate.term += 1
        for part in (self._admission, self._searches, self._reporter):
            part.pause()
        self._reconciler.resume()
        self._recalls.leadership_changed()
        self._suspensions.decide_again()
        for gang in self._cache.gangs.values():
            self._starter.stand_by(gang)
        self._binder.carry_over(gang.attempt for gang in self._cache.gangs.values() if deciding and gang.attempt)
        self._agenda.touch(*self._cache.gangs.values())

    def advance(self) -> list[Action]:
        until = self._agenda.now() + SLICE_SECONDS
        for uid in self._sightings.take_expired():
            if uid in self._store.pods and self._store.pods[uid].pending:
                self._tell_parts(self._store.remove(("Pod", uid)))
        self._decide(until)
        if self._mandate.deciding and self.up_to_date:
            step = self._guards.step
            step("searches", partial(self._searches.sweep, max(until, self._agenda.now() + SLICE_SECONDS / 3)))
            step("bookings", self._bookings.clear)
            step("provisioning", self._provisioning.run)
            step("locks", self._locks.sweep)
            step("corrections", self._corrections.run)
            step("reports", self._reporter.run)
        self._history.follow(self._agenda.now())
        return self.take_actions()

    def _decide(self, until: float) -> None:
        self._agenda.fire_timers()
        self._suspensions.fire_timers()
        for pod in self._evictions.take_reprieved():
            self._guards.once(pod.full_name, self._preemption.pod_runs_on, pod)
        for hold in self._ledger.expire_holds(self._agenda.now()):
            self._guards.once(hold.owner, self._hold_expired, hold)
        self._guards.step("suspect nodes", lambda: self._tell_parts(self._suspects.settle()))
        self._history.follow(self._agenda.now())
        if self._bookings.follow_clock():
            self._searches.reconsider()
            self._spares.reconsider()
        for node in self._ledger.take_changed_nodes():
            for part in (self._recovery, self._spares, self._provisioning):
                self._guards.once(f"node {node}", part.node_changed, node)
        if not self._catch_up(until) or not self._mandate.deciding:
            return
        # However busy the books keep it, every other call has time for the line.
        if self._agenda.now() > until and not self._pass_is_owed:
            self._pass_is_owed = True
            return
        self._pass_is_owed = False
        self._guards.step("spares", self._spares.refill)
        while self._admission.next_due <= self._agenda.now():
            self._admission.run(until)
            if not self._catch_up(until) or self._agenda.now() > until:
                return

    def _catch_up(self, until: float) -> bool:
        """Brings every gang up to date with the events so far. False if the time ran out first."""
        while not self.up_to_date:
            if self._store.outdated:
                self._tell_parts(self._store.refresh())
            elif self._suspensions.outdated:
                self._tell_parts(self._suspensions.refresh())
            else:
                gang, fault = self._agenda.peek()
                if fault and gang.id not in self._cache.gangs:  # There is no gang to set aside.
                    self._outbox.add(Fault(gang.full_name, fault))
                self._guards.once(gang.full_name, self._reconciler.reconcile_next)
                if not self._agenda:
                    self._reconciler.enqueue_contenders()
            if self._agenda.now() > until:
                return self.up_to_date
        return True

    def _hold_expired(self, hold: Hold) -> None:
        if (gang := self._cache.gangs.get(hold.owner)) is None:
            return self._kept_room.hold_expired(hold)
        self._agenda.touch(gang)
        self._searches.hold_expired(gang, hold.kind)
        if hold.kind is HoldKind.LATE:
            self._entitlements.bar_late_members(gang.namespace)

    @property
    def up_to_date(self) -> bool:
        return not (self._agenda or self._store.outdated or self._suspensions.outdated)

    @property
    def next_due(self) -> float:
        """When `advance` has something to do, if no event comes first."""
        if self._outbox or not self.up_to_date:
            return -math.inf
        expiring = self._ledger.holds.next_to_expire
        due = [self._agenda.next_due, self._sightings.next_due, expiring.expires if expiring else math.inf]
        rested = self._guards.due
        due += [self._suspensions.next_due, self._evictions.next_due, rested("suspect nodes", self._suspects.next_due)]
        due.append(self._bookings.next_due(deciding=False))
        if self._mandate.deciding:
            due += [self._admission.next_due, rested("bookings", self._bookings.next_due(deciding=True))]
            due += [rested("searches", self._searches.next_due), rested("reports", self._reporter.next_due)]
            due += [rested("provisioning", self._provisioning.next_due), rested("locks", self._locks.next_due)]
            due.append(rested("corrections", self._corrections.next_due))
        return min(due)

    def take_actions(self) -> list[Action]:
        """After a call other than `advance`."""
        return self._outbox.take()

    # Writes and their results.

    def clear_to_send(self, action: Notice | Write) -> bool:
        """Ask just before each write, which may have queued. A Write that is not sent is WITHHELD."""
        if isinstance(action, Bind):
            return self._binder.clear_to_send(action)
        if isinstance(action, Flip) and action.step is Step.PAUSE:
            return self._mandate.deciding and self._deadlines.awaits(action)
        if isinstance(action, Flip) and not action.step.suspends:
            return self._suspensions.clear_to_send(action)
        if isinstance(action, (Remove, Flip)):
            return self._evictions.clear_to_send(action)
        if isinstance(action, Announcement | Signal):
            return self._mandate.deciding
        pod, gang = self._store.pods.get(action.pod.uid), self._cache.of.get(action.pod.uid)
        if not self._mandate.deciding or pod is None:
            return self._mandate.deciding and isinstance(action, Note)
        if isinstance(action, Nominate):
            self._starter.postpone_nudges()
            attempt = gang and gang.attempt
            return pod.pending and not (attempt and (pod.uid in attempt.accepted or pod.uid in attempt.own))
        return not isinstance(action, Report) or pod.pending == action.pod.pending or action.reason == PLACED

    def write_finished(self, action: Write, refusal: Refusal | None) -> None:
        if isinstance(action, Bind):
            self._tell_parts(self._binder.finished(action, refusal))
        elif isinstance(action, Flip) and action.step is Step.PAUSE:
            self._deadlines.finished(action, refusal)
        elif isinstance(action, Flip) and not action.step.suspends:
            self._suspensions.finished(action, refusal)
        elif not self._evictions.awaits(action):
            return
        elif isinstance(action, Remove):
            self._evictions.finished(action, refusal)
        else:
            self._evictions.flip_finished(action, refusal)

    def work_finished(self, work: Work[Result], result: Result | Exception) -> None:
        self._workers.finished(work, result)

    # kube-scheduler's calls.

    def filter(self, pod: Pod, names: Sequence[str]) -> Filtered:
        self._observe(pod)
        gang = self._cache.of.get(pod.uid)
        if not (gang and gang.attempt):
            self._decide(self._agenda.now() + SLICE_SECONDS)
            gang = self._cache.of.get(pod.uid)
            if gang and gang.solo and self._mandate.deciding and self._may_be_passing(gang):
                self._reconciler.enqueue(gang)
        filtered = self._verbs.filter(pod, names)
        hidden = not filtered.passed and gang and self._mandate.deciding and self._provisioning.hides(gang)
        return filtered._replace(error=WAITING) if hidden else filtered

    def _may_be_passing(self, lone: Gang) -> bool:
        """Whether the pod might take what a gang is about to be given, since the pass has not got that far."""
        accelerated = any(pod.shape.accelerated for pod in lone.roster.pending.values())
        return lone in self._agenda or (accelerated and (self._admission.busy or not self.up_to_date))

    def _observe(self, pod: Pod) -> None:
        known = self._store.pods.get(pod.uid)
        if self._sightings.was_deleted(pod.uid) or (known and not known.pending):
            return
        adopted = not self._mandate.covers_pod(known or pod)
        if adopted:
            self._mandate.adopt(pod)
        if known is None:
            self._sightings.offered(pod.uid)
        if self._sightings.is_unconfirmed(pod.uid):
            self._tell_parts(self._store.apply(pod))
        elif known and known.gates and not pod.gates:  # Gates only ever go. In all else the watch may be the newer.
            self._tell_parts(self._store.apply(replace(self._store.as_decoded(pod.uid), gates=())))
        if adopted and pod.uid in self._cache.of:
            self._agenda.touch(self._cache.of[pod.uid])

    def preview(self, pod: Pod, names: Sequence[str]) -> Filtered:
        return self._verbs.preview(pod, names)

    def prioritize(self, pod: Pod, names: Sequence[str]) -> list[int]:
        return self._verbs.prioritize(pod, names)

    def bind(self, uid: str, namespace: str, name: str, node: str) -> BindReply:
        gang = self._cache.of.get(uid)
        if gang and gang.solo:  # The seat of a member that has just been lost is held before a lone pod can take it.
            self._catch_up(self._agenda.now() + SLICE_SECONDS)
        return self._verbs.bind(uid, namespace, name, node)

    def withdraw(self, uid: str) -> None:
        """kube-scheduler has hung up on a bind call."""
        if gang := self._cache.of.get(uid):
            self._starter.withdraw(gang, uid)

    def preempt(self, pod: Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        self._observe(pod)
        return self._verbs.preempt(pod, victims)

    def is_planning(self, uid: str) -> bool:
        """The answer for this pod is being worked out, so a refusal now says nothing."""
        gang = self._cache.of.get(uid)
        if gang is None or gang.attempt or not self._mandate.deciding:
            return False
        return gang in self._agenda or self._admission.is_planning(gang)

    def is_filling_up(self, uid: str) -> bool:
        return uid in self._cache.of and self._verbs.is_filling_up(self._cache.of[uid])

    def is_being_taken_over(self, uid: str) -> bool:
        """Berth is binding the pod's gang around kube-scheduler."""
        gang = self._cache.of.get(uid)
        return bool(gang and gang.attempt and uid in gang.attempt.own)

    def planned_with(self, uid: str) -> Iterable[str]:
        """The UIDs of the members in the same plan as this pod."""
        gang = self._cache.of.get(uid)
        return gang.attempt.seats.keys() if gang and gang.attempt else ()

    def postpone_nudges(self) -> None:
        """kube-scheduler is being kept waiting, so members that have not turned up are not lost."""
        self._starter.postpone_nudges()

    # Questions.

    @property
    def node_names(self) -> Mapping[str, int]:
        """The same object until the nodes change."""
        return self._ledger.fleet.rows

    def has_node(self, name: str) -> bool:
        return name in self._ledger.nodes

    def snapshot(self) -> Snapshot:
        self._history.follow(self._agenda.now(), refresh_after=1)
        return self._snapshots.take()
