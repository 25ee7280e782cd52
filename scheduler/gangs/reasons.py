"""Why a gang or a request waits, worked out on a snapshot. Reports on pods and queries both use this."""

from dataclasses import dataclass, field
from typing import Literal

from scheduler.gangs.demand import Demand
from scheduler.gangs.queues import counted_holds
from scheduler.gangs.remedies import Remedies, Remedy
from scheduler.gangs.snapshot import GangSummary, Snapshot
from scheduler.model.request import Placement
from scheduler.placement.diagnosis import Cause, Reason, diagnose
from scheduler.placement.holds import Claimant
from scheduler.placement.planner import NO_ROOM
from scheduler.placement.view import View
from topology.errors import InputError

Depth = Literal["none", "in place", "all"]


@dataclass(frozen=True)
class Verdict:
    placement: Placement = NO_ROOM
    reason: Reason | None = None
    remedies: list[Remedy] = field(default_factory=list)
    view: View | None = None
    """What it was planned on."""


def judge(snapshot: Snapshot, demand: Demand, owner: str = "", remedies: Depth = "all") -> Verdict:
    """Raises InputError for a level that the cluster does not have."""
    held = counted_holds(hold for hold in snapshot.holds if hold.owner == owner)
    claimant = demand.claimant(owner, snapshot.now, snapshot.quotas.within_guarantee(demand.queue, demand.size, held))
    view = snapshot.view_for(claimant)
    placement = demand.plan(view)
    if text := snapshot.quotas.over_limit(demand.queue, demand.size, held):
        return Verdict(reason=Reason(Cause.OVER_QUOTA, text))
    view = demand.within(view)
    if placement.nodes is not None:
        return Verdict(placement, view=view)
    reason = diagnose(view, demand.request, demand.pinned, snapshot.holds_against(claimant), snapshot.leaving)
    search = Remedies(snapshot, view, demand.request, demand.pinned, owner)
    return Verdict(
        placement, reason, [] if remedies == "none" else search.all() if remedies == "all" else search.in_place()
    )


def judge_gang(snapshot: Snapshot, gang: GangSummary, remedies: Depth) -> Verdict:
    if gang.planned:
        return Verdict(Placement(gang.planned, exact=False), view=snapshot.view_for(Claimant(gang.id)))
    if gang.blocked or not gang.demand:
        return Verdict(reason=gang.blocked)
    try:
        return judge(snapshot, gang.demand, gang.id, remedies)
    except InputError as error:
        return Verdict(reason=Reason(Cause.INVALID, str(error)))


def places_in_line(snapshot: Snapshot) -> dict[str, int]:
    """By gang id, within its queue."""
    waiting = sorted(
        (demand.queue, not demand.repairing, not demand.essential, -demand.priority, demand.created, gang.id)
        for gang in snapshot.gangs.values()
        if (demand := gang.demand) and demand.pods
    )
    places: dict[str, int] = {}
    for at, entry in enumerate(waiting):
        places[entry[-1]] = places[waiting[at - 1][-1]] + 1 if at and waiting[at - 1][0] == entry[0] else 1
    return places


def sentence(gang: GangSummary, verdict: Verdict, place: int | None) -> str:
    """The gang's reason in full, as its members show it."""
    if verdict.reason is None:
        return ""
    parts = [verdict.reason.text]
    if in_place := [remedy.summary for remedy in verdict.remedies if remedy.action in ("uncordon", "move")]:
        parts.append(", or ".join(in_place))
    if gang.setback and verdict.reason.cause is not Cause.BACKING_OFF:
        parts.append(gang.setback)
    if place and verdict.reason.cause not in (Cause.INVALID, Cause.NEVER_FITS):
        parts += [f"number {place} in line", gang.outlook or "its start time is unknown"]
    return "; ".join([*parts, *gang.terms.notes])
