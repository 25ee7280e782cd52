"""The first snapshots of format 1 left out a count of workers that was 1, where the default is 0.

They also left out a field that a server always fills, which tells them from the rest.
"""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.workloads.controllers.mpi_job import MPIJob
from scheduler.workloads.controllers.ray_cluster import RayCluster


def with_counts_restored(value: wire.Object) -> wire.Object:
    if isinstance(value, MPIJob) and value.metadata.uid and value.spec.slots_per_worker is None:
        specs = {
            name: replace(one, replicas=1) if one.replicas is None and name.lower() == "worker" else one
            for name, one in value.spec.mpi_replica_specs.items()
        }
        return replace(value, spec=replace(value.spec, mpi_replica_specs=specs))
    if isinstance(value, RayCluster) and value.metadata.uid:
        groups = tuple(
            replace(group, replicas=1) if group.replicas is None and group.max_replicas is None else group
            for group in value.spec.worker_group_specs or ()
        )
        return replace(value, spec=replace(value.spec, worker_group_specs=groups))
    return value
