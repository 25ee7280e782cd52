"""What Kubeflow's job kinds share: a map of replica types, a run policy, and the labels on their pods."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from scheduler.model import wire
from scheduler.model.groups import Segments
from scheduler.model.objects import Terms, Workload, WorkloadRole
from scheduler.model.pod import Owner, Pod
from scheduler.model.suspension import Switch
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.controllers.suspension import Status, Suspension, every_pod
from scheduler.workloads.positions import Lookup, Position, in_role, index_of, role_of, workload_of

_KUBEFLOW = "training.kubeflow.org/"
_NAME, _OPERATOR = _KUBEFLOW + "job-name", _KUBEFLOW + "operator-name"
_TYPE, _INDEX = _KUBEFLOW + "replica-type", _KUBEFLOW + "replica-index"


class ReplicaSpec(wire.Wire, frozen=True):
    replicas: wire.Int32 | None = None
    template: wire.Pod = wire.Pod()
    restart_policy: str = ""


class ElasticPolicy(wire.Wire, frozen=True):
    min_replicas: wire.Int32 | None = None


class SchedulingPolicy(wire.Wire, frozen=True):
    min_available: wire.Int32 | None = None


class RunPolicy(wire.Wire, frozen=True):
    active_deadline_seconds: wire.Int64 | None = None
    backoff_limit: wire.Int32 | None = None
    scheduling_policy: SchedulingPolicy | None = None
    suspend: bool | None = None


class JobSpec(wire.Wire, frozen=True):
    run_policy: RunPolicy = RunPolicy()

    @property
    def replaces_workers(self) -> bool:
        """Whether the job goes on without a worker that is deleted. Any other has failed from that moment."""
        return False


class JobStatus(Status, frozen=True):
    start_time: str | None = None


class Job(wire.Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


def restarts_workers(specs: Mapping[str, ReplicaSpec]) -> bool:
    """For the kinds whose default is OnFailure."""
    policies = (spec.restart_policy for name, spec in specs.items() if name.lower() == "worker")
    return all(policy in ("", "OnFailure", "Always") for policy in policies)


def roles_of(
    source: Source, specs: Mapping[str, ReplicaSpec], types: Sequence[str], least_workers: int | None = None
) -> list[WorkloadRole]:
    """In the order of the types. The operator reads their names in any case, and labels pods in lower case."""
    by_type = {name.lower(): spec for name, spec in specs.items()}
    roles = []
    for name in (*types, *sorted(by_type.keys() - set(types))):
        if spec := by_type.get(name):
            count = 1 if spec.replicas is None else spec.replicas
            minimum = min(least_workers, count) if name == "worker" and least_workers is not None else None
            template = source.pod(spec.template, {_NAME: source.workload.name, _TYPE: name})
            roles.append(WorkloadRole(name, count, template, minimum=minimum))
    return roles


def job_of(source: Source, job: Job, roles: Sequence[WorkloadRole]) -> Workload:
    policy = job.spec.run_policy
    minimum = policy.scheduling_policy.min_available if policy.scheduling_policy else None
    deadline = source.deadline(job.status.start_time, policy.active_deadline_seconds)
    return source.with_roles(roles, terms=Terms(minimum or None), deadline=deadline)


def locate(kind: str, pod: Pod, lookup: Lookup) -> Position | None:
    """An MPIJob's launcher belongs to a Job, so the operator's name and the role count as well as the owner."""
    name, role = pod.labels[_NAME], (pod.labels.get(_TYPE) or pod.labels.get(_KUBEFLOW + "job-role", "")).lower()
    owner = pod.owner if pod.owner and pod.owner.kind == kind else None
    operator = "mpi" if role == "launcher" else pod.labels.get(_OPERATOR, "")
    if not (owner or operator.startswith(kind.removesuffix("Job").lower())):
        return None
    workload = workload_of(pod, lookup, kind, name, owner.uid if owner else "")
    index = index_of(pod, _INDEX)
    if workload is None and index is not None and role == "worker" and kind == "PyTorchJob":
        index += 1  # Most have a master, which is rank 0.
    found = in_role(kind, name, workload, role, index)
    if workers := role_of(workload, "worker"):
        found = found._replace(segments_of=lambda size, level: (Segments(size, level, workers.ranks),))
    return found._replace(automatic=True, lineage=owner or (Owner(kind, name, workload.uid) if workload else None))


def make_pod(role: WorkloadRole, index: int) -> Pod:
    return labelled(role.template, {_INDEX: str(index)})


def suspension(make_pod: Callable[[WorkloadRole, int], Pod]) -> Suspension:
    def read(job: Job) -> Switch:
        policy = job.spec.run_policy
        spare = None if job.spec.replaces_workers and policy.backoff_limit is None else 0
        return job.status.switch(
            policy.suspend, spare_failures=spare, time_limit=policy.active_deadline_seconds, counts_stopped_pods=True
        )

    return Suspension(read, partial(every_pod, make_pod), ("spec", "runPolicy", "suspend"))


def controller(kind: str, struct: type[Job], read: Callable[[Source, Any], Workload]) -> Controller:
    return Controller(
        kind,
        "kubeflow.org",
        ("v1",),
        struct,
        read,
        marker=_NAME,
        annotations=(_KUBEFLOW,),
        locate=partial(locate, kind),
        make_pod=make_pod,
        suspension=suspension(make_pod),
    )
