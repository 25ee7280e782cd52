"""Upkeep on a fragmented openb cluster, and the time that a plan of moves takes on 5,000 nodes."""

import random

from msgspec.structs import replace

from loadtests.bench.common import engine_with, has_traces, milliseconds
from loadtests.bench.packing import SEEDS, fleet_of_openb, pods_of_openb
from loadtests.bench.planner import plan_time, request
from scheduler.analysis.movable import movable
from scheduler.analysis.moves import MoveSearch
from scheduler.kube import samples
from scheduler.model import keys
from scheduler.model.pod import Owner
from tests.builders import decode


def as_movable(pod):
    notes = pod.annotations | {keys.MOVABLE: "true"}
    return replace(pod, annotations=notes, owner=Owner("StatefulSet", pod.name, pod.name))


def search(snapshot):
    return MoveSearch(snapshot, movable(snapshot))


def part_used(engine):
    view = engine._parts.ledger.view()
    free = view.whole_gpus(view.free)
    return int(((free > 0) & (free < view.whole_gpus(view.allocatable))).sum())


def upkeep(seed):
    """The cluster is filled, a fifth of its pods end at random, and half of the rest may move."""
    engine, chance = engine_with(fleet_of_openb()), random.Random(seed)
    ledger, running = engine._parts.ledger, []
    for pod in pods_of_openb("multigpu20", seed, ledger.capacity()["gpu"]):
        if len(rows := ledger.view().slots(pod.shape).nonzero()[0]):
            pod = replace(pod, node=ledger.fleet.node(rows[0]).name, phase="Running")
            running.append(as_movable(pod) if chance.random() < 0.5 else pod)
            engine.apply(running[-1])
    for pod in chance.sample(running, len(running) // 5):
        engine.remove(pod.key)
    before, moved = part_used(engine), 0
    while found := search(engine.snapshot()).upkeep():
        for move in found.moves:
            engine.remove(move.first.key)
            engine.apply(replace(move.first, node=move.nodes[0], annotations={}))  # It rests now.
        moved += len(found.moves)
    print(f"openb, seed {seed}: {before} part-used nodes, and {part_used(engine)} after {moved} moves")


def planning():
    engine = engine_with([])
    for value in map(decode, samples.fleet(5000, 1)):
        engine.apply(as_movable(value) if value.key[0] == "Pod" else value)
    engine.apply(decode(samples.node("unused", labels={samples.LEAF: "leaf-0", samples.SPINE: "spine-0"})))
    snapshot, plain = engine.snapshot(), plan_time(5000, 512)[0]
    view = snapshot.view
    for label, look in (
        ("upkeep", lambda: search(snapshot).upkeep()),
        ("a gang of 32", lambda: search(snapshot).for_gang(view, view, request(32))),
        ("a gang of 4 in one leaf", lambda: search(snapshot).for_gang(view, view, request(4), closest=True)),
    ):
        found, took = look(), milliseconds(look)
        print(f"5,000 nodes, {label}: {len(found.moves)} moves in {took:.0f} ms, {took / plain:.0f} times a plain plan")


def main():
    for seed in SEEDS if has_traces() else ():
        upkeep(seed)
    planning()
