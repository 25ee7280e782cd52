"""What the engine asks its host to do. It does none of it itself, and hears of each result as an event."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from scheduler.model.autoscaling import Pool
from scheduler.model.cancellation import Cancellation
from scheduler.model.cards import Slices
from scheduler.model.decisions import Decided
from scheduler.model.formats import BindingRecord, OrderRecord, PlanRecord, StopRecord, SuspensionRecord
from scheduler.model.pod import Owner, Pod
from scheduler.model.signing import UNKEYED, Signer
from scheduler.model.suspension import Job

Result = TypeVar("Result")

PLACED = "Placed"
"""The reason of Berth's condition on a pod with nothing amiss."""
UNSCHEDULABLE = "Unschedulable"
"""The one reason of PodScheduled=False for which autoscalers buy nodes."""


@dataclass(frozen=True)
class Nominate:
    """Points kube-scheduler at a node and wakes the pod, lifting Berth's gate if it has one. No node clears it."""

    pod: Pod
    node: str


@dataclass(frozen=True, eq=False)
class Bind:
    """Lifts Berth's gate first, if the pod has it. Answered with Engine.write_finished."""

    pod: Pod
    node: str
    binding: BindingRecord
    record: PlanRecord | None = None
    slices: Slices | None = None
    """Its cards, where HAMi's device plugin must be told of them."""


class Removal(StrEnum):
    DRY_EVICTION = "dry eviction"
    EVICTION = "eviction"
    DELETION = "deletion"


@dataclass(frozen=True, eq=False)
class Remove:
    """Answered with Engine.write_finished. A pod that has gone already counts as removed."""

    pod: Pod
    how: Removal
    grace: int | None = None
    """In place of the pod's own grace period."""
    record: StopRecord | None = None


class Step(StrEnum):
    DRY_SUSPEND = "dry suspend"
    SUSPEND = "suspend"
    PAUSE = "pause"
    """Suspends a job of which nothing runs."""
    RESUME = "resume"
    RELEASE = "release"
    """Removes the record, and resumes the job if it is still as Berth left it."""

    @property
    def suspends(self) -> bool:
        return self in (Step.DRY_SUSPEND, Step.SUSPEND, Step.PAUSE)


@dataclass(frozen=True, eq=False)
class SetSuspended:
    """Sets a controller's suspend field and Berth's record together. Answered with Engine.write_finished."""

    job: Job
    step: Step
    record: SuspensionRecord
    """The one to write, or else the one that the object must still have."""
    signer: Signer = UNKEYED
    """The record is signed for the generation that the write makes, which only the writer knows."""


class Refusal(NamedTuple):
    """Why a Write did not take effect."""

    message: str
    retry_after: float = 0
    denied: bool = False
    """Berth may not, so asking again will not help."""
    lock: str = ""
    """Another pod has this lock on the node."""
    passing: bool = False
    """The API server was busy or away, which says nothing of the write."""
    in_doubt: bool = False
    """It may have taken effect after all, or do so within LONGEST_WRITE."""


WITHHELD = Refusal("the write was not sent, as Berth had stopped deciding or no longer wanted it")


@dataclass(frozen=True)
class Report:
    """Sets Berth's condition on the pod, and records an Event. For a placeholder, only an Event, on its job."""

    pod: Pod
    reason: str
    message: str
    unscheduled: str = ""
    """The reason of a PodScheduled=False to set with it, where no kube-scheduler does."""


@dataclass(frozen=True)
class MarkScheduled:
    """Sets PodScheduled=True on a pod that is bound."""

    pod: Pod


@dataclass(frozen=True)
class Note:
    """A warning Event alone."""

    pod: Pod
    reason: str
    message: str


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str = ""
    api_version: str = "v1"


@dataclass(frozen=True)
class Announcement:
    """A warning Event on something other than a pod."""

    subject: Subject
    reason: str
    message: str


@dataclass(frozen=True)
class Annotate:
    """A pod, a node or a volume claim. None removes an annotation."""

    subject: Subject
    notes: Mapping[str, str | None]


@dataclass(frozen=True)
class ReserveVolume:
    """Promises a PersistentVolume to a claim, if it is still free. Kubernetes' own controller then binds the two."""

    subject: Subject
    volume: str


@dataclass(frozen=True)
class LiftGate:
    pod: Pod


@dataclass(frozen=True)
class AdmitGroup:
    """Moves a PodGroup of Volcano's to the phase Inqueue."""

    subject: Subject


@dataclass(frozen=True)
class Unlock:
    """Removes HAMi's lock from a node, if it is still this one."""

    node: str
    lock: str


@dataclass(frozen=True)
class RequestScaleUp:
    """Makes a ProvisioningRequest and its PodTemplate."""

    subject: Subject
    record: OrderRecord
    pool: Pool
    present_hosts: Sequence[str]
    owners: Sequence[Owner]
    """They are deleted with the last of these, even if Berth has gone first."""


@dataclass(frozen=True)
class CancelScaleUp:
    """Deletes them."""

    subject: Subject


@dataclass(frozen=True)
class Answer:
    """Ends a bind call that kube-scheduler has waiting. No error means bound."""

    uid: str
    error: str = ""


@dataclass(frozen=True)
class Decision:
    """For the log and the metrics."""

    what: Decided
    gang: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Planned:
    """For the metrics: a plan was made, or found not to exist."""

    seconds: float


class StopCause(StrEnum):
    PRIORITY = "priority"
    URGENCY = "urgency"
    RECLAIM = "reclaim"
    IDLE = "idle"
    BUDGET = "budget"
    TAKE_BACK = "take-back"
    MOVE = "move"
    BOOKING = "booking"
    DRAIN = "drain"
    NODE_LEAVING = "node-leaving"


@dataclass(frozen=True)
class Stopped:
    """For the metrics: a job of this queue is being stopped, whole or in part."""

    queue: str
    cause: StopCause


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
    USE = "use"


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


Signal = Annotate | LiftGate | RequestScaleUp | CancelScaleUp | Unlock | ReserveVolume | MarkScheduled | AdmitGroup
"""For an autoscaler, a device plugin or a controller."""
Notice = Nominate | Report | Note | Announcement | Signal
"""Writes whose result the engine does not wait for."""
Write = Bind | Remove | SetSuspended
Action = Notice | Write | Answer | Decision | Planned | Stopped | Fault | Work[Any]
