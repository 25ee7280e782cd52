"""When the jobs at the front of the line may start, and whose end each waits for.

The line is played out many times, with run times drawn from those seen in each queue and cut off at deadlines. Work
that has yet to be submitted is not foreseen, and only widens the range.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scheduler.analysis.snapshot import Snapshot
from scheduler.model.amounts import NOTHING, Amounts, Cards, amount_of
from scheduler.model.cancellation import checkpoint
from scheduler.model.cards import share_named
from scheduler.model.pod import Pod, Shape
from scheduler.model.resources import device_of
from scheduler.placement.holds import HoldKind
from scheduler.placement.jit import Floats, Ints
from scheduler.placement.kernels.forecast import Jobs, Kinds, play_out
from scheduler.queues.history import RunTime
from topology.network import CLUSTER

FORESEEN = 200
"""Positions."""
_FUTURES = 30
_UNKNOWN = 1e12
"""The run time of a job about which nothing is known. It is finite, so that those who wait for it can be told."""
_FARTHEST = 1e9
FEWEST_SEEN = 5
_EARLY, _LATE = 0.1, 0.9
_PACES = np.exp([NormalDist(0, 0.55).inv_cdf((future + 0.5) / _FUTURES) for future in range(_FUTURES)])
"""Run times drift together from week to week, which independent draws would average away. Fitted on ITP traces."""
_MOST_BLOCKERS = 5


class Start(NamedTuple):
    blocked_by: list[str]
    earliest_start_seconds: int | None = None
    latest_start_seconds: int | None = None


UNFORESEEN = Start([])


class _Job(NamedTuple):
    name: str
    queue: str
    seats: Sequence[tuple[int, int]]
    """A row and a number of accelerators for each pod."""
    amounts: Amounts
    age: float = 0
    at_most: float = _UNKNOWN
    """Seconds from now, or from its start if it waits."""
    drawn: bool = True
    """Otherwise it runs for `at_most`."""


def forecast(snapshot: Snapshot) -> dict[str, Start]:
    """By gang id."""
    preempting = {hold.owner: hold for hold in snapshot.holds if hold.kind is HoldKind.PREEMPTION}
    starts, by_device = dict[str, Start](), dict[str, list[str]]()
    for gang_id in islice(snapshot.positions.of, FORESEEN):
        if hold := preempting.get(gang_id):
            nodes = hold.nodes
            going = {(snapshot.gang_of.get(pod.uid) or pod).full_name for pod in snapshot.leaving if pod.node in nodes}
            starts[gang_id] = Start(sorted(going)[:_MOST_BLOCKERS], 0, math.ceil(max(hold.expires - snapshot.now, 0)))
        elif asked := device_of(snapshot.waiting[gang_id].main_shape.requests):
            by_device.setdefault(asked[0], []).append(gang_id)
    for device, line in by_device.items():
        starts.update(zip(line, _Line(snapshot, device, line).starts(), strict=True))
    return starts


class _Line:
    """Of the jobs that ask for one kind of accelerator."""

    def __init__(self, snapshot: Snapshot, device: str, line: Sequence[str]) -> None:
        self.snapshot, self.device, self.demands = snapshot, device, [snapshot.waiting[one] for one in line]
        own = set(line)
        released = [hold for hold in snapshot.holds if hold.kind is HoldKind.EARMARK or hold.owner in own]
        self.view = snapshot.view.releasing(released)
        queues = {demand.queue for demand in self.demands}
        accounts = {account.name: account for queue in queues for account in snapshot.settings.tree.path(queue)}
        self.limits = [(name, key, most) for name, account in accounts.items() for key, most in account.limit.items()]
        self.running = list(self._running())
        self.jobs = [*self.running, *map(self._waiting, line)]

    def _count(self, shape: Shape) -> int:
        return dict(shape.requests).get(self.device, 0)

    def _freed_by(self, pod: Pod) -> int:
        """Where the line asks for shares, as many as the pod's own part of its cards would hold."""
        if not share_named(self.device):
            return self._count(pod.movable_shape)
        cards = Cards.of(self.view.fleet.node(self.view.fleet.rows[pod.node]))
        return int(cards.taken_by(pod.footprint) / (cards.taken_by(((self.device, 1),)) or 1))

    def _running(self) -> Iterator[_Job]:
        snapshot, rows, now = self.snapshot, self.view.fleet.rows, self.snapshot.now
        together: dict[str, list[Pod]] = {}
        for pod in snapshot.pods.values():
            if pod.node in rows and (pod.shape.accelerated or pod.claimed) and pod.occupies:
                together.setdefault((snapshot.gang_of.get(pod.uid) or pod).full_name, []).append(pod)
        leaving = {pod.uid for pod in snapshot.leaving}
        for name, pods in together.items():
            first = pods[0]
            seats = [(rows[pod.node], self._freed_by(pod)) for pod in pods]
            amounts = snapshot.usage.amounts((pod.node, pod.footprint) for pod in pods) if self.limits else NOTHING
            end = (first.deletion_due or now + first.grace) if first.uid in leaving else first.gone_by(now)
            serves = first.restarts and first.uid not in snapshot.gang_of
            at_most = _UNKNOWN if end is None else max(end - now, 0)
            age = max(now - (first.started or first.created), 1)
            yield _Job(name, first.queue, seats, amounts, age, at_most, not (serves or first.terminating))

    def _waiting(self, gang_id: str) -> _Job:
        snapshot, demand = self.snapshot, self.snapshot.waiting[gang_id]
        size = self._count(demand.main_shape)
        pods = -(-sum(self._count(role.shape) * len(role.ranks) for role in demand.request.roles) // size)
        end, name = demand.ends_by(snapshot.now), snapshot.jobs[gang_id].full_name
        at_most = _UNKNOWN if end is None else max(end - snapshot.now, 0)
        return _Job(name, demand.queue, [(0, size)] * pods, snapshot.positions.asks[gang_id].likely, 0, at_most)

    def _kinds(self) -> tuple[Kinds, Ints]:
        snapshot, fabric, empty = self.snapshot, self.view.fleet.fabric, self.view.emptied()
        numbers, kind_of, domains = dict[tuple[Shape, str, frozenset[str]], int](), list[int](), list[Ints]()
        for demand in self.demands:
            closures = snapshot.footing.booked(demand, snapshot.now)[0]
            shape, required = demand.main_shape, demand.request.required
            if (key := (shape, required, frozenset(one.why for one in closures))) not in numbers:
                numbers[key], usable = len(numbers), empty.closing(closures).slots_without_rules(shape) > 0
                domains.append(
                    np.where(usable, fabric.domain_of[fabric.resolve(required) if required else CLUSTER], -1)
                )
            kind_of.append(numbers[key])
        domain = np.array(domains)
        usable = domain >= 0
        sizes = np.array([self._count(shape) for shape, _, _ in numbers])
        return Kinds(sizes, domain, usable @ usable.T), np.array(kind_of)

    def _as_arrays(self, kind_of: Ints) -> Jobs:
        tree = self.snapshot.settings.tree
        above = {job.queue: {account.name for account in tree.path(job.queue)} for job in self.jobs}
        quota = [
            [amount_of(key, job.amounts) if name in above[job.queue] else 0 for name, key, _ in self.limits]
            for job in self.jobs
        ]
        node, size = np.array([seat for job in self.jobs for seat in job.seats], np.int64).T.copy()
        return Jobs(
            np.cumsum([0, *(len(job.seats) for job in self.jobs)]), node, size, np.array(quota, np.int64), kind_of
        )

    def starts(self) -> Iterator[Start]:
        kinds, kind_of = self._kinds()
        jobs, quotas, running = self._as_arrays(kind_of), self.snapshot.quotas, len(self.running)
        headroom = np.array([most - amount_of(key, quotas.used(name)) for name, key, most in self.limits], np.int64)
        free, futures = self.view.free_of(self.device).copy(), []
        for number, lasts in enumerate(_draw(self.jobs, self.snapshot.run_times)):
            checkpoint()
            futures.append(play_out(free, headroom, kinds, jobs, lasts, lasts[:running].argsort(), number % 2 == 1))
        times = np.array([starts for starts, _ in futures])
        early, late = np.quantile(np.minimum(times, _UNKNOWN), (_EARLY, _LATE), axis=0, method="nearest")
        after = np.array([seats for _, seats in futures])
        for place in range(len(self.demands)):
            seats = slice(*jobs.first_seat[running + place : running + place + 2])
            within = (round(early[place]), round(late[place])) if late[place] < _FARTHEST else ()
            yield Start(self._likeliest(after[:, seats]), *within)

    def _likeliest(self, after: Ints) -> list[str]:
        """As many as it typically waits for. `after` is [futures, seats]."""
        each = [set(seats) - {-1} for seats in after.tolist()]
        usual = min(sorted(map(len, each))[len(each) // 2], _MOST_BLOCKERS)
        return [self.jobs[job].name for job, _ in Counter(job for jobs in each for job in jobs).most_common(usual)]


def _draw(jobs: Sequence[_Job], seen: Mapping[str, Sequence[RunTime]]) -> Floats:
    """[futures, jobs]: how much longer each runs. Seeded, so that the same cluster gives the same answer."""
    chance = np.random.default_rng(0).random((_FUTURES, len(jobs)))
    age, at_most, drawn = (np.array([getattr(job, name) for job in jobs]) for name in ("age", "at_most", "drawn"))
    # With only a deadline to go by, a third of the futures use all of it.
    lasts: Floats = np.where(at_most < _UNKNOWN, at_most * chance, _UNKNOWN + chance)
    lasts[::3] = at_most + chance[::3] * (at_most == _UNKNOWN)
    alike: dict[tuple[str, bool], list[int]] = {}
    for index, job in enumerate(jobs):
        alike.setdefault((job.queue, len(job.seats) > 1), []).append(index)
    for (queue, several), indices in alike.items():
        runs = seen.get(queue, ())
        like = [run for run in runs if (run.pods > 1) == several]
        if len(runs := like if len(like) >= FEWEST_SEEN else runs) >= FEWEST_SEEN:
            lasts[:, indices] = _beyond(np.sort([run.seconds for run in runs]), age[indices], chance[:, indices])
            lasts[:, indices] *= _PACES[:, None]
    return np.where(drawn, np.minimum(lasts, at_most + chance * (at_most == _UNKNOWN)), at_most)


def _beyond(seen: Floats, age: Floats, chance: Floats) -> Floats:
    """Each draws one of the runs that outlasted its age, or else a new record, which is as long again on the median."""
    shorter = np.searchsorted(seen, age)
    picked = shorter + (chance * (len(seen) - shorter + 1)).astype(np.int64)
    longest = np.maximum(age, seen[-1])
    record = longest / np.maximum(chance * (len(seen) - shorter + 1) % 1, 0.05)
    lasts: Floats = np.where(picked < len(seen), seen[np.minimum(picked, len(seen) - 1)], record) - age
    return lasts
