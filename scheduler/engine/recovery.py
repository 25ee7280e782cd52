"""A gang after it starts: seats kept for lost members, and rollback of one that was cut off midway."""

import math
from dataclasses import dataclass, field

from scheduler.engine.agenda import Agenda
from scheduler.engine.evictions import Eviction, Evictions
from scheduler.engine.outbox import Outbox
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import STOPPING, State, Status
from scheduler.model.actions import Note, Removal
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.model.settings import Timing
from scheduler.model.text import counted
from scheduler.placement.holds import VACANCIES, Hold, HoldKind
from scheduler.placement.ledger import Ledger


@dataclass(eq=False)
class Recovery:
    _timing: Timing
    _ledger: Ledger
    _evictions: Evictions
    _agenda: Agenda
    _outbox: Outbox
    _lost: dict[Gang, list[Pod]] = field(default_factory=dict, init=False)

    def member_stopped(self, gang: Gang, pod: Pod) -> None:
        if pod.record and not self._evictions.is_removing(pod.uid):
            self._lost.setdefault(gang, []).append(pod)

    def forget(self, gang: Gang) -> None:
        self._lost.pop(gang, None)

    def reconcile_vacancies(self, gang: Gang) -> None:
        """Runs on a standby too, so that it knows the vacancies when it takes over."""
        lost, ledger = self._lost.pop(gang, []), self._ledger
        if gang.state in STOPPING:
            return ledger.release_all(gang.id, *VACANCIES)
        if lost and gang.roster.shortfall:
            self._keep_seats(gang, lost)
        vacancies = ledger.holds.vacancies(gang.id)
        if vacancies and not (gang.attempt and gang.attempt.starts_gang):
            filled = {pod.record.rank for pod in gang.roster.live.values() if pod.record}
            needed = sorted(vacancies.keys() - filled)[: gang.roster.shortfall]
            ledger.release_vacancies(gang.id, vacancies.keys() - set(needed))

    def _keep_seats(self, gang: Gang, lost: list[Pod]) -> None:
        seats = {
            pod.record.rank: Seat(pod.record.rank, pod.node, pod.shape, identity=pod.identity)
            for pod in lost
            if pod.record
        }
        if not self._ledger.holds.of(gang.id, *VACANCIES):
            self._outbox.decided("member lost", gang, pod=lost[0].name, node=lost[0].node)
        self._ledger.release_vacancies(gang.id, seats)
        expires = self._agenda.now() + self._timing.replacement
        self._ledger.hold(Hold(gang.id, HoldKind.REPLACEMENT, tuple(seats.values()), lost[0].queue, expires))

    def roll_back(self, gang: Gang, why: str) -> Status:
        """Deletes the members that a controller will recreate. Deleting the others would lose the user's pods."""
        live = gang.roster.live.values()
        recreated = {pod.uid: pod for pod in live if pod.owner and pod.record}
        kept = [pod for pod in live if pod.uid not in recreated]
        gang.setbacks.back_off(why, self._agenda.now(), first=30)
        gang.setbacks.note_failed_start()
        self._ledger.release_all(gang.id, *VACANCIES)
        message = f"gang {gang.name} is rolled back: {why}"
        if doomed := {uid: pod for uid, pod in recreated.items() if not self._evictions.speaks_for(uid)}:
            self._evictions.begin(Eviction(gang, doomed, Removal.DELETION, "RolledBack", message))
        self._outbox.extend(Note(pod, "RolledBack", message) for pod in gang.roster.pending.values())
        left = f"{message}; no controller would recreate this pod, so it is left running"
        self._outbox.extend(Note(pod, "PartialGang", left) for pod in kept)
        self._outbox.decided("rolled back", gang, why=why, deleted=counted(len(recreated), "pod"), left=len(kept))
        return Status(State.PARTLY_BOUND, math.inf) if kept else Status(State.ROLLING_BACK)
