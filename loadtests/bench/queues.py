"""What a large tree of queues costs an event, and how fairly three greedy teams are served over a month."""

import random
from itertools import product

from loadtests.bench.common import engine_with, milliseconds
from scheduler.kube import samples
from scheduler.model.actions import Decision
from scheduler.model.settings import Settings
from scheduler.sim.replay import Scenario, replay
from scheduler.sim.trace import Job
from tests.builders import decode, pod

DAY, DAYS, NODES, SEEDS = 86400, 30, 64, (1,)
TEAMS = {"small": (1, (1, 2, 4, 8)), "medium": (2, (8, 16, 32)), "large": (4, (64, 128))}
"""Each one's weight, and the GPUs of its jobs."""


def tree():
    """4, 20, 100 and 1,000 at its four levels."""
    queues = {}
    for path in product(range(4), range(5), range(5), range(10)):
        for depth in range(1, 5):
            parent = "-".join(map(str, ("q", *path[: depth - 1]))) if depth > 1 else ""
            guaranteed = {"H100": 40 * (250, 50, 10, 1)[depth - 1]}
            queues["-".join(map(str, ("q", *path[:depth])))] = {
                "parent": parent,
                "guaranteed": guaranteed,
                "weight": 1 + path[depth - 1] % 3,
            }
    return queues


def event_cost(queues):
    """On 5,000 full nodes with 10,000 pods waiting, one pod ends and another takes its place."""
    leaves = [name for name in queues if name.count("-") == 4] or list(queues)
    running = [samples.pod(f"v-{index}", on=f"gpu-{index:05}") for index in range(5000)]
    waiting = [pod(f"w-{index}", requests={"cpu": str(1 + index % 7)}) for index in range(10_000)]
    for index, document in enumerate(running + waiting):
        document["metadata"].setdefault("labels", {})["berth.dev/queue"] = leaves[index % len(leaves)]
    engine, ending, started = engine_with([*samples.fleet(5000), *running, *waiting], queues=queues), iter(running), []

    def event():
        engine.remove(("Pod", next(ending)["metadata"]["uid"]))
        started.extend(action for action in engine.advance() if isinstance(action, Decision))

    took = milliseconds(event, 101)
    assert len(started) == 101
    return took


def greedy_teams(seed, order):
    """Each submits enough to fill four fifths of the cluster. Jobs last 1 to 12 hours."""
    chance, jobs = random.Random(seed), []
    for team, (_, sizes) in zip(TEAMS, order, strict=True):
        gap, now = sum(sizes) / len(sizes) * 6.5 * 3600 / (0.8 * 8 * NODES), 0.0
        while (now := now + chance.expovariate(1 / gap)) < DAYS * DAY:
            jobs.append(Job(now, chance.uniform(1, 12) * 3600, chance.choice(sizes), 0, team))
    return sorted(jobs, key=lambda job: job.submit)


def month(seed, order):
    nodes, jobs = [decode(document) for document in samples.fleet(NODES)], greedy_teams(seed, order)
    weights = {team: weight for team, (weight, _) in TEAMS.items()}
    settings = Settings(queues={team: {"weight": weight} for team, weight in weights.items()})
    shared, plain = (replay(Scenario(nodes, jobs, one, stop_at_last=True), "berth") for one in (settings, Settings()))
    total = sum(shared.gpu_hours.values())
    errors = [shared.gpu_hours[team] / total / (weight / sum(weights.values())) - 1 for team, weight in weights.items()]
    print(
        f"seed {seed}, largest jobs of {[max(sizes) for _, sizes in order]} GPUs for weights {list(weights.values())}: "
        f"GPU-hours off their shares by {', '.join(f'{error:+.1%}' for error in errors)}; "
        f"allocation {shared.allocation:.1%}, and {plain.allocation:.1%} with no queues",
        flush=True,
    )


def main():
    one, many = event_cost({"all": {}}), event_cost(tree())
    print(
        f"an event with one queue: {one:.2f} ms; with 1,000 four deep: {many:.2f} ms, {many / one:.1f} times",
        flush=True,
    )
    for seed, order in product(SEEDS, (list(TEAMS.values()), list(TEAMS.values())[::-1])):
        month(seed, order)
