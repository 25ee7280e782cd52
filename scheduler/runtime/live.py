"""A real cluster behind the service."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from scheduler.kube.client import Api
from scheduler.kube.dump import Raw
from scheduler.kube.kinds import NODES, PODS, WATCHED
from scheduler.kube.lease import Election, Leadership
from scheduler.kube.permitted import list_permitted
from scheduler.kube.record_key import record_key
from scheduler.kube.reviews import Reviews
from scheduler.kube.suspension import flip
from scheduler.kube.watch import Follower, list_everything
from scheduler.kube.writer import Writer
from scheduler.model.actions import Bind, Flip, Notice, Refusal, Remove
from scheduler.model.signing import Signer
from scheduler.runtime.callers import Caller, Callers
from scheduler.runtime.peers import Peers
from scheduler.runtime.saving import Saving
from scheduler.runtime.service import Service

_LAST_SAVE_SECONDS = 5
_RECORD_KEY = "record key"


class Live:
    offline = False

    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api, settings = service, api, service.settings
        elected = settings.leader.lease and not service.read_only
        self._leadership: Leadership | None = None
        if elected and settings.leader.elect:
            self._leadership = Election(api, settings.leader, self._lease_read, lambda: not service.problems)
        elif elected:
            self._leadership = Leadership(api, settings.leader, self._lease_read)
        self.peers = Peers(self._leadership, api.host, settings.timing.search) if self._leadership else None
        self._reviews, security = Reviews(api), settings.security
        self.callers = (
            Callers(self._reviews, service.namespaces, security.review_interval) if security.kubernetes_tokens else None
        )
        self._writer = Writer(api, service.clear_to_send)
        self._followers = {kind: Follower(api, kind, settings, service, not service.read_only) for kind in WATCHED}
        self._saving = Saving(service, api) if settings.usage.config_map else None
        service.problems |= {kind.resource: "listing" for kind in WATCHED}

    @property
    def age(self) -> float:
        return time.time() - min(self._followers[kind].heard for kind in (NODES, PODS))

    @property
    def leading(self) -> bool:
        return self._leadership is None or self._leadership.leading

    def _lease_read(self) -> None:
        if self._leadership and self._leadership.problem:
            self._service.warn(self._leadership.problem)
        if self._leadership:
            self._service.trouble("address", self._leadership.address_problem)
        if self._saving:
            self._saving.leadership_read()
        self._service.refresh()

    async def _take_up_record_key(self) -> None:
        """Before anything is read, since each record is checked as it comes."""
        service = self._service
        waiting, refused = partial(service.status, _RECORD_KEY), partial(service.trouble, _RECORD_KEY)
        service.engine.signer = Signer(
            await record_key(self._api, service.settings.record_key_secret, waiting, refused)
        )
        if self.peers:
            self.peers.signer = service.engine.signer
        service.status(_RECORD_KEY, "")

    async def run(self) -> None:
        if not self._service.read_only:
            await self._take_up_record_key()
        parts = filter(None, (self._writer, *self._followers.values(), self._leadership, self._saving))
        await asyncio.gather(*(part.run() for part in parts))

    async def stop(self) -> None:
        if self._saving:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._saving.sync(), _LAST_SAVE_SECONDS)
        if self._leadership:
            await self._leadership.resign()
        if self.peers:
            await self.peers.close()

    def post(self, action: Notice) -> None:
        self._writer.post(action)

    def nominating(self, uids: Iterable[str]) -> bool:
        return self._writer.nominating(uids)

    async def bind(self, action: Bind) -> Refusal | None:
        return await self._writer.bind(action)

    async def remove(self, action: Remove) -> Refusal | None:
        return await self._writer.remove(action)

    async def flip(self, action: Flip) -> Refusal | None:
        refusal, job = await flip(self._api, action), action.job
        if refusal and refusal.denied and action.step.suspends:
            self._service.warn(
                f"{job.kind} {job.full_name} cannot be suspended, so its pods are evicted, which may fail it: "
                f"{refusal.message}"
            )
        return refusal

    async def objects(self, caller: Caller) -> Iterable[Raw]:
        """Whole objects are given out, so the right to list pods stands for no other kind."""
        if caller.user is None:
            return await list_everything(self._api, self._service.warn)
        may_list = partial(self._reviews.may_list, caller.user)
        return await list_permitted(self._api, sorted(caller.sight.namespaces or ()), self._service.warn, may_list)
