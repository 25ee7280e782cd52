"""Looks at jobs and their pods, whichever operator makes them."""

import yaml

from tests.builders import gang
from tests.e2e.control_plane import collection
from tests.tools import ROOT, eventually

_FOR_WANT_OF_ROOM = ("Full", "Fragmented", "Excluded")
_INDEXES = (
    "leaderworkerset.sigs.k8s.io/group-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "jobset.sigs.k8s.io/job-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "ray.io/worker-group-replica-index",
)


def example(name):
    return list(yaml.safe_load_all((ROOT / f"deploy/examples/{name}.yaml").read_text()))[-1]


def path_of(document):
    return f"{collection(document)}/{document['metadata']['name']}"


def status_of(cluster, document):
    return cluster.api.get(path_of(document)).json().get("status", {})


def _rank(pod):
    labels = pod["metadata"].get("labels", {})
    return labels.get("training.kubeflow.org/replica-type", ""), *(int(labels.get(key, 0)) for key in _INDEXES)


def running(cluster, prefix, with_gpus=True):
    """In the order of the operator's own indexes."""
    found = [
        pod
        for pod in cluster.pods(prefix).values()
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        if ("nvidia.com/gpu" in pod["spec"]["containers"][0]["resources"].get("limits", {})) == with_gpus
    ]
    return sorted(found, key=_rank)


def runs(cluster, prefix, count, but=()):
    """Waits for so many GPU pods, none of which is among `but`."""

    def whole():
        pods = running(cluster, prefix)
        return len(pods) == count and not uids(pods) & uids(but) and pods

    return eventually(whole, f"{count} of {prefix} run")


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def nodes_of(pods):
    return [pod["spec"]["nodeName"] for pod in pods]


def waits(cluster, prefix, text):
    def said():
        conditions = (one for pod in cluster.pods(prefix).values() for one in pod["status"].get("conditions", []))
        return any(text in one.get("message", "") for one in conditions if one["type"] == "berth.dev/Placed")

    eventually(said, f"{prefix} says {text!r}")


def take_nodes(cluster, count):
    """By preemption. Returns what gives them back."""
    cluster.api.delete("/api/v1/namespaces/default/events")
    cluster.create(gang("urgent", count, priorityClassName="high"))
    runs(cluster, "urgent", count)

    def give_back():
        """Once the victim has come to rest. The MPI Operator backs off for minutes if it is resumed in mid-sync."""
        events = "/api/v1/namespaces/default/events?fieldSelector=source=berth"
        eventually(lambda: any(one["reason"] in _FOR_WANT_OF_ROOM for one in cluster.api.get(events).json()["items"]))
        cluster.delete(*cluster.pods("urgent"))

    return give_back


def failures(cluster, document):
    """All that the job and its Jobs have counted."""
    status = status_of(cluster, document)
    jobs = cluster.api.get("/apis/batch/v1/namespaces/default/jobs").json()["items"]
    counted = [status, *status.get("replicaStatuses", {}).values(), *(job["status"] for job in jobs)]
    bad = [one for one in status.get("conditions", []) if one["type"] in ("Failed", "Restarting")]
    return [*bad, *(f"{key}: {one[key]}" for one in counted for key in ("failed", "restarts") if one.get(key))]
