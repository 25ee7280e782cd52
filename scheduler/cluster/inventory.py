"""What nodes have besides their allocatable, and what takes it besides pods' requests: devices and volumes."""

from scheduler.cluster.devices import DeviceInventory
from scheduler.cluster.effects import Effects
from scheduler.cluster.volumes import VolumeInventory
from scheduler.model.node import Node
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.resources import CLASS_PREFIX
from scheduler.placement.view import Load


class Inventory:
    def __init__(self) -> None:
        self._devices, self._volumes = DeviceInventory(), VolumeInventory()

    def change(self, old: ClusterObject | None, new: ClusterObject | None) -> Effects:
        effects = Effects()
        for value, present in ((old, False), (new, True)):
            if value is not None:
                self._devices.record(value, present, effects)
                self._volumes.record(value, present, effects)
        return effects

    def equipped(self, node: Node) -> Node:
        return self._volumes.equipped(self._devices.equipped(node))

    def is_allocated_by_claim(self, resource: str) -> bool:
        return resource.startswith(CLASS_PREFIX) or self._devices.answers_for(resource)

    def taken(self, charge: Key) -> Load | None:
        return self._devices.taken(charge) or self._volumes.taken(charge)
