"""PyTorchJob. The master is rank 0, and an elastic job needs only minReplicas of its workers."""

from scheduler.model.objects import Workload
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source


class Spec(kubeflow.JobSpec, frozen=True):
    pytorch_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}
    elastic_policy: kubeflow.ElasticPolicy = kubeflow.ElasticPolicy()

    @property
    def replaces_workers(self) -> bool:
        return self.elastic_policy.min_replicas is not None and kubeflow.restarts_workers(self.pytorch_replica_specs)


class PyTorchJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: PyTorchJob) -> Workload:
    roles = kubeflow.roles_of(
        source, job.spec.pytorch_replica_specs, ("master", "worker"), job.spec.elastic_policy.min_replicas
    )
    return kubeflow.job_of(source, job, roles)


PYTORCH_JOB = kubeflow.controller("PyTorchJob", PyTorchJob, _read)
