"""How late jobs finish under Berth, as a ratio to the greedy rule, in twelve replays of production traces.

Each variant takes about a quarter of an hour. VARIANTS and CELLS in the environment narrow it, as in
VARIANTS=default,limits CELLS="Venus 1,Venus 2".
"""

import dataclasses
import os
import random
import time
from statistics import geometric_mean

from loadtests.bench.common import TRACES, has_traces
from scheduler.kube import samples
from scheduler.model.settings import Settings
from scheduler.sim.replay import Scenario, replay
from scheduler.sim.trace import read_trace
from tests.builders import decode

SIZES = {
    "Venus 1": ("venus/part1", 72, 64),
    "Venus 2": ("venus/part2", 79, 70),
    "Venus 3": ("venus/part3", 76, 67),
    "Venus 4": ("venus/part4", 88, 78),
    "Venus 5": ("venus/part5", 95, 85),
    "ITP 04": ("itp/cluster04", 77, 69),
}
"""The trace, and the nodes on which it makes a load of 80% and of 90%."""
TUNED_ON = ("Venus 1", "Venus 2", "Venus 3")


def scenario_of(name, nodes):
    fleet = [decode(document) for document in samples.fleet(nodes) if document["kind"] == "Node"]
    return Scenario(fleet, read_trace(TRACES / f"{SIZES[name][0]}.csv.gz").jobs, Settings(), slowdown=0.1)


def overstated(scenario):
    chance = random.Random(1)
    jobs = [job._replace(time_limit=job.duration * chance.uniform(1, 5)) for job in scenario.jobs]
    return dataclasses.replace(scenario, jobs=jobs, deadlines=True)


def half_movable(scenario):
    chance = random.Random(1)
    jobs = [job._replace(movable=chance.random() < 0.5) for job in scenario.jobs]
    return dataclasses.replace(scenario, jobs=jobs, settings=Settings(defragmentation={"mode": "move"}))


def changed(**fields):
    return lambda scenario: dataclasses.replace(scenario, **fields)


VARIANTS = {
    "easy": changed(),
    "default": changed(),
    "limits": changed(deadlines=True),
    "overstated": overstated,
    "slowdown": changed(slowdown=0.3, settings=Settings(spread_slowdown=0.3)),
    "movable": half_movable,
    "patience": changed(slowdown=0.3, settings=Settings(spread_slowdown=0.3, queues={"default": {"patience": 1800}})),
    "later": changed(settings=Settings(timing={"earmark_after": 12 * 3600})),
}


def delays(outcome):
    return [seconds / 3600 for seconds in outcome.delay_seconds.model_dump().values()]


def shown(numbers):
    return " / ".join(f"{number:.2f}" for number in numbers)


def measure(variant, names):
    ratios, done_twice = {}, []
    for name in names:
        for load, nodes in zip((80, 90), SIZES[name][1:], strict=True):
            scenario, began = VARIANTS[variant](scenario_of(name, nodes)), time.process_time()
            ours, seconds = replay(scenario, "easy" if variant == "easy" else "berth"), time.process_time() - began
            greedy = replay(scenario, "greedy")
            ratios[name, load] = [one / other for one, other in zip(delays(ours), delays(greedy), strict=True)]
            done_twice.append((ours.done_twice, sum(job.gpus * job.duration for job in scenario.jobs)))
            print(
                f"  {name}, {load}%: {shown(delays(ours))} h against {shown(delays(greedy))}, "
                f"allocation {100 * (ours.allocation - greedy.allocation):+.2f} points, "
                f"{ours.done_twice:.2%} done twice, {ours.not_run} not run, {seconds:.0f} s of CPU",
                flush=True,
            )
    groups = {"all": SIZES.keys(), "tuned on": TUNED_ON, "the rest": SIZES.keys() - TUNED_ON}
    for label, group in groups.items():
        if rows := [ratio for (name, _), ratio in ratios.items() if name in group]:
            print(f"  {label}: {shown(map(geometric_mean, zip(*rows, strict=True)))} of greedy's")
    print(f"  done twice: {sum(share * work for share, work in done_twice) / sum(work for _, work in done_twice):.2%}")


def main():
    for variant in os.environ.get("VARIANTS", ",".join(VARIANTS)).split(",") if has_traces() else ():
        print(f"{variant}: mean / by GPU / longest", flush=True)
        measure(variant, os.environ.get("CELLS", ",".join(SIZES)).split(","))
