"""A pod's size, role and rank, from what its controller already provides."""

from collections.abc import Callable
from typing import NamedTuple

from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Key, Named, Terms, Workload, WorkloadRole
from scheduler.model.pod import Owner, Pod
from scheduler.model.text import whole_number

Lookup = Callable[[Key], Named | None]

LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
KUBEFLOW, RAY = "training.kubeflow.org/", "ray.io/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
CONTROLLER_PREFIXES = (LWS, JOBSET, KUBEFLOW, RAY, COMPLETION_INDEX, JOBSET_EXCLUSIVE)
LEADING_ROLES = frozenset({"leader", "master", "launcher", "head"})


class Late(NamedTuple):
    """Pods that are created only once the rest of the gang is placed."""

    ranks: range
    template: Pod


class Position(NamedTuple):
    name: str = ""
    """What the gang is called, if nothing else names it."""
    suffix: str = ""
    """Tells apart the gangs of one controller."""
    automatic: bool = False
    """Its pods are a gang without asking."""
    workload: Workload | None = None
    missing: str = ""
    """The controller object that has not been seen."""
    lineage: Owner | None = None
    """Tells a new job from an old one of the same name."""
    terms: Terms = Terms()
    role: str = ""
    rank: int | None = None
    late: tuple[Late, ...] = ()
    outsider: bool = False


def position(pod: Pod, lookup: Lookup) -> Position:
    for read in (_leader_worker_set, _job_set, _kubeflow, _ray_cluster):
        if found := read(pod, lookup):
            return found
    return _built_in(pod, lookup)


def _workload(pod: Pod, lookup: Lookup, kind: str, name: str, uid: str = "") -> Workload | None:
    found = lookup((kind, pod.namespace, name))
    return found if isinstance(found, Workload) and (not uid or not found.uid or found.uid == uid) else None


def _index(pod: Pod, key: str) -> int | None:
    text = pod.labels.get(key) or pod.annotations.get(key)
    return whole_number(key, text, 0, 1_000_000) if text else None


def _role(workload: Workload | None, name: str) -> WorkloadRole | None:
    return next((role for role in workload.roles if role.name == name), None) if workload else None


def _within(kind: str, name: str, workload: Workload | None, role_name: str, index: int | None) -> Position:
    """The part of a position that is the same for every controller."""
    role = _role(workload, role_name)
    if workload is None or role is None:
        return Position(name, missing=f"{kind} {name}", role=role_name, rank=index)
    roles = [other for other in workload.roles if other.stage == role.stage]
    minimums = {other.name: other.count if other.minimum is None else other.minimum for other in roles}
    elastic = workload.terms.minimum is None and any(other.minimum is not None for other in roles)
    index = 0 if index is None and role.count == 1 else index
    return Position(
        name,
        suffix=f"-stage-{role.stage}" if role.stage else "",
        workload=workload,
        terms=workload.terms.over(Terms(sum(minimums.values()) or 1, tuple(minimums.items()) if elastic else ())),
        role=role_name,
        rank=None if index is None else role.first_rank + index,
        late=tuple(
            Late(range(other.first_rank + other.late_from, other.first_rank + other.count), other.template)
            for other in roles
            if other.late_from is not None and other.late_from < other.count <= MAX_GANG_SIZE
        ),
    )


def _leader_worker_set(pod: Pod, lookup: Lookup) -> Position | None:
    name, size = pod.labels.get(LWS + "name"), pod.annotations.get(LWS + "size")
    if not name:
        return None
    workload = _workload(pod, lookup, "LeaderWorkerSet", name)
    workers, index = _role(workload, "worker"), _index(pod, LWS + "worker-index")
    count = whole_number(LWS + "size", size) if size else workers.count + 1 if workers else None
    required = pod.annotations.get(LWS + "exclusive-topology", "")
    segment_level = pod.annotations.get(LWS + "subgroup-exclusive-topology", "")
    # Without the object there is no telling, and holding room for workers that come at once does no harm.
    staged = count and (workers is None or workers.late_from is not None or required)
    parts = (pod.labels.get(LWS + "group-index", "0"), pod.labels.get(LWS + "template-revision-hash", ""))
    return Position(
        name,
        suffix="".join(f"-{part}" for part in parts if part),
        automatic=True,
        workload=workload,
        missing="" if count else f"LeaderWorkerSet {name}",
        terms=Terms(count, (), required, _index(pod, LWS + "subgroup-size") if segment_level else None, segment_level),
        role="worker" if index else "leader",
        rank=index,
        late=(Late(range(1, count or 1), workers.template if workers else pod),) if staged and not index else (),
    )


def _job_set(pod: Pod, lookup: Lookup) -> Position | None:
    name = pod.labels.get(JOBSET + "jobset-name")
    if not name:
        return None
    uid = pod.labels.get(JOBSET + "jobset-uid", "")
    workload = _workload(pod, lookup, "JobSet", name, uid)
    role_name = pod.labels.get(JOBSET + "replicatedjob-name", "")
    role, index = _role(workload, role_name), _index(pod, COMPLETION_INDEX)
    if role and index is not None:
        index += (_index(pod, JOBSET + "job-index") or 0) * role.pods_per_replica
    found = _within("JobSet", name, workload, role_name, index)
    if role and role.count <= MAX_GANG_SIZE and (level := pod.annotations.get(JOBSET_EXCLUSIVE)):
        # JobSet creates the rest of each Job only once its first pod has a node.
        width, end = role.pods_per_replica, role.first_rank + role.count
        followers = [Late(range(role.first_rank + at, end, width), role.template) for at in range(1, width)]
        terms = found.terms.over(Terms(segment_size=width, segment_level=level))
        found = found._replace(terms=terms, late=(*found.late, *followers))
    run = f"{uid or (workload.uid if workload else '')}/{pod.labels.get(JOBSET + 'restart-attempt', '')}"
    return found._replace(automatic=True, lineage=Owner("JobSet", name, run))


def _kubeflow(pod: Pod, lookup: Lookup) -> Position | None:
    name, operator = pod.labels.get(KUBEFLOW + "job-name"), pod.labels.get(KUBEFLOW + "operator-name", "")
    owner = pod.owner if pod.owner and pod.owner.kind in ("PyTorchJob", "MPIJob") else None
    role = (pod.labels.get(KUBEFLOW + "replica-type") or pod.labels.get(KUBEFLOW + "job-role", "")).lower()
    mpi = operator.startswith("mpi") or role == "launcher"
    kind = owner.kind if owner else "MPIJob" if mpi else "PyTorchJob" if operator.startswith("pytorch") else ""
    if not (name and kind):
        return None
    workload = _workload(pod, lookup, kind, name, owner.uid if owner else "")
    index = _index(pod, KUBEFLOW + "replica-index")
    if workload is None and index is not None and (kind, role) == ("PyTorchJob", "worker"):
        index += 1
    lineage = owner or (Owner(kind, name, workload.uid) if workload else None)
    return _within(kind, name, workload, role, index)._replace(automatic=True, lineage=lineage)


def _ray_cluster(pod: Pod, lookup: Lookup) -> Position | None:
    name, node_type = pod.labels.get(RAY + "cluster"), pod.labels.get(RAY + "node-type")
    if not name or node_type not in ("head", "worker"):
        return None
    workload = _workload(pod, lookup, "RayCluster", name, pod.owner.uid if pod.owner else "")
    role_name = "head" if node_type == "head" else pod.labels.get(RAY + "group", "")
    role, index = _role(workload, role_name), _index(pod, RAY + "worker-group-replica-index")
    if role and index is not None:
        index = index * role.pods_per_replica + (_index(pod, RAY + "replica-host-index") or 0)
    return _within("RayCluster", name, workload, role_name, index)._replace(automatic=True, lineage=pod.owner)


def _built_in(pod: Pod, lookup: Lookup) -> Position:
    index = _index(pod, COMPLETION_INDEX)
    index = _index(pod, "apps.kubernetes.io/pod-index") if index is None else index
    owner = pod.owner
    if owner is None or owner.kind not in ("Job", "StatefulSet", "ReplicaSet"):
        return Position(owner.name if owner else "", lineage=owner, rank=index)
    workload = _workload(pod, lookup, owner.kind, owner.name, owner.uid)
    submitter = (workload and workload.owner and workload.owner.kind == "RayJob") or (
        pod.labels.get(RAY + "originated-from-crd") == "RayJob"
    )
    return _within(owner.kind, owner.name, workload, "", index)._replace(lineage=owner, outsider=bool(submitter))
