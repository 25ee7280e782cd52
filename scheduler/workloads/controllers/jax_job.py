"""JAXJob. It has only workers, of which the first coordinates."""

from scheduler.model.objects import Workload
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source


class Spec(kubeflow.JobSpec, frozen=True):
    jax_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}


class JAXJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: JAXJob) -> Workload:
    roles = kubeflow.roles_of(source, job.spec.jax_replica_specs, ("worker",))
    return kubeflow.job_of(source, job, roles)


JAX_JOB = kubeflow.controller("JAXJob", JAXJob, _read)
