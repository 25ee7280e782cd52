"""The one gate for writes. It is open while this replica is sure of its Lease, and its watches have caught up.

It is asked in the HTTP client, as a request's bytes go out, so no queue, retry, login or wait for a connection lies
between the check and the write. Each write also tells the API server to give up on it before the Lease can pass on.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection

from scheduler.kube.errors import Withheld
from scheduler.model.retry import LONGEST_WRITE

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    """Unlike time.monotonic, it runs on while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


class Gate:
    def __init__(self, time_for_a_write: Callable[[], float] = lambda: math.inf) -> None:
        """`time_for_a_write` is how long the Lease cannot pass on, and 0 unless this replica is sure of it."""
        self._time_for_a_write = time_for_a_write
        self.behind: set[str] = set()
        """The watches that have yet to catch up."""
        self._calls, self._doubted_until = 0, 0.0
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def is_open(self) -> bool:
        return not self.behind and self._time_for_a_write() > 0

    @property
    def write_seconds(self) -> float:
        return min(self._time_for_a_write(), LONGEST_WRITE)

    def call_began(self) -> None:
        self._calls += 1
        self._idle.clear()

    def call_ended(self, in_doubt: bool) -> None:
        self._calls -= 1
        if in_doubt:
            self._doubted_until = uptime() + LONGEST_WRITE
        if not self._calls:
            self._idle.set()

    @property
    def settled(self) -> bool:
        """No write that has passed can still land."""
        return not self._calls and uptime() >= self._doubted_until

    async def drained(self) -> None:
        """Once it is shut. No action then spans the time in which it was, and a list shows all that were answered."""
        while self._calls:
            await self._idle.wait()


gate_of_call: ContextVar[Gate | None] = ContextVar("gate", default=None)


class GatedRequest(aiohttp.ClientRequest):
    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        """aiohttp calls this once it has a connection, and again for each of its own retries."""
        if gate := gate_of_call.get():
            if not gate.is_open:
                raise Withheld
            self.url = self.url.extend_query(timeout=f"{max(int(gate.write_seconds), 1)}s")
        return await super().send(conn)

    async def write_bytes(self, writer: AbstractStreamWriter, conn: Connection, *rest: Any, **named: Any) -> None:
        """A request with a body leaves from a task of its own, a turn of the loop later. Its headers wait for it."""
        if (gate := gate_of_call.get()) and not gate.is_open and conn.protocol is not None:
            return conn.protocol.set_exception(Withheld())
        return await super().write_bytes(writer, conn, *rest, **named)
