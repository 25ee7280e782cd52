"""Restarts movable jobs elsewhere, for a waiting gang or as upkeep.

Nothing is stored: a new leader finds a suspended job like any other, and resumes it wherever there is room.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scheduler.analysis.movable import consent_ends, controller_key, may_move, movable
from scheduler.analysis.moves import Moves, MoveSearch, moves_for, worth_losing
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import Victim
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import Chore, Requester, WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.commit import Commits, Newcomer, Proposal
from scheduler.engine.making_room.patience import Patience
from scheduler.gangs.cache import GangCache
from scheduler.gangs.gang import Gang
from scheduler.model import keys
from scheduler.model.actions import Decision, Fault, Lane, StopCause, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.retry import Backoff
from scheduler.model.text import listed
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from topology.errors import InputError

_HOUR, _DAY = 3600.0, 86400.0
_CONSENT_SETTLES = 3.0
_BETWEEN_SEARCHES, _BETWEEN_UPKEEPS = Backoff(30.0, 900.0), Backoff(300.0, 3600.0)
_UPKEEP = Chore("upkeep")
_UPKEEP_SHARE = 0.25


class _Budget:
    """The time for which `max_work_lost` has been saved up. It starts at an hour, so restarts cannot multiply it."""

    def __init__(self, most: float) -> None:
        self._most, self._since = most, math.inf

    def left(self, rate: float, now: float) -> float:
        """`rate` is the GPU-seconds that each second allows."""
        self._since = now - _HOUR if self._since == math.inf else max(self._since, now - self._most)
        return rate * (now - self._since)

    def spend(self, lost: float, rate: float) -> None:
        self._since += lost / rate if rate else 0


class _Found(NamedTuple):
    moves: Moves
    consented: bool


@dataclass(eq=False)
class Mover:
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _quota_check: QuotaCheck
    _commits: Commits
    _evictions: Evictions
    _patience: Patience
    _ownership: Ownership
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _searched_for: SearchLog = field(default_factory=SearchLog, init=False)
    _cooling: dict[Key, float] = field(default_factory=dict, init=False)
    _budget: _Budget = field(default_factory=partial(_Budget, _DAY), init=False)
    _upkeep_budget: _Budget = field(default_factory=partial(_Budget, _HOUR), init=False)
    _consent: tuple[float, float] = field(default=(-math.inf, -math.inf), init=False)
    """When the latest came, and when the last ends."""
    _notes: dict[Gang, str] = field(default_factory=dict, init=False)

    def note(self, gang: Gang) -> str:
        return self._notes.get(gang, "") if self._ledger.reservations.of(gang.id, ReservationKind.CLEARING) else ""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            return
        # Another leader may have moved a job that is suspended, or whose pods were made while this one stood by.
        unseen = self._by_itself and old is None and (new.placeholder or not self._ownership.deciding)
        if unseen and (key := new.job.key if new.job else controller_key(new)):
            just_now = new.placeholder or new.terminating
            self._rest(key, self._work_queue.now() if just_now else new.started or new.created)
        if keys.MOVE in new.annotations:
            now = self._work_queue.now()
            if (ends := consent_ends(new, now)) > max(now, consent_ends(old, now) if old else 0):
                self._consent = now, max(ends, self._consent[1])
                self._searched_for.clear()

    def search_again(self, gang: Gang) -> None:
        self._searched_for.forget(gang)

    def stop(self, gang: Gang) -> None:
        self._notes.pop(gang, None)

    def forget(self, gang: Gang) -> None:
        self._searched_for.forget(gang)

    def leadership_changed(self) -> None:
        self._searched_for.clear()

    def _rest(self, controller: Key, since: float) -> None:
        if self._by_itself:
            cooldown = self._store.settings.defragmentation.cooldown
            self._cooling[controller] = max(since + cooldown, self._cooling.get(controller, 0))

    # Searching.

    @property
    def _by_itself(self) -> bool:
        return self._store.settings.defragmentation.mode == "move"

    @property
    def _consented(self) -> bool:
        return self._store.settings.defragmentation.mode != "off" and self._work_queue.now() < self._consent[1]

    @property
    def is_active(self) -> bool:
        return self._by_itself or self._consented

    def _due_at(self, requester: Requester, version: int, pauses: Backoff) -> float:
        if not self.is_active:
            return math.inf
        last = self._searched_for.of(requester)
        # The passing of time alone can lift a cooldown, a minimum run time or the cap.
        pause = pauses.pause(max(last.count - 1, 0)) * (10 if version == last.version else 1)
        return max(last.at + min(pause, pauses.longest), self._consent[0] + _CONSENT_SETTLES)

    def due_at(self, gang: Gang, version: int) -> float:
        demand, due = gang.minimal_demand, self._due_at(gang, version, _BETWEEN_SEARCHES)
        if due == math.inf or not demand.pods or demand.is_placeholder or demand.offered or gang.why_eviction_is_unsafe:
            return math.inf
        return due if demand.request.size.gpu and self._ledger.unused().could_gather(demand.request) else math.inf

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        demand, closer = gang.minimal_demand, self._patience.reason(gang) is not None
        self._searched_for.note(gang, version, self._work_queue.now(), 0)
        if not self._ledger.view(self._quota_check.claimant(gang, demand)).could_gather(demand.request):
            return None
        look = partial(moves_for, owner=gang.id, demand=demand, only_closer=closer)
        worth = partial(worth_losing, owner=gang.id, demand=demand, only_closer=closer)
        return self._start(gang, partial(Newcomer, gang, demand), snapshot(), look, worth)

    def upkeep_due_at(self, version: int) -> float:
        evictions = self._evictions
        if not self.is_active or self._workers.requesters_in(Lane.SEARCH) or evictions.awaiting_results:
            return math.inf
        due = self._due_at(_UPKEEP, version, _BETWEEN_UPKEEPS) + _CONSENT_SETTLES
        return math.inf if evictions.kind_for(_UPKEEP) else due

    def begin_upkeep(self, version: int, snapshot: Snapshot) -> None:
        self._searched_for.note(_UPKEEP, version, now := self._work_queue.now(), 0)
        most = self._upkeep_budget.left(_UPKEEP_SHARE * self._rate, now)
        self._start(_UPKEEP, lambda _: None, snapshot, MoveSearch.upkeep, lambda _: most)

    @property
    def _rate(self) -> float:
        return self._store.settings.defragmentation.max_work_lost * self._ledger.gpus

    def _start(
        self,
        requester: Requester,
        newcomer_on: Callable[[dict[int, str]], Newcomer | None],
        snapshot: Snapshot,
        look: Callable[[MoveSearch], Moves | None],
        worth: Callable[[Snapshot], float],
    ) -> Work[Any]:
        now, consented, by_itself = self._work_queue.now(), self._consented, self._by_itself
        self._cooling = {key: until for key, until in self._cooling.items() if until > now}
        cooling, left = frozenset(self._cooling), self._budget.left(self._rate, now)

        def search() -> _Found | None:
            """Neither the cooldown nor the cap limits a consent."""
            if consented and (
                moves := look(MoveSearch(snapshot, movable(snapshot, lambda pod: now < consent_ends(pod, now))))
            ):
                return _Found(moves, consented=True)
            rested = movable(snapshot, lambda pod: controller_key(pod) not in cooling) if by_itself else []
            moves = look(MoveSearch(snapshot, rested, min(left, worth(snapshot)))) if rested else None
            return _Found(moves, consented=False) if moves else None

        return self._workers.start(Lane.SEARCH, requester, search, partial(self._searched, requester, newcomer_on))

    # Carrying out.

    def _searched(
        self,
        requester: Requester,
        newcomer_on: Callable[[dict[int, str]], Newcomer | None],
        found: _Found | Exception | None,
    ) -> None:
        if isinstance(found, Exception) and not isinstance(found, (InputError, Cancelled)):
            self._outbox.add(Fault(requester.full_name, found))
        if not isinstance(found, _Found):
            return
        moves, newcomer = found.moves.moves, newcomer_on(found.moves.nodes)
        proposal = Proposal(
            requester,
            [Victim(list(move.pods.values()), move.gang) for move in moves],
            "Moved",
            f"moved to make room for {requester.full_name}" if newcomer else "moved to gather the free room",
            lambda _: StopCause.MOVE,
            partial(self._is_permitted, found.moves),
            partial(self._stopping, requester, found),
            partial(self._given_up, found.moves),
            newcomer,
            moves,
        )
        if self._commits.stands(proposal):
            self._searched_for.of(requester).count = 0
            if newcomer:
                self._notes[newcomer.gang] = f"moving {listed(move.name for move in moves)} for it"
            self._commits.commit(proposal)

    def _is_permitted(self, found: Moves, budgets_spent: bool) -> bool:
        store, now = self._store, self._work_queue.now()
        if not all(may_move(store.pods[pod.uid], store.settings, now) for pod in found.pods):
            return False
        growing = any(self._cache.gangs[move.gang.id].roster.pending for move in found.moves if move.gang)
        return not growing and (budgets_spent or store.budgets.cost(found.pods, {}) is not None)

    def _rest_all(self, found: Moves) -> None:
        for move in found.moves:
            self._rest(controller_key(move.first), self._work_queue.now())

    def _stopping(self, requester: Requester, found: _Found) -> None:
        moves, lost = found.moves.moves, found.moves.gpu_seconds_lost(self._work_queue.now())
        self._rest_all(found.moves)
        if not found.consented:
            self._budget.spend(lost, self._rate)
            self._upkeep_budget.spend(lost if requester is _UPKEEP else 0, _UPKEEP_SHARE * self._rate)
        names = listed((move.name for move in moves), len(moves))
        details = {"jobs": len(moves), "names": names, "gpu_hours": lost / _HOUR}
        self._outbox.add(Decision(Decided.MOVED, requester.full_name, details))

    def _given_up(self, found: Moves, eviction: Eviction) -> None:
        if eviction.refused:
            self._rest_all(found)
