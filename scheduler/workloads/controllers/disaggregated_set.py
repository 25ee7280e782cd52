"""DisaggregatedSet. slices.py has how its LeaderWorkerSets make a gang."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Terms, Workload, WorkloadRole
from scheduler.model.pod import Owner
from scheduler.workloads import slices
from scheduler.workloads.controllers import leader_worker_set
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.positions import Lookup

_NEW_REVISION = "new"


class Role(leader_worker_set.LeaderWorkerSet, frozen=True):
    name: str = ""


class PlacementPolicy(wire.Wire, frozen=True):
    type: str = "None"
    topology: str = ""


class Spec(wire.Wire, frozen=True):
    roles: tuple[Role, ...] = ()
    placement_policy: PlacementPolicy = PlacementPolicy()


class DisaggregatedSet(wire.Object, frozen=True):
    spec: Spec = Spec()


class _FirstSlice(Struct, frozen=True):
    workloads: tuple[Workload, ...]


def _labelled(template: wire.Pod, labels: dict[str, str]) -> wire.Pod:
    return replace(template, metadata=replace(template.metadata, labels=(template.metadata.labels or {}) | labels))


def _child(source: Source, role: Role) -> Workload:
    own, group = source.workload, role.spec.leader_worker_template
    labels = {slices.NAME: own.name, slices.SLICE: "0", slices.REVISION: _NEW_REVISION, slices.ROLE: role.name}
    leader = group.leader_template and _labelled(group.leader_template, labels)
    group = replace(group, leader_template=leader, worker_template=_labelled(group.worker_template, labels))
    name, owner = f"{own.name}-0-{_NEW_REVISION}-{role.name}", Owner(own.kind, own.name, own.uid)
    bare = Workload("LeaderWorkerSet", own.namespace, name, "", (), owner)
    return leader_worker_set.read_leader_worker_set(
        source._replace(workload=bare).for_child(role.metadata),
        replace(role, spec=replace(role.spec, leader_worker_template=group)),
    )


def _read(source: Source, disaggregated_set: DisaggregatedSet) -> Workload:
    spec = disaggregated_set.spec
    children = tuple(_child(source, role) for role in spec.roles)
    roles = (
        WorkloadRole(role.name, child.pods * child.replicas, child.roles[-1].template)
        for role, child in zip(spec.roles, children, strict=True)
    )
    required = spec.placement_policy.topology if spec.placement_policy.type not in ("", "None") else ""
    return source.with_roles(roles, terms=Terms(required=required), details=_FirstSlice(children))


def _expand(workload: Workload, _: Lookup) -> Sequence[Workload]:
    assert isinstance(workload.details, _FirstSlice)
    return workload.details.workloads


DISAGGREGATED_SET = Controller(
    slices.KIND,
    "disaggregatedset.x-k8s.io",
    ("v1",),
    DisaggregatedSet,
    _read,
    expands=_expand,
    remark="this is for one slice of the DisaggregatedSet, and does not keep it apart from other slices",
)
