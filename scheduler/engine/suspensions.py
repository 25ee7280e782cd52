"""A job from its suspension until it runs again. All that a new leader needs is in the record on the object.

    stopping -> in line -> its room is held -> resumed -> its pods take over the hold -> the record is removed

Each look at a job compares the object and its pods with that course, so a deletion, an edit or a resumption by hand
needs no path of its own.
"""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import PodChange, Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.evictions import RETRY_SECONDS, overdue_at
from scheduler.engine.guards import Guards
from scheduler.engine.kept_room import KeptRoom
from scheduler.engine.mandate import Mandate
from scheduler.engine.outbox import Outbox
from scheduler.engine.stand_ins import StandIns
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import WITHHELD, Decision, Flip, Refusal, Step
from scheduler.model.formats import SuspensionRecord
from scheduler.model.objects import Key, Workload
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.retry import RETRY
from scheduler.model.settings import Settings
from scheduler.model.suspension import Job, Switch
from scheduler.model.text import timestamp
from scheduler.placement.holds import Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.workloads.jobs import is_held, maker_of, without_claims

_DOUBT_SECONDS = 60.0
"""How long stand-ins may be unable ever to start, before the job is resumed so that its own pods can speak for it."""
_MOST_DOUBLINGS = 6
_AFTER_REFUSAL = RETRY._replace(longest=RETRY_SECONDS)
_UNPROVEN_HOLD = 10.0
"""How long room is held on the word of a record that may be forged. A controller brings its pods in a second or two."""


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
    write: Flip | None = None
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
    _stand_ins: StandIns
    _kept_room: KeptRoom
    _entitlements: Entitlements
    _mandate: Mandate
    _guards: Guards
    _agenda: Agenda
    _outbox: Outbox
    _tracks: dict[Key, _Track] = field(default_factory=dict, init=False)
    _changed: dict[Key, None] = field(default_factory=dict, init=False)
    _timers: list[tuple[float, int, _Track]] = field(default_factory=list, init=False)
    _serial: "count[int]" = field(default_factory=count, init=False)
    _barred_until: dict[str, float] = field(default_factory=dict, init=False)
    """By namespace."""
    _room_cleared_until: dict[str, float] = field(default_factory=dict, init=False)
    """By the UID of a pod that a job was suspended for."""

    # Events.

    def object_changed(self, key: Key) -> None:
        found = self._store.objects.get(key)
        if key in self._tracks or (isinstance(found, Workload) and found.switch and found.switch.record):
            self._changed[key] = None
        if isinstance(found, Workload) and found.owner:
            self._touch([(found.owner.kind, found.namespace, found.owner.name)])

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._tracks:
            self._touch(pod.job.key for pod in (old, new) if pod and pod.job and not pod.stand_in)

    def decide_again(self) -> None:
        """A write that the watch never showed may have been lost with etcd. Each can safely be repeated."""
        for track in self._tracks.values():
            track.write = None
        self._touch(self._tracks)

    def _touch(self, keys: Iterable[Key]) -> None:
        self._changed |= dict.fromkeys(key for key in keys if key in self._tracks)

    def _wake(self, track: _Track, *times: float) -> None:
        when = min((when for when in times if when > self._agenda.now()), default=math.inf)
        if when < track.wake_at:
            track.wake_at = when
            heapq.heappush(self._timers, (when, next(self._serial), track))

    def fire_timers(self) -> None:
        while self.next_due <= self._agenda.now():
            when, _, track = heapq.heappop(self._timers)
            if track.wake_at == when:
                track.wake_at = math.inf
                self._touch([track.workload.key])

    @property
    def next_due(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def outdated(self) -> bool:
        return bool(self._changed) or self._stand_ins.outdated

    def refresh(self) -> list[PodChange]:
        if not self._stand_ins.outdated:
            key = self._changed.popitem()[0]
            if not self._guards.once("/".join(key[1:]), self._review, key) and (track := self._tracks.get(key)):
                self._wake(track, self._agenda.now() + RETRY_SECONDS)
        return self._stand_ins.refresh()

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
        moving = self._kept_room.destination(key)
        turn_ends = moving.expires if moving else -math.inf
        track = self._tracks.setdefault(key, _Track(found, switch, record, self._agenda.now(), turn_ends))
        if track.switch != switch:
            track.write = None
        track.workload, track.switch, track.record = found, switch, record
        if switch.proven and record.room_for:
            self._note_room_cleared(record)
        return self._follow(track)

    def _note_room_cleared(self, record: SuspensionRecord) -> None:
        now, until = self._agenda.now(), record.at + self._settings.timing.resumption
        if until > max(now, self._room_cleared_until.get(record.room_for, now)):
            self._room_cleared_until = {uid: end for uid, end in self._room_cleared_until.items() if end > now}
            self._room_cleared_until[record.room_for] = until
            self._agenda.touch(*filter(None, [self._cache.of.get(record.room_for)]))

    def _forget(self, track: _Track, *, suspended_again: bool) -> None:
        if not (suspended_again and self._kept_room.destination(track.workload.key)):
            self._release_room(track)
        self._stand_ins.keep(track.workload, None)
        del self._tracks[track.workload.key]

    def _follow(self, track: _Track) -> None:
        now, switch, record = self._agenda.now(), track.switch, track.record
        pods = self._job_pods.of(track.workload.uid)
        running, pending = any(pod.live for pod in pods), any(pod.pending for pod in pods)
        if not switch.suspended and track.resumed is None:
            track.resumed = min(record.resumed or now, now)
        gap_ends = (track.resumed or math.inf) + self._settings.timing.resumption
        suspended_by_another = switch.suspended and (track.resumed or record.resumed) is not None
        over = switch.finished or not switch.usable or suspended_by_another
        in_line = not (over or running or pending) and now < gap_ends
        gangs = {self._cache.of[pod.uid] for pod in self._stand_ins.of(track.workload)}
        self._agenda.touch(*gangs)
        if now >= track.turn_ends:
            self._release_room(track)
        self._stand_ins.keep(track.workload, self._believed(track) if in_line else None)
        held = any(gang.roster.terms.held for gang in gangs) or is_held(track.workload)

        gone_at = max((overdue_at(pod) for pod in pods if pod.terminating), default=-math.inf)
        if over or (running and not pending and not switch.suspended):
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
        again = now + _DOUBT_SECONDS / 2 if in_line else math.inf
        self._wake(track, again, gap_ends, gone_at, record.not_before, track.turn_ends, track.write_after)

    def _believed(self, track: _Track) -> SuspensionRecord:
        lookup = self._store.objects.get
        if track.switch.proven or (maker := maker_of(track.workload, lookup)) is None:
            return track.record
        return without_claims(track.record, maker, lookup, track.first_seen)

    def _awaits_destination(self, track: _Track) -> bool:
        """Another job has yet to leave the room that is kept for it."""
        hold, last_call = self._kept_room.destination(track.workload.key), self._settings.timing.resumption
        in_time = hold is not None and self._agenda.now() < hold.expires - last_call
        return bool(hold and in_time and self._ledger.unused().unseated(hold.seats))

    def _is_stuck(self, track: _Track, gangs: set[Gang]) -> bool:
        """A template can lack what a webhook adds, and an operator deletes its PodGroup meanwhile."""
        if not all(map(self._cannot_start, gangs)):
            track.doubted_since = None
        elif track.doubted_since is None:
            track.doubted_since = self._agenda.now()
        patience = _DOUBT_SECONDS * 2 ** min(track.record.repeats, _MOST_DOUBLINGS)
        return track.doubted_since is not None and self._agenda.now() >= track.doubted_since + patience

    def _cannot_start(self, gang: Gang) -> bool:
        if not gang.demands:
            return gang.blocked is not None and gang.blocked.cause not in (Cause.BACKING_OFF, Cause.ON_HOLD)
        empty = self._ledger.unused().emptied()
        roles = gang.minimal_demand.request.roles
        return any(empty.slots_without_rules(role.shape).sum() < len(role.ranks) for role in roles)

    def _release_room(self, track: _Track) -> None:
        """If it went unused the namespace pauses, or one job after another could keep a cluster idle."""
        if not self._kept_room.release(track.workload.key, HoldKind.RESUMPTION):
            return
        now, pause = self._agenda.now(), self._settings.timing.resumption
        if now < track.turn_ends:  # It was deleted or changed, as an honest one may be.
            pause = min(now - track.turn_began, pause) if track.turn_began > -math.inf else 0
        self._barred_until = {other: until for other, until in self._barred_until.items() if until > now}
        self._barred_until[track.workload.namespace] = now + pause

    # Its writes.

    def _write(self, track: _Track, step: Step) -> None:
        ours = track.record.scheduler in self._settings.served_names
        if ours and self._mandate.deciding and track.write is None and self._agenda.now() >= track.write_after:
            track.write = Flip(track.job, step, track.record, self._store.signer)
            self._outbox.add(track.write)

    def clear_to_send(self, flip: Flip) -> bool:
        track = self._tracks.get(flip.job.key)
        if not (self._mandate.deciding and track and track.write is flip):
            return False
        if flip.step is not Step.RESUME or not track.switch.suspended:
            return True
        out_of_turn = track.needs_own_pods or track.doubted_since is not None
        return not is_held(track.workload) and (out_of_turn or self._agenda.now() < track.turn_ends)

    def finished(self, flip: Flip, refusal: Refusal | None) -> None:
        if refusal is None and flip.step is Step.RESUME:
            self._outbox.add(Decision("resumed", flip.job.full_name, {"kind": flip.job.kind}))
        track = self._tracks.get(flip.job.key)
        if track is None or track.write is not flip or refusal is None:
            return
        backoff = RETRY if refusal.passing or refusal is WITHHELD else _AFTER_REFUSAL
        track.write, track.write_after = None, self._agenda.now() + backoff.pause(track.failures, refusal.retry_after)
        track.failures += 1
        if refusal is not WITHHELD and refusal.message != track.error:
            track.error = refusal.message
            self._outbox.add(Decision("resuming failed", flip.job.full_name, {"error": refusal.message}))
        self._touch([flip.job.key])

    # Its gangs.

    def _tracks_of(self, pods: Iterable[Pod]) -> list[_Track]:
        keys = {pod.job.key for pod in pods if pod.job} if self._tracks else ()
        return [self._tracks[key] for key in sorted(keys) if key in self._tracks]

    def room_cleared_until(self, gang: Gang) -> float:
        """Until then it goes first. A new leader has none of the last one's holds, and would give its room away."""
        ends = (until for uid, until in self._room_cleared_until.items() if uid in gang.roster.pending)
        return max(ends, default=-math.inf)

    def obstacle(self, gang: Gang) -> Reason | None:
        """Why a gang of stand-ins is not in line."""
        now = self._agenda.now()
        for track in self._tracks_of(pod for pod in gang.roster.pending.values() if pod.stand_in):
            refused = f"; resuming it was refused: {track.error}" if track.error and track.switch.suspended else ""
            if now < track.turn_ends:
                what = "it is being resumed" if track.switch.suspended else "it waits for its controller to create pods"
                return Reason(Cause.BACKING_OFF, f"its turn has come and its room is held; {what}{refused}")
            barred = self._barred_until.get(gang.namespace, -math.inf)
            if now < (until := max(barred, track.record.not_before)):
                self._agenda.wake(gang, until)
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
        """The turn of a gang of stand-ins has come. The hold is the job's, since its pods may make another gang."""
        tracks, now = self._tracks_of(pod for pod in gang.roster.pending.values() if pod.stand_in), self._agenda.now()
        exits = (overdue_at(pod) for one in tracks for pod in self._job_pods.of(one.workload.uid) if pod.terminating)
        ends = max([now, *exits]) + (_UNPROVEN_HOLD if demand.unproven else self._settings.timing.resumption)
        for track in tracks:
            track.turn_began = now
            track.turn_ends = ends = track.turn_ends if now < track.turn_ends else ends
        seats, holder = tuple(demand.request.seats(nodes)), self._entitlements.claimant(gang, demand)
        self._ledger.release_all(gang.id)
        hold = Hold(gang.id, HoldKind.RESUMPTION, seats, demand.queue, ends, holder)
        self._kept_room.keep(tracks[0].workload.key, gang.name, hold)
        self._outbox.decided("resuming", gang, pods=len(seats))
        self._touch(track.workload.key for track in tracks)
        self._agenda.touch(gang)
