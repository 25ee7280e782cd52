"""Berth's own keys, which win over every other convention's."""

import re
from collections import defaultdict
from functools import lru_cache

import durationpy

from scheduler.model import keys
from scheduler.model.groups import Segments, parse_segments
from scheduler.model.limits import MAX_SPARES
from scheduler.model.objects import Terms
from scheduler.model.text import listed, whole_number
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, parse_count
from scheduler.workloads.positions import parse_index
from topology.errors import InputError

_PREFIX = "berth.dev/"
_ON_OWNER = (keys.HOLD, keys.IN_LINE_SINCE, keys.TIME_LIMIT, keys.AFTER, keys.BACKFILL, keys.NOTICE, keys.SAVES_ON_STOP)
_LONGEST = 366 * 86400
_MOST_PREDECESSORS = 100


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
    shared = _read_shared(frozenset(stated.items()), tuple(meta.owner.get(key, "") for key in _ON_OWNER))
    return shared._replace(rank=parse_index(keys.RANK, rank)) if rank else shared


@lru_cache(maxsize=256)
def _read_shared(items: frozenset[tuple[str, str]], on_owner: tuple[str, ...]) -> Reference:
    """All but the rank, which a gang's members have in common."""
    stated, owner = defaultdict(str, items), dict(zip(_ON_OWNER, on_owner, strict=True))
    if unknown := sorted(stated.keys() - keys.POD_KEYS):
        valid = ", ".join(sorted(keys.POD_KEYS - {keys.PLAN, keys.NUDGE, keys.DRAIN}))
        raise InputError(f"unknown key {listed(unknown)}; the valid ones are {valid}")
    terms = Terms(
        minimum=parse_count(keys.GANG_SIZE, stated[keys.GANG_SIZE]),
        required=stated[keys.REQUIRED_TOPOLOGY],
        segments=_segments(stated[keys.SEGMENTS], stated[keys.SEGMENT_SIZE], stated[keys.SEGMENT_TOPOLOGY]),
        spares=whole_number(keys.SPARES, stated[keys.SPARES] or "0", 0, MAX_SPARES),
        held=_is_true(keys.HOLD, stated[keys.HOLD]) or _is_true(keys.HOLD, owner[keys.HOLD]),
        patience=_duration(keys.PATIENCE, stated[keys.PATIENCE]),
        time_limit=_duration(keys.TIME_LIMIT, stated[keys.TIME_LIMIT] or owner[keys.TIME_LIMIT]),
        after=predecessors(stated[keys.AFTER] or owner[keys.AFTER]),
        never_borrows=not _is_true(keys.BACKFILL, stated[keys.BACKFILL] or owner[keys.BACKFILL] or "true"),
        notice=_duration(keys.NOTICE, stated[keys.NOTICE] or owner[keys.NOTICE]) or 0,
        saves_on_stop=_is_true(keys.SAVES_ON_STOP, stated[keys.SAVES_ON_STOP] or owner[keys.SAVES_ON_STOP]),
    )
    if terms.time_limit == 0:
        raise InputError(f"{keys.TIME_LIMIT} is 0; give the time that the job needs, or leave it out")
    _is_true(keys.MOVABLE, stated[keys.MOVABLE])
    since = max(_seconds(stated[keys.IN_LINE_SINCE]), _seconds(owner[keys.IN_LINE_SINCE]))
    return Reference(stated[keys.GANG], terms, stepped_back_to=since)


def _segments(layers: str, size: str, level: str) -> tuple[Segments, ...]:
    if layers and (size or level):
        raise InputError(f"give {keys.SEGMENTS}, or else {keys.SEGMENT_SIZE} with {keys.SEGMENT_TOPOLOGY}")
    if size or level:
        return (Segments(parse_count(keys.SEGMENT_SIZE, size) or 0, level),)
    return parse_segments(keys.SEGMENTS, layers)


def _is_true(key: str, text: str) -> bool:
    if text.strip().lower() not in ("", "true", "false"):
        raise InputError(f"{key} is {text[:40]!r}; it must be true or false")
    return text.strip().lower() == "true"


def _duration(key: str, text: str) -> float | None:
    if not (written := "".join(text.lower().split())):
        return None
    if not re.fullmatch(r"0|([0-9]{1,6}(\.[0-9]{1,6})?[dhms]){1,4}", written):
        raise InputError(f"{key} is {text[:40]!r}; it must be a duration with its unit, such as 30m or 1h30m")
    return min(durationpy.from_str(written).total_seconds(), _LONGEST)


def predecessors(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(re.findall(r"[^\s,;]+", text)))
    if len(names) > _MOST_PREDECESSORS:
        raise InputError(f"{keys.AFTER} names {len(names):,} jobs, and may name {_MOST_PREDECESSORS}")
    if wrong := [name for name in names if not re.fullmatch(r"[A-Za-z0-9._-]{1,253}", name)]:
        raise InputError(f"{keys.AFTER} has {wrong[0][:40]!r}; give the names of jobs in its namespace, with commas")
    return names


def _seconds(text: str) -> float:
    if text and not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,9})?", text.strip()):
        raise InputError(f"{keys.IN_LINE_SINCE} is {text[:40]!r}; it must be a time in Unix seconds")
    return float(text or 0)


BERTH = Convention(0, (_PREFIX,), _read)
