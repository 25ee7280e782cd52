"""Nested domains as flat arrays, which is how the kernels read the network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """Nested domains in post-order, children before their parent. Every array has one entry per vertex."""

    parent: Ints
    depth: Ints
    level: Ints
    """Index into Fabric.levels; the root has len(levels), and the fences follow."""
    row: Ints
    """The node's row, or -1 for a domain."""
    domain: Ints
    """Index into Fabric.domains[level]."""
    nested: bool
    """False if a domain had to be split to fit a tree, so that sums over the tree count it twice."""


class Paths(NamedTuple):
    """Each node's way down from the root, [nodes, depth]. The last step is the node."""

    levels: Ints
    domains: Ints

    def with_level(self, level: int, domain_of: Ints, highest: int = 0) -> "Paths":
        """Each domain of the level hangs whole under the lowest one that contains it, but not above `highest`."""
        nodes, depth = self.levels.shape
        example = np.zeros(domain_of.max(initial=0) + 1, np.int64)
        example[domain_of] = np.arange(nodes)
        like = example[domain_of]
        agrees = (self.levels == self.levels[like]) & (self.domains == self.domains[like])
        shared = np.full(len(example), depth - 1)
        np.minimum.at(shared, domain_of, np.logical_and.accumulate(agrees, axis=1).sum(axis=1))
        at, steps = np.maximum(shared[domain_of], highest)[:, None], np.arange(depth + 1)
        source = steps - (steps > at)
        return Paths(
            np.where(steps == at, level, np.take_along_axis(self.levels, source, axis=1)),
            np.where(steps == at, domain_of[:, None], np.take_along_axis(self.domains, source, axis=1)),
        )

    def tree(self, rows: Ints, root_level: int, priced_domains: int) -> Tree:
        """`priced_domains` is how many there are of the levels before the root's."""
        count = self.levels.shape[1]
        by_path = np.lexsort((self.domains * (count + 1) + self.levels).T[::-1]) if len(rows) else rows
        domains, levels, rows = self.domains[by_path], self.levels[by_path], rows[by_path]

        # A vertex ends at the last node of its run, where the path up to it changes.
        ends = np.ones(domains.shape, np.bool_)
        ends[:-1] = np.logical_or.accumulate((domains[1:] != domains[:-1]) | (levels[1:] != levels[:-1]), axis=1)
        at_node, up = np.nonzero(ends[:, ::-1])
        column = count - 1 - up
        total = len(at_node)
        vertex = np.full((len(rows), count + 1), total, np.int64)
        vertex[at_node, column + 1] = np.arange(total)
        vertex = np.minimum.accumulate(vertex[::-1], axis=0)[::-1]
        level = levels[at_node, column]
        return Tree(
            parent=np.append(vertex[at_node, column], -1),
            depth=np.append(column + 1, 0),
            level=np.append(level, root_level),
            row=np.append(np.where(up == 0, rows[at_node], -1), -1),
            domain=np.append(domains[at_node, column], 0),
            nested=int((level < root_level).sum()) == priced_domains,
        )
