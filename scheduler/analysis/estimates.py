"""The one estimate of when work ends: by its time limit, or else by how long its like has run."""

import math
from collections.abc import Sequence

import numpy as np

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.gangs.summary import GangSummary
from scheduler.model.estimates import Basis, Estimate
from scheduler.model.pod import Pod
from scheduler.model.run_times import JobKind, Seconds

_LEAST_GUESS = 600.0


def kind_of(pods: Sequence[Pod], gang: GangSummary | None) -> JobKind:
    worker = next((pod for pod in pods if pod.shape.accelerated), pods[0])
    return (
        JobKind.of(worker, gang.name, gang.terms.minimum or 1) if gang and not gang.solo else JobKind.of(worker, "", 1)
    )


def times_left(snapshot: Snapshot, kinds: Sequence[JobKind], ages: Seconds, quantiles: Seconds) -> Seconds:
    """By past runs. `quantiles` is [..., jobs], and so is the result, which is NaN where too little has been seen."""
    alike, left = dict[JobKind, list[int]](), np.empty(quantiles.shape)
    for index, kind in enumerate(kinds):
        alike.setdefault(kind, []).append(index)
    for kind, indices in alike.items():
        left[..., indices] = snapshot.past_use.run_times.time_left(kind, ages[indices], quantiles[..., indices])
    return left


def limit_of(pods: Sequence[Pod], now: float) -> float | None:
    """When the last will have gone. None also where one has outstayed its limit, which then says nothing."""
    latest = -math.inf
    for pod in pods:
        if (end := pod.gone_by(now)) is None or end < now:
            return None
        latest = max(latest, end)
    return latest


def ends_of(snapshot: Snapshot, running: Sequence[tuple[Sequence[Pod], GangSummary | None]]) -> list[Estimate]:
    """With nothing else to go by, a job is guessed to be halfway through."""
    now = snapshot.now
    ages = np.array([max(now - (pods[0].started or pods[0].created), 1) for pods, _ in running])
    medians = times_left(snapshot, [kind_of(*job) for job in running], ages, np.full(len(running), 0.5))
    ends = []
    for (pods, _), age, left in zip(running, ages.tolist(), medians.tolist(), strict=True):
        if (limit := limit_of(pods, now)) is not None:
            ends.append(Estimate(limit, Basis.TIME_LIMITS))
        elif math.isnan(left):
            ends.append(Estimate(now + max(age, _LEAST_GUESS), Basis.GUESS))
        else:
            ends.append(Estimate(now + left, Basis.PAST_RUNS))
    return ends


def saved_by_closeness(snapshot: Snapshot, owner: str, demand: Demand) -> float:
    """The seconds that the fewest leaves take off its run. Where that is not known, its own patience is believed."""
    if (end := demand.ends_by(snapshot.now)) is not None:
        return snapshot.settings.spread_slowdown * (end - snapshot.now)
    kind = kind_of(list(demand.pods.values()), snapshot.jobs.get(owner))
    (median,) = times_left(snapshot, [kind], np.zeros(1), np.full(1, 0.5))
    return math.inf if math.isnan(median) else snapshot.settings.spread_slowdown * float(median)
