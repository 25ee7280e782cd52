"""Berth's CPU time for each bind, and the time from the Lease to the first gang, on a real control plane.

With BERTH_BASELINE_CHECKOUT set to another checkout's folder, the two take turns, each with its own chart.
"""

import os
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

from loadtests.bench.cluster import INSTALLS, on_cluster
from loadtests.bench.common import summary


async def take_turns(baseline, turns, trial):
    checkouts, spent = [None, baseline] if baseline else [None], defaultdict(list)
    for who in INSTALLS:
        for turn in range(turns):
            for checkout in checkouts[:: -1 if turn % 2 else 1]:
                with trial.installed(who, checkout) as members:
                    await trial.time_cases(who, members)
                spent[who, checkout].append(1000 * trial.driver.cpu["berth"] / trial.driver.pods)
        for checkout in checkouts:
            print(
                f"{trial.nodes:,} nodes, {who}, {checkout or 'this checkout'}: "
                f"{summary(spent[who, checkout], 2)} ms of CPU for each bind, "
                f"from the Lease to the first gang in {summary(trial.handovers[who, checkout], 1)} s",
                flush=True,
            )
        if baseline:
            ratios = [own / other for own, other in zip(spent[who, None], spent[who, baseline], strict=True)]
            overall = statistics.mean(spent[who, None]) / statistics.mean(spent[who, baseline])
            print(f"  {overall:.2f} times the baseline's CPU time; turn by turn {summary(ratios, 2)}", flush=True)


def main(nodes=5000, turns=6):
    baseline = os.environ.get("BERTH_BASELINE_CHECKOUT")
    on_cluster(nodes, partial(take_turns, baseline and Path(baseline).resolve(), turns))
