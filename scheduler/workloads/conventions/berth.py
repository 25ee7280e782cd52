"""Berth's own keys, which win over every other convention's."""

import re

import durationpy

from scheduler.model import keys
from scheduler.model.limits import MAX_SPARES
from scheduler.model.objects import Terms
from scheduler.model.text import listed, whole_number
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, parse_count
from scheduler.workloads.positions import parse_index
from topology.errors import InputError

_PREFIX = "berth.dev/"
_LONGEST_PATIENCE = 366 * 86400


def _read(meta: Metadata) -> Reference:
    stated = [*meta.pod.labels, *meta.pod.annotations]
    if unknown := [key for key in stated if key.startswith(_PREFIX) and key not in keys.POD_KEYS]:
        valid = ", ".join(sorted(keys.POD_KEYS - {keys.PLAN, keys.NUDGE}))
        raise InputError(f"unknown key {listed(unknown)}; the valid ones are {valid}")
    if meta.pod.annotations.get(keys.GANG_SIZE) == "":
        whole_number(keys.GANG_SIZE, "")  # Raises: an empty size is a template's mistake, not an absent one.
    terms = Terms(
        minimum=parse_count(keys.GANG_SIZE, meta.get(keys.GANG_SIZE)),
        required=meta.get(keys.REQUIRED_TOPOLOGY),
        segment_size=parse_count(keys.SEGMENT_SIZE, meta.get(keys.SEGMENT_SIZE)),
        segment_level=meta.get(keys.SEGMENT_TOPOLOGY),
        spares=whole_number(keys.SPARES, meta.get(keys.SPARES) or "0", 0, MAX_SPARES),
        held=_is_true(keys.HOLD, meta.get(keys.HOLD)) or _is_true(keys.HOLD, meta.owner.get(keys.HOLD, "")),
        patience=_patience(meta.get(keys.PATIENCE)),
    )
    _is_true(keys.MOVABLE, meta.get(keys.MOVABLE))
    since = max(_seconds(meta.get(keys.IN_LINE_SINCE)), _seconds(meta.owner.get(keys.IN_LINE_SINCE, "")))
    rank = parse_index(keys.RANK, meta.get(keys.RANK))
    return Reference(meta.get(keys.GANG), terms, rank=rank, stepped_back_to=since)


def _is_true(key: str, text: str) -> bool:
    if text.strip().lower() not in ("", "true", "false"):
        raise InputError(f"{key} is {text[:40]!r}; it must be true or false")
    return text.strip().lower() == "true"


def _patience(text: str) -> float | None:
    if not (written := "".join(text.lower().split())):
        return None
    if not re.fullmatch(r"0|([0-9]{1,6}(\.[0-9]{1,6})?[dhms]){1,4}", written):
        raise InputError(f"{keys.PATIENCE} is {text[:40]!r}; it must be a duration with its unit, such as 30m or 1h30m")
    return min(durationpy.from_str(written).total_seconds(), _LONGEST_PATIENCE)


def _seconds(text: str) -> float:
    if text and not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,9})?", text.strip()):
        raise InputError(f"{keys.IN_LINE_SINCE} is {text[:40]!r}; it must be a time in Unix seconds")
    return float(text or 0)


BERTH = Convention(0, (_PREFIX,), _read)
