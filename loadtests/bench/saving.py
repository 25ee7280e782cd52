"""What it changes when half the jobs save as they are stopped, in replays of Venus. CELLS narrows it."""

import dataclasses
import os
import random

from loadtests.bench.common import has_traces
from loadtests.bench.delay import SIZES, delays, scenario_of, shown
from scheduler.sim.replay import replay


def main():
    for name in os.environ.get("CELLS", "Venus 1,Venus 2,Venus 3").split(",") if has_traces() else ():
        scenario = scenario_of(name, SIZES[name][1])
        for share in (0, 0.5):
            chance = random.Random(1)
            jobs = [job._replace(saves=chance.random() < share) for job in scenario.jobs]
            outcome = replay(dataclasses.replace(scenario, jobs=jobs), "berth")
            print(
                f"{name}, {share:.0%} save: delay {shown(delays(outcome))} h, {outcome.take_backs:,} jobs taken back, "
                f"{outcome.done_twice:.2%} of GPU time lost",
                flush=True,
            )
