"""Room kept for someone, the one rule for who may use it, and the one heap by which it expires."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from scheduler.model.request import Seat
from scheduler.model.resources import Resources, Size, size_of


class HoldKind(StrEnum):
    RESERVATION = "reservation"
    LATE = "late member"
    REPLACEMENT = "replacement"
    PREEMPTION = "preemption"
    EARMARK = "earmark"
    RESUMPTION = "resumption"
    RESTART = "restart"
    SPARE = "spare"


VACANCIES = (HoldKind.LATE, HoldKind.REPLACEMENT)
"""The kinds that keep a seat for a member that is not there."""
AWAITING_PODS = (HoldKind.RESUMPTION, HoldKind.RESTART)
"""The kinds that keep room for a whole job until its controller has created the pods."""


class Claimant(NamedTuple):
    """Who asks for room."""

    owner: str | None
    """None for a question, which owns no hold."""
    priority: int
    created: float
    guaranteed: bool = False
    """It is within its queue's guarantee."""
    ends_by: float | None = None
    repairing: bool = False
    """A running gang that is short of a member."""
    queue: str = ""
    preempts: bool = True
    shielded: bool = False
    """A disruption budget would protect it once it runs."""

    def may_preempt(self, other: "Claimant") -> bool:
        if self.queue == other.queue:
            return self.preempts and self.priority > other.priority
        return self.preempts and self.guaranteed and not other.guaranteed

    def outranks(self, other: "Claimant") -> bool:
        return (self.guaranteed, self.priority, -self.created) > (other.guaranteed, other.priority, -other.created)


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

    def yields_to(self, claimant: Claimant) -> bool:
        if claimant.owner == self.owner:
            return True
        if self.holder is None:
            return False
        if self.kind is HoldKind.EARMARK:
            backfills = claimant.ends_by is not None and claimant.ends_by <= self.needed_at
            return backfills or claimant.repairing or claimant.outranks(self.holder)
        borrows = self.kind is HoldKind.SPARE and not claimant.shielded and self.holder.may_preempt(claimant)
        return borrows or claimant.may_preempt(self.holder)

    @property
    def nodes(self) -> set[str]:
        return {seat.node for seat in self.seats}

    @property
    def loads(self) -> list[tuple[str, Resources]]:
        return [(seat.node, seat.shape.requests) for seat in self.seats]

    @cached_property
    def repels(self) -> bool:
        return any(seat.shape.rules.repelling for seat in self.seats)

    @cached_property
    def quota(self) -> Size:
        """What it adds to its queue's usage: nothing, for an earmark or a spare that is lent."""
        size, seats_counted = Size(), () if self.kind is HoldKind.EARMARK or self.lent else self.seats
        for requests, seats in Counter(seat.shape.requests for seat in seats_counted).items():
            size = size.plus(size_of(requests), seats)
        return size


def loads_of(holds: Iterable[Hold]) -> Iterator[tuple[str, Resources]]:
    return chain.from_iterable(hold.loads for hold in holds)


class HoldBook:
    """Every hold, by owner and by expiry. Only the ledger changes it, since the room must be booked as well."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[Hold, None]] = {}
        self._by_kind: dict[HoldKind, dict[Hold, None]] = {kind: {} for kind in HoldKind}
        self._open: dict[Hold, None] = {}
        self._quota: dict[str, Size] = {}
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
        self._quota[hold.owner] = self.quota_of(hold.owner).plus(hold.quota)
        if hold.holder:
            self._open[hold] = None
        heapq.heappush(self._expiries, (hold.expires, next(self._serial), hold))

    def discard(self, hold: Hold) -> None:
        del self._by_owner[hold.owner][hold], self._by_kind[hold.kind][hold]
        self._quota[hold.owner] = self._quota[hold.owner].plus(hold.quota, -1)
        self._open.pop(hold, None)
        if not self._by_owner[hold.owner]:
            del self._by_owner[hold.owner], self._quota[hold.owner]
        if len(self._expiries) > 2 * sum(map(len, self._by_kind.values())):  # Mostly of holds that have gone.
            self._expiries = sorted(entry for entry in self._expiries if entry[2] in self)

    def of(self, owner: str, *kinds: HoldKind) -> list[Hold]:
        return [hold for hold in self._by_owner.get(owner, ()) if not kinds or hold.kind in kinds]

    def of_kind(self, kind: HoldKind) -> list[Hold]:
        return list(self._by_kind[kind])

    def quota_of(self, owner: str) -> Size:
        return self._quota.get(owner, Size())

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
