"""The waiting line written out: the order in which gangs will be tried, were each to start and nothing to end."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.model.amounts import NOTHING, Amounts, plus
from scheduler.model.cancellation import checkpoint
from scheduler.placement.planner import fits_when_empty
from scheduler.queues.queue_order import Shares, Turns, Waiter, standing
from scheduler.queues.quota_options import QuotaSnapshot
from scheduler.queues.quotas import Quotas
from topology.errors import InputError


class Ask(NamedTuple):
    """Shared by the gangs that ask for the same in one queue."""

    options_for: list[Amounts]
    """What it counts as on each group of GPU models on which its limits would ever allow it."""
    likely: Amounts
    """With the cards of the model that it will probably get."""
    limited: bool
    """Its queue has a limit, or tells models apart."""


class Positions:
    def __init__(
        self, waiting: Mapping[str, Demand], quota_snapshot: QuotaSnapshot, past: Mapping[str, float], capacity: Amounts
    ) -> None:
        self._quota_snapshot, self._asks = quota_snapshot, dict[Hashable, Ask | None]()
        self.asks = {gang_id: ask for gang_id, demand in waiting.items() if (ask := self._ask(demand))}
        """By gang id, without those that can never start."""
        self.of = {gang_id: place for place, gang_id in enumerate(self._in_order(waiting, past, capacity), 1)}
        """By gang id, in order, from 1."""

    def _ask(self, demand: Demand) -> Ask | None:
        key = demand.equivalence_key or id(demand)
        try:
            return self._asks[key]
        except KeyError:
            checkpoint()
            return self._asks.setdefault(key, self._if_ever(demand))

    def _if_ever(self, demand: Demand) -> Ask | None:
        quota_snapshot, idle = self._quota_snapshot, Quotas(self._quota_snapshot.settings.tree, {})
        options_for = [asked for asked, _ in quota_snapshot.asks(demand) if not idle.over_limit(demand.queue, asked)]
        try:
            possible = options_for and (demand.pinned or fits_when_empty(quota_snapshot.view, demand.request))
        except InputError:
            return None
        tree = quota_snapshot.settings.tree
        limited = bool(tree.model_keys(demand.queue)) or any(account.limit for account in tree.path(demand.queue))
        return Ask(options_for, quota_snapshot.on_commonest_model(demand), limited) if possible else None

    def _in_order(self, waiting: Mapping[str, Demand], past: Mapping[str, float], capacity: Amounts) -> list[str]:
        """Those that a limit would stop by their turn go last, since they have to wait for something to end."""
        settings, usage = self._quota_snapshot.settings, dict(self._quota_snapshot.usage.by_account)
        tree, quotas, queues = settings.tree, Quotas(settings.tree, usage), defaultdict[str, list[Waiter]](list)
        options_for: dict[int, list[Amounts]] = {}
        for gang_id, ask in self.asks.items():
            demand = waiting[gang_id]
            queues[demand.queue].append(Waiter(standing(gang_id, demand), gang_id, demand))
            options_for[id(demand)] = ask.options_for
        shares = Shares(settings, quotas, past, capacity, lambda demand: options_for[id(demand)])
        starting, stopped = list[str](), list[str]()
        for place, _, demand in Turns.in_order(queues, shares):
            ask = self.asks[place.gang_id]
            if not settings.queues:
                starting.append(place.gang_id)
            elif (asked := self._way_taken(quotas, demand.queue, ask)) is not None:
                starting.append(place.gang_id)
                for account in tree.path(demand.queue):
                    usage[account.name] = plus(usage.get(account.name, NOTHING), asked)
            else:
                stopped.append(place.gang_id)
        return starting + stopped

    @staticmethod
    def _way_taken(quotas: Quotas, queue: str, ask: Ask) -> Amounts | None:
        if not ask.limited:
            return ask.likely
        allowed = [asked for asked in ask.options_for if not quotas.over_limit(queue, asked)]
        if len(allowed) > 1:
            return max(allowed, key=lambda asked: quotas.guarantee(queue, asked))
        if not allowed:
            return None
        return allowed[0] if quotas.tree.model_keys(queue) else ask.likely
