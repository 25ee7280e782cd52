"""End to end on a real control plane: Berth with gangs, beside stock kube-scheduler placing the same pods singly."""

import asyncio
import json
import statistics
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

import aiohttp
import psutil

from scheduler.kube import samples
from tests.builders import flatten, gang, pod
from tests.e2e.control_plane import PODS, ControlPlane
from tests.e2e.install import Release, Replica
from tests.tools import Process, program

GATE = [{"name": "berth.dev/gang"}]
CASES = {"10 gangs of 64": (10, 64), "1 gang of 512": (1, 512)}
_runs = count()


def cpu_seconds():
    """By program: the control plane's, Berth's and the driver's own."""
    return Counter({one.name(): sum(one.cpu_times()[:2]) for one in [psutil.Process(), *psutil.Process().children()]})


class Driver:
    def __init__(self, session):
        self.session, self.cpu, self.pods = session, Counter(), 0

    async def create(self, documents, path=PODS):
        queue = iter(flatten(documents))

        async def work():
            for document in queue:
                document["metadata"].pop("uid", None)
                async with self.session.post(path, json=document) as reply:
                    assert reply.status == 201, await reply.text()

        await asyncio.gather(*(work() for _ in range(8)))

    async def clear(self, selector=""):
        async with self.session.delete(PODS, params={"gracePeriodSeconds": 0, "labelSelector": selector}) as reply:
            await reply.read()

    async def bind_all(self, build, patience=300):
        """Seconds from the first create to the last bind. `build` makes the pods, given a name and labels."""
        name = f"run{next(_runs)}"
        pods = flatten(build(name, {"run": name}))
        async with self.session.get(PODS, params={"limit": 1}) as reply:
            version = (await reply.json())["metadata"]["resourceVersion"]
        query = {
            "watch": "true",
            "resourceVersion": version,
            "fieldSelector": "spec.nodeName!=",
            "labelSelector": f"run={name}",
        }
        began, bound, cpu = time.monotonic(), set(), cpu_seconds()
        creating = asyncio.create_task(self.create(pods))
        async with asyncio.timeout(patience):
            while len(bound) < len(pods):
                async with self.session.get(PODS, params=query) as watch:
                    async for line in watch.content:
                        meta = json.loads(line)["object"]["metadata"]
                        bound.add(meta["name"])
                        query["resourceVersion"] = meta["resourceVersion"]
                        if len(bound) == len(pods):
                            break
        took = time.monotonic() - began
        self.cpu += cpu_seconds() - cpu
        self.pods += len(pods)
        await creating
        await self.clear(f"run={name}")
        await asyncio.sleep(1)
        return took

    async def rates(self, member):
        """Pods a second in each case, after a small run that opens the connections."""
        await self.bind_all(lambda name, labels: member(name, 64, labels))
        rates, self.cpu, self.pods = [], Counter(), 0
        for gangs, size in CASES.values():

            def build(name, labels, gangs=gangs, size=size):
                return [member(f"{name}x{index}", size, labels) for index in range(gangs)]

            rates.append(gangs * size / await self.bind_all(build))
        return rates

    async def gang_of_eight(self, gates, repeats):
        def build(name, labels):
            return gang(name, 8, labels=labels, schedulingGates=gates)

        return statistics.median([await self.bind_all(build) for _ in range(repeats)])

    @asynccontextmanager
    async def busy(self, gates):
        """2,000 pods wait in gangs that no leaf holds, while five pods a second come and go on nodes."""

        async def churn():
            for index in count():
                await self.create([pod(f"churn-{next(_runs)}", 1, on=f"gpu-{index % 16:05}", labels={"churn": "yes"})])
                await asyncio.sleep(0.2)
                await self.clear("churn=yes")

        await self.create([gang(f"wait{index}", 20, required="leaf", schedulingGates=gates) for index in range(100)])
        churning = asyncio.create_task(churn())
        await asyncio.sleep(10)
        yield
        churning.cancel()
        with suppress(asyncio.CancelledError):
            await churning
        await self.clear()


async def measure(driver, plane, folder, nodes):
    """The two take turns, so that a machine whose speed drifts slows both alike."""
    gpus = 8 if nodes >= 640 else 4

    def alone(name, size, labels):
        return [pod(f"{name}-{rank}", gpus, labels=labels, schedulerName="default-scheduler") for rank in range(size)]

    await driver.create(list(samples.fleet(nodes)), "/api/v1/nodes")
    # Its default of 50 requests a second would be the only thing measured, so that is raised as for Berth.
    # It runs under Berth's account too: an administrator skips authorisation and the API server's fair queuing.
    account = Release(plane, folder).kubeconfig
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(account), "qps": 1000, "burst": 2000},
        "leaderElection": {"leaderElect": False},
    }
    (folder / "stock.json").write_text(json.dumps(config))
    stock, ours, cpu = [], [], {"stock": Counter(), "Berth": Counter()}
    for _ in range(3):
        with Process(
            [program("kube-scheduler"), f"--config={folder}/stock.json", "--secure-port=0"], folder / "stock.log"
        ):
            stock.append(await driver.rates(alone))
            cpu["stock"] += driver.cpu
        with Replica(Release(plane, folder)) as replica:
            replica.leading()
            ours.append(await driver.rates(lambda name, size, labels: gang(name, size, gpus, labels=labels)))
            cpu["Berth"] += driver.cpu
    for case, berth, theirs in zip(CASES, zip(*ours, strict=True), zip(*stock, strict=True), strict=True):
        runs = f"{[round(rate) for rate in berth]} pods/s against {[round(rate) for rate in theirs]}"
        print(
            f"{nodes:,} nodes, {case}: {runs}, ratio {statistics.median(berth) / statistics.median(theirs):.2f}",
            flush=True,
        )
    for name, spent in cpu.items():
        each = {program: round(1000 * seconds / (len(ours) * driver.pods), 1) for program, seconds in spent.items()}
        print(f"{nodes:,} nodes, {name}, ms of CPU for each pod: {each}", flush=True)
    if nodes < 5000:
        return
    with Replica(Release(plane, folder)) as replica:
        replica.leading()
        gated = await driver.rates(lambda name, size, labels: gang(name, size, labels=labels, schedulingGates=GATE))
        print(f"the same cases with the gate, once: {[round(rate) for rate in gated]} pods/s", flush=True)
        for label, gates, repeats in (("with", GATE, 5), ("without", [], 1)):
            quiet = await driver.gang_of_eight(gates, 5)
            async with driver.busy(gates):
                busy = await driver.gang_of_eight(gates, repeats)
            times = f"{quiet:.2f} s quiet, {busy:.2f} s while 2,000 pods wait"
            print(f"a gang of 8 {label} the gate: {times}, {busy / quiet:.1f} times", flush=True)


async def on_cluster(plane, folder, nodes):
    connector = aiohttp.TCPConnector(ssl=False)
    async with aiohttp.ClientSession(plane.url, headers=plane.headers, connector=connector) as session:
        await measure(Driver(session), plane, folder, nodes)


def main():
    for nodes in (5000, 500):
        with tempfile.TemporaryDirectory() as name, ControlPlane(Path(name), audit=False, controllers=False) as plane:
            asyncio.run(on_cluster(plane, Path(name), nodes))
