"""Requests the nodes that a gang lacks, and reserves them as they come."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.scale_ups import Need, Offer, Unmet, nodes_to_request
from scheduler.analysis.snapshot import Snapshot
from scheduler.engine.autoscaling.annotations import AutoscalerAnnotations, brings_own_request
from scheduler.engine.autoscaling.lone_pods import LonePods
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up import SCATTERED, ScaleUp
from scheduler.engine.autoscaling.scale_up_book import ScaleUpBook
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, RequestScaleUp, Subject, Work
from scheduler.model.amounts import Cards
from scheduler.model.autoscaling import NAME_PREFIX, REQUEST_KIND
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.formats import SIGNED_VERSION, OrderRecord
from scheduler.model.pod import Owner, Shape
from scheduler.model.request import Seat
from scheduler.model.retry import Backoff
from scheduler.model.selectors import HOSTNAME
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Reservation, ReservationKind
from topology.errors import InputError

_BETWEEN_SEARCHES = 10.0
_REST = Backoff(60.0, 3600.0)
_MOST_SCATTERED, _MOST_OWNERS = 2, 16


@dataclass
class _Track:
    failures: int = 0
    scattered: int = 0
    setback: str = ""
    unmet: str = ""
    last_came: float | None = None
    """Of the order whose nodes it keeps while it asks for the rest."""


@dataclass(eq=False)
class Provisioning:
    _pools: Pools
    _book: ScaleUpBook
    _lone_pods: LonePods
    _annotations: AutoscalerAnnotations
    _ledger: Ledger
    _quota_check: QuotaCheck
    _suspensions: Suspensions
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)
    _searched_for: SearchLog = field(default_factory=SearchLog, init=False)

    def note(self, gang: Gang) -> str:
        if scale_up := self._book.open.get(gang):
            return scale_up.note
        return (track.unmet or track.setback) if (track := self._tracks.get(gang)) else ""

    def hides(self, gang: Gang) -> bool:
        """Whether an autoscaler should not see its pods as unschedulable. It sizes those of lone pods best itself."""
        if not self._pools.active or gang.attempt:
            return False
        if scale_up := self._book.open.get(gang):
            return bool(scale_up.pool.provisioning_class)
        if not (gang.solo and gang.demands) or self._lone_pods.is_withheld(gang):
            return True
        over_budget = gang.minimal_demand.queue in self._ledger.usage.tree.over_budget
        return over_budget or self._quota_check.rejection(gang, gang.minimal_demand) is not None

    # Ordering.

    def _offers(self, gang: Gang) -> list[Offer]:
        offers, pools = [], self._pools
        for name, pool in pools.active.items():
            if pool.provisioning_class or not _is_seen_by_itself(gang):
                coming = sum(scale_up.lacking for scale_up in self._book.open.values() if scale_up.pool_name == name)
                room = pool.max_nodes - len(pools.nodes(name)) - coming
                offers.append(Offer(name, pool, pools.new_node(name, gang.minimal_demand), room))
        return offers

    @property
    def is_active(self) -> bool:
        return bool(self._pools.active)

    def due_at(self, gang: Gang, version: int) -> float:
        if not self._pools.active or gang in self._book.open:
            return math.inf
        demand = gang.minimal_demand
        doubtful = demand.request.unchecked or gang.setbacks.refused or not demand.pods
        if doubtful or any(map(brings_own_request, demand.pods.values())):
            return math.inf
        # An autoscaler buys for a lone pod by itself, unless it sees room for it, as it does in what Berth holds.
        if _is_seen_by_itself(gang) and not self._ledger.unused().slots(demand.pods[0].labelled_shape).any():
            return math.inf
        return self._searched_for.due_at(gang, version)

    def search_again(self, gang: Gang) -> None:
        self._searched_for.repeat(gang)

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        demand = gang.minimal_demand
        self._tracks.setdefault(gang, _Track())
        self._searched_for.note(gang, version, self._work_queue.now(), _BETWEEN_SEARCHES)
        if self._quota_check.late_rejection(gang, demand) or not (offers := self._offers(gang)):
            self._release(gang)
            return None
        search = partial(nodes_to_request, snapshot(), gang.id, demand, offers)
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _searched(self, gang: Gang, demand: Demand, need: Need | Unmet | Exception | None) -> None:
        if isinstance(need, Exception) and not isinstance(need, (InputError, Cancelled)):
            raise need
        if not gang.still_asks(demand):
            return self._release(gang)
        if isinstance(need, Need) and not self._pools.active[need.pool].provisioning_class:
            need = self._if_it_can_be_shown(gang, demand, need)
        self._note_unmet(gang, f"no nodes are ordered: {need.why}" if isinstance(need, Unmet) else "")
        if not (isinstance(need, Need) and self._order(gang, demand, need)):
            self._release(gang)

    def _if_it_can_be_shown(self, gang: Gang, demand: Demand, need: Need) -> Need | Unmet | None:
        """An autoscaler that takes no requests buys only for pods that exist."""
        if demand.is_placeholder:
            self._suspensions.let_own_pods_ask(gang)
            return None
        late = (role for role in demand.request.roles if not demand.pods.keys() >= set(role.ranks))
        if any(role.shape.accelerated for role in late):
            return Unmet(f"pool {need.pool} grows only for pods that exist, and some of these come after the others")
        return need

    def _note_unmet(self, gang: Gang, text: str) -> None:
        if (track := self._tracks[gang]).unmet != text:
            track.unmet = text
            self._work_queue.add(gang)

    def _order(self, gang: Gang, demand: Demand, need: Need) -> bool:
        """False if things have changed since the search."""
        room = {offer.name: offer.room for offer in self._offers(gang)}
        seats, now = demand.request.seats(need.present), self._work_queue.now()
        if room.get(need.pool, 0) < need.nodes or self._quota_check.view(need.option).unseated(seats):
            return False
        pool, earlier = self._pools.active[need.pool], set(self._pools.nodes(need.pool))
        unique = hashlib.sha256(f"{gang.id} {now}".encode()).hexdigest()[:8]
        subject = Subject(REQUEST_KIND, gang.namespace, f"{NAME_PREFIX}{_as_name(gang.name)}{unique}")
        scale_up = ScaleUp(subject, need.pool, pool, need.nodes, need.load, now, demand.request, seats, earlier)
        scale_up.last_came = self._tracks[gang].last_came
        if not self._reserve(gang, scale_up):
            return False
        self._book.open[gang] = scale_up
        if pool.provisioning_class:
            record = OrderRecord(
                SIGNED_VERSION, self._pools.scheduler, gang.name, need.pool, need.nodes, dict(need.load)
            )
            hosts = sorted(self._ledger.nodes[name].labels.get(HOSTNAME, name) for name in earlier)
            signed = self._pools.signed(record, scale_up.key)
            self._outbox.add(RequestScaleUp(subject, signed, pool, hosts, _owners(demand)))
        self._outbox.decided(Decided.ORDERED, gang, pool=need.pool, nodes=need.nodes)
        self._work_queue.add(gang)
        return True

    def _release(self, gang: Gang) -> None:
        if self._ledger.reservations.of(gang.id, ReservationKind.SCALE_UP):
            self._ledger.release_all(gang.id, ReservationKind.SCALE_UP)
            self._work_queue.add(gang)

    def _reserve(self, gang: Gang, scale_up: ScaleUp) -> bool:
        """The nodes that it has and its quota. False if its queue has no quota for it."""
        demand, ledger, kind = gang.minimal_demand, self._ledger, ReservationKind.SCALE_UP
        cards = Cards.of(self._pools.new_node(scale_up.pool_name, demand))
        if (option := self._quota_check.quota_snapshot.on_model(gang.id, demand, cards)).excess:
            return False
        seats = (*scale_up.present, *(Seat(-1, node, Shape(scale_up.load)) for node in scale_up.arrived))
        stalled = bool(seats) and self._work_queue.now() >= scale_up.stalls_at
        if [(one.seats, one.stalled) for one in ledger.reservations.of(gang.id, kind)] != [(seats, stalled)]:
            holder = option.claimant._replace(
                request=None, reserved_at=min(option.claimant.reserved_at, scale_up.placed_at)
            )
            ledger.release_all(gang.id, kind, ReservationKind.BACKFILL)
            ledger.reserve(
                Reservation(
                    gang.id, kind, seats, demand.queue, scale_up.longest, holder, claim=option.asked, stalled=stalled
                )
            )
        return True

    # Following.

    def review(self, gang: Gang) -> None:
        """Brings its scale-ups, its reservation and its pods' annotations up to date."""
        book = self._book
        book.take_up(gang)
        if gang in book.open and gang.demands:
            self._tracks.setdefault(gang, _Track())
            self._follow(gang, book.open[gang])
        elif gang in book.open and not gang.attempt:
            self._close(gang)
            self.forget(gang)
        if not gang.attempt:
            book.drop_unused(gang)
        if gang in book.open and not book.open[gang].pool.provisioning_class:
            self._annotations.show(gang)
        elif gang not in book.open and self._lone_pods.is_beyond_limit(gang):
            self._annotations.withhold(gang)
        elif book.of(gang) or gang.solo or gang not in self._tracks:
            # Between two requests, the autoscaler is still not to act by itself.
            self._annotations.consume(gang, book.of(gang))

    def _follow(self, gang: Gang, scale_up: ScaleUp) -> None:
        now, view = self._work_queue.now(), self._ledger.unused().emptied()
        scale_up.arrived = [name for name in scale_up.arrived if name in self._ledger.nodes]
        if scale_up.lacking or not all(self._is_ready(name, scale_up) for name in scale_up.arrived):
            scale_up.ready_since = math.inf
        else:
            scale_up.ready_since = min(scale_up.ready_since, now)
        scale_up.present = [seat for seat in scale_up.present if view.suits(seat.node, seat.shape)]
        end, why = scale_up.end(self._pools.request(scale_up.key))
        making_room = self._ledger.reservations.of(gang.id, ReservationKind.CLEARING)
        if making_room or gang.minimal_demand.request != scale_up.request or not self._reserve(gang, scale_up):
            self._close(gang)
        elif scale_up.fell_short and not (scale_up.pool.provisioning_class and scale_up.lacking):
            self._close(gang, keep_nodes=True)  # A request that may still be met keeps its place in the cloud's queue.
        elif now >= end:
            self._give_up(gang, scale_up, why)
        else:
            self._work_queue.wake(gang, min(end, scale_up.stalls_at) if now < scale_up.stalls_at else end)

    def _is_ready(self, name: str, scale_up: ScaleUp) -> bool:
        node = self._ledger.nodes[name]
        has = dict(node.allocatable)
        return set(node.taints) <= set(scale_up.pool.node_taints) and all(has.get(one) for one, _ in scale_up.load)

    def _give_up(self, gang: Gang, scale_up: ScaleUp, why: str) -> None:
        """Where some nodes came, it asks for the rest at once, and keeps those until it has."""
        track, now = self._tracks[gang], self._work_queue.now()
        progressed = bool(scale_up.arrived and scale_up.lacking)
        again = now if progressed else now + _REST.pause(2 * track.failures)
        track.failures += 1
        track.scattered += why == SCATTERED
        if track.scattered >= _MOST_SCATTERED:
            again, then = math.inf, "that was the second time, so no more are ordered; check the pool's `together`"
        else:
            then = f"asking again at {timestamp(again)}"
        self._searched_for.postpone(gang, again)
        track.setback = f"its order from pool {scale_up.pool_name} ended, as {why}; {then}"
        self._outbox.decided(Decided.ORDER_FAILED, gang, pool=scale_up.pool_name, why=why)
        self._close(gang, keep_nodes=progressed)

    def _close(self, gang: Gang, *, keep_nodes: bool = False) -> None:
        if scale_up := self._book.open.get(gang):
            self._tracks.setdefault(gang, _Track()).last_came = scale_up.last_came if keep_nodes else None
            self.search_again(gang)
            self._book.close(gang)
        if not keep_nodes:
            self._release(gang)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._release(gang)

    def forget(self, gang: Gang) -> None:
        """The gang has started."""
        if gang not in self._book.open:
            self._tracks.pop(gang, None)
            self._searched_for.forget(gang)

    def discard(self, gang: Gang) -> None:
        """The gang has gone, and so have its seats."""
        self._close(gang)
        self._book.drop_unused(gang)
        self.forget(gang)

    # Upkeep.

    @property
    def next_due(self) -> float:
        requests_due = self._pools.next_due(self._book.request_keys)
        return min(self._annotations.next_due, self._lone_pods.next_due, requests_due)

    def run(self) -> None:
        self._annotations.protect_nodes()
        self._lone_pods.run()
        self._pools.delete_unwanted(self._book.request_keys)


def _is_seen_by_itself(gang: Gang) -> bool:
    return gang.solo and not any(pod.gates or pod.placeholder for pod in gang.minimal_demand.pods.values())


def _owners(demand: Demand) -> list[Owner]:
    """Its job, or else some of its pods, any of which may be replaced while the request waits."""
    pods = list(demand.pods.values())
    if job := pods[0].job:
        return [Owner(job.kind, job.name, job.uid)]
    if (owner := pods[0].owner) and owner.kind in ("StatefulSet", "ReplicaSet"):
        return [owner]
    return [Owner("Pod", pod.name, pod.uid) for pod in pods[:_MOST_OWNERS]]


def _as_name(gang: str) -> str:
    """A gang's name is a label's value, which may have what an object's name may not."""
    return "".join(letter for letter in gang.lower()[:40] if letter.isascii() and letter.isalnum()) + "-"
