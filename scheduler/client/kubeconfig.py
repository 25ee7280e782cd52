"""The caller's own Kubernetes credentials."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from scheduler.api.security import is_loopback
from scheduler.client.remote import Remote
from scheduler.kube.login import Login
from scheduler.queries.models import Answer
from topology.errors import InputError

Result = TypeVar("Result")


def run_apart(work: Coroutine[Any, Any, Result]) -> Result:
    """In a thread, since a notebook has an event loop running already."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def namespace_in(kubeconfig: Path | None, context: str | None) -> str:
    """The one that kubectl would use."""

    async def read() -> str:
        await (login := Login(kubeconfig, context)).open()
        await login.close()
        return login.namespace

    return run_apart(read())


class AsOneself(Remote):
    """A running Berth, asked with the kubeconfig's token. That is read for each question, since it expires."""

    def __init__(self, url: str, kubeconfig: Path | None, context: str | None, timeout: float | None) -> None:
        super().__init__(url, timeout=timeout)
        self._kubeconfig, self._context = kubeconfig, context
        # The token is good for the API server too, so it must not be overheard.
        if not (self.url.startswith("https:") or is_loopback(self._host)):
            raise InputError(f"your Kubernetes token goes only over https or to this machine; {self.url} is neither")
        run_apart(self._log_in())

    def ask(self, name: str, question: BaseModel) -> Answer:
        run_apart(self._log_in())
        return super().ask(name, question)

    async def _log_in(self) -> None:
        await (login := Login(self._kubeconfig, self._context)).open()
        try:
            token, self.namespace = await login.bearer_token(), login.namespace
        finally:
            await login.close()
        if not token:
            raise InputError(
                "your kubeconfig has no token, and Berth cannot check a client certificate; give as the token file "
                "the output of `kubectl create token ACCOUNT`, for a service account that may list your pods"
            )
        self._use(token)
