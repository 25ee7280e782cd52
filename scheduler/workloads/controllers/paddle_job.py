"""PaddleJob. Masters are its parameter servers, and an elastic job needs only minReplicas of its workers."""

from scheduler.model.objects import Workload
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source


class Spec(kubeflow.JobSpec, frozen=True):
    paddle_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}
    elastic_policy: kubeflow.ElasticPolicy = kubeflow.ElasticPolicy()

    @property
    def replaces_workers(self) -> bool:
        return self.elastic_policy.min_replicas is not None and kubeflow.restarts_workers(self.paddle_replica_specs)


class PaddleJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: PaddleJob) -> Workload:
    roles = kubeflow.roles_of(
        source, job.spec.paddle_replica_specs, ("master", "worker"), job.spec.elastic_policy.min_replicas
    )
    return kubeflow.job_of(source, job, roles)


PADDLE_JOB = kubeflow.controller("PaddleJob", PaddleJob, _read)
