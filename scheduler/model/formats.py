"""What Berth stores on Kubernetes objects. Each format carries its version, and every released one stays readable."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from topology.errors import InputError

VERSION = 1
SNAPSHOT_VERSION = 1


class _Versioned(Struct, frozen=True, omit_defaults=True):
    v: int


class PlanRecord(_Versioned, frozen=True):
    """On each member as it binds. It describes that member alone, so its size does not depend on the gang's."""

    run: str
    """Shared by all members that started together, and by their replacements."""
    rank: int
    size: int
    newest: float
    """Creation time of the newest pod at the start. A pending pod that is no newer was cut off, not replaced."""
    base: int = 0
    """The rank at which segments start."""


class DeviceReport(_Versioned, frozen=True):
    """On a node, from the agent."""

    matrix: str
    uuids: tuple[str, ...]
    boot_id: str
    """Hardware changes only across a reboot, so a report from another boot is stale."""
    free: tuple[int, ...] | None = None


Format = TypeVar("Format", bound=_Versioned)


def encode(value: _Versioned) -> str:
    return msgspec.json.encode(value).decode()


def decode(text: str, kind: type[Format]) -> Format:
    try:
        version = msgspec.json.decode(text, type=_Versioned).v
        if version != VERSION:
            raise InputError(f"it has format version {version}, and this release reads {VERSION}")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(str(error)) from error
