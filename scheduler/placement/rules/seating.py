"""Checks members whose nodes are already chosen against the rules between pods."""

from collections.abc import Sequence

import numpy as np

from scheduler.model.pod import Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.placement.fleet import Fleet
from scheduler.placement.rules.admission_waves import Seated, admission_waves
from scheduler.placement.rules.members import MemberRules, told_apart
from scheduler.placement.rules.occupancy import Occupancy
from scheduler.placement.rules.tallies import Repulsion


class Seating:
    def __init__(self, fleet: Fleet, occupancy: Occupancy, seats: Sequence[Seat]) -> None:
        """Every seat's node is in the fleet."""
        self._fleet = fleet
        ranks: dict[Shape, list[int]] = {}
        for seat in seats:
            ranks.setdefault(seat.shape, []).append(seat.rank)
        identities = tuple((seat.rank, seat.identity) for seat in seats if seat.identity)
        request = Request(tuple(Role(shape, tuple(alike)) for shape, alike in ranks.items()), identities=identities)
        roles, row_of = told_apart(occupancy, request), {seat.rank: fleet.rows[seat.node] for seat in seats}
        self._rules = rules = MemberRules(fleet, occupancy, (role.shape for role in roles))
        self._shapes = [role.shape for role in roles]
        self._members = [
            Seated(role.ranks, [row_of[rank] for rank in role.ranks], rules.obeyed[role.shape], rules.adds(role.shape))
            for role in roles
        ]

    def barred(self) -> str | None:
        """A node that no order of admission would let a member onto: for an anti-affinity, or a missing label."""
        after = self._rules.free.copy()
        for seated in self._members if self._rules.all else ():
            np.subtract.at(after.T, seated.rows, seated.adds)
        for shape, seated in zip(self._shapes, self._members, strict=True):
            barred = ~self._rules.labelled(shape)
            for rule in seated.obeys:
                if isinstance(rule, Repulsion):
                    there = rule.domains.total(-after[rule.row] * rule.domains.labelled)
                    barred |= (there > rule.own)[rule.domains.of_node]
            if (at := np.flatnonzero(barred[seated.rows])).size:
                return self._fleet.node(seated.rows[at[0]]).name
        return None

    def waves(self) -> list[list[int]] | None:
        """As `admission_waves`, for every rule."""
        return None if self.barred() else admission_waves(self._rules.all, self._rules.free, self._members)
