"""Keeps a fault in one step of the pass from stopping the others, and from being lost."""

import math
from collections.abc import Callable
from typing import ParamSpec

from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.actions import Fault
from scheduler.model.retry import Backoff

Arguments = ParamSpec("Arguments")

_REST = Backoff(1.0, 600.0)


class Guards:
    def __init__(self, work_queue: WorkQueue, outbox: Outbox) -> None:
        self._work_queue, self._outbox = work_queue, outbox
        self._resting: dict[str, tuple[int, float]] = {}
        """By step: its faults in a row, and when it is tried again."""

    def once(
        self, name: str, call: Callable[Arguments, object], *given: Arguments.args, **named: Arguments.kwargs
    ) -> bool:
        """For one event, which does not come again. False if it failed."""
        try:
            call(*given, **named)
        except Exception as error:
            self._outbox.add(Fault(name, error))
            return False
        return True

    def step(self, name: str, call: Callable[[], object]) -> None:
        """For what every pass does. After a fault it rests, so that it fills neither the log nor the CPU."""
        faults, until = self._resting.get(name, (0, -math.inf))
        if faults and self._work_queue.now() < until:
            return
        if self.once(name, call):
            self._resting.pop(name, None)
        else:
            self._resting[name] = faults + 1, self._work_queue.now() + _REST.pause(faults)

    def due(self, name: str, wanted: float) -> float:
        return max(wanted, self._resting[name][1]) if name in self._resting else wanted
