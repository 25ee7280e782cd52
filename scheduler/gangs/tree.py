"""Which of a gang's ranks can start, join or leave together, so that every subgroup that runs is whole."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from scheduler.model.groups import Subgroup


class Tree:
    def __init__(self, of_rank: Mapping[int, Sequence[Subgroup]], declared: Iterable[Subgroup] = ()) -> None:
        """`declared` may have no members."""
        self.of_rank = {rank: [subgroup.name for subgroup in of_rank[rank]] for rank in sorted(of_rank)}
        self.subgroups = {subgroup.name: subgroup for subgroup in declared}
        self.members: dict[str, list[int]] = {name: [] for name in self.subgroups}
        for rank in self.of_rank:
            for subgroup in of_rank[rank]:
                self.subgroups[subgroup.name] = subgroup
                self.members.setdefault(subgroup.name, []).append(rank)
        self.children: dict[str, list[str]] = {}
        for name, subgroup in self.subgroups.items():
            self.children.setdefault(subgroup.parent, []).append(name)

    def lower(self, name: str, minimum: int) -> None:
        """It then counts as whole with so many members."""
        self.subgroups[name] = self.subgroups[name]._replace(minimum=minimum, least=0)

    def is_whole(self, name: str, count: Callable[[str], int]) -> bool:
        """`count` gives each subgroup's members."""
        subgroup = self.subgroups[name]
        whole = (child for child in self.children.get(name, ()) if self.is_whole(child, count))
        return count(name) >= subgroup.minimum and len(list(islice(whole, subgroup.least))) == subgroup.least

    def is_nested(self, rank: int) -> bool:
        return any(self.subgroups[name].parent for name in self.of_rank[rank])

    def count(self, ranks: Iterable[int]) -> Counter[str]:
        return Counter(name for rank in ranks for name in self.of_rank[rank])

    def usable(self) -> set[int]:
        """The ranks all of whose subgroups can be whole."""
        ranks = set(self.of_rank)
        while True:
            counts = self.count(ranks)
            broken = [name for name in counts if not self.is_whole(name, counts.__getitem__)]
            if not broken:
                return ranks
            ranks.difference_update(*(self.members[name] for name in broken))

    def surplus(self, minimum: int, needed: Container[str], staying: Container[int]) -> Iterator[list[int]]:
        """What can leave, the highest ranks first, each with the subgroups that it would break."""
        left, tried, counts = set(self.of_rank), set[int](), self.count(self.of_rank)
        for rank in reversed(self.of_rank):
            if rank in tried:
                continue
            going = self._going_with(rank, left, counts, needed)
            tried.update(going)
            if going and len(left) - len(going) >= minimum and not any(one in staying for one in going):
                left.difference_update(going)
                counts.subtract(self.count(going))
                yield sorted(going, reverse=True)

    def _going_with(self, rank: int, left: set[int], counts: Counter[str], needed: Container[str]) -> set[int]:
        """Nothing, if that would break one of the needed."""
        going = {rank}
        while True:
            lost = self.count(going)
            broken = [name for name in lost if not self.is_whole(name, lambda one: counts[one] - lost[one])]  # noqa: B023
            if any(name in needed for name in broken):
                return set()
            if not (more := {member for name in broken for member in self.members[name] if member in left} - going):
                return going
            going |= more


class Choice:
    """Ranks that are taken one by one, each with the fewest others that make its subgroups whole."""

    def __init__(self, tree: Tree, usable: set[int], running: Iterable[int] = ()) -> None:
        self._tree, self._usable = tree, usable
        self._available = tree.count(usable)
        self.ranks = set(running)
        self._counts = tree.count(self.ranks)
        self._completed: set[str] = set()

    def can_be_whole(self, name: str) -> bool:
        return self._tree.is_whole(name, self._available.__getitem__)

    def take(self, rank: int) -> list[int]:
        """Returns the ranks that this adds."""
        return self._settle([rank]) if rank in self._usable else []

    def complete(self, name: str) -> None:
        self._settle([name])

    def _settle(self, first: Iterable[int | str]) -> list[int]:
        """Depth first, with a stack of its own, since subgroups that cross can form a long chain."""
        added, stack = [], [iter(first)]
        while stack:
            wanted = next(stack[-1], None)
            if wanted is None:
                stack.pop()
            elif isinstance(wanted, str):
                stack.append(self._lacking(wanted))
            else:
                if wanted not in self.ranks:
                    self.ranks.add(wanted)
                    self._counts.update(self._tree.of_rank[wanted])
                    added.append(wanted)
                stack.append(iter(self._tree.of_rank[wanted]))
        return added

    def _lacking(self, name: str) -> Iterator[int | str]:
        """The subgroups and then the ranks that it needs. Those that have been begun come first."""
        if name in self._completed:
            return
        self._completed.add(name)
        tree, subgroup = self._tree, self._tree.subgroups[name]
        if subgroup.least:
            possible = filter(self.can_be_whole, tree.children.get(name, ()))
            yield from sorted(possible, key=lambda child: not self._counts[child])[: subgroup.least]
        for rank in tree.members[name]:
            if self._counts[name] >= subgroup.minimum:
                return
            if rank in self._usable and rank not in self.ranks:
                yield rank
