"""Why a gang or a request waits. Reports on pods and queries both use this.

A reason that is about room is worded by placement.diagnosis.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from scheduler.analysis.loans import loans, worded
from scheduler.analysis.remedies import Remedies, Remedy
from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.gangs.summary import GangSummary
from scheduler.model.estimates import START_UNKNOWN
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import Placement
from scheduler.model.text import listed, timestamp
from scheduler.placement.diagnosis import BEYOND_THE_CLUSTER, diagnose
from scheduler.placement.planner import NO_ROOM, fits_when_empty, plan
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.view import NodeExclusion, View
from scheduler.queues.quota_options import QuotaOption
from topology.errors import InputError

_FOR_WANT_OF_ROOM = (Cause.FULL, Cause.FRAGMENTED, Cause.TERMINATING, Cause.HELD)
Depth = Literal["none", "in place", "all"]


@dataclass(frozen=True)
class Verdict:
    placement: Placement = NO_ROOM
    reason: Reason | None = None
    remedies: list[Remedy] = field(default_factory=list)
    view: View | None = None
    """What it was planned on."""


def judge(snapshot: Snapshot, demand: Demand, owner: str | None = None, remedies: Depth = "all") -> Verdict:
    """Raises InputError for a level that the cluster does not have."""
    choices = snapshot.quota_snapshot.choices(owner, demand)
    options = snapshot.quota_snapshot.open(choices, demand)
    for option in (snapshot.quota_snapshot.or_borrowing(options, demand) if owner else options) or choices[:1]:
        if (placement := demand.plan(view := snapshot.view_for(option))).nodes is not None:
            break
    if option.excess and (demand.pinned or fits_when_empty(snapshot.view, demand.request)):
        return Verdict(reason=Reason(Cause.OVER_QUOTA, option.excess.text))
    view = demand.within(view)
    if placement.nodes is not None:
        return Verdict(placement, view=view)
    reason = diagnose(
        view, demand.request, demand.pinned, snapshot.reservations_against(option.claimant), snapshot.leaving
    )
    reason = _if_only_closed(view, demand, choices, reason) if view.exclusions else reason
    if reason.cause is Cause.NEVER_FITS and _has_nodes_on_order(snapshot, owner):
        reason = Reason(Cause.ON_ORDER, f"it waits for new nodes: {reason.text.removeprefix(BEYOND_THE_CLUSTER)}")
    if reason.cause is Cause.FULL and (users := _users_of_pool(snapshot, view, demand)):
        reason = Reason(reason.cause, f"{reason.text}; in use by {users}")
    if snapshot.overdue and (stuck := _in_the_way(view, demand, snapshot.overdue)):
        reason = Reason(Cause.TERMINATING, f"{reason.text}; {stuck} is stuck terminating, and is not waited for")
    if reason.cause in _FOR_WANT_OF_ROOM and (lent := worded(loans(snapshot, owner, demand))):
        reason = Reason(reason.cause, f"{reason.text}; it is within a guarantee, and {lent}")
    if remedies == "none":
        return Verdict(placement, reason)
    search = Remedies(snapshot, view, demand.request, demand.pinned, owner)
    return Verdict(placement, reason, search.all() if remedies == "all" else search.in_place())


def _has_nodes_on_order(snapshot: Snapshot, owner: str | None) -> bool:
    return any(one.owner == owner and one.kind is ReservationKind.SCALE_UP for one in snapshot.reservations)


def _if_only_closed(view: View, demand: Demand, choices: Sequence[QuotaOption], reason: Reason) -> Reason:
    """Where there is room behind a booking or a limit on a model, that is the cause."""

    def fits_with(exclusions: Iterable[NodeExclusion]) -> bool:
        return plan(replace(view, exclusions=tuple(exclusions)), demand.request, demand.pinned).nodes is not None

    for end in sorted({one.until for one in view.exclusions if one.until}):
        if fits_with(one for one in view.exclusions if not one.until or one.until > end):
            return Reason(Cause.HELD, f"{reason.text}; there is room for it once the booking ends at {timestamp(end)}")
    excess = next(filter(None, (option.excess for option in choices)), None)
    if excess and fits_with(one for one in view.exclusions if one.until):
        return Reason(Cause.OVER_QUOTA, f"{reason.text}; elsewhere it {excess.text}")
    return reason


def _users_of_pool(snapshot: Snapshot, view: View, demand: Demand) -> str:
    """The largest first. Empty where the pool is the whole cluster."""
    shape, used = demand.main_shape, Counter[str]()
    if not shape.constraints.required:
        return ""
    for row in np.flatnonzero(view.eligible(shape)).tolist():
        used.update(snapshot.gpu_users.get(view.fleet.node(row).name, {}))
    names = sorted(used, key=lambda name: (-used[name], name))
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _in_the_way(view: View, demand: Demand, pods: Sequence[Pod]) -> str:
    nodes = set((plan(view.without(pods), demand.request, demand.pinned).nodes or {}).values())
    return listed(pod.full_name for pod in pods if pod.node in nodes)


def judge_gang(snapshot: Snapshot, gang: GangSummary, remedies: Depth) -> Verdict:
    if gang.plan:
        view = snapshot.view.releasing(
            reservation for reservation in snapshot.reservations if reservation.owner == gang.id
        )
        return Verdict(Placement({seat.rank: seat.node for seat in gang.plan}, exact=False), view=view)
    if gang.blocked or not gang.demand:
        return Verdict(reason=gang.blocked)
    try:
        return judge(snapshot, gang.demand, gang.id, remedies)
    except InputError as error:
        return Verdict(reason=Reason(Cause.INVALID, str(error)))


def sentence(gang: GangSummary, verdict: Verdict, place: int | None, *, foreseen: bool = False) -> str:
    """The gang's reason in full, as its members show it. A `foreseen` start is shown beside it."""
    if verdict.reason is None:
        return ""
    parts = [gang.pending[0].placeholder if gang.pending else "", verdict.reason.text]
    parts += [gang.roster.failures, gang.demand.remark if gang.demand else ""]
    if verdict.remedies:
        parts.append(", or ".join(one.summary for one in verdict.remedies if one.action in ("uncordon", "move")))
    if verdict.reason.cause is not Cause.BACKING_OFF:
        parts.append(gang.setback)
    if place:
        is_told = gang.planned_start.as_start if gang.planned_start else gang.progress_note
        parts += [f"number {place} in line", gang.progress_note, "" if is_told or foreseen else START_UNKNOWN]
    else:  # It exceeds the present cluster, which a scale-up may mend.
        parts.append(gang.progress_note)
    return "; ".join(filter(None, [*parts, *gang.terms.notes]))
