"""KAI Scheduler: its PodGroup with nested subgroups, and the annotations from which its pod-grouper would make one."""

from collections import Counter

from scheduler.model import wire
from scheduler.model.groups import Segments, Subgroup, fewest_members, role_named
from scheduler.model.objects import Terms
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
from topology.schemes import scoped

_KAI = "kai.scheduler/"


class TopologyConstraint(wire.Wire, frozen=True):
    topology: str = ""
    required_topology_level: str = ""


class SubGroup(wire.Name, frozen=True):
    parent: str | None = None
    min_sub_group: wire.Int32 | None = None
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
}


def _tree(spec: Spec) -> tuple[Subgroup, ...]:
    """A subgroup needs all those below it, unless it says how many."""
    children = Counter(subgroup.parent or "" for subgroup in spec.sub_groups)
    root = Subgroup("the PodGroup", least=max(spec.min_sub_group, 0)) if spec.min_sub_group is not None else None

    def read(subgroup: SubGroup) -> Subgroup:
        constraint, below = subgroup.topology_constraint, children[subgroup.name]
        return Subgroup(
            role_named(subgroup.name),
            0 if below else max(subgroup.min_member or 0, 0),
            below if subgroup.min_sub_group is None else max(subgroup.min_sub_group, 0),
            scoped(constraint.topology or spec.topology_constraint.topology, constraint.required_topology_level),
            role_named(subgroup.parent) if subgroup.parent else root.name if root else "",
        )

    return *map(read, spec.sub_groups), *filter(None, [root if spec.sub_groups else None])


def _terms(group: PodGroup, _: Settings) -> Terms:
    spec, whole = group.spec, group.spec.topology_constraint
    subgroups = _tree(spec)
    return Terms(
        minimum=max(spec.min_member or 0, fewest_members(subgroups)) if spec.min_member is not None or subgroups else 1,
        subgroups=subgroups,
        required=scoped(whole.topology, whole.required_topology_level),
        queue=spec.queue,
        notes=notes_on(spec, _NOTES),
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
    return Terms(
        segments=position.segments_of(size, level) if size and position.segments_of else (Segments(size or 0, level),)
    )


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
