"""Removes the locks on HAMi's nodes that nobody is going to use, such as one left by a leader that died."""

import math
from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.binding.binder import Binder
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.actions import Unlock
from scheduler.model.hami import LOCK_LASTS, read_lock
from scheduler.model.pod import Pod

GRACE = 5.0
"""By then the watch shows a lock's pod, and the last writes of an old leader have landed."""


@dataclass(eq=False)
class Locks:
    _store: Store
    _binder: Binder
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _seen: dict[str, tuple[str, float]] = field(default_factory=dict, init=False)
    """By node: the lock, and since when it has been there."""
    next_due: float = field(default=math.inf, init=False)

    def node_changed(self, node: str) -> None:
        if not ((lock := self._store.locks.get(node)) and self._store.settings.hami):
            self._seen.pop(node, None)
            return self._binder.unlocked(node)
        if self._seen.get(node, ("",))[0] != lock:
            self._seen[node] = lock, self._work_queue.now()
            self.next_due = min(self.next_due, self._work_queue.now() + GRACE)

    def sweep(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        self.next_due = now + GRACE if self._seen else math.inf
        old = {node: seen for node, seen in self._seen.items() if now >= seen[1] + GRACE}
        names = {read_lock(lock).pod.partition("/")[2] for lock, _ in old.values()}
        holders = {pod.full_name: pod for pod in self._store.pods.values() if pod.name in names} if old else {}
        for node, (text, seen_at) in old.items():
            since, holder = read_lock(text)
            expired = since is None or now >= min(since, seen_at) + LOCK_LASTS
            if expired or (holder and self._is_spent(node, holders.get(holder))):
                self._outbox.add(Unlock(node, text))

    def _is_spent(self, node: str, holder: Pod | None) -> bool:
        """Another scheduler may yet bind its pod, and a kubelet may yet ask about one that is bound."""
        if holder is None or holder.finished:
            return True
        if holder.node:
            return holder.node != node or holder.phase == "Running"
        return self._ownership.covers_pod(holder) and self._binder.node_of(holder.uid) != node
