"""Counts a job's time limit only while some pod of it runs."""

import math

from cachetools import LRUCache

from scheduler.cluster.job_pods import JobPods
from scheduler.gangs.gang import Gang
from scheduler.model.pod import Pod

_MOST_JOBS = 65536


class RunClocks:
    """Running pods carry the end in their records, and a suspended job what is left. This bridges the other gaps."""

    def __init__(self, job_pods: JobPods) -> None:
        self._job_pods = job_pods
        self._left = LRUCache[str, float](_MOST_JOBS)
        """By job UID, as of when one of its pods last stopped."""

    def pod_stopped(self, pod: Pod, now: float) -> None:
        if pod.job and pod.binding and pod.binding.ends:
            self._left[pod.job.uid] = pod.binding.ends - now

    def ends(self, gang: Gang, starting: list[Pod], now: float) -> int | None:
        """When the limit will be reached, if these pods start now."""
        limits, job = [pod.time_left for pod in starting if pod.time_left], starting[0].job
        if not (limits or gang.roster.live):
            return None
        peers = self._job_pods.of(job.uid) if job else gang.roster.live.values()
        if running := next((pod.binding.ends for pod in peers if pod.live and pod.binding and pod.binding.ends), None):
            return running
        if job and limits and (left := self._left.get(job.uid, 0)) > 0:
            limits.append(left)
        return math.ceil(now + min(limits)) if limits else None
