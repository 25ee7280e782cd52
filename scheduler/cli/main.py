"""The `berth` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys
from typing import Annotated

import typer

from scheduler.cli import ask, operate
from topology.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (ask.place, ask.explain, ask.capacity, ask.drain, ask.topology, ask.snapshot, ask.inspect, ask.simulate):
    app.command(rich_help_panel="Ask")(command)
for operation in (operate.serve, operate.scheduler_config, operate.doctor, operate.resume_all, operate.agent):
    app.command(rich_help_panel="Operate")(operation)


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


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may hold what the locale cannot show.
    try:
        app()
    except InputError as error:
        _fail(f"{error}", 2)
    except Exception as error:
        if os.environ.get("BERTH_DEBUG"):
            raise
        _fail(f"internal error: {error!r}; set BERTH_DEBUG=1 for the traceback", 3)


def _fail(message: str, status: int) -> None:
    from scheduler.cli.terminal import printable

    print(f"berth: {printable(message)}", file=sys.stderr)
    sys.exit(status)
