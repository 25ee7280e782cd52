"""Node failures for a replay. They depend on the seed alone, so every policy meets the same ones."""

from dataclasses import dataclass

import numpy as np

from topology.errors import InputError

DAY = 86400
TOLERATION = 300.0
"""Kubernetes deletes the pods of a node that has been unreachable for this long, unless they say otherwise."""
_MOST_FAILURES = 1_000_000


@dataclass(frozen=True)
class Outages:
    node_days: float
    """The mean time between one node's failures."""
    repair_seconds: float = 4 * 3600
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.node_days > 0 and 0 <= self.repair_seconds <= 365 * DAY):
            raise InputError("the days between failures must be above 0, and the time to repair from 0 to a year")

    def draw(self, nodes: int, start: float, end: float) -> list[tuple[float, int]]:
        """When each node fails, in order. One that is down cannot fail again."""
        expected = nodes * (end - start) / (self.node_days * DAY)
        if expected > _MOST_FAILURES:
            raise InputError(f"that is over {_MOST_FAILURES:,} node failures; let them come less often")
        chance, back_at, failures = np.random.default_rng(self.seed), dict[int, float](), []
        times = np.sort(chance.uniform(start, end, chance.poisson(expected)))
        for when, row in zip(times.tolist(), chance.integers(nodes, size=len(times)).tolist(), strict=True):
            if when > back_at.get(row, -np.inf):
                back_at[row] = when + self.downtime
                failures.append((when, row))
        return failures

    @property
    def downtime(self) -> float:
        return max(self.repair_seconds, TOLERATION)
