"""Answers for a manifest, by making the pods its controller would and reading them as the scheduler does."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from scheduler.gangs.cache import GangCache
from scheduler.gangs.cluster import resolve
from scheduler.gangs.demand import demands_of
from scheduler.gangs.reasons import Verdict, judge
from scheduler.model import keys
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import ClusterObject, Named, TrainingRuntime, Workload, WorkloadRole, in_rank_order
from scheduler.model.pod import Owner, Pod
from scheduler.model.resources import device_of, resources
from scheduler.model.selectors import Toleration
from scheduler.model.text import listed
from scheduler.placement.diagnosis import Cause, Reason
from scheduler.queries.facts import Facts
from scheduler.queries.models import PlacementAnswer
from scheduler.queries.placements import answer
from scheduler.workloads.controllers import COMPLETION_INDEX, JOBSET, JOBSET_EXCLUSIVE, KUBEFLOW, LWS, RAY, Lookup
from scheduler.workloads.conventions import VOLCANO_PARTITION, VOLCANO_TASK
from topology.errors import InputError

_RUNS_AS = {"RayJob": "RayCluster", "TrainJob": "JobSet", "Deployment": "ReplicaSet", "VolcanoJob": "JobSet"}
_ONE_REPLICA = "this is for one replica of the LeaderWorkerSet; each is a gang of its own"


def place_manifest(facts: Facts, values: Sequence[ClusterObject]) -> PlacementAnswer:
    snapshot = facts.snapshot
    known = snapshot.objects | {value.key: value for value in values if isinstance(value, Named)}
    notes: list[str] = []
    given = [value for value in values if isinstance(value, Workload)]
    given = [_on_runtime(one, known.get, notes) if one.kind == "TrainJob" else one for one in given]
    notes += [_ONE_REPLICA] * any(workload.kind == "LeaderWorkerSet" for workload in given)
    workloads = [replace(workload, kind=_RUNS_AS.get(workload.kind, workload.kind), uid="") for workload in given]
    if sum(role.count for workload in workloads for role in workload.roles) > MAX_GANG_SIZE:
        raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} pods")
    pods = [value for value in values if isinstance(value, Pod)] + [pod for one in workloads for pod in _pods(one)]
    if not pods:
        raise InputError(
            "the manifest has no pods; give a Job, JobSet, TrainJob, LeaderWorkerSet, PyTorchJob, MPIJob, RayCluster, "
            "RayJob, Volcano Job, StatefulSet, Deployment or Pods"
        )
    objects = known | {workload.key: workload for workload in workloads}
    fresh = [_as_admitted(pod) for pod in pods]
    resolved = [resolve(pod, objects.get, snapshot.settings) for pod in fresh]
    if not any(declared.name or declared.terms.error for _, declared in resolved):
        notes += [f"these pods are not a gang and would start one by one; add the label {keys.GANG}"] * (len(pods) > 1)
        whole = {keys.GANG_SIZE: str(len(pods))}
        fresh = [
            replace(pod, labels=pod.labels | {keys.GANG: "job"}, annotations=pod.annotations | whole, owner=None)
            for pod in fresh
        ]
        resolved = [resolve(pod, objects.get, snapshot.settings) for pod in fresh]

    cache = GangCache()
    for pod, declared in resolved:
        if declared.terms.error:
            raise InputError(declared.terms.error)
        cache.update(pod, declared)
    gang, *others = sorted(cache.gangs.values(), key=lambda gang: -sum(pod.size.gpu for pod in gang.members.values()))
    notes += [f"this is for {gang.name}, and not for {listed(other.name for other in others)}"] * bool(others)
    notes += gang.terms.notes
    demands = demands_of(gang)
    if isinstance(demands, Reason):
        if demands.cause is Cause.INVALID:
            raise InputError(demands.text)
        return answer(facts, Verdict(reason=demands), {}, notes)
    for demand in demands:
        verdict = judge(snapshot, demand, remedies="all" if demand is demands[-1] else "none")
        if verdict.reason is None:
            break
    notes += [f"it would start at its minimum of {demand.request.pods} pods"] * (
        demand is not demands[0] and not verdict.reason
    )
    return answer(facts, verdict, demand.request.shapes(), notes)


def _on_runtime(job: Workload, lookup: Lookup, notes: list[str]) -> Workload:
    """The JobSet that a TrainJob and its runtime make."""
    (trainer,), runtime = job.roles, job.runtime and lookup(job.runtime)
    if not isinstance(runtime, TrainingRuntime):
        absent = f"{job.runtime[0]} {job.runtime[2]} was not found" if job.runtime else "the TrainJob has no runtimeRef"
        if not trainer.template.shape.accelerated:
            raise InputError(f"{absent}, and resourcesPerNode asks for no GPUs; add the runtime to the manifest")
        notes.append(f"{absent}, so this goes by trainer.numNodes and resourcesPerNode alone")
        return replace(job, roles=(replace(trainer, count=trainer.count or 1),))
    nodes, roles = max((trainer.count or runtime.nodes) - runtime.launcher_is_node, 1), []
    for role in runtime.roles:
        shape = role.template.shape
        if role.name == trainer.name or (role.name == "launcher" and runtime.launcher_is_node):
            shape = replace(shape, requests=resources(dict(shape.requests + trainer.template.shape.requests)))
        role = replace(role, template=replace(role.template, shape=shape, namespace=job.namespace))
        roles.append(replace(role, count=nodes, pods_per_replica=nodes) if role.name == trainer.name else role)
    return replace(job, roles=in_rank_order(roles), annotations=runtime.annotations | job.annotations)


def _as_admitted(pod: Pod) -> Pod:
    """Unscheduled, and tolerating its accelerator's taint, as in a query."""
    shape, constraints = pod.shape, pod.shape.constraints
    if device := device_of(shape.requests):
        tolerations = (*constraints.tolerations, Toleration(device[0], "Exists", effect="NoSchedule"))
        shape = replace(shape, constraints=replace(constraints, tolerations=tolerations))
    return replace(pod, shape=shape, node="", phase="Pending", terminating=False, gates=(), record=None)


def _pods(workload: Workload) -> Iterator[Pod]:
    copied = {key: value for key, value in workload.annotations.items() if key.startswith((LWS, JOBSET_EXCLUSIVE))}
    for role in workload.roles:
        for index in range(role.count):
            name = "-".join(filter(None, (workload.name, role.name, str(index))))
            yield replace(
                role.template,
                uid=f"{workload.kind}/{name}",
                name=name,
                owner=Owner(workload.kind, workload.name, ""),
                labels=role.template.labels | _controller_labels(workload, role, index),
                annotations=role.template.annotations | copied,
            )


def _controller_labels(workload: Workload, role: WorkloadRole, index: int) -> dict[str, str]:
    replica, within = map(str, divmod(index, role.pods_per_replica))
    match workload.kind:
        case "JobSet":
            named = {JOBSET + "jobset-name": workload.name, JOBSET + "replicatedjob-name": role.name}
            named |= {VOLCANO_TASK: role.name, VOLCANO_PARTITION: replica} if workload.terms.subgroups else {}
            return named | {JOBSET + "job-index": replica, COMPLETION_INDEX: within}
        case "LeaderWorkerSet":
            return {LWS + "name": workload.name, LWS + "worker-index": str(role.first_rank + index)}
        case "PyTorchJob" | "MPIJob":
            shift = role.name == "worker" and any(r.name == "launcher" and r.first_rank == 0 for r in workload.roles)
            named = {KUBEFLOW + "job-name": workload.name, KUBEFLOW + "replica-type": role.name}
            return named | {KUBEFLOW + "replica-index": str(index + shift)}
        case "RayCluster":
            named = {RAY + "cluster": workload.name, RAY + "group": role.name}
            indices = {RAY + "worker-group-replica-index": replica, RAY + "replica-host-index": within}
            return named | indices | {RAY + "node-type": "head" if role.name == "head" else "worker"}
    return {COMPLETION_INDEX: str(index)}
