"""The exact planner: the cheapest set of nodes with room for a gang, by dynamic programming over the domain tree.

Every term of the objective is a sum over the domains touched, so a subtree is summed up by its *frontier*: for each
capacity, the cheapest way to offer at least that much, keeping only points that no roomier point undercuts.
"""

import numpy as np

from scheduler.placement.jit import Flags, Ints, kernel

NOTHING = -(1 << 40)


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
def merge_frontiers(tables: Ints, sizes: Ints, into: int, pods: int, best: Ints, links: Ints, used: int) -> int:
    """Merges the frontier tables[into + 1] into tables[into]: new[a + b] = min(old[a] + child[b]).

    tables [depths, points, 2 + words] holds capacity, choice and cost, by rising capacity; sizes [depths].
    best [pods + 1, 2 + words] is scratch. A choice is a vertex (as ~vertex) or an index into links [choices, 2],
    which joins two choices. Returns how many links are now used.
    """
    child, width = into + 1, tables.shape[2]
    old_size, child_size = sizes[into], sizes[child]
    top = min(pods, (tables[into, old_size - 1, 0] if old_size else 0) + tables[child, child_size - 1, 0])
    for capacity in range(top + 1):
        best[capacity, 0], best[capacity, 2] = NOTHING, np.iinfo(np.int64).max
    for a in range(old_size):
        capacity = tables[into, a, 0]
        best[capacity, 0], best[capacity, 1] = tables[into, a, 1], NOTHING
        for w in range(2, width):
            best[capacity, w] = tables[into, a, w]

    for b in range(child_size):
        for a in range(-1, old_size):  # -1 takes nothing from the old frontier.
            taken = 1 if a >= 0 else 0
            point = a * taken
            capacity = min(pods, tables[child, b, 0] + taken * tables[into, point, 0])
            for w in range(2, width):
                value = tables[child, b, w] + taken * tables[into, point, w]
                if value != best[capacity, w]:
                    if value < best[capacity, w]:
                        best[capacity, 0] = tables[child, b, 1]
                        best[capacity, 1] = tables[into, point, 1] if taken else NOTHING
                        for x in range(2, width):
                            best[capacity, x] = tables[child, b, x] + taken * tables[into, point, x]
                    break
            if capacity == pods:
                break

    kept, roomier = 1, top
    for capacity in range(top - 1, 0, -1):
        w = 2
        while w < width - 1 and best[capacity, w] == best[roomier, w]:
            w += 1
        if best[capacity, w] < best[roomier, w]:
            kept, roomier = kept + 1, capacity
        else:
            best[capacity, 0] = NOTHING

    point = 0
    for capacity in range(roomier, top + 1):
        choice = best[capacity, 0]
        if choice != NOTHING:
            if best[capacity, 1] != NOTHING:
                links[used, 0], links[used, 1] = choice, best[capacity, 1]
                choice, used = used, used + 1
            tables[into, point, 0], tables[into, point, 1] = capacity, choice
            for w in range(2, width):
                tables[into, point, w] = best[capacity, w]
            point += 1
    sizes[into] = kept
    return used


@kernel
def cheapest_cover(
    parent: Ints, depth: Ints, level: Ints, row: Ints, room: Ints, cost: Ints, pods: int, steps: Ints, within: int
) -> Flags:
    """Marks [vertices] the nodes of the cheapest set that holds `pods` inside one vertex of level `within`.

    steps [levels + 1]: a vertex of that level offers only multiples of it, which is how segments stay whole.
    Nothing is marked if there is no such set.
    """
    words = cost.shape[1]
    tables = np.zeros((len(steps) + 1, pods + 1, 2 + words), np.int64)
    sizes = np.zeros(len(steps) + 1, np.int64)
    scratch = np.zeros((pods + 1, 2 + words), np.int64)
    links = np.zeros((4 * pods, 2), np.int64)
    cheapest = np.zeros(words, np.int64)
    used, winner = 0, NOTHING
    for v in range(len(parent)):
        own = depth[v] + 1
        if row[v] >= 0 and room[v] > 0:
            sizes[own], tables[own, 0, 0], tables[own, 0, 1] = 1, min(room[v], pods), ~v
            for w in range(words):
                tables[own, 0, 2 + w] = 0
        kept, step = 0, steps[level[v]]
        for point in range(sizes[own]):
            capacity = tables[own, point, 0] - (tables[own, point, 0] % step if step > 1 else 0)
            if capacity > (tables[own, kept - 1, 0] if kept else 0):
                tables[own, kept, 0], tables[own, kept, 1] = capacity, tables[own, point, 1]
                for w in range(words):
                    tables[own, kept, 2 + w] = tables[own, point, 2 + w] + cost[v, w]
                kept += 1
        sizes[own] = kept
        if kept and level[v] != within:
            if used + pods > len(links):
                links = np.concatenate((links, links))
            used = merge_frontiers(tables, sizes, own - 1, pods, scratch, links, used)
        elif kept and tables[own, kept - 1, 0] == pods:
            above = parent[v]
            while above >= 0:
                for w in range(words):
                    tables[own, kept - 1, 2 + w] += cost[above, w]
                above = parent[above]
            w = 0
            while w < words - 1 and tables[own, kept - 1, 2 + w] == cheapest[w]:
                w += 1
            if winner == NOTHING or tables[own, kept - 1, 2 + w] < cheapest[w]:
                winner = tables[own, kept - 1, 1]
                for w in range(words):
                    cheapest[w] = tables[own, kept - 1, 2 + w]
        sizes[own] = 0

    chosen = np.zeros(len(parent), np.bool_)
    stack = np.full(len(parent) + 1, winner, np.int64)
    height = 0 if winner == NOTHING else 1
    while height:
        choice = stack[height - 1]
        if choice < 0:
            chosen[~choice], height = True, height - 1
        else:
            stack[height - 1], stack[height], height = links[choice, 0], links[choice, 1], height + 1
    return chosen
