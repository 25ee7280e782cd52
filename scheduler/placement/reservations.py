"""Room kept for someone, the one rule for who may use it, and the one heap by which it expires."""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from scheduler.model.amounts import Amounts
from scheduler.model.request import Request, Seat
from scheduler.model.resources import Resources


class ReservationKind(StrEnum):
    START = "start"
    LATE = "late member"
    REPLACEMENT = "replacement"
    CLEARING = "clearing"
    """For a gang, in room that running work is leaving."""
    BACKFILL = "backfill"
    """For a gang that has waited long, on the nodes that will be free soonest."""
    RESUMPTION = "resumption"
    DESTINATION = "destination"
    """For a job that is suspended, in room that others may be yet to leave."""
    RESTART = "restart"
    SPARE = "spare"
    SCALE_UP = "scale-up"


VACANCIES = (ReservationKind.LATE, ReservationKind.REPLACEMENT)
"""The kinds that keep a seat for a member that is not there."""
RESUMING = (ReservationKind.RESUMPTION, ReservationKind.DESTINATION)
AWAITING_PODS = (*RESUMING, ReservationKind.RESTART)
"""The kinds that keep room for a whole job until its controller has created the pods."""
CLAIMING = (ReservationKind.BACKFILL, ReservationKind.SCALE_UP)
"""The kinds that keep quota for a whole gang, whatever seats they have."""
RANKING = (*CLAIMING, ReservationKind.CLEARING, *RESUMING)
"""The kinds by which a gang keeps its turn among the reservations until it starts."""


class Guarantee(IntEnum):
    """What covers a demand."""

    NONE = 0
    INHERITED = 1
    """That of a queue above its own."""
    OWN = 2


class Claimant(NamedTuple):
    """Who asks for room."""

    owner: str | None
    """None for a question, which owns no reservation."""
    priority: int
    reserved_at: float = math.inf
    """Since when room has been reserved for it."""
    guaranteed: Guarantee = Guarantee.NONE
    ends_by: float | None = None
    repairing: bool = False
    """A running gang that is short of a member."""
    queue: str = ""
    preempts: bool = True
    shielded: bool = False
    """A disruption budget or a minimum run time would protect it once it runs."""
    urgency: float = -math.inf
    """Its priority, if that is urgent."""
    request: Request | None = None
    """What it asks for, while it waits its turn in line."""
    place_in_line: float = -math.inf
    borrows: bool = False
    """It takes the risk of being suspended for the gang whose nodes it uses."""
    over_budget: bool = False

    def may_preempt(self, other: "Claimant") -> bool:
        if self.queue == other.queue:
            return self.preempts and self.priority > other.priority
        if self.over_budget != other.over_budget:
            return self.preempts and other.over_budget
        reclaims = bool(self.guaranteed) and not other.guaranteed and other.urgency == -math.inf
        return self.preempts and (reclaims or self.urgency > other.urgency)

    def outranks(self, other: "Claimant") -> bool:
        """By those terms of the queues' order that do not change with use. Of equals, the earlier reservation stands.

        So neither a share that has shifted nor a short job that has come since can put off a start that was promised.
        """
        mine, theirs = ((not one.over_budget, one.urgency, one.guaranteed, one.priority) for one in (self, other))
        if self.queue != other.queue:
            mine, theirs = (*mine[:3], 0), (*theirs[:3], 0)
        return mine > theirs or (mine == theirs and self.reserved_at < other.reserved_at)

    def rivals(self, other: "Claimant") -> bool:
        """In another queue, it asks for the very same. So it fits only when the other does, and their turns decide."""
        return self.request is not None and self.queue != other.queue and self.request == other.request


@dataclass(frozen=True, eq=False)
class Reservation:
    """Seats that are kept and expire together. The owner is only a name, so they can outlive its pods."""

    owner: str
    kind: ReservationKind
    seats: tuple[Seat, ...]
    queue: str
    expires: float
    holder: Claimant | None = None
    """The owner's claim, where others may use the room by theirs. None keeps it from all."""
    needed_at: float = -math.inf
    """Work that ends by then may backfill it."""
    lent: bool = False
    """A spare that other work is using."""
    claim: Amounts = field(default_factory=dict)
    """The quota that a backfill reservation or a scale-up keeps. One may keep only that, and have no seats."""
    lender: str = ""
    """What the borrowers of a backfill reservation know its gang by. Empty where it lends nothing."""
    stalled: bool = False
    """A scale-up whose nodes have stopped coming, and which keeps nobody out until they do."""

    def yields_to(self, claimant: Claimant) -> bool:
        if claimant.owner == self.owner or self.stalled:
            return True
        if self.holder is None:
            return False
        if self.kind is ReservationKind.BACKFILL:
            backfills = claimant.ends_by is not None and claimant.ends_by <= self.needed_at
            passes = claimant.repairing or claimant.outranks(self.holder) or claimant.rivals(self.holder)
            return backfills or passes or (claimant.borrows and bool(self.lender))
        if self.kind in (ReservationKind.CLEARING, ReservationKind.DESTINATION):
            # Work has been stopped for it. But a borrower may be waiting for its own pod, which need never go.
            return claimant.queue != self.queue and claimant.may_preempt(self.holder)
        borrows = self.kind is ReservationKind.SPARE and not claimant.shielded and self.holder.may_preempt(claimant)
        return borrows or claimant.may_preempt(self.holder)

    def keeps_quota_from(self, claimant: Claimant) -> bool:
        return bool(self.claim and self.holder) and not self.yields_to(claimant)

    @property
    def terms(self) -> Hashable:
        """Equal for reservations that yield to the same."""
        return self.kind, self.holder, self.needed_at, self.lender, self.stalled

    @cached_property
    def nodes(self) -> frozenset[str]:
        return frozenset(seat.node for seat in self.seats)

    @cached_property
    def loads(self) -> list[tuple[str, Resources]]:
        return [(seat.node, seat.shape.requests) for seat in self.seats]

    @cached_property
    def repels(self) -> bool:
        return any(seat.shape.rules.repelling for seat in self.seats)

    @property
    def quota_loads(self) -> list[tuple[str, Resources]]:
        """What counts against its queue: nothing, where it has a claim instead, or for a spare that is lent."""
        return [] if self.kind in CLAIMING or self.lent else self.loads


def loads_of(reservations: Iterable[Reservation]) -> Iterator[tuple[str, Resources]]:
    return chain.from_iterable(reservation.loads for reservation in reservations)


class ReservationBook:
    """Every reservation, by owner and by expiry. Only the ledger changes it, since the room must be booked as well."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[Reservation, None]] = {}
        self._by_kind: dict[ReservationKind, dict[Reservation, None]] = {kind: {} for kind in ReservationKind}
        self._open: dict[Reservation, None] = {}
        self._expiries: list[tuple[float, int, Reservation]] = []
        self._serial = count()

    def __iter__(self) -> Iterator[Reservation]:
        return chain.from_iterable(self._by_kind.values())

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def __contains__(self, reservation: Reservation) -> bool:
        return reservation in self._by_kind[reservation.kind]

    def add(self, reservation: Reservation) -> None:
        self._by_owner.setdefault(reservation.owner, {})[reservation] = self._by_kind[reservation.kind][reservation] = (
            None
        )
        if reservation.holder:
            self._open[reservation] = None
        heapq.heappush(self._expiries, (reservation.expires, next(self._serial), reservation))

    def discard(self, reservation: Reservation) -> None:
        del self._by_owner[reservation.owner][reservation], self._by_kind[reservation.kind][reservation]
        self._open.pop(reservation, None)
        if not self._by_owner[reservation.owner]:
            del self._by_owner[reservation.owner]
        if len(self._expiries) > 2 * sum(map(len, self._by_kind.values())):  # Mostly of reservations that have gone.
            self._expiries = sorted(entry for entry in self._expiries if entry[2] in self)

    def of(self, owner: str, *kinds: ReservationKind) -> list[Reservation]:
        if owner not in self._by_owner:
            return []
        return [reservation for reservation in self._by_owner[owner] if not kinds or reservation.kind in kinds]

    def of_kind(self, *kinds: ReservationKind) -> list[Reservation]:
        return [reservation for kind in kinds for reservation in self._by_kind[kind]]

    def vacancies(self, owner: str, kinds: Iterable[ReservationKind] = VACANCIES) -> dict[int, Seat]:
        """By rank."""
        return {seat.rank: seat for reservation in self.of(owner, *kinds) for seat in reservation.seats}

    @property
    def open(self) -> list[Reservation]:
        """Those that someone other than the owner may be allowed to use."""
        return list(self._open)

    def yielding(self, claimant: Claimant) -> list[Reservation]:
        own = self._by_owner.get(claimant.owner, {}) if claimant.owner else {}
        return [reservation for reservation in own | self._open if reservation.yields_to(claimant)]

    @property
    def next_to_expire(self) -> Reservation | None:
        while self._expiries and self._expiries[0][2] not in self:
            heapq.heappop(self._expiries)
        return self._expiries[0][2] if self._expiries else None
