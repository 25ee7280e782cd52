"""A made-up month on the demo cluster, under a scheduler that places pods one by one on the emptiest node."""

import heapq
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from scheduler.history.writer import Writer
from scheduler.kube import samples
from scheduler.kube.kinds import NODES, PODS
from scheduler.model.gpu_use import GpuUse, Holder, PodUse
from scheduler.model.history import DAY, Stop
from scheduler.model.pod import Owner
from scheduler.model.resources import NVIDIA_GPU
from scheduler.model.settings import Settings
from scheduler.recorder.journal import Journal
from scheduler.recorder.sightings import (
    DELETED,
    FAILED,
    SUCCEEDED,
    ControllerSighting,
    End,
    NodeSighting,
    PodSighting,
    Reason,
    Seen,
    key_of,
)
from scheduler.recorder.sources import OTHER_SOURCES

_DAYS, _QUIET_DAYS, _JOBS = 30, 2, 600
_BROKEN_NODE = "d5"
_SCHEDULER = "default-scheduler"
_KINDS = {
    # By namespace and name: how common it is, its pods, GPUs for each, mean hours, and priority.
    ("research", "pretrain"): (1, (8, 12, 16), 8, 26, 0),
    ("research", "finetune"): (4, (2, 4, 4), 8, 12, 0),
    ("vision", "detect"): (3, (1, 2), 8, 14, 0),
    ("dev", "sweep"): (10, (1,), 2, 10, 0),
    ("dev", "notebook"): (5, (1,), 1, 12, 0),
    ("serving", "evaluate"): (2, (1,), 8, 2, 100),
}
_USE = {"pretrain": (0.92, 0), "finetune": (0.8, 0), "detect": (0.65, 0.05), "notebook": (0.3, 0.7)}
"""By name: how busy its GPUs are, and for what share of its time it is left idle at the end."""


@dataclass(eq=False)
class _Job:
    controller: ControllerSighting
    priority: int
    seconds: float
    outcome: str
    attempt: int = 0
    pods: list[PodSighting] = field(default_factory=list)


def _jobs(chance: random.Random, began: float) -> Iterator[_Job]:
    kinds = chance.choices(list(_KINDS), [kind[0] for kind in _KINDS.values()], k=_JOBS)
    times = sorted(began + chance.randrange((_DAYS - _QUIET_DAYS) * DAY) for _ in kinds)
    for number, ((namespace, stem), at) in enumerate(zip(kinds, times, strict=True)):
        _, sizes, each, hours, priority = _KINDS[namespace, stem]
        pods, user = chance.choice(sizes), f"{namespace}-user-{chance.randint(1, 3)}"
        name = stem if stem == "finetune" and number % 25 == 0 else f"{stem}-{number}"
        controller = ControllerSighting(str(number), "Job", namespace, name, at, user=user, gpus=pods * each, pods=pods)
        seconds = round(3600 * hours * chance.uniform(0.2, 1.8))
        yield _Job(controller, priority, seconds, FAILED if chance.random() < 0.1 else SUCCEEDED)


class _Month:
    def __init__(self, journal: Journal, free: dict[str, int], chance: random.Random) -> None:
        self._journal, self._free, self._chance, self._now = journal, free, chance, 0.0
        self._live: list[_Job] = []
        self._events: list[tuple[float, str, int, _Job]] = []

    def play(self, jobs: Iterator[_Job], until: float) -> None:
        self._events = sorted((job.controller.created, job.controller.uid, 0, job) for job in jobs)
        while self._events:
            when, _, attempt, job = heapq.heappop(self._events)
            self._now = min(when, until)
            if not attempt:
                self._live.append(job)
                self._show(job.controller)
                self._create_pods(job)
            elif attempt == job.attempt:
                outcome = FAILED if any(pod.node == _BROKEN_NODE for pod in job.pods) else job.outcome
                self._end_pods(job, outcome)
                self._show(replace(job.controller, end=End(self._now, outcome)))
                self._live.remove(job)
            for waiting in sorted(self._live, key=lambda one: -one.priority):
                self._place(waiting)

    def _show(self, sighting: PodSighting | ControllerSighting) -> None:
        self._journal.see(Seen(key_of(sighting.kind, sighting.namespace, sighting.uid), sighting), self._now)

    def _create_pods(self, job: _Job) -> None:
        top, job.attempt = job.controller, job.attempt + 1
        each = int(top.gpus) // top.pods
        why = Reason(self._now, "unschedulable", f"no node has {each} GPUs free")
        pod = PodSighting("", PODS.name, top.namespace, top.name, self._now, Owner(top.kind, top.name, top.uid))
        pod = replace(
            pod, scheduler=_SCHEDULER, requests=((NVIDIA_GPU, each),), priority=job.priority, minimum=top.pods
        )
        job.pods = [replace(pod, uid=f"{top.uid}.{job.attempt}.{rank}", reason=why) for rank in range(top.pods)]
        for one in job.pods:
            self._show(replace(one, reason=None))

    def _measure(self, job: _Job) -> None:
        activity, idle_share = _USE.get(job.controller.name.partition("-")[0], (0.5, 0))
        began = max(pod.bound for pod in job.pods)
        idle_from = self._now - idle_share * (self._now - began)
        for since, until, use in (
            (began, idle_from, PodUse(activity, activity)),
            (idle_from, self._now, PodUse(0, 0, idle_from)),
        ):
            self._journal.count_use(GpuUse(since, until, {pod.uid: use for pod in job.pods}))

    def _end_pods(self, job: _Job, outcome: str, stop: Stop | None = None) -> None:
        if all(pod.node for pod in job.pods):
            self._measure(job)
        for pod in job.pods:
            self._show(replace(pod, reason=None, stop=stop, end=End(self._now, outcome)))
            if pod.node:
                self._free[pod.node] += pod.requests[0][1]

    def _place(self, job: _Job) -> None:
        if not (pending := [pod for pod in job.pods if not pod.node]):
            return None
        for pod in pending:
            gpus = pod.requests[0][1]
            if max(self._free.values()) < gpus and job.priority:
                self._preempt_for(job)
            if (most := max(self._free.values())) < gpus:
                return self._show(pod)
            pod.node = self._chance.choice([node for node, free in self._free.items() if free == most])
            pod.bound, pod.reason = self._now, None
            pod.holder = Holder(pod.namespace, pod.name, gpus, self._now, self._now)
            self._free[pod.node] -= gpus
            self._show(pod)
        return heapq.heappush(self._events, (self._now + job.seconds, job.controller.uid, job.attempt, job))

    def _preempt_for(self, job: _Job) -> None:
        whole_nodes = (one for one in self._live if one.pods[0].node and one.pods[0].requests == job.pods[0].requests)
        if victims := [one for one in whole_nodes if one.priority < job.priority]:
            why = f"{_SCHEDULER}: preempting to accommodate a higher priority pod"
            self._end_pods(victims[-1], DELETED, Stop(self._now, "preempted", _SCHEDULER, why, job.pods[0].uid))
            self._create_pods(victims[-1])


def record_demo(location: str, now: float) -> None:
    """The same jobs each time, all ended by now."""
    writer, settings, chance, began = Writer(location), Settings(), random.Random(1), int(now) - _DAYS * DAY
    journal, source = Journal(writer.take_over(""), settings), next(one for one in OTHER_SOURCES if one.kind is NODES)
    documents = (one for one in samples.demo() if one["kind"] == NODES.name)
    nodes = [seen for one in documents if (seen := source.seen(msgspec.json.encode(one), settings, began))]
    nodes = [seen for seen in nodes if isinstance(node := seen.sighting, NodeSighting) and node.product == samples.H100]
    journal.see_all(NODES.resource, nodes, began)
    journal.see_all(PODS.resource, [], began)
    free = {node.name: node.gpus for _, node, _ in nodes if isinstance(node, NodeSighting) and node.usable}
    _Month(journal, free, chance).play(_jobs(chance, began), now)
    journal.heard = now
    with journal.saving() as batch:
        writer.write(batch)
    writer.database.close()
