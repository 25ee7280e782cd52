"""Brings one gang up to date with its members, its attempt and the clock. Only this moves a gang's state."""

from dataclasses import dataclass, field

from scheduler.engine.admission import Admission
from scheduler.engine.autoscaling.provisioning import Provisioning
from scheduler.engine.binding.attempts import Attempts, Conclusion
from scheduler.engine.binding.direct import Direct
from scheduler.engine.dependencies import Dependencies
from scheduler.engine.eviction.deadlines import Deadlines
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.idle_holds import IdleHolds
from scheduler.engine.eviction.job_reservations import JobReservations
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.making_room.searches import Searches
from scheduler.engine.recovery.lost_members import Recovery
from scheduler.engine.recovery.rollouts import Rollouts
from scheduler.engine.recovery.spares import Spares
from scheduler.engine.reporter import Reporter
from scheduler.engine.snapshots import Snapshots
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
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import VACANCIES, ReservationKind
from scheduler.queues.line import Line

_OWNER_GRACE = 2.0
_LACKED_ROOM = {
    cause.condition
    for cause in (Cause.FULL, Cause.FRAGMENTED, Cause.HELD, Cause.TERMINATING, Cause.OVER_QUOTA, Cause.ON_ORDER)
}


@dataclass(eq=False)
class Reconciler:
    _timing: Timing
    _ledger: Ledger
    _cache: GangCache
    _line: Line
    _ownership: Ownership
    _quota_check: QuotaCheck
    _direct: Direct
    _attempts: Attempts
    _recovery: Recovery
    _rollouts: Rollouts
    _evictions: Evictions
    _suspensions: Suspensions
    _deadlines: Deadlines
    _job_reservations: JobReservations
    _dependencies: Dependencies
    _idle_holds: IdleHolds
    _spares: Spares
    _provisioning: Provisioning
    _admission: Admission
    _searches: Searches
    _reporter: Reporter
    _snapshots: Snapshots
    _work_queue: WorkQueue
    _outbox: Outbox
    _built: dict[Gang, tuple[object, list[Demand] | Reason]] = field(default_factory=dict, init=False)
    """Demands, with all that they were built from. A large gang's are costly."""
    _nominations_cleared: dict[Gang, set[str]] = field(default_factory=dict, init=False)
    _logged: dict[Gang, set[str]] = field(default_factory=dict, init=False)
    _refused: set[Gang] = field(default_factory=set, init=False)
    _newly_unqueued: list[Gang] = field(default_factory=list, init=False)

    def reconcile_next(self) -> None:
        gang, fault = self._work_queue.pop()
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
            self._snapshots.update(gang, self._searches.progress(gang), self._spares.note(gang))
            if self._ownership.decides_for(gang) and gang.state is not State.UNQUEUED:
                self._reporter.touch(gang)
        else:
            self._discard(gang)

    def _reconcile(self, gang: Gang) -> None:
        conclusion = self._attempts.review(gang, gang.attempt) if gang.attempt else None
        if conclusion and not conclusion.unbound:
            gang.waiting_since = None
            self._searches.forget(gang)
        self._reconcile_running(gang, conclusion)
        self._work_queue.add(*self._cache.regroup(gang))
        self._expire_refusals(gang)
        if not self._deadlines.obstacle(gang):
            self._job_reservations.hand_over(gang)
            self._rollouts.hand_over(gang)
        unqueued = gang.solo and self._stays_out_of_line(gang)
        self._set_demands(gang, [] if unqueued else self._demands(gang))
        if unqueued:
            gang.move_to(Status(State.UNQUEUED))
        elif gang.state in NOT_STARTED or gang.state is State.FINISHED:
            to_start = gang.attempt or gang.roster.pending
            gang.move_to(status_before_start(gang) if to_start else Status(State.FINISHED))
        if self._ownership.decides_for(gang):
            self._spares.review(gang)
            self._provisioning.review(gang)
            self._deadlines.review(gang)
        if not gang.attempt and self._ownership.decides_for(gang):
            self._clear_stale_nominations(gang)

    def _reconcile_running(self, gang: Gang, conclusion: Conclusion | None) -> None:
        was, now = gang.state, self._work_queue.now()
        self._recovery.reconcile_vacancies(gang)
        while (status := status_after_start(gang, self._circumstances(gang))) and status != gang.status:
            gang.move_to(status)
        deadline, error = gang.status.deadline, conclusion.attempt.error if conclusion else ""
        cut_off = gang.state is State.PARTLY_BOUND and not gang.attempt and self._ownership.decides_for(gang)
        if cut_off and (error or (deadline is not None and now >= deadline)):
            late = f"it was cut off midway and not whole after {self._timing.rollback:g} s"
            gang.move_to(self._recovery.roll_back(gang, error or late))
        elif conclusion and error and self._ownership.deciding:
            gang.setbacks.back_off(error, now)
            gang.setbacks.note_failed_start()
            unbound = (gang.roster.pending[uid] for uid in conclusion.unbound if uid in gang.roster.pending)
            self._outbox.extend(Note(pod, "BindFailed", error) for pod in unbound)
        if gang.status.deadline is not None and gang.status.deadline > now:
            self._work_queue.wake(gang, gang.status.deadline)
        if gang.state in STOPPING:
            self._attempts.abandon(gang, "the gang is being removed")
            self._recovery.reconcile_vacancies(gang)
        elif was in STOPPING:  # It runs on after all, and takes back the pods that went to the next run.
            self._work_queue.add(*self._cache.other_runs(gang))

    def _circumstances(self, gang: Gang) -> Circumstances:
        reservations, live = self._ledger.reservations.of(gang.id, *VACANCIES), gang.roster.live
        return Circumstances(
            self._work_queue.now(),
            self._timing,
            self._ownership.deciding,
            late=sum(
                len(reservation.seats) for reservation in reservations if reservation.kind is ReservationKind.LATE
            ),
            vacant=sum(len(reservation.seats) for reservation in reservations),
            being_removed=bool(live) and all(map(self._evictions.is_doomed, live)),
        )

    def _expire_refusals(self, gang: Gang) -> None:
        if gang.setbacks.refused:
            self._work_queue.wake(gang, gang.setbacks.expire_refusals(self._work_queue.now()))
        if gang.setbacks.refused:
            self._refused.add(gang)
        else:
            self._refused.discard(gang)

    def clear_refusals_on(self, node: str) -> None:
        for gang in self._refused:
            if gang.setbacks.clear_refusals_on(node):
                self._work_queue.add(gang)

    def _stays_out_of_line(self, gang: Gang) -> bool:
        """A lone pod is left to kube-scheduler, which saves a write, unless it has to wait."""
        if gang.state not in (State.GATHERING, State.UNQUEUED) or gang.attempt or not gang.roster.pending:
            return False
        (pod,), now = gang.roster.pending.values(), self._work_queue.now()
        if pod.placeholder or self._ledger.reservations.of(gang.id, ReservationKind.DESTINATION):
            return False  # One that is being moved goes where its room is held.
        if self._dependencies.obstacle(gang) or self._idle_holds.obstacle(gang) or self._direct.obstacle(gang):
            return False
        if not self._ownership.decides_for(gang):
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
        options = self._quota_check.options_for(gang, gang.demand_of(pod)).options
        if not (options and self._quota_check.view(options[-1]).slots(pod.labelled_shape).any()):
            return False
        if pod.shape.accelerated:
            self._newly_unqueued.append(gang)
        return True

    def enqueue(self, gang: Gang) -> None:
        """The lone pod has to wait after all."""
        if gang.state in (State.GATHERING, State.UNQUEUED):
            gang.move_to(Status(State.WAITING))
            self._work_queue.add(gang)

    def enqueue_contenders(self) -> None:
        """A gang that may start in this very pass must not get ahead of a lone pod that came with it."""
        lone, self._newly_unqueued = self._newly_unqueued, []
        for gang in lone if self._line.due else ():
            self.enqueue(gang)

    def _demands(self, gang: Gang) -> list[Demand] | Reason:
        reserved = self._recovery.reserved_for(gang)
        asks = gang.roster.pending or reserved.displaced or gang.state is State.RECOVERING
        if gang.attempt or gang.state in STOPPING or not asks:
            self._built.pop(gang, None)
            return []
        if (
            obstacle := self._suspensions.obstacle(gang)
            or self._deadlines.obstacle(gang)
            or self._idle_holds.obstacle(gang)
        ):
            return obstacle
        if not gang.roster.terms.error and (obstacle := self._dependencies.obstacle(gang)):
            return obstacle
        if self._work_queue.now() < (until := self._suspensions.room_cleared_until(gang)):
            reserved = reserved._replace(room_cleared=True)
            self._work_queue.wake(gang, until)
        phase = gang.state if gang.state in (State.PARTLY_BOUND, State.RECOVERING) else None
        inputs = (gang.roster.version, gang.setbacks.version, phase, reserved)
        if gang not in self._built or self._built[gang][0] != inputs:
            demands = demands_of(gang, reserved)
            self._built[gang] = inputs, (isinstance(demands, list) and self._direct.obstacle(gang)) or demands
        found = self._built[gang][1]
        if isinstance(found, list) and found and self._work_queue.now() < gang.setbacks.retry_at:
            return self._backing_off(gang)
        return found

    def _backing_off(self, gang: Gang) -> Reason:
        setbacks = gang.setbacks
        self._work_queue.wake(gang, setbacks.retry_at)
        if not setbacks.last:
            return Reason(Cause.BACKING_OFF, "waiting for its controller object")
        return Reason(Cause.BACKING_OFF, f"{setbacks.last}; trying again at {timestamp(setbacks.retry_at)}")

    def _set_demands(self, gang: Gang, found: list[Demand] | Reason) -> None:
        had_demands = gang.demands
        if found is not had_demands and found != gang.blocked:
            self._suspensions.demands_changed(gang)
        gang.blocked, gang.demands = (found, []) if isinstance(found, Reason) else (None, found)
        if gang.demands and self._ownership.covers(gang):
            if gang.waiting_since is None:
                gang.waiting_since = _waiting_since(gang, self._work_queue.now())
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

        That of a lone pod can be kube-scheduler's own, if it may preempt or is being prepared for its node.
        """
        pending, cleared = gang.roster.pending, self._nominations_cleared.pop(gang, set())
        if gang.state is State.UNQUEUED:
            return
        if stale := {uid for uid, pod in pending.items() if pod.nominated and not (gang.solo and pod.preempts)}:
            self._outbox.extend(Nominate(pending[uid], "") for uid in sorted(stale - cleared))
            self._nominations_cleared[gang] = stale

    def leadership_changed(self) -> None:
        """Writes that were asked for meanwhile were not sent."""
        self._nominations_cleared.clear()

    def _set_aside(self, gang: Gang, fault: Exception) -> None:
        """Backs the gang off for a fault in Berth itself. Each fault is logged once for each try."""
        now = self._work_queue.now()
        if now >= gang.setbacks.retry_at:
            gang.setbacks.back_off(f"Berth failed on it ({type(fault).__name__}); its log has the details", now)
            self._logged.pop(gang, None)
        if repr(fault) not in (logged := self._logged.setdefault(gang, set())):
            logged.add(repr(fault))
            self._outbox.add(Fault(gang.full_name, fault))
        self._attempts.abandon(gang, "Berth failed on it")
        self._set_demands(gang, self._backing_off(gang))
        if gang.state is State.UNQUEUED:
            gang.move_to(Status(State.WAITING))

    def _discard(self, gang: Gang) -> None:
        self._set_demands(gang, [])
        self._evictions.cancel(gang)
        self._searches.forget(gang)
        self._recovery.forget(gang)
        self._spares.forget(gang)
        self._dependencies.forget(gang)
        self._reporter.forget(gang)
        self._snapshots.forget(gang)
        self._ledger.release_all(gang.id)
        self._provisioning.discard(gang)
        self._built.pop(gang, None)
        self._logged.pop(gang, None)
        self._nominations_cleared.pop(gang, None)
        self._refused.discard(gang)
        self._cache.discard(gang)


def _waiting_since(gang: Gang, now: float) -> float:
    """A gang of which any member was told that it lacks room has waited since its last came, under any process."""
    pods = gang.roster.pending.values()
    waited = any(pod.placeholder or (pod.reported and pod.reported[0] in _LACKED_ROOM) for pod in pods)
    return min(max(pod.created for pod in pods), now) if waited else now
