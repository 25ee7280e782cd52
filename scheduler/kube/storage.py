"""Decodes the objects behind a pod's volumes."""

from collections.abc import Iterator, Mapping

from msgspec import field

from scheduler.kube.common import BIND_COMPLETED, CLASS_ANNOTATION, label_term, namespace_of, owner_of
from scheduler.model import volumes, wire
from scheduler.model.pod import VolumeRequest
from scheduler.model.resources import parse_amount
from scheduler.model.selectors import HOSTNAME, AnyOf, Requirement
from scheduler.model.settings import Settings

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_SUCCESSORS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/azure-file": "file.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
    "kubernetes.io/vsphere-volume": "csi.vsphere.vmware.com",
}
_GA, _BETA = "topology.kubernetes.io/", "failure-domain.beta.kubernetes.io/"
_ZONE_KEYS = tuple(prefix + level for prefix in (_GA, _BETA) for level in ("zone", "region"))


class Status(wire.Wire, frozen=True):
    phase: str = ""


class Claim(wire.Examined, frozen=True):
    spec: wire.VolumeClaimSpec = wire.VolumeClaimSpec()
    status: Status = Status()


class VolumeAffinity(wire.Wire, frozen=True):
    required: wire.NodeSelector | None = None


class ClaimReference(wire.Name, frozen=True):
    namespace: str = ""
    uid: str = ""


class CsiSource(wire.Wire, frozen=True):
    driver: str = ""


class VolumeSpec(wire.VolumeTraits, frozen=True):
    capacity: wire.Quantities | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    claim_ref: ClaimReference | None = None
    csi: CsiSource = CsiSource()
    aws_elastic_block_store: wire.Wire | None = None
    azure_disk: wire.Wire | None = None
    azure_file: wire.Wire | None = None
    cinder: wire.Wire | None = None
    gce_persistent_disk: wire.Wire | None = None
    portworx_volume: wire.Wire | None = None
    vsphere_volume: wire.Wire | None = None

    @property
    def in_tree(self) -> bool:
        clouds = self.aws_elastic_block_store, self.azure_disk, self.azure_file, self.gce_persistent_disk
        return any((*clouds, self.cinder, self.portworx_volume, self.vsphere_volume))


class Volume(wire.Examined, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()


class LabelValues(wire.Wire, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class Topology(wire.Wire, frozen=True):
    match_label_expressions: tuple[LabelValues, ...] = ()


class Class(wire.Examined, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] | None = None


class DriverSpec(wire.Wire, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool | None = None


class Driver(wire.Examined, frozen=True):
    spec: DriverSpec = DriverSpec()


class Capacity(wire.Examined, frozen=True):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str | float = 0
    maximum_volume_size: str | float | None = None


class Limit(wire.Wire, frozen=True):
    count: wire.Int32 | None = None


class NodeDriver(wire.Name, frozen=True):
    allocatable: Limit = Limit()


class CsiNodeSpec(wire.Wire, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(wire.Examined, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class AttachmentSource(wire.Wire, frozen=True):
    volume: str = field(default="", name="persistentVolumeName")


class AttachmentSpec(wire.Wire, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class Attachment(wire.Object, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()


def _traits(
    meta: wire.Meta, spec: wire.VolumeTraits, size: wire.Quantities | None, selector: wire.LabelSelector | None = None
) -> VolumeRequest:
    return VolumeRequest(
        (meta.annotations or {}).get(CLASS_ANNOTATION, spec.storage_class_name or ""),
        parse_amount("storage", (size or {}).get("storage", 0)),
        frozenset(spec.access_modes or ()),
        (spec.volume_mode or "Filesystem", spec.volume_attributes_class_name or ""),
        label_term(selector) or (),
    )


def _request(meta: wire.Meta, spec: wire.VolumeClaimSpec) -> VolumeRequest:
    return _traits(meta, spec, spec.resources.requests, spec.selector)


def scratch_request(volume: wire.Ephemeral) -> VolumeRequest:
    return _request(volume.volume_claim_template.metadata, volume.volume_claim_template.spec)


def decode_claim(kind: str, claim: Claim, _: Settings) -> volumes.VolumeClaim:
    meta, spec, phase = claim.metadata, claim.spec, claim.status.phase
    notes, owner = meta.annotations or {}, owner_of(meta)
    fault = f"has lost its volume {spec.volume_name}" if phase == "Lost" else ""
    return volumes.VolumeClaim(
        kind,
        namespace_of(meta),
        meta.name,
        _request(meta, spec),
        meta.uid,
        spec.volume_name,
        # kube-scheduler goes by the annotation, which older snapshots left out along with the phase.
        bound=bool(spec.volume_name) and (BIND_COMPLETED in notes or phase != "Pending"),
        selected_node=notes.get(volumes.SELECTED_NODE, ""),
        owner=owner.uid if owner else "",
        fault="is being deleted" if meta.deletion_timestamp else fault,
    )


def decode_volume(kind: str, volume: Volume, _: Settings) -> volumes.Volume:
    meta, spec, claim = volume.metadata, volume.spec, volume.spec.claim_ref
    reach = _reach(spec.node_affinity.required) if spec.node_affinity.required else None
    return volumes.Volume(
        kind,
        "",
        meta.name,
        _traits(meta, spec, spec.capacity),
        tuple(sorted((meta.labels or {}).items())),
        reach,
        _only_host(reach),
        tuple(_zones(meta.labels or {})),
        spec.csi.driver,
        available=claim is None and not meta.deletion_timestamp and volume.status.phase in ("Available", ""),
        reserved_for=(claim.namespace, claim.name, claim.uid) if claim and not meta.deletion_timestamp else None,
        in_tree=spec.in_tree,
    )


def _reach(selector: wire.NodeSelector) -> AnyOf:
    """Kubernetes matches a volume against a node's labels alone, so matchFields always hold."""
    terms = selector.node_selector_terms or ()
    return tuple(term.match_expressions for term in terms if term.match_expressions or term.match_fields)


def _only_host(reach: AnyOf | None) -> str:
    match reach:
        case ((Requirement(key=key, operator="In", values=(host,)),),) if key == HOSTNAME:
            return host
    return ""


def _zones(labels: Mapping[str, str]) -> Iterator[AnyOf]:
    """A node with no zone or region label at all is taken to be in every zone."""
    for key in _ZONE_KEYS:
        values = tuple(value.strip() for value in labels.get(key, "").split("__"))
        if not all(values):
            continue
        choices = [
            (Requirement(key, "In", values),),
            tuple(Requirement(any_key, "DoesNotExist") for any_key in _ZONE_KEYS),
        ]
        if key.startswith(_BETA):
            choices.append((Requirement(key, "DoesNotExist"), Requirement(key.replace(_BETA, _GA), "In", values)))
        yield tuple(choices)


def decode_class(kind: str, storage_class: Class, _: Settings) -> volumes.StorageClass:
    terms = [
        tuple(Requirement(entry.key, "In", entry.values) for entry in topology.match_label_expressions)
        for topology in storage_class.allowed_topologies or ()
    ]
    driver = "" if storage_class.provisioner == _NO_PROVISIONER else storage_class.provisioner
    return volumes.StorageClass(
        kind,
        "",
        storage_class.metadata.name,
        driver,
        storage_class.volume_binding_mode == "WaitForFirstConsumer",
        tuple(term for term in terms if term) if terms else None,
        _SUCCESSORS.get(driver, driver),
    )


def decode_driver(kind: str, driver: Driver, _: Settings) -> volumes.StorageDriver:
    required = bool(driver.spec.prevent_pod_scheduling_if_missing)
    return volumes.StorageDriver(kind, "", driver.metadata.name, driver.spec.storage_capacity, required)


def decode_capacity(kind: str, capacity: Capacity, _: Settings) -> volumes.StorageCapacity:
    meta, largest = capacity.metadata, capacity.maximum_volume_size
    size = parse_amount("storage", capacity.capacity if largest is None else largest)
    reach = label_term(capacity.node_topology)
    return volumes.StorageCapacity(kind, namespace_of(meta), meta.name, capacity.storage_class_name, reach, size)


def decode_limits(kind: str, node: CsiNode, _: Settings) -> volumes.AttachLimits:
    counts = {driver.name: driver.allocatable.count for driver in node.spec.drivers or ()}
    limits = {driver: max(count, 0) for driver, count in counts.items() if count is not None}
    return volumes.AttachLimits(kind, "", node.metadata.name, limits, tuple(sorted(counts)))


def decode_attachment(kind: str, attachment: Attachment, _: Settings) -> volumes.Attachment:
    """One for a disk that a pod names itself has no PersistentVolume, and counts all the same."""
    name, spec = attachment.metadata.name, attachment.spec
    return volumes.Attachment(kind, "", name, spec.node_name, spec.attacher, spec.source.volume or name)
