"""Chooses which blockers must go from one domain so that a gang of like pods fits there."""

import numpy as np

from scheduler.placement.jit import Flags, Floats, Ints, kernel
from scheduler.placement.kernels.cards import CardArrays, slots_on_cards
from scheduler.placement.kernels.slots import MANY

EXHAUSTIVE = 10
"""Up to this many blockers in a domain, every subset is tried."""
OnCards = tuple[CardArrays, Ints, Ints, Ints] | None
"""The last arguments of `slots_on_cards`. With None, the kernels are compiled without that step."""


@kernel
def shift_loads(
    first: int,
    last: int,
    sign: int,
    rows: Ints,
    loads: Ints,
    free: Ints,
    need: Ints,
    slots: Ints,
    cells: Ints,
    step: int,
    on_cards: OnCards,
) -> int:
    """Frees (sign 1) or restores (sign -1) loads[first:last], and returns the change in the domain's capacity.

    rows [loads]; loads [loads, resources]; free [resources, nodes]; need [resources]; slots [2, nodes] holds each
    node's slots and its cell; cells holds each cell's slots, of which only multiples of `step` count.
    """
    change = 0
    for load in range(first, last):
        row, count = rows[load], MANY
        for resource in range(len(need)):
            free[resource, row] += sign * loads[load, resource]
            if need[resource] > 0:
                count = min(count, max(free[resource, row], 0) // need[resource])
        if on_cards is not None:
            count = slots_on_cards(count, free, row, *on_cards) if on_cards[0].size[row, 0, 0] else count
        cell = slots[1, row]
        change -= cells[cell] - cells[cell] % step
        cells[cell] += count - slots[0, row]
        change += cells[cell] - cells[cell] % step
        slots[0, row] = count
    return change


@kernel
def clear_domains(
    domain_starts: Ints,
    starts: Ints,
    cost: Floats,
    rows: Ints,
    loads: Ints,
    free: Ints,
    need: Ints,
    slots: Ints,
    cells: Ints,
    step: int,
    on_cards: OnCards,
    shortfall: Ints,
) -> tuple[Flags, Floats]:
    """Which blockers go [blockers], and what that costs in each domain [domains, 2] (infinite where nothing helps).

    Domain d has blockers domain_starts[d]:domain_starts[d + 1], best first, and lacks shortfall[d] slots. Blocker b
    has loads starts[b]:starts[b + 1] and a two-part cost[b], compared in order. Blockers go in turn until the gang
    fits; then each that can stay is put back, last first. The other arrays are shift_loads', and are left changed.
    """
    goes = np.zeros(len(cost), np.bool_)
    totals = np.full((len(shortfall), 2), np.inf)
    for domain in range(len(shortfall)):
        first, last, lacking = domain_starts[domain], domain_starts[domain + 1], shortfall[domain]
        if last - first <= EXHAUSTIVE:
            subset, winner = 0, 0
            for turn in range(1, 1 << (last - first)):
                bit = 0
                while not turn >> bit & 1:
                    bit += 1
                subset ^= 1 << bit  # Gray code: each subset differs from the last by one blocker.
                b, sign = first + bit, 1 if subset >> bit & 1 else -1
                lacking -= shift_loads(
                    starts[b], starts[b + 1], sign, rows, loads, free, need, slots, cells, step, on_cards
                )
                if lacking <= 0:
                    major, minor = 0.0, 0.0
                    for bit in range(last - first):
                        major += cost[first + bit, 0] * (subset >> bit & 1)
                        minor += cost[first + bit, 1] * (subset >> bit & 1)
                    if (major, minor) < (totals[domain, 0], totals[domain, 1]):
                        totals[domain, 0], totals[domain, 1], winner = major, minor, subset
            for bit in range(last - first):
                goes[first + bit] = winner >> bit & 1
            continue

        end = first
        while end < last and lacking > 0:
            lacking -= shift_loads(
                starts[end], starts[end + 1], 1, rows, loads, free, need, slots, cells, step, on_cards
            )
            end += 1
        if lacking <= 0:
            totals[domain, 0], totals[domain, 1] = 0.0, 0.0
            for b in range(end - 1, first - 1, -1):
                lacking -= shift_loads(
                    starts[b], starts[b + 1], -1, rows, loads, free, need, slots, cells, step, on_cards
                )
                if lacking > 0:
                    lacking -= shift_loads(
                        starts[b], starts[b + 1], 1, rows, loads, free, need, slots, cells, step, on_cards
                    )
                    goes[b] = True
                    totals[domain, 0] += cost[b, 0]
                    totals[domain, 1] += cost[b, 1]
    return goes, totals
