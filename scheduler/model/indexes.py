"""What the store derives from many objects and keeps as one, so that a pod reads it with one lookup.

A pod is resolved again whenever something that it looked up changes, and these are no exception.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from scheduler.model.objects import Key, Named

Member = TypeVar("Member")
Lookup = Callable[[Key], Named | None]

LISTED = "Listed"
"""An object of this kind is named after another kind, of which Berth has every object. Only then is absence a fact."""


def is_listed(lookup: Lookup, kind: str) -> bool:
    return lookup((LISTED, "", kind)) is not None


class Entry(Named, frozen=True):
    members: frozenset[Any]


@dataclass(frozen=True)
class Index(Generic[Member]):
    kind: str

    def key(self, name: str, namespace: str = "") -> Key:
        return self.kind, namespace, name

    def read(self, lookup: Lookup, name: str, namespace: str = "") -> frozenset[Member]:
        entry = lookup(self.key(name, namespace))
        return entry.members if isinstance(entry, Entry) else frozenset()


UNKNOWN_FIELDS = Index[str]("unknown fields of the objects that no pod names")
"""Under DEVICES or VOLUMES."""
DEVICES, VOLUMES = "devices", "volumes"
