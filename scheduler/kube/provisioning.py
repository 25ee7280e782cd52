"""ProvisioningRequests: reading them, and making and deleting Berth's own, each with its PodTemplate."""

from typing import Any
from urllib.parse import quote

from scheduler.kube.client import Api, ApiError
from scheduler.kube.common import namespace_of, seconds
from scheduler.model import formats, keys, wire
from scheduler.model.actions import CancelScaleUp, RequestScaleUp, Subject
from scheduler.model.autoscaling import REQUEST_KIND, Condition
from scheduler.model.objects import NodeRequest
from scheduler.model.resources import CPU, PODS
from scheduler.model.selectors import HOSTNAME
from scheduler.model.settings import Settings

GROUP, PLURAL, VERSIONS = "autoscaling.x-k8s.io", "provisioningrequests", ("v1", "v1beta1")


class _Status(wire.Wire, frozen=True):
    conditions: tuple[wire.Condition, ...] | None = None


class Request(wire.Object, frozen=True):
    status: _Status = _Status()


def decode_request(kind: str, request: Request, _: Settings) -> NodeRequest:
    meta = request.metadata
    conditions = {
        one.type: Condition(one.status == "True", one.reason, one.message, seconds(one.last_transition_time) or 0)
        for one in request.status.conditions or ()
    }
    record = formats.decode_if_sound((meta.annotations or {}).get(keys.ORDER), formats.OrderRecord)
    return NodeRequest(kind, namespace_of(meta), meta.name, seconds(meta.creation_timestamp) or 0, conditions, record)


def documents(order: RequestScaleUp) -> tuple[dict[str, Any], dict[str, Any]]:
    """One pod stands for all that the gang puts on a node. It fits on no present node, nor beside another."""
    name, pool, owner = order.subject.name, order.pool, order.owner
    meta: dict[str, Any] = {"name": name, "namespace": order.subject.namespace}
    if owner:  # So that they go with the job even if Berth has gone first.
        meta["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}]
    load = {
        resource: f"{amount}m" if resource == CPU else str(amount)
        for resource, amount in order.record.load.items()
        if resource in pool.allocatable and resource != PODS
    }
    own, required = {keys.ORDER: name}, "requiredDuringSchedulingIgnoredDuringExecution"
    affinity: dict[str, Any] = {
        "podAntiAffinity": {required: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": own}}]}
    }
    if order.present_hosts:
        new = {"key": HOSTNAME, "operator": "NotIn", "values": order.present_hosts}
        affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": [{"matchExpressions": [new]}]}}
    pod = {
        "containers": [{"name": "gang", "image": "never-run", "resources": {"requests": load, "limits": load}}],
        "nodeSelector": pool.labels,
        "tolerations": [{"key": taint.key, "operator": "Exists"} for taint in pool.taints],
        "affinity": affinity,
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
