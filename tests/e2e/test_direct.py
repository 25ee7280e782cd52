"""The chart as it comes: berth-direct beside berth, whose members Berth takes over when kube-scheduler is slow."""

import signal
from contextlib import contextmanager

import pytest

from tests.builders import claim_template, gang, node, nodes, pod
from tests.claims import HOSTNAME, SELECTED_NODE, claim, mount, volume
from tests.e2e.conftest import QUICK
from tests.e2e.control_plane import PODS
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import job
from tests.tools import K8S_VERSION, ROOT, eventually

DIRECT = {"schedulerName": "berth-direct"}
CLAIM = "/api/v1/namespaces/default/persistentvolumeclaims/data"


@pytest.fixture(scope="module")
def path_values():
    return {"settings": QUICK}


def scheduled(member):
    return next((one for one in member["status"].get("conditions", []) if one["type"] == "PodScheduled"), {})


@contextmanager
def frozen(process):
    process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


def test_the_example_costs_one_write_for_each_pod(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    before = len(cluster.writes())
    cluster.kubectl("create", "-f", ROOT / "deploy/examples/direct.yaml")
    cluster.created.append("/apis/batch/v1/namespaces/default/jobs/tune")
    assert cluster.bound("tune", 4) == ["a1", "a2", "a3", "a4"]

    def written():
        return [entry["objectRef"].get("subresource") for entry in cluster.writes()[before:]]

    eventually(lambda: written().count("binding") == 4)
    assert written() == ["binding"] * 4


def test_a_pod_that_waits_says_so_where_tools_look(cluster):
    cluster.with_nodes(nodes("a1"), pod("busy", on="a1"))
    cluster.create(pod("p", **DIRECT))
    said = eventually(lambda: scheduled(cluster.pods()["p"]))
    assert (said["status"], said["reason"], "needs 1 node" in said["message"]) == ("False", "Unschedulable", True)
    cluster.has_event("p", "needs 1 node")
    cluster.delete("busy")
    cluster.kubectl("wait", "--for=condition=PodScheduled", "pod/p")


@pytest.mark.skipif(K8S_VERSION < "1.34", reason="resource.k8s.io/v1 came with 1.34")
def test_a_pod_with_a_claim_is_told_which_name_to_use(cluster):
    cluster.with_nodes(nodes("a1"), claim_template("gpus", 1))
    cluster.create(pod("p", 0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "gpus"}], **DIRECT))
    cluster.has_event("p", "use schedulerName: berth")
    assert cluster.where("p") == []


def test_a_provisioner_is_asked_for_a_volume_and_may_turn_a_node_down(cluster):
    def selected():
        return cluster.api.get(CLAIM).json()["metadata"].get("annotations", {}).get(SELECTED_NODE)

    cluster.with_nodes(nodes("a1 a2"), claim("data", "fast"))
    cluster.create(pod("p", volumes=[mount("data")], **DIRECT))
    eventually(lambda: "storage-provisioner" in cluster.api.get(CLAIM).text, "Kubernetes hands it to the provisioner")
    (other,) = {"a1", "a2"} - {selected()}
    cluster.patch(CLAIM, {"metadata": {"annotations": {SELECTED_NODE: None}}})
    eventually(lambda: selected() == other)
    assert cluster.where("p") == []
    cluster.create(volume("made", "fast", reach={HOSTNAME: other}, driver="csi.example.com", claim="default/data"))
    assert cluster.bound("p", 1) == [other]


def test_a_member_that_lost_its_room_to_a_second_scheduler_is_replaced_elsewhere(cluster):
    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(job("train", 2, **DIRECT))
    cluster.bound("train", 2)
    (rejected,) = cluster.pods("train-1")
    cluster.create(pod("theirs", on="a2", schedulerName="another"))
    cluster.patch(f"{PODS}/{rejected}/status", {"status": {"phase": "Failed", "reason": "OutOfnvidia.com/gpu"}})
    eventually(lambda: "a3" in cluster.where("train-1"), "the replacement is bound")


@pytest.mark.parametrize("gates", [[], [{"name": "berth.dev/gang"}]], ids=["ungated", "gated"])
def test_a_gang_starts_while_kube_scheduler_does_not_come_for_it(cluster, replica, gates):
    cluster.with_nodes(nodes("a1 a2"))
    with frozen(replica.scheduler):
        cluster.create(gang("g", 2, schedulingGates=gates))
        assert cluster.bound("g", 2) == ["a1", "a2"]


def test_no_pod_is_left_marked_unscheduled_by_the_race(cluster):
    cluster.with_nodes([node(f"a{index}") for index in range(40)])
    cluster.create([gang(f"g{index}x", 32, 1) for index in range(10)], threads=4)
    cluster.bound("g", 320)
    late = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "late"}
    cluster.patch(f"{PODS}/g0x-0/status", {"status": {"conditions": [late]}})
    eventually(lambda: {scheduled(member)["status"] for member in cluster.pods().values()} == {"True"})
    assert "reason" not in scheduled(cluster.pods()["g0x-0"])


def test_with_no_kube_scheduler_one_replica_leads_and_the_other_follows_a_crash(plane, tmp_path):
    release = Release(plane, tmp_path, "berth-alone", directOnly=True, settings={"direct_scheduler_names": ["alone"]})
    assert [container["name"] for container in release.pod["spec"]["containers"]] == ["berth"]
    plane.create(nodes("a1 a2"))
    with Replica(release).leading() as first, Replica(release) as second:
        plane.create(pod("before", schedulerName="alone"))
        plane.bound("before", 1)
        assert "deciding" not in second.berth.log.replace("not deciding", "")
        first.berth.process.stop(signal.SIGKILL)
        plane.create(pod("after", schedulerName="alone"))
        assert plane.bound("after", 1) == ["a2"]
