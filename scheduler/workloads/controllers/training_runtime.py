"""TrainingRuntime and ClusterTrainingRuntime: the JobSet that a TrainJob fills in."""

from scheduler.model import wire
from scheduler.model.objects import Named
from scheduler.workloads.controllers.base import Controller, Source
from scheduler.workloads.controllers.job_set import JobSet

TRAINER_GROUP = "trainer.kubeflow.org"
NAMESPACED, CLUSTER_WIDE = "TrainingRuntime", "ClusterTrainingRuntime"


class Mpi(wire.Wire, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(wire.Wire, frozen=True):
    num_nodes: wire.Int32 = 1
    mpi: Mpi | None = None


class RuntimeSpec(wire.Wire, frozen=True):
    ml_policy: MlPolicy = MlPolicy()
    template: JobSet = JobSet()


class Runtime(wire.Object, frozen=True):
    spec: RuntimeSpec = RuntimeSpec()


class TrainingRuntime(Named, frozen=True):
    spec: RuntimeSpec
    """Not decoded, since a TrainJob patches its templates field by field."""


def _read(source: Source, runtime: Runtime) -> TrainingRuntime:
    kind, namespace, name = source.workload.key
    return TrainingRuntime(kind, namespace if kind == NAMESPACED else "", name, runtime.spec)


TRAINING_RUNTIME = Controller(NAMESPACED, TRAINER_GROUP, ("v1alpha1",), Runtime, _read)
CLUSTER_TRAINING_RUNTIME = Controller(CLUSTER_WIDE, TRAINER_GROUP, ("v1alpha1",), Runtime, _read, namespaced=False)
