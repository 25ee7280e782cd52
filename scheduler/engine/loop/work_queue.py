"""Which gangs need another look, now or later, and the timers of all the engine's parts."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from scheduler.gangs.gang import Gang
from scheduler.model.actions import Fault


@dataclass(frozen=True, eq=False)
class Chore:
    """What timers, work and evictions are for, where that is no gang."""

    full_name: str
    namespace: str = ""


Requester = Gang | Chore


class WorkQueue:
    def __init__(self, clock: Callable[[], float], report: Callable[[Fault], None]) -> None:
        self.now, self._report = clock, report
        self._changed: OrderedDict[Gang, Exception | None] = OrderedDict()
        self._timers: list[tuple[float, int, Requester, Callable[[], None] | None]] = []
        self._wake_at: dict[Requester, float] = {}
        self._serial = count()

    def __bool__(self) -> bool:
        return bool(self._changed)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._changed

    def add(self, *gangs: Gang) -> None:
        for gang in gangs:
            self._changed.setdefault(gang)

    def fail(self, requester: Requester, error: Exception) -> None:
        """Berth itself went wrong. A gang will be set aside, so that it stops no other."""
        if isinstance(requester, Chore):
            return self._report(Fault(requester.full_name, error))
        earlier = self._changed.get(requester)
        self._changed[requester] = ExceptionGroup("several faults", [earlier, error]) if earlier else error

    def peek(self) -> tuple[Gang, Exception | None]:
        return next(iter(self._changed.items()))

    def pop(self) -> tuple[Gang, Exception | None]:
        return self._changed.popitem(last=False)

    def wake(self, gang: Gang, when: float) -> None:
        """Looks at the gang again no later than this. Each look must ask for the next."""
        if when < self._wake_at.get(gang, math.inf):
            self._wake_at[gang] = when
            heapq.heappush(self._timers, (when, next(self._serial), gang, None))

    def call_at(self, when: float, requester: Requester, callback: Callable[[], None]) -> None:
        """The callback must check that it is still wanted."""
        heapq.heappush(self._timers, (when, next(self._serial), requester, callback))

    def fire_timers(self) -> None:
        now = self.now()
        while self._timers and self._timers[0][0] <= now:
            when, _, requester, callback = heapq.heappop(self._timers)
            if callback:
                try:
                    callback()
                except Exception as error:
                    self.fail(requester, error)
            elif isinstance(requester, Gang) and self._wake_at.get(requester) == when:
                del self._wake_at[requester]
                self.add(requester)

    @property
    def next_due(self) -> float:
        if self._changed:
            return -math.inf
        return self._timers[0][0] if self._timers else math.inf
