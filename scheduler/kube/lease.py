"""Who leads. Beside a kube-scheduler, Berth reads that one's Lease. With none, its replicas contend for it."""

import asyncio
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from scheduler.kube.client import Api, ApiError
from scheduler.model.settings import Leader

_POLL_SECONDS, _CALL_SECONDS = 0.5, 2
_SETTLE_SECONDS = 1.0
"""After taking over, the watch gets this long to show the former leader's last binds."""
_LEASE_SECONDS, _RENEW_SECONDS = 15, 2
"""As kube-scheduler has them."""

_ADDRESS = "berth.dev/leader-address"
_REFUSED_NOTE_SECONDS = 60

Lease = dict[str, Any]


class Leadership:
    def __init__(self, api: Api, leader: Leader, changed: Callable[[], None]) -> None:
        namespace, _, self._name = leader.lease.rpartition("/")
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace or 'kube-system'}/leases"
        self._api, self._identity, self._changed = api, leader.identity or socket.gethostname(), changed
        self._since = self._until = 0.0
        self._renewal = ""
        self.problem = self.address_problem = ""
        self.holder = self.address = ""
        """As last read: who holds the Lease, and what is noted on it of where the leader answers questions."""
        self.own_address: Callable[[str], str] = lambda holder: ""
        """What to note, as that holder."""
        self._note_at = 0.0

    @property
    def holds(self) -> bool:
        # kube-scheduler calls itself HOSTNAME_UUID.
        return self._identity in (self.holder, self.holder.rpartition("_")[0])

    @property
    def leading(self) -> bool:
        """By this process's own clock, so it ends on time even when the API server is out of reach."""
        return self._since <= monotonic() < self._until

    async def run(self) -> None:
        while True:
            asked = monotonic()
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    lease = await self._get()
                    self.holder, self.address = lease.get("spec", {}).get("holderIdentity") or "", _address_on(lease)
                    await self._follow(lease, asked)
                self.problem = ""
            except (ApiError, TimeoutError) as error:
                self.problem = f"cannot read or renew the lease: {str(error) or 'timed out'}"
            self._changed()
            await asyncio.sleep(_POLL_SECONDS)

    async def resign(self) -> None:
        """kube-scheduler gives up its own."""

    async def _get(self) -> Lease:
        try:
            return dict(await self._api.get(f"{self._leases}/{self._name}"))
        except ApiError as error:
            if error.status != 404:
                raise
            return {}

    async def _follow(self, lease: Lease, asked: float) -> None:
        spec = lease.get("spec", {})
        renewal = spec.get("renewTime", "")
        if not self.holds:
            self._until = 0
        elif renewal != self._renewal and self._renewal:  # On a first reading its age is unknown.
            self._renewed(asked, spec.get("leaseDurationSeconds", _LEASE_SECONDS))
        self._renewal = renewal or "never"
        if self.holds and asked >= self._note_at and self.own_address(self.holder) not in ("", self.address):
            await self._note_address(lease)

    async def _note_address(self, lease: Lease) -> None:
        """kube-scheduler keeps a Lease's annotations as it renews it. Berth leads whether or not this is allowed."""
        try:
            await self._api.call("PUT", f"{self._leases}/{self._name}", self._with_address(lease, self.holder))
            self.address_problem = ""
        except ApiError as error:
            if not (error.transient or error.status == 409):
                self._note_at = monotonic() + _REFUSED_NOTE_SECONDS
                self.address_problem = f"a standby cannot find this leader, which may not update the Lease: {error}"

    def _with_address(self, lease: Lease, holder: str) -> Lease:
        meta = lease.get("metadata", {"name": self._name})
        notes = (meta.get("annotations") or {}) | {_ADDRESS: self.own_address(holder)}
        return lease | {"metadata": meta | {"annotations": notes}}

    def _renewed(self, when: float, duration: float) -> None:
        if when >= self._until:
            self._since = when + _SETTLE_SECONDS
        # A third short of the lease, as kube-scheduler's own renew deadline is.
        self._until = when + duration * 2 / 3


class Election(Leadership):
    """It keeps to client-go's rules, so a kube-scheduler can contend for the same Lease during an upgrade."""

    def __init__(self, api: Api, leader: Leader, changed: Callable[[], None], ready: Callable[[], bool]) -> None:
        """A replica that is not `ready` leaves a free Lease to one that is."""
        super().__init__(api, leader, changed)
        self._ready = ready
        self._identity += f"_{uuid.uuid4()}"
        self._seen: tuple[object, float] = None, 0.0
        """The Lease's spec, and since when. Other machines' clocks are never read."""
        self._renew_at, self._resigned = 0.0, False

    async def _follow(self, lease: Lease, asked: float) -> None:
        spec = lease.get("spec", {})
        if spec != self._seen[0]:
            self._seen = spec, monotonic()
        if (holder := spec.get("holderIdentity")) == self._identity:
            due, change = self._renew_at, {}
        else:
            self._until = 0
            if not self._ready():
                return
            due = self._seen[1] + spec.get("leaseDurationSeconds", _LEASE_SECONDS) if holder else 0
            change = {"acquireTime": _now(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        change |= {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": _now()}
        if asked >= due and not self._resigned and await self._write(lease, spec | change):
            self._renewed(asked, _LEASE_SECONDS)
            self._renew_at = asked + _RENEW_SECONDS

    async def _write(self, lease: Lease, spec: dict[str, Any]) -> bool:
        """False if another has written since it was read."""
        method, path = ("PUT", f"{self._leases}/{self._name}") if lease else ("POST", self._leases)
        try:
            await self._api.call(method, path, self._with_address(lease, self._identity) | {"spec": spec})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def resign(self) -> None:
        """So that the next need not wait for the Lease to run out."""
        self._resigned, self._until = True, 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_CALL_SECONDS):
                while (lease := await self._get()).get("spec", {}).get("holderIdentity") == self._identity:
                    await self._write(lease, lease["spec"] | {"holderIdentity": ""})


def _address_on(lease: Lease) -> str:
    return str((lease.get("metadata", {}).get("annotations") or {}).get(_ADDRESS, ""))


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
