"""Gives a gang's members their ranks, and says which ranks share a segment or come and go together."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, count

from msgspec.structs import replace

from scheduler.gangs.demand import Traits
from scheduler.gangs.roster import Roster
from scheduler.model.objects import Subgroup
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Seat, segment_base
from scheduler.model.segments import Together, segment_with
from scheduler.model.text import by_number
from scheduler.workloads.controllers import LEADING_ROLES
from scheduler.workloads.declarations import Declaration
from topology.errors import InputError


def assign_ranks(roster: Roster, vacancies: Mapping[int, Seat], pods: Iterable[Pod]) -> dict[int, Pod]:
    """Recorded ranks stand, then declared ones unless they clash. The rest fill vacancies, then the lowest gaps."""

    def order(pod: Pod) -> tuple[bool, bool, str, str, int, str]:
        declared = roster.declarations[pod.uid]
        lineage = declared.lineage.name if declared.lineage else ""
        leading = declared.role in LEADING_ROLES
        return (
            pod.shape.accelerated,
            not leading,
            by_number(lineage),
            by_number(declared.role),
            declared.rank or 0,
            by_number(pod.name),
        )

    terms = roster.terms
    ranked: dict[int, Pod] = {}
    rest = [pod for pod in pods if not pod.record or ranked.setdefault(pod.record.rank, pod) is not pod]
    declared = [rank for pod in rest if (rank := roster.declarations[pod.uid].rank) is not None]
    reserved: set[int] = set()
    if terms.confines_subgroups:
        rest, reserved = _seat_subgroups(roster, vacancies, ranked, sorted(rest, key=order))
    elif len(set(declared)) == len(declared):
        rest = [
            pod
            for pod in rest
            if (rank := roster.declarations[pod.uid].rank) is None or ranked.setdefault(rank, pod) is not pod
        ]
    vacant: dict[Shape, list[int]] = {}
    for rank in sorted(vacancies.keys() - ranked.keys() - reserved, reverse=True):
        vacant.setdefault(vacancies[rank].shape, []).append(rank)
    gaps = (rank for rank in count() if rank not in ranked and rank not in reserved)
    gaps_of: dict[range, Iterator[int]] = {}
    for pod in sorted(rest, key=lambda pod: (not vacant.get(pod.shape), order(pod))):
        waiting = vacant.get(pod.shape, [])
        while waiting and waiting[-1] in ranked:
            waiting.pop()
        # Segments that an operator states are by rank, so a pod with no index must get one of its own pod set's.
        own = roster.declarations[pod.uid].pod_set if terms.segments else range(0)
        if own not in gaps_of:
            gaps_of[own] = chain((rank for rank in own if rank not in ranked), gaps)
        ranked[waiting.pop() if waiting else next(gaps_of[own])] = pod
    return ranked


def _seat_subgroups(
    roster: Roster, vacancies: Mapping[int, Seat], ranked: dict[int, Pod], pods: list[Pod]
) -> tuple[list[Pod], set[int]]:
    """The planner knows segments by rank, so each confined subgroup is given one segment's ranks.

    Returns the pods that are left, and the ranks that they may not take.
    """
    width = roster.terms.segment_size or 1
    members: dict[Subgroup, list[Pod]] = {}
    for pod in pods:
        if subgroup := _confined(roster, pod):
            members.setdefault(subgroup, []).append(pod)
    segments = {subgroup: rank // width for rank, pod in ranked.items() if (subgroup := _confined(roster, pod))}
    taken = {rank // width for rank in ranked}
    vacated: dict[Shape, list[int]] = {}
    for rank, seat in sorted(vacancies.items()):
        vacated.setdefault(seat.shape, []).append(rank // width)
    lowest = count()
    for subgroup, joining in members.items():
        if subgroup not in segments:
            choices = chain(vacated.get(joining[0].shape, ()), lowest)
            segments[subgroup] = next(segment for segment in choices if segment not in taken)
            taken.add(segments[subgroup])
        first = segments[subgroup] * width
        free = [rank for rank in range(first, first + width) if rank not in ranked]
        ranked.update(zip(sorted(free, key=lambda rank: rank not in vacancies), joining, strict=False))
    seated = {pod.uid for pod in ranked.values()}
    reserved = {segment * width + at for segment in segments.values() for at in range(width)}
    return [pod for pod in pods if pod.uid not in seated], reserved


def _confined(roster: Roster, pod: Pod) -> Subgroup | None:
    subgroup = roster.declarations[pod.uid].subgroup
    return subgroup if subgroup and subgroup.rule.confined else None


def starting_base(roster: Roster, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape]) -> int:
    """The rank at which segments start. Raises InputError if they do not divide the workers."""
    if roster.record:
        return roster.record.base
    if (size := roster.terms.segment_size or 1) == 1 or roster.terms.subgroups or roster.terms.segments or not shapes:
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


def in_segment(rank: int, shape: Shape, base: int, base_shape: Shape) -> bool:
    """Segments start at the base, and pass over pods without accelerators where the workers have them."""
    return rank >= base and (shape.accelerated or not base_shape.accelerated)


class _Domains:
    """The domains that each rank shares with part of the gang."""

    def __init__(self, declared: Mapping[int, Declaration]) -> None:
        late = next((one.late_together for one in declared.values() if one.late), ())
        self._of_rank = {rank: together for ranks, together in late for rank in ranks}
        self._of_rank |= {rank: one.together for rank, one in declared.items()}
        self._of_pod_set: dict[range, tuple[Together, ...]] = {}
        for pod_set, together in dict.fromkeys((one.pod_set, one.together) for one in declared.values()):
            self._of_pod_set[pod_set] = tuple(one for one in self._of_pod_set.get(pod_set, together) if one in together)
        self.all = set(chain.from_iterable(self._of_rank.values()))

    def of(self, rank: int) -> tuple[Together, ...]:
        """A rank that has lost its pod is taken to have what all the rest of its pod set have."""
        if rank in self._of_rank:
            return self._of_rank[rank]
        return self._of_pod_set.get(next((ranks for ranks in self._of_pod_set if rank in ranks), range(0)), ())


class Arrangement:
    """How a gang's ranks hang together.

    An elastic gang grows and shrinks by whole increments. An increment is a subgroup, else a segment, else one rank.
    """

    def __init__(self, roster: Roster, ranked: Mapping[int, Pod], shapes: Mapping[int, Shape], base: int) -> None:
        terms, declarations = roster.terms, roster.declarations
        self._size, self._shapes, self._base = terms.segment_size or 0, shapes, base
        self.subgroup_of = {
            rank: subgroup for rank, pod in ranked.items() if (subgroup := declarations[pod.uid].subgroup)
        }
        self.present = Counter(self.subgroup_of.values())
        self._confined = (
            {rank // self._size for rank, subgroup in self.subgroup_of.items() if subgroup.rule.confined}
            if terms.confines_subgroups
            else None
        )
        self._domains = _Domains({rank: declarations[pod.uid] for rank, pod in ranked.items()})
        self._sole = len(self._domains.all) == 1 and not terms.required
        self.terms = replace(terms, required=min(self._domains.all).level) if self._sole else terms
        """A lone domain is the required level, which the planner is exact for and a remedy can relax."""

    def segmented(self, rank: int, shape: Shape) -> bool:
        if not self._size:
            return False
        if self._confined is not None:
            return rank >= self._base and rank // self._size in self._confined
        if self.terms.segments:
            return segment_with(rank, self.terms.segments) is not None
        return in_segment(rank, shape, self._base, self._shapes.get(self._base, shape))

    def traits(self, rank: int, shape: Shape) -> Traits:
        together = self._domains.of(rank)
        if self._sole:
            return Traits(shape, self.segmented(rank, shape), anywhere=not together)
        return Traits(shape, self.segmented(rank, shape), together=together)

    def _increment(self, rank: int) -> tuple[Hashable, int]:
        """What tells it from the others, and the members that make it whole."""
        if subgroup := self.subgroup_of.get(rank):
            return subgroup, subgroup.rule.size
        if self.terms.segments and (segment := segment_with(rank, self.terms.segments)):
            return segment, len(segment)
        if self.segmented(rank, self._shapes[rank]):
            return ("segment", (rank - self._base) // self._size), self._size
        return rank, 1

    def increments(self, ranks: Iterable[int]) -> list[list[int]]:
        increments: dict[Hashable, list[int]] = {}
        for rank in ranks:
            increments.setdefault(self._increment(rank), []).append(rank)
        return list(increments.values())

    def complete(self, ranks: Iterable[int]) -> list[int]:
        """Those of the ranks whose increment has all its members."""
        if not self._size and not self.subgroup_of:
            return list(ranks)
        filled = Counter(map(self._increment, self._shapes))
        return [rank for rank in ranks if filled[increment := self._increment(rank)] >= increment[1]]
