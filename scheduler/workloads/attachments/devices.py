"""Counts the devices that a pod asks for through DRA."""

from collections import Counter

from scheduler.model.cards import Share
from scheduler.model.devices import (
    EXTENDED_NAMES,
    FIRST_SHARER,
    MOST_SHARERS,
    OVERSUBSCRIBED,
    SHARED_GPUS,
    UNCOUNTABLE_SLICES,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
)
from scheduler.model.indexes import is_listed
from scheduler.model.node_cards import CARDS_KIND, NodeCards
from scheduler.model.pod import Pod
from scheduler.model.resources import CLASS_PREFIX, DRA_PREFIX
from scheduler.workloads.attachments.needs import Needs, cited


def add_devices(pod: Pod, needs: Needs) -> None:
    classes: set[str] = set()
    for name, template in pod.device_claims:
        claim = _claim(pod, name, template, needs)
        if claim is None:
            continue
        if claim.deleting and not pod.node:
            needs.block(f"{cited(claim.kind, claim.name)} is being deleted")
        if not (template or pod.node) and OVERSUBSCRIBED.read(needs.lookup, name, pod.namespace):
            needs.unchecked.add(f"the limit of {MOST_SHARERS} pods on {cited(claim.kind, name)}")
        if claim.allocated is not None:
            # What went unchecked no longer matters, since kube-scheduler has found the devices.
            needs.claimed += _count(claim, Needs(needs.lookup))
            if pod.node and isinstance(cards := needs.lookup((CARDS_KIND, "", pod.node)), NodeCards):
                needs.on_cards.update(dict(claim.load_on(cards)))
            if not pod.node:
                needs.confine(claim.reach, f"without the devices allocated to {cited(claim.kind, claim.name)}")
        elif pod.node:
            needs.asked += _count(claim, Needs(needs.lookup))
        else:
            needs.unchecked.update(claim.unchecked)
            classes.update(request.device_class for request in claim.requests)
            _ask(pod, claim, needs, may_be_shared=not template)
    found = [needs.lookup(("DeviceClass", "", name)) for name in sorted(classes)]
    drivers = Counter(one.driver for one in found if isinstance(one, DeviceClass) and one.driver)
    needs.unchecked.update(f"overlap among the DeviceClasses of {name}" for name, count in drivers.items() if count > 1)
    for name, count in pod.shape.by_class_name:
        # Like an extended resource, this is charged to the pod, and not to the claim that kube-scheduler makes for it.
        request = DeviceRequest(name.removeprefix(CLASS_PREFIX), count, "")
        needs.asked[name] = -count
        for resource in _resources(request, Needs(needs.lookup) if pod.node else needs)[:1]:
            needs.asked.update(dict.fromkeys(_names(resource, needs), count))


def _claim(pod: Pod, name: str, template: str, needs: Needs) -> DeviceClaim | None:
    """A template stands in for its claim, which is made a moment after the pod."""
    claim = needs.lookup(("ResourceClaim", pod.namespace, name)) if name else None
    if claim is None and template:
        claim = needs.lookup(("ResourceClaimTemplate", pod.namespace, template))
    if isinstance(claim, DeviceClaim):
        return claim
    if not pod.node:
        needs.miss("ResourceClaimTemplate" if template else "ResourceClaim", template or name)
    return None


def _ask(pod: Pod, claim: DeviceClaim, needs: Needs, may_be_shared: bool) -> None:
    counts = _count(claim, needs)
    first = FIRST_SHARER.read(needs.lookup, claim.name, pod.namespace) if may_be_shared and counts else None
    if first:
        needs.share_node(*claim.key)
    if first and pod.uid not in first:
        needs.unchecked.add(f"the devices of {cited(claim.kind, claim.name)}, which are counted for another pod")
    else:
        needs.asked += counts


def _count(claim: DeviceClaim, needs: Needs) -> Counter[str]:
    counts = Counter[str]()
    for request in claim.requests:
        if share := _share(request, needs):
            counts[share.name] += bool(share.cards)
            continue
        if request.capacity is not None:
            needs.unchecked.add("requests for a device's capacity")
        for resource in _resources(request, needs):
            counts.update(dict.fromkeys(_names(resource, needs), request.count))
        if profile := _profile(request, needs):
            counts[profile] += request.count
    return +counts


def _profile(request: DeviceRequest, needs: Needs) -> str:
    device_class = needs.lookup(("DeviceClass", "", request.device_class))
    profile = request.profile or (device_class.profile if isinstance(device_class, DeviceClass) else "")
    return profile if profile and needs.knows("ResourceSlice", "MIG profiles") else ""


def _share(request: DeviceRequest, needs: Needs) -> Share | None:
    """Where the class selects all of a driver's GPUs, and those are all shared on the same terms."""
    found = needs.lookup(("DeviceClass", "", request.device_class))
    if not (isinstance(found, DeviceClass) and found.understood and found.resources == (DRA_PREFIX + found.driver,)):
        return None
    defaults, *others = SHARED_GPUS.read(needs.lookup, found.driver) or [None]
    if not defaults or others or UNCOUNTABLE_SLICES.read(needs.lookup, found.driver):
        return None
    return None if EXTENDED_NAMES.read(needs.lookup, found.accelerator) else request.share(found.driver, defaults)


def _names(resource: str, needs: Needs) -> tuple[str, ...]:
    """Pods that ask by an extended resource take the same devices, so everyone is counted under that name too."""
    return resource, *EXTENDED_NAMES.read(needs.lookup, resource)


def _resources(request: DeviceRequest, needs: Needs) -> tuple[str, ...]:
    name, by_name = request.device_class, (request.accelerator,) if request.accelerator else ()
    device_class = needs.lookup(("DeviceClass", "", name))
    if not isinstance(device_class, DeviceClass):
        if not by_name or is_listed(needs.lookup, "DeviceClass"):
            needs.miss("DeviceClass", name)
        return by_name
    if not device_class.understood:
        needs.unchecked.add(f"the CEL selectors of DeviceClass {name}")
        return device_class.resources
    if any(index.read(needs.lookup, device_class.driver) for index in (UNCOUNTABLE_SLICES, SHARED_GPUS)):
        needs.unchecked.add(f"devices of {device_class.driver} that several nodes or claims can share")
        return by_name
    return device_class.resources if needs.knows("ResourceSlice", f"DeviceClass {name}") else by_name
