"""The chart's admission policies, as the real API server applies them. Other tests show that Berth's work passes."""

import json

import pytest

from scheduler.model import hami, keys
from scheduler.model.autoscaling import CONSUMES, KEEPING, OF_CLASS
from scheduler.model.resources import DRA_PREFIX, WHOLE_DEVICES
from tests.builders import merged, node, pod, thing
from tests.e2e.control_plane import PODS, collection
from tests.e2e.install import Release
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually, run

NAME, OWN, OTHERS = "berth-strict", {"schedulerName": "strict"}, {"schedulerName": "default-scheduler"}
POOL = {"labels": {"pool": "a"}, "allocatable": {"nvidia.com/gpu": 8}, "max_nodes": 1}
VALUES = {
    "hami": {"enabled": True},
    "settings": {"scheduler_names": ["strict"], "autoscaling": {"pools": {"a": POOL}}},
    "gpuPolicy": {
        "enabled": True,
        "namespaceSelector": {"matchExpressions": [{"key": "trial", "operator": "NotIn", "values": ["no"]}]},
        "extraResources": ["example.com/npu"],
        "poolTaint": "gpu-pool",
    },
}
RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces"


@pytest.fixture(scope="module")
def release(_control_plane, tmp_path_factory):
    plane = _control_plane
    plane.api.post("/api/v1/namespaces", json={"metadata": {"name": "elsewhere", "labels": {"trial": "no"}}})
    plane.api.post("/api/v1/namespaces/default/serviceaccounts", json={"metadata": {"name": "tenant"}})
    for namespace in ("default", "elsewhere", "kube-system"):
        binding = {
            "metadata": {"name": "tenant"},
            "roleRef": {"kind": "ClusterRole", "name": "system:aggregate-to-edit"},
            "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": "default"}],
        }
        plane.api.post(f"{RBAC}/{namespace}/rolebindings", json=binding).raise_for_status()
    installed = Release(plane, tmp_path_factory.mktemp("strict"), NAME, **VALUES)
    attempt = plane.trying_as(plane.token_of("tenant", "default"))
    eventually(lambda: "must be scheduled by Berth" in attempt("POST", PODS, pod("p", **OTHERS)))
    yield installed
    installed.helm("uninstall", NAME, "--no-hooks")
    eventually(lambda: not attempt("POST", PODS, pod("p", **OTHERS)))


@pytest.fixture
def as_berth(release, plane):
    return plane.trying_as(plane.token_of(NAME))


@pytest.fixture
def as_tenant(release, plane):
    return plane.trying_as(plane.token_of("tenant", "default"))


def noted(notes):
    return {"metadata": {"annotations": notes}}


def denies(attempt, text, method, path, *bodies, **options):
    """Each policy comes into force in its own time."""
    for body in bodies or [None]:
        eventually(lambda body=body: text in attempt(method, path, body, **options), f"{path} refuses {body}", 20)


METADATA = noted({"a": "b"}), {"metadata": {"labels": {"a": "b"}}}, {"metadata": {"finalizers": ["example.com/a"]}}


def test_on_a_pod_berth_may_lift_its_gate_and_write_its_annotations_and_may_not_change_an_image(plane, as_berth):
    plane.create(pod("p", schedulingGates=[{"name": "theirs"}, {"name": keys.GANG}], **OWN))
    path, container = f"{PODS}/p", plane.pods()["p"]["spec"]["containers"][0]["name"]

    def lifting(gate):
        return {"spec": {"schedulingGates": [{"name": gate, "$patch": "delete"}]}}

    image = {"spec": {"containers": [{"name": container, "image": "another"}]}}
    forbidden = image, lifting("theirs"), {"spec": {"activeDeadlineSeconds": 1}}, *METADATA
    denies(as_berth, "only its own gate and annotations", "PATCH", path, *forbidden, patch="strategic-merge-patch")
    assert as_berth("PATCH", path, lifting(keys.GANG), "strategic-merge-patch") == ""
    assert as_berth("PATCH", path, noted({CONSUMES: "berth-a", OF_CLASS: "b"})) == ""


def test_in_a_pods_status_berth_may_report_and_may_not_steer_traffic(plane, as_berth):
    plane.create(pod("p", **OWN))
    plane.set_phase("Pending", "p")

    def condition(kind):
        return {"status": {"conditions": [{"type": kind, "status": "True"}]}}

    path, merging = f"{PODS}/p/status", "strategic-merge-patch"
    forbidden = condition("Ready"), {"status": {"podIP": "10.1.1.1"}}, {"status": {"phase": "Failed"}}, *METADATA[:2]
    denies(as_berth, "only what a scheduler reports", "PATCH", path, *forbidden, patch=merging)
    nomination = noted({keys.NUDGE: "1"}) | {"status": {"nominatedNodeName": "a1"}}
    for body in (condition(keys.PLACED), condition("PodScheduled"), nomination):
        assert as_berth("PATCH", path, body, merging) == ""


def test_a_binding_carries_only_berths_annotations_and_another_schedulers_pod_is_not_deleted(plane, as_berth):
    plane.create(pod("p", **OWN), pod("web", 0, **OTHERS))

    def binding(notes):
        return {"metadata": {"name": "p", "annotations": notes}, "target": {"name": "a1"}}

    denies(as_berth, "only with its own annotations", "POST", f"{PODS}/p/binding", binding({"a": "b"}))
    own = {keys.PLAN: "{}", keys.BINDING: "{}"} | hami.handshake("a1", (), 0)
    assert as_berth("POST", f"{PODS}/p/binding", binding(own)) == ""
    denies(as_berth, "only pods that name one of its schedulers", "DELETE", f"{PODS}/web")
    assert as_berth("DELETE", f"{PODS}/p") == ""


def test_berth_may_reserve_a_free_volume_and_may_not_take_one_or_change_what_it_is(plane, as_berth):
    modes, size = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}, {"storage": "1Gi"}
    spec = modes | {"capacity": size, "hostPath": {"path": "/data"}}
    claim = {"namespace": "default", "name": "data"}
    volumes = {"free": {}, "promised": {"claimRef": claim}, "taken": {"claimRef": claim | {"name": "x", "uid": "1"}}}
    plane.create([thing("v1", "PersistentVolume", name, spec | more, namespace="") for name, more in volumes.items()])
    plane.create(thing("v1", "PersistentVolumeClaim", "c", modes | {"resources": {"requests": size}}))
    path, text, of_claim = "/api/v1/persistentvolumes", "only reserve a free volume", plane.created[-1]
    reserving = noted({"pv.kubernetes.io/bound-by-controller": "yes"}) | {"spec": {"claimRef": claim | {"uid": "2"}}}
    denies(as_berth, text, "PATCH", f"{path}/taken", reserving, {"spec": {"claimRef": None}})
    denies(as_berth, text, "PATCH", f"{path}/free", {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}, *METADATA)
    denies(as_berth, text, "PATCH", of_claim, {"spec": {"volumeName": "taken"}}, *METADATA)
    assert [as_berth("PATCH", f"{path}/{name}", reserving) for name in ("free", "promised")] == ["", ""]
    assert as_berth("PATCH", of_claim, noted({"volume.kubernetes.io/selected-node": "a1"})) == ""


def test_of_a_jobs_status_berth_may_only_remove_the_start_time(plane, as_berth):
    plane.create(merged(job("j", 1, **OWN), {"spec": {"suspend": True, "managedBy": "example.com/nobody"}}))
    path = f"{plane.created[-1]}/status"
    plane.patch(path, {"status": {"startTime": "2026-01-01T00:00:00Z"}})
    forbidden = {"status": {"startTime": "2026-01-02T00:00:00Z"}}, {"status": {"failed": 1}}, METADATA[0]
    denies(as_berth, "only remove startTime", "PATCH", path, *forbidden)
    assert as_berth("PATCH", path, {"status": {"startTime": None}}) == ""


def test_berth_may_not_clear_a_mark_that_someone_else_set(plane, as_berth):
    own, theirs = KEEPING
    record = json.dumps({"v": 1, "scheduler": "strict", "keys": [own]})
    plane.create(node("a1", **noted(KEEPING | {keys.PROTECTED: record})))
    denies(as_berth, "only the annotations that it sets", "PATCH", "/api/v1/nodes/a1", noted({theirs: None}), *METADATA)
    assert as_berth("PATCH", "/api/v1/nodes/a1", noted({own: None, keys.PROTECTED: None, hami.LOCK: "now"})) == ""


def test_berth_reaches_only_its_own_secret_lease_and_orders(plane, as_berth):
    def named(name, **more):
        return {"metadata": {"name": name}} | more

    text, secrets, maps = (
        "only its own Lease",
        "/api/v1/namespaces/berth/secrets",
        "/api/v1/namespaces/berth/configmaps",
    )
    for_a_token = merged(named(f"{NAME}-record-key"), noted({"kubernetes.io/service-account.name": "default"}))
    denies(as_berth, text, "POST", secrets, named("x"), for_a_token | {"type": "kubernetes.io/service-account-token"})
    denies(as_berth, text, "POST", maps, named("x"))
    denies(
        as_berth, text, "POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", named("kube-scheduler")
    )
    assert as_berth("POST", secrets, named(f"{NAME}-record-key")) == ""
    assert as_berth("POST", maps, named(f"{NAME}-usage-damaged-7")) == ""
    assert all("cannot" in as_berth("GET", path) for path in (secrets, f"{secrets}/{NAME}"))

    template = {"apiVersion": "v1", "kind": "PodTemplate", "template": {"spec": pod("p")["spec"]}}
    plane.create(named("theirs", **template), named("berth-g", **template))
    templates = collection(named("", **template))
    denies(as_berth, "names begin with berth-", "DELETE", f"{templates}/theirs")
    assert as_berth("DELETE", f"{templates}/berth-g") == as_berth("POST", templates, named("berth-h", **template)) == ""


ACCELERATORS = [name for name in WHOLE_DEVICES if not name.startswith(DRA_PREFIX)]
ACCELERATORS += [*hami.PARTS, "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared", "amd.com/cpx_nps4"]
ACCELERATORS += ["aws.amazon.com/neuroncore", "example.com/npu"]
HELD = {name: {"requests": {name: "1"}} for name in ACCELERATORS} | {
    "in an init container": {"initContainers": [pod("p")["spec"]["containers"][0] | {"name": "first"}]},
    "by a claim": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]},
    "tolerates the pool": {"tolerations": [{"key": "gpu-pool", "operator": "Exists"}]},
    "tolerates everything": {"tolerations": [{"operator": "Exists"}]},
}


@pytest.mark.parametrize("asks", HELD.values(), ids=HELD)
def test_a_pod_that_can_use_the_pool_must_go_through_berth(as_tenant, asks):
    assert "set schedulerName: strict" in as_tenant("POST", PODS, pod("p", 0, **asks, **OTHERS))
    assert "nodeName would take" in as_tenant("POST", PODS, pod("p", 0, on="a1", **asks, **OWN))
    critical = {"priorityClassName": "system-cluster-critical"}
    assert "system's priorities" in as_tenant("POST", PODS, pod("p", 0, **asks, **OWN, **critical))
    for name in ("strict", "strict-direct"):
        assert as_tenant("POST", PODS, pod("p", 0, **asks, schedulerName=name)) == ""


def test_other_pods_and_other_namespaces_are_left_alone(as_tenant):
    for requests in ({}, {"nvidia.com/gpu": "0"}, {"rdma/ib": "1"}):
        assert as_tenant("POST", PODS, pod("p", 0, requests=requests, **OTHERS)) == ""
    for namespace in ("elsewhere", "kube-system"):
        theirs = pod("p", on="a1", namespace=namespace, **OTHERS)
        assert as_tenant("POST", collection(theirs), theirs) == ""


def test_a_pod_cannot_reach_the_pool_by_its_node_or_by_a_later_toleration(plane, as_tenant):
    assert "must be scheduled by Berth" in as_tenant("POST", PODS, pod("p", 0, on="a1", **OTHERS))
    plane.create(pod("p", 0, **OTHERS))
    added = [{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}]
    assert "must be scheduled by Berth" in as_tenant("PATCH", f"{PODS}/p", added, "json-patch")
    assert as_tenant("PATCH", f"{PODS}/p", METADATA[0]) == ""


def test_a_tenant_may_copy_berths_records_and_may_not_change_those_of_a_bound_pod(plane, as_tenant):
    notes = dict.fromkeys((keys.BINDING, keys.PLAN, hami.ALLOCATED, hami.TO_ALLOCATE, hami.NODE, hami.PHASE), "a")
    plane.create(pod("p", notes=notes, **OWN))
    assert as_tenant("PATCH", f"{PODS}/p", noted(dict.fromkeys(notes, "b"))) == ""
    plane.api.post(f"{PODS}/p/binding", json={"metadata": {"name": "p"}, "target": {"name": "a1"}}).raise_for_status()
    for key in notes:
        denies(as_tenant, f"the annotation {key} records", "PATCH", f"{PODS}/p", noted({key: "b"}), noted({key: None}))
    assert as_tenant("PATCH", f"{PODS}/p", noted({keys.LAST_CHECKPOINT: "1"})) == ""

    # The rights that HAMi's chart gives its device plugin.
    plane.kubectl("create", "serviceaccount", "plugin", "-n", "kube-system")
    plane.kubectl("create", "clusterrole", "plugin", "--verb=get,list,update,patch", "--resource=pods,nodes")
    plane.kubectl(
        "create", "clusterrolebinding", "plugin", "--clusterrole=plugin", "--serviceaccount=kube-system:plugin"
    )
    as_plugin = plane.trying_as(plane.token_of("plugin", "kube-system"))
    eventually(lambda: not as_plugin("PATCH", f"{PODS}/p", noted({hami.TO_ALLOCATE: ";", hami.PHASE: "success"})))


def test_the_doctor_says_where_the_pool_is_open(release, plane, tmp_path):
    def said(settings=release.settings):
        output = run(BERTH, "doctor", "--json", "--kubeconfig", release.kubeconfig, "--config", settings).stdout
        checks = "GPU pool", "signing key", "suspension"
        return [(one["severity"], one["fact"]) for one in json.loads(output)["findings"] if one["check"] in checks]

    plane.create(node("a1"))
    ((severity, fact),) = said()
    assert (severity, fact.split(", so")[0]) == ("warning", "its policy leaves out 1 namespace (elsewhere)")
    plane.patch("/api/v1/namespaces/elsewhere", {"metadata": {"labels": {"trial": None}}})
    assert said() == [("ok", "a policy keeps GPU pods on Berth, except in kube-system")]
    plane.patch("/api/v1/namespaces/elsewhere", {"metadata": {"labels": {"trial": "no"}}})
    (other := tmp_path / "other.yaml").write_text("scheduler_names: [another]")
    assert [fact.split(", so")[0] for _, fact in said(other)] == [
        "may not get, update, create the Secret kube-system/berth-record-key",
        "no policy keeps it for Berth",
    ]
