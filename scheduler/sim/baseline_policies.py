"""The baselines' lines. They know nothing of queues, and preempt nobody."""

import heapq
import math
from bisect import insort
from collections.abc import Callable

import numpy as np

from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Ints
from scheduler.sim.baselines import Rule, fewest_leaves
from scheduler.sim.policies import Changes, Run, in_fewest_leaves, network_of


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

    def fall_idle(self, run: Run, now: float) -> None:
        """These rules do not look at use."""

    def set_ready(self, row: int, ready: bool) -> None:
        self._ready[row] = ready

    def replace_pods(self, run: Run, row: int) -> bool:
        return False

    def _slots(self, run: Run, free: Ints) -> Ints:
        """With a required level, only those in the tightest domain that holds the job."""
        slots: Ints = free // run.gpus_per_pod * self._ready
        if run.job.required:
            domain_of = self._fabric.domain_of[self._fabric.resolve(run.job.required)]
            room = np.bincount(domain_of, slots)
            slots *= domain_of == np.where(room >= run.pods, room, np.inf).argmin()
        return slots

    def _place(self, run: Run, free: Ints) -> list[int]:
        slots = self._slots(run, free)
        return self._rule(self._network, free, slots, run.pods) if slots.sum() >= run.pods else []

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
            rows = self._place(run, self._free)
            if rows and not self._would_rather_wait(self._waiting[kind], rows, now):
                np.subtract.at(self._free, rows, run.gpus_per_pod)
                run.rows = dict(enumerate(rows))
                changes.started.append(heapq.heappop(self._waiting[kind])[1])
            if not run.rows or not self._waiting[kind]:
                hopeful.remove(kind)
        return changes


class Easy(Baseline):
    """Slurm's backfill, told every true run time: a job may pass the first in line only if it does not delay it."""

    def __init__(self, fleet: Fleet, slowdown: float) -> None:
        super().__init__(fleet, fewest_leaves, lambda queue: 0)
        self._slowdown, self._line, self._ends = slowdown, list[Run](), dict[Run, float]()

    def submit(self, run: Run) -> None:
        insort(self._line, run, key=lambda one: (-one.job.priority, one.number))

    def finish(self, run: Run) -> None:
        super().finish(run)
        del self._ends[run]

    def _end(self, run: Run, rows: list[int], now: float) -> float:
        spread = run.pods > 1 and not in_fewest_leaves(self._network, self._size, run, rows)
        return now + run.job.duration * (1 + self._slowdown * spread)

    def _fits(self, run: Run, free: Ints) -> bool:
        return bool(self._slots(run, free).sum() >= run.pods)

    def _shadow(self, first: Run) -> tuple[float, Ints]:
        """When the first in line will fit, and what will be free then."""
        free = self._free.copy()
        for run in sorted(self._ends, key=self._ends.__getitem__):
            for row in run.rows.values():
                free[row] += run.gpus_per_pod
            if self._fits(first, free):
                return self._ends[run], free
        return math.inf, free

    def _start(self, run: Run, rows: list[int], now: float) -> Run:
        np.subtract.at(self._free, rows, run.gpus_per_pod)
        run.rows, self._ends[run] = dict(enumerate(rows)), self._end(run, rows, now)
        self._line.remove(run)
        return run

    def decide(self, now: float) -> Changes:
        started = []
        while self._line and (rows := self._place(self._line[0], self._free)):
            started.append(self._start(self._line[0], rows, now))
        return Changes(started + (self._backfill(now) if len(self._line) > 1 and self._free.any() else []))

    def _backfill(self, now: float) -> list[Run]:
        first, *others = self._line
        (shadow, free_then), started = self._shadow(first), []
        no_room, in_the_way = set[tuple[int, int, str]](), set[tuple[int, int, str]]()
        for run in others:
            kind = run.pods, run.gpus_per_pod, run.job.required
            if kind in no_room or (kind in in_the_way and now + run.job.duration > shadow):
                continue
            if not (rows := self._place(run, self._free)):
                no_room.add(kind)
                continue
            if self._end(run, rows, now) > shadow:
                left = free_then - run.gpus_per_pod * np.bincount(rows, minlength=len(free_then))
                if not self._fits(first, left):
                    in_the_way.add(kind)
                    continue
                free_then = left
            started.append(self._start(run, rows, now))
        return started
