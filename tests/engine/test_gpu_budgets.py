"""A queue whose budget of GPU-hours is spent gets only what nobody else wants."""

from datetime import datetime

import pytest

from scheduler.api.queries import respond
from scheduler.model.actions import StopCause, Stopped
from scheduler.model.queues import GpuBudget
from scheduler.model.text import timestamp
from scheduler.queries.models import QuotaQuery
from scheduler.queues.gpu_budgets import period_of
from tests.builders import gang, nodes, pod
from tests.engine.tenancy import HONEST, ROGUE, teams
from tests.engine.timed import DAY, HOUR, Timed

BUDGET = {"budget": {"gpu_hours": 8, "period": "day"}}


def spent(names="a1 a2", honest=None, rogue=None, **settings):
    """The rogue queue's first pod has used it up, and runs on."""
    world = Timed(nodes(names), pod("first", **ROGUE), queues=teams(honest, BUDGET | (rogue or {})), **settings)
    world.wait(HOUR + 10)
    return world


def budget_of(world):
    return respond(world.facts(), "Quota", QuotaQuery(queue="rogue")).queues[0].budget


def test_it_warns_as_it_nears_and_when_it_is_spent_and_stops_nothing():
    world = Timed(
        nodes("a1"), pod("first", **ROGUE), pod("waits", **HONEST), queues=teams(rogue=BUDGET | {"guaranteed": 8})
    )
    world.wait(0.79 * HOUR)
    assert (budget_of(world).state, [name for name, _ in world.events if name == "rogue"]) == ("ok", [])
    world.wait(0.02 * HOUR)
    assert budget_of(world).state == "nearly-spent"
    world.wait(5 * HOUR)
    told = [text for name, text in world.events if name == "rogue"]
    assert [text[:44] for text in told] == [
        f"queue rogue has spent {hours} of its 8 GPU-hours" for hours in ("6.4", "8.0")
    ]
    assert (budget_of(world).state, world.where("first")) == ("spent", ["a1"])


def test_its_new_job_runs_on_free_room_and_gives_way_to_any_other_queue_even_under_a_new_leader():
    world = spent(rogue={"guaranteed": 16})
    world.submit("extra", 1, DAY, **ROGUE)
    past = world.engine.past_use()
    world.restart()
    world.engine.restore_past_use(past)
    world.add(pod("new", priority=-5, **HONEST))
    world.seconds_until("new")
    assert (len(world.where("first")), world.stops) == (1, [Stopped("rogue", StopCause.BUDGET)])
    assert "budget of GPU-hours is spent" in world.explain("extra", "rogue").reason
    world.delete("new")
    world.seconds_until("extra")


@pytest.mark.parametrize("rights", [{"guaranteed": 16}, {"urgent": True}])
def test_it_goes_last_and_takes_nothing_from_others_until_the_next_period(rights):
    world = spent(rogue=rights, urgent_priority=10)
    world.add(pod("borrows", **HONEST))
    world.add(pod("older", priority=100, **ROGUE))
    world.seconds_until("older")
    assert world.removed == ["first"]
    world.add(pod("second", priority=100, **ROGUE))
    world.wait(HOUR)
    world.add(pod("newer", **HONEST))
    world.seconds_until("newer")
    assert (world.removed, world.where("second")) == (["first", "older"], [])
    world.wait(DAY - world.now % DAY)
    world.seconds_until("second")


def test_its_waiting_gang_keeps_no_nodes_from_others():
    world = spent("a1 a2 a3")
    world.add(gang("large", 3, **ROGUE))
    world.wait(HOUR)
    world.add(pod("small", **HONEST))
    assert len(world.where("small")) == 1


def test_raising_the_budget_takes_effect_at_once():
    world = spent()
    world.add(pod("extra", **ROGUE))
    world.reconfigure(queues=teams(rogue={"budget": {"gpu_hours": 1000}}))
    world.add(pod("new", **HONEST))
    world.wait(HOUR)
    assert (world.removed, budget_of(world).state) == ([], "ok")


def test_a_parents_budget_counts_and_binds_the_queues_below():
    queues = teams(rogue={"parent": "department"}, other={"parent": "department"}) | {"department": BUDGET}
    world = Timed(nodes("a1"), pod("first", **ROGUE), queues=queues)
    world.add(pod("sibling", namespace="other"))
    world.wait(HOUR + 10)
    world.add(pod("new", **HONEST))
    world.delete("first")
    assert (world.where("new"), world.where("sibling")) == (["a1"], [])


@pytest.mark.parametrize(
    ("period", "now", "first", "last"),
    [
        ("month", "2028-02-29T23:59:59Z", "2028-02-01", "2028-03-01"),
        ("Month", "2027-12-31T00:00:00Z", "2027-12-01", "2028-01-01"),
        ("week", "2027-01-03T12:00:00Z", "2026-12-28", "2027-01-04"),
        ("day", "2027-01-03T00:00:00Z", "2027-01-03", "2027-01-04"),
    ],
)
def test_periods_follow_the_calendar(period, now, first, last):
    found = period_of(GpuBudget(gpu_hours=1, period=period), datetime.fromisoformat(now).timestamp())
    assert [timestamp(moment)[:10] for moment in found] == [first, last]
