"""What happened to jobs, from the recorder. It needs no cluster, and loads none of the engine."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from scheduler.model.history import FOREVER, MOST_JOBS, Found, HistoryAway, Past, PastJob, PastNode, Reading, Run, Wait
from scheduler.model.prices import about_unpriced
from scheduler.model.text import as_text, by_number, counted, roughly, timestamp
from scheduler.model.utilisation import Utilisation
from scheduler.queries import past_jobs
from scheduler.queries.failing_nodes import failing_nodes
from scheduler.queries.gpu_hours import figures
from scheduler.queries.periods import period
from scheduler.queries.sight import EVERYTHING, Forbidden, Sight
from topology.errors import InputError, NotFound

if TYPE_CHECKING:
    from scheduler.model.queues import QueueTree

NO_RECORDER = "no history is kept here; run `berth record`, and give --database or set history.database"
_BEHIND_SECONDS = 60


class Archive(NamedTuple):
    """History, as one caller may read it."""

    past: Past | None
    now: float
    tree: "QueueTree | None" = None
    sight: Sight = EVERYTHING
    prices: Mapping[str, float] = {}

    def read(self, reading: Reading) -> Found:
        if self.past is None:
            raise InputError(NO_RECORDER)
        try:
            return self.past.read(reading)
        except HistoryAway:
            if self.sight.namespaces is None:
                raise
            raise HistoryAway("the history cannot be read just now") from None  # The cause names hosts and users.

    def namespaces(self, asked: str) -> list[str] | None:
        """Those to read, for an answer that names jobs or users."""
        if asked:
            return [as_text(asked)]
        return None if self.sight.namespaces is None else sorted(self.sight.namespaces)

    def queues(self, asked: str) -> list[str] | None:
        """A queue that is another scheduler's, or has been removed, still has a past."""
        if not asked:
            return None
        return sorted(self.tree.within(asked)) if self.tree and asked in self.tree.accounts else [as_text(asked)]

    def caveats(self, found: Found) -> Iterator[str]:
        if self.now - found.heard > _BEHIND_SECONDS:
            yield f"the recorder has saved nothing since {timestamp(found.heard)}, so what came after is missing"
        if found.trouble:
            yield f"the recorder {found.trouble}" if self.sight.namespaces is None else "the recorder has trouble"
        if found.gaps:
            missed, latest = sum(gap.until - gap.since for gap in found.gaps), timestamp(found.gaps[-1].since)
            yield (
                f"the recorder missed {roughly(missed)} in {counted(len(found.gaps), 'gap')}, the latest from "
                f"{latest}; pods that were deleted then may be missing, or cut short"
            )


def history(archive: Archive, query: past_jobs.HistoryQuery) -> past_jobs.HistoryAnswer:
    if query.name and not query.namespace:
        raise InputError("give the job's namespace with its name")
    if (query.nodes or query.failing_nodes) and not archive.sight.nodes:
        raise Forbidden("you may not list nodes")
    if "/" in query.stopped_by:
        archive.sight.require(query.stopped_by.partition("/")[0])
    since, until = period(query.since or ("" if query.name else "7d"), query.until, archive.now)
    reading = Reading(
        "nodes" if query.nodes else "jobs",
        since,
        until,
        archive.namespaces(query.namespace),
        [as_text(query.name)] if query.name else None,
        archive.queues(query.queue),
        as_text(query.user),
        query.stopped,
        as_text(query.stopped_by),
        query.before,
        (MOST_JOBS if query.failing_nodes else query.limit) + 1,
    )
    found = archive.read(reading)
    if not found.jobs and query.name and query.model_fields_set <= {"namespace", "name", "limit"}:
        name, began = f"{query.namespace}/{query.name}", timestamp(found.began)
        raise NotFound(f"no GPU job {name} has been recorded; the history begins at {began}")
    jobs, warnings = [] if query.failing_nodes else found.jobs[: query.limit], list(archive.caveats(found))
    if query.failing_nodes and len(found.jobs) > MOST_JOBS:
        warnings.append(f"only the newest {MOST_JOBS:,} jobs were counted, from {timestamp(found.jobs[-1].submitted)}")
    recorded = [recorded_job(job, found.heard, archive.prices) for job in jobs]
    unpriced = about_unpriced((model for job in recorded for model in job.gpu_hours_by_model), archive.prices)
    return past_jobs.HistoryAnswer(
        jobs=recorded,
        since=timestamp(since),
        until=timestamp(min(until, found.heard)),
        recorded_since=timestamp(found.began),
        gaps=[past_jobs.RecordedGap(since=timestamp(gap.since), until=timestamp(gap.until)) for gap in found.gaps],
        next=jobs[-1].id if len(found.jobs) > len(jobs) > 0 else None,
        failing_nodes=failing_nodes(found.jobs, since, until) if query.failing_nodes else [],
        nodes=_recorded_nodes(found.nodes, max(since, found.began), min(until, found.heard)),
        age_seconds=round(max(archive.now - found.heard, 0), 1),
        not_checked=[],
        warnings=[*warnings, *unpriced],
    )


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def recorded_job(job: PastJob, heard: float, prices: Mapping[str, float]) -> past_jobs.RecordedJob:
    """What still runs is counted up to `heard`."""
    by_model, in_run = defaultdict(float, job.gpu_seconds), defaultdict[int, float](float)
    for holding in job.holdings:
        seconds = holding.gpus * max(heard - holding.since, 0)
        by_model[holding.model] += seconds
        in_run[holding.run] += seconds
    waits = (*(run.wait for run in job.runs), job.wait)
    return past_jobs.RecordedJob(
        namespace=job.namespace,
        name=job.name,
        user=job.user,
        queue=job.queue,
        gpus=round(job.gpus, 3),
        submitted=timestamp(job.submitted),
        ended=_time(job.ended),
        outcome=job.outcome or ("running" if job.holdings else "waiting"),
        **figures(
            [*((model, Utilisation(seconds)) for model, seconds in by_model.items()), *job.activity.items()], prices, 6
        ),
        runs=[_recorded_run(job, run, in_run[run.number], heard) for run in job.runs],
        waits=[_recorded_wait(wait, heard) for wait in waits if wait],
        kind=job.kind,
        scheduler=job.scheduler,
        priority=job.priority,
        pods=job.pods,
        gang=job.gang,
        gpu_hours_by_model={model: _hours(seconds) for model, seconds in sorted(by_model.items())},
    )


def _recorded_run(job: PastJob, run: Run, running_seconds: float, heard: float) -> past_jobs.RecordedRun:
    in_part = max(heard - job.partial_since, 0) if job.partial_since and run is job.runs[-1] else 0
    held = sum(holding.gpus for holding in job.holdings if holding.run == run.number)
    return past_jobs.RecordedRun(
        started=timestamp(run.started),
        ended=_time(run.ended),
        nodes=sorted(run.nodes, key=by_number),
        stopped_by=run.ended_by.by if run.ended_by else "",
        why=run.ended_by.why if run.ended_by else "",
        outcome=run.outcome,
        spans=run.spans,
        gpus=round(run.gpus, 3),
        pods=run.pods,
        gpu_hours=_hours(run.gpu_seconds + running_seconds),
        partial_seconds=round(run.partial_seconds + in_part),
        partial_gpu_hours=_hours(run.partial_gpu_seconds + in_part * held),
        stops=[
            past_jobs.RecordedStop(at=timestamp(stop.at), kind=stop.kind, stopped_by=stop.by, why=stop.why)
            for stop in run.stops
        ],
    )


def _recorded_wait(wait: Wait, heard: float) -> past_jobs.RecordedWait:
    return past_jobs.RecordedWait(
        started=timestamp(wait.since),
        ended=_time(wait.until),
        seconds=round(max((heard if wait.until is None else wait.until) - wait.since, 0)),
        cause=wait.cause,
        reason=wait.why,
        held_seconds=round(wait.held_seconds),
    )


def _recorded_nodes(stretches: list[PastNode], since: float, until: float) -> list[past_jobs.RecordedNode]:
    seconds = defaultdict[str, float](float)
    for one in stretches:
        seconds[one.name] += max(min(one.until or FOREVER, until) - max(one.since, since), 0)
    return [
        past_jobs.RecordedNode(
            name=name, model=one.model, gpus=one.gpus, domains=one.domains, seconds=round(seconds[name])
        )
        for name, one in sorted({one.name: one for one in stretches}.items())
    ]
