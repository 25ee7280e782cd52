"""Names the rule, and the pods behind it, in the reason why a gang does not fit."""

import numpy as np

from scheduler.model.pod import Shape
from scheduler.model.rules import Identity
from scheduler.model.selectors import Requirement, Term
from scheduler.model.text import listed
from scheduler.model.uses import Sharing, things
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.rules.census import Presence, Resident
from scheduler.placement.rules.occupancy import Occupancy
from scheduler.placement.rules.tallies import Attraction, Repulsion, Rule, Skew
from topology.fabric import Fabric


def why_barred(occupancy: Occupancy, shape: Shape, rule: Rule, nodes: Flags) -> str:
    """Follows "3 nodes", for those that an affinity or an anti-affinity rules out."""
    if isinstance(rule, Attraction):
        wanted = " and ".join(_selector(term.selector) for term in rule.terms)
        keys = " and ".join(domains.key for domains in rule.keys)
        return rule.terms[0].text or f"with no pod matching {wanted} in the same {keys}, which its affinity needs"
    domains = rule.domains
    pods = list(occupancy.behind(rule.tallied, np.isin(domains.of_node, domains.of_node[nodes])))
    names = listed({_name(pod) for pod in pods})
    where = "with" if domains.single_nodes else f"in the same {domains.key} as"
    for term in shape.rules.anti_affinity:
        seen = (Identity(pod.namespace, pod.labels) for pod in pods)
        if term.topology_key == domains.key and any(term.selects(pod, occupancy.namespaces) for pod in seen):
            return f"{term.text} by {names}" if term.text else f"{where} {names}, which its anti-affinity avoids"
    return f"{where} {names}, whose anti-affinity bars it"


def why_apart(shape: Shape, rule: Repulsion) -> str:
    """Follows "needs 3 nodes", where members may not share a domain."""
    terms = [term for term in shape.rules.anti_affinity if term.topology_key == rule.domains.key]
    if terms and all(term.text for term in terms):
        return f"as each pod has {listed(things(shape.marks, Sharing.ONE_PER_NODE) or shape.marks)} to itself"
    return "as anti-affinity keeps its pods apart"


def why_tied(shape: Shape) -> str:
    """Follows what several such pods need, where something that they share is behind it."""
    if sole := things(shape.marks, Sharing.ONE_PER_CLUSTER):
        return f"; only one pod may use {listed(sole)}"
    shared = things(shape.marks, Sharing.SAME_NODE)
    return f"; they share {listed(shared)}, and so a node" if shared else ""


def why_skewed(fabric: Fabric, rule: Skew, counts: Ints, room: Ints) -> str:
    """What holds a spread's floor down. `room` is each domain's, for more pods."""
    spread = f"its spread over {rule.domains.key}, with maxSkew {rule.spread.max_skew}"
    if not rule.counted.any():
        return f"{spread} and fewer domains than its minDomains of {rule.spread.min_domains}"
    lowest = int(np.where(rule.counted, counts + room, np.iinfo(np.int64).max).argmin())
    name = fabric.domains[rule.domains.level][lowest].name
    return f"{spread} and {name} able to reach only {counts[lowest] + room[lowest]:,}"


def _name(pod: Resident) -> str:
    if not pod.name:
        return "another of its pods"
    if pod.presence is Presence.PLANNED:
        return f"room held for {pod.name.partition('#')[0]}"
    return f"{pod.namespace}/{pod.name}"


def _selector(term: Term) -> str:
    return ",".join(map(_requirement, term)) or "any labels"


def _requirement(requirement: Requirement) -> str:
    """As kubectl writes it."""
    key, values = requirement.key, requirement.values
    if not key:
        return "its absent labelSelector"
    if not values:
        return key if requirement.operator == "Exists" else f"!{key}"
    if len(values) == 1:
        return f"{key}{'=' if requirement.operator == 'In' else '!='}{values[0]}"
    return f"{key} {requirement.operator.lower()} ({listed(values)})"
