"""A gang's states, and the moves between them. docs/architecture.md draws these, and a test holds it to them."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    GATHERING = "gathering"
    """Members are missing, or their declaration is wrong."""
    UNQUEUED = "unqueued"
    """A lone pod that has room and quota, and so need not stand in line: kube-scheduler chooses its node."""
    WAITING = "waiting"
    RESERVED = "reserved"
    """It has a plan, which kube-scheduler is checking member by member."""
    BINDING = "binding"
    """Members wait at bind, or are being bound."""
    PARTLY_BOUND = "partly bound"
    """Its start was cut off midway. It is finished, or else rolled back at the deadline."""
    RECOVERING = "recovering"
    """Found short of members, as after a restart of Berth. Room for them is looked for until the deadline."""
    RUNNING = "running"
    DEGRADED = "degraded"
    PREEMPTED = "preempted"
    """All its members are being evicted. Pods that come now start a new run, as they do during a rollback."""
    ROLLING_BACK = "rolling back"
    FINISHED = "finished"


class Status(NamedTuple):
    state: State
    deadline: float | None = None


NOT_STARTED = frozenset({State.GATHERING, State.UNQUEUED, State.WAITING, State.RESERVED, State.BINDING})
STOPPING = frozenset({State.PREEMPTED, State.ROLLING_BACK})
_FOUND_STARTED = {State.PARTLY_BOUND, State.RECOVERING, State.RUNNING, State.FINISHED}
"""Members can turn out to be bound in any state before the start: by an earlier process, or another scheduler."""
_AFTER_START = {State.RUNNING, State.DEGRADED, State.PREEMPTED, State.FINISHED}

TRANSITIONS: dict[State, set[State]] = {
    State.GATHERING: {State.UNQUEUED, State.WAITING} | _FOUND_STARTED,
    State.UNQUEUED: {State.GATHERING, State.WAITING, State.BINDING} | _FOUND_STARTED,
    State.WAITING: {State.GATHERING, State.RESERVED, State.BINDING} | _FOUND_STARTED,
    State.RESERVED: {State.GATHERING, State.WAITING, State.BINDING} | _FOUND_STARTED,
    State.BINDING: {State.GATHERING, State.WAITING, State.RESERVED} | _FOUND_STARTED,
    State.PARTLY_BOUND: {State.ROLLING_BACK} | _AFTER_START,
    State.RECOVERING: {State.PARTLY_BOUND} | _AFTER_START,
    State.RUNNING: _AFTER_START,
    State.DEGRADED: _AFTER_START,
    # An eviction or a deletion can be refused for good.
    State.PREEMPTED: _FOUND_STARTED,
    State.ROLLING_BACK: {State.PARTLY_BOUND, State.RUNNING, State.FINISHED},
    # A Job with more completions than parallelism goes on after its first pods are done.
    State.FINISHED: {State.GATHERING, State.WAITING, State.RESERVED, State.BINDING} | _FOUND_STARTED,
}


class PublicState(StrEnum):
    """What answers and metrics call a gang's state."""

    GATHERING = "gathering"
    WAITING = "waiting"
    HELD = "held"
    RESERVED = "reserved"
    BINDING = "binding"
    RUNNING = "running"
    DEGRADED = "degraded"
    FINISHED = "finished"
