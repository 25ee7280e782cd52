"""A stand-in for Cluster Autoscaler's handling of a ProvisioningRequest. It is not the real one."""

from scheduler.model.selectors import HOSTNAME
from tests.builders import node

LABELS = {"pool": "cloud"}
POOL = {"labels": LABELS, "allocatable": {"cpu": 192, "memory": "2000Gi", "nvidia.com/gpu": 8}, "max_nodes": 8}


def pooled(names, **options):
    return [node(name, labels=LABELS | {HOSTNAME: name}, **options) for name in names.split()]


def nodes_to_add(request, template, idle):
    """As the real one does, it first fits what it can on the present nodes, pod by pod."""
    (pod_set,), spec = request["spec"]["podSets"], template["template"]["spec"]
    affinity = spec["affinity"].get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    rules = [rule for term in affinity.get("nodeSelectorTerms", []) for rule in term["matchExpressions"]]

    def suits(labels):
        allowed = all((labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In") for rule in rules)
        return allowed and spec["nodeSelector"].items() <= labels.items()

    return max(pod_set["count"] - sum(suits(one["metadata"]["labels"]) for one in idle), 0)


def status(at, **reasons):
    """Each condition is true, unless its reason is that capacity was not found."""
    conditions = [
        {
            "type": kind,
            "status": str(kind != "Provisioned" or reason != "CapacityIsNotFound"),
            "reason": reason,
            "message": f"it says {reason}",
            "lastTransitionTime": at,
        }
        for kind, reason in reasons.items()
    ]
    return {"conditions": conditions}
