"""Which running jobs to restart elsewhere, so that a gang fits or so that the free room is gathered."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.analysis.backfill import BackfillSearch
from scheduler.analysis.estimates import saved_by_closeness
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.victims import gpu_seconds_lost, work_lost
from scheduler.gangs.demand import Demand, request_for_one
from scheduler.gangs.summary import GangSummary
from scheduler.model.pod import Pod
from scheduler.model.request import Request, Seat
from scheduler.placement.clearing import Blocker, Clearing, clear_room
from scheduler.placement.closeness import clear_fewest_leaves, is_spread
from scheduler.placement.planner import plan
from scheduler.placement.problem import Problem
from scheduler.placement.view import NodeExclusion, View
from topology.errors import InputError

MOST_PODS = 64
"""In one plan."""
_GENTLE_ROUNDS, _ROUNDS = 3, 6
_LONGEST_CHAIN = 2
_MOST_GANGS_TRIED = 3


class Move(NamedTuple):
    pods: dict[int, Pod]
    """By rank."""
    gang: GangSummary | None
    request: Request
    nodes: dict[int, str]

    @property
    def first(self) -> Pod:
        return next(iter(self.pods.values()))

    @property
    def name(self) -> str:
        return (self.gang or self.first).full_name

    @property
    def seats(self) -> list[Seat]:
        return self.request.seats(self.nodes)


class Moves(NamedTuple):
    moves: list[Move]
    nodes: dict[int, str]
    """Of the gang that they make room for, which in upkeep is yet to come. Empty where they only empty nodes."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for move in self.moves for pod in move.pods.values()]

    def gpu_seconds_lost(self, now: float) -> float:
        return sum(gpu_seconds_lost(move.pods.values(), now) for move in self.moves)


def asked_again(occupant: Occupant) -> tuple[dict[int, Pod], Request]:
    """A whole gang's pods by rank, or a lone pod, and what they would ask for on starting again."""
    if gang := occupant.gang:
        return gang.live, gang.request_again(gang.live)
    return {0: occupant.pods[0]}, request_for_one(occupant.pods[0], occupant.pods[0].movable_shape)


class MoveSearch:
    def __init__(
        self,
        snapshot: Snapshot,
        occupants: Iterable[Occupant],
        most_lost: float = math.inf,
        *,
        advice: Callable[[Sequence[Pod]], float] | None = None,
    ) -> None:
        """`most_lost` is in GPU-seconds. With `advice`, which gives the costs, a job may go anywhere that it fits."""
        self.snapshot, self.most_lost, self.strict = snapshot, most_lost, advice is None
        self.occupants = [one for one in occupants if len(one.pods) <= MOST_PODS]
        if most_lost < math.inf:
            self.occupants = [one for one in self.occupants if gpu_seconds_lost(one.pods, snapshot.now) <= most_lost]
        cost = advice or partial(work_lost, now=snapshot.now)
        self.blockers = [Blocker.of(one.pods, 0, cost(one.pods)) for one in self.occupants]

    def for_gang(
        self, view: View, elsewhere: View, request: Request, pinned: Sequence[Seat] = (), *, closest: bool = False
    ) -> Moves | None:
        """`view` is the gang's, and `elsewhere` the room that those who move may take."""
        if not view.could_gather(request):
            return None
        blockers, problem = list(self.blockers), Problem(view, request, pinned)
        for attempt in range(_ROUNDS):
            clearing = clear_fewest_leaves(view, request, blockers) if closest else clear_room(problem, blockers)
            if clearing is None or not 0 < len(self._pods(clearing.chosen)) <= MOST_PODS:
                return None
            found = self._displace(elsewhere, request, clearing, set(), _LONGEST_CHAIN - 1)
            if isinstance(found, int):
                alike = self._like(found) if attempt >= _GENTLE_ROUNDS else [found]
            elif self._within_limits(moves := Moves(found[1], clearing.nodes)):
                return moves
            else:
                alike = [max(clearing.chosen, key=lambda index: blockers[index].cost)]
            for index in alike:
                blockers[index] = blockers[index]._replace(loads=())
        return None

    def upkeep(self) -> Moves | None:
        return self._empty_nodes() or self._gather_leaves()

    def _gather_leaves(self) -> Moves | None:
        """For one more like the largest gang that runs and would fit again, if that would start spread out."""
        view, gangs = self.snapshot.view, self.snapshot.gangs.values()
        free = view.whole_gpus(view.free).sum()
        by_size = {sum(pod.size.gpu for pod in gang.live.values()): gang for gang in gangs if len(gang.live) > 1}
        for gpus in sorted((gpus for gpus in by_size if 0 < gpus <= free), reverse=True)[:_MOST_GANGS_TRIED]:
            with suppress(InputError):
                request = by_size[gpus].request_again(by_size[gpus].live)
                if not request.unchecked and (nodes := plan(view, request).nodes):
                    spread = is_spread(view, request, nodes)
                    return self.for_gang(view, view, request, closest=True) if spread else None
        return None

    def _empty_nodes(self) -> Moves | None:
        """Empties part-used nodes into others, until there is room for as much whole-node work again as there is."""
        view = self.snapshot.view
        size, free = view.whole_gpus(view.allocatable), view.whole_gpus(view.free)
        sizes, whole = set(size.tolist()) - {0}, (free == size) & (size > 1)
        wanted = sum(
            pod.size.gpu > 1 and pod.size.gpu in sizes and not pod.finished for pod in self.snapshot.pods.values()
        )
        shared = table.has if (table := view.fleet.card_table) else False
        open_to_moves, on_node = ((free > 0) | shared) & (free < size), dict[int, list[int]]()
        for index, occupant in enumerate(self.occupants):
            row = view.fleet.rows.get(occupant.pods[0].node)
            if row is not None and open_to_moves[row] and len({pod.node for pod in occupant.pods}) == 1:
                on_node.setdefault(row, []).append(index)
        moves, lacking, receiving, unplaceable = list[Move](), wanted - int(whole.sum()), set[str](), set[int]()
        for row in sorted(on_node, key=lambda row: sum(self.blockers[index].cost for index in on_node[row])):
            pods = self._pods(on_node[row])
            emptied = sum(pod.size.gpu for pod in pods) == size[row] - free[row]
            if lacking > 0 and view.fleet.node(row).cards:
                emptied = view.whole_gpus(view.without(pods).free)[row] == size[row]
            if lacking <= 0 or not emptied or pods[0].node in receiving or unplaceable.intersection(on_node[row]):
                continue
            open_to_moves[row] = False
            closed = NodeExclusion("empty or being emptied", ~open_to_moves)
            found = self._find_destinations(view.without(pods), on_node[row], set(), 0, [closed])
            if isinstance(found, int):
                open_to_moves[row] = True
                unplaceable.update(self._like(found))
            elif not self._within_limits(Moves(moves + found[1], {})):
                break
            else:
                view, moves, lacking = found[0], moves + found[1], lacking - 1
                receiving.update(node for move in found[1] for node in move.nodes.values())
        return Moves(moves, {}) if moves else None

    def _pods(self, indices: Iterable[int]) -> list[Pod]:
        return [pod for index in indices for pod in self.occupants[index].pods]

    def _like(self, index: int) -> list[int]:
        pods = self.occupants[index].pods
        return [
            at
            for at, one in enumerate(self.occupants)
            if len(one.pods) == len(pods) and one.pods[0].shape == pods[0].shape
        ]

    def _within_limits(self, moves: Moves) -> bool:
        protected = self.strict and self.snapshot.budgets.cost(moves.pods, Counter()) is None
        return (
            len(moves.pods) <= MOST_PODS
            and not protected
            and moves.gpu_seconds_lost(self.snapshot.now) <= self.most_lost
        )

    def _displace(
        self, view: View, request: Request, clearing: Clearing, moving: set[int], links: int
    ) -> tuple[View, list[Move]] | int:
        view = view.without(self._pods(clearing.chosen)).taking(request.seats(clearing.nodes))
        return self._find_destinations(view, clearing.chosen, moving, links)

    def _find_destinations(
        self,
        view: View,
        indices: Collection[int],
        moving: set[int],
        links: int,
        exclusions: Sequence[NodeExclusion] = (),
    ) -> tuple[View, list[Move]] | int:
        """The largest first. Or the index of one that has nowhere to go."""
        moves: list[Move] = []
        moving.update(indices)
        for index in sorted(indices, key=lambda index: -self._gpus(index)):
            try:
                found = self._find_destination(view, index, moving, links, exclusions)
            except InputError:
                found = None
            if found is None:
                return index
            view, moves = found[0], moves + found[1]
        return view, moves

    def _gpus(self, index: int) -> int:
        return sum(pod.size.gpu for pod in self.occupants[index].pods)

    def _find_destination(
        self, view: View, index: int, moving: set[int], links: int, exclusions: Sequence[NodeExclusion]
    ) -> tuple[View, list[Move]] | None:
        """Where it has no room, it may displace smaller jobs in its turn."""
        gang, (pods, request) = self.occupants[index].gang, asked_again(self.occupants[index])
        if request.unchecked:
            return None
        anywhere = view.excluding([*exclusions, *self._booked(request, pods)])
        same_model = anywhere.excluding([self._other_models(pods)])
        own = same_model if self.strict else anywhere
        nodes = plan(same_model, request).nodes or (None if self.strict else plan(anywhere, request).nodes)
        if nodes and self._no_worse(pods, nodes):
            return view.taking(request.seats(nodes)), [Move(pods, gang, request, nodes)]
        if not (links and own.could_gather(request)):
            return None
        gpus = self._gpus(index)
        smaller = [
            blocker if at not in moving and self._gpus(at) < gpus else blocker._replace(loads=())
            for at, blocker in enumerate(self.blockers)
        ]
        clearing = clear_room(Problem(own, request), smaller)
        if clearing is None or not self._no_worse(pods, clearing.nodes):
            return None
        found = self._displace(view, request, clearing, moving, links - 1)
        return None if isinstance(found, int) else (found[0], [Move(pods, gang, request, clearing.nodes), *found[1]])

    def destination(self, view: View, occupant: Occupant) -> Move | None:
        """For one that must leave. It may spread out further, and displaces nobody."""
        pods, request = asked_again(occupant)
        view = view.excluding([*self._booked(request, pods), self._other_models(pods)])
        nodes = None if request.unchecked else plan(view, request).nodes
        return Move(pods, occupant.gang, request, nodes) if nodes else None

    def _booked(self, request: Request, pods: dict[int, Pod]) -> Iterable[NodeExclusion]:
        snapshot, first = self.snapshot, next(iter(pods.values()))
        demand = Demand(request, pods, first.queue, first.priority, first.created)
        closed, avoided = snapshot.quota_snapshot.booked(demand, snapshot.now)
        return *closed, *avoided

    def _other_models(self, pods: dict[int, Pod]) -> NodeExclusion:
        """On its own GPU model, a job's speed and its queue's use stay as they are."""
        fleet = self.snapshot.view.fleet
        models = fleet.cards[1]
        own = models[fleet.rows_of(pod.node for pod in pods.values() if pod.shape.accelerated)]
        return NodeExclusion("of another GPU model", ~np.isin(models, own), only_accelerators=True)

    def _no_worse(self, pods: dict[int, Pod], nodes: dict[int, str]) -> bool:
        if len(pods) == 1 or not self.strict:
            return True
        fleet = self.snapshot.view.fleet
        now, then = (
            fleet.fabric.spans(fleet.rows_of(names)) for names in ([pod.node for pod in pods.values()], nodes.values())
        )
        return all(then[level] <= now[level] for level in now)


def moves_for(search: MoveSearch, owner: str, demand: Demand, *, only_closer: bool = False) -> Moves | None:
    """A gang that would fit spread out asks `only_closer`. Any other takes the fewest leaves if it is patient."""
    snapshot, quota_snapshot = search.snapshot, search.snapshot.quota_snapshot
    patient = bool(demand.patience_in(snapshot.settings))
    elsewhere = demand.within(
        snapshot.view.releasing(reservation for reservation in snapshot.reservations if reservation.owner == owner)
    )
    for option in quota_snapshot.open(quota_snapshot.choices(owner, demand), demand):
        view = demand.within(snapshot.view_for(option))
        if not only_closer and demand.plan(view.without(snapshot.leaving)).nodes:
            return None
        for closest in [True] if only_closer else [True, False] if patient else [False]:
            if found := search.for_gang(view, elsewhere, demand.request, demand.pinned, closest=closest):
                return found
    return None


def worth_losing(snapshot: Snapshot, owner: str, demand: Demand, *, only_closer: bool) -> float:
    """The GPU-seconds of delay that moves would spare the gang, and so the most that they may cost others."""
    if only_closer:
        return demand.request.size.gpu * saved_by_closeness(snapshot, owner, demand)
    unaided = BackfillSearch(snapshot, owner, demand).soonest(snapshot.quota_snapshot.choices(owner, demand))
    return demand.request.size.gpu * (unaided.start.at - snapshot.now) if unaided else math.inf
