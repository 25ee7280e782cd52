"""Parses `nvidia-smi topo -m`, as people paste it."""

import re
from functools import lru_cache

from topology.errors import InputError
from topology.layout import MAX_GPUS, Layout, Source

MAX_MATRIX_CHARACTERS = 1 << 20
_MAX_DEVICES = 256

_ANSI = re.compile(r"(?:\x1b|\^\[)?\[\d{1,3}(?:;\d{1,3}){0,4}m")
_LINK = r"NV\d{1,3}|NODE|SYS|SOC|PHB|PXB|PIX|X"
_CELL = re.compile(rf"[ \t]*({_LINK})", re.IGNORECASE)
_ROW = re.compile(rf"([A-Za-z][\w.-]*)\s+(?=(?:{_LINK})+(?:\s|$))", re.IGNORECASE)
_HEADER = re.compile(r"GPU0\s*(?:GPU1|CPU|[A-Za-z][\w.-]*\d|$)", re.IGNORECASE)
_GPU = re.compile(r"GPU\d+", re.IGNORECASE)
_NIC_NAME = re.compile(r"(NIC\d+):\s*(\S+)", re.IGNORECASE)


@lru_cache(maxsize=256)
def parse_matrix(text: str, source: Source = "saved matrix") -> Layout:
    if len(text) > MAX_MATRIX_CHARACTERS:
        raise InputError("this is over 1 MiB, far more than `nvidia-smi topo -m` prints")
    lines = [line.lstrip(" \t>").rstrip() for line in _ANSI.sub("", text).replace("\xa0", " ").splitlines()]
    rows = _rows(lines)
    header = next((line for line in lines if _HEADER.match(line) and not _ROW.match(line)), "")
    gpus = [name for name in rows if _GPU.fullmatch(name)]
    if not gpus:
        raise InputError("found no GPU rows; expected the output of `nvidia-smi topo -m`")
    if len(gpus) > MAX_GPUS or len(rows) > _MAX_DEVICES:
        raise InputError(f"a matrix may have at most {MAX_GPUS} GPUs and {_MAX_DEVICES} devices")

    columns = _GPU.sub(lambda gpu: f" {gpu.group()} ", re.split(r"(?i)CPU\s*Affinity", header)[0]).split()
    names = [_canonical(name) for name in columns] or list(rows)
    _check_square(names, rows)
    has_numa = bool(re.search(r"(?i)NUMA\s*Affinity", header))
    legend = {found[1].upper(): found[2] for line in lines if (found := _NIC_NAME.fullmatch(line))}
    nics = [name for name in names if name not in gpus]
    at = [names.index(name) for name in gpus + nics]
    after_numa = 1 if re.search(r"(?i)GPU\s*NUMA", header) else 0
    numa_cells = {gpu: _numa_cell(rows[gpu][1], after_numa) if has_numa else "" for gpu in gpus}
    # A machine may leave the affinity columns blank. Then every row ends early, unlike in a paste that is cut off.
    if 0 < len(short := [gpu for gpu, cell in numa_cells.items() if cell is None]) < len(gpus):
        raise InputError(f"row {short[0]} ends before its NUMA columns; is it cut off?")
    numbers = (re.match(r"\s*(\d{1,6})", cell or "") for cell in numa_cells.values())
    return Layout(
        cells=tuple(tuple(rows[gpu][0][column] for column in at) for gpu in gpus),
        numa=tuple(int(number[1]) if number else None for number in numbers),
        nics=tuple(legend.get(name, name) for name in nics),
        source=source,
    )


def _canonical(name: str) -> str:
    return name.upper() if re.fullmatch(r"(?i)(GPU|NIC)\d+", name) else name


def _rows(lines: list[str]) -> dict[str, tuple[list[str], str]]:
    """Device name to its link cells and the rest of its line."""
    rows: dict[str, tuple[list[str], str]] = {}
    for line in lines:
        start = _ROW.match(line)
        if not start:
            continue
        name, at, cells = _canonical(start[1]), start.end(), []
        # Cell by cell and not by splitting, since pastes lose the tab between two cells.
        while cell := _CELL.match(line, at):
            cells.append(cell[1].upper().replace("SOC", "SYS"))
            at = cell.end()
        if name in rows:
            raise InputError(f"row {name} appears twice; give one node's matrix at a time")
        rows[name] = cells, line[at:]
    return rows


def _check_square(names: list[str], rows: dict[str, tuple[list[str], str]]) -> None:
    for name, (cells, _) in rows.items():
        if name not in names:
            raise InputError(f"row {name} has no column in the header")
        if len(cells) != len(names):
            raise InputError(f"row {name} has {len(cells)} links where {len(names)} are expected; is it cut off?")
    for name in names:
        if name not in rows:
            raise InputError(f"row {name} is missing; is the matrix cut off?")
    for index, name in enumerate(names):
        for column, other in enumerate(names):
            cell, mirror = rows[name][0][column], rows[other][0][index]
            if (cell == "X") != (index == column):
                raise InputError(f"row {name} has {cell} under {other}; X belongs on the diagonal alone")
            if cell != mirror:
                raise InputError(f"row {name} has {cell} under {other}, but row {other} has {mirror} under {name}")


def _numa_cell(rest: str, columns_after: int) -> str | None:
    """CPU Affinity can be empty, so a short row is read from its end. None if the row ends too soon."""
    fields = rest.split()
    if len(fields) >= 2 + columns_after:
        return fields[1]
    if rest.count("\t") >= 2:
        return rest.split("\t")[2]
    if rest.strip().upper() == "N/A":
        return ""
    is_numa = len(fields) == 1 + columns_after and (fields[0].isdigit() or fields[0].upper() == "N/A")
    return fields[0] if is_numa else None
