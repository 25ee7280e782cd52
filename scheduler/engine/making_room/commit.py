"""The one place where a proposal to stop running work is checked against the ledger, and carried out.

Proposals are made on a snapshot, so each is judged as things are: when it comes, and again before each write.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from scheduler.analysis.movable import controller_key
from scheduler.analysis.moves import Move
from scheduler.analysis.victims import Victim
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import RETRY_SECONDS, Evictions, longest_exit, overdue_at
from scheduler.engine.eviction.idle_holds import IdleHolds
from scheduler.engine.eviction.job_reservations import JobReservations
from scheduler.engine.eviction.notices import longest_notice
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import Requester, WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Removal, StopCause, Stopped
from scheduler.model.gpu_use import IdleJob
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, CLAIMING, VACANCIES, Guarantee, Reservation, ReservationKind

IDLE = "Idle"
"""The reason of the Events of a job that is."""
_ON_TOP = (ReservationKind.CLEARING, ReservationKind.DESTINATION)


@dataclass(frozen=True)
class Newcomer:
    gang: Gang
    demand: Demand
    nodes: Mapping[int, str]
    guarantee: Guarantee | None = None
    """Where it is not that of now, but the one that it has once the victims have gone."""

    @cached_property
    def seats(self) -> list[Seat]:
        return self.demand.request.seats(self.nodes)


@dataclass(eq=False)
class Proposal:
    """Who stops, which seats are reserved, and for whom."""

    requester: Requester
    victims: Sequence[Victim]
    reason: str
    message: str
    """With the reason, the Event on each pod."""
    cause_of: Callable[[Pod], StopCause]
    is_permitted: Callable[[bool], bool]
    """By the rules of whoever proposes it. It is told whether the disruption budgets have been charged yet."""
    on_stopping: Callable[[], None]
    """The first pod has gone."""
    on_given_up: Callable[[Eviction], None]
    newcomer: Newcomer | None = None
    moves: Sequence[Move] = ()
    """Those of the victims that start again elsewhere."""
    forced: Sequence[Pod] = ()
    """They go whatever their disruption budgets say."""
    lingering: Sequence[Pod] = ()
    """Being deleted, with a grace period that will be cut short."""
    idle: Sequence[IdleJob] = ()
    """Those of the victims that go because they are. They stay stopped until their owners want them again."""
    longest_notice: float = math.inf
    destinations: list[Reservation] = field(default_factory=list)
    """One for each move, once it is committed."""

    @cached_property
    def pods(self) -> dict[str, Pod]:
        return {pod.uid: pod for victim in self.victims for pod in victim.pods}

    @cached_property
    def exit_seconds(self) -> float:
        return longest_exit([*self.pods.values(), *self.lingering])


@dataclass(eq=False)
class Commits:
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _quota_check: QuotaCheck
    _evictions: Evictions
    _records: SuspensionRecords
    _recalls: Recalls
    _job_reservations: JobReservations
    _suspensions: Suspensions
    _idle_holds: IdleHolds
    _work_queue: WorkQueue
    _outbox: Outbox

    # Checking.

    def stands(self, proposal: Proposal) -> bool:
        return not any(map(self._evictions.speaks_for, proposal.pods)) and self._is_sound(proposal, budgets_spent=False)

    def _is_sound(self, proposal: Proposal, *, budgets_spent: bool) -> bool:
        seated = proposal.newcomer or proposal.moves
        if (seated and not all(map(self._is_as_found, proposal.victims))) or not self._are_idle(proposal.idle):
            return False
        return proposal.is_permitted(budgets_spent) and (not seated or self._has_seats(proposal, proposal.pods))

    def _are_idle(self, jobs: Iterable[IdleJob]) -> bool:
        return all(self._store.is_still_idle(job, self._work_queue.now()) for job in jobs)

    def _is_as_found(self, victim: Victim) -> bool:
        if not all((now := self._store.pods.get(pod.uid)) and now.live for pod in victim.pods):
            return False
        if victim.gang is None:
            return victim.pods[0].uid not in self._cache.of
        run = self._cache.gangs.get(victim.gang.id)
        starting = run is None or (run.attempt and run.attempt.starts_gang)
        return bool(run and not starting and run.roster.live.keys() == victim.gang.roster.live.keys())

    def _has_seats(self, proposal: Proposal, stopping: Mapping[str, Pod]) -> bool:
        """The newcomer and those that move would each start where it was planned."""
        ledger, newcomer = self._ledger, proposal.newcomer
        if not all(destination in ledger.reservations for destination in proposal.destinations):
            return False
        lingering = (pod for pod in proposal.lingering if pod.uid in self._store.terminating)
        leaving = {pod.uid: pod for pod in (*self._evictions.leaving(), *lingering)}
        going = [*filter(None, map(self._store.pods.get, stopping.keys() - leaving.keys())), *leaving.values()]
        owners = {reservation.owner for victim in proposal.victims for reservation in victim.reservations}
        moving = (move.gang.id for move in proposal.moves if move.gang)
        freed = [
            *proposal.destinations,
            *(spare for owner in moving for spare in ledger.reservations.of(owner, ReservationKind.SPARE)),
            *(reservation for owner in owners for reservation in ledger.reservations.of(owner, *VACANCIES)),
        ]
        moved = [seat for move in proposal.moves for seat in move.seats]
        elsewhere = ledger.view()
        if newcomer:
            gang, demand, seats, quota_snapshot = (
                newcomer.gang,
                newcomer.demand,
                newcomer.seats,
                self._quota_check.quota_snapshot,
            )
            option = quota_snapshot.on(gang.id, demand, seats)
            # A job that moves frees no quota, but is counted twice while its destination is reserved.
            uncounted = leaving.values() if moved and not proposal.destinations else going
            if not gang.still_asks(demand) or quota_snapshot.excess_without(demand, option, uncounted):
                return False
            view = demand.within(self._quota_check.view(option)).releasing(freed).without(going).taking(moved)
            if view.unseated(seats) is not None or view.waves(seats) is None:
                return False
            elsewhere = demand.within(elsewhere.releasing(ledger.reservations.of(gang.id))).taking(seats)
        return not moved or elsewhere.releasing(freed).without(going).unseated(moved) is None

    def _is_justified(self, proposal: Proposal, eviction: Eviction) -> bool:
        """Once work has been lost, all that matters is that the newcomer starts. Those that move may need the room."""
        if not eviction.removed:
            return self._is_sound(proposal, budgets_spent=eviction.how is Removal.EVICTION)
        if not self._are_idle(job for job in proposal.idle if all(uid in eviction.remaining for uid in job.holders)):
            return False
        return bool(proposal.moves) or proposal.newcomer is None or self._has_seats(proposal, eviction.remaining)

    # Carrying out.

    def commit(self, proposal: Proposal) -> None:
        """Only one that stands."""
        newcomer, pods = proposal.newcomer, proposal.pods
        if newcomer and pods and newcomer.demand.is_placeholder:
            # Nobody is stopped for placeholders. The job is resumed, and its own pods ask again.
            return self._suspensions.resume(newcomer.gang, newcomer.demand, newcomer.nodes)
        awaited = [overdue_at(pod) for pod in self.leaving_for(proposal) if pod.terminating]
        notice = min(longest_notice(pods.values()), proposal.longest_notice)
        expires = max([self._work_queue.now() + notice + proposal.exit_seconds, *awaited])
        if newcomer:
            self._reserve(newcomer, expires)
        for move in proposal.moves:
            until = expires + RETRY_SECONDS + self._store.settings.timing.resumption
            reservation = Reservation("", ReservationKind.DESTINATION, tuple(move.seats), move.first.queue, until)
            name = (move.gang or move.first).name
            proposal.destinations.append(self._job_reservations.keep(controller_key(move.first), name, reservation))
        if pods:
            self._evictions.begin(self._eviction_for(proposal))

    def _eviction_for(self, proposal: Proposal) -> Eviction:
        pods, forced = proposal.pods, frozenset(pod.uid for pod in proposal.forced)
        demand = proposal.newcomer.demand if proposal.newcomer else None
        stops = self._records.for_eviction(pods.values(), proposal.message, forced, demand)
        checks = partial(self._is_justified, proposal), partial(self._progressed, proposal)
        what = proposal.requester, dict(pods), Removal.DRY_EVICTION, proposal.reason, proposal.message
        room_for, exceptions = demand.pod_uid if demand else "", dict[str, tuple[str, str]]()
        for job in proposal.idle:
            why = job.why + (f", and {proposal.requester.full_name} needed them" if demand else "")
            own = [pod for pod in job.pods if pod.uid in pods]
            exceptions |= {pod.uid: (IDLE, why) for pod in own}
            stops |= self._records.for_good(own, why, room_for)
        return Eviction(
            *what,
            *checks,
            forced,
            stops=stops,
            room_for=room_for,
            exceptions=exceptions,
            longest_notice=proposal.longest_notice,
        )

    def leaving_for(self, proposal: Proposal) -> list[Pod]:
        """The pods that were on their way off the newcomer's nodes already."""
        nodes = set(proposal.newcomer.nodes.values()) if proposal.newcomer else ()
        return [pod for pod in (*self._evictions.leaving(), *proposal.lingering) if pod.node in nodes]

    def _reserve(self, newcomer: Newcomer, expires: float) -> None:
        gang, demand, ledger = newcomer.gang, newcomer.demand, self._ledger
        holder = self._quota_check.quota_snapshot.on(gang.id, demand, newcomer.seats).claimant
        holder = holder if newcomer.guarantee is None else holder._replace(guaranteed=newcomer.guarantee)
        ledger.release_all(gang.id, *CLAIMING, *AWAITING_PODS)
        ledger.release_vacancies(gang.id, demand.pods)
        ledger.reserve(
            Reservation(gang.id, ReservationKind.CLEARING, tuple(newcomer.seats), demand.queue, expires, holder)
        )
        self._work_queue.add(gang)

    def is_awaited_by(self, newcomer: Newcomer) -> bool:
        """Whether the room is still reserved. Its job may have been suspended meanwhile."""
        job = next((pod.job for pod in newcomer.demand.pods.values()), None)
        kept = self._job_reservations.destination(job.key) if job else None
        reservations = [
            *self._ledger.reservations.of(newcomer.gang.id, ReservationKind.CLEARING),
            *filter(None, [kept]),
        ]
        return any(reservation.nodes == set(newcomer.nodes.values()) for reservation in reservations)

    def _progressed(self, proposal: Proposal, eviction: Eviction) -> None:
        if eviction.ended:
            return self._give_up(proposal, eviction) if eviction.remaining else None
        if proposal.idle and not eviction.removed:
            suspended = {pod.uid for stop in eviction.stops.values() for pod in stop.pods}
            evicted = [proposal.pods[uid] for uid in eviction.exceptions.keys() - suspended]
            self._idle_holds.expect_replacements(evicted)
        if newcomer := proposal.newcomer:
            # The grace period runs from each eviction, and a large set takes a while to get through.
            gone_by = self._work_queue.now() + proposal.exit_seconds
            for reservation in self._ledger.reservations.of(newcomer.gang.id, ReservationKind.CLEARING):
                if reservation.expires < gone_by:
                    self._ledger.extend(reservation, gone_by + RETRY_SECONDS)
        if eviction.removed == 1:
            if newcomer:
                newcomer.gang.setbacks.note_eviction(newcomer.demand.request)
            firsts = {victim.name: victim.pods[0] for victim in proposal.victims}
            self._outbox.extend(Stopped(pod.queue, proposal.cause_of(pod)) for pod in firsts.values())
            proposal.on_stopping()

    def _give_up(self, proposal: Proposal, eviction: Eviction) -> None:
        self._idle_holds.expect_none(eviction.remaining.values())
        for move, destination in zip(proposal.moves, proposal.destinations, strict=True):
            if all(pod.uid in eviction.remaining for pod in move.pods.values()):
                self._job_reservations.drop(destination)
        if proposal.newcomer:
            self._ledger.release_all(proposal.newcomer.gang.id, ReservationKind.CLEARING)
            self._work_queue.add(proposal.newcomer.gang)
        proposal.on_given_up(eviction)

    # Calling off.

    def withdraw(self, gang: Gang) -> None:
        """All that is being cleared for it."""
        if self._evictions.kind_for(gang) is not Removal.DELETION:
            self._evictions.cancel(gang)
        self._ledger.release_all(gang.id, ReservationKind.CLEARING)

    def pod_runs_on(self, pod: Pod) -> list[Gang]:
        """Room that was reserved on top of it will not come free, unless it is recalled. Returns who lose theirs."""
        reservations = () if self._recalls.awaits(pod.uid) else self._ledger.reservations.of_kind(*_ON_TOP)
        losers = []
        for reservation in (reservation for reservation in reservations if pod.node in reservation.nodes):
            if reservation.kind is ReservationKind.CLEARING and (gang := self._cache.gangs.get(reservation.owner)):
                losers.append(gang)
            else:
                self._job_reservations.drop(reservation)
        return losers
