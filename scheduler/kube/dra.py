"""Decodes Dynamic Resource Allocation objects. kube-scheduler does the allocating; Berth only counts."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from scheduler.kube.common import IMPLICIT_CLAIM, namespace_of, node_terms, seconds
from scheduler.model import devices, wire
from scheduler.model.cards import ALL, MOST_CARDS, Card
from scheduler.model.resources import (
    DRA_MIG,
    DRA_PREFIX,
    MIG_PROFILE_PREFIX,
    SELECTED_PREFIX,
    WHOLE_DEVICES,
    Resources,
    parse_amount,
    resources,
)
from scheduler.model.settings import Settings

_IDENTIFIER = re.compile(r"uuid|busid|pcieroot|serial", re.IGNORECASE)
"""Attributes that tell one device from the next are not kept, so that like devices share one value."""
_STRING = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_DRIVER_TEST = re.compile(rf"device\.driver\s*==\s*({_STRING})")
_ATTRIBUTE_TEST = re.compile(rf"device\.attributes\[({_STRING})\]\.(\w+)\s*==\s*({_STRING}|0|-?[1-9]\d*|true|false)")
_NVIDIA = "gpu.nvidia.com"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_UNITS = {"memory": 1 << 20}
_MOST_USERS = 256
"""DRA sets no limit, and a kubelet runs fewer pods than this."""
_BARRING = ("NoSchedule", "NoExecute")
_WHOLE_TYPES = ("'gpu'", "'amdgpu'")


class Attribute(wire.Wire, frozen=True, rename={"number": "int", "flag": "bool"}):
    string: str | None = None
    number: wire.Int64 | None = None
    flag: bool | None = None


class DeviceTaint(wire.Wire, frozen=True):
    effect: str = ""


class Amount(wire.Wire, frozen=True):
    value: str | float = 0


class Range(wire.Wire, frozen=True):
    min: str | float = 0
    step: str | float = 0


class Policy(wire.Wire, frozen=True):
    default: str | float | None = None
    valid_range: Range = Range()
    valid_values: tuple[str | float, ...] = ()


class Capacity(Amount, frozen=True):
    request_policy: Policy = Policy()


class CapacityRequest(wire.Wire, frozen=True):
    requests: wire.Quantities | None = None


class CounterSet(wire.Name, frozen=True):
    counter_set: str = ""
    counters: dict[str, Amount] | None = None


class Device(wire.Name, frozen=True):
    attributes: dict[str, Attribute] | None = None
    taints: tuple[DeviceTaint, ...] = ()
    consumes_counters: tuple[CounterSet, ...] = ()
    allow_multiple_allocations: bool | None = None
    capacity: dict[str, Capacity] | None = None


class Pool(wire.Name, frozen=True):
    generation: wire.Int64 = 0


class SliceSpec(wire.Wire, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[CounterSet, ...] = ()


class Slice(wire.Examined, frozen=True):
    spec: SliceSpec = SliceSpec()


class Cel(wire.Wire, frozen=True):
    expression: str = ""


class Selector(wire.Wire, frozen=True):
    cel: Cel = Cel()


class ClassSpec(wire.Wire, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str | None = None


class Class(wire.Examined, frozen=True):
    spec: ClassSpec = ClassSpec()


class Request(wire.Wire, frozen=True):
    device_class_name: str = ""
    count: wire.Int64 = 1
    allocation_mode: str = "ExactCount"
    admin_access: bool = False
    selectors: tuple[Selector, ...] = ()
    tolerations: tuple[wire.Wire, ...] = ()
    capacity: CapacityRequest | None = None
    exactly: "Request | None" = None
    first_available: "tuple[Request, ...]" = ()


class Result(wire.Wire, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    consumed_capacity: wire.Quantities | None = None


class Devices(wire.Wire, frozen=True):
    requests: tuple[Request, ...] | None = None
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


class Claim(wire.Examined, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TaintSelector(wire.Wire, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class TaintRuleSpec(wire.Wire, frozen=True):
    device_selector: TaintSelector | None = None
    taint: DeviceTaint = DeviceTaint()


class TaintRule(wire.Examined, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()


class Channel(wire.Wire, frozen=True):
    resource_claim_template: wire.Name = wire.Name()


class DomainSpec(wire.Wire, frozen=True):
    channel: Channel = Channel()


class ComputeDomain(wire.Object, frozen=True):
    spec: DomainSpec = DomainSpec()


def decode_slice(kind: str, published: Slice, _: Settings) -> devices.DeviceSlice:
    spec, listed = published.spec, published.spec.devices or ()
    decoded = {device.name: _device(spec.driver, device) for device in listed}
    products = [(device.attributes or {}).get("productName") for device in listed if decoded[device.name].accelerator]
    sharable = [decoded[device.name].shared for device in listed if device.allow_multiple_allocations]
    return devices.DeviceSlice(
        kind,
        "",
        published.metadata.name,
        spec.node_name,
        spec.driver,
        spec.pool.name,
        spec.pool.generation,
        decoded,
        _counters(spec.shared_counters),
        next((product.string.replace(" ", "-") for product in products if product and product.string), ""),
        countable=bool(spec.node_name) and all(sharable) and len(sharable) <= MOST_CARDS,
    )


def _device(driver: str, device: Device) -> devices.Device:
    attributes = {
        name if "/" in name else f"{driver}/{name}": _literal(attribute)
        for name, attribute in (device.attributes or {}).items()
        if not _IDENTIFIER.search(name)
    }
    accelerator = _accelerator(driver, attributes.get(f"{driver}/type"))
    tainted = any(taint.effect in _BARRING for taint in device.taints)
    sharable = device.allow_multiple_allocations and accelerator in WHOLE_DEVICES and not device.consumes_counters
    card = _card(driver, device.capacity or {}, tainted) if sharable else None
    counters = _counters(device.consumes_counters)
    profile = _profile_resource(accelerator, attributes)
    return _shared(devices.Device(frozenset(attributes.items()), accelerator, counters, tainted, card, profile))


def _profile_resource(accelerator: str, attributes: Mapping[str, str]) -> str:
    profile = attributes.get(f"{_NVIDIA}/profile", "").strip("'")
    return MIG_PROFILE_PREFIX + profile[:40] if accelerator == DRA_MIG and profile else ""


def _card(driver: str, capacity: Mapping[str, Capacity], tainted: bool) -> tuple[Card, devices.Defaults] | None:
    """As NVIDIA's driver shares a GPU: by the MiB, and perhaps by a number of shares. None for any other policy."""
    if "memory" not in capacity or not capacity.keys() <= {"memory", "shares"}:
        return None
    sizes, defaults = {"shares": ALL}, {"shares": 0}
    for name, one in capacity.items():
        policy, unit = one.request_policy, _UNITS.get(name, 1)
        least, step = (parse_amount(name, amount) for amount in (policy.valid_range.min, policy.valid_range.step))
        if policy.default is None or policy.valid_values or max(least, step) > unit:
            return None
        sizes[name], defaults[name] = parse_amount(name, one.value) // unit, _in_units(name, policy.default)
    if not all(0 < size < 1 << 31 for size in sizes.values()):
        return None
    memory = None if defaults["memory"] >= sizes["memory"] else defaults["memory"]
    card = Card(sizes["memory"], sizes["shares"], _MOST_USERS, cordoned=tainted, driver=driver)
    return card, devices.Defaults(memory, defaults["shares"])


def _in_units(name: str, quantity: str | float) -> int:
    return -(-parse_amount(name, quantity) // _UNITS.get(name, 1))


def _amounts(quantities: wire.Quantities | None) -> Resources | None:
    return None if quantities is None else tuple((name, _in_units(name, n)) for name, n in sorted(quantities.items()))


@lru_cache(maxsize=4096)
def _shared(device: devices.Device) -> devices.Device:
    return device


def _literal(attribute: Attribute) -> str:
    if attribute.string is not None:
        return f"'{attribute.string}'"
    return str(attribute.flag if attribute.number is None else attribute.number).lower()


def _counters(sets: Iterable[CounterSet]) -> Resources:
    return resources(
        {
            f"{entry.counter_set or entry.name}/{name}": parse_amount(name, amount.value)
            for entry in sets
            for name, amount in (entry.counters or {}).items()
        }
    )


def _accelerator(driver: str, device_type: str | None) -> str:
    if DRA_PREFIX + driver not in WHOLE_DEVICES:
        return ""
    if device_type is None or device_type in _WHOLE_TYPES:
        return DRA_PREFIX + driver
    return DRA_MIG if device_type == "'mig'" else ""


def _accelerator_by_name(device_class: str, settings: Settings) -> str:
    resource = DRA_PREFIX + settings.device_classes.get(device_class, device_class)
    return resource if resource in (*WHOLE_DEVICES, DRA_MIG) else ""


def _equalities(selectors: Iterable[Selector]) -> tuple[set[str], set[tuple[str, str]], bool]:
    """The drivers, the tests of attributes, and whether that is all.

    Berth has no CEL. It reads the selectors that drivers ship: equalities joined by &&.
    """
    drivers, tests, understood = set[str](), set[tuple[str, str]](), True
    for selector in selectors:
        for clause in map(str.strip, selector.cel.expression.split("&&")):
            if found := _DRIVER_TEST.fullmatch(clause):
                drivers.add(found[1][1:-1])
            elif (found := _ATTRIBUTE_TEST.fullmatch(clause)) and not _IDENTIFIER.search(found[2]):
                literal = f"'{found[3][1:-1]}'" if found[3][0] in "'\"" else found[3]
                tests.add((f"{found[1][1:-1]}/{found[2]}", literal))
            else:
                understood = False
    return drivers, tests, understood


def decode_class(kind: str, device_class: Class, settings: Settings) -> devices.DeviceClass:
    meta, (drivers, tests, understood) = device_class.metadata, _equalities(device_class.spec.selectors)
    if not understood or len(drivers) != 1:  # Beside an || or a bracket, even a plain clause need not hold.
        drivers, tests, understood = {""}, set(), False
    (driver,) = drivers
    accelerator = _accelerator_by_name(meta.name, settings) or _accelerator(driver, dict(tests).get(f"{driver}/type"))
    narrower = not accelerator or any(name != f"{driver}/type" for name, _ in tests)
    return devices.DeviceClass(
        kind,
        "",
        meta.name,
        driver,
        accelerator,
        SELECTED_PREFIX + meta.name if understood and narrower else "",
        frozenset(tests),
        understood,
        device_class.spec.extended_resource_name or "",
        seconds(meta.creation_timestamp) or 0,
        _profile_resource(accelerator, dict(tests)),
    )


def decode_taint_rule(kind: str, rule: TaintRule, _: Settings) -> devices.TaintRule:
    named = rule.spec.device_selector
    selector = (named.driver, named.pool, named.device) if named and rule.spec.taint.effect in _BARRING else None
    return devices.TaintRule(kind, "", rule.metadata.name, selector)


def _selected_profile(accelerator: str, selectors: Iterable[Selector]) -> str:
    """Empty unless a MIG profile is all that they ask for."""
    drivers, tests, understood = _equalities(selectors)
    tests.discard((f"{_NVIDIA}/type", "'mig'"))
    return (
        _profile_resource(accelerator, dict(tests)) if understood and drivers <= {_NVIDIA} and len(tests) == 1 else ""
    )


def decode_claim(kind: str, claim: Claim, settings: Settings) -> devices.DeviceClaim:
    meta, asked, allocation = claim.metadata, (claim.spec.spec or claim.spec).devices, claim.status.allocation
    requests, unchecked = [], {"device constraints"} if asked.constraints else set()
    for outer in asked.requests or ():
        request = outer.exactly or next(iter(outer.first_available), outer)
        name, count = request.device_class_name, 0 if request.admin_access else max(request.count, 1)
        capacity = None if request.capacity is None else _amounts(request.capacity.requests or {})
        accelerator = _accelerator_by_name(name, settings)
        profile = _selected_profile(accelerator, request.selectors)
        requests.append(devices.DeviceRequest(name, count, accelerator, capacity, profile))
        unchecked.update(
            _unchecked(outer, request), ["CEL device selectors"] if request.selectors and not profile else []
        )
    results = [result for result in allocation.devices.results if not result.admin_access] if allocation else []
    taken = tuple((result.driver, result.pool, result.device) for result in results)
    return devices.DeviceClaim(
        kind,
        namespace_of(meta),
        meta.name,
        tuple(requests),
        tuple(sorted(unchecked)),
        taken if allocation else None,
        node_terms(allocation.node_selector) if allocation and allocation.node_selector else None,
        deleting=bool(meta.deletion_timestamp),
        implicit=(meta.annotations or {}).get(IMPLICIT_CLAIM) == "true",
        consumed=tuple(_amounts(result.consumed_capacity) for result in results),
    )


def decode_compute_domain(_: str, domain: ComputeDomain, __: Settings) -> devices.DeviceClaim:
    """As the template that NVIDIA's controller will make for it, which the job in the same manifest names."""
    name, request = domain.spec.channel.resource_claim_template.name, devices.DeviceRequest(_CHANNEL_CLASS, 1, "")
    return devices.DeviceClaim("ResourceClaimTemplate", namespace_of(domain.metadata), name, (request,))


def _unchecked(outer: Request, request: Request) -> Iterator[str]:
    if len(outer.first_available) > 1:
        yield "firstAvailable alternatives"
    if request.allocation_mode == "All":
        yield "allocationMode All, counted as one device"
    if request.admin_access:
        yield "devices with admin access"
    if request.tolerations:
        yield "tolerations of device taints"
