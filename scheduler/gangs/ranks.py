"""Gives a gang's members their ranks, and says which ranks share a segment or come and go together."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain, count

from scheduler.gangs.gang import Gang
from scheduler.model.objects import Subgroup, Terms
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import segment_base
from scheduler.workloads.controllers import LEADING_ROLES
from topology.errors import InputError


def assign_ranks(gang: Gang, terms: Terms, pods: Iterable[Pod]) -> dict[int, Pod]:
    """Recorded ranks stand, then declared ones unless they clash. The rest fill vacancies, then the lowest gaps."""

    def order(pod: Pod) -> tuple[bool, bool, str, str, int, str]:
        declared = gang.declarations[pod.uid]
        lineage = declared.lineage.name if declared.lineage else ""
        leading = declared.role in LEADING_ROLES
        return pod.shape.accelerated, not leading, lineage, declared.role, declared.rank or 0, pod.name

    ranked: dict[int, Pod] = {}
    rest = [pod for pod in pods if not pod.record or ranked.setdefault(pod.record.rank, pod) is not pod]
    declared = [rank for pod in rest if (rank := gang.declarations[pod.uid].rank) is not None]
    reserved: set[int] = set()
    if terms.confines_subgroups:
        rest, reserved = _seat_subgroups(gang, terms.segment_size or 1, ranked, sorted(rest, key=order))
    elif len(set(declared)) == len(declared):
        rest = [
            pod
            for pod in rest
            if (rank := gang.declarations[pod.uid].rank) is None or ranked.setdefault(rank, pod) is not pod
        ]
    vacant: dict[Shape, list[int]] = {}
    for rank in sorted(gang.vacancies.keys() - ranked.keys() - reserved, reverse=True):
        vacant.setdefault(gang.vacancies[rank].seat.shape, []).append(rank)
    gaps = (rank for rank in count() if rank not in ranked and rank not in reserved)
    for pod in sorted(rest, key=lambda pod: (not vacant.get(pod.shape), order(pod))):
        waiting = vacant.get(pod.shape, [])
        while waiting and waiting[-1] in ranked:
            waiting.pop()
        ranked[waiting.pop() if waiting else next(gaps)] = pod
    return ranked


def _seat_subgroups(gang: Gang, width: int, ranked: dict[int, Pod], pods: list[Pod]) -> tuple[list[Pod], set[int]]:
    """The planner knows segments by rank, so each confined subgroup is given one segment's ranks.

    Returns the pods that are left, and the ranks that they may not take.
    """
    members: dict[Subgroup, list[Pod]] = {}
    for pod in pods:
        if subgroup := _confined(gang, pod):
            members.setdefault(subgroup, []).append(pod)
    segments = {subgroup: rank // width for rank, pod in ranked.items() if (subgroup := _confined(gang, pod))}
    taken = {rank // width for rank in ranked}
    vacated: dict[Shape, list[int]] = {}
    for rank, vacancy in sorted(gang.vacancies.items()):
        vacated.setdefault(vacancy.seat.shape, []).append(rank // width)
    lowest = count()
    for subgroup, joining in members.items():
        if subgroup not in segments:
            choices = chain(vacated.get(joining[0].shape, ()), lowest)
            segments[subgroup] = next(segment for segment in choices if segment not in taken)
            taken.add(segments[subgroup])
        first = segments[subgroup] * width
        free = [rank for rank in range(first, first + width) if rank not in ranked]
        ranked.update(zip(sorted(free, key=lambda rank: rank not in gang.vacancies), joining, strict=False))
    seated = {pod.uid for pod in ranked.values()}
    reserved = {segment * width + at for segment in segments.values() for at in range(width)}
    return [pod for pod in pods if pod.uid not in seated], reserved


def _confined(gang: Gang, pod: Pod) -> Subgroup | None:
    subgroup = gang.declarations[pod.uid].subgroup
    return subgroup if subgroup and subgroup.rule.confined else None


def starting_base(gang: Gang, terms: Terms, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape]) -> int:
    """The rank at which segments start. Raises InputError if they do not divide the workers."""
    if gang.record:
        return gang.record.base
    if (size := terms.segment_size or 1) == 1 or terms.subgroups or not shapes:
        return 0
    lowest = min((rank for rank in shapes if shapes[rank].accelerated), default=min(shapes))
    leader = lowest in ranked and gang.declarations[ranked[lowest].uid].role in LEADING_ROLES
    return segment_base(shapes, size, leader)


def running_base(gang: Gang, terms: Terms, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape]) -> int:
    """A gang that another scheduler started has no record, and may be short of a member."""
    try:
        return starting_base(gang, terms, ranked, shapes)
    except InputError:
        return 0


class Pieces:
    """A piece is a subgroup, else a segment, else one rank. An elastic gang grows and shrinks by whole pieces."""

    def __init__(self, gang: Gang, terms: Terms, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape], base: int):
        self._size, self._shapes, self._base = terms.segment_size or 0, shapes, base
        self.subgroup_of = {
            rank: subgroup for rank, pod in ranked.items() if (subgroup := gang.declarations[pod.uid].subgroup)
        }
        self.present = Counter(self.subgroup_of.values())
        self._confined = (
            {rank // self._size for rank, subgroup in self.subgroup_of.items() if subgroup.rule.confined}
            if terms.confines_subgroups
            else None
        )

    def segmented(self, rank: int, shape: Shape) -> bool:
        if not self._size or rank < self._base:
            return False
        if self._confined is not None:
            return rank // self._size in self._confined
        return shape.accelerated or not self._shapes.get(self._base, shape).accelerated

    def _piece(self, rank: int) -> tuple[Hashable, int]:
        """What tells it from the others, and the members that make it whole."""
        if subgroup := self.subgroup_of.get(rank):
            return subgroup, subgroup.rule.size
        if self.segmented(rank, self._shapes[rank]):
            return ("segment", (rank - self._base) // self._size), self._size
        return rank, 1

    def split(self, ranks: Iterable[int]) -> list[list[int]]:
        pieces: dict[Hashable, list[int]] = {}
        for rank in ranks:
            pieces.setdefault(self._piece(rank), []).append(rank)
        return list(pieces.values())

    def whole(self, ranks: Iterable[int]) -> list[int]:
        """Those of the ranks whose piece has all its members."""
        if not self._size and not self.subgroup_of:
            return list(ranks)
        filled = Counter(map(self._piece, self._shapes))
        return [rank for rank in ranks if filled[piece := self._piece(rank)] >= piece[1]]
