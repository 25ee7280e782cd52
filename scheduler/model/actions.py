"""What the core asks its host to do. It does none of it itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from scheduler.model.formats import PlanRecord
from scheduler.model.pod import Pod

Result = TypeVar("Result")


@dataclass(frozen=True)
class Nominate:
    """Points kube-scheduler at a node and wakes the pod, lifting Berth's gate if it has one. No node clears it."""

    pod: Pod
    node: str


@dataclass(frozen=True)
class Bind:
    """Answered with Scheduler.bind_finished."""

    pod: Pod
    node: str
    record: PlanRecord | None = None
    delay: float = 0


@dataclass(frozen=True)
class Answer:
    """Ends a bind call that kube-scheduler has waiting. No error means bound."""

    uid: str
    error: str = ""


@dataclass(frozen=True)
class Remove:
    """Answered with Scheduler.removal_finished. Evictions are all tried dry before any is made."""

    pods: tuple[Pod, ...]
    evict: bool
    """Through the Eviction API, as for preemption; otherwise a plain delete, as for rollback."""
    on_behalf_of: str
    why: str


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
class Decision:
    """For the log and the metrics."""

    what: str
    gang: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Work(Generic[Result]):
    """`run` reads only a snapshot, so it may go to a thread. `finish` belongs on the loop; None means it failed."""

    run: Callable[[], Result]
    finish: Callable[[Result | None], None]


Action = Nominate | Bind | Answer | Remove | Report | Note | Decision | Work[Any]
