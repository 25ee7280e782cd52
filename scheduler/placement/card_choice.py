"""Chooses the very cards for the pods that are about to be bound to one node."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from scheduler.model.cards import WHOLE, Container, Share, Slice, Slices, concurrent, host_of, shares_in
from scheduler.model.pod import Pod
from scheduler.placement.cards import as_asks
from scheduler.placement.jit import Ints
from scheduler.placement.kernels.cards import pack, pick_cards, room_on_card, take_cards
from scheduler.placement.penalties import layout_grades
from scheduler.placement.scoring import ShapeMix, rise_by_cards
from scheduler.placement.view import View

_MOST_SETS = 256


def choose_cards(view: View, node: str, pods: Sequence[Pod], mix: ShapeMix, networked: bool) -> list[Slices] | None:
    """For each pod. `view` does not count them yet. What is held in it must still fit, or there is no choice."""
    return _Choice(view, view.fleet.rows[node], pods, mix, networked).make()


def _asks(pod: Pod) -> dict[int, Share]:
    """By container. Plain whole GPUs are one set, under -1, that the containers then divide."""
    if not shares_in(pod.shape.requests):
        return {-1: Share(pod.shape.gpus)}
    return concurrent(pod.containers)


class _Choice:
    def __init__(self, view: View, row: int, pods: Sequence[Pod], mix: ShapeMix, networked: bool) -> None:
        self._view, self._row, self._pods, self._mix, self._networked = view, row, pods, mix, networked
        self._node, table = view.fleet.node(row), view.fleet.card_table
        assert table is not None
        self._size, self._numa = table.size[row], table.numa[row]
        self._room = room = table.room(view.columns, tuple(entry for pod in pods for entry in pod.shape.requests))
        self._allowed = room.arrays.allowed[row]
        self._left, self._to_come = room.of_node(view.free, row)
        self._to_come += sum(room.wanted(pod.shape.requests) for pod in pods)

    def make(self) -> list[Slices] | None:
        if not self._leaves_room(self._left.copy()):
            return None
        asks = [
            (self._room.shares.index(WHOLE if index < 0 else share), -share.cards, at, index, share)
            for at, pod in enumerate(self._pods)
            for index, share in _asks(pod).items()
        ]
        chosen: list[dict[int, list[int]]] = [{} for _ in self._pods]
        for kind, _, at, index, share in sorted(asks):
            self._to_come[kind] -= share.cards if index < 0 else 1
            if not (cards := self._take(self._pods[at], share, int(self._allowed[kind]))):
                return None
            chosen[at][index] = [place for place in range(len(self._size)) if cards >> place & 1]
        return [self._slices(pod.containers, own) for pod, own in zip(self._pods, chosen, strict=True)]

    def _leaves_room(self, left: Ints) -> bool:
        return pack(left, self._size, self._numa, self._allowed, self._room.arrays.asks, self._to_come)

    def _take(self, pod: Pod, share: Share, allowed: int) -> int:
        """The best set, as bits, that leaves room for all that is still to come."""
        asks = as_asks([share])
        sure = pick_cards(self._left, self._size, self._numa, allowed, asks, 0)
        for cards in [*self._in_order(pod, share, allowed, asks)[:_MOST_SETS], sure] if sure else ():
            take_cards(left := self._left.copy(), self._size, cards, asks, 0)
            if self._leaves_room(left.copy()):
                self._left = left
                return cards
        return 0

    def _in_order(self, pod: Pod, share: Share, allowed: int, asks: Ints) -> list[int]:
        """By links, then by the sets of whole cards that it leaves. Part of one card goes to a used one first."""
        left, size, count = self._left, self._size, len(self._node.cards)
        open_cards = [at for at in range(count) if allowed >> at & 1 and room_on_card(left, size, at, asks, 0)]
        sets = np.array(list(combinations(open_cards, share.cards)), np.int64)
        numa_nodes = 1 + np.count_nonzero(np.diff(np.sort(self._numa[sets])), axis=1)
        sets, links = (one[numa_nodes == 1] if share.same_numa else one for one in (sets, numa_nodes))
        masks, usable = (1 << sets).sum(axis=1), self._allowed[self._room.arrays.whole_ask]
        unused = (left[:, 2] == size[:, 2]) & (usable >> np.arange(len(size)) & 1 > 0)
        staying = int((1 << np.flatnonzero(unused)).sum()) & ~masks
        homes = [int((1 << np.flatnonzero(self._numa == home)).sum()) for home in set(self._numa.tolist())]
        later, on_one_numa = 0 * masks, np.max([np.bitwise_count(staying & home) for home in homes], axis=0)
        if (layout := self._node.layout) and layout.gpus == count:
            links = layout_grades(layout, share.cards, self._networked)[masks]
            later = sum((layout_grades(layout, gpus, True)[staying] for gpus in range(2, count + 1)), later)
        terms = [links, later, -on_one_numa.astype(np.int64), left[sets, 0].sum(axis=1)]
        if not share.is_whole and len(masks) > 1:
            rise = rise_by_cards(self._view, self._row, left, masks, pod.shape, share, self._mix)
            terms[share.cards > 1 : share.cards > 1] = unused[sets].sum(axis=1), rise
        ordered: list[int] = masks[np.lexsort(terms[::-1])].tolist()
        return ordered

    def _slices(self, containers: Sequence[Container], chosen: dict[int, list[int]]) -> Slices:
        cards, ids, found, dealt = self._node.cards, self._node.card_ids, list[tuple[Slice, ...]](), 0
        for index, (share, first, _) in enumerate(containers):
            if share is None:
                found.append(())
                continue
            if -1 in chosen:
                places, dealt = chosen[-1][dealt:], dealt + share.cards * (not first)
            else:
                places = chosen[index if index in chosen else host_of(containers, index)]
            own = places[: share.cards]
            found.append(tuple(Slice(ids[at], share.memory_of(cards[at].memory), share.cores) for at in own))
        return tuple(found)
