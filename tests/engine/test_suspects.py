"""What kubelets do with pods teaches Berth which nodes to avoid, and one tenant's mistake does not."""

import pytest

from scheduler.queries.capacity import capacity
from scheduler.queries.models import CapacityQuery
from tests.builders import gang, nodes, pod
from tests.world import World


def suspects(world):
    return {one.name: one.closed for one in capacity(world.facts(), CapacityQuery()).suspect_nodes}


def reject(world, name, reason="UnexpectedAdmissionError"):
    """As it is admitted. In this world a pod runs as soon as it is bound."""
    world.patch(name, settle=False, status={"phase": "Pending"})
    world.patch(name, status={"phase": "Failed", "reason": reason})


def waiting(world, name, reason):
    status = {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}
    world.patch(name, status=status)


def test_the_replacement_of_a_rejected_member_goes_elsewhere_and_the_node_is_reported():
    world = World(nodes("a1 a2 a3"), gang("g", 2))
    reject(world, "g-1")
    world.add(gang("g", 2)[1], pod("other"))
    assert (world.where("g"), suspects(world)) == (["a1", "a3"], {"a2": True})
    assert "1 node suspect" in world.said("other")
    assert any(
        name == "a2" and "rejected default/g-1 (UnexpectedAdmissionError)" in text for name, text in world.events
    )


def test_the_time_grows_each_time():
    world, lasted = World(nodes("a1 a2"), gang("g", 2)), []
    for _ in range(3):
        reject(world, "g-1")
        began = world.now
        world.add(gang("g", 2)[1])
        while len(world.where("g")) < 2:
            world.wait(100)
        lasted.append(world.now - began)
    assert lasted == [600, 1200, 2400]


def test_one_jobs_word_turns_only_that_job_away_until_it_runs_elsewhere():
    world = World(nodes("a1"), pod("first", owner="Workflow/j"))
    reject(world, "first")
    world.add(pod("other", 1))
    assert (world.where("other"), suspects(world)) == (["a1"], {"a1": False})
    world.add(nodes("a2"), pod("second", 1, owner="Workflow/j"))
    assert (world.where("second"), suspects(world)) == (["a2"], {"a1": True})


def test_two_namespaces_are_believed():
    world = World(nodes("a1"), pod("one", 1), pod("two", 1, namespace="other"))
    reject(world, "one")
    reject(world, "two")
    assert suspects(world) == {"a1": True}


def test_a_job_that_every_kubelet_rejects_condemns_no_node():
    world = World(nodes("a1 a2 a3 a4"), gang("g", 4), max_suspect_share=1)
    for rank in range(4):
        waiting(world, f"g-{rank}", "ContainerCreating")
    for rank in range(4):
        reject(world, f"g-{rank}")
        assert not any(suspects(world).values())
    world.add(gang("sound", 4))
    assert (suspects(world), len(world.where("sound"))) == ({}, 4)


@pytest.mark.parametrize("reason", ["SysctlForbidden", "TopologyAffinityError", "Evicted", "DeadlineExceeded"])
def test_what_follows_from_the_pod_itself_counts_against_no_node(reason):
    world = World(nodes("a1 a2"), gang("g", 2))
    reject(world, "g-1", reason)
    assert suspects(world) == {}


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (["ContainerCreating"], {"a2": True}),
        (["ImagePullBackOff"], {}),
        (["CreateContainerConfigError"], {}),
        (["ContainerCreating", "ContainerCreating"], {}),
    ],
)
def test_a_member_that_is_stuck_while_its_siblings_run(reasons, expected):
    world = World(nodes("a1 a2"), gang("g", 2))
    for name, reason in zip(("g-1", "g-0"), reasons, strict=False):
        waiting(world, name, reason)
    world.wait(world.settings.timing.stuck - 1)
    assert suspects(world) == {}
    world.wait(2)
    assert suspects(world) == expected


@pytest.mark.parametrize(("starts", "expected"), [(True, {}), (False, {"a2": True})])
def test_a_stuck_member_clears_its_node_by_starting_and_renews_the_suspicion_by_going(starts, expected):
    world = World(nodes("a1 a2"), gang("g", 2))
    waiting(world, "g-1", "ContainerCreating")
    world.wait(1000 if starts else 7200)
    world.patch("g-1", status={"phase": "Running"}) if starts else world.delete("g-1")
    assert suspects(world) == expected


@pytest.mark.parametrize(("share", "closed"), [(0, 0), (0.05, 1), (0.25, 1), (0.5, 2)])
def test_one_namespace_closes_at_most_half_of_the_stated_share_of_the_cluster(share, closed):
    world = World(
        nodes("a1 a2 a3 a4 a5 a6 a7 a8"), [gang(f"g{index}", 2) for index in range(4)], max_suspect_share=share
    )
    for index in range(4):
        reject(world, f"g{index}-1")
    assert sum(suspects(world).values()) == closed


def test_past_that_share_a_job_still_avoids_the_node_that_failed_it():
    world = World(nodes("a1 a2 a3 a4 a5"), gang("g", 3))
    reject(world, "g-1")
    reject(world, "g-2")
    world.add(gang("g", 3)[1:])
    assert (sorted(world.where("g")), suspects(world)) == (["a1", "a4", "a5"], {"a2": True, "a3": False})


def test_an_old_rejection_is_not_held_against_a_node_after_a_restart():
    world = World(nodes("a1 a2"), gang("g", 2))
    reject(world, "g-1")
    world.restart()
    assert suspects(world) == {"a2": True}
    world.wait(700)
    world.restart()
    assert suspects(world) == {}


def test_a_lone_pod_that_filter_refuses_its_reserved_node_does_not_keep_it():
    world = World(nodes("a1"), pod("busy", on="a1"), pod("next"))
    world.forbids = lambda *_: True
    world.finish("busy")
    assert world.reservations() == [("a1", "start")]
    world.patch("a1", spec={"unschedulable": True})
    assert not world.engine.filter(*world.pods("next"), ["a1"]).passed
    world.wait(10)
    assert world.reservations() == []
