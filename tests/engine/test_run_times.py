"""The one estimate of how long work has left."""

import numpy as np
import pytest

from scheduler.model import past_use
from scheduler.model.run_times import JobKind, RunTimes, stem_of
from tests.builders import nodes, pod
from tests.engine.test_order import listed
from tests.world import World


@pytest.mark.parametrize("name", ["train", "train-17", "train-x7k2p", "train-20270101-bcdfg", "train3", "train_v2"])
def test_a_generated_suffix_is_no_part_of_a_name(name):
    assert stem_of(name) == "train"


def median_left(run_times, kind, age):
    return run_times.time_left(kind, np.array([float(age)]), np.array([0.5]))[0]


def test_what_is_left_follows_the_runs_that_outlasted_its_age():
    kind, run_times = JobKind("default", "lab", "train", 8), RunTimes()
    for seconds in [60] * 30 + [36_000] * 10:
        run_times = run_times.plus(kind, seconds)
    assert median_left(run_times, kind, 1) == pytest.approx(60, rel=0.2)
    assert median_left(run_times, kind, 6000) == pytest.approx(30_000, rel=0.2)
    assert median_left(run_times, kind, 100_000) == pytest.approx(100_000, rel=0.2)


def test_a_new_name_falls_back_on_a_wider_group_once_that_has_seen_enough_kinds():
    new, run_times = JobKind("default", "lab", "new", 8), RunTimes()
    for number in range(20):
        assert np.isnan(median_left(run_times, new, 1))
        run_times = run_times.plus(JobKind("default", "lab", f"kind{number}", 8), 1000)
    assert median_left(run_times, new, 1) == pytest.approx(1000, rel=0.2)


def test_run_times_are_saved_for_the_next_leader():
    world = World(nodes("a1"))
    for index in range(10):
        world.add(pod(f"train-{index}"))
        world.wait(1000)
        world.finish(f"train-{index}")
    world.add(pod("train-10"), pod("train-11"))
    before, saved = listed(world)["train-11"].latest_start_seconds, past_use.encode(world.engine.past_use())
    world.restart()
    assert listed(world)["train-11"].latest_start_seconds is None
    world.engine.restore_past_use(past_use.decode(saved))
    world.wait(1)
    assert listed(world)["train-11"].latest_start_seconds == pytest.approx(before, abs=5)
