"""Which state a gang goes to next. Nothing here is remembered elsewhere, so a restart comes to the same."""

from typing import NamedTuple

from scheduler.gangs.gang import Gang
from scheduler.gangs.states import NOT_STARTED, STOPPING, State, Status
from scheduler.model.reasons import Cause
from scheduler.model.settings import Timing

DEGRADED = "Degraded"
"""The reason reported on the members of a gang that is short of some, and has no room held for them."""


class Circumstances(NamedTuple):
    """What the gang does not know of itself."""

    now: float
    timing: Timing
    deciding: bool
    late: int
    """Seats held for members that are created only once the others run."""
    vacant: int
    """Those, and the seats held for replacements."""
    being_removed: bool
    """Berth is evicting or deleting every member that runs."""


def status_after_start(gang: Gang, facts: Circumstances) -> Status | None:
    """None for a gang that has no member running, and has pods to start."""
    roster, state = gang.roster, gang.state
    was_running = state not in NOT_STARTED and state is not State.FINISHED
    if state in STOPPING and (facts.being_removed or not roster.live):
        return gang.status
    if gang.attempt and (gang.attempt.starts_gang or not roster.live):
        return gang.status if was_running else None
    if not roster.live:
        return Status(State.FINISHED) if was_running or not roster.pending else None

    if facts.being_removed and was_running:
        return Status(State.PREEMPTED)
    if roster.shortfall <= facts.late:
        return Status(State.RUNNING)
    if state in (State.RUNNING, State.DEGRADED):
        return Status(State.DEGRADED)
    if state in (State.PARTLY_BOUND, State.RESERVED, State.BINDING, State.ROLLING_BACK) or _was_cut_off(gang):
        return _partly_bound(gang, facts)
    if state is not State.RECOVERING:
        # Where its members say Degraded, an earlier process has let the seats go, and a restart does not renew them.
        given_up = any(pod.reported and pod.reported[0] == DEGRADED for pod in roster.live.values())
        return Status(State.RECOVERING, facts.now if given_up else facts.now + facts.timing.replacement)
    expired = gang.status.deadline is not None and facts.now >= gang.status.deadline
    return Status(State.DEGRADED) if expired or facts.vacant >= roster.shortfall else gang.status


def _was_cut_off(gang: Gang) -> bool:
    """A pending pod that was there at the start was left out of it, and is no replacement."""
    record = gang.roster.record
    return record is None or any(pod.created <= record.newest for pod in gang.roster.pending.values())


def _partly_bound(gang: Gang, facts: Circumstances) -> Status:
    """The time to finish runs only while Berth decides, and another scheduler's gang is never rolled back."""
    if not facts.deciding or gang.roster.record is None:
        return Status(State.PARTLY_BOUND)
    if gang.state is State.PARTLY_BOUND and gang.status.deadline is not None:
        return gang.status
    return Status(State.PARTLY_BOUND, facts.now + facts.timing.rollback)


def status_before_start(gang: Gang) -> Status:
    if gang.attempt:
        return Status(State.BINDING if gang.attempt.arrived else State.RESERVED)
    if gang.blocked and gang.blocked.cause in (Cause.WAITING_FOR_MEMBERS, Cause.INVALID):
        return Status(State.GATHERING)
    return Status(State.WAITING)
