"""What makes one row of the queue: a gang, a lone pod, or an array of a Job's tasks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp
from scheduler.queries.models import QueuedJob


class Listed(NamedTuple):
    name: str
    state: PublicState
    first: Pod
    pods: list[Pod]
    """Those that run or wait."""
    gang: GangSummary | None = None
    """None where nothing of it waits, and it is no gang. An array is spoken for by its first task."""

    def row(self, now: float, **more: Any) -> QueuedJob:
        first, running = self.first, [pod for pod in self.pods if pod.live]
        started = min((pod.started or pod.created for pod in running), default=None)
        fields = {
            "namespace": first.namespace,
            "name": self.name,
            "state": self.state,
            "queue": first.queue,
            "priority": first.priority,
            "gpus": sum(pod.size.gpu for pod in self.pods),
            "pods": len(self.pods),
            "running_pods": len(running),
            "since": timestamp(first.started or first.in_line_since),
            "age_seconds": round(max(now - min(pod.submitted for pod in (first, *self.pods)), 0)),
            "elapsed_seconds": None if started is None else round(max(now - started, 0)),
            "nodes": sorted({pod.node for pod in running}),
        }
        return QueuedJob(**fields | more)


def each_job(snapshot: Snapshot, gangs: Iterable[GangSummary]) -> Iterator[Listed]:
    """These, and then the lone pods that run."""
    for gang in gangs:
        yield Listed(gang.name, gang.state, gang.representative_pod, [*gang.roster.live.values(), *gang.pending], gang)
    pods = (pod for pod in snapshot.pods.values() if (pod.shape.accelerated or pod.claimed) and pod.live)
    for pod in sorted(pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.uid not in snapshot.gang_of:
            yield Listed(pod.name, PublicState.RUNNING, pod, [pod])


def with_arrays_joined(jobs: Iterable[Listed], in_namespace: Callable[[str], bool]) -> list[Listed]:
    """An array stands where its first task does."""
    rows, place_of = list[Listed](), dict[str, int]()
    for job in jobs:
        array = job.first.job if job.gang is None or job.gang.solo else None
        if array is None or not in_namespace(array.namespace):
            rows.append(job)
        elif array.uid in place_of:
            lead = rows[place_of[array.uid]] = rows[place_of[array.uid]]._replace(name=array.name)
            lead.pods.extend(job.pods)
        else:
            place_of[array.uid] = len(rows)
            rows.append(job)
    return rows
