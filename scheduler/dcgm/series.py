"""dcgm-exporter's series: the queries for them, and whose each is. Every query gives one series for each device."""

import json
import math
from collections.abc import Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import fields

from scheduler.model.gpu_use import FRESH_SECONDS, Holder
from scheduler.model.use_options import GpuUseOptions

_MOST_STEPS = 60


class Device(Struct, gc=False):
    """The labels that tell cards and MIG instances apart."""

    uuid: str = field(default="", name="UUID")
    old_uuid: str = field(default="", name="uuid")
    gpu: str = ""
    mig_instance: str = field(default="", name="GPU_I_ID")
    hostname: str = ""
    old_hostname: str = field(default="", name="Hostname")

    @property
    def key(self) -> int:
        return hash((self.uuid or self.old_uuid or self.hostname or self.old_hostname, self.gpu, self.mig_instance))


class Labels(Device, gc=False):
    """Where the exporter's own pod has one of these labels, Prometheus puts `exported_` before the workload's."""

    namespace: str = ""
    pod: str = ""
    pod_namespace: str = ""
    pod_name: str = ""
    pod_uid: str = ""
    exported_namespace: str = ""
    exported_pod: str = ""
    exported_pod_namespace: str = ""
    exported_pod_name: str = ""


_DEVICE, _EVERY_LABEL = (", ".join(one.encode_name for one in fields(kind)) for kind in (Device, Labels))


class Owners:
    def __init__(self, holders: Mapping[str, Holder]) -> None:
        self._by_name: dict[str, dict[str, str]] = {}
        self._by_card: dict[str, list[str]] = {}
        for uid, holder in holders.items():
            for card in holder.card_ids:
                self._by_card.setdefault(card, []).append(uid)
            if not holder.card_ids:
                self._by_name.setdefault(holder.namespace, {})[holder.name] = uid

    def of(self, labels: Labels) -> Iterator[str]:
        """The UIDs of the pods that hold its device."""
        yield from self._by_card.get(labels.uuid or labels.old_uuid, ())
        for namespace, name in (
            (labels.exported_namespace or labels.namespace, labels.exported_pod or labels.pod),
            (labels.exported_pod_namespace or labels.pod_namespace, labels.exported_pod_name or labels.pod_name),
        ):
            uid = self._by_name[namespace].get(name) if namespace in self._by_name else None
            if uid and labels.pod_uid in ("", uid):
                yield uid


def _span(seconds: float) -> str:
    return f"{max(round(1000 * seconds), 1)}ms"


class Queries:
    """Engine activity is preferred. Cards that lack it have the coarser utilisation, in percent."""

    def __init__(self, options: GpuUseOptions) -> None:
        selector = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in options.labels.items())
        self._engine, self._percent, self._memory = (
            f"DCGM_FI_{name}{{{selector}}}" for name in ("PROF_GR_ENGINE_ACTIVE", "DEV_GPU_UTIL", "DEV_FB_USED")
        )
        self._options = options

    def _activity(self, form: str) -> str:
        engine, percent = (form.replace("SERIES", series) for series in (self._engine, self._percent))
        return f"max by ({_EVERY_LABEL}) (({engine}) or ({percent}) / 100)"

    def mean(self, seconds: float) -> str:
        """A time that falls between two scrapes has the last sample."""
        last = f"SERIES and timestamp(SERIES) > time() - {FRESH_SECONDS}"
        return self._activity(f"avg_over_time(SERIES[{_span(seconds)}]) or ({last})")

    def peak(self, seconds: float) -> str:
        return self._activity(f"max_over_time(SERIES[{_span(seconds)}])")

    def peak_mebibytes(self, seconds: float) -> str:
        return f"max by ({_EVERY_LABEL}) (max_over_time({self._memory}[{_span(seconds)}]))"

    def quiet(self, seconds: float, overlap: float = 0) -> str:
        """The time of the last sample, of each device that was measured throughout and did nothing.

        Any series of the device can show that it was busy, since the exporter gives a zero to a pod on a shared card
        whose processes it cannot find. `overlap` is for samples that reached Prometheus after the last reading.
        """
        engine, percent, below = self._engine, self._percent, self._options.idle_below
        step = max(min(self._options.interval, seconds) / 2, seconds / _MOST_STEPS)
        present = f"max by ({_EVERY_LABEL}) ({engine} >= 0 or {percent} >= 0)"
        steps = math.floor(round(1000 * seconds) / max(round(1000 * step), 1))
        busy = (
            f"{form} >= {least}"
            for series, least in ((engine, below), (percent, 100 * below))
            for form in (series, f"max_over_time({series}[{_span(seconds + overlap)}])")
        )
        return (
            f"max by ({_EVERY_LABEL}) (timestamp({engine}) or timestamp({percent}))"
            f" and count_over_time(({present})[{_span(seconds)}:{_span(step)}]) >= {steps}"
            f" unless on ({_DEVICE}) ({' or '.join(busy)})"
        )
