"""The smallest changes found that would make a request fit. Each is checked by planning again with it applied."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from scheduler.analysis.ahead import after_those_ahead, jobs_ahead
from scheduler.analysis.movable import is_movable
from scheduler.analysis.moves import MoveSearch
from scheduler.analysis.preemption_policy import weight
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import Victims, choose_victims, gpu_hours_lost
from scheduler.gangs.demand import Demand
from scheduler.model.pod import Pod
from scheduler.model.request import Request, Seat
from scheduler.model.selectors import CORDON
from scheduler.model.tenancy import is_infrastructure
from scheduler.model.text import counted, domain_noun, domains, listed, roughly
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.expansion import nodes_to_add
from scheduler.placement.planner import fits_when_empty, plan
from scheduler.placement.problem import Problem
from scheduler.placement.purchases import Overgrown, copies_of, overgrown_leaf
from scheduler.placement.view import View
from topology.schemes import LEAF

_MOST_CUTS = 3
"""Segments much smaller than those asked for would be no use to the job."""
_MOVABLE_POD, _OTHER_POD = 1000, 100_000
"""The cost of restarting one, beside its weight."""


@dataclass(frozen=True)
class Loss:
    name: str
    pods: int
    gpus: int
    gpu_hours: float


@dataclass(frozen=True)
class Remedy:
    action: Literal["uncordon", "move", "relax", "add-nodes", "preempt"]
    summary: str
    nodes: list[str] = field(default_factory=list)
    """To uncordon; to vacate; or, once for each node to add, the existing node that it is like and beside."""
    pods: list[str] = field(default_factory=list)
    moves: dict[str, str] = field(default_factory=dict)
    required: str | None = None
    segment_size: int | None = None
    racks: list[int] = field(default_factory=list)
    """For each node to add: 0 to join its model's NVLink domain, or the number of a new one."""
    like: str = ""
    """The domain, where the nodes to add are whole copies of one."""
    losses: list[Loss] = field(default_factory=list)


def preemption(snapshot: Snapshot, demand: Demand) -> Remedy | None:
    """What Berth would do by itself, were this submitted."""
    if snapshot.settings.preemption == "off" or not demand.preempts or demand.request.unchecked:
        return None
    found = choose_victims(snapshot, None, demand)
    if not isinstance(found, Victims) or not found.victims:
        return None
    losses = losses_of(snapshot, (pod for victim in found.victims for pod in victim.pods))
    pods = {pod.full_name: pod.node for victim in found.victims for pod in victim.pods}
    summary = f"preempt {_costing(losses)}"
    if found.forced:
        summary += f", once disruption budgets have had {roughly(snapshot.settings.timing.reclaim_grace)}"
    if snapshot.settings.preemption == "report":
        summary += ", though preemption is set only to report"
    return Remedy("preempt", summary, sorted(set(pods.values())), sorted(pods), losses=losses)


def losses_of(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Loss]:
    """The largest first."""
    jobs: dict[str, dict[str, Pod]] = {}
    for pod in pods:
        jobs.setdefault(snapshot.job_name(pod), {})[pod.uid] = pod
    losses = [
        Loss(name, len(own), sum(pod.size.gpu for pod in own.values()), gpu_hours_lost(own.values(), snapshot.now))
        for name, own in jobs.items()
    ]
    return sorted(losses, key=lambda loss: (-loss.gpus, loss.name))


def _costing(losses: Sequence[Loss]) -> str:
    """Without the hours, since it goes on pods, where a text that changed with the time would be written for ever."""
    names = ", ".join(loss.name for loss in losses[:3]) + (f" and {len(losses) - 3:,} more" if losses[3:] else "")
    return f"{counted(len(losses), 'job')} on {counted(sum(loss.gpus for loss in losses), 'GPU')} ({names})"


class Remedies:
    def __init__(
        self, snapshot: Snapshot, view: View, request: Request, pinned: Sequence[Seat], owner: str | None
    ) -> None:
        self.snapshot, self.view, self.request, self.pinned, self.owner = snapshot, view, request, pinned, owner

    def in_place(self) -> list[Remedy]:
        """Those that change neither the request nor the hardware."""
        return [remedy for remedy in (self._uncordon(), self._move()) if remedy]

    def all(self) -> list[Remedy]:
        return [*self.in_place(), *self._relax(), *filter(None, [self._add_nodes()])]

    def _fits(self, view: View, request: Request | None = None) -> bool:
        return plan(view, request or self.request, self.pinned).nodes is not None

    def _is_left_for_it(self, remedied: View) -> bool:
        return self._fits(after_those_ahead(self.snapshot, self.owner, remedied))

    def _uncordon(self) -> Remedy | None:
        view = self.view
        cordoned = [node for node in view.fleet.nodes if node and CORDON in node.taints]
        if not cordoned:
            return None
        opened = [replace(node, taints=tuple(taint for taint in node.taints if taint != CORDON)) for node in cordoned]
        # A cordon is a blocker that takes every pod slot of its node.
        loads = [
            (node.name, (("pods", max(int(view.free_of("pods")[view.fleet.rows[node.name]]), 0)),)) for node in opened
        ]
        problem = Problem(view.with_changed(opened).plus(loads, -1), self.request, self.pinned)
        clearing = clear_room(problem, [Blocker([load], 0, 1) for load in loads])
        chosen = [opened[index] for index in clearing.chosen] if clearing else []
        if not chosen or not self._is_left_for_it(view.with_changed(chosen)):
            return None
        names = sorted(node.name for node in chosen)
        return Remedy("uncordon", f"uncordon {listed(names)}", names)

    def _move(self) -> Remedy | None:
        """Of any job, since a person would do it. The cost leaves out time, so that the text on the pod stays still."""
        if not self.view.could_gather(self.request):
            return None  # Saves listing everyone.
        if not (self.pinned or fits_when_empty(self.view, self.request)):
            return None
        everyone = self.snapshot.occupants(
            lambda pod: not is_infrastructure(pod, self.snapshot.settings), exclude=self.owner
        )
        search = MoveSearch(self.snapshot, everyone, advice=self._cost_of_moving)
        if (found := search.for_gang(self.view, self.view, self.request, self.pinned)) is None:
            return None
        if any(jobs_ahead(self.snapshot, self.owner)):
            moved = self.view.without(found.pods).taking(seat for move in found.moves for seat in move.seats)
            if not self._is_left_for_it(moved):
                return None
        going = [(move.pods[rank], node) for move in found.moves for rank, node in move.nodes.items()]
        moves = {pod.full_name: node for pod, node in going if node != pod.node}
        losses, vacated = losses_of(self.snapshot, found.pods), {pod.node for pod, node in going if node != pod.node}
        summary = f"move {listed(f'{pod} to {node}' for pod, node in moves.items())}, which restarts {_costing(losses)}"
        return Remedy("move", summary, sorted(vacated), sorted(moves), moves, losses=losses)

    def _cost_of_moving(self, pods: Sequence[Pod]) -> float:
        settings = self.snapshot.settings
        return sum((_MOVABLE_POD if is_movable(pod, settings) else _OTHER_POD) + weight(pod) for pod in pods)

    def _relax(self) -> Iterator[Remedy]:
        request, fabric = self.request, self.view.fleet.fabric
        if request.required:
            required = fabric.resolve(request.required)
            for level in (*fabric.wider_than(required), ""):
                if cost := self._spread(replace(request, required=level), required):
                    summary = f"require one {domain_noun(level)} instead" if level else "drop the required level"
                    yield Remedy("relax", summary + cost, required=level)
                    break
        if segments := [group for group in request.confined if group.is_segment]:
            yield from self._shorten(min(reversed(segments), key=lambda group: len(group.ranks)).level)

    def _shorten(self, level: str) -> Iterator[Remedy]:
        """The segments of the narrowest layer."""
        segments = [group for group in self.request.confined if group.is_segment and group.level == level]
        others = tuple(group for group in self.request.confined if not (group.is_segment and group.level == level))
        sizes = {len(group.ranks) for group in segments}
        for size in range(max(sizes) - 1, 0, -1):
            # Where an operator has cut the segments unevenly, no other size can be asked of it.
            if size > 1 and (any(whole % size for whole in sizes) or size * _MOST_CUTS < max(sizes)):
                continue
            shorter = tuple(
                group._replace(ranks=group.ranks[first : first + size])
                for group in segments
                for first in range(0, len(group.ranks), size)
            )
            if cost := self._spread(replace(self.request, confined=others + shorter), level):
                which = f" in one {domain_noun(level)}" if any(group.is_segment for group in others) else ""
                summary = f"use segments of {size}" if size > 1 else "drop the segments"
                yield Remedy("relax", summary + which + cost, segment_size=size)
                return

    def _spread(self, relaxed: Request, level: str) -> str:
        """What it gives up; empty if it still does not fit."""
        nodes, fleet = plan(self.view, relaxed, self.pinned).nodes, self.view.fleet
        if nodes is None:
            return ""
        level = fleet.fabric.resolve(level)
        return f", to span {domains(fleet.fabric.span(fleet.rows_of(nodes.values()), level), level)}"

    def _add_nodes(self) -> Remedy | None:
        added = nodes_to_add(self.view, self.request, self.pinned)
        if not added:
            return None
        models, racks = [model for model, _ in added], [rack for _, rack in added]
        overgrown = None if any(racks) else overgrown_leaf(self.view.fleet, models)
        if overgrown and (leaves := self._add_leaves(overgrown, len(added))):
            return leaves
        like = listed(
            f"{count} like {name}" if count < len(added) else f"like {name}" for name, count in Counter(models).items()
        )
        where = "in the same place"
        if new := len(set(racks) - {0}):
            some = "" if all(racks) else f"{len(added) - racks.count(0):,} of them "
            where = f"{some}in {counted(new, 'new NVLink domain')}"
        summary = f"add {counted(len(added), 'node')} ({like}, {where})"
        if overgrown:
            summary += f", if {overgrown.domain} can have {overgrown.needed:,}; the largest has {overgrown.largest:,}"
        return Remedy("add-nodes", summary + self._for_those_ahead(models, racks), models, racks=racks)

    def _for_those_ahead(self, models: Sequence[str], racks: Sequence[int]) -> str:
        """How many more nodes it takes, where the jobs ahead would start on those that were added for this one."""
        snapshot, fleet = self.snapshot, self.view.fleet
        if not (ahead := [snapshot.waiting[one] for one in jobs_ahead(snapshot, self.owner)]):
            return ""
        rows = [fleet.rows[name] for name in models]
        added = [replace(fleet.node(row), name=f"new/{number}") for number, row in enumerate(rows)]
        if self._is_left_for_it(self.view.with_added(added, rows, racks)):
            return ""
        empty = self.view.emptied()
        holds = {shape: int(empty.slots_without_rules(shape)[rows[0]]) for shape in {one.main_shape for one in ahead}}
        needs = [len(one.request.shapes()) / holds[one.main_shape] for one in ahead if holds[one.main_shape]]
        more, jobs = max(math.ceil(round(sum(needs), 6)), 1), counted(max(len(needs), 1), "job")
        return f", and up to {more:,} more for the {jobs} ahead of it, which would take that room first"

    def _add_leaves(self, leaf: Overgrown, lacking: int) -> Remedy | None:
        """Whole new ones, where at least half of one is needed."""
        fleet, count = self.view.fleet, -(-lacking // len(leaf.rows))
        if 2 * lacking < len(leaf.rows):
            return None
        in_one_leaf = self.request.required and fleet.fabric.resolve(self.request.required) == LEAF
        if in_one_leaf and not fits_when_empty(self.view, self.request):
            return None  # Saves building the larger network.
        rows, nodes = zip(*copies_of(fleet, leaf.rows, LEAF, count), strict=True)
        if not self._fits(self.view.with_added(nodes, list(rows))):
            return None
        summary = f"add {domains(count, LEAF)} like {leaf.domain} ({counted(len(nodes), 'node')})"
        models, racks = [fleet.node(row).name for row in rows], [0] * len(rows)
        summary += self._for_those_ahead(models, racks)
        return Remedy("add-nodes", summary, models, racks=racks, like=leaf.domain)
