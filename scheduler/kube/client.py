"""Calls to the API server through the official client, with raw JSON in and out."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiohttp
import msgspec
from kubernetes.aio import client

from scheduler.kube.errors import ApiError as ApiError
from scheduler.kube.errors import Withheld, error_of
from scheduler.kube.gate import Gate, gate_of_call
from scheduler.kube.login import Login
from scheduler.model.retry import LONGEST_WRITE

MERGE_PATCH, STRATEGIC_PATCH = "application/merge-patch+json", "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_JSON, _PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)
_GATED_TIMEOUT = aiohttp.ClientTimeout(total=LONGEST_WRITE + 5, sock_connect=5)


class Api:
    def __init__(self, login: Login, gate: Gate | None = None) -> None:
        self._login, self._gate = login, gate
        self._timeout = _GATED_TIMEOUT if gate else _CALL_TIMEOUT
        self.host: str = login.client.configuration.host
        self.namespace = login.namespace

    def through(self, gate: Gate) -> "Api":
        """For a leader's work. A write raises Withheld while the gate is shut."""
        return Api(self._login, gate)

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
    ) -> bytes:
        async with self._request(method, path, body, query, {"Content-Type": content_type}, self._timeout) as response:
            return await response.read()

    async def patch_quietly(self, path: str, body: Any, content_type: str) -> None:
        """For frequent writes: the reply is not read, so it is asked for in the form that is cheapest to make."""
        headers = {"Content-Type": content_type, "Accept": _PROTOBUF}
        async with self._request("PATCH", path, body, None, headers, self._timeout) as response:
            await response.read()

    async def get(self, path: str) -> Any:
        return msgspec.json.decode(await self.call("GET", path))

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str], silence: float) -> AsyncIterator[aiohttp.StreamReader]:
        """Its connection is not used again. TLS buffers never shrink, and watches would swell the whole pool's."""
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        async with self._request("GET", path, None, query, {"Connection": "close"}, timeout) as response:
            yield response.content

    async def _require_ready(self) -> None:
        """An API server that is starting forbids everything until it has read its roles, which is no denial."""
        try:
            await Api(self._login).call("GET", "/readyz")
        except ApiError as error:
            raise ApiError(429, f"the API server is not ready: {str(error)[:100]}") from error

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
        gate, in_doubt = self._gate if method != "GET" else None, False

        async def send(sender: client.ApiClient) -> aiohttp.ClientResponse:
            _, url, signed, _, _ = await sender.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": _JSON, **headers},
                auth_settings=["BearerToken"],
            )
            outer = gate_of_call.set(gate)
            try:
                reply = await sender.call_api(method, url, signed, body, _request_timeout=timeout)
            finally:
                gate_of_call.reset(outer)
            return cast(aiohttp.ClientResponse, reply.response)

        if gate and not gate.is_open:  # This only saves a connection. The check that counts is in GatedRequest.
            raise Withheld
        if self._gate:
            self._gate.call_began()
        try:
            response = await send(sender := self._login.client)
            if await self._login.renewed_after(sender, response.status):
                response.release()
                response = await send(self._login.client)  # A call refused at the door had no effect.
            if response.status == 403 and self._gate:
                response.release()
                await self._require_ready()
                response = await send(self._login.client)
            async with response, _aborted_unless_read(response):
                if response.status >= 400:
                    refused = error_of(response.status, await response.read(), response.headers.get("Retry-After", ""))
                    in_doubt = refused.in_doubt
                    raise refused
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            in_doubt = True
            raise ApiError(0, f"cannot reach the API server at {self.host}: {str(error) or 'timed out'}") from error
        finally:
            if self._gate:
                self._gate.call_ended(in_doubt and gate is not None)


@asynccontextmanager
async def _aborted_unless_read(response: aiohttp.ClientResponse) -> AsyncIterator[None]:
    """Closing TLS waits for the server's answer, so the socket of a reply that is dropped would outlive its session."""
    try:
        yield
    finally:
        if response.connection and response.connection.transport:
            response.connection.transport.abort()


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None) -> AsyncIterator[Api]:
    login = Login(kubeconfig, context)
    await login.open()
    try:
        yield Api(login)
    finally:
        await login.close()
