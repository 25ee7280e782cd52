"""Chooses the nodes that will free soonest for a starving gang. Pure, like the victim search."""

import math
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.gangs.snapshot import Snapshot, Unit
from scheduler.gangs.victims import weight
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.holds import Claimant
from scheduler.placement.problem import Problem


class Earmark(NamedTuple):
    nodes: dict[int, str]
    start: float | None
    """When the last blocker must end, if each has a deadline."""
    backfill_until: float
    """The latest deadline that is known among the blockers."""


def choose_earmark(snapshot: Snapshot, demand: Demand, claimant: Claimant) -> Earmark | None:
    """Where deadlines do not decide it, the fewest GPUs to wait for. Work that never ends is not waited for."""

    def end(unit: Unit) -> float:
        return max(math.inf if (known := pod.ends_by(snapshot.now)) is None else known for pod in unit.pods)

    units = snapshot.units(lambda pod: not pod.restarts or pod.uid in snapshot.gang_of, spare=claimant.owner)
    blockers = [
        Blocker([(pod.node, pod.footprint) for pod in unit.pods], end(unit), sum(map(weight, unit.pods)))
        for unit in units
    ]
    view = demand.within(snapshot.view_for(claimant)).without(snapshot.leaving)
    clearing = clear_room(Problem(view, demand.request, demand.pinned), blockers)
    if clearing is None:
        return None
    ends = [blockers[index].tier for index in clearing.chosen]
    latest = max((known for known in ends if known < math.inf), default=snapshot.now)
    return Earmark(clearing.nodes, None if math.inf in ends else latest, latest)
