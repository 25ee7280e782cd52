"""DRA devices: what ResourceSlices add to each node, and what allocated claims take."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from scheduler.cluster.effects import Buckets, Effects
from scheduler.model.cards import MOST_CARDS, size_of_cards, with_cards_named
from scheduler.model.devices import (
    EXTENDED_NAMES,
    FIRST_SHARER,
    MOST_SHARERS,
    OVERSUBSCRIBED,
    SHARED_GPUS,
    UNCOUNTABLE_SLICES,
    Defaults,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceSlice,
    TaintRule,
)
from scheduler.model.node import Node, Unchecked
from scheduler.model.node_cards import CARDS_KIND, NodeCards
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.pod import Pod
from scheduler.model.resources import WHOLE_DEVICES, resources, total
from scheduler.placement.view import Load
from topology.catalogue import catalogue_layout

Pool = tuple[str, str]
"""Driver and name."""
_CROWDED_OUT = "devices crowded out"
"""The kind of a node's charge for the devices that are free, but whose shared counters are spent."""


class DeviceInventory:
    def __init__(self) -> None:
        self._by_node = Buckets[str, Key]()
        self._by_pool = Buckets[Pool, Key]()
        self._uncountable = Buckets[str, str]()
        self._claims_on = Buckets[Pool, Key]()
        self._sharers = Buckets[Key, tuple[float, str]]()
        self._defaults: dict[str, Counter[Defaults | None]] = {}
        """By driver, of its whole GPUs."""
        self._slices: dict[Key, DeviceSlice] = {}
        self._claims: dict[Key, DeviceClaim] = {}
        self._classes: dict[str, DeviceClass] = {}
        self._taint_rules: dict[str, TaintRule] = {}
        self._extended: dict[str, set[str]] = {}
        """Device resource to its extended resources."""

    def record(self, value: ClusterObject, present: bool, effects: Effects) -> None:
        if isinstance(value, Pod):
            self._record_pod(value, present, effects)
        elif isinstance(value, DeviceSlice):
            self._record_slice(value, present, effects)
        elif isinstance(value, DeviceClaim) and value.allocated:
            self._record_claim(value, present, effects)
        elif isinstance(value, DeviceClass):
            self._record_class(value, present, effects)
        elif isinstance(value, TaintRule):
            self._record_taint_rule(value, present, effects)

    def _record_taint_rule(self, rule: TaintRule, present: bool, effects: Effects) -> None:
        if present:
            self._taint_rules[rule.name] = rule
        else:
            del self._taint_rules[rule.name]
        for pool in [pool for pool in self._by_pool if rule.bars(*pool)]:
            self._recount(self._nodes_of(pool), effects)
            effects.charges.update(self._claims_on[pool])

    def _record_pod(self, pod: Pod, present: bool, effects: Effects) -> None:
        for name, template in pod.device_claims:
            if not template and not pod.finished:
                key = FIRST_SHARER.key(name, pod.namespace)
                sharers = self._sharers.set(key, (pod.created, pod.uid), present)
                effects.entries[key] = {min(sharers)[1]} if len(sharers) > 1 else ()
                effects.entries[OVERSUBSCRIBED.key(name, pod.namespace)] = [name] * (len(sharers) > MOST_SHARERS)

    def _record_slice(self, published: DeviceSlice, present: bool, effects: Effects) -> None:
        pool = published.driver, published.pool
        if present:
            self._slices[published.key] = published
        else:
            del self._slices[published.key]
        self._by_node.set(published.node, published.key, present)
        self._by_pool.set(pool, published.key, present)
        if not published.countable:
            names = self._uncountable.set(published.driver, published.name, present)
            effects.entries[UNCOUNTABLE_SLICES.key(published.driver)] = names
        defaults = self._defaults.setdefault(published.driver, Counter())
        gpus = (one for one in published.devices.values() if one.accelerator in WHOLE_DEVICES)
        (defaults.update if present else defaults.subtract)(one.shared and one.shared[1] for one in gpus)
        effects.entries[SHARED_GPUS.key(published.driver)] = set(+defaults) if any(+defaults) else ()
        self._recount({published.node, *self._nodes_of(pool)}, effects)
        effects.charges.update(self._claims_on[pool])

    def _record_claim(self, claim: DeviceClaim, present: bool, effects: Effects) -> None:
        if present:
            self._claims[claim.key] = claim
        else:
            del self._claims[claim.key]
        effects.charges.add(claim.key)
        for pool in {(driver, pool) for driver, pool, _ in claim.allocated or ()}:
            self._claims_on.set(pool, claim.key, present)
            effects.charges.update((_CROWDED_OUT, node) for node in self._nodes_of(pool))

    def _record_class(self, device_class: DeviceClass, present: bool, effects: Effects) -> None:
        if present:
            self._classes[device_class.name] = device_class
        else:
            del self._classes[device_class.name]
        # Of classes that answer for one extended resource, the newest counts, and then the first by name.
        by_age = sorted(self._classes.values(), key=lambda one: (-one.created, one.name), reverse=True)
        answering = {one.extended_resource: one for one in by_age if one.extended_resource}
        effects.entries |= {EXTENDED_NAMES.key(resource): () for resource in self._extended}
        self._extended = {}
        for extended, one in answering.items():
            if one.resources:
                self._extended.setdefault(one.resources[0], set()).add(extended)
        effects.entries |= {EXTENDED_NAMES.key(resource): names for resource, names in self._extended.items()}
        self._recount(self._by_node, effects)
        effects.charges.update(self._claims)

    def _recount(self, nodes: Iterable[str], effects: Effects) -> None:
        for node in filter(None, nodes):
            effects.nodes.add(node)
            effects.charges.add((_CROWDED_OUT, node))

    def _nodes_of(self, pool: Pool) -> set[str]:
        return {self._slices[key].node for key in self._by_pool[pool]}

    def _current(self, pool: Pool) -> list[DeviceSlice]:
        """While a driver republishes a pool, only the newest generation counts."""
        slices = [self._slices[key] for key in sorted(self._by_pool[pool])]
        newest = max((published.generation for published in slices), default=0)
        current = [published for published in slices if published.generation == newest]
        rules = [rule for rule in self._taint_rules.values() if rule.bars(*pool)]
        return [_tainted_by(rules, published) for published in current] if rules else current

    def _pools_on(self, node: str) -> dict[Pool, list[DeviceSlice]]:
        pools = {(self._slices[key].driver, self._slices[key].pool) for key in self._by_node[node]}
        return {pool: [published for published in self._current(pool) if published.node == node] for pool in pools}

    def _counted_as(self, driver: str, device: Device) -> list[str]:
        if device.tainted:
            return []
        names = [
            one.resource
            for one in self._classes.values()
            if one.resource and one.driver == driver and one.tests <= device.attributes
        ]
        return [*names, *filter(None, (device.accelerator, device.profile))]

    def _with_extended(self, counts: Counter[str]) -> Counter[str]:
        return counts + Counter({name: count for own, count in counts.items() for name in self._extended.get(own, ())})

    def _allocatable(self, slices: Sequence[DeviceSlice], taken: frozenset[str] = frozenset()) -> Counter[str]:
        """Per resource, how many more devices of one pool could be allocated."""
        left = Counter(dict(total(published.counters for published in slices)))
        free: dict[str, list[Device]] = {}
        for published in slices:
            for name, device in published.devices.items():
                if name in taken:
                    left.subtract(dict(device.counters))
                    continue
                for resource in self._counted_as(published.driver, device):
                    free.setdefault(resource, []).append(device)
        return Counter({resource: _most_together(devices, left) for resource, devices in free.items()})

    def _cards(self, node: str) -> NodeCards | None:
        """Where all its GPUs are shared, and pods can ask for them only through claims."""
        slices = (published for _, slices in sorted(self._pools_on(node).items()) for published in slices)
        gpus = {
            f"{published.driver}/{published.pool}/{name}": device
            for published in slices
            for name, device in published.devices.items()
            if device.accelerator in WHOLE_DEVICES
        }
        cards = tuple(one.shared[0] for one in gpus.values() if one.shared and one.accelerator not in self._extended)
        return (
            NodeCards(CARDS_KIND, "", node, cards, tuple(gpus)) if 0 < len(cards) == len(gpus) <= MOST_CARDS else None
        )

    def equipped(self, node: Node) -> Node:
        pools = self._pools_on(node.name).values()
        if not pools:
            return node
        counts = self._with_extended(sum(map(self._allocatable, pools), Counter()))
        product = node.product or max((published.product for slices in pools for published in slices), default="")
        # Where a device plugin offers an extended resource itself, kube-scheduler goes by that.
        if not node.cards and (shared := self._cards(node.name)):
            node = replace(node, cards=shared.cards, card_ids=shared.ids)
            counts.update(size_of_cards(shared.cards))
        by_claim = set().union(*self._extended.values()).intersection(counts).difference(dict(node.allocatable))
        unchecked = (*node.unchecked, *(Unchecked(f"{name} by DRA", name) for name in sorted(by_claim)))
        allocatable = resources(dict(counts) | dict(node.allocatable))
        node = replace(node, allocatable=allocatable, product=product, unchecked=unchecked)
        return replace(node, layout=node.layout or catalogue_layout(product, node.whole_devices[1]))

    def taken(self, key: Key) -> Load | None:
        if key[0] == _CROWDED_OUT:
            return self._crowded_out(key[1])
        claim = self._claims.get(key)
        if claim is None:
            return None
        node, counts = "", Counter[str]()
        for driver, pool, name in claim.allocated or ():
            for published in self._current((driver, pool)):
                if name in published.devices:
                    node = published.node
                    counts.update(self._counted_as(driver, published.devices[name]))
        if node and (shared := self._cards(node)) and (load := claim.load_on(shared)):
            return node, with_cards_named(resources(counts), load)
        for request in claim.requests if claim.implicit else ():
            # Its pod is charged for the class that it asked for.
            if (asked := self._classes.get(request.device_class)) and asked.resources:
                del counts[asked.resources[0]]
        return (node, resources(self._with_extended(counts))) if node and counts else None

    def _crowded_out(self, node: str) -> Load | None:
        """A GPU that is published whole and in parts is no longer free once one of its parts is taken."""
        lost = Counter[str]()
        for pool, slices in self._pools_on(node).items():
            if not any(published.counters for published in slices):
                continue
            results = (result for key in self._claims_on[pool] for result in self._claims[key].allocated or ())
            taken = frozenset(name for driver, pool_name, name in results if (driver, pool_name) == pool)
            charged = Counter(
                resource
                for published in slices
                for name in taken & published.devices.keys()
                for resource in self._counted_as(published.driver, published.devices[name])
            )
            lost += self._allocatable(slices) - charged - self._allocatable(slices, taken)
        return (node, resources(self._with_extended(lost))) if lost else None


def _tainted_by(rules: Sequence[TaintRule], published: DeviceSlice) -> DeviceSlice:
    devices = {
        name: device.with_taint()
        if any(rule.bars(published.driver, published.pool, name) for rule in rules)
        else device
        for name, device in published.devices.items()
    }
    return replace(published, devices=devices)


def _most_together(devices: Sequence[Device], counters: Counter[str]) -> int:
    """The smallest are taken first. That is the most for a GPU's partitions, and never too many."""
    left, count = counters.copy(), 0
    for device in sorted(devices, key=lambda device: sum(amount for _, amount in device.counters)):
        if all(amount <= left[name] for name, amount in device.counters):
            left.subtract(dict(device.counters))
            count += 1
    return count
