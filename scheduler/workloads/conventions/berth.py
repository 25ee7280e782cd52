"""Berth's own keys, which win over every other convention's."""

import re
from collections import defaultdict
from functools import lru_cache

import durationpy

from scheduler.model import keys
from scheduler.model.limits import MAX_SPARES
from scheduler.model.objects import Terms
from scheduler.model.text import listed, whole_number
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, parse_count
from scheduler.workloads.positions import parse_index
from topology.errors import InputError

_PREFIX = "berth.dev/"
_ON_OWNER = (keys.HOLD, keys.IN_LINE_SINCE)
_LONGEST_PATIENCE = 366 * 86400


def _read(meta: Metadata) -> Reference:
    """A label wins over an annotation."""
    pod, stated = meta.pod, dict[str, str]()
    for source in (pod.annotations, pod.labels):
        for key, text in source.items():
            if key.startswith(_PREFIX) and (text or key not in stated):
                stated[key] = text
    if pod.annotations.get(keys.GANG_SIZE) == "":
        whole_number(keys.GANG_SIZE, "")  # Raises: an empty size is a template's mistake, not an absent one.
    rank = stated.pop(keys.RANK, "")
    shared = _read_shared(frozenset(stated.items()), *(meta.owner.get(key, "") for key in _ON_OWNER))
    return shared._replace(rank=parse_index(keys.RANK, rank)) if rank else shared


@lru_cache(maxsize=256)
def _read_shared(items: frozenset[tuple[str, str]], owner_held: str, owner_since: str) -> Reference:
    """All but the rank, which a gang's members have in common."""
    stated = defaultdict(str, items)
    if unknown := sorted(stated.keys() - keys.POD_KEYS):
        valid = ", ".join(sorted(keys.POD_KEYS - {keys.PLAN, keys.NUDGE}))
        raise InputError(f"unknown key {listed(unknown)}; the valid ones are {valid}")
    terms = Terms(
        minimum=parse_count(keys.GANG_SIZE, stated[keys.GANG_SIZE]),
        required=stated[keys.REQUIRED_TOPOLOGY],
        segment_size=parse_count(keys.SEGMENT_SIZE, stated[keys.SEGMENT_SIZE]),
        segment_level=stated[keys.SEGMENT_TOPOLOGY],
        spares=whole_number(keys.SPARES, stated[keys.SPARES] or "0", 0, MAX_SPARES),
        held=_is_true(keys.HOLD, stated[keys.HOLD]) or _is_true(keys.HOLD, owner_held),
        patience=_patience(stated[keys.PATIENCE]),
    )
    _is_true(keys.MOVABLE, stated[keys.MOVABLE])
    since = max(_seconds(stated[keys.IN_LINE_SINCE]), _seconds(owner_since))
    return Reference(stated[keys.GANG], terms, stepped_back_to=since)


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
