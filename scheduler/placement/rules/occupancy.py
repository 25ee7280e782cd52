"""Who is on each node in one view: the ledger's pods, those that room is held for, and a question's changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from scheduler.model.rules import Identity, NamespaceLabels, PodTerm
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.reservations import Reservation
from scheduler.placement.rules.census import Presence, Resident, Roll


@dataclass(frozen=True)
class Reserved:
    """Read only once a rule needs it, and then kept for as long as the reservations stay the same."""

    reservations: tuple[Reservation, ...] = ()
    rows: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def roll(self) -> Roll:
        return Roll.of(
            (self.rows[seat.node], Resident.of_shape(seat.labelled_shape, Presence.PLANNED, reservation.owner))
            for reservation in self.reservations
            for seat in reservation.seats
            if seat.node in self.rows
        )

    @cached_property
    def repelling(self) -> "Reserved":
        return Reserved(tuple(reservation for reservation in self.reservations if reservation.repels), self.rows)


@dataclass(frozen=True)
class Occupancy:
    roll: Roll = field(default_factory=lambda: Roll.of(()))
    namespaces: NamespaceLabels = field(default_factory=dict)
    reserved: Reserved = field(default_factory=Reserved)
    changes: tuple[tuple[int, Resident, int], ...] = ()
    """A row, a pod, and 1 if it is added or -1 if it is taken away."""
    out_of_the_way: bool = False
    """No pod bars another or counts toward a spread. They still meet an affinity."""

    def copy(self) -> "Occupancy":
        return replace(self, roll=self.roll.copy(), namespaces=dict(self.namespaces))

    def changed(self, placed: Iterable[tuple[int, Resident]], sign: int) -> "Occupancy":
        return replace(self, changes=(*self.changes, *((row, resident, sign) for row, resident in placed)))

    def reserving(self, reservations: Iterable[Reservation], rows: Mapping[str, int]) -> "Occupancy":
        return Occupancy(
            self.roll, self.namespaces, Reserved(tuple(reservations), rows), self.changes, self.out_of_the_way
        )

    @cached_property
    def repelling(self) -> "Occupancy":
        """Enough of it for pods that have no rules of their own, which only others' anti-affinity concerns."""
        changes = tuple(change for change in self.changes if change[1].repels)
        return replace(self, reserved=self.reserved.repelling, changes=changes)

    @cached_property
    def repels(self) -> bool:
        """Some pod has an anti-affinity, or lately had."""
        changed = any(resident.repels for _, resident, _ in self.changes)
        return changed or any(reservation.repels for reservation in self.reserved.reservations) or self.roll.repels

    def bars(self, pod: Identity) -> bool:
        """Some pod's anti-affinity selects this one."""
        return self.repels and any(any(roll.repelling(pod, self.namespaces)) for roll in self.repelling.rolls)

    @cached_property
    def rolls(self) -> tuple[Roll, Roll, Roll]:
        return self.roll, self.reserved.roll, Roll.of((row, resident) for row, resident, _ in self.changes)

    @cached_property
    def _signs(self) -> Ints:
        return np.array([sign for _, _, sign in self.changes], np.int64)

    def count(self, entries: Sequence[Ints], nodes: int) -> Ints:
        """Per node, how many of these are there. `entries` has one array for each of the rolls."""
        running, reserved, changed = (roll.rows[found] for roll, found in zip(self.rolls, entries, strict=True))
        counts = np.bincount(np.append(running, reserved), minlength=nodes)
        np.add.at(counts, changed, self._signs[entries[-1]])
        return counts

    def entries(self, roll: Roll, terms: Sequence[PodTerm], *presences: Presence) -> Ints:
        entries = roll.selected(terms, self.namespaces)
        return entries[np.isin(roll.presence(entries), presences)]

    def selected(self, terms: Sequence[PodTerm], nodes: int, *presences: Presence) -> Ints:
        """Per node, the pods of these presences that all the terms select."""
        return self.count([self.entries(roll, terms, *presences) for roll in self.rolls], nodes)

    def behind(self, find: Callable[[Roll], Ints], nodes: Flags) -> Iterator[Resident]:
        """The pods that make up a count on these nodes, for messages."""
        found: dict[tuple[int, str, str], Resident] = {}
        present = Counter[tuple[int, str, str]]()
        for roll in self.rolls:
            entries = find(roll)
            for entry in entries[nodes[roll.rows[entries]]].tolist():
                resident = roll.resident(entry)
                found[key := (int(roll.rows[entry]), resident.namespace, resident.name)] = resident
                present[key] += self._signs[entry] if roll is self.rolls[-1] else 1
        return (resident for key, resident in found.items() if present[key] > 0)
