"""Keeps a patient gang from starting spread out, while its backfill reservation finds that this pays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.decisions import Decided
from scheduler.model.reasons import Cause, Reason
from scheduler.model.text import domains, timestamp
from scheduler.placement.closeness import fewest_leaves, is_spread, leaves_spanned
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.view import View
from scheduler.queues.line import Line
from topology.schemes import LEAF


@dataclass(eq=False)
class Patience:
    _store: Store
    _ledger: Ledger
    _line: Line
    _work_queue: WorkQueue
    _outbox: Outbox
    _until: dict[Gang, float] = field(default_factory=dict, init=False)
    _reasons: dict[Gang, Reason] = field(default_factory=dict, init=False)
    """Of those that could start now."""

    def until(self, gang: Gang) -> float | None:
        """Set while it waits for the fewest leaves."""
        until = self._until.get(gang, -math.inf)
        return until if self._work_queue.now() < until else None

    @property
    def is_anyone_patient(self) -> bool:
        return bool(self._until)

    def reason(self, gang: Gang) -> Reason | None:
        return self._reasons.get(gang)

    def defers(self, gang: Gang, demand: Demand, view: View, nodes: Mapping[int, str]) -> bool:
        """Once others have been stopped for it, it takes the room that they leave, and no other."""
        if not (seconds := demand.patience_in(self._store.settings)) or not is_spread(view, demand.request, nodes):
            return False
        now, making_room = self._work_queue.now(), bool(self._ledger.reservations.of(gang.id, ReservationKind.CLEARING))
        if gang not in self._until and making_room:
            return False
        if gang not in self._until:
            self._until[gang] = now + seconds
            self._work_queue.call_at(now + seconds, gang, partial(self._line.unpark, gang))
            self._outbox.decided(Decided.WAITING_FOR_BETTER_TOPOLOGY, gang, until=timestamp(now + seconds))
        if not (making_room or self.until(gang)):
            return False
        spanned, fewest = leaves_spanned(view, demand.request, nodes), fewest_leaves(view, demand.request)
        text = f"could start on {domains(spanned, LEAF)}, and waits for {domains(fewest, LEAF)}"
        when = "" if making_room else f" until {timestamp(self._until[gang])}"
        self._set_reason(gang, Reason(Cause.PATIENT, text + when))
        self._line.set_apart(gang)
        return True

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
            self._work_queue.add(gang)
        if reason:
            self._reasons[gang] = reason
