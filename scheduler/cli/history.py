"""Commands about the past."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scheduler.cli.collector import keeping_all
from scheduler.cli.options import (
    Config,
    Csv,
    Database,
    InQueue,
    Json,
    Kubeconfig,
    KubeContext,
    Namespace,
    Since,
    Source,
    Until,
    with_source,
)
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.client.asking import Asker
    from scheduler.model.history import Past
    from scheduler.model.settings import Settings

_DEFAULT_FILE = "berth-history.db"
_COLUMNS = ("namespace", "name", "kind", "user", "queue", "gpus", "submitted", "ended", "outcome", "gpu_hours")


def _past_for(source: Source, database: str | None, settings: "Settings") -> "Past | None":
    from scheduler.client.past import DemoPast, past_of

    if source.demo:
        return DemoPast()
    if not database and (past := past_of(settings)):
        return past
    if not (database or (Path(_DEFAULT_FILE).is_file() and not source.snapshots)):
        return None
    from scheduler.history.reader import Reader

    return Reader(database or _DEFAULT_FILE)


def _check_one_source(source: Source, database: str | None) -> None:
    if database and (source.server or source.demo):
        raise InputError("give only one of --database, --server and --demo")


def archive_of(source: Source, database: str | None) -> "Asker | None":
    """Whatever knows the past without reading a cluster."""
    from scheduler.client.archived import Archived

    _check_one_source(source, database)
    if database and not source.config:  # Loading the settings would take longer than the answer.
        from scheduler.history.reader import Reader

        return Archived(Reader(database))
    from scheduler.cli.sources import remote_of
    from scheduler.runtime.config import load_settings

    if not database and (remote := remote_of(source)):
        return remote
    settings = load_settings(source.config)
    past = _past_for(source, database, settings)
    return Archived(past, settings) if past else None


def asker_with_past(source: Source, database: str | None) -> "Asker":
    """For a question about the cluster as it is, to which history adds."""
    from scheduler.cli.sources import asker_of

    _check_one_source(source, database)
    asker = asker_of(source)
    if not source.url:
        from scheduler.client.local import Local

        if isinstance(asker, Local):
            asker.past = _past_for(source, database, asker.settings)
    return asker


def required_archive(source: Source, database: str | None) -> "Asker":
    if (asker := archive_of(source, database)) is None:
        raise InputError(
            f"there is no {_DEFAULT_FILE} here; run `berth record`, or give --database, --server or --demo"
        )
    return asker


@with_source
def history(
    source: Source,
    name: Annotated[str, typer.Argument(metavar="[NAMESPACE/NAME]", help="One job, in full.", show_default=False)] = "",
    since: Annotated[
        str, typer.Option(help="A span such as 12h or 4w, a date, or a time in UTC. Default: 7d, or all for one job.")
    ] = "",
    until: Until = "",
    queue: InQueue = None,
    namespace: Namespace = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="Only jobs that were preempted, moved or evicted.")
    ] = False,
    stopped_by: Annotated[
        str | None, typer.Option(metavar="NAMESPACE/NAME", help="Only those that made room for this job.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(help="At most this many, the newest. Default: 1,000; with --csv, all.")
    ] = None,
    before: Annotated[int | None, typer.Option(help="Go on from where an earlier answer stopped.")] = None,
    failing_nodes: Annotated[
        bool, typer.Option("--failing-nodes", help="List the nodes on which these jobs keep failing.")
    ] = False,
    database: Database = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """What happened to jobs: each wait and its reason, each run and its nodes, and who stopped it."""
    with keeping_all():
        _show_history(
            required_archive(source, database),
            name,
            as_json,
            as_csv,
            since=since or None,
            until=until or None,
            queue=queue,
            namespace=namespace,
            user=user,
            stopped=stopped or None,
            stopped_by=stopped_by,
            limit=limit,
            before=before,
            failing_nodes=failing_nodes or None,
        )


def _show_history(asker: "Asker", name: str, as_json: bool, as_csv: bool, **fields: object) -> None:
    from scheduler.cli import terminal
    from scheduler.client.archived import every_page
    from scheduler.client.asking import checked
    from scheduler.queries.blocks import footer
    from scheduler.queries.history_wording import failing_nodes_blocks, history_blocks
    from scheduler.queries.parts import GpuHours
    from scheduler.queries.past_jobs import FailingNode, HistoryQuery

    if as_json and as_csv:
        raise InputError("give either --json or --csv")
    if name:
        namespace, _, fields["name"] = name.rpartition("/")
        fields["namespace"] = namespace or fields["namespace"] or asker.namespace
    answer = next(pages := every_page(asker, checked(HistoryQuery, **fields)))
    if as_json:
        return print(answer.model_dump_json(indent=2))
    if not as_csv:
        blocks = failing_nodes_blocks if fields["failing_nodes"] else history_blocks
        return terminal.show([*blocks(answer), *footer(answer)])
    if fields["failing_nodes"]:
        return terminal.write_csv(list(FailingNode.model_fields), (dict(one).values() for one in answer.failing_nodes))
    columns = *_COLUMNS, *GpuHours.model_fields
    jobs = (job for page in chain([answer], () if fields["limit"] else pages) for job in page.jobs)
    rows = (
        [*(getattr(job, column) for column in columns), sum(wait.seconds for wait in job.waits), len(job.runs)]
        for job in jobs
    )
    terminal.write_csv([*columns, "waited_seconds", "runs"], rows)
    for warning in answer.warnings:
        terminal.warn(warning)


@with_source
def report(
    source: Source,
    since: Since = "30d",
    until: Until = "",
    saves: Annotated[bool, typer.Option("--saves", help="Jobs keep their progress when they are stopped.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as one page, with plots.")] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """What happened, beside Berth's replay of the same jobs under the quotas of --config."""
    from scheduler.cli.reporting import run_report

    asker = required_archive(source._replace(config=None), database) if source.url and not database else None
    run_report(asker or required_archive(source, database), source, since, until, saves, html, as_json)


def record(
    database: Database = None,
    host: Annotated[str, typer.Option(help="Where --port listens.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics, and history to a Berth that cannot open it.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
) -> None:
    """Keep the history of every GPU job, whichever scheduler places it. It only lists and watches."""
    import asyncio
    import signal
    from contextlib import nullcontext

    import uvloop

    from scheduler.api.security import check_exposure
    from scheduler.history.reader import Reader
    from scheduler.history.writer import Writer
    from scheduler.kube.client import connect
    from scheduler.recorder.recorder import Recorder
    from scheduler.recorder.serving import serving
    from scheduler.runtime.config import checked_settings
    from scheduler.runtime.logs import configure_logging

    settings = checked_settings(config)
    check_exposure(settings.security, host, extender=False)
    location = database or settings.history.database or _DEFAULT_FILE
    recorder = Recorder(writer := Writer(location), settings)
    configure_logging()

    async def main() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        listening = serving(recorder, Reader(location), settings.security, host, port) if port else nullcontext()
        async with listening, connect(kubeconfig, context) as api:
            await recorder.run(api, stopping)

    try:
        uvloop.run(main())
    finally:
        writer.database.close()
