"""Movable jobs are restarted elsewhere when that helps, and only then."""

import pytest

from scheduler.model import keys
from scheduler.model.actions import Removal, SetSuspended, Step, Work
from scheduler.queries.defrag import defrag
from scheduler.queries.models import DefragQuery
from tests.builders import budget, gang, node, nodes, pod
from tests.job_controller import job
from tests.world import World
from topology.errors import InputError, NotFound

MOVABLE, MOVE = {keys.MOVABLE: "true"}, {"mode": "move", "max_work_lost": 10}


def on(world, name, document):
    """Starts a job on the one node that is open to it meanwhile."""
    others = [key[1] for key in world.models if key[0] == "Node" and key[1] not in name.split()]
    for other in others:
        world.patch(other, spec={"unschedulable": True})
    world.controller.run(document)
    for other in others:
        world.patch(other, spec={"unschedulable": False})


def fragmented(*, notes=MOVABLE, defragmentation=MOVE, labels=None, retries=0, **settings):
    """A whole node is free only once `small` has joined `fixed`."""
    world = World(nodes("a1 a2"), pod("fixed", 4, on="a2"), defragmentation=defragmentation, **settings)
    on(world, "a1", job("small", 1, 2, notes=notes, labels=labels, retries=retries))
    world.wait(5)
    assert world.where("small") == ["a1"]
    return world


def exits(world, seconds=5):
    world.wait(seconds)
    world.delete(*(pod.name for pod in world.pods() if pod.terminating))
    world.wait(5)


def suspensions(world):
    return [write.job.name for write in world.writes if isinstance(write, SetSuspended) and write.step is Step.SUSPEND]


def test_a_job_is_moved_for_one_that_waits_with_both_rooms_held_and_no_failure():
    world = fragmented()
    world.add(pod("big"))
    world.wait(3)
    assert world.reservations() == [("a1", "clearing"), ("a2", "destination")]
    world.add(pod("thief", 4))
    exits(world)
    assert (world.where("big"), world.where("small"), world.where("thief")) == (["a1"], ["a2"], [])
    assert (world.controller.failures["small"], world.removed) == (0, [])
    assert any("moved to make room for default/big" in text for _, text in world.events)


@pytest.mark.parametrize(
    "options",
    [
        {"notes": {}},
        {"notes": {keys.MOVABLE: "False"}, "queues": {"default": {"movable": True}}},
        {"defragmentation": {"mode": "report"}},
        {"defragmentation": {"mode": "off"}},
        {"defragmentation": MOVE | {"max_work_lost": 0}},
        {"queues": {"default": {"min_runtime": 3600}}},
    ],
    ids=str,
)
def test_what_keeps_a_job_where_it_is(options):
    world = fragmented(**options)
    world.add(pod("big"))
    world.wait(1000)
    assert (suspensions(world), world.where("big")) == ([], [])


def test_a_queue_makes_its_jobs_movable_once_they_have_run_their_minimum():
    world = fragmented(notes={}, queues={"default": {"movable": True, "min_runtime": 600}})
    world.add(pod("big"))
    exits(world, 620)
    while not world.where("big") and world.now < world.pods("big")[0].created + 1000:
        exits(world)
    assert (world.where("big"), world.where("small")) == (["a1"], ["a2"])


def test_a_bare_pod_is_not_moved_since_nothing_would_bring_it_back():
    world = World(
        nodes("a1 a2"), pod("fixed", 4, on="a2"), pod("bare", 2, on="a1", notes=MOVABLE), defragmentation=MOVE
    )
    world.add(pod("big"))
    world.wait(1000)
    assert world.removed == []


@pytest.mark.parametrize("how", ["seen", "only at the dry eviction"])
def test_a_disruption_budget_is_honoured(how):
    world = fragmented(labels={"app": "x"})
    if how == "seen":
        world.add(budget("b", {"app": "x"}, 0))
    else:
        world.remove_error = lambda _, removal: "budget" * (removal is Removal.DRY_EVICTION)
    world.add(pod("big"))
    world.wait(20)
    assert (suspensions(world), world.reservations()) == ([], [])


def test_a_plan_that_has_gone_stale_is_dropped():
    world = fragmented()
    world.delays = lambda action: isinstance(action, Work)
    world.add(pod("big"))
    world.wait(1)
    assert world.delayed
    world.add(pod("intruder", 4, on="a2"))
    world.delays = lambda _: False
    world.resume()
    world.wait(20)
    assert (suspensions(world), world.reservations()) == ([], [])


ENDINGS = {
    "it completes": lambda world: world.patch("small", status={"conditions": [{"type": "Complete", "status": "True"}]}),
    "it is deleted": lambda world: world.delete("small"),
    "its owner suspends it": lambda world: world.patch("small", spec={"suspend": True}),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_no_destination_is_kept_for_a_job_that_ends_before_it_is_moved(end):
    world = fragmented()
    world.delays = lambda action: isinstance(action, SetSuspended)
    world.add(pod("big"))
    world.wait(3)
    assert ("a2", "destination") in world.reservations()
    end(world)
    exits(world)
    assert (world.where("big"), world.reservations()) == (["a1"], [])


def test_a_job_that_was_moved_rests():
    world = fragmented()
    world.add(pod("big"))
    exits(world)
    world.delete("big", "fixed")
    world.add(pod("fixed-again", 4, on="a1"), pod("big-again"))
    world.wait(21_000)
    assert suspensions(world) == ["small"]
    world.wait(1600)
    assert suspensions(world) == ["small", "small"]


def test_one_moved_job_displaces_another():
    world = World(nodes("a1 a2 a3"), pod("x", 3, on="a2"), pod("y", 6, on="a3"), defragmentation=MOVE)
    on(world, "a1", job("first", 1, 5, notes=MOVABLE))
    on(world, "a2", job("second", 1, 2, notes=MOVABLE))
    world.add(pod("big"))
    exits(world)
    assert [world.where(name) for name in ("big", "first", "second")] == [["a1"], ["a2"], ["a3"]]


@pytest.mark.parametrize(("free", "after"), [("c1 c2", ["c1", "c2"]), ("c1 d1", ["a1", "a2"])])
def test_a_gang_moves_whole_and_to_no_worse_a_placement(free, after):
    world = World(nodes(f"a1 a2 a3 {free}"), defragmentation=MOVE)
    on(world, "a1 a2", job("pair", 2, notes=MOVABLE))
    world.add(gang("big", 3, required="leaf"))
    exits(world)
    assert world.where("pair") == after


def test_a_job_keeps_to_its_gpu_model():
    world = World(node("a1"), node("a2", product="NVIDIA-L4"), pod("fixed", 4, on="a2"), defragmentation=MOVE)
    on(world, "a1", job("small", 1, 2, notes=MOVABLE))
    world.add(pod("big"))
    world.wait(1000)
    assert suspensions(world) == []


@pytest.mark.parametrize("seconds", [0, 1, 3])
def test_a_new_leader_leaves_no_job_stopped(seconds):
    world = fragmented()
    world.add(pod("big"))
    world.wait(seconds)
    world.restart()
    exits(world)
    exits(world, 700)
    assert (len(world.where("small")), world.controller.failures["small"], len(suspensions(world))) == (1, 0, 1)


def test_a_job_that_a_new_leader_brings_back_is_not_moved_again_at_once():
    world = fragmented()
    world.add(pod("big"))
    world.wait(3)
    world.delete("big")
    world.restart()
    world.patch("a2", spec={"unschedulable": True})
    exits(world)
    exits(world, 100)
    world.patch("a2", spec={"unschedulable": False})
    assert world.where("small") == ["a1"]
    world.add(pod("big"))
    exits(world, 700)
    assert suspensions(world) == ["small"]


def test_a_new_leaders_doubt_about_a_job_outlasts_its_pod():
    world = fragmented(retries=1)
    world.restart()
    world.patch("a2", spec={"unschedulable": True})
    world.delete(*(one.name for one in world.pods("small-")))
    world.patch("a2", spec={"unschedulable": False})
    assert world.where("small") == ["a1"]
    world.add(pod("big"))
    exits(world, 700)
    assert suspensions(world) == []


@pytest.mark.parametrize(("whole_node_work", "moved"), [([pod("whole", on="a3")], ["small"]), ([], [])])
def test_upkeep_empties_a_node_only_where_whole_nodes_are_wanted(whole_node_work, moved):
    world = fragmented()
    world.add([node("a3"), *whole_node_work])
    for _ in range(20):
        exits(world, 25)
    assert (suspensions(world), world.where("small")) == (moved, ["a2" if moved else "a1"])


def test_in_report_mode_a_consent_has_the_plan_carried_out():
    world = fragmented(defragmentation={"mode": "report"})
    world.add(pod("big"))
    plan = defrag(world.facts(), DefragQuery(name="big")).model_dump()
    (small,) = world.pods("small")
    assert plan["moves"] == [{"name": small.full_name, "from": "a1", "to": "a2", "job": small.full_name}]
    assert (plan["summary"], plan["freed"]) == ("Moving 1 job lets default/big start.", ["a1"])
    world.patch(small.name, metadata={"annotations": {keys.MOVE: f"{world.now - 601:.0f}"}})
    world.wait(60)
    assert suspensions(world) == []
    world.patch(small.name, metadata={"annotations": {keys.MOVE: f"{world.now:.0f}"}})
    exits(world, 10)
    assert (world.where("big"), world.where("small")) == (["a1"], ["a2"])


def test_the_plan_counts_work_from_the_last_checkpoint():
    world = fragmented(defragmentation={"mode": "report"})
    world.add(pod("big"))
    world.wait(7200)
    assert defrag(world.facts(), DefragQuery()).gpu_hours_lost == 4
    world.patch(
        world.pods("small")[0].name, metadata={"annotations": {keys.LAST_CHECKPOINT: f"{world.now - 1800:.0f}"}}
    )
    assert defrag(world.facts(), DefragQuery()).gpu_hours_lost == 1


def test_a_question_that_has_no_plan_says_why():
    world = fragmented(notes={})
    assert defrag(world.facts(), DefragQuery()).summary.startswith("No running job may be moved now.")
    with pytest.raises(NotFound):
        defrag(world.facts(), DefragQuery(name="nobody"))
    with pytest.raises(InputError, match="default/small is not waiting"):
        defrag(world.facts(), DefragQuery(name="small"))
    with pytest.raises(InputError, match="mode is off"):
        defrag(World(defragmentation={"mode": False}).facts(), DefragQuery())


@pytest.mark.parametrize(("saved_for", "moved"), [(40_000, ["small"]), (0, [])])
def test_an_allowance_that_was_not_spent_is_saved_for_a_job_that_waits(saved_for, moved):
    world = World(nodes("a1 a2"), pod("fixed", 4, on="a2"), defragmentation={"mode": "move"})
    world.wait(saved_for)
    on(world, "a1", job("small", 1, 2, notes=MOVABLE))
    world.wait(3600)
    world.add(pod("big"))
    exits(world)
    assert suspensions(world) == moved


@pytest.mark.parametrize(("gangs", "after"), [([gang("pair", 2, on=["c1", "c2"])], ["b2"]), ([], ["a1"])])
def test_upkeep_empties_a_leaf_only_where_gangs_run(gangs, after):
    world = World(nodes("a1 a2 b1 b2"), pod("fixed", on="b1"), defragmentation={"mode": "report"})
    on(world, "a1", job("lone", 1, notes=MOVABLE))
    world.add([nodes("c1 c2") if gangs else [], gangs])
    plan = defrag(world.facts(), DefragQuery())
    assert plan.summary == (
        "Moving 1 job makes room on 2 nodes in the fewest leaves." if gangs else "No moves would help."
    )
    world.patch(world.pods("lone")[0].name, metadata={"annotations": {keys.MOVE: f"{world.now:.0f}"}})
    exits(world, 320)
    assert world.where("lone") == after
    assert defrag(world.facts(), DefragQuery()).moves == []


@pytest.mark.parametrize("gpus", [0, 1, 8])
def test_lone_work_leaves_a_whole_leaf_whole(gpus):
    world = World(
        nodes("a1 a2 b1 b2 b3 c1 c2"), gang("g", 2, on=["b1", "b2"]), pod("small", 1, on="c1"), pod("x", on="c2")
    )
    world.add(pod("service", gpus, restartPolicy="Always"))
    assert world.where("service") in (["b3"], ["c1"], ["c2"])


def test_a_gap_in_the_watch_does_not_stop_the_moves_of_young_jobs():
    world = fragmented()
    world.relist()
    world.add(pod("big"))
    exits(world)
    assert suspensions(world) == ["small"]


def test_the_budget_follows_a_cluster_whose_nodes_come_later():
    world = World(defragmentation={"mode": "move"})
    world.wait(60)
    world.add(nodes("a1 a2"), pod("fixed", 4, on="a2"))
    on(world, "a1", job("small", 1, 2, notes=MOVABLE))
    world.add(pod("big"))
    exits(world)
    assert suspensions(world) == ["small"]


def test_a_move_that_was_consented_to_is_not_charged_to_the_budget():
    world = fragmented(defragmentation={"mode": "move", "cooldown": 60})
    world.wait(100 * 3600)
    world.annotate(world.pods("small")[0].name, {keys.MOVE: f"{world.now:.0f}"})
    world.add(pod("big"))
    exits(world, 10)
    world.add(nodes("a3 a4"), pod("fixed-too", 5, on="a4"))
    on(world, "a3", job("young", 1, 3, notes=MOVABLE))
    world.add(pod("bigger"))
    exits(world, 40)
    assert suspensions(world) == ["small", "young"]


def test_nobody_is_moved_for_a_gang_whose_rules_were_broken_during_the_search():
    world = fragmented()
    world.delays = lambda action: isinstance(action, Work)
    term = {"labelSelector": {"matchLabels": {"app": "noisy"}}, "topologyKey": "kubernetes.io/hostname"}
    world.add(pod("big", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}))
    world.wait(3)
    assert world.delayed
    world.add(pod("noisy", 0, on="a1", labels={"app": "noisy"}))
    world.delays = lambda action: False
    world.resume()
    assert suspensions(world) == []
