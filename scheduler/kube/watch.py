"""Follows one kind of object: a paged list, then a watch with bookmarks, and a new list when its version expires."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import Protocol, TypeVar

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.dump import Raw, Warn, skipped, to_model
from scheduler.kube.kinds import BUDGETS, NODES, PODS, WATCHED, Kind, listings
from scheduler.kube.unknown import with_unknown_fields
from scheduler.model import wire
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.settings import Settings
from topology.errors import InputError

Item = TypeVar("Item")

_PAGE = 500
_SLICE_SECONDS = 0.02
WATCH_SECONDS = 30
"""Each watch is ended and resumed this often, which shows within a bounded time that the API server is there."""
_ABSENT_SECONDS = 10
_LONGEST_BACK_OFF = 8
_PATIENCE = 5


class NotAllowed(InputError):
    """The credentials are good, and may not list the whole cluster's nodes and pods."""


class Sink(Protocol):
    def apply(self, value: ClusterObject) -> None: ...
    def remove(self, key: Key) -> None: ...
    def keys(self, kind: str) -> list[Key]: ...
    def warn(self, message: str) -> None: ...
    def status(self, source: str, problem: str) -> None:
        """No problem means that this source is in step with the API server as of now."""


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "more": "continue"}):
    version: str = ""
    more: str = ""


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


async def pages(
    api: Api, path: str, query: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[list[msgspec.Raw], str]]:
    more = ""
    while True:
        asked = {"limit": str(_PAGE), **(query or {}), **({"continue": more} if more else {})}
        try:
            page = msgspec.json.decode(await api.call("GET", path, query=asked), type=_Page)
        except msgspec.DecodeError as error:
            raise ApiError(502, f"{api.host} did not answer as an API server does") from error
        yield page.items or [], page.metadata.version
        if not (more := page.metadata.more):
            return


async def events(content: AsyncIterator[bytes]) -> AsyncIterator[Event]:
    decoder, rest = msgspec.json.Decoder(Event), b""
    async for chunk in content:
        *lines, rest = (rest + chunk).split(b"\n")
        async for line in _sharing_the_loop(filter(None, lines)):
            try:
                event = decoder.decode(line)
            except msgspec.DecodeError as error:
                raise ApiError(410, "the watch sent something unreadable") from error
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(status.code, status.message)
            yield event
        await asyncio.sleep(0)


async def _sharing_the_loop(items: Iterable[Item]) -> AsyncIterator[Item]:
    resumed = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() > resumed + _SLICE_SECONDS:
            await asyncio.sleep(0)
            resumed = time.monotonic()


def watch_query(version: str, seconds: int = WATCH_SECONDS) -> dict[str, str]:
    return {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}


async def served_path(api: Api, kind: Kind) -> str | None:
    for version in kind.versions:
        try:
            await api.call("GET", kind.path(version), query={"limit": "1"})
            return kind.path(version)
        except ApiError as error:
            if error.status != 404:
                raise
    return None


async def list_objects(api: Api, kind: Kind, path: str, warn: Warn) -> list[Raw]:
    return [(kind, one) async for items, _ in pages(api, path) for item in items if (one := _to_wire(kind, item, warn))]


async def list_everything(api: Api, warn: Warn) -> list[Raw]:
    """One reading of the cluster, for a command that asks once."""
    found: list[Raw] = []
    forbidden = []
    for kind in WATCHED:
        try:
            if path := await served_path(api, kind):
                found += [*await list_objects(api, kind, path, warn), *listings([kind])]
        except ApiError as error:
            if kind in (NODES, PODS) or error.status != 403:
                refusal = NotAllowed if error.status == 403 else InputError
                raise refusal(f"cannot list {kind.resource}: {error}") from error
            forbidden.append(kind.resource)
    if forbidden:
        warn(f"not allowed to list, and so not taken into account: {', '.join(forbidden)}")
    return found


def _to_wire(kind: Kind, raw: msgspec.Raw, warn: Warn) -> wire.Object | None:
    try:
        value = msgspec.json.decode(raw, type=kind.struct)
        return with_unknown_fields(value, raw) if isinstance(value, wire.Pod) else value
    except (msgspec.DecodeError, RecursionError) as error:
        warn(skipped(kind.name, _meta(raw), error))
        return None


def _meta(raw: msgspec.Raw) -> wire.Meta:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(raw, type=wire.Object).metadata
    return wire.Meta()


class Follower:
    def __init__(self, api: Api, kind: Kind, settings: Settings, sink: Sink, acting: bool) -> None:
        self._api, self._kind, self._settings, self._sink = api, kind, settings, sink
        self._essential = kind in (NODES, PODS) or (kind is BUDGETS and acting and settings.preemption == "evict")
        self._path: str | None = None
        self._version = ""
        self.heard = time.time()
        """When the API server was last known to be in step."""

    async def run(self) -> None:
        failures, name = 0, self._kind.resource
        while True:
            try:
                await self._follow()
                failures = 0
            except ApiError as error:
                if error.status in (404, 410):
                    self._version = ""
                if self._essential:
                    self._sink.status(name, f"listing {name} again" if error.status == 410 else str(error))
                elif error.status == 403 or (error.status >= 500 and failures >= _PATIENCE):
                    # One CRD whose conversion webhook is down must not stop all scheduling.
                    problem = "not allowed" if error.status == 403 else "unable"
                    self._sink.warn(f"{problem} to watch {name}, so changes to them are not taken into account")
                    self._sink.status(name, "")
                    self._say_listed(False)
                    self._version = ""
                    await asyncio.sleep(_ABSENT_SECONDS)
                delay = min(0.1 * 2 ** min(failures, 10), _LONGEST_BACK_OFF) * random.uniform(0.5, 1)
                failures += 1
                await asyncio.sleep(max(delay, error.retry_after))

    async def _follow(self) -> None:
        if not self._version:
            self._path = await served_path(self._api, self._kind)
            await self._list()
        if self._path is None:
            self._sink.status(self._kind.resource, "")
            return await asyncio.sleep(_ABSENT_SECONDS)
        async with self._api.stream(self._path, watch_query(self._version), WATCH_SECONDS + 10) as content:
            self.heard = time.time()
            self._sink.status(self._kind.resource, "")
            async for event in events(content.iter_any()):
                self.heard = time.time()
                if event.type in ("ADDED", "MODIFIED"):
                    meta = self._apply(event.object)
                else:
                    meta = _meta(event.object)
                    if event.type == "DELETED":
                        self._sink.remove(self._kind.key(meta))
                self._version = meta.resource_version or self._version
        await asyncio.sleep(0.02)  # A server that ends every watch at once must not be met with a busy loop.

    async def _list(self) -> None:
        """What was known before the list began, and is not in it, has gone: a pod that only filter showed, too."""
        gone, version = set(self._sink.keys(self._kind.stored_as or self._kind.name)), ""
        if self._path:
            async for items, version in pages(self._api, self._path):  # noqa: B007
                async for item in _sharing_the_loop(items):
                    gone.discard(self._kind.key(self._apply(item)))
        async for key in _sharing_the_loop(gone):
            self._sink.remove(key)
        self._version = version
        self._say_listed(bool(self._path))

    def _say_listed(self, listed: bool) -> None:
        for listing in to_model(listings([self._kind]), self._settings, self._sink.warn):
            if listed:
                self._sink.apply(listing)
            else:
                self._sink.remove(listing.key)

    def _apply(self, raw: msgspec.Raw) -> wire.Meta:
        value = _to_wire(self._kind, raw, self._sink.warn)
        if value is None:
            return _meta(raw)
        for decoded in to_model([(self._kind, value)], self._settings, self._sink.warn):
            self._sink.apply(decoded)
        return value.metadata
