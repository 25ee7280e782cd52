"""The one planner. Recovery, replacement and growth pin members; remedies, drains and preemption edit the view."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from scheduler.model.request import Placement, Request, Seat
from scheduler.placement.capped import place_part
from scheduler.placement.exact import span_order
from scheduler.placement.hardware import solve_on_like_hardware
from scheduler.placement.heterogeneous import GaveUp, Rows, place_heterogeneous
from scheduler.placement.jit import Ints
from scheduler.placement.problem import Problem
from scheduler.placement.view import View

NO_ROOM = Placement(None)


def plan(view: View, request: Request, pinned: Sequence[Seat] = ()) -> Placement:
    """Raises InputError for a level that the cluster does not have."""
    problem = Problem(view, request, pinned)
    placement = solve(problem, problem.free)
    if placement.nodes and (sizes := {len(group.ranks) for group in request.confined if not group.level}):
        return _with_replicas_close(view, request, pinned, placement, sizes)
    return placement


def _with_replicas_close(
    view: View, request: Request, pinned: Sequence[Seat], placement: Placement, sizes: Iterable[int]
) -> Placement:
    """The replicas of each size, the largest first, go in the narrowest level with which the whole still fits."""
    for size in sorted(sizes, reverse=True):
        for level in reversed(view.fleet.fabric.levels):
            closer = replace(
                request,
                confined=tuple(
                    group._replace(level=level) if len(group.ranks) == size and not group.level else group
                    for group in request.confined
                ),
            )
            problem = Problem(view, closer, pinned)
            if (found := solve(problem, problem.free)).nodes:
                request, placement = closer, found
                break
    return replace(placement, exact=False)


def solve(problem: Problem, free: Ints, polish: bool = True) -> Placement:
    """Without `polish`, any placement will do."""
    if polish or _may_mix_architectures(problem):
        return solve_on_like_hardware(problem, free, _closest)
    return _closest(problem, free, polish=False)


def _may_mix_architectures(problem: Problem) -> bool:
    return problem.view.fleet.mixes_architectures and problem.request.pods + len(problem.seats) > 1


def fits_only_on_mixed_architectures(problem: Problem) -> bool:
    """Ask only of one that does not fit."""
    return _may_mix_architectures(problem) and _closest(problem, problem.free, polish=False).nodes is not None


def _closest(problem: Problem, free: Ints, polish: bool = True) -> Placement:
    if not problem.view.fleet.rows or not problem.roomy_domains(free, problem.required).any():
        return NO_ROOM
    if problem.alike:
        part = problem.parts[0]
        placed = place_part(problem, part, free, problem.view.fleet.present, problem.pinned, problem.required)
        if placed and (found := _admitted(problem, free, dict(zip(part.ranks, placed.rows, strict=True)), placed.best)):
            return found
    try:
        rows = place_heterogeneous(problem, free, polish)
    except GaveUp:
        return Placement(None, exact=False)
    return (
        rows and _admitted(problem, free, _in_rank_order(problem, rows) if polish else rows, exact=False)
    ) or NO_ROOM


def _in_rank_order(problem: Problem, rows: Rows) -> Rows:
    """Each part begins beside the rank before it, so that a master and its first workers share a leaf."""
    domains, ordered = [problem.fabric.domain_of[level] for level in span_order(problem.fabric.levels)], dict(rows)
    for part in sorted(problem.parts, key=lambda part: part.ranks[0]):
        if part.step == 1 and (before := ordered.get(part.ranks[0] - 1)) is not None:
            own = np.array([rows[rank] for rank in part.ranks])
            apart = [domain_of[own] != domain_of[before] for domain_of in reversed(domains)]
            ordered.update(zip(part.ranks, own[np.lexsort(apart)].tolist(), strict=True))
    return ordered


def _admitted(problem: Problem, free: Ints, rows: Rows, exact: bool) -> Placement | None:
    waves, node = problem.waves(free, rows), problem.view.fleet.node
    return None if waves is None else Placement({rank: node(rows[rank]).name for rank in sorted(rows)}, exact, waves)


def fits_when_empty(view: View, request: Request) -> bool:
    """False only where it is proved not to."""

    def check() -> bool:
        problem = Problem(view.emptied(), request)
        return fits(problem, problem.free) or not solve(problem, problem.free, polish=False).exact

    return check() if request.has_rules else view.fleet.holds_when_empty.get(request.anonymous, check)


def fits(problem: Problem, free: Ints) -> bool:
    """Whether `solve` would find a placement."""
    if problem.countable and problem.view.fleet.rows:
        roomy = bool(problem.roomy_domains(free, problem.required).any())
        if not (roomy and _may_mix_architectures(problem)):
            return roomy
    return solve(problem, free, polish=False).nodes is not None
