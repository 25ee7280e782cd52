"""Keeps pods in the store for the jobs that are suspended, so that order, quota and every answer apply to those too."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from scheduler.cluster.store import PodChange, Store
from scheduler.model.formats import SuspensionRecord
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Workload
from scheduler.model.pod import Pod
from scheduler.workloads.jobs import maker_of, placeholders

_MOST_IN_NAMESPACE = 4 * MAX_GANG_SIZE
"""No ResourceQuota counts them."""
_AT_ONCE = 200


class _Made(NamedTuple):
    maker: Workload
    record: SuspensionRecord
    pods: int


class Placeholders:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._made: dict[str, _Made] = {}
        self._in_namespace = Counter[str]()
        self._to_do: Iterator[Pod | str] | None = None
        """Pods to put in, and the UIDs of those to take out."""

    def of(self, job: Workload) -> list[Pod]:
        made = self._made.get(job.uid)
        return [self._store.pods[f"{job.uid}/{number}"] for number in range(made.pods if made else 0)]

    def keep(self, job: Workload, record: SuspensionRecord | None) -> None:
        """No record takes them away. Call it only when nothing is outdated."""
        maker, before = maker_of(job, self._store.objects.get) if record else None, self._made.get(job.uid)
        if before and (before.maker, before.record) == (maker, record):
            return
        had = self._made.pop(job.uid).pods if before else 0
        self._in_namespace[job.namespace] -= had
        pods: list[Pod] = []
        if (
            maker
            and record
            and maker.pods <= min(MAX_GANG_SIZE, _MOST_IN_NAMESPACE - self._in_namespace[job.namespace])
        ):
            pods = list(placeholders(job, maker, record))
            self._made[job.uid] = _Made(maker, record, len(pods))
            self._in_namespace[job.namespace] += len(pods)
        self._in_namespace = +self._in_namespace
        if pods or had:
            self._to_do = chain(pods, (f"{job.uid}/{number}" for number in range(len(pods), had)))

    @property
    def outdated(self) -> bool:
        return self._to_do is not None

    def refresh(self) -> list[PodChange]:
        steps, store = list(islice(self._to_do or (), _AT_ONCE)), self._store
        if len(steps) < _AT_ONCE:
            self._to_do = None
        done = (store.apply(step) if isinstance(step, Pod) else store.remove(("Pod", step)) for step in steps)
        return list(chain.from_iterable(done))
