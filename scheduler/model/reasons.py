"""Why a gang or a request waits. docs/queries.md explains each cause."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    NEVER_FITS = "never-fits"
    EXCLUDED = "excluded"
    FRAGMENTED = "fragmented"
    FULL = "full"
    TERMINATING = "terminating"
    HELD = "held"
    GAVE_UP = "gave-up"
    OVER_QUOTA = "over-quota"
    WAITING_FOR_MEMBERS = "waiting-for-members"
    INVALID = "invalid"
    BACKING_OFF = "backing-off"
    ON_HOLD = "on-hold"
    ON_ORDER = "on-order"
    PATIENT = "patient"
    DEPENDENCY = "dependency"
    DEPENDENCY_FAILED = "dependency-failed"

    @property
    def condition(self) -> str:
        """As the reason of a pod condition or an Event."""
        return self.title().replace("-", "")


class Reason(NamedTuple):
    cause: Cause
    text: str


IN_LINE_LATER = (Cause.ON_HOLD, Cause.BACKING_OFF, Cause.DEPENDENCY, Cause.DEPENDENCY_FAILED)
"""Nothing is wrong with the gang itself."""
