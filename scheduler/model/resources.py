"""Amounts of resources: CPU in thousandths of a core, memory in bytes, the rest in units."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.limits import MAX_AMOUNT
from topology.errors import InputError

Resources = tuple[tuple[str, int], ...]
"""Sorted by name, without zeros."""

CPU, MEMORY, PODS = "cpu", "memory", "pods"
NVIDIA_GPU = "nvidia.com/gpu"
DRA_PREFIX = "dra/"
"""Devices that a DRA driver publishes are counted as the resource dra/DRIVER."""
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name, it is an extended resource for that class's devices."""
SELECTED_PREFIX = "devices/"
"""With a DeviceClass's name, it counts the devices that the class selects."""
DRA_MIG = DRA_PREFIX + "mig.nvidia.com"
MIG_PROFILE_PREFIX = DRA_MIG + "/mig-"
"""With a profile, it counts those of DRA_MIG that have it."""
SHARE_PREFIX, CARD_PREFIX = "share of ", "card "
"""See `cards`. No name in Kubernetes has a space."""

WHOLE_DEVICES = (
    NVIDIA_GPU,
    "amd.com/gpu",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neurondevice",
    "google.com/tpu",
    DRA_PREFIX + "gpu.nvidia.com",
    DRA_PREFIX + "gpu.amd.com",
)
_SLICE = re.compile(r"nvidia\.com/(mig-.+|gpu\.shared)|amd\.com/[a-z]px_nps\d|aws\.amazon\.com/neuroncore|" + DRA_MIG)

_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)")
_SCALES = {suffix: Decimal(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)}
_SCALES |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


@lru_cache(maxsize=8192)
def parse_amount(resource: str, quantity: str | float) -> int:
    """A Kubernetes quantity, rounded up as the kubelet does."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise InputError(f"{resource}: {str(quantity)[:40]!r} is not a quantity such as 2, 500m or 16Gi")
    value = Decimal(match[1]) * (Decimal(10) ** int(match[2]) if match[2] else _SCALES[match[3] or " "])
    return min(math.ceil(value * 1000 if resource == CPU else value), MAX_AMOUNT)


def parse_amounts(quantities: Mapping[str, str | float]) -> dict[str, int]:
    return {name: parse_amount(name, quantity) for name, quantity in quantities.items()}


def resources(amounts: Mapping[str, int]) -> Resources:
    return tuple(sorted((name, min(amount, MAX_AMOUNT)) for name, amount in amounts.items() if amount))


def total(parts: Iterable[Resources]) -> Resources:
    summed: Counter[str] = Counter()
    for part in parts:
        for name, amount in part:
            summed[name] += amount
    return resources(summed)


@lru_cache(maxsize=1024)
def is_slice(resource: str) -> bool:
    return bool(_SLICE.fullmatch(resource))


class Size(NamedTuple):
    """What queues count."""

    gpu: int = 0
    cpu: int = 0
    memory: int = 0

    def plus(self, other: "Size", times: int = 1) -> "Size":
        return Size(self.gpu + times * other.gpu, self.cpu + times * other.cpu, self.memory + times * other.memory)


@lru_cache(maxsize=8192)
def size_of(requests: Resources) -> Size:
    amounts = dict(requests)
    # Where a DeviceClass answers for an extended resource, a claim asks for each GPU under both names.
    claimed = sum(amounts.get(name, 0) for name in WHOLE_DEVICES if name.startswith(DRA_PREFIX))
    extended = sum(amounts.get(name, 0) for name in WHOLE_DEVICES) - claimed
    shared = sum(count * int(name.split()[2]) for name, count in requests if name.startswith(SHARE_PREFIX))
    return Size(max(claimed, extended) + shared + _card_users(requests), amounts.get(CPU, 0), amounts.get(MEMORY, 0))


def _card_users(requests: Resources) -> int:
    return sum(count for name, count in requests if name.startswith(CARD_PREFIX) and name.endswith("users"))


@lru_cache(maxsize=8192)
def device_of(requests: Resources) -> tuple[str, int] | None:
    """The accelerator resource that is asked for, whole, sliced or shared, and how many."""
    for name, count in requests:
        if name in WHOLE_DEVICES or is_slice(name) or name.startswith(SHARE_PREFIX):
            return name, count
    return (NVIDIA_GPU, users) if (users := _card_users(requests)) else None


def device_taint(requests: Resources) -> str | None:
    """The key that the ExtendedResourceToleration admission plugin would make the pod tolerate."""
    device = device_of(requests)
    return device and (NVIDIA_GPU if device[0].startswith(SHARE_PREFIX) else device[0])
