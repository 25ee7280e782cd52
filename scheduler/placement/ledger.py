"""The one account of capacity: what nodes have, what is used, and what is held."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from scheduler.model.node import Node
from scheduler.model.resources import PORT_PREFIX, Resources, Size, size_of
from scheduler.placement.fleet import Fleet
from scheduler.placement.holds import NEWCOMER, Claimant, Hold, HoldKind
from scheduler.placement.jit import Ints
from scheduler.placement.view import FIRST_COLUMNS, View
from topology.fabric import Fabric

_MAX_PORTS = 64
"""Further host ports are left to kube-scheduler, so that tenants cannot widen the arrays at will."""


class Ledger:
    """A node keeps its row while anything is booked on it, so one that flaps or is listed late changes no books."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.usage: dict[str, Size] = {}
        """By queue: what is used, and what is held other than by earmark."""
        self.version = 0
        self.gains = 0
        """Goes up whenever something that did not fit might now."""
        self._columns = dict(FIRST_COLUMNS)
        self._rows: dict[str, int] = {}
        self._spare_rows: list[int] = []
        self._by_row: list[Node | None] = []
        self._bookings: Counter[str] = Counter()
        self._allocatable = self._zeros()
        self._unused = self._zeros()
        self._free = self._zeros()
        """Unused, and not held."""
        self._free_masks = np.zeros(0, np.int64)
        self._charges: dict[Hashable, tuple[str, Resources, str]] = {}
        self._holds: dict[str, dict[Hashable, Hold]] = {}
        self._earmarkers: set[str] = set()
        self._fleet: Fleet | None = None
        self._fabric: Fabric | None = None

    def _zeros(self) -> Ints:
        return np.zeros((len(self._columns), 0), np.int64)

    def _grow(self, columns: int, rows: int) -> None:
        self._allocatable, self._unused, self._free = (
            np.pad(array, ((0, columns), (0, rows))) for array in (self._allocatable, self._unused, self._free)
        )
        self._free_masks = np.pad(self._free_masks, (0, rows), constant_values=-1)
        self._spare_rows += reversed(range(len(self._by_row), len(self._by_row) + rows))
        self._by_row += [None] * rows
        if rows:
            self._fleet = self._fabric = None
        self._give_ports(slice(len(self._by_row) - rows, None))

    def _give_ports(self, rows: slice) -> None:
        ports = [column for name, column in self._columns.items() if name.startswith(PORT_PREFIX)]
        for array in (self._allocatable, self._unused, self._free):
            array[ports, rows] = 1

    def _row(self, name: str) -> int:
        if name not in self._rows:
            if not self._spare_rows:
                self._grow(0, 4 + len(self._by_row) // 8)
            self._rows[name] = self._spare_rows.pop()
        return self._rows[name]

    def _column(self, resource: str) -> int | None:
        if resource not in self._columns:
            port = resource.startswith(PORT_PREFIX)
            if port and sum(name.startswith(PORT_PREFIX) for name in self._columns) >= _MAX_PORTS:
                return None
            self._grow(1, 0)
            self._columns[resource] = len(self._columns)
            for array in (self._allocatable, self._unused, self._free):
                array[-1] = port
        return self._columns[resource]

    def _book(self, node: str, requests: Resources, sign: int, *, use: bool = False, size: bool = False) -> None:
        """Adds to what is free on a node; with `use` also to what is unused; with `size` to all three."""
        row = self._row(node)
        for resource, amount in requests:
            column = self._column(resource)
            if column is not None:
                self._free[column, row] += sign * amount
                if use or size:
                    self._unused[column, row] += sign * amount
                if size:
                    self._allocatable[column, row] += sign * amount
        self._bookings[node] += sign if size else -sign
        if not self._bookings[node]:
            del self._bookings[node]
            self._spare_rows.append(self._rows.pop(node))
        self.version += 1
        self.gains += sign > 0

    def _count(self, queue: str, requests: Resources, sign: int) -> None:
        self.usage[queue] = self.usage.get(queue, Size()).plus(size_of(requests), sign)

    def set_node(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        self.nodes[node.name] = node
        row = self._row(node.name)
        self._free_masks[row] = -1 if node.free_gpus is None else sum(1 << gpu for gpu in node.free_gpus if gpu < 62)
        self.version += 1
        if old is not None and replace(old, free_gpus=node.free_gpus) == node:
            return
        self._book(node.name, node.allocatable, 1, size=True)
        if old is not None:
            self._book(node.name, old.allocatable, -1, size=True)
        self._by_row[row], self._fleet = node, None
        if old is None or old.site != node.site:
            self._fabric = None

    def remove_node(self, name: str) -> None:
        if node := self.nodes.pop(name, None):
            self._by_row[self._rows[name]] = self._fleet = self._fabric = None
            self._book(name, node.allocatable, -1, size=True)

    def charge(self, key: Hashable, node: str, requests: Resources, queue: str) -> None:
        if self._charges.get(key) != (node, requests, queue):
            self.discharge(key)
            self._charges[key] = node, requests, queue
            self._book(node, requests, -1, use=True)
            self._count(queue, requests, 1)

    def discharge(self, key: Hashable) -> None:
        if key in self._charges:
            node, requests, queue = self._charges.pop(key)
            self._book(node, requests, 1, use=True)
            self._count(queue, requests, -1)

    def hold(self, key: Hashable, hold: Hold) -> None:
        self.release(hold.owner, key)
        self._holds.setdefault(hold.owner, {})[key] = hold
        self._book(hold.node, hold.requests, -1)
        if hold.kind is HoldKind.EARMARK:
            self._earmarkers.add(hold.owner)
        else:
            self._count(hold.queue, hold.requests, 1)

    def release(self, owner: str, key: Hashable) -> None:
        hold = self._holds.get(owner, {}).pop(key, None)
        if hold is None:
            return
        if not self._holds[owner]:
            del self._holds[owner]
            self._earmarkers.discard(owner)
        self._book(hold.node, hold.requests, 1)
        if hold.kind is not HoldKind.EARMARK:
            self._count(hold.queue, hold.requests, -1)

    def release_all(self, owner: str, *kinds: HoldKind) -> None:
        for key, hold in list(self.holds_of(owner).items()):
            if not kinds or hold.kind in kinds:
                self.release(owner, key)

    def convert(self, owner: str, key: Hashable, node: str, requests: Resources, queue: str) -> None:
        """Turns held room into used room. Nobody else gains by that."""
        gains, hold = self.gains, self.holds_of(owner).get(key)
        self.charge(key, node, requests, queue)
        self.release(owner, key)
        if hold is None or hold.node == node:
            self.gains = gains

    def holds_of(self, owner: str) -> dict[Hashable, Hold]:
        return self._holds.get(owner, {})

    def holds(self) -> Iterator[Hold]:
        return chain.from_iterable(holds.values() for holds in self._holds.values())

    @property
    def holding(self) -> bool:
        return bool(self._holds)

    @property
    def earmarkers(self) -> set[str]:
        return self._earmarkers

    @property
    def fleet(self) -> Fleet:
        if self._fleet is None:
            self._fleet = Fleet(self._by_row, self._fabric)
            self._fabric = self._fleet.fabric
        return self._fleet

    def yielding(self, claimant: Claimant) -> list[Hold]:
        """The holds whose room this claimant may use."""
        # All of one owner's earmarks are made together, so its first answers for the rest.
        owners = [owner for owner in self._earmarkers if next(iter(self._holds[owner].values())).yields_to(claimant)]
        return [hold for owner in {claimant.owner, *owners} for hold in self.holds_of(owner).values()]

    def view(self, claimant: Claimant = NEWCOMER) -> View:
        """Shares the ledger's arrays where it can: copy it before the next event, or before handing it to a thread."""
        view = View(self.fleet, self._columns, self._allocatable, self._free, self._free_masks)
        return view.plus((hold.node, hold.requests) for hold in self.yielding(claimant))

    def unused(self) -> View:
        """As if nothing were held."""
        return View(self.fleet, self._columns, self._allocatable, self._unused, self._free_masks)

    def capacity(self) -> Size:
        view = self.unused()
        totals = (int(view.allocatable[self._columns[name]].sum()) for name in Size._fields[1:])
        return Size(int(view.whole_gpus(view.allocatable).sum()), *totals)
