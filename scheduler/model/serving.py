"""What sets a replica apart from a job: it has siblings to keep away from, and predecessors that it replaces."""

from fractions import Fraction
from typing import NamedTuple

from scheduler.model.rules import WHOLE_CLUSTER, PodTerm
from scheduler.model.selectors import Term

TEMPLATE_HASH = "pod-template-hash"


class Rollout(NamedTuple):
    """The pod is of a new revision, and an older one still runs."""

    predecessors: PodTerm
    pods: int
    """That the new revision will have in the end."""


class ShareLimit(NamedTuple):
    """A domain that has more than this share of some pods takes no more."""

    pods: PodTerm
    share: Fraction
    required: bool


class Hints(NamedTuple):
    """What chooses among nodes that are equally close."""

    siblings: PodTerm | None = None
    images: frozenset[str] = frozenset()
    workloads: frozenset[str] = frozenset()
    """The names under which it may have run before."""


NO_HINTS = Hints()


def pods_in(namespace: str, selector: Term, topology_key: str = WHOLE_CLUSTER) -> PodTerm:
    return PodTerm(topology_key, selector, (namespace,))
