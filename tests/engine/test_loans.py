"""A guarantee is kept: every loan can be recalled, and a queue may limit what it lends."""

import pytest
from pydantic import ValidationError

from scheduler.model import keys
from scheduler.model.queues import SYSTEM_CRITICAL
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.queries.accounts import quota
from scheduler.queries.models import QuotaQuery
from scheduler.runtime.metrics import Metrics
from tests.builders import budget, gang, merged, node, nodes, pod
from tests.engine.tenancy import GRACE, HONEST, ROGUE, Tenancy, teams
from tests.job_controller import job

SOON = 45
"""A search, and the usual grace period."""
KEPT = {"app": "kept"}
BUDGET = merged(budget("none", KEPT, 0), {"metadata": ROGUE})
ENDLESS = {"terminationGracePeriodSeconds": 10**6}


def lending(*documents, names="a1", lender=None, borrower=None, **settings):
    queues = teams(lender or {"guaranteed": 8}, borrower)
    world = Tenancy(nodes(names), *documents, queues=queues, urgent_priority=100, **settings)
    world.wait(20)
    return world


def reclaim(world, pods=1):
    world.add(gang("lender", pods, **HONEST))
    return world.seconds_until("lender", pods)


NO_SHIELD = {
    "a system priority": {"priority": SYSTEM_CRITICAL},
    "an urgent priority": {"priority": 1000},
    "an invented DaemonSet": {"owner": "DaemonSet/invented"},
    "an invented node": {"owner": "Node/a1"},
}


@pytest.mark.parametrize("claim", NO_SHIELD.values(), ids=NO_SHIELD)
def test_what_a_borrower_says_of_itself_does_not_delay_a_reclaim(claim):
    assert reclaim(lending(pod("loan", **ROGUE, **claim))) <= SOON


def test_a_job_that_is_mostly_borrowed_is_suspended():
    world = lending(names="a1 a2 a3 a4", lender={"guaranteed": 24}, borrower={"guaranteed": 8})
    world.controller.run(job("loan", 4, **ROGUE))
    assert reclaim(world, 3) <= SOON
    world.wait(3600)
    assert (world.controller.is_suspended("loan"), len(world.where("lender"))) == (True, 3)


def test_a_budget_delays_a_reclaim_by_the_grace_and_both_sides_are_told():
    world = lending(pod("loan", labels=KEPT, **ROGUE), BUDGET)
    world.add(gang("lender", 1, **HONEST))
    said, due = world.said("lender-0"), timestamp(world.now - 3 + GRACE)
    assert "queue rogue has borrowed 8 GPUs (a disruption budget delays the reclaim by up to 10 min)" in said
    assert f"stopped for it at {due}" in said
    assert ("loan", f"another queue needs its room, and it is stopped at {due} whatever its disruption budget") in (
        world.events
    )
    assert GRACE < world.seconds_until("lender") <= GRACE + SOON


def test_a_new_leader_does_not_start_the_grace_again():
    world = lending(pod("loan", labels=KEPT, **ROGUE), BUDGET)
    world.add(gang("lender", 1, **HONEST))
    world.wait(GRACE - 100)
    world.restart()
    assert 100 < world.seconds_until("lender") <= 100 + SOON


def test_a_job_whose_budget_has_had_its_time_is_still_not_failed():
    world = lending(BUDGET, names="a1 a2")
    world.controller.run(job("loan", 2, labels=KEPT, **ROGUE))
    assert GRACE < reclaim(world) <= GRACE + SOON
    assert (world.controller.is_suspended("loan"), world.controller.failures["loan"]) == (True, 0)


def test_a_budget_is_not_overridden_while_another_loan_would_do():
    world = lending(pod("kept", labels=KEPT, **ROGUE), pod("other", priority=5, **ROGUE), BUDGET, names="a1 a2")
    assert (reclaim(world) <= SOON, world.removed) == (True, ["other"])


def test_within_a_queue_a_budget_holds_for_good():
    world = lending(pod("kept", on="a1", labels=KEPT, **ROGUE), BUDGET, pod("high", priority=5, **ROGUE))
    world.wait(3 * GRACE)
    assert world.removed == []


def test_a_grace_period_within_the_limit_is_honoured():
    assert 300 <= reclaim(lending(pod("loan", terminationGracePeriodSeconds=300, **ROGUE))) <= 300 + SOON


@pytest.mark.parametrize("protection", [[], [BUDGET]], ids=["alone", "with a budget"])
def test_an_endless_grace_period_is_cut_short(protection):
    assert GRACE <= reclaim(lending(pod("loan", labels=KEPT, **ENDLESS, **ROGUE), protection)) <= GRACE + SOON


@pytest.mark.parametrize("hours", [0, 2])
def test_so_is_that_of_a_borrower_that_has_deleted_itself(hours):
    world = lending(pod("loan", **ROGUE))
    world.patch(
        "loan", metadata={"deletionTimestamp": timestamp(world.now + 10**6), "deletionGracePeriodSeconds": 10**6}
    )
    world.wait(hours * 3600)
    assert reclaim(world) <= GRACE + SOON


def test_a_borrower_that_undoes_each_suspension_is_deleted():
    world = lending(job("loan", 1, **ROGUE), pod("loan-0", owner="Job/loan", **ROGUE))
    world.add(gang("lender", 1, **HONEST))
    for _ in range((GRACE + 2 * SOON) // 10):
        world.wait(10)
        world.patch("loan", spec={"suspend": not world.store["Job", "rogue", "loan"]["spec"].get("suspend")})
    assert world.where("lender") == ["a1"]


def test_replacing_its_members_does_not_renew_a_minimum_run_time():
    world = lending(gang("loan", 2, **ROGUE), names="a1 a2", borrower={"min_runtime": 300})
    world.add(gang("lender", 1, **HONEST))
    assert "(it has a minimum run time of 5 min)" in world.said("lender-0")
    for rank in (0, 1):
        world.wait(120)
        world.delete(f"loan-{rank}")
        world.add(gang("loan", 2, **ROGUE)[rank])
    world.restart()
    assert world.seconds_until("lender") <= 40 + SOON


def test_a_member_in_a_guaranteed_queue_does_not_shield_the_borrowed_ones():
    world = Tenancy(nodes("a1 a2"), queues=teams({"guaranteed": 8}, other={"namespaces": ["rogue"], "guaranteed": 8}))
    world.add(gang("loan", 1, labels={keys.QUEUE: "other"}, **ROGUE))
    world.add(gang("loan", 1, count=2, **ROGUE)[1])
    assert (reclaim(world) <= SOON, world.removed) == (True, ["loan-1"])


def test_a_model_is_recalled_from_a_queue_that_is_within_its_total():
    borrower = {"guaranteed": {"H100": 8, "gpu": 16}}
    world = lending(
        pod("own", **ROGUE), pod("loan", **ROGUE), names="a1 a2", lender={"guaranteed": {"H100": 8}}, borrower=borrower
    )
    assert (reclaim(world) <= SOON, len(world.removed)) == (True, 1)


def test_a_gang_preempts_in_its_own_queue_and_reclaims_at_once():
    world = lending(pod("low", **HONEST), pod("loan", **ROGUE), names="a1 a2", lender={"guaranteed": 16})
    world.add(gang("top", 2, priority=9, **HONEST))
    assert (world.seconds_until("top", 2) <= SOON, sorted(world.removed)) == (True, ["loan", "low"])


def test_it_does_not_reclaim_on_a_guarantee_that_it_keeps_using():
    running = pod("low", **HONEST), pod("high", priority=9, **HONEST), gang("loan", 2, **ROGUE)
    world = lending(*running, names="a1 a2 a3 a4", lender={"guaranteed": 16})
    world.add(gang("top", 2, priority=9, **HONEST))
    world.wait(100)
    assert world.removed == []


def test_its_own_work_goes_even_where_only_the_guarantee_needs_that():
    world = lending(
        pod("low", on="b1", **HONEST), node("b1"), gang("loan", 2, **ROGUE), names="a1 a2", lender={"guaranteed": 16}
    )
    world.add(gang("top", 2, required="leaf", priority=9, **HONEST))
    assert (world.seconds_until("top", 2) <= SOON, sorted(world.removed)) == (True, ["loan-0", "loan-1", "low"])


def test_a_high_priority_does_not_pass_a_reclaim_on_to_a_smaller_borrower():
    world = Tenancy(nodes("a1 a2 a3"), queues=teams({"guaranteed": 8}, third={}))
    world.add([pod(f"rogue-{at}", priority=99, **ROGUE) for at in range(2)], pod("third", namespace="third"))
    assert reclaim(world) <= SOON
    assert [name.partition("-")[0] for name in world.removed] == ["rogue"]


@pytest.mark.parametrize("key", ["gpu", "H100"])
def test_a_queue_lends_no_more_than_it_says(key):
    borrowers = [pod(f"loan-{at}", **ROGUE) for at in range(4)]
    world = lending(borrowers, names="a1 a2 a3 a4", lender={"guaranteed": {key: 24}, "lend": {key: 8}})
    assert len(world.where("loan")) == 2
    assert "are kept for honest, which lends no more" in world.said("loan-3")
    assert (reclaim(world, 2), world.removed) == (0, [])
    world.finish("loan-0")
    assert len(world.where("loan")) == 2
    world.add(node("b1"))
    assert len(world.where("loan")) == 3


def test_what_a_parent_keeps_is_still_lent_among_its_children():
    queues = teams({"parent": "lab", "guaranteed": 16}, sibling={"parent": "lab"}) | {"lab": {"lend": 0}}
    world = Tenancy(nodes("a1 a2"), pod("outsider", **ROGUE), queues=queues)
    world.add(gang("sibling", 2, namespace="sibling"))
    assert (world.where("outsider"), world.where("sibling")) == ([], ["a1", "a2"])


@pytest.mark.parametrize("lend", [16, {"H100": 1}])
def test_a_queue_cannot_lend_what_it_is_not_guaranteed(lend):
    with pytest.raises(ValidationError, match="which it is not guaranteed"):
        Settings(queues={"red": {"guaranteed": 8, "lend": lend}})


def test_a_booked_queue_waits_no_longer_than_the_grace():
    world = lending(pod("kept", labels=KEPT, **ENDLESS, **ROGUE), BUDGET, lender={"weight": 1})
    times = {"from": timestamp(world.now), "until": timestamp(world.now + 7200)}
    world.reconfigure(queues=teams(), bookings=[{"name": "demo", "domain": "leaf=A", "queues": ["honest"]} | times])
    assert GRACE <= reclaim(world) <= GRACE + SOON


def test_a_borrower_cannot_hold_room_by_waiting_for_a_pod_of_its_own():
    world = lending(pod("slow", **ENDLESS, **ROGUE), names="a1 a2")
    world.add(gang("high", 2, priority=9, **ROGUE))
    assert world.reservations() == [("a1", "clearing"), ("a2", "clearing")]
    assert reclaim(world) == 0


def test_room_is_not_waited_for_on_top_of_a_pod_that_only_names_a_suspended_job():
    world = lending(job("parked", 1, spec={"suspend": True}, **ROGUE), pod("loan", **ROGUE))
    world.patch(
        "loan", metadata={"ownerReferences": [{"kind": "Job", "name": "parked", "uid": "parked", "controller": True}]}
    )
    assert reclaim(world) <= 90 + SOON


def test_a_loan_that_is_kept_as_a_lost_members_seat_is_recalled_too():
    world = lending(gang("loan", 2, **ROGUE), names="a1 a2", borrower={"guaranteed": 8})
    world.delete("loan-1")
    assert (world.reservations(), reclaim(world) <= SOON) == ([("a2", "replacement")], True)


def test_quota_and_a_metric_say_what_a_queue_is_owed_and_who_holds_it():
    world = lending(gang("loan", 3, labels=KEPT, **ROGUE), BUDGET, names="a1 a2 a3", lender={"guaranteed": 16})
    world.add([pod(f"lender-{at}", **HONEST) for at in range(3)])
    rows, metrics = {row.name: row for row in quota(world.facts(), QuotaQuery()).queues}, Metrics()
    (loan,) = rows["honest"].loans
    assert (rows["honest"].owed_gpus, rows["rogue"].owed_gpus) == (16, 0)
    assert (loan.queue, loan.amount, loan.jobs) == ("rogue", 24, ["rogue/loan"])
    assert loan.why == "a disruption budget delays the reclaim by up to 10 min"
    for owed in (16, 0):
        metrics.measure(world.facts())
        assert metrics.registry.get_sample_value("berth_queue_owed_gpus", {"queue": "honest"}) == owed
        world.wait(GRACE + 2 * SOON)
