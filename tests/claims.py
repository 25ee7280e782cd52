"""Volumes and DRA devices for tests, in forms that an API server accepts. Sizes are in GiB."""

from tests.builders import thing

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
CHANNEL = "compute-domain-default-channel.nvidia.com"
A_WHILE_AGO = "2026-01-01T00:00:00Z"
_STORAGE, _DRA = "storage.k8s.io/v1", "resource.k8s.io/v1"


def _global(api_version, kind, name, spec):
    return thing(api_version, kind, name, spec, namespace="")


def _without_spec(kind, name, namespace="", **fields):
    return {"apiVersion": _STORAGE, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def storage_class(name, driver="kubernetes.io/no-provisioner", *, waits=True, zones=()):
    return _without_spec(
        "StorageClass",
        name,
        provisioner=driver,
        volumeBindingMode="WaitForFirstConsumer" if waits else "Immediate",
        allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones],
    )


def capacity(name, of_class, size, labels):
    topology = {"matchLabels": labels}
    return _without_spec(
        "CSIStorageCapacity", name, "default", storageClassName=of_class, capacity=f"{size}Gi", nodeTopology=topology
    )


def csi_driver(name, reports_capacity=False):
    return _global(_STORAGE, "CSIDriver", name, {"storageCapacity": reports_capacity})


def csi_node(name, limits):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": most}} for driver, most in limits.items()]
    return _global(_STORAGE, "CSINode", name, {"drivers": drivers})


def attachment(volume_name, node, driver):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return _global(_STORAGE, "VolumeAttachment", f"{volume_name}-on-{node}", spec)


def volume(name, of_class="", size=1, *, reach=None, driver="", mode="ReadWriteOnce", claim=""):
    """`reach` is a label with its value or values, and `claim` is NAMESPACE/NAME."""
    spec = {"storageClassName": of_class, "capacity": {"storage": f"{size}Gi"}, "accessModes": [mode]}
    spec |= {"csi": {"driver": driver, "volumeHandle": name}} if driver else {"local": {"path": "/disk"}}
    if reach:
        expressions = [
            {"key": key, "operator": "In", "values": [values] if isinstance(values, str) else values}
            for key, values in reach.items()
        ]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}
    if claim:
        spec["claimRef"] = dict(zip(("namespace", "name"), claim.split("/"), strict=True))
    return _global("v1", "PersistentVolume", name, spec) | {"status": {"phase": "Bound" if claim else "Available"}}


def _claim_spec(of_class, size, mode):
    return {"storageClassName": of_class, "accessModes": [mode], "resources": {"requests": {"storage": f"{size}Gi"}}}


def claim(name, of_class="", size=1, *, volume="", mode="ReadWriteOnce", **meta):
    spec = _claim_spec(of_class, size, mode) | {"volumeName": volume}
    notes = {"pv.kubernetes.io/bind-completed": "yes"} if volume else {}
    document = thing("v1", "PersistentVolumeClaim", name, spec, **{"annotations": notes} | meta)
    return document | {"status": {"phase": "Bound" if volume else "Pending"}}


def give(document, pod_name, uid=""):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "uid": uid or pod_name, "controller": True}
    document["metadata"]["ownerReferences"] = [owner]
    return document


def mount(claim_name, name="data"):
    return {"name": name, "persistentVolumeClaim": {"claimName": claim_name}}


def scratch(name, of_class, size=1):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": _claim_spec(of_class, size, "ReadWriteOnce")}}}


def device_class(name, *expressions, **spec):
    selectors = [{"cel": {"expression": expression}} for expression in expressions]
    return _global(_DRA, "DeviceClass", name, {"selectors": selectors} | spec)


def nvidia_classes(extended=False):
    def of_type(driver, kind):
        return f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"

    first_channel = (
        of_type("compute-domain.nvidia.com", "channel"),
        "device.attributes['compute-domain.nvidia.com'].id == 0",
    )
    answers_for = {"extendedResourceName": "nvidia.com/gpu"} if extended else {}
    return [
        device_class("gpu.nvidia.com", of_type("gpu.nvidia.com", "gpu"), **answers_for),
        device_class("mig.nvidia.com", of_type("gpu.nvidia.com", "mig")),
        device_class(CHANNEL, *first_channel),
    ]


def _slice(node, driver, devices, generation=1, **spec):
    spec |= {"driver": driver, "nodeName": node, "devices": devices}
    spec["pool"] = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return _global(_DRA, "ResourceSlice", f"{node}-{driver}-{generation}", spec)


def channel_slice(node):
    devices = [
        {"name": f"{kind}-{number}", "attributes": {"type": {"string": kind}, "id": {"int": number}}}
        for kind, number in (("channel", 0), ("channel", 1), ("daemon", 0))
    ]
    return _slice(node, "compute-domain.nvidia.com", devices)


def gpu_slice(node, gpus, product="H100", *, halved=False, generation=1):
    """With `halved`, each GPU is published whole and as two MIG devices, which all draw on its memory."""

    def device(name, kind, gpu, memory):
        attributes = {"type": {"string": kind}, "productName": {"string": product}}
        draws = [{"counterSet": f"gpu-{gpu}", "counters": {"memory": {"value": f"{memory}Gi"}}}]
        return {"name": name, "attributes": attributes, "consumesCounters": draws if halved else []}

    devices, counters = [device(f"gpu-{gpu}", "gpu", gpu, 80) for gpu in range(gpus)], []
    for gpu in range(gpus) if halved else ():
        devices += [device(f"gpu-{gpu}-half-{half}", "mig", gpu, 40) for half in range(2)]
        counters.append({"name": f"gpu-{gpu}", "counters": {"memory": {"value": "80Gi"}}})
    return _slice(node, "gpu.nvidia.com", devices, generation, **({"sharedCounters": counters} if halved else {}))


def device_claim(name, of_class, count=1, **meta):
    request = {"name": "device", "exactly": {"deviceClassName": of_class, "count": count}}
    return thing(_DRA, "ResourceClaim", name, {"devices": {"requests": [request]}}, **meta)


def device_template(name, of_class, count=1):
    return thing(_DRA, "ResourceClaimTemplate", name, {"spec": device_claim(name, of_class, count)["spec"]})


def allocated(document, node, driver, *devices):
    results = [{"request": "device", "driver": driver, "pool": node, "device": device} for device in devices]
    there = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    document["status"] = {"allocation": {"devices": {"results": results}, "nodeSelector": there}}
    return document


def shared_slice(node, gpus, gibibytes=80):
    """As NVIDIA's driver publishes GPUs that are shared by memory."""
    policy = {"default": f"{gibibytes}Gi", "validRange": {"min": "1Mi", "step": "1Mi"}}
    document = gpu_slice(node, gpus)
    for device in document["spec"]["devices"]:
        device["allowMultipleAllocations"] = True
        device["capacity"] = {"memory": {"value": f"{gibibytes}Gi", "requestPolicy": policy}}
    return document


def share_claim(name, gibibytes, on=None):
    """`on` is the node and the device that it was allocated."""
    document = device_claim(name, "gpu.nvidia.com")
    document["spec"]["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": f"{gibibytes}Gi"}}
    if on:
        (result,) = allocated(document, on[0], "gpu.nvidia.com", on[1])["status"]["allocation"]["devices"]["results"]
        result["consumedCapacity"] = {"memory": f"{gibibytes}Gi"}
    return document
