"""Decodes a pod's rules about other pods."""

from collections.abc import Mapping
from functools import lru_cache

from scheduler.kube.common import label_term
from scheduler.model import wire
from scheduler.model.limits import MAX_PREFERENCES
from scheduler.model.preferences import PodPreferences
from scheduler.model.rules import NO_POD, PodRules, PodTerm, Spread
from topology.errors import InputError


def decode_rules(spec: wire.PodSpec, namespace: str, labels: Mapping[str, str]) -> PodRules:
    affinity = spec.affinity or wire.Affinity()
    hard = [spread for spread in spec.topology_spread_constraints if spread.when_unsatisfiable == "DoNotSchedule"]
    rules = PodRules(
        tuple(decode_term(term, namespace) for term in affinity.pod_affinity.required),
        tuple(decode_term(term, namespace) for term in affinity.pod_anti_affinity.required),
        tuple(decode_spread(spread, namespace) for spread in hard if spread.topology_key),
    )
    return _shared(rules.expanded(labels))


@lru_cache(maxsize=4096)
def _shared(rules: PodRules) -> PodRules:
    return rules


def decode_preferences(spec: wire.PodSpec, namespace: str, labels: Mapping[str, str]) -> PodPreferences:
    affinity = spec.affinity or wire.Affinity()
    weighted = [
        (sign * min(max(wish.weight, 0), 100), decode_term(wish.pod_affinity_term, namespace))
        for sign, wishes in ((1, affinity.pod_affinity.preferred), (-1, affinity.pod_anti_affinity.preferred))
        for wish in wishes
    ]
    soft = [spread for spread in spec.topology_spread_constraints if spread.when_unsatisfiable == "ScheduleAnyway"]
    return PodPreferences(
        tuple(sorted(weighted, key=lambda wish: -abs(wish[0]))[:MAX_PREFERENCES]),
        tuple(decode_spread(spread, namespace) for spread in soft[:MAX_PREFERENCES] if spread.topology_key),
    ).expanded(labels)


def decode_term(term: wire.PodAffinityTerm, namespace: str) -> PodTerm:
    if not term.topology_key:
        raise InputError("a pod affinity or anti-affinity term has no topologyKey")
    selector, namespace_selector = label_term(term.label_selector), label_term(term.namespace_selector)
    # The API server expands the keys once, on creation. What it wrote stands even if the pod's labels change.
    written = {(requirement.key, requirement.operator) for requirement in selector or ()}
    return PodTerm(
        term.topology_key,
        NO_POD if selector is None else selector,
        term.namespaces or ((namespace,) if namespace_selector is None else ()),
        namespace_selector,
        tuple(key for key in term.match_label_keys or () if (key, "In") not in written),
        tuple(key for key in term.mismatch_label_keys or () if (key, "NotIn") not in written),
    )


def decode_spread(spread: wire.Spread, namespace: str) -> Spread:
    if spread.max_skew < 1:
        raise InputError(f"the spread over {spread.topology_key} has maxSkew {spread.max_skew}; it must be at least 1")
    selector = label_term(spread.label_selector)
    term = PodTerm(
        spread.topology_key,
        NO_POD if selector is None else selector,
        (namespace,),
        match_keys=spread.match_label_keys or (),
    )
    return Spread(
        term,
        spread.max_skew,
        spread.min_domains or 1,
        honours_affinity=spread.node_affinity_policy != "Ignore",
        honours_taints=spread.node_taints_policy == "Honor",
    )
