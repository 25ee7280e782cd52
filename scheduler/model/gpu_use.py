"""What DCGM says of the pods that hold GPUs, and when that makes one idle. Activity is a share of time, from 0 to 1."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from scheduler.model.pod import Pod
from scheduler.model.text import roughly

FRESH_SECONDS = 150
"""An older sample counts as none."""


class Holder(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is needed to find a running pod's series, and to judge them."""

    namespace: str
    name: str
    devices: int
    """Cards, or slices of them."""
    started: float
    ready_since: float | None = None
    serves: bool = False
    card_ids: tuple[str, ...] = ()
    """Where the kubelet does not choose the cards, and so the exporter cannot name their pods."""


class Peaks(Struct, frozen=True, gc=False):
    """The most that a pod has needed."""

    since: float
    activity: float
    mebibytes: float
    """Both of one device."""
    devices: int

    def after(self, earlier: "Peaks | None") -> "Peaks":
        if earlier is None:
            return self
        return Peaks(earlier.since, *map(max, astuple(self)[1:], astuple(earlier)[1:]))


class PodUse(Struct, frozen=True, gc=False):
    mean: float
    busiest: float
    """Both of its devices, over the reading's time."""
    quiet_since: float | None = None
    """From then up to `sampled`, every one of its devices was measured, and was below `idle_below`."""
    sampled: float = 0
    peaks: Peaks | None = None


class GpuUse(NamedTuple):
    """One reading."""

    since: float = 0
    until: float = 0
    pods: Mapping[str, PodUse] = {}
    """By UID. A pod is missing unless all its devices were measured."""
    expires: float = math.inf
    trouble: str = ""

    def sampled_while_quiet(self, job: "IdleJob") -> float:
        """Up to when all of it is known to have stayed idle. Less than any time, if it has not."""
        uses = (self.pods.get(uid) for uid in job.holders)
        return min(use.sampled if use and (use.quiet_since or math.inf) <= job.since else -math.inf for use in uses)


def idle_since(holder: Holder, use: PodUse | None, exempt: Collection[str]) -> float | None:
    """`exempt` is its queue's `idle_exempt`. A job is idle only while all its pods are."""
    began = holder.ready_since if "starting" in exempt else holder.started
    if use is None or use.quiet_since is None or began is None or (holder.serves and "serving" in exempt):
        return None
    return max(use.quiet_since, began)


class IdleJob(NamedTuple):
    """A controller, a gang or a lone pod, of which no GPU does anything."""

    name: str
    pods: tuple[Pod, ...]
    """All that run, those with GPUs first."""
    holders: tuple[str, ...]
    """The UIDs of those."""
    ties: frozenset[str]
    """The UIDs of its controllers, and the ids of its gangs."""
    since: float
    seconds: float

    @property
    def full_name(self) -> str:
        return f"{self.pods[0].namespace}/{self.name}"

    @property
    def queue(self) -> str:
        return self.pods[0].queue

    @property
    def why(self) -> str:
        return f"its GPUs were idle for {roughly(self.seconds)}"
