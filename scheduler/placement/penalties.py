"""How much worse one node is than another for a pod: links inside it, health and soft preferences."""

from functools import lru_cache

import numpy as np

from scheduler.model.cards import WHOLE, share_named
from scheduler.model.pod import Shape
from scheduler.model.resources import device_of
from scheduler.model.serving import Hints
from scheduler.placement.jit import Ints
from scheduler.placement.kernels.links import LINK_WEIGHT, grade_free_sets, grade_nodes
from scheduler.placement.preferences import Preferences
from scheduler.placement.spreading import count_of, crowding, spreads_by_default
from scheduler.placement.view import View
from topology.layout import SLOWEST, Layout

_MAX_GRADED_GPUS = 16
"""Grades cover every subset of a node's GPUs. A larger node counts as unknown."""
_PREFERENCE = 64
_DEGRADED = 1 << 16


@lru_cache(maxsize=256)
def layout_grades(layout: Layout, gpus: int, networked: bool) -> Ints:
    numa = np.array([-1 if node is None else node for node in layout.numa], np.int64)
    return grade_free_sets(layout.link_matrix, numa, layout.nic_distances * networked, gpus)


def link_grades(view: View, shape: Shape, networked: bool) -> Ints:
    """Per node, the grade of the pod's GPUs. NICs count only for pods that talk to other nodes."""
    fleet, gpus, device = view.fleet, shape.gpus, device_of(shape.requests)
    if device is None or gpus < (1 if networked else 2):
        return np.zeros(len(fleet), np.int64)

    def tabulate() -> tuple[Ints, Ints, Ints]:
        layouts, codes = fleet.layouts
        tables, starts, sizes = [np.zeros(0, np.int64)], [], []
        for layout in layouts:
            graded = layout is not None and gpus <= layout.gpus <= _MAX_GRADED_GPUS
            starts.append(sum(map(len, tables)) if graded else -1)
            sizes.append(layout.gpus if layout else 0)
            if layout and graded:
                tables.append(layout_grades(layout, gpus, networked))
        return np.concatenate(tables), np.array(starts, np.int64)[codes], np.array(sizes, np.int64)[codes]

    grades = fleet.grades.get((gpus, networked), tabulate)
    unknown = (SLOWEST * LINK_WEIGHT if gpus > 1 else 0) + networked
    free, masks = view.booked(device[0]), view.free_masks
    if (table := fleet.card_table) and (room := view.card_room(shape.requests)):
        with_room = table.with_room(room.left(view.free), share_named(device[0]) or WHOLE)
        masks, free = np.where(table.has, with_room, (masks, free))
    return grade_nodes(*grades, free, masks, unknown)


def dislike_of(view: View, shape: Shape, among: Ints | None = None) -> Ints:
    """How far each node is from the pod's soft rules. `among` has the rows to choose from, if they are known."""
    if not shape.preferences:
        return view.fleet.dislike(shape)
    choices = view.eligible(shape) if among is None else np.bincount(among, minlength=len(view.fleet)) > 0
    return Preferences(view, shape).dislike(choices)


def node_penalties(view: View, shape: Shape, networked: bool, dislike: Ints | None = None) -> Ints:
    dislike = dislike_of(view, shape) if dislike is None else dislike
    penalties = link_grades(view, shape, networked) + _PREFERENCE * dislike
    return penalties + _DEGRADED * view.fleet.degraded if shape.accelerated else penalties


def with_hints(penalties: Ints, view: View, shape: Shape, hints: Hints) -> Ints:
    """Among nodes of equal penalty, those away from its siblings come first, and then the warm ones."""
    siblings = count_of(view, hints.siblings) if hints.siblings and spreads_by_default(shape) else None
    terms = crowding(view, shape, siblings) if siblings is not None and siblings.any() else []
    if (coldness := view.warmth.coldness(hints, len(view.fleet))) is not None:
        terms.append(coldness)
    for term in terms:
        penalties = penalties * (int(term.max()) + 1) + term
    return penalties
