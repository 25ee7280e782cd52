"""Who decides during a replay: Berth's real engine, driven through its verbs, or a baseline's rule."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.engine import Engine
from scheduler.model import hami, keys
from scheduler.model.actions import WITHHELD, Action, Bind, Fault, Nominate, Note, Removal, Remove, Work
from scheduler.model.node import Node
from scheduler.model.pod import Owner, Pod, Shape, shared
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.resources import PODS, resources
from scheduler.model.selectors import CORDON, NOT_READY
from scheduler.model.settings import Settings
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Ints
from scheduler.sim.baselines import Network, Rule
from scheduler.sim.kube_scheduler import schedule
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


@dataclass
class Changes:
    started: list[Run] = field(default_factory=list)
    """Every pod of these has a node, for the first time or again."""
    preempted: list[Run] = field(default_factory=list)
    moved: set[Run] = field(default_factory=set)
    """Those of the preempted that were only moved."""


class Policy(Protocol):
    @property
    def next_due(self) -> float: ...
    def submit(self, run: Run) -> None: ...
    def finish(self, run: Run) -> None: ...
    def set_ready(self, row: int, ready: bool) -> None: ...
    def replace_pods(self, run: Run, row: int) -> bool:
        """Its pods on a failed node are deleted. False if the policy would rather have the whole job back in line."""

    def decide(self, now: float) -> Changes:
        """Sets the rows of what it starts. What it preempts is already off its nodes, and is submitted again."""


def network_of(fleet: Fleet) -> Network:
    levels = [level for level in reversed(fleet.fabric.levels) if level != NVLINK]
    return Network([np.arange(len(fleet)), *(fleet.fabric.domain_of[level] for level in (*levels[1:], CLUSTER))])


def in_fewest_leaves(network: Network, gpus: Ints, run: Run, rows: Iterable[int]) -> bool:
    """As few as an empty cluster allows, where the nodes have these GPUs."""
    leaf_of = network.tiers[1]
    largest_first = np.sort(np.bincount(leaf_of, gpus // run.gpus_per_pod))[::-1]
    return len(set(leaf_of[list(rows)].tolist())) <= int(np.searchsorted(np.cumsum(largest_first), run.pods)) + 1


class Baseline:
    """Jobs start whole, by priority and then age, and one that does not fit blocks nobody."""

    def __init__(self, fleet: Fleet, rule: Rule, patience: Callable[[str], float]) -> None:
        """`patience` is by queue. A job that waits for the fewest leaves holds nothing meanwhile."""
        self._network, self._rule, self._patience = network_of(fleet), rule, patience
        self._size = np.array([fleet.node(row).whole_devices[1] for row in range(len(fleet))], np.int64)
        self._free, self._patient_until, self.next_due = self._size.copy(), dict[Run, float](), math.inf
        self._fabric, self._ready = fleet.fabric, np.ones(len(fleet), np.bool_)
        self._waiting: dict[tuple[int, int, int, str], list[tuple[int, Run]]] = {}

    def submit(self, run: Run) -> None:
        kind = -run.job.priority, run.pods, run.gpus_per_pod, run.job.required
        heapq.heappush(self._waiting.setdefault(kind, []), (run.number, run))

    def finish(self, run: Run) -> None:
        np.add.at(self._free, list(run.rows.values()), run.gpus_per_pod)

    def set_ready(self, row: int, ready: bool) -> None:
        self._ready[row] = ready

    def replace_pods(self, run: Run, row: int) -> bool:
        return False

    def _slots(self, run: Run) -> Ints:
        """With a required level, only those in the tightest domain that holds the job."""
        slots: Ints = self._free // run.gpus_per_pod * self._ready
        if run.job.required:
            domain_of = self._fabric.domain_of[self._fabric.resolve(run.job.required)]
            room = np.bincount(domain_of, slots)
            slots *= domain_of == np.where(room >= run.pods, room, np.inf).argmin()
        return slots

    def _would_rather_wait(self, alike: list[tuple[int, Run]], rows: list[int], now: float) -> bool:
        first = alike[0][1]
        if not self._patience(first.job.queue) or in_fewest_leaves(self._network, self._size, first, rows):
            return False
        for _, run in alike:
            self._patient_until.setdefault(run, now + self._patience(run.job.queue))
        if waits := now < (until := self._patient_until[first]):
            self.next_due = min(self.next_due, until)
        return waits

    def decide(self, now: float) -> Changes:
        changes, hopeful = Changes(), {kind for kind, runs in self._waiting.items() if runs}
        self.next_due = math.inf
        while hopeful:
            kind = min(hopeful, key=lambda kind: (kind[0], self._waiting[kind][0][0]))
            run = self._waiting[kind][0][1]
            slots = self._slots(run)
            rows = self._rule(self._network, self._free, slots, run.pods) if slots.sum() >= run.pods else []
            if rows and not self._would_rather_wait(self._waiting[kind], rows, now):
                np.subtract.at(self._free, rows, run.gpus_per_pod)
                run.rows = dict(enumerate(rows))
                changes.started.append(heapq.heappop(self._waiting[kind])[1])
            if not run.rows or not self._waiting[kind]:
                hopeful.remove(kind)
        return changes


class Berth:
    """Stands in for kube-scheduler, offering every node; the decisions are the engine's own."""

    def __init__(
        self, nodes: Sequence[Node], device: str, settings: Settings, time_limit: float | None, recovers: bool = True
    ) -> None:
        """With `time_limit`, each job's deadline is that multiple of its duration, or its own limit if that is later.

        Without `recovers`, a failed node only looks cordoned to the engine, and its jobs go back in line whole.
        """
        self._now, self._device, self._time_limit, self._recovers = 0.0, device, time_limit, recovers
        self._engine = Engine(settings, lambda: self._now, reports=False)
        self._nodes = [replace(node, taints=()) for node in nodes]
        self._rows = {node.name: row for row, node in enumerate(nodes)}
        self._shares_cards = any(node.chooses_cards for node in nodes)
        self._names = list(self._rows)
        self._scheduler_name, self._queues, self._tree = settings.served_names[0], settings.queues, settings.tree
        self._members: dict[str, tuple[Run, int]] = {}
        """By UID, with the rank."""
        self._uids: dict[Run, dict[int, str]] = {}
        self._new: list[tuple[Run, Sequence[int]]] = []
        self._evicted: dict[str, Run] = {}
        """By UID, in this round."""
        self._serial = count()
        for node in self._nodes:
            self._engine.apply(node)
        self._engine.set_deciding(True)

    @property
    def next_due(self) -> float:
        return self._engine.next_due

    def snapshot(self) -> Snapshot:
        return self._engine.snapshot()

    def submit(self, run: Run) -> None:
        self._new.append((run, range(run.pods)))

    def finish(self, run: Run) -> None:
        self._new = [entry for entry in self._new if entry[0] is not run]
        for uid in self._uids.pop(run).values():
            self._delete(uid)

    def _delete(self, uid: str) -> None:
        self._engine.remove(("Pod", uid))
        del self._members[uid]

    def set_ready(self, row: int, ready: bool) -> None:
        taint = NOT_READY if self._recovers else CORDON
        self._engine.apply(replace(self._nodes[row], taints=() if ready else (taint,)))

    def replace_pods(self, run: Run, row: int) -> bool:
        ranks = [rank for rank, at in run.rows.items() if at == row]
        if not self._recovers or len(ranks) == len(run.rows):
            return False
        for rank in ranks:
            del run.rows[rank]
            self._delete(self._uids[run].pop(rank))
        self._new.append((run, ranks))
        return True

    def _template(self, run: Run) -> Pod:
        name, job = f"{run.number:08}.{run.attempt}", run.job
        amounts = {self._device: run.gpus_per_pod, PODS: 1}
        if self._shares_cards and job.part < 1:
            amounts[hami.PERCENT] = math.ceil(round(100 * job.part, 6))
        shape, containers = shared(Shape(resources(amounts))), (hami.container_of(amounts),) * self._shares_cards
        queued = job.queue in self._queues
        labels = ({keys.GANG: name} if run.pods > 1 else {}) | ({keys.QUEUE: job.queue} if queued else {})
        notes = {keys.GANG_SIZE: str(run.pods)} | ({keys.REQUIRED_TOPOLOGY: job.required} if job.required else {})
        if job.spares and self._recovers:
            notes[keys.SPARES] = str(job.spares)
        movable = job.movable or self._tree.movable(job.queue if queued else DEFAULT_QUEUE)
        notes |= {keys.MOVABLE: "true"} if movable else {}
        namespaces = self._queues[job.queue].namespaces if queued else []
        return Pod(
            "",
            namespaces[0] if namespaces else "sim",
            name,
            shape,
            labels,
            notes,
            owner=Owner("StatefulSet", f"{run.number:08}", str(run.number)) if movable else None,
            scheduler=self._scheduler_name,
            containers=containers,
            priority=job.priority,
            created=self._now if run.rows else job.submit,
            time_limit=self._time_limit and max(job.time_limit or 0, self._time_limit * job.duration),
        )

    def decide(self, now: float) -> Changes:
        self._now, self._evicted, changes = now, {}, Changes()
        for run, ranks in self._new:
            template = self._template(run)
            for rank in ranks:
                name = f"{template.name}-{rank}"
                pod = replace(template, uid=f"{name}.{next(self._serial)}", name=name)
                self._members[pod.uid] = run, rank
                self._uids.setdefault(run, {})[rank] = pod.uid
                self._engine.apply(pod)
                if run.pods == 1:
                    schedule(self._engine, pod, self._names)
        self._new.clear()
        while actions := self._engine.advance():
            for action in actions:
                self._carry_out(action, changes)
        return changes

    def _carry_out(self, action: Action, changes: Changes) -> None:
        match action:
            case Nominate(pod, node) if node and pod.uid in self._members:
                schedule(self._engine, pod, [node])
            case Bind() | Remove() if not self._engine.clear_to_send(action):
                self._engine.write_finished(action, WITHHELD)
            case Bind(pod, node):
                self._engine.write_finished(action, None)
                run, rank = self._members[pod.uid]
                run.rows[rank] = self._rows[node]
                if len(run.rows) == run.pods:
                    changes.started.append(run)
            case Remove(pod, how):
                self._engine.write_finished(action, None)
                if how is not Removal.DRY_EVICTION and pod.uid in self._members:
                    self._evicted[pod.uid] = run = self._members[pod.uid][0]
                    changes.preempted.append(run)
                    self.finish(run)
            case Note(pod, "Moved") if pod.uid in self._evicted:
                changes.moved.add(self._evicted[pod.uid])
            case Work():
                self._engine.work_finished(action, action.run())
            case Fault(_, error):
                raise error
