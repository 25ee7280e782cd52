"""What has gone wrong for a gang, and what it may not try again yet."""

import math
from collections.abc import Iterable

from scheduler.model.pod import Shape
from scheduler.model.request import Request

_LONGEST_BACK_OFF = 3600
_REFUSAL_SECONDS = 120


class Setbacks:
    def __init__(self) -> None:
        self.version = 0
        self.clear()

    def clear(self) -> None:
        """The gang has started."""
        self.version += 1
        self.count = 0
        self.retry_at = -math.inf
        self.last = ""
        self.refused: dict[Shape, dict[str, float]] = {}
        """Nodes that kube-scheduler turned down, with when each is tried again."""
        self._evicted_for: frozenset[Shape] | None = None
        self._failed_since_evicting = self._unheard = False

    def inherit(self, earlier: "Setbacks") -> None:
        """From the run that was rolled back, so that the next backs off too."""
        self.count, self.retry_at, self.last = earlier.count, earlier.retry_at, earlier.last
        self._evicted_for, self._failed_since_evicting = earlier._evicted_for, earlier._failed_since_evicting
        self.version += 1

    def back_off(self, why: str, now: float, first: float = 5) -> float:
        """Returns the pause, which doubles with each setback."""
        pause = min(first * 2.0 ** min(self.count, 12), _LONGEST_BACK_OFF)
        self.count, self.retry_at, self.last = self.count + 1, now + pause, why
        self.version += 1
        return pause

    def postpone(self, until: float) -> None:
        """A wait that is no fault of the gang's, and does not lengthen the next."""
        self.retry_at = until

    def refuse(self, shape: Shape, nodes: Iterable[str], why: str, now: float) -> None:
        until = now + _REFUSAL_SECONDS * 2 ** min(self.count, 5)
        self.refused.setdefault(shape, {}).update(dict.fromkeys(nodes, until))
        self.last = why
        self.version += 1

    def expire_refusals(self, now: float) -> float:
        """Returns when the next one expires."""
        current = {
            shape: {node: until for node, until in nodes.items() if until > now}
            for shape, nodes in self.refused.items()
        }
        if current != self.refused:
            self.version += 1
            if not any(current.values()):
                self.count += 1  # So that the next refusals last longer, and a still cluster goes quiet.
        self.refused = {shape: nodes for shape, nodes in current.items() if nodes}
        return min((until for nodes in self.refused.values() for until in nodes.values()), default=math.inf)

    def clear_refusals_on(self, node: str) -> bool:
        """What kube-scheduler held against the node may have left with a pod. True if there was any."""
        cleared = [nodes.pop(node) for nodes in self.refused.values() if node in nodes]
        self.version += len(cleared)
        return bool(cleared)

    def note_eviction(self, request: Request) -> None:
        self._evicted_for, self._failed_since_evicting = _shapes(request), False

    def note_failed_start(self, *, unheard: bool = False) -> None:
        """It had its room, and still did not start. `unheard` says that kube-scheduler never came for a member."""
        if self._evicted_for is not None and not self._failed_since_evicting:
            self._failed_since_evicting, self._unheard = True, unheard

    def note_heard(self) -> None:
        """kube-scheduler has accepted every member, so its silence is no longer a cause."""
        if self._unheard:
            self._evicted_for, self._failed_since_evicting, self._unheard = None, False, False

    def evicted_in_vain(self, request: Request) -> bool:
        """Others were evicted for these very pods, which then did not start. More evictions would go the same way."""
        return self._failed_since_evicting and self._evicted_for == _shapes(request)


def _shapes(request: Request) -> frozenset[Shape]:
    return frozenset(role.shape for role in request.roles)
