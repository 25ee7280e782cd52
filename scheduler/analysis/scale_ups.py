"""The fewest new nodes of a pool with which a gang would start."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.model.amounts import Cards
from scheduler.model.autoscaling import Pool
from scheduler.model.node import Node
from scheduler.model.request import Request
from scheduler.model.resources import Resources, resources, total
from scheduler.model.selectors import HOSTNAME
from scheduler.model.text import counted, listed
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import NodeExclusion, View
from scheduler.queues.quota_options import QuotaOption
from topology.errors import InputError
from topology.schemes import NODE

_MOST_NODES = 1000
"""Cluster Autoscaler adds no more for one request."""
_MOST_NAMED = 3


class Offer(NamedTuple):
    name: str
    pool: Pool
    node: Node
    """What one of its nodes will be like."""
    room: int


class Need(NamedTuple):
    pool: str
    nodes: int
    load: Resources
    """The most that the gang puts on one of them."""
    present: dict[int, str]
    """By rank: the members that have room already."""
    option: QuotaOption


class Unmet(NamedTuple):
    """No pool would help."""

    why: str


def nodes_to_request(snapshot: Snapshot, owner: str, demand: Demand, offers: Sequence[Offer]) -> Need | Unmet | None:
    """From the first pool that will do, and whose model the queue has quota for. None if it needs no new node."""
    quota_snapshot, obstacles = snapshot.quota_snapshot, []
    open_now = quota_snapshot.open(quota_snapshot.choices(owner, demand), demand)
    for offer in offers:
        if (option := quota_snapshot.on_model(owner, demand, Cards.of(offer.node))).excess:
            continue
        present = demand.within(snapshot.view_for(open_now[-1] if open_now else option)).without(snapshot.leaving)
        count = max(min(offer.room, demand.request.pods, _MOST_NODES), 1)
        names = [f"({offer.name} {index})" for index in range(count)]
        view = present.with_new(
            [replace(offer.node, name=name, labels=offer.node.labels | {HOSTNAME: name}) for name in names]
        )
        view = view.excluding(quota_snapshot.closed_among(view, demand))
        only_new = view.excluding([NodeExclusion("not new", np.arange(len(view.fleet)) < len(present.fleet))])
        options_for = [(view if open_now else only_new, demand.request)]
        options_for += [] if demand.pinned else [(only_new, _in_one_domain(demand.request, present, offer.pool))]
        for usable, request in options_for if offer.room > 0 else ():
            with suppress(InputError):
                if nodes := _with_fewest(usable, request, demand, len(present.fleet)):
                    return _need(offer, demand.request, nodes, set(names), option)
        obstacles.append(f"pool {offer.name} {_obstacle(present, view, demand, offer)}")
    return Unmet("; ".join(obstacles[:_MOST_NAMED])) if obstacles else None


def _obstacle(present: View, view: View, demand: Demand, offer: Offer) -> str:
    """The last node of the view is one of the pool's."""
    shape, request, size = demand.main_shape, demand.request, dict(offer.node.allocatable)
    selected = (need for choices in shape.constraints.required if len(choices) == 1 for need in choices[0])
    if labels := {need.key for need in selected if not need.admits(offer.node.labels.get(need.key))}:
        return f"does not match its selector on {listed(labels)}"
    if short := [name for name, amount in shape.requests if amount > size.get(name, 0)]:
        return f"has too little {listed(short)} on a node"
    if causes := [why for why, nodes in (view.fleet.exclusions(shape) | view.closed_to(shape)).items() if nodes[-1]]:
        return f"would add nodes {causes[0]}"
    rest = _in_one_domain(request, present, offer.pool)
    if level := next(iter(rest.levels), ""):
        return f"is not said to keep its nodes in one {level[:80]} (see `together`)"
    if offer.room < request.pods:
        return f"may add {counted(max(offer.room, 0), 'more node')} (max_nodes), which is not enough"
    return "has no nodes that would let it start"


def _with_fewest(view: View, request: Request, demand: Demand, first_new: int) -> dict[int, str] | None:
    def with_new(count: int) -> View:
        return view.excluding([NodeExclusion("not ordered", np.arange(len(view.fleet)) >= first_new + count)])

    def enough(count: int) -> bool:
        problem = Problem(with_new(count), request, demand.pinned)
        return fits(problem, problem.free)

    counts = range(len(view.fleet) - first_new + 1)
    count = bisect_left(counts, True, key=enough)
    return plan(with_new(count), request, demand.pinned).nodes if count in counts else None


def _in_one_domain(request: Request, view: View, pool: Pool) -> Request:
    """Without the levels that nodes get only after they boot, and that those of one request are said to share."""
    fleet, fabric = view.fleet, view.fleet.fabric
    in_pool = [row for row, node in enumerate(fleet.nodes) if node and pool.has(node.labels)]

    def is_shared(asked: str) -> bool:
        try:
            level = fabric.resolve(asked)
        except InputError:
            level = NODE
        said = bool({asked, asked.lower(), level} & {*pool.together} - {NODE})
        return said and (not in_pool or (level != NODE and bool(fabric.labelled(level)[in_pool].any())))

    shared = set(filter(is_shared, request.levels))
    confined = tuple(group for group in request.confined if group.level not in shared)
    return replace(request, confined=confined, required="" if request.required in shared else request.required)


def _need(offer: Offer, request: Request, nodes: dict[int, str], new: set[str], option: QuotaOption) -> Need | None:
    loads: dict[str, list[Resources]] = {}
    for seat in request.seats(nodes):
        if seat.node in new:
            loads.setdefault(seat.node, []).append(seat.shape.requests)
    most = Counter[str]()
    for on_node in loads.values():
        most |= Counter(dict(total(on_node)))
    present = {rank: node for rank, node in nodes.items() if node not in new}
    return Need(offer.name, len(loads), resources(most), present, option) if loads else None
