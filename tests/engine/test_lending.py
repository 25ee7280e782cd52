"""Reserved nodes are lent, and taken back when the gang's other nodes are free."""

import pytest

from scheduler.model import keys
from scheduler.model.actions import Removal, SetSuspended, Step
from tests.builders import budget, nodes, pod
from tests.engine.timed import DAY, HOUR, Timed


def reserved(**settings):
    """`big` waits for a1, which is busy for two hours, and has a2."""
    world = Timed(nodes("a1"), **settings)
    world.submit("old", 1, 2 * HOUR)
    world.add(nodes("a2"))
    world.submit("big", 2, HOUR)
    world.wait(700)
    return world


def test_a_borrower_is_suspended_for_the_gang_and_ends_with_no_failure():
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    assert world.where("small") == ["a2"]
    assert "borrows" in world.explain("small").reason + world.said(world.running("small")[0].name)
    world.wait(DAY)
    assert 0 <= world.starts["big"][0] - world.ended["old"] <= 35
    assert (len(world.starts["small"]), world.controller.failures["small"], world.removed) == (2, 0, [])
    assert world.starts["small"][1] - world.ended["big"] <= 5


def test_one_that_ends_in_time_is_never_stopped():
    world = reserved()
    world.submit("small", 1, HOUR)
    world.wait(DAY)
    assert (len(world.starts["small"]), world.ended["small"] < world.ended["old"]) == (1, True)


def test_a_borrower_keeps_its_age_and_borrows_only_once():
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    world.submit("younger", 2, HOUR)
    world.wait(DAY)
    assert world.starts["small"][1] < world.starts["younger"][0]
    assert len(world.starts["small"]) == 2


NOT_LENT = {
    "it declines": {"notes": {keys.BACKFILL: "false"}},
    "it is slow to stop": {"terminationGracePeriodSeconds": 900},
    "a budget protects it": {"labels": {"kept": "yes"}},
}


@pytest.mark.parametrize("options", NOT_LENT.values(), ids=NOT_LENT)
def test_nothing_is_lent_to_a_job_that_cannot_be_stopped_at_once(options):
    world = reserved()
    world.add(budget("none", {"kept": "yes"}, 0))
    world.submit("small", 1, 3 * HOUR, **options)
    assert world.where("small") == []


def test_nothing_is_lent_to_a_bare_pod_or_where_berth_may_stop_nobody():
    world = reserved()
    world.add(pod("bare"))
    assert world.where("bare") == []
    for settings in ({"preemption": "off"}, {"preemption": "report"}, {"suspend_jobs": False}):
        world = reserved(**settings)
        world.submit("small", 1, 3 * HOUR)
        assert world.where("small") == []


def test_a_borrower_gains_nothing_by_adding_a_budget():
    world = reserved()
    world.submit("small", 1, DAY, labels={"kept": "yes"})
    world.add(budget("none", {"kept": "yes"}, 0))
    world.wait(3 * HOUR)
    assert world.starts["big"][0] - world.ended["old"] <= 35


def test_a_borrower_runs_on_where_idle_nodes_will_do():
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    world.add(nodes("a3 a4"))
    world.wait(DAY)
    assert (len(world.starts["small"]), world.ended["big"] < world.ended["old"]) == (1, True)


def test_a_borrower_is_left_alone_once_the_gang_has_gone():
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    del world.needs["big"]
    world.delete("big")
    world.wait(DAY)
    assert len(world.starts["small"]) == 1


def test_a_new_leader_reserves_before_it_starts_anything_else():
    world = reserved()
    world.add(pod("bare"))
    world.restart()
    world.wait(60)
    assert (world.where("bare"), ("a2", "backfill") in world.reservations()) == ([], True)


@pytest.mark.parametrize("when", ["while it borrows", "before the suspension", "while it stops"])
def test_a_new_leader_takes_the_nodes_back(when):
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    if when == "before the suspension":
        world.delays = lambda action: isinstance(action, SetSuspended) and action.step is Step.SUSPEND
    world.wait(60 if when == "while it borrows" else world.starts["old"][0] + 2 * HOUR + 10 - world.now)
    world.delays = lambda action: False
    world.restart()
    world.wait(DAY)
    assert world.starts["big"][0] - world.ended["old"] <= 60
    assert (world.controller.failures["small"], "small" in world.ended) == (0, True)
    assert all(getattr(write, "how", Removal.DRY_EVICTION) is Removal.DRY_EVICTION for write in world.writes)


@pytest.mark.parametrize("limits", [True, False], ids=["with time limits", "with none"])
def test_a_whole_cluster_gang_among_three_day_jobs_starts_in_three_days(limits):
    world, limit = Timed(nodes("a1 a2 a3")), 3 * DAY + 60 if limits else None
    for day in range(8):
        world.submit(f"day{day}x", 1, 3 * DAY, limit)
        if day == 2:
            world.submit("whole", 3, HOUR)
            submitted = world.now
        world.wait(1.1 * DAY)
    assert world.starts["whole"][0] - submitted < 3 * DAY + 600


def test_a_borrower_that_is_taken_back_has_its_whole_time_limit_again():
    world = reserved()
    world.submit("small", 1, 3 * HOUR, limit=3 * HOUR + 60)
    world.wait(DAY)
    assert (len(world.starts["small"]), "small" in world.ended) == (2, True)


def test_nodes_are_reserved_lent_and_taken_back_on_a_clock_that_moves_between_readings(monkeypatch):
    def read_clock(world):
        world.now += 1e-6
        return world.now

    monkeypatch.setattr(Timed, "read_clock", read_clock)
    world = reserved()
    world.submit("small", 1, 3 * HOUR)
    world.wait(DAY)
    assert (len(world.starts["small"]), world.starts["big"][0] - world.ended["old"] <= 35) == (2, True)


@pytest.mark.parametrize("pods", [1, 2])
def test_a_borrower_is_told_so_by_a_new_leader_if_the_last_ended_as_it_bound(pods):
    world = reserved()
    world.crash_after_binds = pods
    world.submit("small", pods, 3 * HOUR, gpus=4)
    world.revive()
    assert "it borrows reserved nodes" in world.said(world.running("small")[0].name)


def test_a_gang_keeps_its_wait_where_the_last_leader_had_told_only_one_member():
    world = reserved()
    world.patch(world.pods("big")[0].name, settle=False, status={"conditions": []})
    world.restart()
    assert ("a2", "backfill") in world.reservations()
