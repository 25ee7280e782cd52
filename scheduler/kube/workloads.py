"""Decodes controller objects into roles: how many pods of which template, in rank order."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from scheduler.kube import groups
from scheduler.kube.common import namespace_of, owner_of, read_annotations, seconds
from scheduler.kube.pods import decode_pod
from scheduler.model import wire
from scheduler.model.objects import Terms, TrainingRuntime, Workload, WorkloadRole, in_rank_order
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.workloads.conventions import VOLCANO_PARTITION, VOLCANO_TASK, is_convention_key


class Partitions(wire.Wire, frozen=True):
    partition_size: int = 1
    min_partitions: int = 0
    network_topology: groups.Topology | None = None


class Replicas(wire.Wire, frozen=True):
    name: str = ""
    replicas: int = 1
    template: wire.Pod = wire.Pod()
    group_name: str = ""
    min_replicas: int | None = None
    num_of_hosts: int = 1
    min_available: int | None = None
    partition_policy: Partitions | None = None


class JobSpec(wire.Wire, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None
    template: wire.Pod = wire.Pod()


class JobTemplate(wire.Wire, frozen=True):
    spec: JobSpec = JobSpec()


class Dependency(wire.Name, frozen=True):
    status: str = ""


class ReplicatedJob(wire.Name, frozen=True):
    replicas: int = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Dependency, ...] = ()


class Policy(wire.Wire, frozen=True):
    startup_policy_order: str = ""
    min_replicas: int | None = None
    min_available: int | None = None
    active_deadline_seconds: int | None = None
    scheduling_policy: "Policy | None" = None


class LeaderWorkerTemplate(wire.Wire, frozen=True):
    size: int = 1
    leader_template: wire.Pod | None = None
    worker_template: wire.Pod = wire.Pod()


class Trainer(wire.Wire, frozen=True):
    num_nodes: int = 0
    resources_per_node: wire.Requirements = wire.Requirements()


class RuntimeRef(wire.Name, frozen=True):
    kind: str = "ClusterTrainingRuntime"


class Spec(JobSpec, frozen=True):
    """The fields of every controller's spec; no two use one name differently."""

    replicas: int = 1
    pod_management_policy: str = "OrderedReady"
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: str | Policy = ""
    leader_worker_template: LeaderWorkerTemplate = LeaderWorkerTemplate()
    pytorch_replica_specs: dict[str, Replicas] = {}
    mpi_replica_specs: dict[str, Replicas] = {}
    elastic_policy: Policy = Policy()
    run_policy: Policy = Policy()
    launcher_creation_policy: str = ""
    run_launcher_as_worker: bool = False
    head_group_spec: Replicas = Replicas()
    worker_group_specs: tuple[Replicas, ...] = ()
    enable_in_tree_autoscaling: bool = False
    ray_cluster_spec: "Spec | None" = None
    trainer: Trainer = Trainer()
    runtime_ref: RuntimeRef | None = None
    tasks: tuple[Replicas, ...] = ()
    queue: str = ""
    network_topology: groups.Topology | None = None
    min_available: int | None = None


class Status(wire.Wire, frozen=True):
    start_time: str | None = None


class Controller(wire.Object, frozen=True):
    spec: Spec = Spec()
    status: Status = Status()


class Mpi(wire.Wire, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(wire.Wire, frozen=True):
    num_nodes: int = 1
    mpi: Mpi | None = None


class RuntimeSpec(wire.Wire, frozen=True):
    ml_policy: MlPolicy = MlPolicy()
    template: Controller = Controller()


class Runtime(wire.Object, frozen=True):
    spec: RuntimeSpec = RuntimeSpec()


Template = Callable[[wire.Pod], Pod]


def _job_pods(job: JobSpec) -> int:
    return job.parallelism if job.completions is None else min(job.parallelism, job.completions)


def _job(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    yield WorkloadRole("", _job_pods(spec), pod(spec.template))


def _replicas(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    yield WorkloadRole("", spec.replicas, pod(spec.template))


def _stateful_set(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    ordered = spec.pod_management_policy == "OrderedReady"
    yield WorkloadRole("", spec.replicas, pod(spec.template), late_from=1 if ordered else None)


def _job_set(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    in_order = isinstance(spec.startup_policy, Policy) and spec.startup_policy.startup_policy_order == "InOrder"
    stages: dict[str, int] = {}
    for job in spec.replicated_jobs:
        after = {need.name: need.status == "Complete" for need in job.depends_on}
        stage = max((stages.get(name, 0) + done for name, done in after.items()), default=0)
        late = (in_order and bool(stages)) or any(stages.get(name) == stage for name in after)
        stages[job.name], width = stage, _job_pods(job.template.spec)
        template = pod(job.template.spec.template)
        yield WorkloadRole(
            job.name,
            job.replicas * width,
            template,
            pods_per_replica=max(width, 1),
            late_from=0 if late else None,
            stage=stage,
        )


def _leader_worker_set(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    group = spec.leader_worker_template
    yield WorkloadRole("leader", 1, pod(group.leader_template or group.worker_template))
    yield WorkloadRole(
        "worker",
        group.size - 1,
        pod(group.worker_template),
        late_from=0 if spec.startup_policy == "LeaderReady" else None,
    )


def _pytorch_job(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    for name, role in sorted(spec.pytorch_replica_specs.items(), key=lambda entry: entry[0].lower()):
        minimum = spec.elastic_policy.min_replicas if name.lower() == "worker" else None
        yield WorkloadRole(name.lower(), role.replicas, pod(role.template), minimum=minimum)


def _mpi_job(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    roles = {name.lower(): role for name, role in spec.mpi_replica_specs.items()}
    if worker := roles.get("worker"):
        # The operator has already shifted the workers' indices where the launcher is rank 0.
        yield WorkloadRole("worker", worker.replicas, pod(worker.template))
    if launcher := roles.get("launcher"):
        rank = 0 if spec.run_launcher_as_worker or not worker else worker.replicas
        late = spec.launcher_creation_policy == "WaitForWorkersReady"
        yield WorkloadRole("launcher", 1, pod(launcher.template), first_rank=rank, late_from=0 if late else None)


def _ray(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    spec = spec.ray_cluster_spec or spec
    yield WorkloadRole("head", 1, pod(spec.head_group_spec.template))
    for group in spec.worker_group_specs:
        hosts, least = max(group.num_of_hosts, 1), group.min_replicas or 0
        minimum = least * hosts if spec.enable_in_tree_autoscaling else None
        count = max(group.replicas, least) * hosts
        yield WorkloadRole(group.group_name, count, pod(group.template), pods_per_replica=hosts, minimum=minimum)


def _train_job(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    container = wire.Container(resources=spec.trainer.resources_per_node)
    yield WorkloadRole("node", spec.trainer.num_nodes, pod(wire.Pod(spec=wire.PodSpec((container,)))))


def _volcano_job(spec: Spec, pod: Template) -> Iterable[WorkloadRole]:
    for task in spec.tasks:
        partitions = task.partition_policy or Partitions()
        minimum = partitions.min_partitions * partitions.partition_size or task.min_available
        width = max(partitions.partition_size, 1)
        yield WorkloadRole(task.name, task.replicas, pod(task.template), pods_per_replica=width, minimum=minimum)


def _volcano_terms(spec: Spec, settings: Settings) -> Terms:
    """Those of the PodGroup that Volcano's controller would write."""
    policies = tuple(
        groups.SubGroup(
            task.name,
            sub_group_size=partitions.partition_size,
            min_sub_groups=partitions.min_partitions,
            label_selector=wire.LabelSelector({VOLCANO_TASK: task.name}),
            match_label_keys=(VOLCANO_PARTITION,),
            network_topology=partitions.network_topology,
        )
        for task in spec.tasks
        if (partitions := task.partition_policy)
    )
    terms = groups.volcano_terms(
        groups.Spec(network_topology=spec.network_topology, sub_group_policy=policies), settings
    )
    return replace(terms, minimum=spec.min_available or None, queue=spec.queue)


_ROLES = {
    "Job": _job,
    "ReplicaSet": _replicas,
    "Deployment": _replicas,
    "StatefulSet": _stateful_set,
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    "PyTorchJob": _pytorch_job,
    "MPIJob": _mpi_job,
    "RayCluster": _ray,
    "RayJob": _ray,
    "TrainJob": _train_job,
    "VolcanoJob": _volcano_job,
}


def decode_workload(kind: str, controller: Controller, settings: Settings) -> Workload:
    meta, spec = controller.metadata, controller.spec
    namespace = namespace_of(meta)

    def pod(template: wire.Pod) -> Pod:
        return decode_pod(replace(template, metadata=replace(template.metadata, name=meta.name, namespace=namespace)))

    roles = tuple(replace(role, count=max(role.count, 0)) for role in _ROLES[kind](spec, pod))
    started = seconds(controller.status.start_time)
    limit = spec.active_deadline_seconds or spec.run_policy.active_deadline_seconds
    minimum = (spec.run_policy.scheduling_policy or Policy()).min_available
    return Workload(
        kind,
        namespace,
        meta.name,
        meta.uid,
        roles if kind == "MPIJob" else in_rank_order(roles),
        owner_of(meta),
        {key: value for key, value in (meta.labels or {}).items() if is_convention_key(key)},
        read_annotations(meta),
        terms=_volcano_terms(spec, settings) if kind == "VolcanoJob" else Terms(minimum or None),
        deadline=started + limit if started and limit and kind != "RayJob" else None,
        runtime=(ref.kind, namespace * (ref.kind == "TrainingRuntime"), ref.name)
        if (ref := spec.runtime_ref)
        else None,
    )


def decode_runtime(kind: str, runtime: Runtime, settings: Settings) -> TrainingRuntime:
    meta, policy = runtime.metadata, runtime.spec.ml_policy
    job_set = runtime.spec.template
    jobs = decode_workload("JobSet", replace(job_set, metadata=replace(job_set.metadata, name=meta.name)), settings)
    namespace = namespace_of(meta) * (kind == "TrainingRuntime")
    launcher_is_node = bool(policy.mpi and policy.mpi.run_launcher_as_node)
    return TrainingRuntime(kind, namespace, meta.name, jobs.roles, policy.num_nodes, launcher_is_node, jobs.annotations)
