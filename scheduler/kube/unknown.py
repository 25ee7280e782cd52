"""Finds the fields that Berth neither reads nor knows to have no bearing on where a pod may run.

Any of them could be a rule from a later Kubernetes. Their names are noted in the object, so a snapshot keeps them.
Bound pods are passed over: nothing is left to decide for them, and they are most of a cluster.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec.structs import fields, replace

from scheduler.kube import dra, storage
from scheduler.model import wire
from scheduler.model.selectors import Taint, Toleration

_MOST, _LONGEST = 10, 100
_HARMLESS: dict[type, str] = {
    wire.PodSpec: """
        automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers evictionResponders
        hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets os readinessGates
        runtimeClassName securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace
        subdomain""",
    wire.Container: """
        args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
        workingDir""",
    wire.RestartRule: "exitCodes",
    wire.Mount: "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr",
    wire.Requirements: "claims",
    wire.Port: "name",
    Toleration: "tolerationSeconds",
    wire.PodVolume: """
        cephfs configMap csi downwardAPI emptyDir fc flexVolume flocker gitRepo glusterfs hostPath image nfs
        photonPersistentDisk projected quobyte scaleIO secret storageos""",
    wire.ClaimSource: "readOnly",
    wire.Ephemeral: "volumeClaimTemplate",
    wire.Disk: """
        chapAuthDiscovery chapAuthSession fsType initiatorName iscsiInterface keyring lun partition portals secretRef
        targetPortal user""",
    wire.NodeSpec: "configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID",
    Taint: "timeAdded",
    wire.VolumeClaimSpec: "dataSource dataSourceRef",
    storage.VolumeSpec: """
        awsElasticBlockStore azureDisk azureFile cephfs cinder claimRef csi fc flexVolume flocker gcePersistentDisk
        glusterfs hostPath iscsi local mountOptions nfs persistentVolumeReclaimPolicy photonPersistentDisk
        portworxVolume quobyte rbd scaleIO storageos vsphereVolume""",
    storage.Class: "allowVolumeExpansion mountOptions parameters reclaimPolicy",
    storage.DriverSpec: """
        attachRequired fsGroupPolicy nodeAllocatableUpdatePeriodSeconds podInfoOnMount requiresRepublish seLinuxMount
        serviceAccountTokenInSecrets tokenRequests volumeLifecycleModes""",
    storage.NodeDriver: "nodeID topologyKeys",
    # A slice that names no one node is not counted in any case.
    dra.SliceSpec: "allNodes nodeSelector partitionTypeAttribute perDeviceNodeSelection",
    dra.Pool: "resourceSliceCount",
    dra.Device: """
        allNodes attributes bindingConditions bindingFailureConditions bindsToNode capacity nodeName nodeSelector""",
    dra.DeviceTaint: "key timeAdded value",
    dra.CounterSet: "counters",
    dra.ClassSpec: "config",
    dra.ClaimSpec: "metadata",
    dra.Devices: "config constraints",
    dra.Request: "name tolerations",
}
_OF_EVERY_OBJECT = ("apiVersion", "kind", "metadata", "status")


class _WholeSpec(msgspec.Struct):
    spec: dict[str, Any] = {}


def with_unknown_fields(pod: wire.Pod, source: bytes | msgspec.Raw) -> wire.Pod:
    """`source` is the JSON from which the pod was decoded."""
    if pod.spec.node_name:
        return pod
    found = unknown_fields(msgspec.json.decode(source, type=_WholeSpec).spec)
    return replace(pod, spec=replace(pod.spec, unknown_fields=found)) if found else pod


def examined(value: wire.Examined, document: Mapping[str, Any]) -> wire.Examined:
    """`document` is what the value was made from. Its parts may still be JSON."""
    parts = {
        name: msgspec.json.decode(part) if isinstance(part, msgspec.Raw) else part
        for name, part in document.items()
        if name not in _OF_EVERY_OBJECT
    }
    found = _first_few(_unknown(parts, type(value), ""))
    return replace(value, unknown_fields=tuple(path.lstrip(".") for path in found)) if found else value


def note_unknown_fields(document: dict[str, Any]) -> None:
    """In each pod spec that a document holds, at any depth. Call it before the document is converted."""
    pending: list[Any] = [document.get("spec")]
    seen: set[int] = set()  # YAML aliases can name one part any number of times.
    while pending:
        value = pending.pop()
        if not isinstance(value, dict | list) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list) or "containers" not in value:
            pending.extend(value if isinstance(value, list) else value.values())
        elif not value.get("nodeName") and (found := unknown_fields(value)):
            value[wire.UNKNOWN_FIELDS] = found


def unknown_fields(spec: dict[str, Any]) -> tuple[str, ...]:
    return _first_few(_unknown(spec, wire.PodSpec, "spec"))


def _first_few(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({path[:_LONGEST] for path in paths})[:_MOST])


def _unknown(value: Any, struct: type, path: str) -> Iterator[str]:
    known = known_fields(struct)
    for entry in value if isinstance(value, list) else (value,):
        for name, inner in entry.items() if isinstance(entry, dict) else ():
            if name not in known:
                if inner is not None:
                    yield f"{path}.{name}"
            elif nested := known[name]:
                yield from _unknown(inner, nested, f"{path}.{name}")


@cache
def known_fields(struct: type) -> dict[str, type | None]:
    """Each with the struct in which to go on looking."""
    read = {field.encode_name: _struct_in(field.type) for field in fields(struct)}
    return read | dict.fromkeys(_HARMLESS.get(struct, "").split())


def _struct_in(annotation: Any) -> type | None:
    if isinstance(annotation, msgspec.StructMeta):
        return annotation
    return next(filter(None, map(_struct_in, get_args(annotation))), None)
