"""The use of GPUs, for people."""

from collections.abc import Iterator, Sequence

from scheduler.model.text import counted, roughly
from scheduler.queries import models
from scheduler.queries.blocks import Block, Line, Table, first_of
from scheduler.queries.gpu_hours import cells, known_columns, sentence

_USE_HEADINGS = ("Model", "Allocated", "Measured", "Busy", "Idle")
_WHEN_IDLE = {"report": "is only listed", "yield": "gives way", "stop": "is stopped"}


def activity(job: models.QueuedJob | models.Explanation) -> str | None:
    if job.idle_seconds is not None:
        return f"idle for {roughly(job.idle_seconds)}"
    return None if job.activity is None else f"{job.activity:.0%} ({job.busy_gpus:,.1f} GPUs)"


def job_use(job: models.Explanation) -> Iterator[Block]:
    if job.idle_seconds is not None:
        yield Line(f"Its GPUs have been {activity(job)}.", "warning")
    elif job.activity is not None:
        yield Line(f"Its busiest GPU is {job.activity:.0%} busy, and all together do the work of {job.busy_gpus:,.1f}.")
    if job.advice:
        yield Line(f"It could do with less: {job.advice}.")


def _use_cells(use: models.ModelUse) -> tuple[str | None, ...]:
    known = (f"{amount:,.1f}" if use.measured else None for amount in (use.busy, use.idle))
    return use.model, f"{use.allocated:,.1f}", f"{use.measured:,.1f}", *known


def queue_use(queues: Sequence[models.QueueQuota]) -> Iterator[Block]:
    yield Table(["Queue", *_USE_HEADINGS], [(one.name, *_use_cells(use)) for one in queues for use in one.models])
    yield Table(
        ["Queue", "Budget (GPU-hours)", "Spent", "State", "Renews"],
        [
            (one.name, f"{own.gpu_hours:,g} a {own.period}", f"{own.spent_gpu_hours:,.1f}", own.state, own.renews)
            for one in queues
            if (own := one.budget)
        ],
    )


def idle_blocks(answer: models.IdleAnswer) -> Iterator[Block]:
    jobs, priced = answer.jobs, any(job.idle_cost is not None for job in answer.jobs)
    held = f"{counted(len(jobs), 'job')} with {counted(sum(job.gpus for job in jobs), 'GPU')}"
    yield Line(
        f"Idle for {roughly(answer.idle_after_seconds)} or more: {held if jobs else 'none that is measured'}.", "strong"
    )
    yield Table(
        ["Job", "Kind", "User", "Queue", "GPUs", "Idle for", *["Cost"] * priced, "Nodes", "It"],
        [
            (
                f"{job.namespace}/{job.name}",
                job.kind,
                job.user or None,
                job.queue,
                job.gpus,
                roughly(job.idle_seconds),
                *[None if job.idle_cost is None else f"{job.idle_cost:,.2f}"] * priced,
                first_of(job.nodes),
                _WHEN_IDLE[job.when_idle],
            )
            for job in jobs
        ],
    )
    yield Table(
        ["Could do with less", "User", "Queue", "GPUs", "Advice"],
        [
            (f"{job.namespace}/{job.name}", job.user or None, job.queue, job.gpus, job.advice)
            for job in answer.underused
        ],
    )
    yield Table(_USE_HEADINGS, list(map(_use_cells, answer.models)))


def usage_blocks(answer: models.UsageAnswer) -> Iterator[Block]:
    columns = known_columns(answer.rows)
    yield Table(
        [*(name.title() for name in answer.by), "GPU-hours", *columns.values()],
        [
            (*(getattr(row, name) for name in answer.by), f"{row.gpu_hours:,.1f}", *cells(row, columns))
            for row in answer.rows
        ],
    )
    until = answer.until and f", to the end of {answer.until}"
    yield Line(f"{answer.gpu_hours:,.1f} GPU-hours since {answer.since}{until} (UTC).{sentence(answer)}", "strong")
