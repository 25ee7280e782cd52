import signal

import pytest

from tests.builders import gang, hypernode, node, nodes, pod, template, thing, topology
from tests.e2e.workloads import binds_denied, job
from tests.tools import eventually


def test_the_job_controller_replaces_a_member_into_its_slot(cluster):
    cluster.with_nodes(nodes("a1 a2"))
    cluster.create(job("train", 2))
    cluster.bound("train", 2)
    (lost,) = cluster.pods("train-1")
    cluster.set_phase("Failed", lost)
    cluster.create(pod("unrelated"))
    eventually(lambda: len(cluster.where("train-1")) == 2, "the replacement is bound")
    assert (cluster.where("train-1"), cluster.where("unrelated")) == (["a2", "a2"], [])


@pytest.mark.parametrize("policy", ["Parallel", "OrderedReady"])
def test_a_stateful_set_needs_no_size(cluster, policy):
    cluster.with_nodes(nodes("a1 a2 b1 b2 b3"))
    labels = {"berth.dev/gang": "db"}
    pods = template(labels=labels, restartPolicy="Always")
    spec = {
        "replicas": 3,
        "podManagementPolicy": policy,
        "serviceName": "db",
        "selector": {"matchLabels": labels},
        "template": pods,
    }
    cluster.create(thing("apps/v1", "StatefulSet", "db", spec))
    for ordinal in range(3):
        cluster.bound(f"db-{ordinal}", 1)
        cluster.set_phase("Running", f"db-{ordinal}")
    assert cluster.where("db") == ["b1", "b2", "b3"]


def test_pod_groups_work_with_their_definitions_installed_after_berth(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 b1 b2 c1"))
    cluster.create([pod(f"v-{rank}", notes={"scheduling.k8s.io/group-name": "v"}) for rank in range(3)])
    cluster.create([pod(f"s-{rank}", labels={"scheduling.x-k8s.io/pod-group": "s"}) for rank in range(2)])
    cluster.says("v-0", "PodGroup.scheduling.volcano.sh v, which gives the gang's size, was not found")
    in_leaf = {"minMember": 3, "networkTopology": {"highestTierAllowed": 1}}
    cluster.create_custom(
        thing("scheduling.volcano.sh/v1beta1", "PodGroup", "v", in_leaf),
        thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "s", {"minMember": 2, "scheduleTimeoutSeconds": 10}),
    )
    assert (cluster.bound("v", 3), cluster.bound("s", 2)) == (["a1", "a2", "a3"], ["b1", "b2"])
    cluster.says("s-0", "scheduleTimeoutSeconds is not used")


def test_volcano_subgroups_follow_hypernodes(cluster):
    cluster.with_nodes(nodes("n1 n2 n3 n4", leaf=None))
    policy = {
        "subGroupSize": 2,
        "minSubGroups": 2,
        "matchLabelKeys": ["part"],
        "networkTopology": {"highestTierName": "tor"},
    }
    cluster.create_custom(
        hypernode("ends", 1, "n1", "n4", tier_name="tor"),
        hypernode("middle", 1, pattern="n[23]", tier_name="tor"),
        thing("scheduling.volcano.sh/v1beta1", "PodGroup", "parts", {"subGroupPolicy": [policy]}),
    )
    named = {"scheduling.k8s.io/group-name": "parts"}
    cluster.create([pod(f"p-{index}", labels={"part": str(index % 2)}, notes=named) for index in range(4)])
    where = cluster.bound("p", 4)
    assert sorted([sorted(where[::2]), sorted(where[1::2])]) == [["n1", "n4"], ["n2", "n3"]]


def test_a_kueue_topology_names_the_racks(cluster):
    cluster.with_nodes([node(name, leaf=None, labels={"rack": name[0]}) for name in ("a1", "b1", "b2")])
    cluster.create(gang("g", 2, required="leaf"))
    cluster.says("g-0", "no node carries a label for level 'leaf'")
    cluster.create_custom(topology("racks", "rack", "kubernetes.io/hostname"))
    assert cluster.bound("g", 2) == ["b1", "b2"]


def test_a_lasting_refusal_to_bind_is_rolled_back(cluster):
    cluster.with_nodes(nodes("a1 a2 a3"))
    with binds_denied(cluster, "request.name.startsWith('train-2')"):
        cluster.create(job("train", 3))
        cluster.bound("train", 2)
        (refused,) = cluster.pods("train-2")
        cluster.create(gang("one", 1))
        assert cluster.bound("one", 1) == ["a3"]
        cluster.has_event(refused, "not today")
        eventually(lambda: cluster.where("train") == [])


def test_killed_during_the_binds_of_a_large_gang(cluster, replica):
    cluster.with_nodes([node(f"a{index}") for index in range(25)])
    with binds_denied(cluster, "request.name.endsWith('7')"):
        cluster.create(gang("g", 200, 1), threads=4)
        eventually(lambda: cluster.where("g"))
        replica.berth.process.stop(signal.SIGKILL)
    assert 0 < len(cluster.where("g")) <= 180
    cluster.create(gang("one", 1, 1))
    replica.revive()
    cluster.bound("g", 200)
    cluster.says("one-0", "has room for 0")


def test_sigterm_lets_binds_in_flight_finish(cluster, replica):
    cluster.with_nodes([node(f"a{index}") for index in range(25)])
    cluster.create(gang("g", 200, 1), threads=4)
    eventually(lambda: "nodeName" in cluster.api.get("/api/v1/namespaces/default/pods/g-0").json()["spec"], pause=0)
    assert replica.berth.process.stop(signal.SIGTERM) == 0
    assert len(cluster.where("g")) == 200
    replica.revive()
