"""A gang at one moment, for a thread to read. Making one only copies; the rest is worked out when it is asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scheduler.gangs.arrangement import Arrangement
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.quorum import obstacle_in_terms
from scheduler.gangs.ranks import assign_ranks, running_base
from scheduler.gangs.roster import Roster
from scheduler.gangs.states import PublicState, State
from scheduler.model.estimates import Estimate
from scheduler.model.objects import Terms
from scheduler.model.pod import Pod, Shape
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
    def _shapes(self) -> dict[int, Shape]:
        return {rank: pod.shape for rank, pod in self.live.items()}

    @cached_property
    def _arrangement(self) -> Arrangement:
        declared = {rank: self.roster.declarations[pod.uid] for rank, pod in self.live.items()}
        return Arrangement(self.terms, self._shapes, running_base(self.roster, self.live, self._shapes), declared, {})

    def seats(self, pods: dict[int, Pod]) -> list[Seat]:
        """Of members that are running."""
        return [self._arrangement.seat(rank, pod.node, pod.movable_shape) for rank, pod in pods.items()]

    def request_again(self, pods: dict[int, Pod]) -> Request:
        """For members that are running."""
        shapes = {rank: pod.movable_shape for rank, pod in pods.items()}
        return self._arrangement.request(shapes, self.seats(self.live), pods)

    @cached_property
    def surplus(self) -> tuple[tuple[Pod, ...], ...]:
        """The steps by which an elastic gang can shrink to its minimum, the highest ranks first."""
        if len(self.roster.live) <= (minimum := self.roster.floor):
            return ()
        live, terms, declarations = self.live, self.terms, self.roster.declarations
        leaders = {rank for rank, pod in live.items() if declarations[pod.uid].role in LEADING_ROLES}
        needed = {subgroup.name for subgroup in terms.needed}
        going = self._arrangement.tree(self._shapes).surplus(minimum, needed, () if terms.replicated else leaders)
        return tuple(tuple(live[rank] for rank in ranks) for ranks in going)
