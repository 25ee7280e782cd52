"""The links inside one kind of node. Nodes that are built alike share one Layout, and so one graph."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import networkx as nx
import numpy as np

from topology.tree import Ints

LINKS = ("NVLink", "PIX", "PXB", "PHB", "NODE", "SYS")
"""Link classes, fastest first. Kernels use the index."""
SLOWEST = len(LINKS) - 1
MAX_GPUS = 64

Source = Literal["agent", "saved matrix", "catalogue"]
Vertex = tuple[str, int]


def link_class(cell: str) -> int:
    return 0 if cell.startswith("NV") else LINKS.index(cell)


@dataclass(frozen=True)
class Layout:
    cells: tuple[tuple[str, ...], ...]
    """One row per GPU, in the words of `nvidia-smi topo -m`: a cell for each GPU, then one for each NIC."""
    numa: tuple[int | None, ...]
    nics: tuple[str, ...] = ()
    source: Source = "saved matrix"
    caveat: str = ""

    @property
    def gpus(self) -> int:
        return len(self.cells)

    @cached_property
    def graph(self) -> "nx.Graph[Vertex]":
        """GPUs, NICs, PCIe switches and NUMA nodes. Edges between devices carry `link`; the others are membership."""
        graph: nx.Graph[Vertex] = nx.Graph()
        devices = [("gpu", index) for index in range(self.gpus)] + [("nic", index) for index in range(len(self.nics))]
        graph.add_nodes_from(devices)
        for left, right in combinations(range(len(devices)), 2):
            if left < self.gpus:
                graph.add_edge(devices[left], devices[right], link=link_class(self.cells[left][right]))
        switched = graph.edge_subgraph(
            edge for edge in graph.edges if LINKS[graph.edges[edge]["link"]] in ("PIX", "PXB")
        )
        for index, members in enumerate(sorted(nx.connected_components(switched), key=min)):
            graph.add_edges_from((("pcie-switch", index), member) for member in members)
        graph.add_edges_from((("numa", numa), ("gpu", gpu)) for gpu, numa in enumerate(self.numa) if numa is not None)
        return graph

    @cached_property
    def nvlink_domains(self) -> list[list[int]]:
        nvlinks = nx.subgraph_view(
            self.graph,
            filter_node=lambda vertex: vertex[0] == "gpu",
            filter_edge=lambda a, b: self.graph[a][b].get("link") == 0,
        )
        return sorted(sorted(index for _, index in members) for members in nx.connected_components(nvlinks))

    @cached_property
    def link_matrix(self) -> Ints:
        """[GPU, GPU] link classes."""
        gpus = [("gpu", index) for index in range(self.gpus)]
        return np.array([[self.graph[a][b]["link"] if a != b else 0 for b in gpus] for a in gpus], np.int64)

    @cached_property
    def nearest_nics(self) -> list[tuple[str, str] | None]:
        """Per GPU: the best link to a NIC, and that NIC's name."""
        nearest: list[tuple[str, str] | None] = []
        for gpu in range(self.gpus):
            edges = self.graph["gpu", gpu].items()
            best = min(((edge["link"], index) for (kind, index), edge in edges if kind == "nic"), default=None)
            nearest.append((LINKS[best[0]], self.nics[best[1]]) if best else None)
        return nearest

    @cached_property
    def nic_distances(self) -> Ints:
        """Per GPU: 0 if a NIC shares its PCIe switch, 1 if its NUMA node (or nothing is known), else 2."""
        distance = {"NVLink": 0, "PIX": 0, "PXB": 0, "PHB": 1, "NODE": 1, "SYS": 2}
        return np.array([distance[nic[0]] if nic else 1 for nic in self.nearest_nics], np.int64)
