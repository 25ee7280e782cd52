"""Which waiting gang has a search run for it next: for moves, for victims, for a scale-up, or for nodes to reserve.

Searches run one after another, since each builds on the reservations of the last. One that is slow loses that right.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Protocol

from scheduler.analysis.snapshot import Snapshot
from scheduler.engine.autoscaling.provisioning import Provisioning
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.backfill import Backfill
from scheduler.engine.making_room.moves import Mover
from scheduler.engine.making_room.patience import Patience
from scheduler.engine.making_room.preemption import Preemption
from scheduler.engine.making_room.take_back import TakeBack
from scheduler.engine.snapshots import Snapshots
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.summary import Progress
from scheduler.model.actions import Lane, Work
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.view import View
from scheduler.queues.line import Line

_SWEEP_SECONDS = 1.0
_EXCLUSIVE_SECONDS = 2.0


class Searcher(Protocol):
    @property
    def is_active(self) -> bool:
        """False where it could help no gang in line, which spares asking of each."""

    def due_at(self, gang: Gang, version: int) -> float:
        """When its next search for the gang is due, if the cluster stays at this version."""

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None: ...
    def note(self, gang: Gang) -> str: ...
    def search_again(self, gang: Gang) -> None: ...
    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""

    def forget(self, gang: Gang) -> None:
        """It has started, or has gone."""


@dataclass(eq=False)
class Searches:
    _ledger: Ledger
    _line: Line
    _patience: Patience
    _mover: Mover
    _preemption: Preemption
    _provisioning: Provisioning
    _backfill: Backfill
    _take_back: TakeBack
    _evictions: Evictions
    _suspensions: Suspensions
    _snapshots: Snapshots
    _workers: Workers
    _work_queue: WorkQueue
    _unswept: deque[Gang] = field(default_factory=deque, init=False)
    _swept_version: int | None = field(default=None, init=False)
    _swept_at: float = field(default=-math.inf, init=False)
    _sweep_again_at: float = field(default=math.inf, init=False)
    _exclusive_until: float = field(default=-math.inf, init=False)

    def __post_init__(self) -> None:
        self._all: tuple[Searcher, ...] = self._mover, self._preemption, self._provisioning, self._backfill

    def progress(self, gang: Gang) -> Progress:
        notes = [searcher.note(gang) for searcher in self._searchers(gang)] if gang.demands else []
        if gang.demands and self._is_over_budget(gang):
            notes.append("its queue's budget of GPU-hours is spent, so it starts only on what nobody else wants")
        return Progress("; ".join(filter(None, notes)), self._backfill.start_of(gang), self._patience.reason(gang))

    def _is_over_budget(self, gang: Gang) -> bool:
        return gang.minimal_demand.queue in self._ledger.usage.tree.over_budget

    def _searchers(self, gang: Gang) -> tuple[Searcher, ...]:
        """Nobody is preempted only to bring a gang closer. No job is moved, or node bought, for one over its budget."""
        if self._is_over_budget(gang):
            return self._preemption, self._backfill
        return (self._mover, self._backfill) if self._patience.reason(gang) else self._all

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._workers.cancel(Lane.SEARCH, gang)
        self._patience.cannot_start(gang)
        for searcher in self._all:
            searcher.stop(gang)

    def forget(self, gang: Gang) -> None:
        """The gang has started, or has gone."""
        self.stop(gang)
        self._patience.forget(gang)
        for searcher in self._all:
            searcher.forget(gang)

    def stepped_back(self, gang: Gang) -> None:
        """Its reservation was made on a place in line that it no longer has."""
        self._workers.cancel(Lane.SEARCH, gang)
        self._preemption.search_again(gang)
        self._backfill.stop(gang)

    def leadership_changed(self) -> None:
        """What is reserved stays reserved, or a passing break would have others evicted again."""
        self._mover.leadership_changed()
        interrupted = [one for one in self._workers.requesters_in(Lane.SEARCH) if isinstance(one, Gang)]
        self._workers.cancel(Lane.SEARCH)
        for gang, searcher in product(interrupted, self._all):
            searcher.search_again(gang)
        self._swept_version = None

    # In a gang's turn. Those behind it wait for a search that begins here, so as not to take the room that it needs.

    def defers(self, gang: Gang, demand: Demand, view: View, nodes: Mapping[int, str]) -> bool:
        """Whether the gang would rather wait than start on these nodes."""
        had_reason = self._patience.reason(gang)
        if not self._patience.defers(gang, demand, view, nodes):
            return False
        if not had_reason:
            self._mover.search_again(gang)
            self._swept_version = None
        return True

    def waits(self, gang: Gang) -> Work[Any] | None:
        """For a patient gang. Moves need the very room that it has passed up."""
        moves = self._search_if_due(gang, self._mover) if self._work_queue.now() >= self._blocked_until else None
        return moves or self._search_if_due(gang, self._backfill, pressing=True)

    def did_not_fit(self, gang: Gang) -> Work[Any] | None:
        """Returns the first search of some kind for it, if this begins one."""
        self._patience.cannot_start(gang)
        self._take_back.consider(gang)
        self._swept_version, work = None, None
        if self._preemption.is_new(gang) and self._work_queue.now() >= self._blocked_until:
            work = self._search_if_due(gang, self._mover) or self._search_if_due(gang, self._preemption)
        if work or not self._backfill.is_new(gang):
            return work
        return self._search_if_due(gang, self._backfill, pressing=True)

    # Between passes.

    @property
    def _blocked_until(self) -> float:
        unfinished = self._workers.requesters_in(Lane.SEARCH) or self._evictions.awaiting_results
        return self._exclusive_until if unfinished else -math.inf

    @property
    def _sweep_due(self) -> float:
        changed = self._line and self._snapshots.cluster_version() != self._swept_version
        return min(self._sweep_again_at, self._swept_at + _SWEEP_SECONDS if changed else math.inf)

    @property
    def next_due(self) -> float:
        upkeep = self._mover.upkeep_due_at(self._snapshots.cluster_version())
        return max(-math.inf if self._unswept else min(self._sweep_due, upkeep), self._blocked_until)

    def sweep(self, until: float) -> None:
        """Goes down the line, and on from where it stopped unless it is time to start from the top again."""
        now = self._work_queue.now()
        if now < self.next_due:
            return
        if now >= self._sweep_due:
            anyone = any(searcher.is_active for searcher in self._all)
            self._unswept = deque(self._line.heads() if anyone else self._backfill.gangs)
            self._swept_version, self._swept_at, self._sweep_again_at = self._snapshots.cluster_version(), now, math.inf
        active = {searcher for searcher in self._all if searcher.is_active} | {self._backfill}
        while self._unswept:
            gang = self._unswept[0]
            try:
                searchers = (one for one in self._searchers(gang) if one in active) if self._was_tried(gang) else ()
                if any(self._search_if_due(gang, searcher) for searcher in searchers):
                    return
            except Exception as error:
                self._work_queue.fail(gang, error)
            self._unswept.popleft()
            if self._work_queue.now() > until:
                return
        if now >= self._mover.upkeep_due_at(version := self._snapshots.cluster_version()):
            self._mover.begin_upkeep(version, self._snapshots.take())

    def _was_tried(self, gang: Gang) -> bool:
        """Nobody is evicted for a gang that may fit as things are, or whose planning fails."""
        planning = self._line.is_untried(gang) or gang in self._workers.requesters_in(Lane.PLAN)
        return gang in self._line and not planning

    def _search_if_due(self, gang: Gang, searcher: Searcher, *, pressing: bool = False) -> Work[Any] | None:
        """One that is `pressing` waits for no other gang's."""
        demand, now, version = gang.minimal_demand, self._work_queue.now(), self._snapshots.cluster_version()
        if not demand.essential or self._ledger.reservations.of(gang.id, ReservationKind.CLEARING):
            return None
        due = searcher.due_at(gang, version) if searcher in self._searchers(gang) else math.inf
        if due <= now and self._is_busy_for(gang, pressing):
            due = now + _SWEEP_SECONDS
        if due > now:
            self._sweep_again_at = min(self._sweep_again_at, max(due, self._swept_at + _SWEEP_SECONDS))
            return None
        if demand.unproven:
            self._suspensions.let_own_pods_ask(gang)
            return None
        work = searcher.begin(gang, version, self._snapshots.take)
        if work:
            self._exclusive_until, self._swept_version = now + _EXCLUSIVE_SECONDS, None
        return work

    def _is_busy_for(self, gang: Gang, pressing: bool) -> bool:
        if pressing:
            return gang in self._workers.requesters_in(Lane.SEARCH)
        return self._workers.busy_for(Lane.SEARCH, gang.namespace)
