"""Volcano's CronJob, for `berth place -f`. It makes a Volcano Job on a schedule."""

from scheduler.model import wire
from scheduler.workloads.controllers import volcano_job
from scheduler.workloads.controllers.base import Controller, same_as


class Spec(wire.Wire, frozen=True):
    job_template: volcano_job.Job = volcano_job.Job()


class CronJob(wire.Object, frozen=True):
    spec: Spec = Spec()


VOLCANO_CRON_JOB = Controller(
    "CronJob",
    "batch.volcano.sh",
    ("v1alpha1",),
    CronJob,
    lambda source, cron_job: volcano_job.read_volcano_job(source, cron_job.spec.job_template),
    stored_as="VolcanoCronJob",
    watched=False,
    creates=same_as(volcano_job.STORED_AS),
)
