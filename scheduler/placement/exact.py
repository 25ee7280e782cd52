"""Places one part of a gang exactly, through the kernels."""

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.cover import cheapest_cover, price_vertices
from scheduler.placement.penalties import node_penalties
from scheduler.placement.problem import Part, Problem
from topology.fabric import CLUSTER
from topology.schemes import NVLINK, ZONE


def span_order(levels: tuple[str, ...]) -> list[str]:
    """Levels in the order of the objective: zones, cliques, switch tiers from the widest, nodes."""
    return sorted(levels, key=lambda level: (level != ZONE, level != NVLINK))


def place_part(problem: Problem, part: Part, slots: Ints, pinned: Flags, within: str) -> list[int] | None:
    """A row for each of the part's ranks, all in one domain of the level `within`. Ranks follow the tree."""
    checkpoint()
    fabric, tree, pods = problem.fabric, problem.tree, len(part.ranks)
    order = span_order(fabric.levels)
    span_term = np.array([order.index(level) for level in fabric.levels], np.int64)
    if NVLINK in fabric.levels and not fabric.labelled(NVLINK)[(slots > 0) | pinned].any():
        span_term[fabric.levels.index(NVLINK)] = -1
    levels = (*fabric.levels, CLUSTER)
    steps = np.array([part.step if level == problem.segment_level else 1 for level in levels], np.int64)
    penalties = node_penalties(problem.view, part.shape, problem.networked)

    room, cost = price_vertices(tree.parent, tree.level, tree.row, slots, penalties, pinned, span_term)
    chosen = cheapest_cover(
        tree.parent, tree.depth, tree.level, tree.row, room, cost, pods, steps, levels.index(within)
    )
    rows = tree.row[chosen]
    if not len(rows):
        return None
    seats = np.repeat(rows, np.minimum(slots[rows], pods))
    if part.step > 1:
        # Each domain keeps a whole number of segments.
        domains = fabric.domain_of[problem.segment_level][seats]
        _, first = np.unique(domains, return_index=True)
        groups = [seats[domains == domains[at]] for at in np.sort(first)]
        seats = np.concatenate([group[: len(group) - len(group) % part.step] for group in groups])
    placed: list[int] = seats[:pods].tolist()
    return placed
