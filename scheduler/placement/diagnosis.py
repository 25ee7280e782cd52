"""Says why a request does not fit: the fact, and the numbers."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from scheduler.model.pod import Pod
from scheduler.model.request import Request, Seat
from scheduler.model.resources import device_of
from scheduler.model.text import counted, listed
from scheduler.placement.holds import Hold
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import View
from topology.fabric import CLUSTER
from topology.schemes import NODE, NVLINK


class Cause(StrEnum):
    NEVER_FITS = "never-fits"
    EXCLUDED = "excluded"
    FRAGMENTED = "fragmented"
    FULL = "full"
    TERMINATING = "terminating"
    HELD = "held"
    GAVE_UP = "gave-up"
    OVER_QUOTA = "over-quota"
    WAITING_FOR_MEMBERS = "waiting-for-members"
    INVALID = "invalid"
    BACKING_OFF = "backing-off"

    @property
    def condition(self) -> str:
        """As the reason of a pod condition or an Event."""
        return self.title().replace("-", "")


class Reason(NamedTuple):
    cause: Cause
    text: str


def diagnose(
    view: View, request: Request, pinned: Sequence[Seat], holds: Sequence[Hold], leaving: Sequence[Pod]
) -> Reason:
    """`holds` are those of others that are taken out of the view, and `leaving` the terminating pods."""
    if dead_ends := {mask.text for role in request.roles for mask in role.shape.constraints.masks if not mask.nodes}:
        return Reason(Cause.EXCLUDED, listed(dead_ends))
    if not plan(view, request, pinned).exact:
        return Reason(Cause.GAVE_UP, "the search for a placement of these unlike pods gave up; there may be room")
    problem = Problem(view, request, pinned)
    facts = _shortage(problem)

    unheld = view.plus(load for hold in holds for load in hold.loads)
    if holds and (nodes := plan(unheld, request, pinned).nodes):
        wanted = set(nodes.values())
        holders = {f"{hold.owner.partition('#')[0]} ({hold.kind})" for hold in holds if hold.nodes & wanted}
        return Reason(Cause.HELD, f"{facts}; the room it needs is held for {listed(holders)}")
    if leaving and (nodes := plan(view.without(leaving), request, pinned).nodes):
        wanted = set(nodes.values())
        names = listed(pod.full_name for pod in leaving if pod.node in wanted)
        return Reason(Cause.TERMINATING, f"{facts}; it fits once {names} finishes terminating")

    empty = Problem(view.emptied().plus(((seat.node, seat.shape.requests) for seat in pinned), -1), request, pinned)
    if not fits(empty, empty.free):
        if _fits_on_any_node(empty):
            return Reason(Cause.EXCLUDED, facts)
        return Reason(Cause.NEVER_FITS, f"it exceeds even the empty cluster: {_shortage(empty, idle=True)}")
    part = problem.parts[0]
    device = device_of(part.shape.requests)
    free_devices = int(np.maximum(view.free_of(device[0]), 0)[part.eligible].sum()) if device else 0
    if request.size.gpu and free_devices >= request.size.gpu:
        return Reason(Cause.FRAGMENTED, f"{facts}; {counted(free_devices, 'GPU')} are free, but not together")
    if not device and part.slots(problem.free).sum() >= request.pods:
        return Reason(Cause.FRAGMENTED, facts)
    return Reason(Cause.EXCLUDED if _fits_on_any_node(problem) else Cause.FULL, facts)


def _fits_on_any_node(problem: Problem) -> bool:
    fleet, parts = problem.view.fleet, problem.parts
    barred = [~fleet.eligible(part.shape) & fleet.present for part in parts]
    problem.parts = [replace(part, eligible=part.eligible | more) for part, more in zip(parts, barred, strict=True)]
    try:
        return fits(problem, problem.free)
    finally:
        problem.parts = parts


def domain_noun(level: str) -> str:
    return "NVLink domain" if level == NVLINK else level


def _shortage(problem: Problem, idle: bool = False) -> str:
    """What the tightest part needs against what there is, then the nodes that are ruled out."""
    view, required = problem.view, problem.required
    where = "" if required == CLUSTER else f" in one {domain_noun(required)}"
    best = "the cluster" if required == CLUSTER else f"the best {domain_noun(required)}"
    best = f"its {domain_noun(required)}" if problem.pinned.any() and required != CLUSTER else best
    for part in problem.parts:
        wanted = len(part.ranks)
        has = int(
            problem.capacity(part, part.slots(problem.free), CLUSTER if part.anywhere else required).max(initial=0)
        )
        if has >= wanted:
            continue
        if part.step > 1:
            level = domain_noun(problem.segment_level)
            need = f"{counted(wanted // part.step, 'segment')} of {part.step} pods, each in one {level}"
            text = f"needs {need}{where and ', all' + where}; {best} has room for {has // part.step:,}"
        elif required != NODE and view.emptied().room_for(part.shape).max(initial=0) == 1:
            text = f"needs {counted(wanted, 'node')}{where}; {best} has {has:,}{'' if idle else ' free'}"
        else:
            device = device_of(part.shape.requests)
            each = f" of {device[1]} {device[0]}" if device else ""
            text = f"needs room for {counted(wanted, 'pod')}{each}{where}; {best} has room for {has:,}"
        break
    else:
        part = problem.parts[0]
        text = f"each kind of pod has room by itself, but the {problem.request.pods:,} do not fit together{where}"

    device = device_of(part.shape.requests)
    relevant = view.fleet.present & (view.emptied().free_of(device[0]) > 0 if device else True)
    causes: dict[str, int] = {} if relevant.any() or not device else {f"without {device[0]}": len(view.fleet.rows)}
    for cause, nodes in view.fleet.exclusions(part.shape).items():
        causes[cause], relevant = int((nodes & relevant).sum()), relevant & ~nodes
    refused = {node for role in problem.request.roles if role.shape == part.shape for node in role.refused}
    causes["refused by kube-scheduler"] = len(refused)
    if device:
        relevant = relevant & (view.free_of(device[0]) >= device[1])
    for name, amount in view.tracked(part.shape.requests):
        short = relevant & (view.free_of(name) < amount)
        causes[f"short of {name}"], relevant = int(short.sum()), relevant & ~short
    for level in {required, problem.segment_level} - {CLUSTER, NODE}:
        unlabelled = relevant & ~problem.fabric.labelled(level)
        causes[f"without the label {' or '.join(problem.fabric.keys[level])}"] = int(unlabelled.sum())
    ruled_out = ", ".join(f"{counted(count, 'node')} {cause}" for cause, count in causes.items() if count)
    return f"{text} ({ruled_out})" if ruled_out else text
