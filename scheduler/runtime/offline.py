"""A dump behind the service. Binds and evictions change only the copy in memory."""

import asyncio
import time
from collections.abc import Iterable

from scheduler.kube.dump import Dump, Raw
from scheduler.model.actions import Bind, Notice, Refusal, Removal, Remove, SetSuspended
from scheduler.runtime.callers import Caller
from scheduler.runtime.service import Service


class Offline:
    offline = leading = may_write = True
    peers = callers = None

    def __init__(self, service: Service, dump: Dump, pod_lifetime: float | None = None) -> None:
        self._service, self._dump, self._lifetime = service, dump, pod_lifetime

    @property
    def age(self) -> float:
        return time.time() - self._dump.taken if self._dump.taken else 0

    async def run(self) -> None:
        """There is nothing to follow."""

    async def stop(self) -> None:
        """There is nothing to save."""

    def post(self, action: Notice) -> None:
        """There is nobody to tell."""

    def nominating(self, uids: Iterable[str]) -> bool:
        return False

    async def bind(self, action: Bind) -> Refusal | None:
        if self._lifetime:
            asyncio.get_running_loop().call_later(self._lifetime, self._service.remove, action.pod.key)
        return None

    async def remove(self, action: Remove) -> Refusal | None:
        if action.how is not Removal.DRY_EVICTION:
            asyncio.get_running_loop().call_soon(self._service.remove, action.pod.key)
        return None

    async def write(self, action: SetSuspended) -> Refusal | None:
        return Refusal("no controller stands behind a dump", denied=True)

    async def objects(self, caller: Caller) -> Iterable[Raw]:
        return self._dump.objects(lambda warning: None)
