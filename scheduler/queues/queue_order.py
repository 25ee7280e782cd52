"""The one order in which gangs are tried.

Gangs that are owed room go first: those that run short of a member, and those that jobs were just suspended for. Then
comes urgent work. After that the choice is made from the top of the tree down: at each level a queue within its
guarantee goes first, and then the one with the smallest share. A queue whose budget is spent goes after all others.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.model.amounts import Amounts, cards_in
from scheduler.model.queues import Account
from scheduler.model.resources import CPU, MEMORY
from scheduler.model.settings import Settings
from scheduler.placement.reservations import Guarantee
from scheduler.queues.quotas import Quotas

_FORESIGHT = 4 * 3600.0
"""What a queue uses now counts as if it went on for this long, so that one pass does not give it everything."""


class Standing(NamedTuple):
    """Within a queue, the lower goes first: gangs that are owed room, then new ones, then growth."""

    not_owed: bool
    optional: bool
    negated_priority: int
    created: float
    gang_id: str
    queue: str


def standing(gang_id: str, demand: Demand) -> Standing:
    owed = demand.repairing or demand.room_cleared
    return Standing(not owed, not demand.essential, -demand.priority, demand.created, gang_id, demand.queue)


@dataclass(frozen=True, eq=False)
class Shares:
    """All that the order between queues rests on. A new one is made whenever anything but their usage changes."""

    settings: Settings
    quotas: Quotas
    past: Mapping[str, float]
    capacity: Amounts
    asks: Callable[[Demand], Sequence[Amounts]]
    _known: dict[str, tuple[Amounts, float]] = field(default_factory=dict)
    """By account: the usage that its share was last worked out for, and that share."""

    def of(self, account: Account) -> float:
        """Its dominant share of the cluster, blended with its past share of the GPUs, over its weight."""
        used = self.quotas.used(account.name)
        if account.name not in self._known or self._known[account.name][0] is not used:
            self._known[account.name] = used, self._share(account, used)
        return self._known[account.name][1]

    def _share(self, account: Account, used: Amounts) -> float:
        cards, cpu, memory, present = self._scales
        share = max(cards_in(used) / cards, used.get(CPU, 0) / cpu, used.get(MEMORY, 0) / memory)
        return (present * share + (1 - present) * self.past.get(account.name, 0) / cards) / account.weight

    @cached_property
    def _scales(self) -> tuple[float, int, int, float]:
        """The cluster's cards, CPU and memory, and the weight of present use against past."""
        there, present = self.capacity, _FORESIGHT / (_FORESIGHT + self.settings.fair_share.half_life / math.log(2))
        return max(cards_in(there), 1), there.get(CPU, 1), there.get(MEMORY, 1), present

    def urgency(self, place: Standing) -> float:
        """The lower goes first."""
        return math.inf if place.optional else -self.settings.urgency(place.queue, -place.negated_priority)


_standing_of, _rank_of = attrgetter("standing"), attrgetter("rank")


class Waiter(NamedTuple):
    standing: Standing
    key: Hashable
    demand: Demand


class _Best(NamedTuple):
    """The first waiter under an account, as its siblings see it."""

    rank: tuple[Any, ...]
    waiter: Waiter
    guarantee: Guarantee
    asks: Sequence[Amounts]
    used: Amounts
    shares: Shares


@dataclass(eq=False)
class _Branch:
    account: Account
    children: dict[str, "_Branch"] = field(default_factory=dict)
    waiters: list[Waiter] = field(default_factory=list)
    best: _Best | None = None


class Turns:
    """Waiters, kept as a tournament over the tree. Finding the first looks again only where usage has changed."""

    def __init__(self) -> None:
        self._root = _Branch(Account(""))
        self._paths: dict[Hashable, tuple[Waiter, Sequence[Account]]] = {}
        self._leaves: dict[str, _Branch] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[tuple[Waiter, Sequence[Account]]]:
        return iter(self._paths.values())

    @property
    def spans_queues(self) -> bool:
        return len(self._leaves) > 1

    def add(self, waiter: Waiter, path: Sequence[Account]) -> None:
        insort(self._leaf(path).waiters, waiter, key=_standing_of)
        self._paths[waiter.key] = waiter, path

    def _leaf(self, path: Sequence[Account]) -> _Branch:
        branch = self._root
        for account in reversed(path):
            branch = branch.children.get(account.name) or branch.children.setdefault(account.name, _Branch(account))
            branch.best = None
        self._leaves[path[0].name] = branch
        return branch

    def remove(self, key: Hashable) -> None:
        waiter, path = self._paths.pop(key)
        branches = [self._root]
        for account in reversed(path):
            branches.append(branches[-1].children[account.name])
            branches[-1].best = None
        waiters = branches[-1].waiters
        del waiters[bisect_left(waiters, waiter.standing, key=_standing_of)]
        if not waiters:
            del self._leaves[path[0].name]
        while len(branches) > 1 and not (branches[-1].waiters or branches[-1].children):
            emptied = branches.pop()
            del branches[-1].children[emptied.account.name]

    def first(self, shares: Callable[[], Shares]) -> Waiter:
        if not self.spans_queues:
            return next(iter(self._leaves.values())).waiters[0]
        return _first_below(self._root, shares()).waiter

    @classmethod
    def in_order(cls, queues: Mapping[str, list[Waiter]], shares: Shares) -> Iterator[Waiter]:
        """As `first` would give them. Between two, the caller may change the usage on the path of the last."""
        turns = cls()
        for queue, waiters in queues.items():
            turns._leaf(shares.settings.tree.path(queue)).waiters = sorted(waiters, key=_standing_of)
        if not turns.spans_queues:
            return (waiter for leaf in turns._leaves.values() for waiter in leaf.waiters)
        return (best.waiter for best in _merged_below(turns._root, shares))


def _merged_below(branch: _Branch, shares: Shares) -> Iterator[_Best]:
    return heapq.merge(*(_each(child, shares) for child in branch.children.values()), key=_rank_of)


def _each(branch: _Branch, shares: Shares) -> Iterator[_Best]:
    for waiter in branch.waiters:
        yield _entered(branch.account, waiter, shares)
    for below in _merged_below(branch, shares):
        yield _passed_up(branch.account, below, shares)


def _first_below(branch: _Branch, shares: Shares) -> _Best:
    return min([_best(child, shares) for child in branch.children.values()], key=_rank_of)


def _covered(account: Account, demand: Demand, asks: Sequence[Amounts], shares: Shares, by: Guarantee) -> Guarantee:
    for asked in asks if account.guaranteed else ():
        quotas = shares.quotas.after_surge(demand.queue, asked) if demand.surges else shares.quotas
        if quotas.claim(account, asked):
            return by
    return Guarantee.NONE


def _ranked(account: Account, waiter: Waiter, guarantee: Guarantee, asks: Sequence[Amounts], shares: Shares) -> _Best:
    place = waiter.standing
    over_budget = place.queue in shares.settings.tree.over_budget
    claim = Guarantee.NONE if over_budget else guarantee
    rank = place.not_owed, over_budget, shares.urgency(place), -claim, shares.of(account), place
    return _Best(rank, waiter, guarantee, asks, shares.quotas.used(account.name), shares)


def _entered(account: Account, waiter: Waiter, shares: Shares) -> _Best:
    asks = shares.asks(waiter.demand)
    return _ranked(account, waiter, _covered(account, waiter.demand, asks, shares, Guarantee.OWN), asks, shares)


def _passed_up(account: Account, below: _Best, shares: Shares) -> _Best:
    guarantee = below.guarantee or _covered(account, below.waiter.demand, below.asks, shares, Guarantee.INHERITED)
    return _ranked(account, below.waiter, guarantee, below.asks, shares)


def _best(branch: _Branch, shares: Shares) -> _Best:
    account = branch.account
    known = branch.best if branch.best and branch.best.used is shares.quotas.used(account.name) else None
    if known and known.shares is shares:
        return known
    if not branch.waiters:
        branch.best = _passed_up(account, _first_below(branch, shares), shares)
    elif known and known.shares.asks is shares.asks:  # Only past use has changed.
        branch.best = _ranked(account, known.waiter, known.guarantee, known.asks, shares)
    else:
        branch.best = _entered(account, branch.waiters[0], shares)
    return branch.best


def equivalence_class(gang_id: str, demand: Demand, apart: bool) -> Hashable:
    """Equal for gangs that ask for the same on the same terms. If the first of them cannot start, none can.

    `apart` is for one that holds room, or that another pod's anti-affinity selects.
    """
    return gang_id if apart else demand.equivalence_key or gang_id
