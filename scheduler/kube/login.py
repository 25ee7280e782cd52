"""The official client with its credentials, proxy and connection pool. It is made anew when the credentials expire."""

import asyncio
import ipaddress
import logging
import math
import os
from contextlib import suppress
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit
from urllib.request import getproxies

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from scheduler.kube.gate import GatedRequest
from topology.errors import InputError

log = logging.getLogger("berth")

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECTIONS = 256
"""More than the watches and the writers can take, so that the Lease never waits for one."""
_PLUGIN_SECONDS = 60
_RENEWAL_PAUSE_SECONDS = 5
"""While new credentials are refused too, a plugin is run no more often than this."""


class Login:
    client: ApiClient

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._file, self._context = kubeconfig or os.environ.get("KUBECONFIG"), context
        self._in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not (self._file or context)
        self.namespace = "default"
        """The one that kubectl would use."""
        self._former: ApiClient | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._renewed_at = -math.inf

    async def open(self) -> None:
        self.client = await self._load()

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        for api_client in filter(None, (self._former, self.client)):
            await api_client.close()

    async def bearer_token(self) -> str:
        """Empty where the credentials are a client certificate."""
        header = await self.client.configuration.get_api_key_with_prefix("BearerToken")
        return str(header or "").rpartition(" ")[2]

    async def renewed_after(self, sender: ApiClient, status: int) -> bool:
        """Whether the status refuses the sender's credentials, and there are newer ones. Callers share one renewal."""
        if not (status == 401 or (status == 403 and _anonymous(sender))):
            return False
        if sender is self.client and monotonic() - self._renewed_at >= _RENEWAL_PAUSE_SECONDS:
            self._renewal = self._renewal or asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)  # A slow plugin outlasts an impatient caller.
        return sender is not self.client

    async def _renew(self) -> None:
        """With a new pool, since a connection keeps the certificate that opened it."""
        try:
            fresh = await asyncio.wait_for(self._load(), _PLUGIN_SECONDS)
        except (InputError, TimeoutError) as error:
            log.warning(f"cannot renew the credentials: {str(error) or f'no answer in {_PLUGIN_SECONDS} s'}")
        else:
            if not _anonymous(fresh):  # The library logs a plugin's failure, and goes on with no credentials.
                # Open watches run on, through the former client.
                spent, self._former, self.client = self._former, self.client, fresh
                if spent:
                    await spent.close()
        finally:
            self._renewal, self._renewed_at = None, monotonic()

    async def _load(self) -> ApiClient:
        configuration = Configuration()
        configuration.connection_pool_maxsize = _CONNECTIONS
        try:
            if self._in_cluster:
                config.load_incluster_config(configuration)
                with suppress(OSError):
                    self.namespace = _POD_NAMESPACE.read_text().strip() or self.namespace
            else:
                file = str(self._file or "~/.kube/config")
                loader = await config.load_kube_config(file, self._context, configuration, persist_config=False)
                self._context = loader.current_context["name"]  # `kubectl config use-context` must not move Berth.
                self.namespace = loader.current_context["context"].get("namespace") or self.namespace
            # aiohttp looks for a proxy in a thread on every request, which would be a third of the cost of a bind.
            proxied = may_need_proxy(configuration.host)
            configuration.client_session_kwargs = {"trust_env": proxied, "request_class": GatedRequest}
            api_client = ApiClient(configuration)
        except (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
            problem = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
            raise InputError(
                f"no usable kubeconfig ({problem}); give --kubeconfig, --snapshot FILE or --demo"
            ) from error
        api_client.user_agent = "berth"
        return api_client


def _anonymous(api_client: ApiClient) -> bool:
    return not (api_client.configuration.api_key or api_client.configuration.cert_file)


def may_need_proxy(server: str) -> bool:
    """aiohttp honours the names in NO_PROXY, but not the ranges of addresses that kubectl does."""
    proxies = getproxies()
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # The entry or the server is a name.
            exempt = ipaddress.ip_network(entry.strip(), strict=False)
            if ipaddress.ip_address(urlsplit(server).hostname or "") in exempt:
                return False
    return "https" in proxies
