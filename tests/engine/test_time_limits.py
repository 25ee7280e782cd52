"""A job runs for its time limit in all, and stating a short one brings it forward."""

import pytest

from scheduler.model import keys
from tests.builders import nodes, pod
from tests.engine.test_order import line
from tests.engine.timed import DAY, HOUR, Timed


def test_a_job_is_ended_once_and_stays_ended_under_a_new_leader():
    world = Timed(nodes("a1 a2"))
    world.submit("long", 2, DAY, limit=HOUR)
    world.wait(HOUR - 10)
    world.restart()
    assert len(world.where("long")) == 2
    world.wait(60)
    assert world.where("long") == []
    world.restart()
    world.wait(DAY)
    assert (len(world.starts["long"]), world.controller.is_suspended("long")) == (1, True)
    assert "it reached its time limit" in world.explain("long").reason
    assert ("long", "suspended for good, as it reached its time limit") in world.events


def test_a_bare_pod_is_deleted_at_its_limit():
    world = Timed(nodes("a1"), pod("bare", notes={keys.TIME_LIMIT: "10m"}))
    world.wait(590)
    assert world.removed == []
    world.wait(20)
    assert world.removed == ["bare"]


def test_only_the_time_for_which_it_runs_is_counted():
    world = Timed(nodes("a1"))
    world.submit("low", 1, DAY, limit=HOUR)
    world.wait(1200)
    world.submit("high", 1, 5 * HOUR, priority=10)
    world.wait(5 * HOUR + 2300)
    assert len(world.where("low")) == 1
    world.wait(200)
    assert world.where("low") == []


def test_a_limit_cannot_be_raised_once_the_job_runs():
    world = Timed(nodes("a1"), pod("bare", notes={keys.TIME_LIMIT: "10m"}))
    world.annotate("bare", {keys.TIME_LIMIT: "10h"})
    world.wait(700)
    assert world.removed == ["bare"]


def test_a_queue_has_a_default_and_a_maximum():
    world = Timed(nodes("a1 a2"), queues={"default": {"default_time_limit": HOUR, "max_time_limit": 4 * HOUR}})
    world.submit("unstated", 1, DAY)
    world.submit("greedy", 1, DAY, limit=5 * HOUR)
    assert "berth.dev/time-limit is 5.0 h, and queue default allows 4.0 h" in world.explain("greedy").reason
    world.wait(HOUR + 60)
    assert (world.where("unstated"), len(world.starts["unstated"]), world.starts["greedy"]) == ([], 1, [])


@pytest.mark.parametrize("text", ["4", "soon", "-1h", "0s"])
def test_a_limit_that_is_no_duration_is_refused(text):
    world = Timed(nodes("a1"), pod("bare", notes={keys.TIME_LIMIT: text}))
    assert (world.where("bare"), keys.TIME_LIMIT in world.said("bare")) == ([], True)


def test_a_short_limit_brings_a_job_forward_by_less_than_a_day():
    world = Timed(nodes("a1"), pod("busy", on="a1"), max_earmarks=0)
    world.submit("oldest", 1, 60)
    world.wait(DAY)
    for name, limit in (("unstated", None), ("long", 7 * DAY), ("short", 60)):
        world.submit(name, 1, 60, limit)
    assert [name.split("-")[0] for name in line(world)] == ["oldest", "short", "long", "unstated"]
