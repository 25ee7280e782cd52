"""What a gang's placement gives up, for its pods and for answers: no wish is dropped in silence."""

from collections.abc import Iterable, Sequence

from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.placement.fleet import Fleet
from scheduler.placement.hardware import mixed
from scheduler.placement.preferences import overruled


def compromises(fleet: Fleet, seats: Sequence[Seat]) -> list[str]:
    return [*mixed(fleet, seats), *overruled(fleet, seats)]


def seats_of_running(members: Iterable[Pod]) -> list[Seat]:
    """Without ranks, which do not matter here."""
    return [Seat(0, pod.node, pod.movable_shape, identity=pod.identity) for pod in members]
