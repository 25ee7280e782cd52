"""The network between nodes: a NetworkX graph, and the flat arrays that kernels read from it."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from topology.errors import InputError
from topology.schemes import KEY_ALIASES, NODE, NVLINK, TIERS, ZONE, Site

Ints = NDArray[np.int64]

CLUSTER = "cluster"
ALL_LEVELS = (ZONE, *reversed(TIERS), NVLINK, NODE)
"""Widest first."""
_PRIVATE = "~"
"""Starts the name of a domain that stands in for a missing label. No label value can start with it."""


class Domain(NamedTuple):
    """A vertex of the graph. A switch is identified by its whole path, since names repeat under different parents."""

    level: str
    path: tuple[str, ...]

    @property
    def labelled(self) -> bool:
        return not self.path[-1].startswith(_PRIVATE)

    @property
    def name(self) -> str:
        return _shown(self.path[-1]) if self.labelled else f"(no {self.level} label)"

    @property
    def full_name(self) -> str:
        return "/".join(_shown(part) for part in self.path if not part.startswith(_PRIVATE))


_ROOT = Domain(CLUSTER, (CLUSTER,))


@dataclass(frozen=True)
class Tree:
    """Nested domains in post-order, children before their parent. Every array has one entry per vertex."""

    parent: Ints
    depth: Ints
    level: Ints
    """Index into Fabric.levels; the root has len(levels)."""
    row: Ints
    """The node's row, or -1 for a domain."""
    domain: Ints
    """Index into Fabric.domains[level]."""
    nested: bool
    """False if a domain had to be split to fit a tree, so that sums over the tree count it twice."""


class Fabric:
    """Built once for a set of nodes and their sites. Rows are the caller's; an empty row is None."""

    def __init__(self, nodes: Sequence[tuple[str, Site] | None]) -> None:
        sites = {row: node for row, node in enumerate(nodes) if node}
        self.size = len(nodes)
        self.schemes = Counter(site.scheme for _, site in sites.values() if site.scheme)
        carried = {(label.level, label.key) for _, site in sites.values() for label in site.labels}
        self.keys = {level: sorted(key for at, key in carried if at == level) for level in ALL_LEVELS}
        self.levels = tuple(level for level in ALL_LEVELS if self.keys[level] or level == NODE)
        aliases = {alias for _, site in sites.values() for alias in site.aliases if alias[1] in ALL_LEVELS}
        self._aliases = dict(sorted(aliases, key=lambda alias: ALL_LEVELS.index(alias[1])))
        self.graph = self._build_graph(sites)
        self.domains: dict[str, list[Domain]] = {level: [] for level in (CLUSTER, *self.levels)}
        self.domain_of = {level: np.zeros(self.size, np.int64) for level in (CLUSTER, *self.levels)}
        self.order = self._flatten()
        """Rows in the order of the switch tree."""
        self._trees: dict[str, Tree] = {}
        self._cells: dict[tuple[str, str], tuple[Ints, Ints]] = {}
        self._labelled: dict[str, NDArray[np.bool_]] = {}

    def _build_graph(self, sites: dict[int, tuple[str, Site]]) -> "nx.DiGraph[Domain]":
        graph: nx.DiGraph[Domain] = nx.DiGraph()
        graph.add_node(_ROOT)
        switches = [level for level in self.levels if level not in (NVLINK, NODE)]
        for row, (name, site) in sites.items():
            values = {
                label.level: f"{label.value}\0{site.scheme}" if label.level in TIERS else label.value
                for label in site.labels
            }
            node = Domain(NODE, (name,))
            graph.add_node(node, row=row)
            # A missing level is private to the widest labelled domain below it, or else to the node.
            below = f"{NVLINK}:{values[NVLINK]}" if NVLINK in values else f"{NODE}:{name}"
            path: list[str] = []
            for level in reversed(switches):
                below = f"{level}:{values[level]}" if level in values else below
                path.insert(0, values.get(level, _PRIVATE + below))
            child = node
            for depth in range(len(switches), -1, -1):
                parent = Domain(switches[depth - 1], tuple(path[:depth])) if depth else _ROOT
                known = parent in graph
                graph.add_edge(parent, child)
                if known:
                    break
                child = parent
            if NVLINK in self.levels:
                graph.add_edge(Domain(NVLINK, (values.get(NVLINK, f"{_PRIVATE}{NODE}:{name}"),)), node)
        return graph

    def _flatten(self) -> Ints:
        def number(domain: Domain) -> list[int]:
            if domain.level == NODE:
                rows = [self.graph.nodes[domain]["row"]]
            else:
                rows = [row for child in sorted(self.graph.succ[domain], key=_natural) for row in number(child)]
            self.domain_of[domain.level][rows if len(rows) != 1 else rows[0]] = len(self.domains[domain.level])
            self.domains[domain.level].append(domain)
            return rows

        order = np.array(number(_ROOT), np.int64)
        for clique in sorted((domain for domain in self.graph if domain.level == NVLINK), key=_natural):
            self.domain_of[NVLINK][[self.graph.nodes[node]["row"] for node in self.graph.succ[clique]]] = len(
                self.domains[NVLINK]
            )
            self.domains[NVLINK].append(clique)
        return order

    def with_copies(self, rows: Sequence[int], racks: Sequence[int]) -> "Fabric":
        """For what-if questions: the arrays with a new node beside each of these, at no cost of a new graph.

        A node whose rack is above 0 goes in a new NVLink domain, with the others of that number.
        """
        wider = copy.copy(self)
        wider.domains, wider.domain_of = {}, {}
        for level, domains in self.domains.items():
            wider.domains[level], added = list(domains), self.domain_of[level][rows]
            new_racks: dict[int, int] = {}
            for at, row in enumerate(rows):
                name, domain = self.domains[NODE][self.domain_of[NODE][row]].name, domains[added[at]]
                if level == NVLINK and racks[at]:
                    if racks[at] not in new_racks:
                        new_racks[racks[at]] = len(wider.domains[level])
                        wider.domains[level].append(domain)
                    added[at] = new_racks[racks[at]]
                elif level == NODE or domain.path[-1] == f"{_PRIVATE}{NODE}:{name}":
                    added[at] = len(wider.domains[level])
                    wider.domains[level].append(domain)
            wider.domain_of[level] = np.append(self.domain_of[level], added)
        wider.size, wider.order = self.size + len(rows), np.append(self.order, self.size + np.arange(len(rows)))
        wider._trees, wider._cells, wider._labelled = {}, {}, {}
        return wider

    def resolve(self, level: str) -> str:
        """The level that a name or a label key stands for in this cluster."""
        level = self._aliases.get(level, level.rpartition(":")[2])
        name = KEY_ALIASES.get(level, level.strip().lower())
        if name in self.levels:
            return name
        if name == NVLINK:
            return NODE  # Without cliques, NVLink ends at the node.
        # On AWS one key can be the leaf of some nodes and the spine of others; the narrower is always safe.
        for candidate in reversed(self.levels):
            if level in self.keys[candidate]:
                return candidate
        problem = "no node carries a label for" if name in ALL_LEVELS else "unknown"
        valid = ", ".join(reversed(self.levels))
        raise InputError(f"{problem} level {level!r}; this cluster has {valid} (or the label key behind one)")

    def labelled(self, level: str) -> NDArray[np.bool_]:
        """Per row: does the node really carry this level?"""
        if level not in self._labelled:
            flags = np.array([domain.labelled for domain in self.domains[level]] or [False])
            self._labelled[level] = flags[self.domain_of[level]]
        return self._labelled[level]

    def spans(self, rows: Iterable[int]) -> dict[str, int]:
        chosen = np.fromiter(rows, np.int64)
        return {level: len(np.unique(self.domain_of[level][chosen])) for level in self.levels}

    def cells(self, outer: str, inner: str) -> tuple[Ints, Ints]:
        """The overlaps of two levels' domains: each row's cell, and each cell's outer domain."""
        if (outer, inner) not in self._cells:
            width = max(len(self.domains[inner]), 1)
            pairs, cell_of = np.unique(self.domain_of[outer] * width + self.domain_of[inner], return_inverse=True)
            self._cells[outer, inner] = cell_of.astype(np.int64), pairs // width
        return self._cells[outer, inner]

    def tree(self, cut: str = CLUSTER) -> Tree:
        """A clique hangs whole under the lowest switch that contains it, but never above the level `cut`."""
        if NVLINK not in self.levels or cut in (NVLINK, NODE):
            cut = CLUSTER
        if cut not in self._trees:
            self._trees[cut] = self._build_tree(cut)
        return self._trees[cut]

    def _build_tree(self, cut: str) -> Tree:
        count = len(self.levels)
        domains = np.stack([self.domain_of[level][self.order] for level in self.levels], axis=1)
        levels = np.tile(np.arange(count), (len(self.order), 1))
        if NVLINK in self.levels:
            clique_at, cliques = count - 2, domains[:, count - 2]
            shared = np.zeros(len(self.order), np.int64)
            for index in range(clique_at):
                overlap = np.unique(np.stack([cliques, domains[:, index]]), axis=1)[0]
                shared += (np.bincount(overlap) == 1)[cliques]
            shared = np.maximum(shared, self.levels.index(cut) + 1 if cut != CLUSTER else 0)[:, None]
            pushed_down = (levels > shared) & (levels <= clique_at)
            levels = np.where(levels == shared, clique_at, levels - pushed_down)
            domains = np.take_along_axis(domains, levels, axis=1)
        by_path = np.lexsort((domains * count + levels).T[::-1]) if len(self.order) else self.order
        domains, levels, rows = domains[by_path], levels[by_path], self.order[by_path]

        # A vertex ends at the last node of its run, where the path up to it changes.
        ends = np.ones(domains.shape, np.bool_)
        ends[:-1] = np.logical_or.accumulate((domains[1:] != domains[:-1]) | (levels[1:] != levels[:-1]), axis=1)
        at_node, up = np.nonzero(ends[:, ::-1])
        column = count - 1 - up
        total = len(at_node)
        vertex = np.full((len(rows), count + 1), total, np.int64)
        vertex[at_node, column + 1] = np.arange(total)
        vertex = np.minimum.accumulate(vertex[::-1], axis=0)[::-1]
        return Tree(
            parent=np.append(vertex[at_node, column], -1),
            depth=np.append(column + 1, 0),
            level=np.append(levels[at_node, column], count),
            row=np.append(np.where(up == 0, rows[at_node], -1), -1),
            domain=np.append(domains[at_node, column], 0),
            nested=total == sum(len(self.domains[level]) for level in self.levels),
        )


def _shown(part: str) -> str:
    return part.partition("\0")[0]


_DIGITS = re.compile(r"\d{1,12}")


def _natural(domain: Domain) -> str:
    return _DIGITS.sub(lambda digits: digits.group().zfill(12), domain.path[-1]) + domain.path[-1]
