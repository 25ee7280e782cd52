"""KAI Scheduler: its PodGroup with nested subgroups, and the annotations from which its pod-grouper would make one."""

from collections.abc import Iterator, Mapping

from scheduler.model import wire
from scheduler.model.limits import MAX_NESTING
from scheduler.model.objects import Terms
from scheduler.model.segments import Together
from scheduler.model.settings import Settings
from scheduler.workloads.conventions.base import (
    PRIORITY_CLASS_UNUSED,
    Convention,
    GroupKind,
    Metadata,
    Reference,
    not_honoured,
    notes_on,
    parse_count,
)
from scheduler.workloads.positions import role_of
from topology.errors import InputError
from topology.schemes import scoped

_KAI = "kai.scheduler/"


class TopologyConstraint(wire.Wire, frozen=True):
    topology: str = ""
    required_topology_level: str = ""


class SubGroup(wire.Name, frozen=True):
    parent: str | None = None
    min_member: wire.Int32 | None = None
    topology_constraint: TopologyConstraint = TopologyConstraint()


class Spec(wire.Wire, frozen=True):
    min_member: wire.Int32 | None = None
    queue: str = ""
    topology_constraint: TopologyConstraint = TopologyConstraint()
    sub_groups: tuple[SubGroup, ...] = ()
    priority_class_name: str = ""
    preemptibility: str = ""
    preemption_delay: str = ""
    staleness_grace_period: str = ""
    min_sub_group: wire.Int32 | None = None


class PodGroup(wire.Object, frozen=True):
    spec: Spec = Spec()


_NOTES = {
    "priority_class_name": PRIORITY_CLASS_UNUSED,
    "preemptibility": "preemptibility is not honoured",
    "preemption_delay": "preemptionDelay is not honoured",
    "staleness_grace_period": "stalenessGracePeriod is not honoured",
    "min_sub_group": "minSubGroup is not honoured: every subgroup's minimum is required",
}


def _with_ancestors(subgroup: SubGroup, by_name: Mapping[str, SubGroup]) -> Iterator[SubGroup]:
    for _ in range(MAX_NESTING):
        yield subgroup
        if not subgroup.parent:
            return
        if subgroup.parent not in by_name:
            raise InputError(f"subgroup {subgroup.name} has the parent {subgroup.parent}, which is not in subGroups")
        subgroup = by_name[subgroup.parent]
    raise InputError(f"the parents of subgroup {subgroup.name} form a circle, or are over {MAX_NESTING} deep")


def _terms(group: PodGroup, _: Settings) -> Terms:
    spec, whole = group.spec, group.spec.topology_constraint
    by_name = {subgroup.name: subgroup for subgroup in spec.sub_groups}
    parents = {subgroup.parent for subgroup in spec.sub_groups}
    role_minimums = tuple((name, one.min_member or 0) for name, one in by_name.items() if name not in parents)
    in_roles = sum(count for _, count in role_minimums)
    return Terms(
        minimum=max(spec.min_member or 0, in_roles, 0) if spec.min_member is not None or role_minimums else 1,
        role_minimums=role_minimums,
        required=scoped(whole.topology, whole.required_topology_level),
        queue=spec.queue,
        notes=notes_on(spec, _NOTES),
        role_domains=tuple(
            (name, Together(scoped(above.topology_constraint.topology or whole.topology, level), above.name))
            for name, subgroup in by_name.items()
            for above in _with_ancestors(subgroup, by_name)
            if (level := above.topology_constraint.required_topology_level)
        ),
    )


_POD_GROUP = GroupKind("PodGroup", "scheduling.run.ai", ("v2alpha2",), PodGroup, _terms)


def _segment_terms(meta: Metadata) -> Terms:
    """KAI reads these from the workers' template, whichever pod it looks at, and lets the last segment be short."""
    position = meta.position
    workers = role_of(position.workload, "worker")

    def stated(key: str) -> str:
        return meta.inherited(_KAI + key) or (workers.template.annotations.get(_KAI + key, "") if workers else "")

    level = scoped(stated("topology"), stated("segment-topology-required-placement"))
    if not level:
        return Terms()
    size = position.subgroup_size or parse_count(_KAI + "segment-size", stated("segment-size"))
    segments = position.segments_of(size) if size and position.segments_of else ()
    return Terms(segment_size=size, segment_level=level, segments=segments)


def _read(meta: Metadata) -> Reference:
    name = meta.pod.annotations.get("pod-group-name", "")
    terms = Terms(
        minimum=parse_count(_KAI + "batch-min-member", meta.inherited(_KAI + "batch-min-member")),
        required=scoped(meta.inherited(_KAI + "topology"), meta.inherited(_KAI + "topology-required-placement")),
        queue=meta.inherited(_KAI + "queue"),
        notes=not_honoured(
            meta.inherited, "gpu-fraction", "gpu-memory", _KAI + "preemptibility", _KAI + "task-priority"
        ),
    )
    return Reference(
        name,
        terms.over(_segment_terms(meta)),
        _POD_GROUP.key(meta.pod, name),
        role=meta.get(_KAI + "subgroup-name"),
        asks=bool(terms.minimum or terms.required),
    )


KAI = Convention(40, (_KAI, "pod-group-name", "gpu-fraction", "gpu-memory"), _read, (_POD_GROUP,))
