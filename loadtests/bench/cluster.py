"""End to end on a real control plane: Berth with gangs, beside stock kube-scheduler placing the same pods singly."""

import asyncio
import json
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import aiohttp

from loadtests.bench.common import summary
from loadtests.bench.driver import Driver
from scheduler.kube import samples
from tests.builders import gang, pod
from tests.e2e.control_plane import PODS, ControlPlane
from tests.e2e.install import Release, Replica
from tests.tools import Process, eventually, program

CASES = {"10 gangs of 64": (10, 64), "1 gang of 512": (1, 512)}
TURNS = 15
"""With five, the drift of a virtual machine can double a ratio."""
STOCK, BARE = "stock", "Bindings alone"
INSTALLS = {
    "direct": ("berth-direct", {"directOnly": True}),
    "extender": ("berth", {}),
    "extender, no take-over": ("berth", {"settings": {"take_over": False}}),
}


class Trial:
    def __init__(self, driver, plane, folder, nodes):
        self.driver, self.plane, self.folder, self.nodes = driver, plane, folder, nodes
        self.gpus = 8 if nodes >= 640 else 4
        self.rates, self.handovers = defaultdict(list), defaultdict(list)
        self.cpu, self.pods = defaultdict(Counter), Counter()

    async def time_cases(self, who, members, create=None):
        """After a small run that opens the connections."""
        driver = self.driver
        await driver.bind_all(lambda name, labels: members(name, 64, labels=labels), create)
        driver.measure()
        for case, (gangs, size) in CASES.items():

            def build(name, labels, gangs=gangs, size=size):
                return [members(f"{name}x{index}", size, labels=labels) for index in range(gangs)]

            self.rates[case, who].append(gangs * size / await driver.bind_all(build, create))
        self.cpu[who] += driver.cpu
        self.pods[who] += driver.pods

    async def baselines(self):
        """Both run under Berth's account: an administrator skips authorisation and the API server's fair queuing."""

        def alone(name, size, labels):
            options = {"labels": labels, "schedulerName": "default-scheduler"}
            return [pod(f"{name}-{rank}", self.gpus, **options) for rank in range(size)]

        account = Release(self.plane, self.folder).kubeconfig
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            # Its default of 50 requests a second would be the only thing measured, so that is raised as for Berth.
            "clientConnection": {"kubeconfig": str(account), "qps": 1000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
        }
        (file := self.folder / "stock.json").write_text(json.dumps(config))
        with Process([program("kube-scheduler"), f"--config={file}", "--secure-port=0"], self.folder / "stock.log"):
            await self.time_cases(STOCK, alone)
        headers = {"Authorization": f"Bearer {json.loads(account.read_text())['users'][0]['user']['token']}"}
        await self.time_cases(
            BARE, partial(gang, gpus=self.gpus), partial(self.driver.create_and_bind, headers=headers)
        )

    @contextmanager
    def installed(self, who, checkout=None):
        """A gang is waiting when the replica wins the Lease, and the time until that is bound is noted."""
        (name, values), plane = INSTALLS[who], self.plane
        release = Release(plane, self.folder, checkout=checkout, **values)
        plane.create(gang("first", 8, schedulerName=name))
        with Replica(release) as replica:
            eventually(lambda: len(plane.where("first")) == 8)
            bound, won = time.time(), plane.api.get(release.lease).json()["spec"]["acquireTime"]
            self.handovers[who, checkout].append(bound - datetime.fromisoformat(won).timestamp())
            plane.api.delete(f"{PODS}?gracePeriodSeconds=0")
            yield partial(gang, gpus=self.gpus, schedulerName=name)
            assert '"level": "error"' not in replica.berth.log

    async def take_turns(self):
        """So that a machine whose speed drifts slows all alike."""
        for _ in range(TURNS):
            await self.baselines()
            for who in INSTALLS:
                with self.installed(who) as members:
                    await self.time_cases(who, members)
        for (case, who), rates in sorted(self.rates.items()):
            ratio = statistics.median(rates) / statistics.median(self.rates[case, STOCK])
            print(f"{self.nodes:,} nodes, {case}, {who}: {summary(rates)} pods/s, {ratio:.2f} times stock")
        for who, spent in self.cpu.items():
            each = {name: round(1000 * seconds / self.pods[who], 1) for name, seconds in spent.items()}
            print(f"{self.nodes:,} nodes, {who}, ms of CPU for each pod: {each}")
        for (who, _), seconds in self.handovers.items():
            print(
                f"{self.nodes:,} nodes, {who}: from the Lease to the first gang in {summary(seconds, 1)} s", flush=True
            )

    async def beside_a_long_line(self):
        async def gangs_of_eight():
            return [await self.driver.bind_all(lambda name, labels: gang(name, 8, labels=labels)) for _ in range(9)]

        with self.installed("extender"):
            quiet = await gangs_of_eight()
            async with self.driver.busy():
                busy = await gangs_of_eight()
        ratio = statistics.median(busy) / statistics.median(quiet)
        print(f"a gang of 8: {summary(quiet, 2)} s quiet, {summary(busy, 2)} s beside 2,000 pods, {ratio:.1f} times")


async def beside_stock(trial):
    await trial.take_turns()
    if trial.nodes == 5000:
        await trial.beside_a_long_line()


async def _drive(plane, nodes, measure):
    connector = aiohttp.TCPConnector(ssl=False)
    async with aiohttp.ClientSession(plane.url, headers=plane.headers, connector=connector) as session:
        trial = Trial(Driver(session), plane, plane.folder, nodes)
        await trial.driver.create(list(samples.fleet(nodes)), "/api/v1/nodes")
        await measure(trial)


def on_cluster(nodes, measure, standing=()):
    options = {"audit": False, "controllers": False, "standing": standing, "flags": ["--delete-collection-workers=8"]}
    with tempfile.TemporaryDirectory() as name, ControlPlane(Path(name), **options) as plane:
        asyncio.run(_drive(plane, nodes, measure))


def main(sizes=(5000, 500)):
    for nodes in sizes:
        on_cluster(nodes, beside_stock)
