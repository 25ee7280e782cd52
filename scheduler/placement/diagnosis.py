"""Says why a request does not fit: the fact, and the numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from scheduler.model import hami
from scheduler.model.cards import UNKNOWN_CARDS, shares_in
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import EVERY_NODE, Request, Seat
from scheduler.model.resources import device_of
from scheduler.model.text import counted, domain_noun, listed
from scheduler.placement.fleet import ARCHITECTURE, UNSELECTED
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.parts import Part, mates
from scheduler.placement.planner import fits, fits_only_on_mixed_architectures, plan
from scheduler.placement.problem import Problem
from scheduler.placement.reservations import Reservation
from scheduler.placement.rules.tallies import Attraction, Repulsion, Skew
from scheduler.placement.rules.wording import why_apart, why_barred, why_skewed, why_tied
from scheduler.placement.view import View
from topology.network import CLUSTER
from topology.schemes import NODE

BEYOND_THE_CLUSTER = "it exceeds even the empty cluster: "


def diagnose(
    view: View, request: Request, pinned: Sequence[Seat], reservations: Sequence[Reservation], leaving: Sequence[Pod]
) -> Reason:
    """`reservations` are those of others, taken out of the view, and `leaving` the terminating pods."""
    if dead_ends := {mask.text for role in request.roles for mask in role.shape.constraints.masks if not mask.nodes}:
        return Reason(Cause.EXCLUDED, listed(dead_ends))
    if beyond := _beyond_any_card(view, request):
        return Reason(Cause.NEVER_FITS, beyond)
    if (placement := plan(view, request, pinned)).nodes is None and not placement.exact:
        return Reason(Cause.GAVE_UP, "the search for a placement of these pods gave up; there may be room")
    problem = Problem(view, request, pinned)
    facts = _shortage(problem)

    # A reservation or a pod on another node can stand in the way too, through a rule. `facts` then names it.
    if reservations and (nodes := plan(view.releasing(reservations), request, pinned).nodes):
        wanted = set(nodes.values())
        holders = {
            f"{reservation.owner.partition('#')[0]} ({reservation.kind})"
            for reservation in reservations
            if reservation.nodes & wanted
        }
        return Reason(Cause.HELD, f"{facts}; the room it needs is held for {listed(holders)}" if holders else facts)
    if leaving and (nodes := plan(view.without(leaving), request, pinned).nodes):
        wanted = set(nodes.values())
        names = listed(pod.full_name for pod in leaving if pod.node in wanted) or "what bars it"
        return Reason(Cause.TERMINATING, f"{facts}; it fits once {names} finishes terminating")

    empty = Problem(view.emptied().plus(((seat.node, seat.shape.requests) for seat in pinned), -1), request, pinned)
    if not fits(empty, empty.free):
        if _fits_on_any_node(empty):
            return Reason(Cause.EXCLUDED, facts)
        return Reason(Cause.NEVER_FITS, BEYOND_THE_CLUSTER + _shortage(empty, idle=True))
    if problem.rules.all:
        unbarred = Problem(replace(view, occupancy=empty.view.occupancy), request, pinned)
        if fits(unbarred, unbarred.free):
            return Reason(Cause.EXCLUDED, facts)
    part = problem.parts[0]
    device = device_of(part.shape.requests)
    free_devices = int(np.maximum(view.free_of(device[0]), 0)[part.eligible].sum()) if device else 0
    if shares_in(part.shape.requests):
        if free_devices < request.pods and view.could_gather(request):
            return Reason(Cause.FRAGMENTED, f"{facts}; as much is free, but in pieces on several cards")
    elif request.size.gpu and free_devices >= request.size.gpu:
        return Reason(Cause.FRAGMENTED, f"{facts}; {counted(free_devices, 'GPU')} are free, but not together")
    if not device and part.slots(problem.free).sum() >= request.pods:
        return Reason(Cause.FRAGMENTED, facts)
    if _fits_on_any_node(problem, of_its_pool=True):
        return Reason(Cause.EXCLUDED, facts)
    if pool := _pool(problem, part):
        return Reason(Cause.FULL, f"{pool}; {_shortage(problem, of_its_pool=True)}")
    return Reason(Cause.FULL, facts)


def _beyond_any_card(view: View, request: Request) -> str:
    table = view.fleet.card_table
    for share in sorted({share for role in request.roles for share, _ in shares_in(role.shape.requests)}):
        if table is None or not (share.wishes or table.allowed(share).any()):
            return f"it asks for part of a GPU, and no node has cards to share (HAMi lists them in {hami.REGISTER})"
        if share.memory > (largest := int(table.size[..., 0].max())):
            name = "memory" if share.driver else hami.MEMORY
            return f"it asks for {share.memory:,} MiB of one card ({name}), and the largest has {largest:,} MiB"
        if not table.allowed(share).any():
            return f"no card suits {listed(f'nvidia.com/{key}: {value[:80]}' for key, value in share.wishes)}"
    return ""


def _pool(problem: Problem, part: Part) -> str:
    """The nodes that its selector and affinity choose, if those are not all."""
    constraints, fleet = part.shape.constraints, problem.view.fleet
    if (selected := fleet.selected(constraints)).sum() == len(fleet.rows):
        return ""
    plain = [rule for choices in constraints.required if len(choices) == 1 for rule in choices[0]]
    names = [f"{rule.key}={'|'.join(rule.values[:3])}" for rule in plain if rule.operator == "In"]
    free = int((part.slots(problem.free) > 0).sum())
    return f"{','.join(names) or 'its node affinity'}: {free:,} of {int(selected.sum()):,} free"


def _fits_on_any_node(problem: Problem, of_its_pool: bool = False) -> bool:
    """Were it not for the taints, affinities to pods that are not there and, unless `of_its_pool`, its selectors."""
    fleet, parts = problem.view.fleet, problem.parts

    def considered(part: Part) -> Flags:
        return fleet.selected(part.shape.constraints) if of_its_pool else fleet.present

    problem.parts = [
        replace(
            part,
            eligible=part.eligible | (considered(part) & ~problem.view.eligible(part.shape)),
            rules=tuple(rule for rule in part.rules if not isinstance(rule, Attraction)),
        )
        for part in parts
    ]
    try:
        return fits(problem, problem.free)
    finally:
        problem.parts = parts


def _shortage(problem: Problem, idle: bool = False, of_its_pool: bool = False) -> str:
    """What the tightest part needs against what there is, then the nodes that are ruled out."""
    if fits_only_on_mixed_architectures(problem):
        return f"needs its pods on one CPU architecture ({ARCHITECTURE}), and there is room only across several"
    part, text = _need(problem, idle)
    if len(part.ranks) > 1:
        text += why_tied(part.shape)
    causes = [entry for entry in _ruled_out(problem, part) if entry[1] and not (of_its_pool and entry[0] == UNSELECTED)]
    ruled_out = ", ".join(f"{counted(count, 'node')} {cause}" for cause, count in causes)
    return f"{text} ({ruled_out})" if ruled_out else text


def _wants(problem: Problem) -> Iterator[tuple[Part, int, Ints]]:
    """Each part with its pods and their slots. Parts that ask for the same devices then count as one."""
    alike = defaultdict(list)
    for part in problem.parts:
        yield part, len(part.ranks), part.slots(problem.free)
        if (device := device_of(part.shape.requests)) and part.step == 1 and not part.anywhere:
            alike[device].append(part)
    for (name, amount), parts in alike.items():
        if len(parts) > 1 and not shares_in(parts[0].shape.requests):
            slots = np.sum([part.slots(problem.free) for part in parts], axis=0)
            most = np.maximum(problem.view.free_of(name), 0) // amount
            yield replace(parts[0], rules=()), sum(len(part.ranks) for part in parts), np.minimum(slots, most)


def _need(problem: Problem, idle: bool) -> tuple[Part, str]:
    view, required = problem.view, problem.required
    where = "" if required == CLUSTER else f" in one {domain_noun(required)}"
    best = "the cluster" if required == CLUSTER else f"the best {domain_noun(required)}"
    best = f"its {domain_noun(required)}" if problem.pinned.any() and required != CLUSTER else best
    for part, wanted, slots in _wants(problem):
        has = int(problem.capacity(part, slots, CLUSTER if part.anywhere else required).max(initial=0))
        if has >= wanted:
            continue
        if part.step > 1:
            need = f"{counted(wanted // part.step, 'segment')} of {part.step} pods"
            need += f", each in one {domain_noun(part.step_level)}"
            need += "".join(f", with each {size} in one {domain_noun(level)}" for size, level in part.layers[1:])
            return part, f"needs {need}{where and ', all' + where}; {best} has room for {has // part.step:,}"
        free = f"{best} has {has:,}{'' if idle else ' free'}"
        if required != NODE and view.emptied().room_for(part.shape).max(initial=0) == 1:
            return part, f"needs {counted(wanted, 'node')}{where}; {free}"
        for rule in part.rules if wanted > 1 else ():
            if isinstance(rule, Repulsion) and rule.own and rule.domains.single_nodes:
                return part, f"needs {counted(wanted, 'node')}{where}, {why_apart(part.shape, rule)}; {free}"
        device = device_of(part.shape.requests)
        each = f" of {device[1]} {device[0]}" if device else ""
        return part, f"needs room for {counted(wanted, 'pod')}{each}{where}; {best} has room for {has:,}"

    for rule, wanted, room in problem.bounds(problem.free, required):
        if (has := int(room.max(initial=0))) >= wanted:
            continue
        part = next(part for part in problem.parts if rule in part.rules)
        if isinstance(rule, Skew):
            spare = rule.room(part.slots(problem.free))
            spread = why_skewed(problem.fabric, rule, rule.counts(problem.free), spare)
            return part, f"needs room for {counted(wanted, 'pod')}{where}; {best} has room for {has:,} under {spread}"
        need = counted(wanted, "node" if rule.domains.single_nodes else f"{rule.domains.key} domain")
        return part, f"needs {need}{where}, {why_apart(part.shape, rule)}; {best} has {has:,} with room"

    for together, sharing in mates(problem.parts).items():
        if not problem.roomy_for(sharing, problem.free, together.level).any():
            pods, level = sum(len(part.ranks) for part in sharing), domain_noun(together.level)
            return sharing[0], f"needs room for {pods:,} of its pods together in one {level}; no {level} has it"
    rules = " under the rules between them" if problem.rules.all else ""
    return problem.parts[0], (
        f"each kind of pod has room by itself, but the {problem.request.pods:,} do not fit together{where}{rules}"
    )


def _ruled_out(problem: Problem, part: Part) -> Iterator[tuple[str, int]]:
    """Each cause, with the number of nodes for which it is the first."""
    view, device = problem.view, device_of(part.shape.requests)
    relevant = view.fleet.present & (view.emptied().free_of(device[0]) > 0 if device else True)
    if device and not relevant.any():
        yield f"without {device[0]}", len(view.fleet.rows)
    unlabelled = {f"without the label {key}": nodes for key, nodes in problem.rules.unlabelled(part.shape).items()}
    for cause, nodes in (view.fleet.exclusions(part.shape) | view.closed_to(part.shape) | unlabelled).items():
        yield cause, int((nodes & relevant).sum())
        relevant = relevant & ~nodes
    for rule in part.rules:
        if (limit := rule.may_admit(problem.free)) is not None and (nodes := relevant & (limit == 0)).any():
            yield why_barred(view.occupancy, part.shape, rule, nodes), int(nodes.sum())
            relevant = relevant & ~nodes
    roles = [role for role in problem.request.roles if part.ranks[0] in role.ranks]
    yield "refused by kube-scheduler", len({node for role in roles for node in role.refused})
    limited = {node for role in roles for node, _ in role.crowded}
    yield "limited by kube-scheduler's refusals", int(relevant.sum()) if EVERY_NODE in limited else len(limited)
    if device:
        unknown = relevant & (view.booked(UNKNOWN_CARDS) < 0)
        yield f"with a GPU pod whose {hami.ALLOCATED} is missing or damaged", int(unknown.sum())
        relevant = relevant & (view.free_of(device[0]) >= device[1])
    for name, amount in part.shape.requests:
        short = relevant & (view.free_of(name) < amount)
        yield f"short of {name}", int(short.sum())
        relevant = relevant & ~short
    for level in sorted({problem.required, *(layer.level for layer in part.layers)} - {CLUSTER, NODE}):
        if keys := problem.fabric.keys.get(level):
            yield f"without the label {' or '.join(keys)}", int((relevant & ~problem.fabric.labelled(level)).sum())
