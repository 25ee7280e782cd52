"""How long earmarks may keep GPUs idle. Behind long jobs with no deadlines, they could idle a sixth of a cluster."""

import math
from typing import NamedTuple

from scheduler.gangs.gang import Gang
from scheduler.placement.holds import Claimant

_DAY = 86400.0
_KEPT, _NEEDED = 14 * _DAY, 3 * _DAY
"""What can be saved up or owed, and what ends a pause. With less, an earmark would be cut before it had its nodes."""
LONGEST_BAR = 42 * _DAY
"""For a gang that asks for the whole cluster, and in proportion for a smaller one."""


class _Earmark(NamedTuple):
    idle: float
    timed: bool


class IdleBudget:
    """In seconds of the whole cluster. It starts full."""

    def __init__(self, rate: float, now: float) -> None:
        self._rate, self._saved, self._counted_at = rate, rate * _KEPT, now
        self._earmarks: dict[Gang, _Earmark] = {}
        self.paused = False
        self._priorities: dict[str, int] = {}
        """By queue: the highest that has been charged since the last pause."""
        self._cut: set[Gang] = set()
        self._spared: set[Gang] = set()
        """Their earmarks outlast this pause."""

    @property
    def charged(self) -> list[Gang]:
        return list(self._earmarks)

    @property
    def _gain(self) -> float:
        return self._rate - sum(earmark.idle for earmark in self._earmarks.values())

    def _count(self, now: float) -> None:
        most = self._rate * _KEPT
        self._saved = min(max(self._saved + self._gain * (now - self._counted_at), -most), most)
        self._counted_at = now

    def charge(self, gang: Gang, claimant: Claimant, idle: float, now: float, *, timed: bool) -> None:
        """From now on. An earmark is free if its start is known, since work can backfill, or within a guarantee."""
        self._count(now)
        self._earmarks[gang] = _Earmark(0 if timed or claimant.guaranteed else idle, timed)
        if self._earmarks[gang].idle and not self.paused:
            queue, priority = claimant.queue, claimant.priority
            self._priorities[queue] = max(self._priorities.get(queue, priority), priority)

    def release(self, gang: Gang, now: float) -> None:
        self._count(now)
        self._earmarks.pop(gang, None)
        self._spared.discard(gang)

    def forget(self, gang: Gang) -> None:
        self._cut.discard(gang)

    def bars(self, gang: Gang, claimant: Claimant) -> bool:
        if not self.paused or gang in self._spared or claimant.guaranteed:
            return False
        return claimant.priority <= self._priorities.get(claimant.queue, -math.inf)

    def has_cut(self, gang: Gang) -> bool:
        return self.paused and gang in self._cut

    @property
    def next_due(self) -> float:
        """When a pause begins or ends, if the earmarks stay as they are."""
        gap, pace = (self._rate * _NEEDED - self._saved, self._gain) if self.paused else (self._saved, -self._gain)
        return self._counted_at + max(gap, 0) / pace if pace > 0 else math.inf

    def follow_clock(self, now: float) -> bool:
        """Whether a pause has begun or ended. A gang is cut only once, so that a costly one does not starve."""
        if now < self.next_due:
            return False
        self._count(now)
        self.paused = not self.paused
        if self.paused:
            self._spared = {gang for gang, earmark in self._earmarks.items() if earmark.timed or gang in self._cut}
            self._cut.update(self._earmarks)
        else:
            self._priorities = {}
        return True
