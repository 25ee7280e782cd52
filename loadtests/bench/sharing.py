"""Fractions on the openb trace, by the protocol of FGD (Weng et al., USENIX ATC 2023), through the verbs.

OPENB in the environment names a folder with all 17 of the paper's lists; LISTS and SEEDS narrow the run.
"""

import os
import random
from pathlib import Path
from statistics import mean, stdev

import numpy as np

from loadtests.bench.common import TRACES, engine_with, has_traces
from loadtests.bench.packing import fleet_of_openb, pod_of_openb, rows_of
from scheduler.model.actions import Bind
from scheduler.sim.kube_scheduler import schedule
from tests import hami
from tests.builders import decode

UNITS = 1000
"""Of one card, as MiB."""
LISTS = (
    "default cpu050 cpu100 cpu200 cpu250 gpushare40 gpushare60 gpushare80 gpushare100 gpuspec10 gpuspec20 gpuspec25 "
    "gpuspec33 multigpu20 multigpu30 multigpu40 multigpu50"
)


def demand(row):
    return int(row["num_gpu"]) * int(row["gpu_milli"])


def arrivals(rows, seed, units):
    """Shuffled, and brought to 130% of the cluster."""
    chance, listed = random.Random(seed), sorted(rows, key=lambda row: row["name"])
    offered, total = chance.sample(listed, len(listed)), sum(map(demand, listed))
    if total < 1.3 * units:
        while total + int((row := chance.choice(listed))["gpu_milli"]) <= 1.3 * units:
            offered.append(row | {"name": f"copy-{len(offered)}"})
            total += demand(row)
    else:
        while total > 1.3 * units:
            total -= demand(offered.pop(chance.randrange(len(offered))))
    return offered


def berth(nodes):
    """A function that offers one pod, and says whether it was bound."""
    # The protocol does not limit a card's users, and its smallest share is a twentieth.
    engine = engine_with([hami.with_cards(node, memory=UNITS, users=20) for node in nodes], preemption="off")
    fleet, settings = engine._parts.ledger.fleet, engine._parts.store.settings
    names = np.array([node and node.name for node in fleet.nodes], object)

    def offer(row):
        part = {hami.MEMORY: row["gpu_milli"]} if 0 < demand(row) < UNITS else {}
        engine.apply(pod := decode(pod_of_openb(row, part), settings))
        # These pass kube-scheduler's own filters, which know nothing of cards.
        view = engine._parts.ledger.view()
        fitting = (view.booked("cpu") >= pod.shape.size[1]) & (view.booked("memory") >= pod.shape.size[2])
        if not schedule(engine, pod, names[fitting & fleet.eligible(pod.shape)].tolist()):
            engine.remove(pod.key)
        binds = [action for action in engine.advance() if isinstance(action, Bind)]
        for bind in binds:
            engine.write_finished(bind, None)
        return bool(binds)

    return offer


def best_fit(nodes):
    """The paper's baseline, which checks this harness."""
    sizes = [node["status"]["allocatable"] for node in nodes]
    cpu, memory = (np.array([int(size[name].rstrip("mMi")) for size in sizes]) for name in ("cpu", "memory"))
    cards = UNITS * (np.arange(8) < np.array([int(size[hami.GPU]) for size in sizes])[:, None])
    models = np.array([node["metadata"]["labels"]["nvidia.com/gpu.product"] for node in nodes])

    def offer(row):
        cores, mebibytes, count, each = (int(row[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
        fits = (cpu >= cores) & (memory >= mebibytes) & ((cards >= each).sum(axis=1) >= count)
        if row.get("gpu_spec"):
            fits &= np.isin(models, row["gpu_spec"].split("|"))
        left = 0.5 * (cpu - cores) / 128_000 + 0.5 * (cards.sum(axis=1) - demand(row)) / 8000
        at = np.where(fits, (100 * (1 - left)).astype(int), -1).argmax()
        if fits[at]:
            cpu[at], memory[at] = cpu[at] - cores, memory[at] - mebibytes
            cards[at, np.where(cards[at] >= each, cards[at], UNITS + 1).argsort()[:count]] -= each
        return fits[at]

    return offer


def allocation(policy, path, seed):
    """In percent, averaged over the steps at which the demand that has arrived rounds to 100%."""
    nodes = list(fleet_of_openb())
    random.Random(seed).shuffle(nodes)
    units = UNITS * sum(int(node["status"]["allocatable"][hami.GPU]) for node in nodes)
    offer, arrived, allocated, samples = policy(nodes), 0, 0, []
    for row in arrivals(rows_of(path), seed, units):
        if round(100 * (arrived := arrived + demand(row)) / units) > 100:
            break
        allocated += demand(row) * offer(row)
        if round(100 * arrived / units) == 100:
            samples.append(100 * allocated / units)
    return mean(samples)


def main():
    folder, seeds = Path(os.environ.get("OPENB", TRACES / "openb")), range(42, 42 + int(os.environ.get("SEEDS", 10)))
    for name in os.environ.get("LISTS", LISTS).split() if has_traces() else ():
        for path in folder.glob(f"openb_pod_list_{name}.csv*"):
            ours, theirs = ([allocation(policy, path, seed) for seed in seeds] for policy in (berth, best_fit))
            spread = stdev(ours) if len(ours) > 1 else 0
            print(f"{name}: Berth {mean(ours):.2f} ± {spread:.2f}%, best fit {mean(theirs):.2f}%", flush=True)
