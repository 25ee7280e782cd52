"""Decodes Dynamic Resource Allocation objects. kube-scheduler does the allocating; Berth only counts."""

from collections import Counter

from scheduler.kube import wire
from scheduler.kube.common import namespace_of, node_terms
from scheduler.model.objects import DeviceClaim, DeviceSlice
from scheduler.model.resources import DRA_MIG, DRA_PREFIX, WHOLE_DEVICES, resources
from scheduler.model.settings import Settings


class Attribute(wire.Wire, frozen=True):
    string: str | None = None


class Attributes(wire.Wire, frozen=True):
    type: Attribute = Attribute()
    product_name: Attribute = Attribute()


class DeviceTaint(wire.Wire, frozen=True):
    effect: str = ""


class Device(wire.Name, frozen=True):
    attributes: Attributes = Attributes()
    taints: tuple[DeviceTaint, ...] = ()


class Pool(wire.Name, frozen=True):
    generation: int = 0


class SliceSpec(wire.Wire, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] | None = None


class Slice(wire.Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class DeviceRequest(wire.Wire, frozen=True):
    device_class_name: str = ""
    count: int = 1
    allocation_mode: str = "ExactCount"
    admin_access: bool = False
    selectors: tuple[wire.Wire, ...] = ()
    exactly: "DeviceRequest | None" = None
    first_available: "tuple[DeviceRequest, ...]" = ()


class Result(wire.Wire, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class Devices(wire.Wire, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None
    constraints: tuple[wire.Wire, ...] = ()
    results: tuple[Result, ...] = ()


class ClaimSpec(wire.Wire, frozen=True):
    devices: Devices = Devices()
    spec: "ClaimSpec | None" = None


class Allocation(wire.Wire, frozen=True):
    devices: Devices = Devices()
    node_selector: wire.NodeSelector | None = None


class ClaimStatus(wire.Wire, frozen=True):
    allocation: Allocation | None = None


class Claim(wire.Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


def decode_slice(kind: str, published: Slice) -> DeviceSlice:
    spec, resource = published.spec, DRA_PREFIX + published.spec.driver
    devices, product = {}, ""
    for device in spec.devices or () if resource in WHOLE_DEVICES else ():
        device_type = device.attributes.type.string or "gpu"
        if any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints):
            continue
        if device_type in ("gpu", "amdgpu", "mig"):
            devices[device.name] = DRA_MIG if device_type == "mig" else resource
            product = (device.attributes.product_name.string or product).replace(" ", "-")
    name = published.metadata.name
    return DeviceSlice(
        kind, "", name, spec.node_name, spec.driver, spec.pool.name, spec.pool.generation, devices, product
    )


def decode_claim(kind: str, claim: Claim, settings: Settings) -> DeviceClaim:
    devices = (claim.spec.spec or claim.spec).devices
    counts, unchecked = Counter[str](), {"device constraints"} if devices.constraints else set()
    for outer in devices.requests or ():
        request = outer.exactly or next(iter(outer.first_available), outer)
        resource = DRA_PREFIX + settings.device_classes.get(request.device_class_name, request.device_class_name)
        if resource not in (*WHOLE_DEVICES, DRA_MIG):
            unchecked.add(f"device class {request.device_class_name}")
        elif not request.admin_access:
            counts[resource] += max(request.count, 1)
        doubts = {
            "CEL device selectors": request.selectors,
            "firstAvailable alternatives": len(outer.first_available) > 1,
            "allocationMode All, counted as one device": request.allocation_mode == "All",
        }
        unchecked |= {what for what, present in doubts.items() if present}
    allocation = claim.status.allocation
    return DeviceClaim(
        kind,
        namespace_of(claim.metadata),
        claim.metadata.name,
        resources(counts),
        tuple(sorted(unchecked)),
        tuple((r.driver, r.pool, r.device) for r in allocation.devices.results if not r.admin_access)
        if allocation
        else None,
        node_terms(allocation.node_selector) if allocation and allocation.node_selector else None,
    )
