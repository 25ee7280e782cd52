"""Turns Prometheus's answers into one reading after another.

A reading asks two queries about the time since the last, however many GPUs there are. Every quarter of `idle_after` it
asks two more, for the peaks. The first also goes back in steps, to learn how long the quiet pods have been so.
"""

import logging
import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from scheduler.dcgm.prometheus import Prometheus, PrometheusAway
from scheduler.dcgm.series import Labels, Owners, Queries
from scheduler.model.gpu_use import FRESH_SECONDS, GpuUse, Holder, Peaks, PodUse
from scheduler.model.history import DAY
from scheduler.model.use_options import GpuUseOptions

log = logging.getLogger("berth")

_MOST_STEPS_BACK, _FURTHEST_BACK = 28, 7 * DAY
_MOST_DEVICE_SECONDS = 200_000 * 3600
"""Going back further than `idle_after` only refines a figure, and must not burden Prometheus."""
_MOST_MEBIBYTES = 1 << 24
"""DCGM gives a huge number for what it could not read."""
ByDevice = dict[str, tuple[tuple[int, float], ...]]
"""By the pod's UID: each device's key, and its value. A dict for each pod would take twice the memory."""


class Monitor:
    def __init__(self, options: GpuUseOptions, *, looks_back: bool = True) -> None:
        """Without `looks_back`, it asks nothing about the time before a reading's own."""
        self._looks_back = looks_back
        self._options, self._prometheus, self._queries = options, Prometheus(options), Queries(options)
        self._last = GpuUse()
        """The last that succeeded. The next goes on from it."""
        self._peaks_read_at = -math.inf

    def read(self, holders: Mapping[str, Holder], now: float) -> GpuUse:
        try:
            self._last = self._read(holders, now)
        except PrometheusAway as error:
            return _unknown(str(error))
        except Exception:
            log.exception("reading GPU use failed")
            return _unknown("Berth failed on it; its log has the details")
        return self._last

    def _read(self, holders: Mapping[str, Holder], now: float) -> GpuUse:
        options, owners = self._options, Owners(holders)
        goes_on = 0 < now - self._last.until <= max(options.idle_after, FRESH_SECONDS)
        since, before = (self._last.until, self._last.pods) if goes_on else (now - options.interval, {})

        def is_measurable(holder: Holder) -> bool:
            """The earlier samples of a pod that started meanwhile may be a namesake's."""
            return holder.devices > 0 and holder.started <= since

        activity = self._by_device(self._queries.mean(now - since), now, owners, 1)
        if not activity and any(map(is_measurable, holders.values())):
            raise PrometheusAway(
                f"Prometheus has no sample from the last {FRESH_SECONDS} s of DCGM_FI_PROF_GR_ENGINE_ACTIVE or "
                "DCGM_FI_DEV_GPU_UTIL that names a running pod"
            )
        for uid in [
            uid for uid, own in activity.items() if not is_measurable(holders[uid]) or len(own) < holders[uid].devices
        ]:
            del activity[uid]
        sampled = self._quiet(activity, self._queries.quiet(now - since, options.interval), now, owners)
        quiet_since = {uid: (before[uid].quiet_since if uid in before else None) or since for uid in sampled}
        if sampled and self._looks_back and not goes_on:
            quiet = {uid: activity[uid] for uid in sampled}
            quiet_since |= self._going_back(
                quiet, owners, since, min(sampled.values()), sum(map(len, activity.values()))
            )
        pods = {}
        while activity:
            uid, own = activity.popitem()
            values = [value for _, value in own]
            mean, busiest, peaks = sum(values) / len(values), max(values), _peaks_of(before.get(uid))
            pods[uid] = PodUse(mean, busiest, quiet_since.get(uid), sampled.get(uid, 0), peaks)
        if self._looks_back and now >= self._peaks_read_at + options.idle_after / 4:
            self._add_peaks(pods, holders, owners, now)
            self._peaks_read_at = now
        return GpuUse(since, now, pods, now + FRESH_SECONDS)

    def _answers(self, query: str, at: float, owners: Owners, most: float) -> Iterator[tuple[str, int, float]]:
        """A value that cannot be true counts as none."""
        for labels, value in self._prometheus.query(query, at, Labels):
            for uid in owners.of(labels) if 0 <= value <= most else ():
                yield uid, labels.key, value

    def _by_device(self, query: str, at: float, owners: Owners, most: float) -> ByDevice:
        found: ByDevice = {}
        for uid, device, value in self._answers(query, at, owners, most):
            own = dict(found.get(uid, ()))
            found[uid] = tuple((own | {device: max(value, own.get(device, 0))}).items())
        return found

    def _quiet(self, devices: ByDevice, query: str, at: float, owners: Owners) -> dict[str, float]:
        """Those of the pods whose devices all are, each with the oldest of their last samples."""
        found = self._by_device(query, at, owners, at + 1)
        whole = (uid for uid, own in found.items() if uid in devices and dict(own).keys() >= dict(devices[uid]).keys())
        return {uid: sampled for uid in whole if (sampled := min(dict(found[uid]).values())) > at - FRESH_SECONDS}

    def _going_back(
        self, quiet: ByDevice, owners: Owners, since: float, sampled: float, devices: int
    ) -> dict[str, float]:
        """One step ends just `idle_after` before the samples. Beyond that, each adds a quarter."""
        idle_after, found, back = self._options.idle_after, dict[str, float](), 0.0
        furthest = max(idle_after, min(_FURTHEST_BACK, _MOST_DEVICE_SECONDS / devices))
        for _ in range(_MOST_STEPS_BACK):
            back += max(idle_after, back) / 4
            if not quiet or back > furthest:
                break
            if (earlier := sampled - back) < since:
                still = self._quiet(quiet, self._queries.quiet(since - earlier), since, owners)
                quiet, since = {uid: quiet[uid] for uid in still}, earlier
                found |= dict.fromkeys(quiet, since)
        return found

    def _add_peaks(self, pods: dict[str, PodUse], holders: Mapping[str, Holder], owners: Owners, now: float) -> None:
        """Of the pods that have worked for `idle_after`, since a job's first minutes say little."""
        seconds, below = self._options.idle_after, self._options.idle_below
        since = now - seconds

        def is_settled(uid: str) -> bool:
            return uid in pods and (ready := holders[uid].ready_since) is not None and ready <= since

        if not any(map(is_settled, pods)):
            return
        found: dict[str, Peaks] = {}
        for uid, _, mebibytes in self._answers(self._queries.peak_mebibytes(seconds), now, owners, _MOST_MEBIBYTES):
            if is_settled(uid) and (uid not in found or mebibytes > found[uid].mebibytes):
                found[uid] = Peaks(since, -1, mebibytes, 0)
        for uid, _, activity in self._answers(self._queries.peak(seconds), now, owners, 1):
            if peaks := found.get(uid):
                devices = min(peaks.devices + (activity >= below), holders[uid].devices)
                found[uid] = replace(peaks, activity=max(peaks.activity, activity), devices=devices)
        while found:
            uid, peaks = found.popitem()
            if peaks.activity >= 0:
                pods[uid] = replace(pods[uid], peaks=peaks.after(pods[uid].peaks))


def _unknown(why: str) -> GpuUse:
    return GpuUse(trouble=f"GPU use is unknown, so nothing counts as idle: {why}")


def _peaks_of(use: PodUse | None) -> Peaks | None:
    return use.peaks if use else None
