"""The planner, the victim search and the pass over the waiting line."""

import os
import sys
import tracemalloc
from functools import partial

from loadtests.bench.common import engine_with, milliseconds
from scheduler.analysis.victims import choose_victims
from scheduler.gangs.demand import Demand
from scheduler.kube import samples
from scheduler.model.actions import Planned
from scheduler.model.request import Request, Role
from scheduler.placement.planner import plan
from scheduler.queries.models import PlacementQuery
from scheduler.queries.placements import request_of
from tests.builders import decode, gang, pod
from tests.tools import ROOT, run

WHOLE = decode(pod("whole")).shape


def request(pods):
    return Request((Role(WHOLE, tuple(range(pods))),))


def plan_time(nodes, pods, repeats=9):
    view = engine_with(samples.fleet(nodes, 0.5)).snapshot().view
    assert len(plan(view, request(pods)).nodes) == pods
    took = milliseconds(lambda: plan(view, request(pods)), repeats)
    if repeats == 1:
        return took, None
    tracemalloc.start()
    plan(view, request(pods))
    memory = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return took, memory


def nested_plans():
    view = engine_with(samples.fleet(5000, 0.5)).snapshot().view
    plain = milliseconds(lambda: plan(view, request(512)), 25)
    for segments in ("64@spine,8@leaf", "32@spine,8@leaf", "32@spine,4@leaf"):
        nested = request_of(PlacementQuery(pods=512, gpus_per_pod=8, segments=segments), view.fleet)
        assert len(plan(view, nested).nodes) == 512
        took = milliseconds(partial(plan, view, nested), 25)
        print(
            f"512 pods in segments of {segments} on 5,000 nodes: {took:.2f} ms, {took / plain:.1f} times a plain plan"
        )


def victim_search(plain):
    for label, size in (("5,000 lone pods", 1), ("625 gangs of 8", 8)):
        running = []
        for index in range(5000):
            job = index // size
            document = samples.pod(
                f"v-{index}", on=f"gpu-{index:05}", gang=f"j{job}" * (size > 1), size=size * (size > 1)
            )
            document["spec"]["priority"] = job % 3
            document["status"]["startTime"] = f"2026-01-01T{job * 7 % 24:02}:{job * 13 % 60:02}:00Z"
            running.append(document)
        snapshot = engine_with([*samples.fleet(5000), *running]).snapshot()
        demand = Demand(request(512), {}, "default", 10, 0)

        def search(snapshot=snapshot, demand=demand):
            assert len(choose_victims(snapshot, "new", demand).nodes) == 512

        took = milliseconds(search)
        print(f"victims for 512 pods among {label}: {took:.0f} ms, {took / plain:.1f} times a plain plan")


def waiting_line():
    running = [samples.pod(f"v-{index}", on=f"gpu-{index:05}") for index in range(5000)]
    waiting = [
        member
        for index in range(1000)
        for member in gang(f"w{index}", 2 + index % 7, requests={"cpu": str(1 + index % 13)})
    ]
    engine, plans = engine_with([*samples.fleet(5000), *running, *waiting]), []
    ending = iter(running)

    def event():
        engine.remove(("Pod", next(ending)["metadata"]["uid"]))
        plans.extend(action for action in engine.advance() if isinstance(action, Planned))

    took = milliseconds(event, 40)
    print(
        f"1,000 gangs of 91 kinds waiting, 40 nodes freed one by one: {len(plans)} plans in all, {took:.1f} ms an event"
    )


def main():
    times = {case: plan_time(*case) for case in ((500, 64), (5000, 64), (50_000, 64), (5000, 512), (50_000, 512))}
    for (nodes, pods), (took, memory) in times.items():
        print(f"{pods} whole-node pods on {nodes:,} half-filled nodes: {took:.2f} ms, {memory:.2f} MiB")
    code = "from loadtests.bench.planner import plan_time; print(plan_time(5000, 512, repeats=1)[0])"
    plain, uncompiled = (
        times[5000, 512][0],
        float(run(sys.executable, "-c", code, cwd=ROOT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}).stdout),
    )
    print(f"the same kernels uncompiled, 512 on 5,000: {uncompiled:.0f} ms, {uncompiled / plain:.0f} times as long")
    nested_plans()
    victim_search(plain)
    waiting_line()
