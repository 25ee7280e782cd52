"""What a replay measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from scheduler.sim.trace import Job

MULTI_NODE = "multi-node"


@dataclass
class Course:
    """What became of one job."""

    job: Job
    start: float | None = None
    """Its first."""
    end: float | None = None
    restarts: int = 0
    leaves: int | None = None
    """In its last run."""
    cut_short: bool = False
    """By its queue's time limit."""
    gpu_seconds_lost: float = 0


class Delay(BaseModel):
    """A job's end, less its submission and its run time: waiting, work done twice, and running slower when spread."""

    mean: float
    by_gpu: float = Field(description="The mean, weighted by GPUs.")
    longest: float

    @classmethod
    def of(cls, courses: Sequence[Course]) -> "Delay | None":
        done = [(one.job, one.end) for one in courses if one.end is not None and not one.cut_short]
        if not done:
            return None
        return cls.over([end - job.submit - job.duration for job, end in done], [job for job, _ in done])

    @classmethod
    def over(cls, delays: Sequence[float], jobs: Sequence[Job]) -> "Delay":
        seconds = np.maximum(delays, 0)
        by_gpu = np.average(seconds, weights=[job.gpus * job.part for job in jobs])
        return cls(mean=seconds.mean(), by_gpu=by_gpu, longest=seconds.max())


class Waits(BaseModel):
    jobs: int
    p50: float
    p90: float
    p99: float


class Losses(BaseModel):
    interruptions: int
    seconds: float = Field(description="In all, from a node's failure until the job ran whole again.")


class Outcome(BaseModel):
    policy: str
    reimplementation: bool
    jobs: int
    not_run: int = Field(description="Jobs without GPUs, or that the cluster or their queue can never hold.")
    delay_seconds: Delay | None
    allocation: float = Field(description="Share of GPU time in use, from the first submission to the last.")
    stranded_gpus: float = Field(description="Mean free GPUs on partly used nodes, over the same time.")
    fewest_domains: float | None = Field(
        description="Share of multi-node jobs in as few leaves as an empty cluster allows."
    )
    preemptions: int
    wait_seconds: dict[str, Waits]
    goodput: float = Field(description="Share of GPU time in jobs that run whole, over the same time as allocation.")
    gpu_hours: dict[str, float] = Field(description="By queue, with those below it, over the same time.")
    node_failures: int
    lost_to_failures: dict[str, Losses]
    moves: int
    lost_to_moves: float = Field(description="Share of the GPU time in use that went on restarts and on work redone.")
    take_backs: int = Field(description="Jobs suspended for the gang whose reserved nodes they had borrowed.")
    done_twice: float = Field(description="Share of all GPU time used that went on restarts and on work redone.")
    cut_short: int = Field(description="Jobs ended by their queue's time limit. Their delay is not counted.")
    idle_gpu_hours: float = Field(description="Held by jobs whose work was done.")
    stopped_as_idle: int


class Recorded(BaseModel):
    """What the trace says happened to the jobs that were replayed."""

    jobs: int
    allocation: float = Field(description="As in an outcome, and of the same number of GPUs.")
    wait_seconds: dict[str, Waits]


def percentiles(waits: Mapping[str, list[float]]) -> dict[str, Waits]:
    return {
        size: Waits(jobs=len(own), **dict(zip(("p50", "p90", "p99"), np.percentile(own, (50, 90, 99)), strict=True)))
        for size, own in sorted(waits.items())
    }
