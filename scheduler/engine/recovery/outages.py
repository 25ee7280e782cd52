"""Notices many nodes failing at once. That is most often a fault of the network, and soon passes."""

import math

from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.selectors import NOT_READY
from scheduler.placement.ledger import Ledger

_SHARE, _FEWEST = 0.2, 3
_PAUSE = 120.0


class Outages:
    def __init__(self, ledger: Ledger, work_queue: WorkQueue) -> None:
        self._ledger, self._work_queue = ledger, work_queue
        self._ready: set[str] = set()
        self._failed_at: dict[str, float] = {}
        """The nodes that were ready and are not, the earliest first."""

    def node_changed(self, name: str) -> None:
        node = self._ledger.nodes.get(name)
        if node and not any(taint.key == NOT_READY.key for taint in node.taints):
            self._ready.add(name)
            self._failed_at.pop(name, None)
            return
        if node is None:
            self._failed_at.pop(name, None)
        elif name in self._ready:
            self._failed_at[name] = self._work_queue.now()
        self._ready.discard(name)

    @property
    def passes_at(self) -> float:
        """Until then nobody is preempted, unless the nodes come back first."""
        many = max(math.ceil(_SHARE * len(self._ledger.nodes)), _FEWEST)
        return list(self._failed_at.values())[-many] + _PAUSE if len(self._failed_at) >= many else -math.inf
