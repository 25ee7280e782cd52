"""Dynamic Resource Allocation: devices, their classes and the claims on them."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.cards import ALL, Card, Share, Slice
from scheduler.model.indexes import Index
from scheduler.model.node_cards import NodeCards
from scheduler.model.objects import Named
from scheduler.model.resources import Resources
from scheduler.model.selectors import AnyOf

Attributes = frozenset[tuple[str, str]]
"""(domain/name, value as a CEL literal)."""


class Defaults(NamedTuple):
    """What a claim takes of a shared GPU where it does not say."""

    memory: int | None
    """MiB, or all."""
    shares: int
    """0 where it is not counted in shares."""


class Device(Struct, frozen=True, cache_hash=True):
    attributes: Attributes
    accelerator: str
    """The resource that it counts as whatever the classes say; empty if it is no GPU or slice of one."""
    counters: Resources = ()
    """What it takes of its pool's shared counters, each named SET/COUNTER."""
    tainted: bool = False
    shared: tuple[Card, Defaults] | None = None
    """For a GPU that several claims can have at once."""
    profile: str = ""
    """The resource that counts MIG devices of its size."""

    def with_taint(self) -> "Device":
        shared = self.shared and (self.shared[0]._replace(cordoned=True), self.shared[1])
        return replace(self, tainted=True, shared=shared)


class DeviceSlice(Named, frozen=True):
    node: str
    driver: str
    pool: str
    generation: int
    devices: dict[str, Device]
    counters: Resources = ()
    product: str = ""
    countable: bool = True
    """Each of its devices is on one node, and serves one claim at a time or is `shared`."""


class TaintRule(Named, frozen=True):
    """A DeviceTaintRule, by which an administrator takes devices out of use."""

    selector: tuple[str | None, str | None, str | None] | None
    """The driver, pool and device, each None for any. Without one it bars nothing."""

    def bars(self, *device: str) -> bool:
        """Takes the same three, or the first of them."""
        return self.selector is not None and all(
            wanted in (None, name) for wanted, name in zip(self.selector, device, strict=False)
        )


class DeviceClass(Named, frozen=True):
    driver: str
    accelerator: str
    """The resource of the GPUs or slices among which it selects, if it does."""
    resource: str = ""
    """Counts the devices that it selects, unless those are simply all of `accelerator`."""
    tests: Attributes = frozenset()
    understood: bool = True
    """Otherwise its selectors are more than equalities, and `tests` are only some of them."""
    extended_resource: str = ""
    created: float = 0
    profile: str = ""

    @property
    def resources(self) -> tuple[str, ...]:
        """What a request for one of its devices takes, the narrowest first."""
        return tuple(name for name in (self.resource, self.accelerator) if name)


class DeviceRequest(Struct, frozen=True):
    device_class: str
    count: int
    accelerator: str
    """What the class's name alone says that it selects."""
    capacity: Resources | None = None
    """What it asks of each device, with `memory` in MiB."""
    profile: str = ""

    def share(self, driver: str, defaults: Defaults) -> Share | None:
        """None if it asks for a capacity that the devices lack."""
        asked = dict(self.capacity or ())
        if not asked.keys() <= ({"memory", "shares"} if defaults.shares else {"memory"}):
            return None
        memory, shares = asked.get("memory", defaults.memory), asked.get("shares", defaults.shares)
        return Share(self.count, memory or 0, 0 if memory == 0 else ALL, shares, (("driver", driver),))


class DeviceClaim(Named, frozen=True):
    """A ResourceClaim, or a ResourceClaimTemplate."""

    requests: tuple[DeviceRequest, ...]
    unchecked: tuple[str, ...] = ()
    allocated: tuple[tuple[str, str, str], ...] | None = None
    """(driver, pool, device)."""
    reach: AnyOf | None = None
    """The nodes that can use the allocation."""
    deleting: bool = False
    implicit: bool = False
    """kube-scheduler made it for a pod that asks for an extended resource."""
    consumed: tuple[Resources | None, ...] = ()
    """Of each that is allocated, as in a request. None for the whole device."""

    def load_on(self, node: NodeCards) -> Resources:
        """Of those of its devices that are among the node's cards."""
        cards, slices = dict(zip(node.ids, node.cards, strict=True)), []
        for device, consumed in zip(self.allocated or (), self.consumed, strict=False):
            if card := cards.get(name := "/".join(device)):
                taken = {"memory": card.memory, "shares": card.cores} if consumed is None else dict(consumed)
                slices.append(Slice(name, taken.get("memory", 0), taken.get("shares", 0)))
        return node.load(slices) or ()


EXTENDED_NAMES = Index[str]("extended resources by device resource")
"""The names under which pods may ask for the same devices without a claim."""
UNCOUNTABLE_SLICES = Index[str]("uncountable slices by driver")
SHARED_GPUS = Index[Defaults | None]("defaults of shared GPUs by driver")
"""With None as well, where others of its GPUs are not shared."""
FIRST_SHARER = Index[str]("first pod by shared ResourceClaim")
"""The UID of the oldest pod, where several name the claim."""
OVERSUBSCRIBED = Index[str]("ResourceClaims that too many pods name")
MOST_SHARERS = 256
"""A claim can be reserved for no more pods."""
