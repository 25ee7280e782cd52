"""ReplicaSet. A Deployment rolls by growing a new one a few pods at a time, so no new one can wait for a quorum."""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.positions import Lookup, Position, StatedGang, in_role, workload_of


class Spec(wire.Wire, frozen=True):
    replicas: wire.Int32 = 1
    template: wire.Pod = wire.Pod()


class ReplicaSet(wire.Object, frozen=True):
    spec: Spec = Spec()


def read_replica_set(source: Source, replica_set: ReplicaSet) -> Workload:
    return source.with_roles([WorkloadRole("", replica_set.spec.replicas, source.pod(replica_set.spec.template))])


def _in_deployment(position: Position, stated: StatedGang) -> Position:
    replica_set = position.workload
    assert replica_set
    assert replica_set.owner
    if stated.name in (replica_set.name, f"podgroup-{replica_set.uid}"):
        # Named after this ReplicaSet, by Berth or by Volcano, the gang can have no pods but its own.
        return position.with_minimum(min(stated.minimum, position.terms.minimum or 1))
    # The new revision's pods join the running gang, unless they state another size.
    lineage = replace(replica_set.owner, uid=f"{replica_set.owner.uid}/{stated.minimum}")
    return position._replace(lineage=lineage).with_minimum(stated.minimum)


def _locate(pod: Pod, lookup: Lookup) -> Position:
    assert pod.owner
    workload = workload_of(pod, lookup, "ReplicaSet", pod.owner.name, pod.owner.uid)
    found = in_role("ReplicaSet", pod.owner.name, workload, "", None)
    return found._replace(rank=None, lineage=pod.owner, adapt=_in_deployment if workload and workload.owner else None)


REPLICA_SET = Controller("ReplicaSet", "apps", ("v1",), ReplicaSet, read_replica_set, locate=_locate)
