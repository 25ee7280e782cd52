"""Work that is out in threads. Each piece has a deadline, and a result that is no longer wanted is dropped."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import Requester, WorkQueue
from scheduler.model.actions import Fault, Lane, Work
from scheduler.model.cancellation import Cancellation, Cancelled
from topology.errors import InputError

Result = TypeVar("Result")


class _Task(NamedTuple):
    requester: Requester
    on_result: Callable[[Any], None]


class Workers:
    def __init__(self, work_queue: WorkQueue, outbox: Outbox, time_limit: float) -> None:
        self._work_queue, self._outbox, self.time_limit = work_queue, outbox, time_limit
        self._tasks: dict[Work[Any], _Task] = {}

    def __contains__(self, work: Work[Any]) -> bool:
        return work in self._tasks

    def start(
        self,
        lane: Lane,
        requester: Requester,
        compute: Callable[[], Result],
        on_result: Callable[[Result | Exception], None],
    ) -> Work[Result]:
        """Past the deadline, `on_result` gets Cancelled."""
        work = Work(lane, compute, Cancellation.after(self.time_limit, self._work_queue.now))
        self._tasks[work] = _Task(requester, on_result)
        self._outbox.add(work)
        return work

    def requesters_in(self, lane: Lane) -> list[Requester]:
        return [task.requester for work, task in self._tasks.items() if work.lane is lane]

    def busy_for(self, lane: Lane, namespace: str) -> bool:
        """A namespace has one thread of a lane at a time, so that it cannot keep the others waiting."""
        return any(requester.namespace == namespace for requester in self.requesters_in(lane))

    def cancel(self, lane: Lane, requester: Requester | None = None) -> bool:
        """Of one requester, or of all. True if there was any."""
        found = [
            work for work, task in self._tasks.items() if work.lane is lane and requester in (None, task.requester)
        ]
        for work in found:
            work.cancellation.request()
            del self._tasks[work]
        return bool(found)

    def finished(self, work: Work[Result], result: Result | Exception) -> None:
        if task := self._tasks.pop(work, None):
            try:
                task.on_result(result)
            except Exception as error:
                self._work_queue.fail(task.requester, error)
        elif isinstance(result, Exception) and not isinstance(result, Cancelled | InputError):
            self._outbox.add(Fault(f"a {work.lane} that was called off", result))
