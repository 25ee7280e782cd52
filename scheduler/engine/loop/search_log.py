"""When a search was last made for each gang, so that none is repeated on a cluster that has not changed."""

import math
from dataclasses import dataclass

from scheduler.engine.loop.work_queue import Requester


@dataclass
class LastSearch:
    version: int | None = None
    """Of the cluster. None where the search is to be made again in any case."""
    at: float = -math.inf
    not_before: float = -math.inf
    count: int = 0


class SearchLog:
    def __init__(self) -> None:
        self._last: dict[Requester, LastSearch] = {}

    def __contains__(self, requester: Requester) -> bool:
        return requester in self._last

    def of(self, requester: Requester) -> LastSearch:
        return self._last.get(requester) or LastSearch()

    def due_at(self, requester: Requester, version: int) -> float:
        last = self.of(requester)
        return math.inf if last.version == version else last.not_before

    def note(self, requester: Requester, version: int, now: float, pause: float) -> None:
        self._last[requester] = LastSearch(version, now, now + pause, self.of(requester).count + 1)

    def postpone(self, requester: Requester, until: float) -> None:
        self._last.setdefault(requester, LastSearch()).not_before = until

    def repeat(self, requester: Requester) -> None:
        """After its pause. The last came to nothing, for a reason that has passed."""
        self.of(requester).version = None

    def forget(self, requester: Requester) -> None:
        self._last.pop(requester, None)

    def clear(self) -> None:
        self._last.clear()
