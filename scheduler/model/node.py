"""A node, reduced to what placement reads. A heartbeat decodes to an equal value."""

from collections.abc import Container, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from scheduler.model.cards import Card
from scheduler.model.departures import Departure
from scheduler.model.formats import ProtectionRecord
from scheduler.model.images import Images
from scheduler.model.resources import DRA_PREFIX, NVIDIA_GPU, WHOLE_DEVICES, Resources
from scheduler.model.selectors import Taint
from topology.layout import Layout
from topology.schemes import Site

Sharing = Literal["", "shared", "mig"]
DEFAULT_PODS = 110
ABOUT_TO_GO = "about to go"
"""The fault of a node that has no other, and whose departure has been announced."""
PRODUCT_KEYS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
)


def product_of(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in PRODUCT_KEYS if labels.get(key)), "")


def label_number(labels: Mapping[str, str], key: str) -> int:
    text = labels.get(key, "").removesuffix("G")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


class Protection(Struct, frozen=True):
    """Against scale-down."""

    keys: frozenset[str] = frozenset()
    """The annotations that the node has, whoever set them."""
    record: ProtectionRecord | None = None


class Unchecked(NamedTuple):
    """Something on a node that only kube-scheduler can deal with."""

    what: str
    resource: str = ""
    """Where only the pods that ask for this are concerned."""

    def concerns(self, asked: Container[str]) -> bool:
        return not self.resource or self.resource in asked


class Node(Struct, frozen=True):
    name: str
    labels: dict[str, str]
    allocatable: Resources
    site: Site
    taints: tuple[Taint, ...] = ()
    """A cordon and a lack of readiness are here too, as the taints that stand for them."""
    product: str = ""
    sharing: Sharing = ""
    """What nvidia.com/gpu counts here, where it is not whole GPUs."""
    layout: Layout | None = None
    free_gpus: tuple[int, ...] | None = None
    """Indices, if the agent reports them."""
    fault: str = ""
    """What keeps accelerator pods away, such as a bad condition."""
    degraded: bool = False
    """It has fewer GPUs than it should."""
    warnings: tuple[str, ...] = ()
    implied_taints: tuple[Taint, ...] = ()
    """Those of `taints` that the node controller has not yet put on it."""
    created: float = 0
    protection: Protection | None = None
    """The store keeps it apart, so that a change of it costs the ledger nothing."""
    suspect: bool = False
    cards: tuple[Card, ...] = ()
    """Where pods can share them. Its whole devices are then those of these that can be used."""
    card_ids: tuple[str, ...] = ()
    lock: str = ""
    """HAMi's. The store keeps this apart too."""
    features: tuple[str, ...] = ()
    """Those that its kubelet declares, and its CSI drivers."""
    unchecked: tuple[Unchecked, ...] = ()
    departure: Departure | None = None
    """Why the work that is on it should leave."""
    images: Images = ()
    """The store keeps these apart too."""

    @property
    def key(self) -> tuple[str, ...]:
        return "Node", self.name

    @property
    def chooses_cards(self) -> bool:
        """Its device plugin gives each pod the cards that the scheduler names."""
        return bool(self.cards) and not self.cards[0].driver

    @property
    def whole_devices(self) -> tuple[str, int]:
        """The resource that counts this node's whole accelerators, and how many there are."""
        amounts = dict(self.allocatable)
        if self.cards:
            name = NVIDIA_GPU if self.chooses_cards else DRA_PREFIX + self.cards[0].driver
            return name, amounts.get(name, 0)
        for name in WHOLE_DEVICES:
            if name in amounts and not (name == NVIDIA_GPU and self.sharing):
                return name, amounts[name]
        return "", 0
