"""`berth report`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from scheduler.cli import terminal
from scheduler.cli.options import Source
from scheduler.cli.sources import load_kernels
from scheduler.client.archived import every_page
from scheduler.client.asking import Asker, checked
from scheduler.client.remote import Remote
from scheduler.model.history import MOST_JOBS
from scheduler.model.settings import Settings
from scheduler.model.text import counted, roughly
from scheduler.queries.blocks import Block, Line, Table
from scheduler.queries.gpu_hours import cells, known_columns
from scheduler.queries.models import QuotaAnswer, QuotaQuery
from scheduler.queries.past_jobs import HistoryQuery
from scheduler.runtime.config import checked_settings
from scheduler.sim.recorded import seconds_of
from scheduler.sim.report import Period, Report, compare
from scheduler.sim.report_page import as_html
from topology.errors import InputError

_MADE_UP = "these jobs, and the scheduler that placed them, are made up; `berth record` keeps your own"


def run_report(
    asker: Asker, source: Source, since: str, until: str, saves: bool, html: Path | None, as_json: bool
) -> None:
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise InputError("--html takes a .html file in a folder that exists")
    settings, notes = checked_settings(source.config), [_MADE_UP] * source.demo
    if isinstance(asker, Remote) and not source.config and (queues := _queues_of(asker)):
        settings = checked(Settings, queues=queues)
        notes.append("the replay has that Berth's guarantees, limits and weights; for the rest, give --config")
    load_kernels()
    with terminal.progress() as bars:

        def progress(jobs: int) -> Callable[[], None]:
            return partial(bars.advance, bars.add_task("Replaying", total=jobs))

        bars.add_task("Reading the history", total=None)
        report = compare(_period(asker, since, until, notes), settings, saves, progress)
    if html:
        try:
            html.write_text(as_html(report), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {html}: {error.strerror}") from error
    if as_json:
        return print(report.model_dump_json(indent=2))
    return terminal.show(_blocks(report))


def _queues_of(berth: Remote) -> dict[str, object]:
    answer = berth.ask("Quota", QuotaQuery())
    assert isinstance(answer, QuotaAnswer)
    queues = {
        one.name: one.model_dump(include={"parent", "guaranteed", "limit", "weight"}) | {"namespaces": ["*"]}
        for one in answer.queues
    }
    return dict(queues) if any(one.guaranteed or one.limit for one in answer.queues) or len(queues) > 1 else {}


def _period(asker: Asker, since: str, until: str, notes: list[str]) -> Period:
    question = checked(HistoryQuery, since=since, until=until, limit=MOST_JOBS)
    pages = list(every_page(asker, question))
    first, fleet = pages[0], next(every_page(asker, question.model_copy(update={"nodes": True})))
    newest = next(every_page(asker, HistoryQuery(limit=1)))
    began = max(seconds_of(first.since), seconds_of(first.recorded_since))
    jobs = [job for page in pages for job in page.jobs]
    now = seconds_of(newest.until if until else first.until)
    return Period(jobs, fleet.nodes, began, seconds_of(first.until), now, [*notes, *first.warnings])


def _blocks(report: Report) -> Iterator[Block]:
    sides = report.happened, report.berth
    scope = f"{counted(report.jobs, 'job')} on {counted(report.gpus, 'GPU')}, from {report.since} to {report.until}"
    yield Line(f"{scope}, placed by {', '.join(report.schedulers)}.")
    yield Line(report.verdict, "strong")
    yield Table(
        ["Measure", "What happened", "Berth's replay"],
        [
            ("Mean delay", *(roughly(side.delay_seconds.mean) for side in sides)),
            ("Delay by GPU", *(roughly(side.delay_seconds.by_gpu) for side in sides)),
            ("Longest delay", *(roughly(side.delay_seconds.longest) for side in sides)),
            ("Allocation, waste included", *(f"{side.allocation:.1%}" for side in sides)),
            (f"Spread gangs, of {report.gangs:,}", *(side.spread_gangs for side in sides)),
            ("GPU-hours held by jobs started in part", *(f"{side.partial_gpu_hours:,.1f}" for side in sides)),
            ("GPU-hours of work lost", *(f"{side.lost_gpu_hours:,.1f}" for side in sides)),
        ],
    )
    for heading, groups in (("Size", report.by_size), ("Team", report.by_team)):
        yield Table(
            [heading, "Jobs", "Mean delay", "With Berth", "Longest", "With Berth"],
            [
                (
                    one.name,
                    one.jobs,
                    *map(roughly, (one.happened.mean, one.berth.mean, one.happened.longest, one.berth.longest)),
                )
                for one in groups
            ],
        )
    if columns := known_columns([report.use]):
        rows = [(one.name, f"{one.gpu_hours:,.1f}", *cells(one, columns)) for one in (*report.use_by_team, report.use)]
        yield Table(["Team", "GPU-hours", *columns.values()], rows)
    if report.worse:
        yield Line("Berth would have done worse in:", "bad")
        yield from (Line(f"  - {text}") for text in report.worse)
    yield Line("The replay assumes:", "faint")
    yield from (Line(f"  - {text}", "faint") for text in report.assumptions)
    yield from (Line(warning, "warning") for warning in report.warnings)
