"""What each gang that could not start lacked, so that it is tried again only when that may have come free."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from scheduler.model.cards import share_named
from scheduler.model.resources import Resources
from scheduler.placement.holds import loads_of
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.ledger import Ledger


class Lack(NamedTuple):
    """It cannot start until there is room for `pods` more pods that ask for `requests`."""

    requests: Resources
    pods: int = 1
    barred_from: frozenset[Hashable] = frozenset()
    """The terms of the earmarks and spares that it may not use."""


class Shortfall(NamedTuple):
    lack: Lack | None
    """None, if no room would help."""
    watches: frozenset[str] = frozenset()
    """It may also start once one of these accounts uses less."""
    watches_pods: bool = False
    """Or once any pod comes or changes, through a rule between pods."""

    def either(self, other: "Shortfall") -> "Shortfall":
        """One that is covered whenever either of these is."""
        lack = self.lack or other.lack
        if self.lack and other.lack:
            others = dict(other.lack.requests)
            common = tuple((name, min(amount, others[name])) for name, amount in self.lack.requests if name in others)
            lack = Lack(common, min(self.lack.pods, other.lack.pods), self.lack.barred_from & other.lack.barred_from)
        return Shortfall(lack, self.watches | other.watches)


ANY_ROOM = Shortfall(Lack(()))
NOT_ROOM = Shortfall(None)


class FreedRoom:
    """What is now free on the nodes where something came free, summed so that each question takes constant time."""

    def __init__(self, ledger: Ledger, rows: Collection[int]) -> None:
        self._sums: dict[bool, dict[str, tuple[float, int]]] = {}
        self._any, at, view, self._earmarks = bool(rows), list(rows), ledger.view(), ledger.holds.open
        for earmarked, seen in ((False, view), (True, view.plus(loads_of(self._earmarks)))):
            free = np.maximum(seen.free[:, at], 0)
            totals, largest = free.sum(axis=1, dtype=np.float64).tolist(), free.max(axis=1, initial=0).tolist()
            self._sums[earmarked] = {name: (totals[column], largest[column]) for name, column in view.columns.items()}

    def gained(self, lack: Lack) -> int:
        return self.most_pods(lack.requests, lack.barred_from)

    def most_pods(self, requests: Resources, barred_from: frozenset[Hashable] = frozenset()) -> int:
        """Never fewer than really fit there. A resource that the ledger does not count sets no bound."""
        earmarked = any(hold.terms not in barred_from for hold in self._earmarks)
        most, sums = MANY if self._any else 0, self._sums[earmarked]
        for name, amount in requests:
            if name in sums and not share_named(name):
                total, largest = sums[name]
                most = min(most, round(total / amount)) if largest >= amount else 0
        return most
