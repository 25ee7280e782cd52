"""A queue of writes in which a newer one to an object replaces one not yet sent, and two never overlap."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from scheduler.kube.client import ApiError
from scheduler.kube.errors import Withheld

log = logging.getLogger("berth")
Item = TypeVar("Item")


class Latest(Generic[Item]):
    """Namespaces take turns, so that one with thousands of waiting pods delays nobody else's writes."""

    def __init__(self, send: Callable[[Item], Awaitable[None]]) -> None:
        self._send = send
        self._waiting: dict[str, Item] = {}
        self._busy: set[str] = set()
        self._lines: dict[str, deque[str]] = {}
        """The keys that are ready to be sent, by namespace in the order of their turns."""
        self._ready = asyncio.Semaphore(0)

    def put(self, namespace: str, key: str, item: Item) -> None:
        if key not in self._waiting and key not in self._busy:
            self._enter(namespace, key)
        self._waiting[key] = item

    def _enter(self, namespace: str, key: str) -> None:
        self._lines.setdefault(namespace, deque()).append(key)
        self._ready.release()

    async def _next(self) -> tuple[str, str]:
        await self._ready.acquire()
        namespace = next(iter(self._lines))
        line = self._lines.pop(namespace)
        key = line.popleft()
        if line:
            self._lines[namespace] = line
        return namespace, key

    def has_any(self, keys: Iterable[str]) -> bool:
        return any(key in self._waiting or key in self._busy for key in keys)

    async def work(self) -> None:
        while True:
            namespace, key = await self._next()
            self._busy.add(key)
            try:
                await self._send(self._waiting.pop(key))
            except Withheld:
                pass  # The engine asks again once it decides.
            except ApiError as error:
                if error.status not in (404, 409, 422):  # The pod has gone, or has been bound meanwhile.
                    log.warning("write failed", extra={"fields": {"error": str(error)}})
            except Exception:
                log.exception("a write failed")
            self._busy.discard(key)
            if key in self._waiting:
                self._enter(namespace, key)
