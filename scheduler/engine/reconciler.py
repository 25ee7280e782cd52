"""Brings one gang up to date with its members, its attempt and the clock. Only this moves a gang's state."""

from dataclasses import dataclass, field

from scheduler.engine.admission import Admission
from scheduler.engine.agenda import Agenda
from scheduler.engine.deadlines import Deadlines
from scheduler.engine.direct import Direct
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.evictions import Evictions
from scheduler.engine.kept_room import KeptRoom
from scheduler.engine.mandate import Mandate
from scheduler.engine.outbox import Outbox
from scheduler.engine.provisioning import Provisioning
from scheduler.engine.recovery import Recovery
from scheduler.engine.reporter import Reporter
from scheduler.engine.searches import Searches
from scheduler.engine.snapshots import Snapshots
from scheduler.engine.spares import Spares
from scheduler.engine.starter import Conclusion, Starter
from scheduler.engine.suspensions import Suspensions
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.life import Circumstances, status_after_start, status_before_start
from scheduler.gangs.quorum import demands_of, obstacle_in_terms
from scheduler.gangs.states import NOT_STARTED, STOPPING, State, Status
from scheduler.model import keys
from scheduler.model.actions import Fault, Nominate, Note
from scheduler.model.reasons import Cause, Reason
from scheduler.model.settings import Timing
from scheduler.model.text import timestamp
from scheduler.placement.holds import VACANCIES, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.queues.line import Line

_OWNER_GRACE = 2.0
_LACKED_ROOM = {cause.condition for cause in (Cause.FULL, Cause.FRAGMENTED, Cause.HELD, Cause.TERMINATING)}


@dataclass(eq=False)
class Reconciler:
    _timing: Timing
    _ledger: Ledger
    _cache: GangCache
    _line: Line
    _mandate: Mandate
    _entitlements: Entitlements
    _direct: Direct
    _starter: Starter
    _recovery: Recovery
    _evictions: Evictions
    _suspensions: Suspensions
    _deadlines: Deadlines
    _kept_room: KeptRoom
    _spares: Spares
    _provisioning: Provisioning
    _admission: Admission
    _searches: Searches
    _reporter: Reporter
    _snapshots: Snapshots
    _agenda: Agenda
    _outbox: Outbox
    _built: dict[Gang, tuple[object, list[Demand] | Reason]] = field(default_factory=dict, init=False)
    """Demands, with all that they were built from. A large gang's are costly."""
    _nominations_cleared: dict[Gang, set[str]] = field(default_factory=dict, init=False)
    _logged: dict[Gang, set[str]] = field(default_factory=dict, init=False)
    _refused: set[Gang] = field(default_factory=set, init=False)
    _newly_unqueued: list[Gang] = field(default_factory=list, init=False)

    def reconcile_next(self) -> None:
        gang, fault = self._agenda.pop()
        if gang.id not in self._cache.gangs:
            return
        try:
            if fault is None:
                self._reconcile(gang)
        except Exception as error:
            fault = error
        if fault:
            self._set_aside(gang, fault)
        if gang.attempt or (gang.roster.pending if gang.solo else gang.roster.members):
            self._snapshots.update(
                gang, self._searches.note(gang), self._spares.note(gang), self._searches.patient(gang)
            )
            if self._mandate.decides_for(gang) and gang.state is not State.UNQUEUED:
                self._reporter.touch(gang)
        else:
            self._discard(gang)

    def _reconcile(self, gang: Gang) -> None:
        conclusion = self._starter.review(gang, gang.attempt) if gang.attempt else None
        if conclusion and not conclusion.unbound:
            gang.waiting_since = None
            self._searches.forget(gang)
        self._reconcile_running(gang, conclusion)
        self._agenda.touch(*self._cache.regroup(gang))
        self._expire_refusals(gang)
        if not self._deadlines.obstacle(gang):
            self._kept_room.hand_over(gang)
        unqueued = gang.solo and self._stays_out_of_line(gang)
        self._set_demands(gang, [] if unqueued else self._demands(gang))
        if unqueued:
            gang.move_to(Status(State.UNQUEUED))
        elif gang.state in NOT_STARTED or gang.state is State.FINISHED:
            to_start = gang.attempt or gang.roster.pending
            gang.move_to(status_before_start(gang) if to_start else Status(State.FINISHED))
        if self._mandate.decides_for(gang):
            self._spares.review(gang)
            self._provisioning.review(gang)
            self._deadlines.review(gang)
        if not gang.attempt and self._mandate.decides_for(gang):
            self._clear_stale_nominations(gang)

    def _reconcile_running(self, gang: Gang, conclusion: Conclusion | None) -> None:
        was, now = gang.state, self._agenda.now()
        self._recovery.reconcile_vacancies(gang)
        while (status := status_after_start(gang, self._circumstances(gang))) and status != gang.status:
            gang.move_to(status)
        deadline, error = gang.status.deadline, conclusion.attempt.error if conclusion else ""
        cut_off = gang.state is State.PARTLY_BOUND and not gang.attempt and self._mandate.decides_for(gang)
        if cut_off and (error or (deadline is not None and now >= deadline)):
            late = f"it was cut off midway and not whole after {self._timing.rollback:g} s"
            gang.move_to(self._recovery.roll_back(gang, error or late))
        elif conclusion and error and self._mandate.deciding:
            gang.setbacks.back_off(error, now)
            gang.setbacks.note_failed_start()
            unbound = (gang.roster.pending[uid] for uid in conclusion.unbound if uid in gang.roster.pending)
            self._outbox.extend(Note(pod, "BindFailed", error) for pod in unbound)
        if gang.status.deadline is not None and gang.status.deadline > now:
            self._agenda.wake(gang, gang.status.deadline)
        if gang.state in STOPPING:
            self._starter.abandon(gang, "the gang is being removed")
            self._recovery.reconcile_vacancies(gang)
        elif was in STOPPING:  # It runs on after all, and takes back the pods that went to the next run.
            self._agenda.touch(*self._cache.other_runs(gang))

    def _circumstances(self, gang: Gang) -> Circumstances:
        holds, live = self._ledger.holds.of(gang.id, *VACANCIES), gang.roster.live
        return Circumstances(
            self._agenda.now(),
            self._timing,
            self._mandate.deciding,
            late=sum(len(hold.seats) for hold in holds if hold.kind is HoldKind.LATE),
            vacant=sum(len(hold.seats) for hold in holds),
            being_removed=bool(live) and all(map(self._evictions.is_doomed, live)),
        )

    def _expire_refusals(self, gang: Gang) -> None:
        if gang.setbacks.refused:
            self._agenda.wake(gang, gang.setbacks.expire_refusals(self._agenda.now()))
        if gang.setbacks.refused:
            self._refused.add(gang)
        else:
            self._refused.discard(gang)

    def clear_refusals_on(self, node: str) -> None:
        for gang in self._refused:
            if gang.setbacks.clear_refusals_on(node):
                self._agenda.touch(gang)

    def _stays_out_of_line(self, gang: Gang) -> bool:
        """A lone pod is left to kube-scheduler, which saves a write, unless it has to wait."""
        if gang.state not in (State.GATHERING, State.UNQUEUED) or gang.attempt or not gang.roster.pending:
            return False
        (pod,), now = gang.roster.pending.values(), self._agenda.now()
        if pod.stand_in or any(hold.destination for hold in self._ledger.holds.of(gang.id, HoldKind.RESUMPTION)):
            return False  # One that is being moved goes where its room is held.
        if not self._mandate.decides_for(gang):
            return gang.state is State.UNQUEUED or not gang.blocked
        if gang.roster.declarations[pod.uid].missing and pod.shape.accelerated and now < pod.created + _OWNER_GRACE:
            gang.setbacks.postpone(now + _OWNER_GRACE)  # The controller object may yet make a gang of it.
            return False
        if obstacle_in_terms(gang) or keys.GANG in pod.gates or now < gang.setbacks.retry_at:
            return False
        if pod.gates or self._direct.binds(pod):
            return bool(pod.gates)
        if not (pod.shape.accelerated or pod.refusal):
            return True
        grants = self._entitlements.ways(gang, Demand.of_pod(pod)).grants
        if not (grants and self._entitlements.view(grants[-1]).slots(pod.labelled_shape).any()):
            return False
        if pod.shape.accelerated:
            self._newly_unqueued.append(gang)
        return True

    def enqueue(self, gang: Gang) -> None:
        """The lone pod has to wait after all."""
        if gang.state in (State.GATHERING, State.UNQUEUED):
            gang.move_to(Status(State.WAITING))
            self._agenda.touch(gang)

    def enqueue_contenders(self) -> None:
        """A gang that may start in this very pass must not get ahead of a lone pod that came with it."""
        lone, self._newly_unqueued = self._newly_unqueued, []
        for gang in lone if self._line.due else ():
            self.enqueue(gang)

    def _demands(self, gang: Gang) -> list[Demand] | Reason:
        held = self._recovery.held_for(gang)
        asks = gang.roster.pending or held.displaced or gang.state is State.RECOVERING
        if gang.attempt or gang.state in STOPPING or not asks:
            self._built.pop(gang, None)
            return []
        if obstacle := self._suspensions.obstacle(gang) or self._deadlines.obstacle(gang):
            return obstacle
        if self._agenda.now() < (until := self._suspensions.room_cleared_until(gang)):
            held = held._replace(room_cleared=True)
            self._agenda.wake(gang, until)
        phase = gang.state if gang.state in (State.PARTLY_BOUND, State.RECOVERING) else None
        inputs = (gang.roster.version, gang.setbacks.version, phase, held)
        if gang not in self._built or self._built[gang][0] != inputs:
            demands = demands_of(gang, held)
            self._built[gang] = inputs, (isinstance(demands, list) and self._direct.obstacle(gang)) or demands
        found = self._built[gang][1]
        if isinstance(found, list) and found and self._agenda.now() < gang.setbacks.retry_at:
            return self._backing_off(gang)
        return found

    def _backing_off(self, gang: Gang) -> Reason:
        setbacks = gang.setbacks
        self._agenda.wake(gang, setbacks.retry_at)
        if not setbacks.last:
            return Reason(Cause.BACKING_OFF, "waiting for its controller object")
        return Reason(Cause.BACKING_OFF, f"{setbacks.last}; trying again at {timestamp(setbacks.retry_at)}")

    def _set_demands(self, gang: Gang, found: list[Demand] | Reason) -> None:
        had_demands = gang.demands
        gang.blocked, gang.demands = (found, []) if isinstance(found, Reason) else (None, found)
        if gang.demands and self._mandate.covers(gang):
            if gang.waiting_since is None:
                gang.waiting_since = _waiting_since(gang, self._agenda.now())
            if had_demands and had_demands[-1].created < gang.minimal_demand.created:
                self._searches.stepped_back(gang)
            self._line.enter(gang)
        elif had_demands:
            if not gang.roster.pending:
                gang.waiting_since = None
            self._line.leave(gang)
            self._admission.stop(gang)
            self._searches.stop(gang)

    def _clear_stale_nominations(self, gang: Gang) -> None:
        """One left by an earlier process would keep pods of equal priority off its node.

        That of a lone pod that may preempt can be kube-scheduler's own, which clears it either way.
        """
        pending, cleared = gang.roster.pending, self._nominations_cleared.pop(gang, set())
        if stale := {uid for uid, pod in pending.items() if pod.nominated and not (gang.solo and pod.preempts)}:
            self._outbox.extend(Nominate(pending[uid], "") for uid in sorted(stale - cleared))
            self._nominations_cleared[gang] = stale

    def resume(self) -> None:
        """Berth decides again, and writes that it asked for meanwhile were not sent."""
        self._nominations_cleared.clear()

    def _set_aside(self, gang: Gang, fault: Exception) -> None:
        """Backs the gang off for a fault in Berth itself. Each fault is logged once for each try."""
        now = self._agenda.now()
        if now >= gang.setbacks.retry_at:
            gang.setbacks.back_off(f"Berth failed on it ({type(fault).__name__}); its log has the details", now)
            self._logged.pop(gang, None)
        if repr(fault) not in (logged := self._logged.setdefault(gang, set())):
            logged.add(repr(fault))
            self._outbox.add(Fault(gang.full_name, fault))
        self._starter.abandon(gang, "Berth failed on it")
        self._set_demands(gang, self._backing_off(gang))
        if gang.state is State.UNQUEUED:
            gang.move_to(Status(State.WAITING))

    def _discard(self, gang: Gang) -> None:
        self._set_demands(gang, [])
        self._evictions.cancel(gang)
        self._searches.forget(gang)
        self._provisioning.discard(gang)
        self._recovery.forget(gang)
        self._spares.forget(gang)
        self._reporter.forget(gang)
        self._snapshots.forget(gang)
        self._ledger.release_all(gang.id)
        self._built.pop(gang, None)
        self._logged.pop(gang, None)
        self._nominations_cleared.pop(gang, None)
        self._refused.discard(gang)
        self._cache.discard(gang)


def _waiting_since(gang: Gang, now: float) -> float:
    """Members that all carry a report of waiting for room did so under an earlier process, and keep that time."""
    pods = gang.roster.pending.values()
    waited = pods and all(pod.stand_in or (pod.reported and pod.reported[0] in _LACKED_ROOM) for pod in pods)
    return min(max(pod.created for pod in pods), now) if waited else now
