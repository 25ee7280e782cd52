"""Settings on their way from another scheduler's objects."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import ValidationError

from scheduler.model import wire
from scheduler.model.limits import MAX_AMOUNT
from scheduler.model.resources import CPU, MEMORY, WHOLE_DEVICES, parse_amount
from scheduler.model.settings import Settings
from topology.errors import InputError
from topology.strict import describe

Spec = TypeVar("Spec")

GPU = "gpu"
Amounts = dict[str, int]
"""GPUs, thousandths of a core, and bytes."""
_ENDLESS = MAX_AMOUNT // 4096
"""People write such a number where they mean no limit."""


class Wanted(NamedTuple):
    """A kind of object to read."""

    group: str
    versions: tuple[str, ...]
    kind: str
    plural: str


class Document(wire.Object, frozen=True):
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


Documents = Mapping[Wanted, list[Document]]


@dataclass
class DraftQueue:
    parent: str = ""
    guaranteed: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    lend: Amounts = field(default_factory=dict)
    weight: float = 1
    min_runtime: float = 0
    namespaces: list[str] = field(default_factory=list)

    def lower_guarantee(self, key: str, amount: int) -> None:
        """What it would have lent goes first."""
        if key in self.lend:
            self.lend[key] = max(self.lend[key] - (self.guaranteed[key] - amount), 0)
        self.guaranteed[key] = amount


def spec_of(document: Document, kind: type[Spec], what: str) -> Spec:
    try:
        return msgspec.convert(document.spec, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{what} cannot be read: {error}") from error


def key_of(resource: str) -> str | None:
    """None for what queues do not count."""
    return GPU if resource in WHOLE_DEVICES else resource if resource in (CPU, MEMORY) else None


def amount_of(resource: str, quantity: str | float) -> int | None:
    """None for one so large that it stands for no bound."""
    return (
        amount
        if (amount := parse_amount(resource, quantity)) < _ENDLESS * (1024 if resource == MEMORY else 1)
        else None
    )


@dataclass
class Draft:
    queues: dict[str, DraftQueue] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)
    """Settings beside the queues."""
    left: dict[str, list[str]] = field(default_factory=dict)
    """What did not carry over, and from which objects."""

    def leave(self, what: str, *objects: str) -> None:
        self.left.setdefault(what, []).extend(objects)

    def leave_fields(self, document: Document, read: Container[str], name: str) -> None:
        for key in (key for key, value in document.spec.items() if key not in read and value):
            self.leave(f"{key} has no counterpart", name)

    def children_of(self, parent: str) -> list[str]:
        return [name for name, queue in self.queues.items() if queue.parent == parent]

    def settings(self) -> dict[str, Any]:
        for name, queue in self.queues.items():
            if queue.parent and queue.parent not in self.queues:
                self.leave("a parent that is not there was left out", name)
                queue.parent = ""
        self._within_bounds(self.children_of(""))
        values = {"version": 2, **self.others, "queues": {name: _written(queue) for name, queue in self.queues.items()}}
        try:
            Settings.model_validate(values)
        except ValidationError as error:
            raise InputError(f"the queues do not make valid settings: {describe(error.errors())}") from error
        return values

    def _within_bounds(self, names: Iterable[str]) -> None:
        """Berth keeps every guarantee, and so refuses those that cannot all be kept."""
        for name in names:
            queue, children = self.queues[name], self.children_of(name)
            for key in (key for key, amount in queue.guaranteed.items() if amount > queue.limit.get(key, amount)):
                self.leave("a guarantee above its limit was lowered to that", name)
                queue.lower_guarantee(key, queue.limit[key])
            for key, most in (queue.limit | queue.guaranteed).items():
                if (promised := sum(self._promised(child, key) for child in children)) > most:
                    self.leave("guarantees that add up to more than their parent has were scaled down", name)
                    for child in children:
                        self.queues[child].lower_guarantee(key, self._promised(child, key) * most // promised)
            self._within_bounds(children)

    def _promised(self, name: str, key: str) -> int:
        if key in (guaranteed := self.queues[name].guaranteed):
            return guaranteed[key]
        return sum(self._promised(child, key) for child in self.children_of(name))


def _quantity(key: str, amount: int) -> int | str:
    if key == CPU:
        return f"{amount}m" if amount % 1000 else amount // 1000
    if key == MEMORY and amount:
        units = (("Ti", 2**40), ("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6))
        return next((f"{amount // size}{unit}" for unit, size in units if not amount % size), amount)
    return amount


def _written(queue: DraftQueue) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in vars(queue).items():
        if value != getattr(DraftQueue(), name):
            whole = int(value) if isinstance(value, float) and value == math.floor(value) else value
            values[name] = (
                {key: _quantity(key, one) for key, one in value.items()} if isinstance(value, dict) else whole
            )
    return values
