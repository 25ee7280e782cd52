"""The waiting line.

Gangs that ask for the same on the same footing form an equivalence class, of which only the oldest is tried. A class
that could not start is parked with its shortfall, and costs next to nothing until that may be covered.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.placement.ledger import Ledger
from scheduler.queues.order import Standing, Turn, equivalence_class, standing, turn
from scheduler.queues.quotas import Quotas
from scheduler.queues.shortfalls import ANY_ROOM, FreedRoom, Shortfall, Shortfalls


class _Entry(NamedTuple):
    standing: Standing
    key: Hashable
    gang: Gang
    demands: list[Demand]


class Line:
    def __init__(self, ledger: Ledger, quotas: Quotas) -> None:
        self._ledger, self._quotas = ledger, quotas
        self._entries: dict[Gang, _Entry] = {}
        self._classes: dict[Hashable, list[_Entry]] = {}
        self._shortfalls = Shortfalls()
        self._untried: set[Hashable] = set()
        self._repelled: set[Gang] = set()
        self._freed_rows: set[int] = set()
        """Since every class was last tried."""

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._entries)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._entries

    def heads(self) -> list[Gang]:
        """The oldest of each class, by standing."""
        return [entry.gang for entry in sorted(entries[0] for entries in self._classes.values())]

    def class_of(self, gang: Gang) -> Hashable:
        return self._entries[gang].key

    def is_untried(self, gang: Gang) -> bool:
        return gang in self._entries and self._entries[gang].key in self._untried

    @property
    def due(self) -> bool:
        gains = self._ledger.gains
        return bool(self._untried or (self._classes and gains) or (gains.pods and self._shortfalls.watching_pods))

    def enter(self, gang: Gang) -> None:
        demand, old = gang.minimal_demand, self._entries.get(gang)
        key = equivalence_class(gang.id, demand, gang in self._repelled or bool(self._ledger.holds.of(gang.id)))
        if old and old.demands is gang.demands and old.key == key:
            return
        self._leave_class(gang)
        entry = self._entries[gang] = _Entry(standing(gang.id, demand), key, gang, gang.demands)
        insort(self._classes.setdefault(key, []), entry)
        if self._classes[key][0] is entry:
            self._try_again(key)

    def leave(self, gang: Gang) -> None:
        self._repelled.discard(gang)
        self._leave_class(gang)

    def _leave_class(self, gang: Gang) -> None:
        entry = self._entries.pop(gang, None)
        if entry is None:
            return
        entries = self._classes[entry.key]
        place = bisect_left(entries, entry.standing, key=lambda other: other.standing)
        del entries[place]
        if not entries:
            del self._classes[entry.key]
            self._untried.discard(entry.key)
            self._shortfalls.forget(entry.key)
        elif place == 0:
            self._try_again(entry.key)

    def park(self, gang: Gang, shortfall: Shortfall) -> None:
        key = self._entries[gang].key
        self._untried.discard(key)
        self._shortfalls.note(key, shortfall, gang.minimal_demand.queue)

    def park_for_room(self, gang: Gang) -> None:
        """It has the slots by count, and still no placement.

        A class does not look at labels. So one that another pod's anti-affinity selects leaves it, to hold nobody up.
        """
        request = gang.minimal_demand.request
        if repelled := self._ledger.view().repels(request):
            self._repelled.add(gang)
            self.enter(gang)
        self.park(gang, ANY_ROOM._replace(watches_pods=repelled or request.has_rules))

    def unpark(self, gang: Gang) -> None:
        if gang in self._entries:
            self._try_again(self._entries[gang].key)

    def _try_again(self, key: Hashable) -> None:
        self._shortfalls.forget(key)
        self._untried.add(key)

    def in_turn(self) -> Iterator[Gang]:
        """Each gang that may be able to start. The caller parks it or takes it out of line, or else stops."""
        while self.due:
            self._take_gains()
            yield from self._until_more_is_freed()

    def _take_gains(self) -> None:
        gains = self._ledger.take_gains()
        self._freed_rows = self._freed_rows | gains.rows if self._untried else gains.rows
        for key in self._classes if gains.everything else self._shortfalls.watching(gains.queues):
            self._try_again(key)
        for key in list(self._shortfalls.watching_pods) if gains.pods else ():
            self._try_again(key)
        if gains.rows and len(self._untried) < len(self._classes):
            self._untried.update(self._shortfalls.covered_by(FreedRoom(self._ledger, gains.rows)))

    def _until_more_is_freed(self) -> Iterator[Gang]:
        by_queue: dict[str, list[_Entry]] = {}
        for key in self._untried:
            head = self._classes[key][0]
            heapq.heappush(by_queue.setdefault(head.demands[0].queue, []), head)
        capacity = self._ledger.capacity() if len(by_queue) > 1 else None
        turns: list[tuple[Turn | None, str]] = []

        def line_up(queue: str) -> None:
            # Only the queue that has just had its turn can have changed its share.
            if by_queue[queue]:
                gang = by_queue[queue][0].gang
                heapq.heappush(turns, (capacity and turn(gang.id, gang.minimal_demand, self._quotas, capacity), queue))

        for queue in by_queue:
            line_up(queue)
        freed, version = None, None
        while turns and not self._ledger.gains:
            queue = heapq.heappop(turns)[1]
            entry = heapq.heappop(by_queue[queue])
            if entry.key in self._shortfalls and version != self._ledger.version:
                freed, version = FreedRoom(self._ledger, self._freed_rows), self._ledger.version
            if freed and entry.key in self._shortfalls and not self._shortfalls.credit(entry.key, freed):
                self._untried.discard(entry.key)  # Those ahead of it have taken what came free.
            else:
                yield entry.gang
            if entry.key in self._untried:
                heapq.heappush(by_queue[queue], self._classes[entry.key][0])
            line_up(queue)
