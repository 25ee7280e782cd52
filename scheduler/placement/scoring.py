"""Orders nodes for a lone pod: health, soft rules and links, siblings, fragmentation, warmth, the tightest domains."""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np

from scheduler.model.cards import WHOLE, Share, shares_in
from scheduler.model.pod import Shape
from scheduler.model.resources import CPU, MEMORY, NVIDIA_GPU, device_of
from scheduler.model.serving import NO_HINTS, Hints
from scheduler.placement.cards import as_asks
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Floats, Ints
from scheduler.placement.kernels.score import (
    Mix,
    card_options,
    fragmentation_rise,
    free_on_cards,
    rank_scores,
    usable_gpus,
)
from scheduler.placement.penalties import dislike_of, node_penalties
from scheduler.placement.spreading import count_of, crowding, spreads_by_default
from scheduler.placement.view import View

_REMEMBERED = 4096
_SHAPES = 96
_USES_BETWEEN_WEIGHINGS = 32
_PRECISION = 100
"""Rises closer than a hundredth of a GPU are ties, for packing to decide."""
_PACKING = 0.15
"""See `Mix`. It was chosen on two seeds that the benchmark does not use, and is 0 without cards to share."""


class _Free(NamedTuple):
    """As the kernels take it."""

    state: Ints
    left: Ints
    size: Ints
    amount: Ints
    """[nodes] Free GPUs, in thousandths where cards are shared."""

    @staticmethod
    def of(view: View) -> "_Free":
        table, others = view.fleet.card_table, (view.booked(CPU), view.booked(MEMORY))
        if table is None:
            gpus, none = view.whole_gpus(view.free), np.zeros((len(view.fleet), 0, 3), np.int64)
            return _Free(np.stack([gpus, *others]), none, none, gpus)
        left, plain = table.room(view.columns).left(view.free), view.booked_gpus(view.free)
        gpus, amount = np.where(table.has, free_on_cards(left, table.size), (plain, 1000 * plain))
        return _Free(np.stack([gpus, *others]), left, table.size, amount)


def _share_of(shape: Shape) -> Share | None:
    """A pod with several is scored by the first."""
    return next((share for share, _ in shares_in(shape.requests)), None)


class ShapeMix:
    """The shapes of the GPU pods seen lately.

    A shape weighs by how often it came, over the GPUs that are still of use to it. So room for a common shape counts,
    and so does the last room for a rare one, such as a scarce model or a whole node.
    """

    def __init__(self) -> None:
        self._recent: deque[Shape] = deque()
        self._counts: Counter[Shape] = Counter()
        self._uses_left = 0
        self._weighed: tuple[Fleet, Mix, Floats] | None = None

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

    @property
    def largest(self) -> int:
        """The most GPUs that any of them asks for."""
        return max((shape.gpus for shape in self._counts), default=0)

    def weighed(self, fleet: Fleet, free: _Free) -> tuple[Mix, Floats]:
        self._uses_left -= 1
        if self._weighed is None or self._weighed[0] is not fleet or self._uses_left < 0:
            common, table = self._counts.most_common(_SHAPES), fleet.card_table
            by_node = np.zeros((len(common), len(fleet)), np.bool_)
            identity = table.kind if table else np.zeros(len(fleet), np.int64)
            for index, (shape, _) in enumerate(common):
                by_node[index] = fleet.eligible(shape)
                identity = identity * 1_000_003 + by_node[index]
            if table:  # Or, until a job for a whole node had come, shares would think nothing of breaking one.
                common.append((Shape(((NVIDIA_GPU, table.size.shape[1]),)), 1))
                by_node = np.vstack([by_node, table.has])
            _, example, kind = np.unique(identity, return_index=True, return_inverse=True)
            asks, shares = dict[Share, int](), [_share_of(shape) for shape, _ in common]
            ask_of = [asks.setdefault(share._replace(wishes=()), len(asks)) if share else -1 for share in shares]
            mix = Mix(
                kind,
                np.ascontiguousarray(by_node[:, example].T),
                np.array([shape.size for shape, _ in common], np.int64).reshape(-1, 3),
                np.array(ask_of, np.int64),
                as_asks(asks),
                _PACKING if table else 0.0,
            )
            # The floor keeps a shape with next to no room left from outweighing all the others.
            supply = usable_gpus(free.state, free.left, free.size, mix) + 1 + len(fleet) / 20
            weights = np.array([count for _, count in common], np.float64) / supply
            self._weighed, self._uses_left = (fleet, mix, weights / (weights.sum() or 1)), _USES_BETWEEN_WEIGHINGS
        return self._weighed[1:]

    def latest(self, view: View) -> tuple[Mix, Floats]:
        """Without the cost of weighing them again, unless the nodes have changed."""
        current = self._weighed and self._weighed[0] is view.fleet and self._uses_left > 0
        return self._weighed[1:] if self._weighed and current else self.weighed(view.fleet, _Free.of(view))


def rise_by_cards(view: View, row: int, left: Ints, masks: Ints, shape: Shape, share: Share, mix: ShapeMix) -> Ints:
    """For each set of cards on one node, of which `left` [cards, 3] is left."""
    assert view.fleet.card_table
    (arrays, weights), size = mix.latest(view), view.fleet.card_table.size[row : row + 1]
    idle = free_on_cards(left[None], size)[0, 0]
    state = np.array([[idle], [view.booked(CPU)[row]], [view.booked(MEMORY)[row]]], np.int64)
    asked, own = np.array(shape.size, np.int64), arrays._replace(kind=arrays.kind[row : row + 1])
    rise = fragmentation_rise(
        np.zeros_like(masks), masks, state, left[None], size, asked, as_asks([share]), own, weights
    )
    return np.rint(rise * _PRECISION).astype(np.int64)


def _rise(view: View, shape: Shape, rows: Ints, free: _Free, mix: ShapeMix) -> Floats:
    """On the best of each node's cards."""
    table, share, weighed = view.fleet.card_table, _share_of(shape), mix.weighed(view.fleet, free)
    arrays = *free[:3], np.array(shape.size, np.int64), as_asks([share or WHOLE])
    if not (table and share and len(rows)):
        return fragmentation_rise(rows, np.zeros_like(rows), *arrays, *weighed)
    at, masks = card_options(rows, free.left, free.size, table.numa, table.allowed(share), arrays[-1])
    rises = fragmentation_rise(rows[at], masks, *arrays, *weighed)
    return np.minimum.reduceat(rises, np.flatnonzero(np.diff(at, prepend=-1)))


def score_nodes(view: View, shape: Shape, rows: Ints, mix: ShapeMix, hints: Hints = NO_HINTS) -> Ints:
    """0 to 10 for each of these rows, all of which the pod fits."""
    fabric, free = view.fleet.fabric, _Free.of(view)
    terms = [node_penalties(view, shape, False, dislike_of(view, shape, rows))[rows]]
    if hints.siblings and spreads_by_default(shape) and (siblings := count_of(view, hints.siblings)).any():
        terms += [term[rows] for term in crowding(view, shape, siblings, mix.largest)]
    terms.append(np.rint(_rise(view, shape, rows, free, mix) * _PRECISION))
    if (coldness := view.warmth.coldness(hints, len(view.fleet))) is not None:
        terms.append(coldness[rows])
    device = device_of(shape.requests)
    # Packing the device asked for also packs slices, so that whole devices stay free.
    packed = np.maximum(view.booked(device[0]), 0) if device and not view.card_room(shape.requests) else free.amount
    terms.append(packed[rows])
    for domain_of in (fabric.domain_of[level] for level in fabric.levels[-2::-1]):
        terms.append(np.bincount(domain_of, packed)[domain_of[rows]])
    terms.append(free.state[1][rows])
    return rank_scores(np.stack(terms, axis=1, dtype=np.int64, casting="unsafe"))
