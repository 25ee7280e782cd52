"""What a convention's file provides, and the helpers that several share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from scheduler.model import wire
from scheduler.model.groups import Subgroup
from scheduler.model.objects import Key, Terms
from scheduler.model.pod import Pod
from scheduler.model.serving import ShareLimit
from scheduler.model.settings import Settings
from scheduler.model.text import whole_number
from scheduler.workloads.positions import Lookup, Position
from topology.errors import InputError

MIN_RESOURCES_UNUSED = "minResources is not used: Berth counts the pods' own requests"
PRIORITY_CLASS_UNUSED = "the group's priorityClassName is not honoured: set it on the pods"


class Metadata(NamedTuple):
    """What a convention reads."""

    pod: Pod
    position: Position
    owner: Mapping[str, str]
    """Labels and annotations of the pod's controller."""
    settings: Settings
    lookup: Lookup

    def get(self, *names: str) -> str:
        """The first of these keys on the pod, as a label or an annotation."""
        for name in names:
            if value := self.pod.labels.get(name) or self.pod.annotations.get(name):
                return value
        return ""

    def inherited(self, name: str) -> str:
        return self.get(name) or self.owner.get(name, "")


class Reference(NamedTuple):
    """What one convention says about a pod."""

    name: str = ""
    terms: Terms = Terms()
    group: Key | None = None
    """The object that holds the rest of the terms."""
    part: str = ""
    role: str = ""
    rank: int | None = None
    asks: bool = False
    """It asks for a gang without naming one: the pod's controller is the gang."""
    subgroups: tuple[Subgroup, ...] = ()
    """Those that the pod is in, besides what its role and labels give it."""
    stepped_back_to: float = 0
    share_limits: tuple[ShareLimit, ...] = ()
    missing: str = ""
    """An object that it read for itself, and did not find."""
    replaces_others: bool = False
    """Its operator also writes other schedulers' groups, which say less of the same."""


@dataclass(frozen=True)
class GroupKind:
    """A kind of object that holds a gang's terms."""

    kind: str
    group: str
    versions: tuple[str, ...]
    struct: type[wire.Object]
    read: Callable[[Any, Settings], Terms | dict[str, Terms]]
    """An object that describes several gangs gives the terms of each by name."""
    awaits_admission: Callable[[Any], bool] = lambda _: False
    parent: Callable[[Any], str] = lambda _: ""

    @property
    def stored_as(self) -> str:
        return f"{self.kind}.{self.group}"

    def key(self, pod: Pod, name: str) -> Key | None:
        return (self.stored_as, pod.namespace, name) if name else None


@dataclass(frozen=True)
class Convention:
    precedence: int
    """Where two conventions state the same thing, the lower number wins."""
    prefixes: tuple[str, ...]
    """Of its labels and annotations. Annotations that no prefix covers are dropped when a pod is read."""
    read: Callable[[Metadata], Reference]
    groups: tuple[GroupKind, ...] = ()


def parse_count(key: str, text: str, least: int = 1) -> int | None:
    return whole_number(key, text, least) if text else None


def not_honoured(get: Callable[[str], str], *names: str) -> tuple[str, ...]:
    return tuple(f"{name} is not honoured" for name in names if get(name))


def notes_on(spec: wire.Wire, notes: Mapping[str, str]) -> tuple[str, ...]:
    """The notes of those fields that are set."""
    return tuple(note for field, note in notes.items() if getattr(spec, field))


@lru_cache(maxsize=256)
def json_list(key: str, text: str) -> list[dict[str, Any]]:
    """Keys come back in lower case, since Go reads them in any."""
    try:
        entries = msgspec.json.decode(text, type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{key} is not a JSON list of objects: {error}") from error
    if not entries:
        raise InputError(f"{key} is an empty list")
    return [{name.lower(): value for name, value in entry.items()} for entry in entries]
