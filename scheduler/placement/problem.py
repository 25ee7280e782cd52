"""A request laid over a view: only the resources and rules that it names, and its pods in interchangeable parts."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.model.cards import shares_in
from scheduler.model.pod import Shape
from scheduler.model.request import EVERY_NODE, Request, Role, Seat
from scheduler.model.resources import Resources
from scheduler.placement.bounds import Bound, cap_bounds, rival_bounds
from scheduler.placement.cards import CardRoom
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.nesting import SEGMENT, Nesting
from scheduler.placement.parts import Part, Together, mates
from scheduler.placement.rules.admission_waves import Seated, admission_waves
from scheduler.placement.rules.members import MemberRules, told_apart
from scheduler.placement.rules.tallies import Attraction, Repulsion
from scheduler.placement.view import View
from topology.network import CLUSTER
from topology.schemes import NODE, NVLINK
from topology.tree import Tree


class Problem:
    """`free` is [rows, nodes]: a row for each rule, then one for each resource."""

    def __init__(self, view: View, request: Request, pinned: Sequence[Seat] = ()) -> None:
        self.view, self.request = view, request
        self.fabric = fabric = view.fleet.fabric
        self.required = fabric.resolve(request.required) if request.required else CLUSTER
        seats = [(seat, view.fleet.rows[seat.node]) for seat in pinned if seat.node in view.fleet.rows]
        self.seats = [seat for seat, _ in seats]
        self.pinned = np.zeros(len(view.fleet), np.bool_)
        self.pinned[[row for _, row in seats]] = True
        self.networked = request.pods + len(pinned) > 1

        roles = told_apart(view.occupancy, request)
        self.rules = MemberRules(view.fleet, view.occupancy, (role.shape for role in roles))
        names, table = {name for role in roles for name, _ in role.shape.requests}, view.fleet.card_table
        self._table = table if table and any(table.concerns(role.shape.requests) for role in roles) else None
        self.resources = sorted(names.union(self._table.names_among(view.columns)) if self._table else names)
        self._crowded = list(dict.fromkeys(role.crowded for role in roles if role.crowded))
        self.free = np.vstack([self.rules.free, *map(view.booked, self.resources), *map(self._room_in, self._crowded)])

        self._home = self._domains_of(self.required, [row for seat, row in seats if not seat.anywhere])
        self._pinned_rows: dict[Together, list[int]] = {}
        parts = list(self._distinct(roles))
        if request.confined:
            nesting = Nesting(fabric, request.confined, {*request.shapes(), *(seat.rank for seat in self.seats)})
            for seat, row in seats:
                for together in nesting.paths.get(seat.rank, ()):
                    self._pinned_rows.setdefault(together, []).append(row)
            parts = [piece for part in parts for piece in self._pieces(part, nesting)]
        self.parts = sorted(
            self._simplified(self._attracted(parts)),
            key=lambda part: (-part.shape.gpus * len(part.ranks), -len(part.ranks)),
        )
        """The largest first."""

    def _room_in(self, crowded: frozenset[tuple[str, int]]) -> Ints:
        """What refusals have taught is one more resource, of which each of the role's pods takes one."""
        most, rows = dict(crowded), self.view.fleet.rows
        room = np.full(len(self.view.fleet), most.get(EVERY_NODE, MANY))
        for node in most.keys() & rows.keys():
            room[rows[node]] = most[node]
        return room

    def vector(self, requests: Resources) -> list[int]:
        """For the rows of `free` after the rules'."""
        amounts = dict(requests)
        return [amounts.get(name, 0) for name in self.resources] + [0] * len(self._crowded)

    def card_room(self, shape: Shape, first_row: int) -> CardRoom | None:
        """For a matrix in which the resources start at that row."""
        if not (self._table and self._table.concerns(shape.requests)):
            return None
        return self._table.room({name: row for row, name in enumerate(self.resources, first_row)})

    def _domains_of(self, level: str, rows: list[int]) -> Flags | None:
        domain_of = self.fabric.domain_of[level]
        return np.isin(domain_of, domain_of[rows]) if rows and level != CLUSTER else None

    def _joined(self, part: Part, together: Together) -> Part:
        beside = self._domains_of(together.level, self._pinned_rows.get(together, []))
        eligible = part.eligible if beside is None else part.eligible & beside
        return dataclasses.replace(part, eligible=eligible, together=(*part.together, together))

    def _distinct(self, roles: Sequence[Role]) -> Iterable[Part]:
        """Roles that are written differently but come to the same on this cluster are one, so the plan stays exact."""
        found: dict[Hashable, tuple[Role, Ints, Ints, Flags, list[int]]] = {}
        for role in roles:
            checkpoint()
            shape, (need, load), eligible = role.shape, self._need_and_load(role), self._eligible(role)
            traits = (role.anywhere, shape.constraints.preferred, shape.preferences)
            key = (load.tobytes(), eligible.tobytes(), self.rules.obeyed[shape], traits)
            found.setdefault(key, (role, need, load, eligible, []))[-1].extend(role.ranks)
        for role, need, load, eligible, ranks in found.values():
            shape, cards = role.shape, self.card_room(role.shape, len(self.rules.all))
            yield Part(shape, sorted(ranks), need, load, eligible, role.anywhere, self.rules.obeyed[shape], cards=cards)

    def _need_and_load(self, role: Role) -> tuple[Ints, Ints]:
        adds = self.rules.adds(role.shape)
        need = np.array([0] * len(adds) + self.vector(role.shape.requests), np.int64)
        if role.crowded:
            need[len(adds) + len(self.resources) + self._crowded.index(role.crowded)] = 1
        load = need.copy()
        load[: len(adds)] = adds
        for share, _ in shares_in(role.shape.requests) if self._table else ():
            need[len(adds) + self.resources.index(share.name)] = 0
        return need, load

    def _eligible(self, role: Role) -> Flags:
        eligible = self.view.eligible(role.shape)
        if role.shape.rules:
            eligible = eligible & self.rules.labelled(role.shape)
        if role.refused:
            eligible = eligible.copy()
            eligible[self.view.fleet.rows_of(role.refused)] = False
        return eligible if self._home is None or role.anywhere else eligible & self._home

    def _pieces(self, part: Part, nesting: Nesting) -> Iterator[Part]:
        for ranks, together, layers in nesting.pieces(part.ranks):
            checkpoint()
            yield reduce(self._joined, together, dataclasses.replace(part, ranks=ranks, layers=layers))

    def _attracted(self, parts: list[Part]) -> list[Part]:
        """Where an affinity can be met only by one member, or by the first of those that have it, they go together."""
        for rule in self.rules.all:
            if isinstance(rule, Attraction) and rule.first(self.free):
                checkpoint()
                counted = sum(len(part.ranks) for part in parts if part.load[rule.row])
                if not rule.supplied or counted == 1:
                    level = self.fabric.intersection(*(domains.level for domains in rule.keys))
                    together = Together(level, f"affinity {rule.row}")
                    parts = [
                        self._joined(part, together) if rule in part.rules or part.load[rule.row] else part
                        for part in parts
                    ]
        return parts

    def _simplified(self, parts: list[Part]) -> list[Part]:
        """One pod is always in one domain, and a domain for all the parts is a required level."""
        needless, confined = set(), not any(part.anywhere for part in parts)
        for together, sharing in mates(parts).items():
            if sum(len(part.ranks) for part in sharing) == 1:
                needless.add(together)
            elif confined and len(sharing) == len(parts) and not together.name.startswith(SEGMENT):
                self.required = self.fabric.intersection(self.required, together.level)
                needless.add(together)
        return [
            dataclasses.replace(part, together=tuple(one for one in part.together if one not in needless))
            for part in parts
        ]

    @property
    def alike(self) -> bool:
        """One run of the kernels can then place it."""
        return len(self.parts) == 1 and not self.parts[0].together and not self.parts[0].anywhere

    @property
    def countable(self) -> bool:
        """Whether counting decides if it fits."""
        if not self.alike:
            return False
        part, caps = self.parts[0], self.parts[0].caps
        if len(caps) == 1 and part.step == 1:
            return self.required == CLUSTER or isinstance(caps[0], Repulsion)
        return not caps

    def tree(self, part: Part, within: str, capped: Sequence[str] = ()) -> tuple[Tree, Mapping[str, int]]:
        """One in which these levels are whole, as far as they can be, and the index of each level in it."""
        fabric = self.fabric
        of_layers = [layer.level for layer in reversed(part.layers)]
        asked, needed = [*of_layers, self.required], [*of_layers, within]
        whole = {CLUSTER, NODE, *asked} if {CLUSTER, *fabric.levels}.issuperset(asked) else {CLUSTER, NODE}
        fences: tuple[str, ...] = ()
        if capped or not whole.issuperset(needed):
            levels = [level for level in (*capped, *needed) if level not in (CLUSTER, NODE)]
            fences = tuple(dict.fromkeys(reversed(levels)))[::-1]
        indices = {level: index for index, level in enumerate((*fabric.levels, CLUSTER, *fences))}
        return fabric.tree(self._cut(of_layers), fences), indices

    def _cut(self, of_layers: Sequence[str]) -> str:
        """Cliques are cut only as far as the levels asked for demand."""
        switches = [level for level in (self.required, *of_layers) if level in self.fabric.levels[:-2]]
        if self.required == NVLINK or not switches:
            return CLUSTER
        if NVLINK in of_layers:
            return self.required
        return max(switches, key=self.fabric.levels.index)

    def cells(self, part: Part, level: str) -> tuple[Ints, Ints]:
        return self.fabric.cells(level, part.step_level if part.layers else level)

    def capacity(self, part: Part, slots: Ints, level: str) -> Ints:
        """How many of the part's pods each domain of a level holds."""
        for size, narrower in part.layers[:0:-1]:
            slots = _in_whole_runs(slots, self.fabric.cells(level, narrower)[0], size)
        cell_of, domain_of_cell = self.cells(part, level)
        in_cell = np.bincount(cell_of, slots, len(domain_of_cell)).astype(np.int64)
        domains = len(self.fabric.domains[level])
        return np.bincount(domain_of_cell, in_cell - in_cell % part.step, domains).astype(np.int64)

    def roomy_domains(self, free: Ints, level: str) -> Flags:
        """The domains that pass every count. Unless the problem is countable, that is needed but not enough."""
        roomy = self.roomy_for([part for part in self.parts if not part.anywhere], free, level)
        roomy &= all(self.roomy_for([part], free, CLUSTER)[0] for part in self.parts if part.anywhere)
        if roomy.any():
            for bound in self.bounds(free, level):
                roomy &= bound.has >= bound.wanted
        return roomy

    def roomy_for(self, parts: Sequence[Part], free: Ints, level: str) -> Flags:
        """The domains with the slots and resources for these parts."""
        domain_of, domains = self.fabric.domain_of[level], len(self.fabric.domains[level])
        roomy = np.ones(max(domains, 1), np.bool_)
        usable = np.zeros(len(domain_of), np.bool_)
        wanted: Counter[int] = Counter()
        for part in parts:
            slots = part.slots(free)
            roomy &= self.capacity(part, slots, level) >= len(part.ranks)
            if len(parts) > 1:
                usable |= slots > 0
                wanted.update(
                    {row: int(part.need[row]) * len(part.ranks) for row in np.flatnonzero(part.need).tolist()}
                )
        for row, amount in wanted.items():
            supply = np.bincount(domain_of, np.maximum(free[row], 0) * usable, len(roomy))
            roomy &= supply >= amount * (1 - 1e-12)
        return roomy

    def bounds(self, free: Ints, level: str) -> Iterator[Bound]:
        if not self.rules.all:
            return
        sharing = mates(self.parts)

        def options(part: Part) -> Flags:
            nodes = part.slots(free) > 0
            for together in part.together:
                nodes &= self.roomy_for(sharing[together], free, together.level)[self.fabric.domain_of[together.level]]
            return nodes

        yield from cap_bounds(self.fabric, self.parts, free, level)
        yield from rival_bounds(self.fabric, self.parts, level, options)

    def waves(self, free: Ints, rows: Mapping[int, int]) -> list[list[int]] | None:
        """As `admission_waves`, for a placement of all the parts."""
        if all(isinstance(rule, Repulsion) for rule in self.rules.all):
            return []
        members = [
            Seated(part.ranks, [rows[rank] for rank in part.ranks], part.rules, part.load) for part in self.parts
        ]
        return admission_waves(self.rules.all, free, members)


def _in_whole_runs(slots: Ints, cell_of: Ints, size: int) -> Ints:
    """Each cell's slots, rounded down to a multiple of the size, and all counted on one of its nodes."""
    in_cell = np.bincount(cell_of, slots).astype(np.int64)
    example, rounded = np.zeros_like(in_cell), np.zeros_like(slots)
    example[cell_of] = np.arange(len(slots))
    rounded[example] = in_cell - in_cell % size
    return rounded
