"""The waiting line written out: the order in which gangs will be tried, were each to start and nothing to end."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.model.amounts import NOTHING, Amounts, plus
from scheduler.model.cancellation import checkpoint
from scheduler.placement.planner import fits_when_empty
from scheduler.queues.footing import Footing
from scheduler.queues.order import Shares, Turns, Waiter, standing
from scheduler.queues.quotas import Quotas
from topology.errors import InputError


class Ask(NamedTuple):
    """Shared by the gangs that ask for the same in one queue."""

    ways: list[Amounts]
    """What it counts as on each group of GPU models on which its limits would ever allow it."""
    likely: Amounts
    """With the cards of the model that it will probably get."""


class Positions:
    def __init__(
        self, waiting: Mapping[str, Demand], footing: Footing, past: Mapping[str, float], capacity: Amounts
    ) -> None:
        self._footing, self._asks = footing, dict[Hashable, Ask | None]()
        self.asks = {gang_id: ask for gang_id, demand in waiting.items() if (ask := self._ask(demand))}
        """By gang id, without those that can never start."""
        self.of = {gang_id: place for place, gang_id in enumerate(self._in_order(waiting, past, capacity), 1)}
        """By gang id, in order, from 1."""

    def _ask(self, demand: Demand) -> Ask | None:
        request = demand.request
        key = (request if request.has_rules else request.anonymous), demand.queue, demand.pinned
        if key not in self._asks:
            checkpoint()
            self._asks[key] = self._if_ever(demand)
        return self._asks[key]

    def _if_ever(self, demand: Demand) -> Ask | None:
        footing, idle = self._footing, Quotas(self._footing.settings.tree, {})
        ways = [asked for asked, _ in footing.asks(demand) if not idle.over_limit(demand.queue, asked)]
        try:
            possible = ways and (demand.pinned or fits_when_empty(footing.view, demand.request))
        except InputError:
            return None
        return Ask(ways, footing.on_commonest_model(demand)) if possible else None

    def _in_order(self, waiting: Mapping[str, Demand], past: Mapping[str, float], capacity: Amounts) -> list[str]:
        """Those that a limit would stop by their turn go last, since they have to wait for something to end."""
        settings, usage, turns = self._footing.settings, dict(self._footing.usage.by_account), Turns()
        tree, quotas = settings.tree, Quotas(settings.tree, usage)
        for place in sorted(standing(gang_id, waiting[gang_id]) for gang_id in self.asks):
            turns.add(Waiter(place, place.gang_id, waiting[place.gang_id]), tree.path(waiting[place.gang_id].queue))
        ways = {id(waiting[gang_id]): ask.ways for gang_id, ask in self.asks.items()}
        shares = Shares(settings, quotas, past, capacity, lambda demand: ways[id(demand)])
        starting, stopped = list[str](), list[str]()
        for place, _, demand in turns.in_order(shares):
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
        allowed = [asked for asked in ask.ways if not quotas.over_limit(queue, asked)]
        if len(allowed) > 1:
            return max(allowed, key=lambda asked: quotas.guarantee(queue, asked))
        if not allowed:
            return None
        return allowed[0] if quotas.tree.model_keys(queue) else ask.likely
