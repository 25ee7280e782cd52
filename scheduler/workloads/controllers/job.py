"""Job. With more completions than parallelism it runs in waves, and each wave is a gang."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Terms, Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.suspension import Switch
from scheduler.model.text import whole_number
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.controllers.suspension import Outcome, Status, Suspension
from scheduler.workloads.conventions.kubernetes import Constraints
from scheduler.workloads.positions import Lookup, Position, Spent, StatedGang, in_role, index_of, workload_of

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_MADE_BY_RAY = "ray.io/originated-from-crd"
_ENDLESS_RETRIES = 1000


class FailureRule(wire.Wire, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Outcome, ...] | None = None


class FailurePolicy(wire.Wire, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class GangPolicy(wire.Wire, frozen=True):
    min_count: wire.Int32 | None = None


class SchedulingPolicy(wire.Wire, frozen=True):
    gang: GangPolicy | None = None


class Scheduling(wire.Wire, frozen=True):
    """From Kubernetes 1.37, which makes a PodGroup of it."""

    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: Constraints = Constraints()


class JobSpec(wire.Wire, frozen=True):
    parallelism: wire.Int32 = 1
    completions: wire.Int32 | None = None
    active_deadline_seconds: wire.Int64 | None = None
    template: wire.Pod = wire.Pod()
    suspend: bool | None = None
    backoff_limit: wire.Int32 = 6
    backoff_limit_per_index: wire.Int32 | None = None
    pod_failure_policy: FailurePolicy | None = None
    scheduling: Scheduling | None = None

    @property
    def width(self) -> int:
        """The most pods that run at once."""
        return max(self.parallelism if self.completions is None else min(self.parallelism, self.completions), 0)


class JobStatus(Status, frozen=True):
    start_time: str | None = None
    succeeded: wire.Int32 = 0
    failed: wire.Int32 = 0
    completed_indexes: str = ""
    failed_indexes: str | None = None


class JobTemplate(wire.Object, frozen=True):
    spec: JobSpec = JobSpec()


class Job(JobTemplate, frozen=True):
    status: JobStatus = JobStatus()


class Progress(Struct, frozen=True):
    completions: int
    width: int
    ended: int
    """Completions that have succeeded, or failed for good."""
    ended_in_wave: dict[int, int]
    """How many indexes will not run again, for the waves that are partly done."""

    def wave_size(self, index: int | None) -> int:
        if index is None:
            return max(min(self.width, self.completions - self.ended), 1)
        wave = index // self.width
        return max(min(self.width, self.completions - wave * self.width) - self.ended_in_wave.get(wave, 0), 1)


def _indexes(text: str | None) -> Iterator[range]:
    for interval in filter(None, (text or "").split(",")):
        bounds = [whole_number("an index in the Job's status", bound, 0, 999_999_999) for bound in interval.split("-")]
        yield range(bounds[0], bounds[-1] + 1)


def _progress(job: Job) -> Progress | None:
    width, status, ended = job.spec.width, job.status, Counter[int]()
    if job.spec.completions is None or not width:
        return None
    failed = list(_indexes(status.failed_indexes))
    for interval in (*_indexes(status.completed_indexes), *failed):
        first, end = interval.start, interval.stop
        for wave in {first // width, (end - 1) // width}:
            ended[wave] += min(end, (wave + 1) * width) - max(first, wave * width)
    return Progress(job.spec.completions, width, status.succeeded + sum(map(len, failed)), dict(ended))


def _stated_terms(spec: JobSpec) -> Terms:
    if not (spec.scheduling and (gang := spec.scheduling.scheduling_policy.gang)):
        return Terms()
    minimum = spec.width if gang.min_count is None else gang.min_count
    return Terms(max(minimum, 1), required=spec.scheduling.scheduling_constraints.level)


def read_job(source: Source, job: Job) -> Workload:
    return source.with_roles(
        [WorkloadRole("", job.spec.width, source.pod(job.spec.template))],
        deadline=source.deadline(job.status.start_time, job.spec.active_deadline_seconds),
        details=_progress(job),
        terms=_stated_terms(job.spec),
    )


def spent_of(pod: Pod, lookup: Lookup) -> Spent | None:
    """For a pod whose Job is one of several in its gang."""
    job = pod.owner and workload_of(pod, lookup, "Job", pod.owner.name, pod.owner.uid)
    if job and isinstance(progress := job.details, Progress) and (pods := progress.width - progress.wave_size(None)):
        return Spent(job.name, pods)
    return None


def _locate(pod: Pod, lookup: Lookup) -> Position:
    assert pod.owner
    owner, index = pod.owner, index_of(pod, COMPLETION_INDEX)
    job = workload_of(pod, lookup, "Job", owner.name, owner.uid)
    submitter = pod.labels.get(_MADE_BY_RAY) == "RayJob" or bool(job and job.owner and job.owner.kind == "RayJob")
    found = in_role("Job", owner.name, job, "", index)._replace(lineage=owner, outsider=submitter, one_wave=True)
    stated_size = job.terms.minimum if job else None
    found = found._replace(automatic=stated_size is not None)
    if job is None or not isinstance(progress := job.details, Progress):
        return found
    size, found = progress.wave_size(index), found._replace(one_wave=progress.completions <= progress.width)
    if index is not None and index >= progress.width:
        wave, rank = divmod(index, progress.width)
        found = found._replace(rank=rank, lineage=replace(owner, uid=f"{owner.uid}/wave-{wave}"))

    def adapt(position: Position, stated: StatedGang) -> Position:
        if stated.minimum <= progress.width:
            return position.with_minimum(min(stated.minimum, size))
        # The gang spans several Jobs, so this one's progress says nothing of it.
        return position._replace(rank=index, lineage=owner, in_waves=False).with_minimum(stated.minimum)

    return found._replace(in_waves=True, adapt=adapt).with_minimum(min(stated_size or size, size))


def _spare_failures(job: Job) -> float:
    """The first rule that matches a failed pod decides, and an evicted one may exit with any code."""
    spec = job.spec
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        if rule.action != "Ignore":
            return 0
        if any(one.type == "DisruptionTarget" and one.status in ("", "True") for one in rule.on_pod_conditions or ()):
            return math.inf
    left = max(spec.backoff_limit - job.status.failed, 0)
    return math.inf if left >= max(_ENDLESS_RETRIES, spec.width) else left


def _switch(job: Job) -> Switch:
    draining = job.spec.completions is None and job.status.succeeded > 0
    return job.status.switch(
        job.spec.suspend,
        usable=not draining,
        ends_if_stopped=draining,
        spare_failures=_spare_failures(job),
        retries_per_index=job.spec.backoff_limit_per_index,
        time_limit=job.spec.active_deadline_seconds,
    )


def failures_of_index(pod: Pod) -> float:
    """Before this pod. Endless where it does not say."""
    text = pod.annotations.get(_INDEX_FAILURES, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else math.inf


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    return labelled(role.template, {COMPLETION_INDEX: str(index)})


def _next_wave(job: Workload) -> list[Pod]:
    (role,), progress = job.roles, job.details
    if not isinstance(progress, Progress):
        return [role.template] * role.count
    for wave, ended in sorted(progress.ended_in_wave.items()):
        first = wave * progress.width
        if ended < min(progress.width, progress.completions - first):
            return [_make_pod(role, first + index) for index in range(progress.wave_size(first))]
    return [role.template] * progress.wave_size(None)


JOB = Controller(
    "Job",
    "batch",
    ("v1",),
    Job,
    read_job,
    annotations=(COMPLETION_INDEX, _INDEX_FAILURES),
    locate=_locate,
    make_pod=_make_pod,
    suspension=Suspension(_switch, _next_wave),
)
