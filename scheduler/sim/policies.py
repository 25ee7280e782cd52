"""What a replay asks of whoever decides in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

import numpy as np

from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Ints
from scheduler.sim.baselines import Network
from scheduler.sim.trace import Job
from topology.network import CLUSTER
from topology.schemes import NVLINK


@dataclass(eq=False)
class Run:
    """One job in a replay."""

    number: int
    job: Job
    pods: int
    gpus_per_pod: int
    rows: dict[int, int] = field(default_factory=dict)
    """By rank."""
    attempt: int = 0

    @property
    def gpus(self) -> float:
        """That it uses. A policy that cannot share a GPU keeps the rest of it idle."""
        return self.pods * self.gpus_per_pod * self.job.part


class Stop(Enum):
    PREEMPTED = auto()
    MOVED = auto()
    TAKEN_BACK = auto()
    TIME_LIMIT = auto()
    IDLE = auto()


@dataclass
class Changes:
    started: list[Run] = field(default_factory=list)
    """Every pod of these has a node, for the first time or again."""
    stopped: dict[Run, Stop] = field(default_factory=dict)


class Policy(Protocol):
    @property
    def next_due(self) -> float: ...
    def submit(self, run: Run) -> None: ...
    def finish(self, run: Run) -> None: ...
    def fall_idle(self, run: Run, now: float) -> None:
        """Its work is done, and it keeps its GPUs."""

    def set_ready(self, row: int, ready: bool) -> None: ...
    def replace_pods(self, run: Run, row: int) -> bool:
        """Its pods on a failed node are deleted. False if the policy would rather have the whole job back in line."""

    def decide(self, now: float) -> Changes:
        """Sets the rows of what it starts. What it stops is already off its nodes, and back in its line."""


def network_of(fleet: Fleet) -> Network:
    levels = [level for level in reversed(fleet.fabric.levels) if level != NVLINK]
    return Network([np.arange(len(fleet)), *(fleet.fabric.domain_of[level] for level in (*levels[1:], CLUSTER))])


def fewest_leaves(network: Network, gpus: Ints, pods: int, gpus_per_pod: int) -> int:
    """That an empty cluster allows, where the nodes have these GPUs."""
    largest_first = np.sort(np.bincount(network.tiers[1], gpus // gpus_per_pod))[::-1]
    return int(np.searchsorted(np.cumsum(largest_first), pods)) + 1


def in_fewest_leaves(network: Network, gpus: Ints, run: Run, rows: Iterable[int]) -> bool:
    return len(set(network.tiers[1][list(rows)].tolist())) <= fewest_leaves(network, gpus, run.pods, run.gpus_per_pod)
