"""What every query reads, and what every answer says about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from scheduler.analysis.snapshot import Snapshot

_MOST_WARNINGS = 20


class Provenance(TypedDict):
    age_seconds: float
    not_checked: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Facts:
    snapshot: Snapshot
    age: float = 0
    warnings: tuple[str, ...] = ()

    def provenance(self, not_checked: Iterable[str] = (), warnings: Iterable[str] = ()) -> Provenance:
        snapshot = self.snapshot
        every = [*warnings, *snapshot.warnings, *self.warnings, *snapshot.view.fleet.warnings]
        if len(every) > _MOST_WARNINGS:
            every[_MOST_WARNINGS:] = [f"and {len(every) - _MOST_WARNINGS:,} more"]
        return {"age_seconds": round(max(self.age, 0), 1), "not_checked": list(not_checked), "warnings": every}
