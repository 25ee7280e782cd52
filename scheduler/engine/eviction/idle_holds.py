"""Holds the pods that replace idle ones, where a controller cannot be suspended. They would only idle again.

The hold is the usual annotation, so it outlasts this process, and `berth release` lifts it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.eviction.evictions import RETRY_SECONDS, longest_exit
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.gangs.gang import Gang
from scheduler.model import keys
from scheduler.model.actions import Annotate, Note, Subject
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason

_TIMERS = Chore("idle holds")
_REPLACED_WITHIN = 600.0


def _why(pod: Pod) -> str:
    return f"it replaces a pod that was stopped as idle; `berth release {pod.full_name}` lets it start"


@dataclass(eq=False)
class IdleHolds:
    _store: Store
    _work_queue: WorkQueue
    _outbox: Outbox
    _to_be_replaced: dict[tuple[str, str], set[str]] = field(default_factory=dict, init=False)
    """By namespace and controller: the UIDs of the pods."""
    _unmarked: set[str] = field(default_factory=set, init=False)
    """Replacements whose annotation has yet to show."""

    def expect_replacements(self, pods: Collection[Pod]) -> None:
        until = self._work_queue.now() + longest_exit(pods) + _REPLACED_WITHIN
        for pod in pods:
            if pod.owner:
                self._to_be_replaced.setdefault((pod.namespace, pod.owner.uid), set()).add(pod.uid)
        self._work_queue.call_at(until, _TIMERS, partial(self.expect_none, pods))

    def expect_none(self, pods: Collection[Pod]) -> None:
        for pod in pods:
            if pod.owner and (key := (pod.namespace, pod.owner.uid)) in self._to_be_replaced:
                self._to_be_replaced[key].discard(pod.uid)
                if not self._to_be_replaced[key]:
                    del self._to_be_replaced[key]

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid in self._unmarked and not (new and new.pending and keys.HOLD not in new.annotations):
            self._unmarked.remove(old.uid)
        is_new = self._to_be_replaced and old is None and new and new.pending and not new.placeholder
        if is_new and new and new.owner and (stopped := self._to_be_replaced.get((new.namespace, new.owner.uid))):
            stopped.pop()
            self._unmarked.add(new.uid)
            self._outbox.add(Note(new, "Idle", _why(new)))
            self._mark(new.uid)

    def _mark(self, uid: str) -> None:
        if uid in self._unmarked:
            pod = self._store.pods[uid]
            self._outbox.add(Annotate(Subject("Pod", pod.namespace, pod.name, uid), {keys.HOLD: "true"}))
            self._work_queue.call_at(self._work_queue.now() + RETRY_SECONDS, _TIMERS, partial(self._mark, uid))

    def obstacle(self, gang: Gang) -> Reason | None:
        held = [gang.roster.pending[uid] for uid in self._unmarked if uid in gang.roster.pending]
        return Reason(Cause.ON_HOLD, _why(held[0])) if held else None
