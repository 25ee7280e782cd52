"""RayCluster. The head and every worker group are one gang, which is elastic when Ray autoscales."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import SubgroupRule, Terms, Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.selectors import equalities
from scheduler.model.suspension import Switch
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.controllers.suspension import Suspension, every_pod
from scheduler.workloads.positions import Lookup, Position, in_role, index_of, role_of, workload_of

_RAY = "ray.io/"
_CLUSTER, _NODE_TYPE, _GROUP = _RAY + "cluster", _RAY + "node-type", _RAY + "group"
_REPLICA_INDEX, _HOST_INDEX = _RAY + "worker-group-replica-index", _RAY + "replica-host-index"
_AUTOSCALER_RESOURCES = wire.Requirements({"cpu": "500m", "memory": "512Mi"})


class HeadGroup(wire.Wire, frozen=True):
    template: wire.Pod = wire.Pod()


class WorkerGroup(HeadGroup, frozen=True):
    group_name: str = ""
    replicas: wire.Int32 | None = None
    min_replicas: wire.Int32 | None = None
    max_replicas: wire.Int32 | None = None
    num_of_hosts: wire.Int32 = 1
    suspend: bool | None = None


class AutoscalerOptions(wire.Wire, frozen=True):
    resources: wire.Requirements | None = None


class ClusterSpec(wire.Wire, frozen=True):
    head_group_spec: HeadGroup = HeadGroup()
    worker_group_specs: tuple[WorkerGroup, ...] | None = None
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    suspend: bool | None = None


class RayCluster(wire.Object, frozen=True):
    spec: ClusterSpec = ClusterSpec()


def _replicas(group: WorkerGroup) -> int:
    """What KubeRay creates: replicas within its bounds, and none while the group is suspended."""
    if group.suspend:
        return 0
    replicas, least = group.replicas or 0, group.min_replicas or 0
    if replicas < least:
        return least
    return replicas if group.max_replicas is None else min(replicas, group.max_replicas)


def _roles(source: Source, spec: ClusterSpec, sidecars: Sequence[wire.Container]) -> Iterator[WorkloadRole]:
    head, autoscales = spec.head_group_spec.template, spec.enable_in_tree_autoscaling
    containers = [*(head.spec.containers or ()), *sidecars]
    if autoscales:
        containers.append(wire.Container("autoscaler", spec.autoscaler_options.resources or _AUTOSCALER_RESOURCES))
    head, named = replace(head, spec=replace(head.spec, containers=tuple(containers))), {_CLUSTER: source.workload.name}
    yield WorkloadRole("head", 1, source.pod(head, named | {_NODE_TYPE: "head"}))
    for group in spec.worker_group_specs or ():
        replicas, hosts = _replicas(group), max(group.num_of_hosts, 1)
        minimum = min(group.min_replicas or 0, replicas) * hosts if autoscales else None
        template = source.pod(group.template, named | {_NODE_TYPE: "worker", _GROUP: group.group_name})
        yield WorkloadRole(group.group_name, replicas * hosts, template, pods_per_replica=hosts, minimum=minimum)


def read_cluster(source: Source, spec: ClusterSpec, sidecars: Sequence[wire.Container] = ()) -> Workload:
    """The sidecars are added to the head."""
    roles = list(_roles(source, spec, sidecars))
    # The autoscaler adds a replica of several hosts at a time, and part of one is of no use.
    whole_replicas = tuple(
        SubgroupRule(role.name, role.pods_per_replica, 0, equalities({_GROUP: role.name}), (_REPLICA_INDEX,))
        for role in roles
        if role.pods_per_replica > 1 and role.minimum is not None
    )
    return source.with_roles(roles, terms=Terms(rules=whole_replicas))


def _locate(pod: Pod, lookup: Lookup) -> Position | None:
    name, node_type = pod.labels[_CLUSTER], pod.labels.get(_NODE_TYPE)
    if node_type not in ("head", "worker"):
        return None
    # A suspended RayJob has no RayCluster, so its placeholders go by the RayJob itself.
    kind = "RayJob" if pod.placeholder and pod.owner and pod.owner.kind == "RayJob" else "RayCluster"
    workload = workload_of(pod, lookup, kind, name, pod.owner.uid if pod.owner else "")
    role_name = "head" if node_type == "head" else pod.labels.get(_GROUP, "")
    role, index = role_of(workload, role_name), index_of(pod, _REPLICA_INDEX)
    if role and index is not None:
        index = index * role.pods_per_replica + (index_of(pod, _HOST_INDEX) or 0)
    return in_role("RayCluster", name, workload, role_name, index)._replace(automatic=True, lineage=pod.owner)


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    replica, host = divmod(index, role.pods_per_replica)
    return labelled(role.template, {_REPLICA_INDEX: str(replica), _HOST_INDEX: str(host)})


def _switch(cluster: RayCluster) -> Switch:
    """A RayService would put another cluster in its place."""
    served = any(owner.kind == "RayService" for owner in cluster.metadata.owner_references or ())
    return Switch(bool(cluster.spec.suspend), usable=not served, head_has_state=True)


cluster_pods = partial(every_pod, _make_pod)

RAY_CLUSTER = Controller(
    "RayCluster",
    "ray.io",
    ("v1",),
    RayCluster,
    lambda source, cluster: read_cluster(source, cluster.spec),
    marker=_CLUSTER,
    annotations=(_RAY,),
    locate=_locate,
    make_pod=_make_pod,
    suspension=Suspension(_switch, cluster_pods),
)
