"""Who leads. Beside a kube-scheduler, Berth reads that one's Lease. With none, its replicas contend for it.

The Kubernetes client's own election does not say until when a leader is sure of its Lease, which the write gate needs.
"""

import asyncio
import math
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from scheduler.kube.client import Api, ApiError
from scheduler.kube.gate import uptime
from scheduler.model.settings import Leader

_POLL_SECONDS, _CALL_SECONDS = 0.5, 2
_RELEASE_SECONDS = 1.0
"""How long a kube-scheduler that stops with Berth is given to release the Lease, which another write would foil."""
_LEASE_SECONDS, _RENEW_SECONDS = 15, 2
"""As kube-scheduler has them."""

_ADDRESS = "berth.dev/leader-address"
_REFUSED_NOTE_SECONDS = 60

Lease = dict[str, Any]


class Leadership:
    """kube-scheduler may release the Lease while the Berth beside it is frozen, or has writes under way. So the address
    that a leader notes there also says that it may still write. The next waits until it is removed, or else until the
    Lease would have run out.
    """

    def __init__(self, api: Api, leader: Leader, changed: Callable[[], None], settled: Callable[[], bool]) -> None:
        """`settled` says that no write of this replica can still land."""
        namespace, _, self._name = leader.lease.rpartition("/")
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace or 'kube-system'}/leases"
        self._api, self._identity, self._changed = api, leader.identity or socket.gethostname(), changed
        self._settled, self._resigned = settled, False
        self._sure_until = self._expires = self._others_until = self._read_at = 0.0
        self._renewal = self._noted = ""
        self._renewed_at = -math.inf
        self.term = 0
        """Counts the times that it has become sure of the Lease. Another may have led between any two."""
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
        return uptime() < self._sure_until

    @property
    def time_for_a_write(self) -> float:
        """Until another could take the Lease, less a second for the way to the API server."""
        return self._expires - uptime() - 1 if self.leading else 0

    def doubt(self) -> None:
        """Until the next renewal."""
        self._sure_until, self._renewed_at = 0, -math.inf

    async def run(self) -> None:
        while True:
            await self._read()
            self._changed()
            await asyncio.sleep(_POLL_SECONDS)

    async def _read(self) -> None:
        asked = uptime()
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                lease = await self._get()
                self.holder, self.address = lease.get("spec", {}).get("holderIdentity") or "", _address_on(lease)
                await self._follow(lease, asked)
            self.problem = ""
        except (ApiError, TimeoutError) as error:
            self.problem = f"cannot read or renew the lease: {str(error) or 'timed out'}"

    async def resign(self) -> None:
        """So that the next need not wait for the Lease to run out. It must, while a write may yet land."""
        self._resigned, self._sure_until = True, 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS + _CALL_SECONDS):
                await self._hand_over()

    async def _hand_over(self) -> None:
        patient_until = uptime() + _RELEASE_SECONDS
        while self._noted and _address_on(lease := await self._get()) == self._noted:
            self.holder = lease["spec"].get("holderIdentity") or ""
            if self._settled() and (not self.holds or uptime() > patient_until):
                await self._note(lease, "")
            await asyncio.sleep(_POLL_SECONDS / 10)

    async def _get(self) -> Lease:
        try:
            return dict(await self._api.get(f"{self._leases}/{self._name}"))
        except ApiError as error:
            if error.status != 404:
                raise
            return {}

    async def _follow(self, lease: Lease, asked: float) -> None:
        spec = lease.get("spec", {})
        renewal, duration = spec.get("renewTime") or "never", spec.get("leaseDurationSeconds", _LEASE_SECONDS)
        if renewal != self._renewal and self._renewal and self.holds:  # On a first reading its age is unknown.
            # It was made at some time after the last reading, which did not show it.
            self._renewed_at = self._read_at
        elif renewal != self._renewal and self.holder and not self.holds:
            self._others_until = uptime() + duration
        self._renewal, self._read_at = renewal, asked
        if self._resigned:
            return
        if not self.holds:
            self.doubt()
            if self._noted and self.address == self._noted and self._settled():
                await self._note(lease, "")
        elif self.address in ("", self._noted) or asked >= self._others_until:
            if asked >= self._note_at and (address := self.own_address(self.holder)) not in ("", self.address):
                self._noted = address
                if not await self._note(lease, address) and not self.address_problem and not self.leading:
                    return  # Or the next leader would not know to wait for this one.
            self._renewed(self._renewed_at, duration)

    async def _note(self, lease: Lease, address: str) -> bool:
        """kube-scheduler keeps a Lease's annotations as it renews it. Berth leads whether or not this is allowed."""
        try:
            await self._api.call("PUT", f"{self._leases}/{self._name}", self._with_address(lease, address))
        except ApiError as error:
            if not error.worth_repeating:
                self._note_at = uptime() + _REFUSED_NOTE_SECONDS
                self.address_problem = f"a standby cannot find this leader, which may not update the Lease: {error}"
            return False
        self.address_problem = ""
        return True

    def _with_address(self, lease: Lease, address: str) -> Lease:
        meta = lease.get("metadata", {"name": self._name})
        return lease | {"metadata": meta | {"annotations": (meta.get("annotations") or {}) | {_ADDRESS: address}}}

    def _renewed(self, when: float, duration: float) -> None:
        lapsed = not self.leading
        # A third short of the lease, as kube-scheduler's own renew deadline is.
        self._sure_until, self._expires = 0 if self._resigned else when + duration * 2 / 3, when + duration
        if lapsed and self.leading:
            self.term += 1


class Election(Leadership):
    """It keeps to client-go's rules, so a kube-scheduler can contend for the same Lease during an upgrade."""

    def __init__(
        self,
        api: Api,
        leader: Leader,
        changed: Callable[[], None],
        settled: Callable[[], bool],
        ready: Callable[[], bool],
    ) -> None:
        """A replica that is not `ready` leaves a free Lease to one that is."""
        super().__init__(api, leader, changed, settled)
        self._ready = ready
        self._identity += f"_{uuid.uuid4()}"
        self._seen: tuple[dict[str, Any], float] = {}, 0.0
        """The Lease's spec, and since when. Other machines' clocks are never read."""
        self._renew_at = 0.0

    async def _follow(self, lease: Lease, asked: float) -> None:
        spec = lease.get("spec", {})
        if spec and spec != self._seen[0]:  # The holder of a Lease that has vanished may not know that yet.
            self._seen = spec, uptime()
        if spec.get("holderIdentity") == self._identity:
            due, change = self._renew_at, {}
        else:
            self.doubt()
            if not self._ready():
                return
            last, since = self._seen
            free = last.get("holderIdentity") in (None, "", self._identity)
            due = 0 if free else since + last.get("leaseDurationSeconds", _LEASE_SECONDS)
            change = {"acquireTime": _now(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        change |= {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": _now()}
        if asked >= due and not self._resigned and await self._write(lease, spec | change):
            self._renewed(asked, _LEASE_SECONDS)
            self._renew_at = asked + _RENEW_SECONDS

    async def _write(self, lease: Lease, spec: dict[str, Any]) -> bool:
        """False if another has written since it was read."""
        method, path = ("PUT", f"{self._leases}/{self._name}") if lease else ("POST", self._leases)
        try:
            await self._api.call(
                method, path, self._with_address(lease, self.own_address(self._identity)) | {"spec": spec}
            )
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def _hand_over(self) -> None:
        while (lease := await self._get()).get("spec", {}).get("holderIdentity") == self._identity:
            if not (self._settled() and await self._write(lease, lease["spec"] | {"holderIdentity": ""})):
                await asyncio.sleep(_POLL_SECONDS / 10)


def _address_on(lease: Lease) -> str:
    return str((lease.get("metadata", {}).get("annotations") or {}).get(_ADDRESS, ""))


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
