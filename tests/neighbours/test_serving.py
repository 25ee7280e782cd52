"""A model's prefill and decode under the real LeaderWorkerSet, DisaggregatedSet and Grove controllers."""

from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.builders import CLIQUE, gang, node, template, thing
from tests.neighbours import operators
from tests.neighbours.jobs import nodes_of, path_of, running, runs, uids, waits
from tests.neighbours.programs import folder_of, standing
from tests.tools import ROOT, eventually, in_background
from tests.workloads.operators import LWS

REPLICA_LABELS = (LWS + "name", LWS + "group-index", "grove.io/podclique")


@pytest.fixture(scope="module")
def values():
    return {"extraSchedulerNames": ["kai-scheduler"]}


@pytest.fixture(scope="module", autouse=True)
def leader_worker_sets(control_plane):
    with operators.leader_worker_set(control_plane):
        yield


@pytest.fixture(autouse=True)
def nothing_left(cluster):
    """The garbage collector takes a moment over the last test's StatefulSets, which make pods meanwhile."""
    stateful_sets = "/apis/apps/v1/namespaces/default/statefulsets"
    eventually(lambda: not cluster.api.get(stateful_sets).json()["items"] and cluster.reset() is None)


def racks(**sizes):
    """Taken one by one, prefill would go to the tightest, which decode cannot join."""
    return [node(f"{name}{index}", 4, clique=f"c.{name}") for name, size in sizes.items() for index in range(size)]


def racks_of(pods):
    return {name[0] for name in nodes_of(pods)}


def replica_of(pod):
    return tuple(pod["metadata"]["labels"].get(key) for key in REPLICA_LABELS)


def role_of(pod):
    return "prefill" if "prefill" in pod["metadata"]["name"] else "decode"


@contextmanager
def fewest_ready(cluster):
    """By role: the fewest whole replicas that were seen to run."""
    fewest = {}

    def watch(stopping):
        while not stopping.wait(0.05):
            pods = Counter((role_of(pod), replica_of(pod)) for pod in running(cluster, "model"))
            for role, size in (("prefill", 2), ("decode", 4)):
                whole = sum(count >= size for (own, _), count in pods.items() if own == role)
                fewest[role] = min(fewest.get(role, whole), whole)

    with in_background(watch):
        yield fewest


def change(cluster, document, changes):
    patch = [{"op": "replace", "path": path, "value": value} for path, value in changes.items()]
    headers = {"Content-Type": "application/json-patch+json"}
    cluster.api.patch(path_of(document), json=patch, headers=headers).raise_for_status()


def rolled(cluster, count):
    def all_new():
        pods = running(cluster, "model")
        images = {pod["spec"]["containers"][0]["image"] for pod in cluster.pods("model").values()}
        return images == {"example.com/server:2.0"} and len(pods) == len(cluster.pods("model")) == count and pods

    return eventually(all_new, "every replica is new")


def lose_a_node(cluster, pods):
    """One of prefill's. Only that replica may restart, and in the same rack."""
    lost = next(pod for pod in pods if role_of(pod) == "prefill")
    cluster.api.delete(f"/api/v1/nodes/{lost['spec']['nodeName']}")
    cluster.delete(lost["metadata"]["name"])
    others = [pod for pod in pods if replica_of(pod) != replica_of(lost)]
    after = runs(cluster, "model", len(pods), but=[lost])
    assert uids(others) <= uids(after)
    assert racks_of(after) == racks_of(pods)


IMAGE = "/leaderWorkerTemplate/workerTemplate/spec/containers/0/image"


@pytest.mark.parametrize("stated_size", [True, False])
def test_two_leader_worker_sets_are_one_gang_in_one_rack(cluster, stated_size):
    prefill, decode = yaml.safe_load_all((ROOT / "deploy/examples/prefill-decode.yaml").read_text())
    for document in () if stated_size else (prefill, decode):
        notes = document["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["annotations"]
        del notes["berth.dev/gang-size"]
    cluster.create(racks(a=4, b=10))
    cluster.create(prefill, decode)
    assert racks_of(runs(cluster, "model", 8)) == {"b"}

    change(cluster, prefill, {"/spec/replicas": 3})
    assert racks_of(runs(cluster, "model", 10)) == {"b"}

    cluster.create(gang("filler", 4, 4), gang("waiter", 1, 4))
    runs(cluster, "filler", 4)
    waits(cluster, "waiter", "needs")
    with fewest_ready(cluster) as fewest:
        for document in (prefill, decode):
            change(cluster, document, {f"/spec{IMAGE}": "example.com/server:2.0"})
        pods = rolled(cluster, 10)
    assert (racks_of(pods), fewest["prefill"], running(cluster, "waiter")) == ({"b"}, 2, [])

    cluster.delete(*cluster.pods("waiter"), *cluster.pods("filler"))
    cluster.create(node("b10", 4, clique="c.b"))
    lose_a_node(cluster, pods)


def test_a_rollout_on_a_full_cluster_keeps_its_room_from_a_job_that_waits(cluster):
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": pods_of_role()}}
    service = thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "model-prefill", spec, uid=None)
    cluster.create(racks(a=4), service)
    runs(cluster, "model", 4)
    cluster.create(gang("waiter", 1, 4))
    waits(cluster, "waiter", "needs")
    with fewest_ready(cluster) as fewest:
        change(cluster, service, {f"/spec{IMAGE}": "example.com/server:2.0"})
        rolled(cluster, 4)
    assert (fewest["prefill"], running(cluster, "waiter")) == (1, [])


def pods_of_role(**spec):
    made = template(4, restartPolicy="Always", **spec)
    made["spec"]["containers"][0]["image"] = "example.com/server:1.0"
    return made


def test_a_slice_of_a_disaggregated_set_starts_whole_and_rolls_without_a_gap(cluster):
    rolling = {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}

    def role(name, replicas, size):
        group = {"size": size, "workerTemplate": pods_of_role()}
        return {"name": name, "spec": {"replicas": replicas, "leaderWorkerTemplate": group, "rolloutStrategy": rolling}}

    policy = {"type": "ExclusiveSlice", "topology": CLIQUE}
    spec = {"roles": [role("prefill", 2, 2), role("decode", 1, 4)], "placementPolicy": policy}
    service = thing("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "model", spec, uid=None)
    cluster.create(racks(a=4, b=16))
    cluster.create(service)
    assert racks_of(runs(cluster, "model", 8)) == {"b"}

    change(cluster, service, {"/spec/roles/0/spec/replicas": 3})
    assert racks_of(runs(cluster, "model", 10)) == {"b"}

    with fewest_ready(cluster) as fewest:
        change(cluster, service, {f"/spec/roles/{at}/spec{IMAGE}": "example.com/server:2.0" for at in range(2)})
        pods = rolled(cluster, 10)
    assert (racks_of(pods), fewest) == ({"b"}, {"prefill": 3, "decode": 1})
    lose_a_node(cluster, pods)


@pytest.fixture
def grove(cluster):
    folder_of("grove")
    levels = [{"domain": "rack", "key": CLIQUE}, {"domain": "host", "key": "kubernetes.io/hostname"}]
    binding = thing("grove.io/v1alpha1", "ClusterTopologyBinding", "fabric", {"levels": levels}, namespace="", uid=None)
    with ExitStack() as stack:
        stack.enter_context(operators.grove(cluster))
        stack.enter_context(standing(cluster, binding))
        yield


def test_a_pod_clique_set_starts_whole_and_grows_in_its_own_rack(cluster, grove):
    def clique(name, pods):
        spec = pods_of_role(schedulerName="kai-scheduler")["spec"]
        return {"name": name, "spec": {"roleName": name, "replicas": pods, "podSpec": spec}}

    layout = {
        "cliques": [clique("prefill", 2), clique("decode", 4)],
        "podCliqueScalingGroups": [{"name": "more", "cliqueNames": ["prefill"], "replicas": 2, "minAvailable": 2}],
        "topologyConstraint": {"topologyName": "fabric", "pack": {"required": "rack"}},
    }
    queued = {"uid": None, "labels": {"kai.scheduler/queue": "default"}}
    service = thing("grove.io/v1alpha1", "PodCliqueSet", "model", {"replicas": 1, "template": layout}, **queued)
    cluster.create(racks(a=4, b=10))
    cluster.create(service)
    assert racks_of(runs(cluster, "model", 8)) == {"b"}

    change(cluster, thing("grove.io/v1alpha1", "PodCliqueScalingGroup", "model-0-more", {}), {"/spec/replicas": 3})
    assert racks_of(runs(cluster, "model", 10)) == {"b"}

    cluster.create(gang("filler", 4, 4), gang("waiter", 1, 4))
    runs(cluster, "filler", 4)
    waits(cluster, "waiter", "needs")
    with fewest_ready(cluster) as fewest:
        images = (f"/spec/template/cliques/{at}/spec/podSpec/containers/0/image" for at in range(2))
        change(cluster, service, dict.fromkeys(images, "example.com/server:2.0"))
        pods = rolled(cluster, 10)
    assert (racks_of(pods), fewest["prefill"], running(cluster, "waiter")) == ({"b"}, 2, [])

    cluster.delete(*cluster.pods("waiter"), *cluster.pods("filler"))
    cluster.create(node("b10", 4, clique="c.b"))
    lose_a_node(cluster, pods)
