"""One eviction: whom it stops, for whose sake, and how far it has come."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from scheduler.engine.eviction.notices import StopNotice
from scheduler.engine.eviction.suspension_records import Stop
from scheduler.engine.loop.work_queue import Requester
from scheduler.model.actions import Refusal, Removal
from scheduler.model.pod import Pod


@dataclass(eq=False)
class Eviction:
    owner: Requester
    """For whose sake."""
    remaining: dict[str, Pod]
    how: Removal
    reason: str
    message: str
    """With the reason, the Event on each pod."""
    justified: Callable[["Eviction"], bool] = lambda _: True
    """Asked again before the writes."""
    on_progress: Callable[["Eviction"], None] = lambda _: None
    """Called when the dry round has passed, when a pod has gone, and at the end."""
    forced: frozenset[str] = frozenset()
    """The UIDs of the pods that the Eviction API would refuse. They are not tried dry, and are deleted."""
    grace: int | None = None
    """Set where pods that have been told to stop are deleted again, with a shorter grace period."""
    stops: dict[str, Stop] = field(default_factory=dict)
    """By UID: the jobs that are yet to be suspended, in place of removing their pods."""
    room_for: str = ""
    """The UID of a pod of the gang for which they go."""
    exceptions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """By UID: the reason and the message of the pods that have their own."""
    longest_notice: float = math.inf
    notices: Mapping[str, StopNotice] | None = None
    """By UID. None until they have been given."""
    held_back: set[str] = field(default_factory=set)
    """The UIDs of the pods that wait for a notice to be over."""
    busy: bool = True
    """A round of writes is out, or is to be tried again."""
    removed: int = 0
    refused: dict[str, Refusal] = field(default_factory=dict)
    """By UID, in the latest round. Once it has ended, passing errors are left out, since they spare nobody."""
    ended: bool = False
    unanswered: set[str] = field(default_factory=set)
    give_up_at: float = math.inf
    failures: int = 0
    passed: set[str] = field(default_factory=set)
    """The UIDs of the pods and jobs whose dry write has passed, and is not repeated."""
    judge_after: float = -math.inf

    def why(self, pod: Pod) -> tuple[str, str]:
        return self.exceptions.get(pod.uid, (self.reason, self.message))

    @property
    def only_waits(self) -> bool:
        return self.held_back.issuperset(self.remaining)

    def let_go(self, now: float) -> None:
        """Of those that are held back. A suspension stops all of a job, so it waits for each of that job's gangs."""
        notices = self.notices or {}
        awaited = {uid for uid, notice in notices.items() if uid in self.remaining and not notice.is_over(now)}
        staying = awaited | (self.remaining.keys() - notices.keys() if awaited else set())
        for uid, stop in list(self.stops.items()):
            own = {pod.uid for pod in stop.pods}
            if own & awaited or own <= staying:
                staying |= own
            elif own & self.held_back:
                staying -= own
                self.stops[uid] = stop.as_of(now)
        self.held_back &= staying
