"""Keeps the replicas of one workload apart: on other nodes, then in other zones, then in other racks.

To do so it takes an idle node, or an idle rack, only while most would stay idle. Large jobs need those whole.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.model.pod import Shape
from scheduler.model.rules import PodTerm
from scheduler.model.serving import ShareLimit
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.rules.census import Presence
from scheduler.placement.rules.tallies import Domains
from scheduler.placement.view import NodeExclusion, View
from topology.schemes import LEAF, NVLINK, ZONE

MOST_CROWDED = 7


def spreads_by_default(shape: Shape) -> bool:
    """As with kube-scheduler, a pod's own rules for spreading take the place of the default."""
    return not (shape.rules.spread or shape.preferences)


def count_of(view: View, pods: PodTerm) -> Ints:
    return view.occupancy.selected([pods], len(view.fleet), Presence.RUNNING, Presence.PLANNED)


def crowding(view: View, shape: Shape, siblings: Ints, largest: int | None = None) -> list[Ints]:
    """Terms for each node, in order, from 0 to MOST_CROWDED. `siblings` counts them on each.

    `largest` is the most GPUs that any recent pod has asked for. Without it, a whole node's are taken to be wanted.
    """
    fabric, size, free = view.fleet.fabric, view.whole_gpus(view.allocatable), view.whole_gpus(view.free)
    usable = view.fleet.eligible(shape) & (size > 0)
    idle, wanted = usable & (free == size), size if largest is None else largest
    breaks = idle & (shape.gpus < size) & (size - max(shape.gpus, 1) < wanted) & (wanted <= size)
    terms = [breaks * (shape.accelerated and not _mostly_idle(idle.sum(), usable.sum())), siblings]
    if ZONE in fabric.levels:
        terms.append(_in_domains(siblings, fabric.domain_of[ZONE], usable))
    racks = [
        fabric.domain_of[level]
        for level in (NVLINK, LEAF)
        if level in fabric.levels and fabric.labelled(level)[usable].any()
    ]
    for rack_of in racks[:1]:
        has_usable, has_used = (np.bincount(rack_of, nodes) > 0 for nodes in (usable, usable & ~idle))
        idle_racks = has_usable & ~has_used
        kept_whole = idle_racks[rack_of] & (not _mostly_idle(idle_racks.sum(), has_usable.sum()))
        terms.append(
            np.where(
                kept_whole,
                MOST_CROWDED,
                _in_domains(siblings, rack_of, usable & ~kept_whole).clip(max=MOST_CROWDED - 1),
            )
        )
    return [term.astype(np.int64).clip(0, MOST_CROWDED) for term in terms]


def _mostly_idle(idle: int, everything: int) -> bool:
    """Once one more is taken."""
    return bool(2 * (idle - 1) > everything)


def _in_domains(siblings: Ints, domain_of: Ints, among: Flags) -> Ints:
    """How many more its domain has than the emptiest."""
    counts = np.bincount(domain_of, siblings).astype(np.int64)[domain_of]
    return counts - (counts[among].min() if among.any() else 0)


def over_their_share(view: View, limits: Sequence[ShareLimit]) -> Iterator[tuple[ShareLimit, NodeExclusion]]:
    """Only pods that run or are starting count. A key that no node has limits nothing."""
    waiting = (one for one in view.occupancy.reserved.reservations if one.kind is not ReservationKind.START)
    started = view.releasing(waiting)
    for limit in limits:
        domains = Domains.of(view.fleet, limit.pods.topology_key)
        counts = domains.total(count_of(started, limit.pods) * domains.labelled)
        over = (counts > int(limit.share * int(counts.sum())))[domains.of_node] & domains.labelled
        if over.any():
            yield (
                limit,
                NodeExclusion(f"in a {domains.key} domain that has over {float(limit.share):.0%} of its like", over),
            )
