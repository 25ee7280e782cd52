"""RayJob. It makes a RayCluster, or uses one that exists. Its submitter comes later, and is no member of the gang."""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Terms, Workload, WorkloadRole
from scheduler.model.suspension import Switch
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.controllers.ray_cluster import ClusterSpec, cluster_pods, read_cluster
from scheduler.workloads.controllers.suspension import Suspension
from scheduler.workloads.positions import Lookup, role_of
from topology.errors import InputError

_SUBMITTER = wire.Container("ray-job-submitter", wire.Requirements({"cpu": "500m", "memory": "200Mi"}))


class RayJobSpec(wire.Wire, frozen=True):
    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: dict[str, str] | None = None
    submission_mode: str = "K8sJobMode"
    job_id: str = ""
    submitter_pod_template: wire.Pod | None = None
    suspend: bool | None = None
    shutdown_after_job_finishes: bool = False
    active_deadline_seconds: wire.Int64 | None = None


class RayJobStatus(wire.Wire, frozen=True):
    job_deployment_status: str = ""


class RayJob(wire.Object, frozen=True):
    spec: RayJobSpec = RayJobSpec()
    status: RayJobStatus = RayJobStatus()


def read_ray_job(source: Source, spec: RayJobSpec) -> Workload:
    if spec.ray_cluster_spec and not spec.cluster_selector:
        return read_cluster(
            source, spec.ray_cluster_spec, [_SUBMITTER] if spec.submission_mode == "SidecarMode" else []
        )
    if spec.submission_mode != "K8sJobMode":
        return source.workload
    submitter = source.pod(spec.submitter_pod_template or wire.Pod(spec=wire.PodSpec((_SUBMITTER,))))
    note = "the RayJob runs on a RayCluster that exists, so this is for its submitter alone"
    return source.with_roles([WorkloadRole("", 1, submitter)], terms=Terms(notes=(note,)))


def made_by_ray_job(job: Workload, _: Lookup) -> Workload:
    if not job.roles:
        raise InputError(f"{job.kind} {job.name} creates no pods: it has no RayCluster of its own, and no submitter")
    return replace(job, kind="RayCluster" if role_of(job, "head") else "Job")


def _switch(job: RayJob) -> Switch:
    """KubeRay fails a suspended RayJob that keeps or borrows its cluster, and ignores the field while it is Waiting."""
    spec, status = job.spec, job.status.job_deployment_status
    usable = spec.shutdown_after_job_finishes and not spec.cluster_selector and status != "Waiting"
    succeeded, failed = status == "Complete", status in ("Failed", "ValidationFailed")
    submitted_by_hand = spec.submission_mode == "InteractiveMode" and bool(spec.job_id)
    return Switch(
        bool(spec.suspend),
        succeeded or failed,
        succeeded,
        failed,
        usable,
        resumable=not submitted_by_hand,
        time_limit=spec.active_deadline_seconds,
    )


RAY_JOB = Controller(
    "RayJob",
    "ray.io",
    ("v1",),
    RayJob,
    lambda source, job: read_ray_job(source, job.spec),
    creates=made_by_ray_job,
    suspension=Suspension(_switch, cluster_pods),
)
