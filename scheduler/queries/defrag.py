"""Which moves Berth would make. The cooldown and the cap on work lost are left out, as they are for `--apply`."""

from dataclasses import asdict
from itertools import islice

from scheduler.analysis.movable import movable
from scheduler.analysis.moves import Moves, MoveSearch, moves_for
from scheduler.analysis.remedies import losses_of
from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.summary import GangSummary
from scheduler.model import keys
from scheduler.model.reasons import Cause
from scheduler.model.text import counted
from scheduler.queries.facts import Facts
from scheduler.queries.models import DefragAnswer, DefragQuery, Loss, MovedPod
from scheduler.workloads.jobs import pods_called
from topology.errors import InputError, NotFound

_MOST_TRIED = 10
"""Kinds of waiting job."""


def defrag(facts: Facts, query: DefragQuery) -> DefragAnswer:
    snapshot = facts.snapshot
    if snapshot.settings.defragmentation.mode == "off":
        raise InputError("defragmentation.mode is off")
    named = _waiting_job(snapshot, query.namespace or "default", query.name) if query.name else None
    search = MoveSearch(snapshot, occupants := movable(snapshot))
    if not occupants:
        how = f"A job needs {keys.MOVABLE} or a movable queue, and a controller that brings it back."
        return _answer(facts, named, Moves([], {}), f"No running job may be moved now. {how}")
    for gang in [named] if named else _first_of_each_kind(snapshot):
        patient = gang.blocked is not None and gang.blocked.cause is Cause.PATIENT
        if found := moves_for(search, gang.id, snapshot.waiting[gang.id], only_closer=patient):
            gain = f"lets {gang.full_name} start{' in the fewest leaves' * patient}"
            return _answer(facts, gang, found, f"Moving {counted(len(found.moves), 'job')} {gain}.")
    if named:
        return _answer(facts, named, Moves([], {}), f"No moves would help {named.full_name}; see its explanation.")
    if found := search.upkeep():
        nodes = counted(len(_freed(found)), "node" if found.nodes else "part-used node")
        gain = f"makes room on {nodes} in the fewest leaves" if found.nodes else f"empties {nodes}"
        return _answer(facts, None, found, f"Moving {counted(len(found.moves), 'job')} {gain}.")
    return _answer(facts, None, Moves([], {}), "No moves would help.")


def _waiting_job(snapshot: Snapshot, namespace: str, name: str) -> GangSummary:
    uids = {pod.uid for pod in pods_called(snapshot.pods.values(), snapshot.objects.get, namespace, name)}
    called = [
        gang
        for gang in snapshot.jobs.values()
        if gang.full_name == f"{namespace}/{name}" or not uids.isdisjoint(gang.roster.pending)
    ]
    if not (called or uids):
        raise NotFound(f"there is no job, gang or pod {namespace}/{name}")
    if not (waiting := [gang for gang in called if gang.id in snapshot.waiting]):
        raise InputError(f"{namespace}/{name} is not waiting for room")
    return waiting[0]


def _first_of_each_kind(snapshot: Snapshot) -> list[GangSummary]:
    kinds: dict[object, GangSummary] = {}
    for gang in map(snapshot.jobs.__getitem__, snapshot.positions.of):
        kinds.setdefault(snapshot.class_of(gang), gang)
    return list(islice(kinds.values(), _MOST_TRIED))


def _freed(found: Moves) -> list[str]:
    return sorted(set(found.nodes.values()) or {pod.node for pod in found.pods})


def _answer(facts: Facts, gang: GangSummary | None, found: Moves, summary: str) -> DefragAnswer:
    losses = losses_of(facts.snapshot, found.pods)
    return DefragAnswer(
        job=gang.full_name if gang else "",
        summary=summary,
        moves=[
            MovedPod(name=pod.full_name, source=pod.node, to=move.nodes[rank], job=move.name)
            for move in found.moves
            for rank, pod in sorted(move.pods.items())
        ],
        gpu_hours_lost=round(sum(loss.gpu_hours for loss in losses), 1),
        losses=[Loss(**asdict(loss)) for loss in losses],
        freed=_freed(found),
        **facts.provenance(),
    )
