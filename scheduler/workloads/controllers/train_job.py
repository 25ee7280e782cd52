"""TrainJob, of Kubeflow Trainer 2. It makes a JobSet from its runtime, and that is what a cluster schedules."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Terms, Workload
from scheduler.model.suspension import Switch
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.controllers.job import JobSpec, JobTemplate
from scheduler.workloads.controllers.job_set import JobSet, JobSetSpec, ReplicatedJob, read_job_set
from scheduler.workloads.controllers.suspension import Outcome, Status, Suspension
from scheduler.workloads.controllers.training_runtime import CLUSTER_WIDE, NAMESPACED, TRAINER_GROUP, TrainingRuntime
from scheduler.workloads.positions import Lookup
from topology.errors import InputError

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the trainers' replicated job, and of their container."""

Patched = TypeVar("Patched", bound=wire.Wire)


class Trainer(wire.Wire, frozen=True):
    num_nodes: wire.Int32 = 0
    resources_per_node: wire.Requirements = wire.Requirements()


class RuntimeRef(wire.Name, frozen=True):
    kind: str = CLUSTER_WIDE


class PodSpecOverride(wire.PodSpec, frozen=True):
    target_jobs: tuple[wire.Name, ...] = ()


class PodTemplateOverride(wire.Pod, frozen=True):
    target_jobs: tuple[wire.Name, ...] = ()


class RuntimeSpecPatch(wire.Wire, frozen=True):
    template: JobSet = JobSet()


class RuntimePatch(wire.Wire, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class Spec(wire.Wire, frozen=True):
    trainer: Trainer = Trainer()
    runtime_ref: RuntimeRef | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    suspend: bool | None = None
    active_deadline_seconds: wire.Int64 | None = None
    # Three forms of the same thing, in the order of Trainer's releases.
    pod_spec_overrides: tuple[PodSpecOverride, ...] = ()
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    runtime_patches: tuple[RuntimePatch, ...] = ()


class DatedOutcome(Outcome, frozen=True):
    last_transition_time: str | None = None


class DatedStatus(Status, frozen=True):
    conditions: tuple[DatedOutcome, ...] | None = None


class TrainJob(wire.Object, frozen=True):
    spec: Spec = Spec()
    status: DatedStatus = DatedStatus()


class Unfilled(Struct, frozen=True):
    """Kept until the runtime is at hand."""

    source: Source
    spec: Spec


def _merge(base: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge, for the fields that Berth reads: maps by key, lists of named things by name."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merge(base.get(key), value, key) for key, value in patch.items()}
    if base and field in ("containers", "initContainers", "volumes", "schedulingGates"):
        old, new = ({entry.get("name"): entry for entry in side} for side in (base, patch))
        return list(_merge(old, new).values())
    return patch


def _patched(base: Patched, patch: wire.Wire) -> Patched:
    return msgspec.convert(_merge(msgspec.to_builtins(base), msgspec.to_builtins(patch)), type(base))


def _patches(spec: Spec, job_name: str) -> Iterator[JobTemplate]:
    target = wire.Name(job_name)
    for pod_spec in spec.pod_spec_overrides:
        if target in pod_spec.target_jobs:
            yield JobTemplate(spec=JobSpec(template=wire.Pod(spec=pod_spec)))
    for template in spec.pod_template_overrides:
        if target in template.target_jobs:
            yield JobTemplate(spec=JobSpec(template=template))
    for patch in spec.runtime_patches:
        jobs = patch.training_runtime_spec.template.spec.replicated_jobs
        yield from (job.template for job in jobs if job.name == job_name)


def _with_resources(job: JobTemplate, resources: wire.Requirements) -> JobTemplate:
    """They go to the trainer's container, and sidecars keep their own."""
    names = [container.name for container in job.spec.template.spec.containers or ()]
    # A device's request must equal its limit, so a new limit replaces the runtime's request too.
    devices = {name: amount for name, amount in (resources.limits or {}).items() if "/" in name}
    resources = replace(resources, requests=devices | (resources.requests or {}))
    container = wire.Container(_NODE if _NODE in names or not names else names[0], resources)
    return _patched(job, JobTemplate(spec=JobSpec(template=wire.Pod(spec=wire.PodSpec((container,))))))


def _jobs(spec: Spec, runtime: TrainingRuntime) -> Iterator[ReplicatedJob]:
    policy, jobs = runtime.spec.ml_policy, runtime.spec.template.spec.replicated_jobs
    marked = [job.name for job in jobs if (job.template.metadata.labels or {}).get(_STEP) == "trainer"]
    trainers = marked[0] if marked and not policy.mpi else _NODE
    nodes, with_resources = spec.trainer.num_nodes or policy.num_nodes, set(marked or [_NODE])
    if policy.mpi and policy.mpi.run_launcher_as_node:
        nodes, with_resources = max(nodes - 1, 1), {_NODE, "launcher"}
    for job in jobs:
        template = job.template
        for patch in _patches(spec, job.name):
            template = _patched(template, patch)
        if job.name in with_resources:
            template = _with_resources(template, spec.trainer.resources_per_node)
        if job.name == trainers:
            template = replace(template, spec=replace(template.spec, parallelism=nodes, completions=nodes))
            job = replace(job, replicas=1)
        yield replace(job, template=template)


def _without_runtime(source: Source, spec: Spec) -> Workload:
    ref = spec.runtime_ref
    absent = f"{ref.kind} {ref.name} was not found" if ref else "the TrainJob has no runtimeRef"
    nodes = max(spec.trainer.num_nodes, 1)
    job = _with_resources(JobTemplate(spec=JobSpec(parallelism=nodes)), spec.trainer.resources_per_node)
    job_set = read_job_set(source, JobSet(spec=JobSetSpec((ReplicatedJob(_NODE, template=job),))))
    if not job_set.roles[0].template.shape.accelerated:
        raise InputError(f"{absent}, and resourcesPerNode asks for no GPUs; add the runtime to the manifest")
    note = f"{absent}, so this goes by trainer.numNodes and resourcesPerNode alone"
    return replace(job_set, kind="JobSet", terms=Terms(notes=(note,)))


def _job_set(job: Workload, lookup: Lookup) -> Workload:
    assert isinstance(job.details, Unfilled)
    source, spec, ref = job.details.source, job.details.spec, job.details.spec.runtime_ref
    runtime = lookup((ref.kind, job.namespace if ref.kind == NAMESPACED else "", ref.name)) if ref else None
    if not isinstance(runtime, TrainingRuntime):
        return _without_runtime(source, spec)
    template = runtime.spec.template
    patches = [patch.training_runtime_spec.template.metadata for patch in spec.runtime_patches]
    own = wire.Meta(labels=job.labels | (spec.labels or {}), annotations=job.annotations | (spec.annotations or {}))
    for meta in (template.metadata, own, *patches):
        source = source.for_child(meta)
    job_set = replace(template, spec=replace(template.spec, replicated_jobs=tuple(_jobs(spec, runtime))))
    return replace(read_job_set(source, job_set), kind="JobSet")


def _read(source: Source, job: TrainJob) -> Workload:
    """Its deadline counts from its last resumption, which the status shows a moment after the spec."""
    last = next((one for one in job.status.conditions or () if one.type == "Suspended"), None)
    started = last.last_transition_time if last else job.metadata.creation_timestamp
    suspended = job.spec.suspend or (last and last.status != "False")
    deadline = None if suspended else source.deadline(started, job.spec.active_deadline_seconds)
    return source.with_roles((), deadline=deadline, details=Unfilled(source, job.spec))


def _switch(job: TrainJob) -> Switch:
    return job.status.switch(job.spec.suspend, time_limit=job.spec.active_deadline_seconds or None)


TRAIN_JOB = Controller(
    "TrainJob",
    TRAINER_GROUP,
    ("v1alpha1",),
    TrainJob,
    _read,
    creates=_job_set,
    suspension=Suspension(_switch, through="JobSet"),
)
