"""Stand-ins for Cluster Autoscaler and Karpenter, which do as the real ones did in tests/neighbours."""

from scheduler.model.selectors import HOSTNAME
from tests.builders import node

LABELS = {"pool": "cloud"}
POOL = {
    "labels": LABELS,
    "allocatable": {"cpu": 192, "memory": "2000Gi", "nvidia.com/gpu": 8},
    "max_nodes": 8,
    "together": ["leaf"],
}
_ADMITS = {
    "In": lambda value, rule: value in rule["values"],
    "NotIn": lambda value, rule: value not in rule["values"],
    "DoesNotExist": lambda value, _: value is None,
}


def pooled(names, labels=None, **options):
    return [node(name, labels=LABELS | {HOSTNAME: name} | (labels or {}), **options) for name in names.split()]


def suits(template, labels):
    spec = template["template"]["spec"]
    affinity = spec["affinity"].get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = [term["matchExpressions"] for term in affinity.get("nodeSelectorTerms", [])] or [[]]
    allowed = any(all(_ADMITS[rule["operator"]](labels.get(rule["key"]), rule) for rule in term) for term in terms)
    return allowed and spec["nodeSelector"].items() <= labels.items()


def nodes_to_add(request, template, idle):
    """Cluster Autoscaler fits what it can on the present nodes. It knows a new node by its group's labels alone."""
    (pod_set,) = request["spec"]["podSets"]
    lacking = max(pod_set["count"] - sum(suits(template, one["metadata"]["labels"]) for one in idle), 0)
    return lacking if suits(template, LABELS | {HOSTNAME: "new"}) else 0


def karpenter_buys(world):
    """For pods of a whole node each. It sees no gated pod, and takes the nodes that Berth holds to be free."""
    seen = [pod for pod in world.pods() if pod.pending and pod.refusal and not pod.gates]
    idle = [key for key in world.models if key[0] == "Node" and not world.used(key[1])]
    return max(len(seen) - len(idle), 0)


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
