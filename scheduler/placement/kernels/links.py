"""Predicts the links that a pod's GPUs would have inside a node. The kubelet makes the real choice."""

import numpy as np

from scheduler.placement.jit import Ints, kernel

LINK_WEIGHT, NUMA_WEIGHT = 6, 3
"""A grade is link class, then NUMA split (0 or 1), then NIC distance (0 to 2), in one number; lower is better."""
IMPOSSIBLE = 99


@kernel
def grade_free_sets(link: Ints, numa: Ints, nic_distance: Ints, wanted: int) -> Ints:
    """grades[mask] is the grade of the best `wanted` GPUs among those free in the bit mask.

    link [gpus, gpus] classes; numa and nic_distance [gpus]. A set is as slow as the slowest link on its widest
    spanning tree, since NCCL routes through the pod's own GPUs and through no others.
    After the 2 ** gpus masks come gpus + 1 more entries: the worst grade for each number of free GPUs.
    """
    gpus = len(numa)
    grades = np.full((1 << gpus) + gpus + 1, IMPOSSIBLE, np.int64)
    grades[1 << gpus :] = 0
    members = np.zeros(gpus, np.int64)
    nearest = np.zeros(gpus, np.int64)
    for mask in range(1 << gpus):
        count = 0
        for gpu in range(gpus):
            if mask >> gpu & 1:
                members[count], count = gpu, count + 1
                grades[mask] = min(grades[mask], grades[mask ^ 1 << gpu])
        if count == wanted:
            slowest, split, far = 0, 0, 0
            for at in range(count):
                nearest[at] = link[members[0], members[at]]
                split |= 1 if numa[members[at]] != numa[members[0]] else 0
                far = max(far, nic_distance[members[at]])
            for joined in range(1, count):
                pick = joined
                for at in range(joined, count):
                    pick = at if nearest[at] < nearest[pick] else pick
                slowest, gpu = max(slowest, nearest[pick]), members[pick]
                members[pick], nearest[pick] = members[joined], nearest[joined]
                for at in range(joined + 1, count):
                    nearest[at] = min(nearest[at], link[gpu, members[at]])
            grades[mask] = slowest * LINK_WEIGHT + (split * NUMA_WEIGHT if wanted < gpus else 0) + far
        grades[(1 << gpus) + count] = max(grades[(1 << gpus) + count], grades[mask])
    return grades


@kernel
def grade_nodes(grades: Ints, start: Ints, gpus: Ints, free_count: Ints, free_mask: Ints, unknown: int) -> Ints:
    """Looks up each node [nodes] in its layout's grades, which begin at start[node] (-1 without a layout).

    A reported mask counts only while it agrees with the ledger's count; otherwise the worst case is assumed.
    """
    result = np.full(len(start), unknown, np.int64)
    for node in range(len(start)):
        if start[node] >= 0:
            count, rest = 0, max(free_mask[node], 0)
            while rest:
                count, rest = count + 1, rest & (rest - 1)
            free = min(max(free_count[node], 0), gpus[node])
            known = free_mask[node] >= 0 and count == free
            result[node] = min(
                unknown + LINK_WEIGHT, grades[start[node] + (free_mask[node] if known else (1 << gpus[node]) + free)]
            )
    return result
