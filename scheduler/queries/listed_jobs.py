"""What makes one row of the queue: a gang, a lone pod, or an array of a Job's tasks."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.cluster.resolution import resolve
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.objects import Workload
from scheduler.model.pod import Owner, Pod
from scheduler.model.suspension import Switch
from scheduler.model.text import timestamp
from scheduler.queries.models import QueuedJob
from scheduler.workloads.controllers import CONTROLLERS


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


def without_pods_yet(snapshot: Snapshot) -> Iterator[tuple[Listed, Workload]]:
    """The suspended jobs with GPUs, oldest first, such as those that Kueue has not admitted."""
    with_pods = {pod.job.uid for pod in snapshot.pods.values() if pod.job and not pod.finished}
    tops = (one for one in snapshot.objects.values() if isinstance(one, Workload) and one.uid not in with_pods)
    held = [(one.switch.created, one) for one in tops if one.switch and _is_suspended_job(one, one.switch)]
    for created, workload in sorted(held, key=itemgetter(0)):
        if role := next((role for role in workload.roles if role.count and role.template.shape.accelerated), None):
            made = CONTROLLERS[workload.kind].make_pod(role, 0)
            pod = replace(made, created=created, owner=Owner(workload.kind, workload.name, workload.uid))
            pod = resolve(pod, snapshot.objects.get, snapshot.settings)[0]
            yield Listed(workload.name, PublicState.HELD, pod, []), workload


def _is_suspended_job(workload: Workload, switch: Switch) -> bool:
    """A child that its operator holds back is part of another job."""
    is_child = workload.owner is not None and workload.owner.kind in CONTROLLERS
    return switch.suspended and not (is_child or switch.finished or (switch.record and switch.record.ended))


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
