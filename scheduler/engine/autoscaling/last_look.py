"""Paces a survey of the whole cluster: once a second at most, and only after a change."""

import math

from scheduler.cluster.store import Store
from scheduler.placement.ledger import Ledger

_BETWEEN_LOOKS = 1.0


class LastLook:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._seen: int | None = None
        self.at = -math.inf

    @property
    def _version(self) -> int:
        return self._ledger.version + self._store.version

    @property
    def next_due(self) -> float:
        return math.inf if self._seen == self._version else self.at + _BETWEEN_LOOKS

    def note(self, now: float) -> None:
        self._seen, self.at = self._version, now
