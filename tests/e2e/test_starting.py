import json
import time

import pytest

from tests.builders import gang, node, nodes, pod, thing
from tests.e2e.control_plane import PODS
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually, run


def test_an_indexed_job_is_bound_together_in_the_tightest_domain(cluster, replica):
    cluster.with_nodes(nodes("a1 a2 a3 a4 b1 b2 b3 c1 c2"))
    cluster.create(job("train", 3, notes={"berth.dev/gang-size": "3"}))
    assert cluster.bound("train", 3) == ["b1", "b2", "b3"]
    records = [
        json.loads(pod["metadata"]["annotations"]["berth.dev/plan"]) for _, pod in sorted(cluster.pods().items())
    ]
    assert [record["rank"] for record in records] == [0, 1, 2]
    answer = json.loads(run(BERTH, "explain", "train", "--kubeconfig", replica.release.kubeconfig, "--json").stdout)
    assert (answer["state"], answer["spans"]) == ("running", {"leaf": 1, "node": 3})


def test_kube_scheduler_binds_every_member_unless_there_is_none(cluster, replica):
    def scheduled():
        return cluster.api.get("/api/v1/namespaces/default/events?fieldSelector=reason=Scheduled").json()["items"]

    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(gang("many", 24, 1))
    cluster.bound("many", 24)
    eventually(lambda: len(scheduled()) == (24 if replica.scheduler else 0))


def test_interleaved_gangs_take_turns_and_kubectl_describe_says_why(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    cluster.create([list(pair) for pair in zip(gang("x", 3), gang("y", 3), strict=True)])
    cluster.bound("x", 3)
    for name in ("y-0", "y-1", "y-2"):
        cluster.has_event(name, "needs 3 nodes; the cluster has 1 free")
    assert "gang y: needs 3 nodes; the cluster has 1 free" in cluster.kubectl("describe", "pod", "y-1").stdout
    assert cluster.where("y") == []
    cluster.set_phase("Succeeded", "x-0", "x-1", "x-2")
    cluster.bound("y", 3)


def test_a_gang_that_cannot_fit_hoards_nothing(cluster):
    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(gang("big", 4), pod("small", 1))
    cluster.bound("small", 1)
    cluster.says("big-0", "exceeds even the empty cluster")
    assert not any(
        "nominatedNodeName" in member["status"] or "nodeName" in member["spec"]
        for member in cluster.pods("big").values()
    )


def test_a_member_that_kube_scheduler_has_put_to_sleep_is_woken_by_the_last(cluster):
    cluster.with_nodes(nodes("b1 a1 c1 a2"))
    first, second = gang("g", 2)
    cluster.create(first)
    eventually(lambda: "Unschedulable" in str(cluster.pods()["g-0"]["status"]))
    cluster.says("g-0", "1 of 2 members present")
    cluster.create(second)
    assert cluster.bound("g", 2) == ["a1", "a2"]


def test_outside_the_sample_and_no_write_loop(cluster):
    fleet = [node(f"n{index}", leaf=f"l{index // 2}") for index in range(296)] + nodes("z1 z2 z3 z4")
    cluster.with_nodes(fleet, [pod(f"full-{index}", on=f"n{index * 4}") for index in range(60)])
    cluster.create(gang("g", 4, required="leaf"))
    assert cluster.bound("g", 4) == ["z1", "z2", "z3", "z4"]

    cluster.create(gang("short", 4, count=3))
    cluster.says("short-2", "3 of 4")

    def quiet():
        before = len(cluster.writes())
        time.sleep(5)  # Five of kube-scheduler's back-offs.
        return len(cluster.writes()) == before

    eventually(quiet, "writes stop", timeout=30)


def _volume(name, on):
    reach = {
        "required": {
            "nodeSelectorTerms": [
                {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [on]}]}
            ]
        }
    }
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = thing(
        "v1",
        "PersistentVolume",
        name,
        common | {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, "nodeAffinity": reach},
    )
    return [
        volume,
        thing(
            "v1",
            "PersistentVolumeClaim",
            name,
            common | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}},
        ),
    ]


def _repelling(label):
    rule = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": label}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}


def _with_port(*documents):
    for document in documents:
        document["spec"]["containers"][0]["ports"] = [{"containerPort": 7000, "hostPort": 7000}]
    return list(documents)


@pytest.mark.parametrize("cause", ["volume", "host port", "anti-affinity", "another pod's anti-affinity"])
def test_a_gang_lands_whole_elsewhere_when_the_best_nodes_are_ruled_out(cluster, cause):
    others, members = [], gang("g", 2)
    if cause == "volume":
        others = _volume("data", "b3")
        members[1]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    elif cause == "host port":
        others, members = _with_port(pod("web", 0, on="a1")), _with_port(*members)
    elif cause == "anti-affinity":
        others, members = (
            [pod("db", 0, on="a1", labels={"app": "db"})],
            gang("g", 2, affinity=_repelling({"app": "db"})),
        )
    else:
        others = [pod("db", 0, on="a1", affinity=_repelling({"berth.dev/gang": "g"}))]
    cluster.with_nodes(others, nodes("a1 a2 b1 b2 b3"))
    cluster.create(members)
    assert [name[0] for name in cluster.bound("g", 2)] == ["b", "b"]


@pytest.mark.parametrize("how", ["host port", "anti-affinity"])
def test_small_members_that_exclude_each_other(cluster, how):
    cluster.with_nodes(nodes("a1 a2 a3"))
    apart = _repelling({"berth.dev/gang": "g"})
    cluster.create(_with_port(*gang("g", 3, 1)) if how == "host port" else gang("g", 3, 1, affinity=apart))
    assert cluster.bound("g", 3) == ["a1", "a2", "a3"]


def test_when_kube_scheduler_refuses_every_node_nothing_is_bound(cluster):
    cluster.with_nodes(nodes("a1 a2"))
    members = gang("g", 2)
    members[1]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    cluster.create(members)
    cluster.says("g-0", 'persistentvolumeclaim "absent" not found')
    assert cluster.where("g") == []


def test_small_pods_do_not_spoil_racks(cluster):
    cluster.with_nodes(nodes("a1 a2 b1 b2"))
    cluster.create([pod(f"small-{index}", 1) for index in range(8)])
    assert len({name[0] for name in cluster.bound("small", 8)}) == 1
    cluster.create(gang("g", 2, required="leaf"))
    cluster.bound("g", 2)


def test_terminating_is_not_gone(cluster):
    cluster.with_nodes(pod("old", on="n1", terminationGracePeriodSeconds=300), nodes("n1 n2"))
    cluster.api.delete(f"{PODS}/old")
    cluster.create(gang("first", 1), gang("second", 1))
    assert cluster.bound("first", 1) == ["n2"]
    cluster.says("second-0", "default/old finishes terminating")
    cluster.delete("old")
    assert cluster.bound("second", 1) == ["n1"]


def test_the_gate_is_lifted_once_there_is_a_plan(cluster):
    cluster.with_nodes(pod("busy", on="a1"), nodes("a1 a2"))
    cluster.create(gang("g", 2, schedulingGates=[{"name": "berth.dev/gang"}]))
    cluster.says("g-1", "needs 2 nodes")
    assert all(member["spec"]["schedulingGates"] for member in cluster.pods("g").values())
    cluster.delete("busy")
    cluster.bound("g", 2)


def test_a_pod_that_kueue_has_gated_waits_and_then_goes_where_kueue_says(cluster):
    cluster.with_nodes(nodes("a1 a2 b1"))
    labels, notes = {"kueue.x-k8s.io/pod-group-name": "k"}, {"kueue.x-k8s.io/pod-group-total-count": "2"}
    gate = [{"name": "kueue.x-k8s.io/topology"}]
    cluster.create([pod(f"k-{rank}", labels=labels, notes=notes, schedulingGates=gate) for rank in range(2)])
    cluster.says("k-0", "behind the gate kueue.x-k8s.io/topology")
    for rank, host in enumerate(("b1", "a2")):
        cluster.patch(
            f"{PODS}/k-{rank}", {"spec": {"schedulingGates": [], "nodeSelector": {"kubernetes.io/hostname": host}}}
        )
    assert cluster.bound("k", 2) == ["b1", "a2"]
