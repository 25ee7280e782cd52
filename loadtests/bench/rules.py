"""What rules between pods cost a plan, on a cluster where a tenth of 100,000 pods have terms of their own."""

from itertools import chain
from statistics import median

import psutil

from loadtests.bench.common import engine_with, milliseconds
from loadtests.objects import realistic, services
from scheduler.gangs.demand import Traits, request_for
from scheduler.kube import samples
from scheduler.model.objects import Terms
from scheduler.placement.planner import plan
from tests.builders import decode, gang
from tests.pod_rules import ZONE, apart, of_gang, spread

NODES, PODS, MEMBERS, ZONES = 5000, 100_000, 512, 4


def zoned_fleet():
    for document in samples.fleet(NODES, 0.5):
        if document["kind"] == "Node":
            number = int(document["metadata"]["name"].rpartition("-")[2])
            document["metadata"]["labels"][ZONE] = f"zone-{number * ZONES // NODES}"
        yield document


def neighbours(with_terms):
    for index, document in enumerate(map(realistic, services(PODS, NODES))):
        if with_terms and index // 20 % 10 == 0:
            instance = "app.kubernetes.io/instance"
            document["spec"] |= apart({instance: document["metadata"]["labels"][instance]})
        yield document


def plan_time(engine, **rules):
    """With a pod come and gone before each plan, as on a live cluster, so that no tally is left from the last."""
    pods = dict(enumerate(map(decode, gang("g", MEMBERS, **rules))))
    request = request_for({rank: Traits(pod.shape) for rank, pod in pods.items()}, Terms(), 0, pods)
    passing = decode(samples.pod("passing", 0, on="gpu-00000"))

    def once():
        engine.apply(passing)
        engine.remove(passing.key)
        assert len(plan(engine._parts.ledger.view(), request).nodes) == MEMBERS

    return milliseconds(once, 21)


def main():
    rules = apart(of_gang("g")) | spread(of_gang("g"), ZONE)
    for with_terms in (True, False):
        engine = engine_with(chain(zoned_fleet(), neighbours(with_terms)))
        turns = [(plan_time(engine), plan_time(engine, **rules)) for _ in range(9)]
        plain, ruled = map(median, zip(*turns, strict=True))
        print(f"{MEMBERS} pods beside {PODS:,}, of which {'a tenth' if with_terms else 'none'} have terms:")
        print(f"  plain {plain:.1f} ms; with anti-affinity and a spread {ruled:.1f} ms, {ruled / plain:.1f} times")
        if with_terms:
            print(f"  {psutil.Process().memory_info().rss / 1e6:.0f} MB resident")
