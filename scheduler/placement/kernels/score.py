"""The score of a node for one lone pod.

Each node's `state` [3, nodes] is its whole free GPUs, CPU and memory. Where cards are shared, `left` and `size` are
[nodes, cards, 3] and asks are rows, as in `cards`. Elsewhere they have no cards.
"""

from typing import NamedTuple

import numpy as np

from scheduler.placement.jit import Flags, Floats, Ints, inner_kernel, kernel
from scheduler.placement.kernels.cards import CARDS, amounts_asked, pick_cards, room_on_card, take_cards

TOP_SCORE = 10
_MEMO = 1024
_WITH_ROOM, _FREE, _PACKED, _EACH = range(4)


class Mix(NamedTuple):
    """The shapes that are expected to come."""

    kind: Ints
    """[nodes]"""
    accepts: Flags
    """[kinds, shapes]"""
    sizes: Ints
    """[shapes, 3], as `state`."""
    ask_of: Ints
    """[shapes] A row of `asks`, or -1 for whole GPUs."""
    asks: Ints
    packing: float
    """How far a node's use to a shape is what such pods could fill, and not all that one of them could choose."""


@inner_kernel
def add_offers(offers: Floats, left: Ints, size: Ints, card: int, asks: Ints, times: int) -> None:
    """offers [asks, 4]: the cards with room; in GPUs, what is free on them, what could be packed, and one ask."""
    if left[card, 2] > 0:
        memory_unit, core_unit = 1 / size[card, 0], 1 / size[card, 1]
        free = min(left[card, 0] * memory_unit, left[card, 1] * core_unit)
        for ask in range(len(asks) if free > 0 else 0):
            room = room_on_card(left, size, card, asks, ask)
            if room:
                memory, cores = amounts_asked(size, card, asks, ask)
                part = max(memory * memory_unit, cores * core_unit)
                offers[ask, _WITH_ROOM] += times
                offers[ask, _FREE] += times * free
                offers[ask, _PACKED] += times * room * part
                offers[ask, _EACH] = part * asks[ask, CARDS]


@inner_kernel
def read_offers(offers: Floats, left: Ints, size: Ints, asks: Ints) -> int:
    """Returns how many cards are partly used and have room left. Idle ones count as alike."""
    offers[:] = 0
    idle, example, used = 0, 0, 0
    for card in range(len(left)):
        if left[card, 2] == size[card, 2] > 0:
            idle, example = idle + 1, card
        elif min(left[card, 0], left[card, 1], left[card, 2]) > 0:
            add_offers(offers, left, size, card, asks, 1)
            used += 1
    if idle:
        add_offers(offers, left, size, example, asks, idle)
    return used


@inner_kernel
def set_uses(uses: Floats, gpus: int, cpu: int, memory: int, offers: Floats, kind: int, mix: Mix) -> None:
    """uses [shapes] become the GPUs on one node that are of use to each."""
    sizes, asks, ask_of, accepts, packing = mix.sizes, mix.asks, mix.ask_of, mix.accepts, mix.packing
    for shape in range(len(uses)):
        ask, free, packed, each = ask_of[shape], 0.0, 0.0, 0.0
        if accepts[kind, shape] and cpu >= sizes[shape, 1] and memory >= sizes[shape, 2]:
            if ask < 0 and gpus >= sizes[shape, 0]:
                free, each = gpus, sizes[shape, 0]
                packed = np.floor(gpus / each) * each if packing else 0
            elif ask >= 0 and offers[ask, _WITH_ROOM] >= asks[ask, CARDS]:
                free, packed, each = offers[ask, _FREE], offers[ask, _PACKED], offers[ask, _EACH]
        if packed:
            pods = min(cpu / max(sizes[shape, 1], 1), memory / max(sizes[shape, 2], 1))
            packed = min(packed, np.floor(pods) * each) if sizes[shape, 1] or sizes[shape, 2] else packed
        uses[shape] = free + packing * (packed - free)


@kernel
def usable_gpus(state: Ints, left: Ints, size: Ints, mix: Mix) -> Floats:
    """Per shape [shapes]: the GPUs on all the nodes that are of use to it."""
    usable, uses, offers = np.zeros(len(mix.sizes)), np.zeros(len(mix.sizes)), np.zeros((len(mix.asks), 4))
    for node in range(len(left)):
        used = read_offers(offers, left[node], size[node], mix.asks) if left.shape[1] else 0
        if used or state[0, node] > 0:
            set_uses(uses, state[0, node], state[1, node], state[2, node], offers, mix.kind[node], mix)
            for shape in range(len(uses)):
                usable[shape] += uses[shape]
    return usable


@kernel
def card_options(rows: Ints, left: Ints, size: Ints, numa: Ints, allowed: Ints, ask: Ints) -> Ints:
    """[2, options]: an index into `rows`, and cards as bits. An idle card is broken only where no other has room."""
    options, count = np.zeros((2, len(rows) * left.shape[1]), np.int64), 0
    for at, node in enumerate(rows):
        first, own, own_size = count, left[node], size[node]
        for card in range(len(own) if ask[0, CARDS] == 1 else 0):
            if own[card, 2] < own_size[card, 2] and allowed[node] >> card & 1:  # noqa: SIM102
                if room_on_card(own, own_size, card, ask, 0):
                    options[0, count], options[1, count], count = at, 1 << card, count + 1
        if count == first:
            options[0, count], options[1, count] = at, pick_cards(own, own_size, numa[node], allowed[node], ask, 0)
            count += 1
    return options[:, :count].copy()


@kernel
def fragmentation_rise(
    rows: Ints, masks: Ints, state: Ints, left: Ints, size: Ints, asked: Ints, ask: Ints, mix: Mix, weight: Floats
) -> Floats:
    """How many more GPUs the pod would leave useless to the mix, for each option: a node in `rows`, and its cards.

    asked [3] is as `state`. For whole GPUs the masks are 0; otherwise they take the one row of `ask`.
    weight [shapes] sums to 1. Nodes in the same state, with no card partly used, are worked out once.
    """
    rise, memo = np.zeros(len(rows)), np.full(_MEMO, -1, np.int64)
    before, after = np.zeros(len(weight)), np.zeros(len(weight))
    offers, changed, own = (
        np.zeros((len(mix.asks), 4)),
        np.zeros((len(mix.asks), 4)),
        np.zeros(size.shape[1:], np.int64),
    )
    for at, node in enumerate(rows):
        gpus, cpu, memory, kind, used = state[0, node], state[1, node], state[2, node], mix.kind[node], False
        for card in range(len(own)):
            used |= 0 < left[node, card, 2] < size[node, card, 2] and left[node, card, 0] > 0
        if not used:
            if gpus <= 0:
                continue
            bucket = (gpus * 31 + kind * 131 + cpu % 1021 + (memory >> 20) % 1019) % _MEMO
            seen = rows[memo[bucket]] if memo[bucket] >= 0 else node
            if seen != node and (state[0, seen], state[1, seen], state[2, seen], mix.kind[seen]) == (
                gpus,
                cpu,
                memory,
                kind,
            ):
                rise[at] = rise[memo[bucket]]
                continue
            memo[bucket] = at
        if not at or rows[at - 1] != node or not used:
            if len(own):
                read_offers(offers, left[node], size[node], mix.asks)
            set_uses(before, gpus, cpu, memory, offers, kind, mix)
        taken, whole = float(asked[0]), asked[0]
        if len(own):
            taken, whole = offers_after(
                changed, offers, own, left[node], size[node], masks[at], asked[0], ask, mix.asks
            )
        set_uses(after, gpus - whole, cpu - asked[1], memory - asked[2], changed, kind, mix)
        lost = -taken
        for shape in range(len(weight)):
            lost += weight[shape] * (before[shape] - after[shape])
        rise[at] = lost if len(weight) else 0
    return rise


@inner_kernel
def offers_after(
    changed: Floats, offers: Floats, own: Ints, left: Ints, size: Ints, mask: int, gpus: int, ask: Ints, asks: Ints
) -> tuple[float, int]:
    """Fills in `changed`, with `own` as scratch space. Returns what the pod takes in GPUs, and how many idle cards."""
    for row in range(len(asks)):
        for term in range(4):
            changed[row, term] = offers[row, term]
    if not mask:
        for card in range(len(left)):
            if left[card, 2] == size[card, 2] > 0:
                add_offers(changed, left, size, card, asks, -gpus)
                break
        return float(gpus), gpus
    taken, broken = 0.0, 0
    for card in range(len(left)):
        if mask >> card & 1:
            own[card, 0], own[card, 1], own[card, 2] = left[card, 0], left[card, 1], left[card, 2]
            take_cards(own, size, 1 << card, ask, 0)
            add_offers(changed, left, size, card, asks, -1)
            add_offers(changed, own, size, card, asks, 1)
            memory, cores = amounts_asked(size, card, ask, 0)
            taken += max(memory / size[card, 0], cores / size[card, 1])
            broken += left[card, 2] == size[card, 2]
    return taken, broken


@kernel
def free_on_cards(left: Ints, size: Ints) -> Ints:
    """[2, nodes]: the idle cards, and thousandths of cards that are free."""
    free = np.zeros((2, len(left)), np.int64)
    for node in range(len(left)):
        for card in range(left.shape[1]):
            if left[node, card, 2] > 0 and left[node, card, 0] > 0:
                free[0, node] += left[node, card, 2] == size[node, card, 2]
                free[1, node] += int(1000 * left[node, card, 0] / size[node, card, 0])
    return free


@kernel
def rank_scores(terms: Ints) -> Ints:
    """Scores [nodes] from terms [nodes, terms], compared in order, the lower the better.

    Only the first best node gets TOP_SCORE. The next distinct values get one less each, down to 0, so that the order
    survives the short scale.
    """
    nodes, width = terms.shape
    leaders = np.zeros(TOP_SCORE, np.int64)
    scores = np.zeros(nodes, np.int64)
    count = 0
    for scoring in range(2):
        for node in range(nodes):
            place, equal = count, False
            while place > 0 and not equal:
                leader, term = leaders[place - 1], 0
                while term < width and terms[node, term] == terms[leader, term]:
                    term += 1
                equal = term == width
                if not equal and terms[node, term] > terms[leader, term]:
                    break
                place -= 1
            if scoring:
                scores[node] = TOP_SCORE - 1 - place if equal else 0
            elif not equal and place < TOP_SCORE - 1:
                count = min(count + 1, TOP_SCORE - 1)
                for at in range(count - 1, place, -1):
                    leaders[at] = leaders[at - 1]
                leaders[place] = node
    if nodes:
        scores[leaders[0]] = TOP_SCORE
    return scores
