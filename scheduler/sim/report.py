"""Sets what happened beside Berth's replay of the same jobs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, Field

from scheduler.analysis.victims import RESTART_SECONDS
from scheduler.model.node import Node
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.settings import Settings
from scheduler.model.text import counted, listed, roughly, timestamp
from scheduler.placement.fleet import Fleet
from scheduler.queries.parts import GpuHours
from scheduler.queries.past_jobs import RecordedJob, RecordedNode, RecordedRun
from scheduler.sim.outcome import Course, Delay
from scheduler.sim.policies import fewest_leaves, network_of
from scheduler.sim.recorded import HOUR, Work, lost_runs, share_within, usual_nodes, work_of
from scheduler.sim.replay import Scenario, replay_each
from topology.errors import InputError
from topology.schemes import NVLINK

Item = TypeVar("Item")

_SIZES = ((1, "1 GPU or less"), (8, "2 to 8 GPUs"), (64, "9 to 64 GPUs"), (float("inf"), "over 64 GPUs"))
_MARGIN, _LEAST_SECONDS = 0.05, 60
"""Less than both is no difference, since pods take seconds to start, and in a replay none."""
_TOO_MUCH_LEFT_OUT = 0.05


class Group(BaseModel):
    name: str
    jobs: int
    happened: Delay
    berth: Delay


class Side(BaseModel):
    delay_seconds: Delay
    allocation: float = Field(description="Share of GPU time that was held, usefully or not.")
    spread_gangs: int | None = Field(description="In more leaves than they needed. None without switch labels.")
    partial_gpu_hours: float = Field(description="Held by gangs while some of their pods had no node.")
    lost_gpu_hours: float = Field(description="Work that was done again after a scheduler stopped it.")


class TeamUse(GpuHours):
    name: str
    gpu_hours: float


class Report(BaseModel):
    since: str
    until: str
    schedulers: list[str]
    nodes: int
    gpus: int
    jobs: int = Field(description="Those that are compared.")
    gangs: int
    verdict: str
    better: list[str]
    worse: list[str] = Field(description="Each measure, size and team for which Berth's replay did worse.")
    happened: Side
    berth: Side
    by_size: list[Group]
    by_team: list[Group]
    use: TeamUse = Field(description="As it happened, of all the jobs within the period.")
    use_by_team: list[TeamUse]
    assumptions: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Period:
    jobs: Sequence[RecordedJob]
    nodes: Sequence[RecordedNode]
    since: float
    until: float
    now: float
    """Up to which the jobs that still run are counted."""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class _Pair:
    work: Work
    course: Course
    happened: float
    berth: float


def compare(period: Period, settings: Settings, saves: bool, progress: Callable[[int], Callable[[], object]]) -> Report:
    """`progress` is told how many jobs there are, and gives what to call as each ends."""
    nodes = sorted(usual_nodes(period.nodes, period.until - period.since), key=lambda node: node.name)
    found = (work_of(job, settings, period.since, period.now, saves) for job in period.jobs)
    works = sorted(filter(None, found), key=lambda work: work.job.submit)
    if not any(work.delay is not None for work in works):
        raise InputError(f"no job was submitted after {timestamp(period.since)} and has run; record for longer")
    if not nodes:
        raise InputError("no node with whole GPUs was recorded in that time; shared and DRA nodes are not replayed")
    scenario = Scenario(nodes, [work.job for work in works], settings, measured_until=period.until)
    outcome, courses = replay_each(scenario, "berth", progress(len(works)))
    pairs = [
        _Pair(work, course, work.delay, course.end - work.job.submit - work.job.duration)
        for work, course in zip(works, courses, strict=True)
        if work.delay is not None and course.end is not None and not course.cut_short
    ]
    if not pairs:
        raise InputError("Berth could run none of the jobs: each exceeds the nodes of that time, or its queue's limit")
    whole, gpus = _group("all jobs", pairs), sum(node.whole_devices[1] for node in nodes)
    gangs = [pair for pair in pairs if pair.work.recorded.gang]
    spread, spread_by_berth = _spread(gangs, nodes)
    happened = _as_it_happened(period, works[0].job.submit, gpus, whole.happened, spread, saves)
    berth = Side(
        delay_seconds=whole.berth,
        allocation=outcome.allocation,
        spread_gangs=spread_by_berth,
        partial_gpu_hours=0,
        lost_gpu_hours=sum(course.gpu_seconds_lost for course in courses) / HOUR,
    )
    by_size, by_team = _by_size(pairs), _by_team(pairs)
    differences = list(_differences(happened, berth, by_size, by_team))
    worse = [text for sign, text in differences if sign > 0]
    warnings = [*period.warnings, *_left_out(period, works, courses), *_about_queues(period, settings)]
    return Report(
        since=timestamp(period.since),
        until=timestamp(period.until),
        schedulers=sorted({pair.work.recorded.scheduler for pair in pairs}),
        nodes=len(nodes),
        gpus=gpus,
        jobs=len(pairs),
        gangs=len(gangs),
        verdict=_verdict(whole, bool(worse)),
        better=[text for sign, text in differences if sign < 0],
        worse=worse,
        happened=happened,
        berth=berth,
        by_size=by_size,
        by_team=by_team,
        use=_use("all teams", period.jobs, period),
        use_by_team=[_use(team, jobs, period) for team, jobs in _teams(period.jobs, lambda job: job).items()],
        assumptions=list(_assumptions(len(nodes), settings, saves)),
        warnings=warnings,
    )


def _as_it_happened(period: Period, first: float, gpus: int, delay: Delay, spread: int | None, saves: bool) -> Side:
    def within(run: RecordedRun) -> float:
        return share_within(run, first, period.until, period.now)

    runs, lost = [run for job in period.jobs for run in job.runs], [lost_runs(job, saves) for job in period.jobs]
    return Side(
        delay_seconds=delay,
        allocation=sum(run.gpu_hours * within(run) for run in runs) * HOUR / gpus / max(period.until - first, 1),
        spread_gangs=spread,
        partial_gpu_hours=sum(run.partial_gpu_hours * within(run) for run in runs),
        lost_gpu_hours=sum((run.gpu_hours - run.partial_gpu_hours) * within(run) for own in lost for run in own),
    )


def _group(name: str, pairs: Sequence[_Pair]) -> Group:
    jobs = [pair.work.job for pair in pairs]
    happened, berth = [pair.happened for pair in pairs], [pair.berth for pair in pairs]
    return Group(name=name, jobs=len(jobs), happened=Delay.over(happened, jobs), berth=Delay.over(berth, jobs))


def _by_size(pairs: Sequence[_Pair]) -> list[Group]:
    groups: dict[str, list[_Pair]] = {name: [] for _, name in _SIZES}
    for pair in pairs:
        groups[next(name for most, name in _SIZES if pair.work.recorded.gpus <= most)].append(pair)
    return [_group(name, own) for name, own in groups.items() if own]


def _teams(items: Sequence[Item], job_of: Callable[[Item], RecordedJob]) -> dict[str, list[Item]]:
    """A team is a queue, or where there is only one, a namespace."""
    by_queue, groups = len({job_of(item).queue for item in items}) > 1, defaultdict(list)
    for item in items:
        groups[job_of(item).queue if by_queue else job_of(item).namespace].append(item)
    return dict(sorted(groups.items()))


def _by_team(pairs: Sequence[_Pair]) -> list[Group]:
    return [_group(name, own) for name, own in _teams(pairs, lambda pair: pair.work.recorded).items()]


def _use(name: str, jobs: Sequence[RecordedJob], period: Period) -> TeamUse:
    """A job that ran partly outside the period counts by its share of GPU-hours inside."""
    sums = defaultdict[str, float](float, gpu_hours=0)
    for job in filter(lambda job: job.gpu_hours, jobs):
        inside = sum(run.gpu_hours * share_within(run, period.since, period.until, period.now) for run in job.runs)
        for field in ("gpu_hours", *GpuHours.model_fields):
            if (amount := getattr(job, field)) is not None:
                sums[field] += amount * inside / job.gpu_hours
    return TeamUse(name=name, **sums)


def _spread(gangs: Sequence[_Pair], nodes: Sequence[Node]) -> tuple[int | None, int | None]:
    fleet = Fleet(nodes)
    levels = [level for level in reversed(fleet.fabric.levels) if level != NVLINK]
    if len(levels) < 2:
        return None, None
    network = network_of(fleet)

    @cache
    def fewest(product: str, pods: int, gpus: int) -> int:
        sizes = np.array([node.whole_devices[1] * (node.product == product) for node in nodes])
        return fewest_leaves(network, sizes, pods, gpus // pods)

    needed = [fewest(pair.work.job.product, pair.work.job.nodes, pair.work.job.gpus) for pair in gangs]
    happened = (pair.work.recorded.runs[-1].spans.get(levels[1], 1) for pair in gangs)
    replayed = (pair.course.leaves or 1 for pair in gangs)
    return sum(map(int.__gt__, happened, needed)), sum(map(int.__gt__, replayed, needed))


def _sign(happened: float, berth: float, least: float) -> int:
    """Above 0 where Berth's is clearly the higher."""
    if abs(berth - happened) <= max(least, _MARGIN * max(happened, berth)):
        return 0
    return 1 if berth > happened else -1


def _differences(happened: Side, berth: Side, by_size: list[Group], by_team: list[Group]) -> Iterator[tuple[int, str]]:
    delays = [
        ("the mean delay", happened.delay_seconds.mean, berth.delay_seconds.mean),
        ("the delay by GPU", happened.delay_seconds.by_gpu, berth.delay_seconds.by_gpu),
        ("the longest delay", happened.delay_seconds.longest, berth.delay_seconds.longest),
        *((f"the mean delay of jobs of {one.name}", one.happened.mean, one.berth.mean) for one in by_size),
        *((f"the mean delay of team {one.name}", one.happened.mean, one.berth.mean) for one in by_team),
    ]
    for what, before, after in delays:
        yield _sign(before, after, _LEAST_SECONDS), f"{what}, {roughly(after)} against {roughly(before)}"
    for what, before, after in (
        ("spread gangs", happened.spread_gangs or 0, berth.spread_gangs or 0),
        ("GPU-hours held by jobs that started in part", happened.partial_gpu_hours, berth.partial_gpu_hours),
        ("GPU-hours of work lost", happened.lost_gpu_hours, berth.lost_gpu_hours),
    ):
        yield _sign(before, after, 0.5), f"{what}, {after:,.0f} against {before:,.0f}"


def _verdict(whole: Group, anything_worse: bool) -> str:
    before, after = whole.happened.mean, whole.berth.mean
    how = {-1: "sooner", 0: "at about the same time", 1: "later"}[sign := _sign(before, after, _LEAST_SECONDS)]
    but = " It did worse in some respects." if anything_worse and sign <= 0 else ""
    return (
        f"In the replay, Berth finished the average job {how}: its delay was {roughly(after)}, "
        f"where it had been {roughly(before)}.{but}"
    )


def _left_out(period: Period, works: Sequence[Work], courses: Sequence[Course]) -> Iterator[str]:
    if never_ran := sum(not job.runs for job in period.jobs):
        yield f"{counted(never_ran, 'job')} never started, so their length is unknown, and they are on neither side"
    if cut_short := sum(course.cut_short for course in courses):
        yield f"{counted(cut_short, 'job')} reached a queue's time limit in the replay, and count in no delay"
    if not_run := [work for work, course in zip(works, courses, strict=True) if course.end is None]:
        share = sum(work.recorded.gpu_hours for work in not_run) / (sum(work.recorded.gpu_hours for work in works) or 1)
        names = listed(f"{work.recorded.namespace}/{work.recorded.name}" for work in not_run)
        yield (
            f"Berth could not run {counted(len(not_run), 'job')} on these nodes and quotas ({names}), with {share:.0%} "
            f"of the GPU-hours{'; so the replay had an emptier cluster' if share > _TOO_MUCH_LEFT_OUT else ''}"
        )


def _about_queues(period: Period, settings: Settings) -> Iterator[str]:
    queues = {job.queue for job in period.jobs} - {DEFAULT_QUEUE}
    if queues and not settings.queues:
        yield "the jobs were in queues, and the replay had no quotas; give the settings from `berth import` as --config"
    elif unknown := queues - settings.queues.keys():
        yield f"the settings have no queue {listed(unknown)}, so those jobs were replayed in their namespace's"


def _assumptions(nodes: int, settings: Settings, saves: bool) -> Iterator[str]:
    yield "A job's delay is the time that it waited, held GPUs without its whole gang, or did work that was then lost."
    yield "The same jobs come at the same times. People who waited less might have submitted more."
    yield "Each job takes as long as it did. Berth gets no credit for the speed of a closer placement."
    yield "A job that held its GPUs idle holds them as long in the replay."
    yield "Berth is not told how long any job will take."
    yield "Each job is one gang of the most GPU pods that it had at once, so in the replay none starts in part."
    yield "A job stays on the GPU model that it used. Its CPU, memory, affinities and volumes are not replayed."
    yield f"There are always {counted(nodes, 'node')}, with as many GPUs as took pods on average. None fails."
    yield (
        f"The quotas are those of {counted(len(settings.queues), 'queue')}."
        if settings.queues
        else "There are no quotas."
    )
    if saves:
        yield f"A job that is stopped keeps its progress. In the replay alone, each restart costs {RESTART_SECONDS} s."
    else:
        yield "A job that is stopped starts again from nothing. If yours save checkpoints, ask again with --saves."
    yield "Jobs from before the period take up room, and count in no delay. Those that still run end with it."
    yield "Pods start and stop at once in the replay, so a difference under a minute is counted as none."
