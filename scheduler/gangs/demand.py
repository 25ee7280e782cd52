"""What a gang asks for now, and the one way from ranks to a request for the planner."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model.objects import Terms
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Placement, Request, Role, Seat
from scheduler.model.resources import Size, size_of
from scheduler.model.segments import Together
from scheduler.placement.fleet import Fleet
from scheduler.placement.planner import plan
from scheduler.placement.view import View


class Traits(NamedTuple):
    """All that the planner knows of one rank. The fields are those of a Role, and the last of a Seat."""

    shape: Shape
    segmented: bool = False
    anywhere: bool = False
    together: tuple[Together, ...] = ()

    @classmethod
    def of(cls, role: Role) -> "Traits":
        return cls(role.shape, role.segmented, role.anywhere, role.together)


def request_for(
    traits: Mapping[int, Traits], terms: Terms, segment_base: int, refused: Mapping[Shape, Iterable[str]] | None = None
) -> Request:
    """Ranks with equal traits make one role."""
    grouped: dict[Traits, list[int]] = {}
    for rank in sorted(traits):
        grouped.setdefault(traits[rank], []).append(rank)
    roles = tuple(
        Role(shape, tuple(ranks), segmented, anywhere, frozenset((refused or {}).get(shape, ())), together)
        for (shape, segmented, anywhere, together), ranks in grouped.items()
    )
    size = max((run.size for run in terms.segments), default=terms.segment_size or 1)
    return Request(roles, terms.required, size, terms.segment_level, segment_base, terms.segments)


def request_for_one(shape: Shape) -> Request:
    return request_for({0: Traits(shape)}, Terms(), 0)


def seats_of(request: Request, nodes: Mapping[int, str]) -> list[Seat]:
    return [Seat(rank, nodes[rank], *Traits.of(role)) for role in request.roles for rank in role.ranks if rank in nodes]


def _parted(fleet: Fleet, request: Request, seats: Iterable[Seat]) -> bool:
    """A seat was held before its pod came, and those it goes with may have gone elsewhere since."""
    sharing: dict[Together, list[str]] = {}
    for seat in seats:
        domains = [*seat.together, *([] if seat.anywhere else [Together(request.required, "")])]
        if seat.segmented:
            domains.append(Together(request.segment_level, f"segment {request.segment_of(seat.rank).start}"))
        for together in domains:
            sharing.setdefault(together, []).append(seat.node)
    return any(fleet.split(nodes, together.level) for together, nodes in sharing.items())


@dataclass(frozen=True)
class Demand:
    request: Request
    pods: dict[int, Pod]
    """By rank: those to bind now. Room for the request's other ranks is held."""
    queue: str
    priority: int
    created: float
    starts_gang: bool = False
    essential: bool = True
    """The gang is below its minimum without it."""
    pinned: tuple[Seat, ...] = ()
    kept: tuple[Seat, ...] = ()
    """Those of the pinned that are only held room, for members that are still to come."""
    offered: Mapping[int, str] = field(default_factory=dict)
    """By rank: a node to take if it has room, such as the one held for it."""

    @classmethod
    def of_pod(cls, pod: Pod) -> "Demand":
        return cls(request_for_one(pod.shape), {0: pod}, pod.queue, pod.priority, pod.created, starts_gang=True)

    @property
    def repairing(self) -> bool:
        return self.essential and bool(self.pinned)

    @property
    def absent(self) -> int:
        """How many of its ranks have no pod to bind yet."""
        return self.request.pods - len(self.pods)

    @cached_property
    def size(self) -> Size:
        """With the kept room: all that the gang has beyond its live members, once this is granted."""
        size = self.request.size
        for seat in self.kept:
            size = size.plus(size_of(seat.shape.requests))
        return size

    @cached_property
    def deadlines(self) -> dict[tuple[float | None, float | None], Pod]:
        """One pod for each distinct limit on how long it runs."""
        return {(pod.time_limit, pod.job_deadline): pod for pod in self.pods.values()}

    @cached_property
    def preempts(self) -> bool:
        return all(pod.preempts for pod in self.pods.values())

    def ends_by(self, now: float) -> float | None:
        """The latest that it can run to, were it to start now."""
        known = [end for pod in self.deadlines.values() if (end := pod.ends_by(now)) is not None]
        return max(known) if len(known) == len(self.deadlines) and not self.absent else None

    def within(self, view: View) -> View:
        """From a view in which all the gang's holds are free, the one to plan this demand on."""
        return view.plus(((seat.node, seat.shape.requests) for seat in self.kept), -1)

    def plan(self, view: View) -> Placement:
        """A member gets the node offered to it where it can, and the planner places the others."""
        view = self.within(view)
        if not self.offered:
            return plan(view, self.request, self.pinned)
        seated, roles, rest_of_view = [], [], view
        for role in self.request.roles:
            slots, taken = rest_of_view.slots(role.shape), Counter[str]()
            nodes = {}
            for rank in role.ranks:
                node = self.offered.get(rank, "")
                row = view.fleet.rows.get(node)
                if row is not None and node not in role.refused and taken[node] < slots[row]:
                    nodes[rank] = node
                    taken[node] += 1
            seated += [Seat(rank, node, *Traits.of(role)) for rank, node in nodes.items()]
            rest_of_view = rest_of_view.taking(nodes, dict.fromkeys(nodes, role.shape))
            if len(nodes) < len(role.ranks):
                roles.append(replace(role, ranks=tuple(rank for rank in role.ranks if rank not in nodes)))
        if _parted(view.fleet, self.request, (*self.pinned, *seated)):
            return plan(view, self.request, self.pinned)
        offered = {seat.rank: seat.node for seat in seated}
        if not roles:
            return Placement(offered)
        rest = plan(rest_of_view, replace(self.request, roles=tuple(roles)), (*self.pinned, *seated))
        if rest.nodes is not None:
            return Placement(rest.nodes | offered, rest.exact)
        return plan(view, self.request, self.pinned) if seated else rest
