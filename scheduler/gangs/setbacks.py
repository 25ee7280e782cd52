"""What has gone wrong for a gang, and what it may not try again yet."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from scheduler.model.pod import Shape
from scheduler.model.request import EVERY_NODE, Request
from scheduler.model.retry import Backoff

_BACK_OFF, _REFUSAL_LASTS = Backoff(5.0, 3600.0), Backoff(120.0, 3840.0)
_MOST_FREE_RETRIES = 8


class _Refusal(NamedTuple):
    most: int
    until: float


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
        self.refused: dict[Shape, dict[str, _Refusal]] = {}
        """By node that kube-scheduler turned down."""
        self._overtaken = 0
        self._evicted_for: frozenset[Shape] | None = None
        self._failed_since_evicting = self._unheard = False

    def inherit(self, earlier: "Setbacks") -> None:
        """From the run that was rolled back, so that the next backs off too."""
        self.count, self.retry_at, self.last = earlier.count, earlier.retry_at, earlier.last
        self._evicted_for, self._failed_since_evicting = earlier._evicted_for, earlier._failed_since_evicting
        self.version += 1

    def back_off(self, why: str, now: float, first: float = _BACK_OFF.first) -> float:
        """Returns the pause, which doubles with each setback."""
        pause = _BACK_OFF._replace(first=first).pause(self.count)
        self.count, self.retry_at, self.last = self.count + 1, now + pause, why
        self.version += 1
        return pause

    def postpone(self, until: float) -> None:
        """A wait that is no fault of the gang's, and does not lengthen the next."""
        self.retry_at = until

    def refuse(self, shape: Shape, limits: Mapping[str, int], why: str, now: float) -> None:
        """`limits` are the most such pods that each of the nodes will be asked to take."""
        until = now + _REFUSAL_LASTS.pause(self.count)
        self.refused.setdefault(shape, {}).update({node: _Refusal(most, until) for node, most in limits.items()})
        self.last = why
        self.version += 1

    @property
    def limits(self) -> dict[Shape, dict[str, int]]:
        """Once several nodes have each had too many, so would the rest, and trying each would cost a plan."""
        limits = {shape: {node: one.most for node, one in nodes.items()} for shape, nodes in self.refused.items()}
        for by_node in limits.values():
            if len(some := [most for most in by_node.values() if most]) > 1:
                by_node[EVERY_NODE] = max(some)
        return limits

    def take_free_retry(self) -> bool:
        """Whether one more plan that the cluster has overtaken may be made again at no cost to the gang."""
        self._overtaken += 1
        return self._overtaken <= _MOST_FREE_RETRIES

    def expire_refusals(self, now: float) -> float:
        """Returns when the next one expires."""
        current = {
            shape: {node: one for node, one in nodes.items() if one.until > now}
            for shape, nodes in self.refused.items()
        }
        if current != self.refused:
            self.version += 1
            if not any(current.values()):
                self.count += 1  # So that the next refusals last longer, and a still cluster goes quiet.
        self.refused = {shape: nodes for shape, nodes in current.items() if nodes}
        return min((one.until for nodes in self.refused.values() for one in nodes.values()), default=math.inf)

    def clear_refusals_on(self, node: str) -> bool:
        """What kube-scheduler held against the node may be a pod that has left, or is only now seen. True if any."""
        cleared = [nodes.pop(node) for nodes in self.refused.values() if node in nodes]
        self.version += len(cleared)
        return bool(cleared)

    def note_eviction(self, request: Request) -> None:
        self._evicted_for, self._failed_since_evicting = _shapes(request), False

    def note_failed_start(self, *, unheard: bool = False) -> None:
        """It had its room, and still did not start. `unheard` says that kube-scheduler never came for a member."""
        if self._evicted_for is not None and not self._failed_since_evicting:
            self._failed_since_evicting, self._unheard = True, unheard

    def kube_scheduler_responded(self) -> None:
        """kube-scheduler has accepted every member, so its silence is no longer a cause."""
        if self._unheard:
            self._evicted_for, self._failed_since_evicting, self._unheard = None, False, False

    @property
    def failed_since_evicting(self) -> bool:
        return self._failed_since_evicting

    def evicted_in_vain(self, request: Request) -> bool:
        """Others were evicted for these very pods, which then did not start. More evictions would go the same way."""
        return self._failed_since_evicting and self._evicted_for == _shapes(request)


def _shapes(request: Request) -> frozenset[Shape]:
    return frozenset(role.shape for role in request.roles)
