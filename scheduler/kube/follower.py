"""Follows one kind of object, and keeps the gate shut whenever it cannot show that it is current.

A new leader lists the kind afresh. Where that would be slow, it is enough that a new watch reaches the version of the
first page, by an event or a bookmark. After a gap the kind is always listed, since etcd may have been restored
meanwhile, and a version then names another history.
"""

import asyncio
import logging
import random
import time
from typing import Protocol

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.dump import decoded_item, meta_of, skipped, to_model
from scheduler.kube.gate import Gate
from scheduler.kube.kinds import BUDGETS, NODES, PODS, Kind, listings
from scheduler.kube.watch import (
    WATCH_SECONDS,
    Page,
    events,
    is_before,
    page_of,
    pages,
    served_path,
    sharing_the_loop,
    watch_query,
)
from scheduler.model import wire
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.retry import RETRY
from scheduler.model.settings import Settings

log = logging.getLogger("berth")

_ABSENT_SECONDS = 10
_MOST_REBUFFS = 3
_MOST_LAG = 10
"""The API server ends a watch on time, so one that ends this late is that far behind."""
_QUICKLY_LISTED = 5000
_BOOKMARK_SECONDS = 3
"""The API server sends a bookmark about two seconds before it ends a watch, so none is quicker than this one."""


class Rewound(Exception):
    """The API server has gone back to an earlier state, as when etcd is restored."""


class Sink(Protocol):
    def apply(self, value: ClusterObject) -> None: ...
    def remove(self, key: Key) -> None: ...
    def keys(self, kind: str) -> list[Key]: ...
    def warn(self, message: str) -> None: ...
    def goes_back(self, value: ClusterObject) -> bool:
        """Whether it is in a state that cannot follow the one that is known."""

    def status(self, source: str, problem: str) -> None:
        """Also called whenever the source has shut or opened the gate."""


class Follower:
    def __init__(self, api: Api, kind: Kind, settings: Settings, sink: Sink, gate: Gate, acting: bool) -> None:
        self._api, self._kind, self._settings, self._sink, self._gate = api, kind, settings, sink, gate
        self._essential = kind in (NODES, PODS) or (kind is BUDGETS and acting and settings.preemption == "evict")
        self._name = kind.resource
        self._path: str | None = None
        self._version, self._resumable, self._given_up = "", False, False
        self._versions: dict[Key, str] = {}
        """Of each object, so that a new leader decodes only what its watch has missed."""
        self._rebuffs = 0
        """In a row. An API server that is starting forbids everything for a moment."""
        self._step: asyncio.Task[None] | None = None
        self.heard = time.time()
        """When the API server was last known to be in step."""
        gate.behind.add(self._name)

    def catch_up(self) -> None:
        """With all that was written before now. Whatever it has asked for already is too old to show that."""
        if self._path and not self._given_up:
            self._gate.behind.add(self._name)
            if self._step:
                self._step.cancel()

    async def run(self) -> None:
        """Raises Rewound, after which nothing that it has given the sink can be relied on."""
        failures = 0
        while True:
            self._step = step = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([step])
            finally:
                step.cancel()
            try:
                if not step.cancelled():
                    step.result()
                    failures = self._rebuffs = 0
            except Rewound:
                self._gate.behind.add(self._name)
                raise
            except ApiError as error:
                self._failed(error)
                pause = _ABSENT_SECONDS if self._given_up else RETRY.pause(failures) * random.uniform(1, 1.5)
                failures += 1
                await asyncio.sleep(max(pause, error.retry_after))

    def _failed(self, error: ApiError) -> None:
        name, self._resumable = self._name, False
        # A kind whose watch cache cannot be filled can be listed, and then answers every watch with 429.
        rebuffed = error.status == 403 or error.status >= 500 or (error.status == 429 and bool(self._version))
        self._rebuffs = self._rebuffs + 1 if rebuffed else 0
        if error.status == 404:
            self._path = None
        if self._essential:
            self._gate.behind.add(name)
            self._sink.status(name, f"listing {name} again" if error.status == 410 else str(error))
        elif self._rebuffs > _MOST_REBUFFS or (error.status == 403 and not self._version):
            # One CRD whose conversion webhook is down must not stop all scheduling.
            problem = "not allowed" if error.status == 403 else "unable"
            self._sink.warn(f"{problem} to watch {name}, so changes to them are not taken into account")
            self._given_up = True
            self._say_listed(False)
            self._caught_up()
        elif self._path and not self._given_up and name not in self._gate.behind:
            self._gate.behind.add(name)
            self._sink.status(name, "")

    def _caught_up(self) -> None:
        self.heard = time.time()
        self._gate.behind.discard(self._name)
        self._sink.status(self._name, "")

    async def _follow(self) -> None:
        if self._path is None:
            self._path, self._version, self._resumable = await served_path(self._api, self._kind), "", False
        if self._path is None:
            await self._list(None, self._known())
            return await asyncio.sleep(_ABSENT_SECONDS)
        if self._name in self._gate.behind or not self._resumable:
            await self._become_current(self._path)
        elif self._essential:  # A watch from a version that is yet to come does not fail, but stays silent.
            await self._fresh_page(self._path, {"limit": "1"})
        await self._watch(self._path, WATCH_SECONDS)
        await asyncio.sleep(0.02)  # A server that ends every watch at once must not be met with a busy loop.

    async def _fresh_page(self, path: str, query: dict[str, str] | None = None) -> Page:
        page = await page_of(self._api, path, query)
        if is_before(page.metadata.version, self._version):
            raise Rewound(f"the version of {self._name} has gone back from {self._version} to {page.metadata.version}")
        return page

    async def _become_current(self, path: str) -> None:
        if self._name in self._gate.behind:
            await self._gate.drained()
        known, page = self._known(), await self._fresh_page(path)
        fresh, slow = page.metadata.version, (page.metadata.left or 0) > _QUICKLY_LISTED
        if self._resumable and slow and fresh.isdecimal() and self._version.isdecimal():
            if is_before(self._version, fresh):
                await self._watch(path, _BOOKMARK_SECONDS, until=fresh)
            if not is_before(self._version, fresh):
                return self._caught_up()
            known, page = self._known(), await self._fresh_page(path)
        return await self._list(page, known)

    async def _watch(self, path: str, seconds: int, until: str = "") -> None:
        try:
            async with (
                asyncio.timeout(seconds + _MOST_LAG),
                self._api.stream(path, watch_query(self._version, seconds), seconds + _MOST_LAG) as content,
            ):
                self.heard = time.time()
                async for event in events(content.iter_any()):
                    self.heard = time.time()
                    meta = self._apply(event.object) if event.type in ("ADDED", "MODIFIED") else meta_of(event.object)
                    if event.type == "DELETED":
                        self._remove(self._kind.key(meta))
                    self._version = meta.resource_version or self._version
                    if until and not is_before(self._version, until):
                        return
        except TimeoutError as error:
            raise ApiError(0, f"the watch of {self._name} is over {_MOST_LAG} s behind") from error

    def _known(self) -> set[Key]:
        return set(self._sink.keys(self._kind.stored_as or self._kind.name))

    async def _list(self, first: Page | None, gone: set[Key]) -> None:
        """What was known before the list began, and is not in it, has gone: a pod that only filter showed, too."""
        if not self._resumable:
            self._versions = {}
        comparable = self._resumable
        version, self._resumable = "", False
        if self._path:
            async for items, version in pages(self._api, self._path, first=first):  # noqa: B007
                async for item in sharing_the_loop(items):
                    meta = meta_of(item) if comparable else None
                    if meta is None or self._versions.get(self._kind.key(meta)) != meta.resource_version:
                        meta = self._apply(item, listed=True)
                    gone.discard(self._kind.key(meta))
        async for key in sharing_the_loop(gone):
            self._remove(key)
        self._version, self._resumable, self._given_up = version, True, False
        self._say_listed(bool(self._path))
        self._caught_up()

    def _remove(self, key: Key) -> None:
        self._versions.pop(key, None)
        self._sink.remove(key)

    def _say_listed(self, listed: bool) -> None:
        for listing in to_model(listings([self._kind]), self._settings, self._sink.warn):
            if listed:
                self._sink.apply(listing)
            else:
                self._sink.remove(listing.key)

    def _apply(self, raw: msgspec.Raw, listed: bool = False) -> wire.Meta:
        value = decoded_item(self._kind, raw, self._sink.warn)
        if value is None:
            return meta_of(raw)
        self._versions[self._kind.key(value.metadata)] = value.metadata.resource_version
        for decoded in to_model([(self._kind, value)], self._settings, self._sink.warn):
            if listed and self._sink.goes_back(decoded):
                raise Rewound(f"{self._kind.name} {value.metadata.namespace}/{value.metadata.name} is as it was before")
            try:
                self._sink.apply(decoded)
            except Exception as error:
                log.exception("an object was set aside")
                self._sink.warn(skipped(self._kind.name, value.metadata, error))
        return value.metadata
