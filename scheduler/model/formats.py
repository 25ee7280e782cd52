"""What Berth stores on Kubernetes objects. Each format carries its version, and every released one stays readable."""

from contextlib import suppress
from typing import Annotated, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from scheduler.model.extent import Extent
from scheduler.model.selectors import Toleration
from topology.errors import InputError

VERSION = 1
SIGNED_VERSION = 2
"""Of the suspension and order records. Their first version had no signature."""
SNAPSHOT_VERSION = 1


class _Versioned(Struct, frozen=True, omit_defaults=True):
    v: int
    newest_version: ClassVar[int] = VERSION


class Signed(_Versioned, frozen=True, kw_only=True):
    signature: str = ""


class PlanRecord(_Versioned, frozen=True):
    """On each member as it binds. It describes that member alone, so its size does not depend on the gang's.

    It is not signed, so it only tells a gang's own members apart. A claim on room rests on the BindingRecord.
    """

    run: str
    """Shared by all members that started together, and by their replacements."""
    rank: int
    size: int
    newest: float
    """Creation time of the newest pod at the start. A pending pod that is no newer was cut off, not replaced."""
    base: int = 0
    """The rank at which segments start."""


_Time = Annotated[float, msgspec.Meta(ge=0, le=2**35)]


class BindingRecord(Signed, frozen=True):
    """On every pod that Berth binds, signed for that pod's UID."""

    scheduler: str
    queue: str
    since: int
    """When its gang started, which is when a minimum run time does."""
    gang: Extent | None = None
    """All that its gang has been granted, and so may ask to have repaired."""
    until: int | None = None
    """It backfilled reserved nodes on its word to have ended by then."""
    lenders: tuple[str, ...] = ()
    """It borrows nodes that are reserved for these gangs. Each is named by the UID of its job, or of a member."""
    ends: int | None = None
    """When its job's time limit is reached."""
    over_budget: bool = False
    """It started while its queue's budget of GPU-hours was spent."""


class SuspensionRecord(Signed, frozen=True):
    """On a controller object that Berth has suspended. It has what the pods had and their templates do not show."""

    newest_version: ClassVar[int] = SIGNED_VERSION

    uid: str
    """The object's, since operators and users copy annotations to other objects."""
    scheduler: str
    """Which Berth is to resume it."""
    at: _Time
    why: Annotated[str, msgspec.Meta(max_length=1000)]
    queue: str
    priority: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0
    preempts: bool = True
    tolerations: Annotated[tuple[Toleration, ...], msgspec.Meta(max_length=100)] = ()
    rollbacks: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    not_before: _Time = 0
    resumed: _Time | None = None
    """From then on, the object is suspended only by someone else's doing."""
    in_line_since: _Time | None = None
    """None for the age of the object."""
    repeats: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    """How often it has been resumed and suspended again without having run."""
    room_for: Annotated[str, msgspec.Meta(max_length=600)] = ""
    """The UID of a pod of the gang that it was stopped for. A name would tell one team of another's job."""
    has_borrowed: bool = False
    """It was stopped while it borrowed reserved nodes, so it borrows no more."""
    time_left: _Time | None = None
    """Of its time limit. With none left it has ended, and is not resumed."""
    reason: Annotated[str, msgspec.Meta(max_length=100)] = ""
    """That of the Event on its pods, where they ran."""

    @property
    def ended(self) -> bool:
        return self.time_left == 0

    def subject(self, generation: int) -> str:
        """What it is signed for. Any change to the object's spec makes a new generation, and so voids it."""
        return f"{self.uid}/{generation}"

    def same_as(self, other: "SuspensionRecord") -> bool:
        """Of one suspension, at whichever step."""
        return (self.uid, self.at) == (other.uid, other.at)


class StopRecord(_Versioned, frozen=True):
    """On a pod that Berth is about to evict or delete. Only the recorder reads it."""

    at: _Time
    reason: Annotated[str, msgspec.Meta(max_length=100)]
    why: Annotated[str, msgspec.Meta(max_length=1000)]
    room_for: Annotated[str, msgspec.Meta(max_length=600)] = ""


_Day = Annotated[int, msgspec.Meta(ge=0, le=2**35 // 86400)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class UsageRecord(_Versioned, frozen=True):
    """In a ConfigMap. Use is in seconds of whole cards."""

    at: _Time
    decayed: dict[str, _Count]
    """By queue."""
    meters: list[tuple[str, str, str]]
    """Queue, namespace and GPU model."""
    days: dict[_Day, list[tuple[_Count, _Count]]]
    """By UTC day from 1970: an index into `meters`, and its use."""
    run_times: list[tuple[str, str, str, int, dict[_Count, _Count]]] = []
    """Queue, namespace, the stem of the name and GPUs; and how many runs ended in each bucket of time."""
    activity: dict[_Day, list[tuple[_Count, _Count, _Count, _Count]]] = {}
    """As `days`, with what was measured, busy and idle."""


class OrderRecord(Signed, frozen=True):
    """On a ProvisioningRequest that Berth has made, signed for its namespace and name."""

    newest_version: ClassVar[int] = SIGNED_VERSION

    scheduler: str
    gang: str
    pool: str
    nodes: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    load: Annotated[dict[str, _Count], msgspec.Meta(max_length=100)]
    """What the gang puts on each."""


class ProtectionRecord(_Versioned, frozen=True):
    """On a node that Berth keeps from being scaled down."""

    scheduler: str
    keys: tuple[str, ...]
    """The annotations that it set, and that were not there before."""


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
        if not 1 <= version <= kind.newest_version:
            raise InputError(f"it has format version {version}, and this release reads up to {kind.newest_version}")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(str(error)) from error


def decode_if_sound(text: str | None, kind: type[Format]) -> Format | None:
    """For an annotation that users can edit. A broken record counts as none."""
    with suppress(InputError):
        return decode(text, kind) if text else None
    return None
