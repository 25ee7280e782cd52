"""The subgroups that each rank is in, and the one way from ranks to a request for the planner."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

from scheduler.gangs.tree import Tree
from scheduler.model.groups import Confined, Kind, Subgroup, segments_with
from scheduler.model.objects import Terms
from scheduler.model.pod import Pod, Shape, hints_of
from scheduler.model.request import Request, Role, Seat
from scheduler.model.serving import NO_HINTS
from scheduler.workloads.declarations import Declaration


class Arrangement:
    def __init__(
        self,
        terms: Terms,
        shapes: Mapping[int, Shape],
        base: int,
        declared: Mapping[int, Declaration],
        expected: Mapping[int, tuple[Subgroup, ...]],
    ) -> None:
        """All by rank. Segments start at the base, and `expected` is for ranks that have no pod."""
        self._terms, self._shapes, self._base, self._declared = terms, shapes, base, declared
        self._named = {**expected, **{rank: one.subgroups for rank, one in declared.items()}}
        self._is_flat = not (terms.segments or any(self._named.values()))
        levelled = {subgroup for subgroups in self._named.values() for subgroup in subgroups if subgroup.level}
        self._sole = levelled.pop() if len(levelled) == 1 and not terms.required else None
        """A lone domain is the required level, which the planner is exact for and a remedy can relax."""

    @cached_property
    def _of_pod_set(self) -> dict[range, tuple[Subgroup, ...]]:
        shared: dict[range, tuple[Subgroup, ...]] = {}
        for pod_set, subgroups in dict.fromkeys((one.pod_set, one.subgroups) for one in self._declared.values()):
            shared[pod_set] = tuple(one for one in shared.get(pod_set, subgroups) if one in subgroups)
        return shared

    def named(self, rank: int) -> tuple[Subgroup, ...]:
        """All but its segments. A rank of which nothing is known is taken to have what all of its pod set have."""
        if rank in self._named:
            return self._named[rank]
        return next((subgroups for ranks, subgroups in self._of_pod_set.items() if rank in ranks), ())

    def _subgroups_of(self, rank: int, shape: Shape) -> Sequence[Subgroup]:
        """Unless an operator cuts them, segments pass over pods without accelerators where the workers have them."""
        if self._is_flat:
            return ()
        is_worker = shape.accelerated or not self._shapes.get(self._base, shape).accelerated
        layers = (layer for layer in self._terms.segments if is_worker or layer.ranks is not None)
        return *segments_with(rank, layers, self._base), *self.named(rank)

    def tree(self, shapes: Mapping[int, Shape], *, with_segments: bool = True) -> Tree:
        of_rank = {
            rank: self._subgroups_of(rank, shape) if with_segments else self.named(rank)
            for rank, shape in shapes.items()
        }
        return Tree(of_rank, chain(self._terms.needed, self._terms.subgroups))

    def _is_exempt(self, rank: int) -> bool:
        return self._sole is not None and self._sole not in self.named(rank)

    def seat(self, rank: int, node: str, shape: Shape) -> Seat:
        return Seat(rank, node, shape, self._is_exempt(rank))

    def request(
        self,
        shapes: Mapping[int, Shape],
        placed: Iterable[Seat] = (),
        pods: Mapping[int, Pod] | None = None,
        limits: Mapping[Shape, Mapping[str, int]] | None = None,
    ) -> Request:
        """For these ranks. `pods` lend their labels, and `limits` are what refusals have taught."""
        grouped: dict[tuple[Shape, bool], list[int]] = {}
        for rank in sorted(shapes):
            grouped.setdefault((shapes[rank], self._is_exempt(rank)), []).append(rank)
        roles = []
        for (shape, anywhere), ranks in grouped.items():
            most = (limits or {}).get(shape, {}).items()
            refused, crowded = (
                frozenset(node for node, pods in most if not pods),
                frozenset(one for one in most if one[1]),
            )
            roles.append(Role(shape, tuple(ranks), anywhere, refused, crowded))
        identities = tuple((rank, pods[rank].identity) for rank in sorted(shapes) if rank in pods) if pods else ()
        hints = hints_of(pods[rank] for rank, _ in identities if not pods[rank].node) if pods else NO_HINTS
        required = self._sole.level if self._sole else self._terms.required
        return Request(
            tuple(roles), required, () if self._is_flat else self._confined(shapes, placed), identities, hints
        )

    def _confined(self, shapes: Mapping[int, Shape], placed: Iterable[Seat]) -> tuple[Confined, ...]:
        members: dict[Subgroup, list[int]] = {}
        for rank, shape in sorted({**{seat.rank: seat.shape for seat in placed}, **shapes}.items()):
            for subgroup in self._subgroups_of(rank, shape):
                if (subgroup.level or subgroup.kind is Kind.REPLICA) and subgroup != self._sole:
                    members.setdefault(subgroup, []).append(rank)
        return tuple(
            Confined(subgroup.level, tuple(ranks), subgroup.kind is Kind.SEGMENT)
            for subgroup, ranks in members.items()
            if any(rank in shapes for rank in ranks) and (subgroup.level or len(ranks) > 1)
        )
