"""Makes the snapshots that threads read. The loop only copies."""

import math
from dataclasses import dataclass, field

from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.store import Store
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import State
from scheduler.gangs.summary import GangSummary, Progress
from scheduler.model.request import Seat
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import Reservation, ReservationKind
from scheduler.queues.history import History

_FRESH_SECONDS = 1.0


@dataclass(eq=False)
class Snapshots:
    _store: Store
    _history: History
    _ledger: Ledger
    _cache: GangCache
    _ownership: Ownership
    _evictions: Evictions
    _work_queue: WorkQueue
    _gangs: dict[str, GangSummary] = field(default_factory=dict, init=False)
    _unqueued: dict[str, GangSummary] = field(default_factory=dict, init=False)
    _latest: tuple[int, Snapshot] | None = field(default=None, init=False)

    def cluster_version(self) -> int:
        """Goes up with any change to pods, nodes, objects, reservations or evictions."""
        return self._ledger.version + self._store.version + self._evictions.version

    def update(self, gang: Gang, progress: Progress, spares_note: str) -> None:
        """A lone pod counts as a gang only while it stands in line."""
        unqueued, pending = gang.state is State.UNQUEUED, gang.roster.pending.values()
        binding = gang.solo and gang.attempt and gang.attempt.committed
        if binding or (unqueued and not any(pod.shape.accelerated for pod in pending)):
            return self.forget(gang)
        names = self._store.settings.served_names
        served = self._ownership.covers(gang) or any(pod.scheduler in names for pod in pending)
        kept, other = (self._unqueued, self._gangs) if unqueued else (self._gangs, self._unqueued)
        other.pop(gang.id, None)
        kept[gang.id], self._latest = GangSummary.of(gang, progress, spares_note, served), None

    def forget(self, gang: Gang) -> None:
        if self._gangs.pop(gang.id, None) or self._unqueued.pop(gang.id, None):
            self._latest = None

    def summary(self, gang: Gang) -> GangSummary | None:
        return self._gangs.get(gang.id)

    def take(self) -> Snapshot:
        """Of each gang as it was last reconciled, with any later pod and node events."""
        version, now = self.cluster_version(), self._work_queue.now()
        if self._latest is None or self._latest[0] != version or self._has_aged(self._latest[1], now):
            self._latest = version, self._copy(now)
        return self._latest[1]

    def _has_aged(self, snapshot: Snapshot, now: float) -> bool:
        return now >= snapshot.now + _FRESH_SECONDS or snapshot.gpu_use is not self._store.gpu_use

    def _copy(self, now: float) -> Snapshot:
        store, ledger, promised = self._store, self._ledger, self._promised_by_others()
        return Snapshot(
            store.settings,
            now,
            ledger.view().copy().reserving(promised),
            [*ledger.reservations, *promised],
            dict(store.pods),
            dict(self._gangs),
            dict(self._unqueued),
            dict(store.objects),
            store.budgets.copy(),
            ledger.usage.copy(),
            ledger.capacity(),
            self._history.as_counted(),
            self._history.by_account,
            [store.pods[uid] for uid in sorted(store.terminating)],
            self._evictions.leaving(),
            self._store.being_bound(),
            self._evictions.spoken_for,
            self._evictions.not_suspendable,
            self._ownership.deciding,
            frozenset(store.namespaces),
            store.gpu_use,
            store.giving_way,
        )

    def _promised_by_others(self) -> list[Reservation]:
        """Where Berth only looks on, what the acting scheduler has promised shows as nominations."""
        seats: dict[Gang, list[Seat]] = {}
        if self._ownership.deciding:
            return []
        for pod in (self._store.pods[uid] for uid in sorted(self._store.nominated)):
            seats.setdefault(self._cache.of[pod.uid], []).append(
                Seat(0, pod.nominated, pod.shape, identity=pod.identity)
            )
        return [
            Reservation(
                gang.full_name if gang.state is State.UNQUEUED else gang.id,
                ReservationKind.START,
                tuple(reserved),
                "",
                math.inf,
            )
            for gang, reserved in seats.items()
        ]
