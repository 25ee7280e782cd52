"""kube-scheduler may be ahead of Berth's watch or behind it, so a pod that it offers may be new, or long gone."""

import math
from collections import OrderedDict
from collections.abc import Callable

from cachetools import TTLCache

_REMEMBER_SECONDS = 300
_MOST_DELETED = 100_000


class OfferedPods:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._deleted: TTLCache[str, None] = TTLCache(_MOST_DELETED, _REMEMBER_SECONDS, clock)
        self._unconfirmed: OrderedDict[str, float] = OrderedDict()
        """Pods that only kube-scheduler has shown, with how long that is believed."""

    def watched(self, uid: str) -> None:
        self._unconfirmed.pop(uid, None)

    def deleted(self, uid: str) -> None:
        self._unconfirmed.pop(uid, None)
        self._deleted[uid] = None

    def offered(self, uid: str) -> None:
        self._unconfirmed[uid] = self._clock() + _REMEMBER_SECONDS

    def was_deleted(self, uid: str) -> bool:
        return uid in self._deleted

    def is_unconfirmed(self, uid: str) -> bool:
        return uid in self._unconfirmed

    @property
    def next_due(self) -> float:
        return next(iter(self._unconfirmed.values()), math.inf)

    def take_expired(self) -> list[str]:
        expired, now = [], self._clock()
        while self.next_due <= now:
            expired.append(self._unconfirmed.popitem(last=False)[0])
        return expired
