"""Where readings of GPU use come from. The HTTP client is loaded only where it is used."""

from collections.abc import Mapping
from typing import Protocol

from scheduler.dcgm.demo import DemoUse
from scheduler.model.gpu_use import GpuUse, Holder
from scheduler.model.settings import Settings


class UseSource(Protocol):
    def read(self, holders: Mapping[str, Holder], now: float) -> GpuUse:
        """`holders` are by UID. A failure is the reading's `trouble`, and then no pod is measured."""


def use_source(settings: Settings, demo: bool = False) -> UseSource | None:
    if not settings.gpu_use.prometheus_url:
        return DemoUse() if demo else None
    from scheduler.dcgm.monitor import Monitor

    return Monitor(settings.gpu_use)
