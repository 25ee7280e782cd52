"""Decodes a pod, counting its requests as the kubelet does."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock
from typing import cast, get_args

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from scheduler.kube.common import interned, namespace_of, node_terms, owner_of, read_annotations, seconds
from scheduler.kube.exclusive import host_ports, with_inline_disks
from scheduler.kube.requests import card_requests, granted, pod_requests
from scheduler.kube.rules import decode_preferences, decode_rules
from scheduler.kube.storage import scratch_request
from scheduler.model import formats, hami, keys, wire
from scheduler.model.cards import Container
from scheduler.model.images import image_name
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.pod import Constraints, Phase, Pod, Shape, shared
from scheduler.model.resources import PODS, resources
from scheduler.model.rules import NodeMask
from scheduler.model.selectors import equalities, with_feature
from topology.errors import InputError

_PHASES = {phase: phase for phase in get_args(Phase)}
_REJECTIONS = (
    *("UnexpectedAdmissionError", "OutOf", "TopologyAffinityError", "SMTAlignmentError", "SysctlForbidden"),
    *("AppArmor", "NodeAffinity", "NodePorts", "PodOSNotSupported"),
)
_CREATING = frozenset({"ContainerCreating", "PodInitializing", "CreateContainerError", "RunContainerError"})
"""Not the reasons for a bad image or a missing Secret."""
_MOST_ANNOTATION_BYTES = (256 - 16) << 10
"""The API server allows 256 KiB, but does not check what a Binding adds. A pod past that can no longer be updated."""
_shapes: LRUCache[bytes, tuple[Shape, tuple[Container, ...]]] = LRUCache(8192)
_shapes_lock = Lock()
"""Manifests are decoded in the threads that answer queries."""


def decode_pod(pod: wire.Pod) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if not meta.name:
        raise InputError("the pod has no metadata.name")
    namespace, labels, annotations = namespace_of(meta), interned(meta.labels), read_annotations(meta)
    annotations.pop(keys.NUDGE, None)
    shape, containers = _shape(spec, status, hami.wishes_in(annotations))
    shape = with_inline_disks(shape, spec)
    allocated, assigned_to = annotations.pop(hami.ALLOCATED, None), annotations.pop(hami.NODE, "")
    binding, plan = annotations.pop(keys.BINDING, None), annotations.pop(keys.PLAN, None)
    stop_at = annotations.pop(keys.STOP_AT, None)
    allocation_failed = annotations.pop(hami.PHASE, "") == "failed" and status.phase != "Running"
    rejection = status.reason if status.phase == "Failed" and status.reason.startswith(_REJECTIONS) else ""
    if spec.affinity or spec.topology_spread_constraints:
        rules, preferences = decode_rules(spec, namespace, labels), decode_preferences(spec, namespace, labels)
        shape = shared(replace(shape, rules=rules | shape.rules, preferences=preferences))
    if spec.unknown_fields:
        shape = shared(replace(shape, unknown_fields=spec.unknown_fields))
    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduled, reported = conditions.get("PodScheduled"), conditions.get(keys.PLACED)
    generated = {claim.name: claim.resource_claim_name for claim in status.resource_claim_statuses}
    volumes, ready = spec.volumes or (), conditions.get("Ready")
    started = seconds(status.start_time or (scheduled.last_transition_time if scheduled and spec.node_name else None))
    is_up = status.phase == "Running" and (ready is None or ready.status == "True")
    return Pod(
        uid=meta.uid or f"{namespace}/{meta.name}",
        namespace=namespace,
        name=meta.name,
        shape=shape,
        labels=labels,
        record=_record(plan) if spec.node_name and plan else None,
        binding=formats.decode_if_sound(binding, formats.BindingRecord) if spec.node_name and binding else None,
        annotations_full=not spec.node_name and _annotation_bytes(meta) > _MOST_ANNOTATION_BYTES,
        ready=ready is not None and ready.status == "True",
        ready_since=(seconds(ready.last_transition_time if ready else None) or started or 0) if is_up else None,
        annotations=annotations,
        owner=owner_of(meta),
        scheduler=sys.intern(spec.scheduler_name),
        node=sys.intern(spec.node_name),
        phase=cast(Phase, _PHASES.get(status.phase, "Running")),
        terminating=bool(meta.deletion_timestamp),
        deletion_due=seconds(meta.deletion_timestamp),
        grace=meta.deletion_grace_period_seconds or spec.termination_grace_period_seconds,
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        priority=spec.priority,
        priority_class=sys.intern(spec.priority_class_name),
        preempts=spec.preemption_policy != "Never",
        restarts=spec.restart_policy == "Always",
        created=seconds(meta.creation_timestamp) or 0,
        started=started,
        checkpoint=_time(annotations[keys.LAST_CHECKPOINT]) if keys.LAST_CHECKPOINT in annotations else None,
        stop_at=_time(stop_at) if stop_at else None,
        time_limit=spec.active_deadline_seconds,
        group=_group(spec),
        device_claims=tuple(
            (claim.resource_claim_name or generated.get(claim.name) or "", claim.resource_claim_template_name or "")
            for claim in spec.resource_claims
        ),
        volume_claims=tuple(source.claim_name for volume in volumes if (source := volume.persistent_volume_claim)),
        scratch_volumes=tuple(
            (volume.name, scratch_request(volume.ephemeral)) for volume in volumes if volume.ephemeral is not None
        ),
        containers=containers,
        images=() if spec.node_name else _images(spec),
        assignment=None if allocated is None else hami.Assignment(sys.intern(assigned_to), hami.read_slices(allocated)),
        nominated="" if spec.node_name else status.nominated_node_name,
        refusal=(scheduled.message or "refused") if scheduled and scheduled.reason == "Unschedulable" else "",
        marked_unscheduled=bool(spec.node_name and scheduled and scheduled.status == "False"),
        reported=(reported.reason, reported.message) if reported else None,
        rejection=rejection,
        allocation_failed=allocation_failed,
        creating=bool(spec.node_name) and status.phase == "Pending" and _is_creating(status),
    )


def _images(spec: wire.PodSpec) -> tuple[str, ...]:
    return tuple(
        image_name(one.image) for one in (*(spec.containers or ()), *(spec.init_containers or ())) if one.image
    )


def _annotation_bytes(meta: wire.Meta) -> int:
    return sum(len(key) + len(text.encode(errors="replace")) for key, text in (meta.annotations or {}).items())


def _is_creating(status: wire.PodStatus) -> bool:
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    return all(one.state.waiting and one.state.waiting.reason in _CREATING for one in containers)


def _record(text: str) -> formats.PlanRecord | None:
    """Users can edit the annotation. A pod whose record is broken counts as bound by another scheduler."""
    record = formats.decode_if_sound(text, formats.PlanRecord)
    return record if record and 0 <= record.rank <= 1_000_000 and 0 < record.size <= MAX_GANG_SIZE else None


def _time(text: str) -> float | None:
    """One that is unreadable counts as none. For a checkpoint, that makes the job dearer to preempt, not cheaper."""
    with suppress(ValueError):
        return float(text) if text.replace(".", "", 1).isdigit() else seconds(text)
    return None


def _group(spec: wire.PodSpec) -> tuple[str, ...]:
    if spec.workload_ref:
        return spec.workload_ref.name, spec.workload_ref.pod_group, spec.workload_ref.pod_group_replica_key
    return (spec.scheduling_group.pod_group_name,) if spec.scheduling_group else ()


def _features_needed(spec: wire.PodSpec) -> Iterator[str]:
    """A kubelet that does not declare one of these fails the pod."""
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    if any(rule.action == "RestartAllContainers" for one in containers for rule in one.restart_policy_rules or ()):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for one in containers for mount in one.volume_mounts or ()):
        yield "VolumeBindMountOptions"


def _shape(spec: wire.PodSpec, status: wire.PodStatus, wishes: hami.Wishes) -> tuple[Shape, tuple[Container, ...]]:
    resized = granted(spec, status)
    node_affinity = spec.affinity.node_affinity if spec.affinity else wire.NodeAffinity()
    sizes = spec.containers, spec.init_containers, spec.resources, spec.overhead, resized, spec.host_network
    key = msgspec.msgpack.encode((sizes, spec.host_users, spec.node_selector, node_affinity, spec.tolerations, wishes))
    with _shapes_lock:
        if found := _shapes.get(key):
            return found
    required = [(equalities(spec.node_selector),)] if spec.node_selector else []
    constraints = Constraints(
        (*required, node_terms(node_affinity.required)) if node_affinity.required else tuple(required),
        tuple(
            (wish.weight, (*wish.preference.match_expressions, *wish.preference.match_fields))
            for wish in node_affinity.preferred
        ),
        spec.tolerations or (),
        tuple(NodeMask(with_feature(name), f"without the feature {name}") for name in _features_needed(spec)),
    )
    requests = resources({**pod_requests(spec, resized), PODS: 1})
    unchecked = {f"the toleration operator {one.operator}" for one in spec.tolerations or () if not one.understood}
    shape = shared(Shape(requests, constraints, unchecked=tuple(sorted(unchecked))).using(host_ports(spec)))
    found = shape, card_requests(spec, wishes)
    with _shapes_lock:
        _shapes[key] = found
    return found
