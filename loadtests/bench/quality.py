"""Placement against the baselines: on random trees, and in a constructed replay of ITP jobs on Lingjun's network."""

import csv
import random
from collections import Counter
from itertools import zip_longest

import numpy as np

from loadtests.bench.common import TRACES, has_traces
from scheduler.cli.simulation import show_outcomes
from scheduler.model.request import Request, Role
from scheduler.model.settings import Settings
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import plan
from scheduler.placement.usage import Payer
from scheduler.sim.baselines import RULES
from scheduler.sim.plot import draw
from scheduler.sim.policies import network_of
from scheduler.sim.replay import POLICIES, Scenario, replay
from scheduler.sim.trace import read_trace
from tests.builders import decode, node, pod
from tests.tools import ROOT

TREES = 200


def random_trees():
    chance, settings = random.Random(1), Settings()
    shape, tally = decode(pod("whole")).shape, Counter()
    for _ in range(TREES):
        ledger, fullness = Ledger(), chance.uniform(0.2, 0.8)
        for spine in range(chance.randint(2, 8)):
            for leaf in range(chance.randint(4, 16)):
                for index in range(chance.choice((8, 16, 32))):
                    name = f"s{spine}l{leaf}n{index}"
                    ledger.set_node(decode(node(name, leaf=f"l{leaf}", spine=f"s{spine}"), settings))
                    if chance.random() < fullness:
                        ledger.charge(name, name, shape.requests, Payer(""))
        view = ledger.view()
        network, slots = network_of(view.fleet), view.slots(shape)
        pods = min(2 ** chance.randint(1, 9), int(slots.sum()))

        def cost(rows, network=network, slots=slots):
            touched = [np.unique(tier[rows]) for tier in network.tiers]
            return [
                *map(len, touched[::-1]),
                *(network.room(slots, depth)[domains].sum() for depth, domains in enumerate(touched)),
            ]

        ours = cost(view.fleet.rows_of(plan(view, Request((Role(shape, tuple(range(pods))),))).nodes.values()))
        for name, rule in RULES.items():
            theirs, spans = cost(rule(network, view.free_of("nvidia.com/gpu"), slots, pods)), len(network.tiers)
            tally[name, "higher"] += ours > theirs
            tally[name, "lower"] += ours < theirs
            tally[name, "fewer"] += ours[:spans] < theirs[:spans]
    for name in RULES:
        print(
            f"{TREES} random trees against {name}: Berth's cost is higher in {tally[name, 'higher']}, "
            f"lower in {tally[name, 'lower']} (by fewer domains in {tally[name, 'fewer']})"
        )


def lingjun(count, seed=0):
    """Whole leaves, from each spine in turn. A seed shuffles each spine's."""
    spines = {}
    with (TRACES / "lingjun-topology/topo.csv").open() as stream:
        for index, row in enumerate(csv.DictReader(stream)):
            host = node(f"host-{index}", leaf=row["ASW"], spine=row["PSW"])
            spines.setdefault(row["PSW"], {}).setdefault(row["ASW"], []).append(host)
    by_spine = [list(leaves.values()) for leaves in spines.values()]
    for leaves in by_spine if seed else ():
        random.Random(seed).shuffle(leaves)
    leaves = [leaf for turn in zip_longest(*by_spine) for leaf in turn if leaf]
    return [decode(host) for leaf in leaves for host in leaf][:count]


def scenario_at(load, trace="cluster04", seed=0, **settings):
    jobs = read_trace(TRACES / f"itp/{trace}.csv.gz").jobs
    demand = sum(job.gpus * job.duration for job in jobs) / (jobs[-1].submit - jobs[0].submit)
    return Scenario(lingjun(round(demand / load / 8), seed), jobs, Settings(**settings))


def main():
    random_trees()
    if not has_traces():
        return
    results = {}
    for load in (0.7, 0.8, 0.9):
        scenario = scenario_at(load)
        title = f"ITP cluster04 on {len(scenario.nodes)} Lingjun nodes, {load:.0%} load (a constructed scenario)"
        plain = replay(scenario_at(load, max_earmarks=0), "berth").model_copy(update={"policy": "berth, no earmarks"})
        first, *others = (replay(scenario, policy) for policy in POLICIES)
        results[title] = [first, plain, *others]
        print(title)
        show_outcomes(results[title])
    (ROOT / "build").mkdir(exist_ok=True)
    draw(results, ROOT / "build/replay.png")
    print("the plot is in build/replay.png")
