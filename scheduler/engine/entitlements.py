"""What a gang may have as things stand, whatever room there is."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache, cached

from scheduler.cluster.store import Store
from scheduler.engine.agenda import Agenda
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import State
from scheduler.model.amounts import NOTHING, Amounts
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.text import timestamp
from scheduler.placement.fleet import Fleet
from scheduler.placement.holds import CLAIMING, Claimant, Guarantee, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.placement.view import View
from scheduler.queues.footing import Footing, Grant
from scheduler.queues.history import History
from scheduler.queues.order import Shares
from scheduler.queues.quotas import Quotas
from scheduler.queues.shortfalls import ANY_ROOM, NOT_ROOM, Shortfall

_ASKS_KEPT = 16384


class Objection(NamedTuple):
    reason: Reason
    shortfall: Shortfall
    until: float = math.inf


class Ways(NamedTuple):
    grants: list[Grant]
    """To be tried in turn. Empty if there is an objection."""
    objection: Objection | None
    limited_by: frozenset[str]
    """The accounts whose limits keep it from some model, or from all."""


class Entitlements:
    def __init__(self, store: Store, ledger: Ledger, history: History, agenda: Agenda) -> None:
        self._store, self._ledger, self._history, self._agenda = store, ledger, history, agenda
        self._late_barred_until: dict[str, float] = {}
        self._shares: Shares | None = None
        self._counted: tuple[Fleet, Amounts] | None = None

    @property
    def footing(self) -> Footing:
        store, ledger = self._store, self._ledger
        earmarks = ledger.holds.of_kind(*CLAIMING)
        capacity = self._capacity() if store.settings.tree.unlent else NOTHING
        now = self._agenda.now()
        return Footing(store.settings, ledger.usage, store.budgets, ledger.view(), earmarks, now, capacity)

    def _capacity(self) -> Amounts:
        if self._counted is None or self._counted[0] is not self._ledger.fleet:
            self._counted = self._ledger.fleet, self._ledger.capacity()
        return self._counted[1]

    def shares(self) -> Shares:
        """The same object for as long as only the queues' present usage changes."""
        ledger, settings, past, shares = self._ledger, self._store.settings, self._history.by_account, self._shares
        capacity = self._capacity()
        if not (shares and shares.settings is settings and shares.capacity == capacity):
            asks = cached(LRUCache(_ASKS_KEPT), self._what_asks_rest_on)(self._asks)
            shares = Shares(settings, Quotas(settings.tree, ledger.usage.by_account), past, capacity, asks)
        elif shares.past is not past:
            shares = Shares(settings, shares.quotas, past, capacity, shares.asks)
        self._shares = shares
        return shares

    def _asks(self, demand: Demand) -> list[Amounts]:
        return [asked for asked, _ in self.footing.asks(demand)]

    def _what_asks_rest_on(self, demand: Demand) -> Hashable:
        kept = tuple(seat.shape for seat in demand.kept)
        return demand.request.roles, kept, self._store.settings.tree.model_keys(demand.queue)

    def ways(self, gang: Gang | None, demand: Demand) -> Ways:
        """With no gang, nothing that is held already is taken to be part of the demand."""
        footing = self.footing
        choices = footing.choices(gang.id if gang else None, demand)
        limited_by = frozenset(grant.excess.account for grant in choices if grant.excess)
        if excess := choices[0].excess:
            return Ways([], Objection(Reason(Cause.OVER_QUOTA, excess.text), Shortfall(None, limited_by)), limited_by)
        objection = self._late_objection(gang, demand) if gang and _asks_for_new_seats(gang, demand) else None
        return Ways([] if objection else footing.open(choices, demand), objection, limited_by)

    def objection(self, gang: Gang, demand: Demand) -> Objection | None:
        return self.ways(gang, demand).objection

    def claimant(self, gang: Gang | None, demand: Demand) -> Claimant:
        """At its strongest."""
        return self.footing.choices(gang.id if gang else None, demand)[0].claimant

    def view(self, grant: Grant) -> View:
        return self._ledger.view(grant.claimant).closing(grant.closures)

    def could_preempt(self, hold: Hold, pod: Pod) -> bool:
        """Whether the owner of a spare could have its node back from this pod, which runs."""
        footing = self.footing
        quotas, taken = (
            Quotas(footing.settings.tree, footing.usage.by_account),
            footing.usage.amounts([(pod.node, pod.footprint)]),
        )
        lent = all(quotas.borrows(account, taken, ["gpu"]) for account in quotas.tree.apart(pod.queue, hold.queue))
        runner = self.claimant(None, Demand.of_pod(pod))._replace(guaranteed=Guarantee.NONE if lent else Guarantee.OWN)
        return hold.holder is not None and hold.holder.may_preempt(runner) and not runner.shielded

    def is_above_limit(self, hold: Hold) -> bool:
        usage = self._ledger.usage
        counted = usage.amounts(hold.quota_loads)
        return bool(
            Quotas(usage.tree, usage.by_account).without([(hold.queue, counted)]).over_limit(hold.queue, counted)
        )

    def _late_objection(self, gang: Gang, demand: Demand) -> Objection | None:
        if (until := self._late_barred_until.get(gang.namespace, -math.inf)) > self._agenda.now():
            text = f"room held in this namespace for late members went unused; none is held until {timestamp(until)}"
            return Objection(Reason(Cause.BACKING_OFF, text), NOT_ROOM, until)
        late = self._ledger.holds.of_kind(HoldKind.LATE)
        held = sum(len(hold.seats) for hold in late if hold.owner.startswith(f"{gang.namespace}/"))
        if held + demand.absent > (limit := self._store.settings.max_absent_members):
            text = f"needs room held for {demand.absent:,} pods that do not exist yet; a namespace may have {limit:,}"
            return Objection(Reason(Cause.OVER_QUOTA, text), ANY_ROOM)
        return None

    def bar_late_members(self, namespace: str) -> None:
        """Otherwise one leader after another could keep a cluster idle for workers that never come."""
        now = self._agenda.now()
        self._late_barred_until = {other: until for other, until in self._late_barred_until.items() if until > now}
        self._late_barred_until[namespace] = now + self._store.settings.timing.late_members


def _asks_for_new_seats(gang: Gang, demand: Demand) -> bool:
    """For pods that do not exist, and not only to move seats that it holds."""
    return bool(demand.absent) and (demand.starts_gang or gang.state is State.RECOVERING)
