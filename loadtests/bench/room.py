"""What patience and moves gain, in constructed replays of ITP jobs.

A seed draws Lingjun's leaves and the movable jobs, and delays each submission by up to ten minutes.
The whole takes hours. CLUSTERS and SEEDS in the environment narrow it.
"""

import dataclasses
import os
import random
from itertools import product
from statistics import mean, stdev

from loadtests.bench.common import has_traces
from loadtests.bench.quality import scenario_at
from scheduler.sim.baselines import RULES
from scheduler.sim.replay import MULTI_NODE, replay

PATIENT, MOVING = {"queues": {"default": {"patience": 1800}}}, {"defragmentation": {"mode": "move"}}
VARIANTS = {
    "plain": {},
    "plain, capped": {"max_earmark_idle": 0.005},
    "patience": PATIENT,
    "moves": MOVING,
    "both": PATIENT | MOVING,
    "both, no cap": PATIENT | MOVING | {"max_earmark_idle": 1},
}


def measure(trace, load, seed, policy, settings):
    """Gangs in the fewest leaves, allocation and work lost in percent; two p90 waits and a p99 in hours."""
    scenario, chance = scenario_at(load, trace, seed, **settings), random.Random(seed)
    jobs = [job._replace(submit=job.submit + chance.uniform(0, 600)) for job in scenario.jobs]
    jobs = [job._replace(movable=chance.random() < 0.5 and "defragmentation" in settings) for job in jobs]
    outcome = replay(dataclasses.replace(scenario, jobs=sorted(jobs, key=lambda job: job.submit)), policy)
    large, small = outcome.wait_seconds[MULTI_NODE], outcome.wait_seconds["1 GPU"]
    useful = outcome.allocation * (1 - outcome.lost_to_moves)
    hours = (seconds / 3600 for seconds in (large.p90, small.p90, large.p99))
    return 100 * outcome.fewest_domains, 100 * useful, 100 * outcome.lost_to_moves, *hours


def show(label, results):
    fewest, allocation, lost, large, small, longest = map(mean, zip(*results, strict=True))
    spread = stdev(result[0] for result in results) if len(results) > 1 else 0
    print(
        f"  {label:32} fewest leaves {fewest:5.1f} ± {spread:4.1f}%, allocation {allocation:4.1f}%, lost {lost:4.2f}%, "
        f"p90 wait {large:5.1f} h multi-node and {small:5.1f} h for 1 GPU, p99 {longest:5.1f} h multi-node",
        flush=True,
    )


def main():
    clusters, seeds = os.environ.get("CLUSTERS", "02 03 06 04").split(), range(1, int(os.environ.get("SEEDS", 5)) + 1)
    for cluster, load in product(clusters if has_traces() else (), (0.7, 0.8, 0.9)):
        trace = f"cluster{cluster}"
        print(f"{trace} at {load:.0%} load, {len(seeds)} seeds")
        for label, settings in (("", {}), (" with patience", PATIENT)):
            rules = {rule: [measure(trace, load, seed, rule, settings) for seed in seeds] for rule in RULES}
            best = max(rules, key=lambda rule: mean(result[0] for result in rules[rule]))
            show(best + label, rules[best])
        for label, settings in VARIANTS.items():
            show(f"berth, {label}", [measure(trace, load, seed, "berth", settings) for seed in seeds])
