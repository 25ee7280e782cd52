"""Keeps each member's condition in step with its gang, and writes only what has changed."""

import math
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import Verdict, judge_gang, sentence
from scheduler.engine.autoscaling.provisioning import Provisioning
from scheduler.engine.binding.direct import Direct
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.snapshots import Snapshots
from scheduler.gangs.gang import Gang
from scheduler.gangs.life import DEGRADED
from scheduler.gangs.states import PublicState, State
from scheduler.model.actions import PLACED, UNSCHEDULABLE, Fault, Lane, Report
from scheduler.model.cancellation import Cancelled
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.text import counted
from scheduler.placement.compromises import compromises, seats_of_running
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import VACANCIES, ReservationKind
from scheduler.queues.line import Line

_FIRST_REPORT_AFTER = 1.5
"""Most gangs start within this time, and cost no report at all."""
_PAUSE = 0.5
_VERDICTS_AT_ONCE, _GANGS_AT_ONCE = 8, 1000
_AFTER_FAILURE = 600.0
_BETWEEN_REORDERINGS = 60.0
"""Past use changes the order between queues, and so the positions, with no event."""


class Message(NamedTuple):
    reason: str
    text: str


class _Batch(NamedTuple):
    """Gangs to word on one snapshot: those of one class, or those whose reasons are known already."""

    gangs: list[Gang]
    known: dict[str, Reason]


@dataclass(eq=False)
class Reporter:
    _interval: float | None
    """None turns the reports off."""
    _ledger: Ledger
    _line: Line
    _ownership: Ownership
    _direct: Direct
    _quota_check: QuotaCheck
    _provisioning: Provisioning
    _snapshots: Snapshots
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _due: dict[Gang, float] = field(default_factory=dict, init=False)
    _last: dict[Gang, tuple[float, Hashable]] = field(default_factory=dict, init=False)
    _sent: dict[str, tuple[Message, str]] = field(default_factory=dict, init=False)
    _still_waiting: dict[str, Pod] = field(default_factory=dict, init=False)
    """Lone pods that run, while their condition says that they wait."""
    _confined: set[Gang] = field(default_factory=set, init=False)
    """Running gangs with a required level, which a relabelled node can split."""
    _earliest: float = field(default=math.inf, init=False)
    _not_before: float = field(default=-math.inf, init=False)
    _swept: tuple[int | None, object] = field(default=(None, None), init=False)
    _sweep_again_at: float = field(default=math.inf, init=False)

    @property
    def next_due(self) -> float:
        if self._interval is None or self._workers.requesters_in(Lane.REPORT):
            return math.inf
        changed = self._swept[0] != self._ledger.version and (self._confined or self._line)
        return max(-math.inf if changed else min(self._earliest, self._sweep_again_at), self._not_before)

    def touch(self, gang: Gang) -> None:
        """A change of state is reported promptly; changing numbers no more often than the interval."""
        if self._interval is None:
            return
        due = self._work_queue.now() + _FIRST_REPORT_AFTER
        if gang in self._last and self._last[gang][1] == self._headline(gang):
            due = max(due, self._last[gang][0] + self._interval)
        self._due[gang] = min(due, self._due.get(gang, math.inf))
        self._earliest = min(self._earliest, due)
        if gang.roster.record and gang.roster.confined:
            self._confined.add(gang)

    def _headline(self, gang: Gang) -> Hashable:
        summary = self._snapshots.summary(gang)
        return (
            gang.public_state,
            bool(gang.roster.pending),
            (blocked := (summary and summary.blocked) or gang.blocked) and blocked.cause,
            bool(self._ledger.reservations.of(gang.id, *VACANCIES)),
            bool(summary and summary.progress_note),
            bool(summary and summary.spares_note),
            gang.setbacks.count,
        )

    def forget(self, gang: Gang) -> None:
        self._due.pop(gang, None)
        self._last.pop(gang, None)
        self._confined.discard(gang)

    def lone_pod_changed(self, pod: Pod) -> None:
        """One that was told to wait, by any process, is not left saying so once it runs. A borrower says what it is."""
        if pod.live and (pod.reported[0] != PLACED if pod.reported else pod.lenders):
            self._still_waiting[pod.uid], self._earliest = pod, -math.inf
        else:
            self._still_waiting.pop(pod.uid, None)

    def forget_pod(self, uid: str) -> None:
        self._sent.pop(uid, None)
        self._still_waiting.pop(uid, None)

    def leadership_changed(self) -> None:
        """What was asked for may never be written."""
        self._workers.cancel(Lane.REPORT)
        self._sent.clear()
        self._earliest = -math.inf

    def run(self) -> None:
        now = self._work_queue.now()
        if now < self.next_due:
            return
        self._not_before = now + _PAUSE
        self._sweep()
        for pod in self._still_waiting.values():
            if self._ownership.covers_pod(pod) or pod.uid in self._sent:
                self._send(pod.namespace, [pod], Message(PLACED, "; ".join([f"placed on {pod.node}", *_risks([pod])])))
        known, classes = _Batch([], {}), dict[Hashable, _Batch]()
        due = sorted((gang for gang, when in self._due.items() if when <= now), key=self._due.__getitem__)
        for gang in due[:_GANGS_AT_ONCE]:
            if not self._members_still_coming(gang) and self._sort_into(gang, known, classes):
                del self._due[gang]
                self._last[gang] = now, self._headline(gang)
                if gang.roster.live:
                    self._report_running(gang)
        self._earliest = min(self._due.values(), default=math.inf)
        if batches := deque(batch for batch in (known, *classes.values()) if batch.gangs):
            self._word_next(self._snapshots.take(), batches)

    def _sweep(self) -> None:
        """Any change can alter why a gang waits, and a change of the network whether one is split."""
        now = self._work_queue.now()
        if self._swept[0] != self._ledger.version or now >= self._sweep_again_at:
            fabric = self._ledger.fleet.fabric if self._confined else None
            for gang in [*self._line, *(self._confined if fabric is not self._swept[1] else ())]:
                if gang not in self._due:
                    self.touch(gang)
            self._swept, self._sweep_again_at = (self._ledger.version, fabric), math.inf
        if self._sweep_again_at == math.inf and self._line.spans_queues:
            self._sweep_again_at = now + _BETWEEN_REORDERINGS

    def _members_still_coming(self, gang: Gang) -> bool:
        if gang.arrivals is None or self._interval is None:
            return False
        (first, latest), now = gang.arrivals, self._work_queue.now()
        if coming := now < latest + _FIRST_REPORT_AFTER and now < first + self._interval:
            self._due[gang] = latest + _FIRST_REPORT_AFTER
        return coming

    def _sort_into(self, gang: Gang, known: _Batch, classes: dict[Hashable, _Batch]) -> bool:
        """False for a gang that must wait for the next round, since each verdict costs several plans."""
        if gang.attempt or not gang.roster.pending or self._snapshots.summary(gang) is None:
            return True
        if gang not in self._line:
            if gang.blocked:
                known.gangs.append(gang)
                known.known[gang.id] = gang.blocked
        elif rejection := self._quota_check.rejection(gang, gang.minimal_demand):
            known.gangs.append(gang)
            known.known[gang.id] = rejection.reason
        elif (key := self._line.class_of(gang)) in classes or len(classes) < _VERDICTS_AT_ONCE:
            classes.setdefault(key, _Batch([], {})).gangs.append(gang)
        else:
            return False
        return True

    def _word_next(self, snapshot: Snapshot, batches: deque[_Batch]) -> None:
        batch = batches[0]
        word = partial(_word, snapshot, [gang.id for gang in batch.gangs], batch.known)
        self._workers.start(Lane.REPORT, batch.gangs[0], word, partial(self._worded, snapshot, batches))

    def _worded(self, snapshot: Snapshot, batches: deque[_Batch], messages: dict[str, Message] | Exception) -> None:
        gangs, now = batches.popleft().gangs, self._work_queue.now()
        if isinstance(messages, Exception):
            messages = self._failed(gangs, messages)
        for gang in gangs:
            was, summary = snapshot.gangs[gang.id], self._snapshots.summary(gang)
            unchanged = summary and summary.demand is was.demand and summary.blocked == was.blocked
            if gang.id in messages and unchanged and not gang.attempt:
                self._send(
                    gang.namespace, gang.roster.pending.values(), messages[gang.id], self._provisioning.hides(gang)
                )
            elif summary and not unchanged:
                self._last.pop(gang, None)
                self.touch(gang)
        self._not_before = now + _PAUSE
        if batches:
            self._word_next(snapshot, batches)

    def _failed(self, gangs: list[Gang], error: Exception) -> dict[str, Message]:
        """The next try is put off, so that these do not keep the others' reports waiting."""
        why = "working out why took too long"
        if not isinstance(error, Cancelled):
            why = "Berth failed to work out why; its log has the details"
            self._outbox.add(Fault(gangs[0].full_name, error))
        for gang in gangs:
            if gang in self._last:
                self._last[gang] = self._work_queue.now() + _AFTER_FAILURE, self._last[gang][1]
                self._due.pop(gang, None)
        return {gang.id: Message(Cause.GAVE_UP.condition, f"{gang.name} waits, and {why}") for gang in gangs}

    def _report_running(self, gang: Gang) -> None:
        roster, terms = gang.roster, gang.roster.terms
        pods: Iterable[Pod] = roster.live.values()
        if gang.state is State.RUNNING and roster.on_leaving_node:
            message = Message("NodeLeaving", f"gang {gang.name} is degraded: {roster.failures}")
        elif gang.public_state is PublicState.DEGRADED:
            text = f"gang {gang.name} has {len(roster.live):,} of {counted(terms.minimum or 0, 'member')}"
            text += f"; {roster.failures}" if roster.on_failed_node else ""
            kept = self._ledger.reservations.of(gang.id, ReservationKind.REPLACEMENT)
            room = "there is no room for the rest yet" if gang.demands else "room is held for the rest"
            message = Message("MemberLost", f"{text}; {room}") if kept else Message(DEGRADED, text)
        elif split := roster.split(self._ledger.fleet):
            message = Message("Split", f"gang {gang.name} runs on, but {split}")
        else:
            notes = [*terms.notes, *_risks(pods), *compromises(self._ledger.fleet, seats_of_running(pods))]
            notes += [summary.spares_note] if (summary := self._snapshots.summary(gang)) and summary.spares_note else []
            message = Message(PLACED, "; ".join([f"gang {gang.name} is placed", *notes]))
            pods = [pod for pod in pods if notes or pod.reported or pod.uid in self._sent]
        self._send(gang.namespace, pods, message)

    def _send(self, namespace: str, pods: Iterable[Pod], message: Message, hidden: bool = False) -> None:
        """Pods that are `hidden` are not to look unschedulable to an autoscaler."""
        message = message._replace(text=self._outbox.as_shown_in(namespace, message.text))
        for pod in pods:
            unscheduled, shown = "", pod.reported
            if self._direct.binds(pod) and pod.pending and not pod.gates:
                unscheduled = message.reason if hidden else UNSCHEDULABLE
                shown = shown if bool(pod.refusal) != hidden else None
            if self._sent.get(pod.uid, (shown, unscheduled)) != (message, unscheduled):
                self._sent[pod.uid] = message, unscheduled
                self._outbox.add(Report(pod, *message, unscheduled))
            if pod.placeholder:  # One Event on the job speaks for them all.
                return


def _risks(pods: Iterable[Pod]) -> list[str]:
    borrows = any(pod.lenders for pod in pods)
    return ["it borrows reserved nodes, and is suspended if the job that they are for needs them"] if borrows else []


def _word(snapshot: Snapshot, ids: list[str], known: dict[str, Reason]) -> dict[str, Message]:
    gangs = [snapshot.gangs[gang_id] for gang_id in ids]
    first = min(gangs, key=lambda gang: snapshot.positions.of.get(gang.id, math.inf))
    shared = None if known else judge_gang(snapshot, first, "in place")
    messages = {}
    for gang in gangs:
        # The first of a class would take the room that a remedy made.
        verdict = shared if shared and gang is first else Verdict(reason=shared.reason if shared else known[gang.id])
        if verdict.reason:
            subject = "" if gang.solo else f"gang {gang.name}: "
            text = subject + sentence(gang, verdict, snapshot.positions.of.get(gang.id))
            messages[gang.id] = Message(verdict.reason.cause.condition, text)
    return messages
