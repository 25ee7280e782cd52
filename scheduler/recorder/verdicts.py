"""Reads what Kueue, Volcano and KAI say of a job: its queue, why it waits, and why it was stopped."""

import re

from scheduler.kube.common import namespace_of
from scheduler.model import wire
from scheduler.model.history import Stop
from scheduler.model.reasons import Cause
from scheduler.recorder.sightings import Reason, Verdict
from scheduler.recorder.stamps import Stamps, as_message, as_name

NOT_ADMITTED = "not-admitted"
_PREEMPTOR = re.compile(r"JobUID: ([0-9a-f-]{36})")
_KUEUE_STOPS = {"Preempted": "preempted", "PodsReadyTimeout": "withdrawn", "NodeFailures": "node-lost"}


class _PodSet(wire.Wire, frozen=True):
    count: wire.Int32 = 1
    min_count: wire.Int32 | None = None


class _Spec(wire.Wire, frozen=True):
    queue_name: str = ""
    priority: wire.Int32 | None = None
    active: bool = True
    pod_sets: tuple[_PodSet, ...] = ()
    queue: str = ""
    min_member: wire.Int32 = 0
    cluster_queue: str = ""


class _Admission(wire.Wire, frozen=True):
    cluster_queue: str = ""


class _Status(wire.Wire, frozen=True):
    admission: _Admission | None = None
    phase: str = ""


class Queued(wire.Object, frozen=True):
    """A Workload or a LocalQueue of Kueue, or a PodGroup. Each has some of these fields."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


def _subjects(meta: wire.Meta) -> list[str]:
    """A group of plain pods is named after its gang, and has every member for an owner."""
    return [*(owner.uid for owner in (meta.owner_references or ())[:1]), meta.name]


def read_kueue_workload(value: Queued, stamps: Stamps, changed: float) -> Verdict:
    spec, admission = value.spec, value.status.admission
    refused = stamps.condition("QuotaReserved", "False") or stamps.condition("Admitted", "False")
    if admitted := stamps.condition("Admitted"):
        reason = Reason(admitted.at or changed)
    elif not spec.active:
        reason = Reason(changed, Cause.ON_HOLD.value, "its Workload is not active")
    else:
        why = as_message(refused.message) if refused else "Kueue has not admitted it"
        reason = Reason((refused and refused.at) or changed, NOT_ADMITTED, why)
    stop = None
    if (evicted := stamps.condition("Evicted")) and evicted.at:
        preemptor = _PREEMPTOR.search(evicted.message)
        kind, why = _KUEUE_STOPS.get(evicted.reason, "evicted"), as_message(evicted.message)
        stop = Stop(evicted.at, kind, "kueue", why, preemptor[1] if preemptor else "")
    return Verdict(
        namespace_of(value.metadata),
        _subjects(value.metadata),
        queue=admission.cluster_queue if admission else "",
        local_queue=spec.queue_name,
        priority=spec.priority,
        minimum=sum(one.min_count or one.count for one in spec.pod_sets),
        reason=reason,
        stop=stop,
    )


def read_pod_group(value: Queued, stamps: Stamps, changed: float) -> Verdict:
    """Volcano's controller makes no pods until its scheduler has admitted the group."""
    reason, refused = Reason(changed), stamps.condition("Unschedulable")
    if value.status.phase == "Pending":
        reason = Reason(changed, NOT_ADMITTED, as_message(refused.message) if refused else "its PodGroup is pending")
    meta, spec = value.metadata, value.spec
    return Verdict(namespace_of(meta), _subjects(meta), as_name(spec.queue), minimum=spec.min_member, reason=reason)
