"""Kubernetes' own gangs: a Workload with several pod groups in 1.35, a PodGroup from 1.36 on, and trees of those."""

from collections.abc import Iterator

from scheduler.model import wire
from scheduler.model.groups import Subgroup, fewest_members, role_named
from scheduler.model.limits import MAX_NESTING
from scheduler.model.objects import Group, Key, Terms
from scheduler.model.relations import CHILDREN
from scheduler.model.settings import Settings
from scheduler.workloads.conventions.base import (
    PRIORITY_CLASS_UNUSED,
    Convention,
    GroupKind,
    Metadata,
    Reference,
    notes_on,
)
from scheduler.workloads.positions import Lookup
from topology.errors import InputError


class Gang(wire.Wire, frozen=True):
    min_count: wire.Int32 = 1
    min_group_count: wire.Int32 | None = None
    """A composite group's, whose minimum is of groups."""


class Policy(wire.Wire, frozen=True):
    gang: Gang | None = None

    @property
    def terms(self) -> Terms:
        if self.gang is None:
            return Terms(basic=True)
        return Terms(max(self.gang.min_count if self.gang.min_group_count is None else self.gang.min_group_count, 0))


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
}


def _pod_group_terms(group: PodGroup, _: Settings) -> Terms:
    spec = group.spec
    policy = spec.scheduling_policy.terms if spec.scheduling_policy else Terms(1)
    return policy.over(Terms(required=spec.scheduling_constraints.level, notes=notes_on(spec, _NOTES)))


def _workload_terms(workload: Workload, _: Settings) -> dict[str, Terms]:
    return {part.name: part.policy.terms for part in workload.spec.pod_groups}


def _parent(group: PodGroup) -> str:
    return group.spec.parent_composite_pod_group_name


_API, _VERSIONS = "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2")
_POD_GROUP = GroupKind("PodGroup", _API, _VERSIONS, PodGroup, _pod_group_terms, parent=_parent)
_COMPOSITE = GroupKind("CompositePodGroup", _API, ("v1alpha3",), PodGroup, _pod_group_terms, parent=_parent)
_WORKLOAD = GroupKind("Workload", _API, ("v1alpha1",), Workload, _workload_terms)


def _subtree(key: Key, parent: str, lookup: Lookup) -> Iterator[Subgroup]:
    group = lookup(key)
    if not isinstance(group, Group):
        return
    minimum, level = group.terms.minimum or 0, group.terms.required
    if key[0] == _POD_GROUP.stored_as:
        yield Subgroup(role_named(group.name), minimum, 0, level, parent)
        return
    yield Subgroup(name := f"composite group {group.name}", 0, minimum, level if parent else "", parent)
    for child in sorted(CHILDREN.read(lookup, group.name, group.namespace)):
        yield from _subtree(child, name, lookup)


def _in_composite(meta: Metadata, group: Group) -> Reference | None:
    """The gang is the highest group above it that asks for a minimum or a level. None if there is no such group."""
    above, top = group, None
    for _ in range(MAX_NESTING):
        if not above.parent:
            break
        found = meta.lookup((_COMPOSITE.stored_as, group.namespace, above.parent))
        if not isinstance(found, Group):
            return Reference(group.name, missing=f"{_COMPOSITE.kind} {above.parent}")
        above, top = found, found if found.terms.minimum or found.terms.required else top
    else:
        raise InputError(f"the parents of PodGroup {group.name} form a circle, or are over {MAX_NESTING} deep")
    if top is None:
        return None
    tree = tuple(_subtree(top.key, "", meta.lookup))
    terms = Terms(max(fewest_members(tree), 1), tree, top.terms.required, notes=top.terms.notes + group.terms.notes)
    return Reference(top.name, terms, role=group.name)


def _read(meta: Metadata) -> Reference:
    match meta.pod.group:
        case (name,):
            key = _POD_GROUP.key(meta.pod, name)
            found = meta.lookup(key) if key else None
            in_tree = _in_composite(meta, found) if isinstance(found, Group) and found.parent else None
            return in_tree or Reference(name, group=key)
        case (workload, part, _):
            return Reference("-".join(filter(None, meta.pod.group)), group=_WORKLOAD.key(meta.pod, workload), part=part)
    return Reference()


KUBERNETES = Convention(10, (), _read, (_POD_GROUP, _COMPOSITE, _WORKLOAD))
