"""Reads a job trace: CSV with a submit time, a duration and a GPU count as people export it, or what sacct printed."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from scheduler.kube.common import seconds
from scheduler.kube.files import to_text
from scheduler.kube.yaml_stream import unpasted
from scheduler.model.limits import MAX_TRACE_BYTES
from scheduler.model.text import counted
from scheduler.sim import slurm
from topology.errors import InputError

_COLUMNS = {
    "submit": "submit submittime submissiontime submitted submittedat submittedtime arrival arrivaltime creationtime "
    "createdat",
    "duration": "duration runtime elapsed elapsedtime walltime",
    "gpus": "gpus gpu numgpu numgpus ngpus gpucount gpunum gpusrequested requestedgpus",
    "priority": "priority",
    "queue": "queue",
    "required": "requiredtopology requiredlevel",
    "spares": "spares",
    "saves": "saves savesonstop",
    "idle": "idle idletime",
}
_EXTRA_COLUMNS = {
    "id": "jobid jobidraw",
    "milli": "gpumilli",
    "eligible": "eligible",
    "start": "start starttime started startedat scheduledtime",
    "end": "end endtime ended finishtime finished finishedat completiontime deletiontime",
    "seconds": "elapsedraw",
    "tres": "alloctres",
    "gres": "allocgres",
    "asked": "reqtres",
    "nodes": "nnodes allocnodes",
    "nodelist": "nodelist",
    "limit": "timelimit",
    "account": "account",
    "partition": "partition",
    "state": "state",
}
"""Of these, the first name that is there counts. They come mostly from Slurm."""
_SOURCES = {
    "submit": [{"submit"}, {"eligible"}],
    "duration": [{"duration"}, {"seconds"}, {"start", "end"}],
    "gpus": [{"gpus"}, {"tres"}, {"gres"}, {"asked"}],
}
"""What is needed, and the columns that can give each."""
_EXTRA_NUMBERS = ("start", "end", "seconds", "milli")
_TOTAL = re.compile(r"(?i)(grand )?totals?:?")
_OF_SLURM = ({"tres"}, {"gres"}, {"asked"}, {"id", "account"}, {"id", "partition"})
_SACCT = "sacct -aP -S DATE -o JobID,Account,Submit,Start,Elapsed,Timelimit,NNodes,AllocTRES,State"
_HEADER_WITHIN = 20
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d):(\d\d)")
_NUMBER = re.compile(r"[+-]?(\d{1,15}\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([ \u202f'_]\d{3})+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]|#{3,}")
_SPREADSHEET_DAYS = range(40_000, 55_000)
_LARGEST = 2**35
_FLAG = TypeAdapter(bool)


class Job(NamedTuple):
    submit: float
    duration: float
    gpus: int
    priority: int = 0
    queue: str = ""
    required: str = ""
    spares: int = 0
    started: float | None = None
    """When it really did."""
    nodes: int = 0
    """How many it really ran on."""
    time_limit: float | None = None
    movable: bool = False
    """Whatever its queue says."""
    part: float = 1
    """Of its one GPU."""
    saves: bool = False
    """It keeps its progress when it is stopped."""
    line: int = 0
    """Of the trace."""
    product: str = ""
    """The only GPU that it runs on, as the nodes' label of GPU Feature Discovery has it."""
    idles: float = 0
    """For how long it keeps its GPUs once its work is done."""


class Trace(NamedTuple):
    jobs: list[Job]
    """In order of submission."""
    notes: list[str]


def read_trace(file: Path) -> Trace:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            data = stream.read(MAX_TRACE_BYTES + 1)
        if len(data) > MAX_TRACE_BYTES:
            raise InputError(f"it is over the limit of {MAX_TRACE_BYTES >> 20} MiB")
        jobs, notes = _read(slurm.with_separators(unpasted(to_text(data))))
    except (OSError, EOFError, zlib.error, csv.Error, InputError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    if not jobs:
        raise InputError("; ".join([f"{file} has no jobs", *notes]))
    first, last = jobs[0].submit, jobs[-1].submit
    if int(first) in _SPREADSHEET_DAYS and last - first < 1000 and any(job.submit % 1 for job in jobs):
        raise InputError(f"{file}: submit times such as {first} look like spreadsheet dates; save them as ISO dates")
    return Trace(jobs, notes)


def _header(text: str) -> tuple[int, str, dict[str, int]]:
    """Its line, the separator, and the position of each column."""
    missing, seen = list(_SOURCES), dict[str, int]()
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [
                re.sub(r"(?:[_ ]s|[_ ]?\(s\)|[_ (]+sec(?:onds)?\)?)$|[\s_-]", "", cell.strip().lower())
                for cell in cells
            ]
            found = {
                column: [at for known in written.split() for at, name in enumerate(names) if name == known]
                for column, written in (_COLUMNS | _EXTRA_COLUMNS).items()
            }
            at = {column: positions[0] for column, positions in found.items() if positions}
            lacking = [need for need, ways in _SOURCES.items() if not any(way <= at.keys() for way in ways)]
            if not lacking:
                if twice := [column for column in _COLUMNS if len(found[column]) > 1]:
                    raise InputError(f"line {number} has two columns for {twice[0]}; remove one")
                return number, separator, at | {"": len(cells)}
            if len(lacking) < len(missing):
                missing, seen = lacking, at
    needs = f"export it with `{_SACCT}`" if _is_slurm(seen) else "it needs submit_time, duration and gpus"
    if seen:
        raise InputError(f"the header has no column for {' or '.join(missing)}; {needs}")
    raise InputError("found no header with the columns submit_time, duration and gpus, or with those of sacct")


def _is_slurm(columns: Collection[str]) -> bool:
    return any(marks <= set(columns) for marks in _OF_SLURM)


def _read(text: str) -> Trace:
    header_line, separator, at = _header(text)
    from_slurm, jobs, left_out = _is_slurm(at), list[Job](), Counter[str]()
    notes = list[str]()
    reader = csv.reader(
        islice(io.StringIO(text, newline=None), header_line, None),
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if from_slurm and separator == "|" and '"|"' not in text[:9999] else csv.QUOTE_MINIMAL,
    )
    for row in reader:
        if not any(cell.strip() for cell in row) or _is_comment(row):
            continue
        if _TOTAL.fullmatch(row[0].strip()) and 0 not in at.values():
            notes[:] = ["left out the rows that are headed Total"]
            continue
        cells = {column: row[position].strip() if position < len(row) else "" for column, position in at.items()}
        try:
            _check(row, at[""], cells, separator, from_slurm)
            if from_slurm and slurm.is_step(cells.get("id", "")):
                continue
            if slurm.never_ran(cells) if from_slurm else _has_no_run(cells):
                left_out["never ran"] += 1
            elif (job := _slurm_job(cells) if from_slurm else _job(cells)) is None:
                left_out["had not ended"] += 1
            elif from_slurm and not (job.gpus and job.duration):
                left_out["never ran" if job.gpus else "used no GPUs"] += 1
            else:
                jobs.append(job._replace(line=header_line + reader.line_num))
        except InputError as error:
            raise InputError(f"line {header_line + reader.line_num}: {error}") from error
    notes += [f"left out {counted(count, 'job')} that {why}" for why, count in left_out.items()]
    if from_slurm and "priority" in at:
        notes.append("Slurm's Priority is not used: there it only orders jobs, and in Berth it would preempt")
    return Trace(sorted(jobs, key=lambda job: job.submit), notes)


def _check(row: list[str], width: int, cells: Mapping[str, str], separator: str, from_slurm: bool) -> None:
    if any(cell.strip() for cell in row[width:]):
        raise InputError("it has more cells than the header")
    if from_slurm and separator == "|" and len(row) < width - 1:
        raise InputError("it has fewer cells than the header")
    numbers = (cell for column, cell in cells.items() if column in _COLUMNS or column in _EXTRA_NUMBERS)
    if dotted := [cell for cell in numbers if separator == ";" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell)]:
        raise InputError(f"{dotted[0]!r} could be thousands or a decimal; write it without the point")


def _has_no_run(cells: Mapping[str, str]) -> bool:
    return not cells.keys() & {"duration", "seconds"} and slurm.is_unset(cells["start"])


def _job(cells: Mapping[str, str]) -> Job | None:
    """None for one whose end is not known."""
    submit = _moment(cells["submit"] if "submit" in cells else cells["eligible"])
    start = None if slurm.is_unset(cells.get("start", "")) else _moment(cells["start"], "start")
    if cells.keys() & {"duration", "seconds"}:
        duration = _duration(cells["seconds"] if "seconds" in cells else cells["duration"])
    elif start is None or slurm.is_unset(cells["end"]):
        return None
    elif (duration := _moment(cells["end"], "end") - start) < 0:
        raise InputError("it ends before it starts")
    asked = _number("gpus", cells["gpus"])
    if asked == 1 and cells.get("milli"):
        asked = min(_number("gpu_milli", cells["milli"]) / 1000, 1)
    return Job(
        submit,
        duration,
        1 if 0 < asked < 1 else _whole("gpus", cells["gpus"], 0),
        _whole("priority", cells.get("priority") or "0", -_LARGEST),
        cells.get("queue", ""),
        cells.get("required", "").lower(),
        _whole("spares", cells.get("spares") or "0", 0),
        start,
        part=asked if 0 < asked < 1 else 1,
        saves=_flag("saves", cells.get("saves", "")),
        idles=_duration(cells["idle"], "the idle time") if cells.get("idle") else 0,
    )


def _slurm_job(cells: Mapping[str, str]) -> Job | None:
    """A job that waited for another, or for its begin time, joins the line when it became eligible."""
    listed = (slurm.gpus_in(cells[column]) for column in ("tres", "gres", "asked") if column in cells)
    own = {"gpus": cells.get("gpus") or str(next(filter(None, listed), 0)), "priority": ""}
    own["queue"] = cells.get("queue") or cells.get("account") or cells.get("partition", "")
    if not slurm.is_unset(cells.get("eligible", "")):
        own["submit"] = cells["eligible"]
    if "duration" in cells:  # Slurm leaves out hours of 0.
        own["duration"] = re.sub(r"^(\d\d?:\d\d)$", r"0:\1", cells["duration"])
    job = _job({**cells, **own})
    nodes, limit = cells.get("nodes", ""), _CLOCK.fullmatch(cells.get("limit", ""))
    spread = int(whole[1]) if (whole := re.fullmatch(r"([0-9]{1,6})([.,]0+)?", nodes)) else 0
    return job and job._replace(nodes=spread, time_limit=_duration(limit[0]) if limit else None)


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


def _flag(column: str, text: str) -> bool:
    try:
        return bool(text) and _FLAG.validate_python(text)
    except ValidationError:
        raise InputError(f"{column} is {text[:40]!r}; write true or false") from None


def _whole(column: str, text: str, least: int) -> int:
    value = _number(column, text, least)
    if not value.is_integer():
        raise InputError(f"{column} is {text!r}, not a whole number")
    return int(value)


def _duration(text: str, what: str = "duration") -> float:
    if clock := _CLOCK.fullmatch(text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    return _number(what, text)


def _moment(text: str, what: str = "submit") -> float:
    if re.match(r"\d{4}[-/]\d\d[-/]\d\d", text):
        return seconds(text.replace("/", "-").removesuffix("UTC")) or 0
    if re.match(r"\d{1,2}([-/.])\w{1,9}\1\d{2,4}\b", text) or re.search("[A-Za-z]{3}", text):
        raise InputError(f"the {what} time is {text[:40]!r}; write it in seconds, or as 2026-03-01T09:30:00")
    return _number(f"the {what} time", text)
