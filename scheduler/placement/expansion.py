"""The nodes to buy for a request: copies of those that it can use, in the domains that lack the least."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scheduler.model.node import Node
from scheduler.model.request import Request, Seat
from scheduler.placement.jit import Ints
from scheduler.placement.parts import Part
from scheduler.placement.planner import plan
from scheduler.placement.problem import Problem
from scheduler.placement.rules.tallies import Attraction, Skew
from scheduler.placement.view import View
from topology.network import CLUSTER
from topology.schemes import NODE, NVLINK

_MOST_ADDED = 16_384
_RACK_NODES = 18
"""An NVLink domain is a rack, and cannot grow past an NVL72 or the largest that the cluster has."""

Copies = list[tuple[int, int]]
"""For each new node, the row of its model and its rack: 0 for the model's own, or the number of a new one."""


def nodes_to_add(view: View, request: Request, pinned: Sequence[Seat]) -> list[tuple[str, int]]:
    """Each node's model and rack, checked by planning with them added; or none, if none were found to help."""
    added: list[tuple[str, int]] = []
    origins: dict[str, tuple[str, int]] = {}
    for _ in range(2 * len(request.roles)):
        copies = _for_one_part(Problem(view, request, pinned))
        if not copies or len(added) + len(copies) > _MOST_ADDED:
            return []
        nodes, racks_before = [], max((rack for _, rack in added), default=0)
        for row, rack in copies:
            like = view.fleet.node(row)
            model, its_rack = origins.get(like.name, (like.name, 0))
            nodes.append(_copy(like, f"{model}+{len(added)}"))
            added.append((model, racks_before + rack if rack else its_rack))
            origins[nodes[-1].name] = added[-1]
        view = view.with_added(nodes, [row for row, _ in copies], [rack for _, rack in copies])
        if plan(view, request, pinned).nodes is not None:
            return added
    return []


def _copy(node: Node, name: str) -> Node:
    return replace(node, name=name, labels=node.labels | {"kubernetes.io/hostname": name}, free_gpus=None)


def _for_one_part(problem: Problem) -> Copies:
    """For the first part that lacks room, or else for the smallest."""
    for part in problem.parts:
        has = problem.capacity(part, part.slots(problem.free), problem.required)
        if has.max(initial=0) < len(part.ranks):
            return _fill(problem, part, len(part.ranks) - has)
    part = problem.parts[-1]
    roomiest = problem.capacity(problem.parts[0], problem.parts[0].slots(problem.free), problem.required)
    return _fill(problem, part, np.where(roomiest == roomiest.max(initial=0), len(part.ranks), _MOST_ADDED * 1024))


def _fill(problem: Problem, part: Part, lacking: Ints) -> Copies:
    fabric, view = problem.fabric, problem.view
    level = part.step_level
    each = np.minimum(view.emptied().room_for(part.shape), len(part.ranks)) * part.eligible
    for rule in part.rules:
        if not rule.domains.single_nodes:
            each = np.minimum(each, limit) if (limit := rule.may_admit(problem.free)) is not None else each
        elif rule.own and not isinstance(rule, Attraction):
            each = np.minimum(each, rule.spread.max_skew if isinstance(rule, Skew) else 1)
    for confined in {problem.required, level} - {CLUSTER}:
        each *= fabric.labelled(confined) & (confined != NODE)
    if not each.any():
        return []
    racked = NVLINK in (level, problem.required)
    rack_of = fabric.domain_of[NVLINK if racked else CLUSTER]
    sizes = np.bincount(rack_of[fabric.order])
    largest = max(int(sizes.max()), _RACK_NODES) if racked else len(view.fleet) + _MOST_ADDED
    domain_of = fabric.domain_of[problem.required]
    needed = np.where(each > 0, lacking[domain_of] / np.maximum(each, 1), np.inf)
    if problem.required == NVLINK and (can_grow := needed <= largest - sizes[rack_of]).any():
        needed[~can_grow] = np.inf
    home = domain_of[needed.argmin()]
    each *= domain_of == home

    cell_of = fabric.domain_of[level]
    spare = np.bincount(cell_of, part.slots(problem.free) * (domain_of == home)).astype(np.int64) % part.step
    models = {int(cell_of[row]): int(row) for row in np.argsort(each, kind="stable") if each[row]}
    copies: Copies = []
    missing = int(lacking[home])
    while missing > 0 and models and len(copies) <= _MOST_ADDED:
        cell, row = min(models.items(), key=lambda model: (part.step - spare[model[0]]) / each[model[1]])
        count = -(-(part.step - spare[cell] if part.step > 1 else missing) // each[row])
        if sizes[rack_of[row]] + count > largest:
            del models[cell]
            continue
        sizes[rack_of[row]] += count
        gained, spare[cell] = divmod(spare[cell] + count * each[row], part.step)
        copies += [(row, 0)] * count
        missing -= gained * part.step
    if missing <= 0:
        return copies
    if not racked:
        return []
    row = int(each.argmax())
    if problem.required == NVLINK:
        return _new_racks(row, int(each[row]), largest, len(part.ranks), len(part.ranks))
    return (new := _new_racks(row, int(each[row]), largest, missing, part.step)) and copies + new


def _new_racks(row: int, pods_each: int, most_nodes: int, pods: int, step: int) -> Copies:
    in_rack = most_nodes * pods_each // step * step
    copies: Copies = []
    for rack, first in enumerate(range(0, pods, in_rack) if in_rack else (), 1):
        copies += [(row, rack)] * -(-min(in_rack, pods - first) // pods_each)
    return copies
