"""How often a job's real start falls inside the range that `berth queue` gave, on replayed traces."""

import csv
import statistics
from dataclasses import replace
from itertools import zip_longest

from loadtests.bench.common import TRACES, has_traces
from scheduler.analysis.forecast import forecast
from scheduler.model.settings import Settings
from scheduler.model.text import roughly
from scheduler.sim.replay import Scenario, replay
from scheduler.sim.trace import read_trace
from tests.builders import decode, node

CASES = (("cluster03", 0.8), ("cluster05", 0.8), ("cluster02", 0.8), ("cluster04", 0.8), ("cluster04", 0.9))
BETWEEN_LOOKS = 3600


def lingjun(count):
    """Whole leaves, from each spine in turn."""
    spines = {}
    with (TRACES / "lingjun-topology/topo.csv").open() as stream:
        for index, row in enumerate(csv.DictReader(stream)):
            host = node(f"host-{index}", leaf=row["ASW"], spine=row["PSW"])
            spines.setdefault(row["PSW"], {}).setdefault(row["ASW"], []).append(host)
    by_spine = [list(leaves.values()) for leaves in spines.values()]
    leaves = [leaf for turn in zip_longest(*by_spine) for leaf in turn if leaf]
    return [decode(host) for leaf in leaves for host in leaf][:count]


def scenario_at(load, trace):
    jobs = read_trace(TRACES / f"itp/{trace}.csv.gz").jobs
    demand = sum(job.gpus * job.duration for job in jobs) / (jobs[-1].submit - jobs[0].submit)
    return Scenario(lingjun(round(demand / load / 8)), jobs, Settings())


def estimates_and_waits(scenario):
    """The queue is read about once an hour. A job counts once, with the first estimate that it was given."""
    given, started, looked = {}, {}, [-BETWEEN_LOOKS]

    def observe(policy, now, runs):
        started.update((run.number, now) for run in runs)
        if now >= looked[0] + BETWEEN_LOOKS:
            looked[0], snapshot = now, policy.snapshot()
            for gang_id, start in forecast(snapshot).items():
                given.setdefault(int(snapshot.jobs[gang_id].name.partition(".")[0]), (now, start[1:]))

    replay(replace(scenario, observer=observe), "berth")
    return [(within, started[number] - then) for number, (then, within) in given.items()]


def main():
    for trace, load in CASES if has_traces() else ():
        every = estimates_and_waits(scenario_at(load, trace))
        known = [(*within, wait) for within, wait in every if None not in within]
        sooner = sum(wait < earliest for earliest, _, wait in known) / len(known)
        later = sum(wait > latest for _, latest, wait in known) / len(known)
        width = statistics.median(latest - earliest for earliest, latest, _ in known)
        print(
            f"{trace} at {load:.0%} load: {len(known):,} estimates and {len(every) - len(known):,} unknown; "
            f"{1 - sooner - later:.0%} started inside the range, {sooner:.0%} sooner and {later:.0%} later; "
            f"the median range is {roughly(width)} wide, "
            f"and the median wait {roughly(statistics.median(wait for *_, wait in known))}",
            flush=True,
        )
