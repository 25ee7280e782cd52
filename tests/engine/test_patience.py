"""A patient gang waits for the fewest leaves, for as long as that is worth it."""

import pytest

from scheduler.model import keys
from tests.builders import gang, nodes, pod
from tests.engine.test_moves import MOVABLE, MOVE, exits, on
from tests.job_controller import job
from tests.world import World

PATIENT = {keys.PATIENCE: "30m"}


def split(notes=PATIENT, settings=None, **busy):
    """One node is free in each leaf."""
    world = World(nodes("a1 a2 b1 b2"), **settings or {})
    world.add(pod("in-a", on="a1", **busy), pod("in-b", on="b1", activeDeadlineSeconds=99_999))
    world.add(gang("g", 2, notes=notes))
    world.wait(5)
    return world


def test_it_says_what_it_waits_for_and_starts_in_one_leaf():
    world = split()
    assert "could start on 2 leaves, and waits for 1 leaf until" in world.said("g-0")
    assert world.explain("g").cause == "patient"
    world.finish("in-a")
    assert (world.where("g"), world.holds()) == (["a1", "a2"], [])


@pytest.mark.parametrize(
    "options",
    [{}, {"notes": {keys.PATIENCE: " 0.5 H"}}, {"notes": {}, "settings": {"queues": {"default": {"patience": 1800}}}}],
    ids=str,
)
def test_it_starts_spread_out_when_its_time_is_up(options):
    world = split(**options)
    world.wait(1790)
    assert world.where("g") == []
    world.wait(10)
    assert (world.where("g"), world.holds()) == (["a2", "b2"], [])


@pytest.mark.parametrize(
    "options",
    [
        {"activeDeadlineSeconds": 7200},
        {"notes": {keys.PATIENCE: "0"}, "settings": {"queues": {"default": {"patience": 1800}}}},
    ],
    ids=["nothing better can come in time", "it overrides its queue"],
)
def test_it_does_not_wait(options):
    assert split(**options).where("g") == ["a2", "b2"]


def test_its_leaf_is_earmarked_and_short_work_backfills():
    world = split(activeDeadlineSeconds=900)
    world.add(pod("takes-b"), pod("long"), pod("short", activeDeadlineSeconds=60))
    assert sorted((pod.name, pod.node) for pod in world.pods() if pod.node in ("a2", "b2"))[0] == ("short", "a2")


def test_a_move_brings_it_closer():
    world = World(nodes("a1 a2 b1"), defragmentation=MOVE)
    on(world, "a1", job("lone", 1, notes=MOVABLE))
    world.add(gang("g", 2, notes=PATIENT))
    exits(world)
    assert (world.where("g"), world.where("lone")) == (["a1", "a2"], ["b1"])


@pytest.mark.parametrize("text", ["30", "soon", "-5m"])
def test_a_patience_that_is_no_duration_is_refused(text):
    assert "must be a duration with its unit" in split({keys.PATIENCE: text}).said("g-0")


def test_its_earmark_runs_out_and_rests_like_any_other():
    world = split(settings={"timing": {"earmark_limit": 700}})
    assert world.holds() != []
    world.wait(700)
    assert (world.holds(), world.where("g")) == ([], [])
    world.wait(1200)
    assert world.where("g") == ["a2", "b2"]


def starving(**options):
    """It has waited ten hours, and has a1 of its earmarked leaf, when b1 comes free."""
    world = World(nodes("a1 a2 b1 b2"), [pod(f"in-{name}", on=name) for name in ("a2", "b1", "b2")], **options)
    world.add(gang("g", 2))
    world.wait(36_000)
    world.finish("in-b1")
    return world


def test_an_earmarked_gang_keeps_to_its_leaf_for_a_small_share_of_its_wait():
    world = starving()
    world.wait(700)
    assert world.where("g") == []
    world.finish("in-a2")
    assert world.where("g") == ["a1", "a2"]
    world = starving()
    world.wait(730)
    assert world.where("g") == ["a1", "b1"]


@pytest.mark.parametrize("options", [{"earmark_patience": 0}, {"queues": {"default": {"patience": 0}}}], ids=str)
def test_that_can_be_switched_off(options):
    assert starving(**options).where("g") == ["a1", "b1"]


def test_the_end_of_its_patience_does_not_cost_a_starving_gang_the_nodes_it_has_gathered():
    world = starving()
    world.add(pod("first"), pod("second"))
    assert (world.where("first"), world.where("second")) == (["b1"], [])
    world.wait(3600)
    assert (world.where("second"), ("a1", "earmark") in world.holds()) == ([], True)


def test_the_room_that_it_passes_up_goes_to_a_move_before_those_behind_it():
    world = World(nodes("a1 a2 b1"), defragmentation=MOVE)
    on(world, "a1", job("lone", 1, notes=MOVABLE))
    world.add(gang("g", 2, notes=PATIENT), gang("later", 1))
    exits(world)
    assert (world.where("g"), world.where("lone"), world.where("later")) == (["a1", "a2"], ["b1"], [])


def test_it_takes_its_room_before_those_behind_it_when_nothing_better_can_come():
    world = World(
        nodes("a1 a2 b1 b2"), [pod(f"in-{name}", on=name, activeDeadlineSeconds=9999) for name in ("a1", "b1")]
    )
    world.add(gang("g", 2, notes=PATIENT), gang("later", 1))
    assert (world.where("g"), world.where("later")) == (["a2", "b2"], [])
