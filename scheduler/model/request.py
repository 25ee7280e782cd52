"""What the planner is asked, and what it answers."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.groups import Confined, Subgroup
from scheduler.model.pod import Shape
from scheduler.model.resources import Size, size_of
from scheduler.model.rules import Identity
from scheduler.model.serving import NO_HINTS, Hints
from topology.errors import InputError

EVERY_NODE = ""


class Role(Struct, frozen=True, cache_hash=True):
    """Pods that are interchangeable."""

    shape: Shape
    ranks: tuple[int, ...]
    anywhere: bool = False
    """Exempt from the required level, as a Kueue pod set that states none."""
    refused: frozenset[str] = frozenset()
    """Nodes that kube-scheduler turned down."""
    crowded: frozenset[tuple[str, int]] = frozenset()
    """Nodes, or EVERY_NODE, with the most of these pods that kube-scheduler lets onto one."""


class Request(Struct, frozen=True, cache_hash=True):
    roles: tuple[Role, ...]
    required: str = ""
    confined: tuple[Confined, ...] = ()
    """Their ranks include those of members that are already placed."""
    identities: tuple[tuple[int, Identity], ...] = ()
    """By rank. Members of one role differ in these, which matters only where a rule looks at them."""
    hints: Hints = NO_HINTS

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
    def anonymous(self) -> "Request":
        """The same for gangs that differ only in their labels, and in which of equally close nodes they like."""
        return replace(self, identities=(), hints=NO_HINTS)

    @property
    def has_rules(self) -> bool:
        return any(role.shape.rules for role in self.roles)

    @property
    def levels(self) -> list[str]:
        """All that it requires, of the whole and of its subgroups."""
        return list(filter(None, dict.fromkeys((self.required, *(group.level for group in self.confined)))))

    @property
    def unchecked(self) -> list[str]:
        return sorted({what for role in self.roles for what in role.shape.unchecked})

    def shapes(self) -> dict[int, Shape]:
        return {rank: role.shape for role in self.roles for rank in role.ranks}

    def seats(self, nodes: Mapping[int, str]) -> list["Seat"]:
        """For those of the ranks that have a node."""
        identities = dict(self.identities)
        return [
            Seat(rank, nodes[rank], role.shape, role.anywhere, identities.get(rank))
            for role in self.roles
            for rank in role.ranks
            if rank in nodes
        ]


class Seat(NamedTuple):
    """A member that is already placed."""

    rank: int
    node: str
    shape: Shape
    anywhere: bool = False
    identity: Identity | None = None
    subgroups: tuple[Subgroup, ...] = ()
    """For one that is kept, those of the member that it is kept for."""

    @property
    def labelled_shape(self) -> Shape:
        return self.shape.labelled(self.identity) if self.identity else self.shape


class Placement(Struct, frozen=True):
    nodes: dict[int, str] | None
    """Rank to node, or None if no placement was found."""
    exact: bool = True
    """The placement is proved the best; or, with no nodes, there is proved to be none."""
    waves: list[list[int]] = []
    """Ranks, where kube-scheduler lets them in only one wave after another. Empty if any order will do."""


def segment_base(shapes: Mapping[int, Shape], segment_size: int, has_leader: bool) -> int:
    """Segments cover the pods with accelerators, less a leader that would be one too many."""
    workers = sorted(rank for rank, shape in shapes.items() if shape.accelerated) or sorted(shapes)
    if has_leader and len(workers) > 1 and len(workers) % segment_size == 1:
        workers = workers[1:]
    if len(workers) % segment_size:
        raise InputError(f"segment size {segment_size} does not divide the {len(workers)} workers")
    return workers[0]
