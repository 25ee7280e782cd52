"""The one order in which gangs are tried, and the footing on which each asks."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.model.resources import Size
from scheduler.placement.holds import Claimant
from scheduler.queues.quotas import NOTHING, Quotas


class Standing(NamedTuple):
    """Within a queue, the lower goes first: running gangs short of a member, then new ones, then growth."""

    not_repairing: bool
    optional: bool
    negated_priority: int
    created: float
    gang_id: str


def standing(gang_id: str, demand: Demand) -> Standing:
    return Standing(not demand.repairing, not demand.essential, -demand.priority, demand.created, gang_id)


Turn = tuple[bool, bool, float, Standing]


def turn(gang_id: str, demand: Demand, quotas: Quotas, capacity: Size) -> Turn:
    """Among the first of each queue, the lower goes first: repairs, then guarantees, then the smallest share."""
    borrows = not quotas.within_guarantee(demand.queue, demand.size)
    return not demand.repairing, borrows, quotas.share(demand.queue, capacity), standing(gang_id, demand)


def places_in_line(waiting: Mapping[str, Demand]) -> dict[str, int]:
    """By gang id: from 1, within its queue."""
    places, ahead = {}, Counter[str]()
    for gang_id in sorted(waiting, key=lambda gang_id: standing(gang_id, waiting[gang_id])):
        ahead[waiting[gang_id].queue] += 1
        places[gang_id] = ahead[waiting[gang_id].queue]
    return places


def equivalence_class(gang_id: str, demand: Demand, apart: bool) -> Hashable:
    """Equal for gangs that ask for the same on the same footing. If the oldest of them cannot start, none can.

    `apart` is for one that holds room, or that another pod's anti-affinity selects.
    """
    if demand.pinned or demand.absent or apart:
        return gang_id
    request = demand.request if demand.request.has_rules else replace(demand.request, identities=())
    return request, demand.queue, demand.priority, frozenset(demand.deadlines), demand.preempts


def claimant_for(
    owner: str | None, demand: Demand, quotas: Quotas, budgets: Budgets, now: float, held: Size = NOTHING
) -> Claimant:
    """`held` is what the owner's holds already add to its queue's usage. A question is as new as can be."""
    guaranteed = quotas.within_guarantee(demand.queue, demand.size, held)
    created = now if owner is None else demand.created
    shielded = bool(budgets) and any(map(budgets.covering, demand.deadlines.values()))
    preempts = demand.preempts and quotas.evicts
    return Claimant(
        owner,
        demand.priority,
        created,
        guaranteed,
        demand.ends_by(now),
        demand.repairing,
        demand.queue,
        preempts,
        shielded,
    )
