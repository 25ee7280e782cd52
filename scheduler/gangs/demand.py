"""What a gang asks for now."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from scheduler.model.groups import Confined, Subgroup
from scheduler.model.pod import Pod, Shape, hints_of
from scheduler.model.request import EVERY_NODE, Placement, Request, Role, Seat
from scheduler.model.serving import Rollout, ShareLimit
from scheduler.model.settings import Settings
from scheduler.model.suspension import Job
from scheduler.placement.fleet import Fleet
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.planner import plan
from scheduler.placement.rules.census import Presence
from scheduler.placement.spreading import count_of
from scheduler.placement.view import NodeExclusion, View

LONGEST_BORROWERS_GRACE = 300
"""The gang that it borrows from has to wait this out."""


def request_for_one(pod: Pod, shape: Shape) -> Request:
    return Request((Role(shape, (0,)),), identities=((0, pod.identity),), hints=hints_of([pod]))


def _parted(fleet: Fleet, request: Request, seats: Sequence[Seat]) -> bool:
    """A seat was held before its pod came, and those it goes with may have gone elsewhere since."""
    nodes = {seat.rank: seat.node for seat in seats}
    whole = Confined(request.required, tuple(seat.rank for seat in seats if not seat.anywhere))
    return any(
        fleet.split((nodes[rank] for rank in group.ranks if rank in nodes), group.level)
        for group in (whole, *request.confined)
    )


@dataclass(frozen=True)
class Demand:
    request: Request
    pods: dict[int, Pod]
    """By rank: those to bind now. Room for the request's other ranks is held."""
    queue: str
    priority: int
    created: float
    """Its age in line, which a short time limit adds to."""
    starts_gang: bool = False
    essential: bool = True
    """The gang is below its minimum without it."""
    pinned: tuple[Seat, ...] = ()
    kept: tuple[Seat, ...] = ()
    """Those of the pinned that are only held room, for members that are still to come."""
    offered: Mapping[int, str] = field(default_factory=dict)
    """By rank: a node to take if it has room, such as the one held for it."""
    repairing: bool = False
    """It asks back only what the gang has lost, and so goes ahead of other work."""
    room_cleared: bool = False
    """Jobs have just been suspended for it, so it goes ahead too."""
    spares: int = 0
    patience: float | None = None
    """Its own, and not its queue's."""
    never_borrows: bool = False
    preempts: bool = True
    remark: str = ""
    """Goes with any reason why it waits."""
    segment_base: int = 0
    """The rank at which the first segment starts."""
    expected: Mapping[int, tuple[Subgroup, ...]] = field(default_factory=dict)
    """By rank: the subgroups of the members that are still to come."""

    @classmethod
    def of_pod(cls, pod: Pod, never_borrows: bool = True) -> "Demand":
        request = request_for_one(pod, pod.shape)
        return cls(
            request,
            {0: pod},
            pod.queue,
            pod.priority,
            pod.place_in_line,
            starts_gang=True,
            never_borrows=never_borrows,
            preempts=pod.preempts,
        )

    @cached_property
    def equivalence_key(self) -> Hashable:
        """Equal for gangs that ask for the same on the same terms. None if this one can have no like."""
        if self.pinned or self.absent:
            return None
        terms = self.queue, self.priority, frozenset(self.deadlines), self.preempts, self.patience, self.comes_back
        return (
            self.bare_request,
            terms,
            self.repairing,
            self.room_cleared,
            self.may_borrow,
            self.has_borrowed,
            self.unproven,
            self.avoided,
            self.share_limits,
            self.surges,
            self.schedulers,
        )

    @cached_property
    def bare_request(self) -> Request:
        """Without its pods' labels, unless a rule reads them."""
        return self.request if self.request.has_rules else self.request.anonymous

    @property
    def may_wait(self) -> bool:
        """For fewer leaves. Not a gang that runs, restarts or is resumed."""
        return self.starts_gang and self.request.pods > 1 and not (self.pinned or self.offered or self.is_placeholder)

    def patience_in(self, settings: Settings) -> float:
        """Its queue's is the default, and the most."""
        stated = (one for one in (self.patience, settings.tree.patience(self.queue)) if one is not None)
        return min(stated, default=0) if self.may_wait and settings.max_earmarks and settings.spread_slowdown else 0

    @property
    def main_shape(self) -> Shape:
        """That of its workers, and not of a launcher."""
        return max((role.shape for role in self.request.roles), key=lambda shape: (shape.accelerated, shape.gpus))

    @property
    def absent(self) -> int:
        """How many of its ranks have no pod to bind yet."""
        return self.request.pods - len(self.pods)

    @property
    def is_placeholder(self) -> bool:
        """It is a suspended job's, and has no real pods to bind."""
        return any(pod.placeholder for pod in self.pods.values())

    @cached_property
    def unproven(self) -> bool:
        """It stands in on the word of a record that Berth cannot tell is its own."""
        return any(pod.placeholder and pod.job and pod.job.in_line_since is None for pod in self.pods.values())

    @cached_property
    def avoided(self) -> frozenset[str]:
        return frozenset().union(*{pod.avoided for pod in self.pods.values()})

    @cached_property
    def share_limits(self) -> tuple[ShareLimit, ...]:
        """A gang that runs has its domain already."""
        return next(filter(None, (pod.share_limits for pod in self.pods.values())), ()) if self.starts_gang else ()

    @cached_property
    def rollout(self) -> Rollout | None:
        return next(iter(self.pods.values())).rollout if self.pods else None

    @cached_property
    def surges(self) -> bool:
        """All of it takes the place of replicas that go once it is ready."""
        return bool(self.pods) and all(pod.rollout for pod in self.pods.values())

    @cached_property
    def schedulers(self) -> frozenset[str]:
        return frozenset(pod.scheduler for pod in self.pods.values())

    @cached_property
    def comes_back(self) -> bool:
        return bool(self.pods) and all(pod.comes_back for pod in self.pods.values())

    @cached_property
    def whole_job(self) -> Job | None:
        """The one of which it is all the pods."""
        job = next((pod.job for pod in self.pods.values()), None)
        whole = job and self.starts_gang and not self.pinned and self.request.pods >= job.pods
        return job if job and whole and all(pod.job and pod.job.uid == job.uid for pod in self.pods.values()) else None

    @cached_property
    def has_borrowed(self) -> bool:
        return bool((job := self.whole_job) and job.record and job.record.has_borrowed)

    @cached_property
    def may_borrow(self) -> bool:
        """Suspending its job soon stops it and nothing else, and it has not paid for borrowing before.

        Pods that always restart are servers, notebooks and Ray's heads, whose state would be lost.
        """
        job = None if self.never_borrows or self.unproven else self.whole_job
        if job is None or not job.suspendable or self.has_borrowed:
            return False
        return all(pod.grace <= LONGEST_BORROWERS_GRACE and not pod.restarts for pod in self.pods.values())

    @cached_property
    def lender(self) -> str:
        """What those who borrow from it know it by. A job's UID outlasts a suspension."""
        return self.whole_job.uid if self.whole_job else self.pods[min(self.pods)].uid if self.pods else ""

    @property
    def pod_uid(self) -> str:
        """By which its victims' records name it. History knows only the pods that have accelerators."""
        return max(self.pods.values(), key=lambda pod: pod.shape.accelerated).uid if self.pods else ""

    @cached_property
    def deadlines(self) -> dict[tuple[float | None, ...], Pod]:
        """One pod for each distinct limit on how long it runs."""
        return {(pod.time_limit, pod.job_deadline, pod.time_left, pod.grace): pod for pod in self.pods.values()}

    def ends_by(self, now: float) -> float | None:
        """The latest that its pods will have gone, were it to start now."""
        known = [end for pod in self.deadlines.values() if (end := pod.gone_by(now)) is not None]
        return max(known) if len(known) == len(self.deadlines) and not self.absent else None

    def to_keep(self, seats: Iterable[Seat]) -> tuple[Seat, ...]:
        """Those of its seats that have no pod yet."""
        absent = (seat for seat in seats if seat.rank not in self.pods)
        return tuple(seat._replace(subgroups=self.expected.get(seat.rank, ())) for seat in absent)

    def within(self, view: View) -> View:
        """From a view in which all the gang's reservations are free, the one to plan this demand on."""
        return view.taking(self.kept, Presence.KEPT)

    def plan(self, view: View) -> Placement:
        """A member gets the node offered to it where it can, and the planner places the others."""
        view = self.within(view)
        placement = (
            (self.offered and self._around_offers(view))
            or ((self.spares or (self.rollout and self.starts_gang)) and self._with_room_over(view))
            or plan(view, self.request, self.pinned)
        )
        if placement.nodes is None and (sure := _without_guesses(self.request)):
            placement = plan(view, sure, self.pinned)
        return self._in_order_of_coming(view, placement) if self.pods and self.absent else placement

    def _with_room_over(self, view: View) -> Placement | None:
        """The planner likes the tightest domain, which would leave none for spares, or for the rest of a revision."""
        if not self.request.required:
            return None
        role, fabric = max(self.request.roles, key=lambda role: role.shape.gpus), view.fleet.fabric
        slots, domain_of = view.slots_without_rules(role.shape), fabric.domain_of[fabric.resolve(self.request.required)]
        room = np.bincount(domain_of, slots)
        tight = room < len(role.ranks) + self.spares * slots.max(initial=0)
        if self.rollout and not tight.all():
            in_the_end = room + np.bincount(domain_of, count_of(view, self.rollout.predecessors))
            tight |= in_the_end < min(self.rollout.pods, in_the_end[~tight].max())
        roomy = view.excluding([NodeExclusion("without room over", tight[domain_of], only_accelerators=True)])
        placement = plan(roomy, self.request, self.pinned)
        return None if placement.nodes is None else replace(placement, exact=False)

    def _around_offers(self, view: View) -> Placement | None:
        """None if it takes a plan that leaves the offers aside."""
        request, seated, roles, rest_of_view = self.request, list[Seat](), [], view
        for role in request.roles:
            slots, taken, most = rest_of_view.slots_without_rules(role.shape), Counter[str](), dict(role.crowded)
            nodes = {}
            for rank in role.ranks:
                node = self.offered.get(rank, "")
                row = view.fleet.rows.get(node)
                if row is not None and node not in role.refused and taken[node] < min(slots[row], most.get(node, MANY)):
                    nodes[rank] = node
                    taken[node] += 1
            seated += (seats := request.seats(nodes))
            rest_of_view = rest_of_view.taking(seats)
            if len(nodes) < len(role.ranks):
                roles.append(replace(role, ranks=tuple(rank for rank in role.ranks if rank not in nodes)))
        if not seated or _parted(view.fleet, request, (*self.pinned, *seated)):
            return None
        rest = Placement({})
        if roles:
            rest = plan(rest_of_view, replace(request, roles=tuple(roles)), (*self.pinned, *seated))
        if rest.nodes is None:
            return None
        nodes = rest.nodes | {seat.rank: seat.node for seat in seated}
        waves = view.waves(request.seats(nodes))
        return None if waves is None else Placement(nodes, rest.exact, waves)

    def _in_order_of_coming(self, view: View, placement: Placement) -> Placement:
        """Where the order of admission matters, the first seats go to the pods that are here, then by rank."""
        if not (placement.nodes and placement.waves):
            return placement
        wave_of = {rank: at for at, wave in enumerate(placement.waves) for rank in wave}
        nodes = dict(placement.nodes)
        for ranks in _interchangeable(self.request):
            coming = sorted(ranks, key=lambda rank: rank not in self.pods)
            admitted = sorted(ranks, key=wave_of.__getitem__)
            nodes.update(zip(coming, (placement.nodes[rank] for rank in admitted), strict=True))
        waves = view.waves(self.request.seats(nodes))
        return placement if waves is None else Placement(nodes, placement.exact, waves)


def _interchangeable(request: Request) -> Iterable[list[int]]:
    """Ranks that have the same role and the same subgroups."""
    groups: dict[int, list[int]] = {}
    for index, group in enumerate(request.confined):
        for rank in group.ranks:
            groups.setdefault(rank, []).append(index)
    alike: dict[tuple[int, ...], list[int]] = {}
    for index, role in enumerate(request.roles):
        for rank in role.ranks:
            alike.setdefault((index, *groups.get(rank, ())), []).append(rank)
    return alike.values()


def _without_guesses(request: Request) -> Request | None:
    """A limit for every node is only inferred from a few, so it must not keep a gang from trying the others."""
    roles = tuple(
        replace(role, crowded=frozenset(limit for limit in role.crowded if limit[0] != EVERY_NODE))
        for role in request.roles
    )
    return None if roles == request.roles else replace(request, roles=roles)
