"""What reading 40,000 GPUs' series from a real Prometheus costs Berth, in the worst case of one pod for each."""

import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from loadtests.bench.stalls import cpu_seconds, measured
from scheduler.kube import samples
from tests.dcgm.exporter import Gpu, Prometheus, exporter, of_pod

NODES, IDLE_AFTER, SECONDS = 5000, 100, 90
PLACES = [(f"gpu-{at // 8:05}", at % 8, f"job-{at}-x7k2p", at % 10 == 0) for at in range(8 * NODES)]
"""A node, a GPU, its pod, and whether that is idle."""


async def watch(label, **settings):
    """Returns the most resident memory."""
    pods = [samples.pod(name, 1, on=node) for node, _, name, _ in PLACES]
    async with measured(label, [*samples.fleet(NODES), *pods], **settings) as (_, berth):
        process, most, cpu = psutil.Process(berth.process.popen.pid), 0, cpu_seconds(berth)
        for _ in range(20 * SECONDS):
            await asyncio.sleep(0.05)
            most = max(most, process.memory_info().rss)
        print(f"{label}: at most {most / 1e6:.0f} MB resident, {cpu_seconds(berth) - cpu:.1f} s of CPU in {SECONDS} s")
        if settings:
            idle = (await asyncio.to_thread(berth.http.get, "/v1/idle")).json()
            assert (len(idle["jobs"]), idle["warnings"]) == (len(PLACES) / 10, []), idle["warnings"]
    return most


def main():
    gpus = [Gpu(node, index, 0 if idle else 0.9, of_pod(name)) for node, index, name, idle in PLACES]
    with (
        tempfile.TemporaryDirectory() as folder,
        exporter(lambda: gpus) as target,
        Prometheus(Path(folder), target, every="15s") as prometheus,
    ):
        without = asyncio.run(watch("not measuring"))
        time.sleep(15)
        options = {"prometheus_url": prometheus.url, "idle_after": IDLE_AFTER}
        more = asyncio.run(watch("measuring", gpu_use=options)) - without
        print(f"measuring adds {more / 1e6:.0f} MB, and asked {prometheus.queries_answered()} queries in all")
