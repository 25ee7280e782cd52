"""Folds a pod's volumes, DRA claims and cards into its shape, so that the planner sees one kind of request."""

from msgspec.structs import replace

from scheduler.model.indexes import DEVICES, UNKNOWN_FIELDS, VOLUMES, Lookup
from scheduler.model.objects import Key, Named
from scheduler.model.pod import Pod, shared
from scheduler.model.resources import resources, total
from scheduler.model.volumes import VolumeClaim
from scheduler.workloads.attachments.cards import with_cards
from scheduler.workloads.attachments.devices import add_devices
from scheduler.workloads.attachments.needs import Needs
from scheduler.workloads.attachments.volumes import CLAIM, add_volumes


def with_attachments(pod: Pod, lookup: Lookup) -> Pod:
    if pod.containers and not pod.finished:
        pod = with_cards(pod, lookup)
    if not pod.has_claims or pod.finished:
        return pod
    shape, unknown_fields = pod.shape, set(pod.shape.unknown_fields)

    def examining(key: Key) -> Named | None:
        if (found := lookup(key)) and not pod.node:
            unknown_fields.update(found.unknown_fields)
        return found

    needs = Needs(examining, masks=set(shape.constraints.masks))
    add_devices(pod, needs)
    add_volumes(pod, needs)
    uses = {DEVICES: pod.device_claims or shape.by_class_name, VOLUMES: pod.volume_claims or pod.scratch_volumes}
    for family in (family for family, used in uses.items() if used and not pod.node):
        unknown_fields |= UNKNOWN_FIELDS.read(lookup, family)
    shape = replace(
        shape,
        requests=total((shape.requests, resources(needs.asked))),
        constraints=replace(shape.constraints, masks=tuple(sorted(needs.masks, key=lambda mask: mask.text))),
        unchecked=tuple(sorted({*shape.unchecked, *needs.unchecked})),
        unknown_fields=tuple(sorted(unknown_fields)),
    )
    return replace(
        pod,
        shape=shared(shape.using(needs.uses)),
        claimed=resources(needs.claimed),
        on_cards=pod.on_cards or resources(needs.on_cards),
        mounts=tuple(sorted(needs.mounts)),
    )


def late_with_attachments(template: Pod, member: Pod, lookup: Lookup) -> Pod:
    """A StatefulSet's claims outlive its pods. Where this member has found its own bound, the late ones need none."""

    def is_kept(volume: str) -> bool:
        name = f"{volume}-{member.name}"
        claim = lookup((CLAIM, member.namespace, name)) if name in member.volume_claims else None
        return isinstance(claim, VolumeClaim) and claim.bound

    new = tuple((volume, request) for volume, request in template.scratch_volumes if not is_kept(volume))
    return with_attachments(replace(template, scratch_volumes=new), lookup)
