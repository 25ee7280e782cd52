"""Runs the watches, and saves what they bring once a second."""

import asyncio
import logging
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge

from scheduler.dcgm.monitor import Monitor
from scheduler.history.writer import Writer
from scheduler.kube.client import Api, ApiError
from scheduler.kube.kinds import NODES, PODS
from scheduler.kube.watch import documents_at, page_of
from scheduler.model.gpu_use import GpuUse
from scheduler.model.history import DAY, HistoryAway
from scheduler.model.retry import RETRY
from scheduler.model.settings import Settings
from scheduler.recorder.backlog import Backlog, Heard
from scheduler.recorder.journal import Journal
from scheduler.recorder.sources import OTHER_SOURCES, POD_SOURCE
from scheduler.recorder.watching import Watch
from topology.errors import InputError

log = logging.getLogger("berth")

_SAVE_SECONDS, _PRUNE_SECONDS = 1, 3600


class Recorder:
    def __init__(self, writer: Writer, settings: Settings) -> None:
        self._writer, self._settings = writer, settings
        self._watches: list[Watch] = []
        self._database_trouble, self._saved_to, self._prune_at = "", time.time(), 0.0
        self._use_trouble, self._readings = "", list[GpuUse]()
        self.registry = CollectorRegistry()
        behind = "How far the history in the database is behind the cluster."
        Gauge("berth_recorder_lag_seconds", behind, registry=self.registry).set_function(
            lambda: time.time() - self._saved_to
        )
        self._failures = Counter(
            "berth_recorder_write_failures", "Writes that the database did not take.", registry=self.registry
        )

    @property
    def trouble(self) -> str:
        troubles = self._database_trouble, self._use_trouble, *(watch.trouble for watch in self._watches)
        return "; ".join(filter(None, troubles))

    async def run(self, api: Api, stopping: asyncio.Event) -> None:
        opening = asyncio.create_task(self._open(api))
        if not await _unless_stopped(opening, stopping):
            return
        journal, settings = opening.result(), self._settings
        backlog = Backlog(journal)
        self._watches = [
            Watch(api, source, journal.versions.get(source.kind.resource, ""), settings, backlog)
            for source in (*OTHER_SOURCES, POD_SOURCE)
        ]
        watching = asyncio.create_task(self._watch(journal))
        log.info("recording", extra={"fields": {"database": self._writer.database.name}})
        try:
            while not stopping.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), _SAVE_SECONDS)
                if watching.done():
                    watching.result()
                if (pods := self._watches[-1]).tried.is_set():
                    if pods.is_open:
                        backlog.add(Heard(time.time(), PODS.resource, ""))
                    backlog.show(time.time(), hurry=stopping.is_set())
                    while self._readings:
                        journal.count_use(self._readings.pop(0))
                    if stopping.is_set():
                        journal.save_use()
                    await self._save(journal)
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def _open(self, api: Api) -> Journal:
        cluster, failures = await _identity_of(api), 0
        while True:
            try:
                journal = Journal(await asyncio.to_thread(self._writer.take_over, cluster), self._settings)
            except HistoryAway as error:
                if self._writer.database.file:
                    raise
                self._failed(error)
                await asyncio.sleep(RETRY.pause(failures))
                failures += 1
            else:
                return journal

    async def _watch(self, journal: Journal) -> None:
        """Pods come last, so that what they belong to is known."""
        *others, pods = self._watches
        async with asyncio.TaskGroup() as group:
            for watch in others:
                group.create_task(watch.run())
            for watch in others:
                await watch.tried.wait()
            group.create_task(pods.run())
            if self._settings.gpu_use.prometheus_url:
                group.create_task(self._measure(journal))

    async def _measure(self, journal: Journal) -> None:
        monitor = Monitor(self._settings.gpu_use, looks_back=False)
        while True:
            await asyncio.sleep(self._settings.gpu_use.interval)
            use = await asyncio.to_thread(monitor.read, journal.holders(), time.time())
            if (trouble := use.trouble and f"says that {use.trouble}") and trouble != self._use_trouble:
                log.warning(use.trouble)
            self._use_trouble = trouble
            self._readings.append(use)

    async def _save(self, journal: Journal) -> None:
        """What the database does not take stays in memory, and goes with the next batch."""
        try:
            with journal.saving() as batch:
                await asyncio.to_thread(self._writer.write, batch)
            self._saved_to = batch.heard or self._saved_to
            if (days := self._settings.history.retention_days) and time.time() >= self._prune_at:
                horizon = time.time() - days * DAY
                more = await asyncio.to_thread(self._writer.prune, horizon)
                journal.began = journal.began and max(journal.began, horizon)
                self._prune_at = 0 if more else time.time() + _PRUNE_SECONDS
        except HistoryAway as error:
            return self._failed(error)
        if self._database_trouble:
            log.info("the database takes writes again")
        self._database_trouble = ""

    def _failed(self, error: HistoryAway) -> None:
        self._failures.inc()
        if (trouble := f"cannot write the history to {error}") != self._database_trouble:
            log.error(trouble)
        self._database_trouble = trouble


async def _unless_stopped(work: asyncio.Task[Journal], stopping: asyncio.Event) -> bool:
    stopped = asyncio.create_task(stopping.wait())
    await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    return not work.cancel()


async def _identity_of(api: Api) -> str:
    """Empty if namespaces may not be listed."""
    for kind in (PODS, NODES):
        try:
            await page_of(api, kind.path(), {"limit": "1"})
        except ApiError as error:
            raise InputError(f"cannot list {kind.resource}: {error}") from error
    with suppress(ApiError):
        for namespace in await documents_at(api, "/api/v1/namespaces", fieldSelector="metadata.name=kube-system"):
            return str(namespace["metadata"]["uid"])
    return ""
