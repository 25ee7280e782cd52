"""Volumes: the local ones that each node has free, how many more it can attach, and who shares a claim."""

from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from scheduler.cluster.effects import Buckets, Effects
from scheduler.model.node import Node
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.pod import Pod
from scheduler.model.resources import resources
from scheduler.model.selectors import HOSTNAME
from scheduler.model.volumes import (
    CAPACITIES,
    CROWDED_NODES,
    FREE_VOLUMES,
    LIMITED_DRIVERS,
    NEARLY_FULL,
    RESERVED_VOLUMES,
    SHARED_CLAIMS,
    WAITING_CLAIMS,
    AttachLimits,
    Attachment,
    CrowdedNode,
    StorageCapacity,
    Volume,
    VolumeClaim,
    attach_resource,
    driver_feature,
    local_volume_resource,
)
from scheduler.placement.view import Load

_ATTACHED = "attached volumes"
"""The kind of a node's charge for them. A volume counts once, however many pods use it."""
_UNLIMITED = 1 << 20


class VolumeInventory:
    def __init__(self) -> None:
        self._indexed = Buckets[Key, Hashable]()
        self._free_on_host = Buckets[str, Volume]()
        self._nodes_by_host = Buckets[str, str]()
        self._claim_users = Counter[tuple[str, str]]()
        self._limits: dict[str, dict[str, int]] = {}
        """By node and driver."""
        self._drivers: dict[str, tuple[str, ...]] = {}
        """By node."""
        self._limited_nodes = Buckets[str, str]()
        """By driver."""
        self._mounts = Buckets[str, tuple[str, str, str]]()
        """By node: driver, volume and the pod that uses it."""
        self._attachments = Buckets[str, Attachment]()
        self._crowded: dict[str, dict[str, CrowdedNode]] = {}
        """By driver and node."""

    def record(self, value: ClusterObject, present: bool, effects: Effects) -> None:
        if isinstance(value, Pod):
            self._record_pod(value, present, effects)
        elif isinstance(value, Node):
            self._nodes_by_host.set(value.labels.get(HOSTNAME, ""), value.name, present)
        elif isinstance(value, Volume):
            self._record_volume(value, present, effects)
        elif isinstance(value, VolumeClaim) and not value.volume:
            self._index(WAITING_CLAIMS.key(value.request.storage_class), value.key, present, effects)
        elif isinstance(value, StorageCapacity):
            self._index(CAPACITIES.key(value.storage_class), value, present, effects)
        elif isinstance(value, AttachLimits):
            self._record_limits(value, present, effects)
        elif isinstance(value, Attachment):
            self._attachments.set(value.node, value, present)
            self._recount(value.node, value.driver, effects)

    def _index(self, key: Key, value: Hashable, present: bool, effects: Effects) -> None:
        effects.entries[key] = self._indexed.set(key, value, present)

    def _record_pod(self, pod: Pod, present: bool, effects: Effects) -> None:
        if pod.finished:
            return
        for name in set(pod.volume_claims):
            claim = pod.namespace, name
            self._claim_users[claim] += 1 if present else -1
            effects.entries[SHARED_CLAIMS.key(name, pod.namespace)] = {name} if self._claim_users[claim] > 1 else ()
            if not self._claim_users[claim]:
                del self._claim_users[claim]
        for driver, volume in pod.mounts:
            self._mounts.set(pod.node, (driver, volume, pod.uid), present)
            self._recount(pod.node, driver, effects)

    def _record_volume(self, volume: Volume, present: bool, effects: Effects) -> None:
        if volume.reserved_for:
            namespace, name, _ = volume.reserved_for
            self._index(RESERVED_VOLUMES.key(name, namespace), volume, present, effects)
        elif volume.available:
            self._index(FREE_VOLUMES.key(volume.offer.storage_class), volume, present, effects)
            if volume.host:
                self._free_on_host.set(volume.host, volume, present)
                effects.nodes.update(self._nodes_by_host[volume.host])

    def _record_limits(self, limits: AttachLimits, present: bool, effects: Effects) -> None:
        if present:
            self._limits[limits.name], self._drivers[limits.name] = limits.by_driver, limits.drivers
        else:
            del self._limits[limits.name], self._drivers[limits.name]
        effects.nodes.add(limits.name)
        for driver in limits.by_driver:
            limited = self._limited_nodes.set(driver, limits.name, present)
            effects.entries[LIMITED_DRIVERS.key(driver)] = {driver} if limited else ()
            if len(limited) == int(present):  # The first limit for this driver has come, or the last has gone.
                effects.nodes.update(node for host in self._nodes_by_host for node in self._nodes_by_host[host])
                effects.charges.update((_ATTACHED, node) for node in self._attachments)
            self._recount(limits.name, driver, effects)

    def _recount(self, node: str, driver: str, effects: Effects) -> None:
        effects.charges.add((_ATTACHED, node))
        free = self._limits.get(node, {}).get(driver, _UNLIMITED) - self._attached(node)[driver]
        crowded = self._crowded.setdefault(driver, {})
        if free < NEARLY_FULL:
            mounted = frozenset(volume for of_driver, volume, _ in self._mounts[node] if of_driver == driver)
            crowded[node] = CrowdedNode(node, free, mounted)
        elif not crowded.pop(node, None):
            return
        effects.entries[CROWDED_NODES.key(driver)] = crowded.values()

    def _attached(self, node: str) -> Counter[str]:
        """By driver. A volume stays attached for a while after its last pod has gone."""
        volumes = {(driver, volume) for driver, volume, _ in self._mounts[node]}
        volumes.update((attachment.driver, attachment.volume) for attachment in self._attachments[node])
        return Counter(driver for driver, _ in volumes if self._limited_nodes[driver])

    def equipped(self, node: Node) -> Node:
        limits, free = self._limits.get(node.name, {}), self._free_on_host[node.labels.get(HOSTNAME, "")]
        added = {attach_resource(driver): limits.get(driver, _UNLIMITED) for driver in self._limited_nodes}
        added |= Counter(local_volume_resource(volume.offer.storage_class) for volume in free)
        if drivers := self._drivers.get(node.name):
            node = replace(node, features=(*node.features, *map(driver_feature, drivers)))
        return replace(node, allocatable=resources(dict(node.allocatable) | added)) if added else node

    def taken(self, key: Key) -> Load | None:
        attached = self._attached(key[1]) if key[0] == _ATTACHED else {}
        counts = {attach_resource(driver): count for driver, count in attached.items()}
        return (key[1], resources(counts)) if counts else None
