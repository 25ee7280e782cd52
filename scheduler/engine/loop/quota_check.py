"""What a gang may have as things stand, whatever room there is."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cachetools import LRUCache, cached

from scheduler.cluster.store import Store
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import State
from scheduler.model.amounts import NOTHING, Amounts
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import Seat
from scheduler.model.text import timestamp
from scheduler.placement.fleet import Fleet
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import RANKING, Claimant, Guarantee, Reservation, ReservationKind
from scheduler.placement.view import View
from scheduler.queues.history import History
from scheduler.queues.queue_order import Shares
from scheduler.queues.quota_options import QuotaOption, QuotaSnapshot
from scheduler.queues.quotas import Quotas
from scheduler.queues.shortfalls import ANY_ROOM, NOT_ROOM, Shortfall

_ASKS_KEPT = 16384


class Rejection(NamedTuple):
    reason: Reason
    shortfall: Shortfall
    until: float = math.inf


class Options(NamedTuple):
    options: list[QuotaOption]
    """To be tried in turn. Empty if there is an objection."""
    rejection: Rejection | None
    limited_by: frozenset[str]
    """The accounts whose limits keep it from some model, or from all."""


class QuotaCheck:
    def __init__(self, store: Store, ledger: Ledger, history: History, work_queue: WorkQueue) -> None:
        self._store, self._ledger, self._history, self._work_queue = store, ledger, history, work_queue
        self._late_barred_until: dict[str, float] = {}
        self._shares: Shares | None = None
        self._counted: tuple[Fleet, Amounts] | None = None

    @property
    def quota_snapshot(self) -> QuotaSnapshot:
        store, ledger = self._store, self._ledger
        reservations = ledger.reservations.of_kind(*RANKING)
        capacity = self._capacity() if store.settings.tree.unlent else NOTHING
        now = self._work_queue.now()
        return QuotaSnapshot(store.settings, ledger.usage, store.budgets, ledger.view(), reservations, now, capacity)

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
        return [asked for asked, _ in self.quota_snapshot.asks(demand)]

    def _what_asks_rest_on(self, demand: Demand) -> Hashable:
        kept = tuple(seat.shape for seat in demand.kept)
        return demand.request.roles, kept, self._store.settings.tree.model_keys(demand.queue)

    def options_for(self, gang: Gang | None, demand: Demand) -> Options:
        """With no gang, nothing that is held already is taken to be part of the demand."""
        quota_snapshot = self.quota_snapshot
        choices = quota_snapshot.choices(gang.id if gang else None, demand)
        limited_by = frozenset(option.excess.account for option in choices if option.excess)
        if excess := choices[0].excess:
            return Options(
                [], Rejection(Reason(Cause.OVER_QUOTA, excess.text), Shortfall(None, limited_by)), limited_by
            )
        rejection = self.late_rejection(gang, demand) if gang else None
        options = [] if rejection else quota_snapshot.open(choices, demand)
        return Options(quota_snapshot.or_borrowing(options, demand) if gang else options, rejection, limited_by)

    def rejection(self, gang: Gang, demand: Demand) -> Rejection | None:
        return self.options_for(gang, demand).rejection

    def claimant(self, gang: Gang | None, demand: Demand) -> Claimant:
        """That of the gang's best quota option."""
        return self.quota_snapshot.choices(gang.id if gang else None, demand)[0].claimant

    def view(self, option: QuotaOption) -> View:
        return self._ledger.view(option.claimant).excluding(option.exclusions)

    def lenders(self, gang: Gang, demand: Demand, seats: Sequence[Seat]) -> tuple[str, ...]:
        """The gangs whose reserved nodes it borrows, if it takes these seats."""
        lending = [
            reservation
            for reservation in self._ledger.reservations.of_kind(ReservationKind.BACKFILL)
            if reservation.lender
        ]
        nodes = {seat.node for seat in seats} if lending else set()
        if not (
            there := [
                reservation for reservation in lending if reservation.owner != gang.id and reservation.nodes & nodes
            ]
        ):
            return ()
        claimant = self.quota_snapshot.on(gang.id, demand, seats).claimant
        if not demand.may_borrow or self._ledger.view(claimant).unseated(seats) is None:
            return ()
        return tuple(reservation.lender for reservation in there if not reservation.yields_to(claimant))

    def could_preempt(self, reservation: Reservation, pod: Pod) -> bool:
        """Whether the owner of a spare could have its node back from this pod, which runs."""
        quota_snapshot = self.quota_snapshot
        quotas, taken = (
            Quotas(quota_snapshot.settings.tree, quota_snapshot.usage.by_account),
            quota_snapshot.usage.amounts([(pod.node, pod.footprint)]),
        )
        lent = all(
            quotas.borrows(account, taken, ["gpu"]) for account in quotas.tree.apart(pod.queue, reservation.queue)
        )
        runner = self.claimant(None, Demand.of_pod(pod))._replace(guaranteed=Guarantee.NONE if lent else Guarantee.OWN)
        return reservation.holder is not None and reservation.holder.may_preempt(runner) and not runner.shielded

    def is_above_limit(self, reservation: Reservation) -> bool:
        usage = self._ledger.usage
        counted = usage.amounts(reservation.quota_loads)
        return bool(
            Quotas(usage.tree, usage.by_account)
            .without([(reservation.queue, counted)])
            .over_limit(reservation.queue, counted)
        )

    def late_rejection(self, gang: Gang, demand: Demand) -> Rejection | None:
        if not _asks_for_new_seats(gang, demand):
            return None
        if (until := self._late_barred_until.get(gang.namespace, -math.inf)) > self._work_queue.now():
            text = f"room held in this namespace for late members went unused; none is held until {timestamp(until)}"
            return Rejection(Reason(Cause.BACKING_OFF, text), NOT_ROOM, until)
        late = self._ledger.reservations.of_kind(ReservationKind.LATE)
        reserved = sum(
            len(reservation.seats) for reservation in late if reservation.owner.startswith(f"{gang.namespace}/")
        )
        if reserved + demand.absent > (limit := self._store.settings.max_absent_members):
            text = f"needs room held for {demand.absent:,} pods that do not exist yet; a namespace may have {limit:,}"
            return Rejection(Reason(Cause.OVER_QUOTA, text), ANY_ROOM)
        return None

    def bar_late_members(self, namespace: str) -> None:
        """Otherwise one leader after another could keep a cluster idle for workers that never come."""
        now = self._work_queue.now()
        self._late_barred_until = {other: until for other, until in self._late_barred_until.items() if until > now}
        self._late_barred_until[namespace] = now + self._store.settings.timing.late_members


def _asks_for_new_seats(gang: Gang, demand: Demand) -> bool:
    """For pods that do not exist, and not only to move seats that it holds."""
    return bool(demand.absent) and (demand.starts_gang or gang.state is State.RECOVERING)
