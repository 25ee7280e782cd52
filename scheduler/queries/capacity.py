"""What is free, and in how useful a form."""

from collections import Counter
from typing import Literal

import numpy as np

from scheduler.analysis.snapshot import Snapshot
from scheduler.model.cards import Share
from scheduler.model.node import Node
from scheduler.model.pod import Shape
from scheduler.model.queues import DEFAULT_QUEUE, Queue
from scheduler.model.resources import CPU, DRA_MIG, DRA_PREFIX, MEMORY, NVIDIA_GPU, PODS, Size, is_slice, resources
from scheduler.model.suspicion import Suspicion
from scheduler.model.text import timestamp
from scheduler.placement.exact import span_order
from scheduler.placement.jit import Flags
from scheduler.placement.reservations import loads_of
from scheduler.placement.view import View
from scheduler.queries.explain import best_spans
from scheduler.queries.facts import Facts
from scheduler.queries.models import CapacityAnswer, CapacityQuery, Devices, QueueUse, SpreadGang, SuspectNode
from scheduler.queues.bookings import kept_nodes
from topology.network import CLUSTER
from topology.schemes import NODE

_MOST_COMPARED = 200
Kind = Literal["whole", "shared", "mig"]


def trouble(node: Node) -> str:
    """Why a node takes no GPU pods from anyone. A taint of the user's own only keeps some away."""
    for taint in node.taints:
        if taint.key.startswith("node.kubernetes.io/") and taint.effect != "PreferNoSchedule":
            word = taint.key.partition("/")[2]
            return "cordoned" if word == "unschedulable" else word.replace("-", " ")
    return node.fault or ("suspect" if node.suspect else "")


def accelerators(node: Node) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {node.whole_devices[0]: "whole"} if node.whole_devices[0] else {}
    for name, _ in node.allocatable:
        if name == NVIDIA_GPU and node.sharing:
            kinds[name] = node.sharing
        elif is_slice(name):
            kinds[name] = "mig" if "/mig-" in name or name == DRA_MIG else "shared"
    return kinds


def stranded_gpus(view: View, usable: Flags, typical: Size) -> int:
    free = view.whole_gpus(view.free) * usable
    supported = free
    for resource, each in ((CPU, typical.cpu), (MEMORY, typical.memory), ("pods", 0)):
        room = np.maximum(view.free_of(resource), 0)
        supported = np.minimum(supported, room // each) if each else supported * (room > 0 if resource == "pods" else 1)
    return int((free - supported).sum())


def typical_gpu(snapshot: Snapshot) -> Size:
    """The median CPU and memory that pods ask for with each GPU."""
    sizes = np.array([pod.size for pod in snapshot.gpu_pods], np.int64).reshape(-1, 3)
    return Size(*np.median(sizes // sizes[:, :1], axis=0).astype(np.int64).tolist()) if len(sizes) else Size()


def capacity(facts: Facts, query: CapacityQuery) -> CapacityAnswer:
    snapshot = facts.snapshot
    view, fleet = snapshot.view, snapshot.view.fleet
    usable = np.array([node is not None and not trouble(node) for node in fleet.nodes], np.bool_)
    booked = usable & kept_nodes(snapshot.settings, fleet, snapshot.now)
    usable &= ~booked
    device = query.gpu_resource or fleet.main_device
    sizes = view.emptied().free_of(device)[~fleet.sliced]
    gpus = query.gpus_per_pod or (Counter(sizes[sizes > 0].tolist()).most_common(1) or [(1, 0)])[0][0]
    free = np.maximum(view.free_of(device), 0) * (usable & ~(fleet.sliced & (device == NVIDIA_GPU)))
    slots = np.minimum(free // gpus, np.maximum(view.free_of("pods"), 0))
    fragmented = int((free - slots * gpus).sum())
    if query.gpu_memory:
        gpus, driver = query.gpus_per_pod or 1, device.removeprefix(DRA_PREFIX)
        share = Share(gpus, query.gpu_memory, cores=0, wishes=(("driver", driver),) * (driver != device))
        slots = view.room_for(Shape(resources({share.name: 1, PODS: 1}))) * usable
        fragmented = int(free[slots == 0].sum())
    spread, skipped = _spread_gangs(snapshot)
    not_checked = ["CPU, memory, selectors and your own taints, for the slots"]
    if skipped:
        not_checked.append(f"the spread of {skipped:,} smaller gangs")
    return CapacityAnswer(
        devices=_devices(snapshot, usable, booked),
        gpus_per_pod=gpus,
        gpu_memory=query.gpu_memory,
        slots=int(slots.sum()),
        largest_gang={
            level: int(np.bincount(fleet.fabric.domain_of[level], slots).max(initial=0))
            for level in (*reversed(fleet.fabric.levels), CLUSTER)
        },
        fragmented_gpus=fragmented,
        stranded_gpus=stranded_gpus(view, usable, typical_gpu(snapshot)),
        queues=_queues(snapshot),
        spread_gangs=spread,
        suspect_nodes=_suspect_nodes(snapshot),
        **facts.provenance(not_checked),
    )


def _suspect_nodes(snapshot: Snapshot) -> list[SuspectNode]:
    found = (one for one in snapshot.objects.values() if isinstance(one, Suspicion))
    return [
        SuspectNode(name=one.name, reason=one.why, until=timestamp(one.until), closed=one.closed)
        for one in sorted(found, key=lambda one: one.name)
    ]


def _devices(snapshot: Snapshot, usable: Flags, booked: Flags) -> list[Devices]:
    view = snapshot.view
    unheld = view.plus(loads_of(snapshot.reservations))
    rows: dict[tuple[Kind, str, str], list[int]] = {}
    for row, node in enumerate(view.fleet.nodes):
        for resource, kind in accelerators(node).items() if node else ():
            rows.setdefault((kind, view.fleet.node(row).product or "unknown", resource), []).append(row)
    found, pieces = [], np.zeros((len(view.fleet), 0), np.int64)
    if table := view.fleet.card_table:
        left = table.room(view.columns).left(view.free)
        pieces = left[..., 0] * (left.min(axis=2) > 0) * (left[..., 2] < table.size[..., 2]) * usable[:, None]
    for (kind, model, resource), at in sorted(rows.items(), key=lambda entry: (entry[0][0] != "whole", entry[0])):
        free, unused = (np.maximum(seen.free_of(resource)[at], 0) for seen in (view, unheld))
        found.append(
            Devices(
                model=model,
                resource=resource,
                kind=kind,
                nodes=len(at),
                total=int(view.emptied().free_of(resource)[at].sum()),
                free=int(free[usable[at]].sum()),
                held=int((unused - free)[(usable | booked)[at]].sum()),
                unavailable=int(unused[~(usable | booked)[at]].sum()),
                booked=int(free[booked[at]].sum()),
                partly_used=int(np.count_nonzero(pieces[at])) * (kind == "whole"),
                free_mebibytes=int(pieces[at].sum()) * (kind == "whole"),
            )
        )
    return found


def _queues(snapshot: Snapshot) -> list[QueueUse]:
    waiting = Counter(gang.pending[0].queue for gang in snapshot.gangs.values() if gang.pending and not gang.plan)
    return [
        QueueUse(
            name=name,
            gpus=snapshot.quotas.used(name).get("gpu", 0),
            guaranteed_gpus=queue.guaranteed.get("gpu"),
            limit_gpus=queue.limit.get("gpu"),
            waiting_gangs=waiting[name],
            parent=queue.parent,
        )
        for name, queue in ({DEFAULT_QUEUE: Queue()} | snapshot.settings.queues).items()
    ]


def _spread_gangs(snapshot: Snapshot) -> tuple[list[SpreadGang], int]:
    """Each costs a plan, so only the largest are compared."""
    fleet = snapshot.view.fleet
    order = span_order(fleet.fabric.levels)
    wide = []
    for gang in snapshot.gangs.values():
        rows = set(fleet.rows_of(pod.node for pod in gang.live.values()))
        if len(rows) > 1:
            spans = fleet.fabric.spans(rows)
            if spans[NODE] > 1 and any(spans[level] > 1 for level in order if level != NODE):
                wide.append((gang, spans))
    wide.sort(key=lambda entry: (-len(entry[0].live), entry[0].full_name))
    spread = []
    for gang, spans in wide[:_MOST_COMPARED]:
        best = best_spans(snapshot, gang)
        if best and [best[level] for level in order] < [spans[level] for level in order]:
            spread.append(SpreadGang(name=gang.full_name, spans=spans, best_spans=best))
    return spread, max(len(wide) - _MOST_COMPARED, 0)
