"""Commands that answer a question and change nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from scheduler.cli.options import Config, Demo, Json, Kubeconfig, KubeContext, Snapshots, Source
from topology.errors import InputError


def _ask(source: Source, method: str, as_json: bool, show: Callable[[Any], None], **fields: Any) -> Any:
    from pydantic import ValidationError

    from scheduler.api.queries import QUERIES
    from scheduler.cli import render
    from scheduler.cli.sources import facts_of
    from topology.strict import describe

    query = QUERIES[method]
    try:
        question = query.question.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise InputError(describe(error.errors())) from error
    answer = query.answer(facts_of(source), question)
    if as_json:
        print(answer.model_dump_json(indent=2))
    else:
        show(answer)
        render.provenance(answer)
    return answer


def _pairs(option: str, entries: list[str] | None) -> dict[str, str] | None:
    pairs = [pair.strip() for entry in entries or () for pair in entry.split(",")]
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"{option} takes KEY=VALUE, not {bad[0]!r}")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)} or None


def _text_of(file: Path) -> str:
    from scheduler.kube.files import read_text

    return read_text(Path("/dev/stdin") if str(file) == "-" else file)


def place(
    pods: Annotated[int | None, typer.Option(help="How many pods.")] = None,
    gpus: Annotated[int | None, typer.Option(help="GPUs for each.")] = None,
    required: Annotated[str | None, typer.Option(metavar="LEVEL", help="All within one domain of this level.")] = None,
    segment_size: Annotated[int | None, typer.Option(help="Each run of this many ranks stays together...")] = None,
    segment_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="...within one domain of this level.")
    ] = None,
    resource: Annotated[
        list[str] | None, typer.Option(metavar="NAME=AMOUNT", help="Other requests of each pod.")
    ] = None,
    selector: Annotated[
        list[str] | None, typer.Option("--selector", "-l", metavar="KEY=VALUE", help="Node labels.")
    ] = None,
    tolerate: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A taint to tolerate.")] = None,
    gpu_resource: Annotated[str | None, typer.Option(help="What --gpus counts, such as amd.com/gpu.")] = None,
    queue: Annotated[str | None, typer.Option(help="Also check this queue's limit.")] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", "-f", metavar="MANIFEST", help="A job, in place of the above.")
    ] = None,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Will it fit, where, and if not, what would help? Exits 0 if it fits, 1 if not, 2 on bad input."""
    from scheduler.cli import render

    fields: dict[str, Any] = {
        "pods": pods,
        "gpus_per_pod": gpus,
        "required": required,
        "segment_size": segment_size,
        "segment_level": segment_level,
        "resources": _pairs("--resource", resource),
        "node_selector": _pairs("--selector", selector),
        "tolerations": tolerate and [{"key": key, "operator": "Exists"} for key in tolerate],
        "gpu_resource": gpu_resource,
        "queue": queue,
    }
    if (
        any(value is not None for value in fields.values())
        if files
        else pods is None or (gpus is None and not resource)
    ):
        raise InputError("give either --pods and --gpus, or -f MANIFEST alone")
    if files:
        texts = [_text_of(file) for file in files]
        # The leading marker makes the whole YAML, even where the first file is JSON.
        fields = {"manifest": texts[0] if len(texts) == 1 else "".join(f"---\n{text}\n" for text in texts)}
    source = Source(snapshot, demo, kubeconfig, context, config)
    answer = _ask(source, "PlaceManifest" if files else "Place", as_json, render.placement, **fields)
    raise typer.Exit(0 if answer.fits else 1)


def explain(
    name: Annotated[str, typer.Argument(metavar="NAMESPACE/NAME", help="A pod or a gang.")],
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Why a pod or gang is pending; or, if it runs, how well it sits."""
    from scheduler.cli import render

    namespace, _, name = name.rpartition("/")
    source = Source(snapshot, demo, kubeconfig, context, config)
    _ask(source, "Explain", as_json, render.explanation, namespace=namespace or "default", name=name)


def capacity(
    gpus: Annotated[
        int | None, typer.Option(help="Count slots for pods of this size. Default: the commonest node.")
    ] = None,
    gpu_resource: Annotated[str | None, typer.Option(help="What --gpus counts.")] = None,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Free GPUs by model, the largest gang that fits at each level, and use by queue."""
    from scheduler.cli import render

    source = Source(snapshot, demo, kubeconfig, context, config)
    _ask(source, "Capacity", as_json, render.capacity, gpus_per_pod=gpus, gpu_resource=gpu_resource)


def drain(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...")] = None,
    domain: Annotated[str | None, typer.Option(metavar="LEVEL=NAME", help="Every node of a domain.")] = None,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """What draining these nodes would break. It drains nothing."""
    from scheduler.cli import render

    names = [name for entry in nodes or () for name in entry.split(",") if name]
    _ask(
        Source(snapshot, demo, kubeconfig, context, config), "Drain", as_json, render.drain, nodes=names, domain=domain
    )


def topology(
    show_nodes: Annotated[bool, typer.Option("--nodes", help="List nodes even in a large cluster.")] = False,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """The cluster as a tree, with the label scheme found and the nodes that it could not place."""
    from scheduler.cli import render

    _ask(
        Source(snapshot, demo, kubeconfig, context, config),
        "Topology",
        as_json,
        lambda answer: render.topology(answer, show_nodes),
    )


def snapshot(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Save a dump with only the fields Berth reads: no environment variables, commands or images."""
    from scheduler.cli.sources import save_snapshot

    save_snapshot(Source(snapshot, demo, kubeconfig, context, config), output)


def inspect(
    file: Annotated[Path, typer.Argument(help="Output of `nvidia-smi topo -m`; - for standard input.")],
    as_json: Json = False,
) -> None:
    """Show the links inside one node."""
    import json

    from scheduler.cli import terminal
    from topology.layout import LINKS
    from topology.smi import parse_matrix

    layout = parse_matrix(_text_of(file))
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


def simulate(
    trace: Annotated[Path, typer.Argument(help="CSV (or .csv.gz) with submit time, duration and GPUs.")],
    nodes: Annotated[
        int | None, typer.Option(min=1, max=50_000, help="Generate a fleet of this many 8-GPU nodes.")
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="berth (default), a baseline's name, or all. Repeatable.")
    ] = None,
    slowdown: Annotated[
        float, typer.Option(min=0, help="Share by which a gang outside the fewest leaves runs longer.")
    ] = 0,
    deadlines: Annotated[bool, typer.Option("--deadlines", help="Give each job its duration as a deadline.")] = False,
    failure_days: Annotated[
        float | None, typer.Option(help="Let nodes fail at random, once in this many node-days.")
    ] = None,
    repair_hours: Annotated[float, typer.Option(help="How long a failed node stays down.")] = 4,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the results, as .png or .svg.")] = None,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Replay a job trace through the real scheduler in virtual time, on a cluster's nodes or a generated fleet."""
    from scheduler.cli.simulation import run_simulation
    from scheduler.sim.outages import Outages

    source = Source(snapshot, demo, kubeconfig, context, config)
    outages = None if failure_days is None else Outages(failure_days, repair_hours * 3600)
    run_simulation(source, trace, nodes, policy or ["berth"], slowdown, deadlines, outages, plot, as_json)
