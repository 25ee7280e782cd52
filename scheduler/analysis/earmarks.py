"""Chooses the nodes that will free soonest for a starving gang."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.analysis.allowance import weight
from scheduler.analysis.backlog import backlog, idle_share
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.gangs.demand import Demand
from scheduler.model.request import Request
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.holds import HoldKind
from scheduler.placement.problem import Problem
from scheduler.placement.rules.census import Presence
from scheduler.placement.rules.members import told_apart
from scheduler.placement.view import View
from scheduler.queues.footing import Grant
from topology.errors import InputError
from topology.network import CLUSTER
from topology.schemes import NODE, NVLINK


class Earmark(NamedTuple):
    grant: Grant
    nodes: dict[int, str]
    """Empty where only quota is kept."""
    start: float | None
    """When the last blocker will have gone, if each has a deadline."""
    backfill_until: float
    """The latest deadline that is known among the blockers."""
    idle: float = 0
    """The share of the cluster's GPUs that it keeps idle in an overload."""
    anywhere: bool = False
    """It keeps to no domain."""


class _Awaited(NamedTuple):
    nodes: dict[int, str]
    ends: list[float]
    """Of the work that is on them."""
    anywhere: bool


def choose_earmark(snapshot: Snapshot, demand: Demand, grants: Sequence[Grant], with_nodes: bool) -> Earmark | None:
    """Where deadlines do not decide it, the fewest GPUs to wait for. Work that never ends is not waited for."""

    def end(occupant: Occupant) -> float:
        return max(math.inf if (known := pod.gone_by(snapshot.now)) is None else known for pod in occupant.pods)

    owner = grants[0].claimant.owner
    occupants = snapshot.occupants(lambda pod: not pod.restarts or pod.uid in snapshot.gang_of, spare=owner)
    blockers = [occupant.blocker(end(occupant), sum(map(weight, occupant.pods))) for occupant in occupants]
    hurried = _is_hurried(snapshot, owner, demand)
    for grant in grants:
        view, keeps_nodes = snapshot.view_for(grant), with_nodes and not grant.excess
        if not keeps_nodes:  # Its quota is worth keeping though other gangs have the nodes first.
            view = view.releasing(
                hold for hold in snapshot.holds_against(grant.claimant) if hold.kind is HoldKind.EARMARK
            )
        for_nodes = _nodes_to_wait_for(snapshot, demand, view, blockers, hurried)
        for_quota = _quota_to_wait_for(snapshot, demand, grant, blockers) if for_nodes else None
        if for_nodes is None or for_quota is None:
            continue
        nodes, ends = for_nodes.nodes, for_nodes.ends + for_quota
        latest = max((known for known in ends if known < math.inf), default=-math.inf)
        start = None if math.inf in ends else _after_bookings(snapshot, demand, nodes, max(latest, snapshot.now))
        if not keeps_nodes:
            return Earmark(grant, {}, start, latest)
        idle = idle_share(snapshot, owner, demand, view, nodes)
        return Earmark(grant, nodes, start, latest, idle, for_nodes.anywhere)
    return None


def _quota_to_wait_for(
    snapshot: Snapshot, demand: Demand, grant: Grant, blockers: Sequence[Blocker]
) -> list[float] | None:
    """The ends of the work that must go first, the soonest first. None if that is not enough."""
    quotas, ends = snapshot.footing.quotas(grant.claimant.owner, demand), list[float]()
    going = [(pod.deletion_due or snapshot.now, [pod]) for pod in snapshot.leaving if not pod.stranded]
    excess = quotas.over_limit(demand.queue, grant.asked)
    for end, pods in sorted([*going, *((one.tier, one.pods) for one in blockers)], key=itemgetter(0)) if excess else ():
        if excess and snapshot.settings.tree.is_below(pods[0].queue, excess.account):
            quotas = quotas.without(
                [(pods[0].queue, snapshot.usage.amounts((pod.node, pod.footprint) for pod in pods))]
            )
            excess, ends = quotas.over_limit(demand.queue, grant.asked), [*ends, end]
    return None if excess else ends


def _after_bookings(snapshot: Snapshot, demand: Demand, nodes: Mapping[int, str], start: float) -> float:
    rows = snapshot.view.fleet.rows_of(nodes.values())
    while closed := [one for one in snapshot.footing.booked(demand, start)[0] if one.nodes[rows].any()]:
        start = max(one.until or start for one in closed)
    return start


def _nodes_to_wait_for(
    snapshot: Snapshot, demand: Demand, free: View, blockers: Sequence[Blocker], hurried: bool
) -> _Awaited | None:
    view = demand.within(free).without(snapshot.leaving)
    problem = Problem(view, demand.request, demand.pinned)
    clearing = clear_room(problem, blockers)
    if clearing is None:
        return None
    # Nodes gathered one by one from all over would scatter the gang, so the narrowest domain that frees no later wins.
    soonest = max((blockers[index].tier for index in clearing.chosen), default=-math.inf)
    in_time = [blocker if blocker.tier <= soonest else blocker._replace(loads=()) for blocker in blockers]
    fabric, anywhere = view.fleet.fabric, hurried and soonest == math.inf
    for level, span in reversed(fabric.spans(view.fleet.rows_of(clearing.nodes.values())).items()):
        if span == 1 or anywhere or demand.pinned or (level == NVLINK and problem.required != CLUSTER):
            continue
        if narrower := clear_room(Problem(view, replace(demand.request, required=level)), in_time):
            clearing = narrower
            break
    ends = [blockers[index].tier for index in clearing.chosen]
    chosen = set(clearing.nodes.values())
    ends += [pod.deletion_due or snapshot.now + pod.grace for pod in snapshot.leaving if pod.node in chosen]
    # As the engine would at the next event, so that choosing again on a still cluster changes nothing.
    nodes = clearing.nodes | freed_nodes(free, demand.request, clearing.nodes, anywhere=anywhere)
    return _Awaited(nodes, ends, anywhere)


def _is_hurried(snapshot: Snapshot, owner: str | None, demand: Demand) -> bool:
    """Taking any nodes, and leaving it to moves to bring it closer, idles less than draining one domain."""
    moves_help = snapshot.settings.defragmentation.mode == "move" and bool(demand.patience_in(snapshot.settings))
    return moves_help and backlog(snapshot, owner, demand) > 0


def freed_nodes(view: View, request: Request, nodes: Mapping[int, str], *, anywhere: bool) -> dict[int, str]:
    """For ranks whose own node is still busy: one that is free now, in the earmarked domain and the segment."""
    fleet, shapes = view.fleet, request.shapes()
    if nodes.keys() != shapes.keys() or not set(nodes.values()) <= fleet.rows.keys():
        return {}
    try:
        levels = [fleet.fabric.resolve(level) for level in (request.required, request.segment_level) if level]
    except InputError:
        return {}
    spans = {} if anywhere else fleet.fabric.spans(fleet.rows_of(nodes.values()))
    levels += [level for level, span in spans.items() if span == 1 and level != NODE and request.pods > 1]
    alike = [fleet.architectures, *(fleet.fabric.domain_of[level] for level in levels)]
    domains = list(zip(*(column.tolist() for column in alike), strict=True))
    moved: dict[int, str] = {}
    empty = view.emptied()
    for role in told_apart(view.occupancy, request):
        slots, busy = view.slots(role.shape), []
        slots[fleet.rows_of(role.refused)] = 0
        spare = {row: int(slots[row]) for row in np.flatnonzero(slots).tolist()}
        for rank in role.ranks:
            if spare.get(row := fleet.rows[nodes[rank]]):
                spare[row] -= 1
            else:
                busy.append(rank)
        free_in: dict[tuple[int, ...], list[int]] = {}
        for row in reversed(spare):
            if spare[row]:
                free_in.setdefault(domains[row], []).append(row)
        for rank in busy:
            if rows := free_in.get(domains[fleet.rows[nodes[rank]]]):
                moved[rank] = fleet.node(rows[-1]).name
                spare[rows[-1]] -= 1
                if not spare[rows[-1]]:
                    rows.pop()
        view = view.taking(request.seats({rank: moved.get(rank, nodes[rank]) for rank in role.ranks}), Presence.KEPT)
    return moved if moved and empty.waves(request.seats({**nodes, **moved})) is not None else {}
