import pytest

from scheduler.model.keys import QUEUE
from tests.builders import node, nodes, pod, template, thing
from tests.world import still


def fabric_of(world):
    return world.ledger.fleet and world.ledger._network.graph


def test_pods_of_every_scheduler_count_until_they_finish():
    world = still(node("a1"), pod("other", on="a1", schedulerName="volcano"))
    world.terminate("other")
    assert not world.place(1).fits
    world.finish("other")
    assert world.place(1).fits


def test_allocatable_may_fall_below_usage():
    world = still(node("a1"), pod("six", 6, on="a1"))
    world.patch("a1", status={"allocatable": {"nvidia.com/gpu": "4"}})
    assert not world.place(1, 1).fits
    world.delete("six")
    assert (world.place(4, 1).fits, world.place(5, 1).fits) == (True, False)


def test_a_node_that_flaps_or_comes_after_its_pods_changes_no_books():
    world = still(pod("early", 6, on="a1"), node("a1"))
    world.delete("a1")
    world.add(node("b1", 1), node("a1"))
    assert (world.place(1, 2).fits, world.place(1, 3).fits) == (True, False)


def test_only_a_new_level_rebuilds_the_graph():
    world = still(nodes("a1 a2"))
    before = fabric_of(world)
    world.add(pod("new", on="a1"))
    world.patch(
        "a1", status={"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}
    )
    world.patch("a2", spec={"unschedulable": True}, metadata={"labels": {"team": "x"}})
    world.add(node("a2", leaf="B"), node("c1"))
    world.delete("a1")
    assert fabric_of(world) is before
    world.add(node("c2", spine="S"))
    assert fabric_of(world) is not before


@pytest.mark.parametrize(
    ("size", "fit"), [({"cpu": "2"}, 2), ({"memory": "3Gi"}, 3), ({"pods": "4"}, 4), ({"rdma/hca": "5"}, 5)]
)
def test_any_resource_can_be_the_limit(size, fit):
    world = still(node("a1", size={"rdma/hca": "99"} | size))
    asked = {"cpu": "1", "memory": "1Gi", "rdma/hca": "1"}
    assert (world.place(fit, 1, resources=asked).fits, world.place(fit + 1, 1, resources=asked).fits) == (True, False)


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


CONSTRAINTS = {
    "no constraint avoids taints, cordons and unready nodes": ({}, "n1 n2 n3"),
    "selector": ({"nodeSelector": {"tier": "1"}}, "n1"),
    "NotIn takes unlabelled nodes": (affinity(expression("tier", "NotIn", "1")), "n2 n3"),
    "Exists": (affinity(expression("tier", "Exists")), "n1 n2"),
    "Gt": (affinity(expression("tier", "Gt", "1")), "n2"),
    "terms are alternatives": (affinity(expression("tier", "Lt", "2"), expression("tier", "DoesNotExist")), "n1 n3"),
    "matchFields": (affinity({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n3"]}]}), "n3"),
    "an empty term matches nothing": (affinity({}), ""),
    "toleration by value": ({"tolerations": [{"key": "team", "value": "x"}]}, "n1 n2 n3 tainted"),
    "toleration of another value": ({"tolerations": [{"key": "team", "value": "y"}]}, "n1 n2 n3"),
    "toleration of everything": ({"tolerations": [{"operator": "Exists"}]}, "cordoned down n1 n2 n3 tainted"),
}


@pytest.mark.parametrize(("spec", "expected"), CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_eligible_nodes(spec, expected):
    world = still(
        node("n1", labels={"tier": "1"}),
        node("n2", labels={"tier": "2"}),
        node("n3"),
        node("tainted", spec={"taints": [{"key": "team", "value": "x", "effect": "NoExecute"}]}),
        node("cordoned", spec={"unschedulable": True}),
        node("down", status={"conditions": [{"type": "Ready", "status": "Unknown"}]}),
        pod("asker", **spec),
    )
    fleet = world.ledger.fleet
    eligible = fleet.eligible(world.pods("asker")[0].shape)
    assert sorted(name for name, row in fleet.rows.items() if eligible[row]) == expected.split()


def test_replicas_that_are_read_in_a_row_each_follow_their_owner():
    queues = {"red": {}, "blue": {}}
    replicas = [pod(f"web-{index}", 0, on="a1", owner="ReplicaSet/web") for index in range(3)]
    world = still(
        node("a1"), replicas, pod("odd", 0, on="a1", owner="ReplicaSet/web", labels={QUEUE: "blue"}), queues=queues
    )
    world.add(thing("apps/v1", "ReplicaSet", "web", {"template": template(0)}, labels={"kai.scheduler/queue": "red"}))
    assert [one.queue for one in world.engine._parts.store.pods.values()] == ["red", "red", "red", "blue"]
