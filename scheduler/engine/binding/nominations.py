"""Holds the room that another scheduler has nominated a pod to, while it preempts or prepares volumes there."""

from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Reservation, ReservationKind


@dataclass(eq=False)
class OthersNominations:
    _store: Store
    _ledger: Ledger
    _ownership: Ownership
    _work_queue: WorkQueue
    _held: dict[str, Reservation] = field(default_factory=dict, init=False)
    """By UID. One that has expired stays here, so that it is not made again."""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            theirs = new and new.nominated and new.pending and not self._ownership.covers_pod(new)
            self._hold(pod, pod.nominated if theirs and self._ownership.deciding else "")

    def leadership_changed(self) -> None:
        for uid in sorted({*self._store.nominated, *self._held}):
            self.pod_changed(None, self._store.pods[uid])

    def _hold(self, pod: Pod, node: str) -> None:
        held = self._held.get(pod.uid)
        if held and node not in held.nodes:
            del self._held[pod.uid]
            if held in self._ledger.reservations:
                self._ledger.release(held)
        if node and pod.uid not in self._held:
            seats = (Seat(0, node, pod.shape, identity=pod.identity),)
            expires = self._work_queue.now() + self._store.settings.timing.reservation
            self._held[pod.uid] = Reservation(f"{pod.full_name}#Pod", ReservationKind.START, seats, "", expires)
            self._ledger.reserve(self._held[pod.uid])
