"""Work that is out in threads. Each piece has a deadline, and a result that is no longer wanted is dropped."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from scheduler.engine.agenda import Agenda
from scheduler.engine.outbox import Outbox
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Fault, Lane, Work
from scheduler.model.cancellation import Cancellation, Cancelled
from topology.errors import InputError

Result = TypeVar("Result")


class _Order(NamedTuple):
    gang: Gang
    on_result: Callable[[Any], None]


class Workers:
    def __init__(self, agenda: Agenda, outbox: Outbox, time_limit: float) -> None:
        self._agenda, self._outbox, self.time_limit = agenda, outbox, time_limit
        self._orders: dict[Work[Any], _Order] = {}

    def __contains__(self, work: Work[Any]) -> bool:
        return work in self._orders

    def start(
        self, lane: Lane, gang: Gang, compute: Callable[[], Result], on_result: Callable[[Result | Exception], None]
    ) -> Work[Result]:
        """Past the deadline, `on_result` gets Cancelled."""
        work = Work(lane, compute, Cancellation.after(self.time_limit, self._agenda.now))
        self._orders[work] = _Order(gang, on_result)
        self._outbox.add(work)
        return work

    def gangs_in(self, lane: Lane) -> list[Gang]:
        return [order.gang for work, order in self._orders.items() if work.lane is lane]

    def busy_for(self, lane: Lane, namespace: str) -> bool:
        """A namespace has one thread of a lane at a time, so that it cannot keep the others waiting."""
        return any(gang.namespace == namespace for gang in self.gangs_in(lane))

    def cancel(self, lane: Lane, gang: Gang | None = None) -> bool:
        """Of one gang, or of all. True if there was any."""
        found = [work for work, order in self._orders.items() if work.lane is lane and gang in (None, order.gang)]
        for work in found:
            work.cancellation.request()
            del self._orders[work]
        return bool(found)

    def finished(self, work: Work[Result], result: Result | Exception) -> None:
        if order := self._orders.pop(work, None):
            try:
                order.on_result(result)
            except Exception as error:
                self._agenda.fail(order.gang, error)
        elif isinstance(result, Exception) and not isinstance(result, Cancelled | InputError):
            self._outbox.add(Fault(f"a {work.lane} that was called off", result))
