"""The exact planner: the cheapest set of nodes with room for a gang, by dynamic programming over the domain tree.

Every term of the objective is a sum over the domains touched, so this is a knapsack in which a node can be taken only
if its domains are paid for. One walk of the tree keeps a *table*: for each number of pods, the least cost of room for
that many on the nodes seen so far. Each vertex costs one pass over the table, however many slots it has.
"""

import numpy as np
from numpy.typing import NDArray

from scheduler.placement.jit import Flags, Ints, kernel

Bits = NDArray[np.uint8]
NO_ROOM = 1 << 62
"""Above every real cost, and adding one to it does not overflow."""


@kernel
def price_vertices(
    parent: Ints, level: Ints, row: Ints, slots: Ints, penalty: Ints, pinned: Flags, span_term: Ints
) -> tuple[Ints, Ints]:
    """Free slots [vertices] and the cost of touching each vertex [vertices, words].

    parent, level, row [vertices], in post-order; slots, penalty, pinned [nodes]; span_term [levels] is the place of
    each level's span in the objective, or -1 to leave it out. After the spans come the penalty and the free slots,
    narrowest level first. A vertex above a pinned node is already paid for.

    Terms are packed into as few words as hold their largest sums, so words add and compare like the whole vector.
    """
    vertices, levels = len(parent), len(span_term)
    room = np.zeros(vertices, np.int64)
    paid = np.zeros(vertices, np.bool_)
    largest = np.zeros(2 * levels + 1, np.int64)
    for v in range(vertices - 1):
        if row[v] >= 0:
            room[v], paid[v] = slots[row[v]], pinned[row[v]]
        room[parent[v]] += room[v]
        paid[parent[v]] |= paid[v]
        if room[v] > 0:
            if span_term[level[v]] >= 0:
                largest[span_term[level[v]]] += 1
            largest[levels] += penalty[row[v]] if row[v] >= 0 else 0
            largest[2 * levels - level[v]] += room[v]

    word = np.zeros(len(largest), np.int64)
    shift = np.zeros(len(largest), np.int64)
    words, spare = 1, 62
    for term in range(len(largest)):
        bits = 0
        while largest[term] >> bits:
            bits += 1
        if bits > spare:
            words, spare = words + 1, 62
        spare -= bits
        word[term], shift[term] = words - 1, spare

    cost = np.zeros((vertices, words), np.int64)
    for v in range(vertices - 1):
        if room[v] > 0 and not paid[v]:
            span, slack = span_term[level[v]], 2 * levels - level[v]
            if span >= 0:
                cost[v, word[span]] += 1 << shift[span]
            if row[v] >= 0:
                cost[v, word[levels]] += penalty[row[v]] << shift[levels]
            cost[v, word[slack]] += room[v] << shift[slack]
    return room, cost


@kernel
def limit_vertices(parent: Ints, depth: Ints, row: Ints, room: Ints, step: Ints, pods: int) -> tuple[Ints, Flags, Ints]:
    """Three arrays [vertices]: the most pods that each can offer; which domains are *capped*, their room being less
    than their children offer; and a bit at the depth of each capped domain above it.
    """
    offers, unit = np.where(row >= 0, room, 0), step.copy()
    capped = np.zeros(len(parent), np.bool_)
    for v in range(len(parent)):
        capped[v] = room[v] < min(offers[v], pods)
        offers[v] = min(offers[v], room[v])
        if unit[v] > 1:
            offers[v] -= offers[v] % unit[v]
        if parent[v] >= 0:
            offers[parent[v]] += offers[v]
            unit[parent[v]] = max(unit[parent[v]], unit[v])
    capped_above = np.zeros(len(parent), np.int64)
    for v in range(len(parent) - 2, -1, -1):
        if offers[parent[v]] == 0:
            offers[v] = 0
        capped_above[v] = capped_above[parent[v]] | capped[parent[v]] << depth[parent[v]]
    return offers, capped, capped_above


@kernel
def start_table(tables: Ints, at: int, empty: bool) -> None:
    """tables[at] becomes that of no nodes, or a copy of the one above."""
    _, words, size = tables.shape
    for w in range(words):
        if empty:
            for n in range(size):
                tables[at, w, n] = NO_ROOM if n > 0 and w == 0 else 0
        else:
            for n in range(size):
                tables[at, w, n] = tables[at - 1, w, n]


@kernel
def make_offer(tables: Ints, at: int, gain: int, price: Ints, offer: Ints) -> None:
    """offer[n] = tables[at][n - gain] + price. Room for no pods, or fewer, is free."""
    words, size = offer.shape
    for w in range(words):
        added = price[w]
        for n in range(gain):
            offer[w, n] = added
        for n in range(size - gain):  # An unsigned index needs no check for counting from the end.
            offer[w, np.uint64(n + gain)] = tables[at, w, n] + added


@kernel
def keep_cheaper(tables: Ints, at: int, offer: Ints, cheaper: Bits) -> None:
    """tables[at] = min(tables[at], offer), and cheaper [pods + 1] says where the offer won.

    The loops go one word at a time and do not branch, so that the compiler turns them into vector instructions.
    """
    words, size = offer.shape
    for n in range(size):
        cheaper[n] = 0
    for w in range(words - 1, -1, -1):
        for n in range(size):
            cheaper[n] = offer[w, n] - cheaper[n] < tables[at, w, n]  # The later words break a tie.
    for w in range(words):
        for n in range(size):
            new, old = offer[w, n], tables[at, w, n]
            tables[at, w, n] = new if cheaper[n] else old


@kernel
def merge_capped(tables: Ints, at: int, cap: int, step: int, price: Ints, offer: Ints, cheaper: Bits) -> Ints:
    """tables[at][n] = min over k <= cap of tables[at][n - k] + tables[at + 1][k] + price. Returns the k for each n."""
    inner, before = tables[at + 1], tables[at : at + 1].copy()
    shares = np.zeros(len(cheaper), np.int64)
    for share in range(step, cap + 1, step):
        if share < cap and (inner[:, share] == inner[:, share + step]).all():
            continue  # A larger share comes at the same price.
        make_offer(before, 0, share, inner[:, share] + price, offer)
        keep_cheaper(tables, at, offer, cheaper)
        for n in range(len(shares)):
            shares[n] = share if cheaper[n] else shares[n]
    return shares


@kernel
def read_choices(
    usable: Ints,
    span: tuple[int, int],
    depth: Ints,
    row: Ints,
    offers: Ints,
    step: Ints,
    capped: Flags,
    taken: Bits,
    shares: NDArray[np.int32],
    pods: int,
) -> Flags:
    """Marks the nodes behind table[pods], going backwards over the span of `usable` that made the table."""
    chosen, in_order = np.zeros(len(depth), np.bool_), np.flatnonzero(capped)
    wanted, nowhere = pods, depth.max() + 1
    skip_below, outside = nowhere, np.full(nowhere, -1)  # By depth: what is wanted again after a capped domain.
    for index in range(span[1], span[0] - 1, -1):
        v = usable[index]
        if depth[v] > skip_below:
            continue
        skip_below = nowhere
        for left in range(nowhere - 1, depth[v] - 1, -1):
            if outside[left] >= 0:
                wanted, outside[left] = outside[left], -1
        if not (taken[index // 8, wanted] >> (index % 8)) & 1:
            skip_below = depth[v]
        elif capped[v]:
            share = shares[np.searchsorted(in_order, v), wanted]
            wanted, outside[depth[v]] = share, max(wanted - share, 0)
        elif row[v] >= 0:
            chosen[v], wanted = True, max(wanted - offers[v], 0)
        else:
            wanted += -wanted % step[v]
    return chosen


@kernel
def cheapest_cover(
    parent: Ints, depth: Ints, level: Ints, row: Ints, room: Ints, cost: Ints, pods: int, steps: Ints, within: int
) -> Flags:
    """Marks [vertices] the nodes of the cheapest set that holds `pods` inside one vertex of level `within`.

    A vertex offers at most its room. steps [levels + 1]: a vertex of that level offers only multiples of it, which is
    how segments stay whole. Each step divides the next larger, and the largest divides `pods`. Nothing is marked
    if there is no such set.

    A vertex improves the table at its own depth, in tables [depths, words, pods + 1]. A domain's children work one
    deeper on a copy, as if the domain were paid for; those of a capped domain work on an empty table.

        node:           table[n] = min(table[n], table[n - slots] + cost)
        domain:         table[n] = min(table[n], deeper[n rounded up to its step] + cost)
        capped domain:  table[n] = min(table[n], table[n - k] + deeper[k] + cost) for k up to the cap
    """
    words, size, step = cost.shape[1], pods + 1, steps[level]
    offers, capped, capped_above = limit_vertices(parent, depth, row, room, step, pods)
    usable = np.flatnonzero(offers)
    tables = np.zeros((depth.max() + 2, words, size), np.int64)
    offer, cheaper, price = np.zeros((words, size), np.int64), np.zeros(size, np.uint8), np.zeros(words, np.int64)
    taken = np.zeros((len(usable) // 8 + 1, size), np.uint8)  # A bit for each usable vertex that improved table[n].
    in_order = np.flatnonzero(capped)
    shares = np.zeros((len(in_order), size), np.int32)  # The k of each capped domain, for each n.
    least, winner = np.full(words, NO_ROOM), (0, -1)
    for last, top in enumerate(usable):
        if level[top] != within or offers[top] < pods or capped_above[top]:
            continue
        first, deepest = last, depth[top]
        while first and depth[usable[first - 1]] > depth[top]:
            first -= 1
        start_table(tables, deepest, True)
        for index in range(first, last + 1):
            v = usable[index]
            for above in range(deepest, depth[v]):
                start_table(tables, above + 1, (capped_above[v] >> above) & 1 == 1)
            deepest = depth[v]
            for w in range(words):
                price[w] = cost[v, w]
            if capped[v]:
                share = merge_capped(tables, deepest, offers[v], step[v], price, offer, cheaper)
                shares[np.searchsorted(in_order, v)], cheaper[:] = share, share > 0
            elif row[v] >= 0:
                make_offer(tables, deepest, min(offers[v], pods), price, offer)
                keep_cheaper(tables, deepest, offer, cheaper)
            else:
                make_offer(tables, deepest + 1, 0, price, offer)
                for whole in range(step[v], size if step[v] > 1 else 0, step[v]):
                    for w in range(words):
                        offer[w, whole - step[v] + 1 : whole] = offer[w, whole]
                keep_cheaper(tables, deepest, offer, cheaper)
            byte, bit = divmod(index, 8)
            for n in range(size):
                taken[byte, n] |= cheaper[n] << bit

        for w in range(words):
            price[w], above = tables[deepest, w, pods], parent[top]
            while above >= 0:
                price[w], above = price[w] + cost[above, w], parent[above]
        w = 0
        while w < words - 1 and price[w] == least[w]:
            w += 1
        if price[w] < least[w]:
            least, winner = price.copy(), (first, last)

    return read_choices(usable, winner, depth, row, offers, step, capped, taken, shares, pods)
