"""Stops work in a thread once its deadline has passed or its caller has gone.

A thread cannot be killed, so every loop whose length grows with the cluster or the request calls `checkpoint`.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


class Cancelled(Exception):
    """Nobody wants the result any more."""


class Cancellation:
    def __init__(self, overdue: Callable[[], bool] = lambda: False) -> None:
        self._requested, self._overdue = False, overdue

    @classmethod
    def after(cls, seconds: float, clock: Callable[[], float]) -> "Cancellation":
        """Counted from its first checkpoint, when the work begins, so that a wait for a thread costs it nothing."""
        deadline = cache(lambda: clock() + seconds)
        return cls(lambda: clock() > deadline())

    def request(self) -> None:
        self._requested = True

    @property
    def requested(self) -> bool:
        return self._requested or self._overdue()

    def run(self, work: Callable[[], Result]) -> Result:
        """Runs the work in this thread. Once it is requested or overdue, the next checkpoint raises Cancelled."""
        outer = _current.set(self)
        try:
            checkpoint()
            return work()
        finally:
            _current.reset(outer)


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def checkpoint() -> None:
    if (cancellation := _current.get()) and cancellation.requested:
        raise Cancelled
