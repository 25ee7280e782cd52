"""Finds the fields of a pod's spec that Berth neither reads nor knows to have no bearing on where it may run.

Any of them could be a rule from a later Kubernetes. Their names are noted in the spec, so a snapshot keeps them. Bound
pods are passed over: nothing is left to decide for them, and they are most of a cluster.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec.structs import fields, replace

from scheduler.model import wire
from scheduler.model.selectors import Toleration

_MOST, _LONGEST = 10, 100
_HARMLESS: dict[type, str] = {
    wire.PodSpec: """
        automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases hostIPC
        hostPID hostUsers hostname hostnameOverride imagePullSecrets os readinessGates
        runtimeClassName securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace
        subdomain""",
    wire.Container: """
        args command env envFrom image imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
        volumeMounts workingDir""",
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
}


class _WholeSpec(msgspec.Struct):
    spec: dict[str, Any] = {}


def with_unknown_fields(pod: wire.Pod, source: bytes | msgspec.Raw) -> wire.Pod:
    """`source` is the JSON from which the pod was decoded."""
    if pod.spec.node_name:
        return pod
    found = unknown_fields(msgspec.json.decode(source, type=_WholeSpec).spec)
    return replace(pod, spec=replace(pod.spec, unknown_fields=found)) if found else pod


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
    return tuple(sorted({path[:_LONGEST] for path in _unknown(spec, wire.PodSpec, "spec")})[:_MOST])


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
