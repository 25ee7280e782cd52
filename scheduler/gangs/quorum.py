"""Turns a gang's members into demands, or into the reason why there is nothing to plan yet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from statistics import median_low
from typing import NamedTuple

from scheduler.gangs.demand import Demand, request_for
from scheduler.gangs.gang import Gang
from scheduler.gangs.ranks import Arrangement, assign_ranks, running_base, starting_base
from scheduler.gangs.states import State
from scheduler.model import keys
from scheduler.model.extent import Extent
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.pod import Pod, Shape
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import Seat
from scheduler.model.selectors import matches
from scheduler.model.text import counted, listed
from topology.errors import InputError

_TRIED_SINGLY = 8


class ReservedSeats(NamedTuple):
    """The seats that are held for a gang, by rank."""

    vacancies: Mapping[int, Seat] = {}
    displaced: frozenset[int] = frozenset()
    """The vacancies on nodes that can no longer take a member."""
    for_start: Mapping[int, Seat] = {}
    restarting: bool = False
    room_cleared: bool = False
    """Jobs have just been suspended for it."""


NOTHING_RESERVED = ReservedSeats()


def obstacle_in_terms(gang: Gang) -> Reason | None:
    """A reservation does not keep a running gang from replacing a member."""
    if gang.roster.terms.error:
        return Reason(Cause.INVALID, gang.roster.terms.error)
    if gang.roster.terms.held and not (gang.roster.live or gang.roster.on_failed_node):
        return Reason(Cause.ON_HOLD, f"it is held; `berth release {gang.full_name}` lets it start")
    return None


def demands_of(gang: Gang, reserved: ReservedSeats = NOTHING_RESERVED) -> list[Demand] | Reason:
    """The most first."""
    roster, terms = gang.roster, gang.roster.terms
    if obstacle := obstacle_in_terms(gang):
        return obstacle
    if len(roster.pending) + len(roster.live) > MAX_GANG_SIZE:
        return Reason(Cause.INVALID, f"a gang may have at most {MAX_GANG_SIZE:,} members")
    if terms.minimum is None:
        if missing := roster.declarations[next(iter(roster.pending or roster.live or roster.on_failed_node))].missing:
            return Reason(Cause.WAITING_FOR_MEMBERS, f"{missing}, which gives the gang's size, was not found")
        return Reason(Cause.INVALID, f"the gang's size is unknown; set the annotation {keys.GANG_SIZE}")
    try:
        return _Builder(gang, reserved, terms.minimum).build()
    except InputError as error:
        return Reason(Cause.INVALID, str(error))


class _Builder:
    def __init__(self, gang: Gang, reserved: ReservedSeats, minimum: int) -> None:
        self.gang, self.roster, self.terms = gang, gang.roster, gang.roster.terms
        self.reserved, self.vacancies, self.minimum = reserved, reserved.vacancies, minimum
        self.ranked: dict[int, Pod] = {}
        self.shapes: dict[int, Shape] = {}
        self.models: dict[int, Pod] = {}
        """By rank: the pod, or else one that has the labels which it is expected to."""
        self.base = self.roster.record.base if self.roster.record else 0

    @cached_property
    def arrangement(self) -> Arrangement:
        """Ask only once the base is known."""
        return Arrangement(self.roster, self.ranked, self.shapes, self.base)

    @cached_property
    def lone_head(self) -> Pod | None:
        """Its workers were stopped, and so have no seats. They wait in line, and start together."""
        roster = self.roster
        return roster.head if len(roster.live) == 1 and roster.shortfall and not self.vacancies else None

    @cached_property
    def too_early(self) -> set[str]:
        """The UIDs of the members that are to start once the others are ready, and have come sooner."""
        roster = self.roster
        last = {uid for uid, pod in roster.pending.items() if roster.declarations[uid].last and not pod.placeholder}
        others_ready = last and len(roster.live) + len(last) >= self.minimum
        return set() if others_ready and all(pod.ready for pod in roster.live.values()) else last

    def build(self) -> list[Demand] | Reason:
        roster = self.roster
        needs_quorum = not roster.started or self.gang.state is State.PARTLY_BOUND or self.lone_head is not None
        declared = (roster.declarations[uid] for uid in chain(roster.live, roster.pending))
        late = next((declaration.late for declaration in declared if declaration.late), ())
        if needs_quorum and not late and len(roster.live) + len(roster.pending) < self.minimum:
            return self.gathering(len(roster.live) + len(roster.pending))

        ready = [
            pod for pod in roster.pending.values() if pod.gates in ((), (keys.GANG,)) and pod.uid not in self.too_early
        ]
        self.ranked = assign_ranks(roster, self.vacancies, [*roster.live.values(), *ready])
        self.shapes = {rank: pod.shape for rank, pod in self.ranked.items()}
        self.models = {rank: template for ranks, template in late for rank in ranks} | self.ranked
        absent = {rank: template.shape for rank, template in self.models.items() if rank not in self.ranked}
        absent = dict(sorted(absent.items())[: max(self.minimum - len(self.ranked), 0)])
        waiting = sorted(rank for rank, pod in self.ranked.items() if not pod.node)
        if len(queues := {pod.queue for pod in ready}) > 1:
            raise InputError(f"members disagree about the gang's queue: {listed(queues)}")
        if self.terms.subgroups:
            self.check_subgroups(absent)
        return self.starting(waiting, absent) if needs_quorum else self.joining(waiting, absent)

    def check_subgroups(self, absent: Mapping[int, Shape]) -> None:
        if absent:
            raise InputError("subgroups are chosen by pod labels, so all members must be created at once")
        for subgroup, present in self.arrangement.present.items():
            if subgroup.rule.confined and present > subgroup.rule.size:
                raise InputError(
                    f"subgroup {subgroup.name} has {present:,} pods, and subGroupSize is {subgroup.rule.size:,}; "
                    "tell them apart with matchLabelKeys"
                )

    def gathering(self, present: int, of: str = "", minimum: int | None = None, noun: str = "member") -> Reason:
        text = f"{present:,} of {counted(minimum or self.minimum, noun)}"
        text += f" of {of} present" if of else " present"
        if gates := {gate for pod in self.roster.pending.values() for gate in pod.gates} - {keys.GANG}:
            text += f"; others wait behind the gate {listed(gates)}"
        return Reason(Cause.WAITING_FOR_MEMBERS, text)

    def starting(self, waiting: list[int], absent: dict[int, Shape]) -> list[Demand] | Reason:
        gated = len(waiting) + len(self.too_early) < len(self.roster.pending)
        if not waiting or len(self.ranked) + (0 if gated else len(absent)) < self.minimum:
            return self.gathering(len(self.ranked))
        quorum = self.quorum(waiting, absent)
        if isinstance(quorum, Reason):
            return quorum
        self.shapes |= absent
        self.base = starting_base(self.roster, self.ranked, {rank: self.shapes[rank] for rank in chain(quorum, absent)})
        least = [rank for rank in waiting if rank in quorum]
        demands = [self.demand(least, absent, starts_gang=True, essential=True)]
        if not self.gang.setbacks.count and len(most := self.arrangement.complete(waiting)) > len(least):
            demands.insert(0, self.demand(most, absent, starts_gang=True, essential=False))
        return demands

    def quorum(self, waiting: list[int], absent: Mapping[int, Shape]) -> set[int] | Reason:
        """The fewest ranks that the gang can start with."""
        ranked, rules = self.ranked, self.terms.subgroups
        if not rules and not self.terms.role_minimums and len(ranked) + len(absent) == self.minimum:
            return set(ranked)
        usable = self.arrangement.complete(sorted(ranked)) if rules else sorted(ranked)
        increments = self.arrangement.increments(usable) if rules else [[rank] for rank in usable]
        increment_of = {rank: increment for increment in increments for rank in increment}
        quorum = {member for rank, pod in ranked.items() if pod.node for member in increment_of.get(rank, [rank])}

        def take(ranks: list[int], needed: int) -> bool:
            lacking, wanted = needed - len(quorum.intersection(ranks)), set(ranks)
            for rank in ranks:
                if lacking > 0 and rank not in quorum:
                    quorum.update(increment_of[rank])
                    lacking -= len(wanted.intersection(increment_of[rank]))
            return lacking <= 0

        subgroup_of = self.arrangement.subgroup_of if rules else {}
        for rule in rules:
            firsts = [first for first, *_ in increments if first in subgroup_of and subgroup_of[first].rule == rule]
            if not take(firsts, rule.least):
                return self.gathering(len(firsts), rule.name, rule.least, "whole subgroup")
        for role, needed in self.terms.role_minimums:
            ranks = [rank for rank in usable if self.roster.declarations[ranked[rank].uid].role == role]
            if not take(ranks, needed) and not absent:
                return self.gathering(len(ranks), f"role {role}", needed)
        # Pods in no subgroup go first, or a launcher would be left out for workers that the gang does not need.
        candidates = sorted((rank for rank in waiting if rank in increment_of), key=lambda rank: rank in subgroup_of)
        if not candidates or not take([*quorum, *candidates], self.minimum - len(absent)):
            return self.gathering(len(usable), "whole subgroups" if rules else "")
        return quorum if quorum.intersection(waiting) else quorum.union(increment_of[candidates[0]])

    def joining(self, waiting: list[int], absent: dict[int, Shape]) -> list[Demand] | Reason:
        """Replacements and growth need no quorum: as many as fit, those with a seat waiting first."""
        roster, demands = self.roster, []
        self.base = running_base(roster, self.ranked, self.shapes)
        waiting.sort(key=lambda rank: rank not in self.vacancies)
        waiting = self.repairs({rank: self.shapes[rank] for rank in waiting}) or waiting
        if missing := self.missing(waiting, absent) | self.displaced():
            self.shapes |= missing
            demands.append(self.demand(waiting, missing, essential=not waiting))
            if len(missing) > 1 and self.reserved.displaced and not waiting:
                demands.append(self.demand([], dict([missing.popitem()]), essential=True))
        if roster.shortfall or roster.succeeded:
            increments = [[rank] for rank in waiting]
        else:
            increments = self.arrangement.increments(self.arrangement.complete(waiting))
        halvings = range(len(increments).bit_length())
        batches = [list(chain(*increments[: len(increments) >> halved])) for halved in halvings]
        batches[-1:-1] = increments[1:_TRIED_SINGLY]
        demands += [self.demand(ranks, {}, essential=roster.shortfall > 0) for ranks in batches]
        if demands or not roster.pending:
            return demands
        if self.too_early:
            return Reason(Cause.WAITING_FOR_MEMBERS, "its launcher waits until the workers are ready")
        return Reason(
            Cause.WAITING_FOR_MEMBERS, "waits for the rest of its segment or subgroup, or for a gate to be lifted"
        )

    @cached_property
    def lost(self) -> Extent:
        """What the gang was granted and has no longer."""
        if self.reserved.restarting:
            return Extent.of(seat.shape.requests for seat in self.reserved.for_start.values())
        return self.roster.granted.plus(Extent.of(pod.movable_shape.requests for pod in self.roster.live.values()), -1)

    def was_lost(self, asked: Extent) -> bool:
        return all(wants <= max(lost, 0) for wants, lost in zip(asked, self.lost, strict=True))

    def repairs(self, shapes: Mapping[int, Shape], besides: Iterable[int] = ()) -> list[int]:
        """The first of these ranks that stay within what was lost. The others are growth, and wait their turn."""
        ranks, asked = list[int](), Extent.of(self.shapes[rank].requests for rank in besides)
        for rank, shape in shapes.items():
            if len(ranks) == self.roster.shortfall:
                break
            if self.was_lost(with_it := asked.plus(Extent.of([shape.requests]))):
                ranks.append(rank)
                asked = with_it
        return ranks

    def missing(self, waiting: Sequence[int], absent: Mapping[int, Shape]) -> dict[int, Shape]:
        """Members that went before this process could see it, and so have neither a pod nor a seat."""
        count = self.roster.shortfall - len(waiting) - len(self.vacancies)
        if self.gang.state is not State.RECOVERING or count <= 0:
            return {}
        usual = Counter(self.shapes.values()).most_common(1)[0][0]
        gaps = [rank for rank in range(self.minimum) if rank not in self.ranked and rank not in self.vacancies]
        like = next(pod for pod in self.ranked.values() if pod.shape == usual)
        shapes = {rank: absent.get(rank, usual) for rank in gaps[:count]}
        lost = self.repairs(shapes, besides=waiting)
        self.models |= {rank: like for rank in lost if rank not in absent}
        return {rank: shapes[rank] for rank in lost}

    def displaced(self) -> dict[int, Shape]:
        """Members whose replacements have not come yet, and will need another node."""
        shapes = {
            rank: self.vacancies[rank].shape for rank in sorted(self.reserved.displaced) if rank not in self.ranked
        }
        like = (
            {pod.shape: pod for pod in (*self.roster.on_failed_node.values(), *self.ranked.values())} if shapes else {}
        )
        self.models |= {rank: like[shape] for rank, shape in shapes.items() if shape in like}
        return shapes

    @cached_property
    def running(self) -> list[Seat]:
        traits = self.arrangement.traits
        return [Seat(rank, pod.node, *traits(rank, pod.movable_shape)) for rank, pod in self.ranked.items() if pod.node]

    def demand(
        self, ranks: Sequence[int], absent: Mapping[int, Shape], *, essential: bool, starts_gang: bool = False
    ) -> Demand:
        traits = {rank: self.arrangement.traits(rank, self.shapes[rank]) for rank in chain(ranks, absent)}
        pods = {rank: self.ranked[rank] for rank in ranks}
        speakers = list(pods.values() or self.roster.live.values() or self.roster.on_failed_node.values())
        kept = tuple(
            seat._replace(**self.arrangement.traits(rank, seat.shape)._asdict())
            for rank, seat in self.vacancies.items()
            if rank not in traits
        )
        lowest, offers = min(speakers, key=lambda pod: pod.priority), self.reserved.for_start or self.vacancies
        highest = max(pod.priority for pod in speakers)
        disagreement = f"its priority is that of {lowest.name}, {lowest.priority}, though other members have {highest}"
        pinned = (*self.running, *kept)
        repairing = essential and (bool(pinned) or not starts_gang or self.reserved.restarting)
        repairing = repairing and self.was_lost(Extent.of(one.shape.requests for one in traits.values()))
        return Demand(
            request_for(traits, self.arrangement.terms, self.base, self.models, self.gang.setbacks.limits),
            _without_followers(pods),
            queue=speakers[0].queue,
            priority=lowest.priority,
            created=self.lone_head.place_in_line if self.lone_head and repairing else _age(speakers),
            starts_gang=starts_gang,
            essential=essential,
            pinned=pinned,
            kept=kept,
            offered={rank: seat.node for rank, seat in offers.items() if rank in traits},
            repairing=repairing and self.lone_head is None,
            room_cleared=essential and self.reserved.room_cleared,
            spares=self.terms.spares if starts_gang else 0,
            patience=self.terms.patience,
            never_borrows=self.terms.never_borrows,
            preempts=all(pod.preempts for pod in speakers),
            remark=disagreement if highest > lowest.priority else "",
        )


def _age(pods: Sequence[Pod]) -> float:
    """When half of its workers were there, so that one pod left waiting cannot lend its age to a large gang."""
    workers = [pod for pod in pods if pod.shape.accelerated] or pods
    return median_low(pod.place_in_line for pod in workers)


def _without_followers(pods: dict[int, Pod]) -> dict[int, Pod]:
    """kube-scheduler cannot place a pod beside a member that is not bound yet, so such a pod comes after."""
    terms = {pod.shape.rules.affinity for pod in pods.values()} - {()}
    if not terms:
        return pods
    selected = {
        affinity: {rank for rank, pod in pods.items() if all(matches(term.selector, pod.labels) for term in affinity)}
        for affinity in terms
    }
    # Members that are all drawn to each other need no leader, as kube-scheduler lets the first go anywhere.
    following = {
        affinity: any(pods[rank].shape.rules.affinity != affinity for rank in ranks)
        for affinity, ranks in selected.items()
    }
    leaders = {
        rank: pod
        for rank, pod in pods.items()
        if not following.get(pod.shape.rules.affinity) or rank in selected[pod.shape.rules.affinity]
    }
    return leaders or pods
