"""RayService. Each RayCluster that it makes is a gang, and gets its labels and annotations."""

from scheduler.model import wire
from scheduler.workloads.controllers.base import Controller, same_as
from scheduler.workloads.controllers.ray_cluster import ClusterSpec, read_cluster


class Spec(wire.Wire, frozen=True):
    ray_cluster_config: ClusterSpec = ClusterSpec()


class RayService(wire.Object, frozen=True):
    spec: Spec = Spec()


RAY_SERVICE = Controller(
    "RayService",
    "ray.io",
    ("v1",),
    RayService,
    lambda source, service: read_cluster(source, service.spec.ray_cluster_config),
    watched=False,
    creates=same_as("RayCluster"),
    remark="this is for one RayCluster; an upgrade without downtime runs a second beside it",
)
