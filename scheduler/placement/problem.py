"""A request laid over a view: only the resources it names, and its pods in interchangeable parts."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.model.resources import PORT_PREFIX, Resources
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import count_slots
from scheduler.placement.view import View
from topology.fabric import CLUSTER
from topology.schemes import NVLINK
from topology.tree import Tree


@dataclass(frozen=True, eq=False)
class Part:
    shape: Shape
    ranks: Sequence[int]
    need: Ints
    """[resources]"""
    eligible: Flags
    anywhere: bool
    step: int = 1
    """Above 1, the part is whole segments of this size."""
    tie: int | None = None
    """The segment that this part shares with other parts or with pinned members."""

    def slots(self, free: Ints, within: Flags | None = None) -> Ints:
        checkpoint()
        asked = np.flatnonzero(self.need)
        return count_slots(free, asked, self.need[asked], self.eligible if within is None else self.eligible & within)


class Problem:
    def __init__(self, view: View, request: Request, pinned: Sequence[Seat] = ()) -> None:
        self.view, self.request = view, request
        self.fabric = fabric = view.fleet.fabric
        self.required = fabric.resolve(request.required) if request.required else CLUSTER
        self.segment_level = fabric.resolve(request.segment_level) if request.segment_size > 1 else CLUSTER
        seats = [(seat, view.fleet.rows[seat.node]) for seat in pinned if seat.node in view.fleet.rows]
        self.pinned = np.zeros(len(view.fleet), np.bool_)
        self.pinned[[row for _, row in seats]] = True
        self.networked = request.pods + len(pinned) > 1

        self.resources = sorted({name for role in request.roles for name, _ in _asks(role.shape)})
        self.free = np.ones((len(self.resources), len(view.fleet)), np.int64)
        for index, name in enumerate(self.resources):
            if name in view.columns or not name.startswith((PORT_PREFIX, _EXCLUSIVE)):
                self.free[index] = view.free_of(name)
        for seat, row in seats:
            if seat.shape.exclusive and _EXCLUSIVE + seat.shape.exclusive in self.resources:
                self.free[self.resources.index(_EXCLUSIVE + seat.shape.exclusive), row] = 0

        self._home = self._domains_of(self.required, [row for seat, row in seats if not seat.anywhere])
        self._segment_rows: dict[int, list[int]] = {}
        for seat, row in seats:
            if seat.segmented and self.segment_level != CLUSTER:
                self._segment_rows.setdefault(request.segment_of(seat.rank).start, []).append(row)
        parts = [
            part for role, need, eligible in self._distinct(request.roles) for part in self._parts(role, need, eligible)
        ]
        self.parts = sorted(parts, key=lambda part: (-part.shape.gpus * len(part.ranks), -len(part.ranks)))
        """The largest first."""

    def _domains_of(self, level: str, rows: list[int]) -> Flags | None:
        domain_of = self.fabric.domain_of[level]
        return np.isin(domain_of, domain_of[rows]) if rows and level != CLUSTER else None

    def vector(self, requests: Resources) -> list[int]:
        amounts = dict(requests)
        return [amounts.get(name, 0) for name in self.resources]

    def _distinct(self, roles: Sequence[Role]) -> Iterable[tuple[Role, Ints, Flags]]:
        """Roles that are written differently but come to the same on this cluster are one, so the plan stays exact."""
        fleet, found = self.view.fleet, dict[Hashable, tuple[Role, Ints, Flags]]()
        for role in roles:
            need, eligible = self.vector(_asks(role.shape)), fleet.eligible(role.shape)
            if role.refused:
                eligible = eligible.copy()
                eligible[fleet.rows_of(role.refused)] = False
            if self._home is not None and not role.anywhere:
                eligible = eligible & self._home
            key = (*need, eligible.tobytes(), role.segmented, role.anywhere, role.shape.constraints.preferred)
            merged = replace(role, ranks=found[key][0].ranks + role.ranks) if key in found else role
            found[key] = merged, np.array(need, np.int64), eligible
        return found.values()

    def _parts(self, role: Role, need: Ints, eligible: Flags) -> list[Part]:
        if not role.segmented or self.segment_level == CLUSTER:
            return [Part(role.shape, sorted(role.ranks), need, eligible, role.anywhere)]

        segments: dict[range, list[int]] = {}
        for rank in sorted(role.ranks):
            segments.setdefault(self.request.segment_of(rank), []).append(rank)
        parts, whole = [], dict[int, list[int]]()
        for segment, ranks in segments.items():
            if len(ranks) == len(segment):
                whole.setdefault(len(segment), []).extend(ranks)
            else:
                beside = self._domains_of(self.segment_level, self._segment_rows.get(segment.start, []))
                allowed = eligible if beside is None else eligible & beside
                parts.append(Part(role.shape, ranks, need, allowed, role.anywhere, tie=segment.start))
        return [Part(role.shape, ranks, need, eligible, role.anywhere, size) for size, ranks in whole.items()] + parts

    @property
    def alike(self) -> bool:
        """Counting slots then decides whether it fits, and the planner is exact."""
        return len(self.parts) == 1 and self.parts[0].tie is None and not self.parts[0].anywhere

    @cached_property
    def tree(self) -> Tree:
        """Cliques are cut only as far as the levels asked for demand."""
        switches = [level for level in (self.required, self.segment_level) if level in self.fabric.levels[:-2]]
        if self.required == NVLINK or not switches:
            return self.fabric.tree()
        if self.segment_level == NVLINK:
            return self.fabric.tree(self.required)
        return self.fabric.tree(max(switches, key=self.fabric.levels.index))

    def cells(self, part: Part, level: str) -> tuple[Ints, Ints]:
        return self.fabric.cells(level, self.segment_level if part.step > 1 else level)

    def capacity(self, part: Part, slots: Ints, level: str) -> Ints:
        """How many of the part's pods each domain of a level holds."""
        cell_of, domain_of_cell = self.cells(part, level)
        in_cell = np.bincount(cell_of, slots, len(domain_of_cell)).astype(np.int64)
        domains = len(self.fabric.domains[level])
        return np.bincount(domain_of_cell, in_cell - in_cell % part.step, domains).astype(np.int64)

    def roomy_domains(self, free: Ints, level: str, parts: Sequence[Part] | None = None) -> Flags:
        """The domains that pass every count. For unlike parts that is needed, but not enough."""
        parts = self.parts if parts is None else parts
        domain_of, domains = self.fabric.domain_of[level], len(self.fabric.domains[level])
        roomy = np.ones(max(domains, 1), np.bool_)
        usable = np.zeros(len(domain_of), np.bool_)
        wanted: Counter[int] = Counter()
        for part in parts:
            slots = part.slots(free)
            roomy &= self.capacity(part, slots, CLUSTER if part.anywhere else level) >= len(part.ranks)
            if not part.anywhere and len(parts) > 1:
                usable |= slots > 0
                wanted.update({index: int(amount) * len(part.ranks) for index, amount in enumerate(part.need)})
        for index, amount in wanted.items():
            supply = np.bincount(domain_of, np.maximum(free[index], 0) * usable, len(roomy))
            roomy &= supply >= amount * (1 - 1e-12)
        return roomy


_EXCLUSIVE = "one-per-node/"


def _asks(shape: Shape) -> Resources:
    return (*shape.requests, (_EXCLUSIVE + shape.exclusive, 1)) if shape.exclusive else shape.requests
