"""ProvisioningRequests on the real API server, with the chart's rights. The autoscaler is a stand-in."""

import time

import httpx
import pytest
import yaml

from scheduler.model.autoscaling import CONSUMES, KEEPING
from scheduler.model.text import timestamp
from tests.autoscaler import POOL, nodes_to_add, pooled, status
from tests.builders import gang, merged, thing
from tests.e2e.control_plane import collection
from tests.e2e.install import Release, Replica
from tests.e2e.test_suspension import reach
from tests.e2e.workloads import job
from tests.tools import eventually

REQUEST = thing("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "", {})
TEMPLATES = "/api/v1/namespaces/default/podtemplates"


@pytest.fixture
def replica(plane, tmp_path, path_values):
    plane.define(REQUEST)
    settings = {"autoscaling": {"pools": {"cloud": POOL}}, "queues": {"default": {}, "small": {"limit": 8}}}
    release = Release(plane, tmp_path, **merged(path_values, {"settings": settings}))
    with Replica(release) as running:
        yield running.leading()
        assert running.berth.errors == []
        assert "refused" not in running.berth.log


def test_a_job_gets_a_new_leaf_and_leaves_nothing_behind(plane, replica):
    def listed(path):
        return plane.api.get(path).json()["items"]

    def marked():
        notes = {one["metadata"]["name"]: one["metadata"].get("annotations", {}) for one in listed("/api/v1/nodes")}
        return sorted(name for name, has in notes.items() if KEEPING.items() <= has.items())

    plane.create(scattered := pooled("a1 b1"))
    plane.create(job("train", 2, notes={"berth.dev/required-topology": "leaf"}))
    (request,) = eventually(lambda: listed(collection(REQUEST)))
    name = request["metadata"]["name"]
    assert nodes_to_add(request, plane.api.get(f"{TEMPLATES}/{name}").json(), scattered) == 2
    eventually(lambda: {pod["metadata"]["annotations"].get(CONSUMES) for pod in plane.pods().values()} == {name})

    versions = plane.api.get("/apis/autoscaling.x-k8s.io/v1").json()["resources"]
    subresource = "/status" * any(one["name"].endswith("/status") for one in versions)
    granted = status(timestamp(time.time()), Provisioned="CapacityIsProvisioned")
    plane.patch(f"{collection(REQUEST)}/{name}{subresource}", {"status": granted})
    # Creation times are in whole seconds, and no real node boots within one.
    eventually(lambda: timestamp(time.time()) > request["metadata"]["creationTimestamp"])
    plane.create(pooled("c1"))
    reach(replica, True, lambda: marked() == ["c1"], "the first node is protected")
    plane.says(next(iter(plane.pods())), "of which 1 came")
    plane.create(pooled("c2"))
    assert sorted(plane.bound("train", 2)) == ["c1", "c2"]
    eventually(lambda: marked() == ["c1", "c2"])
    assert [one["metadata"]["name"] for one in listed(collection(REQUEST))] == [name]

    plane.api.delete("/apis/batch/v1/namespaces/default/jobs/train?propagationPolicy=Orphan")
    eventually(lambda: plane.api.get("/apis/batch/v1/namespaces/default/jobs/train").status_code == 404)
    plane.set_phase("Succeeded", *plane.pods())
    plane.delete(*plane.pods())
    eventually(lambda: not (listed(collection(REQUEST)) or listed(TEMPLATES) or marked()))


def test_a_gang_over_quota_does_not_look_unschedulable_and_berth_can_change_no_more_of_a_node(plane, replica):
    def reasons():
        conditions = (one for pod in plane.pods().values() for one in pod["status"].get("conditions", []))
        return [one["reason"] for one in conditions if one["type"] == "PodScheduled"]

    plane.create(pooled("a1"))
    plane.create(gang("over", 2, labels={"berth.dev/queue": "small"}))
    eventually(lambda: reasons() == ["SchedulerError" if replica.scheduler else "OverQuota"] * 2)
    plane.says("over-0", "its limit of 8 GPUs")
    assert plane.api.get(collection(REQUEST)).json()["items"] == []

    token = yaml.safe_load(replica.release.kubeconfig.read_text())["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    for patch in (
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"a": "b"}}},
    ):
        reply = httpx.patch(f"{plane.url}/api/v1/nodes/a1", json=patch, headers=headers, verify=False)
        assert "Berth may change only" in reply.text
