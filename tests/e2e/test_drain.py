"""`berth drain --apply` and notices, under the real Job controller and the chart's own rights."""

import signal
import subprocess
import time
from contextlib import contextmanager

from scheduler.model import keys
from tests.builders import merged, nodes, pod, thing
from tests.e2e.test_suspension import HIGH, exit_on_sigterm, read
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually

PODS = "/api/v1/namespaces/default/pods"


def start_training(cluster):
    cluster.with_nodes(nodes("a1 a2"))
    cluster.create(merged(job("train", 2, notes={keys.NOTICE: "5m"}), {"spec": {"backoffLimit": 0}}))
    cluster.bound("train", 2)
    cluster.set_phase("Running", *cluster.pods("train"))


def told(cluster):
    return {one["metadata"]["annotations"].get(keys.STOP_AT) for one in cluster.pods("train").values()}


def all_told(cluster):
    return eventually(lambda: len(times := told(cluster)) == 1 and times.pop(), "its pods are told")


def save(cluster):
    cluster.kubectl("annotate", "pod", min(cluster.pods("train")), f"{keys.LAST_CHECKPOINT}={time.time():.3f}")


def cordoned(cluster):
    found = cluster.api.get("/api/v1/nodes").json()["items"]
    return sorted(node["metadata"]["name"] for node in found if node["spec"].get("unschedulable"))


@contextmanager
def draining(cluster, *arguments):
    command = [BERTH, "drain", *arguments, "--apply", "--kubeconfig", cluster.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process):
    said, _ = process.communicate(timeout=120)
    return process.returncode, said


def test_a_notice_outlives_its_leader_and_ends_with_the_answer(cluster, replica):
    start_training(cluster)
    cluster.create(pod("urgent", **HIGH))
    stop_at = all_told(cluster)
    replica.berth.process.stop(signal.SIGKILL)
    replica.revive()
    eventually(lambda: f"until {stop_at} to save" in replica.berth.http.get("/v1/explain/default/urgent").text)
    assert (told(cluster), read(cluster, "train")["spec"]["suspend"]) == ({stop_at}, False)
    save(cluster)
    exit_on_sigterm(cluster, 2)
    cluster.bound("urgent", 1)
    assert read(cluster, "train")["status"].get("failed", 0) == 0


def test_a_drain_can_be_interrupted_and_then_moves_the_job_whole(cluster, replica):
    start_training(cluster)
    cluster.with_nodes(nodes("b1 b2"))
    with draining(cluster, "a1") as first:
        all_told(cluster)
        first.send_signal(signal.SIGINT)
        status, said = outcome(first)
    assert (status, "starts on b1, b2" in said, cordoned(cluster)) == (130, True, ["a1"]), said
    eventually(lambda: told(cluster) == {None}, "the notice is withdrawn")
    with draining(cluster, "a1") as second:
        all_told(cluster)
        save(cluster)
        exit_on_sigterm(cluster, 2)
        status, said = outcome(second)
    assert (status, said.splitlines()[-1]) == (0, "a1 is empty, and cordoned."), said
    eventually(lambda: sorted(cluster.where("train")) == ["b1", "b2"], "it starts again")
    assert read(cluster, "train")["status"].get("failed", 0) == 0


def test_what_would_be_lost_stays_unless_forced_and_other_schedulers_pods_are_evicted(cluster, replica):
    others = {"on": "a1", "schedulerName": "other"}
    cluster.with_nodes(nodes("a1"), pod("bare", 1, on="a1"))
    template = {
        "metadata": {"labels": {"app": "web"}},
        "spec": pod("web", 0, **others)["spec"] | {"restartPolicy": "Always"},
    }
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    cluster.create(thing("apps/v1", "ReplicaSet", "web", spec))
    (web,) = eventually(lambda: cluster.pods("web"))
    cluster.patch(
        "/apis/apps/v1/namespaces/default/replicasets/web", {"spec": {"template": {"spec": {"nodeName": None}}}}
    )
    with draining(cluster, "a1") as gentle:
        eventually(lambda: web in cluster.terminating(), "it is evicted")
        cluster.delete(web)
        status, said = outcome(gentle)
    assert (status, "default/bare (no controller would bring it back)" in said) == (1, True), said
    assert cluster.terminating() == []
    with draining(cluster, "a1", "--force") as forced:
        exit_on_sigterm(cluster, 1)
        assert outcome(forced)[0] == 0
    cluster.api.delete("/apis/apps/v1/namespaces/default/replicasets/web")


def test_a_fleet_is_taken_in_turns_and_a_second_run_skips_what_is_done(cluster, replica):
    cluster.with_nodes(nodes("a1 a2 b1 c1"))
    cluster.kubectl("cordon", "a2")
    with draining(cluster, "--all", "--by", "leaf"):
        eventually(lambda: cordoned(cluster) == ["a1", "a2"])
        cluster.kubectl("uncordon", "a1")
        eventually(lambda: cordoned(cluster) == ["a2", "b1"])
    cluster.kubectl("uncordon", "b1")
    with draining(cluster, "--all", "--by", "leaf") as again:
        status, said = outcome(again)
    assert (status, "b1 had it already" in said, cordoned(cluster)) == (0, True, ["a2", "c1"]), said
    assert keys.DRAIN_TURN not in cluster.api.get("/api/v1/nodes").text.replace(f"f:{keys.DRAIN_TURN}", "")


def test_the_account_for_saving_can_only_say_so_of_its_own_pod(cluster, replica):
    start_training(cluster)
    (own, mine), (other, _) = cluster.pods("train").items()
    (role,) = (name for name in cluster.kubectl("get", "clusterroles", "-o=name").stdout.split() if "-saver" in name)
    cluster.kubectl(
        "create",
        "rolebinding",
        "saver",
        f"--clusterrole={role.partition('/')[2]}",
        "--serviceaccount=default:berth-saver",
    )
    as_saver = {
        "Impersonate-User": "system:serviceaccount:default:berth-saver",
        "Impersonate-Extra-authentication.kubernetes.io%2Fpod-uid": mine["metadata"]["uid"],
        "Content-Type": "application/merge-patch+json",
    }

    def status(name, patch):
        return cluster.api.patch(f"{PODS}/{name}", json=patch, headers=as_saver).status_code

    saved = {"metadata": {"annotations": {keys.LAST_CHECKPOINT: "1"}}}
    eventually(lambda: status(own, saved) == 200)
    assert status(other, saved) == 403
    assert status(own, {"metadata": {"labels": {"app": "other"}}}) == 403
    assert status(own, {"metadata": {"annotations": {keys.MOVABLE: "true"}}}) == 403
    assert status(own, {"spec": {"activeDeadlineSeconds": 5}}) == 403
    cluster.kubectl("delete", "rolebinding", "saver")
