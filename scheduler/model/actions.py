"""What the engine asks its host to do. It does none of it itself, and hears of each result as an event."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from scheduler.model.cancellation import Cancellation
from scheduler.model.formats import PlanRecord
from scheduler.model.pod import Pod

Result = TypeVar("Result")

PLACED = "Placed"
"""The reason of Berth's condition on a pod with nothing amiss."""


@dataclass(frozen=True)
class Nominate:
    """Points kube-scheduler at a node and wakes the pod, lifting Berth's gate if it has one. No node clears it."""

    pod: Pod
    node: str


@dataclass(frozen=True, eq=False)
class Bind:
    """Answered with Engine.write_finished."""

    pod: Pod
    node: str
    record: PlanRecord | None = None


class Removal(StrEnum):
    DRY_EVICTION = "dry eviction"
    EVICTION = "eviction"
    DELETION = "deletion"


@dataclass(frozen=True, eq=False)
class Remove:
    """Answered with Engine.write_finished. A pod that has gone already counts as removed."""

    pod: Pod
    how: Removal


class Refusal(NamedTuple):
    """Why a Bind or a Remove did not take effect."""

    message: str
    retry_after: float = 0


WITHHELD = Refusal("the write was not sent, as Berth had stopped deciding or no longer wanted it")


@dataclass(frozen=True)
class Report:
    """Sets Berth's condition on the pod, and records an Event."""

    pod: Pod
    reason: str
    message: str


@dataclass(frozen=True)
class Note:
    """A warning Event alone."""

    pod: Pod
    reason: str
    message: str


@dataclass(frozen=True)
class Answer:
    """Ends a bind call that kube-scheduler has waiting. No error means bound."""

    uid: str
    error: str = ""


@dataclass(frozen=True)
class Decision:
    """For the log and the metrics."""

    what: str
    gang: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Planned:
    """For the metrics: a plan was made, or found not to exist."""

    seconds: float


@dataclass(frozen=True)
class Fault:
    """For the log: a fault in Berth itself, met while working on this gang."""

    gang: str
    error: Exception


class Lane(StrEnum):
    """Each has its own threads, so that one kind of work never queues behind another."""

    PLAN = "plan"
    SEARCH = "search"
    REPORT = "report"


@dataclass(frozen=True, eq=False)
class Work(Generic[Result]):
    """For a thread, since it reads only copies. Answered with Engine.work_finished."""

    lane: Lane
    compute: Callable[[], Result]
    cancellation: Cancellation = field(default_factory=Cancellation)

    def run(self) -> Result | Exception:
        try:
            return self.cancellation.run(self.compute)
        except Exception as error:
            return error


Notice = Nominate | Report | Note
"""Writes whose result the engine does not wait for."""
Action = Notice | Bind | Remove | Answer | Decision | Planned | Fault | Work[Any]
