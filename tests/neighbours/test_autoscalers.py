"""The pool of docs/autoscaling.md, grown and shrunk by the real autoscalers."""

import re

import pytest
import yaml

from tests.builders import gang, merged, nodes, pod
from tests.e2e.workloads import job
from tests.neighbours import autoscalers
from tests.neighbours.jobs import nodes_of, running, runs, take_nodes, waits
from tests.tools import ROOT, eventually

DOCUMENTED = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/autoscaling.md").read_text())[1])
GATED = {"schedulingGates": [{"name": "berth.dev/gang"}]}
LIMITED = {"labels": {"berth.dev/queue": "small"}}


@pytest.fixture(scope="module", params=["cluster_autoscaler", "karpenter"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def values(kind):
    pool = {"stall": 5} | ({"provisioning_class": ""} if kind == "karpenter" else {})
    settings = merged(DOCUMENTED, {"autoscaling": {"pools": {"cloud": pool}}})
    return {"settings": settings | {"queues": {"default": {}, "small": {"limit": 8}}}}


@pytest.fixture
def cloud(cluster, kind):
    """Takes how many nodes the cloud has to give."""
    return lambda most=16: getattr(autoscalers, kind)(cluster, most)


def pool_size(cluster):
    return len(cluster.api.get("/api/v1/nodes?labelSelector=pool").json()["items"])


def test_it_grows_from_zero_adds_to_room_in_part_and_shrinks_after(cluster, cloud):
    with cloud():
        cluster.create(gang("first", 2, **GATED))
        first = nodes_of(runs(cluster, "first", 2))
        cluster.delete("first-0", "first-1")
        cluster.create(gang("second", 5, **GATED))
        assert set(first) < set(nodes_of(runs(cluster, "second", 5))) == cluster.kubelets.booted
        cluster.delete(*cluster.pods())
        eventually(lambda: pool_size(cluster) == 0, "the pool is empty", timeout=180)


def test_a_gang_with_room_on_other_nodes_gets_what_it_lacks(cluster, cloud, kind):
    with cloud():
        cluster.create(nodes("a1 a2 a3 a4 a5"), gang("g", 8, **GATED))
        runs(cluster, "g", 8)
        assert len(cluster.kubelets.booted) == 3


def test_of_two_gangs_the_one_starts_that_the_cloud_has_enough_for(cluster, cloud):
    with cloud(most=4):
        cluster.create(gang("large", 6, **GATED))
        waits(cluster, "large", "6 nodes on order")
        cluster.create(gang("small", 2, **GATED))
        runs(cluster, "small", 2)
        assert running(cluster, "large") == []


def test_nothing_is_bought_beyond_a_queues_limit(cluster, cloud, kind, replica):
    """Through kube-scheduler, on a full cluster, only the gate keeps a pod from Karpenter."""
    gate = GATED if kind == "karpenter" and replica.scheduler else {}
    with cloud():
        cluster.create(
            gang("over", 2, **LIMITED, **GATED), [pod(f"lone-{index}", **LIMITED, **gate) for index in range(6)]
        )
        runs(cluster, "lone", 1)
        waits(cluster, "lone", "uses 8 GPUs of its limit")
        cluster.create(gang("later", 2, **GATED))  # Its nodes show that the autoscaler has looked again.
        runs(cluster, "later", 2)
        assert (len(cluster.kubelets.booted), running(cluster, "over")) == (3, [])


def test_a_job_that_was_preempted_gets_new_nodes(cluster, cloud):
    with cloud():
        cluster.create(nodes("a1 a2"), job("train", 2, **GATED))
        first = runs(cluster, "train", 2)
        take_nodes(cluster, 2)
        assert set(nodes_of(runs(cluster, "train", 2, but=first))) == cluster.kubelets.booted
