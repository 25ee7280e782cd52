"""Replays a trace in virtual time, and measures the outcome."""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np
from msgspec.structs import replace

from scheduler.analysis.victims import RESTART_SECONDS
from scheduler.model.cards import MOST_CARDS, Card, size_of_cards
from scheduler.model.limits import MAX_GANG_SIZE, MAX_SPARES
from scheduler.model.node import Node
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.resources import NVIDIA_GPU, resources
from scheduler.model.settings import Settings
from scheduler.placement.fleet import Fleet
from scheduler.sim.baseline_policies import Baseline, Easy
from scheduler.sim.baselines import RULES
from scheduler.sim.engine_policy import Berth
from scheduler.sim.outages import TOLERATION, Outages
from scheduler.sim.outcome import MULTI_NODE, Course, Delay, Losses, Outcome, Recorded, percentiles
from scheduler.sim.policies import Policy, Run, Stop, in_fewest_leaves, network_of
from scheduler.sim.trace import Job
from topology.errors import InputError
from topology.network import CLUSTER

BASELINES = ("easy", *RULES)
POLICIES = ("berth", *BASELINES)
REQUEUE = "berth-requeue"
"""Berth's engine with no recovery: a job that loses a node goes back in line, with its age."""


@dataclass(frozen=True)
class Scenario:
    nodes: Sequence[Node]
    jobs: Sequence[Job]
    settings: Settings
    slowdown: float = 0
    deadlines: bool = False
    outages: Outages | None = None
    stop_at_last: bool = False
    """At the last submission, and not once every job has run."""
    observer: Callable[[Policy, float, Sequence[Run]], object] = lambda *_: None
    """Called after each round of decisions, with the time and the jobs that started."""
    measured_until: float | None = None
    """For shares of time, in place of the last submission."""

    def patience(self, queue: str) -> float:
        return self.settings.tree.patience(queue if queue in self.settings.queues else DEFAULT_QUEUE) or 0


def replay(scenario: Scenario, policy: str, progress: Callable[[], object] = lambda: None) -> Outcome:
    return _Replay(scenario, policy, progress).run()


def replay_each(scenario: Scenario, policy: str, progress: Callable[[], object]) -> tuple[Outcome, list[Course]]:
    """With what became of each job."""
    played = _Replay(scenario, policy, progress)
    return played.run(), played.courses


def recorded(scenario: Scenario) -> Recorded | None:
    """None for a trace without start times."""
    sizing, waits, seconds = _Replay(scenario, next(iter(RULES)), lambda: None), dict[str, list[float]](), 0.0
    runs = [(run, run.job.started) for run in sizing.runs() if run.job.started is not None]
    if not runs:
        return None
    first, last = scenario.jobs[0].submit, scenario.jobs[-1].submit
    last = last if last > first else max(start + run.job.duration for run, start in runs)
    for run, start in runs:
        waits.setdefault(_size_class(run), []).append(max(start - run.job.submit, 0))
        seconds += run.gpus * max(min(start + run.job.duration, last) - max(start, first), 0)
    allocation = seconds / max(last - first, 1e-9) / sizing.size.sum()
    return Recorded(jobs=len(runs), allocation=allocation, wait_seconds=percentiles(waits))


@dataclass
class _Life:
    """A job from its first start."""

    work_left: float
    """Of its duration. A failure loses none of the work done, as if it had just saved a checkpoint."""
    pace: float = 1
    ends: float | None = None
    """Set while it runs whole."""
    interrupted: float | None = None
    idle_since: float | None = None
    booked: list[int] = field(default_factory=list)


class _Replay:
    def __init__(self, scenario: Scenario, policy: str, progress: Callable[[], object]) -> None:
        device = Fleet(scenario.nodes).main_device
        nodes = [node for node in scenario.nodes if node.whole_devices[0] == device and not node.fault]
        if not nodes:
            raise InputError("the cluster has no nodes with whole GPUs")
        if device == NVIDIA_GPU and needs_cards(nodes, scenario.jobs):
            nodes = [_with_cards(node) for node in nodes]
        self.scenario, self.name, fleet = scenario, policy, Fleet(nodes)
        self.size = np.array([node.whole_devices[1] for node in nodes], np.int64)
        self.used = np.zeros(len(self.size))
        self.network = network_of(fleet)
        self.policy, self.courses = _policy(policy, scenario, fleet, device), list(map(Course, scenario.jobs))
        self.waits: dict[str, list[float]] = {}
        self.compact: list[bool] = []
        self.losses: dict[str, list[float]] = {}
        self.fabric, self.progress, self.now = fleet.fabric, progress, scenario.jobs[0].submit
        self.lives: dict[Run, _Life] = {}
        self.down: set[int] = set()
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.serial = count()
        self.useful_gpus = defaultdict[str, float](float)
        """By the queue that the trace gives."""
        self.finished = self.failures = 0
        self.idle_gpu_seconds = 0.0
        self.stops, self.lost = Counter[Stop](), defaultdict[Stop, float](float)
        """The second is in GPU-seconds."""

    def runs(self) -> deque[Run]:
        """A job is split evenly over as many pods as it had nodes, or else over as few of the commonest as hold it."""
        usual, runs = int(np.bincount(self.size).argmax()), deque[Run]()
        for number, job in enumerate(self.scenario.jobs):
            pods = math.ceil(job.gpus / usual)
            if job.nodes > pods and job.gpus % job.nodes == 0:
                pods = job.nodes
            each = math.ceil(job.gpus / max(pods, 1))
            if job.spares > MAX_SPARES:
                raise InputError(f"a job may have at most {MAX_SPARES} spares, and one has {job.spares:,}")
            domain_of = self.fabric.domain_of[self.fabric.resolve(job.required) if job.required else CLUSTER]
            if 0 < pods <= MAX_GANG_SIZE and np.bincount(domain_of, self.size // each).max() >= pods:
                runs.append(Run(number, job, pods, each))
        return runs

    def at(self, when: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self.events, (when, next(self.serial), happen))

    def run(self) -> Outcome:
        arrivals, events, jobs, outages = self.runs(), self.events, self.scenario.jobs, self.scenario.outages
        first, last = jobs[0].submit, jobs[-1].submit if jobs[-1].submit > jobs[0].submit else math.inf
        last = self.scenario.measured_until or last
        if outages:
            for when, row in outages.draw(len(self.size), first, max(job.submit + job.duration for job in jobs)):
                self.at(when, partial(self.fail, row, outages.downtime))
        allocated, spent, useful, stranded, expected = 0.0, 0.0, 0.0, 0.0, len(arrivals)
        hours: dict[str, float] = {}
        while (
            (arrivals or events) and self.finished < expected and not (self.scenario.stop_at_last and self.now >= last)
        ):
            then = min(arrivals[0].job.submit if arrivals else math.inf, events[0][0] if events else math.inf)
            then = min(then, max(self.policy.next_due, self.now + 1e-3))
            measured = max(min(then, last) - self.now, 0)
            in_use = float(self.used.sum())
            allocated, spent = allocated + measured * in_use, spent + (then - self.now) * in_use
            useful += measured * sum(self.useful_gpus.values())
            for queue, gpus in self.useful_gpus.items():
                hours[queue] = hours.get(queue, 0) + measured * gpus / 3600
            stranded += measured * (self.size - self.used)[self.used > 1e-6].sum()
            self.now = then
            while events and events[0][0] <= then:
                heapq.heappop(events)[2]()
            while arrivals and arrivals[0].job.submit <= then:
                self.policy.submit(arrivals.popleft())
            self.decide()
        window = max((self.scenario.measured_until or min(last, self.now)) - first, 1e-9)
        return Outcome(
            policy=self.name,
            reimplementation=self.name in BASELINES,
            delay_seconds=Delay.of(self.courses),
            jobs=self.finished,
            not_run=len(self.scenario.jobs) - self.finished,
            allocation=allocated / window / self.size.sum(),
            stranded_gpus=stranded / window,
            fewest_domains=float(np.mean(self.compact)) if self.compact else None,
            preemptions=self.stops[Stop.PREEMPTED],
            wait_seconds=percentiles(self.waits),
            goodput=useful / window / self.size.sum(),
            gpu_hours=self.up_the_tree(hours),
            moves=self.stops[Stop.MOVED],
            lost_to_moves=self.lost[Stop.MOVED] / max(allocated, 1e-9),
            take_backs=self.stops[Stop.TAKEN_BACK],
            done_twice=sum(self.lost.values()) / max(spent, 1e-9),
            cut_short=self.stops[Stop.TIME_LIMIT],
            idle_gpu_hours=self.idle_gpu_seconds / 3600,
            stopped_as_idle=self.stops[Stop.IDLE],
            node_failures=self.failures,
            lost_to_failures={
                size: Losses(interruptions=len(lost), seconds=sum(lost)) for size, lost in sorted(self.losses.items())
            },
        )

    def up_the_tree(self, hours: dict[str, float]) -> dict[str, float]:
        tree = self.scenario.settings.tree
        return {
            name: sum(used for queue, used in hours.items() if tree.is_below(queue or DEFAULT_QUEUE, name))
            for name in sorted({*tree.accounts, *(queue or DEFAULT_QUEUE for queue in hours)})
        }

    def decide(self) -> None:
        while True:
            changes = self.policy.decide(self.now)
            for run in changes.started:
                self.start(run)
            self.scenario.observer(self.policy, self.now, changes.started)
            for run, why in changes.stopped.items():
                self.stop(run, why)
            if not changes.stopped:
                return

    def stop(self, run: Run, why: Stop) -> None:
        self.stops[why] += 1
        if self.lives[run].idle_since is not None:
            return self.finish(run)
        if why is Stop.TIME_LIMIT:
            self.courses[run.number].cut_short = True
            return self.finish(run)
        self.vacate(run)
        life, job = self.lives[run], run.job
        left = min(life.work_left, job.duration) if job.saves else job.duration
        left += RESTART_SECONDS if job.saves or why is Stop.MOVED else 0
        lost = run.gpus * (left - life.work_left) * life.pace
        self.lost[why] += lost
        self.courses[run.number].gpu_seconds_lost += lost
        life.work_left = left

    def book(self, run: Run) -> None:
        life = self.lives[run]
        each, left, life.booked = run.gpus / run.pods, life.booked, list(run.rows.values())
        for row in left:
            self.used[row] -= each
        for row in life.booked:
            self.used[row] += each

    def start(self, run: Run) -> None:
        compact = run.pods == 1 or in_fewest_leaves(self.network, self.size, run, run.rows.values())
        if run not in self.lives:
            self.lives[run] = _Life(run.job.duration)
            self.waits.setdefault(_size_class(run), []).append(self.now - run.job.submit)
            if run.pods > 1:
                self.compact.append(compact)
        self.book(run)
        life, course = self.lives[run], self.courses[run.number]
        course.restarts += course.start is not None
        course.start = self.now if course.start is None else course.start
        course.leaves = len(set(self.network.tiers[1][life.booked].tolist()))
        if not self.down.isdisjoint(life.booked):
            return  # Another of its nodes has failed meanwhile.
        if life.interrupted is not None:
            self.losses.setdefault(_size_class(run), []).append(self.now - life.interrupted)
        life.pace = 1 if compact else 1 + self.scenario.slowdown
        life.interrupted, life.ends = None, self.now + life.work_left * life.pace
        self.useful_gpus[run.job.queue] += run.gpus
        self.at(life.ends, partial(self.end, run, life.ends))

    def halt(self, run: Run) -> None:
        life = self.lives[run]
        if life.ends is not None:
            life.work_left, life.ends = (life.ends - self.now) / life.pace, None
            self.useful_gpus[run.job.queue] -= run.gpus

    def vacate(self, run: Run) -> None:
        self.halt(run)
        run.rows = {}
        self.book(run)

    def requeue(self, run: Run) -> None:
        self.vacate(run)
        run.attempt += 1
        self.policy.submit(run)

    def end(self, run: Run, due: float) -> None:
        if run not in self.lives or (life := self.lives[run]).ends != due:
            return None
        if not run.job.idles or life.idle_since is not None:
            return self.finish(run)
        self.halt(run)
        life.idle_since = self.now
        self.policy.fall_idle(run, self.now)
        return self.at(self.now + run.job.idles, partial(self.give_up, run))

    def give_up(self, run: Run) -> None:
        """Its owner has noticed that it is idle."""
        if run in self.lives:
            self.finish(run)

    def finish(self, run: Run) -> None:
        self.policy.finish(run)
        self.vacate(run)
        idle_since = self.lives.pop(run).idle_since
        self.courses[run.number].end = done = self.now if idle_since is None else idle_since
        self.idle_gpu_seconds += run.gpus * (self.now - done)
        self.finished += 1
        self.progress()

    def fail(self, row: int, downtime: float) -> None:
        self.failures += 1
        self.down.add(row)
        self.policy.set_ready(row, False)
        for run, life in self.lives.items():
            if row in run.rows.values():
                self.halt(run)
                life.interrupted = self.now if life.interrupted is None else life.interrupted
                self.at(self.now + TOLERATION, partial(self.delete_pods, run, row))
        self.at(self.now + downtime, partial(self.repair, row))

    def delete_pods(self, run: Run, row: int) -> None:
        if row not in run.rows.values():
            return
        if self.lives[run].idle_since is not None:
            self.finish(run)
        elif self.policy.replace_pods(run, row):
            self.book(run)
        else:
            self.policy.finish(run)
            self.requeue(run)

    def repair(self, row: int) -> None:
        self.down.remove(row)
        self.policy.set_ready(row, True)


def _policy(name: str, scenario: Scenario, fleet: Fleet, device: str) -> Policy:
    if name == "easy":
        return Easy(fleet, scenario.slowdown)
    if name in RULES:
        return Baseline(fleet, RULES[name], (lambda queue: 0) if name == "greedy" else scenario.patience)
    time_limit = 1 + scenario.slowdown if scenario.deadlines else None
    nodes = [node for node in fleet.nodes if node]
    return Berth(nodes, device, scenario.settings, time_limit, recovers=name != REQUEUE)


def needs_cards(nodes: Sequence[Node], jobs: Sequence[Job]) -> bool:
    return any(job.part < 1 for job in jobs) and not any(node.chooses_cards for node in nodes)


def _with_cards(node: Node) -> Node:
    """As if it ran HAMi's device plugin. Shares are asked for in percent, so any size will do."""
    if not 0 < (count := node.whole_devices[1]) <= MOST_CARDS:
        return node
    cards = (Card(100_000),) * count
    size = resources(dict(node.allocatable) | size_of_cards(cards))
    return replace(node, allocatable=size, cards=cards, card_ids=tuple(map(str, range(count))))


def _size_class(run: Run) -> str:
    if run.pods > 1:
        return f"{MULTI_NODE}, in one {run.job.required}" if run.job.required else MULTI_NODE
    if run.job.part < 1:
        return "part of a GPU"
    return "1 GPU" if run.job.gpus == 1 else "2+ GPUs, one node"
