"""Reads what a pod says about the use of its GPUs: which they are, and whether it serves."""

from collections.abc import Iterable

from scheduler.model.gpu_use import Holder
from scheduler.model.pod import Pod
from scheduler.model.resources import Resources, is_slice, size_of

_NOTEBOOK_LABELS = ("notebook-name", "notebooks.kubeflow.org/workspace-name")
_OF_RAY_SERVE = "ray.io/serve"


def serves(pod: Pod) -> bool:
    """A controller keeps it running for good, as one does a server. A healthy server is often at zero."""
    if pod.owner is None or any(label in pod.labels for label in _NOTEBOOK_LABELS):
        return False
    if pod.owner.kind == "RayCluster":
        return _OF_RAY_SERVE in pod.labels
    return pod.restarts or pod.owner.kind in ("ReplicaSet", "StatefulSet")


def devices_in(requests: Resources) -> int:
    return size_of(requests).gpu + sum(count for name, count in requests if is_slice(name))


def holder_of(pod: Pod) -> Holder:
    slices = pod.assignment.slices if pod.assignment and pod.assignment.node == pod.node else None
    card_ids = tuple({one.uuid: None for container in slices or () for one in container})
    devices = len(card_ids) or devices_in(pod.footprint)
    return Holder(pod.namespace, pod.name, devices, pod.started or pod.created, pod.ready_since, serves(pod), card_ids)


def holders_among(pods: Iterable[Pod]) -> dict[str, Holder]:
    return {pod.uid: holder_of(pod) for pod in pods if pod.holds_gpus}
