"""Turns a gang's members into demands, or into the reason why there is nothing to plan yet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from statistics import median_low
from typing import NamedTuple

from scheduler.gangs.arrangement import Arrangement
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.late_members import LateMember, late_members
from scheduler.gangs.ranks import assign_ranks, running_base, starting_base
from scheduler.gangs.states import State
from scheduler.gangs.tree import Choice, Tree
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
    of_service = roster.declarations.values() if terms.replicated and not roster.started else ()
    if missing := next(filter(None, (declaration.missing for declaration in of_service)), ""):
        return Reason(Cause.WAITING_FOR_MEMBERS, f"{missing}, which is part of the gang, was not found")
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
        self.late: dict[int, LateMember] = {}
        self.base = self.roster.record.base if self.roster.record else 0

    def arrange(self) -> Arrangement:
        declared = {rank: self.roster.declarations[pod.uid] for rank, pod in self.ranked.items()}
        expected = {rank: seat.subgroups for rank, seat in self.vacancies.items() if seat.subgroups}
        expected |= {rank: member.subgroups for rank, member in self.late.items()}
        return Arrangement(self.terms, self.shapes, self.base, declared, expected)

    @cached_property
    def arrangement(self) -> Arrangement:
        """Ask only once the base is known."""
        return self.arrange()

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
        expects_more = any(roster.declarations[uid].late for uid in chain(roster.live, roster.pending))
        if needs_quorum and not expects_more and len(roster.live) + len(roster.pending) < self.minimum:
            return self.gathering(len(roster.live) + len(roster.pending))

        ready = [
            pod for pod in roster.pending.values() if pod.gates in ((), (keys.GANG,)) and pod.uid not in self.too_early
        ]
        self.ranked = assign_ranks(roster, self.vacancies, [*roster.live.values(), *ready])
        self.shapes = {rank: pod.shape for rank, pod in self.ranked.items()}
        self.late = late_members(roster, self.ranked, self.vacancies) if expects_more else {}
        self.models = {rank: member.template for rank, member in self.late.items()} | self.ranked
        absent = {rank: member.template.shape for rank, member in sorted(self.late.items())}
        if not self.terms.replicated:
            absent = dict(islice(absent.items(), max(self.minimum - len(self.ranked), 0)))
        waiting = sorted(rank for rank, pod in self.ranked.items() if not pod.node)
        if len(queues := {pod.queue for pod in ready}) > 1:
            raise InputError(f"members disagree about the gang's queue: {listed(queues)}")
        if self.terms.rules:
            self.check_rules(absent)
        return self.starting(waiting, absent) if needs_quorum else self.joining(waiting, absent)

    def check_rules(self, absent: Mapping[int, Shape]) -> None:
        if absent:
            raise InputError("subgroups are chosen by pod labels, so all members must be created at once")
        made = Counter(one for pod in self.ranked.values() for one in self.roster.declarations[pod.uid].subgroups)
        for subgroup, present in made.items():
            if subgroup.level and subgroup.parent and present > subgroup.minimum > 1:
                raise InputError(
                    f"{subgroup.name} has {present:,} pods, and subGroupSize is {subgroup.minimum:,}; "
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
        self.base = starting_base(self.roster, self.ranked, {rank: self.shapes[rank] for rank in quorum})
        demands = [self.demand(sorted(quorum), starts_gang=True, essential=True)]
        if not self.gang.setbacks.count and len(quorum) < len(self.shapes):
            most = self.with_roles_short(self.arrangement.tree(self.shapes), absent).usable()
            if len(most) > len(quorum):
                demands.insert(0, self.demand(sorted(most), starts_gang=True, essential=False))
        return demands

    def with_roles_short(self, tree: Tree, absent: Mapping[int, Shape]) -> Tree:
        """A template does not always say which role its late pods will have."""
        for subgroup in self.terms.needed if absent and not self.terms.replicated else ():
            tree.lower(subgroup.name, min(subgroup.minimum, len(tree.members[subgroup.name])))
        return tree

    def quorum(self, waiting: list[int], absent: Mapping[int, Shape]) -> set[int] | Reason:
        """The fewest ranks that the gang can start with."""
        needed, shapes = self.terms.needed, {**self.shapes, **absent}
        if not needed and len(shapes) == self.minimum:
            return set(shapes)
        tree = self.with_roles_short(self.arrange().tree(shapes, with_segments=False), absent)
        usable, running = tree.usable(), [rank for rank, pod in self.ranked.items() if pod.node]
        choice = Choice(tree, usable, running)
        for rank in chain(running, () if self.terms.replicated else absent):
            choice.take(rank)
        for subgroup in needed:
            if not choice.can_be_whole(subgroup.name):
                return self.short_of(tree, subgroup.name)
            choice.complete(subgroup.name)
        # Pods in no subgroup go first, or a launcher would be left out for workers that the gang does not need.
        candidates = sorted(usable.intersection(waiting), key=lambda rank: (tree.is_nested(rank), rank))
        for rank in candidates:
            if len(choice.ranks) < self.minimum or choice.ranks.isdisjoint(candidates):
                choice.take(rank)
            else:
                break
        if not candidates or len(choice.ranks) < self.minimum:
            return self.gathering(len(usable), "whole subgroups" if len(usable) < len(shapes) else "")
        return choice.ranks

    def short_of(self, tree: Tree, name: str) -> Reason:
        """Names the narrowest subgroup that this one cannot be whole without."""
        subgroup, children, counts = tree.subgroups[name], tree.children.get(name, []), tree.count(tree.of_rank)
        broken = [child for child in children if not tree.is_whole(child, counts.__getitem__)]
        if (whole := len(children) - len(broken)) >= subgroup.least:
            present = counts[name] if counts[name] < subgroup.minimum else tree.count(tree.usable())[name]
            return self.gathering(present, name, subgroup.minimum)
        if subgroup.least == len(children) and tree.subgroups[broken[0]] in self.terms.subgroups:
            return self.short_of(tree, broken[0])
        return self.gathering(
            whole, name, subgroup.least, "whole replica" if self.terms.replicated else "whole subgroup"
        )

    def joining(self, waiting: list[int], absent: dict[int, Shape]) -> list[Demand] | Reason:
        """Replacements and growth need no quorum: as many as fit, those with a seat waiting first."""
        roster, demands = self.roster, []
        self.base = running_base(roster, self.ranked, self.shapes)
        if self.terms.replicated:
            self.shapes |= absent
        waiting.sort(key=lambda rank: rank not in self.vacancies)
        tree = self.tree_to_join()
        usable, running = tree.usable(), [seat.rank for seat in self.running]
        repairs = self.repairs({rank: self.shapes[rank] for rank in waiting if rank in usable})
        increments = list(filter(None, map(Choice(tree, usable, running).take, repairs or waiting)))
        if missing := self.missing(repairs or waiting, absent) | self.displaced():
            self.shapes |= missing
            demands.append(self.demand([*chain(*increments), *missing], essential=not increments))
            if len(missing) > 1 and self.reserved.displaced and not increments:
                demands.append(self.demand([missing.popitem()[0]], essential=True))
        halvings = range(len(increments).bit_length())
        batches = [list(chain(*increments[: len(increments) >> halved])) for halved in halvings]
        batches[-1:-1] = [Choice(tree, usable, running).take(first) for first, *_ in increments[1:_TRIED_SINGLY]]
        essential = roster.shortfall > 0 or self.terms.replicated > 0  # Each replica asks as a job of its own would.
        demands += [self.demand(ranks, essential=essential) for ranks in batches]
        if demands or not roster.pending:
            return demands
        if self.too_early:
            return Reason(Cause.WAITING_FOR_MEMBERS, "its launcher waits until the workers are ready")
        return Reason(
            Cause.WAITING_FOR_MEMBERS, "waits for the rest of its segment or subgroup, or for a gate to be lifted"
        )

    def tree_to_join(self) -> Tree:
        """What the gang needed in order to start counts no longer, and what has lost members takes any one back."""
        mends = bool(self.roster.shortfall or self.roster.succeeded)
        tree = self.arrangement.tree(self.shapes, with_segments=not mends)
        begun = tree.count(seat.rank for seat in self.running) if mends else {}
        for name in chain((subgroup.name for subgroup in self.terms.needed), begun):
            tree.lower(name, 0)
        return tree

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
        seat = self.arrangement.seat
        return [seat(rank, pod.node, pod.movable_shape) for rank, pod in self.ranked.items() if pod.node]

    def demand(self, ranks: Iterable[int], *, essential: bool, starts_gang: bool = False) -> Demand:
        """For those of the ranks that do not run."""
        shapes = {rank: self.shapes[rank] for rank in ranks if not (rank in self.ranked and self.ranked[rank].node)}
        pods = {rank: self.ranked[rank] for rank in shapes if rank in self.ranked}
        speakers = list(pods.values() or self.roster.live.values() or self.roster.on_failed_node.values())
        kept = tuple(
            seat._replace(anywhere=self.arrangement.seat(rank, seat.node, seat.shape).anywhere)
            for rank, seat in self.vacancies.items()
            if rank not in shapes
        )
        lowest, offers = min(speakers, key=lambda pod: pod.priority), self.reserved.for_start or self.vacancies
        highest = max(pod.priority for pod in speakers)
        disagreement = f"its priority is that of {lowest.name}, {lowest.priority}, though other members have {highest}"
        pinned = (*self.running, *kept)
        repairing = essential and (bool(pinned) or not starts_gang or self.reserved.restarting)
        repairing = repairing and self.was_lost(Extent.of(shape.requests for shape in shapes.values()))
        return Demand(
            self.arrangement.request(shapes, pinned, self.models, self.gang.setbacks.limits),
            _without_followers(pods),
            queue=speakers[0].queue,
            priority=lowest.priority,
            created=self.lone_head.place_in_line if self.lone_head and repairing else _age(speakers),
            starts_gang=starts_gang,
            essential=essential,
            pinned=pinned,
            kept=kept,
            offered={rank: seat.node for rank, seat in offers.items() if rank in shapes},
            repairing=repairing and self.lone_head is None,
            room_cleared=essential and self.reserved.room_cleared,
            spares=self.terms.spares if starts_gang else 0,
            patience=self.terms.patience,
            never_borrows=self.terms.never_borrows,
            preempts=all(pod.preempts for pod in speakers),
            remark=disagreement if highest > lowest.priority else "",
            segment_base=self.base,
            expected={rank: self.arrangement.named(rank) for rank in shapes if rank not in pods},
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
