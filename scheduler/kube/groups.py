"""Decodes each scheduler's PodGroup into the same terms."""

from typing import Any

from msgspec.structs import replace

from scheduler.kube.common import label_term, namespace_of
from scheduler.model import wire
from scheduler.model.objects import Group, SubgroupRule, Terms
from scheduler.model.settings import Settings
from scheduler.model.text import listed, whole_number
from scheduler.workloads.conventions import VOLCANO, volcano_level
from topology.errors import InputError
from topology.schemes import scoped


class Topology(wire.Wire, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""
    topology: str = ""
    required_topology_level: str = ""


class SubGroup(wire.Name, frozen=True):
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: wire.LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: Topology | None = None
    parent: str | None = None
    min_member: int | None = None
    topology_constraint: Topology = Topology()


class Gang(wire.Wire, frozen=True):
    min_count: int = 1


class Policy(wire.Wire, frozen=True):
    gang: Gang | None = None


class Part(wire.Name, frozen=True):
    policy: Policy = Policy()


class TopologyKey(wire.Wire, frozen=True):
    key: str = ""


class Constraints(wire.Wire, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class Spec(wire.Wire, frozen=True):
    min_member: int | None = None
    min_task_member: dict[str, int] = {}
    queue: str = ""
    network_topology: Topology | None = None
    sub_group_policy: tuple[SubGroup, ...] = ()
    topology_constraint: Topology = Topology()
    sub_groups: tuple[SubGroup, ...] = ()
    scheduling_policy: Policy | None = None
    scheduling_constraints: Constraints = Constraints()
    pod_groups: tuple[Part, ...] = ()
    # Read only to say that they are not honoured.
    min_resources: wire.Quantities | None = None
    schedule_timeout_seconds: int | None = None
    priority_class_name: str = ""
    preemptibility: str = ""
    preemption_delay: str = ""
    staleness_grace_period: str = ""
    min_sub_group: int | None = None
    disruption_mode: Any = None
    resource_claims: tuple[wire.Name, ...] = ()
    parent_composite_pod_group_name: str = ""


class PodGroup(wire.Object, frozen=True):
    spec: Spec = Spec()


_NOT_HONOURED = {
    "min_resources": "minResources is not used: Berth counts the pods' own requests",
    "schedule_timeout_seconds": "scheduleTimeoutSeconds is not used: a waiting gang need not time out",
    "priority_class_name": "the group's priorityClassName is not honoured: set it on the pods",
    "preemptibility": "preemptibility is not honoured",
    "preemption_delay": "preemptionDelay is not honoured",
    "staleness_grace_period": "stalenessGracePeriod is not honoured",
    "min_sub_group": "minSubGroup is not honoured: every subgroup's minimum is required",
    "resource_claims": "the group's resourceClaims are not counted",
    "parent_composite_pod_group_name": "the composite parent is not honoured: this group starts by itself",
}


def decode_group(kind: str, group: PodGroup, settings: Settings) -> Group:
    spec = group.spec
    notes = [note for name, note in _NOT_HONOURED.items() if getattr(spec, name)]
    if spec.disruption_mode and spec.disruption_mode not in ("PodGroup", {"all": {}}):
        notes.append("disruptionMode is not honoured: a gang is preempted whole, or down to its minimum")
    try:
        terms = volcano_terms(spec, settings).over(_kai(spec)).over(_kubernetes(spec))
    except InputError as error:
        terms = Terms(error=str(error))
    minimum = max(spec.min_member or 0, terms.minimum or 0, sum(count for _, count in terms.role_minimums))
    stated = spec.min_member is not None or terms.minimum is not None or terms.role_minimums
    terms = replace(terms, minimum=minimum if stated else 1, queue=spec.queue, notes=(*terms.notes, *notes))
    parts = {part.name: Terms(_minimum(part.policy)) for part in spec.pod_groups}
    return Group(kind, namespace_of(group.metadata), group.metadata.name, terms, parts)


def _hard_level(topology: Topology | None, settings: Settings) -> str:
    if topology is None or topology.mode == "soft":
        return ""
    tier = topology.highest_tier_allowed
    return scoped(VOLCANO, topology.highest_tier_name) or ("" if tier is None else volcano_level(tier, settings))


def volcano_terms(spec: Spec, settings: Settings) -> Terms:
    rules, levels = [], set()
    for policy in spec.sub_group_policy:
        size, level = (
            whole_number("subGroupSize", policy.sub_group_size),
            _hard_level(policy.network_topology, settings),
        )
        least, selector = whole_number("minSubGroups", policy.min_sub_groups, 0), label_term(policy.label_selector)
        confined = bool(level) and size > 1
        rules.append(SubgroupRule(policy.name, size, least, selector or (), policy.match_label_keys, confined))
        levels |= {level} if confined else set()
    if len(levels) > 1:
        raise InputError(f"subGroupPolicy entries must share one hard level, and these have {listed(levels)}")
    # A lone entry that tells no pods apart can only mean runs of consecutive ranks.
    by_rank = len(rules) == 1 and not (rules[0].selector or rules[0].keys)
    return Terms(
        minimum=sum(rule.size * rule.least for rule in rules) or None,
        role_minimums=tuple(sorted(spec.min_task_member.items())),
        required=_hard_level(spec.network_topology, settings),
        segment_size=max((rule.size for rule in rules if rule.confined), default=None),
        segment_level="".join(levels),
        subgroups=() if by_rank else tuple(rules),
    )


def _kai(spec: Spec) -> Terms:
    parents = {group.parent for group in spec.sub_groups}
    leaves = [group for group in spec.sub_groups if group.name not in parents]
    confined = [group.name for group in spec.sub_groups if group.topology_constraint.required_topology_level]
    return Terms(
        role_minimums=tuple((group.name, group.min_member or 0) for group in leaves),
        required=scoped(spec.topology_constraint.topology, spec.topology_constraint.required_topology_level),
        notes=tuple(f"the topologyConstraint of subgroup {name} is not honoured" for name in confined[:3]),
    )


def _minimum(policy: Policy) -> int:
    return policy.gang.min_count if policy.gang else 0


def _kubernetes(spec: Spec) -> Terms:
    required = next((level.key for level in spec.scheduling_constraints.topology), "")
    return Terms(_minimum(spec.scheduling_policy) if spec.scheduling_policy else None, required=required)
