"""A network that follows changes equals one that is built afresh."""

from hypothesis import given
from hypothesis import strategies as st

from scheduler.cluster.selection import Selection
from tests.builders import decode, hypernode, node
from topology.fabric import Fabric
from topology.network import Network
from topology.schemes import Label, Site

ROWS = 8
VALUES = st.sampled_from([None, "x2", "x10", "y"])
SITES = st.builds(
    lambda scheme, **values: Site(scheme, tuple(Label(level, level, text) for level, text in values.items() if text)),
    st.sampled_from(["one", "other"]),
    zone=VALUES,
    spine=VALUES,
    leaf=VALUES,
    nvlink=VALUES,
)


def arrays(fabric):
    numbers = {level: of.tolist() for level, of in fabric.domain_of.items()}
    return fabric.levels, fabric.keys, fabric.schemes, fabric.domains, numbers, fabric.order.tolist()


@given(
    st.lists(st.none() | SITES, min_size=ROWS, max_size=ROWS),
    st.lists(st.tuples(st.dictionaries(st.integers(0, ROWS - 1), st.none() | SITES, max_size=3), st.booleans())),
)
def test_moves_come_to_the_same_as_a_new_build_and_leave_earlier_fabrics_alone(sites, steps):
    nodes = [site and (f"n{row}", site) for row, site in enumerate(sites)]
    network = Network(nodes)
    for changes, swapped in steps:
        earlier, was = Fabric(network), arrays(Fabric(Network(nodes)))
        for row, site in changes.items():
            nodes[row] = site and (f"n{row}.{len(nodes[row][0]) if nodes[row] else 0}", site)
        if swapped and len(changes) > 1:
            first, second, *_ = changes
            nodes[first], nodes[second] = nodes[second], nodes[first]
        if len({one[0] for one in nodes if one}) < sum(map(bool, nodes)):
            return
        if not network.move(changes, [nodes[row] for row in changes]):
            network = Network(nodes)
        assert (arrays(Fabric(network)), arrays(earlier)) == (arrays(Fabric(Network(nodes))), was)
        assert set(network.graph.edges) == set(Network(nodes).graph.edges)


def test_patterns_too_large_for_one_set_still_match():
    large = [decode(hypernode(f"h{index}", 1, pattern=f"^n{index}$|[a-z]{{900}}{index}")) for index in range(300)]
    selection = Selection(large)
    assert len(selection._sets) > 1
    assert [selection.of(decode(node(name))) for name in ("n0", "n299", "m1")] == [{"h0"}, {"h299"}, set()]
