"""What idle jobs cost the others, and what `when_idle` gives back, in replays of Venus.

One in twenty of the jobs of one node keep their GPUs once their work is done, for 8 hours on average. CELLS narrows it.
"""

import dataclasses
import os
import random

from loadtests.bench.common import has_traces
from loadtests.bench.delay import SIZES, delays, scenario_of, shown
from scheduler.model.settings import Settings
from scheduler.sim.replay import replay

SHARE, MEAN_HOURS = 0.05, 8


def with_idlers(scenario):
    chance = random.Random(1)

    def idles(job):
        return chance.expovariate(1 / (3600 * MEAN_HOURS)) if job.gpus <= 8 and chance.random() < SHARE else 0

    return dataclasses.replace(scenario, jobs=[job._replace(idles=idles(job)) for job in scenario.jobs])


def main():
    for name in os.environ.get("CELLS", "Venus 1,Venus 2,Venus 3").split(",") if has_traces() else ():
        scenario = with_idlers(scenario_of(name, SIZES[name][1]))
        work = sum(job.gpus * job.duration for job in scenario.jobs) / 3600
        for what in ("report", "yield", "stop"):
            settings = Settings(queues={"default": {"when_idle": what}})
            outcome = replay(dataclasses.replace(scenario, settings=settings), "berth")
            print(
                f"{name}, {what}: {outcome.idle_gpu_hours:,.0f} idle GPU-hours beside {work:,.0f} of work, "
                f"{outcome.stopped_as_idle:,} jobs stopped, delay {shown(delays(outcome))} h",
                flush=True,
            )
