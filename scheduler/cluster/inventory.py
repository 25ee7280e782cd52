"""What nodes have besides their allocatable, and what takes it besides pods' requests: devices and volumes."""

from collections import Counter

from scheduler.cluster.devices import DeviceInventory
from scheduler.cluster.effects import Effects
from scheduler.cluster.volumes import VolumeInventory
from scheduler.model.devices import DeviceSlice, TaintRule
from scheduler.model.indexes import DEVICES, UNKNOWN_FIELDS, VOLUMES
from scheduler.model.node import Node
from scheduler.model.objects import ClusterObject, Key, Named
from scheduler.model.volumes import AttachLimits, StorageCapacity, Volume
from scheduler.placement.view import Load


class Inventory:
    def __init__(self) -> None:
        self._devices, self._volumes = DeviceInventory(), VolumeInventory()
        self._unknown_fields = {DEVICES: Counter[str](), VOLUMES: Counter[str]()}

    def change(self, old: ClusterObject | None, new: ClusterObject | None) -> Effects:
        effects = Effects()
        for value, present in ((old, False), (new, True)):
            if value is not None:
                self._devices.record(value, present, effects)
                self._volumes.record(value, present, effects)
            if isinstance(value, Named) and value.unknown_fields and (family := _serves_any_pod(value)):
                counts = self._unknown_fields[family]
                (counts.update if present else counts.subtract)(value.unknown_fields)
                effects.entries[UNKNOWN_FIELDS.key(family)] = set(+counts)
        return effects

    def equipped(self, node: Node) -> Node:
        return self._volumes.equipped(self._devices.equipped(node))

    def taken(self, charge: Key) -> Load | None:
        return self._devices.taken(charge) or self._volumes.taken(charge)


def _serves_any_pod(value: Named) -> str:
    """With what. Empty for an object that bears only on the pods that lead to it by name."""
    if isinstance(value, DeviceSlice | TaintRule):
        return DEVICES
    free_volume = isinstance(value, Volume) and value.available
    return VOLUMES if free_volume or isinstance(value, AttachLimits | StorageCapacity) else ""
