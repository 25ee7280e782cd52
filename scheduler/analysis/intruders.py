"""The work that is still in a domain when its booking starts."""

from collections.abc import Iterator
from typing import NamedTuple

from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs
from scheduler.model.pod import Pod
from scheduler.model.queues import SYSTEM_CRITICAL, Booking
from scheduler.queues.bookings import booked_nodes, is_foreign


class Intruder(NamedTuple):
    booking: Booking
    pods: tuple[Pod, ...]
    """They go together, wherever the others are."""
    ours: bool
    """Another scheduler would put its pod straight back."""


def intruders(snapshot: Snapshot) -> list[Intruder]:
    return list({one.pods[0].uid: one for one in _intruders(snapshot)}.values())


def _intruders(snapshot: Snapshot) -> Iterator[Intruder]:
    settings, fleet = snapshot.settings, snapshot.view.fleet
    occupants = as_whole_jobs(snapshot, snapshot.occupants(lambda pod: pod.priority < SYSTEM_CRITICAL, spare=None))
    for booking in settings.bookings_at(snapshot.now):
        nodes = {fleet.node(row).name for row in booked_nodes(fleet, booking).nonzero()[0]}
        for occupant in occupants:
            inside = [pod for pod in occupant.pods if pod.node in nodes]
            if foreign := [pod for pod in inside if is_foreign(settings, booking, pod.queue, pod.priority)]:
                ours = any(pod.record or pod.scheduler in settings.served_names for pod in foreign)
                if ours or any(pod.shape.accelerated for pod in foreign):
                    yield Intruder(booking, occupant.pods, ours)
