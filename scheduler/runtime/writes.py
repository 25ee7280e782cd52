"""Binds, evictions and suspensions on their way to the API server."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from scheduler.model.actions import Bind, SetSuspended, Write

_AT_ONCE = 64
"""etcd commits together the writes that come together. More than this gained nothing."""
_STOPS_AT_ONCE = 16
"""Evictions under one budget conflict with each other."""


class Writes:
    """Namespaces take turns, so that the thousands of binds of one gang keep no other tenant waiting."""

    def __init__(self, send: Callable[[Write], Awaitable[None]]) -> None:
        self._send = send
        self._waiting: dict[str, deque[Write]] = {}
        self._senders: set[asyncio.Task[None] | None] = set()
        self._stops = asyncio.Semaphore(_STOPS_AT_ONCE)

    def put(self, action: Write) -> None:
        subject = action.job if isinstance(action, SetSuspended) else action.pod
        self._waiting.setdefault(subject.namespace, deque()).append(action)
        if len(self._senders) < _AT_ONCE:
            self._senders.add(asyncio.create_task(self._send_all()))

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                namespace = next(iter(self._waiting))
                actions = self._waiting.pop(namespace)
                action = actions.popleft()
                if actions:
                    self._waiting[namespace] = actions
                async with nullcontext() if isinstance(action, Bind) else self._stops:
                    await self._send(action)
                await asyncio.sleep(0)  # A write that is withheld, or made in memory, does not wait by itself.
        finally:
            self._senders.discard(asyncio.current_task())

    async def finish(self, timeout: float) -> None:
        if senders := [sender for sender in self._senders if sender]:
            await asyncio.wait(senders, timeout=timeout)
