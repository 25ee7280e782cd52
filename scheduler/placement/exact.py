"""Places one part of a gang exactly, through the kernels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.cover import cheapest_cover, price_vertices
from scheduler.placement.parts import Part
from scheduler.placement.penalties import node_penalties, with_hints
from scheduler.placement.problem import Problem
from topology.schemes import NVLINK, ZONE


class Placed(NamedTuple):
    rows: list[int]
    """One for each pod, in the order of the tree."""
    best: bool


def span_order(levels: tuple[str, ...]) -> list[str]:
    """Levels in the order of the objective: zones, cliques, switch tiers from the widest, nodes."""
    return sorted(levels, key=lambda level: (level != ZONE, level != NVLINK))


def place_exactly(
    problem: Problem, part: Part, pods: int, slots: Ints, caps: Mapping[str, Ints], pinned: Flags, within: str
) -> Placed | None:
    """So many of the part's pods, all in one domain of the level `within`. `caps` limit each domain of some levels."""
    checkpoint()
    fabric = problem.fabric
    tree, index_of = problem.tree(part, within, list(caps))
    levels, order = max(index_of.values()) + 1, span_order(fabric.levels)
    span_term = np.full(levels, -1)
    span_term[: len(order)] = [order.index(level) for level in fabric.levels]
    if NVLINK in fabric.levels and not fabric.labelled(NVLINK)[(slots > 0) | pinned].any():
        span_term[fabric.levels.index(NVLINK)] = -1
    steps = np.ones(levels, np.int64)
    for size, level in part.layers:
        steps[index_of[level]] = size
    penalties = node_penalties(problem.view, part.shape, problem.networked)
    penalties = with_hints(penalties, problem.view, part.shape, problem.request.hints)

    room, cost = price_vertices(tree.parent, tree.level, tree.row, slots, penalties, pinned, span_term)
    if levels > len(order) + 1:
        cost[tree.level > len(order)] = 0
    for level, most in caps.items():
        capped = np.flatnonzero(tree.level == index_of[level])
        room[capped] = np.minimum(room[capped], most[tree.domain[capped]])
    chosen = cheapest_cover(tree.parent, tree.depth, tree.level, tree.row, room, cost, pods, steps, index_of[within])
    rows = tree.row[chosen]
    seats = _seats(problem, part, np.repeat(rows, np.minimum(slots[rows], pods)), caps)
    # Caps on levels that cross cannot all be whole in one tree, and may leave too few.
    return Placed(seats[:pods].tolist(), tree.nested) if len(seats) >= pods else None


def _seats(problem: Problem, part: Part, seats: Ints, caps: Mapping[str, Ints]) -> Ints:
    """Those that the caps leave, narrowest first, with a whole number of segments in each domain."""
    fabric, step = problem.fabric, part.step
    narrowest_first = sorted(caps, key=lambda level: -len(caps[level]))
    of_segments = [level for level in narrowest_first if step > 1 and fabric.nests(part.step_level, level)]
    for level in narrowest_first:
        if level not in of_segments:
            seats = _first(seats, fabric.domain_of[level], caps[level])
    for size, level in reversed(part.layers):
        domain_of = fabric.domain_of[level]
        _, first, which = np.unique(domain_of[seats], return_index=True, return_inverse=True)
        seats = seats[np.argsort(first[which], kind="stable")]
        seats = _first(seats, domain_of, np.bincount(domain_of[seats]) // size * size)
    for level in of_segments:
        seats = _first(seats, fabric.domain_of[level], caps[level] // step * step)
    return seats


def _first(seats: Ints, domain_of: Ints, most: Ints) -> Ints:
    """The first so many in each domain."""
    domains = domain_of[seats]
    by_domain = np.argsort(domains, kind="stable")
    place = np.empty_like(seats)
    place[by_domain] = np.arange(len(seats)) - np.searchsorted(domains[by_domain], domains[by_domain])
    return seats[place < most[domains]]
