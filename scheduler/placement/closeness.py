"""The fewest leaves that a gang could have, and what must go for it to have them."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from scheduler.model.request import Request, Role
from scheduler.placement.clearing import Blocker, Clearing, clear_room
from scheduler.placement.problem import Problem
from scheduler.placement.view import NodeExclusion, View
from topology.network import CLUSTER
from topology.schemes import LEAF


def _workers(request: Request) -> Role:
    return max(request.roles, key=lambda role: (role.shape.accelerated, role.shape.gpus * len(role.ranks)))


def fewest_leaves(view: View, request: Request) -> int:
    """For its workers, on an empty cluster, by a count of slots."""
    role, leaf_of = _workers(request), view.fleet.fabric.domain_of[LEAF]
    largest_first = np.sort(np.bincount(leaf_of, view.emptied().slots_without_rules(role.shape)))[::-1]
    return int(np.searchsorted(np.cumsum(largest_first), len(role.ranks))) + 1


def leaves_spanned(view: View, request: Request, nodes: Mapping[int, str]) -> int:
    return view.fleet.fabric.span(view.fleet.rows_of(nodes[rank] for rank in _workers(request).ranks), LEAF)


def is_spread(view: View, request: Request, nodes: Mapping[int, str]) -> bool:
    return LEAF in view.fleet.fabric.levels and leaves_spanned(view, request, nodes) > fewest_leaves(view, request)


def clear_fewest_leaves(view: View, request: Request, blockers: Sequence[Blocker]) -> Clearing | None:
    fabric, count = view.fleet.fabric, fewest_leaves(view, request)
    required = fabric.resolve(request.required) if request.required else CLUSTER
    if count == 1 and len(request.roles) == 1 and fabric.nests(LEAF, required):
        return clear_room(Problem(view, replace(request, required=LEAF)), blockers)
    leaves = _cheapest_leaves(view, _workers(request), blockers, count, required)
    others = NodeExclusion(
        "outside the leaves chosen", ~np.isin(fabric.domain_of[LEAF], leaves), only_accelerators=True
    )
    return clear_room(Problem(view.excluding([others]), request), blockers) if leaves else None


def _cheapest_leaves(view: View, role: Role, blockers: Sequence[Blocker], count: int, required: str) -> list[int]:
    """By what it costs to clear each whole. Each size of leaf is tried as the least that may be taken."""
    fabric, rows = view.fleet.fabric, view.fleet.rows
    leaf_of = fabric.domain_of[LEAF]
    slots = view.plus(load for blocker in blockers for load in blocker.loads).slots_without_rules(role.shape)
    price = np.zeros(len(fabric.domains[LEAF]))
    for blocker in blockers:
        price[list({leaf_of[rows[node]] for node, _ in blocker.loads if node in rows})] += blocker.cost
    best, by_price = (np.inf, list[int]()), np.argsort(price, kind="stable")
    within = fabric.domain_of[required]
    for domain in np.flatnonzero(np.bincount(within, slots) >= len(role.ranks)):
        room = np.bincount(leaf_of, slots * (within == domain), len(price))
        for least in np.unique(room[room > 0]):
            chosen = by_price[room[by_price] >= least][:count]
            if room[chosen].sum() >= len(role.ranks):
                best = min(best, (price[chosen].sum(), chosen.tolist()))
    return best[1]
