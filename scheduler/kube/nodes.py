"""Decodes a node: its size, its place in the network, the links inside it and its health."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from msgspec.structs import replace

from scheduler.kube.common import interned, seconds
from scheduler.kube.files import read_text
from scheduler.kube.hami import is_left_behind, read_cards
from scheduler.model import formats, hami, keys, wire
from scheduler.model.autoscaling import KEEPING
from scheduler.model.cards import size_of_cards
from scheduler.model.departures import Departure, announced_departure
from scheduler.model.images import sized
from scheduler.model.node import (
    ABOUT_TO_GO,
    DEFAULT_PODS,
    Node,
    Protection,
    Sharing,
    Unchecked,
    label_number,
    product_of,
)
from scheduler.model.resources import NVIDIA_GPU, PODS, WHOLE_DEVICES, parse_amounts, resources
from scheduler.model.selectors import CORDON, NOT_READY, Taint
from scheduler.model.settings import Settings
from topology.catalogue import catalogue_layout
from topology.errors import InputError
from topology.layout import Layout
from topology.schemes import read_site
from topology.smi import parse_matrix

_GFD = "nvidia.com/gpu."


@cache
def saved_layout(file: Path) -> Layout:
    try:
        return parse_matrix(read_text(file))
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def decode_node(node: wire.Node, settings: Settings) -> Node:
    meta, status = node.metadata, node.status
    if not meta.name:
        raise InputError("the node has no metadata.name")
    labels = interned(meta.labels)
    labels.pop("nvidia.com/gfd.timestamp", None)
    capacity = parse_amounts(status.capacity or {})
    allocatable = {PODS: DEFAULT_PODS} | (parse_amounts(status.allocatable or {}) or capacity)
    conditions = {condition.type: condition.status for condition in status.conditions or ()}
    taints = set(node.spec.taints or ())
    taints |= {CORDON} if node.spec.unschedulable else set[Taint]()
    taints |= {NOT_READY} if conditions.get("Ready", "True") != "True" else set[Taint]()

    product = product_of(labels)
    sharing = _sharing(product, labels, allocatable)
    gpus = label_number(labels, _GFD + "count") or capacity.get(NVIDIA_GPU) or allocatable.get(NVIDIA_GPU, 0)
    offered, left_behind = capacity.get(NVIDIA_GPU, 0), False
    if registers := hami.REGISTER in (meta.annotations or {}):
        time_slices = label_number(labels, _GFD + "replicas") if sharing else 1
        registers = not (left_behind := is_left_behind(meta.annotations or {}, offered, time_slices))
    if labels.get(_GFD + "sharing-strategy") == "none" and not registers:
        gpus = max(gpus, offered)  # GFD counts one model, and the node may have several.
    layout, free, warnings = (None, None, []) if sharing or registers else _links(node, product, gpus, settings)
    if left_behind:
        warnings.append(
            f"HAMi's plugin has left it; remove the annotation with `kubectl annotate node NAME {hami.REGISTER}-`"
        )
    bad, announced = _bad_condition(labels, conditions, settings), announced_departure(labels, node.spec.taints or ())
    decoded = Node(
        meta.name,
        labels,
        resources(allocatable),
        read_site(labels, settings.topology),
        tuple(sorted(taints, key=repr)),
        product,
        sharing,
        layout,
        free,
        "invalid MIG configuration" if product.endswith("-MIG-INVALID") else bad or (ABOUT_TO_GO if announced else ""),
        _degraded(labels, allocatable, capacity),
        tuple(warnings),
        tuple(sorted(taints.difference(node.spec.taints or ()), key=repr)),
        seconds(meta.creation_timestamp) or 0,
        _protection(meta.annotations or {}),
        features=_one_copy(status.declared_features or ()),
        unchecked=tuple(Unchecked(f"Node.{path}, a field that Berth does not know") for path in node.unknown_fields),
        departure=announced or (Departure(f"has {bad}") if bad else None),
        images=tuple(sized(name, image.size_bytes) for image in status.images or () for name in image.names or ()),
    )
    if registers:
        return _with_cards(decoded, node, settings)
    if not sharing and allocatable.get(NVIDIA_GPU, 0) > gpus:
        warning = f"it offers {allocatable[NVIDIA_GPU]:,} {NVIDIA_GPU} and has {gpus} GPUs, so those count as slices"
        return replace(decoded, sharing="shared", layout=None, free_gpus=None, warnings=(warning,))
    return decoded


@lru_cache(maxsize=256)
def _one_copy(features: tuple[str, ...]) -> tuple[str, ...]:
    return features


def _with_cards(decoded: Node, node: wire.Node, settings: Settings) -> Node:
    """Under HAMi the kubelet offers each card many times over, and admits no GPU pod without the handshake."""
    annotations, allocatable = node.metadata.annotations or {}, dict(decoded.allocatable)
    decoded = replace(decoded, lock=annotations.get(hami.LOCK, ""))
    try:
        registered = read_cards(annotations)
    except InputError as error:
        fault = decoded.fault or hami.UNCOUNTED
        return replace(decoded, sharing="shared", fault=fault, warnings=(f"{error}, so it gets no GPU pods",))
    cards = tuple(registered.values())
    product = decoded.product or cards[0].model.removeprefix("NVIDIA-").replace(" ", "-")
    layout, _, warnings = _links(node, product, len(cards), settings)
    if not settings.hami:
        warnings.append("it runs HAMi's device plugin and the setting hami is off, so it gets no GPU pods")
    plugin = "" if allocatable.get(NVIDIA_GPU) or not any(card.usable for card in cards) else hami.DOWN
    return replace(
        decoded,
        allocatable=resources(allocatable | size_of_cards(cards) | {NVIDIA_GPU: sum(card.usable for card in cards)}),
        product=product,
        sharing="",
        layout=layout,
        fault=decoded.fault or (plugin if settings.hami else hami.OFF),
        degraded=decoded.degraded or not all(card.healthy for card in cards),
        warnings=tuple(warnings),
        cards=cards,
        card_ids=tuple(registered),
    )


def _protection(annotations: Mapping[str, str]) -> Protection | None:
    marks = frozenset(KEEPING.keys() & annotations.keys())
    record = formats.decode_if_sound(annotations.get(keys.PROTECTED), formats.ProtectionRecord)
    return Protection(marks, record) if marks or record else None


def _sharing(product: str, labels: Mapping[str, str], allocatable: Mapping[str, int]) -> Sharing:
    if "-MIG-" in product:
        return "mig"
    renamed = allocatable.get(NVIDIA_GPU + ".shared")
    replicated = label_number(labels, _GFD + "replicas") > 1 or labels.get(_GFD + "sharing-strategy") in (
        "time-slicing",
        "mps",
    )
    return "shared" if product.endswith("-SHARED") or (replicated and not renamed) else ""


def _bad_condition(labels: Mapping[str, str], conditions: Mapping[str, str], settings: Settings) -> str:
    if labels.get("oci.oraclecloud.com/host.health") == "UNHEALTHY":
        return "host.health=UNHEALTHY"
    bad = settings.bad_conditions
    return next(
        (f"{name}={status}" for name, status in conditions.items() if name in bad and status == str(bad[name])), ""
    )


def _degraded(labels: Mapping[str, str], allocatable: Mapping[str, int], capacity: Mapping[str, int]) -> bool:
    speed, expected = (
        label_number(labels, f"backend.coreweave.cloud/speed.{which}") for which in ("current", "expected")
    )
    if 0 < speed < expected or any(allocatable.get(name, 0) < capacity.get(name, 0) for name in WHOLE_DEVICES):
        return True
    # GFD's count does not fall with a GPU, but it also counts those that MIG or renaming offer under another name.
    elsewhere = any(amount and name.startswith(("nvidia.com/mig-", _GFD)) for name, amount in allocatable.items())
    should_have = label_number(labels, _GFD + "count") * max(label_number(labels, _GFD + "replicas"), 1)
    return not elsewhere and 0 < allocatable.get(NVIDIA_GPU, 0) < should_have


def _links(
    node: wire.Node, product: str, gpus: int, settings: Settings
) -> tuple[Layout | None, tuple[int, ...] | None, list[str]]:
    """From the agent, else a saved matrix, else the catalogue; with the free GPUs, and what was passed over."""
    warnings, labels = [], node.metadata.labels or {}
    if text := (node.metadata.annotations or {}).get(keys.DEVICES):
        try:
            report = formats.decode(text, formats.DeviceReport)
            layout = parse_matrix(report.matrix, "agent")
            if node.status.node_info.boot_id not in ("", report.boot_id):
                raise InputError("it is from before the last reboot")
            if gpus not in (0, layout.gpus):
                raise InputError(f"it shows {layout.gpus} GPUs, and the node has {gpus}")
            if not set(report.free or ()) <= set(range(layout.gpus)):
                raise InputError("it lists free GPUs that do not exist")
            return layout, report.free and tuple(sorted(set(report.free))), []
        except InputError as error:
            warnings.append(f"{keys.DEVICES} is ignored: {error}")
    for saved in settings.topology.matrices:
        if saved.node_selector.items() <= labels.items():
            layout = saved_layout(saved.file)
            if gpus in (0, layout.gpus):
                return layout, None, warnings
            warnings.append(f"{saved.file.name} is ignored: it shows {layout.gpus} GPUs, and the node has {gpus}")
    return catalogue_layout(product, gpus), None, warnings
