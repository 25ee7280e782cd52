"""A time that is yet to come, and how far it can be relied on."""

from enum import IntEnum
from typing import NamedTuple

from scheduler.model.text import timestamp

START_UNKNOWN = "its start time is unknown"
_ROUNDED_TO = 600


class Basis(IntEnum):
    GUESS = 0
    """Good enough to choose nodes by, and never shown."""
    PAST_RUNS = 1
    TIME_LIMITS = 2


class Estimate(NamedTuple):
    at: float
    basis: Basis

    @property
    def as_start(self) -> str:
        """A likely time is rounded, so that pods are not written to for each small change. Empty for a guess."""
        if self.basis is Basis.TIME_LIMITS:
            return f"it should start by {timestamp(self.at)}"
        if self.basis is Basis.PAST_RUNS:
            return f"by past runs it may start around {timestamp(-(-self.at // _ROUNDED_TO) * _ROUNDED_TO)}"
        return ""
