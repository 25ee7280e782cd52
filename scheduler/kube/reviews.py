"""Asks the API server whose a token is, and what that user may list."""

import asyncio
from typing import Any

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.kinds import Kind

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_CALL_SECONDS = 5
_SERVICE_ACCOUNT = "system:serviceaccount:"
_AT_ONCE = 16
"""Of each kind. With the watches and the writers, that leaves the Lease a connection."""


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}

    @property
    def namespace(self) -> str:
        """Of a service account. Empty for anyone else."""
        return self.username.split(":")[2] if self.username.startswith(_SERVICE_ACCOUNT) else ""


class _Status(msgspec.Struct):
    authenticated: bool = False
    user: User = User()
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status = msgspec.field(default_factory=_Status)


class Reviews:
    """Each call raises ApiError if the API server gives no verdict."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = {path: asyncio.Semaphore(_AT_ONCE) for path in (_TOKEN_REVIEWS, _ACCESS_REVIEWS)}

    async def user_of(self, token: str) -> User | None:
        status = await self._review(_TOKEN_REVIEWS, {"token": token})
        return status.user if status.authenticated else None

    async def may_list(self, user: User, kind: Kind, namespace: str = "") -> bool:
        """No namespace means the whole cluster."""
        asked = {"verb": "list", "group": kind.group, "resource": kind.plural, "namespace": namespace}
        who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        return (await self._review(_ACCESS_REVIEWS, {"resourceAttributes": asked, **who})).allowed

    async def _review(self, path: str, spec: dict[str, Any]) -> _Status:
        try:
            async with asyncio.timeout(_CALL_SECONDS), self._turns[path]:
                return msgspec.json.decode(await self._api.call("POST", path, {"spec": spec}), type=_Review).status
        except TimeoutError as error:
            raise ApiError(0, f"the API server gave no verdict in {_CALL_SECONDS} s") from error
        except msgspec.DecodeError as error:
            raise ApiError(502, f"{self._api.host} did not answer as an API server does") from error
