"""Saves past use while Berth decides, and takes it up from the last leader first."""

import asyncio
from contextlib import suppress

from scheduler.kube.client import Api, ApiError
from scheduler.kube.errors import Withheld
from scheduler.kube.usage_map import UsageMap
from scheduler.model.actions import Announcement, Subject
from scheduler.model.past_use import PastUse
from scheduler.runtime.service import Service
from topology.errors import InputError

_RETRY_SECONDS = 10.0
_SOURCE = "usage"


class Saving:
    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._interval = service, service.settings.usage.save_interval
        self._map = UsageMap(api, service.settings.usage.config_map, self._damaged)
        self._term_changed = asyncio.Event()
        self._restored = False
        """In this term as the leader. Until then, saving would overwrite what the last one counted."""
        self._saved: PastUse | None = None

    def leadership_read(self) -> None:
        if self._service.backend.leading != self._restored:
            self._term_changed.set()

    async def run(self) -> None:
        while True:
            self._term_changed.clear()
            pause = self._interval if await self.sync() else min(self._interval, _RETRY_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._term_changed.wait(), pause)

    async def sync(self) -> bool:
        """A standby reads the record too, for its answers. False if the API server refused."""
        service = self._service
        leading = service.backend.leading and not service.read_only
        try:
            if leading and self._restored:
                await self._save()
            else:
                self._restored = False
                if isinstance(saved := await self._map.load(), PastUse):
                    service.engine.restore_past_use(saved)
                if leading and isinstance(saved, InputError):
                    await self._map.save(service.engine.past_use())
                self._restored = leading
        except Withheld:
            return False
        except ApiError as error:
            service.metrics.usage_problems.labels("refused").inc()
            service.trouble(_SOURCE, f"past use is not being kept: {error}")
            return False
        service.trouble(_SOURCE, "")
        return True

    async def _save(self) -> None:
        past = self._service.engine.past_use()
        if past.days != (self._saved.days if self._saved else {}):
            await self._map.save(past)
            self._saved = past

    def _damaged(self, subject: Subject, message: str) -> None:
        self._service.metrics.usage_problems.labels("damaged").inc()
        self._service.warn(message)
        self._service.backend.post(Announcement(subject, "UsageRecordDamaged", message))
