"""Berth stops only the work that it was asked to manage."""

import pytest

from scheduler.model import formats, keys
from scheduler.model.text import timestamp
from tests.builders import gang, merged, nodes, pod, template, thing
from tests.engine.tenancy import HONEST, ROGUE, Tenancy, teams
from tests.job_controller import job

THEIRS = {"schedulerName": "default-scheduler"} | ROGUE
CLAIMS = {
    "a guarantee": ({"guaranteed": 8}, {}),
    "a priority": ({"namespaces": ["honest", "rogue"]}, {"priority": 1000}),
    "urgency": ({"urgent": True}, {"priority": 1000}),
}


def beside(*documents, queue=None, **settings):
    return Tenancy(nodes("a1 a2 a3"), *documents, queues=teams(queue), urgent_priority=100, **settings)


def ranks(owner):
    return [pod(f"theirs-{at}", on=f"a{at + 1}", owner=owner, **THEIRS) for at in range(3)]


def their_job(retries):
    return job("theirs", 1, retries=retries, spec={"parallelism": 3, "completions": 3}, **THEIRS)


@pytest.mark.parametrize(("queue", "asks"), CLAIMS.values(), ids=CLAIMS)
def test_another_schedulers_job_is_not_touched(queue, asks):
    world = beside(their_job(6), ranks("Job/theirs"), queue=queue)
    world.add(pod("new", 1, **HONEST, **asks))
    world.wait(900)
    assert (world.removed, world.where("new")) == ([], [])
    assert "suspend" not in world.store["Job", "rogue", "theirs"]["spec"]


def test_the_lenders_reason_names_the_other_scheduler():
    world = beside(ranks(None), pod("new", 1, **HONEST), queue={"guaranteed": 8})
    assert "queue rogue has borrowed 24 GPUs (another scheduler placed its pods)" in world.said("new")


def test_with_the_setting_its_job_is_suspended_whole_whatever_it_could_bear():
    world = beside(their_job(6), ranks("Job/theirs"), queue={"guaranteed": 8}, preempt_other_schedulers=True)
    world.add(pod("new", 1, **HONEST))
    world.wait(5)
    assert (world.removed, world.store["Job", "rogue", "theirs"]["spec"]["suspend"]) == ([], True)


@pytest.mark.parametrize(("kind", "evicted"), [("StatefulSet", 3), ("Workflow", 3), ("ReplicaSet", 1)])
def test_with_the_setting_a_controller_that_cannot_be_suspended_loses_all_its_pods_but_for_replicas(kind, evicted):
    world = beside(ranks(f"{kind}/theirs"), queue={"guaranteed": 8}, preempt_other_schedulers=True)
    world.add(pod("new", 1, **HONEST))
    assert (world.seconds_until("new") < 60, len(world.removed)) == (True, evicted)


def test_with_the_setting_its_job_costs_all_its_pods():
    lone = pod("lone", on="b1", **THEIRS)
    world = beside(nodes("b1"), lone, queue={"guaranteed": 8}, preempt_other_schedulers=True)
    world.wait(100)
    world.add(their_job(6), ranks("Job/theirs"))
    world.wait(100)
    world.add(pod("new", 1, **HONEST))
    world.wait(5)
    assert world.removed == ["lone"]


def test_a_member_under_another_scheduler_shields_no_gang_and_is_left_running():
    world = beside(gang("loan", 3, **ROGUE), queue={"guaranteed": 8})
    world.add(pod("loan-shield", 0, on="a1", labels={keys.GANG: "loan"}, **THEIRS), pod("new", **HONEST))
    assert world.seconds_until("new") < 60
    assert (sorted(world.removed), world.where("loan")) == (["loan-0", "loan-1", "loan-2"], ["a1"])


def test_a_plan_record_does_not_make_another_schedulers_gang_berths_to_roll_back():
    record = formats.encode(formats.PlanRecord(1, "run", 0, 2, 2**33))
    bound, waiting = gang("theirs", 2, owner="StatefulSet/theirs", **THEIRS)
    bound = merged(bound, {"metadata": {"annotations": {keys.PLAN: record}}, "spec": {"nodeName": "a1"}})
    world = beside(thing("apps/v1", "StatefulSet", "theirs", {"replicas": 2, "template": template()}, **ROGUE))
    world.add(bound, waiting)
    world.wait(900)
    assert world.writes == []


def test_a_booking_stops_no_other_schedulers_pod_even_with_the_setting():
    world = beside(ranks(None), preempt_other_schedulers=True)
    times = {"from": timestamp(world.now), "until": timestamp(world.now + 7200)}
    world.reconfigure(queues=teams(), bookings=[{"name": "demo", "domain": "leaf=A", "queues": ["honest"]} | times])
    world.wait(900)
    assert world.removed == []
