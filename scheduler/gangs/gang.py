"""One run of one gang.

    gathering -> waiting -> reserved -> binding -> running <-> degraded
                    ^___________|__________|

The state is derived from the members and the attempt, never stored, so a restart cannot disagree with it.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from scheduler.model.formats import PlanRecord
from scheduler.model.objects import Terms
from scheduler.model.pod import Owner, Pod, Shape
from scheduler.model.request import Seat
from scheduler.placement.diagnosis import Cause, Reason
from scheduler.placement.holds import HoldKind
from scheduler.workloads.declarations import Declaration

if TYPE_CHECKING:
    from scheduler.gangs.demand import Demand


_SHARED_TERMS = {
    "minimum": "size",
    "required": "required level",
    "segment_size": "segment size",
    "segment_level": "segment level",
}


class State(StrEnum):
    GATHERING = "gathering"
    WAITING = "waiting"
    RESERVED = "reserved"
    BINDING = "binding"
    RUNNING = "running"
    DEGRADED = "degraded"
    FINISHED = "finished"


class Vacancy(NamedTuple):
    """Room held, under the rank as its key, for a member that is not there."""

    seat: Seat
    kind: HoldKind
    expires: float


@dataclass
class Attempt:
    """One plan on its way through kube-scheduler. All maps are by pod UID."""

    nodes: dict[str, str]
    records: dict[str, PlanRecord]
    terms: Terms
    starts_gang: bool
    began: float
    progressed: float
    nudged: float
    nudges: int = 0
    accepted: set[str] = field(default_factory=set)
    arrived: set[str] = field(default_factory=set)
    first_refused: dict[str, float] = field(default_factory=dict)
    bounced: dict[str, float] = field(default_factory=dict)
    """Members that kube-scheduler tried before it saw their nomination, with when to nudge them."""
    committed: float | None = None
    unsettled: set[str] = field(default_factory=set)
    """Members whose bind has been sent and not yet ended."""
    error: str = ""


@dataclass
class Setbacks:
    """Outlives a rollback, so that the next run backs off too."""

    count: int = 0
    until: float = 0
    last: str = ""
    refused: dict[Shape, dict[str, float]] = field(default_factory=dict)
    """Nodes that kube-scheduler turned down, with when each is tried again."""


@dataclass(eq=False)
class Gang:
    id: str
    namespace: str
    name: str
    solo: bool = False
    """A pod in no gang that has to wait, and so stands in the same line."""

    members: dict[str, Pod] = field(default_factory=dict)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    pending: dict[str, Pod] = field(default_factory=dict)
    live: dict[str, Pod] = field(default_factory=dict)
    stated: Counter[Terms] = field(default_factory=Counter)
    """The terms of pending and live members."""
    lineages: dict[Owner, bool] = field(default_factory=dict)
    lost: list[Pod] = field(default_factory=list)

    record: PlanRecord | None = None
    started: bool = False
    succeeded: bool = False
    was_whole: bool = False
    closed: bool = False
    """Evicted or rolled back: pods that come now start a new run."""
    cut_since: float | None = None
    sought: bool = False
    """Room has been looked for on behalf of members that went missing unseen."""
    seek_until: float | None = None
    vacancies: dict[int, Vacancy] = field(default_factory=dict)
    attempt: Attempt | None = None
    setbacks: Setbacks = field(default_factory=Setbacks)

    demands: "list[Demand]" = field(default_factory=list)
    """What it could be given now, the most first."""
    blocked: Reason | None = None
    """Why it has no demand, or why room is not what it lacks."""
    denominated: set[str] = field(default_factory=set)
    """Members whose stale nomination is being cleared."""
    joined: tuple[float, float] | None = None
    """When its first and its latest pending member came."""
    waiting_since: float | None = None
    outlook: str = ""
    """What preemption or an earmark is doing for it."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def put(self, pod: Pod, declaration: Declaration) -> None:
        was_live = pod.uid in self.live
        self._forget(pod.uid)
        self.members[pod.uid], self.declarations[pod.uid] = pod, declaration
        if pod.pending or pod.live:
            (self.pending if pod.pending else self.live)[pod.uid] = pod
            self.stated[declaration.terms] += 1
        elif was_live:
            self.lost.append(pod)
        if declaration.lineage:
            self.lineages[declaration.lineage] = declaration.whole or self.lineages.get(declaration.lineage, False)
        self.started |= bool(pod.node)
        # A pod that exits 0 on being deleted also ends as Succeeded, and that one is lost.
        self.succeeded |= pod.phase == "Succeeded" and not pod.terminating
        self.record = self.record or pod.record

    def drop(self, uid: str) -> None:
        if uid in self.live:
            self.lost.append(self.live[uid])
        self._forget(uid)
        del self.members[uid], self.declarations[uid]

    def _forget(self, uid: str) -> None:
        if self.pending.pop(uid, None) or self.live.pop(uid, None):
            terms = self.declarations[uid].terms
            self.stated[terms] -= 1
            if not self.stated[terms]:
                del self.stated[terms]

    @property
    def over(self) -> bool:
        binding = self.attempt is not None and bool(self.attempt.unsettled)
        return self.closed or (self.started and not self.live and not binding)

    def accepts(self, declaration: Declaration) -> bool:
        """Whether a pod that has no record belongs to this run."""
        lineage = declaration.lineage
        if lineage in self.lineages:
            # A Job with more completions than parallelism goes on after its first pods are done.
            return not self.over or (self.succeeded and not self.closed)
        if self.over:
            return False
        return lineage is None or not any(
            whole or declaration.whole or (other.kind, other.name) == (lineage.kind, lineage.name)
            for other, whole in self.lineages.items()
        )

    @property
    def terms(self) -> Terms:
        """Members may leave a term out, but not contradict each other."""
        merged = Terms()
        for terms in self.stated:
            merged = merged.over(terms)
        for what, label in _SHARED_TERMS.items():
            values = {getattr(terms, what) for terms in self.stated} - {None, ""}
            if len(values) > 1:
                stated = " and ".join(sorted(map(str, values))[:4])
                return merged.over(Terms(error=f"members disagree about the gang's {label}: {stated}"))
        return merged.over(Terms(1 if self.solo else self.record.size if self.record else None))

    @property
    def shortfall(self) -> int:
        """Members missing from a gang that has started. Once one has succeeded, the missing are not lost."""
        if not self.live or self.succeeded or self.closed:
            return 0
        return max((self.terms.minimum or 0) - len(self.live), 0)

    @property
    def state(self) -> State:
        if self.attempt and (self.attempt.starts_gang or not self.live):
            return State.BINDING if self.attempt.arrived else State.RESERVED
        if self.live:
            awaited = sum(vacancy.kind is HoldKind.LATE for vacancy in self.vacancies.values())
            return State.DEGRADED if self.shortfall > awaited else State.RUNNING
        if not self.pending:
            return State.FINISHED
        gathering = self.blocked is not None and self.blocked.cause in (Cause.WAITING_FOR_MEMBERS, Cause.INVALID)
        return State.GATHERING if gathering else State.WAITING
