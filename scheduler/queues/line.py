"""The waiting line.

Gangs that ask for the same on the same terms form an equivalence class, of which only the oldest is tried. A class
that could not start is parked with its shortfall, and costs next to nothing until that may be covered.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.placement.ledger import Ledger
from scheduler.queues.parking import Group, Parking
from scheduler.queues.queue_order import Shares, Standing, Turns, Waiter, equivalence_class, standing
from scheduler.queues.shortfalls import ANY_ROOM, FreedRoom, Shortfall


class _Entry(NamedTuple):
    standing: Standing
    key: Hashable
    gang: Gang
    demands: list[Demand]


class Line:
    def __init__(self, ledger: Ledger, shares: Callable[[], Shares]) -> None:
        self._ledger, self._shares = ledger, shares
        self._entries: dict[Gang, _Entry] = {}
        self._classes: dict[Hashable, list[_Entry]] = {}
        self._parking = Parking()
        self._apart: set[Gang] = set()
        self._freed_rows: set[int] = set()
        """Since every class was last tried."""
        self.priorities = Counter[tuple[str, int]]()
        """Of those in line, with their queues."""

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._entries)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._entries

    @property
    def spans_queues(self) -> bool:
        queues = (entries[0].demands[0].queue for entries in self._classes.values())
        first = next(queues, None)
        return any(queue != first for queue in queues)

    def heads(self) -> list[Gang]:
        """The first of each class, in the one order."""
        queues: dict[str, list[Waiter]] = {}
        for key, entries in self._classes.items():
            head = entries[0]
            queues.setdefault(head.standing.queue, []).append(Waiter(head.standing, key, head.demands[-1]))
        return [self._classes[waiter.key][0].gang for waiter in Turns.in_order(queues, self._shares())]

    def class_of(self, gang: Gang) -> Hashable:
        return self._entries[gang].key

    def is_untried(self, gang: Gang) -> bool:
        return gang in self._entries and self._parking.is_due(self._entries[gang].key)

    @property
    def _any_untried(self) -> bool:
        return bool(self._parking.untried.turns or self._parking.woken)

    @property
    def due(self) -> bool:
        gains = self._ledger.gains
        return bool(self._any_untried or (self._classes and gains) or (gains.pods and self._parking.watching_pods))

    def enter(self, gang: Gang) -> None:
        demand, old = gang.minimal_demand, self._entries.get(gang)
        key = equivalence_class(gang.id, demand, gang in self._apart or bool(self._ledger.reservations.of(gang.id)))
        if old and old.demands is gang.demands and old.key == key:
            return
        self._leave_class(gang)
        entry = self._entries[gang] = _Entry(standing(gang.id, demand), key, gang, gang.demands)
        self.priorities[demand.queue, demand.priority] += 1
        insort(self._classes.setdefault(key, []), entry)
        if self._classes[key][0] is entry:
            self._put(key)

    def leave(self, gang: Gang) -> None:
        self._apart.discard(gang)
        self._leave_class(gang)

    def _leave_class(self, gang: Gang) -> None:
        entry = self._entries.pop(gang, None)
        if entry is None:
            return
        self.priorities[level := (entry.standing.queue, -entry.standing.negated_priority)] -= 1
        if not self.priorities[level]:
            del self.priorities[level]
        entries = self._classes[entry.key]
        place = bisect_left(entries, entry.standing, key=lambda other: other.standing)
        del entries[place]
        if not entries:
            del self._classes[entry.key]
            self._parking.remove(entry.key)
        elif place == 0:
            self._put(entry.key)

    def park(self, gang: Gang, shortfall: Shortfall) -> None:
        self._put(self._entries[gang].key, shortfall)

    def park_for_room(self, gang: Gang, also: Shortfall = ANY_ROOM) -> None:
        """It has the slots by count, and still no placement.

        A class does not look at labels. So one that another pod's anti-affinity selects leaves it, to hold nobody up.
        """
        request = gang.minimal_demand.request
        if repelled := self._ledger.view().repels(request):
            self.set_apart(gang)
        self.park(gang, ANY_ROOM.either(also)._replace(watches_pods=repelled or request.has_rules))

    def set_apart(self, gang: Gang) -> None:
        """It waits for a reason of its own, and so leaves its class."""
        self._apart.add(gang)
        self.enter(gang)

    def unpark(self, gang: Gang) -> None:
        if gang in self._entries:
            self._put(self._entries[gang].key)

    def _put(self, key: Hashable, shortfall: Shortfall | None = None) -> None:
        head = self._classes[key][0]
        waiter = Waiter(head.standing, key, head.demands[-1])
        self._parking.put(waiter, self._ledger.usage.tree.path(waiter.demand.queue), shortfall)

    def in_turn(self) -> Iterator[Gang]:
        """Each gang that may be able to start. The caller parks it or takes it out of line, or else stops."""
        while self.due:
            self._take_gains()
            yield from self._until_more_is_freed()

    def _take_gains(self) -> None:
        gains, parking = self._ledger.take_gains(), self._parking
        self._freed_rows = self._freed_rows | gains.rows if self._any_untried else gains.rows
        watching = parking.watching(gains.accounts) | (parking.watching_pods if gains.pods else set())
        for key in self._classes if gains.everything else watching:
            self._put(key)
        if gains.rows and len(parking.untried.turns) < len(self._classes):
            parking.wake(FreedRoom(self._ledger, gains.rows))

    def _until_more_is_freed(self) -> Iterator[Gang]:
        """The first of each group that is awake meets the others' in one more tournament."""
        parking, finalists, ledger = self._parking, Turns(), self._ledger
        entered: dict[Group, Waiter] = {}
        group_of: dict[Hashable, Group] = {}

        def withdraw(group: Group) -> Group:
            if former := entered.pop(group, None):
                finalists.remove(former.key)
                del group_of[former.key]
            return group

        def enter(*groups: Group) -> None:
            entering = [withdraw(group) for group in dict.fromkeys(groups)]
            while entering:
                group = entering.pop()
                if group.turns and (group is parking.untried or group in parking.woken):
                    waiter = group.turns.first(self._shares)
                    if waiter.key in group_of:  # It has moved here from a group that still has it as its first.
                        entering.append(withdraw(group_of[waiter.key]))
                    entered[group], group_of[waiter.key] = waiter, group
                    finalists.add(waiter, ledger.usage.tree.path(waiter.demand.queue))

        enter(parking.untried, *parking.woken)
        of_many_queues = [group for group in parking.woken if group.turns.spans_queues]
        freed, version = FreedRoom(ledger, self._freed_rows) if parking.woken else None, ledger.version
        while finalists and not ledger.gains:
            waiter = finalists.first(self._shares)
            group = group_of[waiter.key]
            current = parking.is_due(waiter.key) and group.turns and group.turns.first(self._shares) is waiter
            if current and (freed is None or parking.credit(group, freed)):
                yield self._classes[waiter.key][0].gang
            if version != ledger.version:  # Some queue's share has changed, and room may have been taken.
                freed, version = FreedRoom(ledger, self._freed_rows) if parking.woken else None, ledger.version
                for other in of_many_queues:
                    if freed and other in parking.woken:
                        parking.credit(other, freed)  # Cheaper than finding its first, only to put it to sleep.
                enter(*of_many_queues)
            enter(group, parking.untried)
