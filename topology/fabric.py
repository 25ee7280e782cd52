"""The levels of the network, and the flat arrays that kernels read from it."""

import copy
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from topology.errors import InputError
from topology.network import ALL_LEVELS, CLUSTER, PRIVATE, Domain, Network
from topology.schemes import KEY_ALIASES, NODE, NVLINK
from topology.tree import Ints, Paths, Tree

_NEAR = 0.65
"""How alike two names must be, from 0 to 1, for one to be offered for the other."""
_TREES_KEPT = 16


class Fabric:
    """A network at one moment, which threads can share.

    `levels` are the network's own. Any node label is a level too, which is worked out when it is first named.
    """

    def __init__(self, network: Network) -> None:
        self.size, self.schemes, self.levels = len(network.domain_of[NODE]), network.schemes.copy(), network.levels
        self.keys = {level: sorted(key for at, key in network.keys if at == level) for level in ALL_LEVELS}
        width = {level: index for index, level in enumerate(ALL_LEVELS)}
        self._aliases = dict(sorted(network.aliases, key=lambda alias: (width.get(alias[1], -1), alias)))
        self.domains = {level: domains.copy() for level, domains in network.domains.items()}
        self.domain_of = {level: numbers.copy() for level, numbers in network.domain_of.items()}
        self.order = network.order
        """Rows in the order of the switch tree."""
        self._trees: dict[str, Tree] = {}
        self._read_labels([{}] * self.size)

    def with_labels(self, labels: Sequence[Mapping[str, str]]) -> "Fabric":
        """The same network, with these labels on its rows. Labels change far more often than the network does."""
        relabelled = copy.copy(self)
        relabelled._read_labels(labels)
        return relabelled

    def _read_labels(self, labels: Sequence[Mapping[str, str]]) -> None:
        self._labels = labels
        self._label_keys: set[str] | None = None
        self.keys = {level: self.keys[level] for level in ALL_LEVELS}
        self.domains = {level: self.domains[level] for level in (CLUSTER, *self.levels)}
        self.domain_of = {level: self.domain_of[level] for level in self.domains}
        self._fenced_trees: dict[tuple[str, ...], Tree] = {}
        self._cells: dict[tuple[str, str], tuple[Ints, Ints]] = {}
        self._labelled: dict[str, NDArray[np.bool_]] = {}

    def with_copies(self, rows: Sequence[int], racks: Sequence[int]) -> "Fabric":
        """For what-if questions: the arrays with a new node beside each of these, at no cost of a new graph.

        A node whose rack is above 0 goes in a new NVLink domain, with the others of that number.
        """
        wider = copy.copy(self)
        wider.domains, wider.domain_of = {}, {}
        for level in (CLUSTER, *self.levels):
            domains = self.domains[level]
            wider.domains[level], added = list(domains), self.domain_of[level][rows]
            new_racks: dict[int, int] = {}
            for at, row in enumerate(rows):
                name, domain = self.domains[NODE][self.domain_of[NODE][row]].name, domains[added[at]]
                if level == NVLINK and racks[at]:
                    if racks[at] not in new_racks:
                        new_racks[racks[at]] = len(wider.domains[level])
                        wider.domains[level].append(domain)
                    added[at] = new_racks[racks[at]]
                elif level == NODE or domain.path[-1] == f"{PRIVATE}{NODE}:{name}":
                    added[at] = len(wider.domains[level])
                    wider.domains[level].append(domain)
            wider.domain_of[level] = np.append(self.domain_of[level], added)
        wider.size, wider.order = self.size + len(rows), np.append(self.order, self.size + np.arange(len(rows)))
        wider._trees = {}
        wider._read_labels([{}] * wider.size)
        return wider

    @property
    def label_keys(self) -> set[str]:
        if self._label_keys is None:
            self._label_keys = set[str]().union(*self._labels)
        return self._label_keys

    def resolve(self, asked: str) -> str:
        """The level that a name or a label key stands for in this cluster."""
        scope, _, level = asked.rpartition(":")
        level = self._aliases.get(asked, level).strip()
        name = KEY_ALIASES.get(level, level.lower())
        # Where another scheduler's names are known, one that is not among them is a slip, and not Berth's own.
        slip = (
            bool(scope)
            and asked not in self._aliases
            and level not in KEY_ALIASES
            and any(alias.startswith(f"{scope}:") or alias.endswith(f":{level}") for alias in self._aliases)
        )
        if name in self.levels and not slip:
            return name
        # On AWS one key can be the leaf of some nodes and the spine of others; the narrower is always safe.
        for candidate in reversed(self.levels):
            if level in self.keys[candidate]:
                return candidate
        if name == NVLINK and not slip:
            return NODE  # Without cliques, NVLink ends at the node.
        if level in self.label_keys:
            return self.label_level(level)
        problem = "no node carries a label for" if name in ALL_LEVELS and not slip else "unknown"
        valid = f"this cluster has {', '.join(reversed(self.levels))}, and any node label"
        raise InputError(f"{problem} level {(asked if slip else level)[:320]!r}; {valid}{self._near(scope, level)}")

    def _near(self, scope: str, level: str) -> str:
        names = sorted({*self.levels, *self.label_keys, *self._aliases})
        likeness = {
            name: max(_likeness(level, name), _likeness(_last_word(level), _last_word(name)) - 0.1) for name in names
        }
        near = [name for name in names if likeness[name] >= _NEAR or (scope and name.startswith(f"{scope}:"))]
        near.sort(key=lambda name: -likeness[name])
        return f"; the nearest: {', '.join(near[:3])}" if near else ""

    def label_level(self, key: str) -> str:
        """The level whose domains are this label's values. A node without the label is a domain to itself."""
        level = f"label {key}" if key in (CLUSTER, *ALL_LEVELS) else key
        if level not in self.domains:
            values = [self._labels[row].get(key, f"{PRIVATE}{row}") for row in self.order.tolist()]
            self.keys[level] = [key]
            self._add_level(level, [(value,) for value in values])
        return level

    def intersection(self, *levels: str) -> str:
        """The level in which two nodes share a domain only if they do in each of these."""
        narrowest = levels[0]
        for level in levels[1:]:
            if self.nests(narrowest, level):
                continue
            if self.nests(level, narrowest):
                narrowest = level
                continue
            both = f"{narrowest} and {level}"
            if both not in self.domains:
                self._add_level(both, [(str(cell),) for cell in self.cells(narrowest, level)[0][self.order].tolist()])
            narrowest = both
        return narrowest

    def _add_level(self, level: str, paths: Sequence[tuple[str, ...]]) -> None:
        numbers: dict[tuple[str, ...], int] = {}
        domain_of = np.zeros(self.size, np.int64)
        domain_of[self.order] = [numbers.setdefault(path, len(numbers)) for path in paths]
        # In this order, since another thread takes the level for known once it is in `domains`.
        self.domain_of[level] = domain_of
        self.domains[level] = [Domain(level, path) for path in numbers]

    def nests(self, inner: str, outer: str) -> bool:
        """Whether each domain of `inner` lies within one of `outer`."""
        if inner in (outer, NODE) or outer == CLUSTER:
            return True
        inner_of, outer_of = self.domain_of[inner][self.order], self.domain_of[outer][self.order]
        example = np.zeros(len(self.domains[inner]), np.int64)
        example[inner_of] = outer_of
        return bool((example[inner_of] == outer_of).all())

    def wider_than(self, level: str) -> tuple[str, ...]:
        """The network's levels that a required level could be relaxed to, the narrowest first."""
        if level in self.levels:
            return self.levels[: self.levels.index(level)][::-1]
        return tuple(wider for wider in self.levels[::-1] if self.nests(level, wider) and not self.nests(wider, level))

    def labelled(self, level: str) -> NDArray[np.bool_]:
        """Per row: does the node really carry this level?"""
        if level not in self._labelled:
            flags = np.array([domain.labelled for domain in self.domains[level]] or [False])
            self._labelled[level] = flags[self.domain_of[level]]
        return self._labelled[level]

    def spans(self, rows: Iterable[int]) -> dict[str, int]:
        chosen = np.fromiter(rows, np.int64)
        return {level: self.span(chosen, level) for level in self.levels}

    def span(self, rows: Ints | Sequence[int], level: str) -> int:
        return len(np.unique(self.domain_of[level][rows]))

    def cells(self, outer: str, inner: str) -> tuple[Ints, Ints]:
        """The overlaps of two levels' domains: each row's cell, and each cell's outer domain."""
        if (outer, inner) not in self._cells:
            width = max(len(self.domains[inner]), 1)
            pairs, cell_of = np.unique(self.domain_of[outer] * width + self.domain_of[inner], return_inverse=True)
            self._cells[outer, inner] = cell_of.astype(np.int64), pairs // width
        return self._cells[outer, inner]

    def tree(self, cut: str = CLUSTER, fences: tuple[str, ...] = ()) -> Tree:
        """A clique hangs whole under the lowest switch that contains it, but never above the level `cut`.

        A fence is a level that the planner must see whole and that costs nothing. Each is hung in the tree in turn, as
        cliques are, so the last is never split.
        """
        if NVLINK not in self.levels or cut in (NVLINK, NODE):
            cut = CLUSTER
        if not fences:
            if cut not in self._trees:
                self._trees[cut] = self._build_tree(cut, ())
            return self._trees[cut]
        tree = self._fenced_trees.get((cut, *fences))
        if tree is None:
            tree = self._build_tree(cut, fences)
            self._fenced_trees = dict([*list(self._fenced_trees.items())[1 - _TREES_KEPT :], ((cut, *fences), tree)])
        return tree

    def _build_tree(self, cut: str, fences: tuple[str, ...]) -> Tree:
        nested = [level for level in self.levels if level != NVLINK]
        paths = Paths(
            np.tile([self.levels.index(level) for level in nested], (len(self.order), 1)),
            np.stack([self.domain_of[level][self.order] for level in nested], axis=1),
        )
        if NVLINK in self.levels:
            highest = 0 if cut == CLUSTER else self.levels.index(cut) + 1
            paths = paths.with_level(self.levels.index(NVLINK), self.domain_of[NVLINK][self.order], highest)
        for index, fence in enumerate(fences, len(self.levels) + 1):
            paths = paths.with_level(index, self.domain_of[fence][self.order])
        return paths.tree(self.order, len(self.levels), sum(len(self.domains[level]) for level in self.levels))


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one[:320].lower(), other.lower()).ratio()


def _last_word(name: str) -> str:
    return re.split("[/:]", name)[-1]
