"""What node failures cost a 512-GPU job that requires one spine, on 1,024 nodes at 90% load."""

import math
import random
import time

from scheduler.kube import samples
from scheduler.model.settings import Settings
from scheduler.sim.outages import DAY, Outages
from scheduler.sim.outcome import MULTI_NODE
from scheduler.sim.replay import REQUEUE, Scenario, replay
from scheduler.sim.trace import Job
from tests.builders import decode

NODES, LOAD, DAYS, NODE_DAYS = 1024, 0.9, 60, 150
LARGE_GPUS, LARGE_CLASS = 512, f"{MULTI_NODE}, in one spine"
SIZES = {1: 8, 2: 6, 4: 6, 8: 6, 16: 4, 32: 2}
"""The other jobs: nodes, and how often."""
MEAN_HOURS, SIGMA = 24, 1.0
SEEDS = (1, 2, 3)


def trace(seed, spares=0, priority=0):
    """The large job runs throughout. The others arrive at random, and run for a log-normal time."""
    chance, jobs, now = random.Random(seed), [Job(0, DAYS * DAY, LARGE_GPUS, priority, "", "spine", spares)], 0.0
    mean_nodes = sum(nodes * often for nodes, often in SIZES.items()) / sum(SIZES.values())
    mean_seconds, others = MEAN_HOURS * 3600, LOAD * NODES - LARGE_GPUS / 8
    while (now := now + chance.expovariate(others / mean_nodes / mean_seconds)) < DAYS * DAY:
        (nodes,) = chance.choices(list(SIZES), list(SIZES.values()))
        jobs.append(Job(now, chance.lognormvariate(math.log(mean_seconds) - SIGMA**2 / 2, SIGMA), 8 * nodes))
    return jobs


def measure(policy, seeds=SEEDS, **large_job):
    nodes, began = [decode(document) for document in samples.fleet(NODES)], time.process_time()
    outcomes = [
        replay(Scenario(nodes, trace(seed, **large_job), Settings(), outages=Outages(NODE_DAYS, seed=seed)), policy)
        for seed in seeds
    ]
    losses = [outcome.lost_to_failures[LARGE_CLASS] for outcome in outcomes]
    count, minutes = sum(lost.interruptions for lost in losses), [lost.seconds / 60 for lost in losses]
    each = ", ".join(f"{total / lost.interruptions:.1f}" for total, lost in zip(minutes, losses, strict=True))
    goodput = sum(outcome.goodput for outcome in outcomes) / len(seeds)
    wait = sum(outcome.wait_seconds[MULTI_NODE].p90 for outcome in outcomes) / len(seeds) / 60
    return (
        f"lost {sum(minutes) / 60:.1f} h in {count} interruptions, {sum(minutes) / count:.1f} min each ({each}); "
        f"goodput {goodput:.2%}; others' p90 wait {wait:.1f} min; "
        f"{sum(outcome.preemptions for outcome in outcomes)} preemptions; {time.process_time() - began:.0f} s of CPU"
    )


def main():
    print("back in line, no reservations:", measure("kueue"), flush=True)
    print("back in line, under Berth:", measure(REQUEUE), flush=True)
    print("Berth:", measure("berth"), flush=True)
    print("Berth, 2 spares:", measure("berth", spares=2), flush=True)
