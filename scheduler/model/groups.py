"""A gang is a tree of subgroups, each with a minimum and a level. Every convention is read into these."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from scheduler.model.limits import MAX_LAYERS, MAX_NESTING
from scheduler.model.text import whole_number
from topology.errors import InputError


class Kind(Enum):
    NAMED = "named"
    SEGMENT = "segment"
    """A run of consecutive ranks."""
    REPLICA = "replica"
    """One of a service's. It is kept as close as it can be, and its seats are its own while it restarts."""


class Subgroup(NamedTuple):
    """It runs whole or not at all. A pod may be in several that cross, such as a role and a segment."""

    name: str
    """Unique in its gang, and as a message calls it."""
    minimum: int = 0
    """The members that it needs to be whole..."""
    least: int = 0
    """...and the whole subgroups just below it."""
    level: str = ""
    """Its members share one domain of this."""
    parent: str = ""
    kind: Kind = Kind.NAMED


def role_named(role: str) -> str:
    return f"role {role}"


def roles_with(minimums: Iterable[tuple[str, int]]) -> tuple[Subgroup, ...]:
    return tuple(Subgroup(role_named(role), minimum) for role, minimum in minimums)


def with_ancestors(name: str, by_name: Mapping[str, Subgroup]) -> Iterator[Subgroup]:
    """The narrowest first. Nothing for a name that is not there."""
    for _ in range(MAX_NESTING):
        if (subgroup := by_name.get(name)) is None:
            return
        yield subgroup
        if (name := subgroup.parent) and name not in by_name:
            raise InputError(f"{subgroup.name} has the parent {name}, which is not declared")
    raise InputError(f"the parents of {name} form a circle, or are over {MAX_NESTING} deep")


def fewest_members(subgroups: Sequence[Subgroup]) -> int:
    """With which all those at the top are whole. Raises InputError unless they form a tree."""
    by_name = {subgroup.name: subgroup for subgroup in subgroups}
    depth = {name: len(list(with_ancestors(name, by_name))) for name in by_name}
    below: dict[str, list[int]] = {}
    for subgroup in sorted(by_name.values(), key=lambda subgroup: -depth[subgroup.name]):
        in_children = sum(sorted(below.get(subgroup.name, ()))[: subgroup.least])
        below.setdefault(subgroup.parent, []).append(max(subgroup.minimum, in_children))
    return sum(below.get("", ()))


class Segments(NamedTuple):
    """Each run of `size` consecutive ranks is a subgroup."""

    size: int
    level: str
    ranks: range | None = None
    """Those that are cut, where an operator says; the last segment may then be short. Otherwise the workers'."""

    def around(self, rank: int, base: int = 0) -> range | None:
        """The segment that has this rank. Without `ranks`, the first one starts at the base."""
        ranks = range(base, rank + self.size) if self.ranks is None else self.ranks
        first = rank - (rank - ranks.start) % self.size
        return range(first, min(first + self.size, ranks.stop)) if rank in ranks else None

    def each(self) -> Iterator[range]:
        ranks = self.ranks or range(0)
        return (range(first, min(first + self.size, ranks.stop)) for first in ranks[:: self.size])


def segments_with(rank: int, layers: Iterable[Segments], base: int = 0) -> tuple[Subgroup, ...]:
    found = ((layer.level, layer.around(rank, base)) for layer in layers)
    return tuple(
        Subgroup(f"ranks {run.start} to {run.stop - 1} in one {level}", len(run), 0, level, "", Kind.SEGMENT)
        for level, run in found
        if run and len(run) > 1
    )


def segments_over(own: Sequence[Segments], other: Sequence[Segments]) -> tuple[Segments, ...]:
    """A lone size or level is filled in from the other's. Where the two agree, the other's cut stands."""
    if len(own) != 1 or own[0].ranks is not None or not other:
        return tuple(own or other)
    size, level = own[0].size, own[0].level or other[0].level
    if all(layer.level == level for layer in other) and size in (0, *(layer.size for layer in other)):
        return tuple(other)
    return (Segments(size or min(layer.size for layer in other), level),)


def check_nesting(layers: Sequence[Segments], key: str) -> None:
    """The layers are of the same ranks, the widest first."""
    if len(layers) > MAX_LAYERS:
        raise InputError(f"{key} has {len(layers):,} layers, and may have {MAX_LAYERS}")
    for wider, narrower in pairwise(layers):
        if wider.size % narrower.size:
            raise InputError(f"in {key}, {narrower.size} does not divide {wider.size}; give the widest layer first")


def parse_segments(key: str, text: str) -> tuple[Segments, ...]:
    """As in `64@spine,16@nvlink`."""
    layers = []
    for entry in filter(str.strip, re.split("[,;]", text)):
        size, _, level = (part.strip() for part in entry.partition("@"))
        if not level:
            raise InputError(f"{key} has {entry.strip()[:40]!r}; write SIZE@LEVEL, as in 64@spine,16@nvlink")
        layers.append(Segments(whole_number(f"a size in {key}", size), level))
    check_nesting(layers, key)
    return tuple(layers)


class Confined(NamedTuple):
    """What the planner knows of a subgroup: these ranks share one domain."""

    level: str
    """Empty for the narrowest that has room."""
    ranks: tuple[int, ...]
    is_segment: bool = False
