"""XGBoostJob. The workers' ranks follow the master's."""

from scheduler.model.objects import Workload
from scheduler.workloads.controllers import kubeflow
from scheduler.workloads.controllers.base import Source


class Spec(kubeflow.JobSpec, frozen=True):
    xgb_replica_specs: dict[str, kubeflow.ReplicaSpec] = {}


class XGBoostJob(kubeflow.Job, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, job: XGBoostJob) -> Workload:
    roles = kubeflow.roles_of(source, job.spec.xgb_replica_specs, ("master", "worker"))
    return kubeflow.job_of(source, job, roles)


XGBOOST_JOB = kubeflow.controller("XGBoostJob", XGBoostJob, _read)
