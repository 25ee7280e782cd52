from itertools import combinations

import pytest

from scheduler.engine.extender import verbs
from scheduler.model.actions import Bind
from tests.builders import decode, gang, node, nodes, pod, segments
from tests.world import World


@pytest.mark.parametrize("turns_of_x", list(combinations(range(6), 3)))
def test_interleaved_gangs_do_not_deadlock(turns_of_x):
    world, x, y = World(nodes("a1 a2 a3 a4")), gang("x", 3), gang("y", 3)
    for turn in range(6):
        world.add((x if turn in turns_of_x else y).pop())
    first, second = ("y", "x") if 5 in turns_of_x else ("x", "y")
    assert (len(world.where(first)), world.where(second), world.reservations()) == (3, [], [])
    world.finish(*(f"{first}-{rank}" for rank in range(3)))
    assert len(world.where(second)) == 3


def test_a_gang_too_large_for_the_cluster_holds_nothing_however_long_it_waits():
    world = World(nodes("a1 a2 a3"), gang("big", 4))
    world.wait(7200)
    world.add(pod("small", 1))
    assert (world.where("small"), world.reservations()) == (["a1"], [])
    assert "exceeds even the empty cluster: needs 4 nodes; the cluster has 3" in world.said("big-0")


def test_a_late_member_wakes_the_first():
    first, second = gang("g", 2)
    world = World(nodes("a1 a2"), first)
    world.wait(20)
    assert world.said("g-0") == "gang g: 1 of 2 members present"
    world.add(second)
    assert world.where("g") == ["a1", "a2"]
    assert world.said("g-0") == "gang g is placed"


def test_the_first_pod_is_not_placed_blind():
    assert World(nodes("b1 a1 c1 a2"), gang("g", 2)).where("g") == ["a1", "a2"]


def test_small_pods_do_not_spoil_racks():
    world = World(nodes("a1 a2 b1 b2"), [pod(f"small-{index}", 1) for index in range(8)])
    world.add(gang("g", 2, required="leaf"))
    assert len(set(world.where("small"))) == 1
    assert len(world.where("g")) == 2


def test_terminating_is_not_gone():
    world = World(nodes("n1 n2"), pod("old", on="n1", terminationGracePeriodSeconds=300))
    world.terminate("old")
    world.add(gang("first", 1), gang("second", 1))
    assert (world.where("first"), world.where("second")) == (["n2"], [])
    assert "default/old finishes terminating" in world.said("second-0")


def test_a_gang_lands_elsewhere_when_kube_scheduler_refuses_the_best_nodes():
    world = World(nodes("a1 a2 b1 b2 b3"))
    world.forbids = lambda pod, node: node.startswith("a")
    world.add(gang("g", 2))
    world.wait(5)
    assert [name[0] for name in world.where("g")] == ["b", "b"]


def test_with_every_node_refused_nothing_is_bound_and_the_reason_is_relayed():
    world = World(nodes("a1 a2"))
    world.forbids = lambda pod, node: pod == "g-1"
    world.add(gang("g", 2))
    world.wait(31)
    assert (world.where("g"), world.reservations()) == ([], [])
    assert "9 node(s) did not match" in world.said("g-0")
    world.forbids = lambda pod, node: False
    world.wait(300)
    assert len(world.where("g")) == 2


def test_a_refusal_that_is_about_the_pod_is_not_held_against_its_node():
    world = World(nodes("a1 a2"))
    world.refusal = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
    world.forbids = lambda pod, node: pod == "g-1"
    world.add(gang("g", 2))
    world.wait(31)
    assert (world.where("g"), world.reservations()) == ([], [])
    assert "unbound immediate" in world.said("g-0")
    world.forbids = lambda pod, node: False
    world.wait(5)
    assert world.where("g") == ["a1", "a2"]


def test_members_that_repel_each_other_go_one_to_a_node():
    rule = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"berth.dev/gang": "g"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    assert World(nodes("a1 a2 a3"), gang("g", 3, 1, affinity=apart)).where("g") == ["a1", "a2", "a3"]


def test_a_still_cluster_causes_no_writes_however_many_wait():
    world = World(
        nodes("a1 a2"), pod("busy", on="a1"), [gang(f"g{index}", 2) for index in range(20)], gang("short", 2, count=1)
    )
    world.wait(700)
    world.writes.clear()
    world.wait(3600)
    world.restart()
    world.wait(60)
    assert world.writes == []


def test_a_gang_that_goes_on_waiting_fails_every_node_with_fixed_text():
    world = World(nodes("a1 a2"), gang("g", 2, count=1))
    assert world.engine.filter(world.pods("g")[0], ["a1"]) == verbs.Filtered(everywhere=verbs.WAITING)


def test_repeated_calls_make_one_hold_and_one_binding():
    world = World(nodes("a1 a2"))
    engine = world.engine
    members = [decode(member) for member in gang("g", 2)]
    passed = [engine.filter(member, ["a1", "a2"]).passed for member in members * 3]
    assert passed[1:] == [["a2"], ["a1"], ["a2"], ["a1"], ["a2"]]
    assert len(world.reservations()) == 2
    calls = [(member.uid, "default", member.name, name) for member, name in zip(members, ("a1", "a2"), strict=True)]
    assert [engine.bind(*call) for call in calls * 2] == [verbs.WAITS] * 4
    binds = [action for action in engine.advance() if isinstance(action, Bind)]
    assert len(binds) == 2
    for bind in binds:
        engine.write_finished(bind, None)
    assert engine.bind(*calls[0]) == verbs.ALREADY_BOUND
    assert "already bound to a1" in engine.bind(*calls[0][:3], "a2").error


def test_bind_acts_only_on_what_filter_approved():
    engine, lone = World(nodes("a1 a2")).engine, decode(pod("lone"))
    assert "never came through filter" in engine.bind(lone.uid, "default", "lone", "a1").error
    engine.filter(lone, ["a1"])
    assert "did not approve" in engine.bind(lone.uid, "default", "lone", "a2").error
    assert "never came through" in engine.bind(lone.uid, "other", "lone", "a1").error
    assert engine.bind(lone.uid, "default", "lone", "a1").waits


def test_bind_checks_the_ledger_again():
    engine = World(node("a1")).engine
    first, second = decode(pod("first")), decode(pod("second"))
    assert engine.filter(first, ["a1"]).passed == engine.filter(second, ["a1"]).passed == ["a1"]
    assert engine.bind(first.uid, "default", "first", "a1").waits
    assert "can no longer take" in engine.bind(second.uid, "default", "second", "a1").error


def test_a_pod_deleted_between_filter_and_bind_leaves_no_ghost():
    world, member = World(node("a1")), decode(gang("gone", 1)[0])
    world.engine.filter(member, ["a1"])
    world.engine.remove(member.key)
    assert world.engine.filter(member, ["a1"]).passed == ()
    assert "gone" in world.engine.bind(member.uid, "default", member.name, "a1").error
    world.add(gang("next", 1))
    assert world.where("next") == ["a1"]


def test_a_pod_without_gpus_is_refused_only_held_room():
    engine = World(nodes("a1 a2"), node("cordoned", spec={"unschedulable": True})).engine
    engine.filter(decode(gang("g", 1)[0]), ["a1"])
    names = ["a1", "a2", "cordoned", "unknown"]
    assert engine.filter(decode(pod("light", 0)), names).passed == names
    heavy = engine.filter(decode(pod("heavy", 0, requests={"cpu": "150"})), names)
    assert (heavy.passed, heavy.failed) == (names[1:], {"a1": verbs.HELD})


def test_waiting_gangs_go_by_priority_then_age_and_none_blocks_another():
    world = World(nodes("a1 a2"), gang("busy", 2), preemption="off")
    for name, size, priority in (("huge", 3, 9), ("old", 2, 0), ("young", 2, 0), ("urgent", 2, 5)):
        world.add(gang(name, size, priority=priority))
        world.wait(2)
    for ending, following in (("busy", "urgent"), ("urgent", "old"), ("old", "young")):
        world.finish(f"{ending}-0", f"{ending}-1")
        assert len(world.where(following)) == 2


def test_the_gate_is_lifted_only_with_a_plan():
    world = World(nodes("a1 a2"), pod("busy", on="a1"), gang("g", 2, schedulingGates=[{"name": "berth.dev/gang"}]))
    assert all(member.gates for member in world.pods("g"))
    world.finish("busy")
    assert world.where("g") == ["a1", "a2"]


def test_a_gang_never_spans_namespaces():
    assert World(nodes("a1 a2"), gang("g", 2, count=1), gang("g", 2, count=1, namespace="other")).where("g") == []


BAD = {
    "a word": ({"berth.dev/gang-size": "two"}, "gang-size is 'two'; it must be a whole number from 1 to 16,384"),
    "zero": ({"berth.dev/gang-size": "0"}, "whole number from 1"),
    "huge": ({"berth.dev/gang-size": "9" * 30}, "whole number from 1"),
    "disagreement": ({"berth.dev/gang-size": "3"}, "members disagree about the gang's size: 2 and 3"),
    "unknown level": ({"berth.dev/required-topology": "rack"}, "unknown level 'rack'; this cluster has node, leaf"),
    "absent level": ({"berth.dev/required-topology": "spine"}, "no node carries a label for level 'spine'"),
    "misspelt key": ({"berth.dev/required-topolgy": "leaf"}, "unknown key berth.dev/required-topolgy"),
    "half a segment": ({"berth.dev/segment-size": "2"}, "segments need both a size and a level"),
    "segments that do not divide": (segments(3, "leaf"), "segment size 3 does not divide the 2 workers"),
}


@pytest.mark.parametrize(("notes", "message"), BAD.values(), ids=BAD)
def test_a_bad_declaration_is_reported_and_the_gang_waits(notes, message):
    world = World(nodes("a1 a2 a3"), gang("g", 2)[0], gang("g", 2, notes=notes)[1])
    assert message in world.said("g-0")
    assert (world.where("g"), world.reservations()) == ([], [])


def test_a_size_without_the_gang_label_does_not_start_alone():
    world = World(node("a1"), pod("p", notes={"berth.dev/gang-size": "2"}))
    assert (world.said("p"), world.where("p")) == (
        "berth.dev/gang-size is set, but the label berth.dev/gang is not",
        [],
    )


def test_a_plan_outlasts_a_long_queue_in_kube_scheduler_but_not_for_ever():
    world = World(nodes("a1 a2"), gang("stuck", 2, count=1))
    world.add(gang("g", 2, schedulerName="slow"))
    world.engine.filter(world.pods("g")[0], [])
    for second in range(10, 260, 10):
        world.wait(10)
        world.engine.filter(world.pods("stuck")[0], ["a1"])
        assert ("released" in [decision.what for decision in world.decisions]) == (second >= 240)
