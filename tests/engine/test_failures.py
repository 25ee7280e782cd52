"""Nodes that die, lose a GPU or reject pods under a running gang, and the spares that stand by for that."""

import pytest

from scheduler.model import keys
from scheduler.model.text import timestamp
from tests.builders import budget, gang, node, nodes, pod, template, thing
from tests.engine.test_contention import BORROWERS_EXIT
from tests.job_controller import job
from tests.world import START, World

GPU = "nvidia.com/gpu"
LOW, HIGH = {"priority": -1}, {"priority": 1000}


def ready(world, name, status):
    world.patch(name, status={"conditions": [{"type": "Ready", "status": status}]})


FAILURES = {
    "is not ready": lambda world, name: ready(world, name, "Unknown"),
    "was deleted": lambda world, name: world.delete(name),
    "has lost a GPU": lambda world, name: world.patch(name, status={"allocatable": {GPU: "7"}}),
}


def in_leaf_a(*more, names="a1 a2 a3 b1", size=2, **options):
    """The gang g runs on the first nodes of leaf A."""
    settings = {"queues": options.pop("queues")} if "queues" in options else {}
    world = World(nodes(" ".join(names.split()[:size])), gang("g", size, required="leaf", **options), **settings)
    world.add(nodes(" ".join(names.split()[size:])), *more)
    world.wait(5)
    return world


def replace_member(world, rank=1, size=2, **options):
    world.delete(f"g-{rank}")
    world.add(gang("g", size, required="leaf", **options)[rank])


@pytest.mark.parametrize(("what", "fail"), FAILURES.items(), ids=FAILURES)
def test_a_failed_node_degrades_its_gang_at_once_and_room_is_held_in_its_domain(what, fail):
    world = in_leaf_a()
    fail(world, "a2")
    assert (world.explain("g").state, world.reservations()) == ("degraded", [("a3", "replacement")])
    assert ("g-1", f"gang g is degraded: node a2 {what}") in world.events
    assert world.said("g-0") == f"gang g has 1 of 2 members; node a2 {what}; room is held for the rest"
    world.add(gang("other", 2))
    world.wait(310)  # Kubernetes gives up on the node only now.
    replace_member(world)
    assert (world.where("g"), world.where("other"), world.explain("g").state) == (["a1", "a3"], [], "running")


def test_a_node_that_comes_back_ends_it_and_nobody_was_evicted_for_a_blink():
    world = in_leaf_a(pod("low", on="a3", **LOW))
    ready(world, "a2", "Unknown")
    world.wait(5)
    ready(world, "a2", "True")
    world.wait(60)
    assert (world.explain("g").state, world.reservations(), world.removed) == ("running", [], [])


def test_small_members_are_stranded_only_once_the_node_has_too_few_gpus_for_its_pods():
    world = World(node("a1"), gang("g", 3, 2))
    FAILURES["has lost a GPU"](world, "a1")
    assert world.explain("g").state == "running"
    world.patch("a1", status={"allocatable": {GPU: "5"}})
    assert world.explain("g").state == "degraded"


@pytest.mark.parametrize(("options", "removed"), [({}, ["low"]), (LOW, []), ({"preemptionPolicy": "Never"}, [])])
def test_room_is_made_by_preemption_only_once_the_replacement_exists_and_if_its_priority_allows(options, removed):
    world = in_leaf_a(pod("low", on="a3", **LOW), pod("elsewhere", on="b1", **LOW), **options)
    ready(world, "a2", "Unknown")
    world.wait(300)
    assert world.removed == []
    replace_member(world, **options)
    world.wait(5)
    assert world.removed == removed
    world.add(pod("thief", preemptionPolicy="Never"))
    world.delete("low")
    assert (world.where("g"), world.where("thief")) == (["a1", "a3"], [])


def test_with_no_room_the_first_node_to_free_in_its_domain_is_kept():
    world = in_leaf_a(pod("busy", on="a3"), pod("busy-too", on="b1"), pod("waiting"))
    ready(world, "a2", "Unknown")
    assert "there is no room for the rest yet" in world.said("g-0")
    world.finish("busy")
    assert (world.reservations(), world.where("waiting")) == ([("a3", "replacement")], [])


def test_two_dead_nodes_and_room_for_one():
    world = in_leaf_a(names="a1 a2 a3 a4", size=3)
    ready(world, "a2", "Unknown")
    ready(world, "a3", "Unknown")
    assert ("a4", "replacement") in world.reservations()


def test_a_member_stuck_on_a_dead_node_does_not_count_against_its_replacement():
    red = {"labels": {keys.QUEUE: "red"}}
    world = in_leaf_a(queues={"red": {"limit": 16}}, **red)
    ready(world, "a2", "Unknown")
    world.add(pod("sibling", **red))
    world.terminate("g-1")
    world.add(gang("g", 2, required="leaf", **red)[1])
    assert (world.where("g"), world.where("sibling")) == (["a1", "a3"], [])


def test_a_new_leader_sees_the_dead_node_too():
    world = in_leaf_a()
    ready(world, "a2", "Unknown")
    world.restart()
    assert (world.explain("g").state, world.reservations()) == ("degraded", [("a3", "replacement")])


def restarting():
    world = World(nodes("a1 a2"))
    world.controller.run(job("train", 2, retries=9))
    world.add(gang("waiting", 2))
    world.wait(5)
    world.controller.paused = True
    world.finish(*(member.name for member in world.pods("train")), phase="Failed")
    return world


def test_a_job_that_restarts_all_its_pods_keeps_its_nodes():
    world = restarting()
    world.wait(60)
    assert "held for default/train (restart)" in world.said("waiting-0")
    world.controller.paused = False
    world.wait(1)
    assert (world.where("train"), world.where("waiting"), world.reservations()) == (["a1", "a2"], [], [])


@pytest.mark.parametrize(
    "end",
    [
        lambda world: world.delete("train"),
        lambda world: world.patch("train", spec={"suspend": True}),
        lambda world: world.patch("train", status={"conditions": [{"type": "Failed", "status": "True"}]}),
        lambda world: world.wait(world.settings.timing.replacement + 1),
    ],
    ids=["deleted", "suspended", "failed", "its pods never come"],
)
def test_and_lets_them_go_when_it_will_not_restart(end):
    world = restarting()
    end(world)
    assert world.where("waiting") == ["a1", "a2"]


def test_room_kept_for_a_restart_gives_way_to_higher_priority():
    world = restarting()
    world.add(gang("urgent", 2, **HIGH))
    assert world.where("urgent") == ["a1", "a2"]


def test_a_hold_for_late_members_is_preempted_with_its_owner():
    pods = template(labels={keys.GANG: "db"})
    stateful_set = thing("apps/v1", "StatefulSet", "db", {"replicas": 2, "template": pods})
    first = pod("db-0", owner="StatefulSet/db", labels={keys.GANG: "db", "apps.kubernetes.io/pod-index": "0"}, **LOW)
    world = World(nodes("a1 a2"), stateful_set, first)
    assert world.reservations() == [("a2", "late member")]
    world.add(gang("urgent", 2, **HIGH))
    world.delete(*world.removed)
    assert (world.removed, world.where("urgent")) == (["db-0"], ["a1", "a2"])


def test_a_pod_that_hangs_past_its_grace_is_not_waited_for():
    world = World(nodes("a1 a2"), pod("hangs", on="a1"), pod("other", on="a2"))
    world.terminate("hangs")
    world.add(gang("urgent", 1, **HIGH))
    world.wait(30)
    assert world.removed == []
    world.wait(90)
    world.delete("other")
    world.add(pod("next"))
    assert (world.removed, world.where("urgent")) == (["other"], ["a2"])
    assert "default/hangs is stuck terminating" in world.said("next")


def test_members_that_disagree_about_priority_say_so():
    members = gang("g", 2, **HIGH)
    del members[0]["spec"]["priority"]
    world = World(nodes("a1 a2"), pod("usual", on="a1"), members)
    assert "its priority is that of g-0, 0, though other members have 1000" in world.said("g-1")


def test_a_start_estimate_allows_for_the_grace_period():
    blocker = pod("blocker", on="a1", activeDeadlineSeconds=3600, terminationGracePeriodSeconds=600)
    world = World(nodes("a1 a2"), blocker, gang("g", 2))
    world.wait(700)
    assert f"it should start by {timestamp(START + 4200 + BORROWERS_EXIT)}" in world.said("g-0")


def spares(count):
    return {"notes": {keys.SPARES: str(count)}}


def test_a_gang_with_spares_goes_where_there_is_room_for_them_and_keeps_them_from_its_equals():
    world = World(nodes("a1 a2 b1 b2 b3"), gang("g", 2, required="leaf", **spares(1)), gang("other", 3))
    assert (world.where("g"), world.reservations(), world.where("other")) == (["b1", "b2"], [("b3", "spare")], [])
    assert "held for default/g (spare)" in world.said("other-0")
    world.finish("g-0")
    assert len(world.where("other")) == 3


def test_spares_that_are_lacking_delay_nothing_and_are_taken_when_they_free():
    world = in_leaf_a(pod("busy", on="a3"), pod("busy-too", on="b1"), pod("waiting"), **spares(2))
    world.wait(20)
    assert world.said("g-0") == "gang g is placed; it has 0 of 2 spares, for want of room or quota in its domain"
    world.finish("busy")
    assert (world.reservations(), world.where("waiting")) == ([("a3", "spare")], [])


def test_a_spare_is_lent_taken_back_when_a_node_dies_and_refilled():
    world = in_leaf_a(names="a1 a2 a3", **spares(1))
    world.add(pod("low", **LOW))
    assert world.where("low") == ["a3"]
    ready(world, "a2", "Unknown")
    replace_member(world, **spares(1))
    world.wait(5)
    world.delete(*world.removed)
    assert (world.removed, world.where("g")) == (["low"], ["a1", "a3"])
    ready(world, "a2", "True")
    assert world.reservations() == [("a2", "spare")]


def test_a_spare_is_not_lent_to_what_a_budget_protects_and_is_given_up_to_higher_priority():
    world = in_leaf_a(budget("guard", {"app": "db"}, 0), names="a1 a2 a3", **spares(1))
    world.add(pod("db", labels={"app": "db"}, **LOW))
    assert world.where("db") == []
    world.add(pod("urgent", **HIGH))
    assert (world.where("urgent"), world.removed, world.reservations()) == (["a3"], [], [])


def test_only_idle_spares_count_against_the_queue():
    red = {"labels": {keys.QUEUE: "red"}}
    world = in_leaf_a(names="a1 a2 a3 a4", queues={"red": {"guaranteed": 24, "limit": 24}}, **red, **spares(2))
    assert (world.reservations(), world.facts().snapshot.quotas.used("red")["gpu"]) == ([("a3", "spare")], 24)
    world.add(gang("borrower", 2))
    assert (world.where("borrower"), world.facts().snapshot.quotas.used("red")["gpu"]) == (["a3", "a4"], 16)


def test_a_spare_whose_node_dies_is_replaced():
    world = in_leaf_a(names="a1 a2 a3 a4", **spares(1))
    ready(world, "a3", "False")
    assert world.reservations() == [("a4", "spare")]


@pytest.mark.parametrize("count", ["-1", "two", "33"])
def test_a_bad_number_of_spares_is_reported(count):
    assert keys.SPARES in World(nodes("a1 a2"), gang("g", 2, **spares(count))).said("g-0")
