"""What a gang may have as things stand, whatever room there is."""

import math
from typing import NamedTuple

from scheduler.cluster.budgets import Budgets
from scheduler.engine.agenda import Agenda
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.placement.holds import Claimant, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.placement.view import View
from scheduler.queues.order import claimant_for
from scheduler.queues.quotas import NOTHING, Quotas
from scheduler.queues.shortfalls import ANY_ROOM, NOT_ROOM, QUOTA, Shortfall


class Objection(NamedTuple):
    reason: Reason
    shortfall: Shortfall
    until: float = math.inf


class Entitlements:
    def __init__(self, settings: Settings, ledger: Ledger, quotas: Quotas, budgets: Budgets, agenda: Agenda) -> None:
        self._budgets = budgets
        self._settings, self._ledger, self._quotas, self._agenda = settings, ledger, quotas, agenda
        self._late_barred_until: dict[str, float] = {}

    def claimant(self, gang: Gang | None, demand: Demand, *, beyond_holds: bool = False) -> Claimant:
        owner = gang.id if gang else None
        held = self._ledger.holds.quota_of(owner) if owner and not beyond_holds else NOTHING
        return claimant_for(owner, demand, self._quotas, self._budgets, self._agenda.now(), held)

    def could_preempt(self, hold: Hold, pod: Pod) -> bool:
        """Whether the owner of a spare could have its node back from this pod, which runs."""
        borrows = self._quotas.borrowing(pod.queue, NOTHING)
        runner = self.claimant(None, Demand.of_pod(pod))._replace(guaranteed=not borrows)
        return hold.holder is not None and hold.holder.may_preempt(runner) and not runner.shielded

    def view_open_to(self, demand: Demand) -> View:
        return self._ledger.view()

    def view_within_quota(self, demand: Demand) -> View | None:
        return None if self._quotas.over_limit(demand.queue, demand.size) else self._ledger.view()

    def is_above_limit(self, hold: Hold) -> bool:
        return bool(self._quotas.over_limit(hold.queue, hold.quota, hold.quota))

    def over_limit(self, gang: Gang, demand: Demand) -> str:
        return self._quotas.over_limit(demand.queue, demand.size, self._ledger.holds.quota_of(gang.id))

    def objection(self, gang: Gang, demand: Demand) -> Objection | None:
        if text := self.over_limit(gang, demand):
            return Objection(Reason(Cause.OVER_QUOTA, text), QUOTA)
        if not (demand.starts_gang and demand.absent):
            return None
        if (until := self._late_barred_until.get(gang.namespace, -math.inf)) > self._agenda.now():
            text = f"room held in this namespace for late members went unused; none is held until {timestamp(until)}"
            return Objection(Reason(Cause.BACKING_OFF, text), NOT_ROOM, until)
        late = self._ledger.holds.of_kind(HoldKind.LATE)
        held = sum(len(hold.seats) for hold in late if hold.owner.startswith(f"{gang.namespace}/"))
        if held + demand.absent > (limit := self._settings.max_absent_members):
            text = f"needs room held for {demand.absent:,} pods that do not exist yet; a namespace may have {limit:,}"
            return Objection(Reason(Cause.OVER_QUOTA, text), ANY_ROOM)
        return None

    def bar_late_members(self, namespace: str) -> None:
        """Otherwise one leader after another could keep a cluster idle for workers that never come."""
        now = self._agenda.now()
        self._late_barred_until = {other: until for other, until in self._late_barred_until.items() if until > now}
        self._late_barred_until[namespace] = now + self._settings.timing.late_members
