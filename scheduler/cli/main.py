"""The `berth` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import shlex
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from scheduler.cli import ask, defrag, drain, history, importing, operate, steer
from topology.errors import InputError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Jobs": [ask.queue, ask.explain, history.history, ask.place, steer.top, steer.hold, steer.release],
    "The cluster": [
        ask.quota,
        ask.usage,
        ask.idle,
        ask.capacity,
        drain.drain,
        defrag.defrag,
        ask.topology,
        ask.snapshot,
        ask.inspect,
        ask.simulate,
    ],
    "Try Berth": [history.record, importing.import_queues, history.report],
    "Operate": [operate.serve, operate.scheduler_config, operate.doctor, operate.resume_all, operate.agent],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command("import" if command is importing.import_queues else None, rich_help_panel=panel)(command)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("berth-scheduler"))
        raise typer.Exit


@app.callback()
def _berth(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Topology-aware GPU gang scheduling for Kubernetes. Try: berth place --demo --pods 16 --gpus 8"""


def run(name: str | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may hold what the locale cannot show.
    try:
        app(prog_name=name)
    except InputError as error:
        _fail(f"{error}", 2)
    except Exception as error:
        if os.environ.get("BERTH_DEBUG"):
            raise
        _fail(f"internal error: {error!r}; set BERTH_DEBUG=1 for the traceback", 3)


def run_as_plugin() -> None:
    run("kubectl berth")


def complete_for_kubectl() -> None:
    """kubectl gives the words typed so far, and reads a choice from each line."""
    words = ["berth", *sys.argv[1:]]
    os.environ.update(_BERTH_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1))
    run("berth")


def _fail(message: str, status: int) -> None:
    from scheduler.queries.blocks import printable

    print(f"berth: {printable(message)}", file=sys.stderr)
    sys.exit(status)
