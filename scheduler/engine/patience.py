"""Keeps a patient gang from starting spread out, from the first moment that it could."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.outbox import Outbox
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.reasons import Cause, Reason
from scheduler.model.text import domains, timestamp
from scheduler.placement.closeness import fewest_leaves, is_spread, leaves_spanned
from scheduler.placement.holds import HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.placement.purchases import LEAF
from scheduler.placement.view import View
from scheduler.queues.line import Line

_LEAST_EARNED = 60.0


@dataclass(eq=False)
class Patience:
    _store: Store
    _ledger: Ledger
    _line: Line
    _agenda: Agenda
    _outbox: Outbox
    _until: dict[Gang, float] = field(default_factory=dict, init=False)
    _reasons: dict[Gang, Reason] = field(default_factory=dict, init=False)
    """Of those that could start now."""

    def until(self, gang: Gang) -> float | None:
        """Set while it waits for the fewest leaves."""
        until = self._until.get(gang, -math.inf)
        return until if self._agenda.now() < until else None

    def reason(self, gang: Gang) -> Reason | None:
        return self._reasons.get(gang)

    def defers(self, gang: Gang, demand: Demand, view: View, nodes: Mapping[int, str]) -> bool:
        """Once others have been stopped for it, it takes the room that they leave, and no other."""
        now, making_room = self._agenda.now(), bool(self._ledger.holds.of(gang.id, HoldKind.PREEMPTION))
        seconds = 0 if making_room or gang in self._until else self._seconds(gang, demand, view)
        if not (seconds or gang in self._until) or not demand.may_wait or not is_spread(view, demand.request, nodes):
            return False
        if seconds:
            self._until[gang] = now + seconds
            self._agenda.call_at(now + seconds, gang, partial(self._line.unpark, gang))
            self._outbox.decided("waiting for closer", gang, until=timestamp(now + seconds))
        if not (making_room or self.until(gang)):
            return False
        spanned, fewest = leaves_spanned(view, demand.request, nodes), fewest_leaves(view, demand.request)
        text = f"could start on {domains(spanned, LEAF)}, and waits for {domains(fewest, LEAF)}"
        when = "" if making_room else f" until {timestamp(self._until[gang])}"
        self._set_reason(gang, Reason(Cause.PATIENT, text + when))
        self._line.set_apart(gang)
        return True

    def _seconds(self, gang: Gang, demand: Demand, view: View) -> float:
        """Leaves that have been draining for a gang are not given up for the first stray node that comes free."""
        settings, earmarks = self._store.settings, self._ledger.holds.of(gang.id, HoldKind.EARMARK)
        if (stated := demand.patience_in(settings)) is not None:
            return stated
        earned = settings.earmark_patience * (self._agenda.now() - (gang.waiting_since or math.inf))
        if earned < _LEAST_EARNED or not earmarks or len(earmarks[0].seats) != demand.request.pods:
            return 0
        return 0 if is_spread(view, demand.request, {seat.rank: seat.node for seat in earmarks[0].seats}) else earned

    def look_again(self, gang: Gang) -> None:
        """A search for it has found nothing, and the next should begin before those behind take their turn."""
        if gang in self._reasons:
            self._line.unpark(gang)

    def cannot_start(self, gang: Gang) -> None:
        """Not even spread out. Its clock runs on."""
        self._set_reason(gang, None)

    def give_up(self, gang: Gang) -> None:
        self._until[gang] = -math.inf
        self._line.unpark(gang)

    def forget(self, gang: Gang) -> None:
        self._until.pop(gang, None)
        self._reasons.pop(gang, None)

    def _set_reason(self, gang: Gang, reason: Reason | None) -> None:
        if self._reasons.pop(gang, None) != reason:
            self._agenda.touch(gang)
        if reason:
            self._reasons[gang] = reason
