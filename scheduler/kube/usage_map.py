"""The ConfigMap in which past use is saved."""

import asyncio
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from scheduler.kube.client import Api, ApiError
from scheduler.model import past_use
from scheduler.model.actions import Subject
from scheduler.model.past_use import PastUse
from topology.errors import InputError

_KEY = "usage.json"


class UsageMap:
    def __init__(self, api: Api, full_name: str, on_damage: Callable[[Subject, str], None]) -> None:
        self._api, self._on_damage = api, on_damage
        self._namespace, _, self._name = full_name.partition("/")
        self._collection = f"/api/v1/namespaces/{quote(self._namespace, safe='')}/configmaps"
        self._path = f"{self._collection}/{quote(self._name, safe='')}"

    async def _read(self) -> tuple[dict[str, Any] | None, PastUse | InputError | None]:
        try:
            found = await self._api.get(self._path)
        except ApiError as error:
            if error.status == 404:
                return None, None
            raise
        if not (found.get("data") or found.get("binaryData")):
            return found, None
        try:
            return found, await asyncio.to_thread(past_use.decode, found.get("data", {}).get(_KEY, ""))
        except InputError as error:
            return found, error

    async def load(self) -> PastUse | InputError | None:
        """What is wrong with it, if it cannot be read; None if nothing is saved."""
        return (await self._read())[1]

    async def save(self, past: PastUse) -> None:
        """The write names the version that was read, so nothing is overwritten unseen."""
        found, content = await self._read()
        data = {_KEY: await asyncio.to_thread(past_use.encode, past)}
        if found is None:
            await self._api.call("POST", self._collection, {"metadata": {"name": self._name}, "data": data})
            return
        if isinstance(content, InputError):
            await self._set_aside(found, content)
        await self._api.call("PUT", self._path, {"metadata": found["metadata"], "data": data})

    async def _set_aside(self, found: dict[str, Any], error: InputError) -> None:
        meta = found["metadata"]
        name = f"{self._name}-damaged-{meta['resourceVersion']}"
        copy = {"metadata": {"name": name}, "data": found.get("data"), "binaryData": found.get("binaryData")}
        try:
            await self._api.call("POST", self._collection, copy)
        except ApiError as refusal:
            if refusal.status != 409:  # An earlier try got this far.
                raise
        message = f"the usage record cannot be read ({str(error)[:300]}); it is kept in {self._namespace}/{name}"
        self._on_damage(Subject("ConfigMap", self._namespace, self._name, meta["uid"]), message)
