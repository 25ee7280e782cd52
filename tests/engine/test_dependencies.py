"""A job waits until those that it comes after have succeeded."""

from scheduler.model import keys
from tests.builders import nodes, pod
from tests.engine.timed import HOUR, Timed


def after(names):
    return {"notes": {keys.AFTER: names}}


def test_it_starts_when_the_last_has_succeeded_and_reserves_nothing_meanwhile():
    world = Timed(nodes("a1 a2 a3 a4"))
    world.submit("prepare", 1, HOUR)
    world.submit("tokenize", 1, 2 * HOUR)
    world.submit("train", 2, HOUR, **after(" prepare , tokenize"))
    world.wait(HOUR + 60)
    assert (world.explain("train").cause, world.reservations()) == ("dependency", [])
    assert "it waits for tokenize to succeed" in world.explain("train").reason
    world.delete("prepare")
    world.wait(HOUR)
    assert 0 <= world.starts["train"][0] - world.ended["tokenize"] <= 5


def test_a_failed_predecessor_is_reported_on_the_job():
    world = Timed(nodes("a1 a2"), pod("prepare"), pod("train", **after("prepare")))
    world.finish("prepare", phase="Failed")
    assert (world.where("train"), "it comes after prepare, which failed" in world.said("train")) == ([], True)
    world.delete("prepare")
    world.add(pod("prepare", on="a1") | {"status": {"phase": "Succeeded"}})
    world.wait(5)
    assert len(world.where("train")) == 1


def test_one_that_ran_out_of_time_has_failed():
    world = Timed(nodes("a1 a2"))
    world.submit("prepare", 1, HOUR, limit=60)
    world.submit("train", 1, HOUR, **after("prepare"))
    world.wait(200)
    assert world.explain("train").cause == "dependency-failed"


def test_a_missing_one_is_reported_and_another_namespaces_does_not_count():
    theirs = pod("prepare", on="a1", namespace="lab") | {"status": {"phase": "Succeeded"}}
    world = Timed(nodes("a1"), theirs, pod("train", **after("prepare")))
    assert "it comes after prepare, which does not exist" in world.said("train")


def test_a_cycle_is_reported_on_each_of_its_jobs():
    world = Timed(nodes("a1 a2 a3"))
    for name, earlier in (("one", "three"), ("two", "one"), ("three", "two")):
        world.submit(name, 1, HOUR, **after(earlier))
    world.wait(5)
    assert all("these jobs wait for each other" in world.explain(name).reason for name in ("one", "two", "three"))
