"""Nodes that fail for a moment cost nobody anything, and what a job has is kept for it while they are away."""

import pytest

from scheduler.model import keys
from tests.builders import gang, node, nodes, pod, template, thing
from tests.engine.test_failures import HIGH, LOW, ready
from tests.engine.test_suspects import reject, suspects
from tests.job_controller import job
from tests.world import World

RED = {"labels": {keys.QUEUE: "red"}}
SPARE = {"notes": {keys.SPARES: "1"}}


def set_ready(world, names, status):
    for name in names:
        ready(world, name, status)


def a_third_blinks():
    world = World([node(f"a{at}") for at in range(12)], gang("high", 4, **HIGH))
    world.add([pod(f"low-{at}", **LOW) for at in range(8)])
    set_ready(world, failed := world.where("high"), "Unknown")
    return world, failed


def test_a_third_of_the_nodes_blinking_evicts_nobody():
    world, failed = a_third_blinks()
    world.wait(25)
    set_ready(world, failed, "True")
    world.wait(300)
    assert (world.removed, world.where("high"), world.reservations()) == ([], failed, [])


@pytest.mark.parametrize("returns", [True, False])
def test_when_many_nodes_fail_even_pods_that_exist_wait_before_they_preempt(returns):
    world, failed = a_third_blinks()
    world.delete(*(one.name for one in world.pods("high")))
    world.add(gang("again", 4, **HIGH))
    assert "many nodes have just failed" in world.said("again-0")
    world.wait(100)
    assert world.removed == []
    set_ready(world, failed if returns else [], "True")
    world.wait(30)
    assert (len(world.removed), len(world.where("again"))) == ((0, 4) if returns else (4, 0))


@pytest.mark.parametrize("failing", [1, 2, 3])
@pytest.mark.parametrize("kind", ["bare", "job", "elastic"])
def test_a_gangs_quota_is_kept_while_its_nodes_are_away(kind, failing):
    world = World(nodes("a1 a2 a3"), queues={"red": {"limit": 24}})
    if kind == "job":
        world.controller.run(job("g", 3, **RED))
    else:
        world.add(gang("g", 3 if kind == "bare" else 1, count=3, **RED))
    world.add(nodes("b1 b2 b3 b4"), pod("sibling", **RED))
    set_ready(world, failed := world.where("g")[:failing], "Unknown")
    world.wait(200)
    set_ready(world, failed, "True")
    assert (world.where("g"), world.where("sibling"), world.reservations()) == (["a1", "a2", "a3"], [], [])


@pytest.mark.parametrize("failed", [["a1"], ["a1", "a2"], ["a3"], ["a1", "a2", "a3"]], ids=" ".join)
def test_its_spare_and_the_spares_quota_are_kept_too(failed):
    world = World(nodes("a1 a2 a3"), gang("g", 2, required="leaf", **SPARE, **RED), queues={"red": {"limit": 24}})
    world.add(node("b1", 4), pod("sibling", 4, **RED), pod("other"))
    set_ready(world, failed, "Unknown")
    world.wait(200)
    set_ready(world, failed, "True")
    assert (world.reservations(), world.where("sibling"), world.where("other")) == ([("a3", "spare")], [], [])


@pytest.mark.parametrize(("size", "spares"), [(1, 1), (2, 2), (2, 0)])
def test_a_job_that_loses_all_its_nodes_restarts_on_its_spares_or_on_the_next_that_free(size, spares):
    world = World(nodes(" ".join(f"a{at}" for at in range(2 * size))))
    world.controller.run(job("g", size, retries=9, labels={keys.GANG: "g"}, notes={keys.SPARES: str(spares)}))
    world.add([pod(f"busy-{at}") for at in range(size - spares)], pod("waiting"))
    set_ready(world, failed := world.where("g"), "Unknown")
    world.finish(*(one.name for one in world.pods("busy")))
    world.wait(300)
    for member in world.pods("g"):
        world.terminate(member.name)
    assert (len(world.where("g")), set(world.where("g")) & set(failed), world.where("waiting")) == (size, set(), [])


def test_no_other_node_is_held_for_a_job_that_will_fail_with_its_member():
    world = World(nodes("a1 a2 a3"))
    world.controller.run(job("g", 2, retries=0))
    ready(world, "a2", "Unknown")
    world.add(pod("other"))
    assert world.where("other") == ["a3"]


@pytest.mark.parametrize("wanted", [0, 1])
def test_room_for_a_restart_shrinks_with_what_the_controller_wants(wanted):
    world = World(nodes("a1 a2"))
    world.controller.run(job("g", 2, retries=9))
    world.controller.paused = True
    world.finish(*(member.name for member in world.pods("g")), phase="Failed")
    assert len(world.reservations()) == 2
    world.patch("g", spec={"parallelism": wanted})
    assert len(world.reservations()) == wanted


def test_none_is_kept_for_a_controller_that_was_scaled_to_nothing_first():
    owner = thing("apps/v1", "StatefulSet", "g", {"replicas": 2, "template": template(labels={keys.GANG: "g"})})
    world = World(nodes("a1 a2"), owner, gang("g", 2, owner="StatefulSet/g"))
    world.finish("g-1", phase="Failed")
    world.patch("g", spec={"replicas": 0})
    world.delete("g-0")
    assert world.reservations() == []


@pytest.mark.parametrize(("names", "goes_to"), [("a1 a2 b1", "b1"), ("a1 a2", "a2")])
def test_a_member_that_its_kubelet_cannot_align_prefers_another_node_and_never_waits_for_one(names, goes_to):
    world = World(nodes(names), gang("g", 2))
    reject(world, "g-1", "TopologyAffinityError")
    world.add(gang("g", 2)[1])
    assert (world.where("g"), suspects(world)) == (["a1", goes_to], {})


@pytest.mark.parametrize(("names", "goes_to"), [("a1 a2 a3", "a3"), ("a1 a2", "a2")])
def test_a_reboot_closes_no_node(names, goes_to):
    owner = thing("apps/v1", "ReplicaSet", "web", {"replicas": 2, "template": template()})
    world = World(nodes(names), owner, [pod(f"web-{at}", owner="ReplicaSet/web") for at in range(2)])
    world.wait(3600)
    world.patch("web-1", status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})
    world.add(pod("web-2", owner="ReplicaSet/web"))
    assert world.where("web") == ["a1", goes_to]


def test_a_new_leader_keeps_the_quota_of_a_gang_whose_nodes_are_all_away():
    world = World(nodes("a1 a2"), gang("g", 1, **RED), pod("sibling", **RED), queues={"red": {"limit": 8}})
    ready(world, failed := world.where("g")[0], "Unknown")
    world.restart()
    ready(world, failed, "True")
    assert (world.where("g"), world.where("sibling")) == ([failed], [])
