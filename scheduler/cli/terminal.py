"""Output in which users' text stays text: no markup is parsed, and no control character reaches the terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def printable(value: object) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def say(value: object, style: str = "") -> None:
    console.print(text(value, style), soft_wrap=True)


def warn(message: str) -> None:
    errors.print(text(f"warning: {message}", "yellow"), soft_wrap=True)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        drawn.add_column(text(heading), overflow="fold")
    for row in rows:
        drawn.add_row(*(text("-" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    if drawn.row_count:
        # A pipe has no width, and names should not be folded for it.
        (console if console.is_terminal else Console(width=200)).print(drawn)


@contextmanager
def progress() -> Iterator[Progress]:
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        yield bars
