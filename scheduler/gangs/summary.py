"""A gang at one moment, for a thread to read. Making one only copies; the rest is worked out when it is asked for."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scheduler.gangs.demand import Demand, request_for
from scheduler.gangs.gang import Gang
from scheduler.gangs.quorum import obstacle_in_terms
from scheduler.gangs.ranks import Arrangement, assign_ranks, running_base
from scheduler.gangs.roster import Roster
from scheduler.gangs.states import PublicState, State
from scheduler.model.estimates import Estimate
from scheduler.model.objects import Terms
from scheduler.model.pod import Pod
from scheduler.model.reasons import Reason
from scheduler.model.request import Request, Seat
from scheduler.workloads.positions import LEADING_ROLES


class Progress(NamedTuple):
    """What is being done for a gang that waits."""

    note: str = ""
    start: Estimate | None = None
    patient: Reason | None = None
    """Why it waits, though it could start."""


@dataclass(frozen=True, eq=False)
class GangSummary:
    id: str
    namespace: str
    name: str
    solo: bool
    state: PublicState
    roster: Roster
    demand: Demand | None
    """The least that it waits for."""
    blocked: Reason | None
    plan: Collection[Seat]
    progress_note: str
    """What a move, preemption, a scale-up or a backfill reservation is doing for it."""
    planned_start: Estimate | None
    """By its backfill reservation."""
    setback: str
    spares_note: str
    served: bool
    """Berth schedules it, and does not only look on."""

    @classmethod
    def of(cls, gang: Gang, progress: Progress, spares_note: str, served: bool) -> "GangSummary":
        demand, blocked = gang.minimal_demand if gang.demands else None, gang.blocked or progress.patient
        if gang.state is State.UNQUEUED and not (blocked := obstacle_in_terms(gang)):
            demand = next((gang.demand_of(pod) for pod in gang.roster.pending.values() if not pod.gates), None)
        return cls(
            gang.id,
            gang.namespace,
            gang.name,
            gang.solo,
            gang.public_state,
            gang.roster.copy(),
            demand,
            blocked,
            gang.attempt.seats.values() if gang.attempt else (),
            progress.note,
            progress.start,
            gang.setbacks.last,
            spares_note,
            served,
        )

    @cached_property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def terms(self) -> Terms:
        return self.roster.terms

    @cached_property
    def pending(self) -> tuple[Pod, ...]:
        return tuple(self.roster.pending.values())

    @cached_property
    def representative_pod(self) -> Pod:
        """The member whose queue and age stand for the gang's."""
        roster = self.roster
        return next(iter((roster.live or roster.pending or roster.on_failed_node).values()))

    @cached_property
    def gpus(self) -> int:
        return sum(pod.size.gpu for pod in (*self.roster.live.values(), *self.pending))

    @cached_property
    def live(self) -> dict[int, Pod]:
        """By rank."""
        return assign_ranks(self.roster, {}, self.roster.live.values())

    @cached_property
    def _segment_base(self) -> int:
        return running_base(self.roster, self.live, {rank: pod.shape for rank, pod in self.live.items()})

    @cached_property
    def _arrangement(self) -> Arrangement:
        shapes = {rank: pod.shape for rank, pod in self.live.items()}
        return Arrangement(self.roster, self.live, shapes, self._segment_base)

    def seats(self, pods: dict[int, Pod]) -> list[Seat]:
        """Of members that are running."""
        return [Seat(rank, pod.node, *self._arrangement.traits(rank, pod.movable_shape)) for rank, pod in pods.items()]

    def request_again(self, pods: dict[int, Pod]) -> Request:
        """For members that are running."""
        traits = {rank: self._arrangement.traits(rank, pod.movable_shape) for rank, pod in pods.items()}
        return request_for(traits, self._arrangement.terms, self._segment_base, pods)

    @cached_property
    def surplus(self) -> tuple[tuple[Pod, ...], ...]:
        """The increments that an elastic gang can lose and stay at its minimum, the highest ranks first."""
        minimum = max(self.terms.minimum or len(self.roster.live), 1)
        return tuple(self._increments_above(minimum)) if len(self.roster.live) > minimum else ()

    def _increments_above(self, minimum: int) -> Iterator[tuple[Pod, ...]]:
        live, arrangement, terms = self.live, self._arrangement, self.terms

        def tally(ranks: Collection[int]) -> Counter[Hashable]:
            """Members, members of each role, and whole subgroups of each rule."""
            counts = Counter[Hashable](self.roster.declarations[live[rank].uid].role for rank in ranks)
            counts[None] = len(ranks)
            subgroups = {arrangement.subgroup_of[rank] for rank in ranks if rank in arrangement.subgroup_of}
            counts.update(group.rule for group in subgroups if arrangement.present[group] >= group.rule.size)
            return counts

        spare = tally(live)
        for what, needed in ((None, minimum), *terms.role_minimums, *((rule, rule.least) for rule in terms.subgroups)):
            spare[what] -= needed
        for role in LEADING_ROLES:
            spare[role] = 0
        for increment in arrangement.increments(sorted(live, reverse=True)):
            if (taken := tally(increment)) <= +spare:
                spare -= taken
                yield tuple(live[rank] for rank in increment)
