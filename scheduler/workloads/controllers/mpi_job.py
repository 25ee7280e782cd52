"""MPIJob, of the MPI Operator (v2beta1) and the Training Operator (v1). The launcher is last unless it works too."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source
from scheduler.workloads.positions import Lookup, Position


class Spec(kubeflow.JobSpec, frozen=True):
    mpi_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}
    launcher_creation_policy: str = ""
    run_launcher_as_worker: bool = False
    slots_per_worker: wire.Int32 | None = None


class MPIJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: MPIJob) -> Workload:
    spec = job.spec
    # Unlike those of Kubeflow's other jobs, its workers default to none.
    specs = {
        name: replace(one, replicas=0) if one.replicas is None and name.lower() == "worker" else one
        for name, one in spec.mpi_replica_specs.items()
    }
    types = ("launcher", "worker") if spec.run_launcher_as_worker else ("worker", "launcher")
    late_from = 0 if spec.launcher_creation_policy == "WaitForWorkersReady" else None
    roles = [
        replace(role, count=1, late_from=late_from) if role.name == "launcher" else role
        for role in kubeflow.roles_of(source, specs, types)
    ]
    return kubeflow.job_of(source, job, roles)


def _locate(pod: Pod, lookup: Lookup) -> Position | None:
    """Where the launcher is rank 0 the operator counts the workers from 1, so a worker's index is always its rank."""
    found = kubeflow.locate("MPIJob", pod, lookup)
    if found and found.role == "worker" and found.rank is not None:
        return found._replace(rank=found.rank - found.pod_set.start)
    # The operator keeps to WaitForWorkersReady at the first start alone, and not when it resumes a job.
    return found and found._replace(last=found.role == "launcher" and bool(found.late))


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    return kubeflow.make_pod(role, role.first_rank + index if role.name == "worker" else index)


MPI_JOB = with_fields(
    kubeflow.controller("MPIJob", MPIJob, _read),
    versions=("v2beta1", "v1"),
    locate=_locate,
    make_pod=_make_pod,
    suspension=kubeflow.suspension(_make_pod),
)
