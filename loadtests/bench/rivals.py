"""Berth, stock kube-scheduler, Volcano, KAI and Kueue in turn on one control plane: how fast they bind, and how close.

The programs come from BERTH_NEIGHBOURS. PARTS=rates or PARTS=closeness runs one half.
"""

import asyncio
import os
import statistics
import sys
from collections import Counter, defaultdict
from itertools import product

import psutil

from loadtests.bench.cluster import CASES, on_cluster
from loadtests.bench.common import summary
from loadtests.bench.contenders import BERTH, CONTENDERS, RIVALS
from scheduler.kube import samples
from tests.builders import flatten, merged
from tests.e2e.control_plane import PODS, collection
from tests.neighbours.programs import bring_up_loopback, definitions, folder_of
from tests.nodes.namespaces import check_namespaces, confined
from tests.tools import ROOT, Missing, eventually, program

TURNS, FLEETS = 3, (2000, 5000)
CLOSENESS_NODES, FILLED, SEEDS, GANG_SIZES = 1024, (0.3, 0.5, 0.7), range(3), (4, 8, 16, 32, 64, 128)
_PROGRAMS = ("volcano-controllers", "volcano-scheduler", "kai-scheduler", "kai-binder", "kueue")
_TO_SEE_IT = 1.5
"""Seconds for a scheduler's cache to show that pods have gone, which none of them reports."""


async def start(trial, running, gangs, size):
    """Seconds until all are bound. The driver is left with their nodes."""
    names = []

    def build(run, labels):
        names.extend(f"{run}x{index}" for index in range(gangs))
        return [running.members(name, size, labels=labels) for name in names]

    async def create(pods):
        if groups := [running.group(name, size) for name in names if running.group]:
            await trial.driver.create(groups, collection(groups[0]))
        await trial.driver.create(pods)

    seconds = await trial.driver.bind_all(build, create)
    if running.leftovers:
        trial.plane.api.delete(running.leftovers).raise_for_status()
    eventually(
        lambda: not trial.plane.api.get(f"{PODS}?labelSelector=run&limit=1").json()["items"], "its pods have gone"
    )
    await asyncio.sleep(_TO_SEE_IT)
    return seconds


def _processes(running):
    started = [psutil.Process(one.popen.pid) for one in running.processes]
    return [*started, *(child for one in started for child in one.children(recursive=True))]


async def rates(trial):
    nodes, speeds, cpu, memory = list(samples.fleet(trial.nodes)), *(defaultdict(list) for _ in range(3))
    for _, (who, contender) in product(range(TURNS), CONTENDERS.items()):
        with contender(trial.plane, nodes) as running:
            await start(trial, running, 1, 64)
            trial.driver.measure(_processes(running))
            for case, (gangs, size) in CASES.items():
                speeds[case, who].append(gangs * size / await start(trial, running, gangs, size))
            cpu[who].append(1000 * trial.driver.cpu.total() / trial.driver.pods)
            memory[who].append(sum(one.memory_info().rss for one in _processes(running)) / 2**20)
    for who in CONTENDERS:
        each = ", ".join(f"{case}: {summary(speeds[case, who])} pods/s" for case in CASES)
        print(
            f"{trial.nodes:,} nodes, {who}: {each}; {summary(cpu[who], 1)} ms of CPU a pod; {summary(memory[who])} MiB"
        )
    for case in CASES:
        fastest = max(RIVALS, key=lambda who, case=case: statistics.median(speeds[case, who]))
        ratio = statistics.median(speeds[case, BERTH]) / statistics.median(speeds[case, fastest])
        print(f"{trial.nodes:,} nodes, {case}: {BERTH}, binds {ratio:.1f} times as fast as {fastest}", flush=True)


async def closeness(trial):
    nodes, spans = list(samples.fleet(trial.nodes)), defaultdict(list)
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
    background = {"metadata": {"namespace": "default"}, "spec": {"schedulerName": "none"}}
    for who in (BERTH, "stock", *RIVALS):
        with CONTENDERS[who](trial.plane, nodes) as running:
            for filled, seed in product(FILLED, SEEDS):
                pods = [
                    merged(one, background) for one in samples.fleet(trial.nodes, filled, seed) if one["kind"] == "Pod"
                ]
                await trial.driver.create(flatten(pods))
                await asyncio.sleep(_TO_SEE_IT)
                for size in GANG_SIZES:
                    await start(trial, running, 1, size)
                    used = [labels[name] for name in trial.driver.nodes]
                    spans[who].append(tuple(len({one[key] for one in used}) for key in (samples.SPINE, samples.LEAF)))
                await trial.driver.clear()
    for who, found in spans.items():
        spines, leaves = map(statistics.mean, zip(*found, strict=True))
        order = Counter((ours < theirs) - (ours > theirs) for ours, theirs in zip(spans[BERTH], found, strict=True))
        fewer_leaves = sum(theirs[1] < ours[1] for ours, theirs in zip(spans[BERTH], found, strict=True))
        print(
            f"{len(found)} gangs, {who}: {spines:.2f} spines and {leaves:.2f} leaves on average; Berth is closer for "
            f"{order[1]} and less close for {order[-1]}; it has more leaves for {fewer_leaves}"
        )


def main():
    try:
        for name in _PROGRAMS:
            folder_of(name)
        check_namespaces()
        for name in ("etcd", "bwrap"):
            program(name)
    except Missing as reason:
        return print(f"skipped: {reason}")
    if status := confined(sys.executable, "-m", __name__, cwd=ROOT):
        sys.exit(status)
    return None


if __name__ == "__main__":
    bring_up_loopback()
    parts = os.environ.get("PARTS", "rates closeness")
    runs = [(size, rates) for size in FLEETS if "rates" in parts] + [(CLOSENESS_NODES, closeness)] * (
        "closeness" in parts
    )
    for size, measure in runs:
        on_cluster(size, measure, standing=definitions(*_PROGRAMS))
