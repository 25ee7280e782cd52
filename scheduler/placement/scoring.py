"""Orders nodes for a lone pod: health, soft rules and links, then least fragmentation, then the tightest domains."""

from collections import Counter, deque

import numpy as np

from scheduler.model.pod import Shape
from scheduler.model.resources import CPU, MEMORY, device_of
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Floats, Ints
from scheduler.placement.kernels.score import fragmentation_rise, rank_scores, usable_gpus
from scheduler.placement.penalties import dislike_of, node_penalties
from scheduler.placement.view import View

_REMEMBERED = 4096
_SHAPES = 96
_USES_BETWEEN_WEIGHINGS = 32
_PRECISION = 100
"""Rises closer than a hundredth of a GPU are ties, for packing to decide."""


class ShapeMix:
    """The shapes of the GPU pods seen lately.

    A shape weighs by how often it came, over the GPUs that are still of use to it. So room for a common shape counts,
    and so does the last room for a rare one, such as a scarce model or a whole node.
    """

    def __init__(self) -> None:
        self._recent: deque[Shape] = deque()
        self._counts: Counter[Shape] = Counter()
        self._uses_left = 0
        self._arrays: tuple[Fleet, tuple[Ints, Ints, Floats, Flags]] | None = None

    def observe(self, shape: Shape) -> None:
        if not shape.gpus:
            return
        if shape not in self._counts and len(self._counts) < _SHAPES:
            self._uses_left = 0
        self._recent.append(shape)
        self._counts[shape] += 1
        if len(self._recent) > _REMEMBERED:
            oldest = self._recent.popleft()
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]

    def arrays(self, fleet: Fleet, state: Ints) -> tuple[Ints, Ints, Floats, Flags]:
        """Each node's kind; each shape's size and weight; and which kinds accept which shapes."""
        self._uses_left -= 1
        if self._arrays is None or self._arrays[0] is not fleet or self._uses_left < 0:
            common = self._counts.most_common(_SHAPES)
            by_node = np.zeros((len(common), len(fleet)), np.bool_)
            identity = np.zeros(len(fleet), np.int64)
            for index, (shape, _) in enumerate(common):
                by_node[index] = fleet.eligible(shape)
                identity = identity * 1_000_003 + by_node[index]
            _, example, kind = np.unique(identity, return_index=True, return_inverse=True)
            accepts = np.ascontiguousarray(by_node[:, example].T)
            sizes = np.array([shape.size for shape, _ in common], np.int64).reshape(-1, 3)
            # The floor keeps a shape with next to no room left from outweighing all the others.
            supply = usable_gpus(state, kind, sizes, accepts) + 1 + len(fleet) / 20
            weights = np.array([count for _, count in common], np.float64) / supply
            self._arrays = fleet, (kind, sizes, weights / (weights.sum() or 1), accepts)
            self._uses_left = _USES_BETWEEN_WEIGHINGS
        return self._arrays[1]


def score_nodes(view: View, shape: Shape, rows: Ints, mix: ShapeMix) -> Ints:
    """0 to 10 for each of these rows, all of which the pod fits."""
    fabric = view.fleet.fabric
    gpus = view.whole_gpus(view.free)
    state = np.stack([gpus, view.free_of(CPU), view.free_of(MEMORY)])
    kind, sizes, weights, accepts = mix.arrays(view.fleet, state)
    rise = fragmentation_rise(state.take(rows, 1), kind[rows], np.array(shape.size, np.int64), sizes, weights, accepts)

    terms = np.empty((len(rows), len(fabric.levels) + 3), np.int64)
    terms[:, 0] = node_penalties(view, shape, False, dislike_of(view, shape, rows))[rows]
    terms[:, 1] = np.rint(rise * _PRECISION)
    device = device_of(shape.requests)
    # Packing the device asked for also packs slices, so that whole devices stay free.
    packed = np.maximum(view.free_of(device[0]), 0) if device else gpus
    for term, level in enumerate(reversed(fabric.levels), 2):
        domain_of = fabric.domain_of[level]
        terms[:, term] = packed[rows] if term == 2 else np.bincount(domain_of, packed)[domain_of[rows]]
    terms[:, -1] = state[1][rows]
    return rank_scores(terms)
