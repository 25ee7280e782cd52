"""One run of one gang. Each field has one writer, named beside it."""

import math
from dataclasses import dataclass, field

from scheduler.gangs.attempt import Attempt
from scheduler.gangs.demand import Demand
from scheduler.gangs.roster import Roster
from scheduler.gangs.setbacks import Setbacks
from scheduler.gangs.states import NOT_STARTED, STOPPING, TRANSITIONS, PublicState, State, Status
from scheduler.model.pod import Pod
from scheduler.model.reasons import Reason
from scheduler.model.text import listed
from scheduler.workloads.declarations import Declaration

_SHOWN_AS = {
    State.UNQUEUED: PublicState.WAITING,
    State.PARTLY_BOUND: PublicState.DEGRADED,
    State.RECOVERING: PublicState.DEGRADED,
    State.PREEMPTED: PublicState.RUNNING,
    State.ROLLING_BACK: PublicState.RUNNING,
}


@dataclass(eq=False)
class Gang:
    id: str
    namespace: str
    name: str
    solo: bool
    """A pod in no gang. It is a gang of one until it is bound, so that order, quota and preemption apply to it."""
    roster: Roster
    """The gang cache."""
    setbacks: Setbacks = field(default_factory=Setbacks)
    """Whichever part sees a start go wrong."""
    attempt: Attempt | None = None
    """The Starter."""
    arrivals: tuple[float, float] | None = None
    """The Engine: when its first and its latest pending member came."""
    status: Status = field(default=Status(State.GATHERING))
    """The Reconciler, through `move_to`. So are the rest."""
    demands: list[Demand] = field(default_factory=list)
    """What it could be given now, the most first."""
    blocked: Reason | None = None
    """Why it has no demand."""
    waiting_since: float | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def state(self) -> State:
        return self.status.state

    def move_to(self, status: Status) -> None:
        assert status.state is self.state or status.state in TRANSITIONS[self.state], (self.state, status.state)
        self.status = status

    @property
    def public_state(self) -> PublicState:
        if self.attempt and self.attempt.starts_gang:
            return PublicState.BINDING if self.attempt.arrived else PublicState.RESERVED
        if self.state in NOT_STARTED and self.roster.terms.held:
            return PublicState.HELD
        if self.state in STOPPING and not self.roster.live:
            return PublicState.FINISHED
        if self.state is State.FINISHED and self.roster.on_failed_node:
            return PublicState.DEGRADED
        if self.state is State.RUNNING and self.roster.on_leaving_node:
            return PublicState.DEGRADED
        return _SHOWN_AS.get(self.state) or PublicState(self.state)

    @property
    def minimal_demand(self) -> Demand:
        """The least that it waits for. Ask only a gang that is in line."""
        return self.demands[-1]

    @property
    def why_eviction_is_unsafe(self) -> str:
        """Why it might not start even so. Empty if it would. Ask only a gang that is in line."""
        request = self.minimal_demand.request
        if self.setbacks.evicted_in_vain(request):
            return f"it did not start after the last preemption ({self.setbacks.last[:300]}); fix that and resubmit it"
        doubts = request.unchecked
        if self.setbacks.refused:
            doubts.append("kube-scheduler's refusals")
        return f"Berth cannot be sure it would then start: {listed(doubts)}" if doubts else ""

    def demand_of(self, lone: Pod) -> Demand:
        """For a lone pod, which has no demands while it is left to kube-scheduler."""
        return Demand.of_pod(lone, self.roster.terms.never_borrows)

    def still_asks(self, demand: Demand) -> bool:
        """For checking a result from a thread. It looks at the members too, which can be ahead of the demands."""
        if self.attempt or not self.demands:
            return False
        current, pending = self.minimal_demand, self.roster.pending
        same = (current.request, current.queue, current.priority) == (demand.request, demand.queue, demand.priority)
        return (
            same
            and all(pod.uid in pending and pending[pod.uid].shape == pod.shape for pod in demand.pods.values())
            and len(demand.pinned) - len(demand.kept) == len(self.roster.live)
        )

    @property
    def over(self) -> bool:
        """This run is at its end, so new pods of its name belong to the next."""
        binding = self.attempt is not None and bool(self.attempt.in_flight)
        return self.state in STOPPING or (self.roster.started and not self.roster.live and not binding)

    @property
    def _room_in_wave(self) -> float:
        """Pods with no index can only be counted: a wave replaces those that it lost, not those that are done."""
        roster = self.roster
        if not roster.succeeded:
            return math.inf
        size = roster.record.size if roster.record else roster.terms.minimum or 1
        return size - len(roster.succeeded) - len(roster.live) - len(roster.pending)

    @property
    def of_next_wave(self) -> list[Pod]:
        """Pending members that were seen before the success which made the Job create them."""
        if self.attempt or (room := self._room_in_wave) >= 0:
            return []
        declared, pending = self.roster.declarations, self.roster.pending
        pods = [pod for uid, pod in pending.items() if declared[uid].in_waves and declared[uid].rank is None]
        return sorted(pods, key=lambda pod: (pod.created, pod.name))[int(room) :]

    def accepts(self, declaration: Declaration) -> bool:
        """Whether a pod that has no record belongs to this run."""
        lineage, lineages = declaration.lineage, self.roster.lineages
        if lineage in lineages and declaration.in_waves:
            return not self.over and (declaration.rank is not None or self._room_in_wave > 0)
        if lineage in lineages:
            # Other controllers do not say how many pods are still to come, so there is no new quorum to wait for.
            return not self.over or (bool(self.roster.succeeded) and self.state not in STOPPING)
        if self.over:
            return False
        return lineage is None or not any(
            whole or declaration.whole or (other.kind, other.name) == (lineage.kind, lineage.name)
            for other, whole in lineages.items()
        )
