"""One job's runs and waits, as its pods come and go.

Runs follow from the pods' watch alone, which has one order. What other watches say is kept with its time, and is
matched to a run or a wait only as the job is written, so that it does not matter which watch was ahead.
"""

import math
import sys
from bisect import insort
from collections import Counter
from collections.abc import Mapping
from itertools import chain, pairwise

from msgspec.structs import replace

from scheduler.model.gpu_use import Holder
from scheduler.model.history import FOREVER, Holding, PastJob, Run, Stop, Stored, Wait, by_day
from scheduler.model.reasons import Cause
from scheduler.model.utilisation import UNUSED, Utilisation, summed
from scheduler.recorder.sightings import DELETED, FAILED, SUCCEEDED, End, Reason
from topology.schemes import NVLINK

NOT_READY = frozenset(
    {Cause.ON_HOLD, Cause.DEPENDENCY, Cause.DEPENDENCY_FAILED, Cause.INVALID, Cause.WAITING_FOR_MEMBERS}
)
"""The causes for which no scheduler could have started it."""
_SKEW = 2
"""The API server gives times in whole seconds, and a scheduler has its own clock."""
_ONE_STOP = 120
"""Pods that are stopped alike within this long are one stop."""
_MOST_REASONS, _MOST_STOPS = 200, 100


class Member(Stored):
    job: int
    gpus: float
    run: int | None = None
    model: str = ""
    bound: float = 0
    stopping: bool = False
    ended: bool = False
    stop_noted: bool = False
    deleted: float | None = None
    holder: Holder | None = None
    """While it runs."""


class OpenRun(Stored):
    run: Run
    last_bound: float
    present: int = 0
    working: int = 0
    """Of those present, the pods that have not been told to stop."""
    working_gpus: float = 0
    last_end: End | None = None
    domains: dict[str, tuple[str, ...]] = {}


class JobLog(Stored):
    job: PastJob
    """Without what is worked out as it is written."""
    has_controller: bool = False
    """One that is watched, and so says when the job ends."""
    end: End | None = None
    model: str = ""
    is_gang: bool = False
    minimum: int = 0
    queue_is_stated: bool = False
    priority_is_stated: bool = False
    """Both by the scheduler that admitted it, which outranks its pods."""
    asked_gpus: float = 0
    asked_pods: int = 0
    pending: int = 0
    pending_gpus: float = 0
    runs: list[OpenRun] = []
    """The latest. Earlier ones are in the database, and no longer change."""
    waiting_since: float = 0
    """For the first that is here."""
    holdings: dict[str, Holding] = {}
    used: dict[int, dict[str, float]] = {}
    activity: dict[int, dict[str, Utilisation]] = {}
    """As `used`: GPU-seconds by day and model."""
    reasons: list[Reason] = []
    held: str = ""
    """The cause that its controller gave last."""
    stops: list[Stop] = []
    """Of the job as a whole. Those of single pods are in their runs."""
    last_stop: float = 0
    stopped_by: frozenset[str] = frozenset()
    """In the runs that are no longer here."""
    changed: float = 0
    """When a pod last came or went."""

    # Its pods.

    @property
    def running(self) -> OpenRun | None:
        return self.runs[-1] if self.runs and self.runs[-1].working else None

    @property
    def _pods_needed(self) -> float:
        return self.minimum or ((self.asked_pods or math.inf) if self.is_gang else 1)

    @property
    def in_part(self) -> bool:
        return bool(self.pending and self.running and self.running.working < self._pods_needed)

    def _advance(self, now: float) -> None:
        if self.in_part and self.running and now > self.changed:
            self.running.run.partial_seconds += now - self.changed
            self.running.run.partial_gpu_seconds += (now - self.changed) * self.running.working_gpus
        self.changed = max(self.changed, now)

    def _run_of(self, member: Member) -> OpenRun:
        return next(one for one in self.runs if one.run.number == member.run)

    def arrive(self, gpus: float, now: float) -> Member:
        self._advance(now)
        self.pending, self.pending_gpus = self.pending + 1, self.pending_gpus + gpus
        working, working_gpus = (self.running.working, self.running.working_gpus) if self.running else (0, 0)
        if self.pending + working > self.job.pods:
            self.job.pods, self.job.gpus = self.pending + working, self.pending_gpus + working_gpus
        return Member(self.job.id, gpus)

    def _stop_pending(self, member: Member) -> None:
        self.pending, self.pending_gpus = self.pending - 1, self.pending_gpus - member.gpus

    def bind(self, member: Member, node: str, domains: Mapping[str, str], model: str, gpus: float, now: float) -> None:
        self._advance(now)
        if not member.stopping:
            self._stop_pending(member)
        if (current := self.running) is None:
            number = self.runs[-1].run.number + 1 if self.runs else 1
            self.runs.append(current := OpenRun(Run(number, now), now))
            self.note(Reason(now))
        run = current.run
        member.run, member.model, member.gpus, member.bound, member.stopping = run.number, model, gpus, now, False
        current.present, current.working = current.present + 1, current.working + 1
        current.working_gpus, current.last_bound = current.working_gpus + gpus, max(current.last_bound, now)
        run.started, run.pods, run.gpus = (
            min(run.started, now),
            max(run.pods, current.working),
            max(run.gpus, current.working_gpus),
        )
        run.nodes.add(node)
        for at, level in enumerate(domains):  # A switch's name may repeat under another.
            above = [name for wider, name in list(domains.items())[at + 1 :] if wider != NVLINK]
            path, known = sys.intern("/".join([*above, domains[level]])), current.domains.get(level, ())
            current.domains[level] = known if path in known else (*known, path)
        self._hold(member, gpus)

    def _hold(self, member: Member, gpus: float) -> None:
        key = f"{member.run} {member.bound} {member.model}"
        holding = self.holdings.setdefault(key, Holding(member.run or 0, member.model, member.bound, 0))
        holding.gpus += gpus
        if holding.gpus < 1e-9:
            del self.holdings[key]

    def begin_stopping(self, member: Member, now: float) -> None:
        if member.stopping:
            return None
        self._advance(now)
        member.stopping, member.holder = True, None
        if member.run is None:
            return self._stop_pending(member)
        current = self._run_of(member)
        current.working, current.working_gpus = current.working - 1, current.working_gpus - member.gpus

    def end_member(self, member: Member, end: End) -> None:
        now = max(end.at, member.bound)
        self.begin_stopping(member, now)
        member.ended = True
        if member.run is None:
            return
        current = self._run_of(member)
        self._hold(member, -member.gpus)
        current.run.gpu_seconds += member.gpus * (now - member.bound)
        for day, seconds in by_day(member.bound, now):
            models = self.used.setdefault(day, {})
            models[member.model] = models.get(member.model, 0) + member.gpus * seconds
        before = current.last_end
        # One member's failure is why the rest end, unless it was replaced.
        failed = before and before.outcome == FAILED and before.at > current.last_bound - _SKEW
        current.last_end = End(max(now, before.at if before else 0), FAILED if failed else end.outcome)
        current.present -= 1
        if not current.present:
            current.run.ended = current.last_end.at

    def stop_member(self, member: Member, stop: Stop) -> None:
        member.stop_noted, stops = True, self._run_of(member).run.stops
        alike = (one for one in stops if (one.kind, one.why) == (stop.kind, stop.why))
        if not any(abs(one.at - stop.at) < _ONE_STOP for one in alike):
            stops.append(stop)
            del stops[:-_MOST_STOPS]

    def count_activity(self, model: str, cards: Utilisation, since: float, until: float) -> None:
        for day, seconds in by_day(since, until):
            models = self.activity.setdefault(day, {})
            models[model] = models.get(model, UNUSED).plus(cards, seconds)

    @property
    def use_by_day(self) -> dict[tuple[int, str], Utilisation]:
        """And by model."""
        allocated = (((day, model), Utilisation(one)) for day, own in self.used.items() for model, one in own.items())
        measured = (((day, model), one) for day, own in self.activity.items() for model, one in own.items())
        return summed(chain(allocated, measured))

    # What else is said of it.

    def note(self, reason: Reason) -> None:
        last = self.reasons[-1] if self.reasons else Reason(0)
        if last.cause == reason.cause and last.at <= reason.at:
            last.why = reason.why
        else:
            insort(self.reasons, replace(reason), key=lambda one: one.at)
            del self.reasons[:-_MOST_REASONS]

    def stop(self, stop: Stop) -> None:
        """Every later version of the object shows the same one."""
        if stop.at > self.last_stop:
            self.last_stop, self.stops = stop.at, [*self.stops[-_MOST_STOPS:], replace(stop)]

    @property
    def every_stop(self) -> list[Stop]:
        return [*self.stops, *(stop for one in self.runs for stop in one.run.stops)]

    # As it is written.

    @property
    def ending(self) -> End | None:
        """A job that has finished goes on for as long as its pods keep their GPUs."""
        if any(one.present for one in self.runs):
            return None
        last = self.runs[-1].last_end if self.runs else None
        if self.has_controller:
            return self.end and End(max(self.end.at, last.at if last else self.job.submitted), self.end.outcome)
        if self.pending:
            return None
        return End(max(self.changed, last.at), last.outcome) if last else End(self.changed, DELETED)

    def as_written(self) -> PastJob:
        runs, since, ending, stops = list[Run](), self.waiting_since, self.ending, self._stops_by_run()
        for one, own in zip(self.runs, stops, strict=True):
            runs.append(_as_written(one, own, self._wait(since, one.run.started)))
            since = FOREVER if one.run.ended is None else one.run.ended
        job = replace(self.job, runs=runs, holdings=list(self.holdings.values()))
        if self._waits_at_last(since):
            job.wait = self._wait(since, ending.at if ending else None)
        if ending:
            job.ended, job.outcome = ending.at, ending.outcome
            if not self.has_controller and runs and job.wait is None:
                job.outcome = runs[-1].outcome
        if not runs and self.asked_pods > job.pods:
            job.gpus, job.pods = self.asked_gpus, self.asked_pods
        elif whole := [run.gpus for run in runs if run.pods >= job.pods]:
            job.gpus = max(whole)  # What a slice comes to is known only on its node.
        job.gpu_seconds = dict(sum(map(Counter, self.used.values()), Counter[str]()))
        job.activity = summed(entry for own in self.activity.values() for entry in own.items())
        job.gang = job.pods > 1 and self._pods_needed > 1
        job.partial_since = self.changed if self.in_part else None
        return job

    def _waits_at_last(self, since: float) -> bool:
        """A controller takes a moment to say that its job has ended, and that is no wait."""
        if (ending := self.ending) is None:
            return since < FOREVER and (not self.runs or self.pending > 0 or self.cause != "")
        return ending.outcome != SUCCEEDED and (not self.runs or bool(self._wait(since, ending.at).cause))

    @property
    def cause(self) -> str:
        return self.reasons[-1].cause if self.reasons else ""

    def _stops_by_run(self) -> list[list[Stop]]:
        found: list[list[Stop]] = [[] for _ in self.runs]
        for stop in self.stops:
            during = [
                own
                for one, own in zip(self.runs, found, strict=True)
                if one.run.started - _SKEW <= stop.at <= (one.run.ended or FOREVER) + _SKEW
            ]
            if during:
                min(during, key=len).append(stop)
        return found

    def _wait(self, since: float, until: float | None) -> Wait:
        wait = Wait(since if until is None else min(since, until), until)
        seconds, whys = dict[str, float](), dict[str, str]()
        for reason, following in pairwise([*self.reasons, Reason(FOREVER)]):
            begins, ends = max(reason.at, wait.since), min(following.at, until or FOREVER)
            if reason.cause and (ends > begins or ends == begins == reason.at):
                seconds[reason.cause], whys[reason.cause] = seconds.get(reason.cause, 0) + ends - begins, reason.why
                wait.held_seconds += ends - begins if reason.cause in NOT_READY and ends < FOREVER else 0
        if seconds:
            wait.cause = max(seconds, key=seconds.__getitem__)
            wait.why = whys[wait.cause]
        return wait

    def settle(self, before: float) -> bool:
        """Forgets the runs that ended before then, which must have been written. Says whether there were any."""
        count = len(self.runs)
        while len(self.runs) > 1 and (ended := self.runs[0].run.ended) is not None and ended < before:
            taken = self._stops_by_run()[0]
            self.waiting_since, self.stops = ended, [stop for stop in self.stops if stop not in taken]
            self.stopped_by |= {stop.by for stop in (*taken, *self.runs.pop(0).run.stops)}
        return len(self.runs) < count


def _as_written(one: OpenRun, of_the_job: list[Stop], wait: Wait) -> Run:
    # An eviction that a suspension then follows is one stop.
    own = [stop for stop in one.run.stops if not any(_is_same(stop, other) for other in of_the_job)]
    stops = sorted([*of_the_job, *own], key=lambda stop: stop.at)
    spans = {level: len(names) for level, names in reversed(one.domains.items())} | {"node": len(one.run.nodes)}
    run = replace(one.run, wait=wait, stops=stops, spans=spans)
    if run.ended is not None and one.last_end:
        run.outcome = one.last_end.outcome
        final = [stop for stop in stops if stop.at >= one.last_bound - _SKEW]
        if final and run.outcome != SUCCEEDED:
            run.ended_by = next((stop for stop in final if stop in of_the_job), final[0])
            run.outcome = run.ended_by.kind
    return run


def _is_same(stop: Stop, other: Stop) -> bool:
    return stop.kind == other.kind and abs(stop.at - other.at) < _ONE_STOP
