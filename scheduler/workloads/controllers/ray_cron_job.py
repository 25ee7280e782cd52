"""RayCronJob. It makes a RayJob on a schedule."""

from scheduler.model import wire
from scheduler.workloads.controllers.base import Controller
from scheduler.workloads.controllers.ray_job import RayJobSpec, made_by_ray_job, read_ray_job


class Spec(wire.Wire, frozen=True):
    job_template: RayJobSpec = RayJobSpec()


class RayCronJob(wire.Object, frozen=True):
    spec: Spec = Spec()


RAY_CRON_JOB = Controller(
    "RayCronJob",
    "ray.io",
    ("v1",),
    RayCronJob,
    lambda source, cron_job: read_ray_job(source, cron_job.spec.job_template),
    watched=False,
    creates=made_by_ray_job,
)
