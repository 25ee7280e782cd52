"""What Berth writes on pods as it binds them."""

import hashlib
import math
from collections.abc import Collection

from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.extent import Extent
from scheduler.model.formats import VERSION, BindingRecord, PlanRecord
from scheduler.model.request import Seat
from scheduler.model.settings import Settings
from scheduler.placement.reservations import ReservationBook, ReservationKind


def plan_record(gang: Gang, demand: Demand) -> PlanRecord | None:
    """But for each member's rank. A lone pod has none."""
    if gang.solo or gang.roster.record:
        return None if gang.solo else gang.roster.record
    pods, size = demand.pods.values(), gang.roster.terms.minimum or 1
    run = hashlib.sha256(" ".join(sorted(pod.uid for pod in pods)).encode()).hexdigest()[:12]
    return PlanRecord(VERSION, run, 0, size, max(pod.created for pod in pods), demand.segment_base)


def binding_record(
    settings: Settings,
    gang: Gang,
    demand: Demand,
    seats: Collection[Seat],
    reservations: ReservationBook,
    lenders: tuple[str, ...],
    now: float,
) -> BindingRecord:
    roster, granted = gang.roster, None
    if not gang.solo:
        whole = Extent.of(seat.shape.requests for seat in (*demand.pinned, *seats))
        granted = roster.granted.covering(whole._replace(pods=min(whole.pods, roster.terms.minimum or 1)))
    since = roster.since if roster.live and roster.since else math.ceil(now)
    until = _promised_end(demand, seats, reservations, now)
    over_budget = demand.queue in settings.tree.over_budget and _is_new_work(gang, demand)
    return BindingRecord(
        VERSION, settings.served_names[0], demand.queue, since, granted, until, lenders, over_budget=over_budget
    )


def _is_new_work(gang: Gang, demand: Demand) -> bool:
    """A replacement has the standing of its gang."""
    if demand.repairing:
        return any(pod.started_over_budget for pod in gang.roster.live.values())
    return not gang.solo or demand.main_shape.accelerated


def _promised_end(demand: Demand, seats: Collection[Seat], reservations: ReservationBook, now: float) -> int | None:
    """The kubelet enforces a pod's own deadline. A controller's can be raised, or be another job's."""
    end = demand.ends_by(now)
    if end is None or not any(pod.job_deadline for pod in demand.deadlines.values()):
        return None
    nodes = {seat.node for seat in seats}
    passed = [
        reservation.needed_at
        for reservation in reservations.of_kind(ReservationKind.BACKFILL)
        if end <= reservation.needed_at
        and (reservation.nodes & nodes or (reservation.claim and reservation.queue == demand.queue))
    ]
    return math.ceil(min(passed)) if passed else None
