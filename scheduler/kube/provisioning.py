"""ProvisioningRequests: reading them, and making and deleting Berth's own, each with its PodTemplate."""

from typing import Any
from urllib.parse import quote

from scheduler.kube.client import Api, ApiError
from scheduler.kube.common import namespace_of, seconds
from scheduler.model import formats, keys, wire
from scheduler.model.actions import CancelScaleUp, RequestScaleUp, Subject
from scheduler.model.autoscaling import REQUEST_KIND, Condition
from scheduler.model.objects import NodeRequest
from scheduler.model.resources import CLASS_PREFIX, CPU, DRA_PREFIX, PODS, SELECTED_PREFIX
from scheduler.model.selectors import HOSTNAME
from scheduler.model.settings import Settings
from scheduler.workloads.controllers import CONTROLLERS

GROUP, PLURAL, VERSIONS = "autoscaling.x-k8s.io", "provisioningrequests", ("v1", "v1beta1")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ONE_TO_A_NODE = {"containerPort": 48271, "hostPort": 48271}
"""Any port will do. GKE's queued provisioning is said to ignore anti-affinity."""
_API_VERSIONS = {"Pod": "v1"} | {
    kind: f"{controller.group}/{controller.versions[0]}" for kind, controller in CONTROLLERS.items()
}


class _Status(wire.Wire, frozen=True):
    conditions: tuple[wire.Condition, ...] | None = None
    provisioning_class_details: dict[str, str] | None = None


class Request(wire.Object, frozen=True):
    status: _Status = _Status()


def decode_request(kind: str, request: Request, _: Settings) -> NodeRequest:
    meta = request.metadata
    conditions = {
        one.type: Condition(one.status == "True", one.reason, one.message, seconds(one.last_transition_time) or 0)
        for one in request.status.conditions or ()
    }
    record = formats.decode_if_sound((meta.annotations or {}).get(keys.ORDER), formats.OrderRecord)
    created, details = seconds(meta.creation_timestamp) or 0, request.status.provisioning_class_details or {}
    resize = details.get("ResizeRequestName", "")
    return NodeRequest(kind, namespace_of(meta), meta.name, created, conditions, record, resize)


def documents(order: RequestScaleUp) -> tuple[dict[str, Any], dict[str, Any]]:
    """One pod stands for all that the gang puts on a node. It fits on no present node, nor beside another."""
    name, pool = order.subject.name, order.pool
    meta: dict[str, Any] = {"name": name, "namespace": order.subject.namespace}
    if order.owners:
        meta["ownerReferences"] = [
            {"apiVersion": _API_VERSIONS[one.kind], "kind": one.kind, "name": one.name, "uid": one.uid}
            for one in order.owners
        ]
    # No node offers DRA's devices as a resource. The pool's labels already say which nodes are wanted.
    load = {
        resource: f"{amount}m" if resource == CPU else str(amount)
        for resource, amount in order.record.load.items()
        if resource in pool.allocatable and resource != PODS
        if not resource.startswith((DRA_PREFIX, SELECTED_PREFIX, CLASS_PREFIX))
    }
    own = {keys.ORDER: name}
    affinity = {"podAntiAffinity": {_REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": own}}]}}
    # Admission lets a real pod tolerate the taint that is named after a device, but does not see a template.
    tolerated = sorted({*(taint.key for taint in pool.taints), *(resource for resource in load if "/" in resource)})
    resources = {"requests": load, "limits": load}
    pod = {
        "containers": [{"name": "gang", "image": "never-run", "resources": resources, "ports": [_ONE_TO_A_NODE]}],
        "nodeSelector": pool.group_labels,
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
        "affinity": affinity | _node_affinity(order),
    }
    spec = {
        "provisioningClassName": pool.provisioning_class,
        "podSets": [{"podTemplateRef": {"name": name}, "count": order.record.nodes}],
        "parameters": pool.parameters,
    }
    return (
        {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": meta,
            "template": {"metadata": {"labels": own}, "spec": pod},
        },
        {
            "kind": REQUEST_KIND,
            "metadata": meta | {"annotations": {keys.ORDER: formats.encode(order.record)}},
            "spec": spec,
        },
    )


def _node_affinity(order: RequestScaleUp) -> dict[str, Any]:
    """A new node, whose late labels are the pool's or else are yet to come."""
    new = [{"key": HOSTNAME, "operator": "NotIn", "values": order.present_hosts}] if order.present_hosts else []
    late = order.pool.late_labels
    labelled = [{"key": key, "operator": "In", "values": [value]} for key, value in late.items()]
    unlabelled = [{"key": key, "operator": "DoesNotExist"} for key in late]
    terms = [new + labelled, new + unlabelled] if late else [new] if new else []
    required = {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}}
    return {"nodeAffinity": required} if terms else {}


def _collection(subject: Subject, version: str = "") -> str:
    """Of requests, or with no version, of templates."""
    scope = f"namespaces/{quote(subject.namespace, safe='')}"
    return f"/apis/{GROUP}/{version}/{scope}/{PLURAL}" if version else f"/api/v1/{scope}/podtemplates"


async def send(api: Api, action: RequestScaleUp | CancelScaleUp) -> None:
    subject = action.subject
    if isinstance(action, CancelScaleUp):  # The template first, since only the request is watched for what is left.
        for version in ("", *VERSIONS):
            await _unless_absent(api, "DELETE", f"{_collection(subject, version)}/{quote(subject.name, safe='')}")
        return
    template, request = documents(action)
    await api.call("POST", _collection(subject), template)
    for version in VERSIONS:
        if await _unless_absent(
            api, "POST", _collection(subject, version), request | {"apiVersion": f"{GROUP}/{version}"}
        ):
            return


async def _unless_absent(api: Api, method: str, path: str, body: Any = None) -> bool:
    try:
        await api.call(method, path, body)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True
