"""Finds the controller to suspend for a pod, and makes the placeholders that keep a suspended job's place in line."""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.formats import SuspensionRecord
from scheduler.model.objects import PriorityClass, Workload
from scheduler.model.pod import Owner, Pod, shared
from scheduler.model.settings import Settings
from scheduler.model.suspension import KUEUE_KEYS, Job, Switch
from scheduler.workloads.controllers import CONTROLLERS, Lookup
from scheduler.workloads.controllers.job import failures_of_index
from scheduler.workloads.positions import workload_of

_DEEPEST = 4
"""Owner references are the user's to write, and may form a ring."""


def job_of(pod: Pod, lookup: Lookup, settings: Settings) -> Job | None:
    """Only the top-most owner will do: an operator puts its children's suspend fields back as it wants them."""
    owner, top, pods = pod.owner, None, 0
    switches: list[Switch] = []
    for _ in range(_DEEPEST):
        controller = CONTROLLERS.get(owner.kind) if owner else None
        if not (owner and controller and controller.watched):
            break
        top = workload_of(pod, lookup, owner.kind, owner.name, owner.uid) if controller.suspension else None
        if top is None or top.switch is None:
            return None
        owner, pods = top.owner, max(pods, top.pods)
        switches.append(top.switch)
    if top is None:
        return None
    switch = switches[-1]
    admitted_by_kueue = not (KUEUE_KEYS.isdisjoint(pod.labels) and KUEUE_KEYS.isdisjoint(pod.annotations))
    usable = settings.suspend_jobs and all(one.usable for one in switches)
    suspendable = usable and not (switch.finished or admitted_by_kueue)
    # A RayJob that can be resumed runs its entrypoint again, whereas losing its workers might fail it.
    starts_afresh = suspendable and switch.resumable and not switch.head_has_state
    keeps_head = switches[0].head_has_state and not starts_afresh
    return Job(
        top.kind,
        top.namespace,
        top.name,
        top.uid,
        suspendable=suspendable,
        suspended=switch.suspended,
        spare_failures=math.inf if keeps_head else _spare_failures(pod, switches[0]),
        in_line_since=_inherited_age(pod, switch, settings),
        time_limit=min((one.time_limit for one in switches if one.time_limit), default=None),
        ends_if_stopped=switches[0].ends_if_stopped,
        resumable=switch.resumable,
        keeps_head=keeps_head,
        finished=switch.finished,
        pods=pods,
        record=switch.record if switch.proven else None,
    )


def _spare_failures(pod: Pod, own: Switch) -> float | None:
    if own.retries_per_index is not None and failures_of_index(pod) >= own.retries_per_index:
        return 0
    return own.spare_failures


def _inherited_age(pod: Pod, switch: Switch, settings: Settings) -> float | None:
    """Any pod can name the job as its owner, so only those that come when its turn does have its age."""
    if not ((record := switch.record) and switch.proven):
        return None
    if not (pod.placeholder or (record.resumed and pod.created <= record.resumed + settings.timing.resumption)):
        return None
    return switch.created if record.in_line_since is None else record.in_line_since


def is_held(job: Workload) -> bool:
    return (job.labels | job.annotations).get(keys.HOLD, "").strip().lower() == "true"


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


def without_claims(record: SuspensionRecord, maker: Workload, lookup: Lookup, seen_at: float) -> SuspensionRecord:
    """What is left of a record that may be forged: it is as old as Berth's sight of it, and ranks as its pods will."""
    classes = (lookup(("PriorityClass", "", role.template.priority_class)) for role in maker.roles)
    priorities = [found.value if isinstance(found, PriorityClass) else 0 for found in classes]
    return replace(record, at=seen_at, priority=min([record.priority, *priorities]))


def placeholders(job: Workload, maker: Workload, record: SuspensionRecord) -> Iterator[Pod]:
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
            placeholder=text,
        )
