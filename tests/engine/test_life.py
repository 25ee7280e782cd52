import pytest

from scheduler.model import formats
from scheduler.model.actions import Bind
from tests.builders import gang, node, nodes, pod, segments, template, thing
from tests.world import World

LWS = "leaderworkerset.sigs.k8s.io/"


@pytest.fixture(params=[False, True], ids=["steady", "with a restart"])
def midway(request):
    return lambda world: world.restart() if request.param else None


def lws_pod(group, index, size=2):
    labels = {LWS + "name": "serve", LWS + "group-index": str(group), LWS + "worker-index": str(index)}
    return pod(f"{'worker' if index else 'leader'}-{group}-{index}", labels=labels, notes={LWS + "size": str(size)})


def test_ranks_follow_the_tree_whatever_the_order_of_arrival(midway):
    world, members = World(nodes("b1 a1 b2 a2")), gang("g", 4)
    world.add(members[2], members[0])
    midway(world)
    world.add(members[3], members[1])
    assert world.where("g") == ["a1", "a2", "b1", "b2"]


def test_staged_groups_start_complete(midway):
    world = World(nodes("a1 a2 b1 b2"), [lws_pod(group, 0) for group in range(4)])
    running = [int(leader.name.split("-")[1]) for leader in world.pods("leader") if leader.node]
    assert len(running) == 2
    midway(world)
    world.add(pod("intruder"), [lws_pod(group, 1) for group in running])
    assert [name[0] for name in world.where("worker")] == [name[0] for name in world.where("leader")]
    assert (world.where("intruder"), world.reservations()) == ([], [])


def test_room_for_workers_that_never_come_expires_and_is_not_taken_again_at_once():
    world = World(nodes("a1 a2 a3"), lws_pod(0, 0, size=3))
    assert world.reservations() == [("a2", "late member"), ("a3", "late member")]
    world.wait(601)
    world.add(lws_pod(1, 0))
    assert (world.reservations(), world.said("leader-0-0")) == ([], "gang serve-0 has 1 of 3 members")
    assert "went unused" in world.said("leader-1-0")


def test_one_namespace_cannot_hold_room_for_any_number_of_absent_pods():
    world = World(nodes("a1 a2 a3 a4"), lws_pod(0, 0, size=4), max_absent_members=2)
    assert "a namespace may have 2" in world.said("leader-0-0")
    assert world.reservations() == []


def test_a_member_with_affinity_to_the_leader_is_bound_after_it():
    rule = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"role": "leader"}}}
    follow = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    world = World(nodes("a1 a2", labels={"zone": "north"}))
    world.forbids = lambda pod, node: pod == "g-1" and not world.where("g-0")
    world.add(gang("g", 2, labels={"role": "leader"})[0], gang("g", 2, affinity=follow)[1])
    assert world.where("g") == ["a1", "a2"]


def test_a_passing_bind_error_is_retried_into_the_same_slot(midway):
    world, errors = World(nodes("a1 a2 a3")), ["etcd is busy"]
    world.bind_error = lambda pod: errors.pop() if pod == "g-2" and errors else ""
    world.add(gang("g", 3), gang("one", 1))
    world.wait(1)
    midway(world)
    assert (world.where("g"), world.where("one"), errors) == (["a1", "a2", "a3"], [], [])


def test_a_lasting_bind_error_ends_in_rollback_and_back_off(midway):
    world = World(nodes("a1 a2 a3"))
    world.bind_error = lambda pod: "denied by policy" * (pod == "g-2")
    world.add(gang("g", 3, owner="Job/g"), gang("one", 1))
    world.wait(20)
    assert (world.removed, world.where("one")) == (["g-0", "g-1"], ["a3"])
    assert any(name == "g-2" and "denied by policy" in message for name, message in world.events)
    world.delete("g-0", "g-1", "one-0")
    world.bind_error = lambda pod: ""
    world.add(gang("g", 3, count=2, owner="Job/g"))
    assert world.where("g") == []
    midway(world)
    world.wait(31)
    assert len(world.where("g")) == 3


def test_rollback_deletes_no_pod_that_nothing_would_recreate():
    world = World(nodes("a1 a2"))
    world.bind_error = lambda pod: "denied" * (pod == "g-1")
    world.add(gang("g", 2))
    world.wait(20)
    assert world.removed == []
    assert any(name == "g-0" and "left running" in message for name, message in world.events)


def test_a_crash_midway_is_finished_before_anything_else_starts():
    world = World(nodes("a1 a2"))
    world.crash_after_binds = 1
    world.add(gang("g", 2))
    world.add(gang("one", 1, priority=5, preemptionPolicy="Never"), pod("lone"))
    assert world.where("g") == ["a1"]
    world.revive()
    assert (world.where("g"), world.where("one"), world.where("lone")) == (["a1", "a2"], [], [])


def test_a_crash_midway_is_rolled_back_when_the_room_has_gone():
    world = World(nodes("a1 a2"))
    world.crash_after_binds = 1
    world.add(gang("g", 2, owner="Job/g"))
    world.add(pod("foreign", on="a2"))
    world.revive()
    world.wait(59)
    assert world.removed == []
    world.wait(2)
    assert world.removed == ["g-0"]


def test_a_lost_member_gets_its_slot_back(midway):
    world = World(nodes("a1 a2"), gang("g", 2))
    world.delete("g-1")
    midway(world)
    world.add(pod("unrelated"))
    world.wait(100)
    world.add(gang("g", 2)[1])
    assert (world.where("g"), world.where("unrelated"), world.reservations()) == (["a1", "a2"], [], [])


def test_past_the_deadline_the_slot_is_released_and_the_gang_is_degraded(midway):
    world = World(nodes("a1 a2"), gang("g", 2))
    world.delete("g-1")
    midway(world)
    world.wait(301)
    assert world.said("g-0") == "gang g has 1 of 2 members"
    midway(world)
    world.add(pod("unrelated"))
    assert (world.where("unrelated"), world.explain("g").state, world.removed) == (["a2"], "degraded", [])


@pytest.mark.parametrize("busy", [False, True])
def test_a_replacement_stays_in_the_required_domain(midway, busy):
    world = World(nodes("a1 a2 a3 b1"), gang("g", 2, required="leaf"))
    world.add([pod("busy", on="a3")] * busy)
    world.patch("a2", spec={"taints": [{"key": "xid", "effect": "NoSchedule"}]})
    world.delete("g-1")
    midway(world)
    world.wait(2)
    world.add(gang("g", 2, required="leaf")[1])
    assert world.where("g") == (["a1"] if busy else ["a1", "a3"])
    assert not busy or "its leaf has 0 free (1 node tainted xid)" in world.said("g-1")


@pytest.mark.parametrize("ranked", [True, False])
def test_a_replacement_stays_in_its_segment(midway, ranked):
    options = {"notes": segments(2, "leaf"), "ranked": ranked}
    world = World(nodes("a1 a2 a3 b1 b2 b3"), gang("g", 4, **options))
    assert world.where("g") == ["a1", "a2", "b1", "b2"]
    world.patch("b1", spec={"unschedulable": True})
    world.delete("g-2")
    midway(world)
    world.wait(2)
    world.add(gang("g", 4, **options)[2])
    assert world.where("g-2") == ["b3"]


def test_finishing_does_not_look_like_failing(midway):
    world = World(nodes("a1 a2 a3"), gang("g", 3, owner="Job/g"))
    world.finish("g-0", "g-1")
    world.delete("g-0")
    midway(world)
    world.add(gang("next", 2))
    world.wait(1000)
    assert (world.where("next"), world.where("g"), world.reservations(), world.removed) == (
        ["a1", "a2"],
        ["a3"],
        [],
        [],
    )


def test_a_job_with_more_completions_than_parallelism_runs_to_its_end(midway):
    world = World(nodes("a1 a2"), gang("g", 2, owner="Job/g"))
    world.finish("g-0", "g-1")
    midway(world)
    world.add(gang("g", 2, count=3, owner="Job/g")[2])
    assert len(world.where("g-2")) == 1


@pytest.mark.parametrize("old_ones", ["running", "terminating", "succeeded", "deleted"])
def test_a_name_used_again_inherits_nothing(midway, old_ones):
    world = World(nodes("a1 a2 b1 b2 b3"), gang("g", 2, required="leaf", owner="Job/g/old"))
    endings = {"terminating": world.terminate, "succeeded": world.finish, "deleted": world.delete}
    endings.get(old_ones, lambda *names: None)("g-0", "g-1")
    members = [
        member | {"metadata": member["metadata"] | {"name": f"new-{rank}"}}
        for rank, member in enumerate(gang("g", 3, owner="Job/g/new"))
    ]
    world.add(members[:2])
    midway(world)
    assert world.where("new") == []
    world.add(members[2])
    assert world.where("new") == ["b1", "b2", "b3"]


def test_two_jobs_can_make_one_gang():
    launcher = pod(
        "launcher", 0, owner="Job/launcher", labels={"berth.dev/gang": "g"}, notes={"berth.dev/gang-size": "3"}
    )
    job = thing("batch/v1", "Job", "workers", {"parallelism": 2, "template": template()})
    world = World(nodes("a1 a2"), job, gang("g", 3, count=2, owner="Job/workers"))
    assert world.where("g") == []
    world.add(launcher)
    assert len(world.where("g") + world.where("launcher")) == 3


def test_an_elastic_gang_starts_at_its_minimum_and_grows_nearby(midway):
    world = World(nodes("a1 a2 a3 b1"), pod("x", on="a3"), pod("y", on="b1"), gang("g", 2, count=3))
    assert world.where("g") == ["a1", "a2"]
    midway(world)
    world.finish("y", "x")
    assert world.where("g") == ["a1", "a2", "a3"]


def test_a_relabelled_node_splits_the_gang_without_evicting_it():
    world = World(nodes("a1 a2"), gang("g", 2, required="leaf"))
    world.wait(5)
    world.add(node("a2", leaf="B"))
    world.wait(15)
    assert "split across 2 leaf domains" in world.said("g-0")
    assert (world.place(1, 1).fits, world.removed) == (False, [])


def test_the_record_on_each_pod_does_not_grow_with_the_gang():
    world = World([node(f"a{index}") for index in range(8)], gang("g", 64, 1))
    records = [formats.encode(write.record) for write in world.writes if isinstance(write, Bind)]
    assert len(records) == 64
    assert max(map(len, records)) < 100
