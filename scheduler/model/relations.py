"""Objects that belong together, though none of them lists the others."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from scheduler.model.indexes import Entry, Index
from scheduler.model.objects import Group, Key, Named, Sibling, Workload

SIBLINGS = Index[Sibling]("controllers that serve together")
CHILDREN = Index[Key]("groups below a composite group")


class Relation(NamedTuple):
    entry: Key
    member: Any


def relations_of(value: Named | None) -> Iterator[Relation]:
    if isinstance(value, Workload):
        yield from (Relation(SIBLINGS.key(name, value.namespace), sibling) for name, sibling in value.sibling_in)
    elif isinstance(value, Group) and value.parent:
        yield Relation(CHILDREN.key(value.parent, value.namespace), value.key)


def entries_for(values: Iterable[Named]) -> dict[Key, Named]:
    """As the store would have them, were these all the objects."""
    members: dict[Key, set[Any]] = {}
    for key, member in (relation for value in values for relation in relations_of(value)):
        members.setdefault(key, set()).add(member)
    return {key: Entry(key[0], key[1], key[2], frozenset(found)) for key, found in members.items()}
