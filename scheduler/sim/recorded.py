"""Turns history into a scenario: the nodes that there were, and the work that each job did."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from scheduler.model.history import BY_A_SCHEDULER
from scheduler.model.node import DEFAULT_PODS, PRODUCT_KEYS, Node
from scheduler.model.resources import NVIDIA_GPU, PODS, resources
from scheduler.model.selectors import HOSTNAME
from scheduler.model.settings import Settings
from scheduler.queries.past_jobs import RecordedJob, RecordedNode, RecordedRun
from scheduler.sim.trace import Job
from topology.schemes import Label, Site

HOUR = 3600


class Work(NamedTuple):
    """A job that ran, ready for the replay."""

    job: Job
    recorded: RecordedJob
    delay: float | None
    """As it was. None for one from before the period, which only takes up room."""


def seconds_of(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def usual_nodes(nodes: Sequence[RecordedNode], seconds: float) -> Iterator[Node]:
    """Of each model, those that took pods for longest, until they have the GPUs that there were on average."""
    owed = defaultdict[str, float](float)
    for node in nodes:
        owed[node.model] += node.gpus * min(node.seconds / max(seconds, 1), 1)
    for node in sorted(nodes, key=lambda node: -node.seconds):
        if owed[node.model] >= node.gpus / 2:
            owed[node.model] -= node.gpus
            site = Site("recorded", tuple(Label(level, level, name) for level, name in node.domains.items()))
            size = resources({NVIDIA_GPU: node.gpus, PODS: DEFAULT_PODS})
            yield Node(node.name, {HOSTNAME: node.name, PRODUCT_KEYS[0]: node.model}, size, site, product=node.model)


def share_within(run: RecordedRun, since: float, until: float, now: float) -> float:
    """Of its time."""
    started, ended = seconds_of(run.started), seconds_of(run.ended) if run.ended else now
    if ended <= started:
        return float(since <= started <= until)
    return max(min(ended, until) - max(started, since), 0) / (ended - started)


def lost_runs(job: RecordedJob, saves: bool) -> list[RecordedRun]:
    """The last run counts as work however it ended, since nothing else says how much there was."""
    return [] if saves else [run for run in job.runs[:-1] if run.outcome in BY_A_SCHEDULER]


def work_of(recorded: RecordedJob, settings: Settings, since: float, now: float, saves: bool) -> Work | None:
    """None if it never ran whole within the period."""
    lost, submitted = lost_runs(recorded, saves), seconds_of(recorded.submitted)
    kept = [run for run in recorded.runs if not any(run is other for other in lost)]
    hours = sum((run.gpu_hours - run.partial_gpu_hours) * share_within(run, since, now, now) for run in kept)
    whole = any(run.pods >= recorded.pods or not run.partial_seconds for run in kept)
    if not (whole and recorded.gpus and (hours > 0 or submitted >= since)):
        return None
    pods = max(recorded.pods, 1)
    each, models = recorded.gpus / pods, recorded.gpu_hours_by_model
    job = Job(
        submit=submitted + recorded.waits[0].held_seconds,
        duration=max(hours * HOUR / recorded.gpus, 1),
        gpus=pods * math.ceil(each - 1e-6),
        priority=recorded.priority,
        queue=recorded.queue if recorded.queue in settings.queues else settings.tree.home_of(recorded.namespace),
        nodes=pods,
        part=min(each, 1),
        saves=saves,
        product=max(models, key=models.__getitem__, default=""),
    )
    if submitted >= since:
        return Work(job, recorded, _delay(recorded, lost))
    ran_already = seconds_of(kept[-1].started) <= since
    return Work(job._replace(submit=since if ran_already else max(job.submit, since + 1e-3)), recorded, None)


def _delay(job: RecordedJob, lost: Sequence[RecordedRun]) -> float:
    """A pause with no cause after a run that nobody stopped is its controller's own."""
    before = [None, *job.runs]
    waits = (
        wait.seconds - wait.held_seconds
        for wait, earlier, _ in zip(job.waits, before, job.runs, strict=False)
        if earlier is None or wait.cause or earlier.outcome in BY_A_SCHEDULER
    )
    redone = (seconds_of(run.ended) - seconds_of(run.started) - run.partial_seconds for run in lost if run.ended)
    return sum(waits) + sum(redone) + sum(run.partial_seconds for run in job.runs)
