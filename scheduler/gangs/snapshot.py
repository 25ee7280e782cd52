"""A copy of the cluster that a thread can read while the loop goes on."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang, State
from scheduler.gangs.queues import Quotas
from scheduler.gangs.ranks import Pieces, assign_ranks, running_base
from scheduler.model.objects import DisruptionBudget, Key, Named, Terms
from scheduler.model.pod import Pod
from scheduler.model.request import Request, Role
from scheduler.model.resources import Size
from scheduler.model.settings import Settings
from scheduler.placement.diagnosis import Reason
from scheduler.placement.holds import Claimant, Hold
from scheduler.placement.view import View


@dataclass(frozen=True, eq=False)
class GangSummary:
    id: str
    namespace: str
    name: str
    solo: bool
    state: State
    terms: Terms
    live: dict[int, Pod]
    """By rank."""
    pending: tuple[Pod, ...]
    surplus: tuple[tuple[Pod, ...], ...]
    """What an elastic gang can lose and stay at its minimum, in the pieces it can lose it in."""
    segment_base: int
    segmented: frozenset[int]
    """The live ranks that are in a segment."""
    demand: Demand | None
    """The least it waits for."""
    blocked: Reason | None
    planned: dict[int, str]
    outlook: str
    setback: str

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def asks_like(self, snapshot: "Snapshot") -> Hashable:
        """Equal for gangs that would get the same verdict."""
        demand = self.demand
        if demand is None or demand.pinned or self.id in snapshot.holders:
            return self.id
        return demand.request, demand.queue, demand.priority

    def request_for(self, pods: dict[int, Pod]) -> Request:
        """Asks again for members that are running."""
        size = self.terms.segment_size or 1
        grouped: dict[Role, list[int]] = {}
        for rank, pod in sorted(pods.items()):
            grouped.setdefault(Role(pod.movable_shape, (), rank in self.segmented), []).append(rank)
        roles = tuple(Role(role.shape, tuple(ranks), role.segmented) for role, ranks in grouped.items())
        return Request(roles, self.terms.required, size, self.terms.segment_level, self.segment_base)


def summarise(gang: Gang) -> GangSummary:
    terms, attempt = gang.terms, gang.attempt
    live = assign_ranks(gang, terms, gang.live.values())
    minimum = max(terms.minimum or len(live), 1)
    base, segmented, surplus = 0, frozenset[int](), tuple[tuple[Pod, ...], ...]()
    if terms.segment_size or len(live) > minimum:  # Most gangs are neither, and each is summarised on the event loop.
        shapes = {rank: pod.shape for rank, pod in live.items()}
        base = running_base(gang, terms, live, shapes)
        pieces = Pieces(gang, terms, live, shapes, base)
        segmented = frozenset(rank for rank, shape in shapes.items() if pieces.segmented(rank, shape))
        surplus = tuple(_surplus(gang, terms, minimum, live, pieces))
    return GangSummary(
        gang.id,
        gang.namespace,
        gang.name,
        gang.solo,
        gang.state,
        terms,
        live,
        tuple(gang.pending.values()),
        surplus,
        base,
        segmented,
        gang.demands[-1] if gang.demands else None,
        gang.blocked,
        {attempt.records[uid].rank: node for uid, node in attempt.nodes.items()} if attempt else {},
        gang.outlook,
        gang.setbacks.last,
    )


def _surplus(gang: Gang, terms: Terms, minimum: int, live: dict[int, Pod], pieces: Pieces) -> Iterator[tuple[Pod, ...]]:
    def tally(ranks: Collection[int]) -> Counter[Hashable]:
        """Members, members of each role, and whole subgroups of each rule."""
        counts = Counter[Hashable](gang.declarations[live[rank].uid].role for rank in ranks)
        counts[None] = len(ranks)
        subgroups = {pieces.subgroup_of[rank] for rank in ranks if rank in pieces.subgroup_of}
        counts.update(subgroup.rule for subgroup in subgroups if pieces.present[subgroup] >= subgroup.rule.size)
        return counts

    spare = tally(live)
    for what, needed in ((None, minimum), *terms.role_minimums, *((rule, rule.least) for rule in terms.subgroups)):
        spare[what] -= needed
    for piece in pieces.split(sorted(live, reverse=True)):
        if (taken := tally(piece)) <= +spare:
            spare -= taken
            yield tuple(live[rank] for rank in piece)


class Unit(NamedTuple):
    """Running pods that go together."""

    pods: tuple[Pod, ...]
    gang: GangSummary | None = None
    implies: range = range(0)
    """The units that hold the rest of its gang."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: Settings
    now: float
    view: View
    """With every hold taken out."""
    holds: list[Hold]
    pods: dict[str, Pod]
    gangs: dict[str, GangSummary]
    objects: dict[Key, Named]
    budgets: list[DisruptionBudget]
    usage: dict[str, Size]
    capacity: Size
    leaving: list[Pod]
    """Terminating, or about to be."""

    @property
    def quotas(self) -> Quotas:
        return Quotas(self.settings, self.usage)

    def view_for(self, claimant: Claimant) -> View:
        return self.view.plus((hold.node, hold.requests) for hold in self.holds if hold.yields_to(claimant))

    def holds_against(self, claimant: Claimant) -> list[Hold]:
        return [hold for hold in self.holds if not hold.yields_to(claimant)]

    @cached_property
    def gpu_pods(self) -> list[Pod]:
        """Those that occupy whole GPUs."""
        nodes, sliced = self.view.fleet.rows, self.view.fleet.sliced
        return [
            pod
            for pod in self.pods.values()
            if pod.size.gpu and pod.occupies and pod.node in nodes and not sliced[nodes[pod.node]]
        ]

    @cached_property
    def holders(self) -> set[str]:
        return {hold.owner for hold in self.holds}

    @cached_property
    def gang_of(self) -> dict[str, GangSummary]:
        return {pod.uid: gang for gang in self.gangs.values() for pod in (*gang.live.values(), *gang.pending)}

    def units(self, may_go: Callable[[Pod], bool], *, shrink: bool = False, spare: str = "") -> list[Unit]:
        """Lone pods and whole gangs of which every pod may go. With `shrink`, an elastic gang's surplus goes apart."""
        gang_of, removing = self.gang_of, {pod.uid for pod in self.leaving}
        units = [
            Unit((pod,))
            for pod in self.pods.values()
            if pod.node
            and may_go(pod)
            and pod.live
            and pod.uid not in gang_of
            and pod.uid not in removing
            and not pod.belongs_to_node
        ]
        for gang in self.gangs.values():
            pods = [pod for pod in gang.live.values() if pod.uid not in removing]
            if not pods or gang.id == spare or gang.planned:
                continue
            pieces = gang.surplus if shrink and len(pods) == len(gang.live) else ()
            first = len(units)
            units += [Unit(piece, gang) for piece in pieces if all(map(may_go, piece))]
            if all(map(may_go, pods)):
                apart = {pod.uid for piece in pieces for pod in piece}
                units.append(Unit(tuple(pod for pod in pods if pod.uid not in apart), gang, range(first, len(units))))
        return units
