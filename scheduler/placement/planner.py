"""The one planner. Recovery, replacement and growth pin members; remedies, drains and preemption edit the view."""

from collections.abc import Sequence

from scheduler.model.request import Placement, Request, Seat
from scheduler.placement.exact import place_part
from scheduler.placement.jit import Ints
from scheduler.placement.problem import Problem
from scheduler.placement.unlike import GaveUp, place_unlike
from scheduler.placement.view import View

NO_ROOM = Placement(None)


def plan(view: View, request: Request, pinned: Sequence[Seat] = ()) -> Placement:
    """Raises InputError for a level that the cluster does not have."""
    problem = Problem(view, request, pinned)
    return solve(problem, problem.free)


def solve(problem: Problem, free: Ints, polish: bool = True) -> Placement:
    if not problem.view.fleet.rows or not problem.roomy_domains(free, problem.required).any():
        return NO_ROOM
    if problem.alike:
        part = problem.parts[0]
        placed = place_part(problem, part, part.slots(free), problem.pinned, problem.required)
        rows = dict(zip(part.ranks, placed, strict=True)) if placed else None
    else:
        try:
            rows = place_unlike(problem, free, polish)
        except GaveUp:
            return Placement(None, exact=False)
    if rows is None:
        return NO_ROOM
    node = problem.view.fleet.node
    return Placement({rank: node(rows[rank]).name for rank in sorted(rows)}, problem.alike and problem.tree.nested)


def fits(problem: Problem, free: Ints) -> bool:
    """Whether `solve` would find a placement. For like pods, counting is enough."""
    if problem.alike and problem.view.fleet.rows:
        return bool(problem.roomy_domains(free, problem.required).any())
    return solve(problem, free, polish=False).nodes is not None
