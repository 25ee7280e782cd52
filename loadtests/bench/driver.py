"""Creates pods on a real API server, and times them until they are bound."""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import count

import psutil

from tests.builders import flatten, gang, pod
from tests.e2e.control_plane import PODS

_runs = count()


class Driver:
    def __init__(self, session):
        self.session, self.nodes = session, []
        """Those of the last run's pods."""
        self.measure()

    def measure(self, processes=None):
        """Counts CPU time afresh: of these, or else of the control plane, the scheduler and the driver itself."""
        self.cpu, self.pods, self._measured = Counter(), 0, processes

    def _cpu_seconds(self):
        """By program."""
        measured = self._measured or [psutil.Process(), *psutil.Process().children()]
        return Counter({one.name(): sum(one.cpu_times()[:2]) for one in measured if one.is_running()})

    async def create(self, documents, path=PODS, created=lambda document: None):
        queue = iter(flatten(documents))

        async def work():
            for document in queue:
                document["metadata"].pop("uid", None)
                async with self.session.post(path, json=document) as reply:
                    assert reply.status == 201, await reply.text()
                created(document)

        await asyncio.gather(*(work() for _ in range(8)))

    async def clear(self, selector=""):
        async with self.session.delete(PODS, params={"gracePeriodSeconds": 0, "labelSelector": selector}) as reply:
            await reply.read()

    async def create_and_bind(self, pods, headers):
        """No scheduler at all: each gang's Bindings are posted as soon as its last member exists."""
        missing = Counter(one["metadata"]["labels"]["berth.dev/gang"] for one in pods)
        ready, nodes = asyncio.Queue(), count()

        def created(document):
            missing[name := document["metadata"]["labels"]["berth.dev/gang"]] -= 1
            for one in () if missing[name] else pods:
                if one["metadata"]["labels"]["berth.dev/gang"] == name:
                    ready.put_nowait(one["metadata"]["name"])

        async def post():
            while name := await ready.get():
                binding = {"metadata": {"name": name}, "target": {"name": f"gpu-{next(nodes) % 500:05}"}}
                async with self.session.post(f"{PODS}/{name}/binding", json=binding, headers=headers) as reply:
                    assert reply.status == 201, await reply.text()

        posting = [asyncio.create_task(post()) for _ in range(16)]
        await self.create(pods, created=created)
        for _ in posting:
            ready.put_nowait("")
        await asyncio.gather(*posting)

    async def bind_all(self, build, create=None, patience=300):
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
        began, bound, cpu = time.monotonic(), {}, self._cpu_seconds()
        creating = asyncio.create_task((create or self.create)(pods))
        async with asyncio.timeout(patience):
            while len(bound) < len(pods):
                async with self.session.get(PODS, params=query) as watch:
                    async for line in watch.content:
                        meta = (found := json.loads(line)["object"])["metadata"]
                        bound[meta["name"]] = found["spec"]["nodeName"]
                        query["resourceVersion"] = meta["resourceVersion"]
                        if len(bound) == len(pods):
                            break
        took = time.monotonic() - began
        self.cpu += self._cpu_seconds() - cpu
        self.nodes = list(bound.values())
        self.pods += len(pods)
        await creating
        await self.clear(f"run={name}")
        await asyncio.sleep(0.5)
        return took

    @asynccontextmanager
    async def busy(self):
        """2,000 ungated pods wait in gangs that no leaf holds, while five pods a second come and go on nodes."""

        async def churn():
            for index in count():
                await self.create([pod(f"churn-{next(_runs)}", 1, on=f"gpu-{index % 16:05}", labels={"churn": "yes"})])
                await asyncio.sleep(0.2)
                await self.clear("churn=yes")

        await self.create([gang(f"wait{index}", 20, required="leaf") for index in range(100)])
        churning = asyncio.create_task(churn())
        await asyncio.sleep(10)
        yield
        churning.cancel()
        with suppress(asyncio.CancelledError):
            await churning
        await self.clear()
