"""Kubernetes' own gangs: a Workload with several pod groups in 1.35, and a PodGroup from 1.36 on."""

from scheduler.model import wire
from scheduler.model.objects import Terms
from scheduler.model.settings import Settings
from scheduler.workloads.conventions.base import (
    PRIORITY_CLASS_UNUSED,
    Convention,
    GroupKind,
    Metadata,
    Reference,
    notes_on,
)


class Gang(wire.Wire, frozen=True):
    min_count: wire.Int32 = 1


class Policy(wire.Wire, frozen=True):
    gang: Gang | None = None

    @property
    def terms(self) -> Terms:
        return Terms(max(self.gang.min_count, 0)) if self.gang else Terms(basic=True)


class TopologyKey(wire.Wire, frozen=True):
    key: str = ""


class Constraints(wire.Wire, frozen=True):
    topology: tuple[TopologyKey, ...] = ()

    @property
    def level(self) -> str:
        return next((one.key for one in self.topology), "")


class PodGroupSpec(wire.Wire, frozen=True):
    scheduling_policy: Policy | None = None
    scheduling_constraints: Constraints = Constraints()
    priority_class_name: str = ""
    resource_claims: tuple[wire.Name, ...] = ()
    parent_composite_pod_group_name: str = ""


class PodGroup(wire.Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()


class Part(wire.Name, frozen=True):
    policy: Policy = Policy()


class WorkloadSpec(wire.Wire, frozen=True):
    pod_groups: tuple[Part, ...] = ()


class Workload(wire.Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()


_NOTES = {
    "priority_class_name": PRIORITY_CLASS_UNUSED,
    "resource_claims": "the group's resourceClaims are not counted",
    "parent_composite_pod_group_name": "the composite parent is not honoured: this group starts by itself",
}


def _pod_group_terms(group: PodGroup, _: Settings) -> Terms:
    spec = group.spec
    policy = spec.scheduling_policy.terms if spec.scheduling_policy else Terms(1)
    return policy.over(Terms(required=spec.scheduling_constraints.level, notes=notes_on(spec, _NOTES)))


def _workload_terms(workload: Workload, _: Settings) -> dict[str, Terms]:
    return {part.name: part.policy.terms for part in workload.spec.pod_groups}


_POD_GROUP = GroupKind("PodGroup", "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2"), PodGroup, _pod_group_terms)
_WORKLOAD = GroupKind("Workload", "scheduling.k8s.io", ("v1alpha1",), Workload, _workload_terms)


def _read(meta: Metadata) -> Reference:
    match meta.pod.group:
        case (name,):
            return Reference(name, group=_POD_GROUP.key(meta.pod, name))
        case (workload, part, _):
            return Reference("-".join(filter(None, meta.pod.group)), group=_WORKLOAD.key(meta.pod, workload), part=part)
    return Reference()


KUBERNETES = Convention(10, (), _read, (_POD_GROUP, _WORKLOAD))
