"""The official client's configuration, credentials and connection pool, with raw JSON in and out."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.request import getproxies

import aiohttp
import msgspec
import yaml
from kubernetes.aio import client, config

from topology.errors import InputError

MERGE_PATCH, STRATEGIC_PATCH = "application/merge-patch+json", "application/strategic-merge-patch+json"
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5)
_CONNECTIONS = 128
_CREDENTIAL_SECONDS = 300


class ApiError(Exception):
    """Status 0 means that the API server was not reached."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class Api:
    def __init__(self, api_client: client.ApiClient, loader: Any = None) -> None:
        self._client, self._loader, self._loaded = api_client, loader, monotonic()
        self.host: str = api_client.configuration.host

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        async with self._request(method, path, body, query, content_type, _CALL_TIMEOUT) as response:
            return await response.read()

    async def patch_quietly(self, path: str, body: Any, content_type: str) -> None:
        """For frequent writes: the reply is not read, so it is asked for in the form that is cheapest to make."""
        async with self._request("PATCH", path, body, None, content_type, _CALL_TIMEOUT, _PROTOBUF) as response:
            await response.read()

    async def get(self, path: str) -> Any:
        return msgspec.json.decode(await self.call("GET", path))

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str], silence: float) -> AsyncIterator[aiohttp.StreamReader]:
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        async with self._request("GET", path, None, query, "application/json", timeout) as response:
            yield response.content

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, str] | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
        accept: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._loader and monotonic() - self._loaded > _CREDENTIAL_SECONDS:
            self._loaded = monotonic()  # Tokens from a kubeconfig's exec plugin expire.
            with suppress(config.ConfigException):
                await self._loader.load_and_set(self._client.configuration)
        headers = {"Accept": accept, "Content-Type": content_type}
        _, url, headers, _, _ = await self._client.param_serialize(
            method, path, query_params=list((query or {}).items()), header_params=headers, auth_settings=["BearerToken"]
        )
        try:
            reply = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
            async with reply.response as response:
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
    configuration, loader = client.Configuration(), None
    configuration.connection_pool_maxsize = _CONNECTIONS
    # aiohttp looks for a proxy in a thread on every request, which would be a third of the cost of a bind.
    configuration.client_session_kwargs = {"trust_env": "https" in getproxies()}
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context or os.environ.get("KUBECONFIG")):
            config.load_incluster_config(configuration)
        else:
            file = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
            loader = await config.load_kube_config(file, context, configuration, persist_config=False)
        api_client = client.ApiClient(configuration)
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
        problem = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise InputError(f"no usable kubeconfig ({problem}); give --kubeconfig, --snapshot FILE or --demo") from error
    api_client.user_agent = "berth"
    async with api_client:
        yield Api(api_client, loader)
