"""When the jobs at the front of the line may start, and whose end each waits for.

The line is played out many times, with run times drawn from the one estimate. Work that has yet to be submitted is not
foreseen, and only widens the range. A gang that has nodes reserved is held to its plan's own start.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scheduler.analysis.estimates import kind_of, limit_of, times_left
from scheduler.analysis.snapshot import Snapshot
from scheduler.model.amounts import NOTHING, Amounts, Cards, amount_of
from scheduler.model.cancellation import checkpoint
from scheduler.model.cards import share_named
from scheduler.model.estimates import Basis, Estimate
from scheduler.model.pod import Pod, Shape
from scheduler.model.resources import device_of
from scheduler.model.run_times import JobKind
from scheduler.placement.jit import Floats, Ints
from scheduler.placement.kernels.forecast import Jobs, Kinds, play_out
from scheduler.placement.reservations import ReservationKind
from topology.network import CLUSTER

FORESEEN = 200
"""Positions."""
_FUTURES = 30
_UNKNOWN = 1e12
"""The run time of a job about which nothing is known. It is finite, so that those who wait for it can be told."""
_FARTHEST = 1e9
_EARLY, _LATE = 0.1, 0.9
_PACES = np.exp([NormalDist(0, 0.55).inv_cdf((future + 0.5) / _FUTURES) for future in range(_FUTURES)])
"""Run times drift together from week to week, which independent draws would average away. Fitted on ITP traces."""
_MOST_BLOCKERS = 5


class Start(NamedTuple):
    blocked_by: list[str]
    earliest_start_seconds: int | None = None
    latest_start_seconds: int | None = None

    def for_one_that_does_not_fit(self) -> "Start":
        """The line counts accelerators alone, so a start at once means that it waits for something else."""
        return self if self.latest_start_seconds or self.blocked_by else Start([])


UNFORESEEN = Start([])


class _Job(NamedTuple):
    name: str
    kind: JobKind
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
    preempting = {
        reservation.owner: reservation
        for reservation in snapshot.reservations
        if reservation.kind is ReservationKind.CLEARING
    }
    starts, by_device = dict[str, Start](), dict[str, list[str]]()
    for gang_id in islice(snapshot.positions.of, FORESEEN):
        if reservation := preempting.get(gang_id):
            nodes = reservation.nodes
            going = {(snapshot.gang_of.get(pod.uid) or pod).full_name for pod in snapshot.leaving if pod.node in nodes}
            starts[gang_id] = Start(
                sorted(going)[:_MOST_BLOCKERS], 0, math.ceil(max(reservation.expires - snapshot.now, 0))
            )
        elif asked := device_of(snapshot.waiting[gang_id].main_shape.requests):
            by_device.setdefault(asked[0], []).append(gang_id)
    for device, line in by_device.items():
        for gang_id, start in zip(line, _Line(snapshot, device, line).starts(), strict=True):
            starts[gang_id] = _as_planned(start, snapshot.jobs[gang_id].planned_start, snapshot.now)
    return starts


def _as_planned(start: Start, planned: Estimate | None, now: float) -> Start:
    """A promised time ends the range, and a likely one lies within it."""
    if planned is None or planned.basis is Basis.GUESS:
        return start
    seconds, (blocked_by, earliest, latest) = math.ceil(max(planned.at - now, 0)), start
    earliest = min(earliest or 0, seconds)
    return Start(blocked_by, earliest, seconds if planned.basis is Basis.TIME_LIMITS else max(latest or 0, seconds))


class _Line:
    """Of the jobs that ask for one kind of accelerator."""

    def __init__(self, snapshot: Snapshot, device: str, line: Sequence[str]) -> None:
        self.snapshot, self.device, self.demands = snapshot, device, [snapshot.waiting[one] for one in line]
        own = set(line)
        released = [
            reservation
            for reservation in snapshot.reservations
            if reservation.kind is ReservationKind.BACKFILL or reservation.owner in own
        ]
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
            end = (first.deletion_due or now + first.grace) if first.uid in leaving else limit_of(pods, now)
            serves = first.restarts and first.uid not in snapshot.gang_of
            at_most = _UNKNOWN if end is None else max(end - now, 0)
            age = max(now - (first.started or first.created), 1)
            kind = kind_of(pods, snapshot.gang_of.get(first.uid))
            yield _Job(name, kind, seats, amounts, age, at_most, not (serves or first.terminating))

    def _waiting(self, gang_id: str) -> _Job:
        snapshot, demand = self.snapshot, self.snapshot.waiting[gang_id]
        size = self._count(demand.main_shape)
        pods = -(-sum(self._count(role.shape) * len(role.ranks) for role in demand.request.roles) // size)
        end, name = demand.ends_by(snapshot.now), snapshot.jobs[gang_id].full_name
        at_most = _UNKNOWN if end is None else max(end - snapshot.now, 0)
        kind = kind_of(list(demand.pods.values()), snapshot.jobs[gang_id])
        return _Job(name, kind, [(0, size)] * pods, snapshot.positions.asks[gang_id].likely, 0, at_most)

    def _kinds(self) -> tuple[Kinds, Ints]:
        snapshot, fabric, empty = self.snapshot, self.view.fleet.fabric, self.view.emptied()
        numbers, kind_by_job, domains = dict[tuple[Shape, str, frozenset[str]], int](), list[int](), list[Ints]()
        for demand in self.demands:
            exclusions = snapshot.quota_snapshot.booked(demand, snapshot.now)[0]
            shape, required = demand.main_shape, demand.request.required
            if (key := (shape, required, frozenset(one.why for one in exclusions))) not in numbers:
                numbers[key], usable = len(numbers), empty.excluding(exclusions).slots_without_rules(shape) > 0
                domains.append(
                    np.where(usable, fabric.domain_of[fabric.resolve(required) if required else CLUSTER], -1)
                )
            kind_by_job.append(numbers[key])
        domain = np.array(domains)
        usable = domain >= 0
        sizes = np.array([self._count(shape) for shape, _, _ in numbers])
        return Kinds(sizes, domain, usable @ usable.T), np.array(kind_by_job)

    def _as_arrays(self, kind_by_job: Ints) -> Jobs:
        tree = self.snapshot.settings.tree
        above = {job.kind.queue: {account.name for account in tree.path(job.kind.queue)} for job in self.jobs}
        quota = [
            [amount_of(key, job.amounts) if name in above[job.kind.queue] else 0 for name, key, _ in self.limits]
            for job in self.jobs
        ]
        node, size = np.array([seat for job in self.jobs for seat in job.seats], np.int64).T.copy()
        return Jobs(
            np.cumsum([0, *(len(job.seats) for job in self.jobs)]), node, size, np.array(quota, np.int64), kind_by_job
        )

    def starts(self) -> Iterator[Start]:
        kinds, kind_by_job = self._kinds()
        jobs, quotas, running = self._as_arrays(kind_by_job), self.snapshot.quotas, len(self.running)
        headroom = np.array([most - amount_of(key, quotas.used(name)) for name, key, most in self.limits], np.int64)
        free, futures = self.view.free_of(self.device).copy(), []
        for number, lasts in enumerate(_draw(self.snapshot, self.jobs)):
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


def _draw(snapshot: Snapshot, jobs: Sequence[_Job]) -> Floats:
    """[futures, jobs]: how much longer each runs. Seeded, so that the same cluster gives the same answer."""
    chance = np.random.default_rng(0).random((_FUTURES, len(jobs)))
    age, at_most, drawn = (np.array([getattr(job, name) for job in jobs]) for name in ("age", "at_most", "drawn"))
    learned = times_left(snapshot, [job.kind for job in jobs], age.astype(np.float64), chance) * _PACES[:, None]
    # With only a time limit to go by, a third of the futures use all of it.
    limited = np.where(np.arange(_FUTURES)[:, None] % 3 == 0, at_most, at_most * chance)
    unlearned = np.where(at_most < _UNKNOWN, limited, _UNKNOWN + chance)
    lasts: Floats = np.where(np.isnan(learned), unlearned, np.minimum(learned, at_most))
    return np.where(drawn, lasts, at_most)
