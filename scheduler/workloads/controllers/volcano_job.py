"""Volcano's Job, for `berth place -f`. In a cluster its PodGroup says everything."""

from scheduler.model import wire
from scheduler.model.objects import Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.conventions import volcano
from scheduler.workloads.positions import Lookup, Position, in_role, index_of, workload_of

STORED_AS = "VolcanoJob"


class PartitionPolicy(wire.Wire, frozen=True):
    partition_size: wire.Int32 = 1
    min_partitions: wire.Int32 = 0
    network_topology: volcano.NetworkTopology | None = None


class Task(wire.Name, frozen=True):
    replicas: wire.Int32 = 1
    template: wire.Pod = wire.Pod()
    min_available: wire.Int32 | None = None
    partition_policy: PartitionPolicy | None = None

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        partitions = self.partition_policy or PartitionPolicy()
        return partitions.min_partitions * partitions.partition_size or self.replicas


class JobSpec(wire.Wire, frozen=True):
    tasks: tuple[Task, ...] = ()
    queue: str = ""
    network_topology: volcano.NetworkTopology | None = None
    min_available: wire.Int32 | None = None


class Job(wire.Object, frozen=True):
    spec: JobSpec = JobSpec()


def _pod_group(spec: JobSpec, tasks: dict[str, Task]) -> volcano.PodGroup:
    """The one that Volcano's controller would write."""
    minimums = {name: task.minimum for name, task in tasks.items()}
    policies = tuple(
        volcano.SubGroupPolicy(
            name,
            partitions.partition_size,
            partitions.min_partitions,
            wire.LabelSelector({volcano.TASK: name}),
            (volcano.PARTITION,),
            partitions.network_topology,
        )
        for name, task in tasks.items()
        if (partitions := task.partition_policy)
    )
    minimum = spec.min_available or sum(minimums.values())
    return volcano.PodGroup(spec=volcano.PodGroupSpec(minimum, minimums, spec.queue, spec.network_topology, policies))


def read_volcano_job(source: Source, job: Job) -> Workload:
    tasks = {task.name or f"default{index}": task for index, task in enumerate(job.spec.tasks)}
    roles = [
        WorkloadRole(
            name,
            task.replicas,
            source.pod(task.template, {volcano.TASK: name}),
            pods_per_replica=max(task.partition_policy.partition_size, 1) if task.partition_policy else 1,
        )
        for name, task in tasks.items()
    ]
    return source.with_roles(roles, terms=volcano.pod_group_terms(_pod_group(job.spec, tasks), source.settings))


def _locate(pod: Pod, lookup: Lookup) -> Position:
    assert pod.owner
    workload = workload_of(pod, lookup, STORED_AS, pod.owner.name)
    task, index = pod.labels.get(volcano.TASK, ""), index_of(pod, volcano.TASK_INDEX)
    return in_role(STORED_AS, pod.owner.name, workload, task, index)._replace(automatic=True, lineage=pod.owner)


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    partition = index // role.pods_per_replica
    return labelled(role.template, {volcano.TASK_INDEX: str(index), volcano.PARTITION: str(partition)})


VOLCANO_JOB = Controller(
    "Job",
    "batch.volcano.sh",
    ("v1alpha1",),
    Job,
    read_volcano_job,
    stored_as=STORED_AS,
    watched=False,
    locate=_locate,
    make_pod=_make_pod,
)
