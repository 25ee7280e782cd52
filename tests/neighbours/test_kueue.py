"""Jobs under Kueue's quota, which Berth places."""

import re
from contextlib import contextmanager

import yaml

from tests.builders import merged, nodes
from tests.e2e.control_plane import PODS
from tests.e2e.workloads import job
from tests.neighbours import operators
from tests.neighbours.jobs import nodes_of, path_of, runs, status_of, take_nodes, waits
from tests.neighbours.programs import standing
from tests.tools import ROOT, eventually

DOCUMENTED = yaml.safe_load(re.search(r"(?m)^waitForPodsReady.*", (ROOT / "docs/queues.md").read_text())[0])


@contextmanager
def kueue(plane, **settings):
    with operators.kueue(plane, **settings), standing(plane, *operators.kueue_queues(gpus=16)):
        yield
        plane.reset()  # While it can still take its finalizers off.
        eventually(lambda: not plane.api.get("/apis/kueue.x-k8s.io/v1beta2/workloads").json()["items"])


def queued(name, **spec):
    return merged(job(name, 2), {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "team"}}, "spec": spec})


def is_suspended(cluster, document):
    return cluster.api.get(path_of(document)).json()["spec"]["suspend"]


def test_kueue_admits_and_berth_places_preempts_and_brings_back(cluster):
    forgives = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    with kueue(cluster, **DOCUMENTED):
        cluster.create(nodes("a1"), train := queued("train", podFailurePolicy=forgives))
        waits(cluster, "train", "needs 2 nodes")
        cluster.create(queued("beyond"))
        assert cluster.where("train") == []
        cluster.create(nodes("a2"))
        first = runs(cluster, "train", 2)

        give_back = take_nodes(cluster, 2)
        assert not is_suspended(cluster, train), "the suspend field is Kueue's"
        give_back()
        second = runs(cluster, "train", 2, but=first)
        assert (status_of(cluster, train).get("failed"), cluster.pods("beyond")) == (None, {})
        for one in second:
            cluster.kubelets.report(one, "Succeeded")

        first = runs(cluster, "beyond", 2)
        cluster.api.delete(f"{PODS}/{first[0]['metadata']['name']}")
        assert nodes_of(runs(cluster, "beyond", 2, but=first[:1])) == nodes_of(first)


def test_kueue_withdraws_a_gang_that_waits_in_berth_for_longer_than_its_timeout(cluster):
    with kueue(cluster, waitForPodsReady={"timeout": "5s"}):
        cluster.create(nodes("a1"), train := queued("train"))
        waits(cluster, "train", "needs 2 nodes")
        eventually(lambda: is_suspended(cluster, train) and not cluster.pods())
