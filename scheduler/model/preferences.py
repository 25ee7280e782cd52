"""A pod's soft rules about other pods: preferred affinity and anti-affinity, and spreads that say ScheduleAnyway."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.rules import PodTerm, Spread


class PodPreferences(Struct, frozen=True, cache_hash=True):
    affinity: tuple[tuple[int, PodTerm], ...] = ()
    """Each with its weight, which is negative for anti-affinity."""
    spread: tuple[Spread, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.affinity or self.spread)

    def expanded(self, labels: Mapping[str, str]) -> "PodPreferences":
        if not self:
            return self
        return PodPreferences(
            tuple((weight, term.expanded(labels)) for weight, term in self.affinity),
            tuple(replace(spread, term=spread.term.expanded(labels)) for spread in self.spread),
        )
