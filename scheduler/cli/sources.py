"""Gets the cluster for a command that asks once."""

import asyncio
import gc
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, cast

from rich.markup import escape

from scheduler.cli import terminal
from scheduler.cli.options import Source
from scheduler.engine import Engine
from scheduler.kube import samples
from scheduler.kube.dump import Dump, Raw, Warn, Watch, snapshot_chunks, to_model
from scheduler.kube.nodes import saved_layout
from scheduler.model.actions import Fault
from scheduler.model.settings import Settings
from scheduler.placement.warm import warm_up
from scheduler.queries.facts import Facts
from scheduler.runtime.config import load_settings
from topology.errors import InputError


def settings_of(source: Source) -> Settings:
    settings = load_settings(source.config)
    for saved in settings.topology.matrices:
        saved_layout(saved.file)
    return settings


def dump_of(source: Source) -> Dump | None:
    """None for a live cluster."""
    if bool(source.snapshots) + source.demo + bool(source.kubeconfig or source.context) > 1:
        raise InputError("give only one of --snapshot, --demo and --kubeconfig")
    if source.demo:
        return Dump(generate=samples.demo)
    return Dump(source.snapshots) if source.snapshots else None


@contextmanager
def loading() -> Iterator[Watch]:
    """Shows a bar for each file. The collector would only scan, again and again, what is all being kept."""
    gc.disable()
    with terminal.progress() as bars:

        def watch(stream: IO[bytes], size: int, name: str) -> IO[bytes]:
            return bars.wrap_file(
                cast(BinaryIO, stream), size, description=escape(terminal.printable(f"Reading {name}"))
            )

        try:
            yield watch
        finally:
            gc.enable()


def objects_of(source: Source, dump: Dump | None, warn: Warn, watch: Watch) -> Iterable[Raw]:
    if dump:
        return dump.objects(warn, watch)
    from scheduler.kube.client import connect
    from scheduler.kube.watch import list_everything

    async def read() -> list[Raw]:
        async with connect(source.kubeconfig, source.context) as api:
            return await list_everything(api, warn)

    return asyncio.run(read())


def facts_of(source: Source) -> Facts:
    settings, dump, warnings = settings_of(source), dump_of(source), list[str]()
    engine, began = Engine(settings, time.time), time.time()
    with loading() as watch:
        for value in to_model(objects_of(source, dump, warnings.append, watch), settings, warnings.append):
            engine.apply(value)
    with terminal.progress() as bars:
        bars.add_task("Loading kernels (they compile on the first run)", total=None)
        warm_up()
    while not engine.up_to_date:
        for action in engine.advance():
            if isinstance(action, Fault):
                warnings.append(f"Berth failed on {action.gang}: {action.error!r}")
    taken = (dump.taken if dump else began) or time.time()
    return Facts(engine.snapshot(), time.time() - taken, tuple(warnings))


def save_snapshot(source: Source, output: Path | None) -> None:
    """Nothing is written unless all was read, so a bad input cannot cost the user an earlier snapshot."""
    dump, began = dump_of(source), time.time()
    with loading() as watch:
        objects = list(objects_of(source, dump, terminal.warn, watch))
    chunks = snapshot_chunks(objects, (dump and dump.taken) or began)
    if output is None or str(output) == "-":
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        with output.open("wb") as stream:
            stream.writelines(chunks)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
