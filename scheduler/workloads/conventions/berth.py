"""Berth's own keys, which win over every other convention's."""

from scheduler.model import keys
from scheduler.model.limits import MAX_SPARES
from scheduler.model.objects import Terms
from scheduler.model.text import listed, whole_number
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, parse_count
from scheduler.workloads.positions import parse_index
from topology.errors import InputError

_PREFIX = "berth.dev/"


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
    )
    return Reference(meta.get(keys.GANG), terms, rank=parse_index(keys.RANK, meta.get(keys.RANK)))


BERTH = Convention(0, (_PREFIX,), _read)
