"""Foresees where pods that are no gang go: one after another, each to the node that it then likes best."""

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.model.request import Placement, Request
from scheduler.placement.penalties import node_penalties
from scheduler.placement.preferences import Preferences
from scheduler.placement.problem import Problem
from scheduler.placement.spreading import count_of, crowding, spreads_by_default
from scheduler.placement.view import View


def place_in_turn(view: View, request: Request) -> Placement | None:
    """None if one of them then finds no node."""
    problem = Problem(view, request)
    free, nodes = problem.free.copy(), {}
    identities = dict(request.identities)
    preferences = {part: Preferences(view, part.shape) for part in problem.parts}
    part_of = {rank: part for part in problem.parts for rank in part.ranks}
    hints, left = request.hints, view
    siblings = count_of(view, hints.siblings) if hints.siblings else np.zeros(len(view.fleet), np.int64)
    for rank, part in sorted(part_of.items()):
        checkpoint()
        slots = np.min([part.slots(free), *(rule.admits(free) for rule in part.rules)], axis=0)
        if not slots.any():
            return None
        penalties = node_penalties(view, part.shape, False, preferences[part].dislike(slots > 0))
        spreads = hints.siblings and spreads_by_default(part.shape) and siblings.any()
        terms = [slots == 0, penalties, *(crowding(left, part.shape, siblings) if spreads else ()), slots]
        row = int(np.lexsort(terms[::-1])[0])
        siblings[row] += 1
        left = left.plus([(view.fleet.node(row).name, part.shape.requests)], -1)
        free[:, row] -= part.load
        nodes[rank] = view.fleet.node(row).name
        for counting in preferences.values():
            counting.add(row, identities.get(rank, part.shape.identity))
    return Placement(nodes, exact=False)
