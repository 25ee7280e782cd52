"""Each GPU pod is bound under its node's lock, which HAMi's device plugin removes."""

import pytest

from scheduler.model.text import timestamp
from tests import hami
from tests.builders import gang, pod
from tests.hami import fraction, part, shared_node
from tests.world import START, World


def test_members_on_one_node_go_in_turn_and_nodes_in_parallel():
    world = World(shared_node("a1", 1), shared_node("a2", 1))
    world.admits = lambda node: False
    world.add(gang("g", 4, 1, requests=part(40_000)))
    assert sorted(world.where("g")) == ["a1", "a2"]
    world.admits = lambda node: True
    world.wait(0)
    assert (len(world.where("g")), world.lock("a1"), world.lock("a2")) == (4, None, None)


def test_a_pod_without_gpus_needs_no_lock():
    world = World(shared_node("a1", notes={hami.LOCK: f"{timestamp(START)},other,pod"}), pod("p", 0))
    assert (world.where("p"), world.cards("p")[1]) == (["a1"], [])


def test_the_live_lock_of_another_scheduler_is_respected_for_five_minutes():
    lock = f"{timestamp(START)},default,theirs"
    world = World(shared_node("a1", notes={hami.LOCK: lock}), pod("theirs", 1, schedulerName="hami"), fraction("p", 10))
    world.wait(290)
    assert (world.lock("a1"), world.where("p")) == (lock, [])
    world.wait(400)
    assert (world.lock("a1"), world.where("p")) == (None, ["a1"])


@pytest.mark.parametrize("lock", [f"{timestamp(START)},default,gone", "nonsense"])
def test_a_lock_that_nobody_can_use_is_removed(lock):
    world = World(shared_node("a1", notes={hami.LOCK: lock}), fraction("p", 10))
    world.wait(10)
    assert world.where("p") == ["a1"]


@pytest.mark.parametrize("deleted", [False, True])
def test_a_new_leader_leaves_no_lock_of_the_old_one(deleted):
    world = World(shared_node("a1"))
    world.crash_after_lock = True
    world.add(gang("g", 2, 1))
    assert world.lock("a1")
    if deleted:
        world.delete("g-0", "g-1")
    world.revive()
    world.wait(15)
    assert (world.lock("a1"), len(world.where("g"))) == (None, 0 if deleted else 2)


def test_a_failed_phase_counts_against_the_node():
    world = World(shared_node("a1"))
    world.admits = lambda node: False
    for at in range(3):
        world.add(gang(f"g{at}", 1, 1))
        world.patch(f"g{at}-0", metadata={"annotations": {hami.PHASE: "failed"}})
        world.set_lock("a1", None)
        world.wait(1)
    assert [one.name for one in world.engine._parts.store.objects.values() if one.kind == "Suspicion"] == ["a1"]
