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
    assert (world.where("g"), world.reservations()) == (["a1", "a2"], [])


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
    assert (world.where("g"), world.reservations()) == (["a2", "b2"], [])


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


def test_its_leaf_is_reserved_and_short_work_backfills():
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


@pytest.mark.parametrize(
    "options",
    [
        {"notes": {}},
        {"settings": {"max_earmarks": 0}},
        {"settings": {"spread_slowdown": 0}},
        {"notes": PATIENT | {keys.TIME_LIMIT: "1h"}, "activeDeadlineSeconds": 900},
    ],
    ids=["unstated", "nothing may be reserved", "spreading costs nothing", "the wait is longer than what it saves"],
)
def test_it_does_not_wait_where_that_does_not_pay(options):
    assert split(**options).where("g") == ["a2", "b2"]


def test_it_waits_where_its_run_is_long_enough_to_gain():
    assert split(PATIENT | {keys.TIME_LIMIT: "10h"}, activeDeadlineSeconds=900).where("g") == []


def test_its_queue_caps_its_patience():
    world = split({keys.PATIENCE: "8000h"}, {"queues": {"default": {"patience": 1800}}})
    world.wait(1800)
    assert world.where("g") == ["a2", "b2"]


def test_no_more_patient_gangs_have_nodes_reserved_than_max_earmarks():
    leaves = "abcdef"
    world = World(nodes(" ".join(f"{leaf}1 {leaf}2" for leaf in leaves)), max_earmarks=1)
    world.add([pod(f"in-{leaf}", on=f"{leaf}1") for leaf in leaves])
    world.add([gang(f"g{number}", 2, notes={keys.PATIENCE: "8000h"}) for number in range(3)])
    world.wait(5)
    assert (len({one.owner for one in world.ledger.reservations}), len(world.where("g"))) == (1, 4)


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
