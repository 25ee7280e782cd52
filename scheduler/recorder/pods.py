"""Reads a pod's part in history."""

from scheduler.kube.common import namespace_of, owner_of, seconds
from scheduler.kube.kinds import PODS
from scheduler.kube.pods import decode_pod
from scheduler.model import formats, hami, keys, wire
from scheduler.model.actions import UNSCHEDULABLE
from scheduler.model.history import Stop
from scheduler.model.node import product_of
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause
from scheduler.model.resources import Resources, device_of
from scheduler.model.retry import LONGEST_WRITE
from scheduler.model.settings import Settings
from scheduler.model.tenancy import stated_queue
from scheduler.recorder.sightings import DELETED, ControllerSighting, End, PodSighting, Reason, Seen, key_of
from scheduler.recorder.stamps import Stamps, as_message, as_name, user_in
from scheduler.workloads.controllers.job import COMPLETION_INDEX
from scheduler.workloads.declarations import Declaration, declare
from scheduler.workloads.holders import holder_of

BERTH = "berth"
_LEADS_A_GROUP = "leaderworkerset.sigs.k8s.io/name"
_CAUSES = {cause.condition: cause.value for cause in Cause}
_STOPS = {
    "Preempted": "preempted",
    "Moved": "moved",
    "TakenBack": "taken-back",
    "Booked": "booked",
    "RolledBack": "rolled-back",
    "TimeLimit": "time-limit",
    "Idle": "idle",
    "Drained": "drained",
    "NodeLeaving": "evacuated",
}
"""By the reason of Berth's Event."""
_DISRUPTIONS = {
    "EvictionByEvictionAPI": ("evicted", "eviction-api"),
    "TerminationByKubelet": ("evicted", "kubelet"),
    "DeletionByTaintManager": ("node-lost", "node-controller"),
    "DeletionByPodGC": ("node-lost", "node-controller"),
}
"""By the reason of the condition DisruptionTarget. Any other is a scheduler's."""


def berths_stop(record: formats.StopRecord | formats.SuspensionRecord) -> Stop:
    kind = _STOPS.get(record.reason, "stopped")
    return Stop(record.at, kind, BERTH, as_message(record.why), as_name(record.room_for))


def requests_of(pod: Pod) -> Resources:
    """Of accelerators alone, since the rest differs needlessly from pod to pod."""
    requests = hami.as_shares(pod.shape.requests, pod.containers) if pod.containers else pod.shape.requests
    return tuple(entry for entry in requests if device_of((entry,)))


def declaration_of(pod: Pod, settings: Settings) -> Declaration:
    """As far as the pod alone says."""
    return declare(pod, lambda _: None, settings)


def read_pod(value: wire.Pod, stamps: Stamps, settings: Settings, now: float, deleted: bool) -> Seen | None:
    meta, pod = value.metadata, decode_pod(value)
    common = pod.uid, PODS.name, namespace_of(meta), meta.name, pod.created or now, owner_of(meta)
    if not ((requests := requests_of(pod)) or pod.device_claims):
        if _LEADS_A_GROUP not in pod.labels:
            return None
        # A LeaderWorkerSet's workers belong to it through their leader, which may have no GPU.
        return Seen(key_of(PODS.resource, pod.namespace, pod.uid), ControllerSighting(*common), deleted)
    declared, changed, stopping = declaration_of(pod, settings), min(stamps.changed(now), now), _stopping(meta)
    scheduled = stamps.condition("PodScheduled")
    sighting = PodSighting(
        *common,
        user=user_in(meta),
        queue=as_name(pod.binding.queue if pod.binding else stated_queue(pod) or declared.terms.queue),
        scheduler=pod.scheduler,
        model=product_of(value.spec.node_selector or {}),
        reason=_reason(pod, stamps, changed) if pod.pending else None,
        stop=_stop(value, stamps, stopping),
        end=_end(pod, stamps, changed, stopping, now, deleted),
        requests=requests,
        claims=tuple(name for name, _ in pod.device_claims if name),
        gang=as_name(declared.name),
        # An Indexed Job has a subdomain so that its pods can find each other.
        needs_peers=bool(declared.name or (stamps.spec.subdomain and COMPLETION_INDEX in pod.annotations)),
        minimum=declared.terms.minimum or 0,
        priority=pod.priority,
        node=pod.node,
        bound=max((scheduled and scheduled.at) or pod.started or 0, pod.created or now) if pod.node else 0,
        stopping=stopping,
        holder=holder_of(pod) if pod.live else None,
    )
    return Seen(key_of(PODS.resource, pod.uid), sighting, deleted)


def _stopping(meta: wire.Meta) -> float | None:
    due = seconds(meta.deletion_timestamp)
    return due and due - (meta.deletion_grace_period_seconds or 0)


def _reason(pod: Pod, stamps: Stamps, changed: float) -> Reason | None:
    if pod.reported and pod.reported[0] in _CAUSES:
        return Reason(changed, _CAUSES[pod.reported[0]], as_message(pod.reported[1]))
    refused = stamps.condition("PodScheduled", "False")
    if refused and refused.reason == UNSCHEDULABLE and "berth: " not in refused.message:
        return Reason(refused.at or changed, "unschedulable", as_message(refused.message))
    return None


def _stop(value: wire.Pod, stamps: Stamps, stopping: float | None) -> Stop | None:
    record = formats.decode_if_sound((value.metadata.annotations or {}).get(keys.STOP), formats.StopRecord)
    # A record can outlast an eviction that was refused.
    if record and stopping and abs(stopping - record.at) < 4 * LONGEST_WRITE:
        return berths_stop(record)
    if (disrupted := stamps.condition("DisruptionTarget")) and disrupted.at:
        kind, by = _DISRUPTIONS.get(disrupted.reason, ("preempted", value.spec.scheduler_name))
        return Stop(disrupted.at, kind, by, as_message(disrupted.message))
    if value.status.reason == "DeadlineExceeded":
        return Stop(stamps.changed(0), "time-limit", "kubelet", "its activeDeadlineSeconds ran out")
    return None


def _end(pod: Pod, stamps: Stamps, changed: float, stopping: float | None, now: float, deleted: bool) -> End | None:
    if pod.finished:
        at = min(stamps.containers_finished or changed, now)
        return End(at, DELETED if stopping and stopping <= at else pod.phase.lower())
    return End(min(pod.deletion_due or now, now), DELETED) if deleted else None
