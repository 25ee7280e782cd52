"""Reads GPU use at intervals, in a thread, and gives each reading to the engine."""

import asyncio
import logging
import time
from contextlib import suppress

from scheduler.analysis.snapshot import Snapshot
from scheduler.dcgm.sources import UseSource
from scheduler.model.gpu_use import GpuUse
from scheduler.runtime.service import Service, Unavailable
from scheduler.workloads.holders import holders_among

log = logging.getLogger("berth")


def _read(source: UseSource, snapshot: Snapshot) -> GpuUse:
    return source.read(holders_among(snapshot.pods.values()), time.time())


async def follow_gpu_use(service: Service, source: UseSource) -> None:
    trouble = ""
    while True:
        pause = 0.2
        with suppress(Unavailable):
            use = await asyncio.to_thread(_read, source, (await service.facts()).snapshot)
            service.engine.gpu_use_read(use)
            service.flush()
            if use.trouble != trouble:
                log.warning(use.trouble or "GPU use is being read again")
            trouble, pause = use.trouble, service.settings.gpu_use.interval
        await asyncio.sleep(pause)
