"""Puts right a bound pod that is marked PodScheduled=False, by a refusal that was on its way when Berth bound it."""

import math
from dataclasses import dataclass, field

from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.actions import MarkScheduled
from scheduler.model.pod import Pod

_ASK_AGAIN = 5.0


@dataclass(eq=False)
class ScheduledConditionFixer:
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _wrong: dict[str, tuple[Pod, float]] = field(default_factory=dict, init=False)
    """With when to write."""
    next_due: float = field(default=math.inf, init=False)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.marked_unscheduled and new.occupies and self._ownership.covers_pod(new):
            if new.uid not in self._wrong:
                self._wrong[new.uid], self.next_due = (new, -math.inf), -math.inf
        elif old:
            self._wrong.pop(old.uid, None)

    def run(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        for uid, (pod, due) in self._wrong.items():
            if due <= now:
                self._wrong[uid] = pod, now + _ASK_AGAIN
                self._outbox.add(MarkScheduled(pod))
        self.next_due = min((due for _, due in self._wrong.values()), default=math.inf)
