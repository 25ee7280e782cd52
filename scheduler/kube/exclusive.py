"""What a pod's own spec takes on its node that another's may not: host ports, and disks named without a claim."""

from collections.abc import Iterator

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.pod import Shape, shared
from scheduler.model.uses import Sharing, Use
from scheduler.model.volumes import IN_TREE_RULES


def host_ports(spec: wire.PodSpec) -> Iterator[Use]:
    """A port on every address conflicts with the same port on any one of them."""
    sidecars = [container for container in spec.init_containers or () if container.restart_policy == "Always"]
    for container in (*(spec.containers or ()), *sidecars):
        for port in container.ports or ():
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number <= 0:
                continue
            name = f"host port {port.protocol or 'TCP'}/{number}"
            if port.address in ("", "0.0.0.0"):
                yield Use(name, Sharing.ONE_PER_NODE)
            else:
                yield Use(name, Sharing.BESIDE_OTHERS)
                yield Use(f"{name} on {port.address}", Sharing.ONE_PER_NODE)


def with_inline_disks(shape: Shape, spec: wire.PodSpec) -> Shape:
    if not spec.volumes or not (disks := list(_inline_disks(spec))):
        return shape
    if not spec.node_name and any(one.aws_elastic_block_store or one.gce_persistent_disk for one in spec.volumes):
        shape = replace(shape, unchecked=(*shape.unchecked, IN_TREE_RULES))
    return shared(shape.using(disks))


def _inline_disks(spec: wire.PodSpec) -> Iterator[Use]:
    for volume in spec.volumes or ():
        if disk := volume.aws_elastic_block_store:
            yield Use(f"EBS volume {disk.volume_id}", Sharing.ONE_PER_NODE)
        elif disk := volume.gce_persistent_disk:
            yield _mounted(f"GCE disk {disk.pd_name}", disk)
        elif disk := volume.iscsi:
            yield _mounted(f"iSCSI target {disk.iqn}", disk)
        elif disk := volume.rbd:
            for monitor in disk.monitors or ():
                yield _mounted(f"RBD image {disk.pool}/{disk.image} at {monitor}", disk)


def _mounted(name: str, disk: wire.Disk) -> Use:
    return Use(name, Sharing.BESIDE_OTHERS if disk.read_only else Sharing.ONE_PER_NODE)
