"""Restarts movable jobs elsewhere, for a waiting gang or as upkeep.

The destinations and the room that is freed are held before anything stops. Nothing is stored: a new leader finds a
suspended job like any other, and resumes it wherever there is room.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scheduler.analysis.backlog import backlog, worth_losing
from scheduler.analysis.movable import consent_ends, controller_key, may_move, movable
from scheduler.analysis.moves import Move, Moves, MoveSearch, moves_for
from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.store import Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.evictions import RETRY_SECONDS, Eviction, Evictions, longest_exit
from scheduler.engine.kept_room import KeptRoom
from scheduler.engine.move_budget import MoveBudget
from scheduler.engine.outbox import Outbox
from scheduler.engine.patience import Patience
from scheduler.engine.workers import Workers
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model import keys
from scheduler.model.actions import Decision, Fault, Lane, Removal, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.text import listed
from scheduler.placement.holds import CLAIMING, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from topology.errors import InputError

_HOUR = 3600.0
_CONSENT_SETTLES = 3.0
_BETWEEN_SEARCHES, _BETWEEN_UPKEEPS = (30.0, 900.0), (300.0, 3600.0)
"""The least and the most. The pause doubles with each search that finds nothing."""


class _Searched(NamedTuple):
    version: int | None = None
    at: float = -math.inf
    in_vain: int = 0


class _Limits(NamedTuple):
    """As of one moment, for a thread."""

    now: float
    by_itself: bool
    """Otherwise only with a consent, which neither the cooldown nor the cap limits."""
    cooling: frozenset[Key]
    most_lost: float

    def allows(self, pod: Pod) -> bool:
        if not self.by_itself:
            return self.now < consent_ends(pod, self.now)
        return controller_key(pod) not in self.cooling

    def search(self, snapshot: Snapshot, owner: str, demand: Demand | None) -> MoveSearch:
        most = self.most_lost
        if self.by_itself and (behind := backlog(snapshot, owner, demand)):
            most = min(most, worth_losing(demand, behind, self.now) if demand else 0)
        return MoveSearch(snapshot, movable(snapshot, self.allows), most)


class _Plan(NamedTuple):
    found: Moves
    owner: Gang
    demand: Demand | None
    """None for upkeep."""
    holds: list[Hold]
    """One for each move, once they are made."""


@dataclass(eq=False)
class Moving:
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _entitlements: Entitlements
    _evictions: Evictions
    _kept_room: KeptRoom
    _patience: Patience
    _workers: Workers
    _agenda: Agenda
    _outbox: Outbox
    _searched: dict[Gang, _Searched] = field(default_factory=dict, init=False)
    _keeper: Gang = field(default_factory=partial(Gang.on_behalf_of, "upkeep"), init=False)
    _cooling: dict[Key, float] = field(default_factory=dict, init=False)
    _budget: MoveBudget = field(default_factory=MoveBudget, init=False)
    _consent: tuple[float, float] = field(default=(-math.inf, -math.inf), init=False)
    """When the latest came, and when the last ends."""
    _notes: dict[Gang, str] = field(default_factory=dict, init=False)

    def note(self, gang: Gang) -> str:
        return self._notes.get(gang, "") if self._ledger.holds.of(gang.id, HoldKind.PREEMPTION) else ""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (new and (new.stand_in or keys.MOVE in new.annotations)):
            return
        now = self._agenda.now()
        if new.stand_in and new.job and not old:  # It may have been moved by an earlier leader.
            self._rest(new.job.key, now)
        if (ends := consent_ends(new, now)) > max(now, consent_ends(old, now) if old else 0):
            self._consent = now, max(ends, self._consent[1])
            self._searched.clear()

    def search_again(self, gang: Gang) -> None:
        self._searched.pop(gang, None)

    def forget(self, gang: Gang) -> None:
        self._searched.pop(gang, None)
        self._notes.pop(gang, None)

    def pause(self) -> None:
        """Berth has stopped deciding, or has begun to."""
        self._workers.cancel(Lane.SEARCH, self._keeper)
        self._searched.clear()
        # Another leader may have moved any job just before its pods were made.
        for pod in self._store.pods.values():
            if key := pod.job.key if pod.job else controller_key(pod):
                self._rest(key, self._agenda.now() if pod.terminating else pod.started or pod.created)

    def _rest(self, controller: Key, since: float) -> None:
        options = self._store.settings.defragmentation
        if options.mode == "move":
            self._cooling[controller] = max(since + options.cooldown, self._cooling.get(controller, 0))

    # Searching.

    @property
    def _consented(self) -> bool:
        return self._store.settings.defragmentation.mode != "off" and self._agenda.now() < self._consent[1]

    def _due_at(self, gang: Gang, version: int, pauses: tuple[float, float]) -> float:
        if not (self._consented or self._store.settings.defragmentation.mode == "move"):
            return math.inf
        last, (least, most) = self._searched.get(gang, _Searched()), pauses
        # The passing of time alone can lift a cooldown, a minimum run time or the cap.
        pause = least * 2 ** min(last.in_vain, 10) * (10 if version == last.version else 1)
        return max(last.at + min(pause, most), self._consent[0] + _CONSENT_SETTLES)

    def due_at(self, gang: Gang, version: int) -> float:
        demand, due = gang.minimal_demand, self._due_at(gang, version, _BETWEEN_SEARCHES)
        sure = demand.pods and not (demand.stands_in or demand.request.unchecked or gang.setbacks.refused)
        if due == math.inf or not sure or demand.offered or gang.setbacks.evicted_in_vain(demand.request):
            return math.inf
        return due if demand.request.size.gpu and self._ledger.unused().could_gather(demand.request) else math.inf

    def _limits(self, *, upkeep: bool) -> list[_Limits]:
        options, now = self._store.settings.defragmentation, self._agenda.now()
        self._cooling = {key: until for key, until in self._cooling.items() if until > now}
        left = self._budget.left(options, self._ledger.gpus, now, upkeep=upkeep)
        own = _Limits(now, True, frozenset(self._cooling), left)
        return [own._replace(by_itself=False, most_lost=math.inf)] * self._consented + [own] * (options.mode == "move")

    def _note_search(self, owner: Gang, version: int) -> None:
        in_vain = self._searched[owner].in_vain + 1 if owner in self._searched else 0
        self._searched[owner] = _Searched(version, self._agenda.now(), in_vain)

    def _start(
        self,
        owner: Gang,
        demand: Demand | None,
        snapshot: Snapshot,
        look: Callable[[MoveSearch], Moves | None],
    ) -> Work[Any]:
        every = self._limits(upkeep=demand is None)

        def search() -> Moves | None:
            return next(filter(None, (look(limits.search(snapshot, owner.id, demand)) for limits in every)), None)

        return self._workers.start(Lane.SEARCH, owner, search, partial(self._found, owner, demand))

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        demand, closer = gang.minimal_demand, self._patience.reason(gang) is not None
        self._note_search(gang, version)
        if not self._ledger.view(self._entitlements.claimant(gang, demand)).could_gather(demand.request):
            return None
        look = partial(moves_for, owner=gang.id, demand=demand, only_closer=closer)
        return self._start(gang, demand, snapshot(), look)

    def upkeep_due_at(self, version: int) -> float:
        evictions = self._evictions
        if self._workers.gangs_in(Lane.SEARCH) or evictions.awaiting_results or evictions.kind_for(self._keeper):
            return math.inf
        return self._due_at(self._keeper, version, _BETWEEN_UPKEEPS) + _CONSENT_SETTLES

    def begin_upkeep(self, version: int, snapshot: Snapshot) -> None:
        self._note_search(self._keeper, version)
        self._start(self._keeper, None, snapshot, MoveSearch.upkeep)

    # Carrying out.

    def _found(self, owner: Gang, demand: Demand | None, found: Moves | Exception | None) -> None:
        if isinstance(found, Exception) and not isinstance(found, (InputError, Cancelled)):
            self._outbox.add(Fault(owner.full_name, found))
        if isinstance(found, Moves) and not any(self._evictions.speaks_for(pod.uid) for pod in found.pods):
            plan = _Plan(found, owner, demand, [])
            if self._stands(plan, spent=False):
                return self._carry_out(plan)
        self._patience.look_again(owner)

    def _carry_out(self, plan: _Plan) -> None:
        (found, owner, demand, _), now = plan, self._agenda.now()
        self._searched[owner] = _Searched(at=now)
        expires = now + longest_exit(found.pods) + RETRY_SECONDS
        if demand:
            self._ledger.release_all(owner.id, *CLAIMING)
            self._ledger.hold(
                Hold(owner.id, HoldKind.PREEMPTION, tuple(demand.request.seats(found.nodes)), demand.queue, expires)
            )
            self._notes[owner] = f"moving {listed(move.name for move in found.moves)} for it"
            self._agenda.touch(owner)
        for move in found.moves:
            until = expires + self._store.settings.timing.resumption
            hold = Hold("", HoldKind.RESUMPTION, tuple(move.seats), move.first.queue, until, destination=True)
            plan.holds.append(self._kept_room.keep(controller_key(move.first), _gang_name(move), hold))
        why = f"moved to make room for {owner.full_name}" if demand else "moved to gather the free room"
        pods, checks = (
            {pod.uid: pod for pod in found.pods},
            (partial(self._justified, plan), partial(self._progressed, plan)),
        )
        self._evictions.begin(Eviction(owner, pods, Removal.DRY_EVICTION, "Moved", why, *checks))

    def _justified(self, plan: _Plan, eviction: Eviction) -> bool:
        """Once one job has stopped the rest follow, since it may need their room."""
        return bool(eviction.removed) or self._stands(plan, spent=eviction.how is Removal.EVICTION)

    def _stands(self, plan: _Plan, *, spent: bool) -> bool:
        """The jobs are as they were found, and everyone would have the seat that was planned."""
        found, store, now = plan.found, self._store, self._agenda.now()
        pods = [store.pods.get(pod.uid) for pod in found.pods]
        if not all(pod and pod.live and may_move(pod, store.settings, now) for pod in pods):
            return False
        for move in (move for move in found.moves if move.gang):
            run = self._cache.of.get(move.first.uid)
            if run is None or run.roster.pending or run.roster.live.keys() != {pod.uid for pod in move.pods.values()}:
                return False
        if not spent and store.budgets.cost(found.pods, {}) is None:
            return False
        own = [hold for hold in plan.holds if hold in self._ledger.holds]
        if len(own) < len(plan.holds):
            return False
        seats, view = [seat for move in found.moves for seat in move.seats], self._ledger.view()
        if demand := plan.demand:
            grant = self._entitlements.footing.on(plan.owner.id, demand, wanted := demand.request.seats(found.nodes))
            if not plan.owner.still_asks(demand) or (grant.excess and not own):  # Its queue may be holding those too.
                return False
            view, seats = demand.within(self._entitlements.view(grant)), seats + wanted
        return view.releasing(own).without(found.pods).unseated(seats) is None

    def _progressed(self, plan: _Plan, eviction: Eviction) -> None:
        now, moves = self._agenda.now(), plan.found.moves
        if eviction.removed == 1 or eviction.refused:
            for move in moves:
                self._rest(controller_key(move.first), now)
        if eviction.removed == 1 and not eviction.ended:
            self._budget.spend(lost := plan.found.gpu_seconds_lost(now), now)
            details = {"jobs": len(moves), "names": listed(move.name for move in moves), "gpu_hours": lost / _HOUR}
            self._outbox.add(Decision("moved", plan.owner.full_name, details))
            if plan.demand:
                plan.owner.setbacks.note_eviction(plan.demand.request)
        if eviction.ended and eviction.remaining:
            for move, hold in zip(moves, plan.holds, strict=True):
                if all(pod.uid in eviction.remaining for pod in move.pods.values()):
                    self._kept_room.drop(hold)
            self._ledger.release_all(plan.owner.id, HoldKind.PREEMPTION)
            self._agenda.touch(plan.owner)


def _gang_name(move: Move) -> str:
    return (move.gang or move.first).name
