"""Things of which pods' use is restricted, such as a host port or a disk. Each becomes a rule between those pods."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from scheduler.model.rules import WHOLE_CLUSTER, PodRules, PodTerm
from scheduler.model.selectors import NODE_NAME, Requirement


class Sharing(StrEnum):
    ONE_PER_NODE = "one per node"
    BESIDE_OTHERS = "beside others"
    """With any others on the node, except one that needs the thing to itself."""
    ONE_PER_CLUSTER = "one per cluster"
    SAME_NODE = "same node"


class Use(NamedTuple):
    thing: str
    """As a message names it. It has a space in it, so no label has this key."""
    sharing: Sharing

    @property
    def mark(self) -> str:
        return f"{self.thing} ({self.sharing})"

    @property
    def rules(self) -> PodRules:
        """Both sides of a conflict have a term, so pods that use nothing need not be held against these."""
        match self.sharing:
            case Sharing.ONE_PER_NODE:
                return self._apart_from(Sharing.ONE_PER_NODE, Sharing.BESIDE_OTHERS)
            case Sharing.BESIDE_OTHERS:
                return self._apart_from(Sharing.ONE_PER_NODE)
            case Sharing.ONE_PER_CLUSTER:
                return PodRules(anti_affinity=(self._term(WHOLE_CLUSTER, f"barred while a pod has {self.thing}"),))
            case Sharing.SAME_NODE:
                return PodRules(affinity=(self._term(NODE_NAME, f"apart from the other pods that share {self.thing}"),))

    def _apart_from(self, *rivals: Sharing) -> PodRules:
        text = f"with {self.thing} in use"
        return PodRules(anti_affinity=tuple(Use(self.thing, rival)._term(NODE_NAME, text) for rival in rivals))

    def _term(self, topology_key: str, text: str) -> PodTerm:
        return PodTerm(topology_key, (Requirement(self.mark, "Exists"),), namespace_selector=(), text=text)


def things(marks: Iterable[str], sharing: Sharing) -> list[str]:
    """Those that the marks say are used in this way."""
    suffix = Use("", sharing).mark
    return [mark.removesuffix(suffix) for mark in marks if mark.endswith(suffix)]
