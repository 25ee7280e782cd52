"""Who decides during a replay: Berth's real engine, driven through its verbs, or a baseline's rule."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from scheduler.engine import Engine
from scheduler.model import keys
from scheduler.model.actions import WITHHELD, Action, Bind, Fault, Nominate, Removal, Remove, Work
from scheduler.model.node import Node
from scheduler.model.pod import Constraints, Pod, Shape, shared
from scheduler.model.resources import PODS, resources
from scheduler.model.selectors import Toleration
from scheduler.model.settings import Settings
from scheduler.placement.fleet import Fleet
from scheduler.sim.baselines import Network, Rule
from scheduler.sim.kube_scheduler import schedule
from scheduler.sim.trace import Job
from topology.fabric import CLUSTER
from topology.schemes import NVLINK


@dataclass(eq=False)
class Run:
    """One job in a replay."""

    number: int
    job: Job
    pods: int
    gpus_per_pod: int
    rows: list[int] = field(default_factory=list)
    started: float | None = None
    attempt: int = 0


@dataclass
class Changes:
    started: list[Run] = field(default_factory=list)
    preempted: list[Run] = field(default_factory=list)


class Policy(Protocol):
    @property
    def next_due(self) -> float: ...
    def submit(self, run: Run) -> None: ...
    def finish(self, run: Run) -> None: ...
    def decide(self, now: float) -> Changes:
        """Sets the rows of what it starts. What it preempts is already off its nodes, and is submitted again."""


def network_of(fleet: Fleet) -> Network:
    levels = [level for level in reversed(fleet.fabric.levels) if level != NVLINK]
    return Network([np.arange(len(fleet)), *(fleet.fabric.domain_of[level] for level in (*levels[1:], CLUSTER))])


class Baseline:
    """Jobs start whole, by priority and then age, and one that does not fit blocks nobody."""

    next_due = math.inf

    def __init__(self, fleet: Fleet, rule: Rule) -> None:
        self._network, self._rule = network_of(fleet), rule
        self._free = np.array([fleet.node(row).whole_devices[1] for row in range(len(fleet))], np.int64)
        self._waiting: dict[tuple[int, int, int], deque[Run]] = {}

    def submit(self, run: Run) -> None:
        self._waiting.setdefault((-run.job.priority, run.pods, run.gpus_per_pod), deque()).append(run)

    def finish(self, run: Run) -> None:
        np.add.at(self._free, run.rows, run.gpus_per_pod)

    def decide(self, now: float) -> Changes:
        changes, hopeful = Changes(), {kind for kind, runs in self._waiting.items() if runs}
        while hopeful:
            kind = min(hopeful, key=lambda kind: (kind[0], self._waiting[kind][0].number))
            run = self._waiting[kind][0]
            slots = self._free // run.gpus_per_pod
            if slots.sum() >= run.pods:
                run.rows = self._rule(self._network, self._free, slots, run.pods)
                np.subtract.at(self._free, run.rows, run.gpus_per_pod)
                changes.started.append(self._waiting[kind].popleft())
            if not run.rows or not self._waiting[kind]:
                hopeful.remove(kind)
        return changes


class Berth:
    """Stands in for kube-scheduler, offering every node; the decisions are the engine's own."""

    def __init__(self, nodes: Sequence[Node], device: str, settings: Settings, time_limit: float | None) -> None:
        """With `time_limit`, each job has that multiple of its duration as its deadline."""
        self._now, self._device, self._time_limit = 0.0, device, time_limit
        self._engine = Engine(settings, lambda: self._now, reports=False)
        self._rows = {node.name: row for row, node in enumerate(nodes)}
        self._names = list(self._rows)
        self._scheduler_name, self._queues = settings.scheduler_names[0], settings.queues
        self._runs: dict[str, Run] = {}
        self._new: list[Run] = []
        for node in nodes:
            self._engine.apply(node)
        self._engine.set_deciding(True)

    @property
    def next_due(self) -> float:
        return self._engine.next_due

    def submit(self, run: Run) -> None:
        self._new.append(run)

    def finish(self, run: Run) -> None:
        for rank in range(run.pods):
            uid = f"{run.number:08}.{run.attempt}-{rank}"
            self._engine.remove(("Pod", uid))
            del self._runs[uid]

    def _pods(self, run: Run) -> list[Pod]:
        name, job = f"{run.number:08}.{run.attempt}", run.job
        tolerant = Constraints(tolerations=(Toleration(operator="Exists"),))
        shape = shared(Shape(resources({self._device: run.gpus_per_pod, PODS: 1}), tolerant))
        queued = job.queue in self._queues
        labels = ({keys.GANG: name} if run.pods > 1 else {}) | ({keys.QUEUE: job.queue} if queued else {})
        notes = {keys.GANG_SIZE: str(run.pods)}
        limit = self._time_limit and self._time_limit * job.duration
        template = Pod(
            "",
            "sim",
            "",
            shape,
            labels,
            notes,
            scheduler=self._scheduler_name,
            priority=job.priority,
            created=job.submit,
            time_limit=limit,
        )
        return [replace(template, uid=f"{name}-{rank}", name=f"{name}-{rank}") for rank in range(run.pods)]

    def decide(self, now: float) -> Changes:
        self._now, changes = now, Changes()
        for run in self._new:
            pods = self._pods(run)
            for pod in pods:
                self._runs[pod.uid] = run
                self._engine.apply(pod)
            if run.pods == 1:
                schedule(self._engine, pods[0], self._names)
        self._new.clear()
        while actions := self._engine.advance():
            for action in actions:
                self._carry_out(action, changes)
        return changes

    def _carry_out(self, action: Action, changes: Changes) -> None:
        match action:
            case Nominate(pod, node) if node and pod.uid in self._runs:
                schedule(self._engine, pod, [node])
            case Bind() | Remove() if not self._engine.clear_to_send(action):
                self._engine.write_finished(action, WITHHELD)
            case Bind(pod, node):
                self._engine.write_finished(action, None)
                run = self._runs[pod.uid]
                run.rows.append(self._rows[node])
                if len(run.rows) == run.pods:
                    changes.started.append(run)
            case Remove(pod, how):
                self._engine.write_finished(action, None)
                if how is not Removal.DRY_EVICTION and pod.uid in self._runs:
                    changes.preempted.append(self._runs[pod.uid])
                    self.finish(self._runs[pod.uid])
            case Work():
                self._engine.work_finished(action, action.run())
            case Fault(_, error):
                raise error
