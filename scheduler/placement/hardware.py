"""Keeps each role of a gang to one CPU architecture, and to one GPU model wherever there is room for that.

The gang is first planned with no regard to hardware, which mostly settles it. A role that comes out mixed is then
confined to each kind in turn, and the best of those plans is taken. A node without the label goes with every kind.
"""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.model.node import Node
from scheduler.model.pod import Shape
from scheduler.model.request import Placement, Seat
from scheduler.model.resources import device_of
from scheduler.model.text import listed
from scheduler.placement.exact import span_order
from scheduler.placement.fleet import ARCHITECTURE, Fleet
from scheduler.placement.jit import Ints
from scheduler.placement.penalties import node_penalties
from scheduler.placement.problem import Problem
from topology.schemes import NVLINK

_MOST_PLANS = 64

Solve = Callable[[Problem, Ints], Placement]


class _Trait(NamedTuple):
    plural: str
    of: Callable[[Node], str]
    concerns: Callable[[Shape], bool]


_ARCHITECTURE = _Trait("CPU architectures", lambda node: node.labels.get(ARCHITECTURE, ""), lambda _: True)
"""An image may not run at all on another, so a gang waits for this one."""
_TRAITS = (_ARCHITECTURE, _Trait("GPU models", lambda node: node.product, lambda shape: shape.accelerated))


def _same_requests(shape: Shape) -> Hashable:
    return shape.requests, shape.constraints.required


def _same_devices(shape: Shape) -> Hashable:
    """A master that differs from its workers only in CPU or memory trains in step with them."""
    return device_of(shape.requests) or shape.requests, shape.constraints.required


def _kinds(fleet: Fleet, trait: _Trait, names: Iterable[str]) -> set[str]:
    return {trait.of(fleet.node(row)) for row in fleet.rows_of(names)} - {""}


def _varied(fleet: Fleet, names: set[str]) -> list[_Trait]:
    """Every plan pays for this, so it reads each node once."""
    nodes = [node for row in fleet.rows_of(names) if (node := fleet.nodes[row])]
    unlike = {(node.product, node.labels.get(ARCHITECTURE)): node.name for node in nodes}
    return [trait for trait in _TRAITS if len(_kinds(fleet, trait, unlike.values())) > 1]


def mixed(fleet: Fleet, seats: Sequence[Seat]) -> list[str]:
    """A warning for each way in which the members of a role are on different hardware."""
    warnings = []
    for trait in _varied(fleet, {seat.node for seat in seats}):
        roles: dict[Hashable, Counter[str]] = {}
        for (shape, node), pods in Counter((seat.shape, seat.node) for seat in seats).items():
            if trait.concerns(shape):
                for kind in _kinds(fleet, trait, [node]):
                    roles.setdefault(_same_devices(shape), Counter())[kind] += pods
        if kinds := sum((kinds for kinds in roles.values() if len(kinds) > 1), Counter[str]()):
            shares = listed(f"{kind} ({pods:,})" for kind, pods in kinds.items())
            warnings.append(f"one role is on different {trait.plural}: {shares}; add a nodeSelector to wait for one")
    return warnings


class _Wish(NamedTuple):
    """That some parts be on one kind of hardware."""

    trait: _Trait
    parts: tuple[int, ...]
    running_on: frozenset[str]
    """The kinds that their role's pinned members are on, to which they should add none."""


class _Option(NamedTuple):
    problem: Problem
    nodes: dict[int, str]
    waves: list[list[int]]


def solve_on_like_hardware(problem: Problem, free: Ints, solve: Solve) -> Placement:
    first = solve(problem, free)
    if not first.nodes or not _varied(problem.view.fleet, {*first.nodes.values(), *(s.node for s in problem.seats)}):
        return first
    search = _Search(problem, free, solve)
    best = search.best(_Option(problem, first.nodes, first.waves), search.wishes)
    if any(wish.trait is _ARCHITECTURE and search.is_broken(wish, best) for wish in search.wishes):
        return Placement(None, search.exact)
    return Placement(best.nodes, first.exact and search.exact, best.waves)


class _Search:
    def __init__(self, problem: Problem, free: Ints, solve: Solve) -> None:
        self._problem, self._free, self._solve = problem, free, solve
        self._fleet = problem.view.fleet
        self._plans_left = _MOST_PLANS
        self.exact = True
        roles = (_same_requests, _same_devices)
        self.wishes = list(dict.fromkeys(wish for trait in _TRAITS for role in roles for wish in self._of(trait, role)))
        """The most important first."""

    def _of(self, trait: _Trait, role_of: Callable[[Shape], Hashable]) -> Iterable[_Wish]:
        parts: dict[Hashable, list[int]] = {}
        for index, part in enumerate(self._problem.parts):
            if trait.concerns(part.shape):
                parts.setdefault(role_of(part.shape), []).append(index)
        pinned: dict[Hashable, list[str]] = {}
        for seat in self._problem.seats:
            pinned.setdefault(role_of(seat.shape), []).append(seat.node)
        for role, indices in parts.items():
            yield _Wish(trait, tuple(indices), frozenset(_kinds(self._fleet, trait, pinned.get(role, ()))))

    def is_broken(self, wish: _Wish, option: _Option) -> bool:
        names = {option.nodes[rank] for index in wish.parts for rank in self._problem.parts[index].ranks}
        return len(_kinds(self._fleet, wish.trait, names) | wish.running_on) > max(len(wish.running_on), 1)

    def _broken(self, option: _Option) -> list[bool]:
        return [self.is_broken(wish, option) for wish in self.wishes]

    def best(self, option: _Option, open_wishes: Sequence[_Wish]) -> _Option:
        wish = next((wish for wish in open_wishes if self.is_broken(wish, option)), None)
        if wish is None or not self._may_plan():
            return option
        others = [other for other in open_wishes if other != wish]
        options = [self.best(confined, others) for confined in self._confined(option.problem, wish)]
        if all(any(self._broken(found)) for found in options):
            options.append(self.best(option, others))
        cliques = NVLINK in self._fleet.fabric.levels and any(
            self._fleet.fabric.labelled(NVLINK)[self._fleet.rows_of(found.nodes.values())].any() for found in options
        )
        return min(options, key=lambda found: (self._broken(found), self._cost(found, cliques)))

    def _may_plan(self) -> bool:
        self._plans_left -= 1
        self.exact &= self._plans_left >= 0
        return self._plans_left >= 0

    def _confined(self, problem: Problem, wish: _Wish) -> Iterable[_Option]:
        """A plan for each kind that has room."""
        kinds, of_node = self._fleet.column(wish.trait.of)
        for allowed in [set(wish.running_on)] if wish.running_on else [{kind} for kind in sorted(filter(None, kinds))]:
            nodes = np.array([not kind or kind in allowed for kind in kinds])[of_node]
            confined = copy.copy(problem)
            confined.parts = [
                dataclasses.replace(part, eligible=part.eligible & nodes) if index in wish.parts else part
                for index, part in enumerate(problem.parts)
            ]
            if confined.roomy_domains(self._free, problem.required).any() and self._may_plan():
                found = self._solve(confined, self._free)
                self.exact &= found.exact
                if found.nodes:
                    yield _Option(confined, found.nodes, found.waves)

    def _cost(self, option: _Option, cliques: bool) -> list[int]:
        """The planner's objective: the domains added to those of pinned members, penalties, and the room in them."""
        problem, fabric, rows_of = option.problem, self._fleet.fabric, self._fleet.rows_of
        rows = rows_of(set(option.nodes.values()))
        added = {
            level: np.setdiff1d(fabric.domain_of[level][rows], fabric.domain_of[level][problem.pinned])
            for level in fabric.levels
        }
        penalty = 0
        for part in problem.parts:
            penalties = node_penalties(problem.view, part.shape, problem.networked) * ~problem.pinned
            penalty += int(penalties[rows_of({option.nodes[rank] for rank in part.ranks})].sum())
        slots = problem.parts[0].slots(self._free)
        return [
            *(len(added[level]) for level in span_order(fabric.levels) if cliques or level != NVLINK),
            penalty,
            *(int(slots[np.isin(fabric.domain_of[level], added[level])].sum()) for level in reversed(fabric.levels)),
        ]
