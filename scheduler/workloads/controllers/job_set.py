"""JobSet. Its replicated jobs are one gang, but for those that wait for another to complete: they are a later stage."""

from collections.abc import Iterator

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.groups import Segments
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Terms, Workload, WorkloadRole
from scheduler.model.pod import Owner, Pod
from scheduler.workloads.controllers.base import Controller, Source, hashed_key, kept_alone, labelled
from scheduler.workloads.controllers.job import COMPLETION_INDEX, JobTemplate, spent_of
from scheduler.workloads.controllers.suspension import Status, Suspension
from scheduler.workloads.positions import Late, Lookup, Position, StatedGang, in_role, index_of, role_of, workload_of

_JOBSET = "jobset.sigs.k8s.io/"
_NAME, _ROLE, _JOB_INDEX = _JOBSET + "jobset-name", _JOBSET + "replicatedjob-name", _JOBSET + "job-index"
_JOB_KEY = _JOBSET + "job-key"
_EXCLUSIVE, _BY_NODE_SELECTOR = f"alpha.{_JOBSET}exclusive-topology", f"alpha.{_JOBSET}node-selector"


class Dependency(wire.Name, frozen=True):
    status: str = ""


class ReplicatedJob(wire.Name, frozen=True):
    replicas: wire.Int32 = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Dependency, ...] = ()


class StartupPolicy(wire.Wire, frozen=True):
    startup_policy_order: str = ""


class JobSetSpec(wire.Wire, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool | None = None


class ReplicatedJobStatus(wire.Name, frozen=True):
    succeeded: wire.Int32 = 0


class JobSetStatus(Status, frozen=True):
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(wire.Object, frozen=True):
    spec: JobSetSpec = JobSetSpec()
    status: JobSetStatus = JobSetStatus()


def _roles(source: Source, job_set: JobSet) -> Iterator[WorkloadRole]:
    in_order = job_set.spec.startup_policy.startup_policy_order == "InOrder"
    succeeded = {status.name: status.succeeded for status in job_set.status.replicated_jobs_status}
    stages: dict[str, int] = {}
    for job in job_set.spec.replicated_jobs:
        stage = max(
            (stages.get(need.name, 0) + (1 if need.status == "Complete" else 0) for need in job.depends_on), default=0
        )
        late = (in_order and bool(stages)) or any(stages.get(need.name) == stage for need in job.depends_on)
        stages[job.name], width = stage, job.template.spec.width
        stated = source.workload.annotations | (job.template.metadata.annotations or {})
        copied = {key: stated[key] for key in (_EXCLUSIVE, _BY_NODE_SELECTOR) if key in stated}
        # Jobs that have succeeded do not come back when the JobSet is resumed, or another Job is restarted.
        unfinished = max(job.replicas - succeeded.get(job.name, 0), 0)
        yield WorkloadRole(
            job.name,
            job.replicas * width,
            source.pod(job.template.spec.template, {_NAME: source.workload.name, _ROLE: job.name}, copied),
            pods_per_replica=max(width, 1),
            minimum=unfinished * width if unfinished < job.replicas else None,
            late_from=0 if late and unfinished == job.replicas else None,
            stage=stage,
        )


def read_job_set(source: Source, job_set: JobSet) -> Workload:
    return source.with_roles(_roles(source, job_set))


def _exclusive_level(pod: Pod) -> str:
    """Under the node selector strategy the nodes are labelled beforehand, and the webhook does nothing."""
    return "" if _BY_NODE_SELECTOR in pod.annotations else pod.annotations.get(_EXCLUSIVE, "")


def _first_pod(role: WorkloadRole, key: str) -> Pod:
    """Of a Job that has a domain to itself."""
    return kept_alone(role.template, _exclusive_level(role.template), _JOB_KEY, key, None)


def _late_when_exclusive(role: WorkloadRole) -> Iterator[Late]:
    """The webhook admits the rest of a Job only once its first pod has a node."""
    ranks, width, template = role.ranks, role.pods_per_replica, role.template
    firsts = range(0, role.count, width)
    if width <= len(firsts):  # Whichever way gives fewer ranges.
        yield from (Late(ranks[at::width], template) for at in range(1, width))
    else:
        yield from (Late(ranks[first + 1 : first + width], template) for first in firsts)
    if role.late_from is not None and _exclusive_level(template):
        for job, first in enumerate(firsts):
            key = hashed_key(template.namespace, f"{template.name}-{role.name}-{job}")
            yield Late(ranks[first : first + 1], _first_pod(role, key))


def _in_job_set(pod: Pod, workload: Workload, own: WorkloadRole) -> Position:
    width, in_job = own.pods_per_replica, index_of(pod, COMPLETION_INDEX)
    index = None if in_job is None else (index_of(pod, _JOB_INDEX) or 0) * width + in_job % width
    found = in_role("JobSet", workload.name, workload, own.name, index)
    levels = [(role, _exclusive_level(pod if role.name == own.name else role.template)) for role in workload.roles]
    exclusive = [
        role for role, level in levels if level and role.stage == own.stage and 0 < role.count <= MAX_GANG_SIZE
    ]
    if not exclusive:
        return found
    level = _exclusive_level(pod) or _exclusive_level(exclusive[0].template)
    segments = tuple(Segments(role.pods_per_replica, level, role.ranks) for role in exclusive)
    found = found._replace(terms=found.terms.over(Terms(segments=segments)))
    if in_job:
        return found._replace(late=())  # The first pod of each Job speaks for those that are still to come.
    others = [late for late in found.late if not any(late.template is role.template for role in exclusive)]
    return found._replace(late=(*others, *(late for role in exclusive for late in _late_when_exclusive(role))))


def _locate(pod: Pod, lookup: Lookup) -> Position:
    name, uid, role_name = pod.labels[_NAME], pod.labels.get(_JOBSET + "jobset-uid", ""), pod.labels.get(_ROLE, "")
    workload = workload_of(pod, lookup, "JobSet", name, uid)
    own = role_of(workload, role_name)
    run = f"{uid or (workload.uid if workload else '')}/{pod.labels.get(_JOBSET + 'restart-attempt', '')}"
    if workload is None or own is None:
        unknown = in_role("JobSet", name, None, role_name, index_of(pod, COMPLETION_INDEX))
        return unknown._replace(automatic=True, lineage=Owner("JobSet", name, run))

    def adapt(position: Position, stated: StatedGang) -> Position:
        in_stage = position.terms.minimum or 1
        if in_stage < stated.minimum <= workload.pods:
            # Kubeflow Trainer counts the initializers in, though they end before the trainers are created.
            return position.with_minimum(in_stage)
        if stated.minimum >= in_stage or stated.minimum > own.count:
            return position.with_minimum(stated.minimum)
        # A group for this replicated job alone, or for one of its Jobs: no other's pods will come to it.
        alone = replace(own, first_rank=0, late_from=None)
        part = _in_job_set(pod, replace(workload, roles=(alone,)), alone)
        if part.late and part.rank is not None and stated.minimum <= own.pods_per_replica:
            part = part._replace(late=(Late(range(part.rank + 1, part.rank + own.pods_per_replica), own.template),))
        return of_run(part)._replace(lineage=position.lineage).with_minimum(stated.minimum)

    def of_run(found: Position) -> Position:
        return found._replace(automatic=True, in_waves=found.rank is not None, spent=spent_of(pod, lookup))

    found = _in_job_set(pod, workload, own)
    found = of_run(found).with_minimum(found.terms.minimum)
    return found._replace(lineage=Owner("JobSet", name, run + found.suffix), adapt=adapt)


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    job, in_job = divmod(index, role.pods_per_replica)
    key = f"new-{role.name}-{job}"  # Not the hash, which a running JobSet of the same name would have too.
    pod = _first_pod(role, key) if not in_job and _exclusive_level(role.template) else role.template
    return labelled(pod, {_JOB_INDEX: str(job), _JOB_KEY: key, COMPLETION_INDEX: str(in_job)})


def _pods_left(job_set: Workload) -> list[Pod]:
    """Of the first stage that has any."""
    left = [(role, role.count if role.minimum is None else role.minimum) for role in job_set.roles]
    stage = min((role.stage for role, count in left if count), default=0)
    return [_make_pod(role, index) for role, count in left if role.stage == stage for index in range(count)]


JOB_SET = Controller(
    "JobSet",
    "jobset.x-k8s.io",
    ("v1alpha2",),
    JobSet,
    read_job_set,
    marker=_NAME,
    annotations=(_JOBSET, _EXCLUSIVE, _BY_NODE_SELECTOR),
    locate=_locate,
    make_pod=_make_pod,
    suspension=Suspension(lambda job_set: job_set.status.switch(job_set.spec.suspend), _pods_left),
)
