"""Results come back late, in part or not at all, and are judged against how things are by then."""

import pytest

from scheduler.engine import admission
from scheduler.engine.binding import attempts
from scheduler.model.actions import Bind, Lane, Removal, Remove, Work
from tests.builders import budget, decode, gang, node, nodes, pod
from tests.world import World

HIGH = {"priority": 10}


def of(queue):
    return {"labels": {"berth.dev/queue": queue}}


def in_lane(lane):
    return lambda action: isinstance(action, Work) and action.lane is lane


def removing(how):
    return lambda action: isinstance(action, Remove) and action.how is how


def resume_for_good(world):
    world.delays = lambda action: False
    world.resume()


MOMENTS = {
    "during the search": in_lane(Lane.SEARCH),
    "during the dry round": removing(Removal.DRY_EVICTION),
    "while the eviction queues": removing(Removal.EVICTION),
}
CHANGES = {
    "the preemptor is deleted": lambda world: world.delete("new-0"),
    "Berth stops leading": lambda world: world.engine.set_deciding(False),
    "the victim's queue no longer borrows": lambda world: world.finish("kept"),
    "the node is cordoned": lambda world: world.patch("a1", spec={"unschedulable": True}),
    "another scheduler fills the node": lambda world: world.add(pod("foreign", on="a1", **of("blue"), priority=99)),
    "room comes free elsewhere": lambda world: world.add(node("a3")),
}


def reclaiming(moment):
    """Red runs 12 GPUs with 8 guaranteed. The newcomer can use only the victim's node."""
    world = World(node("a1"), node("a2", 4), queues={"red": {"guaranteed": 8}, "blue": {"guaranteed": 16}})
    world.add(pod("victim", on="a1", **of("red")), pod("kept", 4, on="a2", **of("red")))
    world.delays = moment
    world.add(gang("new", 1, **of("blue")))
    assert world.delayed
    return world


@pytest.mark.parametrize("moment", MOMENTS.values(), ids=MOMENTS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_nobody_goes_once_the_reason_has(moment, change):
    world = reclaiming(moment)
    change(world)
    resume_for_good(world)
    world.wait(30)
    assert world.removed == []


@pytest.mark.parametrize("moment", MOMENTS.values(), ids=MOMENTS)
def test_a_result_that_is_only_late_is_acted_on(moment):
    world = reclaiming(moment)
    world.add(pod("unrelated", 0, on="a2"))
    resume_for_good(world)
    assert world.removed == ["victim"]


def test_a_budget_that_appears_during_the_search_is_honoured():
    world = World(node("a1"), pod("web", on="a1", labels={"app": "web"}))
    world.delays = in_lane(Lane.SEARCH)
    world.add(gang("high", 1, **HIGH))
    world.add(budget("web", {"app": "web"}, 0))
    resume_for_good(world)
    assert world.removed == []


def test_a_refused_eviction_is_retried_and_the_room_stays_the_preemptors():
    world = World(nodes("a1 a2"), gang("low", 2))
    world.remove_error = lambda name, how: "throttled" if (name, how) == ("low-1", Removal.EVICTION) else ""
    world.add(gang("high", 2, **HIGH))
    world.delete("low-0")
    world.add(gang("low", 2)[0])
    world.wait(10)
    assert (world.removed, world.reservations()) == (["low-0"], [("a1", "clearing"), ("a2", "clearing")])
    world.remove_error = lambda name, how: ""
    world.wait(5)
    world.delete("low-1")
    assert (world.removed, world.where("high")) == (["low-0", "low-1"], ["a1", "a2"])


def test_a_pod_that_can_never_be_evicted_costs_its_siblings_one_eviction():
    world = World(nodes("a1 a2"), gang("low", 2))
    world.remove_error = lambda name, how: "denied" if (name, how) == ("low-1", Removal.EVICTION) else ""
    world.add(gang("high", 2, **HIGH))
    world.delete("low-0")
    world.add(gang("low", 2)[0])
    world.wait(7200)
    assert (world.removed, world.where("low")) == (["low-0"], ["a1", "a2"])
    assert "preemption was refused: default/low-1: denied" in world.said("high-0")


def test_a_refusal_in_the_dry_round_spares_that_pod_and_another_goes():
    world = World(nodes("a1 a2"), pod("guarded", on="a1"), pod("other", on="a2", priority=1))
    world.remove_error = lambda name, how: "denied" if name == "guarded" else ""
    world.add(gang("high", 1, **HIGH))
    world.wait(5)
    assert world.removed == ["other"]


def test_room_is_not_held_for_ever_for_evictions_that_are_never_answered():
    world = World(node("a1"), pod("low", on="a1"))
    world.delays = removing(Removal.DRY_EVICTION)
    world.add(gang("high", 1, **HIGH))
    assert world.reservations() == [("a1", "clearing")]
    world.wait(100)
    assert world.reservations() == []


def test_a_relist_loses_no_hold_and_causes_no_further_eviction():
    world = World(nodes("a1 a2 a3"), [pod(f"low-{index}", on=f"a{index}") for index in (1, 2, 3)])
    world.add(gang("first", 1, **HIGH), gang("second", 1, **HIGH))
    world.wait(3)
    held, removed = world.reservations(), list(world.removed)
    world.relist()
    world.wait(10)
    assert (len(removed), world.removed, world.reservations()) == (2, removed, held)
    world.delete(*removed)
    assert len(world.where("first") + world.where("second")) == 2


def test_a_bind_that_queued_for_long_is_still_retried():
    world, errors = World(nodes("a1 a2")), ["etcd is busy"]
    world.delays = lambda action: isinstance(action, Bind) and action.pod.name == "g-1"
    world.bind_error = lambda name: errors.pop() if name == "g-1" and errors else ""
    world.add(gang("g", 2, owner="Job/g"))
    world.wait(22)
    resume_for_good(world)
    world.wait(1)
    assert (world.where("g"), world.removed, errors) == (["a1", "a2"], [], [])


def test_a_gang_of_several_batches_keeps_its_room_between_them(monkeypatch):
    monkeypatch.setattr(attempts, "BINDS_AT_ONCE", 2)
    world, members = World(nodes("a1 a2 a3")), [decode(member) for member in gang("g", 3)]
    for member in members:
        world.engine.apply(member)
    passed = [world.engine.filter(member, ["a1", "a2", "a3"]).passed[0] for member in members]
    for member, name in zip(members, passed, strict=True):
        world.engine.bind(member.uid, "default", member.name, name)
    sent = [action.node for action in world.engine.take_actions() if isinstance(action, Bind)]
    assert (sent, world.reservations(), world.place(1).fits) == (["a1", "a2"], [("a3", "start")], False)
    assert [action.node for action in world.engine.advance() if isinstance(action, Bind)] == ["a3"]


def test_a_pod_that_only_filter_showed_is_freed_by_a_relist():
    world, ghost = World(node("a1")), decode(pod("ghost"))
    world.engine.filter(ghost, ["a1"])
    world.engine.bind(ghost.uid, "default", "ghost", "a1")
    (bind,) = (action for action in world.engine.advance() if isinstance(action, Bind))
    world.engine.write_finished(bind, None)
    assert not world.place(1).fits
    world.relist()
    assert world.place(1).fits


def test_a_lone_pod_that_waited_logs_only_its_bind():
    world = World(node("a1"), pod("busy", on="a1"), pod("lone"))
    world.wait(40)
    world.finish("busy")
    assert [(decision.what, decision.details.get("waited")) for decision in world.decisions] == [
        ("reserved", None),
        ("pod bound", 40),
    ]


def test_a_new_leader_corrects_what_a_running_pod_says():
    world = World(node("a1"), pod("busy", on="a1"), pod("lone"))
    assert "needs" in world.said("lone")
    world.crash_after_binds = 1
    world.finish("busy")
    world.revive()
    assert world.said("lone") == "placed on a1"


@pytest.fixture
def planning_in_threads(monkeypatch):
    monkeypatch.setattr(admission, "LARGEST_ON_LOOP", 0)


def test_a_plan_from_a_thread_is_mended_if_a_node_was_taken_meanwhile(planning_in_threads):
    world = World(nodes("a1 a2 a3"))
    world.delays = in_lane(Lane.PLAN)
    world.add(gang("g", 2))
    world.add(pod("foreign", on="a1"))
    resume_for_good(world)
    assert sorted(world.where("g")) == ["a2", "a3"]


def test_a_slow_plan_keeps_others_waiting_two_seconds_at_most(planning_in_threads):
    world = World(nodes("a1 a2 a3"))
    world.delays = in_lane(Lane.PLAN)
    world.add(gang("slow", 2))
    world.add(pod("lone"))
    world.wait(2.1)
    assert len(world.where("lone")) == 1


def test_a_plan_is_stopped_when_its_gang_goes_or_its_time_is_up(planning_in_threads):
    world = World(nodes("a1 a2"))
    world.delays = in_lane(Lane.PLAN)
    world.add(gang("gone", 1))
    world.delete("gone-0")
    world.add(gang("slow", 1))
    assert [work.cancellation.requested for work in world.delayed] == [True, False]
    world.wait(31)
    resume_for_good(world)
    assert "planning it took over 30 s" in world.said("slow-0")


def test_a_lone_pod_keeps_its_reserved_room_beside_a_later_preemption():
    world = World(
        node("a1"),
        pod("old", 4, on="a1"),
        pod("first", 4, on="a1", priority=99),
        pod("lone", 4, **HIGH, preemptionPolicy="Never"),
    )
    world.forbids = lambda pod, node: True
    world.finish("first")
    world.add(gang("new", 1, 2, **HIGH))
    assert world.reservations() == [("a1", "clearing"), ("a1", "start")]
    world.forbids = lambda pod, node: False
    world.wait(10)
    assert world.where("lone") == ["a1"]
