"""The event loop's longest stall, as the slowest answer of /healthz to another process that asks all the time."""

import asyncio
import http.client
import json
import multiprocessing
import tempfile
import time
from contextlib import asynccontextmanager, closing
from itertools import chain
from pathlib import Path

import psutil

from loadtests.api_server import ApiServer
from loadtests.bench.queues import tree
from loadtests.objects import realistic, services
from scheduler.kube import samples
from tests.builders import gang, pod
from tests.tools import Berth, eventually

LARGEST_GANG = 16_384


def probe(port, longest, asking, done):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while not done.wait(0.005):
            began = time.perf_counter()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            longest.value = max(longest.value, time.perf_counter() - began)
            asking.set()


@asynccontextmanager
async def measured(label, documents, **settings):
    """Runs `berth serve` on the documents, and prints the longest stall while the body runs."""
    processes = multiprocessing.get_context("spawn")
    longest, asking, done = processes.Value("d"), processes.Event(), processes.Event()
    with tempfile.TemporaryDirectory() as name:
        kubeconfig, config = Path(name) / "kubeconfig", Path(name) / "settings.yaml"
        config.write_text(json.dumps(settings))
        async with ApiServer(documents).serving(kubeconfig) as api:
            with Berth(Path(name), "--kubeconfig", kubeconfig, "--config", config) as berth:
                await asyncio.to_thread(berth.ready)
                await asyncio.sleep(2)
                prober = processes.Process(target=probe, args=(berth.port, longest, asking, done), daemon=True)
                prober.start()
                await asyncio.to_thread(asking.wait)
                yield api, berth
                done.set()
                await asyncio.to_thread(prober.join)
                assert '"level": "error"' not in berth.log, berth.log[-2000:]
    print(f"{label}: longest stall {longest.value:.3f} s", flush=True)


async def until(check):
    await asyncio.to_thread(eventually, check, timeout=300)


def cpu_seconds(berth):
    return sum(psutil.Process(berth.process.popen.pid).cpu_times()[:2])


async def large_gang(nodes):
    *members, last = gang("large", LARGEST_GANG, 0, requests={"cpu": "4"})
    label = f"{LARGEST_GANG:,} pods of 4 CPUs on {nodes:,} half-used nodes"
    # Reports on 16,383 waiting members would be counted with the plan.
    async with measured(label, samples.fleet(nodes, 0.5), timing={"report_interval": 600}) as (api, berth):
        for member in members:
            api.send("ADDED", member)
        await until(lambda: f"{len(members):,} of" in berth.http.get("/v1/gangs").text)
        before = cpu_seconds(berth)
        api.send("ADDED", last)
        await until(lambda: '"reserved"' in berth.log)
        print(f"{label}: {cpu_seconds(berth) - before:.2f} s of CPU from its last member to its reservation")
        await until(lambda: api.writes >= LARGEST_GANG)


async def waiting(label, pods, **settings):
    """They arrive on a full cluster. Then pods end, two a second, and each lets one of them start."""
    running = [samples.pod(f"running-{index}", on=f"gpu-{index:05}") for index in range(5000)]
    async with measured(label, [*samples.fleet(5000), *running], **settings) as (api, berth):
        for document in pods:
            api.send("ADDED", document)
        await until(lambda: api.writes > 0)
        for document in running[:20]:
            api.send("DELETED", document)
            await asyncio.sleep(0.5)
        await until(lambda: berth.log.count('"reserved"') >= 20)


async def relist():
    documents = chain(samples.fleet(5000), map(realistic, services(100_000, 5000)))
    async with measured("a relist of 100,000 pods, of which a tenth have gone", documents) as (api, berth):
        del api.items["pods"][::10]
        api.expire()
        await until(lambda: berth.log.count('"deciding"') >= 2)
        await asyncio.sleep(2)


def main():
    for nodes in (5000, 20_000):
        asyncio.run(large_gang(nodes))
    queues = {f"team-{index}": {} for index in range(500)}
    queued = [pod(f"{queue}-{index}", labels={"berth.dev/queue": queue}) for queue in queues for index in range(2)]
    asyncio.run(waiting("500 queues with two waiting pods each", queued, queues=queues))
    organisation = tree()
    leaves = [name for name in organisation if name.count("-") == 4]
    queued = [
        pod(f"w-{index}", requests={"cpu": str(1 + index % 7)}, labels={"berth.dev/queue": leaves[index % 1000]})
        for index in range(10_000)
    ]
    asyncio.run(waiting("1,000 queues four deep, with 10,000 waiting pods", queued, queues=organisation))
    shapes = [pod(f"shape-{index}", requests={"cpu": f"{1000 + index}m"}) for index in range(3000)]
    asyncio.run(waiting("3,000 waiting shapes", shapes))
    asyncio.run(relist())
