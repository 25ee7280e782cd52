"""Which waiting gang has a search run for it next: for moves, for victims, for nodes to order, or else an earmark.

Searches run one after another, since each builds on the holds of the last. One that is slow loses that right.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scheduler.engine.agenda import Agenda
from scheduler.engine.earmarking import Earmarking
from scheduler.engine.evictions import Evictions
from scheduler.engine.moving import Moving
from scheduler.engine.patience import Patience
from scheduler.engine.preemption import Preemption
from scheduler.engine.provisioning import Provisioning
from scheduler.engine.snapshots import Snapshots
from scheduler.engine.suspensions import Suspensions
from scheduler.engine.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Work
from scheduler.model.reasons import Reason
from scheduler.placement.holds import HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.placement.view import View
from scheduler.queues.line import Line

_Searcher = Moving | Preemption | Provisioning | Earmarking
_SWEEP_SECONDS = 1.0
_EXCLUSIVE_SECONDS = 2.0


@dataclass(eq=False)
class Searches:
    _ledger: Ledger
    _line: Line
    _patience: Patience
    _moving: Moving
    _preemption: Preemption
    _provisioning: Provisioning
    _earmarking: Earmarking
    _evictions: Evictions
    _suspensions: Suspensions
    _snapshots: Snapshots
    _workers: Workers
    _agenda: Agenda
    _unswept: deque[Gang] = field(default_factory=deque, init=False)
    _swept_version: int | None = field(default=None, init=False)
    _swept_at: float = field(default=-math.inf, init=False)
    _sweep_again_at: float = field(default=math.inf, init=False)
    _exclusive_until: float = field(default=-math.inf, init=False)

    def note(self, gang: Gang) -> str:
        return "; ".join(filter(None, (searcher.note(gang) for searcher in self._searchers(gang))))

    def patient(self, gang: Gang) -> Reason | None:
        """Why it waits, though it could start."""
        return self._patience.reason(gang)

    def _searchers(self, gang: Gang) -> tuple[_Searcher, ...]:
        """Nobody is preempted only to bring a gang closer."""
        if self._patience.reason(gang):
            return self._moving, self._earmarking
        return self._moving, self._preemption, self._provisioning, self._earmarking

    def defers(self, gang: Gang, demand: Demand, view: View, nodes: Mapping[int, str]) -> bool:
        """Whether the gang would rather wait than start on these nodes."""
        had_reason = self._patience.reason(gang)
        if not self._patience.defers(gang, demand, view, nodes):
            return False
        if not had_reason:
            self._moving.search_again(gang)
            self._swept_version = None
        return True

    def waits(self, gang: Gang) -> Work[Any] | None:
        """Returns the search that this begins for a patient gang. Moves need the very room that it has passed up."""
        if self._agenda.now() < self._blocked_until:
            return None
        return self._search_if_due(gang, self._moving) or self._search_if_due(gang, self._earmarking)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._workers.cancel(Lane.SEARCH, gang)
        self._patience.cannot_start(gang)
        self._preemption.stop(gang)
        self._provisioning.stop(gang)
        self._earmarking.stop(gang)

    def forget(self, gang: Gang) -> None:
        """The gang has started, or has gone."""
        self.stop(gang)
        self._patience.forget(gang)
        self._moving.forget(gang)
        self._preemption.forget(gang)
        self._provisioning.forget(gang)
        self._earmarking.forget(gang)

    def stepped_back(self, gang: Gang) -> None:
        """Its earmark was made on an age that it no longer has."""
        self._workers.cancel(Lane.SEARCH, gang)
        self._preemption.search_again(gang)
        self._earmarking.stop(gang)

    def hold_expired(self, gang: Gang, kind: HoldKind) -> None:
        if kind is HoldKind.PREEMPTION:
            self._preemption.hold_expired(gang)
        elif kind is HoldKind.EARMARK:
            self._workers.cancel(Lane.SEARCH, gang)
            self._earmarking.hold_expired(gang)

    def reconsider(self) -> None:
        self._earmarking.reconsider()

    def pause(self) -> None:
        """Berth has stopped deciding. What is held stays held, or a passing break would have others evicted again."""
        self._moving.pause()
        for gang in self._workers.gangs_in(Lane.SEARCH):
            self._workers.cancel(Lane.SEARCH, gang)
            self._preemption.search_again(gang)
            self._provisioning.search_again(gang)
            self._earmarking.search_again(gang)
        self._swept_version = None

    @property
    def _blocked_until(self) -> float:
        unfinished = self._workers.gangs_in(Lane.SEARCH) or self._evictions.awaiting_results
        return self._exclusive_until if unfinished else -math.inf

    @property
    def _sweep_due(self) -> float:
        changed = self._snapshots.cluster_version() != self._swept_version and any(True for _ in self._line)
        return min(self._sweep_again_at, self._swept_at + _SWEEP_SECONDS if changed else math.inf)

    @property
    def next_due(self) -> float:
        upkeep = self._moving.upkeep_due_at(self._snapshots.cluster_version())
        due = -math.inf if self._unswept else min(self._sweep_due, upkeep, self._earmarking.next_due)
        return max(due, self._blocked_until)

    def did_not_fit(self, gang: Gang) -> Work[Any] | None:
        """Returns the search for moves or victims, if this begins its first."""
        self._patience.cannot_start(gang)
        self._earmarking.follow_freed_nodes(gang)
        self._swept_version = None
        if self._preemption.is_new(gang) and self._agenda.now() >= self._blocked_until:
            return self._search_if_due(gang, self._moving) or self._search_if_due(gang, self._preemption)
        return None

    def sweep(self, until: float) -> None:
        """Goes down the line, and on from where it stopped unless it is time to start from the top again."""
        now = self._agenda.now()
        if now < self.next_due:
            return
        if self._earmarking.follow_clock() or now >= self._sweep_due:
            self._unswept = deque(self._line.heads())
            self._swept_version, self._swept_at, self._sweep_again_at = self._snapshots.cluster_version(), now, math.inf
        while self._unswept:
            gang = self._unswept[0]
            try:
                if self._was_tried(gang) and any(
                    self._search_if_due(gang, searcher) for searcher in self._searchers(gang)
                ):
                    return
            except Exception as error:
                self._agenda.fail(gang, error)
            self._unswept.popleft()
            if self._agenda.now() > until:
                return
        if now >= self._moving.upkeep_due_at(version := self._snapshots.cluster_version()):
            self._moving.begin_upkeep(version, self._snapshots.take())

    def _was_tried(self, gang: Gang) -> bool:
        """Nobody is evicted for a gang that may fit as things are, or whose planning fails."""
        planning = self._line.is_untried(gang) or gang in self._workers.gangs_in(Lane.PLAN)
        return gang in self._line and not planning

    def _search_if_due(self, gang: Gang, searcher: _Searcher) -> Work[Any] | None:
        demand, now, version = gang.minimal_demand, self._agenda.now(), self._snapshots.cluster_version()
        if not demand.essential or self._ledger.holds.of(gang.id, HoldKind.PREEMPTION):
            return None
        due = searcher.due_at(gang, version)
        if due <= now and self._workers.busy_for(Lane.SEARCH, gang.namespace):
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
