"""What queues count: `gpu`, `cpu` and `memory` as pods ask for them, and physical cards by GPU model."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.cards import ALL, MOST_CARDS, Card, column, shares_in
from scheduler.model.gpu_models import is_model, key_matches, model_name
from scheduler.model.node import Node, label_number
from scheduler.model.resources import (
    DRA_MIG,
    MIG_PROFILE_PREFIX,
    NVIDIA_GPU,
    WHOLE_DEVICES,
    Resources,
    is_slice,
    size_of,
)
from scheduler.model.text import counted

Amounts = Mapping[str, int]
"""Without zeros. Any name but those of a Size is a model, in upper case, and counts parts of a card."""

NOTHING: Amounts = {}
CARD = 720_720
"""Parts in one card. Every number up to 16 divides it, so slices add up exactly."""

_GFD_NUMBERS = ("count", "replicas", "memory")
MIG_PROFILE = re.compile(r"(?i)mig-(\d{1,2})g\.(\d{1,4})gb")
_MEMORY_IN_NAME = re.compile(r"(?i)-(\d{1,4})GB")
_OF_SLICES = re.compile(r"(?i)-(MIG-.*|SHARED)$")
_FOUR_MIG_SLICES = re.compile(r"(?i)\b(A30|RTX)\b")
_PARTITIONS = {"amd.com/s": 1, "amd.com/d": 2, "amd.com/t": 3, "amd.com/q": 4, "amd.com/c": 8, DRA_MIG: 7, "aws.": 2}


def plus(amounts: Amounts, other: Amounts, times: int = 1) -> Amounts:
    summed = dict(amounts)
    for name, amount in other.items():
        if total := summed.get(name, 0) + times * amount:
            summed[name] = total
        else:
            summed.pop(name, None)
    return summed


def is_about_gpus(name: str) -> bool:
    return name not in ("cpu", "memory")


def amount_of(key: str, amounts: Amounts) -> int:
    """What counts toward one key of a guarantee or a limit."""
    if not is_model(key):
        return amounts.get(key, 0)
    return sum(parts for model, parts in amounts.items() if key_matches(key, model))


def cards_in(amounts: Amounts) -> float:
    return (sum(amounts.values()) - amounts.get("gpu", 0) - amounts.get("cpu", 0) - amounts.get("memory", 0)) / CARD


def in_units(key: str, amount: int) -> float:
    """Cards, GPUs, cores or bytes."""
    return amount / (CARD if is_model(key) else 1000 if key == "cpu" else 1)


def shown(key: str, amount: int) -> str:
    if is_model(key):
        return f"{round(amount / CARD, 2):,g} {key}"
    if key == "gpu":
        return counted(amount, "GPU")
    return f"{amount / 1000:g} CPUs" if key == "cpu" else f"{amount / 2**30:g}Gi"


class Cards(NamedTuple):
    """What a node's accelerator resources stand for."""

    product: str = ""
    replicas: int = 1
    """Time slices of each device."""
    sliced: bool = False
    """nvidia.com/gpu counts slices here."""
    mebibytes: int = 0
    cores: int = ALL
    mixed: tuple[Card, ...] = ()
    """Every card, where they are not all alike."""

    @staticmethod
    def of(node: Node) -> "Cards":
        if node.cards:
            plain = tuple(Card(one.memory, one.cores, model=one.model, driver=one.driver) for one in node.cards)
            mixed = plain if len(set(plain)) > 1 else ()
            return Cards(node.product, mebibytes=plain[0].memory, cores=plain[0].cores, mixed=mixed)
        count, replicas, memory = (label_number(node.labels, f"{NVIDIA_GPU}.{name}") for name in _GFD_NUMBERS)
        if node.sharing == "shared" and count and replicas < 2:
            replicas = dict(node.allocatable).get(NVIDIA_GPU, 0) // count
        return Cards(node.product, max(replicas, 1), bool(node.sharing), 0 if node.sharing == "mig" else memory)

    @property
    def model(self) -> str:
        return model_name(_OF_SLICES.sub("", self.product)) or "UNKNOWN"

    def share(self, resource: str) -> Fraction:
        """Of a card, for one unit."""
        if resource == NVIDIA_GPU and not self.sliced:
            return Fraction(1)
        if profile := MIG_PROFILE.search(self.product if resource.startswith(NVIDIA_GPU) else resource):
            shared = self.product.endswith("-SHARED") or resource.endswith(".shared")
            return self._mig_share(int(profile[1]), int(profile[2])) / (self.replicas if shared else 1)
        parts = next((count for start, count in _PARTITIONS.items() if resource.startswith(start)), self.replicas)
        return Fraction(1, parts)

    def part(self, memory: int, cores: int) -> Fraction:
        """Of one card: the larger of its memory and its cores."""
        return min(max(Fraction(memory, self.mebibytes or max(memory, 1)), Fraction(cores, self.cores)), Fraction(1))

    def taken_by(self, requests: Resources) -> Fraction:
        """In cards."""
        return sum(self.by_model(requests).values(), Fraction(0))

    def by_model(self, requests: Resources) -> dict[str, Fraction]:
        """Among unlike cards, what has none named yet counts as each model that it might get."""
        if not self.mixed:
            return {self.model: self._taken_of_like_cards(requests)}
        amounts, named, unnamed = dict(requests), dict[str, Fraction](), dict[str, Fraction]()
        whole = [(NVIDIA_GPU, size_of(tuple(one for one in requests if one[0] in WHOLE_DEVICES)).gpu)]
        for at, card in enumerate(self.mixed):
            one = self.alone(card)
            own = one.part(amounts.get(column(at, "memory"), 0), amounts.get(column(at, "cores"), 0))
            named[one.model] = named.get(one.model, Fraction(0)) + own
            suited = [(share.name, count) for share, count in shares_in(requests) if share.might_get(card)]
            unnamed[one.model] = max(unnamed.get(one.model, Fraction(0)), one.taken_by((*whole, *suited)))
        return {model: named[model] + unnamed[model] for model in named}

    def alone(self, card: Card) -> "Cards":
        return Cards(card.model or self.product, mebibytes=card.memory, cores=card.cores)

    def _taken_of_like_cards(self, requests: Resources) -> Fraction:
        amounts, whole = dict(requests), size_of(requests).gpu
        parts = sum((count * self.share(name) for name, count in requests if is_slice(name)), Fraction(0))
        profiles = {name: count for name, count in requests if name.startswith(MIG_PROFILE_PREFIX)}
        if sum(profiles.values()) <= amounts.get(DRA_MIG, 0):  # A GPU that is cut on demand offers each in turn.
            parts += sum(count * (self.share(name) - self.share(DRA_MIG)) for name, count in profiles.items())
        for share, count in shares_in(requests):
            whole -= count * share.cards
            parts += count * share.cards * self.part(share.memory_of(self.mebibytes or ALL), share.cores)
        for card in range(MOST_CARDS):
            if users := amounts.get(column(card, "users")):
                whole -= users
                parts += self.part(amounts.get(column(card, "memory"), 0), amounts.get(column(card, "cores"), 0))
        return parts + whole * self.share(NVIDIA_GPU)

    def _mig_share(self, compute: int, gigabytes: int) -> Fraction:
        """The larger of its shares of compute and of memory, which comes in eighths. A 3g profile has four of those."""
        eighths = round(8 * gigabytes / self.gigabytes) if self.gigabytes else 4 * (compute == 3)
        return min(max(Fraction(compute, self.mig_slices), Fraction(eighths, 8)), Fraction(1))

    @property
    def gigabytes(self) -> float:
        """Of one card, or 0 if that is not known."""
        named = _MEMORY_IN_NAME.search(self.model)
        return self.mebibytes / 1024 or (int(named[1]) if named else 0)

    @property
    def mig_slices(self) -> int:
        """Of compute, in one card."""
        return 4 if _FOUR_MIG_SLICES.search(self.model) else 7


@lru_cache(maxsize=8192)
def amounts_of(requests: Resources, cards: Cards | None = None) -> Amounts:
    """Without `cards`, as long as the node is not chosen, no model is counted."""
    amounts = size_of(requests)._asdict()
    if cards is not None:
        amounts |= {model: round(CARD * taken) for model, taken in cards.by_model(requests).items()}
    return {name: amount for name, amount in amounts.items() if amount}
