"""Keeps the seat of a Deployment's old replica for its successor, or a job that waits would take it."""

from dataclasses import dataclass, replace

from scheduler.cluster.store import Store
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.objects import Workload
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.model.settings import Timing
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Reservation, ReservationKind
from scheduler.queues.line import Line
from scheduler.workloads.controllers.replica_set import revisions_of
from scheduler.workloads.services import latest_of_each_role

SUCCESSOR_COMES_WITHIN = 10.0
"""Of its predecessor's going. A rollout's last old replica has none, and its seat is idle this long."""


@dataclass(eq=False)
class Rollouts:
    _timing: Timing
    _store: Store
    _ledger: Ledger
    _line: Line
    _quota_check: QuotaCheck
    _evictions: Evictions
    _ownership: Ownership
    _work_queue: WorkQueue

    def _replica_set_of(self, pod: Pod) -> Workload | None:
        """Only one that a Deployment has made."""
        found = self._store.objects.get((pod.owner.kind, pod.namespace, pod.owner.name)) if pod.owner else None
        return found if isinstance(found, Workload) and found.kind == "ReplicaSet" and found.owner else None

    def replica_changed(self, gang: Gang | None, old: Pod, new: Pod | None) -> None:
        """The old pod was on a node. A gang that spans the revisions keeps its seats itself."""
        if (new and new.live) or not old.shape.accelerated or (replica_set := self._replica_set_of(old)) is None:
            return
        now, owner = self._work_queue.now(), _owner_for(replica_set)
        revisions = revisions_of(replica_set, self._store.objects.get)
        (own,) = (one for one in revisions if one.name == replica_set.name)
        keeps_its_own = gang is not None and not gang.solo and gang.roster.declarations[old.uid].lineage != old.owner
        is_replaced = own.replicas < own.wanted and (new is None or new.terminating) and not keeps_its_own
        if old.live and is_replaced and self._ownership.covers_pod(old) and not self._evictions.speaks_for(old.uid):
            gone = min((new.deletion_due if new else None) or now, now + self._timing.replacement)
            self._keep(owner, old, gone + SUCCESSOR_COMES_WITHIN)
        # With the Recreate strategy no successor is made until all have gone, so that seat waits out the grace period.
        if not (new and new.occupies) and latest_of_each_role(revisions) != [own]:
            for kept in self._ledger.reservations.of(owner):
                if kept.seats[0].node == old.node:
                    self._ledger.extend(kept, min(kept.expires, now + SUCCESSOR_COMES_WITHIN))

    def _keep(self, owner: str, old: Pod, expires: float) -> None:
        seat, holder = Seat(0, old.node, old.shape), self._quota_check.claimant(None, Demand.of_pod(old))
        self._ledger.reserve(Reservation(owner, ReservationKind.RESTART, (seat,), old.queue, expires, holder))
        self._work_queue.add(*(gang for gang in self._line if self._owner_of_seats_for(gang) == owner))

    def _owner_of_seats_for(self, gang: Gang) -> str:
        first = next(iter(gang.roster.pending.values()), None)
        replica_set = self._replica_set_of(first) if first else None
        return _owner_for(replica_set) if replica_set else ""

    def hand_over(self, gang: Gang) -> None:
        """A seat for each of its pending pods that has none."""
        reservations = self._ledger.reservations
        if gang.attempt or not (kept := reservations.of(self._owner_of_seats_for(gang))):
            return
        own = reservations.of(gang.id, ReservationKind.RESTART)
        lacking = len(gang.roster.pending) - len(own) if self._ownership.covers(gang) else 0
        for index, reservation in enumerate(kept[: max(lacking, 0)], len(gang.roster.live) + len(own)):
            self._ledger.release(reservation, filled=True)
            seats, expires = (
                (reservation.seats[0]._replace(rank=index),),
                self._work_queue.now() + self._timing.replacement,
            )
            self._ledger.reserve(replace(reservation, owner=gang.id, seats=seats, expires=expires))


def _owner_for(replica_set: Workload) -> str:
    assert replica_set.owner
    return f"{replica_set.namespace}/{replica_set.owner.name}#{replica_set.owner.kind}"
