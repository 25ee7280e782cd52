"""Reads a job trace: CSV with a submit time, a duration and a GPU count, as people export it."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from scheduler.kube.common import seconds
from scheduler.kube.cursors import unpasted
from scheduler.kube.files import to_text
from scheduler.model.limits import MAX_TRACE_BYTES
from topology.errors import InputError

_COLUMNS = {
    "submit": ("submit", "submittime", "submissiontime", "submitted", "submittedat", "arrival", "arrivaltime"),
    "duration": ("duration", "runtime", "elapsed"),
    "gpus": ("gpus", "gpu", "numgpu", "numgpus", "gpucount", "gpunum"),
    "priority": ("priority",),
    "queue": ("queue",),
    "required": ("requiredtopology", "requiredlevel"),
    "spares": ("spares",),
}
_NEEDED = ("submit", "duration", "gpus")
_HEADER_WITHIN = 20
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d):(\d\d)")
_NUMBER = re.compile(r"[+-]?(\d{1,15}\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([ \u202f'_]\d{3})+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]|#{3,}")
_SPREADSHEET_DAYS = range(40_000, 55_000)
_LARGEST = 2**35


class Job(NamedTuple):
    submit: float
    duration: float
    gpus: int
    priority: int = 0
    queue: str = ""
    required: str = ""
    spares: int = 0


def read_trace(file: Path) -> list[Job]:
    """In order of submission."""
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            data = stream.read(MAX_TRACE_BYTES + 1)
        if len(data) > MAX_TRACE_BYTES:
            raise InputError(f"it is over the limit of {MAX_TRACE_BYTES >> 20} MiB")
        jobs = sorted(_jobs(unpasted(to_text(data))), key=lambda job: job.submit)
    except (OSError, EOFError, zlib.error, csv.Error, InputError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    if not jobs:
        raise InputError(f"{file} has no jobs")
    first, last = jobs[0].submit, jobs[-1].submit
    if int(first) in _SPREADSHEET_DAYS and last - first < 1000 and any(job.submit % 1 for job in jobs):
        raise InputError(f"{file}: submit times such as {first} look like spreadsheet dates; save them as ISO dates")
    return jobs


def _header(text: str) -> tuple[int, str, dict[str, int]]:
    """Its line, the separator, and the position of each column."""
    missing = list(_NEEDED)
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [
                re.sub(r"(?:[_ ]s|[_ ]?\(s\)|[_ (]+sec(?:onds)?\)?)$|[\s_-]", "", cell.strip().lower())
                for cell in cells
            ]
            found = {
                column: [at for at, name in enumerate(names) if name in known] for column, known in _COLUMNS.items()
            }
            missing = min(missing, [column for column in _NEEDED if not found[column]], key=len)
            if not missing:
                if twice := [column for column, positions in found.items() if len(positions) > 1]:
                    raise InputError(f"line {number} has two columns for {twice[0]}; remove one")
                return (
                    number,
                    separator,
                    {column: positions[0] for column, positions in found.items() if positions} | {"": len(cells)},
                )
    if len(missing) < len(_NEEDED):
        raise InputError(
            f"the header has no column for {' or '.join(missing)}; it needs submit_time, duration and gpus"
        )
    raise InputError("found no header with the columns submit_time, duration and gpus")


def _jobs(text: str) -> Iterator[Job]:
    header_line, separator, at = _header(text)
    reader = csv.reader(
        islice(io.StringIO(text, newline=None), header_line, None), delimiter=separator, skipinitialspace=True
    )
    for row in reader:
        if not any(cell.strip() for cell in row) or _is_comment(row):
            continue
        cells = {column: row[position].strip() if position < len(row) else "" for column, position in at.items()}
        try:
            if any(cell.strip() for cell in row[at[""] :]):
                raise InputError("it has more cells than the header")
            dotted = [
                cell for cell in cells.values() if separator == ";" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell)
            ]
            if dotted:
                raise InputError(f"{dotted[0]!r} could be thousands or a decimal; write it without the point")
            job = Job(
                _moment(cells["submit"]),
                _duration(cells["duration"]),
                _whole("gpus", cells["gpus"], 0),
                _whole("priority", cells.get("priority") or "0", -_LARGEST),
                cells.get("queue", ""),
                cells.get("required", "").lower(),
                _whole("spares", cells.get("spares") or "0", 0),
            )
        except InputError as error:
            raise InputError(f"line {header_line + reader.line_num}: {error}") from error
        yield job


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not (len(row) > 1 and _SPREADSHEET_ERROR.fullmatch(row[0]))


def _number(column: str, text: str, least: float = 0) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{column} is {text!r}, which could be thousands or a decimal; write it without the comma")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        plain = text.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+,\d+", text):
        plain = text.replace(".", "").replace(",", ".")
    else:
        plain = (re.sub(r"[^\d.,]", "", text) if _GROUPED.fullmatch(text) else text).replace(",", ".")
    plain = plain.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain) or not least <= float(plain) <= _LARGEST:
        raise InputError(f"{column} is {text[:40]!r}, not a number from {least:,} to {_LARGEST:,}")
    return float(plain)


def _whole(column: str, text: str, least: int) -> int:
    value = _number(column, text, least)
    if not value.is_integer():
        raise InputError(f"{column} is {text!r}, not a whole number")
    return int(value)


def _duration(text: str) -> float:
    if clock := _CLOCK.fullmatch(text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    return _number("duration", text)


def _moment(text: str) -> float:
    if re.match(r"\d{4}[-/]\d\d[-/]\d\d", text):
        return seconds(text.replace("/", "-").removesuffix("UTC")) or 0
    if re.match(r"\d{1,2}([-/.])\w{1,9}\1\d{2,4}\b", text) or re.search("[A-Za-z]{3}", text):
        raise InputError(f"the submit time is {text[:40]!r}; write it in seconds, or as 2026-03-01T09:30:00")
    return _number("the submit time", text)
