"""Runs queries in threads, each with a deadline, and stops one whose caller has gone."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from scheduler.model.cancellation import Cancellation, Cancelled
from scheduler.model.settings import Settings
from scheduler.queries.facts import Facts
from scheduler.queries.sight import Sight
from topology.errors import InputError

Result = TypeVar("Result")

_TURN_SECONDS = 0.25
_SHARE_OF_ONE_TEAM = 0.25


class Busy(Exception):
    """Too many queries at once."""


class Questions:
    """They take turns, since more threads would only share the GIL and take it from the verbs. A slow one runs on
    beside the others."""

    def __init__(self, settings: Settings, facts: Callable[[], Awaitable[Facts]]) -> None:
        self._most, self._time_limit, self._facts = settings.max_concurrent_queries, settings.timing.search, facts
        self._threads, self._turn = ThreadPoolExecutor(self._most, "query"), asyncio.Lock()
        self._under_way = 0
        self._teams = WeakValueDictionary[Sight, asyncio.Semaphore]()

    async def ask(self, question: Callable[[Facts], Result], sight: Sight) -> Result:
        """Past its share, a team's questions wait for its own earlier ones, so that it cannot shut others out."""
        if sight.namespaces is None:
            return await self._ask(question)
        async with self._teams.setdefault(sight, asyncio.Semaphore(math.ceil(self._most * _SHARE_OF_ONE_TEAM))):
            return await self._ask(question)

    async def _ask(self, question: Callable[[Facts], Result]) -> Result:
        if self._under_way >= self._most:
            raise Busy(f"{self._under_way} queries are already under way; try again shortly")
        cancellation = Cancellation.after(self._time_limit, time.monotonic)
        self._under_way += 1
        try:
            async with self._turn:
                work = partial(question, await self._facts())
                answer = asyncio.get_running_loop().run_in_executor(self._threads, cancellation.run, work)
                try:
                    await asyncio.wait([answer], timeout=_TURN_SECONDS)
                except asyncio.CancelledError:
                    answer.cancel()
                    raise
            return await answer
        except Cancelled:
            limit = f"{self._time_limit:g} s (the setting timing.search)"
            raise InputError(f"no answer was found in {limit}; ask about fewer roles or pods") from None
        finally:
            cancellation.request()
            self._under_way -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
