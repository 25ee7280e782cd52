"""How much work moves may lose. A job seldom needs a move, which then costs more than one hour allows."""

from collections import deque

from scheduler.model.settings import Defragmentation

_HOUR = 3600.0
_UPKEEP_SHARE = 0.25


class MoveBudget:
    """In GPU-seconds. It starts with one hour's worth, so that restarts of Berth cannot multiply it."""

    def __init__(self) -> None:
        self._saved = 0.0
        self._counted_at: float | None = None
        self._last_hour: deque[tuple[float, float]] = deque()

    def left(self, options: Defragmentation, gpus: int, now: float, *, upkeep: bool) -> float:
        rate = options.max_work_lost * gpus
        elapsed = _HOUR if self._counted_at is None else now - self._counted_at
        self._saved = min(self._saved + rate * elapsed, rate * max(options.allowance_kept, _HOUR))
        self._counted_at = now
        while self._last_hour and self._last_hour[0][0] <= now - _HOUR:
            self._last_hour.popleft()
        if not upkeep:
            return self._saved
        return min(self._saved, _UPKEEP_SHARE * rate * _HOUR - sum(lost for _, lost in self._last_hour))

    def spend(self, lost: float, now: float) -> None:
        self._saved -= lost
        self._last_hour.append((now, lost))
