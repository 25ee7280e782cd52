"""Orders the nodes that a gang lacks, and holds them as they come. A new leader takes up the requests that it finds."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.orders import Need, Offer, nodes_to_order
from scheduler.analysis.snapshot import Snapshot
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.marks import Marks
from scheduler.engine.orders import Order
from scheduler.engine.outbox import Outbox
from scheduler.engine.pools import Pools
from scheduler.engine.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Note, OrderNodes, Subject, Work
from scheduler.model.amounts import Cards
from scheduler.model.autoscaling import CONSUMES, NAME_PREFIX, REQUEST_KIND
from scheduler.model.cancellation import Cancelled
from scheduler.model.formats import SIGNED_VERSION, OrderRecord
from scheduler.model.objects import Key
from scheduler.model.pod import Shape
from scheduler.model.request import Seat
from scheduler.model.selectors import HOSTNAME
from scheduler.model.text import timestamp
from scheduler.placement.holds import Hold, HoldKind
from scheduler.placement.ledger import Ledger
from topology.errors import InputError

_BETWEEN_SEARCHES = 10.0
_FIRST_REST, _LONGEST_REST = 60.0, 3600.0


@dataclass
class _Track:
    searched_version: int | None = None
    not_before: float = -math.inf
    failures: int = 0
    setback: str = ""


@dataclass(eq=False)
class Provisioning:
    _pools: Pools
    _ledger: Ledger
    _entitlements: Entitlements
    _marks: Marks
    _workers: Workers
    _agenda: Agenda
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)
    _orders: dict[Gang, Order] = field(default_factory=dict, init=False)

    def note(self, gang: Gang) -> str:
        if order := self._orders.get(gang):
            return order.note
        return self._tracks[gang].setback if gang in self._tracks else ""

    def hides(self, gang: Gang) -> bool:
        """Whether an autoscaler should not see its pods as unschedulable. It sizes those of lone pods best itself."""
        if not self._pools.active or gang.attempt:
            return False
        if order := self._orders.get(gang):
            return bool(order.pool.provisioning_class)
        return not (gang.solo and gang.demands and not self._entitlements.objection(gang, gang.minimal_demand))

    # Ordering.

    def _offers(self) -> list[Offer]:
        offers = []
        for name, pool in self._pools.active.items():
            coming = sum(order.lacking for order in self._orders.values() if order.pool_name == name)
            if (room := pool.max_nodes - len(self._pools.nodes(name)) - coming) > 0:
                offers.append(Offer(name, pool, self._pools.new_node(name), room))
        return offers

    def due_at(self, gang: Gang, version: int) -> float:
        if not self._pools.active or gang in self._orders:
            return math.inf
        track, demand = self._tracks.get(gang) or _Track(), gang.minimal_demand
        pods = demand.pods.values()
        theirs = any(not pod.annotations.get(CONSUMES, NAME_PREFIX).startswith(NAME_PREFIX) for pod in pods)
        doubtful = demand.request.unchecked or gang.setbacks.refused or not pods
        if theirs or doubtful or (gang.solo and not any(pod.gates or pod.stand_in for pod in pods)):
            return math.inf
        return math.inf if track.searched_version == version else track.not_before

    def search_again(self, gang: Gang) -> None:
        if track := self._tracks.get(gang):
            track.searched_version = None

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        track, demand = self._tracks.setdefault(gang, _Track()), gang.minimal_demand
        track.searched_version, track.not_before = version, self._agenda.now() + _BETWEEN_SEARCHES
        if not (offers := self._offers()):
            self._release(gang)
            return None
        search = partial(nodes_to_order, snapshot(), gang.id, demand, offers)
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _searched(self, gang: Gang, demand: Demand, need: Need | Exception | None) -> None:
        if isinstance(need, Exception) and not isinstance(need, (InputError, Cancelled)):
            raise need
        if not isinstance(need, Need) or not gang.still_asks(demand):
            return self._release(gang)
        room = {offer.name: offer.room for offer in self._offers()}
        seats, now = demand.request.seats(need.present), self._agenda.now()
        if room.get(need.pool, 0) < need.nodes or self._entitlements.view(need.grant).unseated(seats):
            return self._release(gang)
        pool, earlier = self._pools.active[need.pool], set(self._pools.nodes(need.pool))
        unique = hashlib.sha256(f"{gang.id} {now}".encode()).hexdigest()[:8]
        subject = Subject(REQUEST_KIND, gang.namespace, f"{NAME_PREFIX}{_as_name(gang.name)}{unique}")
        order = Order(subject, need.pool, pool, need.nodes, need.load, now, demand.request, seats, earlier)
        if not self._hold(gang, order):
            return self._release(gang)
        self._orders[gang] = order
        if pool.provisioning_class:
            record = OrderRecord(
                SIGNED_VERSION, self._pools.scheduler, gang.name, need.pool, need.nodes, dict(need.load)
            )
            hosts = sorted(self._ledger.nodes[name].labels.get(HOSTNAME, name) for name in earlier)
            owner = next((pod for pod in demand.pods.values() if not pod.stand_in), None)
            self._outbox.add(OrderNodes(subject, self._pools.signed(record, order.key), pool, hosts, owner))
        self._outbox.decided("ordered", gang, pool=need.pool, nodes=need.nodes)
        self._agenda.touch(gang)

    def _release(self, gang: Gang) -> None:
        if self._ledger.holds.of(gang.id, HoldKind.ORDER):
            self._ledger.release_all(gang.id, HoldKind.ORDER)
            self._agenda.touch(gang)

    def _hold(self, gang: Gang, order: Order) -> bool:
        """The nodes that it has and its quota. False if its queue has no quota for it."""
        demand, ledger = gang.minimal_demand, self._ledger
        grant = self._entitlements.footing.on_model(gang.id, demand, Cards.of(self._pools.new_node(order.pool_name)))
        if grant.excess:
            return False
        seats = (*order.present, *(Seat(-1, node, Shape(order.load)) for node in order.arrived))
        if [hold.seats for hold in ledger.holds.of(gang.id, HoldKind.ORDER)] != [seats]:
            holder = grant.claimant._replace(request=None)
            ledger.release_all(gang.id, HoldKind.ORDER, HoldKind.EARMARK)
            ledger.hold(Hold(gang.id, HoldKind.ORDER, seats, demand.queue, order.longest, holder, claim=grant.asked))
        return True

    # Following.

    def node_changed(self, name: str) -> None:
        """Before the pass, so that nobody else is given a node that has just come."""
        node = self._ledger.nodes.get(name)
        takers = []
        for gang, order in self._orders.items():
            if name in order.arrived or any(seat.node == name for seat in order.present):
                return self._agenda.touch(gang)
            if node and gang.demands and order.lacking and name not in order.earlier and order.pool.has(node.labels):
                takers.append((gang, order))
        if node and takers:
            sites = {order: {self._ledger.nodes[one].site for one in self._there(order)} for _, order in takers}
            gang, order = min(takers, key=lambda taker: (node.site not in sites[taker[1]], bool(sites[taker[1]])))
            order.arrived.append(name)
            self._agenda.touch(gang)

    def _there(self, order: Order) -> list[str]:
        return [name for name in order.arrived if name in self._ledger.nodes]

    def request_changed(self, key: Key) -> None:
        self._pools.request_changed(key)
        self._agenda.touch(*(gang for gang, order in self._orders.items() if order.key == key))

    def review(self, gang: Gang) -> None:
        """Brings its order, its hold and its pods' marks up to date."""
        if gang not in self._orders:
            self._take_up(gang)
        order = self._orders.get(gang)
        if order and gang.demands:
            self._follow(gang, order)
        elif order and not gang.attempt:
            self._follow_out_of_line(gang, order)
        order = self._orders.get(gang)
        if order and not order.pool.provisioning_class:
            self._marks.show(gang, {seat.rank for seat in order.present})
        elif order or gang not in self._tracks:  # Between two orders, the autoscaler is still not to act by itself.
            self._marks.consume(gang, order)

    def _take_up(self, gang: Gang) -> None:
        """The request of an earlier leader. Which present nodes it counted on is not stored."""
        if not (gang.demands or gang.roster.live) or (found := self._pools.request_for(gang)) is None:
            return
        request, record = found
        if (pool := self._pools.active.get(record.pool)) is None or request.key in self._wanted:
            return
        nodes = [self._ledger.nodes[name] for name in self._pools.nodes(record.pool)]
        earlier = {node.name for node in nodes if node.created <= request.created}
        subject, load = Subject(*request.key), tuple(sorted(record.load.items()))
        asked = gang.minimal_demand.request if gang.demands else None
        count = min(record.nodes, asked.pods) if asked else record.nodes
        self._orders[gang] = Order(subject, record.pool, pool, count, load, request.created, asked, [], earlier)
        self._tracks.setdefault(gang, _Track())
        for node in nodes:
            self.node_changed(node.name)

    def _follow(self, gang: Gang, order: Order) -> None:
        now, view = self._agenda.now(), self._ledger.unused().emptied()
        order.arrived = self._there(order)
        if order.lacking or not all(self._is_ready(name, order) for name in order.arrived):
            order.ready_since = math.inf
        else:
            order.ready_since = min(order.ready_since, now)
        order.present = [seat for seat in order.present if view.suits(seat.node, seat.shape)]
        current = self._pools.request(order.key)
        end, why = order.end(current)
        order.seen = current or order.seen
        making_room = self._ledger.holds.of(gang.id, HoldKind.PREEMPTION)
        if making_room or gang.minimal_demand.request != order.request or not self._hold(gang, order):
            self._cancel(gang)
        elif now >= end:
            self._give_up(gang, order, why)
        else:
            self._agenda.wake(gang, end)

    def _is_ready(self, name: str, order: Order) -> bool:
        node = self._ledger.nodes[name]
        has = dict(node.allocatable)
        return set(node.taints) <= set(order.pool.node_taints) and all(has.get(one) for one, _ in order.load)

    def _follow_out_of_line(self, gang: Gang, order: Order) -> None:
        """A request stays while its gang runs on the nodes, since a provider may take them back with it."""
        self._release(gang)
        current, nodes = self._pools.request(order.key), {pod.node for pod in gang.roster.live.values()}
        on_its_nodes = nodes.intersection(self._pools.nodes(order.pool_name)) - order.earlier
        order.nodes, order.request = len(order.arrived), None
        revoked = current.conditions.get("CapacityRevoked") if current else None
        if revoked and revoked.holds:
            text = f"the autoscaler is taking back its nodes: {revoked.message[:300] or revoked.reason}"
            self._outbox.extend(Note(pod, "CapacityRevoked", text) for pod in gang.roster.live.values())
        if not current or (revoked and revoked.holds) or not on_its_nodes:
            self._cancel(gang)
            self._tracks.pop(gang, None)

    def _give_up(self, gang: Gang, order: Order, why: str) -> None:
        """Where some nodes came, it asks for the rest at once, and keeps those until it has."""
        track, now = self._tracks[gang], self._agenda.now()
        progressed = bool(order.arrived and order.lacking)
        rest = 0 if progressed else min(_FIRST_REST * 4 ** min(track.failures, 5), _LONGEST_REST)
        track.failures, track.not_before = track.failures + 1, now + rest
        track.setback = (
            f"its order from pool {order.pool_name} ended, as {why}; asking again at {timestamp(now + rest)}"
        )
        self._outbox.decided("order failed", gang, pool=order.pool_name, why=why)
        self._cancel(gang, keep_nodes=progressed)

    def _cancel(self, gang: Gang, *, keep_nodes: bool = False) -> None:
        if order := self._orders.pop(gang, None):
            self.search_again(gang)
            self._pools.cancel(order)
            self._ledger.reconsider()  # The pool has room again.
        if not keep_nodes:
            self._release(gang)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._release(gang)

    def forget(self, gang: Gang) -> None:
        """The gang has started."""
        if gang not in self._orders:
            self._tracks.pop(gang, None)

    def discard(self, gang: Gang) -> None:
        """The gang has gone."""
        self._cancel(gang)
        self._tracks.pop(gang, None)

    # Upkeep.

    @property
    def _wanted(self) -> set[Key]:
        return {order.key for order in self._orders.values()}

    @property
    def next_due(self) -> float:
        return min(self._marks.next_due, self._pools.next_due(self._wanted))

    def run(self) -> None:
        self._marks.protect_nodes()
        self._pools.delete_unwanted(self._wanted)


def _as_name(gang: str) -> str:
    """A gang's name is a label's value, which may have what an object's name may not."""
    return "".join(letter for letter in gang.lower()[:40] if letter.isascii() and letter.isalnum()) + "-"
