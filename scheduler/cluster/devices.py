"""DRA devices: what ResourceSlices add to each node, and what allocated claims take."""

from collections import Counter

from msgspec.structs import replace

from scheduler.model.node import Node
from scheduler.model.objects import DeviceClaim, DeviceSlice, Key, Named
from scheduler.model.resources import Resources, resources, total
from topology.catalogue import catalogue_layout

Pool = tuple[str, str]


class DeviceInventory:
    def __init__(self) -> None:
        self._by_node: dict[str, dict[Key, DeviceSlice]] = {}
        self._by_pool: dict[Pool, dict[Key, DeviceSlice]] = {}
        self._claims: dict[Pool, set[Key]] = {}

    def add(self, value: Named) -> None:
        if isinstance(value, DeviceSlice):
            self._by_node.setdefault(value.node, {})[value.key] = value
            self._by_pool.setdefault((value.driver, value.pool), {})[value.key] = value
        elif isinstance(value, DeviceClaim):
            for driver, pool, _ in value.allocated or ():
                self._claims.setdefault((driver, pool), set()).add(value.key)

    def discard(self, value: Named) -> None:
        if isinstance(value, DeviceSlice):
            del self._by_node[value.node][value.key], self._by_pool[value.driver, value.pool][value.key]
        elif isinstance(value, DeviceClaim):
            for driver, pool, _ in value.allocated or ():
                self._claims[driver, pool].discard(value.key)

    def claims_on(self, published: DeviceSlice) -> list[Key]:
        return list(self._claims.get((published.driver, published.pool), ()))

    def _current(self, pool: Pool) -> list[DeviceSlice]:
        """While a driver republishes a pool, only the newest generation counts."""
        slices = self._by_pool.get(pool, {}).values()
        newest = max((published.generation for published in slices), default=0)
        return [published for published in slices if published.generation == newest]

    def with_devices(self, node: Node) -> Node:
        pools = {(published.driver, published.pool) for published in self._by_node.get(node.name, {}).values()}
        slices = [published for pool in pools for published in self._current(pool) if published.node == node.name]
        if not slices:
            return node
        counts = Counter(resource for published in slices for resource in published.devices.values())
        product = node.product or max(published.product for published in slices)
        node = replace(node, allocatable=total((node.allocatable, resources(counts))), product=product)
        return replace(node, layout=node.layout or catalogue_layout(product, node.whole_devices[1]))

    def taken_by(self, claim: DeviceClaim) -> tuple[str, Resources] | None:
        node, counts = "", Counter[str]()
        for driver, pool, device in claim.allocated or ():
            for published in self._current((driver, pool)):
                if device in published.devices:
                    node = published.node
                    counts[published.devices[device]] += 1
        return (node, resources(counts)) if node else None
