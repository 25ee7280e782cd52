"""Gives a gang's members their ranks."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count

from scheduler.gangs.roster import Roster
from scheduler.model.groups import Kind, Subgroup
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Seat, segment_base
from scheduler.model.text import by_number
from scheduler.workloads.controllers import LEADING_ROLES
from topology.errors import InputError


class Vacancies:
    """Hands out the seats that are kept, each once."""

    def __init__(self, seats: Mapping[int, Seat], taken: Container[int]) -> None:
        self._taken = taken
        self._ranks: dict[tuple[tuple[str, ...] | None, Shape | None], list[int]] = {}
        for rank, seat in sorted(seats.items(), reverse=True):
            names = _names(seat.subgroups)
            of_replica = any(subgroup.kind is Kind.REPLICA for subgroup in seat.subgroups)
            # A replica's next revision may ask for something else, and no other replica may take its seat.
            for key in ((names, seat.shape), (names, None) if of_replica else (None, seat.shape)):
                self._ranks.setdefault(key, []).append(rank)

    def own(self, subgroups: Sequence[Subgroup], shape: Shape) -> int | None:
        """One that was kept in these very subgroups."""
        return self._first((_names(subgroups), shape), (_names(subgroups), None))

    def of_shape(self, shape: Shape) -> int | None:
        return self._first((None, shape))

    def _first(self, *keys: tuple[tuple[str, ...] | None, Shape | None]) -> int | None:
        for ranks in (self._ranks.get(key, []) for key in keys):
            while ranks:
                if (rank := ranks.pop()) not in self._taken:
                    return rank
        return None


def _names(subgroups: Sequence[Subgroup]) -> tuple[str, ...]:
    return tuple(subgroup.name for subgroup in subgroups)


def gaps(taken: Container[int], seats: Mapping[int, Seat]) -> Iterator[int]:
    """The lowest ranks that are free, and not kept for a replica."""
    of_replicas = {rank for rank, seat in seats.items() if any(one.kind is Kind.REPLICA for one in seat.subgroups)}
    return (rank for rank in count() if rank not in taken and rank not in of_replicas)


def assign_ranks(roster: Roster, seats: Mapping[int, Seat], pods: Iterable[Pod]) -> dict[int, Pod]:
    """Recorded ranks stand, then declared ones unless they clash. The rest fill kept seats, then the lowest gaps."""

    def order(pod: Pod) -> tuple[str, bool, bool, str, str, int, str]:
        declared = roster.declarations[pod.uid]
        lineage = declared.lineage.name if declared.lineage else ""
        leading = declared.role in LEADING_ROLES
        return (
            by_number(declared.replica.name) if declared.replica else "",
            pod.shape.accelerated,
            not leading,
            by_number(lineage),
            by_number(declared.role),
            declared.rank or 0,
            by_number(pod.name),
        )

    ranked: dict[int, Pod] = {}
    rest = [pod for pod in pods if not pod.record or ranked.setdefault(pod.record.rank, pod) is not pod]
    declared = [rank for pod in rest if (rank := roster.declarations[pod.uid].rank) is not None]
    if len(set(declared)) == len(declared) and not roster.terms.replicated:
        rest = [
            pod
            for pod in rest
            if (rank := roster.declarations[pod.uid].rank) is None or ranked.setdefault(rank, pod) is not pod
        ]
    rest.sort(key=order)
    if seats:
        vacancies = Vacancies(seats, ranked)
        for pod in rest:
            if (rank := vacancies.own(roster.declarations[pod.uid].subgroups, pod.shape)) is not None:
                ranked[rank] = pod
        for pod in _unranked(rest, ranked):
            if (rank := vacancies.of_shape(pod.shape)) is not None:
                ranked[rank] = pod
        rest = _unranked(rest, ranked)
    free, gaps_of = gaps(ranked, seats), dict[range, Iterator[int]]()
    cut_by_operator = any(layer.ranks for layer in roster.terms.segments)
    for pod in rest:
        # Segments that an operator states are by rank, so a pod with no index must get one of its own pod set's.
        own = roster.declarations[pod.uid].pod_set if cut_by_operator else range(0)
        if own not in gaps_of:
            gaps_of[own] = chain((rank for rank in own if rank not in ranked), free)
        ranked[next(gaps_of[own])] = pod
    return ranked


def _unranked(pods: Iterable[Pod], ranked: Mapping[int, Pod]) -> list[Pod]:
    seated = {pod.uid for pod in ranked.values()}
    return [pod for pod in pods if pod.uid not in seated]


def starting_base(roster: Roster, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape]) -> int:
    """The rank at which segments start. Raises InputError if they do not divide the workers."""
    if roster.record:
        return roster.record.base
    size = max((layer.size for layer in roster.terms.segments if layer.ranks is None), default=1)
    if size == 1 or not shapes:
        return 0
    lowest = min((rank for rank in shapes if shapes[rank].accelerated), default=min(shapes))
    leader = lowest in ranked and roster.declarations[ranked[lowest].uid].role in LEADING_ROLES
    return segment_base(shapes, size, leader)


def running_base(roster: Roster, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape]) -> int:
    """A gang that another scheduler started has no record, and may be short of a member."""
    try:
        return starting_base(roster, ranked, shapes)
    except InputError:
        return 0
