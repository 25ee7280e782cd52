"""The ways in which a demand may be placed as things stand: on which nodes, against which quota, and with what claim.

Admission, the searches and every answer start from here, so that quota and topology are decided together.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.model.amounts import NOTHING, Amounts, Cards, amount_of, amounts_of, plus
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.model.resources import device_of
from scheduler.model.settings import Settings
from scheduler.placement.jit import Flags
from scheduler.placement.reservations import Claimant, Reservation
from scheduler.placement.spreading import over_their_share
from scheduler.placement.usage import Usage
from scheduler.placement.view import NodeExclusion, View
from scheduler.queues import bookings
from scheduler.queues.quotas import Excess, Quotas


class QuotaOption(NamedTuple):
    asked: Amounts
    claimant: Claimant
    exclusions: tuple[NodeExclusion, ...]
    excess: Excess | None
    """What keeps it from this way for now."""
    reservations: Sequence[Reservation] = ()
    """Those whose quota is kept from it."""
    avoided: tuple[NodeExclusion, ...] = ()
    """Nodes that it takes only for want of others: a booking would stop it there, or they have failed its job."""


@dataclass(frozen=True)
class QuotaSnapshot:
    settings: Settings
    usage: Usage
    budgets: Budgets
    view: View
    """For its nodes and their sizes alone."""
    reservations: Sequence[Reservation]
    now: float
    capacity: Amounts
    """It may be left empty where every queue lends all."""

    def quotas(self, owner: str | None, demand: Demand) -> Quotas:
        """Without the owner's own reservations, which the demand takes over."""
        reserved = self.usage.reserved.get(owner, NOTHING) if owner else NOTHING
        return Quotas(self.usage.tree, self.usage.by_account, self.capacity).without([(demand.queue, reserved)])

    def asks(self, demand: Demand) -> list[tuple[Amounts, Flags | None]]:
        """What the demand would count as on each group of nodes that its queue's quota tells apart."""
        keys, fleet = self.usage.tree.model_keys(demand.queue), self.view.fleet
        shapes = [role.shape for role in demand.request.roles if role.shape.accelerated] if keys else []
        if not shapes:
            return [(_asked(demand, None), None)]
        usable = np.zeros(len(fleet), np.bool_)
        for shape in shapes:
            device, count = device_of(shape.requests) or ("", 0)
            usable |= fleet.eligible(shape) & (self.view.emptied().free_of(device) >= count)
        if not usable.any():
            return [(_asked(demand, None), None)]
        groups: dict[Hashable, tuple[Amounts, Flags | None]] = {}
        kinds, codes = fleet.cards
        for code, cards in enumerate(kinds):
            if not ((nodes := codes == code) & usable).any():
                continue
            asked = _asked(demand, cards)
            _, alike = groups.get(counted := tuple(amount_of(key, asked) for key in keys), (asked, None))
            groups[counted] = asked, nodes if alike is None else nodes | alike
        return list(groups.values()) if len(groups) > 1 else [(asked, None) for asked, _ in groups.values()]

    def on_commonest_model(self, demand: Demand) -> Amounts:
        kinds, codes = self.view.fleet.cards
        usable = codes[self.view.emptied().slots_without_rules(demand.main_shape) > 0]
        return _asked(demand, kinds[np.bincount(usable).argmax()] if len(usable) else None)

    def choices(self, owner: str | None, demand: Demand) -> list[QuotaOption]:
        """One for each group of GPU models: those within a limit first, and of those the guaranteed."""
        options = []
        for asked, nodes in self.asks(demand):
            option = self._option(owner, demand, asked)
            options.append(
                option if nodes is None else option._replace(exclusions=(*option.exclusions, _only(demand, nodes)))
            )
        return sorted(options, key=lambda option: (option.excess is not None, -option.claimant.guaranteed))

    def open(self, choices: Sequence[QuotaOption], demand: Demand) -> list[QuotaOption]:
        """To be tried in turn, first without the nodes that it would rather avoid."""
        options = self._by_model(choices, demand)
        return [*(one._replace(exclusions=(*one.avoided, *one.exclusions)) for one in options if one.avoided), *options]

    def or_borrowing(self, options: Sequence[QuotaOption], demand: Demand) -> list[QuotaOption]:
        """The same, and then each on reserved nodes too, if it may borrow any."""
        lent = (one for one in self.reservations if one.lender and options and not one.yields_to(options[-1].claimant))
        if not (any(lent) and demand.may_borrow) or options[-1].claimant.shielded:
            return list(options)
        return [*options, *(option._replace(claimant=option.claimant._replace(borrows=True)) for option in options)]

    def excess_without(self, demand: Demand, option: QuotaOption, going: Iterable[Pod]) -> Excess | None:
        """The limit that it would be over even with these pods gone."""
        freed = (
            (pod.queue, self.usage.amounts([(pod.node, pod.footprint)])) for pod in going if not pod.on_failed_node
        )
        quotas = self.quotas(option.claimant.owner, demand).without(freed)
        return quotas.over_limit(demand.queue, option.asked, option.reservations)

    @staticmethod
    def _by_model(choices: Sequence[QuotaOption], demand: Demand) -> list[QuotaOption]:
        """Each guaranteed model, then all that it has quota for together.

        Each of those could take the whole gang, so any mix of them is within the limits too. A gang that runs keeps to
        its model by the planner's own rule.
        """
        allowed = [option for option in choices if option.excess is None]
        if len(allowed) < 2:
            return allowed
        nodes = ~np.logical_and.reduce([option.exclusions[-1].nodes for option in allowed])
        together = allowed[-1]._replace(exclusions=(*allowed[-1].exclusions[:-1], _only(demand, nodes)))
        return [*(option for option in allowed if option.claimant.guaranteed and not demand.pinned), together]

    def on(self, owner: str | None, demand: Demand, seats: Iterable[Seat]) -> QuotaOption:
        """Once its nodes are chosen."""
        loads = ((seat.node, seat.shape.requests) for seat in (*seats, *demand.kept))
        return self._option(owner, demand, self.usage.amounts(loads))

    def on_model(self, owner: str | None, demand: Demand, cards: Cards) -> QuotaOption:
        """All of it on nodes like those that are yet to come."""
        return self._option(owner, demand, _asked(demand, cards))

    def _option(self, owner: str | None, demand: Demand, asked: Amounts) -> QuotaOption:
        settings, quotas = self.settings, self.quotas(owner, demand)
        claimant = Claimant(
            owner,
            demand.priority,
            self._reserved_at(owner, demand),
            (quotas.after_surge(demand.queue, asked) if demand.surges else quotas).guarantee(demand.queue, asked),
            demand.ends_by(self.now),
            demand.repairing,
            demand.queue,
            preempts=demand.preempts and settings.preemption == "evict",
            shielded=bool(self.budgets) and any(map(self.budgets.covering, demand.deadlines.values())),
            urgency=settings.urgency(demand.queue, demand.priority),
            request=demand.bare_request if owner and not demand.pinned else None,
            place_in_line=demand.created,
            over_budget=demand.queue in settings.tree.over_budget,
        )
        if settings.tree.min_runtime(demand.queue):
            claimant = claimant._replace(shielded=True)
        reservations = [reservation for reservation in self.reservations if reservation.keeps_quota_from(claimant)]
        excess = quotas.over_limit(demand.queue, asked, reservations)
        closed, avoided = self.booked(demand, self.now)
        closed += self._beyond_berth(demand)
        for limit, crowded in over_their_share(self.view, demand.share_limits) if demand.share_limits else ():
            closed, avoided = ((*closed, crowded), avoided) if limit.required else (closed, (*avoided, crowded))
        if demand.avoided:
            failed = np.zeros(len(self.view.fleet), np.bool_)
            failed[self.view.fleet.rows_of(demand.avoided)] = True
            avoided += (NodeExclusion("suspect for this job", failed, only_accelerators=True),)
        return QuotaOption(asked, claimant, closed, excess, reservations, avoided)

    def closed_among(self, view: View, demand: Demand) -> tuple[NodeExclusion, ...]:
        """In a view that has nodes which are yet to come."""
        larger = replace(self, view=view)
        return *larger.booked(demand, self.now)[0], *larger._beyond_berth(demand)

    def _beyond_berth(self, demand: Demand) -> tuple[NodeExclusion, ...]:
        """The nodes on which it would need the kube-scheduler that it does not name."""
        fleet = self.view.fleet
        if not fleet.beyond_berth or demand.schedulers.isdisjoint(self.settings.direct_names):
            return ()
        asked = {name for role in demand.request.roles for name, _ in role.shape.requests}
        return tuple(
            NodeExclusion(f"that would need a kube-scheduler, for {unchecked.what}", nodes)
            for unchecked, nodes in fleet.beyond_berth.items()
            if unchecked.concerns(asked)
        )

    def _reserved_at(self, owner: str | None, demand: Demand) -> float:
        """A job that was taken back ranks as if it had waited: before the reservations of those behind it in line."""
        if demand.room_cleared:
            return -math.inf
        holders = [one.holder for one in self.reservations if one.holder]
        times = [one.reserved_at for one in holders if one.owner == owner]
        if demand.has_borrowed:
            behind = (one for one in holders if one.owner != owner and one.place_in_line > demand.created)
            times += [math.nextafter(one.reserved_at, -math.inf) for one in behind]
        return min(times, default=math.inf)

    def booked(self, demand: Demand, now: float) -> tuple[tuple[NodeExclusion, ...], tuple[NodeExclusion, ...]]:
        """The nodes that bookings close to it, and those that it may use until a booking stops it."""
        closed, avoided = list[NodeExclusion](), list[NodeExclusion]()
        for start, exclusion in bookings.exclusions(self.settings, self.view.fleet, demand, now):
            (avoided if self._can_be_stopped_by(demand, start - now) else closed).append(exclusion)
        return tuple(closed), tuple(avoided)

    def _can_be_stopped_by(self, demand: Demand, seconds: float) -> bool:
        pods = demand.pods.values()
        harmless = self.settings.preemption == "evict" and demand.comes_back
        return harmless and all(pod.grace < seconds and not self.budgets.covering(pod) for pod in pods)


def _asked(demand: Demand, cards: Cards | None) -> Amounts:
    """With the kept room: all that the gang has beyond its live members, once this is granted."""
    asked = NOTHING
    for role in demand.request.roles:
        asked = plus(asked, amounts_of(role.shape.requests, cards), len(role.ranks))
    for seat in demand.kept:
        asked = plus(asked, amounts_of(seat.shape.requests, cards))
    return asked


def _only(demand: Demand, nodes: Flags) -> NodeExclusion:
    return NodeExclusion(f"of a model for which queue {demand.queue} has no quota left", ~nodes, only_accelerators=True)
