"""Paged lists and watches, as the API server serves them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.dump import Raw, Warn, decoded_item
from scheduler.kube.kinds import NODES, PODS, WATCHED, Kind, listings
from topology.errors import InputError

Item = TypeVar("Item")

_PAGE = 500
_SLICE_SECONDS = 0.02
WATCH_SECONDS = 30
"""Each watch is ended and resumed this often, which shows within a bounded time that the API server is there."""


class NotAllowed(InputError):
    """The credentials are good, and may not list the whole cluster's nodes and pods."""


class _ListMeta(
    msgspec.Struct, rename={"version": "resourceVersion", "more": "continue", "left": "remainingItemCount"}
):
    version: str = ""
    more: str = ""
    left: int | None = None


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


async def page_of(api: Api, path: str, query: Mapping[str, str] | None = None) -> Page:
    """With no version in the query, it is as fresh as etcd."""
    try:
        return msgspec.json.decode(await api.call("GET", path, query={"limit": str(_PAGE), **(query or {})}), type=Page)
    except msgspec.DecodeError as error:
        raise ApiError(502, f"{api.host} did not answer as an API server does") from error


async def pages(
    api: Api, path: str, query: Mapping[str, str] | None = None, first: Page | None = None
) -> AsyncIterator[tuple[list[msgspec.Raw], str]]:
    page = first or await page_of(api, path, query)
    while True:
        yield page.items or [], page.metadata.version
        if not page.metadata.more:
            return
        page = await page_of(api, path, {**(query or {}), "continue": page.metadata.more})


async def documents_at(api: Api, path: str, **query: str) -> list[dict[str, Any]]:
    return [msgspec.json.decode(item) async for items, _ in pages(api, path, query) for item in items]


async def events(content: AsyncIterator[bytes]) -> AsyncIterator[Event]:
    decoder, rest = msgspec.json.Decoder(Event), b""
    async for chunk in content:
        *lines, rest = (rest + chunk).split(b"\n")
        async for line in sharing_the_loop(filter(None, lines)):
            try:
                event = decoder.decode(line)
            except msgspec.DecodeError as error:
                raise ApiError(410, "the watch sent something unreadable") from error
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(status.code, status.message)
            yield event
        await asyncio.sleep(0)


async def sharing_the_loop(items: Iterable[Item]) -> AsyncIterator[Item]:
    resumed = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() > resumed + _SLICE_SECONDS:
            await asyncio.sleep(0)
            resumed = time.monotonic()


def is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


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
    return [
        (kind, one) async for items, _ in pages(api, path) for item in items if (one := decoded_item(kind, item, warn))
    ]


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
