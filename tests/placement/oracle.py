"""The objective by brute force, from plain labels and with no code shared with the planner."""

from collections import Counter
from itertools import product
from typing import NamedTuple

LEVELS = ("zone", "spine", "leaf", "nvlink", "node")


class Machine(NamedTuple):
    name: str
    zone: str | None
    spine: str | None
    leaf: str | None
    nvlink: str | None
    slots: int
    penalty: int = 0


def domains(machines):
    """Level to each machine's domain, for the levels that any machine carries."""
    carried = [level for level in LEVELS[:-1] if any(getattr(machine, level) for machine in machines)]
    found = {level: {} for level in (*carried, "node")}
    for machine in machines:
        path = ()
        for level in (level for level in carried if level != "nvlink"):
            below = LEVELS[LEVELS.index(level) : -1]
            path += (next(((at, getattr(machine, at)) for at in below if getattr(machine, at)), machine.name),)
            found[level][machine.name] = path
        if "nvlink" in carried:
            found["nvlink"][machine.name] = machine.nvlink or ("own", machine.name)
        found["node"][machine.name] = machine.name
    return found


def cost(machines, used, pinned=()):
    """Domains that pinned members are in are already paid for."""
    of = domains(machines)
    touched = {level: {of[level][name] for name in used} - {of[level][name] for name in pinned} for level in of}
    cliques = any(machine.nvlink for machine in machines if machine.slots or machine.name in pinned)
    order = [
        level for level in ("zone", "nvlink", "spine", "leaf", "node") if level in of and (cliques or level != "nvlink")
    ]
    slack = [
        sum(m.slots for m in machines if of[level][m.name] in touched[level])
        for level in reversed(LEVELS)
        if level in of
    ]
    penalty = sum(machine.penalty for machine in machines if machine.name in touched["node"])
    return (*(len(touched[level]) for level in order), penalty, *slack)


def obeys(machines, nodes, groups):
    """Each group is a level, or None, and ranks."""
    of = domains(machines)
    return all(len({of[level][nodes[rank]] for rank in ranks}) == 1 for level, ranks in groups if level)


def allowed(machines, counts, required, layers, pinned=()):
    """A layer is a size and a level. A segment lies within the domains of all the layers above its own."""
    of = domains(machines)
    used = [name for name, count in counts.items() if count]
    if required and len({of[required][name] for name in (*used, *pinned)}) > 1:
        return False
    for depth, (size, _) in enumerate(layers, 1):
        cells = Counter()
        for name in used:
            cells[tuple(of[level][name] for _, level in layers[:depth])] += counts[name]
        if any(pods % size for pods in cells.values()):
            return False
    return True


def best_cost(machines, pods, required=None, layers=(), pinned=()):
    costs = []
    for numbers in product(*(range(min(machine.slots, pods) + 1) for machine in machines)):
        if sum(numbers) == pods:
            counts = {machine.name: number for machine, number in zip(machines, numbers, strict=True)}
            if allowed(machines, counts, required, layers, pinned):
                costs.append(cost(machines, [name for name in counts if counts[name]], pinned))
    return min(costs, default=None)
