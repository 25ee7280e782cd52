import pytest

from scheduler.model import keys
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.queries.capacity import capacity
from scheduler.queries.manifests import place_manifest
from scheduler.queries.models import CapacityQuery
from tests.builders import budget, decode, gang, nodes, pod
from tests.engine.test_contention import BORROWERS_EXIT
from tests.job_controller import job
from tests.world import START, World

HOUR = 3600
QUEUES = {"research": {}, "llm": {"parent": "research"}}
LLM = {"labels": {keys.QUEUE: "llm"}}


def booking(hours_ahead, domain="leaf=A", name="demo", **more):
    start = START + hours_ahead * HOUR
    return {"name": name, "domain": domain, "from": timestamp(start), "until": timestamp(start + 8 * HOUR)} | more


def booked(hours_ahead, *documents, names="a1 a2", **more):
    return World(nodes(names), *documents, queues=QUEUES, bookings=[booking(hours_ahead, **more)])


def test_in_the_lead_time_only_its_queues_and_work_that_ends_in_time_start_there():
    world = booked(2, names="a1 a2 a3", queues=["research"])
    world.add(pod("endless"), pod("cpu", 0), gang("late", 1, activeDeadlineSeconds=2 * HOUR))
    world.add(pod("short", activeDeadlineSeconds=HOUR), pod("own", **LLM))
    assert [one.name for one in world.pods() if one.live] == ["short", "own"]
    when = f"from {timestamp(START + 2 * HOUR)} until {timestamp(START + 10 * HOUR)}"
    assert f"3 nodes booked by demo {when}" in world.said("endless")
    assert f"there is room for it once the booking ends at {timestamp(START + 10 * HOUR)}" in world.said("late-0")
    assert world.explain("late").cause == "held"
    world.finish("short", "own")
    world.wait(10 * HOUR)
    assert [one.name for one in world.pods() if one.pending] == []


def test_before_the_lead_time_anything_starts_and_at_the_start_it_is_stopped_gently():
    world = booked(
        30,
        pod("own", 1, on="a1", **LLM),
        pod("agent", 0, on="a1", owner="DaemonSet/d"),
        names="a1 a2 a3",
        queues=["llm"],
    )
    world.controller.run(job("train", 2))
    world.add(pod("bare", 1))
    world.wait(30 * HOUR - 1)
    assert (len(world.where("train")), world.removed) == (2, [])
    world.wait(5)
    assert (world.controller.is_suspended("train"), world.removed) == (True, ["bare"])
    assert any(name == "bare" and text.startswith("leaf=A is booked by demo until") for name, text in world.events)
    world.delete(*(one.name for one in world.pods() if one.terminating))
    world.add(nodes("b1 b2"))
    assert (world.where("train"), world.controller.failures["train"], world.where("own")) == (["b1", "b2"], 0, ["a1"])


def test_a_gang_with_one_member_in_a_maintenance_booking_goes_whole():
    world = booked(30, gang("g", 2), names="a1 b1")
    world.wait(30 * HOUR + 1)
    assert sorted(world.removed) == ["g-0", "g-1"]


def test_work_that_cannot_be_stopped_is_reported_once_and_stopped_when_it_can_be():
    guarded = pod("db", on="a1", labels={"app": "db"}), budget("guard", {"app": "db"}, 0)
    world = booked(-1, *guarded, pod("foreign", on="a2", schedulerName="default-scheduler"))
    world.wait(600)
    assert sorted(text for _, text in world.events) == [
        "it runs on in the booking demo, as a disruption budget protects it",
        "it runs on in the booking demo, as another scheduler placed it",
    ]
    world.delete("guard")
    world.wait(10)
    assert world.removed == ["db"]


def test_nobody_is_preempted_for_work_that_the_booking_keeps_out():
    world = booked(2, pod("low", on="a1", priority=-1), names="a1")
    world.add(pod("high", priority=5))
    world.wait(60)
    assert world.removed == []


def test_a_start_estimate_knows_of_a_booking_that_comes_first():
    world = booked(4, pod("blocker", on="a1", activeDeadlineSeconds=3 * HOUR), gang("g", 2), lead=2 * HOUR)
    world.wait(700)
    assert f"it should start by {timestamp(START + 12 * HOUR + BORROWERS_EXIT)}" in world.said("g-0")


def test_a_booking_is_made_and_cancelled_while_berth_runs():
    world = World(nodes("a1"))
    world.reconfigure(bookings=[booking(1, "kubernetes.io/hostname=a1")])
    world.add(pod("p"))
    assert world.where("p") == []
    world.reconfigure(bookings=[])
    assert world.where("p") == ["a1"]


def test_overlaps_and_a_domain_without_nodes_are_reported():
    bookings = [booking(1), booking(3, "node=a1", "repair"), booking(20, name="later"), booking(1, "leaf=Z", "lost")]
    assert World(nodes("a1 a2"), bookings=bookings).place(1).warnings == [
        "booking lost matches no node: there is no leaf Z; there are A",
        "bookings demo and repair overlap on 1 node",
    ]


@pytest.mark.parametrize(
    ("bookings", "message"),
    [
        ([booking(1, queues=["lml"])], "booking demo names the unknown queue 'lml'"),
        ([booking(1), booking(20)], "two bookings are called demo"),
        ([booking(1, until=timestamp(START))], "ends before it starts"),
        ([booking(1, until="2027-03-01 09:00")], "timezone"),
        ([booking(1, "r03")], "pattern"),
        ([booking(1, form="x")], "unknown field 'form'; the valid ones are name, domain, from,"),
    ],
)
def test_a_bad_booking_gets_a_message_that_names_it(bookings, message):
    with pytest.raises(ValueError, match=message):
        Settings(bookings=bookings)


def test_work_that_can_be_stopped_safely_runs_until_the_booking_and_prefers_other_nodes():
    world = booked(8, names="a1 a2 a3 b1")
    world.add(pod("first", owner="ReplicaSet/web"))
    world.wait(3)
    world.controller.run(job("train", 2))
    world.add(pod("second", owner="ReplicaSet/web"))
    world.wait(3)
    assert (world.where("first"), len(world.where("train")), len(world.where("second"))) == (["b1"], 2, 1)
    world.wait(8 * HOUR + 5)
    assert (world.controller.is_suspended("train"), world.removed) == (True, ["second"])


def test_work_that_a_budget_would_keep_there_does_not_start_in_the_lead_time():
    world = booked(8, budget("web", {"app": "web"}, 0), pod("web", owner="ReplicaSet/web", labels={"app": "web"}))
    world.wait(3)
    assert "booked by demo" in world.said("web")


@pytest.mark.parametrize(("hours_ahead", "free", "kept"), [(30, 20, 0), (8, 8, 12), (-1, 8, 12)])
def test_capacity_shows_booked_gpus_apart_from_the_free(hours_ahead, free, kept):
    world = booked(hours_ahead, pod("own", 4, on="a1", **LLM), names="a1 a2 b1", queues=["llm"])
    answer = capacity(world.facts(), CapacityQuery())
    assert [(one.free, one.booked, one.unavailable) for one in answer.devices] == [(free, kept, 0)]
    assert answer.slots == free // 8


def test_the_answer_for_a_jobs_manifest_is_that_it_may_run_until_the_booking():
    world = booked(8)
    assert place_manifest(world.facts(), [decode(job("train", 2))]).fits
