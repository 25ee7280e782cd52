"""Applies kube-scheduler's volume plugins to a pod's claims: binding, zones, access modes and attach limits."""

from collections.abc import Iterator
from typing import NamedTuple

from scheduler.model.pod import Pod
from scheduler.model.selectors import NODE_NAME, AnyOf, Requirement, on_node, with_feature
from scheduler.model.text import listed
from scheduler.model.uses import Sharing, Use
from scheduler.model.volumes import (
    CROWDED_NODES,
    IN_TREE_RULES,
    LIMITED_DRIVERS,
    NEARLY_FULL,
    RESERVED_VOLUMES,
    SHARED_CLAIMS,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
    attach_resource,
    driver_feature,
)
from scheduler.workloads.attachments.needs import Needs, cited
from scheduler.workloads.attachments.unbound import Unbound, add_unbound, provision

CLAIM = "PersistentVolumeClaim"
_ONE_POD = "ReadWriteOncePod"


class _Mount(NamedTuple):
    volume: str
    shared: bool


def add_volumes(pod: Pod, needs: Needs) -> None:
    _Volumes(pod, needs).add()


class _Volumes:
    def __init__(self, pod: Pod, needs: Needs) -> None:
        self.pod, self.needs, self.lookup = pod, needs, needs.lookup
        self.unbound: dict[StorageClass, list[Unbound]] = {}
        self.mounts: dict[str, set[_Mount]] = {}
        """By driver, of those that have limits."""

    def add(self) -> None:
        for claim in self.claims():
            if _ONE_POD in claim.request.modes and claim.name in self.pod.volume_claims:
                self.add_sole_use(claim)
            if self.pod.node:
                self.add_in_use(claim)
            elif claim.fault:
                self.needs.block(f"{cited(CLAIM, claim.name)} {claim.fault}")
            elif claim.bound:
                self.add_bound(claim)
            else:
                self.add_pending(claim)
        for storage_class, claims in self.unbound.items():
            add_unbound(storage_class, claims, self.needs)
        for driver, mounts in self.mounts.items():
            self.add_attachments(driver, mounts)

    def claims(self) -> Iterator[VolumeClaim]:
        pod = self.pod
        scratch = {f"{pod.name}-{volume}": request for volume, request in pod.scratch_volumes}
        for name in (*pod.volume_claims, *scratch):
            claim = self.lookup((CLAIM, pod.namespace, name))
            if pod.draft and name in scratch:
                yield VolumeClaim(CLAIM, pod.namespace, name, scratch[name])
            elif not isinstance(claim, VolumeClaim):
                if not pod.node:
                    self.needs.miss(CLAIM, name)
            elif name in scratch and claim.owner != pod.uid:
                if not pod.node:
                    self.needs.block(f"{cited(CLAIM, name)} was not made for pod {pod.name}")
            else:
                yield claim

    def is_shared(self, claim: VolumeClaim) -> bool:
        """Only a shared claim is named in a rule, so that members with a claim each stay alike."""
        if claim.name not in self.pod.volume_claims:
            return False
        return self.pod.draft or bool(SHARED_CLAIMS.read(self.lookup, claim.name, claim.namespace))

    def add_sole_use(self, claim: VolumeClaim) -> None:
        if self.pod.node or self.is_shared(claim):
            self.needs.uses.add(Use(f"{_ONE_POD} claim {claim.namespace}/{claim.name}", Sharing.ONE_PER_CLUSTER))

    def add_in_use(self, claim: VolumeClaim) -> None:
        volume = self.lookup(("PersistentVolume", "", claim.volume)) if claim.volume else None
        if isinstance(volume, Volume):
            self.mount(volume.driver, volume.name, claim)
            if claim.name in self.pod.volume_claims:  # A copy of the pod would get new scratch volumes.
                self.confine_to(volume, claim)
        elif isinstance(found := self.lookup(("StorageClass", "", claim.request.storage_class)), StorageClass):
            self.mount(found.attacher, f"{claim.namespace}/{claim.name}", claim)

    def add_bound(self, claim: VolumeClaim) -> None:
        volume = self.lookup(("PersistentVolume", "", claim.volume))
        if isinstance(volume, Volume):
            self.mount(volume.driver, volume.name, claim)
            self.confine_to(volume, claim)
            if volume.in_tree:
                self.needs.unchecked.add(IN_TREE_RULES)
        elif self.needs.knows("PersistentVolume", "where its volumes are"):
            self.needs.block(
                f"{cited(CLAIM, claim.name)} is bound to PersistentVolume {claim.volume}, which does not exist"
            )

    def confine_to(self, volume: Volume, claim: VolumeClaim) -> None:
        # kube-scheduler reads the zone labels of named claims' volumes only.
        zones = volume.zones if claim.name in self.pod.volume_claims and claim.bound else ()
        for nodes in (volume.reach, *zones):
            if volume.host or not nodes or not nodes[0]:
                self.needs.confine(nodes, f"out of reach of {cited(CLAIM, claim.name)}")
            else:
                self.needs.confine(nodes, f"out of reach of its volume in {_describe(nodes)}")

    def add_pending(self, claim: VolumeClaim) -> None:
        needs, class_name = self.needs, claim.request.storage_class
        found = self.lookup(("StorageClass", "", class_name))
        delayed = found if isinstance(found, StorageClass) and found.waits_for_consumer and not claim.volume else None
        if found is None and not needs.knows("StorageClass", "unbound volumes"):
            if claim.selected_node:
                self.confine_to_selected(claim)
        elif delayed:
            self.add_delayed(claim, delayed)
        elif self.pod.draft and not claim.uid:
            needs.unchecked.add("volumes that are yet to be made")
        elif class_name and found is None:
            needs.block(f"{cited(CLAIM, claim.name)} is not bound, and its StorageClass {class_name} does not exist")
        else:
            needs.block(f"{cited(CLAIM, claim.name)} is not bound to a volume yet")

    def confine_to_selected(self, claim: VolumeClaim) -> None:
        self.needs.confine(on_node(claim.selected_node), f"other than the one chosen for {cited(CLAIM, claim.name)}")

    def add_delayed(self, claim: VolumeClaim, storage_class: StorageClass) -> None:
        self.mount(storage_class.attacher, f"{claim.namespace}/{claim.name}", claim)
        reserved = [
            volume
            for volume in RESERVED_VOLUMES.read(self.lookup, claim.name, claim.namespace)
            if volume.is_reserved_for(claim)
        ]
        if claim.selected_node:
            self.confine_to_selected(claim)
            provision(storage_class, claim, self.needs)
        else:
            volume = min(reserved, key=lambda volume: volume.name, default=None)
            unbound = Unbound(claim, self.is_shared(claim), volume)
            self.unbound.setdefault(storage_class, []).append(unbound)

    def mount(self, driver: str, volume: str, claim: VolumeClaim) -> None:
        found = self.lookup(("CSIDriver", "", driver)) if driver and not self.pod.node else None
        if isinstance(found, StorageDriver) and found.required_on_node and self.needs.knows("CSINode", "its drivers"):
            self.needs.confine(with_feature(driver_feature(driver)), f"without the CSI driver {driver}")
        if driver and LIMITED_DRIVERS.read(self.lookup, driver):
            self.mounts.setdefault(driver, set()).add(_Mount(volume, self.is_shared(claim)))
        elif driver and not self.pod.node:
            self.needs.knows("CSINode", "attach limits")

    def add_attachments(self, driver: str, mounts: set[_Mount]) -> None:
        """A shared volume is attached once for all its pods on a node, so it is not counted for each."""
        needs, resource = self.needs, attach_resource(driver)
        shared = {mount.volume for mount in mounts if mount.shared}
        own = len(mounts) - len(shared)
        if self.pod.node:
            needs.mounts.update((driver, mount.volume) for mount in mounts)
            needs.claimed[resource] += own
            return
        needs.asked[resource] += own
        if not shared:
            return
        if len(mounts) > NEARLY_FULL:
            needs.unchecked.add(f"attach limits for more than {NEARLY_FULL} volumes of which some are shared")
        full = [
            node.name
            for node in CROWDED_NODES.read(self.lookup, driver)
            if not shared <= node.mounted and node.free < own + len(shared - node.mounted)
        ]
        if full:
            elsewhere = ((Requirement(NODE_NAME, "NotIn", tuple(sorted(full))),),)
            needs.confine(elsewhere, f"that can attach no more volumes of {driver}")


def _describe(nodes: AnyOf) -> str:
    first = nodes[0][0]
    return f"{first.key}={listed(first.values)}" if first.operator == "In" else f"{first.key} {first.operator}"
