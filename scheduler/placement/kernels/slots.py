"""Feasibility: how many pods of one shape each node has room for."""

import numpy as np

from scheduler.placement.jit import Flags, Ints, kernel

MANY = 1 << 20


@kernel
def count_slots(free: Ints, columns: Ints, amounts: Ints, eligible: Flags) -> Ints:
    """slots[n] = min over i of free[columns[i], n] // amounts[i], or 0 where n is not eligible.

    free [resources, nodes] may be negative; columns and amounts [asked]; eligible [nodes].
    """
    slots = np.zeros(len(eligible), np.int64)
    for node in range(len(eligible)):
        if eligible[node]:
            count = MANY
            for index in range(len(columns)):
                room, amount = free[columns[index], node], amounts[index]
                if room < amount:
                    count = 0
                    break
                if count > 1:
                    count = min(count, room // amount)
            slots[node] = count
    return slots
