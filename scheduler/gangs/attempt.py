"""One plan on its way to being bound."""

from dataclasses import dataclass, field

from scheduler.model.formats import BindingRecord, PlanRecord
from scheduler.model.objects import Terms
from scheduler.model.request import Seat
from scheduler.placement.reservations import Reservation


@dataclass(eq=False)
class Attempt:
    """The engine's Starter and Direct change it, and the Binder its last two fields. Maps and sets are by pod UID."""

    seats: dict[str, Seat]
    binding: BindingRecord
    """Yet to be signed for each member."""
    record: PlanRecord | None
    """What each member is marked with as it binds, but for its rank. A lone pod has none."""
    terms: Terms
    starts_gang: bool
    progressed: float
    """When kube-scheduler last got further with a member."""
    nudged: float
    nudges: int = 0
    vacancies_taken: list[Reservation] = field(default_factory=list)
    """Held again for the members that are not bound after all."""
    room_cleared: list[Reservation] = field(default_factory=list)
    """What others were stopped for, which is held again if Berth stands by meanwhile."""
    later_waves: list[list[str]] = field(default_factory=list)
    """Members that the rules between pods let in only after others, the last wave first."""
    called: set[str] = field(default_factory=set)
    """Nominated."""
    accepted: set[str] = field(default_factory=set)
    """Passed by filter."""
    arrived: set[str] = field(default_factory=set)
    """Waiting at bind."""
    own: set[str] = field(default_factory=set)
    """Brought to bind by Berth, not by kube-scheduler."""
    first_refused: dict[str, float] = field(default_factory=dict)
    bounced: dict[str, float] = field(default_factory=dict)
    """Members that kube-scheduler tried before it saw their nomination, with when to nudge them."""
    unsent: list[tuple[Reservation, list[str]]] = field(default_factory=list)
    """The reservation, in batches of members whose binds go out together."""
    committed: bool = False
    """The first binds have been sent, so the plan can no longer be dropped."""
    in_flight: set[str] = field(default_factory=set)
    error: str = ""

    @property
    def unheard(self) -> list[str]:
        """Nominated, and still left to kube-scheduler, which has not come for them."""
        awaited = self.called - self.accepted - self.own
        return [uid for uid in self.seats if uid in awaited]
