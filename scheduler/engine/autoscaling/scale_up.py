"""One order for nodes: what has come of it, and for how long that is worth waiting."""

import math
from dataclasses import dataclass, field

from scheduler.model.actions import Subject
from scheduler.model.autoscaling import GKE_RESIZE, REQUEST_KIND, Pool
from scheduler.model.node import Node
from scheduler.model.objects import Key, NodeRequest
from scheduler.model.request import Request, Seat
from scheduler.model.resources import Resources
from scheduler.model.text import counted

_TO_BE_CREATED = 60.0
_TO_BOOT = 900.0
"""Cluster Autoscaler's own limit for a node. It outlasts the booking, so BookingExpired ends nothing."""
_TO_SETTLE = 120.0
"""Network labels come some time after a node is ready."""
_BEFORE_THE_GRANT = 60.0
"""The autoscaler writes its condition after it has asked for the nodes, so they can be there first."""
SCATTERED = "its nodes came, but not in the domain or of the kind that it needs"


@dataclass(eq=False)
class ScaleUp:
    subject: Subject
    """The ProvisioningRequest, which does not exist where the pool takes none."""
    pool_name: str
    pool: Pool
    nodes: int
    load: Resources
    placed_at: float
    request: Request | None
    """The gang's, when it was placed."""
    present: list[Seat]
    earlier: set[str]
    """The pool's nodes that are not for it."""
    arrived: list[str] = field(default_factory=list)
    ready_since: float = math.inf
    """Of them all."""
    seen: NodeRequest | None = None
    last_came: float | None = None
    """When a node last came for the gang, for this order or for one that it continues."""
    fell_short: bool = False
    """Other work has taken room that it counted on."""

    @property
    def key(self) -> Key:
        return REQUEST_KIND, self.subject.namespace, self.subject.name

    @property
    def lacking(self) -> int:
        return self.nodes - len(self.arrived)

    @property
    def note(self) -> str:
        text = f"{counted(self.nodes, 'node')} on order from pool {self.pool_name}"
        granted = self.seen.conditions.get("Provisioned") if self.seen else None
        if self.arrived:
            return f"{text}, of which {len(self.arrived):,} came"
        return f"{text} ({granted.reason})" if granted and granted.reason else text

    def may_have_brought(self, node: Node) -> bool:
        """Requests are granted in any order, and an autoscaler also adds nodes for lone pods."""
        if not self.lacking or node.name in self.earlier or not self.pool.has(node.labels):
            return False
        if not self.pool.provisioning_class:
            return True
        if GKE_RESIZE in node.labels:
            return self.seen is not None and self.seen.resize == node.labels[GKE_RESIZE]
        granted = self.seen.granted if self.seen else None
        return granted is not None and node.created >= granted.since - _BEFORE_THE_GRANT

    def lose(self, node: str) -> None:
        if node in self.arrived:
            self.arrived.remove(node)
            self.nodes -= 1
        self.present = [seat for seat in self.present if seat.node != node]
        self.earlier.add(node)
        self.fell_short = True

    @property
    def stalls_at(self) -> float:
        """The nodes of one order boot side by side, so those that do not follow the first soon may never come."""
        if not self.lacking:
            return math.inf
        if not self.arrived and self.seen and self.seen.granted:
            return min(self.seen.granted.since, self.placed_at + self.pool.wait) + _TO_BOOT
        return self.placed_at + _TO_BOOT if self.last_came is None else self.last_came + self.pool.stall

    def end(self, current: object) -> tuple[float, str]:
        """When it is given up as things stand, and why. `current` is what the store has under its key."""
        if self.pool.provisioning_class and not isinstance(current, NodeRequest):
            if self.seen:
                return -math.inf, "its ProvisioningRequest was deleted"
            return self.placed_at + _TO_BE_CREATED, "no ProvisioningRequest could be made; Berth's log says why"
        conditions = current.conditions if isinstance(current, NodeRequest) else {}
        for kind, what in (("Failed", "the autoscaler failed"), ("CapacityRevoked", "the nodes were taken back")):
            if (found := conditions.get(kind)) and found.is_true:
                return -math.inf, f"{what}: {found.message[:300] or found.reason}"
        if self.ready_since < math.inf:
            return self.ready_since + _TO_SETTLE, SCATTERED
        late = f"{len(self.arrived):,} of {counted(self.nodes, 'node')} came, and not all were ready in time"
        if (granted := conditions.get("Provisioned")) is None or not granted.is_true:
            said = f": {granted.message[:300] or granted.reason}" if granted else ""
            return self.placed_at + self.pool.wait, late if self.arrived else f"the autoscaler gave no nodes{said}"
        since = min(max(granted.since, self.placed_at), self.placed_at + self.pool.wait)
        if granted.reason == "CapacityIsFound" and not self.arrived:
            return since + _TO_SETTLE, "the autoscaler counted nodes that it cannot use, and added none"
        return since + _TO_BOOT, late

    @property
    def longest(self) -> float:
        return self.placed_at + self.pool.wait + _TO_BOOT + _TO_SETTLE
