"""A service gets from one revision to the next, however full the cluster or its quota is."""

import pytest

from tests.builders import gang, nodes, pod
from tests.workloads.serving import Deployment, Role
from tests.world import World

QUEUES = {"serving": {"guaranteed": {"gpu": 16}}, "research": {}}
SERVING, RESEARCH = ({"berth.dev/queue": name} for name in QUEUES)


def borrower(name):
    return pod(name, labels=RESEARCH)


def at_its_guarantee(**queue):
    web = Deployment("web", 2, labels=SERVING)
    queues = QUEUES | {"serving": QUEUES["serving"] | queue}
    return web, World(nodes("a1 a2 a3 a4"), web.running(), borrower("lent-0"), borrower("lent-1"), queues=queues)


def test_a_surge_at_a_full_guarantee_takes_one_loan_back_for_the_whole_rollout():
    web, world = at_its_guarantee()
    world.add(borrower("waiter"), web.replica_set(2, 1), web.pod(2, 0))
    world.delete(*world.removed)
    assert len(world.where("web-2")) == 1
    world.add(web.replica_set(1, 1))
    world.delete("web-1-0")
    world.add(web.replica_set(2, 2), web.pod(2, 1))
    world.add(web.replica_set(1, 0))
    world.delete("web-1-1")
    assert (len(world.where("web-2")), len(world.removed)) == (2, 1)
    world.wait(11)
    assert len(world.where("waiter")) == 1


def test_only_one_replica_at_a_time_borrows_so():
    web, world = at_its_guarantee()
    world.add(web.replica_set(2, 2), web.pod(2, 0), web.pod(2, 1))
    world.delete(*world.removed)
    world.wait(60)
    assert (len(world.where("web-2")), len(world.removed)) == (1, 1)


def test_scaling_out_is_no_surge():
    web, world = at_its_guarantee()
    web.wanted = 3
    world.add(web.replica_set(1, 3), web.pod(1, 2))
    assert world.removed == []


def test_a_surge_stays_within_the_limit():
    web, world = at_its_guarantee(limit={"gpu": 16})
    world.add(web.replica_set(2, 1), web.pod(2, 0))
    assert "uses 16 GPUs of its limit of 16 GPUs" in world.said("web-2-0")
    assert world.removed == []


def test_a_leader_worker_sets_extra_replica_is_a_surge():
    role = Role("serve", 2, labels=SERVING)
    world = World(
        nodes("a1 a2 a3 a4"), role.object(), role.pods(), borrower("lent-0"), borrower("lent-1"), queues=QUEUES
    )
    world.add(role.replica(1, "two"))
    world.delete(*world.removed)
    assert len(world.where("serve-1")) == 2


@pytest.mark.parametrize("labels", [{}, {"berth.dev/gang": "web"}])
@pytest.mark.parametrize("successor_first", [False, True])
def test_an_old_replicas_seat_goes_to_its_successor(labels, successor_first):
    web = Deployment("web", 2, labels=labels)
    world = World(nodes("a1 a2"), web.running())
    world.add(pod("waiter"))
    world.wait(5)
    for index in range(2):
        successor = web.replica_set(2, index + 1), web.pod(2, index)
        world.add(*successor if successor_first else (), web.replica_set(1, 1 - index))
        world.terminate(f"web-1-{index}")
        world.wait(20)
        world.delete(f"web-1-{index}")
        world.add(*() if successor_first else successor)
    assert (len(world.where("web-2")), world.where("waiter"), world.reservations()) == (2, [], [])


def test_recreating_keeps_every_seat():
    web = Deployment("web", 2)
    world = World(nodes("a1 a2"), web.running())
    world.add(pod("waiter"), web.replica_set(1, 0))
    world.terminate("web-1-0", "web-1-1")
    world.delete("web-1-0")
    world.wait(25)
    world.delete("web-1-1")
    world.add(web.running(2))
    assert (len(world.where("web-2")), world.where("waiter")) == (2, [])


def test_scaling_in_keeps_nothing():
    web = Deployment("web", 2)
    world = World(nodes("a1 a2"), web.running())
    web.wanted = 1
    world.add(pod("waiter"), web.replica_set(1, 1))
    world.delete("web-1-0")
    assert len(world.where("waiter")) == 1


@pytest.mark.parametrize(("others", "leaf"), [("a4 b1", "a"), ("b1 c1 c2 c3", "c")])
def test_a_revisions_first_pod_picks_a_domain_that_the_rest_can_join(others, leaf):
    web = Deployment("web", 3, labels={"berth.dev/gang": "web"}, notes={"berth.dev/required-topology": "leaf"})
    world = World(nodes("a1 a2 a3"), web.running())
    world.add(nodes(others))
    for index in range(3):
        world.add(web.replica_set(2, index + 1), web.pod(2, index))
        assert [name[0] for name in world.where("web-2")] == [leaf] * (index + 1)
        world.add(web.replica_set(1, 2 - index))
        world.delete(f"web-1-{index}")


def test_a_leader_worker_sets_replica_keeps_its_nodes_for_its_next_revision():
    role = Role("serve", 2, 2, labels={})
    world = World(nodes("a1 a2 a3 a4"), role.object(), role.pods())
    world.add(gang("waiter", 1))
    (leader, worker), (old_leader, old_worker) = role.replica(1, "two"), role.names(1)
    world.delete(old_leader)
    world.add(leader)
    world.delete(old_worker)
    world.add(worker)
    assert (len(world.where("serve")), world.where("waiter")) == (4, [])
