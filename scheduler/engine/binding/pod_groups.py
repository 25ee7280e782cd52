"""Admits Volcano's PodGroups where Berth serves in its scheduler's place. Until then their operators make no pods."""

from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.model.actions import AdmitGroup, Subject
from scheduler.model.objects import Group, Key
from scheduler.model.retry import Backoff
from scheduler.workloads.conventions import VOLCANO

_TIMERS = Chore("PodGroups")
_ASK_AGAIN = Backoff(5.0, 60.0)


@dataclass(eq=False)
class PodGroups:
    _store: Store
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _unadmitted: dict[Key, Group] = field(default_factory=dict, init=False)

    def object_changed(self, key: Key) -> None:
        """Every one is admitted, since quota is applied to its pods."""
        group = self._store.objects.get(key)
        waits = isinstance(group, Group) and group.unadmitted_since is not None
        if not (isinstance(group, Group) and waits and VOLCANO in self._store.settings.served_names):
            self._unadmitted.pop(key, None)
        elif self._unadmitted.get(key) is not group:
            self._unadmitted[key] = group
            self._admit(group, tries=0)

    def _admit(self, group: Group, tries: int) -> None:
        if self._unadmitted.get(group.key) is not group:
            return
        if self._ownership.deciding:
            self._outbox.add(AdmitGroup(Subject(*group.key)))
            tries += 1
        again = self._work_queue.now() + _ASK_AGAIN.pause(max(tries - 1, 0))
        self._work_queue.call_at(again, _TIMERS, partial(self._admit, group, tries))
