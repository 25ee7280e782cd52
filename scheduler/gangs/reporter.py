"""Keeps each member's condition in step with its gang, and writes only what has changed."""

import math
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from scheduler.gangs.context import Context
from scheduler.gangs.gang import Gang, State
from scheduler.gangs.life import DEGRADED
from scheduler.gangs.line import Line
from scheduler.gangs.reasons import Verdict, judge_gang, places_in_line, sentence
from scheduler.gangs.snapshot import Snapshot
from scheduler.model.actions import Report, Work
from scheduler.model.pod import Pod
from scheduler.model.text import counted
from scheduler.placement.holds import HoldKind

PLACED = "Placed"
_SETTLE = 1.5
"""Most gangs start within this time, and cost no report at all."""
_VERDICTS_AT_ONCE = 8
_PAUSE = 0.5

Message = tuple[str, str]


class Reporter:
    def __init__(self, context: Context, line: Line, snapshot: Callable[[], Snapshot]) -> None:
        self._context, self._line, self._snapshot = context, line, snapshot
        self._due: dict[Gang, float] = {}
        self._last: dict[Gang, tuple[float, Hashable]] = {}
        self._sent: dict[str, Message] = {}
        self._earliest, self._not_before, self._swept_version = math.inf, 0.0, -1
        self._working = False

    @property
    def next_due(self) -> float:
        if self._working:
            return math.inf
        stale = self._swept_version != self._context.ledger.version and any(True for _ in self._line)
        return max(0 if stale else self._earliest, self._not_before)

    def touch(self, gang: Gang) -> None:
        """A change of state is reported promptly; changing numbers no more often than the interval."""
        when, state = self._last.get(gang, (-math.inf, None))
        due = self._context.clock() + _SETTLE
        if state == self._headline(gang):
            due = max(due, when + self._context.timing.report_interval)
        self._due[gang] = min(due, self._due.get(gang, math.inf))
        self._earliest = min(self._earliest, due)

    @staticmethod
    def _headline(gang: Gang) -> Hashable:
        return (
            gang.state,
            bool(gang.pending),
            gang.blocked and gang.blocked.cause,
            bool(gang.vacancies),
            bool(gang.outlook),
            gang.setbacks.count,
        )

    def forget(self, gang: Gang) -> None:
        self._due.pop(gang, None)
        self._last.pop(gang, None)

    def forget_pod(self, pod: Pod, placed: bool) -> None:
        """A lone pod that was told to wait is not left saying so."""
        if (self._sent.pop(pod.uid, None) or pod.reported) and placed:
            self._context.outbox.append(Report(pod, PLACED, f"placed on {pod.node}"))

    def reset(self) -> None:
        self._sent.clear()

    def run(self) -> None:
        context, now = self._context, self._context.clock()
        if now < self.next_due:
            return
        self._not_before = now + _PAUSE
        if self._swept_version != context.ledger.version:
            self._swept_version = context.ledger.version
            for gang in self._line:
                if gang not in self._due:
                    self.touch(gang)
        waiting: list[Gang] = []
        for gang in sorted((gang for gang, due in self._due.items() if due <= now), key=self._due.__getitem__):
            if gang.joined and gang.joined[1] + _SETTLE > now and gang.joined[0] + context.timing.report_interval > now:
                self._due[gang] = gang.joined[1] + _SETTLE  # Its members are still coming.
                continue
            del self._due[gang]
            self._last[gang] = now, self._headline(gang)
            if gang.live:
                self._report_live(gang)
            if gang.pending and not gang.attempt:
                waiting.append(gang)
        self._earliest = min(self._due.values(), default=math.inf)
        if waiting:
            self._working = True
            objections = {gang.id: self._line.objection(gang, gang.demands[-1]) for gang in waiting if gang.demands}
            verdicts = {id: Verdict(reason=reason) for id, reason in objections.items() if reason}
            work = partial(_explain, self._snapshot(), [gang.id for gang in waiting], verdicts)
            context.outbox.append(Work(work, partial(self._finish, waiting)))

    def _finish(self, gangs: list[Gang], messages: dict[str, Message | None] | None) -> None:
        self._working, self._not_before = False, self._context.clock() + _PAUSE
        for gang in gangs:
            if messages is None or gang.id not in self._context.cache.gangs or not self._context.active:
                continue
            if gang.id not in messages:
                self._due[gang] = self._earliest = 0
            elif (message := messages[gang.id]) and not gang.attempt:
                self._send(gang.pending.values(), message)

    def _report_live(self, gang: Gang) -> None:
        terms, minimum = gang.terms, gang.terms.minimum or 0
        confined = [pod.node for pod in gang.live.values() if gang.declarations[pod.uid].terms.required]
        pods: Iterable[Pod] = gang.live.values()
        if gang.state is State.DEGRADED:
            kept = any(vacancy.kind is HoldKind.REPLACEMENT for vacancy in gang.vacancies.values())
            text = f"gang {gang.name} has {len(gang.live):,} of {counted(minimum, 'member')}"
            message = ("MemberLost", f"{text}; room is held for the rest") if kept else (DEGRADED, text)
        elif split := self._context.ledger.fleet.split(confined, terms.required):
            message = "Split", f"gang {gang.name} runs on, but {split}"
        else:
            message = PLACED, "; ".join([f"gang {gang.name} is placed", *terms.notes])
            pods = [pod for pod in pods if terms.notes or pod.reported or pod.uid in self._sent]
        self._send(pods, message)

    def _send(self, pods: Iterable[Pod], message: Message) -> None:
        for pod in pods:
            if self._sent.get(pod.uid, pod.reported) != message:
                self._sent[pod.uid] = message
                self._context.outbox.append(Report(pod, *message))


def _explain(snapshot: Snapshot, ids: list[str], settled: dict[str, Verdict]) -> dict[str, Message | None]:
    """Gangs that ask alike share a verdict. Those past the batch are left out, and come first next time."""
    places = places_in_line(snapshot)
    verdicts: dict[Hashable, Verdict] = {}
    messages: dict[str, Message | None] = {}
    for gang in (snapshot.gangs[id] for id in ids):
        verdict = settled.get(gang.id)
        if verdict is None and gang.demand:
            key = gang.asks_like(snapshot)
            if key not in verdicts and len(verdicts) >= _VERDICTS_AT_ONCE:
                continue
            verdict = verdicts[key] = verdicts.get(key) or judge_gang(snapshot, gang, "in place")
        verdict = verdict or Verdict(reason=gang.blocked)
        subject = "" if gang.solo else f"gang {gang.name}: "
        reason = verdict.reason and verdict.reason.cause.condition
        messages[gang.id] = (reason, subject + sentence(gang, verdict, places.get(gang.id))) if reason else None
    return messages
