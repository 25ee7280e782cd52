"""Cluster Autoscaler and Karpenter, each with its kwok provider, which makes Node objects and calls no cloud."""

import json
from contextlib import contextmanager

from tests.builders import merged, node, thing
from tests.neighbours.programs import Neighbour, standing
from tests.tools import free_port

GROUP = {"pool": "cloud"}
"""All that either knows of a node's labels before it has booted."""
_SIZE = node("any")["status"]["allocatable"]


def _config_map(name, **data):
    texts = {key: json.dumps(document) for key, document in data.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": texts}


def _remove(plane, *collections):
    for path in collections:
        for meta in (one["metadata"] for one in plane.api.get(path).json()["items"]):
            plane.patch(f"{path}/{meta['name']}", {"metadata": {"finalizers": None}})
            plane.api.delete(f"{path}/{meta['name']}")


@contextmanager
def cluster_autoscaler(plane, most):
    limits = {f"cluster-autoscaler.kwok.nodegroup/{end}-count": str(n) for end, n in (("min", 0), ("max", most))}
    model = node("cloud") | {"metadata": {"name": "cloud", "labels": GROUP, "annotations": limits}}
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": "pool"},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    templates = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [merged(model, {"metadata": {"annotations": {"kwok.x-k8s.io/node": "fake"}}})],
    }
    maps = (
        _config_map("kwok-provider-config", config=config),
        _config_map("kwok-provider-templates", templates=templates),
    )
    flags = [
        "--cloud-provider=kwok",  # The default would call a cloud's metadata server.
        f"--kubeconfig={plane.kubeconfig}",
        f"--address=127.0.0.1:{free_port()}",
        "--namespace=default",
        "--leader-elect=false",
        "--enable-provisioning-requests",
        "--scan-interval=1s",
        "--scale-down-unneeded-time=8s",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=1s",
        "--node-delete-delay-after-taint=0s",
        "--kube-client-qps=100",
    ]
    one = Neighbour(plane, "cluster-autoscaler")
    try:
        with standing(plane, *maps), one.run(*flags, KWOK_PROVIDER_MODE="local", POD_NAMESPACE="default"):
            yield one
    finally:
        _remove(plane, "/api/v1/nodes")


@contextmanager
def karpenter(plane, most):
    offered = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "z"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in offered.items()]
    machine = {
        "name": "gpu-8",
        "offerings": [{"Price": 30, "Available": True, "Requirements": requirements}],
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": _SIZE,
    }
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    pool = {
        "template": {
            "metadata": {"labels": GROUP},
            "spec": {"requirements": requirements, "nodeClassRef": node_class, "expireAfter": "Never"},
        },
        "limits": {"nvidia.com/gpu": 8 * most},
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5s", "budgets": [{"nodes": "100%"}]},
    }
    objects = (
        thing("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default", {}, namespace="", uid=None),
        thing("karpenter.sh/v1", "NodePool", "cloud", pool, namespace="", uid=None),
    )
    one = Neighbour(plane, "karpenter")
    flags = [
        "--disable-leader-election",
        f"--metrics-port={free_port()}",
        f"--health-probe-port={free_port()}",
        f"--instance-types-file-path={one.file('types.json', [machine])}",
    ]
    try:
        with standing(plane, *objects), one.run(*flags):
            yield one
    finally:
        _remove(plane, "/apis/karpenter.sh/v1/nodeclaims", "/api/v1/nodes")
