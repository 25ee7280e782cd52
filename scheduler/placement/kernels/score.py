"""The score of a node for one lone pod."""

import numpy as np

from scheduler.placement.jit import Flags, Floats, Ints, kernel

TOP_SCORE = 10
_MEMO = 1024


@kernel
def usable_gpus(state: Ints, kind: Ints, mix: Ints, accepts: Flags) -> Ints:
    """Per shape [shapes]: the free GPUs on all the nodes that could take it. Arrays are as for fragmentation_rise."""
    usable = np.zeros(len(mix), np.int64)
    for node in range(len(kind)):
        gpus, cpu, memory = state[0, node], state[1, node], state[2, node]
        for shape in range(len(mix) if gpus > 0 else 0):
            if (
                accepts[kind[node], shape]
                and gpus >= mix[shape, 0]
                and cpu >= mix[shape, 1]
                and memory >= mix[shape, 2]
            ):
                usable[shape] += gpus
    return usable


@kernel
def fragmentation_rise(state: Ints, kind: Ints, asked: Ints, mix: Ints, weight: Floats, accepts: Flags) -> Floats:
    """How many more GPUs the pod would leave useless to the recent mix of shapes, for each node [nodes].

    state [3, nodes] is free GPUs, CPU and memory; asked [3] and mix [shapes, 3] are in the same order; weight [shapes]
    sums to 1; accepts [kinds, shapes] says whether a shape may run on that kind [nodes] of node.
    Nodes in the same state are worked out once.
    """
    rise = np.zeros(len(kind), np.float64)
    memo = np.full(_MEMO, -1, np.int64)
    for node in range(len(kind)):
        gpus, cpu, memory = state[0, node], state[1, node], state[2, node]
        if gpus <= 0:
            continue
        bucket = (gpus * 31 + kind[node] * 131 + cpu % 1021 + (memory >> 20) % 1019) % _MEMO
        seen = memo[bucket]
        if seen >= 0 and (state[0, seen], state[1, seen], state[2, seen], kind[seen]) == (
            gpus,
            cpu,
            memory,
            kind[node],
        ):
            rise[node] = rise[seen]
            continue
        memo[bucket] = node
        gpus_left, cpu_left, memory_left = gpus - asked[0], cpu - asked[1], memory - asked[2]
        for shape in range(len(weight)):
            before, after = gpus, gpus_left
            if mix[shape, 0] > 0 and accepts[kind[node], shape]:
                if gpus >= mix[shape, 0] and cpu >= mix[shape, 1] and memory >= mix[shape, 2]:
                    before = 0
                if gpus_left >= mix[shape, 0] and cpu_left >= mix[shape, 1] and memory_left >= mix[shape, 2]:
                    after = 0
            rise[node] += weight[shape] * (after - before)
    return rise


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
