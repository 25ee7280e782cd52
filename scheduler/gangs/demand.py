"""Turns a gang's members into requests for the planner, or into the reason why there is nothing to plan yet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from scheduler.gangs.gang import Gang
from scheduler.gangs.ranks import Pieces, assign_ranks, running_base, starting_base
from scheduler.model import keys
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Terms
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Placement, Request, Role, Seat
from scheduler.model.resources import Size, size_of
from scheduler.model.selectors import matches
from scheduler.model.text import counted, listed
from scheduler.placement.diagnosis import Cause, Reason
from scheduler.placement.holds import Claimant
from scheduler.placement.planner import plan
from scheduler.placement.view import View
from topology.errors import InputError

_TRIED_SINGLY = 8


@dataclass(frozen=True)
class Demand:
    request: Request
    pods: dict[int, Pod]
    """By rank: those to bind now. Room for the request's other ranks is held."""
    queue: str
    priority: int
    created: float
    starts_gang: bool = False
    essential: bool = True
    """The gang is below its minimum without it."""
    pinned: tuple[Seat, ...] = ()
    kept: tuple[Seat, ...] = ()
    """Those of the pinned that are only held room, for members that are still to come."""
    offered: dict[int, str] = field(default_factory=dict)
    """The nodes that are held for these very ranks."""

    @property
    def repairing(self) -> bool:
        return self.essential and bool(self.pinned)

    @property
    def size(self) -> Size:
        """With the kept room: all that the gang has beyond its live members, once this is granted."""
        size = self.request.size
        for seat in self.kept:
            size = size.plus(size_of(seat.shape.requests))
        return size

    def claimant(self, owner: str, now: float, guaranteed: bool) -> Claimant:
        ends = [pod.ends_by(now) for pod in self.pods.values()]
        known = [end for end in ends if end is not None]
        ends_by = max(known) if len(known) == self.request.pods else None
        return Claimant(owner, self.priority, ends_by, self.repairing, guaranteed, self.created or math.inf)

    def within(self, view: View) -> View:
        """From a view in which all the gang's holds are free, the one to plan this demand on."""
        return view.plus(((seat.node, seat.shape.requests) for seat in self.kept), -1)

    def plan(self, view: View) -> Placement:
        """A member gets its own slot back where it can, and the planner places the others."""
        view, seated, roles = self.within(view), [], []
        for role in self.request.roles:
            ranks = []
            for rank in role.ranks:
                node = self.offered.get(rank)
                if node and node not in role.refused and view.admits(node, role.shape):
                    seated.append(Seat(rank, node, role.shape, role.segmented, role.anywhere))
                    view = view.plus([(node, role.shape.requests)], -1)
                else:
                    ranks.append(rank)
            roles += [replace(role, ranks=tuple(ranks))] if ranks else []
        rest = (
            plan(view, replace(self.request, roles=tuple(roles)), (*self.pinned, *seated)) if roles else Placement({})
        )
        if rest.nodes is None:
            return rest
        return Placement(rest.nodes | {seat.rank: seat.node for seat in seated}, rest.exact)


def demands_of(gang: Gang) -> list[Demand] | Reason:
    terms = gang.terms
    if terms.error:
        return Reason(Cause.INVALID, terms.error)
    if len(gang.pending) + len(gang.live) > MAX_GANG_SIZE:
        return Reason(Cause.INVALID, f"a gang may have at most {MAX_GANG_SIZE:,} members")
    first = gang.declarations[next(iter(gang.pending or gang.live))]
    if terms.minimum is None:
        if first.missing:
            return Reason(Cause.WAITING_FOR_MEMBERS, f"{first.missing}, which gives the gang's size, was not found")
        return Reason(Cause.INVALID, f"the gang's size is unknown; set the annotation {keys.GANG_SIZE}")
    try:
        return _Builder(gang, terms, terms.minimum).build()
    except InputError as error:
        return Reason(Cause.INVALID, str(error))


class _Builder:
    def __init__(self, gang: Gang, terms: Terms, minimum: int) -> None:
        self.gang, self.terms, self.minimum = gang, terms, minimum
        self.ranked: dict[int, Pod] = {}
        self.shapes: dict[int, Shape] = {}
        self.base = gang.record.base if gang.record else 0

    @cached_property
    def pieces(self) -> Pieces:
        """Ask only once the base is known."""
        return Pieces(self.gang, self.terms, self.ranked, self.shapes, self.base)

    def build(self) -> list[Demand] | Reason:
        gang = self.gang
        partial = bool(gang.shortfall) and not gang.was_whole and (gang.cut_since is not None or not gang.record)
        needs_quorum = partial or not gang.started
        late = next((found for uid in chain(gang.live, gang.pending) if (found := gang.declarations[uid].late)), ())
        if needs_quorum and not late and len(gang.live) + len(gang.pending) < self.minimum:
            return self.gathering(len(gang.live) + len(gang.pending))

        ready = [pod for pod in gang.pending.values() if set(pod.gates) <= {keys.GANG}]
        self.ranked = assign_ranks(gang, self.terms, [*gang.live.values(), *ready])
        self.shapes = {rank: pod.shape for rank, pod in self.ranked.items()}
        absent = {rank: template.shape for ranks, template in late for rank in ranks if rank not in self.ranked}
        absent = dict(sorted(absent.items())[: max(self.minimum - len(self.ranked), 0)])
        waiting = sorted(rank for rank, pod in self.ranked.items() if pod.pending)
        queues = {pod.queue for pod in self.ranked.values() if pod.pending}
        if len(queues) > 1:
            raise InputError(f"members disagree about the gang's queue: {listed(queues)}")
        if self.terms.subgroups:
            self.check_subgroups(absent)
        return self.starting(waiting, absent) if needs_quorum else self.joining(waiting, absent)

    def check_subgroups(self, absent: Mapping[int, Shape]) -> None:
        if absent:
            raise InputError("subgroups are chosen by pod labels, so all members must be created at once")
        for subgroup, present in self.pieces.present.items():
            if subgroup.rule.confined and present > subgroup.rule.size:
                raise InputError(
                    f"subgroup {subgroup.name} has {present:,} pods, and subGroupSize is {subgroup.rule.size:,}; "
                    "tell them apart with matchLabelKeys"
                )

    def gathering(self, present: int, of: str = "", minimum: int | None = None, noun: str = "member") -> Reason:
        text = f"{present:,} of {counted(minimum or self.minimum, noun)}{of and ' of ' + of} present"
        gates = {gate for pod in self.gang.pending.values() for gate in pod.gates} - {keys.GANG}
        return Reason(
            Cause.WAITING_FOR_MEMBERS, text + (f"; others wait behind the gate {listed(gates)}" if gates else "")
        )

    def starting(self, waiting: list[int], absent: dict[int, Shape]) -> list[Demand] | Reason:
        gang, ranked = self.gang, self.ranked
        gated = len(waiting) < len(gang.pending)
        if not waiting or len(ranked) + (0 if gated else len(absent)) < self.minimum:
            return self.gathering(len(ranked))
        core = self.core(waiting, absent)
        if isinstance(core, Reason):
            return core
        self.shapes |= absent
        self.base = starting_base(gang, self.terms, ranked, {rank: self.shapes[rank] for rank in core | absent.keys()})
        least = [rank for rank in waiting if rank in core]
        options = [self.pieces.whole(waiting), least] if not gang.setbacks.count else [least]
        options = options[1:] if len(options) > 1 and len(options[0]) <= len(least) else options
        return [self.demand(ranks, absent, starts_gang=True, essential=ranks is least) for ranks in options]

    def core(self, waiting: list[int], absent: Mapping[int, Shape]) -> set[int] | Reason:
        """The fewest ranks that the gang can start with."""
        ranked, rules = self.ranked, self.terms.subgroups
        usable = self.pieces.whole(sorted(ranked)) if rules else sorted(ranked)
        units = self.pieces.split(usable) if rules else [[rank] for rank in usable]
        unit_of = {rank: unit for unit in units for rank in unit}
        core = {member for rank, pod in ranked.items() if not pod.pending for member in unit_of.get(rank, [rank])}

        def take(ranks: list[int], needed: int) -> bool:
            lacking, wanted = needed - len(core.intersection(ranks)), set(ranks)
            for rank in ranks:
                if lacking > 0 and rank not in core:
                    core.update(unit_of[rank])
                    lacking -= len(wanted.intersection(unit_of[rank]))
            return lacking <= 0

        for rule in rules:
            subgroup_of = self.pieces.subgroup_of
            firsts = [unit[0] for unit in units if unit[0] in subgroup_of and subgroup_of[unit[0]].rule == rule]
            if not take(firsts, rule.least):
                return self.gathering(len(firsts), rule.name, rule.least, "whole subgroup")
        for role, needed in self.terms.role_minimums:
            ranks = [rank for rank in usable if self.gang.declarations[ranked[rank].uid].role == role]
            if not take(ranks, needed) and not absent:
                return self.gathering(len(ranks), f"role {role}", needed)
        # Pods in no subgroup go first, or a launcher would be left out for workers that the gang does not need.
        candidates = [rank for rank in waiting if rank in unit_of]
        candidates.sort(key=lambda rank: bool(rules) and rank in self.pieces.subgroup_of)
        if not candidates or not take([*core, *candidates], self.minimum - len(absent)):
            return self.gathering(len(usable), "whole subgroups" * bool(rules))
        return core if core.intersection(waiting) else core.union(unit_of[candidates[0]])

    def joining(self, waiting: list[int], absent: dict[int, Shape]) -> list[Demand] | Reason:
        """Replacements and growth need no quorum: as many as fit, those with a slot waiting first."""
        gang = self.gang
        self.base = running_base(gang, self.terms, self.ranked, self.shapes)
        if gang.record and not gang.sought and (unseen := gang.shortfall - len(waiting) - len(gang.vacancies)) > 0:
            usual = Counter(self.shapes.values()).most_common(1)[0][0]
            gaps = [rank for rank in range(self.minimum) if rank not in self.ranked and rank not in gang.vacancies]
            missing = {rank: absent.get(rank, usual) for rank in gaps[:unseen]}
            self.shapes |= missing
            with_missing = [self.demand(waiting, missing, essential=not waiting)] if missing else []
        else:
            with_missing = []
        waiting.sort(key=lambda rank: rank not in gang.vacancies)
        singly = gang.shortfall or gang.succeeded
        pieces = [[rank] for rank in waiting] if singly else self.pieces.split(self.pieces.whole(waiting))
        batches = [list(chain(*pieces[: len(pieces) >> halvings])) for halvings in range(len(pieces).bit_length())]
        batches[-1:-1] = pieces[1:_TRIED_SINGLY]
        demands = with_missing + [self.demand(ranks, {}, essential=bool(gang.shortfall)) for ranks in batches]
        if demands or not gang.pending:
            return demands
        return Reason(
            Cause.WAITING_FOR_MEMBERS, "waits for the rest of its segment or subgroup, or for a gate to be lifted"
        )

    def demand(
        self, ranks: Sequence[int], absent: Mapping[int, Shape], *, essential: bool, starts_gang: bool = False
    ) -> Demand:
        gang, terms = self.gang, self.terms
        per_role = any(declared.per_role for declared in gang.declarations.values())

        def traits(rank: int) -> tuple[Shape, bool, bool]:
            pod = self.ranked.get(rank)
            anywhere = per_role and pod is not None and not gang.declarations[pod.uid].terms.required
            return self.shapes[rank], self.pieces.segmented(rank, self.shapes[rank]), anywhere

        grouped: dict[tuple[Shape, bool, bool], list[int]] = {}
        for rank in sorted([*ranks, *absent]):
            grouped.setdefault(traits(rank), []).append(rank)
        roles = tuple(
            Role(shape, tuple(members), segmented, anywhere, frozenset(gang.setbacks.refused.get(shape, ())))
            for (shape, segmented, anywhere), members in grouped.items()
        )
        pods = {rank: self.ranked[rank] for rank in ranks}
        leaders = [pod.labels for pod in pods.values() if pod.follows is None]
        speakers = list(pods.values() or gang.live.values())
        kept = tuple(
            vacancy.seat._replace(segmented=self.pieces.segmented(rank, vacancy.seat.shape))
            for rank, vacancy in gang.vacancies.items()
            if rank not in pods and rank not in absent
        )
        return Demand(
            Request(roles, terms.required, terms.segment_size or 1, terms.segment_level, self.base),
            # kube-scheduler cannot place a pod beside a member that is not bound yet, so such a pod comes after.
            {
                r: pod
                for r, pod in pods.items()
                if pod.follows is None or not any(matches(pod.follows, x) for x in leaders)
            },
            queue=speakers[0].queue,
            priority=min(pod.priority for pod in speakers),
            created=min(pod.created for pod in speakers),
            starts_gang=starts_gang,
            essential=essential,
            pinned=(*(Seat(rank, pod.node, *traits(rank)) for rank, pod in self.ranked.items() if pod.node), *kept),
            kept=kept,
            offered={rank: gang.vacancies[rank].seat.node for rank in (*pods, *absent) if rank in gang.vacancies},
        )
