"""Domains that are kept for a time, for named queues or for maintenance."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from scheduler.gangs.demand import Demand
from scheduler.model.queues import SYSTEM_CRITICAL, Booking
from scheduler.model.settings import Settings
from scheduler.model.text import counted, timestamp
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags
from scheduler.placement.view import Closure
from topology.errors import InputError


def booked_nodes(fleet: Fleet, booking: Booking) -> Flags:
    try:
        return fleet.domain(booking.domain)
    except InputError:  # Every answer warns of it.
        return np.zeros(len(fleet), np.bool_)


def is_foreign(settings: Settings, booking: Booking, queue: str, priority: int) -> bool:
    return priority < SYSTEM_CRITICAL and not any(settings.tree.is_below(queue, own) for own in booking.queues)


def closures(settings: Settings, fleet: Fleet, demand: Demand, now: float) -> Iterator[Closure]:
    """In the lead time, a gang that runs may still replace a member."""
    for booking in settings.bookings:
        lead, start, until = booking.times
        if not (lead <= now < until and is_foreign(settings, booking, demand.queue, demand.priority)):
            continue
        in_time = demand.repairing or ((end := demand.ends_by(now)) is not None and end <= start)
        of_node = bool(demand.pods) and all(pod.belongs_to_node for pod in demand.deadlines.values())
        if not (of_node or (now < start and in_time)):
            when = f"from {timestamp(start)} " * (now < start) + f"until {timestamp(until)}"
            yield Closure(f"booked by {booking.name} {when}", booked_nodes(fleet, booking), until=until)


def next_change(settings: Settings, now: float) -> float:
    return min((when for booking in settings.bookings for when in booking.times if when > now), default=math.inf)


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
