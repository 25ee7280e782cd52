"""Made-up use, for the demo cluster."""

from collections.abc import Mapping

from scheduler.model.gpu_use import GpuUse, Holder, Peaks, PodUse

_HOUR = 3600
_IDLE_HOURS = {"notebook-1": 65, "notebook-2": 5, "notebook-4": 2}
_LIGHT = "notebook-0"


class DemoUse:
    def __init__(self) -> None:
        self._first = self._last = 0.0

    def read(self, holders: Mapping[str, Holder], now: float) -> GpuUse:
        since, self._first, self._last = self._last or now, self._first or now, now
        return GpuUse(since, now, {uid: self._use(holder, now) for uid, holder in holders.items()})

    def _use(self, holder: Holder, now: float) -> PodUse:
        if holder.name in _IDLE_HOURS:
            return PodUse(0, 0, self._first - _HOUR * _IDLE_HOURS[holder.name], now)
        if holder.name == _LIGHT:
            return PodUse(0.06, 0.06, peaks=Peaks(self._first - 9 * _HOUR, 0.11, 6200, 1))
        return PodUse(0.4, 0.4) if holder.name.startswith("notebook") else PodUse(0.88, 0.93)
