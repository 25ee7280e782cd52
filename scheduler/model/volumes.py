"""Persistent volumes, their classes and claims, and the limits on attaching them."""

from typing import NamedTuple

from scheduler.model.indexes import Index
from scheduler.model.objects import Key, Named
from scheduler.model.pod import VolumeRequest
from scheduler.model.selectors import AnyOf, Term, matches

SELECTED_NODE = "volume.kubernetes.io/selected-node"
IN_TREE_RULES = "the CSI topology and attach limits of in-tree volumes"
"""Kubernetes translates such a volume to CSI before it applies its rules, and Berth does not."""
NEARLY_FULL = 8
"""A node with fewer free attachments than this is watched volume by volume."""


class VolumeClaim(Named, frozen=True):
    request: VolumeRequest
    uid: str = ""
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    owner: str = ""
    """The UID of the pod whose ephemeral volume it is."""
    fault: str = ""
    """Why no new pod may use it."""


class Volume(Named, frozen=True, cache_hash=True):
    offer: VolumeRequest
    """The most that it can satisfy."""
    labels: tuple[tuple[str, str], ...]
    reach: AnyOf | None
    host: str
    """The hostname label of the one node that it is on, if it is local."""
    zones: tuple[AnyOf, ...]
    """All must hold. From its zone and region labels."""
    driver: str
    available: bool
    reserved_for: tuple[str, str, str] | None
    """The namespace, name and UID of a claim."""
    in_tree: bool = False

    def satisfies(self, request: VolumeRequest) -> bool:
        """One that is reserved for a claim need not have the claim's access modes or labels."""
        offer = self.offer
        if offer.size < request.size or (offer.storage_class, offer.format) != (request.storage_class, request.format):
            return False
        if self.reserved_for:
            return True
        return request.modes <= offer.modes and (not request.selector or matches(request.selector, dict(self.labels)))

    def is_reserved_for(self, claim: VolumeClaim) -> bool:
        named = self.reserved_for in ((claim.namespace, claim.name, claim.uid), (claim.namespace, claim.name, ""))
        return named and self.satisfies(claim.request)


class StorageClass(Named, frozen=True):
    driver: str
    """Empty if it provisions nothing."""
    waits_for_consumer: bool
    topologies: AnyOf | None
    attacher: str
    """The driver against whose limit its volumes count. For an in-tree provisioner, that is its CSI successor."""


class StorageDriver(Named, frozen=True):
    """A CSIDriver."""

    reports_capacity: bool
    required_on_node: bool = False
    """Its pods go only to nodes on which it has registered."""


class StorageCapacity(Named, frozen=True, cache_hash=True):
    storage_class: str
    reach: Term | None
    largest_volume: int


def driver_feature(driver: str) -> str:
    return f"CSI driver {driver}"


class AttachLimits(Named, frozen=True):
    """A CSINode, which has its node's name."""

    by_driver: dict[str, int]
    drivers: tuple[str, ...] = ()
    """With those that have no limit."""


class Attachment(Named, frozen=True):
    node: str
    driver: str
    volume: str


class CrowdedNode(NamedTuple):
    name: str
    free: int
    mounted: frozenset[str]
    """The volumes that its pods use. One more pod that uses them attaches nothing."""


def attach_resource(driver: str) -> str:
    return f"volume-attachments/{driver}"


def local_volume_resource(storage_class: str) -> str:
    return f"local-volumes/{storage_class}"


FREE_VOLUMES = Index[Volume]("free volumes by StorageClass")
RESERVED_VOLUMES = Index[Volume]("volumes by claim")
WAITING_CLAIMS = Index[Key]("claims without a volume by StorageClass")
CAPACITIES = Index[StorageCapacity]("capacities by StorageClass")
LIMITED_DRIVERS = Index[str]("drivers with attach limits")
"""Each has an entry of its own, so that a new one disturbs only its own pods."""
CROWDED_NODES = Index[CrowdedNode]("crowded nodes by driver")
SHARED_CLAIMS = Index[str]("shared PersistentVolumeClaims")
"""Has an entry for each claim that several pods name."""
