"""Berth's real engine in a replay. This stands in for kube-scheduler and for the controller of Jobs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.engine import Engine
from scheduler.model import hami, keys
from scheduler.model.actions import (
    WITHHELD,
    Action,
    Bind,
    Fault,
    Nominate,
    Note,
    Removal,
    Remove,
    SetSuspended,
    Step,
    Work,
)
from scheduler.model.gpu_use import GpuUse, PodUse
from scheduler.model.node import PRODUCT_KEYS, Node
from scheduler.model.objects import Workload, WorkloadRole
from scheduler.model.pod import Constraints, Owner, Pod, Shape, shared
from scheduler.model.resources import PODS, resources
from scheduler.model.selectors import CORDON, NOT_READY, equalities
from scheduler.model.settings import Settings
from scheduler.model.suspension import Switch
from scheduler.model.tenancy import queue_of
from scheduler.sim.kube_scheduler import schedule
from scheduler.sim.policies import Changes, Run, Stop

_STOPS = {"Moved": Stop.MOVED, "TakenBack": Stop.TAKEN_BACK, "TimeLimit": Stop.TIME_LIMIT, "Idle": Stop.IDLE}
"""By the reason of the Event."""
_READING_SECONDS = 300
"""Longer than in a cluster, to keep a replay quick."""


@dataclass(eq=False)
class _Job:
    run: Run
    workload: Workload
    switch: Switch
    uids: dict[int, str] = field(default_factory=dict)
    """Of its pods, by rank."""


class Berth:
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
        self._queues = settings.queues
        self._scheduler_name = min(settings.direct_names, default=settings.served_names[0])
        self._needs_kube_scheduler = not settings.direct_names
        self._jobs: dict[str, _Job] = {}
        """By UID."""
        self._members: dict[str, tuple[_Job, int]] = {}
        """By UID, with the rank."""
        self._to_create: list[tuple[_Job, Sequence[int], float | None]] = []
        """Pods, with the time of their creation if that is not now."""
        self._removed: dict[str, Run] = {}
        """By UID, in this round."""
        self._idle_since: dict[str, float] = {}
        """By the job's UID, in queues that do anything about it."""
        self._settings, self._read_at = settings, -math.inf
        self._serial = count()
        for node in self._nodes:
            self._engine.apply(node)
        self._engine.set_deciding(True)

    @property
    def next_due(self) -> float:
        return min(self._engine.next_due, self._read_at + _READING_SECONDS if self._idle_since else math.inf)

    def snapshot(self) -> Snapshot:
        return self._engine.snapshot()

    def submit(self, run: Run) -> None:
        template, switch = self._template(run), Switch(spare_failures=math.inf, created=run.job.submit)
        roles = (WorkloadRole("", run.pods, template),)
        workload = Workload("Job", template.namespace, template.name, template.name, roles, switch=switch)
        job = self._jobs[workload.uid] = _Job(run, workload, switch)
        self._engine.apply(workload)
        self._to_create.append((job, range(run.pods), run.job.submit))

    def finish(self, run: Run) -> None:
        job = self._jobs.pop(_name(run))
        self._delete_pods(job)
        self._engine.remove(job.workload.key)
        self._idle_since.pop(job.workload.uid, None)

    def fall_idle(self, run: Run, now: float) -> None:
        """The engine has yet to hear that its pods are running, since nothing else depends on that."""
        job = self._jobs[_name(run)]
        template = job.workload.roles[0].template
        if self._settings.tree.when_idle(queue_of(template, "", self._settings)[0]) != "report":
            self._idle_since[job.workload.uid] = now
            pods = self._engine.snapshot().pods
            for uid in job.uids.values():
                self._engine.apply(replace(pods[uid], phase="Running", ready_since=pods[uid].started))

    def _read_use(self) -> None:
        """Only the idle are measured, which comes to the same."""
        now, jobs = self._now, self._jobs
        pods = {
            uid: PodUse(0, 0, since, now) for job, since in self._idle_since.items() for uid in jobs[job].uids.values()
        }
        self._engine.gpu_use_read(GpuUse(now, now, pods))
        self._read_at = now

    def _delete_pods(self, job: _Job) -> None:
        self._to_create = [entry for entry in self._to_create if entry[0] is not job]
        while job.uids:
            self._delete(job.uids.popitem()[1])

    def _delete(self, uid: str) -> None:
        self._engine.remove(("Pod", uid))
        del self._members[uid]

    def set_ready(self, row: int, ready: bool) -> None:
        taint = NOT_READY if self._recovers else CORDON
        self._engine.apply(replace(self._nodes[row], taints=() if ready else (taint,)))

    def replace_pods(self, run: Run, row: int) -> bool:
        job, ranks = self._jobs[_name(run)], [rank for rank, at in run.rows.items() if at == row]
        if not self._recovers or len(ranks) == len(run.rows):
            return False
        for rank in ranks:
            del run.rows[rank]
            self._delete(job.uids.pop(rank))
        self._to_create.append((job, ranks, None))
        return True

    def _template(self, run: Run) -> Pod:
        name, job = _name(run), run.job
        amounts = {self._device: run.gpus_per_pod, PODS: 1}
        if self._shares_cards and job.part < 1:
            amounts[hami.PERCENT] = math.ceil(round(100 * job.part, 6))
        constraints = Constraints(((equalities({PRODUCT_KEYS[0]: job.product}),),) if job.product else ())
        shape = shared(Shape(resources(amounts), constraints))
        containers = (hami.container_of(amounts),) * self._shares_cards
        queued = job.queue in self._queues
        labels = ({keys.GANG: name} if run.pods > 1 else {}) | ({keys.QUEUE: job.queue} if queued else {})
        notes = {keys.REQUIRED_TOPOLOGY: job.required} if job.required else {}
        if job.spares and self._recovers:
            notes[keys.SPARES] = str(job.spares)
        notes |= {keys.MOVABLE: "true"} if job.movable else {}
        notes |= {keys.SAVES_ON_STOP: "true"} if job.saves else {}
        namespaces = self._queues[job.queue].namespaces if queued else []
        return Pod(
            "",
            namespaces[0] if namespaces else "sim",
            name,
            shape,
            labels,
            notes,
            owner=Owner("Job", name, name),
            scheduler=self._scheduler_name,
            containers=containers,
            priority=job.priority,
            time_limit=self._time_limit and max(job.time_limit or 0, self._time_limit * job.duration),
        )

    def _create_pods(self) -> None:
        to_create, self._to_create = self._to_create, []
        for job, ranks, created in to_create:
            template = replace(job.workload.roles[0].template, created=self._now if created is None else created)
            for rank in ranks:
                name = f"{template.name}-{rank}"
                pod = replace(template, uid=f"{name}.{next(self._serial)}", name=name)
                self._members[pod.uid], job.uids[rank] = (job, rank), pod.uid
                self._engine.apply(pod)
                if self._needs_kube_scheduler and job.run.pods == 1:
                    schedule(self._engine, pod, self._names)

    def decide(self, now: float) -> Changes:
        """It returns after each stop, since what is started next may be the same job."""
        self._now, self._removed, changes = now, {}, Changes()
        if self._idle_since and now >= self._read_at + _READING_SECONDS:
            self._read_use()
        while not changes.stopped:
            self._create_pods()
            actions = self._engine.advance()
            while actions:
                for action in actions:
                    self._carry_out(action, changes)
                actions = self._engine.take_actions()
            if not self._to_create and self._engine.next_due > now:
                break
        return changes

    def _carry_out(self, action: Action, changes: Changes) -> None:
        match action:
            case Bind() | Remove() | SetSuspended() if not self._engine.clear_to_send(action):
                self._engine.write_finished(action, WITHHELD)
            case Bind(pod, node):
                self._engine.write_finished(action, None)
                job, rank = self._members[pod.uid]
                job.run.rows[rank] = self._rows[node]
                if len(job.run.rows) == job.run.pods:
                    changes.started.append(job.run)
            case Nominate(pod, node) if node and pod.uid in self._members:
                schedule(self._engine, pod, [node])
            case SetSuspended():
                self._engine.write_finished(action, None)
                self._set_suspended(action, changes)
            case Remove(pod, how):
                self._engine.write_finished(action, None)
                if how is not Removal.DRY_EVICTION and pod.uid in self._members:
                    job = self._members[pod.uid][0]
                    self._stop(job, changes)
                    self._to_create.append((job, range(job.run.pods), job.run.job.submit))
            case Note(pod, reason) if pod.uid in self._removed and reason in _STOPS:
                changes.stopped[self._removed[pod.uid]] = _STOPS[reason]
            case Work():
                self._engine.work_finished(action, action.run())
            case Fault(_, error):
                raise error

    def _stop(self, job: _Job, changes: Changes) -> None:
        self._removed |= dict.fromkeys(job.uids.values(), job.run)
        changes.stopped[job.run] = Stop.PREEMPTED
        self._delete_pods(job)

    def _set_suspended(self, write: SetSuspended, changes: Changes) -> None:
        if (job := self._jobs.get(write.job.uid)) is None or write.step is Step.DRY_SUSPEND:
            return
        record, was_suspended = write.signer.signed(write.record, ""), job.switch.suspended
        if write.step.suspends:
            self._stop(job, changes)
        elif was_suspended:
            record = replace(record, resumed=self._now)
            self._to_create.append((job, range(job.run.pods), None))
        kept = None if write.step is Step.RELEASE else record
        job.switch = replace(job.switch, suspended=write.step.suspends, record=kept)
        self._engine.apply(replace(job.workload, switch=job.switch))


def _name(run: Run) -> str:
    return f"{run.number:08}.{run.attempt}"
