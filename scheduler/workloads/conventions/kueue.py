"""Kueue: groups of plain pods, and the topology that each pod set asks for."""

import re
from fractions import Fraction
from typing import Literal

import msgspec

from scheduler.model import keys, wire
from scheduler.model.groups import Segments, Subgroup, check_nesting
from scheduler.model.objects import Terms
from scheduler.model.selectors import HOSTNAME, Term
from scheduler.model.serving import ShareLimit, pods_in
from scheduler.model.suspension import KUEUE_QUEUE
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, json_list, parse_count
from scheduler.workloads.positions import parse_index
from topology.errors import InputError

_KUEUE = "kueue.x-k8s.io/"
_COUNT, _OFFSET = _KUEUE + "pod-group-total-count", _KUEUE + "pod-index-offset"
_SLICE_LEVEL, _SLICE_SIZE = _KUEUE + "podset-slice-required-topology", _KUEUE + "podset-slice-size"
_SLICE_LAYERS = _KUEUE + "podset-slice-required-topology-constraints"
_SPREADING, _MOST_RULES = _KUEUE + "podset-topology-spreading", 2


class SpreadingRule(wire.Wire, frozen=True):
    topology_key: str
    max_share_allowing_placement: str | float
    enforcement_mode: Literal["Required", "Preferred"] = "Required"


class Spreading(wire.Wire, frozen=True):
    workload_label_selectors: Term = ()
    rules: tuple[SpreadingRule, ...] = ()


def _left_to_berth(meta: Metadata, level: str) -> bool:
    """Kueue writes its choice into the node selector: the host, or else every level of its Topology."""
    if not level or _KUEUE + "topology" in meta.pod.gates:
        return False
    selected = {need.key for choices in meta.pod.shape.constraints.required for term in choices for need in term}
    return not (meta.get(_KUEUE + "workload", _KUEUE + "tas") and selected & {HOSTNAME, level})


def _offset(meta: Metadata) -> int:
    return parse_index(_OFFSET, meta.get(_OFFSET)) or 0


def _rank(meta: Metadata) -> int | None:
    key = meta.get(_KUEUE + "pod-group-pod-index-label") or _KUEUE + "pod-group-pod-index"
    index, offset = parse_index(key, meta.get(key)), _offset(meta)
    if index is not None and index < offset:
        raise InputError(f"{key} is {index}, which is below {_OFFSET}, {offset}")
    return None if index is None else index - offset


def _slices(meta: Metadata) -> tuple[Segments, ...]:
    """The widest layer first. One that Kueue has settled is left out."""
    stated = [(meta.get(_SLICE_LEVEL), meta.get(_SLICE_SIZE))]
    if text := meta.get(_SLICE_LAYERS):
        stated = [
            (str(layer.get("topology", "")), str(layer.get("size", ""))) for layer in json_list(_SLICE_LAYERS, text)
        ]
    ranks = meta.position.pod_set
    ranks = range(max(ranks.start, _offset(meta)), ranks.stop)
    layers = tuple(
        Segments(parse_count(_SLICE_SIZE, size) or 0, level, ranks if ranks and size else None)
        for level, size in stated
        if _left_to_berth(meta, level)
    )
    if layers and all(layer.size for layer in layers):
        if len(ranks) % layers[0].size:
            raise InputError(f"{_SLICE_SIZE}, {layers[0].size}, does not divide the {len(ranks)} pods of the pod set")
        check_nesting(layers, _SLICE_LAYERS)
    return layers


def _share_limits(meta: Metadata) -> tuple[ShareLimit, ...]:
    """Kueue selects its Workloads, which have their labels from the pods. With no selector, those of one controller."""
    if not (text := meta.get(_SPREADING)):
        return ()
    try:
        spreading = msgspec.json.decode(text, type=Spreading)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{_SPREADING} cannot be read: {error}") from error
    if not 0 < len(spreading.rules) <= _MOST_RULES:
        raise InputError(f"{_SPREADING} needs 1 to {_MOST_RULES} rules, and has {len(spreading.rules):,}")
    selector = spreading.workload_label_selectors or meta.position.siblings
    return tuple(
        ShareLimit(
            pods_in(meta.pod.namespace, selector, rule.topology_key), _share(rule), rule.enforcement_mode == "Required"
        )
        for rule in spreading.rules
        if selector and _left_to_berth(meta, rule.topology_key)
    )


def _share(rule: SpreadingRule) -> Fraction:
    """A quantity, so 0.45 or 450m."""
    written = str(rule.max_share_allowing_placement).strip()
    found = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9})(m?)", written)
    if not (found and 0 < (share := Fraction(found[1]) / (1000 if found[2] else 1)) < 1):
        raise InputError(f"maxShareAllowingPlacement is {written[:40]!r}; it must be between 0 and 1, as in 0.45")
    return share


def _pod_set(meta: Metadata) -> str:
    """Pod sets that share a podset-group-name share their domain too."""
    if group := meta.get(_KUEUE + "podset-group-name"):
        return group
    if ranks := meta.position.pod_set:
        return f"from rank {max(ranks.start, _offset(meta))}"
    return meta.get(_KUEUE + "podset", _KUEUE + "role-hash")


def _read(meta: Metadata) -> Reference:
    name, owner = meta.get(_KUEUE + "pod-group-name"), meta.pod.owner
    if not name and owner and owner.kind == "ReplicaSet":
        # Each pod of a Deployment is a workload of its own, admitted by itself.
        return Reference(share_limits=_share_limits(meta))
    required = meta.get(_KUEUE + "podset-required-topology")
    confined = _left_to_berth(meta, required) and not meta.get(keys.REQUIRED_TOPOLOGY)
    # Kueue starts such a Job whole or not at all, and its owner counts on that whether or not Kueue is there.
    whole_job = meta.position.one_wave and len(meta.position.pod_set) > 1 and meta.inherited(KUEUE_QUEUE)
    return Reference(
        name,
        Terms(parse_count(_COUNT, meta.get(_COUNT)), segments=_slices(meta)),
        rank=_rank(meta),
        asks=bool(whole_job or required or meta.get(_SLICE_LEVEL, _SLICE_LAYERS, _KUEUE + "podset-preferred-topology")),
        subgroups=(Subgroup(f"pod set {_pod_set(meta)}", level=required),) if confined else (),
        share_limits=_share_limits(meta),
    )


KUEUE = Convention(50, (_KUEUE,), _read)
