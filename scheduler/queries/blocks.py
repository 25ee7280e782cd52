"""Lines and tables, which the terminal and a notebook each draw in their own way."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Literal, NamedTuple

from scheduler.model.text import domains, roughly
from scheduler.queries.parts import Answer

Tone = Literal["", "strong", "good", "bad", "faint", "warning"]


class Line(NamedTuple):
    text: str
    tone: Tone = ""


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Collection[object]]

    @property
    def cells(self) -> list[list[str]]:
        return list(map(list, zip(*self._columns(), strict=True)))

    def _columns(self) -> list[list[str]]:
        return [_texts(column) for column in zip(*self.rows, strict=True)]

    def as_lines(self) -> list[str]:
        """Empty if it has no rows."""
        if not self.rows:
            return []
        *columns, last = ([heading, *texts] for heading, texts in zip(self.headings, self._columns(), strict=True))
        padded = (map(str.ljust, column, repeat(max(map(len, column)))) for column in columns)
        return [line.rstrip() for line in map("  ".join, zip(*padded, last, strict=True))]


Block = Line | Table


def printable(value: object) -> str:
    """No control character is left to reach a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _texts(column: Sequence[object]) -> list[str]:
    """Each distinct value is formatted once, since a long table repeats most of them."""
    texts = {
        value: "-" if value is None else f"{value:,}" if isinstance(value, int) else printable(value)
        for value in set(column)
    }
    return list(map(texts.__getitem__, column))


def spans(counts: Mapping[str, int], leaving_out: Collection[str] = ()) -> str:
    return ", ".join(domains(count, level) for level, count in counts.items() if level not in leaving_out)


def first_of(names: Sequence[str]) -> str | None:
    return f"{names[0]} +{len(names) - 1}" if len(names) > 1 else next(iter(names), None)


def footer(answer: Answer, otherwise: str = "") -> Iterator[Line]:
    checked = f" Not checked: {'; '.join(answer.not_checked)}." if answer.not_checked else otherwise
    yield Line(f"Data is {roughly(answer.age_seconds)} old.{checked}", "faint")
    yield from (Line(warning, "warning") for warning in answer.warnings)
