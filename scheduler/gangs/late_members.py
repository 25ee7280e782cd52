"""The members that a controller creates only once others of their gang are placed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scheduler.gangs.ranks import Vacancies, gaps
from scheduler.gangs.roster import Roster
from scheduler.model.groups import Subgroup
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.workloads.declarations import Declaration


class LateMember(NamedTuple):
    template: Pod
    subgroups: tuple[Subgroup, ...]


def late_members(roster: Roster, ranked: Mapping[int, Pod], seats: Mapping[int, Seat]) -> dict[int, LateMember]:
    """By rank, those that have not come."""
    declared = {uid: roster.declarations[uid] for uid in (*roster.live, *roster.pending)}
    if not roster.terms.replicated:
        speaker = next(one for one in declared.values() if one.late)
        return {rank: member for rank, member in _announced_by(speaker) if rank not in ranked}
    # A service's members state ranks within their own replica. One that is running has had its seats kept already.
    present = {(one.replica, one.rank) for one in declared.values()}
    waiting = (declared[pod.uid] for pod in ranked.values() if not pod.node)
    speakers = {one.replica: one for one in waiting if one.late}
    taken, late = set(ranked), dict[int, LateMember]()
    vacancies, free = Vacancies(seats, taken), gaps(taken, seats)
    for replica, speaker in speakers.items():
        for index, member in _announced_by(speaker):
            if (replica, index) not in present:
                kept = vacancies.own(member.subgroups, member.template.shape)
                taken.add(rank := next(free) if kept is None else kept)
                late[rank] = member
    return late


def _announced_by(speaker: Declaration) -> Iterator[tuple[int, LateMember]]:
    for ranks, template, subgroups in speaker.late:
        yield from ((rank, LateMember(template, subgroups)) for rank in ranks)
