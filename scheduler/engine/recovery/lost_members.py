"""A gang after it starts: room kept for lost members or a restart, and rollback of one that was cut off midway."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.cluster.failures import LOST_A_GPU
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.job_reservations import GangKey, JobReservations, controller_of, gang_key
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.recovery.outages import Outages
from scheduler.engine.recovery.rollouts import SUCCESSOR_COMES_WITHIN
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.quorum import NOTHING_RESERVED, ReservedSeats
from scheduler.gangs.states import STOPPING, State, Status
from scheduler.model.actions import Note, Removal
from scheduler.model.decisions import Decided
from scheduler.model.groups import Subgroup
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.relations import SIBLINGS
from scheduler.model.request import Seat
from scheduler.model.settings import Timing
from scheduler.model.text import counted
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, VACANCIES, Reservation, ReservationKind

TOLERATION = 300.0
"""Kubernetes deletes the pods of a failed node after this long, unless they say otherwise. Then they are replaced."""


class _Loss(NamedTuple):
    pod: Pod
    controller: Key
    gang_key: GangKey
    subgroups: tuple[Subgroup, ...]
    news: bool
    """Otherwise it is a member on a failed node, which has come a step nearer to being replaced."""

    @classmethod
    def of(cls, gang: Gang, pod: Pod, *, news: bool) -> "_Loss":
        """Ask while the gang still has the pod."""
        subgroups = gang.roster.declarations[pod.uid].subgroups
        return cls(pod, controller_of(gang, pod), gang_key(gang, pod), subgroups, news)


@dataclass(eq=False)
class Recovery:
    _timing: Timing
    _ledger: Ledger
    _cache: GangCache
    _quota_check: QuotaCheck
    _evictions: Evictions
    _records: SuspensionRecords
    _job_reservations: JobReservations
    _outages: Outages
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _lost: dict[Gang, list[_Loss]] = field(default_factory=dict, init=False)
    _failed: set[Gang] = field(default_factory=set, init=False)
    """Gangs that are short of a member which failed, and was not merely deleted."""

    def member_changed(self, gang: Gang, old: Pod, new: Pod | None) -> None:
        stopped = old.live and not (new and new.live)
        going = old.on_failed_node and (new is None or new.finished or new.terminating > old.terminating)
        seated = (stopped or going) and old.record and self._ownership.has_had_its_seat(old)
        if seated and not self._evictions.is_removing(old.uid):
            pod = new or replace(old, terminating=True)
            self._lost.setdefault(gang, []).append(_Loss.of(gang, old, news=stopped)._replace(pod=pod))

    def node_changed(self, node: str) -> None:
        self._outages.node_changed(node)
        reservations = self._ledger.reservations.of_kind(ReservationKind.REPLACEMENT)
        self._work_queue.add(
            *(self._cache.gangs[reservation.owner] for reservation in reservations if node in reservation.nodes)
        )

    def forget(self, gang: Gang) -> None:
        self._lost.pop(gang, None)
        self._failed.discard(gang)

    def reserved_for(self, gang: Gang) -> ReservedSeats:
        reservations = self._ledger.reservations
        if not reservations.of(gang.id):
            return NOTHING_RESERVED
        for_start, restarting = (
            reservations.vacancies(gang.id, AWAITING_PODS),
            bool(reservations.of(gang.id, ReservationKind.RESTART)),
        )
        return ReservedSeats(reservations.vacancies(gang.id), self._displaced(gang), for_start, restarting)

    def _displaced(self, gang: Gang) -> frozenset[int]:
        seats = self._ledger.reservations.vacancies(gang.id, [ReservationKind.REPLACEMENT])
        if not (seats and gang.roster.awaited) or _fails_with_its_members(gang):
            return frozenset()
        unused = self._ledger.unused()
        short = {pod.node for pod in gang.roster.on_failed_node.values() if pod.on_failed_node == LOST_A_GPU}
        # Where a node that has lost a GPU has room even so, the planner would put the seat there again.
        slots = cache(lambda shape, is_short: (unused if is_short else unused.emptied()).slots_without_rules(shape))
        rows = unused.fleet.rows
        return frozenset(
            rank
            for rank, seat in seats.items()
            if seat.node not in rows or not slots(seat.shape, seat.node in short)[rows[seat.node]]
        )

    def reconcile_vacancies(self, gang: Gang) -> None:
        """Runs on a standby too, so that it knows the vacancies when it takes over."""
        roster, ledger = gang.roster, self._ledger
        lost = [loss for loss in self._lost.pop(gang, []) if loss.pod.uid not in roster.live]
        if gang.state in STOPPING:
            return ledger.release_all(gang.id, *VACANCIES)
        if roster.on_failed_node and gang not in self._failed and not (lost or roster.live):
            # All its nodes failed before this process saw it run.
            seated = (
                pod for pod in roster.on_failed_node.values() if pod.record and self._ownership.has_had_its_seat(pod)
            )
            lost = [_Loss.of(gang, pod, news=False) for pod in seated]
        if any(loss.pod.on_failed_node or loss.pod.phase == "Failed" for loss in lost):
            self._failed.add(gang)
        elif not (lost or roster.shortfall):
            self._failed.discard(gang)
        on_failed_node = [loss for loss in lost if loss.pod.uid in roster.on_failed_node]
        if lost and roster.awaited:
            self._report(gang, [loss.pod for loss in lost if loss.news])
            self._keep_seats(gang, lost)
        elif on_failed_node:  # It can do without them, but they may come back, and must then be within its quota.
            self._keep_seats(gang, on_failed_node)
        elif lost and not (roster.live or roster.succeeded):
            self._keep_for_restart(gang, lost)
        vacancies = ledger.reservations.vacancies(gang.id)
        if vacancies and not (gang.attempt and gang.attempt.starts_gang):
            filled = {pod.record.rank for pod in roster.live.values() if pod.record}
            away = {pod.record.rank for pod in roster.on_failed_node.values() if pod.record} - filled
            needed = sorted(vacancies.keys() - filled, key=lambda rank: (rank not in away, rank))[: roster.awaited]
            ledger.release_vacancies(gang.id, vacancies.keys() - away - set(needed))

    def _report(self, gang: Gang, pods: list[Pod]) -> None:
        on_failed_node = [pod for pod in pods if pod.on_failed_node]
        for node, what in dict.fromkeys((pod.node, pod.on_failed_node) for pod in on_failed_node):
            self._outbox.decided(Decided.NODE_FAILED, gang, node=node, why=f"it {what}")
        if pods and not self._ledger.reservations.of(gang.id, *VACANCIES):
            self._outbox.decided(Decided.MEMBER_LOST, gang, pod=pods[0].name, node=pods[0].node)
        for pod in on_failed_node:
            self._outbox.add(
                Note(pod, "NodeFailed", f"gang {gang.name} is degraded: node {pod.node} {pod.on_failed_node}")
            )

    def _seats_of(self, gang: Gang, lost: list[_Loss]) -> dict[int, Seat]:
        """A seat that has been moved off the member's node stays where it is."""
        reserved = self._ledger.reservations.vacancies(gang.id)
        seats = (
            Seat(pod.record.rank, pod.node, pod.shape, identity=pod.identity, subgroups=subgroups)
            for pod, _, _, subgroups, _ in lost
            if pod.record
        )
        return {seat.rank: reserved.get(seat.rank, seat) for seat in seats}

    def _expiry(self, gang: Gang) -> float:
        return self._work_queue.now() + self._timing.replacement + (TOLERATION if gang.roster.on_failed_node else 0)

    def _keep_seats(self, gang: Gang, lost: list[_Loss]) -> None:
        seats = self._seats_of(gang, lost)
        self._ledger.release_vacancies(gang.id, seats)
        roster, expires = gang.roster, self._expiry(gang)
        if roster.terms.replaces_surplus and not (roster.shortfall or roster.on_failed_node):  # It may be scaling in.
            gone = max(loss.pod.deletion_due or self._work_queue.now() for loss in lost)
            expires = min(expires, gone + SUCCESSOR_COMES_WITHIN)
        reservation = Reservation(
            gang.id, ReservationKind.REPLACEMENT, tuple(seats.values()), lost[0].pod.queue, expires
        )
        self._ledger.reserve(reservation)

    def _keep_for_restart(self, gang: Gang, lost: list[_Loss]) -> None:
        """Only a controller that can be suspended, or counts its replicas, says when it is done with a gang."""
        (last, controller, key, *_), now = lost[-1], self._work_queue.now()
        timed_out = (end := last.ends_by(now)) is not None and end <= now
        restarts = (
            last.job is not None or isinstance(key, int) or controller[:1] == (SIBLINGS.kind,) or gang in self._failed
        )
        expected = restarts and self._job_reservations.expects_pods(controller)
        vacancies = self._ledger.reservations.vacancies(gang.id)
        if expected and not timed_out and (vacancies or any(loss.news for loss in lost)):
            seats = vacancies | self._seats_of(gang, lost)
            self._ledger.release_all(gang.id, *VACANCIES)
            holder = self._quota_check.claimant(gang, Demand.of_pod(last))
            reservation = Reservation(
                gang.id, ReservationKind.RESTART, tuple(seats.values()), last.queue, self._expiry(gang), holder
            )
            self._job_reservations.keep(controller, key, reservation)
            self._job_reservations.object_changed(controller)
            self._work_queue.add(*self._cache.other_runs(gang))

    def roll_back(self, gang: Gang, why: str) -> Status:
        """Deletes the members that a controller will recreate. Deleting the others would lose the user's pods."""
        live = gang.roster.live.values()
        recreated = {pod.uid: pod for pod in live if pod.owner and pod.record and self._ownership.covers_pod(pod)}
        kept = [pod for pod in live if pod.uid not in recreated]
        gang.setbacks.back_off(why, self._work_queue.now(), first=30)
        gang.setbacks.note_failed_start()
        self._ledger.release_all(gang.id, *VACANCIES)
        message = f"gang {gang.name} is rolled back: {why}"
        if doomed := {uid: pod for uid, pod in recreated.items() if not self._evictions.speaks_for(uid)}:
            stops = self._records.for_rollback(gang, doomed.values(), message)
            what = gang, doomed, Removal.DELETION, "RolledBack", message
            self._evictions.begin(
                Eviction(*what, stops=stops, longest_notice=0)
            )  # It never ran, so has nothing to save.
        self._outbox.extend(Note(pod, "RolledBack", message) for pod in gang.roster.pending.values())
        left = f"{message}; no controller would recreate this pod, so it is left running"
        self._outbox.extend(Note(pod, "PartialGang", left) for pod in kept)
        self._outbox.decided(Decided.ROLLED_BACK, gang, why=why, deleted=counted(len(recreated), "pod"), left=len(kept))
        return Status(State.PARTLY_BOUND, math.inf) if kept else Status(State.ROLLING_BACK)


def _fails_with_its_members(gang: Gang) -> bool:
    """A Job that has no retries left replaces nobody, so it has no use for seats on other nodes."""
    jobs = (pod.job for pod in gang.roster.on_failed_node.values())
    return any(job and job.kind == "Job" and job.spare_failures == 0 for job in jobs)
