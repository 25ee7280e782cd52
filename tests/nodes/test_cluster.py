"""The chart as pods, and a Job as containers, on real kubelets. `make test-nodes` runs this inside its namespaces."""

import json
import os
from pathlib import Path

import pytest

from tests.agent.node import UUIDS
from tests.builders import merged, pod, thing
from tests.e2e.install import CHART
from tests.nodes import images
from tests.nodes.cluster import IPV4, IPV6, Cluster, is_ready
from tests.tools import ROOT, eventually

JOBS = "/apis/batch/v1/namespaces/default/jobs"
GPUS = len(UUIDS)
VALUES = {
    "image": {"repository": "localhost/berth", "pullPolicy": "Never"},
    "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
    "kubeScheduler": {"resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}},
    "nodeSelector": {"kubernetes.io/hostname": "n1"},
    "agent": {"enabled": True, "namespace": "kube-system"},
    "settings": {"topology": {"levels": {"leaf": "berth.dev/leaf"}}},
}
# It runs until the test labels its pod, and dies of SIGTERM with a failing status, as training does.
_WORK = """
echo "$NVIDIA_VISIBLE_DEVICES"
trap "exit 143" TERM
until /bin/busybox grep -q done /pod/labels; do /bin/busybox sleep 1; done
"""


@pytest.fixture(scope="session", autouse=True)
def _warm_kernels():
    """Nothing here runs them outside an image."""


@pytest.fixture(scope="module")
def release():
    return Path(os.environ["BERTH_NODES_RELEASE"])


@pytest.fixture(scope="module")
def archives(release):
    return [images.busybox(), images.kube_scheduler(), images.berth(release, "released"), images.berth(ROOT, "current")]


@pytest.fixture
def start(archives, tmp_path, request):
    clusters = []

    def started(network, *names):
        clusters.append(Cluster(tmp_path, network, names, archives))
        return clusters[-1]

    yield started
    for cluster in clusters:
        with cluster:
            if request.session.testsfailed:
                print(cluster.describe())


def install(cluster, chart, tag, **values):
    (file := cluster.folder / "values.json").write_text(json.dumps(merged(VALUES, {"image": {"tag": tag}} | values)))
    cluster.helm("upgrade", "--install", "berth", chart, "--values", file, "--wait")

    def rolled():
        return all(
            is_ready(one) and one["spec"]["containers"][0]["image"].endswith(tag)
            for one in cluster.berth_pods().values()
        )

    eventually(rolled, f"only pods of {tag} are left", timeout=180)
    cluster.leader()


def worker(name, **spec):
    container = {
        "name": "main",
        "image": images.BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["/bin/busybox", "sh", "-c", _WORK],
        "resources": {"limits": {"nvidia.com/gpu": GPUS}},
        "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
    }
    labels = {
        "name": "pod",
        "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]},
    }
    impatient = {
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 20,
    }
    return pod(name, containers=[container], volumes=[labels], tolerations=[impatient], **spec)


def job(name, pods, retries, **spec):
    meta = {"labels": {"berth.dev/gang": name}, "annotations": {"berth.dev/required-topology": "leaf"}}
    sizes = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": retries}
    return thing(
        "batch/v1", "Job", name, sizes | {"template": {"metadata": meta, "spec": worker(name, **spec)["spec"]}}
    )


def running(cluster, prefix, count):
    def found():
        ready = {name: one for name, one in cluster.pods(prefix).items() if is_ready(one)}
        return len(ready) == count and ready

    return eventually(found, f"{count} of {prefix} run", timeout=180)


def finish(cluster, names):
    for name in names:
        cluster.kubectl("label", "pod", name, "state=done")


def completed(cluster, name):
    def status():
        found = cluster.api.get(f"{JOBS}/{name}").json()["status"]
        return "completionTime" in found and found

    return eventually(status, f"{name} completes", timeout=180)


def on(*names):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


def test_a_job_lives_through_an_upgrade_a_preemption_and_the_loss_of_a_node(start, release):
    cluster = start(IPV4, "n1", "n2", "n3")
    install(cluster, release / "deploy/berth", "released")
    cluster.create(job("train", 2, retries=0))
    before = running(cluster, "train", 2)
    assert cluster.kubectl("logs", next(iter(before))).stdout.strip() == ",".join(sorted(UUIDS))

    def free_gpus():
        notes = (node["metadata"]["annotations"] for node in cluster.api.get("/api/v1/nodes").json()["items"])
        return sorted(len(json.loads(one.get("berth.dev/devices", "{}")).get("free", [0])) for one in notes)

    install(cluster, CHART, "current")
    assert running(cluster, "train", 2).keys() == before.keys()
    assert cluster.ask("/v1/explain/default/train").json()["state"] == "running"
    eventually(lambda: free_gpus() == [0, 0, GPUS], "the agents report the free GPUs")

    cluster.create(job("urgent", 2, retries=0, priorityClassName="high"))
    urgent = running(cluster, "urgent", 2)
    assert cluster.ask("/v1/explain/default/train").json()["state"] == "waiting"
    finish(cluster, urgent)
    finish(cluster, running(cluster, "train", 2))
    assert completed(cluster, "train").get("failed", 0) == 0

    cluster.create(worker("in-the-way", **on("n1")))
    running(cluster, "in-the-way", 1)
    cluster.create(job("long", 2, retries=1))
    members = {one["spec"]["nodeName"]: name for name, one in running(cluster, "long", 2).items()}
    finish(cluster, ["in-the-way"])
    cluster.nodes["n3"].lose_power()
    cluster.has_event(members["n3"], "gang long is degraded: node n3 is not ready")
    cluster.create(worker("other"))
    eventually(lambda: sorted(cluster.where("long")) == ["n1", "n2"], "it is replaced")
    assert cluster.where("other") == []
    running(cluster, "long", 2)


def test_on_ipv6_the_probes_pass_the_recorder_keeps_its_volume_and_uninstalling_resumes_a_suspended_job(start):
    cluster = start(IPV6, "n1")
    (disk := cluster.folder / "disk").mkdir()
    volume = {"storageClassName": "disk", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
    here = on("n1")["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    volume |= {"local": {"path": str(disk)}, "nodeAffinity": {"required": here}}
    cluster.create(thing("v1", "PersistentVolume", "disk", volume, namespace=""))
    install(cluster, CHART, "current", replicas=1, agent={"enabled": False}, history={"storageClass": "disk"})
    cluster.create(job("train", 1, retries=0))
    running(cluster, "train", 1)
    cluster.create(worker("urgent", priorityClassName="high"))
    running(cluster, "urgent", 1)
    assert cluster.api.get(f"{JOBS}/train").json()["spec"]["suspend"]
    asking = "exec", "-n", "berth", "deployment/berth-recorder", "--", "berth", "history", "--stopped"
    eventually(
        lambda: (
            "preempted for default/urgent" in cluster.kubectl(*asking, "--database=/var/lib/berth/history.db").stdout
        )
    )
    cluster.helm("uninstall", "berth")
    assert not cluster.api.get(f"{JOBS}/train").json()["spec"]["suspend"]
    log = cluster.kubectl("logs", "-n", "berth", "job/berth-resume").stdout
    assert log.startswith("Job default/train: released\nJob default/train names Berth\n")
