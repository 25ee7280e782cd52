"""Which gangs need another look, now or later."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import count

from scheduler.gangs.gang import Gang


class Agenda:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = clock
        self._changed: OrderedDict[Gang, Exception | None] = OrderedDict()
        self._timers: list[tuple[float, int, Gang, Callable[[], None] | None]] = []
        self._wake_at: dict[Gang, float] = {}
        self._serial = count()

    def __bool__(self) -> bool:
        return bool(self._changed)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._changed

    def touch(self, *gangs: Gang) -> None:
        for gang in gangs:
            self._changed.setdefault(gang)

    def fail(self, gang: Gang, error: Exception) -> None:
        """Berth itself went wrong on this gang, which will be set aside so that it stops no other."""
        earlier = self._changed.get(gang)
        self._changed[gang] = ExceptionGroup("several faults", [earlier, error]) if earlier else error

    def peek(self) -> tuple[Gang, Exception | None]:
        return next(iter(self._changed.items()))

    def pop(self) -> tuple[Gang, Exception | None]:
        return self._changed.popitem(last=False)

    def wake(self, gang: Gang, when: float) -> None:
        """Looks at the gang again no later than this. Each look must ask for the next."""
        if when < self._wake_at.get(gang, math.inf):
            self._wake_at[gang] = when
            heapq.heappush(self._timers, (when, next(self._serial), gang, None))

    def call_at(self, when: float, gang: Gang, callback: Callable[[], None]) -> None:
        """The callback must check that it is still wanted."""
        heapq.heappush(self._timers, (when, next(self._serial), gang, callback))

    def fire_timers(self) -> None:
        now = self.now()
        while self._timers and self._timers[0][0] <= now:
            when, _, gang, callback = heapq.heappop(self._timers)
            if callback:
                try:
                    callback()
                except Exception as error:
                    self.fail(gang, error)
            elif self._wake_at.get(gang) == when:
                del self._wake_at[gang]
                self.touch(gang)

    @property
    def next_due(self) -> float:
        if self._changed:
            return -math.inf
        return self._timers[0][0] if self._timers else math.inf
