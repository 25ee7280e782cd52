"""Replays a trace in virtual time, and measures the outcome."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.node import Node
from scheduler.model.settings import Settings
from scheduler.placement.fleet import Fleet
from scheduler.sim.baselines import RULES
from scheduler.sim.policies import Baseline, Berth, Policy, Run, network_of
from scheduler.sim.trace import Job
from topology.errors import InputError

POLICIES = ("berth", *RULES)
MULTI_NODE = "multi-node"


class Waits(BaseModel):
    jobs: int
    p50: float
    p90: float
    p99: float


class Outcome(BaseModel):
    policy: str
    reimplementation: bool
    jobs: int
    not_run: int = Field(description="Jobs without GPUs, or that the cluster or their queue can never hold.")
    allocation: float = Field(description="Share of GPU time in use, from the first submission to the last.")
    stranded_gpus: float = Field(description="Mean free GPUs on partly used nodes, over the same time.")
    fewest_domains: float | None = Field(
        description="Share of multi-node jobs in as few leaves as an empty cluster allows."
    )
    preemptions: int
    wait_seconds: dict[str, Waits]


@dataclass(frozen=True)
class Scenario:
    nodes: Sequence[Node]
    jobs: Sequence[Job]
    settings: Settings
    slowdown: float = 0
    deadlines: bool = False


def replay(scenario: Scenario, policy: str, progress: Callable[[], object] = lambda: None) -> Outcome:
    return _Replay(scenario, policy).run(progress)


class _Replay:
    def __init__(self, scenario: Scenario, policy: str) -> None:
        device = Fleet(scenario.nodes).main_device
        nodes = [node for node in scenario.nodes if node.whole_devices[0] == device and not node.fault]
        if not nodes:
            raise InputError("the cluster has no nodes with whole GPUs")
        self.scenario, self.name, fleet = scenario, policy, Fleet(nodes)
        self.size = np.array([node.whole_devices[1] for node in nodes], np.int64)
        self.used = np.zeros_like(self.size)
        self.leaf_of = network_of(fleet).tiers[1]
        time_limit = 1 + scenario.slowdown if scenario.deadlines else None
        self.policy: Policy = (
            Berth(nodes, device, scenario.settings, time_limit) if policy == "berth" else Baseline(fleet, RULES[policy])
        )
        self.waits: dict[str, list[float]] = {}
        self.compact: list[bool] = []

    def runs(self) -> deque[Run]:
        """A job larger than the commonest node is split evenly over as few pods as hold it."""
        usual, runs = int(np.bincount(self.size).argmax()), deque[Run]()
        for number, job in enumerate(self.scenario.jobs):
            pods = math.ceil(job.gpus / usual)
            each = math.ceil(job.gpus / max(pods, 1))
            if 0 < pods <= MAX_GANG_SIZE and (self.size // each).sum() >= pods:
                runs.append(Run(number, job, pods, each))
        return runs

    def in_fewest_leaves(self, run: Run) -> bool:
        largest_first = np.sort(np.bincount(self.leaf_of, self.size // run.gpus_per_pod))[::-1]
        return len(set(self.leaf_of[run.rows].tolist())) <= int(np.searchsorted(np.cumsum(largest_first), run.pods)) + 1

    def run(self, progress: Callable[[], object]) -> Outcome:
        arrivals, endings = self.runs(), list[tuple[float, int, int, Run]]()
        first, last = self.scenario.jobs[0].submit, self.scenario.jobs[-1].submit
        last = last if last > first else math.inf
        now, allocated, stranded, preemptions, finished = first, 0.0, 0.0, 0, 0
        while arrivals or endings:
            then = min(arrivals[0].job.submit if arrivals else math.inf, endings[0][0] if endings else math.inf)
            then = min(then, max(self.policy.next_due, now + 1e-3))
            measured = max(min(then, last) - now, 0)
            allocated += measured * self.used.sum()
            stranded += measured * (self.size - self.used)[self.used > 0].sum()
            now = then
            while endings and endings[0][0] <= now:
                _, _, attempt, run = heapq.heappop(endings)
                if attempt == run.attempt:
                    np.subtract.at(self.used, run.rows, run.gpus_per_pod)
                    self.policy.finish(run)
                    finished += 1
                    progress()
            while arrivals and arrivals[0].job.submit <= now:
                self.policy.submit(arrivals.popleft())
            while True:
                changes = self.policy.decide(now)
                for run in changes.started:
                    heapq.heappush(endings, (now + self.start(run, now), run.number, run.attempt, run))
                for run in changes.preempted:  # It starts over.
                    np.subtract.at(self.used, run.rows, run.gpus_per_pod)
                    run.rows, run.attempt, preemptions = [], run.attempt + 1, preemptions + 1
                    self.policy.submit(run)
                if not changes.preempted:
                    break
        window = max(min(last, now) - first, 1e-9)
        return Outcome(
            policy=self.name,
            reimplementation=self.name != "berth",
            jobs=finished,
            not_run=len(self.scenario.jobs) - finished,
            allocation=allocated / window / self.size.sum(),
            stranded_gpus=stranded / window,
            fewest_domains=float(np.mean(self.compact)) if self.compact else None,
            preemptions=preemptions,
            wait_seconds={
                size: Waits(
                    jobs=len(waits), **dict(zip(("p50", "p90", "p99"), np.percentile(waits, (50, 90, 99)), strict=True))
                )
                for size, waits in sorted(self.waits.items())
            },
        )

    def start(self, run: Run, now: float) -> float:
        """Books the job, and returns how long it runs."""
        np.add.at(self.used, run.rows, run.gpus_per_pod)
        compact = run.pods == 1 or self.in_fewest_leaves(run)
        if run.started is None:
            size = MULTI_NODE if run.pods > 1 else "1 GPU" if run.job.gpus == 1 else "2+ GPUs, one node"
            self.waits.setdefault(size, []).append(now - run.job.submit)
            if run.pods > 1:
                self.compact.append(compact)
        run.started = now
        return run.job.duration * (1 if compact else 1 + self.scenario.slowdown)
