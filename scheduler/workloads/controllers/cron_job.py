"""CronJob. Each Job that it makes is a gang of its own, if it asks."""

from scheduler.model import wire
from scheduler.model.objects import Workload
from scheduler.workloads.controllers.base import Controller, Source, same_as
from scheduler.workloads.controllers.job import Job, JobTemplate, read_job


class Spec(wire.Wire, frozen=True):
    job_template: JobTemplate = JobTemplate()


class CronJob(wire.Object, frozen=True):
    spec: Spec = Spec()


def _read(source: Source, cron_job: CronJob) -> Workload:
    template = cron_job.spec.job_template
    return read_job(source.for_child(template.metadata), Job(spec=template.spec))


CRON_JOB = Controller("CronJob", "batch", ("v1",), CronJob, _read, watched=False, creates=same_as("Job"))
