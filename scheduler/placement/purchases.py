"""The cluster with copies of one of its domains or nodes, for "what if we bought more"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.model.node import Node
from scheduler.placement.fleet import Fleet
from topology.errors import InputError, NotFound
from topology.network import ALL_LEVELS
from topology.schemes import LEAF, NODE, NVLINK

_MOST_NODES = 20_000


class Overgrown(NamedTuple):
    domain: str
    rows: list[int]
    needed: int
    largest: int


def overgrown_leaf(fleet: Fleet, models: Sequence[str]) -> Overgrown | None:
    """A leaf that would have more nodes than any has now, were a node added beside each of these."""
    if LEAF not in fleet.fabric.levels:
        return None
    leaf_of = fleet.fabric.domain_of[LEAF]
    sizes = np.bincount(leaf_of[fleet.present])
    needed = sizes + np.bincount(leaf_of[fleet.rows_of(models)], minlength=len(sizes))
    leaf = fleet.fabric.domains[LEAF][index := int(needed.argmax())]
    if needed[index] <= sizes.max() or not leaf.labelled:
        return None
    return Overgrown(
        f"{LEAF}={leaf.full_name}",
        np.flatnonzero((leaf_of == index) & fleet.present).tolist(),
        int(needed[index]),
        int(sizes.max()),
    )


def copies(fleet: Fleet, like: str, count: int) -> list[tuple[int, Node]]:
    """Each new node, in good health, with the row of its model. `like` is LEVEL=NAME, or a node's name.

    A copy of a domain hangs under the same switch as its model, and all that is inside it is new too. A copy of a node
    is beside its model, in an NVLink domain of its own.
    """
    level, equals, _ = like.partition("=")
    if not equals and like not in fleet.rows:
        raise NotFound(f"there is no node {like}; give a node's name, or a domain as in leaf=r03")
    level = fleet.fabric.resolve(level) if equals else NODE
    rows = np.flatnonzero(fleet.domain(like)).tolist() if equals else [fleet.rows[like]]
    return copies_of(fleet, rows, level, count)


def copies_of(fleet: Fleet, rows: Sequence[int], level: str, count: int) -> list[tuple[int, Node]]:
    if len(rows) * count > _MOST_NODES:
        raise InputError(f"that would add {len(rows) * count:,} nodes, and the limit is {_MOST_NODES:,}")
    inside = [inner for inner in fleet.fabric.levels if _is_inside(fleet, rows, inner)]
    if level in ALL_LEVELS:
        inside = [NVLINK, *ALL_LEVELS[ALL_LEVELS.index(level) :]]
    own_keys = [] if level in ALL_LEVELS else fleet.fabric.keys[level]
    return [
        (row, _copy(fleet.node(row), f"+{number + 1}", inside, own_keys)) for number in range(count) for row in rows
    ]


def _is_inside(fleet: Fleet, rows: Sequence[int], level: str) -> bool:
    """No domain of the level reaches from these nodes to others, and it is not all that there is."""
    domain_of = fleet.fabric.domain_of[level]
    return int((np.isin(domain_of, domain_of[rows]) & fleet.present).sum()) == len(rows) < len(fleet.rows)


def _copy(node: Node, suffix: str, new_levels: Sequence[str], new_keys: Sequence[str]) -> Node:
    site = [one._replace(value=one.value + suffix) if one.level in new_levels else one for one in node.site.labels]
    keys = ["kubernetes.io/hostname", *new_keys, *(one.key for one in site if one.level in new_levels)]
    return replace(
        node,
        name=node.name + suffix,
        labels=node.labels | {key: node.labels[key] + suffix for key in keys if key in node.labels},
        site=node.site._replace(labels=tuple(site)),
        taints=tuple(taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/")),
        implied_taints=(),
        free_gpus=None,
        fault="",
        suspect=False,
        warnings=(),
    )
