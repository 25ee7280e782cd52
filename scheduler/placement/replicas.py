"""Foresees where pods that are no gang go: one after another, each to the node that it then likes best."""

import numpy as np

from scheduler.model.request import Placement, Request
from scheduler.placement.penalties import node_penalties
from scheduler.placement.preferences import Preferences
from scheduler.placement.problem import Problem
from scheduler.placement.view import View


def place_in_turn(view: View, request: Request) -> Placement | None:
    """None if one of them then finds no node."""
    problem = Problem(view, request)
    free, nodes = problem.free.copy(), {}
    identities = dict(request.identities)
    preferences = {part: Preferences(view, part.shape) for part in problem.parts}
    part_of = {rank: part for part in problem.parts for rank in part.ranks}
    for rank, part in sorted(part_of.items()):
        slots = np.min([part.slots(free), *(rule.admits(free) for rule in part.rules)], axis=0)
        if not slots.any():
            return None
        penalties = node_penalties(view, part.shape, False, preferences[part].dislike(slots > 0))
        liked = np.flatnonzero((slots > 0) & (penalties == penalties[slots > 0].min()))
        row = int(liked[slots[liked].argmin()])
        free[:, row] -= part.load
        nodes[rank] = view.fleet.node(row).name
        for counting in preferences.values():
            counting.add(row, identities.get(rank, part.shape.identity))
    return Placement(nodes, exact=False)
