"""A real cluster behind the service."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from scheduler.kube.client import Api
from scheduler.kube.dump import Raw
from scheduler.kube.follower import Follower, Rewound
from scheduler.kube.gate import Gate
from scheduler.kube.kinds import NODES, PODS, WATCHED, Kind
from scheduler.kube.lease import Election, Leadership
from scheduler.kube.permitted import list_permitted
from scheduler.kube.record_key import record_key
from scheduler.kube.reviews import Reviews
from scheduler.kube.suspension import write
from scheduler.kube.version import follow_version
from scheduler.kube.watch import WATCH_SECONDS, list_everything
from scheduler.kube.writer import Writer
from scheduler.model.actions import Bind, Notice, Refusal, Remove, SetSuspended
from scheduler.model.signing import Signer
from scheduler.runtime.callers import Caller, Callers
from scheduler.runtime.peers import Peers
from scheduler.runtime.saving import Saving
from scheduler.runtime.service import Service

log = logging.getLogger("berth")

_LAST_SAVE_SECONDS = 5
_RECORD_KEY = "record key"

_RENEWAL_SECONDS = 5


class Live:
    offline = False

    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api, settings = service, api, service.settings
        elected = settings.leader.lease and not service.read_only
        self._leadership: Leadership | None = None
        self._gate, self._term = Gate(self._time_for_a_write), 0
        """With the term for which the watches were last told to catch up."""
        self._gated = api.through(self._gate)
        following = api, settings.leader, self._lease_read, lambda: self._gate.settled
        if elected and settings.leader.elect:
            self._leadership = Election(*following, lambda: not service.problems)
        elif elected:
            self._leadership = Leadership(*following)
        self.peers = Peers(self._leadership, api.host, settings.timing.search) if self._leadership else None
        self._reviews, security = Reviews(api), settings.security
        self.callers = (
            Callers(self._reviews, service.namespaces, security.review_interval) if security.kubernetes_tokens else None
        )
        self._writer = Writer(self._gated, service.clear_to_send)
        self._saving = Saving(service, self._gated) if settings.usage.config_map else None
        self._followers = self._new_followers()

    def _new_followers(self) -> dict[Kind, Follower]:
        service, acting = self._service, not self._service.read_only
        service.problems |= {kind.resource: "listing" for kind in WATCHED}
        return {kind: Follower(self._api, kind, service.settings, service, self._gate, acting) for kind in WATCHED}

    @property
    def age(self) -> float:
        """A watch that is open would have told of any change, and a quiet one is renewed so often."""
        silence = time.time() - min(self._followers[kind].heard for kind in (NODES, PODS))
        watching = NODES.resource not in self._service.problems and PODS.resource not in self._service.problems
        return 0 if watching and silence < WATCH_SECONDS + _RENEWAL_SECONDS else silence

    @property
    def leading(self) -> bool:
        return self._leadership is None or self._leadership.leading

    @property
    def may_write(self) -> bool:
        return self._gate.is_open

    def _time_for_a_write(self) -> float:
        if self._service.read_only:
            return 0
        if self._leadership is None:
            return math.inf
        return self._leadership.time_for_a_write if self._leadership.term == self._term else 0

    def _lease_read(self) -> None:
        if self._leadership and self._leadership.term != self._term:
            self._term = self._leadership.term
            self._service.stand_by()
            for follower in self._followers.values():
                follower.catch_up()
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
        optional = [part.run() for part in (self._leadership, self._saving) if part]
        await asyncio.gather(self._follow(), self._writer.run(), *optional)

    async def _follow(self) -> None:
        while True:
            following = [asyncio.create_task(follower.run()) for follower in self._followers.values()]
            following.append(asyncio.create_task(follow_version(self._api, self._service)))
            try:
                await asyncio.gather(*following)
            except Rewound as sign:
                log.warning(
                    "the cluster has gone back in time; reading it afresh", extra={"fields": {"sign": str(sign)}}
                )
            finally:
                for task in following:
                    task.cancel()
            await asyncio.wait(following)
            if self._leadership:
                self._leadership.doubt()
            self._followers = self._new_followers()
            self._service.forget_cluster()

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

    async def write(self, action: SetSuspended) -> Refusal | None:
        refusal, job = await write(self._gated, action), action.job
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
