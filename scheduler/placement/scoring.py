"""Orders nodes for a lone pod: health and links, then least fragmentation, then the tightest domains."""

from collections import Counter, deque

import numpy as np

from scheduler.model.pod import Shape
from scheduler.model.resources import CPU, MEMORY, device_of, size_of
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Floats, Ints
from scheduler.placement.kernels.score import fragmentation_rise, rank_scores
from scheduler.placement.penalties import node_penalties
from scheduler.placement.view import View

_REMEMBERED = 4096
_SHAPES = 96
_PRECISION = 1000
"""Rises closer than a thousandth of a GPU are ties, for packing to decide."""


class ShapeMix:
    """The shapes of the pods seen lately."""

    def __init__(self) -> None:
        self._recent: deque[Shape] = deque()
        self._counts: Counter[Shape] = Counter()
        self._unread = 0
        self._arrays: tuple[Fleet, tuple[Ints, Ints, Floats, Flags]] | None = None

    def observe(self, shape: Shape) -> None:
        if not shape.gpus:
            return
        self._recent.append(shape)
        self._counts[shape] += 1
        if len(self._recent) > _REMEMBERED:
            oldest = self._recent.popleft()
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]
        self._unread += 1
        if self._unread * 32 > len(self._recent):
            self._arrays = None

    def arrays(self, fleet: Fleet) -> tuple[Ints, Ints, Floats, Flags]:
        """Each node's kind; each shape's size and share; and which kinds accept which shapes."""
        if self._arrays is None or self._arrays[0] is not fleet:
            common = self._counts.most_common(_SHAPES)
            accepts = np.zeros((len(common), len(fleet)), np.bool_)
            identity = np.zeros(len(fleet), np.int64)
            for index, (shape, _) in enumerate(common):
                accepts[index] = fleet.eligible(shape)
                identity = identity * 1_000_003 + accepts[index]
            _, example, kind = np.unique(identity, return_index=True, return_inverse=True)
            sizes = np.array([size_of(shape.requests) for shape, _ in common], np.int64).reshape(-1, 3)
            shares = np.array([count for _, count in common], np.float64) / max(len(self._recent), 1)
            self._arrays = fleet, (kind, sizes, shares, np.ascontiguousarray(accepts[:, example].T))
            self._unread = 0
        return self._arrays[1]


def score_nodes(view: View, shape: Shape, rows: Ints, mix: ShapeMix) -> Ints:
    """0 to 10 for each of these rows, all of which the pod fits."""
    fabric = view.fleet.fabric
    gpus = view.whole_gpus(view.free)
    kind, sizes, shares, accepts = mix.arrays(view.fleet)
    state = np.stack([gpus[rows], view.free_of(CPU)[rows], view.free_of(MEMORY)[rows]])
    rise = fragmentation_rise(state, kind[rows], np.array(size_of(shape.requests), np.int64), sizes, shares, accepts)

    terms = np.empty((len(rows), len(fabric.levels) + 3), np.int64)
    terms[:, 0] = node_penalties(view, shape, networked=False)[rows]
    terms[:, 1] = np.rint(rise * _PRECISION)
    device = device_of(shape.requests)
    # Packing the device asked for also packs slices, so that whole devices stay free.
    packed = np.maximum(view.free_of(device[0]), 0) if device else gpus
    for term, level in enumerate(reversed(fabric.levels), 2):
        domain_of = fabric.domain_of[level]
        terms[:, term] = packed[rows] if term == 2 else np.bincount(domain_of, packed)[domain_of[rows]]
    terms[:, -1] = state[1]
    return rank_scores(terms)
