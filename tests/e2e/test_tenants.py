"""A namespace's editor tries what it can, under the chart's own rights and its policy for GPU pods.

The editor has the namespace `default`. Whatever it must not learn has the word "secret" in it.
"""

import json
import signal

import pytest

from scheduler.model import formats, keys
from scheduler.queries.catalogue import QUERIES
from tests.builders import budget, gang, merged, nodes, pod
from tests.e2e.control_plane import PODS, collection
from tests.e2e.install import Release, Replica
from tests.e2e.workloads import job
from tests.tools import eventually

LAB = "secret-lab"
LAB_PODS = f"/api/v1/namespaces/{LAB}/pods"
GRACE = 6
SETTINGS = {
    "queues": {
        "research": {},
        "lab": {"parent": "research", "guaranteed": 16, "namespaces": [LAB]},
        "course": {"parent": "research", "limit": 16, "namespaces": ["default"]},
        "open": {},
    },
    "urgent_priority": 1000,
    "timing": {"reclaim_grace": GRACE, "report_interval": 1},
}


class Editor:
    def __init__(self, plane):
        plane.api.post("/api/v1/namespaces/default/serviceaccounts", json={"metadata": {"name": "editor"}})
        for role in ("view", "edit"):
            binding = {
                "metadata": {"name": f"editor-{role}"},
                "roleRef": {"kind": "ClusterRole", "name": f"system:aggregate-to-{role}"},
                "subjects": [{"kind": "ServiceAccount", "name": "editor", "namespace": "default"}],
            }
            plane.api.post("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings", json=binding)
        token = plane.token_of("editor", "default")
        self._plane, self.tries, self.headers = plane, plane.trying_as(token), {"Authorization": f"Bearer {token}"}

    def create(self, *documents):
        for document in documents:
            meta = {key: value for key, value in document["metadata"].items() if key != "uid"}
            reply = self._plane.api.post(collection(document), json=document | {"metadata": meta}, headers=self.headers)
            assert reply.is_success, reply.text
            self._plane.created.append(f"{collection(document)}/{meta['name']}")

    def patch(self, path, body):
        headers = self.headers | {"Content-Type": "application/merge-patch+json"}
        return self._plane.api.patch(path, json=body, headers=headers)

    def reads(self):
        paths = PODS, "/api/v1/namespaces/default/events", "/apis/batch/v1/namespaces/default/jobs"
        return " ".join(self._plane.api.get(path, headers=self.headers).raise_for_status().text for path in paths)


@pytest.fixture(scope="module")
def guarded(_control_plane, tmp_path_factory):
    plane = _control_plane
    plane.api.post("/api/v1/namespaces", json={"metadata": {"name": LAB}})
    plane.api.post(f"/api/v1/namespaces/{LAB}/serviceaccounts", json={"metadata": {"name": "default"}})
    release, editor = (
        Release(plane, tmp_path_factory.mktemp("tenants"), settings=SETTINGS, gpuPolicy={"enabled": True}),
        Editor(plane),
    )

    def refused():
        return "must be scheduled by Berth" in editor.tries("POST", PODS, pod("p", schedulerName="default-scheduler"))

    eventually(refused)
    with Replica(release) as replica:
        yield replica.leading(), editor
        assert replica.berth.errors == []
    Release(plane, tmp_path_factory.mktemp("unguarded"))
    eventually(lambda: not refused())


@pytest.fixture
def teams(guarded, plane):
    yield guarded
    plane.api.delete(f"{LAB_PODS}?gracePeriodSeconds=0")


def lab_runs(plane):
    return sum("nodeName" in one["spec"] for one in plane.api.get(LAB_PODS).json()["items"])


def test_an_editor_cannot_pass_its_limit(teams, plane):
    replica, editor = teams
    plane.create(nodes("a1 a2 a3 a4"))
    editor.create(*gang("within", 2))
    plane.bound("within", 2)
    for queue in ("research", "open", "default", "lab"):
        editor.create(pod(f"in-{queue}", labels={keys.QUEUE: queue}))
        plane.says(f"in-{queue}", f"queue {queue} does not admit pods of namespace default")
    assert "must be scheduled by Berth" in editor.tries("POST", PODS, pod("p", schedulerName="default-scheduler"))
    assert "nodeName" in editor.tries("POST", PODS, pod("p", on="a4"))
    assert editor.patch(f"{PODS}/within-0", {"metadata": {"annotations": {keys.BINDING: None}}}).status_code == 403
    editor.patch(f"{PODS}/within-0", {"metadata": {"labels": {keys.QUEUE: "open"}}}).raise_for_status()
    replica.berth.process.stop(signal.SIGKILL)
    replica.revive()
    editor.create(pod("urgent", priorityClassName="high"))
    plane.says("urgent", "preempting default/within")
    plane.says("urgent", "queue course uses 16 GPUs of its limit of 16 GPUs")
    assert plane.where("urgent") == []


def test_an_editor_can_neither_keep_a_loan_nor_learn_who_took_it_back(teams, plane):
    replica, editor = teams
    plane.create(nodes("a1 a2"))
    shields = {"labels": {"app": "kept"}, "priorityClassName": "high", "terminationGracePeriodSeconds": 10**6}
    invented = {
        "ownerReferences": [
            {"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
        ]
    }
    editor.create(merged(pod("bare", **shields), {"metadata": invented}), budget("none", {"app": "kept"}, 0))
    editor.create(
        merged(job("train", 1), {"spec": {"backoffLimit": 0, "template": {"metadata": {"labels": {"app": "kept"}}}}})
    )
    plane.bound("bare", 1)
    plane.bound("train", 1)
    plane.set_phase("Running", *plane.pods())
    plane.create(gang("secret-model", 2, namespace=LAB))
    plane.has_event("bare", "whatever its disruption budget")
    editor.create(pod("behind"))
    (owed,) = (one for one in replica.berth.http.get("/v1/quota").json()["queues"] if one["owed_gpus"])
    assert (owed["name"], [(loan["queue"], loan["amount"]) for loan in owed["loans"]]) == ("lab", [("course", 16)])

    eventually(lambda: len(plane.terminating()) == 2, "both are told to stop")
    answers = [
        replica.berth.http.get(query.path.format(namespace="default", name="behind"), headers=editor.headers)
        .raise_for_status()
        .text
        for name, query in QUERIES.items()
        if query.method == "GET" and name not in ("Idle", "History")  # Neither is kept here; test_callers.py has them.
    ]
    # As a kubelet would, this ends a pod only once its grace period is the usual one.
    eventually(
        lambda: plane.pods()["bare"]["metadata"]["deletionGracePeriodSeconds"] <= 30, "its grace is cut", timeout=60
    )
    plane.delete(*plane.terminating())
    eventually(lambda: lab_runs(plane) == 2, "the lender starts")
    plane.has_event("train", "preempted by another team's workload")
    status = plane.api.get("/apis/batch/v1/namespaces/default/jobs/train").json()["status"]
    assert (status.get("failed", 0), "secret" in editor.reads(), "secret" in json.dumps(answers)) == (0, False, False)


def test_a_forged_suspension_gains_no_turn(teams, plane):
    _, editor = teams
    plane.create(nodes("a1"))
    editor.create(pod("running"))
    plane.bound("running", 1)
    editor.create(pod("before"), merged(job("forged", 1), {"spec": {"suspend": True}}))
    plane.says("before", "number 1 in line")
    path = "/apis/batch/v1/namespaces/default/jobs/forged"
    record = formats.SuspensionRecord(
        1, plane.api.get(path).json()["metadata"]["uid"], "berth", 1000, "forged", "course", 2**30
    )
    forgery = {"metadata": {"annotations": {keys.SUSPENSION: formats.encode(record)}}}
    editor.patch(f"{path}?fieldManager=berth", forgery).raise_for_status()
    plane.has_event("forged", "was suspended: forged")
    plane.delete("running")
    plane.bound("before", 1)
    assert plane.where("forged") == []
