"""Calls to the API server through the official client, with raw JSON in and out."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiohttp
import msgspec
from kubernetes.aio import client

from scheduler.kube.login import Login

MERGE_PATCH, STRATEGIC_PATCH = "application/merge-patch+json", "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_JSON, _PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)


class ApiError(Exception):
    """Status 0 means that the API server was not reached."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class Api:
    def __init__(self, login: Login) -> None:
        self._login = login
        self.host: str = login.client.configuration.host
        self.namespace = login.namespace

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
    ) -> bytes:
        async with self._request(method, path, body, query, {"Content-Type": content_type}, _CALL_TIMEOUT) as response:
            return await response.read()

    async def patch_quietly(self, path: str, body: Any, content_type: str) -> None:
        """For frequent writes: the reply is not read, so it is asked for in the form that is cheapest to make."""
        headers = {"Content-Type": content_type, "Accept": _PROTOBUF}
        async with self._request("PATCH", path, body, None, headers, _CALL_TIMEOUT) as response:
            await response.read()

    async def get(self, path: str) -> Any:
        return msgspec.json.decode(await self.call("GET", path))

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str], silence: float) -> AsyncIterator[aiohttp.StreamReader]:
        """Its connection is not used again. TLS buffers never shrink, and watches would swell the whole pool's."""
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        async with self._request("GET", path, None, query, {"Connection": "close"}, timeout) as response:
            yield response.content

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(sender: client.ApiClient) -> aiohttp.ClientResponse:
            _, url, signed, _, _ = await sender.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": _JSON, **headers},
                auth_settings=["BearerToken"],
            )
            reply = await sender.call_api(method, url, signed, body, _request_timeout=timeout)
            return cast(aiohttp.ClientResponse, reply.response)

        try:
            response = await send(sender := self._login.client)
            if await self._login.renewed_after(sender, response.status):
                response.release()
                response = await send(self._login.client)  # A call refused at the door had no effect.
            async with response:
                if response.status >= 400:
                    retry_after = response.headers.get("Retry-After", "")
                    raise ApiError(
                        response.status,
                        _message(await response.read()),
                        float(retry_after) if retry_after.isdigit() else 0,
                    )
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"cannot reach the API server at {self.host}: {str(error) or 'timed out'}") from error


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body, type=dict[str, Any])["message"])[:500]
    except (msgspec.DecodeError, KeyError):
        return body[:200].decode(errors="replace").strip()


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None) -> AsyncIterator[Api]:
    login = Login(kubeconfig, context)
    await login.open()
    try:
        yield Api(login)
    finally:
        await login.close()
