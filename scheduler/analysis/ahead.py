"""The jobs ahead of one in line, which get the first try at any room that is made for it."""

from collections.abc import Hashable, Iterator
from itertools import takewhile

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.placement.view import View
from topology.errors import InputError

_MOST_PLANS = 50


def jobs_ahead(snapshot: Snapshot, owner: str | None) -> Iterator[str]:
    """A question, which has no owner, is about the room alone."""
    line = snapshot.positions.of
    return takewhile(lambda one: one != owner, line if owner in line else ())


def after_those_ahead(snapshot: Snapshot, owner: str | None, view: View) -> View:
    """With the room taken that they would start on."""
    tried, unplaced = 0, set[Hashable]()
    for one in jobs_ahead(snapshot, owner):
        if (key := snapshot.class_of(snapshot.jobs[one])) in unplaced:
            continue
        if (tried := tried + 1) > _MOST_PLANS:
            break
        if started := _started(snapshot, one, snapshot.waiting[one], view):
            view = started
        else:
            unplaced.add(key)
    return view


def _started(snapshot: Snapshot, owner: str, demand: Demand, view: View) -> View | None:
    quotas = snapshot.quota_snapshot
    own = view.releasing(one for one in view.occupancy.reserved.reservations if one.owner == owner)
    try:
        nodes = demand.plan(own).nodes if quotas.open(quotas.choices(owner, demand), demand) else None
    except InputError:
        return None
    return None if nodes is None else own.taking(demand.request.seats(nodes))
