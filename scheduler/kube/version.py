"""Follows the API server's version, which changes under a running Berth when the cluster is upgraded."""

import asyncio
from contextlib import suppress

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.follower import Sink
from scheduler.model.versions import NEWEST_MINOR, UNREAD_VERSION, minor_of

_BETWEEN_READINGS, _AFTER_FAILURE = 60, 2


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


async def server_version(api: Api) -> str:
    try:
        return msgspec.json.decode(await api.call("GET", "/version"), type=_Version).git_version
    except msgspec.DecodeError as error:
        raise ApiError(502, f"{api.host} did not answer as an API server does") from error


async def follow_version(api: Api, sink: Sink) -> None:
    """Until it is known, it counts as one that was not read."""
    sink.apply(UNREAD_VERSION)
    while True:
        pause = _AFTER_FAILURE
        with suppress(ApiError):
            minor, pause = minor_of(await server_version(api)), _BETWEEN_READINGS
            if minor is not None and minor <= NEWEST_MINOR:
                sink.remove(UNREAD_VERSION.key)
            else:
                sink.apply(UNREAD_VERSION)
        await asyncio.sleep(pause)
