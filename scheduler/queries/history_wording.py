"""History, for people."""

from collections.abc import Collection, Iterator
from itertools import zip_longest

from scheduler.model.text import counted, listed, roughly
from scheduler.queries.blocks import Block, Line, Table, spans
from scheduler.queries.gpu_hours import cells, known_columns, sentence
from scheduler.queries.past_jobs import HistoryAnswer, RecordedJob, RecordedRun, RecordedStop


def _moment(time: str | None) -> str | None:
    return time and time.replace("T", " ").removesuffix("Z")


def _stopped(stop: RecordedStop) -> str:
    who = (
        stop.stopped_by and f" {'for' if '/' in stop.stopped_by or ' ' in stop.stopped_by else 'by'} {stop.stopped_by}"
    )
    return f"{stop.kind}{who}"


def story(job: RecordedJob) -> Iterator[Block]:
    """Everything that happened to one job."""
    models = ", ".join(f"{hours:,.2f} on {model}" for model, hours in job.gpu_hours_by_model.items())
    whose = f"{job.user and f'by {job.user} '}in queue {job.queue}"
    yield Line(f"{job.kind} {job.namespace}/{job.name}, {job.gpus:,g} GPUs, {whose}: {job.outcome}", "strong")
    events: list[tuple[str | None, str, str]] = [(_moment(job.submitted), "submitted", "")]
    for wait, run in zip_longest(job.waits, job.runs):
        if wait and (wait.seconds or wait.cause):
            why = wait.cause and f"{wait.cause}: {wait.reason}"
            events.append(
                (_moment(wait.started), f"{'waited' if wait.ended else 'waiting'} {roughly(wait.seconds)}", why)
            )
        events += _events_of(run) if run else ()
    if job.ended:
        events.append((_moment(job.ended), f"ended ({job.outcome})", ""))
    yield Table(["When (UTC)", "What", "Details"], events)
    if models:
        yield Line(f"GPU-hours: {models}.{sentence(job)}")


def _events_of(run: RecordedRun) -> Iterator[tuple[str | None, str, str]]:
    in_part = f"; only in part for {roughly(run.partial_seconds)}" if run.partial_seconds > 1 else ""
    yield _moment(run.started), "started", f"on {listed(run.nodes)}; spans {spans(run.spans)}{in_part}"
    yield from ((_moment(stop.at), _stopped(stop), stop.why) for stop in run.stops)
    if run.ended:
        yield _moment(run.ended), "left its nodes", run.outcome


def failing_nodes_blocks(answer: HistoryAnswer) -> Iterator[Block]:
    yield Table(
        ["Node", "Failed runs", "Elsewhere", "Last (UTC)", "Jobs"],
        [
            (
                one.name,
                f"{one.failed:,} of {one.runs:,}",
                f"{one.share_elsewhere:.0%}",
                _moment(one.last_failed),
                listed(one.jobs),
            )
            for one in answer.failing_nodes
        ],
    )
    found = counted(len(answer.failing_nodes), "node")
    advice = " `berth drain NODE --apply` takes one out of service." if answer.failing_nodes else ""
    yield Line(
        f"From {answer.since} to {answer.until}, jobs failed on {found} more often than chance explains.{advice}"
    )


def history_blocks(answer: HistoryAnswer) -> Iterator[Block]:
    jobs = answer.jobs
    if answer.failing_nodes:
        yield from failing_nodes_blocks(answer)
    elif len({(job.namespace, job.name) for job in jobs}) == 1:
        for job in reversed(jobs):
            yield from story(job)
    else:
        columns = known_columns(jobs)
        headings = [
            "Job",
            "User",
            "Queue",
            "GPUs",
            "Submitted (UTC)",
            "Waited",
            "Runs",
            "GPU-hours",
            *columns.values(),
            "Outcome",
            "Stops",
        ]
        yield Table(headings, [_row(job, columns) for job in jobs])
        hours = sum(job.gpu_hours for job in jobs)
        yield Line(
            f"{counted(len(jobs), 'job')} from {answer.since} to {answer.until}, with {hours:,.1f} GPU-hours in all."
        )
    if answer.next:
        yield Line(f"There are older ones: narrow the question, or go on with --before {answer.next}.", "faint")


def _row(job: RecordedJob, columns: Collection[str]) -> tuple[object, ...]:
    return (
        f"{job.namespace}/{job.name}",
        job.user or None,
        job.queue,
        f"{job.gpus:,g}",
        _moment(job.submitted),
        roughly(sum(wait.seconds for wait in job.waits)),
        len(job.runs),
        f"{job.gpu_hours:,.1f}",
        *cells(job, columns),
        job.outcome,
        "; ".join(dict.fromkeys(_stopped(stop) for run in job.runs for stop in run.stops)) or None,
    )
