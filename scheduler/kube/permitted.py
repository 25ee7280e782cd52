"""One reading of as much of the cluster as someone with rights in a few namespaces may list."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from urllib.parse import quote

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.dump import Raw, Warn
from scheduler.kube.kinds import PODS, WATCHED, Kind, listings
from scheduler.kube.reviews import User
from scheduler.kube.watch import list_objects, pages
from topology.errors import InputError

MayList = Callable[[Kind, str], Awaitable[bool]]
"""Takes a namespace, or none for the whole cluster."""

_KINDS_AT_ONCE = 8


def _path(kind: Kind, version: str, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{kind.path(version).rpartition('/')[0]}{scope}/{kind.plural}"


async def list_permitted(
    api: Api, namespaces: Collection[str], warn: Warn, may_list: MayList | None = None
) -> list[Raw]:
    """Each kind whole, or else in these namespaces. `may_list` gives another's rights; the API server has our own."""
    turns = asyncio.Semaphore(_KINDS_AT_ONCE)

    async def listed(kind: Kind, namespace: str) -> list[Raw] | None:
        for version in kind.versions if may_list is None or await may_list(kind, namespace) else ():
            try:
                return await list_objects(api, kind, _path(kind, version, namespace), warn)
            except ApiError as error:
                if error.status == 403:
                    break
                if error.status != 404:
                    raise
        return None

    async def of_kind(kind: Kind) -> list[Raw]:
        async with turns:
            try:
                if (whole := await listed(kind, "")) is not None:
                    return [*whole, *listings([kind])]
                return [one for name in namespaces if kind.namespaced for one in await listed(kind, name) or ()]
            except ApiError as error:
                raise InputError(f"cannot list {kind.resource}: {error}") from error

    return [one for found in await asyncio.gather(*map(of_kind, WATCHED)) for one in found]


async def may_list_pods(api: Api, namespace: str) -> bool:
    try:
        await api.call("GET", _path(PODS, "", namespace), query={"limit": "1"})
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return True


class _SelfStatus(msgspec.Struct, rename="camel"):
    user_info: User = User()


class _SelfReview(msgspec.Struct):
    status: _SelfStatus


async def own_namespace(api: Api) -> str | None:
    """Kubernetes cannot say where a user has rights. This tries the context's namespace, then an account's own."""
    if await may_list_pods(api, api.namespace):
        return api.namespace
    with suppress(ApiError, msgspec.DecodeError):
        review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"metadata": {}})
        namespace = msgspec.json.decode(review, type=_SelfReview).status.user_info.namespace
        if namespace and await may_list_pods(api, namespace):
            return namespace
    return None


class _Subject(msgspec.Struct):
    uid: str = ""


class _Event(msgspec.Struct, rename="camel"):
    involved_object: _Subject
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


async def reports_on_jobs(api: Api, namespace: str, reasons: Collection[str]) -> dict[str, tuple[str, str]]:
    """By UID: the reason and message of Berth's latest such Event on each job. Kubernetes keeps one for an hour."""
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/events" if namespace else "/api/v1/events"
    found: list[_Event] = []
    try:
        async for items, _ in pages(api, path, {"fieldSelector": "source=berth,involvedObject.kind!=Pod"}):
            found += [msgspec.json.decode(item, type=_Event) for item in items]
    except ApiError as error:
        if error.status != 403:
            raise
    found.sort(key=lambda event: event.last_timestamp or "")
    return {event.involved_object.uid: (event.reason, event.message) for event in found if event.reason in reasons}
