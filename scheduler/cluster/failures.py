"""Which pods are stranded: bound to a node that has failed under them, though Kubernetes has yet to end them."""

from collections.abc import Set

from scheduler.cluster.effects import Buckets
from scheduler.model.cards import column
from scheduler.model.pod import Pod
from scheduler.model.resources import WHOLE_DEVICES, device_of
from scheduler.model.selectors import NOT_READY
from scheduler.placement.ledger import Ledger

DELETED, NOT_RESPONDING, LOST_A_GPU = "was deleted", "is not ready", "has lost a GPU"


class Failures:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._followed = Buckets[str, str]()
        self._overdrawn: set[str] = set()
        """Nodes that have fewer GPUs than they should, and than their pods hold. Nobody can tell whose has gone."""

    def follow(self, node: str, uid: str, followed: bool) -> None:
        self._followed.set(node, uid, followed)

    def on(self, node: str) -> Set[str]:
        return self._followed[node]

    def recount(self, name: str) -> bool:
        """After a change to the node or its pods. True if that may have stranded or freed any."""
        node = self._ledger.nodes.get(name)
        overdrawn = node is not None and node.degraded and self._ledger.is_overdrawn(name, WHOLE_DEVICES)
        if overdrawn == (name in self._overdrawn):
            return False
        self._overdrawn ^= {name}
        return True

    def impending(self, pod: Pod) -> str:
        """Why the pod should leave its node; empty if it need not."""
        node = self._ledger.nodes.get(pod.node)
        return node.departure.why if node and node.departure and node.departure.concerns(pod.holds_gpus) else ""

    def befallen(self, pod: Pod) -> str:
        """What has happened to the pod's node; empty if nothing has."""
        if (node := self._ledger.nodes.get(pod.node)) is None:
            return DELETED
        if any(taint.key == NOT_READY.key for taint in node.taints):
            return NOT_RESPONDING
        if pod.on_cards:
            lost = {column(at, "users") for at, card in enumerate(node.cards) if not card.healthy}
            return LOST_A_GPU if any(name in lost for name, _ in pod.on_cards) else ""
        if device := device_of(pod.footprint):
            too_few = 0 < dict(node.allocatable).get(device[0], 0) < device[1]
            return LOST_A_GPU if too_few or pod.node in self._overdrawn else ""
        return ""
