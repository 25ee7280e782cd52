"""ReplicaSet. A Deployment rolls by growing a new one a few pods at a time, so no new one can wait for a quorum."""

from msgspec.structs import replace

from scheduler.model import keys, wire
from scheduler.model.objects import Sibling, Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.relations import SIBLINGS
from scheduler.model.selectors import equalities
from scheduler.model.serving import TEMPLATE_HASH, Rollout, pods_in
from scheduler.model.text import whole_number
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.positions import Lookup, Position, StatedGang, in_role, workload_of
from scheduler.workloads.services import in_gang_of_label, latest_of_each_role

_DEPLOYMENT = "deployment.kubernetes.io/"
_REVISION, _WANTED = _DEPLOYMENT + "revision", _DEPLOYMENT + "desired-replicas"


class Spec(wire.Wire, frozen=True):
    replicas: wire.Int32 = 1
    template: wire.Pod = wire.Pod()


class ReplicaSet(wire.Object, frozen=True):
    spec: Spec = Spec()


def read_replica_set(source: Source, replica_set: ReplicaSet) -> Workload:
    workload = source.with_roles([WorkloadRole("", replica_set.spec.replicas, source.pod(replica_set.spec.template))])
    notes, owner = workload.annotations, workload.owner
    wanted = whole_number(_WANTED, notes[_WANTED], 0, 2**31) if notes.get(_WANTED) else workload.pods
    sibling = Sibling("ReplicaSet", workload.name, _role(workload), notes.get(_REVISION, ""), workload.pods, wanted)
    revisions = ((f"Deployment {owner.name}", sibling),) if owner else ()
    return replace(workload, sibling_in=(*revisions, *in_gang_of_label(workload, sibling)))


def _role(replica_set: Workload) -> str:
    return replica_set.owner.name if replica_set.owner else replica_set.name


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


def revisions_of(replica_set: Workload, lookup: Lookup) -> frozenset[Sibling]:
    """All the ReplicaSets of its Deployment."""
    owner = replica_set.owner
    return SIBLINGS.read(lookup, f"Deployment {owner.name}", replica_set.namespace) if owner else frozenset()


def _rollout(pod: Pod, replica_set: Workload, lookup: Lookup) -> Rollout | None:
    revisions = revisions_of(replica_set, lookup)
    for latest in latest_of_each_role(revisions):
        if latest.name == replica_set.name and any(one.replicas for one in revisions - {latest}):
            shared = [keys.GANG] if keys.GANG in pod.labels else pod.labels.keys() - {TEMPLATE_HASH}
            return Rollout(pods_in(pod.namespace, equalities({key: pod.labels[key] for key in shared})), latest.wanted)
    return None


def _locate(pod: Pod, lookup: Lookup) -> Position:
    assert pod.owner
    workload = workload_of(pod, lookup, "ReplicaSet", pod.owner.name, pod.owner.uid)
    found = in_role("ReplicaSet", pod.owner.name, workload, "", None)
    if pod.pending:
        alike = {TEMPLATE_HASH: pod.labels[TEMPLATE_HASH]} if TEMPLATE_HASH in pod.labels else pod.labels
        found = found._replace(
            siblings=equalities(alike), rollout=_rollout(pod, workload, lookup) if workload else None
        )
    return found._replace(
        rank=None,
        lineage=pod.owner,
        sibling_role=_role(workload) if workload else "",
        adapt=_in_deployment if workload and workload.owner else None,
    )


REPLICA_SET = Controller(
    "ReplicaSet", "apps", ("v1",), ReplicaSet, read_replica_set, annotations=(_DEPLOYMENT,), locate=_locate
)
