"""What is particular to the output of Slurm's sacct."""

import re
from collections.abc import Iterator, Mapping

from topology.errors import InputError

_RULER = re.compile(r"-+( -+)+ *")
_UNSET = ("", "none", "unknown", "n/a", "none assigned")
_TRACKED = re.compile(r"gres/gpu(:[^=]*)?=(\d{1,9})")
_GENERIC = re.compile(r"(?:gres[:/])?gpu(?::[^:]*?)??(?::(\d{1,9}))?")
_NEVER_RAN = ("pending", "pd")


def with_separators(text: str) -> str:
    """Without --parsable, sacct pads its columns, and rules each off under its heading."""
    lines = text.splitlines()
    at = next((at for at, line in enumerate(lines[1:20], 1) if _RULER.fullmatch(line)), None)
    if at is None:
        return text
    starts = [dashes.start() for dashes in re.finditer("-+", lines[at])]
    columns = [slice(start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)]

    def separated() -> Iterator[str]:
        for number, line in enumerate(lines):
            cells = (line[column].strip().replace("|", " ").replace('"', " ") for column in columns)
            yield "" if number == at else "|".join(cells)

    return "\n".join(separated())


def is_unset(cell: str) -> bool:
    return cell.lower() in _UNSET


def is_step(job_id: str) -> bool:
    """Such as 12.batch, 12_3.extern or 12+1.0. It runs inside its job's allocation."""
    return bool(re.fullmatch(r"\d+([_+]\d+)?\..+", job_id))


def never_ran(cells: Mapping[str, str]) -> bool:
    waiting = cells.get("state", "").lower() in _NEVER_RAN or "_[" in cells.get("id", "")
    return waiting or any(column in cells and is_unset(cells[column]) for column in ("start", "tres", "nodelist"))


def gpus_in(resources: str) -> int:
    """Of a TRES list, where a count by type repeats part of the plain one; or of an older GRES list."""
    if resources.endswith("+"):
        raise InputError(f"sacct has cut {resources[:40]!r} short; export it with --parsable2")
    entries = [entry.strip() for entry in re.sub(r"\([^()]*\)", "", resources.lower()).split(",")]
    tracked = [found for entry in entries if (found := _TRACKED.fullmatch(entry))]
    if plain := [found for found in tracked if not found[1]]:
        return int(plain[0][2])
    generic = (int(found[1] or 1) for entry in entries if "=" not in entry and (found := _GENERIC.fullmatch(entry)))
    return sum(int(found[2]) for found in tracked) + sum(generic)
