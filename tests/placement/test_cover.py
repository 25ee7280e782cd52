"""The kernel by itself, on trees whose domains are capped, against every set of nodes."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.placement.kernels.cover import cheapest_cover

DEPTHS = 3
PATHS = st.lists(st.tuples(*[st.integers(0, 1)] * (DEPTHS - 1)), min_size=1, max_size=7)


def post_order(paths):
    nodes = [(*path, index) for index, path in enumerate(paths)]
    vertices = {node[:length] for node in nodes for length in range(DEPTHS + 1)}
    return sorted(vertices, key=lambda path: (*path, np.inf))


def offered(vertex, nodes, room, steps):
    """At and above the level that has a step, only whole segments count."""
    if len(vertex) == DEPTHS:
        amount = room[vertex] if vertex in nodes else 0
    else:
        below = [child for child in room if child[:-1] == vertex and child != vertex]
        amount = min(room[vertex], sum(offered(child, nodes, room, steps) for child in below))
    return amount - amount % max(steps[len(vertex) :])


@settings(max_examples=max(settings().max_examples, 400))
@given(PATHS, st.data())
def test_capped_domains_give_the_cheapest_set_that_respects_them(paths, data):
    vertices = post_order(paths)
    room = {
        v: data.draw(st.integers(0, 5) if len(v) == DEPTHS else st.sampled_from([99, 99, *range(7)])) for v in vertices
    }
    room[()] = 99
    cost = {v: data.draw(st.tuples(st.integers(0, 2), st.integers(0, 9))) for v in vertices}
    within, steps = data.draw(st.sampled_from([0, 0, 0, 1, 2, 3])), [1] * (DEPTHS + 1)
    steps[data.draw(st.integers(within, DEPTHS))] = size = data.draw(st.sampled_from([1, 1, 2, 3]))
    pods = size * data.draw(st.integers(1, 8 // size))

    def price(nodes):
        tops = {node[:within] for node in nodes}
        if len(tops) != 1 or offered((), nodes, room, steps) < pods:
            return None
        touched = {node[:length] for node in nodes for length in range(DEPTHS + 1)}
        return tuple(np.sum([cost[vertex] for vertex in touched], axis=0))

    depth = np.array([len(v) for v in vertices])
    parent = np.array([vertices.index(v[:-1]) if v else -1 for v in vertices])
    row = np.array([v[-1] if len(v) == DEPTHS else -1 for v in vertices])
    arrays = (np.array([values[v] for v in vertices]) for values in (room, cost))
    chosen = cheapest_cover(parent, depth, depth, row, *arrays, pods, np.array(steps), within)

    nodes = [v for v in vertices if len(v) == DEPTHS]
    sets = [
        {node for node, used in zip(nodes, uses, strict=True) if used} for uses in product((0, 1), repeat=len(nodes))
    ]
    best = min(filter(None, map(price, sets)), default=None)
    assert price({v for v, used in zip(vertices, chosen, strict=True) if used}) == best
    assert chosen.any() == (best is not None)
