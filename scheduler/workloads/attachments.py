"""Folds a pod's volumes and DRA claims into its shape, so that the planner sees one kind of request."""

from msgspec.structs import replace

from scheduler.model.objects import DeviceClaim, Volume, VolumeClaim
from scheduler.model.pod import Pod, shared
from scheduler.model.resources import Resources, total
from scheduler.model.selectors import AnyOf, on_node
from scheduler.workloads.controllers import Lookup


def with_attachments(pod: Pod, lookup: Lookup) -> Pod:
    if not (pod.device_claims or pod.volume_claims):
        return pod
    reach: list[AnyOf | None] = []
    unchecked = set(pod.shape.unchecked)
    asked: list[Resources] = [pod.shape.requests]
    claimed: list[Resources] = []

    for name, template in pod.device_claims:
        claim = lookup(("ResourceClaim", pod.namespace, name)) if name else None
        claim = claim or (lookup(("ResourceClaimTemplate", pod.namespace, template)) if template else None)
        if not isinstance(claim, DeviceClaim):
            unchecked.add(f"device claim {template or name}, which was not found")
        elif claim.allocated is None:
            asked.append(claim.requests)
            unchecked.update(claim.unchecked)
        else:
            claimed.append(claim.requests)
            reach.append(claim.reach)

    for name in () if pod.node else pod.volume_claims:
        request = lookup(("PersistentVolumeClaim", pod.namespace, name))
        volume = lookup(("PersistentVolume", "", request.volume)) if isinstance(request, VolumeClaim) else None
        if isinstance(volume, Volume):
            reach.append(volume.reach)
        elif isinstance(request, VolumeClaim) and request.selected_node:
            reach.append(on_node(request.selected_node))
        else:
            unchecked.add("unbound volumes")

    constraints = pod.shape.constraints
    required = (*constraints.required, *sorted({choices for choices in reach if choices is not None}, key=repr))
    shape = replace(
        pod.shape,
        requests=total(asked),
        constraints=replace(constraints, required=required),
        unchecked=tuple(sorted(unchecked)),
    )
    return replace(pod, shape=shared(shape), claimed=total(claimed))
