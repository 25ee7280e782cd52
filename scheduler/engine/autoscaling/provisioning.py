"""Requests the nodes that a gang lacks, and reserves them as they come. A new leader takes up its requests."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.scale_ups import Need, Offer, nodes_to_request
from scheduler.analysis.snapshot import Snapshot
from scheduler.engine.autoscaling.annotations import AutoscalerAnnotations
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up import ScaleUp
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Note, RequestScaleUp, Subject, Work
from scheduler.model.amounts import Cards
from scheduler.model.autoscaling import CONSUMES, NAME_PREFIX, REQUEST_KIND
from scheduler.model.cancellation import Cancelled
from scheduler.model.formats import SIGNED_VERSION, OrderRecord
from scheduler.model.objects import Key
from scheduler.model.pod import Shape
from scheduler.model.request import Seat
from scheduler.model.retry import Backoff
from scheduler.model.selectors import HOSTNAME
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Reservation, ReservationKind
from topology.errors import InputError

_BETWEEN_SEARCHES = 10.0
_REST = Backoff(60.0, 3600.0)


@dataclass
class _Track:
    failures: int = 0
    setback: str = ""


@dataclass(eq=False)
class Provisioning:
    _pools: Pools
    _ledger: Ledger
    _quota_check: QuotaCheck
    _annotations: AutoscalerAnnotations
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)
    _searched_for: SearchLog = field(default_factory=SearchLog, init=False)
    _scale_ups: dict[Gang, ScaleUp] = field(default_factory=dict, init=False)

    def note(self, gang: Gang) -> str:
        if scale_up := self._scale_ups.get(gang):
            return scale_up.note
        return self._tracks[gang].setback if gang in self._tracks else ""

    def hides(self, gang: Gang) -> bool:
        """Whether an autoscaler should not see its pods as unschedulable. It sizes those of lone pods best itself."""
        if not self._pools.active or gang.attempt:
            return False
        if scale_up := self._scale_ups.get(gang):
            return bool(scale_up.pool.provisioning_class)
        return not (gang.solo and gang.demands and not self._quota_check.rejection(gang, gang.minimal_demand))

    # Ordering.

    def _offers(self) -> list[Offer]:
        offers = []
        for name, pool in self._pools.active.items():
            coming = sum(scale_up.lacking for scale_up in self._scale_ups.values() if scale_up.pool_name == name)
            if (room := pool.max_nodes - len(self._pools.nodes(name)) - coming) > 0:
                offers.append(Offer(name, pool, self._pools.new_node(name), room))
        return offers

    @property
    def is_active(self) -> bool:
        return bool(self._pools.active)

    def due_at(self, gang: Gang, version: int) -> float:
        if not self._pools.active or gang in self._scale_ups:
            return math.inf
        demand = gang.minimal_demand
        pods = demand.pods.values()
        theirs = any(not pod.annotations.get(CONSUMES, NAME_PREFIX).startswith(NAME_PREFIX) for pod in pods)
        doubtful = demand.request.unchecked or gang.setbacks.refused or not pods
        if theirs or doubtful or (gang.solo and not any(pod.gates or pod.placeholder for pod in pods)):
            return math.inf
        return self._searched_for.due_at(gang, version)

    def search_again(self, gang: Gang) -> None:
        self._searched_for.repeat(gang)

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        demand = gang.minimal_demand
        self._tracks.setdefault(gang, _Track())
        self._searched_for.note(gang, version, self._work_queue.now(), _BETWEEN_SEARCHES)
        if not (offers := self._offers()):
            self._release(gang)
            return None
        search = partial(nodes_to_request, snapshot(), gang.id, demand, offers)
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _searched(self, gang: Gang, demand: Demand, need: Need | Exception | None) -> None:
        if isinstance(need, Exception) and not isinstance(need, (InputError, Cancelled)):
            raise need
        if not isinstance(need, Need) or not gang.still_asks(demand):
            return self._release(gang)
        room = {offer.name: offer.room for offer in self._offers()}
        seats, now = demand.request.seats(need.present), self._work_queue.now()
        if room.get(need.pool, 0) < need.nodes or self._quota_check.view(need.option).unseated(seats):
            return self._release(gang)
        pool, earlier = self._pools.active[need.pool], set(self._pools.nodes(need.pool))
        unique = hashlib.sha256(f"{gang.id} {now}".encode()).hexdigest()[:8]
        subject = Subject(REQUEST_KIND, gang.namespace, f"{NAME_PREFIX}{_as_name(gang.name)}{unique}")
        scale_up = ScaleUp(subject, need.pool, pool, need.nodes, need.load, now, demand.request, seats, earlier)
        if not self._reserve(gang, scale_up):
            return self._release(gang)
        self._scale_ups[gang] = scale_up
        if pool.provisioning_class:
            record = OrderRecord(
                SIGNED_VERSION, self._pools.scheduler, gang.name, need.pool, need.nodes, dict(need.load)
            )
            hosts = sorted(self._ledger.nodes[name].labels.get(HOSTNAME, name) for name in earlier)
            owner = next((pod for pod in demand.pods.values() if not pod.placeholder), None)
            self._outbox.add(RequestScaleUp(subject, self._pools.signed(record, scale_up.key), pool, hosts, owner))
        self._outbox.decided("ordered", gang, pool=need.pool, nodes=need.nodes)
        self._work_queue.add(gang)

    def _release(self, gang: Gang) -> None:
        if self._ledger.reservations.of(gang.id, ReservationKind.SCALE_UP):
            self._ledger.release_all(gang.id, ReservationKind.SCALE_UP)
            self._work_queue.add(gang)

    def _reserve(self, gang: Gang, scale_up: ScaleUp) -> bool:
        """The nodes that it has and its quota. False if its queue has no quota for it."""
        demand, ledger = gang.minimal_demand, self._ledger
        option = self._quota_check.quota_snapshot.on_model(
            gang.id, demand, Cards.of(self._pools.new_node(scale_up.pool_name))
        )
        if option.excess:
            return False
        seats = (*scale_up.present, *(Seat(-1, node, Shape(scale_up.load)) for node in scale_up.arrived))
        if [reservation.seats for reservation in ledger.reservations.of(gang.id, ReservationKind.SCALE_UP)] != [seats]:
            holder = option.claimant._replace(
                request=None, reserved_at=min(option.claimant.reserved_at, scale_up.placed_at)
            )
            ledger.release_all(gang.id, ReservationKind.SCALE_UP, ReservationKind.BACKFILL)
            ledger.reserve(
                Reservation(
                    gang.id, ReservationKind.SCALE_UP, seats, demand.queue, scale_up.longest, holder, claim=option.asked
                )
            )
        return True

    # Following.

    def node_changed(self, name: str) -> None:
        """Before the pass, so that nobody else is given a node that has just come."""
        node = self._ledger.nodes.get(name)
        takers = []
        for gang, scale_up in self._scale_ups.items():
            if name in scale_up.arrived or any(seat.node == name for seat in scale_up.present):
                return self._work_queue.add(gang)
            if (
                node
                and gang.demands
                and scale_up.lacking
                and name not in scale_up.earlier
                and scale_up.pool.has(node.labels)
            ):
                takers.append((gang, scale_up))
        if node and takers:
            sites = {
                scale_up: {self._ledger.nodes[one].site for one in self._there(scale_up)} for _, scale_up in takers
            }
            gang, scale_up = min(takers, key=lambda taker: (node.site not in sites[taker[1]], bool(sites[taker[1]])))
            scale_up.arrived.append(name)
            self._work_queue.add(gang)

    def _there(self, scale_up: ScaleUp) -> list[str]:
        return [name for name in scale_up.arrived if name in self._ledger.nodes]

    def request_changed(self, key: Key) -> None:
        self._pools.request_changed(key)
        self._work_queue.add(*(gang for gang, scale_up in self._scale_ups.items() if scale_up.key == key))

    def review(self, gang: Gang) -> None:
        """Brings its scale-up, its reservation and its pods' annotations up to date."""
        if gang not in self._scale_ups:
            self._take_up(gang)
        scale_up = self._scale_ups.get(gang)
        if scale_up and gang.demands:
            self._follow(gang, scale_up)
        elif scale_up and not gang.attempt:
            self._follow_out_of_line(gang, scale_up)
        scale_up = self._scale_ups.get(gang)
        if scale_up and not scale_up.pool.provisioning_class:
            self._annotations.show(gang, {seat.rank for seat in scale_up.present})
        elif scale_up or gang not in self._tracks:
            # Between two requests, the autoscaler is still not to act by itself.
            self._annotations.consume(gang, scale_up)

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
        self._scale_ups[gang] = ScaleUp(subject, record.pool, pool, count, load, request.created, asked, [], earlier)
        self._tracks.setdefault(gang, _Track())
        for node in nodes:
            self.node_changed(node.name)

    def _follow(self, gang: Gang, scale_up: ScaleUp) -> None:
        now, view = self._work_queue.now(), self._ledger.unused().emptied()
        scale_up.arrived = self._there(scale_up)
        if scale_up.lacking or not all(self._is_ready(name, scale_up) for name in scale_up.arrived):
            scale_up.ready_since = math.inf
        else:
            scale_up.ready_since = min(scale_up.ready_since, now)
        scale_up.present = [seat for seat in scale_up.present if view.suits(seat.node, seat.shape)]
        current = self._pools.request(scale_up.key)
        end, why = scale_up.end(current)
        scale_up.seen = current or scale_up.seen
        making_room = self._ledger.reservations.of(gang.id, ReservationKind.CLEARING)
        if making_room or gang.minimal_demand.request != scale_up.request or not self._reserve(gang, scale_up):
            self._cancel(gang)
        elif now >= end:
            self._give_up(gang, scale_up, why)
        else:
            self._work_queue.wake(gang, end)

    def _is_ready(self, name: str, scale_up: ScaleUp) -> bool:
        node = self._ledger.nodes[name]
        has = dict(node.allocatable)
        return set(node.taints) <= set(scale_up.pool.node_taints) and all(has.get(one) for one, _ in scale_up.load)

    def _follow_out_of_line(self, gang: Gang, scale_up: ScaleUp) -> None:
        """A request stays while its gang runs on the nodes, since a provider may take them back with it."""
        self._release(gang)
        current, nodes = self._pools.request(scale_up.key), {pod.node for pod in gang.roster.live.values()}
        on_its_nodes = nodes.intersection(self._pools.nodes(scale_up.pool_name)) - scale_up.earlier
        scale_up.nodes, scale_up.request = len(scale_up.arrived), None
        revoked = current.conditions.get("CapacityRevoked") if current else None
        if revoked and revoked.is_true:
            text = f"the autoscaler is taking back its nodes: {revoked.message[:300] or revoked.reason}"
            self._outbox.extend(Note(pod, "CapacityRevoked", text) for pod in gang.roster.live.values())
        if not current or (revoked and revoked.is_true) or not on_its_nodes:
            self.discard(gang)

    def _give_up(self, gang: Gang, scale_up: ScaleUp, why: str) -> None:
        """Where some nodes came, it asks for the rest at once, and keeps those until it has."""
        track, now = self._tracks[gang], self._work_queue.now()
        progressed = bool(scale_up.arrived and scale_up.lacking)
        rest = 0 if progressed else _REST.pause(2 * track.failures)
        track.failures += 1
        self._searched_for.postpone(gang, now + rest)
        track.setback = (
            f"its order from pool {scale_up.pool_name} ended, as {why}; asking again at {timestamp(now + rest)}"
        )
        self._outbox.decided("order failed", gang, pool=scale_up.pool_name, why=why)
        self._cancel(gang, keep_nodes=progressed)

    def _cancel(self, gang: Gang, *, keep_nodes: bool = False) -> None:
        if scale_up := self._scale_ups.pop(gang, None):
            self.search_again(gang)
            self._pools.cancel(scale_up)
            self._ledger.reconsider()  # The pool has room again.
        if not keep_nodes:
            self._release(gang)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._release(gang)

    def forget(self, gang: Gang) -> None:
        """The gang has started."""
        if gang not in self._scale_ups:
            self._tracks.pop(gang, None)
            self._searched_for.forget(gang)

    def discard(self, gang: Gang) -> None:
        """The gang has gone, or has left the nodes."""
        self._cancel(gang)
        self.forget(gang)

    # Upkeep.

    @property
    def _wanted(self) -> set[Key]:
        return {scale_up.key for scale_up in self._scale_ups.values()}

    @property
    def next_due(self) -> float:
        return min(self._annotations.next_due, self._pools.next_due(self._wanted))

    def run(self) -> None:
        self._annotations.protect_nodes()
        self._pools.delete_unwanted(self._wanted)


def _as_name(gang: str) -> str:
    """A gang's name is a label's value, which may have what an object's name may not."""
    return "".join(letter for letter in gang.lower()[:40] if letter.isascii() and letter.isalnum()) + "-"
