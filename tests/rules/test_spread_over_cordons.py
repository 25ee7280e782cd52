import pytest

from tests.builders import node, pod
from tests.pod_rules import ZONE, spread
from tests.world import still

WEB = {"app": "web"}


@pytest.mark.parametrize(("tainted", "fits"), [(False, False), (True, True)])
def test_a_spread_that_honours_taints_counts_a_cordoned_node_until_it_is_tainted(tainted, fits):
    taints = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}] if tainted else []
    cordoned = node("b1", labels={ZONE: "b"}, spec={"unschedulable": True, "taints": taints})
    world = still(node("a1", labels={ZONE: "a"}), cordoned, pod("first", 1, on="a1", labels=WEB))
    world.add(pod("second", 1, labels=WEB, **spread(WEB, ZONE, nodeTaintsPolicy="Honor")))
    assert world.explain("second").fits == fits
