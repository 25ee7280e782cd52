"""How long jobs have run, by kind. It is all that Berth knows of the end of a job that states no time limit."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler.model.pod import Pod

Seconds = NDArray[np.float64]

BUCKETS = 104
_PER_DOUBLING = 4
_EDGES = np.append(0, 2 ** (np.arange(1, BUCKETS + 1) / _PER_DOUBLING))
_FEWEST_RUNS, _FEWEST_IN_WIDER_GROUP = 5, 20
_MOST_RUNS = 1000
"""Then all counts are halved, so that recent runs weigh more."""
_MOST_KINDS, _MOST_NAMESPACES = 256, 1000
_ANY = "*"
_GENERATED = re.compile(r"[a-z]*[0-9][a-z0-9]*|[bcdfghjklmnpqrstvwxz]{5}")
"""A counter, a date or a hash; or what Kubernetes appends, which has no vowels."""


@lru_cache(maxsize=4096)
def stem_of(name: str) -> str:
    words = re.split(r"[-._]", name)
    while len(words) > 1 and _GENERATED.fullmatch(words[-1]):
        words.pop()
    return "-".join(words).rstrip("0123456789")


class JobKind(NamedTuple):
    queue: str
    namespace: str
    stem: str
    gpus: int

    @classmethod
    def of(cls, worker: Pod, gang_name: str, members: int) -> "JobKind":
        name = worker.job.name if worker.job else gang_name or (worker.owner or worker).name
        return cls(worker.queue, worker.namespace, stem_of(name), worker.size.gpu * members)

    @property
    def wider(self) -> tuple["JobKind", ...]:
        """The groups to fall back on, the narrowest first."""
        queue, namespace, _, gpus = self
        return JobKind(queue, namespace, _ANY, gpus), JobKind(queue, _ANY, _ANY, gpus), JobKind(queue, _ANY, _ANY, -1)


class Runs:
    """How many ended in each bucket of time. It is never changed."""

    def __init__(self, counts: Mapping[int, int]) -> None:
        self.counts, self.total = counts, sum(counts.values())

    def plus(self, seconds: float) -> "Runs":
        counts, bucket = dict(self.counts), min(int(_PER_DOUBLING * math.log2(max(seconds, 1))), BUCKETS - 1)
        counts[bucket] = counts.get(bucket, 0) + 1
        halved = self.total >= _MOST_RUNS
        return Runs({at: (count + 1) // 2 for at, count in counts.items()} if halved else counts)

    @cached_property
    def _ended_by_edge(self) -> Seconds:
        counts = np.zeros(len(_EDGES))
        counts[[bucket + 1 for bucket in self.counts]] = list(self.counts.values())
        return counts.cumsum()

    def outlasting(self, ages: Seconds) -> Seconds:
        return self.total - np.interp(ages, _EDGES, self._ended_by_edge)

    def time_left(self, ages: Seconds, quantiles: Seconds) -> Seconds:
        """Among the runs that outlasted each age, and one more that sets a new record: as long again, on the median."""
        place = quantiles * (self.outlasting(ages) + 1) + self.total - self.outlasting(ages)
        record = np.maximum(ages, _EDGES[max(self.counts) + 1]) / np.maximum(self.total + 1 - place, 0.05)
        ends = np.where(place < self.total, np.interp(place, self._ended_by_edge, _EDGES), record)
        left: Seconds = np.maximum(ends - ages, 0)
        return left


_NO_RUNS = Runs({})


class RunTimes:
    """It is never changed, so threads can share it. Each namespace has its own room, so none can crowd another out."""

    def __init__(self, by_namespace: Mapping[str, Mapping[JobKind, Runs]] | None = None) -> None:
        self._by_namespace = by_namespace or {}

    def __iter__(self) -> Iterator[tuple[JobKind, Runs]]:
        return (entry for kinds in self._by_namespace.values() for entry in kinds.items())

    def _runs(self, kind: JobKind) -> Runs:
        return self._by_namespace.get(kind.namespace, {}).get(kind, _NO_RUNS)

    def plus(self, kind: JobKind, seconds: float) -> "RunTimes":
        """A wider group speaks for jobs that are new to Berth, so it learns only from the first few runs of each."""
        groups = (kind, *kind.wider) if self._runs(kind).total < _FEWEST_RUNS else (kind,)
        return self.having((group, self._runs(group).plus(seconds)) for group in groups)

    def having(self, entries: Iterable[tuple[JobKind, Runs]]) -> "RunTimes":
        """What has not run for longest makes way."""
        by_namespace = dict(self._by_namespace)
        for kind, runs in entries:
            kinds = by_namespace[kind.namespace] = dict(by_namespace.pop(kind.namespace, {}))
            kinds.pop(kind, None)
            kinds[kind] = runs
            if len(kinds) > _MOST_KINDS:
                del kinds[next(iter(kinds))]
            if len(by_namespace) > _MOST_NAMESPACES:
                del by_namespace[next(iter(by_namespace))]
        return RunTimes(by_namespace)

    def time_left(self, kind: JobKind, ages: Seconds, quantiles: Seconds) -> Seconds:
        """`quantiles` is [..., ages], and so is the result. It is NaN where too little has been seen."""
        if (own := self._runs(kind)).total >= _FEWEST_RUNS:
            return own.time_left(ages, quantiles)
        left = np.full(quantiles.shape, np.nan)
        for runs in map(self._runs, kind.wider):
            if runs.total >= _FEWEST_IN_WIDER_GROUP:
                usable = np.isnan(left) & (runs.outlasting(ages) >= _FEWEST_RUNS)
                left = np.where(usable, runs.time_left(ages, quantiles), left)
        return left
