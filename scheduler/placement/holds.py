"""Room kept for someone, and the one rule for who may use it."""

import math
from enum import StrEnum
from typing import NamedTuple

from scheduler.model.resources import Resources


class HoldKind(StrEnum):
    RESERVATION = "reservation"
    LATE = "late member"
    REPLACEMENT = "replacement"
    PREEMPTION = "preemption"
    EARMARK = "earmark"


class Claimant(NamedTuple):
    owner: str = ""
    priority: int = 0
    ends_by: float | None = None
    repairing: bool = False
    """A running gang that is short of a member."""
    guaranteed: bool = False
    """It is within its queue's guarantee."""
    created: float = math.inf


NEWCOMER = Claimant()


class Hold(NamedTuple):
    owner: str
    node: str
    requests: Resources
    kind: HoldKind
    priority: int
    expires: float
    queue: str = ""
    guaranteed: bool = False
    created: float = 0
    needed_at: float = 0
    """For an earmark: work that ends before this may use the room meanwhile."""

    @property
    def nodes(self) -> set[str]:
        return {self.node}

    @property
    def loads(self) -> list[tuple[str, Resources]]:
        return [(self.node, self.requests)]

    def yields_to(self, claimant: Claimant) -> bool:
        if claimant.owner == self.owner:
            return True
        backfills = claimant.ends_by is not None and claimant.ends_by <= self.needed_at
        outranks = (claimant.guaranteed, claimant.priority, self.created) > (
            self.guaranteed,
            self.priority,
            claimant.created,
        )
        return self.kind is HoldKind.EARMARK and (backfills or outranks or claimant.repairing)
