"""Every kind of object that Berth reads. Watches, dumps, snapshots and the permission check all go by this table."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from scheduler.kube import dra, network, provisioning, storage
from scheduler.kube.common import label_term, namespace_of, owner_of, read_annotations, seconds
from scheduler.kube.nodes import decode_node
from scheduler.kube.pods import decode_pod
from scheduler.model import formats, keys, wire
from scheduler.model.autoscaling import REQUEST_KIND
from scheduler.model.indexes import LISTED
from scheduler.model.objects import (
    ClusterObject,
    DisruptionBudget,
    Group,
    Key,
    Named,
    Namespace,
    PriorityClass,
    Terms,
    Workload,
)
from scheduler.model.rules import NAMESPACE_NAME
from scheduler.model.settings import Settings
from scheduler.model.suspension import Switch
from scheduler.workloads.controllers import CONTROLLERS
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.controllers.pod_clique_set import BINDING_KIND
from scheduler.workloads.conventions import CONVENTIONS, is_convention_key
from scheduler.workloads.conventions.base import GroupKind
from topology.errors import InputError


class _BudgetPart(wire.Wire, frozen=True):
    selector: wire.LabelSelector | None = None
    unhealthy_pod_eviction_policy: str | None = None
    disruptions_allowed: wire.Int32 = 0
    current_healthy: wire.Int32 = 0
    desired_healthy: wire.Int32 = 0


class _Budget(wire.Object, frozen=True):
    spec: _BudgetPart = _BudgetPart()
    status: _BudgetPart = _BudgetPart()


class _PriorityClass(wire.Object, frozen=True):
    value: wire.Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


def _priority_class(kind: str, found: _PriorityClass, _: Settings) -> PriorityClass:
    preempts = found.preemption_policy != "Never"
    return PriorityClass(kind, "", found.metadata.name, found.value, preempts, found.global_default)


def _namespace(kind: str, namespace: wire.Object, _: Settings) -> Namespace:
    meta = namespace.metadata
    return Namespace(kind, "", meta.name, {**(meta.labels or {}), NAMESPACE_NAME: meta.name})


def _budget(kind: str, budget: _Budget, _: Settings) -> DisruptionBudget:
    meta, spec, status = budget.metadata, budget.spec, budget.status
    healthy = status.current_healthy >= status.desired_healthy > 0
    return DisruptionBudget(
        kind,
        namespace_of(meta),
        meta.name,
        label_term(spec.selector),
        status.disruptions_allowed,
        lets_unready_go=healthy or spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
    )


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    plural: str
    struct: type[wire.Object]
    read: Callable[[str, Any, Settings], ClusterObject]
    versions: tuple[str, ...] = ("v1",)
    stored_as: str = ""
    namespaced: bool = True
    watched: bool = True
    """Otherwise it is read from manifests alone."""

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def api_version(self, version: str = "") -> str:
        return f"{self.group}/{version or self.versions[0]}".lstrip("/")

    def path(self, version: str = "") -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version(version)}/{self.plural}"

    def decode(self, value: wire.Object, settings: Settings) -> ClusterObject:
        decoded = self.read(self.stored_as or self.name, value, settings)
        if isinstance(value, wire.Examined) and value.unknown_fields and isinstance(decoded, Named):
            return replace(decoded, unknown_fields=tuple(f"{self.name}.{path}" for path in value.unknown_fields))
        return decoded

    def key(self, meta: wire.Meta) -> Key:
        if self is PODS or self is NODES:
            return self.name, meta.uid if self is PODS else meta.name
        return self.stored_as or self.name, namespace_of(meta) if self.namespaced else "", meta.name


def suspension_record(text: str | None, uid: str) -> formats.SuspensionRecord | None:
    """Users can edit and copy the annotation. A job whose record is broken counts as suspended by someone else."""
    record = formats.decode_if_sound(text, formats.SuspensionRecord)
    return record if record and record.uid == uid else None


def _completed(switch: Switch, meta: wire.Meta) -> Switch:
    """With what the metadata says, which is the same for every kind."""
    record = suspension_record((meta.annotations or {}).get(keys.SUSPENSION), meta.uid)
    return replace(
        switch,
        finished=switch.finished or bool(meta.deletion_timestamp),
        created=seconds(meta.creation_timestamp) or 0,
        record=record,
        generation=meta.generation if record else 0,
        proven=bool(record and record.signature),  # The store checks it, where there is a key.
    )


def _controller(controller: Controller) -> Kind:
    def read(kind: str, value: wire.Object, settings: Settings) -> ClusterObject:
        meta = value.metadata
        labels = {key: text for key, text in (meta.labels or {}).items() if is_convention_key(key)}
        bare = Workload(
            kind, namespace_of(meta), meta.name, meta.uid, (), owner_of(meta), labels, read_annotations(meta)
        )
        bare.annotations.pop(keys.SUSPENSION, None)
        if controller.suspension:
            bare = replace(bare, switch=_completed(controller.suspension.read(value), meta))
        return controller.read(Source(bare, settings, decode_pod, seconds), value)

    return Kind(
        controller.kind,
        controller.group,
        f"{controller.kind.lower()}s",
        controller.struct,
        read,
        controller.versions,
        controller.stored_as,
        controller.namespaced,
        controller.watched,
    )


def _group(group: GroupKind) -> Kind:
    def read(kind: str, value: wire.Object, settings: Settings) -> Group:
        key = kind, namespace_of(value.metadata), value.metadata.name
        try:
            terms = group.read(value, settings)
        except InputError as error:
            terms = Terms(error=str(error))  # Kept, so that its pods can say what is wrong.
        since = (seconds(value.metadata.creation_timestamp) or 0) if group.awaits_admission(value) else None
        if isinstance(terms, Terms):
            return Group(*key, terms, unadmitted_since=since, parent=group.parent(value))
        return Group(*key, Terms(), terms)

    return Kind(group.kind, group.group, f"{group.kind.lower()}s", group.struct, read, group.versions, group.stored_as)


def _topology(group: str, *versions: str) -> Kind:
    return Kind(
        "Topology",
        group,
        "topologies",
        network.Description,
        network.decode_topology,
        versions,
        f"Topology.{group}",
        False,
    )


NODES = Kind("Node", "", "nodes", wire.Node, lambda _, node, settings: decode_node(node, settings), namespaced=False)
PODS = Kind("Pod", "", "pods", wire.Pod, lambda _, pod, __: decode_pod(pod))
BUDGETS = Kind("PodDisruptionBudget", "policy", "poddisruptionbudgets", _Budget, _budget)
_DRA, _STORAGE = "resource.k8s.io", "storage.k8s.io"
CLAIMABLE = (
    Kind("StorageClass", _STORAGE, "storageclasses", storage.Class, storage.decode_class, namespaced=False),
    Kind("CSIDriver", _STORAGE, "csidrivers", storage.Driver, storage.decode_driver, namespaced=False),
    Kind("CSINode", _STORAGE, "csinodes", storage.CsiNode, storage.decode_limits, namespaced=False),
    Kind("CSIStorageCapacity", _STORAGE, "csistoragecapacities", storage.Capacity, storage.decode_capacity),
    Kind(
        "VolumeAttachment",
        _STORAGE,
        "volumeattachments",
        storage.Attachment,
        storage.decode_attachment,
        namespaced=False,
    ),
    Kind("PersistentVolume", "", "persistentvolumes", storage.Volume, storage.decode_volume, namespaced=False),
    Kind("PersistentVolumeClaim", "", "persistentvolumeclaims", storage.Claim, storage.decode_claim),
    Kind("DeviceClass", _DRA, "deviceclasses", dra.Class, dra.decode_class, namespaced=False),
    Kind("ResourceSlice", _DRA, "resourceslices", dra.Slice, dra.decode_slice, namespaced=False),
    Kind("ResourceClaim", _DRA, "resourceclaims", dra.Claim, dra.decode_claim),
    Kind("ResourceClaimTemplate", _DRA, "resourceclaimtemplates", dra.Claim, dra.decode_claim),
)
"""The kinds behind volumes and devices. An object of one is missing only if Berth is known to have all of its kind."""
REQUESTS = Kind(
    REQUEST_KIND,
    provisioning.GROUP,
    provisioning.PLURAL,
    provisioning.Request,
    provisioning.decode_request,
    provisioning.VERSIONS,
)
LISTINGS = Kind(
    LISTED,
    "berth.dev",
    "listed",
    wire.Object,
    lambda kind, value, _: Named(kind, "", value.metadata.name),
    namespaced=False,
    watched=False,
)

KINDS = (
    NODES,
    _topology("kueue.x-k8s.io", "v1beta2", "v1beta1", "v1alpha1"),
    _topology("kai.scheduler", "v1alpha1"),
    Kind(
        BINDING_KIND,
        "grove.io",
        "clustertopologybindings",
        network.Description,
        network.decode_topology,
        ("v1alpha1",),
        namespaced=False,
    ),
    Kind(
        "HyperNode",
        "topology.volcano.sh",
        "hypernodes",
        network.Description,
        network.decode_hypernode,
        ("v1alpha1",),
        namespaced=False,
    ),
    BUDGETS,
    Kind("Namespace", "", "namespaces", wire.Object, _namespace, namespaced=False),
    Kind("PriorityClass", "scheduling.k8s.io", "priorityclasses", _PriorityClass, _priority_class, namespaced=False),
    *CLAIMABLE,
    Kind(
        "DeviceTaintRule",
        _DRA,
        "devicetaintrules",
        dra.TaintRule,
        dra.decode_taint_rule,
        ("v1", "v1beta2", "v1alpha3"),
        namespaced=False,
    ),
    REQUESTS,
    LISTINGS,
    Kind(
        "ComputeDomain",
        "resource.nvidia.com",
        "computedomains",
        dra.ComputeDomain,
        dra.decode_compute_domain,
        ("v1beta1",),
        watched=False,
    ),
    *map(_controller, CONTROLLERS.values()),
    *(_group(group) for convention in CONVENTIONS for group in convention.groups),
    PODS,
)
WATCHED = tuple(kind for kind in KINDS if kind.watched)
_BY_NAME = {(kind.name.lower(), kind.group): kind for kind in KINDS}
_BY_NAME_ALONE = {kind.name.lower(): kind for kind in reversed(KINDS)}


def listings(kinds: Container[Kind]) -> list[tuple[Kind, wire.Object]]:
    """What a source adds to say that it has given every object of these kinds."""
    return [(LISTINGS, wire.Object(wire.Meta(kind.name))) for kind in (*CLAIMABLE, REQUESTS) if kind in kinds]


def find_kind(name: str, api_version: str) -> Kind | None:
    if not api_version:
        return _BY_NAME_ALONE.get(name.lower())
    return _BY_NAME.get((name.lower(), api_version.rpartition("/")[0]))
