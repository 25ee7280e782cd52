"""Hard rules on where a pod may go, beyond its own selector and tolerations.

To the planner each is a mask of nodes, or a cap on each domain of a label.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.selectors import AnyOf, Requirement, Term, matches

WHOLE_CLUSTER = "*"
"""As a topology key: all nodes are one domain. With NODE_NAME, each node is its own, whatever its labels."""
NO_POD: Term = (Requirement("", "In"),)
"""A selector that matches nothing."""
NAMESPACE_NAME = "kubernetes.io/metadata.name"

NamespaceLabels = Mapping[str, Mapping[str, str]]


class NodeMask(Struct, frozen=True, cache_hash=True):
    """The only nodes that some object leaves a pod."""

    nodes: AnyOf
    text: str
    """Follows "3 nodes", as in "outside the zone of volume data". With no nodes it is the whole reason."""


class Identity(Struct, frozen=True):
    """What a selector can see of a pod."""

    namespace: str
    labels: Mapping[str, str]

    def __hash__(self) -> int:
        return hash((self.namespace, frozenset(self.labels.items())))


class PodTerm(Struct, frozen=True, cache_hash=True):
    """Some pods, and the node label whose values are the domains in which they are counted."""

    topology_key: str
    selector: Term
    namespaces: tuple[str, ...] = ()
    namespace_selector: Term | None = None
    """Adds to `namespaces`. Empty selects all."""
    match_keys: tuple[str, ...] = ()
    mismatch_keys: tuple[str, ...] = ()
    """matchLabelKeys and mismatchLabelKeys that are not in the selector yet, as the pod has no such label so far."""
    text: str = ""
    """For a term that stands for another rule. Follows "3 nodes", as in "with host port TCP/80 in use"."""

    def covers(self, namespace: str, known: NamespaceLabels) -> bool:
        if namespace in self.namespaces:
            return True
        return self.namespace_selector is not None and matches(
            self.namespace_selector, known.get(namespace) or {NAMESPACE_NAME: namespace}
        )

    def selects(self, pod: Identity, known: NamespaceLabels) -> bool:
        return matches(self.selector, pod.labels) and self.covers(pod.namespace, known)

    def expanded(self, labels: Mapping[str, str]) -> "PodTerm":
        """With the pod's own values for its label keys in the selector, as the API server puts them on creation."""
        wanted = [(key, "In") for key in self.match_keys] + [(key, "NotIn") for key in self.mismatch_keys]
        added = [Requirement(key, operator, (labels[key],)) for key, operator in wanted if key in labels]
        if not added:
            return self
        return replace(
            self,
            selector=tuple(dict.fromkeys((*self.selector, *added))),
            match_keys=tuple(key for key in self.match_keys if key not in labels),
            mismatch_keys=tuple(key for key in self.mismatch_keys if key not in labels),
        )


class Spread(Struct, frozen=True, cache_hash=True):
    """A topology spread constraint."""

    term: PodTerm
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    """Only nodes that pass the pod's node selector and affinity count."""
    honours_taints: bool = False


class PodRules(Struct, frozen=True, cache_hash=True):
    """A pod's hard rules about other pods."""

    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spread)

    def __or__(self, other: "PodRules") -> "PodRules":
        return PodRules(
            tuple(dict.fromkeys(self.affinity + other.affinity)),
            tuple(dict.fromkeys(self.anti_affinity + other.anti_affinity)),
            tuple(dict.fromkeys(self.spread + other.spread)),
        )

    @property
    def repelling(self) -> tuple[PodTerm, ...]:
        """The terms that can bar a pod which has none of its own. One that stands for a port or a disk cannot."""
        return tuple(term for term in self.anti_affinity if not term.text) if self.anti_affinity else ()

    @property
    def terms(self) -> Iterable[PodTerm]:
        return (*self.affinity, *self.anti_affinity, *(spread.term for spread in self.spread))

    def expanded(self, labels: Mapping[str, str]) -> "PodRules":
        if not any(term.match_keys or term.mismatch_keys for term in self.terms):
            return self
        return PodRules(
            tuple(term.expanded(labels) for term in self.affinity),
            tuple(term.expanded(labels) for term in self.anti_affinity),
            tuple(replace(spread, term=spread.term.expanded(labels)) for spread in self.spread),
        )


def alone_in_domain(topology_key: str, label: str, value: str, namespace: str | None) -> PodRules:
    """Pods with this value of the label share a domain that has none with another. No namespace means all of them."""
    scope = PodTerm(topology_key, (), (), ()) if namespace is None else PodTerm(topology_key, (), (namespace,))
    return PodRules(
        (replace(scope, selector=(Requirement(label, "In", (value,)),)),),
        (replace(scope, selector=(Requirement(label, "Exists"), Requirement(label, "NotIn", (value,)))),),
    )
