"""Output in which users' text stays text: no markup is parsed, and no control character reaches the terminal."""

import csv
import shutil
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from scheduler.queries.blocks import Block, Table, Tone, printable

if TYPE_CHECKING:
    from rich.progress import Progress

_STYLES: Mapping[Tone, Mapping[str, Any]] = {
    "": {"reset": False},
    "strong": {"bold": True},
    "good": {"bold": True, "fg": "green"},
    "bad": {"bold": True, "fg": "red"},
    "faint": {"dim": True},
    "warning": {"fg": "yellow"},
}
_LEAST_OF_LAST_COLUMN = 30
_A_MOMENT = 5.0


def say(value: object, tone: Tone = "") -> None:
    typer.secho(printable(value), **_STYLES[tone])


def warn(message: str) -> None:
    typer.secho(printable(f"warning: {message}"), err=True, **_STYLES["warning"])


def table(headings: Sequence[str], rows: Sequence[Collection[object]]) -> None:
    """On a terminal, a long last column is cut so that each row keeps to one line. A pipe gets all of it."""
    if not (lines := Table(headings, rows).as_lines()):
        return
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns, len(lines[0]) - len(headings[-1]) + _LEAST_OF_LAST_COLUMN)
        lines = [line if len(line) <= width else line[: width - 3] + "..." for line in lines]
    say(lines[0], "strong")
    print("\n".join(lines[1:]), end="\n\n")


def show(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            table(*block)
        elif block.tone == "warning":
            warn(block.text)
        else:
            say(*block)


def write_csv(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A spreadsheet would take text that starts with = + - or @ for a formula, so that gets an apostrophe first."""

    def cell(value: object) -> object:
        if not isinstance(value, (str, list)):
            return value
        text = printable(" ".join(value) if isinstance(value, list) else value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    csv.writer(sys.stdout, lineterminator="\n").writerows([headings, *(map(cell, row) for row in rows)])


@contextmanager
def progress() -> Iterator["Progress"]:
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(markup=False, highlight=False, emoji=False, stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        yield bars


@contextmanager
def working(what: str) -> Iterator[None]:
    """Once it has taken more than a moment, shows a bar on a terminal, and otherwise a line."""
    with progress() as bars:
        tell = (lambda: typer.echo(f"{what}...", err=True)) if bars.disable else lambda: bars.add_task(what, total=None)
        (timer := threading.Timer(_A_MOMENT, tell)).start()
        try:
            yield
        finally:
            timer.cancel()
