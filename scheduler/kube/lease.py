"""Berth acts only beside the leading kube-scheduler, so it reads that one's Lease instead of holding its own."""

import asyncio
import socket
from collections.abc import Callable
from time import monotonic

from scheduler.kube.client import Api, ApiError
from scheduler.model.settings import Leader

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 1.0
"""After taking over, the watch gets this long to show the former leader's last binds."""


class Leadership:
    def __init__(self, api: Api, leader: Leader, changed: Callable[[], None]) -> None:
        namespace, _, name = leader.lease.rpartition("/")
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace or 'kube-system'}/leases/{name}"
        self._api, self._identity, self._changed = api, leader.identity or socket.gethostname(), changed
        self._since = self._until = 0.0
        self._renewal = ""
        self.problem = ""

    @property
    def leading(self) -> bool:
        """By this process's own clock, so it ends on time even when the API server is out of reach."""
        return self._since <= monotonic() < self._until

    async def run(self) -> None:
        while True:
            asked = monotonic()
            try:
                async with asyncio.timeout(2):
                    spec = (await self._api.get(self._path)).get("spec", {})
                self.problem = ""
                self._read(spec, asked)
            except (ApiError, TimeoutError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    self._read({}, asked)  # kube-scheduler has yet to create it.
                else:
                    self.problem = f"cannot read the lease: {error}"
            self._changed()
            await asyncio.sleep(_POLL_SECONDS)

    def _read(self, spec: dict[str, str], asked: float) -> None:
        holder, renewal = spec.get("holderIdentity") or "", spec.get("renewTime", "")
        # kube-scheduler calls itself HOSTNAME_UUID.
        if self._identity not in (holder, holder.rpartition("_")[0]):
            self._until = 0
        elif renewal != self._renewal and self._renewal:  # On a first reading its age is unknown.
            if asked >= self._until:
                self._since = asked + _SETTLE_SECONDS
            # A third short of the lease, as kube-scheduler's own renew deadline is.
            self._until = asked + float(spec.get("leaseDurationSeconds", 15)) * 2 / 3
        self._renewal = renewal or "never"
