"""Commands that answer a question and change nothing."""

import gc
from pathlib import Path
from typing import Annotated, Any

import typer

from scheduler.cli.collector import keeping_all
from scheduler.cli.completion import JobName
from scheduler.cli.history import archive_of, asker_with_past
from scheduler.cli.options import (
    Add,
    Clusters,
    Csv,
    Database,
    InQueue,
    Json,
    Like,
    Namespace,
    OwnNamespace,
    Since,
    Source,
    Until,
    split_name,
    with_source,
)
from topology.errors import InputError


def answer_to(source: Source, method: str, **fields: Any) -> Any:
    from scheduler.cli.sources import asker_of
    from scheduler.client.asking import question_for

    question = question_for(method, **fields)
    return asker_of(source).ask(method, question)


def show(answer: Any, as_json: bool, own_blocks: Any = None) -> None:
    from scheduler.cli import terminal
    from scheduler.queries.wording import in_full

    if as_json:
        print(answer.model_dump_json(indent=2))
    else:
        terminal.show(in_full(answer, own_blocks))


def _show_rows(answer: Any, as_json: bool, as_csv: bool, rows: list[Any], columns: list[str]) -> None:
    from scheduler.cli import terminal

    if as_json and as_csv:
        raise InputError("give either --json or --csv")
    if not as_csv:
        return show(answer, as_json)
    terminal.write_csv(columns, ([getattr(row, column) for column in columns] for row in rows))
    for note in (*answer.warnings, *(f"not checked: {what}" for what in answer.not_checked)):
        terminal.warn(note)


def _compare(source: Source, clusters: list[str], method: str, as_json: bool, **fields: Any) -> bool:
    """Whether any has room."""
    import json

    from scheduler.cli import terminal
    from scheduler.cli.sources import clusters_of
    from scheduler.client.asking import question_for
    from scheduler.client.comparing import compare

    comparison = compare(clusters_of(source, clusters), method, question_for(method, **fields))
    if all(isinstance(answer, InputError) for answer in comparison.answers.values()):
        raise InputError("; ".join(f"{name}: {error}" for name, error in comparison.answers.items()))
    if as_json:
        print(json.dumps(comparison.as_json(), indent=2))
    else:
        terminal.show(comparison.blocks())
    return comparison.best is not None


def _pairs(option: str, entries: list[str] | None) -> dict[str, str] | None:
    pairs = [pair.strip() for entry in entries or () for pair in entry.split(",")]
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"{option} takes KEY=VALUE, not {bad[0]!r}")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)} or None


@with_source
def place(
    source: Source,
    pods: Annotated[int | None, typer.Option(help="How many pods.")] = None,
    gpus: Annotated[int | None, typer.Option(help="GPUs for each.")] = None,
    required: Annotated[str | None, typer.Option(metavar="LEVEL", help="All within one domain of this level.")] = None,
    segment_size: Annotated[int | None, typer.Option(help="Each run of this many ranks stays together...")] = None,
    segment_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="...within one domain of this level.")
    ] = None,
    segments: Annotated[
        str | None, typer.Option(metavar="SIZE@LEVEL,...", help="Segments within segments, as in 64@spine,16@nvlink.")
    ] = None,
    resource: Annotated[
        list[str] | None, typer.Option(metavar="NAME=AMOUNT", help="Other requests of each pod.")
    ] = None,
    selector: Annotated[
        list[str] | None, typer.Option("--selector", "-l", metavar="KEY=VALUE", help="Node labels.")
    ] = None,
    tolerate: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A taint to tolerate.")] = None,
    gpu_resource: Annotated[str | None, typer.Option(help="What --gpus counts, such as amd.com/gpu.")] = None,
    gpu_model: Annotated[str | None, typer.Option(help="Only nodes with this model, such as H100.")] = None,
    queue: Annotated[str | None, typer.Option(help="Also check this queue's limit.")] = None,
    priority: Annotated[int | None, typer.Option(help="Also say who would be preempted for it.")] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", "-f", metavar="MANIFEST", help="A job, in place of the above.")
    ] = None,
    add: Add = None,
    like: Like = None,
    clusters: Clusters = None,
    as_json: Json = False,
) -> None:
    """Will it fit, where, and if not, what would help? Exits 0 if it fits, 1 if not, 2 on bad input."""
    from scheduler.cli.sources import text_of
    from scheduler.queries.models import UNKNOWN_FIT

    fields: dict[str, Any] = {
        "pods": pods,
        "gpus_per_pod": gpus,
        "required": required,
        "segment_size": segment_size,
        "segment_level": segment_level,
        "segments": segments,
        "resources": _pairs("--resource", resource),
        "node_selector": _pairs("--selector", selector),
        "tolerations": tolerate and [{"key": key, "operator": "Exists"} for key in tolerate],
        "gpu_resource": gpu_resource,
        "gpu_model": gpu_model,
        "queue": queue,
        "priority": priority,
    }
    if (
        any(value is not None for value in fields.values())
        if files
        else pods is None or (gpus is None and not resource)
    ):
        raise InputError("give either --pods and --gpus, or -f MANIFEST alone")
    if files:
        texts = [text_of(file) for file in files]
        # The leading marker makes the whole YAML, even where the first file is JSON.
        fields = {"manifest": texts[0] if len(texts) == 1 else "".join(f"---\n{text}\n" for text in texts)}
    method, fields = "PlaceManifest" if files else "Place", fields | {"add": add, "like": like}
    if clusters:
        raise typer.Exit(0 if _compare(source, clusters, method, as_json, **fields) else 1)
    show(answer := answer_to(source, method, **fields), as_json)
    raise typer.Exit(0 if answer.fits else 2 if answer.cause == UNKNOWN_FIT else 1)


@with_source
def explain(
    source: Source,
    name: JobName,
    namespace: OwnNamespace = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Why a pod or gang is pending; or, if it runs, how well it sits. With a recorder, its past too."""
    from scheduler.client.asking import question_for

    asker = asker_with_past(source, database)
    namespace, name = split_name(name, namespace or ("" if "/" in name else asker.namespace))
    show(asker.ask("Explain", question_for("Explain", namespace=namespace, name=name)), as_json)


@with_source
def queue(
    source: Source,
    queue: InQueue = None,
    namespace: Namespace = None,
    state: Annotated[str | None, typer.Option(help="Such as waiting, held, running or degraded.")] = None,
    limit: Annotated[int | None, typer.Option(help="At most this many jobs.")] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Who waits, in the order in which they will be tried, and when each may start; then who runs."""
    gc.set_threshold(1_000_000)  # The collector would only scan the rows again and again.
    from scheduler.queries.models import QueuedJob

    answer = answer_to(source, "Queue", queue=queue, namespace=namespace, state=state, limit=limit)
    gc.freeze()  # Spares the collection at exit too.
    _show_rows(answer, as_json, as_csv, answer.jobs, list(QueuedJob.model_fields))


@with_source
def quota(
    source: Source, queue: InQueue = None, namespace: Namespace = None, database: Database = None, as_json: Json = False
) -> None:
    """The tree of queues, with what each is guaranteed, uses and has borrowed; and the bookings."""
    from scheduler.client.asking import question_for

    question = question_for("Quota", queue=queue, namespace=namespace)
    show(asker_with_past(source, database).ask("Quota", question), as_json)


@with_source
def usage(
    source: Source,
    since: Since = "7d",
    until: Until = "",
    by: Annotated[str, typer.Option(help="Any of day, queue, namespace, model, job and user, with commas.")] = "queue",
    queue: InQueue = None,
    namespace: Namespace = None,
    database: Database = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """GPU-hours used, in whole UTC days. Berth and the recorder count them, so give --server or --database."""
    with keeping_all():
        from scheduler.cli.sources import asker_of
        from scheduler.client.asking import question_for
        from scheduler.queries.gpu_hours import known_columns

        question = question_for("Usage", since=since, until=until or None, by=by, queue=queue, namespace=namespace)
        archive = archive_of(source, database)
    answer: Any = (archive or asker_of(source)).ask("Usage", question)
    _show_rows(answer, as_json, as_csv, answer.rows, [*answer.by, "gpu_hours", *known_columns(answer.rows)])


@with_source
def idle(
    source: Source, queue: InQueue = None, namespace: Namespace = None, as_json: Json = False, as_csv: Csv = False
) -> None:
    """Jobs whose GPUs do nothing, with their owners, and those that could do with less. It needs DCGM's metrics."""
    from scheduler.queries.models import IdleJobAnswer

    answer = answer_to(source, "Idle", queue=queue, namespace=namespace)
    _show_rows(answer, as_json, as_csv, answer.jobs, list(IdleJobAnswer.model_fields))


@with_source
def capacity(
    source: Source,
    gpus: Annotated[
        int | None, typer.Option(help="Count slots for pods of this size. Default: the commonest node.")
    ] = None,
    gpu_resource: Annotated[str | None, typer.Option(help="What --gpus counts.")] = None,
    gpu_memory: Annotated[int | None, typer.Option(help="Count pods that share cards, with this many MiB.")] = None,
    add: Add = None,
    like: Like = None,
    clusters: Clusters = None,
    as_json: Json = False,
) -> None:
    """Free GPUs by model, the largest gang that fits at each level, and use by queue."""
    fields = {"gpus_per_pod": gpus, "gpu_resource": gpu_resource, "gpu_memory": gpu_memory, "add": add, "like": like}
    if clusters:  # Each would otherwise count pods of its own commonest size.
        _compare(source, clusters, "Capacity", as_json, **fields | {"gpus_per_pod": 1 if gpus is None else gpus})
    else:
        show(answer_to(source, "Capacity", **fields), as_json)


@with_source
def topology(
    source: Source,
    show_nodes: Annotated[bool, typer.Option("--nodes", help="List nodes even in a large cluster.")] = False,
    as_json: Json = False,
) -> None:
    """The cluster as a tree, with the label scheme found and the nodes that it could not place."""
    from scheduler.queries import wording

    answer = answer_to(source, "Topology")
    show(answer, as_json, wording.topology(answer, show_nodes))


@with_source
def snapshot(
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    _: Annotated[bool, typer.Option("--json", help="As for every question. A snapshot has no other form.")] = False,
) -> None:
    """Save a dump with only the fields Berth reads: no environment variables, commands or images."""
    from scheduler.cli.sources import save_snapshot

    save_snapshot(source, output)


def inspect(
    file: Annotated[Path, typer.Argument(help="Output of `nvidia-smi topo -m`; - for standard input.")],
    as_json: Json = False,
) -> None:
    """Show the links inside one node."""
    import json

    from scheduler.cli import terminal
    from scheduler.cli.sources import text_of
    from topology.layout import LINKS
    from topology.smi import parse_matrix

    layout = parse_matrix(text_of(file))
    nics = layout.nearest_nics
    if as_json:
        found = {"gpus": layout.gpus, "nvlink_domains": layout.nvlink_domains, "numa": layout.numa}
        named = {"nearest_nic": [nic and nic[0] for nic in nics], "nearest_nic_name": [nic and nic[1] for nic in nics]}
        return print(json.dumps(found | named | {"nics": layout.nics}))
    terminal.say(
        f"{layout.gpus} GPUs, {len(layout.nics)} NICs; slowest link between GPUs: {LINKS[layout.link_matrix.max()]}"
        if layout.gpus > 1
        else f"1 GPU, {len(layout.nics)} NICs"
    )
    domain_of = {
        gpu: ",".join(map(str, domain)) for domain in layout.nvlink_domains for gpu in domain if len(domain) > 1
    }
    return terminal.table(
        ["GPU", "NVLink domain", "NUMA node", "Nearest NIC"],
        [(gpu, domain_of.get(gpu), layout.numa[gpu], nic and f"{nic[1]} ({nic[0]})") for gpu, nic in enumerate(nics)],
    )


@with_source
def simulate(
    source: Source,
    trace: Annotated[Path, typer.Argument(help="CSV with submit time, duration and GPUs, or what sacct printed.")],
    nodes: Annotated[
        int | None, typer.Option(min=1, max=50_000, help="Generate a fleet of this many 8-GPU nodes.")
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="berth (default), greedy, easy, another baseline, or all. Repeatable.")
    ] = None,
    slowdown: Annotated[
        float, typer.Option(min=0, help="Share by which a gang outside the fewest leaves runs longer.")
    ] = 0,
    deadlines: Annotated[bool, typer.Option("--deadlines", help="Give each job its duration as a deadline.")] = False,
    saves: Annotated[bool, typer.Option("--saves", help="Each job keeps its progress when it is stopped.")] = False,
    failure_days: Annotated[
        float | None, typer.Option(help="Let nodes fail at random, once in this many node-days.")
    ] = None,
    repair_hours: Annotated[float, typer.Option(help="How long a failed node stays down.")] = 4,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the results, as .png or .svg.")] = None,
    jobs_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV with a row for each job.")] = None,
    add: Add = None,
    like: Like = None,
    as_json: Json = False,
) -> None:
    """Replay a job trace through the real scheduler in virtual time, on a cluster's nodes or a generated fleet."""
    from scheduler.cli.simulation import run_simulation
    from scheduler.client.asking import checked
    from scheduler.queries.models import WhatIf
    from scheduler.sim.outages import Outages

    outages = None if failure_days is None else Outages(failure_days, repair_hours * 3600)
    bought = checked(WhatIf, add=add, like=like)
    run_simulation(
        source, trace, nodes, bought, policy or ["berth"], slowdown, deadlines, saves, outages, plot, jobs_out, as_json
    )
