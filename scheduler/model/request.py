"""What the planner is asked, and what it answers."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from scheduler.model.pod import Shape
from scheduler.model.resources import Size, size_of
from scheduler.model.segments import SegmentRun, Together
from topology.errors import InputError


class Role(Struct, frozen=True, cache_hash=True):
    """Pods that are interchangeable."""

    shape: Shape
    ranks: tuple[int, ...]
    segmented: bool = False
    anywhere: bool = False
    """Exempt from the required level, as a Kueue pod set that states none."""
    refused: frozenset[str] = frozenset()
    """Nodes that kube-scheduler turned down."""
    together: tuple[Together, ...] = ()


class Request(Struct, frozen=True, cache_hash=True):
    roles: tuple[Role, ...]
    required: str = ""
    segment_size: int = 1
    segment_level: str = ""
    segment_base: int = 0
    """The rank at which the first segment starts."""
    segment_runs: tuple[SegmentRun, ...] = ()
    """Where segments are uneven, these give them, in order, and `segment_size` is the largest."""

    @property
    def pods(self) -> int:
        return sum(len(role.ranks) for role in self.roles)

    @property
    def size(self) -> Size:
        size = Size()
        for role in self.roles:
            size = size.plus(size_of(role.shape.requests), len(role.ranks))
        return size

    @property
    def unchecked(self) -> list[str]:
        return sorted({what for role in self.roles for what in role.shape.unchecked})

    def shapes(self) -> dict[int, Shape]:
        return {rank: role.shape for role in self.roles for rank in role.ranks}

    def segment_of(self, rank: int) -> range:
        """The ranks in this one's segment."""
        if not self.segment_runs:
            first = rank - (rank - self.segment_base) % self.segment_size
            return range(first, first + self.segment_size)
        run = self.segment_runs[bisect_right(self.segment_runs, rank, key=lambda run: run.first) - 1]
        if not run.first <= rank < run.end:
            return range(rank, rank + 1)
        first = rank - (rank - run.first) % run.size
        return range(first, min(first + run.size, run.end))


class Seat(NamedTuple):
    """A member that is already placed."""

    rank: int
    node: str
    shape: Shape
    segmented: bool = False
    anywhere: bool = False
    together: tuple[Together, ...] = ()


class Placement(Struct, frozen=True):
    nodes: dict[int, str] | None
    """Rank to node, or None if no placement was found."""
    exact: bool = True
    """The placement is proved the best; or, with no nodes, there is proved to be none."""


def segment_base(shapes: Mapping[int, Shape], segment_size: int, has_leader: bool) -> int:
    """Segments cover the pods with accelerators, less a leader that would be one too many."""
    workers = sorted(rank for rank, shape in shapes.items() if shape.accelerated) or sorted(shapes)
    if has_leader and len(workers) > 1 and len(workers) % segment_size == 1:
        workers = workers[1:]
    if len(workers) % segment_size:
        raise InputError(f"segment size {segment_size} does not divide the {len(workers)} workers")
    return workers[0]
