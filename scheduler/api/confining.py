"""Keeps an object that a caller sends from asking about namespaces that the caller may not list."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from scheduler.kube.kinds import Kind
from scheduler.model import wire
from scheduler.queries.sight import Forbidden, Sight

Sent = TypeVar("Sent", bound=wire.Object)


def confined(sight: Sight, kind: Kind, sent: Sent) -> Sent:
    """It could otherwise name their claims and PodGroups, or select their pods by label, and see if that matters."""
    if sight.namespaces is None or not kind.namespaced:
        return sent
    namespace = sent.metadata.namespace or sight.home
    sight.require(namespace)
    for term in _affinity_terms(msgspec.to_builtins(sent)):
        if term.get("namespaceSelector") is not None:
            raise Forbidden("an affinity with a namespaceSelector needs the right to list pods in every namespace")
        for other in term.get("namespaces") or ():
            sight.require(str(other))
    return replace(sent, metadata=replace(sent.metadata, namespace=namespace))


def _affinity_terms(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        if "topologyKey" in value:
            yield value
        value = list(value.values())
    for entry in value if isinstance(value, (list, tuple)) else ():
        yield from _affinity_terms(entry)
