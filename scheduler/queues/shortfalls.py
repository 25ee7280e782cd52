"""What each gang that could not start lacked, so that it is tried again only when that may have come free."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from scheduler.model.cards import share_named
from scheduler.model.pod import Constraints
from scheduler.model.resources import Resources
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import loads_of


class Lack(NamedTuple):
    """It cannot start until there is room for `pods` more pods that ask for `requests`."""

    requests: Resources
    pods: int = 1
    barred_from: frozenset[Hashable] = frozenset()
    """The terms of the reservations that it may not use."""
    confined_to: Constraints | None = None
    """Room on nodes that these do not select is no use to it."""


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
            barred = self.lack.barred_from & other.lack.barred_from
            confined = self.lack.confined_to if self.lack.confined_to == other.lack.confined_to else None
            lack = Lack(common, min(self.lack.pods, other.lack.pods), barred, confined)
        return Shortfall(lack, self.watches | other.watches)


ANY_ROOM = Shortfall(Lack(()))
NOT_ROOM = Shortfall(None)


class FreedRoom:
    """What is now free on the nodes where something came free, summed so that each question takes constant time."""

    def __init__(self, ledger: Ledger, rows: Collection[int]) -> None:
        self._rows, self._view, self._reservations = (
            np.fromiter(rows, np.int64),
            ledger.view(),
            ledger.reservations.open,
        )
        self._sums: dict[tuple[bool, Constraints | None], dict[str, tuple[float, int]] | None] = {}

    def _summed(self, with_reserved: bool, confined_to: Constraints | None) -> dict[str, tuple[float, int]] | None:
        """By resource: in all, and the most on one node. None if there are no such nodes."""
        if (key := (with_reserved, confined_to if confined_to and confined_to.required else None)) not in self._sums:
            view = self._view.plus(loads_of(self._reservations)) if with_reserved else self._view
            rows = self._rows[view.fleet.selected(key[1])[self._rows]] if key[1] else self._rows
            free = np.maximum(view.free[:, rows], 0)
            totals, largest = free.sum(axis=1, dtype=np.float64).tolist(), free.max(axis=1, initial=0).tolist()
            sums = {name: (totals[column], largest[column]) for name, column in view.columns.items()}
            self._sums[key] = sums if len(rows) else None
        return self._sums[key]

    def gained(self, lack: Lack) -> int:
        """Never fewer than really fit there. A resource that the ledger does not count sets no bound."""
        with_reserved = any(reservation.terms not in lack.barred_from for reservation in self._reservations)
        if (sums := self._summed(with_reserved, lack.confined_to)) is None:
            return 0
        most = MANY
        for name, amount in lack.requests:
            if name in sums and not share_named(name):
                total, largest = sums[name]
                most = min(most, round(total / amount)) if largest >= amount else 0
        return most
