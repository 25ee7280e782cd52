"""Gets the cluster for a command that asks once. What a running Berth can answer loads none of the engine."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scheduler.cli import terminal
from scheduler.cli.collector import keeping_all
from scheduler.cli.options import Source
from scheduler.client.asking import Asker
from scheduler.client.remote import Remote
from scheduler.queries.blocks import printable
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.client.local import Local
    from scheduler.kube.dump import Dump, Watch


def text_of(file: Path) -> str:
    from scheduler.kube.files import read_text

    return read_text(Path("/dev/stdin") if str(file) == "-" else file)


def asker_of(source: Source, name: str = "") -> Asker:
    if remote := remote_of(source, name):
        return remote
    from scheduler.client.local import Local

    if dump_of(source):
        return local_of(source)
    with keeping_all():
        asker = _live(source)
    if isinstance(asker, Local):  # A tenant's answers plan nothing.
        asker.load_kernels = load_kernels
    return asker


def remote_of(source: Source, name: str = "") -> Remote | None:
    if source.kube_token and not source.url:
        raise InputError("--kube-token needs the Berth to send it to; give --server, or set BERTH_SERVER")
    if not source.url:
        return None
    if source.is_local:
        raise InputError("give only one of --server, --snapshot, --demo and --kubeconfig")
    if source.config:
        raise InputError("a running Berth answers by its own settings; leave out --config, or name a cluster to read")
    if source.kube_token:
        from scheduler.client.kubeconfig import AsOneself

        return AsOneself(source.url, source.kubeconfig, source.context, source.timeout)
    files = source.token_files or []
    own = [entry.removeprefix(f"{name}=") for entry in files if name and entry.startswith(f"{name}=")]
    file = next(iter(own or [entry for entry in files if not name or "=" not in entry]), None)
    return Remote(source.url, text_of(Path(file)) if file else "", source.timeout)


def dump_of(source: Source) -> "Dump | None":
    """None for a live cluster."""
    from scheduler.kube import samples
    from scheduler.kube.dump import Dump

    if bool(source.snapshots) + source.demo + bool(source.kubeconfig or source.context) > 1:
        raise InputError("give only one of --snapshot, --demo and --kubeconfig")
    if source.demo:
        return Dump(generate=samples.demo_now)
    return Dump(source.snapshots) if source.snapshots else None


@contextmanager
def loading() -> Iterator["Watch"]:
    """Shows a bar for each file."""
    from rich.markup import escape

    with keeping_all(), terminal.progress() as bars:

        def watch(name: str, size: int) -> Callable[[int], None]:
            task = bars.add_task(escape(printable(f"Reading {name}")), total=size)
            return lambda done: bars.update(task, completed=done)

        yield watch


def local_of(source: Source) -> "Local":
    with loading() as watch:
        local = _read(source, watch)
    local.load_kernels = load_kernels
    return local


def load_kernels() -> None:
    from scheduler.placement.warm import warm_up

    with terminal.working("Compiling the planner, which takes about a minute and is done only once"):
        warm_up()


def _live(source: Source) -> Asker:
    from scheduler.client.tenant import live_asker

    return live_asker(source.config, source.kubeconfig, source.context)


def _read(source: Source, watch: "Watch | None" = None) -> "Local":
    from scheduler.client.local import Local

    local = Local(source.config)
    if dump := dump_of(source):
        local.read_dump(dump, watch)
    else:
        local.read_live(source.kubeconfig, source.context)
    return local


def clusters_of(source: Source, entries: Sequence[str]) -> dict[str, Callable[[], Asker]]:
    if source.snapshots or source.demo or source.context or source.server:
        raise InputError("with --cluster, name every cluster that way")
    if source.kube_token:
        raise InputError("--kube-token would send one cluster's token to the others; give --token-file NAME=FILE")
    clusters: dict[str, Callable[[], Asker]] = {}
    for name, _, where in (entry.partition("=") for entry in entries):
        if not (name and where):
            raise InputError(f"--cluster takes NAME=FILE, NAME=URL or NAME=context:CONTEXT, not {name!r}")
        if name in clusters:
            raise InputError(f"two clusters are called {name}")
        if where.lower().startswith(("http://", "https://")):
            served = Source(server=where, token_files=source.token_files, timeout=source.timeout)
            clusters[name] = partial(asker_of, served, name)
        elif where.startswith("context:"):
            clusters[name] = partial(_live, source._replace(context=where.removeprefix("context:")))
        else:
            clusters[name] = partial(_read, Source([Path(where)], config=source.config))
    return clusters


def save_snapshot(source: Source, output: Path | None) -> None:
    """Nothing is written unless all was read, so a bad input cannot cost the user an earlier snapshot."""
    remote = remote_of(source)
    chunks = [remote.call("/v1/snapshot")] if remote else _snapshot_chunks(source)
    if output is None or str(output) == "-":
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        with output.open("wb") as stream:
            stream.writelines(chunks)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error


def _snapshot_chunks(source: Source) -> Iterator[bytes]:
    from scheduler.client.local import read_live
    from scheduler.kube.dump import snapshot_chunks

    dump, began, warn = dump_of(source), time.time(), terminal.warn
    with loading() as watch:
        objects = list(dump.objects(warn, watch)) if dump else read_live(source.kubeconfig, source.context, warn)
    return snapshot_chunks(objects, (dump and dump.taken) or began)
