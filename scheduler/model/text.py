"""Small helpers for messages, and for whole numbers that users type."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from scheduler.model.limits import MAX_GANG_SIZE, MAX_NAME
from topology.errors import InputError

_LONGEST_MESSAGE = 4000
_LONG_WORD = re.compile(rf"(\S{{{2 * MAX_NAME}}})\S+")


def as_text(message: str) -> str:
    """A message may quote what users wrote, so it has no control characters, and is cut, before anyone reads it."""
    cut = _LONG_WORD.sub(r"\1...", message) if len(message) > 2 * MAX_NAME else message
    cut = cut if len(cut) <= _LONGEST_MESSAGE else cut[:_LONGEST_MESSAGE] + "..."
    return cut if cut.isprintable() else "".join(one if one.isprintable() else ascii(one)[1:-1] for one in cut)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def domain_noun(level: str) -> str:
    return "NVLink domain" if level == "nvlink" else level


def domains(count: int, level: str) -> str:
    if level == "leaf" and count != 1:
        return f"{count:,} leaves"
    return counted(count, domain_noun(level) if level.isalpha() else f"{level} domain")


def roughly(seconds: float) -> str:
    for below, unit, name in ((120, 1, "s"), (7200, 60, "min"), (3 * 86400, 3600, "h")):
        if seconds < below:
            return f"{seconds / unit:.1f} h" if name == "h" and seconds < 36000 else f"{seconds / unit:.0f} {name}"
    return f"{seconds / 86400:,.0f} d"


def listed(names: Iterable[str], most: int = 3) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


def by_number(name: str) -> str:
    """A sort key that puts w-2 before w-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), 2**35), UTC).isoformat()[:19] + "Z"


def whole_number(key: str, value: object, least: int = 1, most: int = MAX_GANG_SIZE) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise InputError(f"{key} is {text[:40]!r}; it must be a whole number from {least} to {most:,}")
    return int(text)
