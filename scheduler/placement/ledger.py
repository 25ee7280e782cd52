"""The one account of capacity: what nodes have, what is used, and what is held."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from scheduler.model.amounts import CARD, NOTHING, Amounts, Cards, amounts_of, plus
from scheduler.model.cards import share_named
from scheduler.model.gpu_models import is_model
from scheduler.model.images import Images
from scheduler.model.node import Node
from scheduler.model.queues import EVERYONE, QueueTree
from scheduler.model.resources import CPU, MEMORY, MIG_PROFILE_PREFIX, WHOLE_DEVICES, Resources, is_slice
from scheduler.placement.fleet import Fleet, sites_of
from scheduler.placement.jit import Ints
from scheduler.placement.reservations import VACANCIES, Claimant, Reservation, ReservationBook, ReservationKind
from scheduler.placement.rules.census import Census, Resident
from scheduler.placement.rules.occupancy import Occupancy
from scheduler.placement.usage import Payer, Usage
from scheduler.placement.view import FIRST_COLUMNS, View
from scheduler.placement.warmth import Warmth
from topology.fabric import Fabric
from topology.network import Network

_COST_OF_A_MOVE = 16
"""Moving one node in the network costs about as much as building it with this many."""


@dataclass
class Gains:
    """What has come free since the waiting line last looked."""

    rows: set[int] = field(default_factory=set)
    accounts: set[str] = field(default_factory=set)
    """The queues whose usage fell, at every level."""
    everything: bool = False
    """A change that can let a gang onto nodes where nothing came free."""
    pods: bool = False
    """What selectors see has changed. That concerns only gangs under rules between pods, so it is no gain by itself."""

    def __bool__(self) -> bool:
        return bool(self.rows or self.accounts or self.everything)


class Ledger:
    """A node keeps its row while anything is booked on it, so one that flaps or is listed late changes no books."""

    def __init__(self, tree: QueueTree | None = None) -> None:
        self.nodes: dict[str, Node] = {}
        self.usage = Usage(tree or QueueTree({}))
        self.version = 0
        self.reservations = ReservationBook()
        self.gains = Gains()
        self._changed_nodes: set[str] = set()
        self._columns = dict(FIRST_COLUMNS)
        self._rows: dict[str, int] = {}
        self._unused_rows: list[int] = []
        self._by_row: list[Node | None] = []
        self._row_users: Counter[str] = Counter()
        self._allocatable = self._zeros()
        self._unused = self._zeros()
        self._free = self._zeros()
        """Unused, and not held."""
        self._free_masks = np.zeros(0, np.int64)
        self._charges: dict[Hashable, tuple[str, Resources, Payer]] = {}
        self._census = Census()
        self._warmth = Warmth()
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._occupancy: tuple[int, Occupancy] | None = None
        self._fleet: Fleet | None = None
        self._fabric: Fabric | None = None
        self._network: Network | None = None
        self._moved: set[int] = set()
        """Rows whose node came, went or changed its site since the network last looked."""

    def _zeros(self) -> Ints:
        return np.zeros((len(self._columns), 0), np.int64)

    def _grow(self, columns: int, rows: int) -> None:
        self._allocatable, self._unused, self._free = (
            np.pad(array, ((0, columns), (0, rows))) for array in (self._allocatable, self._unused, self._free)
        )
        self._free_masks = np.pad(self._free_masks, (0, rows), constant_values=-1)
        self._unused_rows += reversed(range(len(self._by_row), len(self._by_row) + rows))
        self._by_row += [None] * rows
        if rows:
            self._fleet = self._fabric = self._network = None

    def _row(self, name: str) -> int:
        if name not in self._rows:
            if not self._unused_rows:
                self._grow(0, 4 + len(self._by_row) // 8)
            self._rows[name] = self._unused_rows.pop()
        return self._rows[name]

    def _column(self, resource: str) -> int:
        if resource not in self._columns:
            # Pods can ask for ever new shares, so each takes the place of one that nobody has any more.
            shares = filter(share_named, self._columns) if share_named(resource) else ()
            if spent := next((name for name in shares if not self._free[self._columns[name]].any()), None):
                self._columns[resource] = self._columns.pop(spent)
            else:
                self._grow(1, 0)
                self._columns[resource] = len(self._columns)
        return self._columns[resource]

    def _book(self, node: str, requests: Resources, times: int, *, use: bool = False, size: bool = False) -> int:
        """Adds to a node's free room; with `use` also to what is unused; with `size` to all three. Gives its row."""
        row = self._row(node)
        for resource, amount in requests:
            column = self._column(resource)
            self._free[column, row] += times * amount
            if use or size:
                self._unused[column, row] += times * amount
            if size:
                self._allocatable[column, row] += times * amount
        self._row_users[node] += times if size else -times
        if not self._row_users[node]:
            del self._row_users[node]
            self._unused_rows.append(self._rows.pop(node))
        self.version += 1
        return row

    def _usage_fell(self, queue: str) -> None:
        self.gains.accounts.update(account.name for account in self.usage.tree.path(queue))
        self.gains.accounts.add(EVERYONE)

    def reconsider(self) -> None:
        """Something beside the books has changed who may have what."""
        self.version += 1
        self.gains.everything = True

    def is_overdrawn(self, node: str, resources: Collection[str]) -> bool:
        """Whether the node's pods hold more of any of these than it has."""
        row = self._rows[node]
        counted = (name for name in resources if name in self._columns and not share_named(name))
        return any(self._unused[self._columns[name], row] < 0 for name in counted)

    def take_gains(self) -> Gains:
        gains, self.gains = self.gains, Gains()
        return gains

    def take_changed_nodes(self) -> list[str]:
        changed, self._changed_nodes = self._changed_nodes, set()
        return sorted(changed)

    def set_node(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        self.nodes[node.name] = node
        row = self._row(node.name)
        self._free_masks[row] = -1 if node.free_gpus is None else sum(1 << gpu for gpu in node.free_gpus if gpu < 62)
        self.version += 1
        if old is not None and replace(old, free_gpus=node.free_gpus) == node:
            return
        self.gains.rows.add(self._book(node.name, node.allocatable, 1, size=True))
        if old is not None:
            self._book(node.name, old.allocatable, -1, size=True)
        self._by_row[row], self._fleet = node, None
        self._changed_nodes.add(node.name)
        self.usage.set_cards(node.name, Cards.of(node))
        if old is None or old.site != node.site:
            self._moved.add(row)
        # A level may have come into being, or a gang's running members may be in another domain.
        self.gains.everything |= old is None or (old.labels, old.site, old.product) != (
            node.labels,
            node.site,
            node.product,
        )

    def set_images(self, node: str, images: Images) -> None:
        self._warmth.set_images(self._rows[node], images)

    def note_run(self, workload: str, node: str) -> None:
        if node in self.nodes:
            self._warmth.note_run(workload, self._rows[node])

    def remove_node(self, name: str) -> None:
        if node := self.nodes.pop(name, None):
            self._by_row[self._rows[name]] = self._fleet = None
            self._moved.add(self._rows[name])
            self._warmth.forget_row(self._rows[name])
            self._changed_nodes.add(name)
            self.usage.set_cards(name, None)
            self._book(name, node.allocatable, -1, size=True)
            self.gains.everything = True  # A member on it no longer ties its gang to that domain.

    def charge(
        self, key: Hashable, node: str, requests: Resources, payer: Payer, resident: Resident | None = None
    ) -> None:
        """`resident` is how the rules between pods see it, if it is a pod."""
        if self._charges.get(key) != (node, requests, payer):
            self._refund(key)
            self._charges[key] = node, requests, payer
            self._book(node, requests, -1, use=True)
            self.usage.count(payer, {(node, requests): 1}, 1)
        if resident and self._census.enter(key, self._rows[node], resident):
            self._pods_changed()

    def discharge(self, key: Hashable) -> None:
        self._refund(key)
        self._census.remove(key)

    def _refund(self, key: Hashable) -> None:
        if key in self._charges:
            node, requests, payer = self._charges.pop(key)
            self.gains.rows.add(self._book(node, requests, 1, use=True))
            self._usage_fell(payer.queue)
            self.usage.count(payer, {(node, requests): 1}, -1)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = labels
        self._pods_changed()

    def _pods_changed(self) -> None:
        self.version += 1
        self.gains.pods = True

    def reserve(self, reservation: Reservation) -> None:
        self.reservations.add(reservation)
        for (node, requests), seats in Counter(reservation.loads).items():
            self._book(node, requests, -seats)
        self.usage.count(Payer(reservation.queue, owner=reservation.owner), Counter(reservation.quota_loads), 1)

    def release(self, reservation: Reservation, *, filled: bool = False) -> None:
        """`filled` says that its owner has taken the room, so that nobody else gains."""
        self.reservations.discard(reservation)
        rows = [self._book(node, requests, seats) for (node, requests), seats in Counter(reservation.loads).items()]
        self.usage.count(Payer(reservation.queue, owner=reservation.owner), Counter(reservation.quota_loads), -1)
        if not filled:
            self.gains.rows.update(rows)
            self._usage_fell(reservation.queue)

    def release_all(self, owner: str, *kinds: ReservationKind) -> None:
        for reservation in self.reservations.of(owner, *kinds):
            self.release(reservation)

    def release_vacancies(self, owner: str, ranks: Collection[int]) -> list[Reservation]:
        """Lets go of the seats kept for these ranks, and returns them as reservations to make again."""
        released = []
        for reservation in self.reservations.of(owner, *VACANCIES):
            going = tuple(seat for seat in reservation.seats if seat.rank in ranks)
            if going:
                self.release(reservation)
                released.append(dataclasses.replace(reservation, seats=going))
                if staying := tuple(seat for seat in reservation.seats if seat.rank not in ranks):
                    self.reserve(dataclasses.replace(reservation, seats=staying))
        return released

    def extend(self, reservation: Reservation, expires: float) -> None:
        self.reservations.discard(reservation)
        self.reservations.add(dataclasses.replace(reservation, expires=expires))
        self._occupancy = None

    def expire_reservations(self, now: float) -> list[Reservation]:
        expired = []
        while (reservation := self.reservations.next_to_expire) and reservation.expires <= now:
            self.release(reservation)
            expired.append(reservation)
        return expired

    @property
    def fleet(self) -> Fleet:
        if self._fleet is None:
            if self._moved or self._fabric is None:
                self._fabric = Fabric(self._current_network())
            self._fleet = Fleet(self._by_row, self._fabric)
        return self._fleet

    def _current_network(self) -> Network:
        rows, self._moved = self._moved, set()
        few = len(rows) <= max(len(self._by_row) // _COST_OF_A_MOVE, 4)
        if not (self._network and few and self._network.move(rows, sites_of(self._by_row[row] for row in rows))):
            self._network = Network(sites_of(self._by_row))
        return self._network

    def view(self, claimant: Claimant | None = None) -> View:
        """What is free to the claimant, or else to everyone.

        It shares the ledger's arrays where it can: copy it before the next event, or before handing it to a thread.
        """
        if self._occupancy is None or self._occupancy[0] != self.version:
            running = Occupancy(self._census.roll, self._namespaces)
            self._occupancy = self.version, running.reserving(self.reservations, self.fleet.rows)
        arrays = self._allocatable, self._free, self._free_masks
        view = View(self.fleet, self._columns, *arrays, self._occupancy[1], warmth=self._warmth)
        return view.releasing(self.reservations.yielding(claimant)) if claimant else view

    def unused(self) -> View:
        """As if nothing were held."""
        running = Occupancy(self._census.roll, self._namespaces)
        return View(self.fleet, self._columns, self._allocatable, self._unused, self._free_masks, running)

    @property
    def gpus(self) -> int:
        view = self.unused()
        return int(view.whole_gpus(view.allocatable).sum())

    def capacity(self) -> Amounts:
        view, (kinds, codes), total = self.unused(), self.fleet.cards, NOTHING
        devices = {
            name: np.bincount(codes, self._allocatable[column])
            for name, column in self._columns.items()
            if name in WHOLE_DEVICES or is_slice(name) or name.startswith(MIG_PROFILE_PREFIX)
        }
        for code, cards in enumerate(kinds):
            if cards and cards.mixed:
                for card in cards.mixed:
                    total = plus(total, {cards.alone(card).model: CARD}, int((codes == code).sum()))
                continue
            amounts = amounts_of(tuple((name, int(counts[code])) for name, counts in devices.items()), cards)
            total = plus(total, {name: parts for name, parts in amounts.items() if is_model(name)})
        sums = {name: int(view.allocatable[self._columns[name]].sum()) for name in (CPU, MEMORY)}
        return plus(total, sums | {"gpu": self.gpus})
