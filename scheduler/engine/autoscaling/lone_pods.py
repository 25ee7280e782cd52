"""For which lone pods an autoscaler may buy nodes. Each may be within a limit that together they exceed."""

import math
from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.autoscaling.last_look import LastLook
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.amounts import NOTHING, Amounts, Cards, plus
from scheduler.model.request import Request
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.queues.line import Line


@dataclass(eq=False)
class LonePods:
    _store: Store
    _ledger: Ledger
    _line: Line
    _pools: Pools
    _quota_check: QuotaCheck
    _work_queue: WorkQueue
    _within_limit: dict[Gang, bool] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._last_look = LastLook(self._store, self._ledger)

    def is_withheld(self, gang: Gang) -> bool:
        """One that has come since the last look is, until the next."""
        return self._is_limited(gang) and not self._within_limit.get(gang)

    def is_beyond_limit(self, gang: Gang) -> bool:
        return self._within_limit.get(gang) is False

    def _is_limited(self, gang: Gang) -> bool:
        if not (gang.solo and gang.demands and gang.minimal_demand.main_shape.accelerated):
            return False
        return any(account.limit for account in self._store.settings.tree.path(gang.minimal_demand.queue))

    @property
    def next_due(self) -> float:
        settings = self._store.settings
        concerned = self._within_limit or (self._line and settings.autoscaling.pools and settings.queues)
        return self._last_look.next_due if concerned else math.inf

    def run(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        self._last_look.note(now)
        before, self._within_limit = self._within_limit, {}
        ordering = {one.owner for one in self._ledger.reservations.of_kind(ReservationKind.SCALE_UP)}
        waiting = [gang for gang in self._line if self._is_limited(gang) and gang.id not in ordering]
        owed, refused = dict[str, Amounts](), set[tuple[str, Request]]()
        for gang in sorted(waiting, key=lambda gang: (-gang.minimal_demand.priority, gang.minimal_demand.created)):
            demand = gang.minimal_demand
            kind = demand.queue, demand.bare_request
            if asked := kind not in refused and self._asked_within_limit(gang, demand, owed):
                owed[demand.queue] = plus(owed.get(demand.queue, NOTHING), asked, -1)
            else:
                refused.add(kind)
            self._within_limit[gang] = bool(asked)
        self._work_queue.add(*(gang for gang, within in self._within_limit.items() if before.get(gang) != within))

    def _asked_within_limit(self, gang: Gang, demand: Demand, owed: dict[str, Amounts]) -> Amounts | None:
        """`owed` has, by queue and below zero, what those ahead of it will use."""
        quota_snapshot = self._quota_check.quota_snapshot
        quotas = quota_snapshot.quotas(gang.id, demand).without(owed.items())
        for name in self._pools.active:
            option = quota_snapshot.on_model(gang.id, demand, Cards.of(self._pools.new_node(name, demand)))
            if not quotas.over_limit(demand.queue, option.asked, option.reservations):
                return option.asked
        return None
