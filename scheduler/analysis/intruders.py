"""The work that is still in a domain when its booking starts."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs, must_go_whole
from scheduler.model.pod import Pod
from scheduler.model.queues import Booking
from scheduler.model.tenancy import is_infrastructure
from scheduler.queues.bookings import booked_nodes, is_foreign


class Intruder(NamedTuple):
    booking: Booking
    pods: tuple[Pod, ...]
    """They go together, wherever the others are. Or it is one pod that is terminating."""
    ours: bool
    """Another scheduler would put its pod straight back."""


def intruders(snapshot: Snapshot) -> list[Intruder]:
    found = list(_intruders(snapshot, ()))
    if whole := must_go_whole(snapshot, {one.pods[0].uid: one.pods[0] for one in found if len(one.pods) == 1}.values()):
        found = list(_intruders(snapshot, whole))
    return list({one.pods[0].uid: one for one in found}.values())


def _intruders(snapshot: Snapshot, whole: Collection[str]) -> Iterator[Intruder]:
    settings, fleet = snapshot.settings, snapshot.view.fleet

    def is_ours(pod: Pod) -> bool:
        return pod.scheduler in settings.served_names and snapshot.may_stop(pod)

    def is_others(pod: Pod) -> bool:
        return pod.shape.accelerated and not (is_ours(pod) or is_infrastructure(pod, settings))

    ours = as_whole_jobs(snapshot, snapshot.occupants(lambda _: True, among=is_ours, exclude=None), whole)
    ours += [Occupant((pod,)) for pod in snapshot.terminating if is_ours(pod)]
    others = snapshot.occupants(lambda _: True, among=is_others, exclude=None)
    for booking in settings.bookings_at(snapshot.now):
        nodes = {fleet.node(row).name for row in booked_nodes(fleet, booking).nonzero()[0]}
        for occupant in (*ours, *others):
            if any(pod.node in nodes and is_foreign(settings, booking, pod.queue) for pod in occupant.pods):
                head = occupant.gang.roster.head if occupant.gang else None
                pods = tuple(pod for pod in occupant.pods if pod is not head or pod.node in nodes)
                yield Intruder(booking, pods, is_ours(pods[0]))
