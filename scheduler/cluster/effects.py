"""How an inventory tells the store what a change has outdated."""

from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from scheduler.model.objects import Key

Name = TypeVar("Name")
Member = TypeVar("Member")


@dataclass
class Effects:
    nodes: set[str] = field(default_factory=set)
    """To be equipped again."""
    charges: set[Key] = field(default_factory=set)
    """To be reckoned again."""
    entries: dict[Key, Collection[Any]] = field(default_factory=dict)
    """The present members of each index entry that may have changed. With none, the entry goes."""


class Buckets(Generic[Name, Member]):
    """Sets by name, of which the empty ones are not kept."""

    def __init__(self) -> None:
        self._sets: dict[Name, set[Member]] = {}

    def __getitem__(self, name: Name) -> Set[Member]:
        return self._sets.get(name, frozenset())

    def __iter__(self) -> Iterator[Name]:
        return iter(self._sets)

    def set(self, name: Name, member: Member, present: bool) -> Set[Member]:
        members = self._sets.setdefault(name, set())
        if present:
            members.add(member)
        else:
            members.discard(member)
        if not members:
            del self._sets[name]
        return members
