"""Brings every change of one kind, from the version that was saved.

The scheduler's follower needs only the present, and lists afresh after any break. History needs each step, so this
goes back to where it was, and lists only if the API server no longer has that.
"""

import asyncio
import logging
import time

import msgspec

from scheduler.kube.client import Api, ApiError
from scheduler.kube.dump import meta_of, skipped
from scheduler.kube.kinds import NODES, PODS
from scheduler.kube.watch import (
    WATCH_SECONDS,
    events,
    is_before,
    page_of,
    pages,
    served_path,
    sharing_the_loop,
    watch_query,
)
from scheduler.model.retry import RETRY
from scheduler.model.settings import Settings
from scheduler.recorder.backlog import Backlog, Heard
from scheduler.recorder.sightings import Seen
from scheduler.recorder.sources import Source

log = logging.getLogger("berth")

_ABSENT_SECONDS, _MOST_SILENCE = 10, WATCH_SECONDS + 10
_REFUSAL_SECONDS = 2
"""A watch from a version that is too old opens, and is refused only then."""


class Watch:
    def __init__(self, api: Api, source: Source, version: str, settings: Settings, backlog: Backlog) -> None:
        self._api, self._source, self._version, self._settings, self._backlog = api, source, version, settings, backlog
        self.resource, self.trouble = source.kind.resource, ""
        self.tried = asyncio.Event()
        """It has begun, or will not soon."""
        self._opened: float | None = None

    @property
    def is_open(self) -> bool:
        return self._opened is not None and time.monotonic() > self._opened + _REFUSAL_SECONDS

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._follow()
                failures, self.trouble = 0, ""
            except ApiError as error:
                if error.status == 410:
                    self._version = ""
                else:
                    self._failed(error, failures)
                pause = _ABSENT_SECONDS if error.status == 403 and failures > 3 else RETRY.pause(failures)
                failures += 1
                await asyncio.sleep(max(pause, error.retry_after))

    def _failed(self, error: ApiError, failures: int) -> None:
        if failures > 2 and (trouble := f"cannot watch {self.resource}: {error}") != self.trouble:
            log.warning(trouble)
            self.trouble = trouble
        if failures > 2 and self._source.kind not in (PODS, NODES):
            self.tried.set()

    async def _follow(self) -> None:
        if (path := await served_path(self._api, self._source.kind)) is None:
            self.tried.set()
            return await asyncio.sleep(_ABSENT_SECONDS)
        if self._source.owns_pods:
            self._backlog.owning_kinds.add(self._source.kind.name)
        # After etcd is restored, a watch from a version that is yet to come would stay silent.
        newest = (await page_of(self._api, path, {"limit": "1"})).metadata.version
        if not self._version or is_before(newest, self._version):
            await self._list(path)
        try:
            async with self._api.stream(path, watch_query(self._version), _MOST_SILENCE) as content:
                self._opened, self.trouble = time.monotonic(), ""
                self.tried.set()
                async for event in events(content.iter_any()):
                    self._version = meta_of(event.object).resource_version or self._version
                    seen = None if event.type == "BOOKMARK" else self._seen(event.object, event.type == "DELETED")
                    self._backlog.add(Heard(time.time(), self.resource, self._version, (seen,) if seen else ()))
        finally:
            self._opened = None
        await asyncio.sleep(0.02)  # A server that ends every watch at once must not be met with a busy loop.

    async def _list(self, path: str) -> None:
        listed, version = list[Seen](), ""
        async for items, version in pages(self._api, path):  # noqa: B007
            listed += [seen async for item in sharing_the_loop(items) if (seen := self._seen(item, False))]
        self._version = version
        self._backlog.add(Heard(time.time(), self.resource, version, tuple(listed), is_list=True))

    def _seen(self, raw: msgspec.Raw, deleted: bool) -> Seen | None:
        try:
            return self._source.seen(raw, self._settings, time.time(), deleted)
        except Exception as error:  # One object must not stop the recorder.
            log.warning(skipped(self._source.kind.name, meta_of(raw), error))
            return None
