"""Pieces that several kinds of object decode alike."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

from scheduler.model import hami, keys, wire
from scheduler.model.autoscaling import CONSUMED_BEFORE, CONSUMES
from scheduler.model.pod import Owner
from scheduler.model.selectors import AnyOf, Term
from scheduler.model.volumes import SELECTED_NODE
from scheduler.workloads.controllers import CONTROLLER_PREFIXES
from scheduler.workloads.conventions import is_convention_key
from scheduler.workloads.users import USER_KEYS
from topology.errors import InputError

BIND_COMPLETED, BOUND_BY_CONTROLLER = "pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"
CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
IMPLICIT_CLAIM = "resource.kubernetes.io/extended-resource-claim"
_OF_CLAIMS = (SELECTED_NODE, BIND_COMPLETED, CLASS_ANNOTATION, IMPLICIT_CLAIM)


@lru_cache(maxsize=4096)
def is_read(annotation: str) -> bool:
    """The rest can be large, and `last-applied-configuration` holds whole environments."""
    prefixes = (*CONTROLLER_PREFIXES, *_OF_CLAIMS, CONSUMES, CONSUMED_BEFORE, keys.BINDING, *USER_KEYS)
    return is_convention_key(annotation) or annotation.startswith(prefixes) or annotation in hami.KEYS


def read_annotations(meta: wire.Meta) -> dict[str, str]:
    return {sys.intern(key): value for key, value in (meta.annotations or {}).items() if is_read(key)}


def interned(labels: Mapping[str, str] | None) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in (labels or {}).items()}


def namespace_of(meta: wire.Meta) -> str:
    return sys.intern(meta.namespace or "default")


def owner_of(meta: wire.Meta) -> Owner | None:
    found = next((owner for owner in meta.owner_references or () if owner.controller), None)
    return Owner(sys.intern(found.kind), sys.intern(found.name), sys.intern(found.uid)) if found else None


@lru_cache(maxsize=1024)
def seconds(text: str | None) -> float | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InputError(f"{text[:40]!r} is not an RFC 3339 time") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def label_term(selector: wire.LabelSelector | None) -> Term | None:
    """None matches nothing, and an empty term everything."""
    return None if selector is None else selector.term


def node_terms(selector: wire.NodeSelector) -> AnyOf:
    """An empty term matches no node."""
    terms = ((*term.match_expressions, *term.match_fields) for term in selector.node_selector_terms or ())
    return tuple(term for term in terms if term)
