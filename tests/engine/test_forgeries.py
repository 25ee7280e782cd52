"""Nothing that a namespace's editor can write gains it another queue's GPUs, an earlier turn or held room."""

import pytest
from msgspec.structs import replace

from scheduler.model import formats, hami, keys
from scheduler.model.text import timestamp
from tests.builders import decode, gang, merged, nodes, pod
from tests.engine.tenancy import HONEST, ROGUE, Tenancy, teams
from tests.engine.test_suspects import reject, suspects, waiting
from tests.job_controller import job

ORGANISATION = {
    "research": {"guaranteed": 32},
    "rogue": {"parent": "research", "limit": 8, "namespaces": ["rogue"]},
    "open": {},
    "shared": {"namespaces": ["*"]},
}


def named(queue, **more):
    return {"labels": {keys.QUEUE: queue}} | more


@pytest.mark.parametrize(
    ("namespace", "queue", "default", "admitted"),
    [
        ("rogue", "research", {}, False),
        ("rogue", "open", {}, False),
        ("rogue", "default", {}, False),
        ("rogue", "shared", {}, True),
        ("unnamed", "research", {}, False),
        ("unnamed", "rogue", {}, False),
        ("unnamed", "open", {}, True),
        ("unnamed", "open", {"limit": 8}, False),
        ("unnamed", "shared", {"limit": 8}, True),
    ],
)
def test_which_queues_a_namespace_may_name(namespace, queue, default, admitted):
    world = Tenancy(
        nodes("a1"), pod("p", **named(queue, namespace=namespace)), queues=ORGANISATION | {"default": default}
    )
    assert (bool(world.where("p")), "does not admit" in world.said("p")) == (admitted, not admitted)


def test_another_schedulers_name_for_a_queue_that_is_closed_falls_back_to_its_own():
    asking = [pod(f"p-{at}", labels={"kai.scheduler/queue": "default"}, **ROGUE) for at in range(2)]
    assert len(Tenancy(nodes("a1 a2"), asking, queues=ORGANISATION | {"default": {}}).where("p")) == 1


@pytest.mark.parametrize("change", ["relabel", "strip", "restart"])
def test_a_pods_queue_is_fixed_at_its_bind(change):
    queues = {name: {"limit": 8, "namespaces": ["rogue"]} for name in ("first", "second")}
    world = Tenancy(nodes("a1 a2"), pod("running", **named("first", **ROGUE)), queues=queues)
    world.patch("running", metadata=named("second"))
    if change == "strip":
        world.annotate("running", {keys.BINDING: None})
    if change == "restart":
        world.restart()
    world.add(pod("more", **named("first", **ROGUE)))
    assert "queue first uses 8 GPUs of its limit" in world.said("more")


def test_a_record_is_worth_nothing_on_another_pod_or_once_changed():
    world = Tenancy(nodes("a1 a2 a3"), pod("honest", **HONEST), pod("changed", **ROGUE), queues=teams())
    copied, own = (
        world.store[world._key(name)]["metadata"]["annotations"][keys.BINDING] for name in ("honest", "changed")
    )
    world.add(pod("copy", on="a3", notes={keys.BINDING: copied}, **ROGUE))
    world.annotate("changed", {keys.BINDING: own.replace('"rogue"', '"honest"')})
    world.restart()
    assert {one.name: one.queue for one in world.facts().snapshot.pods.values()} == {
        "honest": "honest",
        "changed": "rogue",
        "copy": "rogue",
    }


def test_only_an_urgent_queue_may_use_the_urgent_priority():
    queues = teams({"guaranteed": 8}, serving={"urgent": True})
    world = Tenancy(nodes("a1"), pod("honest", **HONEST), queues=queues, urgent_priority=100)
    world.add(pod("rogue", priority=2**30, **ROGUE))
    world.wait(60)
    assert world.removed == []
    world.add(pod("incident", priority=100, namespace="serving"))
    assert world.seconds_until("incident") < 60


def starving(**settings):
    """An honest gang has reserved both nodes, and waits for one."""
    world = Tenancy(
        nodes("a1 a2"), pod("blocker", on="a1", activeDeadlineSeconds=7200, **HONEST), queues=teams(), **settings
    )
    world.add(gang("tiny", 2, 0, **ROGUE), gang("starving", 2, **HONEST))
    world.wait(610)
    assert world.reservations() == [("a1", "backfill"), ("a2", "backfill")]
    return world


def test_a_priority_does_not_pass_another_queues_reservation():
    world = starving()
    world.add(pod("rogue", priority=1000, **ROGUE))
    assert world.where("rogue") == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_larger_pod_is_no_repair_of_a_small_gang(restart):
    world = starving()
    world.finish("tiny-1", phase="Failed")
    if restart:
        world.restart()
        world.wait(5)
    world.add(pod("tiny-gpus", labels={keys.GANG: "tiny"}, notes={keys.GANG_SIZE: "2"}, **ROGUE))
    world.wait(30)
    assert world.where("tiny-gpus") == []


def test_repair_covers_only_the_shortfall_and_the_rest_wait_their_turn():
    world = Tenancy(nodes("a1 a2 a3"), gang("g", 2, **ROGUE), pod("filler", **HONEST), queues=teams({"guaranteed": 16}))
    world.add(pod("honest", preemptionPolicy="Never", **HONEST))
    world.delete("g-1", "filler", settle=False)
    world.add(gang("g", 2, count=4, **ROGUE)[1:])
    assert (len(world.where("g")), len(world.where("honest"))) == (2, 1)


def test_raising_a_running_gangs_size_is_no_shortfall_to_repair_or_to_hold_room_for():
    world = Tenancy(nodes("a1 a2 a3"), gang("g", 1, **ROGUE), queues=teams())
    world.annotate("g-0", {keys.GANG_SIZE: "3"})
    world.restart()
    assert world.reservations() == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_forged_plan_record_holds_no_room(restart):
    notes = {keys.PLAN: formats.encode(formats.PlanRecord(1, "run", 0, 3, 0))}
    world = Tenancy(nodes("a1 a2 a3"), gang("g", 3, count=1, on=["a1"], notes=notes, **ROGUE), queues=teams())
    if restart:
        world.restart()
    world.add(gang("honest", 2, **HONEST))
    assert world.where("honest") == ["a2", "a3"]


def test_a_pod_that_was_sent_to_a_full_node_leaves_no_seat_and_accuses_nobody():
    def member(rank, node, phase):
        notes = {keys.PLAN: formats.encode(formats.PlanRecord(1, "run", rank, 2, 0))}
        return merged(gang("g", 2, on=[node] * 2, notes=notes, **ROGUE)[rank], {"status": {"phase": phase}})

    world = Tenancy(
        nodes("a1 a2 a3"), pod("full", on="a2", **HONEST), member(0, "a1", "Running"), member(1, "a2", "Pending")
    )
    reject(world, "g-1", "OutOfnvidia.com/gpu")
    assert (world.reservations(), suspects(world)) == ([], {})


def test_hamis_word_for_a_failure_closes_no_node():
    world = Tenancy(nodes("a1 a2"), gang("g", 2, notes={hami.PHASE: "failed"}, **ROGUE))
    world.patch("g-1", status={"phase": "Pending"})
    assert suspects(world) == {}


def test_among_teams_a_pod_that_never_starts_keeps_only_its_own_job_away():
    world = Tenancy(nodes("a1 a2"), gang("g", 2, **ROGUE), queues=teams())
    waiting(world, "g-1", "ContainerCreating")
    world.wait(910)
    assert suspects(world) == {"a2": False}


def test_a_gang_keeps_no_more_spares_than_it_has_nodes():
    world = Tenancy(nodes("a1 a2 a3 a4"), gang("g", 1, notes={keys.SPARES: "32"}, **ROGUE))
    assert len(world.reservations()) == 1
    assert "it has 1 of 32 spares, as it runs on no more nodes" in world.said("g-0")


def test_one_old_pod_does_not_lend_its_age_to_a_gang():
    world = Tenancy(nodes("a1 a2 a3"), gang("running", 3, **HONEST), gang("late", 3, count=1, **ROGUE))
    world.wait(60)
    world.add(gang("earlier", 3, **HONEST))
    world.wait(60)
    world.add(gang("late", 3, **ROGUE)[1:])
    world.finish("running-0", "running-1", "running-2")
    assert len(world.where("earlier")) == 3


@pytest.mark.parametrize("trick", ["raising it", "naming a short job as its owner"])
def test_a_backfill_that_outstays_its_deadline_gives_way(trick):
    world = starving()
    world.controller.paused = trick != "raising it"
    world.controller.run(
        merged(
            job("short", 1, spec={"activeDeadlineSeconds": 600}, **ROGUE),
            {"status": {"startTime": timestamp(world.now)}},
        )
    )
    if world.controller.paused:
        world.add(pod("short-0", owner="Job/short", **ROGUE))
    else:
        world.patch("short", spec={"activeDeadlineSeconds": 10**6})
    assert world.where("short") == ["a2"]
    world.wait(6500)
    assert world.where("short") == ["a2"]
    world.wait(130)
    world.finish("blocker")
    assert world.seconds_until("starving", 2) <= 200


def suspended_with(record, size=1, **options):
    notes = {keys.SUSPENSION: formats.encode(record)}
    metadata = {"annotations": notes, "creationTimestamp": timestamp(1000)}
    return merged(job("forged", size, spec={"suspend": True}, **options, **ROGUE), {"metadata": metadata})


FORGED = formats.SuspensionRecord(1, "forged", "berth", 1000, "preempted", "default", priority=2**30)


@pytest.mark.parametrize("record", [FORGED, replace(FORGED, v=2, signature="0" * 32)], ids=["unsigned", "badly signed"])
def test_a_forged_suspension_is_resumed_in_its_ordinary_turn(record):
    world = Tenancy(nodes("a1"), pod("running", **HONEST), pod("before", **HONEST))
    world.wait(5)
    world.controller.run(suspended_with(record))
    world.wait(5)
    world.add(pod("after", **HONEST))
    for ending, starting in (("running", "before"), ("before", "forged")):
        assert (world.controller.is_suspended("forged"), world.reservations()) == (True, [])
        world.finish(ending)
        world.wait(1)
        assert [one.name.partition("-")[0] for one in world.pods() if one.live] == [starting]


def test_no_room_is_made_on_the_word_of_a_forged_suspension():
    world = Tenancy(nodes("a1 a2"), pod("running", **HONEST), suspended_with(FORGED, 2))
    world.wait(700)
    assert (world.reservations(), world.store["Job", "rogue", "forged"]["spec"]["suspend"]) == ([], False)


def test_room_is_hardly_held_for_a_forged_job_whose_pods_never_come():
    world = Tenancy(nodes("a1"), suspended_with(FORGED))
    world.add(pod("honest", **HONEST))
    assert world.seconds_until("honest") <= 15


def preempted():
    world = Tenancy(nodes("a1"))
    world.controller.run(job("old", 1, **ROGUE))
    world.wait(60)
    world.add(pod("honest", **HONEST))
    world.add(pod("high", priority=9, **HONEST))
    world.seconds_until("high")
    return world


def first_after_the_preemptor(world):
    world.wait(5)
    world.finish("high")
    world.wait(5)
    return [one.name.partition("-")[0] for one in world.pods() if one.live]


def test_berths_own_suspension_keeps_its_age_across_leaders():
    world = preempted()
    world.restart()
    assert first_after_the_preemptor(world) == ["old"]


def test_a_job_that_is_changed_while_suspended_loses_that_age():
    world = preempted()
    world.patch("old", spec={"backoffLimit": 1})
    assert first_after_the_preemptor(world) == ["honest"]


def test_a_pod_does_not_get_the_age_of_a_suspended_job_by_naming_it():
    world = preempted()
    world.add(pod("impostor", owner="Job/old", **ROGUE))
    assert first_after_the_preemptor(world) == ["honest"]


def test_a_pod_whose_annotations_leave_no_room_for_a_bind_is_not_bound():
    world = Tenancy(nodes("a1"), gang("g", 1, notes={"example.com/ballast": "é" * 131_000}, **ROGUE))
    assert (world.where("g"), "too near the limit of 256 KiB" in world.said("g-0")) == ([], True)


def test_reasons_events_and_records_name_no_other_namespaces_job():
    world = Tenancy(nodes("a1 a2"), queues=teams({"guaranteed": 16}))
    world.controller.run(job("secret-loan", 2, **ROGUE))
    members = enumerate(gang("secret-lender", 2, **HONEST))
    world.add(*(merged(member, {"metadata": {"uid": f"opaque-{rank}"}}) for rank, member in members))
    assert "another team's workload" in world.said("secret-lender-0")
    world.add(pod("behind", **ROGUE))
    world.wait(100)
    assert "preempted by another team's workload (priority 0, queue honest)" in world.shown_in("rogue")
    assert ("secret-lender" in world.shown_in("rogue"), "secret-loan" in world.shown_in("honest")) == (False, False)


def test_a_shared_kube_scheduler_may_not_preempt_across_queues_either():
    running = pod("honest", 0, on="a1", **HONEST), pod("own", 0, on="a2", **ROGUE)
    world = Tenancy(nodes("a1 a2"), *running, queues=teams())
    victims = {one.node: [one.uid] for one in world.pods()}
    assert world.engine.preempt(decode(pod("high", 0, priority=1000, **ROGUE)), victims) == ["a2"]
