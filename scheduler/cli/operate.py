"""Commands that run Berth, or set it up."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from scheduler.cli.collector import keeping_all
from scheduler.cli.options import Config, Demo, Json, Kubeconfig, KubeContext, Snapshots, Source
from topology.errors import InputError


def serve(
    host: Annotated[str, typer.Option(help="Where the queries and gRPC listen.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Queries, the page, /metrics, /healthz and /readyz.")
    ] = 8080,
    extender_port: Annotated[int, typer.Option(min=0, max=65535, help="The verbs that kube-scheduler calls.")] = 8888,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535)] = 9090,
    read_only: Annotated[bool, typer.Option("--read-only", help="Answer questions, and write nothing.")] = False,
    pod_lifetime: Annotated[
        float | None, typer.Option(min=0, help="On a dump: bound pods end after this many seconds.")
    ] = None,
    token_secret: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="The Secret behind the token file, to fill if it is empty.")
    ] = "",
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
) -> None:
    """Run the extender and the placement service. On a dump, binds change only the copy in memory."""
    from scheduler.api.security import check_exposure
    from scheduler.cli.sources import dump_of, loading
    from scheduler.kube.reader import Reader
    from scheduler.runtime.config import checked_settings

    source = Source(snapshot, demo, kubeconfig, context, config)
    settings, dump = checked_settings(config), dump_of(source)
    check_exposure(settings.security, host, extender=not read_only)
    if pod_lifetime and not dump:
        raise InputError("--pod-lifetime works only with --snapshot or --demo")
    if token_secret:
        _fill_token_secret(token_secret, settings.security.token_file, source)
    reader = dump and Reader(dump, settings, loading)  # It works while the rest is imported.

    import uvloop

    from scheduler.api import server
    from scheduler.client.past import DemoPast, past_of
    from scheduler.dcgm.sources import use_source
    from scheduler.kube.client import connect
    from scheduler.runtime.live import Live
    from scheduler.runtime.logs import configure_logging
    from scheduler.runtime.measuring import follow_gpu_use
    from scheduler.runtime.offline import Offline
    from scheduler.runtime.reloading import follow_settings
    from scheduler.runtime.service import Service

    configure_logging()
    ports = server.Ports(host, port, extender_port, grpc_port)

    async def main() -> None:
        # No kube-scheduler stands behind a dump's own pending pods, so only those seen in filter are placed.
        service = Service(settings, read_only, only_offered=dump is not None)
        service.past = DemoPast() if demo else past_of(settings)
        if config:
            service.chores.append(partial(follow_settings, service, config))
        if use := use_source(settings, demo):
            service.chores.append(partial(follow_gpu_use, service, use))
        if reader:
            service.backend = Offline(service, reader.dump, pod_lifetime)
            with keeping_all():
                for value in reader.values(service.warn):
                    service.engine.apply(value)
            return await server.serve(service, ports)
        async with connect(kubeconfig, context) as api:
            service.backend = Live(service, api)
            return await server.serve(service, ports)

    uvloop.run(main())


def _fill_token_secret(secret: str, token_file: Path | None, source: Source) -> None:
    import asyncio

    from scheduler.cli import terminal
    from scheduler.kube.client import connect
    from scheduler.kube.token_secret import has_token, provide_token

    namespace, _, name = secret.partition("/")
    if not (namespace and name and token_file):
        raise InputError("--token-secret takes NAMESPACE/NAME, and needs the setting security.token_file")

    async def main(mounted: Path) -> None:
        async with connect(source.kubeconfig, source.context) as api:
            await provide_token(api, secret, mounted)

    if not has_token(token_file):
        terminal.warn(f"{token_file} has no token; making one in the Secret {secret}, and waiting until it shows there")
        asyncio.run(main(token_file))


def scheduler_config(
    url: Annotated[str, typer.Option(help="Where kube-scheduler reaches the extender port.")] = "http://127.0.0.1:8888",
    kubeconfig: Annotated[str, typer.Option(help="For kube-scheduler itself; leave out in a cluster.")] = "",
    shared: Annotated[
        bool, typer.Option("--shared", help="Only what to add to a kube-scheduler you already run.")
    ] = False,
    tls_dir: Annotated[str, typer.Option(help="Where kube-scheduler finds ca.crt, tls.crt and tls.key.")] = "",
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print the KubeSchedulerConfiguration that calls Berth."""
    import json

    import yaml

    from scheduler.kube import scheduler_config as source
    from scheduler.runtime.config import load_settings

    if not url.startswith("https://" if tls_dir else ("http://", "https://")):
        raise InputError(f"--url must start with {'https://' if tls_dir else 'http:// or https://'}")
    tls = source.ClientTls(f"{tls_dir}/ca.crt", f"{tls_dir}/tls.crt", f"{tls_dir}/tls.key") if tls_dir else None
    made = source.scheduler_config(url, load_settings(config), kubeconfig=kubeconfig, shared=shared, tls=tls)
    written = json.dumps(made, indent=2) + "\n" if as_json else yaml.safe_dump(made, sort_keys=False)
    if output is None:
        return print(written, end="")
    try:
        output.write_text(written)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    return None


def doctor(
    scheduler_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A KubeSchedulerConfiguration to check.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Check for a read-only install.")] = False,
    snapshot: Snapshots = None,
    demo: Demo = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Check access, permissions, labels, tenancy, the version and a scheduler configuration. Exits 1 on an error."""
    import json

    from scheduler.cli import terminal
    from scheduler.cli.doctor import examine
    from scheduler.queries.blocks import Tone

    findings = list(examine(Source(snapshot, demo, kubeconfig, context, config), scheduler_config, read_only))
    if as_json:
        print(json.dumps({"findings": [finding._asdict() for finding in findings]}, indent=2))
    tones: dict[str, Tone] = {"ok": "good", "warning": "warning", "error": "bad"}
    for finding in () if as_json else findings:
        terminal.say(f"{finding.severity:8}{finding.check}: {finding.fact}", tones[finding.severity])
        if finding.remedy:
            terminal.say(f"{'':8}-> {finding.remedy}")
    raise typer.Exit(any(finding.severity == "error" for finding in findings))


def resume_all(
    scheduler: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only those of the Berth with this scheduler name."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    leave: Annotated[
        bool, typer.Option("--leave", help="Also clear its marks from nodes, and list what still names it.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Resume every job that Berth has suspended, as after uninstalling it. Exits 1 if one is refused."""
    import asyncio

    from scheduler.cli.leaving import Departure
    from scheduler.kube.client import connect

    async def main() -> bool:
        async with connect(kubeconfig, context) as api:
            departure = Departure(api, scheduler or (), dry_run)
            await departure.resume_jobs()
            if leave:
                await departure.clear_marks()
                await departure.list_what_is_left()
        return departure.failed

    raise typer.Exit(asyncio.run(main()))


def agent(
    node: Annotated[str, typer.Option(envvar="NODE_NAME", help="The node that this runs on.")] = "",
    socket: Annotated[Path, typer.Option(help="The kubelet's PodResources socket.")] = Path(
        "/var/lib/kubelet/pod-resources/kubelet.sock"
    ),
    nvidia_smi: Annotated[str, typer.Option(help="The command to run.")] = "nvidia-smi",
    interval: Annotated[float, typer.Option(min=0.05, help="Seconds between looks at the kubelet.")] = 5,
    once: Annotated[bool, typer.Option("--once", help="Publish once and exit.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the annotation and exit; needs no cluster.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Publish this node's GPU links, and which GPUs are free, as a node annotation."""
    import asyncio
    import signal
    import sys

    from scheduler.agent.publisher import Agent
    from scheduler.kube.client import connect
    from scheduler.runtime.logs import configure_logging

    if not (node or dry_run):
        raise InputError("give --node, or set NODE_NAME")
    configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    async def main() -> None:
        if dry_run:
            return print(await Agent(nvidia_smi, socket).report())
        async with connect(kubeconfig, context) as api:
            return await Agent(nvidia_smi, socket).run(api, node, interval, once)

    asyncio.run(main())
