from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scheduler.model.groups import Confined
from scheduler.model.node import Node
from scheduler.model.pod import Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.model.resources import resources
from scheduler.placement import heterogeneous
from scheduler.placement.jit import KERNELS
from scheduler.placement.kernels.cover import price_vertices
from scheduler.placement.kernels.score import rank_scores
from scheduler.placement.kernels.slots import count_slots
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import plan
from tests.builders import node, nodes, pod
from tests.placement import oracle
from tests.placement.oracle import Machine
from tests.world import chosen, still
from topology.schemes import Label, Site

GPU = "nvidia.com/gpu"
ONE = Shape(((GPU, 1),))
EXAMPLES = max(settings().max_examples, 400)


def view_of(machines, cpus=None):
    ledger = Ledger()
    for index, machine in enumerate(machines):
        labels = tuple(Label(level, level, value) for level in oracle.LEVELS[:-1] if (value := getattr(machine, level)))
        size = resources({GPU: machine.slots, "cpu": cpus[index] if cpus else 0})
        ledger.set_node(Node(machine.name, {}, size, Site("test", labels), degraded=bool(machine.penalty)))
    return ledger.view()


def in_segments(pods, layers):
    return tuple(
        Confined(level, tuple(range(first, first + size)), is_segment=True)
        for size, level in layers
        for first in range(0, pods, size)
    )


def like_pods(pods, required, layers):
    return Request((Role(ONE, tuple(range(pods))),), required or "", in_segments(pods, layers))


@st.composite
def clusters(draw, most=7, slots=3):
    def labels(*values):
        return st.sampled_from(draw(st.sampled_from([values, values, (*values, None), (None,)])))

    zones, spines, leaves, cliques = labels("y", "z"), labels("s", "t"), labels("k", "l", "m"), labels("c", "d", None)
    nested, machines = draw(st.booleans()), []
    for index in range(draw(st.integers(1, most))):
        place, clique = (draw(zones), draw(spines), draw(leaves)), draw(cliques)
        clique = f"{place}{clique}" if nested and clique else clique
        machines.append(Machine(f"n{index}", *place, clique, draw(st.integers(0, slots)), draw(st.integers(0, 1))))
    return machines


@settings(max_examples=EXAMPLES)
@given(clusters(), st.data())
def test_like_pods_cost_what_the_oracle_does(machines, data):
    of = oracle.domains(machines)
    required = data.draw(st.sampled_from([None, None, *of]))
    size, level = data.draw(st.sampled_from([1, 1, 2, 3])), data.draw(st.sampled_from(list(of)))
    segment, pods = [(size, level)], size * data.draw(st.integers(1, 6 // size))
    pinned = data.draw(st.sampled_from([(), (), (machines[0].name,)]))
    request = like_pods(pods, required, [(size, level)])

    placement = plan(view_of(machines), request, [Seat(99, name, ONE) for name in pinned])

    best = oracle.best_cost(machines, pods, required, segment, pinned)
    assert (placement.nodes is None) == (best is None)
    if placement.nodes:
        counts = Counter(placement.nodes.values())
        assert sorted(placement.nodes) == list(range(pods))
        assert all(counts[machine.name] <= machine.slots for machine in machines)
        assert oracle.allowed(machines, counts, required, segment, pinned)
        for first in range(0, pods, size) if segment else ():
            assert len({of[level][placement.nodes[rank]] for rank in range(first, first + size)}) == 1
        if placement.exact:
            assert oracle.cost(machines, counts, pinned) == best
        assert placement.exact or "nvlink" in of


@settings(max_examples=EXAMPLES)
@given(clusters(most=4, slots=6), st.data())
def test_unlike_pods_fit_whenever_any_arrangement_does(machines, data):
    of = oracle.domains(machines)
    cpus = [data.draw(st.integers(0, 6)) for _ in machines]
    asks = data.draw(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=2, max_size=4))
    required, level = data.draw(st.sampled_from([None, *of])), data.draw(st.sampled_from([None, None, *of]))
    level = level if len(asks) % 2 == 0 else None
    roles = tuple(
        Role(
            Shape(resources({GPU: ask[0], "cpu": ask[1]})),
            tuple(r for r, a in enumerate(asks) if a == ask),
        )
        for ask in dict.fromkeys(asks)
    )

    def valid(names):
        for machine, cpu in zip(machines, cpus, strict=True):
            here = [ask for ask, name in zip(asks, names, strict=True) if name == machine.name]
            if sum(ask[0] for ask in here) > machine.slots or sum(ask[1] for ask in here) > cpu:
                return False
        paired = not level or all(of[level][a] == of[level][b] for a, b in zip(names[::2], names[1::2], strict=True))
        return paired and (not required or len({of[required][name] for name in names}) == 1)

    placement = plan(
        view_of(machines, cpus), Request(roles, required or "", in_segments(len(asks), [(2, level)] if level else []))
    )

    assert (placement.nodes is not None) == any(map(valid, product([m.name for m in machines], repeat=len(asks))))
    assert placement.nodes is None or valid([placement.nodes[rank] for rank in range(len(asks))])


@settings(max_examples=EXAMPLES)
@given(clusters(most=4, slots=9), st.integers(1, 8), st.sampled_from([1, 2, 3]), st.data())
def test_nodes_with_many_slots_cost_what_the_oracle_does(machines, segments, size, data):
    level = data.draw(st.sampled_from(list(oracle.domains(machines))))
    request = like_pods(segments * size, None, [(size, level)])
    placement = plan(view_of(machines), request)
    best = oracle.best_cost(machines, segments * size, layers=[(size, level)])
    assert (placement.nodes is None) == (best is None)
    if placement.nodes and placement.exact:
        assert oracle.cost(machines, set(placement.nodes.values())) == best


@settings(max_examples=EXAMPLES)
@given(clusters(most=5, slots=6), st.sampled_from([(4, 2), (6, 2), (6, 3), (2, 2), (8, 4, 2)]), st.data())
def test_segments_within_segments_cost_what_the_oracle_does(machines, sizes, data):
    of = oracle.domains(machines)
    required, pods = data.draw(st.sampled_from([None, None, *of])), sizes[0] * data.draw(st.integers(1, 12 // sizes[0]))
    layers = [(size, data.draw(st.sampled_from(list(of)))) for size in sizes]
    request = like_pods(pods, required, layers)

    placement = plan(view_of(machines), request)

    best = oracle.best_cost(machines, pods, required, layers)
    assert (placement.nodes is None) == (best is None) or not placement.exact
    if placement.nodes:
        assert oracle.obeys(
            machines, placement.nodes, [(required, range(pods)), *(one[:2] for one in request.confined)]
        )
        assert not placement.exact or oracle.cost(machines, set(placement.nodes.values())) == best
        assert placement.exact or "nvlink" in of


@st.composite
def trees(draw, ranks, levels):
    """Subgroups that do not cross, of any sizes."""
    groups = [(level, ranks)] if (level := draw(st.sampled_from([None, *levels]))) else []
    if len(ranks) > 2:
        cut = draw(st.integers(1, len(ranks) - 1))
        groups += draw(trees(ranks[:cut], levels)) + draw(trees(ranks[cut:], levels))
    return groups


@settings(max_examples=EXAMPLES)
@given(clusters(most=4, slots=4), st.lists(st.integers(1, 2), min_size=2, max_size=5), st.data())
def test_any_tree_of_subgroups_fits_whenever_any_arrangement_does(machines, asks, data):
    ranks = tuple(data.draw(st.permutations(range(len(asks)))))
    groups = data.draw(trees(ranks, list(oracle.domains(machines))))
    pinned = data.draw(st.sampled_from([{}, {}, {0: machines[0].name}]))
    roles = tuple(
        Role(Shape(((GPU, gpus),)), own)
        for gpus in (1, 2)
        if (own := tuple(rank for rank, ask in enumerate(asks) if ask == gpus and rank not in pinned))
    )
    placing = [rank for rank in range(len(asks)) if rank not in pinned]

    def valid(nodes):
        used = Counter(name for rank, name in nodes.items() for _ in range(asks[rank]))
        return all(used[one.name] <= one.slots for one in machines) and oracle.obeys(machines, nodes | pinned, groups)

    request = Request(roles, "", tuple(Confined(level, members) for level, members in groups))
    placement = plan(view_of(machines), request, [Seat(rank, name, ONE) for rank, name in pinned.items()])

    ways = product([machine.name for machine in machines], repeat=len(placing))
    assert (placement.nodes is not None) == any(valid(dict(zip(placing, way, strict=True))) for way in ways)
    assert placement.nodes is None or valid(placement.nodes)


def test_the_largest_gang_of_small_pods_takes_the_fewest_spines_and_leaves():
    slots = np.random.default_rng(0).integers(0, 49, 5120)
    machines = [Machine(f"n{n}", None, f"s{n // 512}", f"l{n // 32}", None, int(free)) for n, free in enumerate(slots)]
    used = Counter(plan(view_of(machines), Request((Role(ONE, tuple(range(16_384))),))).nodes.values())

    by_spine = slots.reshape(10, 16, 32).sum(axis=2)
    assert by_spine.sum(axis=1).max() < 16_384
    fewest_leaves = min(
        np.searchsorted(np.sort(by_spine[list(pair)], axis=None)[::-1].cumsum(), 16_384) + 1
        for pair in combinations(range(10), 2)
    )
    assert (used.total(), oracle.cost(machines, used)[:2]) == (16_384, (2, fewest_leaves))
    assert all(used[machine.name] <= machine.slots for machine in machines)


def test_looks_inside_a_spine_before_choosing_it():
    small = [node(f"a{leaf}-{index}", leaf=f"a{leaf}", spine="A") for leaf in range(4) for index in range(2)]
    large = [node(f"b{leaf}-{index}", leaf=f"b{leaf}", spine="B") for leaf in range(2) for index in range(7)]
    answer = still(small, large).place(8)
    assert (answer.spans, answer.exact) == ({"spine": 1, "leaf": 2, "node": 8}, True)


def test_two_small_leaves_are_used_so_that_the_large_one_stays_whole():
    fleet = [node(f"{leaf}{index}") for leaf, size in (("a", 19), ("b", 10), ("c", 10)) for index in range(size)]
    assert {name[0] for name in chosen(still(fleet).place(20))} == {"b", "c"}


def test_a_clique_that_crosses_leaves_is_one_domain_unless_a_leaf_is_required():
    world = still(nodes("a1 a2 b1 b2", clique="x.1"), nodes("c1 c2", clique="x.2"), nodes("c3 c4", clique="x.3"))
    assert world.place(4).spans == {"leaf": 2, "nvlink": 1, "node": 4}
    assert world.place(4, required="leaf").spans == {"leaf": 1, "nvlink": 2, "node": 4}


def test_launcher_and_workers_share_the_leaf_that_holds_both():
    world = still(nodes("a1 a2 b1 b2 b3"))
    answer = world.place(roles=[{"pods": 2, "gpus_per_pod": 8}, {"pods": 1, "gpus_per_pod": 4}])
    assert ({name[0] for name in chosen(answer)}, answer.exact) == ({"b"}, False)


AWKWARD = [{"pods": 2, "gpus_per_pod": 3}, {"pods": 4, "gpus_per_pod": 2}]


def test_packing_the_largest_role_first_gives_no_false_no():
    # Both threes on one node would leave 1 and 7, which hold only three twos.
    assert Counter(chosen(still(nodes("a1 a2", gpus=7)).place(roles=AWKWARD))) == {"a1": 3, "a2": 3}


def test_a_search_that_hits_its_bound_says_so(monkeypatch):
    monkeypatch.setattr(heterogeneous, "SEARCH_STEPS", 1)
    answer = still(nodes("a1 a2", gpus=7)).place(roles=AWKWARD)
    assert (answer.fits, answer.exact, answer.cause) == (False, False, "gave-up")


def test_costs_too_wide_for_one_word_still_pick_the_best():
    fleet = [
        node(f"n{index}", leaf=f"l{index // 4}", spine=f"s{index // 16}", clique=f"c.{index // 2}")
        for index in range(600)
    ]
    world = still(fleet, pod("one", 1, on="n431"))
    view = world.facts().snapshot.view
    tree, zeros = view.fleet.fabric.tree(), np.zeros(len(view.fleet), np.int64)
    assert (
        price_vertices(tree.parent, tree.level, tree.row, view.slots(ONE), zeros, zeros > 0, np.arange(4))[1].shape[1]
        > 1
    )
    assert {name for name in chosen(world.place(40, 1)) if 416 <= int(name[1:]) < 432} == set(
        chosen(world.place(40, 1))
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=30))
@example([(1, 0), (0, 0), (0, 0)])
def test_scores_keep_the_order_and_only_one_node_gets_ten(terms):
    distinct = sorted(set(terms))
    expected = [max(9 - distinct.index(term), 0) for term in terms]
    expected[terms.index(distinct[0])] = 10
    assert rank_scores(np.array(terms)).tolist() == expected


def test_every_kernel_is_compiled_and_releases_the_gil():
    assert len(KERNELS) > 5
    assert all(kernel.compiled.targetoptions["nogil"] for kernel in KERNELS)
    # A kernel that only other kernels call is compiled into them.
    inner = {name for kernel in KERNELS for name in kernel.py_func.__code__.co_names}
    assert [
        kernel.__name__ for kernel in KERNELS if not kernel.compiled.signatures and kernel.__name__ not in inner
    ] == []


@pytest.mark.parametrize("count", [count_slots, count_slots.py_func])
def test_slots_are_the_scarcest_resource(count):
    free = np.array([[8, 8, -1, 8], [10, 3, 10, 10]])
    assert count(free, np.array([0, 1]), np.array([2, 3]), np.array([True, True, True, False])).tolist() == [3, 1, 0, 0]
