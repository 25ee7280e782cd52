"""Domains that are kept for a time, for named queues or for maintenance."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from scheduler.gangs.demand import Demand
from scheduler.model.queues import Booking
from scheduler.model.settings import Settings
from scheduler.model.tenancy import is_infrastructure
from scheduler.model.text import counted, timestamp
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags
from scheduler.placement.view import NodeExclusion
from topology.errors import InputError


def booked_nodes(fleet: Fleet, booking: Booking) -> Flags:
    try:
        return fleet.domain(booking.domain)
    except InputError:  # Every answer warns of it.
        return np.zeros(len(fleet), np.bool_)


def kept_nodes(settings: Settings, fleet: Fleet, now: float) -> Flags:
    """Those of every booking that has started or is in its lead time."""
    kept = np.zeros(len(fleet), np.bool_)
    for booking in settings.bookings:
        if booking.times[0] <= now < booking.times[2]:
            kept |= booked_nodes(fleet, booking)
    return kept


def is_foreign(settings: Settings, booking: Booking, queue: str) -> bool:
    return not any(settings.tree.is_below(queue, own) for own in booking.queues)


def exclusions(settings: Settings, fleet: Fleet, demand: Demand, now: float) -> Iterator[tuple[float, NodeExclusion]]:
    """Each with its booking's start. In the lead time, a gang that runs may still replace a member."""
    for booking in settings.bookings:
        lead, start, until = booking.times
        if not (lead <= now < until and is_foreign(settings, booking, demand.queue)):
            continue
        in_time = demand.repairing or ((end := demand.ends_by(now)) is not None and end <= start)
        exempt = bool(demand.pods) and all(is_infrastructure(pod, settings) for pod in demand.pods.values())
        if not (exempt or (now < start and in_time)):
            when = f"from {timestamp(start)} until" if now < start else "until"
            text = f"booked by {booking.name} {when} {timestamp(until)}"
            yield start, NodeExclusion(text, booked_nodes(fleet, booking), until=until)


def enforced_from(settings: Settings, booking: Booking) -> float:
    """From then on, neither a disruption budget nor a grace period keeps a booked queue waiting."""
    return booking.times[1] + settings.timing.reclaim_grace if booking.queues else math.inf


def next_change(settings: Settings, now: float) -> float:
    times = (when for booking in settings.bookings for when in (*booking.times, enforced_from(settings, booking)))
    return min((when for when in times if when > now), default=math.inf)


def warnings(settings: Settings, fleet: Fleet, now: float) -> Iterator[str]:
    coming = [booking for booking in settings.bookings if now < booking.until.timestamp()]
    for booking in coming:
        try:
            fleet.domain(booking.domain)
        except InputError as error:
            yield f"booking {booking.name} matches no node: {error}"
    for one, other in combinations(coming, 2):
        at_once = one.start < other.until and other.start < one.until
        if at_once and (shared := int((booked_nodes(fleet, one) & booked_nodes(fleet, other)).sum())):
            yield f"bookings {one.name} and {other.name} overlap on {counted(shared, 'node')}"
