"""Reads GPU use at intervals, in a thread, and gives each reading to the engine."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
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
    """Always in the same thread, since the C heap keeps the room of a long answer for each thread that has read one."""
    trouble, loop, thread = "", asyncio.get_running_loop(), ThreadPoolExecutor(1, "gpu-use")
    try:
        while True:
            pause = 0.2
            with suppress(Unavailable):
                use = await loop.run_in_executor(thread, _read, source, (await service.facts()).snapshot)
                service.engine.gpu_use_read(use)
                service.flush()
                if use.trouble != trouble:
                    log.warning(use.trouble or "GPU use is being read again")
                trouble, pause = use.trouble, service.settings.gpu_use.interval
            await asyncio.sleep(pause)
    finally:
        thread.shutdown(wait=False)
