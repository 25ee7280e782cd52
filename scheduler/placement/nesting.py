"""Lays a request's subgroups over its like pods. Like subgroups become layers, which the kernels place exactly."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from scheduler.model.groups import Confined
from scheduler.placement.parts import Layer, Together
from topology.fabric import Fabric

SEGMENT = "segment "


class Piece(NamedTuple):
    ranks: list[int]
    """Each subgroup's are next to each other."""
    together: tuple[Together, ...]
    layers: tuple[Layer, ...] = ()


class Nesting:
    def __init__(self, fabric: Fabric, confined: Sequence[Confined], involved: Container[int]) -> None:
        """`involved` has the ranks that are being placed, and those that are pinned."""
        self._fabric = fabric
        levels = {level: fabric.resolve(level) for level in {group.level for group in confined} if level}
        self._sizes: dict[Together, int] = {}
        self.paths: dict[int, list[Together]] = {}
        """By rank: its subgroups, the largest first."""
        for index, group in enumerate(sorted(confined, key=lambda group: -len(group.ranks))):
            ranks = [rank for rank in group.ranks if rank in involved]
            if group.level and len(ranks) > 1:
                together = Together(levels[group.level], f"{SEGMENT if group.is_segment else 'set '}{index}")
                self._sizes[together] = len(ranks)
                for rank in ranks:
                    self.paths.setdefault(rank, []).append(together)

    def pieces(self, ranks: Sequence[int], above: tuple[Together, ...] = ()) -> Iterator[Piece]:
        """Of like pods, which all have the subgroups `above`."""
        alike: dict[tuple[Layer, ...], list[tuple[Together, list[int]]]] = {}
        for together, members in self._divided(ranks, len(above)).items():
            if together is None:
                yield Piece(members, above)
            elif even := self._evenly(together, members, len(above)):
                alike.setdefault(even.layers, []).append((together, even.ranks))
            else:
                yield from self.pieces(members, (*above, together))
        for layers, groups in alike.items():
            (together, members), *others = groups
            if others or together.name.startswith(SEGMENT):
                yield Piece([rank for _, members in groups for rank in members], above, self._nested(layers))
            else:
                yield from self.pieces(members, (*above, together))

    def _divided(self, ranks: Sequence[int], depth: int) -> dict[Together | None, list[int]]:
        divided: dict[Together | None, list[int]] = {}
        for rank in ranks:
            path = self.paths.get(rank, ())
            divided.setdefault(path[depth] if depth < len(path) else None, []).append(rank)
        return divided

    def _evenly(self, together: Together, members: list[int], depth: int) -> Piece | None:
        """None unless these are all of the subgroup, and it is cut into like ones or not at all."""
        if len(members) < self._sizes[together]:
            return None
        own = Layer(len(members), together.level)
        below = [
            self._evenly(child, ranks, depth + 1) if child else Piece(ranks, ())
            for child, ranks in self._divided(members, depth + 1).items()
        ]
        even = [piece for piece in below if piece]
        if len(even) < len(below) or len({piece.layers for piece in even}) > 1:
            return None
        return Piece([rank for piece in even for rank in piece.ranks], (), (own, *even[0].layers))

    def _nested(self, layers: Sequence[Layer]) -> tuple[Layer, ...]:
        """A narrower layer is within the wider one's domain too, and says nothing if that is already within its own."""
        nested = [layers[0]]
        for size, level in layers[1:]:
            if (both := self._fabric.intersection(nested[-1].level, level)) != nested[-1].level:
                nested.append(Layer(size, both))
        return tuple(nested)
