"""A dump behind the service. Binds and evictions change only the copy in memory."""

import asyncio
import time
from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.kube.dump import Dump, Raw, Watch, to_model
from scheduler.model.actions import Bind, Nominate, Note, Remove, Report
from scheduler.runtime.service import Service


class Offline:
    offline = leading = True

    def __init__(self, service: Service, dump: Dump, pod_lifetime: float | None = None) -> None:
        self._service, self._dump, self._lifetime = service, dump, pod_lifetime
        # No kube-scheduler stands behind the dump's own pending pods, so only those seen in filter are placed.
        service.core.context.scheduler_names.clear()

    def load(self, watch: Watch | None = None) -> None:
        service = self._service
        for value in to_model(self._dump.objects(service.warn, watch), service.settings, service.warn):
            service.core.apply(value)

    @property
    def age(self) -> float:
        return time.time() - self._dump.taken if self._dump.taken else 0

    async def run(self) -> None:
        """There is nothing to follow."""

    def post(self, action: Nominate | Report | Note) -> None:
        """There is nobody to tell."""

    def nominating(self, uids: Iterable[str]) -> bool:
        return False

    async def bind(self, action: Bind) -> str:
        if self._lifetime:
            asyncio.get_running_loop().call_later(self._lifetime, self._service.remove, action.pod.key)
        if action.pod.uid in self._service.core.cluster.pods:
            decoded = self._service.core.cluster.as_decoded(action.pod.uid)
            self._service.apply(replace(decoded, node=action.node, record=action.record, started=time.time()))
        return ""

    async def remove(self, action: Remove) -> str:
        for pod in action.pods:
            self._service.remove(pod.key)
        return ""

    async def objects(self) -> Iterable[Raw]:
        return self._dump.objects(lambda warning: None)
