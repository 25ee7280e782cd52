"""Reserves nodes and quota for the first gangs in line that have waited long, so that smaller work cannot starve them.

Each round starts from the last one's reservations. It moves them onto the nodes that have come free, and the nodes are
chosen afresh when that plan has been upset or has grown old. So a reservation needs no expiry, and is not stored.
"""

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from scheduler.analysis.backfill import BackfillPlan, BackfillSearch, freed_nodes
from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.store import Store
from scheduler.engine.eviction.evictions import EXIT_MARGIN
from scheduler.engine.eviction.forewarnings import Forewarnings
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.patience import Patience
from scheduler.engine.making_room.take_back import TakeBack
from scheduler.gangs.demand import LONGEST_BORROWERS_GRACE, Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.estimates import Basis, Estimate
from scheduler.model.pod import Pod
from scheduler.model.text import counted
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, VACANCIES, Claimant, Reservation, ReservationKind
from scheduler.queues.line import Line
from scheduler.queues.quota_options import QuotaOption
from topology.errors import InputError

_CHOSEN_AFRESH_AFTER = 3600.0
_AFTER_FINDING_NONE = 60.0
_HAS_OTHER_ROOM = (ReservationKind.CLEARING, ReservationKind.SCALE_UP, *VACANCIES, *AWAITING_PODS)


class _Aim(Enum):
    QUOTA_ALONE = auto()
    SOONEST_NODES = auto()
    FEWEST_LEAVES = auto()


class _Reserved(NamedTuple):
    aim: _Aim
    plan: BackfillPlan


@dataclass(eq=False)
class Backfill:
    _store: Store
    _ledger: Ledger
    _line: Line
    _quota_check: QuotaCheck
    _patience: Patience
    _take_back: TakeBack
    _forewarnings: Forewarnings
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _reserved: dict[Gang, _Reserved] = field(default_factory=dict, init=False)
    _searched_for: SearchLog = field(default_factory=SearchLog, init=False)

    def _reservation_of(self, gang: Gang) -> Reservation | None:
        return (
            next(iter(self._ledger.reservations.of(gang.id, ReservationKind.BACKFILL)), None)
            if gang in self._reserved
            else None
        )

    @property
    def gangs(self) -> list[Gang]:
        return list(self._reserved)

    def start_of(self, gang: Gang) -> Estimate | None:
        return self._reserved[gang].plan.start if self._reservation_of(gang) else None

    def note(self, gang: Gang) -> str:
        if (reservation := self._reservation_of(gang)) is None:
            return ""
        what = counted(len(reservation.nodes), "node") if reservation.seats else "quota is"
        return "; ".join(filter(None, (f"{what} reserved for it", self._reserved[gang].plan.start.as_start)))

    def search_again(self, gang: Gang) -> None:
        self._searched_for.forget(gang)

    def reconsider(self) -> None:
        """The queues or the bookings have changed."""
        self._searched_for.clear()

    def node_changed(self, node: str, newcomer: Pod | None = None) -> None:
        """A plan is upset by any work on its nodes that neither borrows them nor ends in time."""
        for gang in self._reserved:
            if (reservation := self._reservation_of(gang)) and node in reservation.nodes:
                ends = newcomer and newcomer.gone_by(self._work_queue.now())
                if not (
                    newcomer and (reservation.lender in newcomer.lenders or (ends or math.inf) <= reservation.needed_at)
                ):
                    self.search_again(gang)

    def stop(self, gang: Gang) -> None:
        """The gang has left the line, or has lost its turn."""
        if reservation := self._reservation_of(gang):
            self._ledger.release(reservation)
            self._work_queue.add(gang)
        if (reserved := self._reserved.pop(gang, None)) and self._reserved:
            for node in set(reserved.plan.nodes.values()):  # Another may have lain behind it.
                self.node_changed(node)
        self._searched_for.forget(gang)

    def forget(self, gang: Gang) -> None:
        self._take_back.forget(gang)

    # Who has a reservation.

    @property
    def is_active(self) -> bool:
        """Whether a gang that has none could get one. All who have are looked at in any case."""
        settings, reservations = self._store.settings, self._ledger.reservations.of_kind(ReservationKind.BACKFILL)
        if settings.queues or len(reservations) < settings.max_earmarks or self._patience.is_anyone_patient:
            return settings.max_earmarks > 0
        return any(
            reservation.holder and reservation.holder.priority < own
            for reservation in reservations
            for _, own in self._line.priorities
        )

    def _entitled_from(self, gang: Gang) -> float:
        if self._patience.until(gang):
            return -math.inf
        if not self._store.settings.max_earmarks or gang.waiting_since is None:
            return math.inf
        return gang.waiting_since + self._store.settings.timing.earmark_after

    def _quota_options(self, gang: Gang, demand: Demand) -> list[QuotaOption]:
        """A reservation is never laid over another's by backfill, or by a rival."""
        choices = self._quota_check.quota_snapshot.choices(gang.id, demand)
        plain: dict[str, Any] = {"ends_by": None, "repairing": False, "request": None}
        return [one._replace(claimant=one.claimant._replace(**plain)) for one in choices]

    def _aim(self, gang: Gang) -> _Aim | None:
        """Nodes are reserved for `max_earmarks` gangs in all, and quota alone for one in each queue."""
        reservations, demand = self._ledger.reservations, gang.minimal_demand
        if self._work_queue.now() < self._entitled_from(gang) or not demand.pods:
            return None
        if gang.setbacks.refused or reservations.of(gang.id, *_HAS_OTHER_ROOM):
            return None
        first = self._quota_options(gang, demand)[0]
        if demand.absent and not first.excess and self._quota_check.rejection(gang, demand):
            return None
        ahead = [
            reservation
            for reservation in reservations.of_kind(ReservationKind.BACKFILL)
            if not reservation.yields_to(first.claimant)
        ]
        if (
            not first.excess
            and sum(bool(reservation.seats) for reservation in ahead) < self._store.settings.max_earmarks
        ):
            return _Aim.FEWEST_LEAVES if self._patience.until(gang) else _Aim.SOONEST_NODES
        next_in_queue = not any(reservation.queue == demand.queue for reservation in ahead)
        return _Aim.QUOTA_ALONE if next_in_queue and self._is_limited(demand) else None

    def _is_limited(self, demand: Demand) -> bool:
        return any(account.limit for account in self._ledger.usage.tree.path(demand.queue))

    def is_new(self, gang: Gang) -> bool:
        return gang not in self._searched_for

    def due_at(self, gang: Gang, version: int) -> float:
        now, reserved = self._work_queue.now(), self._reserved.get(gang)
        if reserved is None and now < (entitled := self._entitled_from(gang)):
            return entitled
        if reserved is None and not self._patience.reason(gang) and now < self._searched_for.due_at(gang, version):
            return self._searched_for.due_at(gang, version)
        aim = self._aim(gang)
        if reserved is None:
            return -math.inf if aim or self._patience.reason(gang) else math.inf
        if aim is not reserved.aim or not self._reservation_of(gang):
            return -math.inf
        start, last = reserved.plan.start, self._searched_for.of(gang)
        missed = start.at if start.basis > Basis.GUESS and start.at > last.at else math.inf
        return min(self._searched_for.due_at(gang, version), missed, self._patience.until(gang) or math.inf)

    # Choosing its nodes.

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        aim, demand, until = self._aim(gang), gang.minimal_demand, self._patience.until(gang)
        if until and aim is not _Aim.FEWEST_LEAVES:
            self._patience.give_up(gang)
        if aim is None or (until and aim is not _Aim.FEWEST_LEAVES):
            self.stop(gang)
            return None
        self._searched_for.note(gang, version, self._work_queue.now(), _CHOSEN_AFRESH_AFTER)
        taken, options = snapshot(), self._quota_options(gang, demand)

        def search() -> BackfillPlan | None:
            plans = BackfillSearch(taken, gang.id, demand)
            return plans.closest(options, until) if until else plans.soonest(options, aim is _Aim.SOONEST_NODES)

        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand, aim))

    def _searched(self, gang: Gang, demand: Demand, aim: _Aim, plan: BackfillPlan | Exception | None) -> None:
        if isinstance(plan, Exception) and not isinstance(plan, (InputError, Cancelled)):
            raise plan
        if not isinstance(plan, BackfillPlan):
            return self._found_none(gang, aim)
        there = set(plan.nodes.values()) <= self._ledger.nodes.keys()
        if not (there and gang.still_asks(demand) and self._aim(gang) is aim):
            return self.search_again(gang)
        lends = self._store.settings.preemption == "evict" and plan.nodes and not gang.why_eviction_is_unsafe
        is_promised = lends and plan.start.basis is Basis.TIME_LIMITS
        self._forewarnings.lends_until(demand.lender, plan.start.at if is_promised else None)
        if is_promised:
            plan = plan._replace(start=plan.start._replace(at=plan.start.at + LONGEST_BORROWERS_GRACE + EXIT_MARGIN))
        if not self._reservation_of(gang):
            self._outbox.decided(Decided.RESERVED_AHEAD, gang, nodes=len(set(plan.nodes.values())))
        holder = self._in_its_turn(plan.option.claimant._replace(request=demand.bare_request))
        claim, lender = plan.option.asked if self._is_limited(demand) else {}, demand.lender if lends else ""
        seats = tuple(demand.request.seats(plan.nodes))
        reservation = Reservation(
            gang.id, ReservationKind.BACKFILL, seats, demand.queue, math.inf, holder, plan.backfill_until
        )
        self._reserved[gang] = _Reserved(aim, plan)
        self._replace(gang, dataclasses.replace(reservation, claim=claim, lender=lender))
        self._work_queue.add(gang)
        self._follow(gang)

    def _found_none(self, gang: Gang, aim: _Aim) -> None:
        if aim is _Aim.FEWEST_LEAVES:  # What it has gathered stays its own, until the search that follows.
            self._patience.give_up(gang)
            return self.search_again(gang)
        version, now = self._searched_for.of(gang).version, self._work_queue.now()
        self.stop(gang)
        return None if version is None else self._searched_for.note(gang, version, now, _AFTER_FINDING_NONE)

    def _in_its_turn(self, claimant: Claimant) -> Claimant:
        """Just before any that it outranks, so that no three reservations can each pass the next."""
        reservations = self._ledger.reservations.of_kind(ReservationKind.BACKFILL)
        others = [
            reservation.holder
            for reservation in reservations
            if reservation.holder and reservation.owner != claimant.owner
        ]
        passed = [math.nextafter(one.reserved_at, -math.inf) for one in others if claimant.outranks(one)]
        last = max([self._work_queue.now(), *(math.nextafter(one.reserved_at, math.inf) for one in others)])
        return claimant._replace(reserved_at=min(claimant.reserved_at, last, *passed))

    def _replace(self, gang: Gang, reservation: Reservation) -> None:
        old = self._reservation_of(gang)
        if old and (old.seats, old.terms, old.claim) == (reservation.seats, reservation.terms, reservation.claim):
            return
        self._ledger.release_all(gang.id, ReservationKind.BACKFILL)
        self._ledger.reserve(reservation)
        taken = reservation.nodes - (old.nodes if old else set())
        for other in self._reserved:
            theirs = self._reservation_of(other) if other is not gang else None
            if theirs and theirs.nodes & taken and reservation.holder and theirs.yields_to(reservation.holder):
                self.search_again(other)

    # Each round.

    def follow_freed_room(self, rows: Collection[int]) -> None:
        """Before the pass, which would give it to others."""
        for gang in self.gangs if rows else ():
            try:
                if gang in self._line and self._could_use(gang, rows):
                    self._follow(gang)
            except Exception as error:
                self._work_queue.fail(gang, error)

    def _could_use(self, gang: Gang, rows: Collection[int]) -> bool:
        """A quick test, since most of what comes free is too little."""
        unused, demand = self._ledger.unused(), gang.minimal_demand
        nodes = {node.name for row in rows if (node := unused.fleet.nodes[row])}
        if any(unused.has_room(node, role.shape.requests) for node in nodes for role in demand.request.roles):
            return True
        return any(pod.node in nodes for pod in self._take_back.borrowers(demand))

    def _follow(self, gang: Gang) -> None:
        """Any node that frees is as good as the one that was expected to, and an idle one better than a lent one."""
        if not ((reservation := self._reservation_of(gang)) and reservation.seats):
            return None
        (aim, plan), demand = self._reserved[gang], gang.minimal_demand
        rows, options = self._ledger.fleet.rows_of(reservation.nodes), self._quota_options(gang, demand)
        open_there = (one for one in options if not any(closed.nodes[rows].any() for closed in one.exclusions))
        option = next(open_there, options[0])
        idle, nodes = (
            demand.within(self._quota_check.view(option)),
            {seat.rank: seat.node for seat in reservation.seats},
        )
        if nodes.keys() != demand.request.shapes().keys():
            return self.search_again(gang)
        lent = idle.without(self._take_back.borrowers(demand))
        if aim is _Aim.SOONEST_NODES and not demand.pinned:
            nodes |= freed_nodes(lent, demand.request, nodes, plan.free_at)
        complete = not option.excess and lent.unseated(demand.request.seats(nodes)) is None
        if complete and aim is _Aim.SOONEST_NODES and lent is not idle:
            nodes |= freed_nodes(idle, demand.request, nodes, {})
        reservation = dataclasses.replace(reservation, seats=tuple(demand.request.seats(nodes)))
        self._replace(
            gang, dataclasses.replace(reservation, lender="", needed_at=-math.inf) if complete else reservation
        )
        if complete:  # If it does not start after all, its nodes are lent again.
            self._searched_for.postpone(gang, self._work_queue.now() + _AFTER_FINDING_NONE)
            self._searched_for.repeat(gang)
            self._take_back.consider(gang)
