"""What a pod's claims come to, in the planner's terms."""

from collections import Counter
from dataclasses import dataclass, field

from scheduler.model.indexes import Lookup, is_listed
from scheduler.model.rules import NodeMask
from scheduler.model.selectors import AnyOf
from scheduler.model.uses import Sharing, Use


def cited(kind: str, name: str) -> str:
    """As kube-scheduler's own messages name an object."""
    return f'{kind.lower()} "{name}"'


@dataclass
class Needs:
    lookup: Lookup
    asked: Counter[str] = field(default_factory=Counter)
    """Added to the pod's requests."""
    claimed: Counter[str] = field(default_factory=Counter)
    """Charged to something else, but freed when the pod goes."""
    on_cards: Counter[str] = field(default_factory=Counter)
    masks: set[NodeMask] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    mounts: set[tuple[str, str]] = field(default_factory=set)
    uses: set[Use] = field(default_factory=set)

    def confine(self, nodes: AnyOf | None, text: str) -> None:
        if nodes is not None:
            self.masks.add(NodeMask(nodes, text))

    def block(self, reason: str) -> None:
        self.confine((), reason)

    def share_node(self, kind: str, namespace: str, name: str) -> None:
        self.uses.add(Use(f"{kind} {namespace}/{name}", Sharing.SAME_NODE))

    def knows(self, kind: str, rule: str) -> bool:
        """Whether Berth has every object of the kind. If not, the rule that needs them goes unchecked."""
        listed = is_listed(self.lookup, kind)
        if not listed:
            self.unchecked.add(f"{rule} (Berth sees no {kind} objects)")
        return listed

    def miss(self, kind: str, name: str) -> None:
        if self.knows(kind, cited(kind, name)):
            self.block(f"{cited(kind, name)} not found")
