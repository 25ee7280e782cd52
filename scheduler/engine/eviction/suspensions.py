"""A job from its suspension until it runs again. All that a new leader needs is in the record on the object.

    stopping -> in line -> its room is held -> resumed -> its pods take over the reservation -> the record is removed

Each look at a job compares the object and its pods with that course, so a deletion, an edit or a resumption by hand
needs no path of its own.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import PodChange, Store
from scheduler.engine.eviction.evictions import RETRY_SECONDS, operator_time, overdue_at
from scheduler.engine.eviction.job_reservations import JobReservations
from scheduler.engine.eviction.placeholders import Placeholders
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.loop.guards import Guards
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import WITHHELD, Announcement, Decision, Refusal, SetSuspended, Step, Subject
from scheduler.model.decisions import Decided
from scheduler.model.formats import SuspensionRecord
from scheduler.model.objects import Key, Workload
from scheduler.model.pod import Pod
from scheduler.model.reasons import IN_LINE_LATER, Cause, Reason
from scheduler.model.retry import RETRY, Backoff
from scheduler.model.settings import Settings
from scheduler.model.suspension import Job, Switch
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import RESUMING, Reservation, ReservationKind
from scheduler.workloads.jobs import is_held, maker_of, without_claims

_TIMERS = Chore("suspended jobs")
_DOUBT = Backoff(60.0, 3840.0)
"""How long placeholders may be unable ever to start, before the job is resumed so that its own pods can ask."""
_LOOK_SECONDS = 30.0
_AFTER_REFUSAL = RETRY._replace(longest=RETRY_SECONDS)
_UNPROVEN_RESERVATION = 10.0
"""How long room is held on the word of a record that may be forged. A controller brings its pods in a second or two."""
_FOR_ITS_CACHE = 5.0


@dataclass(eq=False)
class _Track:
    workload: Workload
    switch: Switch
    record: SuspensionRecord
    first_seen: float
    turn_ends: float = -math.inf
    """Its turn has come, and it has until then to be resumed and to bring its pods."""
    resumed: float | None = None
    turn_began: float = -math.inf
    doubted_since: float | None = None
    needs_own_pods: bool = False
    """Room would be made for it, which is not done on the word of an unproven record."""
    told_of_no_pods: bool = False
    has_pods: bool = True
    """At the last look. Before the first, they may have gone only just now."""
    settles_at: float = -math.inf
    write: SetSuspended | None = None
    """In flight, or else made and not yet shown by the watch."""
    write_after: float = -math.inf
    failures: int = 0
    error: str = ""
    wake_at: float = math.inf

    @property
    def job(self) -> Job:
        return Job(self.workload.kind, self.workload.namespace, self.workload.name, self.workload.uid)


@dataclass(eq=False)
class Suspensions:
    _settings: Settings
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _job_pods: JobPods
    _records: SuspensionRecords
    _placeholders: Placeholders
    _job_reservations: JobReservations
    _quota_check: QuotaCheck
    _ownership: Ownership
    _guards: Guards
    _work_queue: WorkQueue
    _outbox: Outbox
    _tracks: dict[Key, _Track] = field(default_factory=dict, init=False)
    _changed: dict[Key, None] = field(default_factory=dict, init=False)
    _barred_until: dict[str, float] = field(default_factory=dict, init=False)
    """By namespace."""
    _room_cleared_until: dict[str, float] = field(default_factory=dict, init=False)
    """By the UID of a pod that a job was suspended for."""
    _all_looked_at: float = field(default=-math.inf, init=False)

    # Events.

    def object_changed(self, key: Key) -> None:
        found = self._store.objects.get(key)
        if key in self._tracks or (isinstance(found, Workload) and found.switch and found.switch.record):
            self._changed[key] = None
        if isinstance(found, Workload) and found.owner:
            self._touch([(found.owner.kind, found.namespace, found.owner.name)])

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._tracks:
            self._touch(pod.job.key for pod in (old, new) if pod and pod.job and not pod.placeholder)

    def node_changed(self, node: str) -> None:
        """A job may no longer fit even the empty cluster."""
        if self._tracks and self._work_queue.now() >= self._all_looked_at:
            self._all_looked_at = self._work_queue.now() + _LOOK_SECONDS
            self._work_queue.call_at(self._all_looked_at, _TIMERS, partial(self._touch, self._tracks))

    def demands_changed(self, gang: Gang) -> None:
        for track in self._tracks_of(pod for pod in gang.roster.pending.values() if pod.placeholder):
            self._wake(track, self._work_queue.now() + _LOOK_SECONDS)

    def leadership_changed(self) -> None:
        """A write that the watch never showed may have been lost with etcd. Each can safely be repeated."""
        for track in self._tracks.values():
            track.write = None
        self._touch(self._tracks)

    def _touch(self, keys: Iterable[Key]) -> None:
        self._changed |= dict.fromkeys(key for key in keys if key in self._tracks)

    def _wake(self, track: _Track, *times: float) -> None:
        when = min((when for when in times if when > self._work_queue.now()), default=math.inf)
        if when < track.wake_at:
            track.wake_at = when
            self._work_queue.call_at(when, _TIMERS, partial(self._woken, track, when))

    def _woken(self, track: _Track, when: float) -> None:
        if track.wake_at == when:
            track.wake_at = math.inf
            self._touch([track.workload.key])

    @property
    def outdated(self) -> bool:
        return bool(self._changed) or self._placeholders.outdated

    def refresh(self) -> list[PodChange]:
        if not self._placeholders.outdated:
            key = self._changed.popitem()[0]
            if not self._guards.once("/".join(key[1:]), self._review, key) and (track := self._tracks.get(key)):
                self._wake(track, self._work_queue.now() + RETRY_SECONDS)
        return self._placeholders.refresh()

    # One look at a job.

    def _review(self, key: Key) -> None:
        found, track = self._store.objects.get(key), self._tracks.get(key)
        switch = found.switch if isinstance(found, Workload) else None
        record = switch.record if switch else None
        if track and not (record and record.same_as(track.record)):
            self._forget(track, suspended_again=record is not None)
            return self.object_changed(key)
        if not (isinstance(found, Workload) and switch and record):
            return None
        moving = self._job_reservations.destination(key)
        turn_ends = moving.expires if moving else -math.inf
        track = self._tracks.setdefault(key, _Track(found, switch, record, self._work_queue.now(), turn_ends))
        if track.switch != switch:
            track.write = None
        track.workload, track.switch, track.record = found, switch, record
        if switch.proven and record.room_for:
            self._note_room_cleared(record)
        return self._follow(track)

    def _note_room_cleared(self, record: SuspensionRecord) -> None:
        now, until = self._work_queue.now(), record.at + self._settings.timing.resumption
        if until > max(now, self._room_cleared_until.get(record.room_for, now)):
            self._room_cleared_until = {uid: end for uid, end in self._room_cleared_until.items() if end > now}
            self._room_cleared_until[record.room_for] = until
            self._work_queue.add(*filter(None, [self._cache.of.get(record.room_for)]))

    def _forget(self, track: _Track, *, suspended_again: bool) -> None:
        if not (suspended_again and self._job_reservations.destination(track.workload.key)):
            self._release_room(track)
        self._placeholders.keep(track.workload, None)
        del self._tracks[track.workload.key]

    def _follow(self, track: _Track) -> None:
        now, switch, record = self._work_queue.now(), track.switch, track.record
        if record.ended:
            return self._stay_ended(track)
        pods = self._job_pods.of(track.workload.uid)
        running, pending = any(pod.live for pod in pods), any(pod.pending for pod in pods)
        if not switch.suspended and track.resumed is None:
            track.resumed = min(record.resumed or now, now)
        gap_ends = (track.resumed or math.inf) + self._settings.timing.resumption
        suspended_by_another = switch.suspended and (track.resumed or record.resumed) is not None
        over = switch.finished or not switch.usable or suspended_by_another
        in_line = not (over or running or pending) and now < gap_ends
        gangs = {self._cache.of[pod.uid] for pod in self._placeholders.of(track.workload)}
        self._work_queue.add(*gangs)
        if now >= track.turn_ends:
            self._release_room(track)
        self._placeholders.keep(track.workload, self._believed(track) if in_line else None)
        held = any(gang.roster.terms.held for gang in gangs) or is_held(track.workload)

        gone_at = max((overdue_at(pod) for pod in pods if pod.terminating), default=-math.inf)
        gone_at = max(gone_at, self._operator_has_seen_at(track, bool(pods)))
        if not (switch.suspended or over or pods) and now >= gap_ends:
            self._say_no_pods_came(track)
        if over or (running and not pending and not switch.suspended) or self._did_not_reach_child(track):
            self._write(track, Step.RELEASE)
        elif not switch.suspended:
            if record.resumed is None:
                self._write(track, Step.RESUME)
        elif (
            in_line
            and not held
            and now >= max(gone_at, record.not_before)
            and not self._awaits_destination(track)
            and (now < track.turn_ends or track.needs_own_pods or self._is_stuck(track, gangs))
        ):
            self._write(track, Step.RESUME)
        only_waits = switch.suspended and not held and now >= track.turn_ends and track.doubted_since is None
        again = now + _LOOK_SECONDS if in_line and not only_waits else math.inf
        self._wake(track, again, gap_ends, gone_at, record.not_before, track.turn_ends, track.write_after)

    def _operator_has_seen_at(self, track: _Track, has_pods: bool) -> float:
        """Kubeflow fails a job that is resumed while its own cache still has the stopped pods."""
        if track.has_pods and not has_pods and track.switch.counts_stopped_pods:
            track.settles_at = self._work_queue.now() + _FOR_ITS_CACHE
        track.has_pods = has_pods
        return track.settles_at

    def _suspended_child(self, track: _Track) -> Workload | None:
        child = maker_of(track.workload, self._store.objects.get)
        return child if child and child is not track.workload and child.switch and child.switch.suspended else None

    def _did_not_reach_child(self, track: _Track) -> bool:
        """Trainer cannot pass a suspension on once the runtime has changed. Its JobSet runs on, so the job says so."""
        has_child = maker_of(track.workload, self._store.objects.get) not in (None, track.workload)
        given_up = has_child and track.workload.uid in self._records.denied
        return given_up and track.switch.suspended and not self._suspended_child(track)

    def _say_no_pods_came(self, track: _Track) -> None:
        if self._ownership.deciding and not track.told_of_no_pods:
            job, child, track.told_of_no_pods = track.job, self._suspended_child(track), True
            why = f"its {child.kind} {child.name} is still suspended" if child else "see its operator's log"
            subject = Subject(job.kind, job.namespace, job.name, job.uid)
            self._outbox.add(Announcement(subject, "NoPods", f"it was resumed, and no pods have come; {why}"))

    def _stay_ended(self, track: _Track) -> None:
        """Its owner may resume it by hand, and it then has its whole time limit again."""
        self._placeholders.keep(track.workload, None)
        if not track.switch.suspended:
            self._write(track, Step.RELEASE)
            self._wake(track, track.write_after)

    def _believed(self, track: _Track) -> SuspensionRecord:
        lookup = self._store.objects.get
        if track.switch.proven or (maker := maker_of(track.workload, lookup)) is None:
            return track.record
        return without_claims(track.record, maker, lookup, track.first_seen)

    def _awaits_destination(self, track: _Track) -> bool:
        """Another job has yet to leave the room that is kept for it."""
        reservation, last_call = (
            self._job_reservations.destination(track.workload.key),
            self._settings.timing.resumption,
        )
        in_time = reservation is not None and self._work_queue.now() < reservation.expires - last_call
        return bool(reservation and in_time and self._ledger.unused().unseated(reservation.seats))

    def _is_stuck(self, track: _Track, gangs: set[Gang]) -> bool:
        """A template can lack what a webhook adds, and an operator deletes its PodGroup meanwhile."""
        if not all(map(self._cannot_start, gangs)):
            track.doubted_since = None
        elif track.doubted_since is None:
            track.doubted_since = self._work_queue.now()
        longest = _DOUBT.pause(track.record.repeats)
        return track.doubted_since is not None and self._work_queue.now() >= track.doubted_since + longest

    def _cannot_start(self, gang: Gang) -> bool:
        if not gang.demands:
            return gang.blocked is not None and gang.blocked.cause not in IN_LINE_LATER
        empty = self._ledger.unused().emptied()
        roles = gang.minimal_demand.request.roles
        return any(empty.slots_without_rules(role.shape).sum() < len(role.ranks) for role in roles)

    def _release_room(self, track: _Track) -> None:
        """If it went unused the namespace pauses, or one job after another could keep a cluster idle."""
        if not self._job_reservations.release(track.workload.key, *RESUMING):
            return
        now, pause = self._work_queue.now(), self._settings.timing.resumption
        if now < track.turn_ends:  # It was deleted or changed, as an honest one may be.
            pause = min(now - track.turn_began, pause) if track.turn_began > -math.inf else 0
        self._barred_until = {other: until for other, until in self._barred_until.items() if until > now}
        self._barred_until[track.workload.namespace] = now + pause

    # Its writes.

    def _write(self, track: _Track, step: Step) -> None:
        ours = track.record.scheduler in self._settings.served_names
        if ours and self._ownership.deciding and track.write is None and self._work_queue.now() >= track.write_after:
            track.write = SetSuspended(track.job, step, track.record, self._store.signer)
            self._outbox.add(track.write)

    def clear_to_send(self, write: SetSuspended) -> bool:
        track = self._tracks.get(write.job.key)
        if not (self._ownership.deciding and track and track.write is write):
            return False
        if write.step is not Step.RESUME or not track.switch.suspended:
            return True
        out_of_turn = track.needs_own_pods or track.doubted_since is not None
        return not is_held(track.workload) and (out_of_turn or self._work_queue.now() < track.turn_ends)

    def finished(self, write: SetSuspended, refusal: Refusal | None) -> None:
        if refusal is None and write.step is Step.RESUME:
            self._outbox.add(Decision(Decided.RESUMED, write.job.full_name, {"kind": write.job.kind}))
        track = self._tracks.get(write.job.key)
        if track is None or track.write is not write or refusal is None:
            return
        backoff = RETRY if refusal.passing or refusal is WITHHELD else _AFTER_REFUSAL
        track.write, track.write_after = (
            None,
            self._work_queue.now() + backoff.pause(track.failures, refusal.retry_after),
        )
        track.failures += 1
        if refusal is not WITHHELD and refusal.message != track.error:
            track.error = refusal.message
            self._outbox.add(Decision(Decided.RESUMING_FAILED, write.job.full_name, {"error": refusal.message}))
        self._touch([write.job.key])

    # Its gangs.

    def _tracks_of(self, pods: Iterable[Pod]) -> list[_Track]:
        keys = {pod.job.key for pod in pods if pod.job} if self._tracks else ()
        return [self._tracks[key] for key in sorted(keys) if key in self._tracks]

    def room_cleared_until(self, gang: Gang) -> float:
        """Until then it goes first. A new leader has no reservations, and would give its room away."""
        ends = (until for uid, until in self._room_cleared_until.items() if uid in gang.roster.pending)
        return max(ends, default=-math.inf)

    def obstacle(self, gang: Gang) -> Reason | None:
        """Why a gang of placeholders is not in line."""
        now = self._work_queue.now()
        for track in self._tracks_of(pod for pod in gang.roster.pending.values() if pod.placeholder):
            refused = f"; resuming it was refused: {track.error}" if track.error and track.switch.suspended else ""
            if now < track.turn_ends:
                what = "it is being resumed" if track.switch.suspended else "it waits for its controller to create pods"
                return Reason(Cause.BACKING_OFF, f"its turn has come and its room is held; {what}{refused}")
            barred = self._barred_until.get(gang.namespace, -math.inf)
            if now < (until := max(barred, track.record.not_before)):
                self._work_queue.wake(gang, until)
                why = "room held in this namespace for a resumed job went unused; " if now < barred else ""
                return Reason(Cause.BACKING_OFF, f"{why}trying again at {timestamp(until)}{refused}")
        return None

    def let_own_pods_ask(self, gang: Gang) -> None:
        """Resumes the job with no room held."""
        tracks = [track for track in self._tracks_of(gang.roster.pending.values()) if not track.needs_own_pods]
        for track in tracks:
            track.needs_own_pods = True
        self._touch(track.workload.key for track in tracks)

    def resume(self, gang: Gang, demand: Demand, nodes: Mapping[int, str]) -> None:
        """The turn of a gang of placeholders has come. The room is the job's, whose pods may make another gang."""
        tracks, now = (
            self._tracks_of(pod for pod in gang.roster.pending.values() if pod.placeholder),
            self._work_queue.now(),
        )
        exits = (overdue_at(pod) for one in tracks for pod in self._job_pods.of(one.workload.uid) if pod.terminating)
        lasts = self._settings.timing.resumption + operator_time(len(demand.pods))
        ends = max([now, *exits]) + (_UNPROVEN_RESERVATION if demand.unproven else lasts)
        for track in tracks:
            track.turn_began = now
            track.turn_ends = ends = track.turn_ends if now < track.turn_ends else ends
        seats, holder = tuple(demand.request.seats(nodes)), self._quota_check.claimant(gang, demand)
        self._ledger.release_all(gang.id)
        reservation = Reservation(gang.id, ReservationKind.RESUMPTION, seats, demand.queue, ends, holder)
        self._job_reservations.keep(tracks[0].workload.key, gang.name, reservation)
        self._outbox.decided(Decided.RESUMING, gang, pods=len(seats))
        self._touch(track.workload.key for track in tracks)
        self._work_queue.add(gang)
