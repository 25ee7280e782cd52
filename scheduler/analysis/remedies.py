"""The smallest changes found that would make a request fit. Each is checked by planning again with it applied."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from scheduler.analysis.allowance import weight
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.gangs.demand import request_for_one
from scheduler.model.queues import SYSTEM_CRITICAL
from scheduler.model.request import Request, Seat
from scheduler.model.selectors import CORDON
from scheduler.model.text import counted, listed
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.diagnosis import domain_noun
from scheduler.placement.expansion import nodes_to_add
from scheduler.placement.planner import plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import View
from topology.errors import InputError

_MOST_MOVES = 64
_MOVE_ROUNDS = 4


@dataclass(frozen=True)
class Remedy:
    action: Literal["uncordon", "move", "relax", "add-nodes"]
    summary: str
    nodes: list[str] = field(default_factory=list)
    """To uncordon; to vacate; or, once for each node to add, the existing node that it is like and beside."""
    pods: list[str] = field(default_factory=list)
    moves: dict[str, str] = field(default_factory=dict)
    required: str | None = None
    segment_size: int | None = None
    racks: list[int] = field(default_factory=list)
    """For each node to add: 0 to join its model's NVLink domain, or the number of a new one."""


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
        if not chosen or not self._fits(view.with_changed(chosen)):
            return None
        names = sorted(node.name for node in chosen)
        return Remedy("uncordon", f"uncordon {listed(names)}", names)

    def _move(self) -> Remedy | None:
        gpus = self.view.whole_gpus(self.view.free)
        if gpus.sum() < self.request.size.gpu:
            return None  # Moving frees no GPUs.
        everyone = self.snapshot.occupants(lambda pod: pod.priority < SYSTEM_CRITICAL, spare=self.owner)
        occupants = [occupant for occupant in everyone if len(occupant.pods) <= _MOST_MOVES]
        blockers = [
            Blocker.of(occupant.pods, 0, sum(1000 + weight(pod) for pod in occupant.pods)) for occupant in occupants
        ]
        problem = Problem(self.view, self.request, self.pinned)
        for _ in range(_MOVE_ROUNDS):
            clearing = clear_room(problem, blockers)
            pods = [pod for index in clearing.chosen for pod in occupants[index].pods] if clearing else []
            if clearing is None or not 0 < len(pods) <= _MOST_MOVES:
                return None
            view = self.view.without(pods).taking(self.request.seats(clearing.nodes))
            moves: dict[str, str] = {}
            for index in sorted(clearing.chosen, key=lambda index: -blockers[index].cost):
                placed = self._place_again(view, occupants[index])
                if placed is None:
                    blockers[index] = blockers[index]._replace(loads=())
                    break
                view, moves = placed[0], moves | placed[1]
            else:
                summary = "move " + listed(f"{pod} to {node}" for pod, node in moves.items())
                vacated = sorted({pod.node for pod in pods if pod.full_name in moves})
                return Remedy("move", summary, vacated, sorted(moves), moves)
        return None

    @staticmethod
    def _place_again(view: View, occupant: Occupant) -> tuple[View, dict[str, str]] | None:
        pods = occupant.gang.live if occupant.gang else {0: occupant.pods[0]}
        request = (
            occupant.gang.request_again(pods) if occupant.gang else request_for_one(pods[0], pods[0].movable_shape)
        )
        try:
            nodes = None if request.unchecked else plan(view, request).nodes
        except InputError:
            return None
        if nodes is None:
            return None
        moves = {pods[rank].full_name: node for rank, node in nodes.items() if node != pods[rank].node}
        return view.taking(request.seats(nodes)), moves

    def _relax(self) -> Iterator[Remedy]:
        request, fabric = self.request, self.view.fleet.fabric
        if request.required:
            required = fabric.resolve(request.required)
            wider = fabric.levels[: fabric.levels.index(required)] if required in fabric.levels else ()
            for level in (*reversed(wider), ""):
                if self._fits(self.view, replace(request, required=level)):
                    summary = f"require one {domain_noun(level)} instead" if level else "drop the required level"
                    yield Remedy("relax", summary, required=level)
                    break
        for size in range(request.segment_size - 1, 0, -1):
            # Where an operator has cut the segments unevenly, no other size can be asked of it.
            if request.segment_size % size or (
                size > 1 and any((run.end - run.first) % size for run in request.segment_runs)
            ):
                continue
            runs = tuple(run._replace(size=size) for run in request.segment_runs)
            if self._fits(self.view, replace(request, segment_size=size, segment_runs=runs)):
                yield Remedy("relax", f"use segments of {size}" if size > 1 else "drop the segments", segment_size=size)
                break

    def _add_nodes(self) -> Remedy | None:
        added = nodes_to_add(self.view, self.request, self.pinned)
        if not added:
            return None
        models, racks = [model for model, _ in added], [rack for _, rack in added]
        like = listed(
            f"{count} like {name}" if count < len(added) else f"like {name}" for name, count in Counter(models).items()
        )
        where = "in the same place"
        if new := len(set(racks) - {0}):
            some = "" if all(racks) else f"{len(added) - racks.count(0):,} of them "
            where = f"{some}in {counted(new, 'new NVLink domain')}"
        return Remedy("add-nodes", f"add {counted(len(added), 'node')} ({like}, {where})", models, racks=racks)
