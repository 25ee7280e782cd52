"""What was done with GPUs, beside what was allocated."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Utilisation(NamedTuple):
    """In whole cards, or in seconds of them. `measured` is part of `allocated`, and the other two are parts of it."""

    allocated: float = 0
    measured: float = 0
    busy: float = 0
    """Each card counts by the share of the time for which it computed."""
    idle: float = 0
    """Of jobs of which no GPU did anything."""

    def plus(self, other: "Utilisation", times: float = 1) -> "Utilisation":
        return Utilisation(
            self.allocated + times * other.allocated,
            self.measured + times * other.measured,
            self.busy + times * other.busy,
            self.idle + times * other.idle,
        )


UNUSED = Utilisation()


def summed(entries: Iterable[tuple[Key, Utilisation]]) -> dict[Key, Utilisation]:
    totals: dict[Key, Utilisation] = {}
    for key, more in entries:
        totals[key] = totals[key].plus(more) if key in totals else more
    return totals


def total_of(parts: Iterable[Utilisation]) -> Utilisation:
    return Utilisation(*map(sum, zip(*parts, strict=True)))
