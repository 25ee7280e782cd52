"""The coscheduling plugin of scheduler-plugins, under its present API group and its former one."""

from scheduler.model import wire
from scheduler.model.objects import Terms
from scheduler.model.settings import Settings
from scheduler.workloads.conventions.base import (
    MIN_RESOURCES_UNUSED,
    Convention,
    GroupKind,
    Metadata,
    Reference,
    notes_on,
    parse_count,
)


class Spec(wire.Wire, frozen=True):
    min_member: wire.Int32 | None = None
    min_resources: wire.Quantities | None = None
    schedule_timeout_seconds: wire.Int32 | None = None


class PodGroup(wire.Object, frozen=True):
    spec: Spec = Spec()


_NOTES = {
    "min_resources": MIN_RESOURCES_UNUSED,
    "schedule_timeout_seconds": "scheduleTimeoutSeconds is not used: a waiting gang need not time out",
}


def _terms(group: PodGroup, _: Settings) -> Terms:
    spec = group.spec
    return Terms(1 if spec.min_member is None else max(spec.min_member, 0), notes=notes_on(spec, _NOTES))


_GROUP_BY_LABEL = {
    "scheduling.x-k8s.io/pod-group": GroupKind("PodGroup", "scheduling.x-k8s.io", ("v1alpha1",), PodGroup, _terms),
    "pod-group.scheduling.sigs.k8s.io": GroupKind(
        "PodGroup", "scheduling.sigs.k8s.io", ("v1alpha1",), PodGroup, _terms
    ),
}


def _read(meta: Metadata) -> Reference:
    for label, kind in _GROUP_BY_LABEL.items():
        if name := meta.get(label):
            return Reference(name, group=kind.key(meta.pod, name))
    for prefix in ("pod-group.scheduling.sigs.k8s.io/", "pod-group.scheduling.x-k8s.io/"):
        if name := meta.get(prefix + "name"):
            return Reference(name, Terms(parse_count(prefix + "min-available", meta.get(prefix + "min-available"))))
    return Reference()


SCHEDULER_PLUGINS = Convention(20, ("scheduling.x-k8s.io/", "pod-group."), _read, tuple(_GROUP_BY_LABEL.values()))
