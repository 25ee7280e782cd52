"""How large a set of pods is, for telling a gang's repair from its growth."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from scheduler.model.resources import Resources, device_of, size_of


class Extent(NamedTuple):
    pods: int = 0
    accelerated_pods: int = 0
    gpu: int = 0
    cpu: int = 0
    memory: int = 0

    @classmethod
    def of(cls, requests: Iterable[Resources]) -> "Extent":
        """One entry for each pod."""
        total = cls()
        for asked, pods in Counter(requests).items():
            total = total.plus(cls(1, int(device_of(asked) is not None), *size_of(asked)), pods)
        return total

    def plus(self, other: "Extent", times: int = 1) -> "Extent":
        return Extent._make(mine + times * theirs for mine, theirs in zip(self, other, strict=True))

    def covering(self, other: "Extent") -> "Extent":
        """The least that covers both."""
        return Extent._make(map(max, self, other))
