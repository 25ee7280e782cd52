"""Finds the controller to suspend for a pod, and makes the stand-ins that keep a suspended job's place in line."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.formats import SuspensionRecord
from scheduler.model.objects import Workload
from scheduler.model.pod import Owner, Pod, shared
from scheduler.model.settings import Settings
from scheduler.model.suspension import KUEUE_KEYS, Job
from scheduler.workloads.controllers import CONTROLLERS, Lookup
from scheduler.workloads.positions import workload_of

_DEEPEST = 4
"""Owner references are the user's to write, and may form a ring."""


def is_kueues(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    return not (KUEUE_KEYS.isdisjoint(labels) and KUEUE_KEYS.isdisjoint(annotations))


def job_of(pod: Pod, lookup: Lookup, settings: Settings) -> Job | None:
    """Only the top-most owner will do: an operator puts its children's suspend fields back as it wants them."""
    owner, top, usable, spare_failures = pod.owner, None, True, None
    for _ in range(_DEEPEST):
        controller = CONTROLLERS.get(owner.kind) if owner else None
        if not (owner and controller and controller.watched):
            break
        above = workload_of(pod, lookup, owner.kind, owner.name, owner.uid) if controller.suspension else None
        if above is None or above.switch is None:
            return None
        spare_failures = spare_failures if top else above.switch.spare_failures
        owner, top, usable = above.owner, above, usable and above.switch.usable
    if top is None or top.switch is None:
        return None
    switch = top.switch
    usable = usable and settings.suspend_jobs and not (switch.finished or is_kueues(pod.labels, pod.annotations))
    since = switch.created if switch.record else None
    return Job(top.kind, top.namespace, top.name, top.uid, usable, switch.suspended, spare_failures, since)


def owners_of(pod: Pod, lookup: Lookup) -> Iterator[Owner]:
    """Its controller, that one's own, and so on up."""
    owner = pod.owner
    for _ in range(_DEEPEST):
        if owner is None:
            return
        yield owner
        above = lookup((owner.kind, pod.namespace, owner.name))
        owner = above.owner if isinstance(above, Workload) else None


def pods_called(pods: Iterable[Pod], lookup: Lookup, namespace: str, name: str) -> list[Pod]:
    """The pod of that name, or else those under a controller of that name."""
    there = [pod for pod in pods if pod.namespace == namespace]
    named = [pod for pod in there if pod.name == name]
    return named or [pod for pod in there if any(owner.name == name for owner in owners_of(pod, lookup))]


def maker_of(job: Workload, lookup: Lookup) -> Workload | None:
    """The object that holds the job's pod templates while it is suspended."""
    suspension = CONTROLLERS[job.kind].suspension
    if not (suspension and suspension.through):
        return job
    child = lookup((suspension.through, job.namespace, job.name))
    return child if isinstance(child, Workload) and child.owner and child.owner.uid == job.uid else None


def stand_ins(job: Workload, maker: Workload, record: SuspensionRecord) -> Iterator[Pod]:
    """The pods that resuming would bring: the templates as they are now, with what admission added last time."""
    suspension = CONTROLLERS[maker.kind].suspension
    assert suspension
    owner, text = Owner(maker.kind, maker.name, maker.uid), f"{job.kind} {job.name} was suspended: {record.why}"
    for number, pod in enumerate(suspension.pods_to_come(maker)):
        tolerations = tuple(dict.fromkeys((*pod.shape.constraints.tolerations, *record.tolerations)))
        yield replace(
            pod,
            uid=f"{job.uid}/{number}",
            name=f"{job.name}-{number}" if number else job.name,
            shape=shared(replace(pod.shape, constraints=replace(pod.shape.constraints, tolerations=tolerations))),
            annotations={keys.QUEUE: record.queue} | pod.annotations,
            owner=owner,
            scheduler=record.scheduler,
            node="",
            phase="Pending",
            terminating=False,
            gates=(),
            priority=record.priority,
            preempts=record.preempts,
            created=record.at,
            record=None,
            nominated="",
            stand_in=text,
        )
