"""The network between nodes as a NetworkX graph, with its domains numbered. It follows nodes as they come and go."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np

from topology.schemes import NODE, NVLINK, TIERS, ZONE, Site

CLUSTER = "cluster"
ALL_LEVELS = (ZONE, *reversed(TIERS), NVLINK, NODE)
"""Widest first."""
PRIVATE = "~"
"""Starts the name of a domain that stands in for a missing label. No label value can start with it."""
_DIGITS = re.compile(r"\d{1,12}")

Sited = tuple[str, Site]


class Domain(NamedTuple):
    """A vertex of the graph. A switch is identified by its whole path, since names repeat under different parents."""

    level: str
    path: tuple[str, ...]

    @property
    def labelled(self) -> bool:
        return not self.path[-1].startswith(PRIVATE)

    @property
    def name(self) -> str:
        return _shown(self.path[-1]) if self.labelled else f"(no {self.level} label)"

    @property
    def full_name(self) -> str:
        return "/".join(_shown(part) for part in self.path if not part.startswith(PRIVATE))


_ROOT = Domain(CLUSTER, (CLUSTER,))


class Network:
    """Rows are the caller's; an empty row is None. Domains are numbered in the order of the switch tree."""

    def __init__(self, nodes: Sequence[Sited | None]) -> None:
        self._nodes = list(nodes)
        sites = [node[1] for node in nodes if node]
        self.schemes = Counter(site.scheme for site in sites if site.scheme)
        self.keys = Counter((label.level, label.key) for site in sites for label in site.labels)
        self.aliases = Counter(alias for site in sites for alias in site.aliases)
        carried = {level for level, _ in self.keys}
        self.levels = tuple(level for level in ALL_LEVELS if level in carried or level == NODE)
        self._switches = [level for level in self.levels if level not in (NVLINK, NODE)]
        self.graph: nx.DiGraph[Domain] = nx.DiGraph()
        self.graph.add_node(_ROOT)
        for row, node in enumerate(nodes):
            if node:
                self._connect(row, *self._domains_of(node))
        self.domains: dict[str, list[Domain]] = {level: [] for level in (CLUSTER, *self.levels)}
        self.domain_of = {level: np.zeros(len(nodes), np.int64) for level in self.domains}
        self.order = np.array(self._number(_ROOT), np.int64)
        """Rows in the order of the switch tree."""
        for clique in sorted((domain for domain in self.graph if domain.level == NVLINK), key=self._sort_key):
            self._append(clique, [self.graph.nodes[node]["row"] for node in self.graph.succ[clique]])

    def _domains_of(self, node: Sited) -> tuple[list[Domain], Domain | None]:
        """Its way up to the root, from itself; and its clique."""
        name, site = node
        values = {
            label.level: f"{label.value}\0{site.scheme}" if label.level in TIERS else label.value
            for label in site.labels
        }
        # A missing level is private to the widest labelled domain below it, or else to the node.
        below = f"{NVLINK}:{values[NVLINK]}" if NVLINK in values else f"{NODE}:{name}"
        path: tuple[str, ...] = ()
        for level in reversed(self._switches):
            below = f"{level}:{values[level]}" if level in values else below
            path = values.get(level, PRIVATE + below), *path
        switches = [Domain(self._switches[depth], path[: depth + 1]) for depth in reversed(range(len(path)))]
        clique = Domain(NVLINK, (values.get(NVLINK, f"{PRIVATE}{NODE}:{name}"),)) if NVLINK in self.levels else None
        return [Domain(NODE, (name,)), *switches, _ROOT], clique

    def _connect(self, row: int, way_up: list[Domain], clique: Domain | None) -> None:
        self.graph.add_node(way_up[0], row=row)
        for child, parent in pairwise(way_up):
            known = parent in self.graph
            self.graph.add_edge(parent, child)
            if known:
                break
        if clique:
            self.graph.add_edge(clique, way_up[0])

    def _number(self, domain: Domain) -> list[int]:
        if domain.level == NODE:
            rows = [self.graph.nodes[domain]["row"]]
        else:
            children = sorted(self.graph.succ[domain], key=lambda child: _natural(child.path[-1]))
            rows = [row for child in children for row in self._number(child)]
        self._append(domain, rows)
        return rows

    def _append(self, domain: Domain, rows: list[int]) -> None:
        self.domain_of[domain.level][rows if len(rows) != 1 else rows[0]] = len(self.domains[domain.level])
        self.domains[domain.level].append(domain)

    def _sort_key(self, domain: Domain) -> list[str]:
        path = domain.path
        if domain.level == NODE:
            path = (*next(above for above in self.graph.pred[domain] if above.level != NVLINK).path, *path)
        return [_natural(part) for part in path]

    def move(self, rows: Collection[int], nodes: Iterable[Sited | None]) -> bool:
        """Puts these nodes in these rows. False if a key or an alias came or went with them: build a new one then."""
        changes = [(row, self._nodes[row], node) for row, node in zip(rows, nodes, strict=True)]
        vocabulary = set(self.keys), set(self.aliases)
        for _, old, new in changes:
            self._count(new, 1)
            self._count(old, -1)
        if vocabulary != (set(self.keys), set(self.aliases)):
            return False
        for row, old, _ in changes:
            if old:
                self._remove(row, old)
        for row, _, new in changes:
            self._nodes[row] = new
            if new:
                self._insert(row, new)
        return True

    def _count(self, node: Sited | None, times: int) -> None:
        if node:
            site = node[1]
            self.schemes += dict.fromkeys(filter(None, [site.scheme]), times)
            self.keys += dict.fromkeys(((label.level, label.key) for label in site.labels), times)
            self.aliases += dict.fromkeys(site.aliases, times)

    def _remove(self, row: int, node: Sited) -> None:
        way_up, clique = self._domains_of(node)
        self.order = np.delete(self.order, self.domain_of[NODE][row])
        for domain in filter(None, (*way_up[:-1], clique)):
            numbers = self.domain_of[domain.level]
            number, numbers[row] = numbers[row], 0
            if not self.graph.succ[domain]:
                self.graph.remove_node(domain)
                del self.domains[domain.level][number]
                numbers -= numbers > number

    def _insert(self, row: int, node: Sited) -> None:
        way_up, clique = self._domains_of(node)
        new = {domain: domain not in self.graph for domain in filter(None, (*way_up[:-1], clique))}
        self._connect(row, way_up, clique)
        for domain, is_new in new.items():
            domains, numbers = self.domains[domain.level], self.domain_of[domain.level]
            number = bisect_left(domains, self._sort_key(domain), key=self._sort_key)
            if is_new:
                domains.insert(number, domain)
                numbers[self.order] += numbers[self.order] >= number
            numbers[row] = number
        self.order = np.insert(self.order, self.domain_of[NODE][row], row)


def _shown(part: str) -> str:
    return part.partition("\0")[0]


def _natural(name: str) -> str:
    return _DIGITS.sub(lambda digits: digits.group().zfill(12), name) + name
