"""A job's activeDeadlineSeconds does not run while it waits, and a job that is held stays suspended."""

import pytest

from scheduler.model import keys
from scheduler.model.actions import Refusal, SetSuspended, Step
from tests.builders import gang, merged, nodes, pod
from tests.engine.tenancy import Tenancy
from tests.job_controller import job


def timed(name="timed", pods=2, seconds=20, **options):
    return job(name, pods, spec={"activeDeadlineSeconds": seconds}, **options)


def behind_a_blocker(document, **options):
    world = Tenancy(nodes("a1 a2"), pod("blocker", **options))
    world.controller.run(document)
    return world


def runs_its_whole_time(world, name="timed", seconds=20):
    world.seconds_until(name)
    world.wait(seconds - 8)
    return bool(world.where(name)) and not world.controller.has_ended(name)


def test_a_job_that_waits_longer_than_its_deadline_still_has_all_of_it():
    world = behind_a_blocker(timed())
    world.wait(500)
    assert world.controller.is_suspended("timed")
    assert any("its activeDeadlineSeconds would run while it waits" in text for _, text in world.events)
    world.finish("blocker")
    assert runs_its_whole_time(world)


def test_it_keeps_its_place_in_line_across_leaders():
    world = behind_a_blocker(timed())
    world.wait(1)
    world.add(gang("later", 2))
    world.wait(100)
    world.restart()
    world.finish("blocker")
    assert (world.seconds_until("timed", 2), world.where("later")) == (0, [])


def test_a_job_that_starts_soon_is_not_suspended():
    world = behind_a_blocker(timed(seconds=3600))
    world.wait(30)
    world.finish("blocker")
    assert (len(world.where("timed")), [one for one in world.writes if isinstance(one, SetSuspended)]) == (2, [])


def test_a_preempted_job_is_not_failed_by_its_resumption():
    world = Tenancy(nodes("a1 a2"))
    world.controller.run(timed(seconds=100))
    world.add(gang("urgent", 2, priority=9))
    world.wait(500)
    world.finish("urgent-0", "urgent-1")
    assert runs_its_whole_time(world, seconds=100)


def test_its_clock_stands_while_its_victims_take_their_grace_period_and_their_room_stays_its_own():
    world = behind_a_blocker(timed(priority=9), terminationGracePeriodSeconds=200)
    world.add(pod("other"))
    assert runs_its_whole_time(world)
    assert (world.removed, world.where("other")) == (["blocker"], [])


def test_it_preempts_once_it_can_though_it_was_suspended_before():
    world = behind_a_blocker(timed(priority=5), priority=9)
    world.wait(100)
    world.delete("blocker", settle=False)
    world.add(pod("low", on="a1"))
    assert (runs_its_whole_time(world), world.removed) == (True, ["low"])


def test_one_that_is_too_large_for_now_outlives_its_deadline_and_is_seldom_resumed():
    world = behind_a_blocker(timed(pods=3))
    world.wait(4000)
    assert sum(isinstance(one, SetSuspended) and one.step is Step.RESUME for one in world.writes) <= 6
    world.add(nodes("b1 b2"))
    assert runs_its_whole_time(world)


def test_one_that_cannot_be_suspended_waits_with_its_pods():
    world = Tenancy(nodes("a1 a2"), pod("blocker"))
    world.suspension_refusal = lambda write: Refusal("forbidden", denied=True)
    world.controller.run(timed(seconds=300))
    world.wait(100)
    world.finish("blocker")
    assert (world.seconds_until("timed", 2), sum(isinstance(one, SetSuspended) for one in world.writes)) == (0, 1)


@pytest.mark.parametrize(("seconds", "backfills"), [(3000, True), (5000, False)])
def test_a_suspended_job_backfills_by_its_whole_time_from_now(seconds, backfills):
    world = Tenancy(nodes("a1 a2"), pod("long", activeDeadlineSeconds=7200), pod("short"), gang("starving", 2))
    world.wait(1)
    world.controller.run(
        merged(timed(pods=1, seconds=seconds), {"metadata": {"annotations": {keys.BACKFILL: "false"}}})
    )
    world.wait(3600)
    world.finish("short")
    world.wait(5)
    assert bool(world.where("timed")) == backfills


@pytest.mark.parametrize("document", [job("timed", 2), timed()], ids=["preempted", "with a deadline"])
def test_a_held_job_stays_suspended_until_it_is_released(document):
    world = Tenancy(nodes("a1 a2"))
    world.controller.run(document)
    world.add(gang("urgent", 2, priority=9))
    world.wait(40)
    world.annotate("timed", {keys.HOLD: "true"})
    world.finish("urgent-0", "urgent-1")
    world.wait(600)
    assert world.controller.is_suspended("timed")
    world.annotate("timed", {keys.HOLD: None})
    assert world.seconds_until("timed", 2) == 0


def test_a_job_with_kueues_label_and_no_kueue_is_a_gang_that_is_suspended():
    sized = job("labelled", 1, spec={"parallelism": 3, "completions": 3})
    world = Tenancy(nodes("a1 a2"))
    world.controller.run(merged(sized, {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}}))
    assert world.where("labelled") == []
    world.add(nodes("a3"))
    world.add(pod("urgent", priority=9))
    world.wait(5)
    assert (world.controller.is_suspended("labelled"), world.removed) == (True, [])


def test_room_is_kept_through_a_second_suspension_too():
    world = behind_a_blocker(timed(priority=5), priority=9)
    world.wait(100)
    world.delete("blocker", settle=False)
    world.add(pod("low", on="a1", terminationGracePeriodSeconds=200), pod("other"))
    assert (world.seconds_until("timed", 2) <= 215, world.where("other")) == (True, [])
