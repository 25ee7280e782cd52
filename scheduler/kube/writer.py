"""Turns the core's actions into API calls. Every write names the pod's UID, so none can land on a namesake."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from itertools import count
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from scheduler.gangs.reporter import PLACED
from scheduler.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError
from scheduler.model import formats, keys
from scheduler.model.actions import Bind, Nominate, Note, Remove, Report
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp

log = logging.getLogger("berth")
Item = TypeVar("Item")

REPORTS_PER_SECOND, REPORT_BURST = 10, 100
_NOMINATORS, _BINDERS = 16, 16
_RETRIES = 6


class _Latest(Generic[Item]):
    """A queue in which a newer write to a pod replaces one not yet sent, and two never overlap."""

    def __init__(self, send: Callable[[Item], Awaitable[None]]) -> None:
        self._send = send
        self._waiting: dict[str, Item] = {}
        self._busy: set[str] = set()
        self._queue: asyncio.Queue[str] = asyncio.Queue()

    def put(self, key: str, item: Item) -> None:
        if key not in self._waiting and key not in self._busy:
            self._queue.put_nowait(key)
        self._waiting[key] = item

    def has_any(self, keys: Iterable[str]) -> bool:
        return any(key in self._waiting or key in self._busy for key in keys)

    async def work(self) -> None:
        while True:
            key = await self._queue.get()
            self._busy.add(key)
            try:
                await self._send(self._waiting.pop(key))
            except ApiError as error:
                if error.status not in (404, 409, 422):  # The pod has gone, or has been bound meanwhile.
                    log.warning("write failed", extra={"fields": {"error": str(error)}})
            self._busy.discard(key)
            if key in self._waiting:
                self._queue.put_nowait(key)


class Writer:
    def __init__(
        self, api: Api, may_write: Callable[[], bool], wanted: Callable[[Nominate | Report | Note], bool]
    ) -> None:
        self._api, self._may_write, self._wanted = api, may_write, wanted
        self._nominations = _Latest(self._nominate)
        self._reports = _Latest(self._report)
        self._binders = asyncio.Semaphore(_BINDERS)
        self._nonces = (f"{run}-{number}" for run in [uuid.uuid4().hex[:6]] for number in count())
        self._report_clock = 0.0

    async def run(self) -> None:
        await asyncio.gather(*(self._nominations.work() for _ in range(_NOMINATORS)), self._reports.work())

    def nominating(self, uids: Iterable[str]) -> bool:
        return self._nominations.has_any(uids)

    def post(self, action: Nominate | Report | Note) -> None:
        if isinstance(action, Nominate):
            self._nominations.put(action.pod.uid, action)
        else:
            self._reports.put(action.pod.uid + (action.reason if isinstance(action, Note) else ""), action)

    async def _write(self, method: str, pod: Pod, part: str, body: Any, content_type: str = "application/json") -> None:
        if not self._may_write():
            raise ApiError(409, "this replica no longer leads")
        if method == "PATCH":
            return await self._api.patch_quietly(_path(pod) + part, body, content_type)
        await self._api.call(method, _path(pod) + part, body)

    async def _patiently(self, write: Callable[[], Awaitable[None]]) -> None:
        for attempt in range(_RETRIES):
            try:
                return await write()
            except ApiError as error:
                if not error.passing or attempt == _RETRIES - 1:
                    raise
                await asyncio.sleep(min(max(0.25 * 2**attempt, error.retry_after), 5))

    async def _nominate(self, action: Nominate) -> None:
        """Not retried: the core nudges a member until it arrives."""
        pod = action.pod
        if not self._wanted(action):
            return
        # Before 1.32 only a changed annotation wakes the pod.
        meta = {"uid": pod.uid, "annotations": {keys.NUDGE: next(self._nonces)}}
        await self._write(
            "PATCH",
            pod,
            "/status",
            {"metadata": meta, "status": {"nominatedNodeName": action.node or None}},
            MERGE_PATCH,
        )
        if action.node and keys.GANG in pod.gates:
            gates = {"schedulingGates": [{"name": keys.GANG, "$patch": "delete"}]}
            await self._write("PATCH", pod, "", {"metadata": {"uid": pod.uid}, "spec": gates}, STRATEGIC_PATCH)

    async def _report(self, action: Report | Note) -> None:
        if not self._wanted(action):
            return
        now = time.monotonic()
        self._report_clock = max(self._report_clock, now - REPORT_BURST / REPORTS_PER_SECOND) + 1 / REPORTS_PER_SECOND
        await asyncio.sleep(max(self._report_clock - now, 0))
        pod, placed = action.pod, action.reason == PLACED
        if isinstance(action, Report):
            condition = {"type": keys.PLACED, "status": str(placed), "reason": action.reason, "message": action.message}
            patch = {
                "metadata": {"uid": pod.uid},
                "status": {"conditions": [condition | {"lastTransitionTime": timestamp(time.time())}]},
            }
            await self._patiently(lambda: self._write("PATCH", pod, "/status", patch, STRATEGIC_PATCH))
        # `kubectl describe` shows no condition's message, so the reason goes in an Event too.
        await self._event(pod, action.reason, action.message, "Normal" if placed else "Warning")

    async def _event(self, pod: Pod, reason: str, message: str, severity: str = "Warning") -> None:
        now = timestamp(time.time())
        event = {
            "metadata": {"name": f"{pod.name[:200].rstrip('-.')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "reason": reason,
            "message": message[:1024],
            "type": severity,
            "source": {"component": "berth"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if self._may_write():
            await self._api.call("POST", f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/events", event)

    async def bind(self, action: Bind) -> str:
        """The error, if any."""
        pod = action.pod
        notes = {keys.PLAN: formats.encode(action.record)} if action.record else {}
        binding = {
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": notes},
            "target": {"kind": "Node", "name": action.node},
        }
        async with self._binders:
            try:
                await self._write("POST", pod, "/binding", binding)
            except ApiError as error:
                return "" if await self._is_bound(pod, action.node) else str(error)
        return ""

    async def _is_bound(self, pod: Pod, node: str) -> bool:
        """A bind can succeed and its reply be lost."""
        try:
            current = await self._api.get(_path(pod))
        except ApiError:
            return False
        return bool(current["metadata"]["uid"] == pod.uid and current["spec"].get("nodeName") == node)

    async def remove(self, action: Remove) -> str:
        for dry in (True, False) if action.evict else (False,):
            errors = await asyncio.gather(*(self._remove(pod, action, dry) for pod in action.pods))
            if any(errors):
                return next(filter(None, errors))
        return ""

    async def _remove(self, pod: Pod, action: Remove, dry: bool) -> str:
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry else []}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": options,
        }
        method, part, body = ("POST", "/eviction", eviction) if action.evict else ("DELETE", "", options)
        async with self._binders:
            try:
                if dry:
                    await self._write(method, pod, part, body)
                    return ""
                await self._patiently(lambda: self._write(method, pod, part, body))
            except ApiError as error:
                gone = error.status in (404, 409) and self._may_write()
                return "" if gone else f"{pod.full_name}: {error}"
        self.post(Note(pod, "Preempted" if action.evict else "RolledBack", action.why))
        return ""


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"
