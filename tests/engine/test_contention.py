import pytest

from scheduler.model import keys
from scheduler.model.actions import Remove, Work
from scheduler.model.text import timestamp
from scheduler.queues.shortfalls import FreedRoom
from tests.builders import LEAF, budget, decode, gang, node, nodes, pod, template, thing
from tests.world import START, World

BORROWERS_EXIT = 360
HIGH = {"priority": 10}


def evictions_end(world):
    world.wait(2)
    world.delete(*(pod.name for pod in world.pods() if pod.terminating))


def test_a_starving_gang_starts_when_the_last_blocker_ends_and_short_work_backfills():
    world = World(nodes("a1 a2 a3 a4"))
    for index in range(4):
        world.add(pod(f"old-{index}", activeDeadlineSeconds=2400))
        world.wait(600 if index < 3 else 0)
    world.add(gang("g", 4))
    for minute in range(5, 41, 5):
        world.wait(300)
        if minute % 10 == 0:
            world.finish(f"old-{minute // 10 - 1}")
        world.add(pod(f"stream-{minute}", activeDeadlineSeconds=2400))
        if minute == 15:
            world.add(pod("short", activeDeadlineSeconds=240))
            assert len(world.where("short")) == 1
            # The stream's deadlines put three of it ahead in line, but not ahead of the reservation.
            assert (
                "number 4 in line; 4 nodes reserved for it; "
                f"it should start by {timestamp(START + 4230 + BORROWERS_EXIT)}" in world.said("g-0")
            )
        if minute == 20:
            world.finish("short")
    assert (len(world.where("g")), world.where("stream")) == (4, [])


def test_a_jobs_deadline_counts_for_backfill():
    world = World(nodes("a1 a2"), pod("old", on="a1", activeDeadlineSeconds=5000), gang("g", 2))
    world.wait(601)
    for name, limit in (("long", 9000), ("short", 900)):
        spec = {"activeDeadlineSeconds": limit, "template": template()}
        job = thing("batch/v1", "Job", name, spec, annotations={keys.BACKFILL: "false"})
        world.add(job | {"status": {"startTime": timestamp(world.now)}}, pod(name + "-0", owner=f"Job/{name}"))
    assert (world.where("long"), world.where("short")) == ([], ["a2"])


def test_the_domain_that_frees_soonest_is_reserved():
    ends = {"a1": 9000, "a2": 800, "b1": 3000, "b2": 4000}
    world = World(
        nodes("a1 a2 b1 b2"), [pod(name + "p", on=name, activeDeadlineSeconds=end) for name, end in ends.items()]
    )
    world.add(gang("g", 2, required="leaf"))
    world.wait(601)
    assert world.reservations() == [("b1", "backfill"), ("b2", "backfill")]


def test_nothing_is_reserved_behind_work_that_never_ends():
    world = World(nodes("a1 a2"), pod("server", on="a1", restartPolicy="Always"), gang("g", 2))
    world.wait(7200)
    assert world.reservations() == []
    assert "its start time is unknown" in world.said("g-0")


def test_a_reservation_yields_to_higher_priority_and_does_not_expire():
    world = World(nodes("a1 a2"), pod("long", on="a1"), gang("g", 2), preemption="off")
    world.wait(601)
    world.add(pod("equal"), pod("urgent", 1, **HIGH))
    assert (world.where("equal"), world.where("urgent")) == ([], ["a2"])
    world.finish("urgent")
    world.wait(3 * 86400)
    world.finish("long")
    assert (world.where("equal"), world.where("g")) == ([], ["a1", "a2"])


def test_a_victim_gang_goes_whole():
    world = World(nodes("a1 a2 a3 a4"), gang("l1", 2), gang("l2", 2))
    world.add(gang("high", 2, **HIGH))
    evictions_end(world)
    assert sorted(world.removed) in (["l1-0", "l1-1"], ["l2-0", "l2-1"])
    assert len(world.where("high")) == 2
    assert all("preempted by default/high" in message for _, message in world.events)


def test_an_elastic_victim_only_shrinks():
    world = World(node("a1"), gang("low", 1, 1, count=8))
    world.add(pod("high", 1, **HIGH))
    evictions_end(world)
    assert (world.removed, world.where("high")) == (["low-7"], ["a1"])


def test_an_elastic_victim_goes_whole_rather_than_below_its_minimum():
    world = World(nodes("a1 a2 a3"), gang("low", 2, count=3))
    world.add(gang("high", 2, **HIGH))
    assert sorted(world.removed) == ["low-0", "low-1", "low-2"]


def test_a_cpu_pod_in_the_way_goes_too():
    world = World(nodes("a1 a2"), pod("v1", on="a1"), pod("v2", on="a2", requests={"cpu": "1"}))
    world.add(pod("v3", 0, on="a2", requests={"cpu": "180"}), pod("bystander", 0, on="a2"))
    world.add(gang("high", 2, required="leaf", **HIGH))
    evictions_end(world)
    assert (sorted(world.removed), world.where("high")) == (["v1", "v2", "v3"], ["a1", "a2"])


def test_one_eviction_is_enough_when_each_pod_fits_but_the_gang_does_not():
    world = World(nodes("a1 a2 b1 b2"), pod("va", on="a2"), pod("vb", on="b2"))
    world.add(gang("high", 2, required="leaf", **HIGH))
    evictions_end(world)
    (victim,) = world.removed
    assert [name[0] for name in world.where("high")] == [victim[1]] * 2


@pytest.mark.parametrize("restart", [False, True])
def test_room_stays_held_while_the_slow_victim_exits(restart):
    world = World(nodes("a1 a2"), pod("fast", on="a1"), pod("slow", on="a2", terminationGracePeriodSeconds=60))
    world.add(gang("high", 2, **HIGH))
    world.wait(1)
    world.delete("fast")
    if restart:
        world.restart()
    world.add(pod("fast-again"))
    world.wait(59)
    assert world.where("fast-again") == []
    world.delete("slow")
    assert (world.where("high"), len(world.removed)) == (["a1", "a2"], 2)


def test_lowest_priority_goes_first_then_least_work_lost():
    world = World(nodes("a1 a2 a3"), pod("old", on="a1"), pod("saved", on="a2"))
    world.wait(3000)
    world.patch("saved", metadata={"annotations": {"berth.dev/last-checkpoint": timestamp(world.now - 60)}})
    world.add(pod("young-but-middling", on="a3", priority=5))
    for index in range(3):
        world.add(pod(f"high-{index}", **HIGH))
        evictions_end(world)
    assert world.removed == ["saved", "old", "young-but-middling"]


AFFINE = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}}
SPARED = {
    "it would still not fit": ({"size": 3, **HIGH}, {}),
    "equal priority": ({"size": 2}, {}),
    "preemptionPolicy": ({"size": 2, "preemptionPolicy": "Never", **HIGH}, {}),
    "a constraint that Berth cannot check": ({"size": 2, "affinity": AFFINE, **HIGH}, {}),
    "a missing member": ({"size": 2, "count": 1, **HIGH}, {}),
    "turned off": ({"size": 2, **HIGH}, {"preemption": "off"}),
}


@pytest.mark.parametrize(("newcomer", "settings"), SPARED.values(), ids=SPARED)
def test_nobody_is_evicted(newcomer, settings):
    world = World(nodes("a1 a2"), gang("low", 2), **settings)
    world.add(gang("high", **newcomer))
    world.wait(60)
    assert (world.removed, world.reservations()) == ([], [])


def test_report_mode_names_the_victims():
    world = World(node("a1"), pod("low", on="a1"), gang("high", 1, **HIGH), preemption="report")
    assert "preemption would evict default/low" in world.said("high-0")
    assert (world.removed, world.reservations()) == ([], [])


def test_budgets_are_counted_over_the_whole_set():
    guarded = [pod(f"web-{index}", on=f"a{index}", labels={"app": "web"}) for index in (1, 2, 3)]
    world = World(nodes("a1 a2 a3 a4"), pod("batch", on="a4", priority=1), guarded, budget("web", {"app": "web"}, 1))
    world.add(gang("three", 3, **HIGH))
    world.wait(5)
    assert world.removed == []
    world.add(gang("two", 2, **HIGH))
    world.wait(5)
    assert sorted(name.split("-")[0] for name in world.removed) == ["batch", "web"]


def test_a_search_whose_cluster_has_changed_evicts_nobody():
    engine = World(nodes("a1 a2"), pod("low", on="a1")).engine
    for member in gang("high", 2, **HIGH):
        engine.apply(decode(member))
    (search,) = [action for action in engine.advance() if isinstance(action, Work)]
    found = search.run()
    engine.apply(decode(pod("foreign", on="a2", priority=99)))
    engine.work_finished(search, found)
    assert found.victims
    assert not any(isinstance(action, Remove) for action in engine.take_actions())


def test_built_in_preemption_may_not_act_for_or_against_a_gang():
    world = World(nodes("a1 a2"), gang("g", 1), pod("lone", on="a2"), gang("waiting", 2, count=1))
    victims = {"a1": [world.pods("g")[0].uid], "a2": [world.pods("lone")[0].uid]}
    assert world.engine.preempt(decode(pod("high", **HIGH)), victims) == ["a2"]
    assert world.engine.preempt(world.pods("waiting")[0], victims) == []


def test_an_event_does_not_plan_every_waiting_gang_again():
    world = World(nodes("a1 a2 a3"), gang("busy", 3), active=True)
    world.add([gang(f"w{index}", 2, schedulingGates=[{"name": "berth.dev/gang"}]) for index in range(40)])
    world.plans = 0
    world.finish("busy-0")
    assert world.plans == 0
    world.finish("busy-1")
    assert world.plans == 1


def of(queue):
    return {"labels": {"berth.dev/queue": queue}}


def test_a_queue_stops_at_its_limit():
    world = World(
        nodes("a1 a2 a3"), gang("g", 2, **of("red")), pod("lone", 1, **of("red")), queues={"red": {"limit": 16}}
    )
    assert "needs 1 GPU; queue red uses 16 GPUs of its limit of 16 GPUs" in world.said("lone")
    world.finish("g-0")
    assert len(world.where("lone")) == 1


def test_a_queue_at_its_limit_preempts_its_own_lower_priority():
    world = World(nodes("a1 a2"), pod("low", **of("red")), queues={"red": {"limit": 8}})
    world.add(pod("high", **of("red"), **HIGH))
    assert world.where("high") == []  # A node is free, but the queue is at its limit until the victim has gone.
    evictions_end(world)
    assert (world.removed, len(world.where("high"))) == (["low"], 1)


def test_idle_quota_is_lent_and_reclaimed_down_to_the_guarantee():
    queues = {"red": {"guaranteed": 16}, "blue": {"guaranteed": 16}}
    world = World(nodes("a1 a2 a3 a4"), [pod(f"red-{index}", **of("red"), **HIGH) for index in range(4)], queues=queues)
    assert len(world.where("red")) == 4
    world.add([pod(f"blue-{index}", **of("blue")) for index in range(3)])
    for _ in range(3):
        evictions_end(world)
    world.add(pod("red-again", **of("red"), **HIGH))
    world.wait(60)
    assert (len(world.where("red")), len(world.where("blue")), len(world.removed)) == (2, 2, 2)


def test_queues_take_turns_by_weighted_dominant_share():
    world = World(nodes("a1 a2 a3 a4"), gang("busy", 4), queues={"red": {"weight": 3}, "blue": {}})
    world.add([gang(f"{queue}{index}", 1, **of(queue)) for queue in ("blue", "red") for index in range(4)])
    world.finish(*(f"busy-{rank}" for rank in range(4)))
    assert (len(world.where("red")), len(world.where("blue"))) == (3, 1)


def test_pods_join_by_namespace_and_a_queue_can_be_closed_to_others():
    queues = {"red": {"namespaces": ["red"], "limit": 0, "guaranteed": {"cpu": "9999"}}}
    world = World(
        node("a1"), pod("inside", namespace="red"), pod("outside", **of("red")), pod("lost", **of("rde")), queues=queues
    )
    assert "limit of 0 GPUs" in world.said("inside")
    assert world.said("outside") == "queue red does not admit pods of namespace default; its namespace may use default"
    assert world.said("lost") == "unknown queue 'rde'; its namespace may use default"
    assert world.place(1).warnings == ["queues are guaranteed 9999 CPUs in all, but the cluster has 192 CPUs"]


def test_a_cpu_pod_avoids_stranding_gpus():
    world = World(node("a1"), node("cpu1", 0), pod("usual", 1, on="a1"))
    world.add(pod("cruncher", 0, requests={"cpu": "175"}))
    assert world.where("cruncher") == ["cpu1"]


def test_a_pod_that_takes_any_model_leaves_the_one_that_others_need():
    picky = {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-L40S"}}
    world = World(node("a1", product="NVIDIA-L40S"), node("b1"), pod("picky", 1, **picky))
    world.add(pod("easy", 1))
    assert world.where("easy") == ["b1"]


def test_a_gang_does_not_get_ahead_of_a_higher_priority_pod_that_came_with_it():
    world = World(node("a1"), gang("low", 1), pod("high", **HIGH))
    assert (world.where("high"), world.removed) == (["a1"], [])


def test_any_node_that_frees_in_the_reserved_domain_stays_free():
    world = World(nodes("a1 a2 a3 b1"), [pod(f"on-{name}", on=name) for name in ("a1", "a2", "a3", "b1")])
    world.add(gang("g", 2, required="leaf"))
    world.wait(1)
    world.add(pod("later"), pod("last"))
    world.wait(601)
    world.finish("on-a3", "on-b1")
    assert (("a3", "backfill") in world.reservations(), world.where("la")) == (True, ["b1"])


def test_a_reservation_behind_another_keeps_out_nothing_that_backfills_the_first():
    world = World(nodes("a1 a2"), pod("old", on="a1", activeDeadlineSeconds=9000), gang("g", 2))
    world.wait(700)
    world.add(pod("long"))
    world.wait(700)
    assert world.reservations() == [("a1", "backfill"), ("a2", "backfill"), ("a2", "backfill")]
    world.add(pod("short", activeDeadlineSeconds=60))
    assert world.where("short") == ["a2"]


def test_room_that_frees_elsewhere_wakes_no_pod_that_is_confined_to_other_nodes(monkeypatch):
    world = World(nodes("a1 b1"), pod("in-a", on="a1"), pod("in-b", on="b1"), max_earmarks=0)
    world.add([pod(f"w{index}", requests={"cpu": str(index + 1)}, nodeSelector={LEAF: "A"}) for index in range(30)])
    asked, gained = [], FreedRoom.gained
    monkeypatch.setattr(FreedRoom, "gained", lambda freed, lack: asked.append(lack) or gained(freed, lack))
    world.delete("in-b")
    assert (len(asked), world.where("w")) == (1, [])
    world.delete("in-a")
    assert world.where("w") == ["a1"]
