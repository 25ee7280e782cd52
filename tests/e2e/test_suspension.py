"""Jobs are stopped by suspending them, under the real Job controller and the chart's own rights."""

import signal
import time
from datetime import datetime
from functools import partial

import pytest

from tests.builders import gang, merged, node, nodes, pod
from tests.e2e.control_plane import collection
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually, run
from tests.workloads.operators import job_set, kubeflow_job, ray_cluster, replicas, replicated

JOBS, RECORD = "/apis/batch/v1/namespaces/default/jobs", "berth.dev/suspension"
HIGH = {"priorityClassName": "high"}


def fragile(name, pods, gpus=8):
    return merged(job(name, pods, gpus), {"spec": {"backoffLimit": 0}})


def read(plane, name):
    return plane.api.get(f"{JOBS}/{name}").json()


def has_record(plane, name):
    return RECORD in read(plane, name)["metadata"].get("annotations", {})


def exit_on_sigterm(plane, count):
    """As a kubelet ends pods that are killed at the end of their grace."""
    names = eventually(lambda: len(going := plane.terminating()) == count and going, f"{count} pods terminate")
    plane.set_phase("Failed", *names)
    plane.delete(*names)


def reach(replica, killed, check, what):
    eventually(check, what, pause=0)
    if killed:
        replica.berth.process.stop(signal.SIGKILL)
        replica.revive()


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed at each step"])
def test_a_preempted_job_with_no_retries_completes_with_no_failure(cluster, replica, killed):
    step = partial(reach, replica, killed)
    cluster.with_nodes([node(f"a{index}") for index in range(8)])
    cluster.create(fragile("train", 8))
    cluster.bound("train", 8)
    cluster.set_phase("Running", *cluster.pods("train"))
    cluster.create(pod("urgent", **HIGH))
    step(lambda: read(cluster, "train")["spec"]["suspend"], "it is suspended")
    exit_on_sigterm(cluster, 8)
    step(lambda: not cluster.pods("train"), "its pods have gone")
    step(lambda: cluster.where("urgent"), "the newcomer is bound")
    eventually(lambda: replica.berth.http.get("/v1/explain/default/train").json().get("place_in_line") == 1)
    cluster.has_event("train", "Job train was suspended: preempted by default/urgent")
    cluster.set_phase("Succeeded", "urgent")
    step(lambda: not read(cluster, "train")["spec"]["suspend"], "it is resumed")
    step(lambda: len(cluster.where("train")) == 8, "it is bound again")
    eventually(lambda: not has_record(cluster, "train"))
    cluster.set_phase("Succeeded", *cluster.pods("train"))
    status = eventually(lambda: "completionTime" in (found := read(cluster, "train")["status"]) and found)
    assert (status["succeeded"], status.get("failed", 0)) == (8, 0)


def test_a_dead_node_is_seen_at_once_and_the_replacement_has_room_in_the_leaf(cluster, replica):
    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(job("train", 2, notes={"berth.dev/required-topology": "leaf"}))
    cluster.bound("train", 2)
    (lost,), failures = cluster.pods("train-1"), replica.berth.metric("berth_gang_node_failures_total")
    cluster.patch("/api/v1/nodes/a2/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    cluster.has_event(lost, "gang train is degraded: node a2 is not ready")
    assert replica.berth.metric("berth_gang_node_failures_total") == failures + 1
    cluster.create(pod("other"))
    cluster.says("other", "held for default/train (replacement)")
    cluster.api.delete(f"/api/v1/namespaces/default/pods/{lost}").raise_for_status()
    assert (cluster.bound("train", 2), cluster.where("other")) == (["a1", "a3"], [])


def test_a_node_whose_kubelet_rejects_a_member_is_avoided_and_reported(cluster, replica):
    cluster.with_nodes(nodes("x1 x2 x3"))
    cluster.create(gang("g", 2))
    cluster.bound("g", 2)
    cluster.set_phase("Running", "g-0")
    rejected = {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    cluster.patch("/api/v1/namespaces/default/pods/g-1/status", rejected)
    cluster.delete("g-1")
    cluster.create(gang("g", 2)[1])
    assert cluster.bound("g", 2) == ["x1", "x3"]
    cluster.has_event("x2", "its kubelet rejected default/g-1")
    assert [one["name"] for one in replica.berth.http.get("/v1/capacity").json()["suspect_nodes"]] == ["x2"]


KINDS = {
    "Job": (merged(job("j", 1), {"spec": {"suspend": True}}), {"suspend": False}, {"backoffLimit": 3}),
    "JobSet": (job_set(replicated("w", 1, 1)), {"suspend": True}, {"ttlSecondsAfterFinished": 3}),
    "PyTorchJob": (
        kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Worker=replicas(1)),
        {"runPolicy": {"suspend": True}},
        {"runPolicy": {"backoffLimit": 3}},
    ),
    "RayCluster": (ray_cluster(replicas=1), {"suspend": True}, {"rayVersion": "3"}),
}


@pytest.mark.parametrize(("document", "own", "other"), KINDS.values(), ids=KINDS)
def test_berth_may_change_the_suspend_field_and_its_record_and_nothing_else(cluster, replica, document, own, other):
    token = cluster.kubectl("create", "token", "berth", "-n", "berth").stdout.strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}

    def patch(body):
        return cluster.api.patch(f"{collection(document)}/j?dryRun=All", json=body, headers=headers)

    cluster.create_custom(document)
    for forbidden in ({"spec": other}, {"metadata": {"labels": {"a": "b"}}}, {"metadata": {"annotations": {"a": "b"}}}):
        eventually(lambda forbidden=forbidden: "may change only the suspend field" in patch(forbidden).text)
    reply = patch({"spec": own, "metadata": {"annotations": {RECORD: "{}"}}})
    assert reply.is_success, reply.text


def test_uninstalling_resumes_what_berth_suspended_and_nothing_else(plane, tmp_path):
    own = {"settings": {"scheduler_names": ["leaving"]}}
    release, named = Release(plane, tmp_path, "berth-leaving", **own), {"schedulerName": "leaving"}
    plane.create(nodes("a1"), merged(job("paused", 1), {"spec": {"suspend": True}}))
    with Replica(release).leading():
        plane.create(job("train", 1, **named))
        plane.bound("train", 1)
        plane.create(pod("urgent", **named, **HIGH))
        exit_on_sigterm(plane, 1)
        plane.bound("urgent", 1)
    listed = run(BERTH, "resume-all", "--dry-run", "--kubeconfig", plane.kubeconfig).stdout
    assert (listed, read(plane, "train")["spec"]["suspend"]) == ("Job default/train: would be released\n", True)
    assert release.uninstall().startswith("Job default/train: released\n")
    assert [read(plane, name)["spec"]["suspend"] for name in ("train", "paused")] == [False, True]
    assert not has_record(plane, "train")


def timed(name, pods, seconds):
    return merged(fragile(name, pods), {"spec": {"activeDeadlineSeconds": seconds}})


def outlasts(plane, name, seconds):
    created = datetime.fromisoformat(read(plane, name)["metadata"]["creationTimestamp"])
    eventually(lambda: time.time() > created.timestamp() + seconds + 1)


def completes(plane, name, pods):
    plane.bound(name, pods)
    plane.set_phase("Succeeded", *plane.pods(name))
    status = eventually(lambda: "completionTime" in (found := read(plane, name)["status"]) and found)
    return (status["succeeded"], status.get("failed", 0)) == (pods, 0)


def test_a_deadline_runs_neither_in_line_nor_while_the_job_is_preempted(cluster):
    cluster.with_nodes(nodes("a1 a2"))
    cluster.create(timed("preempted", 2, 10))
    cluster.bound("preempted", 2)
    cluster.create(gang("urgent", 2, **HIGH), timed("waiting", 2, 10))
    exit_on_sigterm(cluster, 2)
    cluster.has_event("waiting", "its activeDeadlineSeconds would run while it waits")
    outlasts(cluster, "waiting", 10)
    cluster.delete("urgent-0", "urgent-1")
    assert (completes(cluster, "preempted", 2), completes(cluster, "waiting", 2)) == (True, True)


def test_a_job_with_kueues_label_and_no_kueue_waits_whole_and_is_suspended(cluster):
    cluster.with_nodes(nodes("a1 a2"))
    labelled = merged(fragile("train", 3), {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}})
    labelled["spec"]["template"]["metadata"]["labels"] = {}
    cluster.create(labelled)
    cluster.says(eventually(lambda: len(pods := cluster.pods("train")) == 3 and min(pods)), "needs 3 nodes")
    cluster.create(node("a3"))
    cluster.bound("train", 3)
    cluster.create(pod("urgent", **HIGH))
    exit_on_sigterm(cluster, 3)
    assert (read(cluster, "train")["spec"]["suspend"], read(cluster, "train")["status"].get("failed", 0)) == (True, 0)
