"""Puts right a bound pod that is marked PodScheduled=False, by a refusal that was on its way when Berth bound it."""

import math
from dataclasses import dataclass, field

from scheduler.engine.agenda import Agenda
from scheduler.engine.mandate import Mandate
from scheduler.engine.outbox import Outbox
from scheduler.model.actions import MarkScheduled
from scheduler.model.pod import Pod

_ASK_AGAIN = 5.0


@dataclass(eq=False)
class Corrections:
    _mandate: Mandate
    _agenda: Agenda
    _outbox: Outbox
    _wrong: dict[str, tuple[Pod, float]] = field(default_factory=dict, init=False)
    """With when to write."""
    next_due: float = field(default=math.inf, init=False)

    def pod_changed(self, uid: str, pod: Pod | None) -> None:
        if not (pod and pod.marked_unscheduled and pod.occupies and self._mandate.covers_pod(pod)):
            self._wrong.pop(uid, None)
        elif uid not in self._wrong:
            self._wrong[uid], self.next_due = (pod, -math.inf), -math.inf

    def run(self) -> None:
        if (now := self._agenda.now()) < self.next_due:
            return
        for uid, (pod, due) in self._wrong.items():
            if due <= now:
                self._wrong[uid] = pod, now + _ASK_AGAIN
                self._outbox.add(MarkScheduled(pod))
        self.next_due = min((due for _, due in self._wrong.values()), default=math.inf)
