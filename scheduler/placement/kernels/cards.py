"""How many pods fit on nodes whose GPUs are shared card by card.

A node's `size` and what is `left` of it are [cards, 3]: memory, cores and users. An ask is a row of
[cards, MiB, percent, cores, same NUMA node]. Asks that are held but have no cards yet are packed in row order.
"""

from typing import NamedTuple

import numpy as np

from scheduler.placement.jit import Ints, inner_kernel, kernel

CARDS, MEBIBYTES, PERCENT, CORES, SAME_NUMA = range(5)
_TOO_MANY = 1 << 20


class CardArrays(NamedTuple):
    """How the cards are read from a matrix `free` [resources, nodes]. A row of -1 is not there."""

    size: Ints
    """[nodes, cards, 3]"""
    numa: Ints
    """[nodes, cards]"""
    asks: Ints
    allowed: Ints
    """[nodes, asks] The cards that each may have, as bits."""
    rows: Ints
    """[cards, 3]"""
    held_rows: Ints
    """[asks]"""
    whole: Ints
    """[nodes, 2] The row that counts whole cards, and how many the node offers."""
    whole_ask: int
    unknown_row: int


@inner_kernel
def amounts_asked(size: Ints, card: int, asks: Ints, ask: int) -> tuple[int, int]:
    """Memory and cores. A whole card is all that it has, however its cores are counted."""
    if asks[ask, MEBIBYTES]:
        return asks[ask, MEBIBYTES], asks[ask, CORES]
    if asks[ask, PERCENT] == asks[ask, CORES] == 100:
        return size[card, 0], size[card, 1]
    return size[card, 0] * asks[ask, PERCENT] // 100, asks[ask, CORES]


@inner_kernel
def room_on_card(left: Ints, size: Ints, card: int, asks: Ints, ask: int) -> int:
    """By HAMi's rules: all the cores need an unused card, and no cores need one that has some left."""
    memory, cores = amounts_asked(size, card, asks, ask)
    count = left[card, 2]
    if left[card, 0] < memory or left[card, 1] < max(cores, 1) or count <= 0:
        return 0
    if cores == size[card, 1]:
        return int(count == size[card, 2])
    if memory:
        count = min(count, int(left[card, 0] / memory))
    return int(min(count, int(left[card, 1] / cores)) if cores else count)


@inner_kernel
def take_cards(left: Ints, size: Ints, cards: int, asks: Ints, ask: int) -> None:
    """`cards` is a bit mask."""
    for card in range(len(left)):
        if cards >> card & 1:
            memory, cores = amounts_asked(size, card, asks, ask)
            left[card, 0] -= memory
            left[card, 1] -= cores
            left[card, 2] -= 1


@inner_kernel
def pick_cards(left: Ints, size: Ints, numa: Ints, allowed: int, asks: Ints, ask: int) -> int:
    """A bit mask, or 0. One card is the fullest with room; several are the roomiest, which lets the most pods in."""
    wanted = asks[ask, CARDS]
    for home in range(len(left) if asks[ask, SAME_NUMA] else 1):
        chosen = 0
        for _ in range(min(wanted, len(left) + 1)):
            best, best_key = -1, 0
            for card in range(len(left)):
                if (allowed & ~chosen) >> card & 1 and (not asks[ask, SAME_NUMA] or numa[card] == numa[home]):
                    room = room_on_card(left, size, card, asks, ask)
                    key = left[card, 0] if wanted == 1 else -room
                    if room and (best < 0 or key < best_key):
                        best, best_key = card, key
            if best < 0:
                chosen = 0
                break
            chosen |= 1 << best
        if chosen:
            return chosen
    return 0


@inner_kernel
def pack(left: Ints, size: Ints, numa: Ints, allowed: Ints, asks: Ints, counts: Ints) -> bool:
    """Takes counts[ask] of each from `left`. False if they do not all fit. allowed [asks] are bit masks."""
    for ask in range(len(asks)):
        for _ in range(counts[ask]):
            cards = pick_cards(left, size, numa, allowed[ask], asks, ask)
            if not cards:
                return False
            take_cards(left, size, cards, asks, ask)
    return True


@inner_kernel
def read_node(left: Ints, held: Ints, free: Ints, node: int, cards: CardArrays) -> int:
    """Fills in what is left, and how many of each ask are held [asks]. Returns the last that is, or -1."""
    for card in range(len(left)):
        for measure in range(3):
            left[card, measure] = free[cards.rows[card, measure], node]
    last = -1
    for ask in range(len(held)):
        count = -free[cards.held_rows[ask], node] if cards.held_rows[ask] >= 0 else 0
        if ask == cards.whole_ask:
            count += cards.whole[node, 1] - free[cards.whole[node, 0], node] if cards.whole[node, 0] >= 0 else 0
            count += _TOO_MANY * (cards.unknown_row >= 0 and free[cards.unknown_row, node] < 0)
        held[ask] = max(count, 0)
        last = ask if count > 0 else last
    return last


@inner_kernel
def settle(left: Ints, held: Ints, free: Ints, cards: CardArrays) -> None:
    """Fills in what is left [nodes, cards, 3] once the held asks are packed. It is nothing where they do not fit."""
    for node in range(len(left)):
        if cards.size[node, 0, 0]:
            own, usable = left[node], cards.allowed[node, cards.whole_ask]
            if read_node(own, held, free, node, cards) >= 0:
                usable *= pack(own, cards.size[node], cards.numa[node], cards.allowed[node], cards.asks, held)
            for card in range(len(own)):
                if not usable >> card & 1:
                    own[card, 0] = own[card, 1] = own[card, 2] = 0


@inner_kernel
def slots_on_cards(most: int, free: Ints, node: int, cards: CardArrays, wanted: Ints, left: Ints, held: Ints) -> int:
    """How many pods, up to `most`, can be packed beside the held asks. One has wanted [asks] of each.

    Where its one ask is for a single card and is packed last, the cards' room adds up. Otherwise the count is searched
    for, packing all afresh each time, so that whatever is let in is found to fit again later.
    `left` and `held` are scratch space.
    """
    size, asks, mine, kinds = cards.size[node], cards.asks, 0, 0
    for ask in range(len(wanted)):
        if wanted[ask]:
            mine, kinds = ask, kinds + 1
    last = read_node(left, held, free, node, cards)
    if kinds == 1 and asks[mine, CARDS] == 1 and last <= mine:
        if last >= 0 and not pack(left, size, cards.numa[node], cards.allowed[node], asks, held):
            return 0
        room = 0
        for card in range(len(left)):
            if cards.allowed[node, mine] >> card & 1:
                room += room_on_card(left, size, card, asks, mine)
        return int(min(most, room if wanted[mine] == 1 else room // wanted[mine]))
    fitting = 0
    while fitting < most:
        trying = min(2 * fitting + 1, (fitting + most + 1) // 2)
        read_node(left, held, free, node, cards)
        for ask in range(len(asks)):
            held[ask] += trying * wanted[ask]
        if pack(left, size, cards.numa[node], cards.allowed[node], asks, held):
            fitting = trying
        else:
            most = trying - 1
    return fitting


@inner_kernel
def limit_slots(slots: Ints, free: Ints, cards: CardArrays, wanted: Ints, left: Ints, held: Ints) -> None:
    """Lowers slots [nodes] to `slots_on_cards`, on the nodes that have cards."""
    for node in range(len(slots)):
        if slots[node] > 0 and cards.size[node, 0, 0]:
            slots[node] = slots_on_cards(slots[node], free, node, cards, wanted, left, held)


@kernel
def cards_with_room(left: Ints, size: Ints, allowed: Ints, asks: Ints) -> Ints:
    """For the one ask, [2, nodes]: as bits, and their number. left and size [nodes, cards, 3]; allowed [nodes]."""
    found = np.zeros((2, len(left)), np.int64)
    for node in range(len(left)):
        own, own_size = left[node], size[node]
        for card in range(len(own)):
            if allowed[node] >> card & 1 and room_on_card(own, own_size, card, asks, 0):
                found[0, node] |= 1 << card
                found[1, node] += 1
    return found
