"""The one back-off: how long to wait before anything that has failed is tried again."""

from typing import NamedTuple

LONGEST_WRITE = 15.0
"""The API server is told to give up on a write after this long at most, so one with no answer cannot land later."""
_MOST_DOUBLINGS = 30


class Backoff(NamedTuple):
    first: float
    longest: float

    def pause(self, earlier_failures: int, retry_after: float = 0) -> float:
        """It doubles with each failure in a row, and is never shorter than the server asked for."""
        return max(min(self.first * 2.0 ** min(earlier_failures, _MOST_DOUBLINGS), self.longest), retry_after)


RETRY = Backoff(0.25, 4.0)
