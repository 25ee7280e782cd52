"""Passing errors, answers that never come, a change of leader, and faults in Berth itself."""

import pytest

from scheduler.engine.eviction import suspensions
from scheduler.engine.loop.work_queue import Chore
from scheduler.engine.making_room import bookings
from scheduler.engine.recovery import spares, suspect_nodes
from scheduler.model.actions import Bind, Lane, Refusal, Removal, Remove, SetSuspended, Step, Work
from scheduler.model.cancellation import checkpoint
from scheduler.model.retry import LONGEST_WRITE
from tests.builders import decode, gang, merged, nodes, pod
from tests.engine.test_suspension import running
from tests.job_controller import job
from tests.world import World

THROTTLED = Refusal("slow down", retry_after=3, passing=True)
DIRECT = {"schedulerName": "berth-direct"}


def answer(world, refusal):
    """To the first delayed write, which has no effect."""
    world.engine.write_finished(world.delayed.pop(0), refusal)
    world.settle()


def is_dry(action):
    return (isinstance(action, Remove) and action.how is Removal.DRY_EVICTION) or (
        isinstance(action, SetSuspended) and action.step is Step.DRY_SUSPEND
    )


@pytest.mark.parametrize("kind", [Remove, SetSuspended])
@pytest.mark.parametrize(("refusal", "goes"), [(THROTTLED, True), (Refusal("a budget"), False)])
def test_a_passing_error_on_a_dry_write_is_retried_when_the_server_says(kind, refusal, goes):
    world = running(job("low", 1), names="a1")
    world.delays = lambda action: isinstance(action, kind) and is_dry(action)
    world.add(gang("high", 1, priority=10))
    world.delays = lambda action: False
    answer(world, refusal)

    def suspended():
        return any(isinstance(write, SetSuspended) and write.step is Step.SUSPEND for write in world.writes)

    world.wait(2.9)
    assert not suspended()
    world.wait(0.2)
    assert suspended() is goes


def test_a_minute_of_passing_errors_spares_nobody():
    world = World(nodes("a1"), pod("low", on="a1"))
    world.delays = is_dry
    world.add(gang("high", 1, priority=10))
    for _ in range(25):
        if world.delayed:
            answer(world, THROTTLED)
        world.wait(3)
    world.delays = lambda action: False
    world.resume()
    world.wait(10)
    assert world.removed == ["low"]
    assert "preemption refused" not in [decision.what for decision in world.decisions]


def test_the_room_of_a_bind_that_may_yet_land_is_given_to_nobody():
    world = World(nodes("a1"), timing={"bind_retry": 1})
    world.delays = lambda action: isinstance(action, Bind) and action.pod.name == "first-0"
    world.add(gang("first", 1, **DIRECT))
    world.add(gang("second", 1, **DIRECT))
    for _ in range(8):
        if world.delayed:
            answer(world, Refusal("timed out", passing=True, in_doubt=True))
        world.wait(0.5)
    assert world.where("second") == []
    world.wait(LONGEST_WRITE)
    assert world.where("second") == ["a1"]


def test_a_bind_from_an_earlier_term_is_judged_again():
    world = World(nodes("a1"))
    world.delays = lambda action: isinstance(action, Bind)
    world.add(gang("old", 1, **DIRECT))
    world.engine.set_deciding(False)
    world.add(pod("by-the-other-leader", on="a1"))
    world.engine.set_deciding(True)
    world.delays = lambda action: False
    world.resume()
    world.wait(5)
    assert world.where("old") == []


def test_a_gang_is_not_rolled_back_for_a_moment_on_standby():
    world = World(nodes("a1 a2"))
    world.delays = lambda action: isinstance(action, Bind)
    world.add(gang("g", 2, **DIRECT))
    world.resume(0)
    world.engine.set_deciding(False)
    world.engine.write_finished(world.delayed.pop(), Refusal("cut off", passing=True))
    world.engine.set_deciding(True)
    world.delays = lambda action: False
    world.wait(5)
    assert world.where("g") == ["a1", "a2"]
    assert "rolled back" not in [decision.what for decision in world.decisions]


UNDONE = {
    "a bind": lambda world: world.patch("p", spec={"nodeName": "a1"}),
    "a deletion": lambda world: world.delete("p"),
    "an eviction": lambda world: world.terminate("p"),
    "an end": lambda world: world.finish("p"),
}


@pytest.mark.parametrize("change", UNDONE.values(), ids=UNDONE)
def test_a_list_that_undoes_what_cannot_be_undone_shows_a_restore(change):
    world = World(nodes("a1"), backup := pod("p", schedulerName="another"))
    assert not world.engine.goes_back(decode(backup))
    change(world)
    assert world.engine.goes_back(decode(backup))
    world.engine.forget_cluster()
    assert not world.engine.goes_back(decode(backup))


def test_results_that_come_after_the_cluster_is_forgotten_are_dropped():
    world = World(nodes("a1"), pod("low", on="a1"))
    world.delays = is_dry
    world.add(gang("high", 1, priority=10))
    world.engine.forget_cluster()
    assert not world.engine.clear_to_send(world.delayed[0])
    answer(world, None)
    assert world.removed == []


def test_a_job_that_would_end_if_suspended_is_evicted_and_told_so():
    queue = merged(job("queue", 1), {"status": {"succeeded": 1}})
    del queue["spec"]["completions"], queue["spec"]["completionMode"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "queue", "controller": True}
    member = merged(pod("worker", on="a1"), {"metadata": {"ownerReferences": [owner | {"uid": decode(queue).uid}]}})
    world = World(nodes("a1"))
    world.add(queue, member)
    world.add(gang("high", 1, priority=10))
    assert world.removed == ["worker"]
    assert any("cannot resume" in message for _, message in world.events)


def planted(*_):
    raise RuntimeError("a planted fault")


STEPS = {
    "spares": (spares.Spares, "refill"),
    "a changed node": (spares.Spares, "node_changed"),
    "suspect nodes": (suspect_nodes.Suspects, "settle"),
    "bookings": (bookings.Bookings, "evict_intruders"),
    "a suspended job": (suspensions.Suspensions, "_review"),
}


@pytest.mark.parametrize(("part", "name"), STEPS.values(), ids=STEPS)
def test_a_fault_that_repeats_in_one_step_is_logged_and_stops_no_other(monkeypatch, part, name):
    world = running(job("low", 1), names="a1")
    world.expects_faults = True
    monkeypatch.setattr(part, name, planted)
    if part is suspect_nodes.Suspects:
        monkeypatch.setattr(part, "outdated", True)
    world.add(gang("high", 1, priority=10))
    world.add(nodes("a2 a3 a4"), gang("good", 1))
    world.wait(3600)
    assert len(world.where("good")) == 1
    assert 0 < len(world.faults) < 30


def test_faults_in_work_and_timers_that_belong_to_no_gang_are_all_logged():
    world, owner = World(nodes("a1")), Chore("upkeep")
    world.expects_faults = True
    world.engine._parts.workers.start(Lane.SEARCH, owner, lambda: None, planted)
    world.settle()
    for _ in range(2):
        world.engine._parts.work_queue.call_at(world.now, owner, planted)
    world.settle()
    assert [fault.gang for fault in world.faults] == ["upkeep"] * 3


def test_a_deadline_does_not_run_while_work_waits_for_a_thread():
    world, results = World(nodes("a1")), []
    world.delays = lambda action: isinstance(action, Work)

    def compute(seconds):
        world.now += seconds
        checkpoint()
        return "done"

    for seconds in (1, 100):
        world.engine._parts.workers.start(Lane.PLAN, Chore("x"), lambda s=seconds: compute(s), results.append)
    world.wait(100)
    world.resume()
    assert [type(result).__name__ for result in results] == ["str", "Cancelled"]


def test_a_resumed_job_is_not_counted_as_leaving_while_the_watch_of_jobs_lags():
    world = World(nodes("a1 a2"))
    world.controller.run(job("resumed", 1, priority=9, spec={"suspend": True}))
    world.add(pod("low", on="a2"))
    apply = world.engine.apply
    world.engine.apply = lambda value: value.key[0] == "Job" or apply(value)
    world.patch("resumed", spec={"suspend": False})
    assert world.where("resumed") == ["a1"]
    world.add(gang("large", 2, priority=5))
    world.wait(10)
    assert (world.removed, world.reservations()) == ([], [])


def test_room_that_was_cleared_for_a_gang_stays_its_own_across_a_gap_in_the_watch(monkeypatch):
    world = World(nodes("a1 a2"), gang("low", 2))
    world.add(gang("meek", 2, priority=9, preemptionPolicy="Never"))
    world.add(gang("newcomer", 2, priority=5))
    world.wait(3)
    assert sorted(world.removed) == ["low-0", "low-1"]
    with monkeypatch.context() as stalled:
        stalled.setattr(world, "_schedule", lambda: False)
        world.delete("low-0", "low-1")
        assert world.reservations() == [("a1", "start"), ("a2", "start")]
        world.relist()
    world.wait(10)
    assert (sorted(world.where("newcomer")), world.where("meek")) == (["a1", "a2"], [])


def cleared_for_a_newcomer():
    """`meek` is ahead in line, and may not preempt."""
    world = running(job("low", 2))
    world.add(gang("meek", 2, priority=9, preemptionPolicy="Never"))
    world.delays = lambda action: isinstance(action, Bind)
    world.add(gang("newcomer", 2, priority=5))
    world.wait(3)
    assert world.store["Job", "default", "low"]["spec"]["suspend"]
    world.active, world.delays = False, lambda action: False
    world.restart()
    world.delete(*(pod.name for pod in world.pods("low")))
    return world


def test_a_new_leader_gives_cleared_room_to_the_gang_that_it_was_cleared_for():
    world = cleared_for_a_newcomer()
    world.revive()
    world.wait(10)
    assert (sorted(world.where("newcomer")), world.where("meek")) == (["a1", "a2"], [])


def test_a_gang_that_room_was_cleared_for_goes_first_only_for_a_time():
    world = cleared_for_a_newcomer()
    world.wait(121)
    world.revive()
    world.wait(10)
    assert (world.where("newcomer"), sorted(world.where("meek"))) == ([], ["a1", "a2"])


def test_room_stays_held_when_a_victim_finishes_as_it_is_suspended():
    world = running(job("low", 2))
    world.controller.sync = lambda: False
    world.add(gang("newcomer", 2, priority=5))
    world.wait(3)
    held = world.reservations()
    world.patch("low", status={"conditions": [{"type": "Complete", "status": "True"}]})
    assert not world.store["Job", "default", "low"]["spec"]["suspend"]
    assert world.reservations() == held == [("a1", "clearing"), ("a2", "clearing")]
    assert [decision.what for decision in world.decisions].count("preempted") == 1
