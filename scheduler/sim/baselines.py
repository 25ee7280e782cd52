"""Other schedulers' rules for choosing nodes, re-implemented from their published behaviour for comparison.

Each takes the free slots of every node and a number of like pods, and returns a node for each pod. The callers have
checked that the slots suffice. None of this is on the production path.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scheduler.placement.jit import Floats, Ints


@dataclass(frozen=True)
class Network:
    tiers: Sequence[Ints]
    """Each node's domain at each level: the node itself first, then leaf, and so on up to the whole cluster."""

    def room(self, slots: Ints, depth: int) -> Ints:
        return np.bincount(self.tiers[depth], slots).astype(np.int64)

    def children(self, depth: int, domains: Sequence[int]) -> list[int]:
        found: list[int] = np.unique(self.tiers[depth - 1][np.isin(self.tiers[depth], domains)]).tolist()
        return found


Rule = Callable[[Network, Ints, Ints, int], list[int]]
"""(network, free GPUs, slots, pods) to nodes."""


def least_allocated(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    """kube-scheduler's default scoring, blind to topology."""
    return _one_by_one(slots, pods, lambda left: np.where(left > 0, free * left / np.maximum(slots, 1), -1))


def best_fit(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    return _one_by_one(slots, pods, lambda left: np.where(left > 0, -free * left / np.maximum(slots, 1), -np.inf))


def _one_by_one(slots: Ints, pods: int, score: Callable[[Ints], Floats]) -> list[int]:
    left, nodes = slots.copy(), []
    for _ in range(pods):
        nodes.append(int(score(left).argmax()))
        left[nodes[-1]] -= 1
    return nodes


def _fill(domains: Sequence[int], room: Ints, pods: int) -> dict[int, int]:
    """Kueue's greedy step: the roomiest whole, until the tightest that holds the remainder."""
    shares, order = {}, sorted(domains, key=lambda domain: -room[domain])
    for at, domain in enumerate(order):
        if room[domain] >= pods:
            shares[min((other for other in order[at:] if room[other] >= pods), key=lambda other: room[other])] = pods
            break
        shares[domain], pods = int(room[domain]), pods - int(room[domain])
    return shares


def _descend(network: Network, slots: Ints, depth: int, domain: int, pods: int) -> list[int]:
    shares = {domain: pods}
    for level in range(depth, 0, -1):
        shares = _fill(network.children(level, list(shares)), network.room(slots, level - 1), pods)
    return [node for node, count in sorted(shares.items()) for _ in range(count)]


def fewest_leaves(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    """The tightest leaf that holds them, or else the roomiest leaves. A lone pod takes the fullest node there is."""
    leaf_of, room = network.tiers[1], network.room(slots, 1)
    if pods == 1:
        return [int(np.lexsort((room[leaf_of], free, slots == 0))[0])]
    shares = _fill(np.flatnonzero(room).tolist(), room, pods)
    return [node for leaf, given in shares.items() for node in _descend(network, slots, 1, leaf, given)]


def kueue(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    """Topology-aware scheduling with the narrowest level preferred."""
    for depth in range(len(network.tiers)):
        room = network.room(slots, depth)
        if room.max() >= pods:
            return _descend(network, slots, depth, int(np.where(room >= pods, room, room.max() + 1).argmin()), pods)
    raise AssertionError("the slots do not suffice")


def kueue_balanced(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    """The alpha balanced mode, with the leaf preferred: the parent that gives the largest even share."""
    if len(network.tiers) < 3 or pods == 1:
        return kueue(network, free, slots, pods)
    room, options = network.room(slots, 1), []
    for parent in np.flatnonzero(network.room(slots, 2) >= pods):
        leaves = sorted(network.children(2, [int(parent)]), key=lambda leaf: -room[leaf])
        count = int(np.searchsorted(np.cumsum(room[leaves]), pods)) + 1
        options.append((-min(pods // count, int(room[leaves[count - 1]])), count, leaves))
    if not options:
        return kueue(network, free, slots, pods)
    share, count, leaves = min(options, key=lambda option: option[:2])
    subsets: dict[tuple[int, int], tuple[int, ...]] = {(0, 0): ()}
    for leaf in (leaf for leaf in leaves if room[leaf] >= -share):
        for (size, total), chosen in list(subsets.items()):
            if size < count:
                subsets.setdefault((size + 1, total + int(room[leaf])), (*chosen, leaf))
    shares = dict.fromkeys(subsets[min(key for key in subsets if key[0] == count and key[1] >= pods)], -share)
    for _ in range(pods + share * count):
        shares[min((leaf for leaf in shares if shares[leaf] < room[leaf]), key=shares.__getitem__)] += 1
    return [node for leaf, given in shares.items() for node in _descend(network, slots, 1, leaf, given)]


def kai(network: Network, free: Ints, slots: Ints, pods: int) -> list[int]:
    """With the leaf preferred: the first domain that fits, deepest level first and tightest parent first."""
    if pods == 1 or len(network.tiers) < 3:
        return best_fit(network, free, slots, pods)
    keys = [key for depth, tier in enumerate(network.tiers[1:], 1) for key in (tier, network.room(free, depth)[tier])]
    left_to_right = np.lexsort(keys)
    leaves = list(dict.fromkeys(network.tiers[1][left_to_right].tolist()))
    number = np.zeros(max(leaves) + 1)
    number[leaves] = np.arange(1, len(leaves) + 1)
    locality = 10_000 * np.floor(10 * number / len(leaves))[network.tiers[1]]
    for depth, tier in list(enumerate(network.tiers))[1:]:
        fitting = left_to_right[network.room(slots, depth)[tier[left_to_right]] >= pods]
        if len(fitting):
            inside = slots * (tier == tier[fitting[0]])
            return _one_by_one(
                inside, pods, lambda left: np.where(left > 0, locality - free * left / np.maximum(slots, 1), -np.inf)
            )
    raise AssertionError("the slots do not suffice")


RULES: dict[str, Rule] = {
    "greedy": fewest_leaves,
    "least-allocated": least_allocated,
    "best-fit": best_fit,
    "kueue": kueue,
    "kueue-balanced": kueue_balanced,
    "kai": kai,
}
