"""Kubernetes objects for tests. A node is named after its leaf: a1 and a2 are under leaf A."""

from itertools import count, zip_longest

from scheduler.kube import samples
from scheduler.kube.dump import to_model, to_wire
from scheduler.kube.samples import CLIQUE, LEAF, SPINE
from scheduler.model.settings import Settings

ZONE = "topology.kubernetes.io/zone"
_uids = count()


def merged(base, patch):
    result = dict(base)
    for key, value in patch.items():
        result[key] = merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
    return result


def node(name, gpus=8, *, leaf=..., spine=None, clique=None, product=samples.H100, labels=None, size=None, **parts):
    leaf = name.rstrip("0123456789-").upper() if leaf is ... else leaf
    place = {key: value for key, value in ((LEAF, leaf), (SPINE, spine), (CLIQUE, clique)) if value}
    sized = {"status": {"allocatable": size, "capacity": size}} if size else {}
    return merged(merged(samples.node(name, gpus, product, place | (labels or {})), sized), parts)


def nodes(names, **options):
    return [node(name, **options) for name in names.split()]


def pod(name, gpus=8, *, on="", labels=None, notes=None, owner=None, requests=None, namespace="default", **spec):
    document = samples.pod(name, gpus, on=on, namespace=namespace)
    meta = document["metadata"]
    del meta["creationTimestamp"]
    meta |= {"uid": f"{name}.{next(_uids)}", "labels": dict(labels or {}), "annotations": dict(notes or {})}
    if owner:
        kind, owner_name, *uid = owner.split("/")
        reference = {"apiVersion": "batch/v1", "kind": kind, "name": owner_name, "uid": "".join(uid) or owner_name}
        meta["ownerReferences"] = [reference | {"controller": True}]
    resources = document["spec"]["containers"][0]["resources"]
    resources["requests"] |= requests or {}
    resources["limits"] |= {name: amount for name, amount in (requests or {}).items() if "/" in name}
    document["spec"] |= spec
    return document


def gang(name, size, gpus=8, *, count=None, required="", on=(), labels=None, notes=None, ranked=True, **options):
    members = []
    for rank in range(size if count is None else count):
        terms = {"berth.dev/gang-size": str(size)} | ({"berth.dev/rank": str(rank)} if ranked else {})
        terms |= ({"berth.dev/required-topology": required} if required else {}) | (notes or {})
        where = on[rank] if on else ""
        named = {"berth.dev/gang": name} | (labels or {})
        members.append(pod(f"{name}-{rank}", gpus, on=where, labels=named, notes=terms, **options))
    return members


def segments(size, level):
    return {"berth.dev/segment-size": str(size), "berth.dev/segment-topology": level}


def prefers(kind, labels, key="kubernetes.io/hostname", weight=100):
    wish = {"weight": weight, "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": labels}}}
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def spread_anyway(labels, key=ZONE):
    selector = {"matchLabels": labels}
    return {"whenUnsatisfiable": "ScheduleAnyway", "maxSkew": 1, "topologyKey": key, "labelSelector": selector}


def apart(labels):
    """For a pod's spec: it would rather not share a node, and would have its like spread over zones."""
    return {"affinity": prefers("podAntiAffinity", labels), "topologySpreadConstraints": [spread_anyway(labels)]}


def thing(api_version, kind, name, spec, **meta):
    metadata = {"name": name, "namespace": "default", "uid": name} | meta
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def template(gpus=8, **options):
    document = pod("template", gpus, **options)
    return {"metadata": {key: document["metadata"][key] for key in ("labels", "annotations")}, "spec": document["spec"]}


def budget(name, labels, allowed):
    selecting = thing("policy/v1", "PodDisruptionBudget", name, {"selector": {"matchLabels": labels}})
    return selecting | {"status": {"disruptionsAllowed": allowed}}


def flatten(documents):
    return [one for entry in documents for one in (flatten(entry) if isinstance(entry, list) else [entry])]


def _strict(problem):
    raise AssertionError(problem)


def decode(document, settings=None):
    return next(to_model([to_wire(document, _strict)], settings or Settings(), _strict))


def device_slice(on, gpus, driver="gpu.nvidia.com", generation=1):
    attributes = {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}}
    devices = [{"name": f"gpu-{index}", "attributes": attributes} for index in range(gpus)]
    pool = {"name": on, "generation": generation, "resourceSliceCount": 1}
    return thing(
        "resource.k8s.io/v1",
        "ResourceSlice",
        f"{on}-{generation}",
        {"driver": driver, "nodeName": on, "pool": pool, "devices": devices},
    )


def claim_template(name, gpus, **request):
    exactly = {"deviceClassName": "gpu.nvidia.com", "count": gpus} | request
    return thing(
        "resource.k8s.io/v1",
        "ResourceClaimTemplate",
        name,
        {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}},
    )


def topology(name, *keys, api="kueue.x-k8s.io/v1beta2", aliases=()):
    levels = [
        {"nodeLabel": key} | ({"alias": alias} if alias else {})
        for key, alias in zip_longest(keys, aliases, fillvalue="")
    ]
    return thing(api, "Topology", name, {"levels": levels}, namespace="")


def hypernode(name, tier, *names, children=(), pattern="", labels=None, tier_name=""):
    selectors = [{"exactMatch": {"name": member}} for member in names]
    selectors += [{"regexMatch": {"pattern": pattern}}] * bool(pattern)
    selectors += [{"labelMatch": {"matchLabels": labels}}] * bool(labels)
    members = [{"type": "Node", "selector": selector} for selector in selectors]
    members += [{"type": "HyperNode", "selector": {"exactMatch": {"name": child}}} for child in children]
    spec = {"tier": tier, "tierName": tier_name, "members": members}
    return thing("topology.volcano.sh/v1alpha1", "HyperNode", name, spec, namespace="")
