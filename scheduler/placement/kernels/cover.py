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
def keep_cheaper(tables: Ints, at: int, offer: Ints, cheaper: Bits) -> None:
    """tables[at] = min(tables[at], offer [words, pods + 1]), and cheaper [pods + 1] says where the offer won.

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
def fill_tables(
    vertices: Ints, depth: Ints, gain: Ints, step: Ints, cost: Ints, tables: Ints, offer: Ints, cheaper: Bits
) -> Bits:
    """Walks `vertices`, a subtree in post-order, and leaves its table in tables[depth of its root].

    tables [depths + 1, words, pods + 1]: a vertex improves the table at its own depth. A domain's children work on a
    copy one deeper, as if the domain were paid for.

        node:    table[n] = min(table[n], table[n - gain] + cost)
        domain:  table[n] = min(table[n], copy[n rounded up to its step] + cost)

    gain [vertices] is 0 for a domain; offer and cheaper are scratch. Returns a bit for each vertex and n, eight
    vertices to a row, that is set if the vertex improved table[n].
    """
    _, words, size = tables.shape
    taken = np.zeros((len(vertices) // 8 + 1, size), np.uint8)
    deepest = depth[vertices[-1]]
    for w in range(words):
        for n in range(size):
            tables[deepest, w, n] = NO_ROOM if n > 0 and w == 0 else 0

    for index, v in enumerate(vertices):
        own, shift = depth[v], min(gain[v], size)
        for above in range(deepest, own if shift else own + 1):
            for w in range(words):
                for n in range(size):
                    tables[above + 1, w, n] = tables[above, w, n]
        deepest = own

        for w in range(words):
            price, source = cost[v, w], own if shift else own + 1
            for n in range(shift):
                offer[w, n] = price
            for n in range(size - shift):  # An unsigned index needs no check for counting from the end.
                offer[w, np.uint64(n + shift)] = tables[source, w, n] + price
            if step[v] > 1 and not shift:
                for end in range(step[v], size, step[v]):
                    for n in range(end - step[v] + 1, end):
                        offer[w, n] = offer[w, end]
        keep_cheaper(tables, own, offer, cheaper)
        byte, bit = divmod(index, 8)
        for n in range(size):
            taken[byte, n] |= cheaper[n] << bit
    return taken


@kernel
def cheapest_cover(
    parent: Ints, depth: Ints, level: Ints, row: Ints, room: Ints, cost: Ints, pods: int, steps: Ints, within: int
) -> Flags:
    """Marks [vertices] the nodes of the cheapest set that holds `pods` inside one vertex of level `within`.

    steps [levels + 1]: a vertex of that level offers only multiples of it, which is how segments stay whole. At most
    one level has a step above 1, and it divides `pods`. Nothing is marked if there is no such set.
    """
    words, step = cost.shape[1], steps[level]
    gain = np.where(row >= 0, room - room % step, 0)
    usable = np.flatnonzero(np.where(row >= 0, gain, room) > 0)
    tables = np.zeros((len(steps) + 1, words, pods + 1), np.int64)
    offer, cheaper = np.zeros((words, pods + 1), np.int64), np.zeros(pods + 1, np.uint8)
    least, total = np.full(words, NO_ROOM), np.zeros(words, np.int64)
    least[1:] = 0
    winner, choices = usable[:0], np.zeros((0, 0), np.uint8)
    for last, top in enumerate(usable):
        if level[top] != within or room[top] < pods:
            continue
        first = last
        while first and depth[usable[first - 1]] > depth[top]:
            first -= 1
        taken = fill_tables(usable[first : last + 1], depth, gain, step, cost, tables, offer, cheaper)
        for w in range(words):
            total[w], above = tables[depth[top], w, pods], parent[top]
            while above >= 0:
                total[w], above = total[w] + cost[above, w], parent[above]
        w = 0
        while w < words - 1 and total[w] == least[w]:
            w += 1
        if total[w] < least[w]:
            winner, choices, least = usable[first : last + 1], taken, total.copy()

    # Backwards through the winner's choices. A domain that was not taken is skipped with all that is below it.
    chosen = np.zeros(len(parent), np.bool_)
    wanted, skip_below = pods, len(steps)
    for index in range(len(winner) - 1, -1, -1):
        v = winner[index]
        if depth[v] > skip_below:
            continue
        skip_below = len(steps)
        if not (choices[index // 8, wanted] >> (index % 8)) & 1:
            skip_below = depth[v]
        elif row[v] >= 0:
            chosen[v], wanted = True, max(wanted - gain[v], 0)
        else:
            wanted += -wanted % step[v]
    return chosen
