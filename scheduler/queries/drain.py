"""What draining some nodes would break. It changes nothing."""

import numpy as np

from scheduler.gangs.demand import request_for_one
from scheduler.gangs.summary import GangSummary
from scheduler.model.indexes import is_listed
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.model.text import listed
from scheduler.placement.fleet import Fleet
from scheduler.placement.planner import plan
from scheduler.placement.view import View
from scheduler.queries.facts import Facts
from scheduler.queries.models import BrokenGang, DrainAnswer, DrainedPod, DrainQuery
from scheduler.queries.placements import ADMISSION
from topology.errors import InputError, NotFound

_MOST_PLANNED = 2000
_EVERY_SLOT = ((PODS, 1 << 30),)


def drain(facts: Facts, query: DrainQuery) -> DrainAnswer:
    snapshot = facts.snapshot
    nodes = _nodes(snapshot.view.fleet, query)
    evicted = [pod for pod in snapshot.pods.values() if pod.node in nodes and pod.live and not pod.belongs_to_node]
    view = snapshot.view.without(evicted).plus(((node, _EVERY_SLOT) for node in nodes), -1)
    # In the order they would be placed again: priority first, and the large before the small.
    evicted.sort(key=lambda pod: (-pod.priority, pod.uid not in snapshot.gang_of, -pod.size.gpu, pod.full_name))
    gangs: dict[str, BrokenGang] = {}
    lone: list[DrainedPod] = []
    unplanned = 0
    for pod in evicted:
        gang = snapshot.gang_of.get(pod.uid)
        if gang and gang.id not in gangs:
            gangs[gang.id], view = _after_drain(view, gang, nodes)
        elif not gang and len(lone) >= _MOST_PLANNED:
            unplanned += 1
        elif not gang:
            request = request_for_one(pod, pod.movable_shape)
            placed = plan(view, request).nodes or {}
            view = view.taking(request.seats(placed))
            lone.append(DrainedPod(name=pod.full_name, gpus=pod.size.gpu, to=placed.get(0, "")))
    by_namespace: dict[str, list[Pod]] = {}
    for pod in evicted:
        by_namespace.setdefault(pod.namespace, []).append(pod)
    not_checked = sorted({what for pod in evicted for what in pod.shape.unchecked})
    sees_volumes = all(is_listed(snapshot.objects.get, kind) for kind in ("PersistentVolumeClaim", "PersistentVolume"))
    if not sees_volumes and any(pod.volume_claims for pod in evicted):
        not_checked.append("volumes of running pods")
    not_checked.append(ADMISSION)
    if unplanned:
        not_checked.append(f"{unplanned:,} smaller pods")
    return DrainAnswer(
        nodes=sorted(nodes),
        gangs=list(gangs.values()),
        idle_gpus=sum(gang.idle_gpus for gang in gangs.values()),
        pods=lone,
        blocking_budgets=sorted(
            f"{budget.namespace}/{budget.name}"
            for budget in snapshot.budgets
            if sum(map(budget.covers, by_namespace.get(budget.namespace, ()))) > max(budget.allowed, 0)
        ),
        **facts.provenance(not_checked),
    )


def _nodes(fleet: Fleet, query: DrainQuery) -> set[str]:
    if unknown := [name for name in query.nodes if name not in fleet.rows]:
        raise NotFound(f"there is no node {listed(unknown)}")
    if not query.domain:
        if not query.nodes:
            raise InputError("name some nodes, or a domain as LEVEL=NAME")
        return set(query.nodes)
    rows = np.flatnonzero(fleet.domain(query.domain))
    return set(query.nodes) | {fleet.node(row).name for row in rows}


def _after_drain(view: View, gang: GangSummary, nodes: set[str]) -> tuple[BrokenGang, View]:
    lost = {rank: pod for rank, pod in gang.live.items() if pod.node in nodes}
    staying = {rank: pod for rank, pod in gang.live.items() if rank not in lost}
    broken = len(staying) < (gang.terms.minimum or len(gang.live))
    result = BrokenGang(
        name=gang.full_name,
        members=len(gang.live),
        members_lost=len(lost),
        idle_gpus=sum(pod.size.gpu for pod in staying.values()) if broken else 0,
        outcome="cannot be placed" if broken else "shrinks",
        moves={},
    )
    options = [(view, lost, gang.seats(staying))]
    if broken and staying:
        options.append((view.without(staying.values()), gang.live, []))
    for before, pods, seats in options:
        request = gang.request_again(pods)
        try:
            placed = plan(before, request, seats).nodes
        except InputError:
            break
        if placed:
            result.outcome = "members replaced" if seats else "restarts elsewhere"
            result.moves = {pods[rank].full_name: node for rank, node in placed.items()}
            return result, before.taking(request.seats(placed))
    return result, view
