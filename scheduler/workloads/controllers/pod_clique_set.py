"""Grove's PodCliqueSet. In a cluster its PodGangs say all that is needed, so it is read from manifests alone."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Group, LabelLevels, Named, Workload, WorkloadRole, in_rank_order
from scheduler.model.pod import Pod
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.conventions import grove
from scheduler.workloads.positions import Lookup, Position
from topology.errors import InputError
from topology.schemes import NODE

BINDING_KIND = "ClusterTopologyBinding"


class Pack(wire.Wire, frozen=True):
    required: str = ""


class Constraint(wire.Wire, frozen=True):
    topology_name: str = ""
    pack: Pack = Pack()
    pack_domain: str = ""


class CliqueSpec(wire.Wire, frozen=True):
    pod_spec: wire.PodSpec = wire.PodSpec()
    replicas: wire.Int32 = 1
    min_available: wire.Int32 | None = None


class Clique(wire.Name, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    topology_constraint: Constraint = Constraint()
    spec: CliqueSpec = CliqueSpec()


class ScalingGroup(wire.Name, frozen=True):
    clique_names: tuple[str, ...] = ()
    replicas: wire.Int32 = 1
    min_available: wire.Int32 = 1
    topology_constraint: Constraint = Constraint()


class Template(wire.Wire, frozen=True):
    cliques: tuple[Clique, ...] = ()
    pod_clique_scaling_groups: tuple[ScalingGroup, ...] = ()
    topology_constraint: Constraint = Constraint()
    priority_class_name: str = ""


class Spec(wire.Wire, frozen=True):
    template: Template = Template()


class PodCliqueSet(wire.Object, frozen=True):
    spec: Spec = Spec()


class _Details(Struct, frozen=True):
    template: Template


def _read(source: Source, pod_clique_set: PodCliqueSet) -> Workload:
    template = pod_clique_set.spec.template

    def role(clique: Clique) -> WorkloadRole:
        spec = clique.spec.pod_spec
        spec = replace(spec, priority_class_name=spec.priority_class_name or template.priority_class_name)
        pod = source.pod(wire.Pod(wire.Meta(labels=clique.labels, annotations=clique.annotations), spec))
        return WorkloadRole(clique.name, clique.spec.replicas or 1, pod, minimum=clique.spec.min_available)

    return source.with_roles(map(role, template.cliques), details=_Details(template))


class _FirstReplica:
    """The PodGangs and pods that the operator makes for it."""

    def __init__(self, workload: Workload, template: Template, lookup: Lookup) -> None:
        self._workload, self._template, self._lookup = workload, template, lookup
        self._base = f"{workload.name}-0"
        self._cliques = {
            role.name: (role, clique) for role, clique in zip(workload.roles, template.cliques, strict=True)
        }
        self.roles: list[WorkloadRole] = []

    def _constraint(self, stated: Constraint) -> grove.Constraint:
        """A domain that no binding names is taken for one of Berth's levels."""
        domain = stated.pack.required or stated.pack_domain
        binding = self._lookup(
            (BINDING_KIND, "", stated.topology_name or self._template.topology_constraint.topology_name)
        )
        keys = {"host": NODE} | (binding.aliases if isinstance(binding, LabelLevels) else {})
        return grove.Constraint(grove.Pack(keys.get(domain, domain)))

    def _pod_groups(self, names: Sequence[str], prefix: str, gang: str) -> Iterator[grove.PodGroup]:
        for name in names:
            if name not in self._cliques:
                raise InputError(f"a scaling group names the clique {name[:80]}, which is not in cliques")
            role, clique = self._cliques[name]
            labels = {grove.POD_GANG: gang, grove.POD_CLIQUE: f"{prefix}-{name}"}
            labels |= {grove.BASE_POD_GANG: self._base} if gang != self._base else {}
            self.roles.append(WorkloadRole(f"{prefix}-{name}", role.count, labelled(role.template, labels)))
            least = role.count if role.minimum is None else role.minimum
            yield grove.PodGroup(f"{prefix}-{name}", least, self._constraint(clique.topology_constraint))

    def _group(self, name: str, spec: grove.Spec) -> Group:
        return Group(grove.KIND.stored_as, self._workload.namespace, name, grove.terms_of(spec))

    def pod_gangs(self) -> Iterator[Group]:
        scaling_groups = self._template.pod_clique_scaling_groups
        if sum(max(group.replicas, 0) * max(len(group.clique_names), 1) for group in scaling_groups) > MAX_GANG_SIZE:
            raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} pods")
        scaled = {name for group in scaling_groups for name in group.clique_names}
        in_base = list(self._pod_groups([name for name in self._cliques if name not in scaled], self._base, self._base))
        configs = []
        for group in scaling_groups:
            constraint, name = self._constraint(group.topology_constraint), f"{self._base}-{group.name}"
            for replica in range(group.replicas):
                gang = self._base if replica < group.min_available else f"{name}-{replica - group.min_available}"
                pod_groups = tuple(self._pod_groups(group.clique_names, f"{name}-{replica}", gang))
                if gang == self._base:
                    in_base += pod_groups
                    configs.append(grove.Config(f"{name}-{replica}", tuple(one.name for one in pod_groups), constraint))
                else:
                    yield self._group(gang, grove.Spec(pod_groups, constraint))
        whole = self._constraint(self._template.topology_constraint)
        yield self._group(self._base, grove.Spec(tuple(in_base), whole, tuple(configs)))


def _expand(workload: Workload, lookup: Lookup) -> Sequence[Named]:
    assert isinstance(workload.details, _Details)
    replica = _FirstReplica(workload, workload.details.template, lookup)
    groups = list(replica.pod_gangs())
    return replace(workload, roles=in_rank_order(replica.roles), details=None), *groups


def _locate(pod: Pod, _: Lookup) -> Position:
    """With no lineage, since a rollout replaces PodCliques by others of the same name while their gang runs on."""
    return Position(pod.labels[grove.POD_GANG])


POD_CLIQUE_SET = Controller(
    "PodCliqueSet",
    "grove.io",
    ("v1alpha1",),
    PodCliqueSet,
    _read,
    watched=False,
    marker=grove.POD_GANG,
    locate=_locate,
    expands=_expand,
    remark="this is for one replica of the PodCliqueSet; each is a gang of its own",
)
