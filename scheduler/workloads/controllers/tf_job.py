"""TFJob. The chief and the workers train together, so their ranks come before the parameter servers'."""

from scheduler.model.objects import Workload
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source


class Spec(kubeflow.JobSpec, frozen=True):
    tf_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}
    enable_dynamic_worker: bool = False

    @property
    def replaces_workers(self) -> bool:
        return self.enable_dynamic_worker


class TFJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: TFJob) -> Workload:
    roles = kubeflow.roles_of(source, job.spec.tf_replica_specs, ("chief", "master", "worker", "ps", "evaluator"))
    return kubeflow.job_of(source, job, roles)


TF_JOB = kubeflow.controller("TFJob", TFJob, _read)
