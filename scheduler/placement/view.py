"""Free capacity as one claimant sees it. What-if questions edit a copy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from scheduler.model.amounts import Cards
from scheduler.model.cards import share_named, shares_in
from scheduler.model.node import Node
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Request, Seat
from scheduler.model.resources import CPU, MEMORY, PODS, Resources
from scheduler.placement.cards import CardRoom
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import MANY, count_slots
from scheduler.placement.reservations import Reservation, loads_of
from scheduler.placement.rules.census import Presence, Resident
from scheduler.placement.rules.members import MemberRules, told_apart
from scheduler.placement.rules.occupancy import Occupancy
from scheduler.placement.rules.seating import Seating
from scheduler.placement.warmth import Warmth
from topology.fabric import Fabric

NOWHERE = ""
FIRST_COLUMNS = {NOWHERE: 0, CPU: 1, MEMORY: 2, PODS: 3}
"""Column 0 stays empty, and stands for any resource that no node has."""

Load = tuple[str, Resources]
"""A node's name, and resources on it."""


class NodeExclusion(NamedTuple):
    """Nodes that are closed to this claimant, whatever its pods ask."""

    why: str
    nodes: Flags
    only_accelerators: bool = False
    until: float | None = None


@dataclass(frozen=True)
class View:
    fleet: Fleet
    columns: Mapping[str, int]
    allocatable: Ints
    free: Ints
    """[resources, nodes]. Negative where allocatable fell below usage, or room is held before it is vacated."""
    free_masks: Ints
    """Per node, the GPUs that the agent reports free, as bits; -1 without a report."""
    occupancy: Occupancy = field(default_factory=Occupancy)
    exclusions: tuple[NodeExclusion, ...] = ()
    warmth: Warmth = field(default_factory=Warmth)

    def closed_to(self, shape: Shape) -> dict[str, Flags]:
        return {one.why: one.nodes for one in self.exclusions if shape.accelerated or not one.only_accelerators}

    def eligible(self, shape: Shape) -> Flags:
        """Do not change the array."""
        eligible = self.fleet.eligible(shape)
        for exclusion in self.exclusions:
            if shape.accelerated or not exclusion.only_accelerators:
                eligible = eligible & ~exclusion.nodes
        return eligible

    def excluding(self, exclusions: Sequence[NodeExclusion]) -> "View":
        return replace(self, exclusions=(*self.exclusions, *exclusions)) if exclusions else self

    def booked(self, resource: str) -> Ints:
        """Its row of `free`. On a node whose cards are shared, that is not yet the room for GPUs."""
        column: Ints = self.free[self.columns.get(resource, 0)]
        return column

    def free_of(self, resource: str) -> Ints:
        """For a share, how many of it the cards hold."""
        if (room := self.card_room(one := ((resource, 1),))) is None:
            return self.booked(resource)
        most = np.full(len(self.fleet), MANY) if share_named(resource) else self.booked(resource).copy()
        return room.limit(most, self.free, one)

    def card_room(self, requests: Resources) -> CardRoom | None:
        """None unless single cards bear on them."""
        table = self.fleet.card_table
        return table.room(self.columns, requests) if table and table.concerns(requests) else None

    def room_for(self, shape: Shape) -> Ints:
        """Slots by resources alone."""
        return self._slots(shape, self.fleet.present)

    def slots(self, shape: Shape) -> Ints:
        """Above 0 exactly where kube-scheduler would let in one such pod now. The shape is a labelled one."""
        slots = self.slots_without_rules(shape)
        if shape.rules or self.occupancy.bars(shape.seen):
            np.minimum(slots, self.let_in(shape), out=slots)
        return slots

    def slots_without_rules(self, shape: Shape) -> Ints:
        return self._slots(shape, self.eligible(shape))

    def repels(self, request: Request) -> bool:
        """Some other pod's anti-affinity selects one of these."""
        occupancy = self.occupancy
        return occupancy.repels and any(occupancy.bars(role.shape.seen) for role in told_apart(occupancy, request))

    def let_in(self, shape: Shape) -> Ints:
        """Slots by the rules between pods alone."""
        return MemberRules(self.fleet, self.occupancy, [shape]).admits(shape)

    def _slots(self, shape: Shape, eligible: Flags) -> Ints:
        room = self.card_room(shape.requests)
        asked = _counted(shape.requests) if room else shape.requests
        columns = np.array([self.columns.get(name, 0) for name, _ in asked], np.int64)
        slots = count_slots(self.free, columns, np.array([amount for _, amount in asked], np.int64), eligible)
        return room.limit(slots, self.free, shape.requests) if room else slots

    def has_room(self, node: str, requests: Resources) -> bool:
        if (row := self.fleet.rows.get(node)) is None:
            return False
        room = self.card_room(requests)
        counted = _counted(requests) if room else requests
        enough = all(self.free[self.columns.get(name, 0), row] >= amount for name, amount in counted)
        return enough and (room is None or room.holds_one(self.free, row, requests))

    def suits(self, node: str, shape: Shape) -> bool:
        """By all but the rules between pods."""
        return self.has_room(node, shape.requests) and bool(self.eligible(shape)[self.fleet.rows[node]])

    def unseated(self, seats: Sequence[Seat]) -> str | None:
        """The first node that cannot take all that is meant for it."""
        after = self.plus(((seat.node, seat.shape.requests) for seat in seats), -1)
        for node, shape in dict.fromkeys((seat.node, seat.shape) for seat in seats):
            if not self.suits(node, shape) or not after.has_room(node, tuple((name, 0) for name, _ in shape.requests)):
                return node
        return Seating(self.fleet, self.occupancy, seats).barred() if self._has_rules_for_any(seats) else None

    def waves(self, seats: Sequence[Seat]) -> list[list[int]] | None:
        """As in a Placement, or None if the rules between pods do not allow these seats."""
        return Seating(self.fleet, self.occupancy, seats).waves() if self._has_rules_for_any(seats) else []

    def _has_rules_for_any(self, seats: Sequence[Seat]) -> bool:
        return self.occupancy.repels or any(seat.shape.rules for seat in seats)

    def booked_gpus(self, amounts: Ints) -> Ints:
        """As `whole_gpus`, on the nodes whose cards are not shared."""
        names, codes = self.fleet.devices
        columns = np.array([self.columns.get(name or NOWHERE, 0) for name in names], np.int64)
        return np.maximum(amounts[columns[codes], np.arange(len(codes))], 0)

    def whole_gpus(self, amounts: Ints) -> Ints:
        """Per node, the whole accelerators in a [resources, nodes] array."""
        gpus = self.booked_gpus(amounts)
        if table := self.fleet.card_table:
            table.room(self.columns).limit(gpus, amounts, ((next(iter(table.whole)), 1),))
        return gpus

    def could_gather(self, request: Request) -> bool:
        """Whether enough GPUs are free, wherever they are. Moving pods frees none, unless they share cards."""
        if (table := self.fleet.card_table) is None:
            return bool(self.whole_gpus(self.free).sum() >= request.size.gpu)
        size, left = np.maximum(table.size[..., 0], 1), table.room(self.columns).left(self.free)[..., 0]
        free, usual = (
            (left / size).sum() + self.booked_gpus(self.free)[~table.has].sum(),
            Cards(mebibytes=int(size.max())),
        )
        return bool(free >= sum(usual.taken_by(role.shape.requests) * len(role.ranks) for role in request.roles))

    def copy(self) -> "View":
        arrays = self.allocatable.copy(), self.free.copy(), self.free_masks.copy()
        return View(self.fleet, dict(self.columns), *arrays, self.occupancy.copy(), self.exclusions, self.warmth)

    def emptied(self) -> "View":
        return replace(self, free=self.allocatable, occupancy=replace(self.occupancy, out_of_the_way=True))

    def plus(self, loads: Iterable[Load], sign: int = 1) -> "View":
        """With these loads given back (or, with sign -1, taken). The rules between pods see no change."""
        rows_by_load: dict[Resources, list[int]] = {}
        for node, requests in loads:
            if node in self.fleet.rows:
                rows_by_load.setdefault(requests, []).append(self.fleet.rows[node])
        if not rows_by_load:
            return self
        view = self._with_shares(rows_by_load) if self.fleet.card_table else self
        free = view.free.copy()
        for requests, rows in rows_by_load.items():
            for name, amount in requests:
                if name in view.columns and len(rows) == 1:
                    free[view.columns[name], rows[0]] += sign * amount
                elif name in view.columns:
                    np.add.at(free[view.columns[name]], rows, sign * amount)
        return view._having(free, view.occupancy)

    def _having(self, free: Ints, occupancy: Occupancy) -> "View":
        """Each decision makes several, and `replace` takes three times as long."""
        return View(
            self.fleet, self.columns, self.allocatable, free, self.free_masks, occupancy, self.exclusions, self.warmth
        )

    def _among(self, occupancy: Occupancy) -> "View":
        return self._having(self.free, occupancy)

    def _with_shares(self, loads: Iterable[Resources]) -> "View":
        """No node has any of a share, so it has no row until it is taken."""
        new = sorted({share.name for load in loads for share, _ in shares_in(load)} - self.columns.keys())
        if not new:
            return self
        columns, more = {**self.columns, **{name: at for at, name in enumerate(new, len(self.free))}}, (0, len(new))
        allocatable, free = (np.pad(amounts, (more, (0, 0))) for amounts in (self.allocatable, self.free))
        return replace(self, columns=columns, allocatable=allocatable, free=free)

    def without(self, pods: Iterable[Pod]) -> "View":
        rows = self.fleet.rows
        going = [pod for pod in pods if pod.node in rows]
        if not going:
            return self
        occupancy = self.occupancy.changed(((rows[pod.node], Resident.of_pod(pod)) for pod in going), -1)
        return self.plus((pod.node, pod.footprint) for pod in going)._among(occupancy)

    def taking(self, seats: Iterable[Seat], presence: Presence = Presence.RUNNING) -> "View":
        rows = self.fleet.rows
        coming = [seat for seat in seats if seat.node in rows]
        if not coming:
            return self
        placed = ((rows[seat.node], Resident.of_shape(seat.labelled_shape, presence)) for seat in coming)
        taken = self.plus(((seat.node, seat.shape.requests) for seat in coming), -1)
        return taken._among(self.occupancy.changed(placed, 1))

    def releasing(self, reservations: Iterable[Reservation]) -> "View":
        """With the room of these reservations given back."""
        going = set(reservations)
        if not going:
            return self
        staying = (reservation for reservation in self.occupancy.reserved.reservations if reservation not in going)
        return self.plus(loads_of(going))._among(self.occupancy.reserving(staying, self.fleet.rows))

    def reserving(self, reservations: Sequence[Reservation]) -> "View":
        """With the room of these reservations taken too."""
        occupancy = self.occupancy.reserving((*self.occupancy.reserved.reservations, *reservations), self.fleet.rows)
        return self.plus(loads_of(reservations), -1)._among(occupancy)

    def with_changed(self, changed: Iterable[Node]) -> "View":
        """With nodes replaced by others of the same name, site and size."""
        nodes = list(self.fleet.nodes)
        for node in changed:
            nodes[self.fleet.rows[node.name]] = node
        return replace(self, fleet=Fleet(nodes, self.fleet.fabric))

    def with_added(self, added: Sequence[Node], rows: Sequence[int], racks: Sequence[int] | None = None) -> "View":
        """With more nodes, each empty and as large as the one in its row.

        `racks` is as in `Fabric.with_copies`. Without it the network is built anew, from the nodes' own sites.
        """
        fabric = self.fleet.fabric_with(added) if racks is None else self.fleet.fabric.with_copies(rows, racks)
        closed = [one.nodes[list(rows)] for one in self.exclusions]
        return self._extended(added, fabric, self.columns, self.allocatable[:, rows], closed)

    def with_new(self, added: Sequence[Node]) -> "View":
        """With more nodes, which may have resources that no other has."""
        columns = dict(self.columns)
        for name in sorted({name for node in added for name, _ in node.allocatable}):
            columns.setdefault(name, len(columns))
        sizes = np.zeros((len(columns), len(added)), np.int64)
        for at, node in enumerate(added):
            sizes[[columns[name] for name, _ in node.allocatable], at] = [amount for _, amount in node.allocatable]
        closed = [np.zeros(len(added), np.bool_)] * len(self.exclusions)
        return self._extended(added, self.fleet.fabric_with(added), columns, sizes, closed)

    def _extended(
        self, added: Sequence[Node], fabric: Fabric, columns: Mapping[str, int], sizes: Ints, closed: Sequence[Flags]
    ) -> "View":
        def beside(amounts: Ints) -> Ints:
            return np.ascontiguousarray(np.hstack([np.pad(amounts, ((0, len(sizes) - len(amounts)), (0, 0))), sizes]))

        return View(
            Fleet([*self.fleet.nodes, *added], fabric),
            columns,
            beside(self.allocatable),
            beside(self.free),
            np.append(self.free_masks, np.full(len(added), -1)),
            self.occupancy,
            tuple(
                one._replace(nodes=np.append(one.nodes, more))
                for one, more in zip(self.exclusions, closed, strict=True)
            ),
            self.warmth,
        )


def _counted(requests: Resources) -> Resources:
    """Those that a node's totals settle."""
    return tuple(entry for entry in requests if not share_named(entry[0]))
