"""Placement against the baselines, on random trees."""

import random
from collections import Counter

import numpy as np

from scheduler.model.request import Request, Role
from scheduler.model.settings import Settings
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import plan
from scheduler.placement.usage import Payer
from scheduler.sim.baselines import RULES
from scheduler.sim.policies import network_of
from tests.builders import decode, node, pod

TREES = 200


def main():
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
