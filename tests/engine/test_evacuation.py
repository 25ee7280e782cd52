"""Jobs leave nodes that are being drained, have a fault or are about to go, whole and with no failure."""

import pytest

from scheduler.model import keys
from scheduler.queries.drain import drain
from scheduler.queries.models import DrainQuery, NoQuery
from scheduler.queries.overview import topology
from tests.builders import budget, gang, node, nodes, pod
from tests.engine.test_moves import MOVABLE, on
from tests.engine.test_notice import NOTICE, last_of, save, told
from tests.engine.test_operators import ray_pods
from tests.engine.test_suspension import exits, running
from tests.job_controller import job
from tests.workloads.operators import ray, ray_cluster
from tests.world import World

FAULT = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
MENDED = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "False"}]}}
BAD = {"bad_conditions": {"GpuMemWatch": "True"}}


def tainted(key):
    return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


def labelled(key, value):
    return {"metadata": {"labels": {key: value}}}


SPOT = tainted("aws-node-termination-handler/spot-itn")


def training(spare="b1 b2", notes=None, **settings):
    world = running(job("train", 2, notes=notes), **BAD, **settings)
    world.add(nodes(spare))
    return world


def ask_to_leave(world, name):
    world.patch(name, spec={"unschedulable": True})
    for one in world.pods():
        if one.node == name:
            world.annotate(one.name, {keys.DRAIN: f"{world.now:.0f}"})
    world.wait(2)


def plan(world, *names):
    return [(one.name, one.action, one.to) for one in drain(world.facts(), DrainQuery(nodes=names)).jobs]


def test_a_drained_job_moves_whole_to_the_room_that_was_predicted_and_held():
    world = training(notes=NOTICE)
    assert plan(world, "a1") == [("default/train", "moved", ["b1", "b2"])]
    ask_to_leave(world, "a1")
    world.add(pod("thief", priority=0))
    world.wait(200)
    assert (world.where("train"), world.where("thief")) == (["a1", "a2"], [])
    save(world, last_of(world, "train"))
    exits(world)
    assert (world.where("train"), world.controller.failures["train"], world.removed) == (["b1", "b2"], 0, [])


def test_with_nowhere_to_go_it_is_suspended_and_runs_once_the_node_is_back():
    world = training("")
    assert plan(world, "a1") == [("default/train", "suspended", [])]
    ask_to_leave(world, "a1")
    exits(world)
    assert "node a1 is being drained" in world.explain("train").reason
    world.patch("a1", spec={"unschedulable": False})
    world.wait(5)
    assert (world.where("train"), world.controller.failures["train"]) == (["a1", "a2"], 0)


@pytest.mark.parametrize("how", ["uncordoned", "taken back", "lapsed"])
def test_a_drain_that_ends_stops_nobody(how):
    world = training(notes={keys.NOTICE: "20m"}, queues={"default": {"max_notice": 1200}})
    ask_to_leave(world, "a1")
    assert None not in told(world, "train")
    if how == "uncordoned":
        world.patch("a1", spec={"unschedulable": False})
    for one in world.pods("train") if how == "taken back" else ():
        world.annotate(one.name, {keys.DRAIN: None})
    world.wait(2000)
    assert (world.where("train"), told(world, "train"), world.reservations()) == (["a1", "a2"], {None}, [])


def test_a_new_leader_goes_on_with_a_drain():
    world = training(notes=NOTICE)
    ask_to_leave(world, "a1")
    (stop_at,) = told(world, "train")
    world.wait(100)
    world.restart()
    world.wait(stop_at + 1 - world.now)
    exits(world)
    assert world.where("train") == ["b1", "b2"]


def test_a_drain_waits_for_a_disruption_budget():
    world = World(
        nodes("a1"), pod("web", on="a1", owner="ReplicaSet/web", labels={"app": "w"}), budget("b", {"app": "w"}, 0)
    )
    world.add(nodes("a2"))
    assert drain(world.facts(), DrainQuery(nodes=["a1"])).jobs[0].why == "it waits for its disruption budget"
    ask_to_leave(world, "a1")
    world.wait(100)
    assert world.removed == []
    world.add(budget("b", {"app": "w"}, 1))
    world.wait(6)
    assert world.removed == ["web"]


def test_the_forecast_says_which_jobs_would_fail_or_be_lost():
    world = training()
    world.add(pod("bare", 1, on="b1"), pod("web", 1, on="b1", owner="ReplicaSet/web", schedulerName="other"))
    answer = drain(world.facts(), DrainQuery(nodes=["a1", "b1"]))
    assert [(one.name, one.outcome) for one in answer.gangs] == [("default/train", "fails")]
    assert [(one.name, one.action, one.by_berth, one.why) for one in answer.jobs if one.action != "moved"] == [
        ("default/bare", "stays", True, "no controller would bring it back"),
        ("default/web", "evicted", False, ""),
    ]


def test_the_forecast_names_whom_a_drained_job_then_preempts():
    world = World(nodes("a1 b1 b2"))
    on(world, "b1 b2", job("other", 2))
    on(world, "a1", job("vital", 1, priority=10, retries=3))
    answer = drain(world.facts(), DrainQuery(nodes=["a1"]))
    assert [(one.name, one.outcome) for one in answer.gangs] == [("default/other", "preempted")]
    predicted = plan(world, "a1")
    ask_to_leave(world, "a1")
    for _ in range(3):
        exits(world)
    assert predicted == [("default/vital", "suspended", world.where("vital")), ("default/other", "preempted", [])]
    assert world.controller.is_suspended("other")


def test_a_fault_under_a_running_gang_shows_until_it_is_mended():
    world = training()
    world.patch("a1", **FAULT)
    explained = world.explain("train")
    assert (explained.state, "node a1 has GpuMemWatch=True" in explained.reason) == ("degraded", True)
    assert world.said(last_of(world, "train")) == "gang train is degraded: node a1 has GpuMemWatch=True"
    assert [one.name for one in topology(world.facts(), NoQuery()).nodes if one.state] == ["a1"]
    world.wait(600)
    assert world.where("train") == ["a1", "a2"]
    world.patch("a1", **MENDED)
    assert (world.explain("train").state, world.said(last_of(world, "train"))) == ("running", "gang train is placed")


@pytest.mark.parametrize(
    "mark",
    [
        FAULT,
        SPOT,
        tainted("karpenter.sh/disrupted"),
        tainted("cloud.google.com/impending-node-termination"),
        labelled("nvidia.com/gpu-driver-upgrade-state", "wait-for-jobs-required"),
        labelled("cloud.google.com/active-node-maintenance", "ONGOING"),
    ],
)
def test_a_movable_gang_is_moved_off_a_marked_node_whole(mark):
    world = training(notes=MOVABLE, queues={"default": {"min_runtime": 3600}})
    world.patch("a1", **mark)
    world.wait(20)
    exits(world)
    assert (world.where("train"), world.controller.failures["train"]) == (["b1", "b2"], 0)


def test_nobody_moves_for_a_fault_that_blinks_an_upgrade_that_only_waits_or_where_moves_are_off():
    world, off = training(notes=MOVABLE), training(notes=MOVABLE, defragmentation={"mode": "off"})
    world.patch("a2", **labelled("nvidia.com/gpu-driver-upgrade-state", "upgrade-required"))
    world.patch("a1", **FAULT)
    world.wait(10)
    world.patch("a1", **MENDED)
    off.patch("a1", **SPOT)
    for one in (world, off):
        one.wait(600)
        assert one.where("train") == ["a1", "a2"]


def test_with_a_fault_it_runs_on_until_there_is_room_of_its_own_model():
    world = training("", notes=MOVABLE)
    world.add(node("c1", product="NVIDIA-L4"))
    world.patch("a1", **FAULT)
    world.wait(600)
    assert not world.controller.is_suspended("train")
    world.add(nodes("a3"))
    world.wait(10)
    exits(world)
    assert sorted(world.where("train")) == ["a2", "a3"]


def test_an_imminent_end_cuts_the_notice_short_and_needs_no_room():
    world = training("", notes=MOVABLE | NOTICE)
    world.patch("a1", **SPOT)
    world.wait(59)
    assert not world.controller.is_suspended("train")
    world.wait(3)
    assert world.controller.is_suspended("train")


def test_an_end_that_becomes_imminent_brings_the_stop_forward():
    world = training(notes=MOVABLE | NOTICE)
    world.patch("a1", **FAULT)
    world.wait(30)
    world.patch("a1", **SPOT)
    world.wait(70)
    assert world.controller.is_suspended("train")


def test_pods_that_would_be_lost_are_left_on_a_marked_node():
    world = World(nodes("a1 a2"), gang("bare", 2, notes=MOVABLE), nodes("b1 b2"))
    world.patch(world.where("bare")[0], **SPOT)
    world.wait(600)
    assert world.removed == []


def test_a_job_that_may_not_be_moved_is_still_told_of_an_imminent_end():
    world = training(notes=NOTICE)
    world.patch("a1", **SPOT)
    world.wait(5)
    assert told(world, "train") == {world.now + 55}
    world.wait(300)
    assert (told(world, "train"), world.where("train")) == ({None}, ["a1", "a2"])


def test_a_gang_moves_onto_its_own_spare():
    world = running(job("train", 2, notes=MOVABLE | NOTICE | {keys.SPARES: "1"}), names="a1 a2 a3", **BAD)
    world.patch(broken := world.where("train")[0], **FAULT)
    world.wait(320)
    exits(world)
    assert sorted([broken, *world.where("train")]) == ["a1", "a2", "a3"]


def test_a_drain_takes_a_ray_clusters_workers_and_leaves_its_head_elsewhere():
    head = ray("head", "head", 0, nodeSelector={"kubernetes.io/hostname": "b1"})
    world = World(nodes("a1 a2"), nodes("b1", gpus=0), ray_cluster(replicas=2), head, ray_pods("w0", "w1")[1:])
    world.add(nodes("a3"))
    assert plan(world, "a1") == [("default/j", "evicted", ["a2", "a3"])]
    ask_to_leave(world, "a1")
    assert (sorted(world.removed), world.where("head")) == (["w0", "w1"], ["b1"])


def test_of_a_job_of_independent_pods_only_what_it_can_bear_to_lose_goes_alone():
    for retries, action in ((3, "evicted"), (0, "suspended")):
        document = job("sweep", 2, retries=retries)
        del document["spec"]["template"]["metadata"]["labels"][keys.GANG]
        world = running(document)
        assert plan(world, "a1")[0][:2] == ("default/sweep", action)
        ask_to_leave(world, "a1")
        assert (world.controller.is_suspended("sweep"), len(world.removed)) == (not retries, bool(retries))
