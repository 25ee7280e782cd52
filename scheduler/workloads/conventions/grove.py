"""Grove's PodGang. One that a scaling group adds is a subgroup of its base, so that it joins that one's domain."""

from collections import Counter

from scheduler.model import wire
from scheduler.model.groups import Kind, Subgroup, fewest_members, role_named, with_ancestors
from scheduler.model.objects import Group, Terms
from scheduler.workloads.conventions.base import Convention, GroupKind, Metadata, Reference

POD_GANG, BASE_POD_GANG, POD_CLIQUE = "grove.io/podgang", "grove.io/base-podgang", "grove.io/podclique"


class Pack(wire.Wire, frozen=True):
    required: str | None = None


class Constraint(wire.Wire, frozen=True):
    pack_constraint: Pack = Pack()

    @property
    def level(self) -> str:
        return self.pack_constraint.required or ""


class PodGroup(wire.Name, frozen=True):
    min_replicas: wire.Int32 = 0
    topology_constraint: Constraint = Constraint()


class Config(wire.Name, frozen=True):
    pod_group_names: tuple[str, ...] = ()
    topology_constraint: Constraint = Constraint()


class Spec(wire.Wire, frozen=True):
    podgroups: tuple[PodGroup, ...] | None = None
    topology_constraint: Constraint = Constraint()
    topology_constraint_group_configs: tuple[Config, ...] = ()


class PodGang(wire.Object, frozen=True):
    spec: Spec = Spec()


def terms_of(spec: Spec) -> Terms:
    configs = spec.topology_constraint_group_configs
    parents = {name: f"group {config.name}" for config in configs for name in config.pod_group_names}
    cliques = [
        Subgroup(
            role_named(one.name), max(one.min_replicas, 0), 0, one.topology_constraint.level, parents.get(one.name, "")
        )
        for one in spec.podgroups or ()
    ]
    children = Counter(clique.parent for clique in cliques)
    above = (
        Subgroup(name := f"group {config.name}", 0, children[name], config.topology_constraint.level)
        for config in configs
    )
    subgroups = *cliques, *above
    return Terms(fewest_members(subgroups), subgroups, spec.topology_constraint.level, replaces_surplus=True)


KIND = GroupKind("PodGang", "scheduler.grove.io", ("v1alpha1",), PodGang, lambda gang, _: terms_of(gang.spec))


def _in_scaled_gang(meta: Metadata, name: str, role: str) -> tuple[Subgroup, ...]:
    """Until its PodGang has been seen, the pod is in a subgroup that cannot be whole."""
    scaled = meta.lookup((KIND.stored_as, meta.pod.namespace, name))
    terms = scaled.terms if isinstance(scaled, Group) else Terms()
    whole = Subgroup(f"PodGang {name}", 0, max(len(terms.needed), 1), terms.required, kind=Kind.REPLICA)
    by_name = {one.name: one._replace(parent=one.parent or whole.name) for one in terms.subgroups} | {whole.name: whole}
    return tuple(with_ancestors(role_named(role), by_name)) or (whole,)


def _read(meta: Metadata) -> Reference:
    labels = meta.pod.labels
    name, role = labels.get(POD_GANG, ""), labels.get(POD_CLIQUE, "")
    if not name:
        return Reference()
    base = labels.get(BASE_POD_GANG) or name
    subgroups = _in_scaled_gang(meta, name, role) if base != name else ()
    return Reference(base, group=KIND.key(meta.pod, base), role=role, subgroups=subgroups, replaces_others=True)


GROVE = Convention(20, (POD_GANG,), _read, (KIND,))
