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


class HoldKind(StrEnum):
    RESERVATION = "reservation"
    LATE = "late member"
    REPLACEMENT = "replacement"
    PREEMPTION = "preemption"
    EARMARK = "earmark"
    RESUMPTION = "resumption"
    RESTART = "restart"
    SPARE = "spare"
    ORDER = "order"


VACANCIES = (HoldKind.LATE, HoldKind.REPLACEMENT)
"""The kinds that keep a seat for a member that is not there."""
AWAITING_PODS = (HoldKind.RESUMPTION, HoldKind.RESTART)
"""The kinds that keep room for a whole job until its controller has created the pods."""
CLAIMING = (HoldKind.EARMARK, HoldKind.ORDER)
"""The kinds that keep quota for a whole gang, whatever seats they have."""


class Guarantee(IntEnum):
    """What covers a demand."""

    NONE = 0
    INHERITED = 1
    """That of a queue above its own."""
    OWN = 2


class Claimant(NamedTuple):
    """Who asks for room."""

    owner: str | None
    """None for a question, which owns no hold."""
    priority: int
    created: float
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

    def may_preempt(self, other: "Claimant") -> bool:
        if self.queue == other.queue:
            return self.preempts and self.priority > other.priority
        reclaims = bool(self.guaranteed) and not other.guaranteed and other.urgency == -math.inf
        return self.preempts and (reclaims or self.urgency > other.urgency)

    def outranks(self, other: "Claimant") -> bool:
        """Priority and age count only within a queue. Between queues, shares decide who gets an earmark at all."""
        mine, theirs = ((one.urgency, one.guaranteed) for one in (self, other))
        if mine != theirs or self.queue != other.queue:
            return mine > theirs
        return (-self.priority, self.seniority) < (-other.priority, other.seniority)

    def rivals(self, other: "Claimant") -> bool:
        """In another queue, it asks for the very same. So it fits only when the other does, and their turns decide."""
        return self.request is not None and self.queue != other.queue and self.request == other.request

    @property
    def seniority(self) -> tuple[float, bool, str]:
        """As in the line, the name decides between those created in the same second."""
        return self.created, self.owner is None, self.owner or ""


@dataclass(frozen=True, eq=False)
class Hold:
    """Seats that are kept together and expire together. The owner is only a name, so a hold can outlive its pods."""

    owner: str
    kind: HoldKind
    seats: tuple[Seat, ...]
    queue: str
    expires: float
    holder: Claimant | None = None
    """The owner's footing, where others may use the room by theirs. None keeps it from all."""
    needed_at: float = -math.inf
    """Work that ends by then may use an earmark meanwhile."""
    lent: bool = False
    """A spare that other work is using."""
    claim: Amounts = field(default_factory=dict)
    """The quota that an earmark or an order keeps. One may keep only that, and have no seats."""
    destination: bool = False
    """A resumption in room that was chosen for it, and that others may be yet to leave."""

    def yields_to(self, claimant: Claimant) -> bool:
        if claimant.owner == self.owner:
            return True
        if self.holder is None:
            return False
        if self.kind is HoldKind.EARMARK:
            backfills = claimant.ends_by is not None and claimant.ends_by <= self.needed_at
            return backfills or claimant.repairing or claimant.outranks(self.holder) or claimant.rivals(self.holder)
        if self.kind is HoldKind.PREEMPTION or self.destination:
            # Work has been stopped for it. But a borrower may be waiting for its own pod, which need never go.
            return claimant.queue != self.queue and claimant.may_preempt(self.holder)
        borrows = self.kind is HoldKind.SPARE and not claimant.shielded and self.holder.may_preempt(claimant)
        return borrows or claimant.may_preempt(self.holder)

    def keeps_quota_from(self, claimant: Claimant) -> bool:
        """Of two that would each keep it from the other, the older does."""
        if not (self.claim and self.holder) or self.yields_to(claimant):
            return False
        senior = self.holder.outranks(claimant) or self.holder.seniority <= claimant.seniority
        return senior or self.kind is HoldKind.ORDER

    @property
    def terms(self) -> Hashable:
        """Equal for holds that yield to the same."""
        return self.kind, self.holder, self.needed_at

    @property
    def nodes(self) -> set[str]:
        return {seat.node for seat in self.seats}

    @property
    def loads(self) -> list[tuple[str, Resources]]:
        return [(seat.node, seat.shape.requests) for seat in self.seats]

    @cached_property
    def repels(self) -> bool:
        return any(seat.shape.rules.repelling for seat in self.seats)

    @property
    def quota_loads(self) -> list[tuple[str, Resources]]:
        """What counts against its queue: nothing, where it has a claim instead, or for a spare that is lent."""
        return [] if self.kind in CLAIMING or self.lent else self.loads


def loads_of(holds: Iterable[Hold]) -> Iterator[tuple[str, Resources]]:
    return chain.from_iterable(hold.loads for hold in holds)


class HoldBook:
    """Every hold, by owner and by expiry. Only the ledger changes it, since the room must be booked as well."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[Hold, None]] = {}
        self._by_kind: dict[HoldKind, dict[Hold, None]] = {kind: {} for kind in HoldKind}
        self._open: dict[Hold, None] = {}
        self._expiries: list[tuple[float, int, Hold]] = []
        self._serial = count()

    def __iter__(self) -> Iterator[Hold]:
        return chain.from_iterable(self._by_kind.values())

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def __contains__(self, hold: Hold) -> bool:
        return hold in self._by_kind[hold.kind]

    def add(self, hold: Hold) -> None:
        self._by_owner.setdefault(hold.owner, {})[hold] = self._by_kind[hold.kind][hold] = None
        if hold.holder:
            self._open[hold] = None
        heapq.heappush(self._expiries, (hold.expires, next(self._serial), hold))

    def discard(self, hold: Hold) -> None:
        del self._by_owner[hold.owner][hold], self._by_kind[hold.kind][hold]
        self._open.pop(hold, None)
        if not self._by_owner[hold.owner]:
            del self._by_owner[hold.owner]
        if len(self._expiries) > 2 * sum(map(len, self._by_kind.values())):  # Mostly of holds that have gone.
            self._expiries = sorted(entry for entry in self._expiries if entry[2] in self)

    def of(self, owner: str, *kinds: HoldKind) -> list[Hold]:
        return [hold for hold in self._by_owner.get(owner, ()) if not kinds or hold.kind in kinds]

    def of_kind(self, *kinds: HoldKind) -> list[Hold]:
        return [hold for kind in kinds for hold in self._by_kind[kind]]

    def vacancies(self, owner: str, kinds: Iterable[HoldKind] = VACANCIES) -> dict[int, Seat]:
        """By rank."""
        return {seat.rank: seat for hold in self.of(owner, *kinds) for seat in hold.seats}

    @property
    def open(self) -> list[Hold]:
        """Those that someone other than the owner may be allowed to use."""
        return list(self._open)

    def yielding(self, claimant: Claimant) -> list[Hold]:
        own = self._by_owner.get(claimant.owner, {}) if claimant.owner else {}
        return [hold for hold in own | self._open if hold.yields_to(claimant)]

    @property
    def next_to_expire(self) -> Hold | None:
        while self._expiries and self._expiries[0][2] not in self:
            heapq.heappop(self._expiries)
        return self._expiries[0][2] if self._expiries else None
