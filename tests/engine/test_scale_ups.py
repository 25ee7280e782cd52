"""Several orders at once, lone pods, and what a request must say for a real autoscaler to meet it."""

import pytest

from scheduler.model import keys
from scheduler.model.autoscaling import CONSUMED_BEFORE, CONSUMES, GKE_RESIZE
from scheduler.model.text import timestamp
from tests.autoscaler import LABELS, POOL, karpenter_buys, nodes_to_add, pooled, suits
from tests.builders import ZONE, gang, node, nodes, pod
from tests.claims import CHANNEL, device_template, nvidia_classes
from tests.engine.test_autoscaling import GATED, KARPENTER, cloud, counts, grant, marked, requests, says
from tests.job_controller import job
from tests.workloads.operators import in_leader_worker_set, leader_worker_set
from tests.world import START

DIRECT = {"schedulerName": "berth-direct"}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
NOT_READY = {"conditions": [{"type": "Ready", "status": "Unknown"}]}


def one_by_one(world, names, **options):
    for one in pooled(names, **options):
        world.add(one)


def template_of(world):
    return requests(world)[0]["template"]["template"]["spec"]


def test_nodes_go_to_the_order_that_was_granted():
    world = cloud(gang("big", 6), gang("small", 2))
    says(world, Provisioned="CapacityIsNotFound")
    grant(world, 1)
    one_by_one(world, "c1 c2")
    assert (counts(world), world.where("small")) == ([6, 2], ["c1", "c2"])


def test_nodes_that_came_just_before_the_grant_are_held_from_then_on():
    world = cloud(gang("g", 2))
    world.add(pooled("c1"))
    assert world.reservations() == []
    grant(world)
    assert world.reservations() == [("c1", "scale-up")]


def test_on_gke_a_node_goes_to_the_request_that_it_names():
    world = cloud(gang("f", 2), gang("g", 2))
    grant(world)
    for request, name in zip(requests(world), ("for-f", "for-g"), strict=True):
        world.patch(request["metadata"]["name"], status={"provisioningClassDetails": {"ResizeRequestName": name}})
    one_by_one(world, "c1 c2", labels={GKE_RESIZE: "for-g"})
    assert (world.where("f"), world.where("g")) == ([], ["c1", "c2"])


def test_with_karpenter_too_few_nodes_start_the_gang_that_they_can():
    world = cloud(gang("big", 6), gang("small", 2), pool=KARPENTER)
    one_by_one(world, "c1 c2 c3 c4")
    assert world.where("small") == ["c1", "c2"]


@pytest.mark.parametrize("pool", [{}, KARPENTER], ids=["with requests", "without"])
def test_the_nodes_of_an_order_that_has_stalled_are_open_to_others(pool):
    world = cloud(gang("big", 6), pool=pool | {"max_nodes": 6})
    grant(world)
    one_by_one(world, "c1 c2 c3 c4")
    world.add(gang("small", 2))
    world.wait(170)
    assert world.where("small") == []
    world.wait(20)
    assert (len(world.where("small")), len(world.reservations())) == (2, 0 if pool else 2)


def test_a_gang_whose_room_was_taken_asks_for_that_too():
    world = cloud(nodes("a1"), gang("g", 3))
    grant(world)
    world.add(gang("urgent", 1, priority=1000, preemptionPolicy="PreemptLowerPriority"))
    one_by_one(world, "c1 c2")
    world.wait(15)
    assert (world.where("urgent"), counts(world), marked(world)) == (["a1"], [2, 1], ["c1", "c2"])


@pytest.mark.parametrize("restarts", [False, True], ids=["one leader", "two"])
def test_a_running_gangs_request_stays_while_a_member_is_replaced_on_another_new_node(restarts):
    world = cloud(gang("g", 2))
    grant(world)
    world.wait(5)
    one_by_one(world, "c1 c2")
    (first,), (_, lost) = requests(world), gang("g", 2)
    world.wait(5)
    world.delete(world.where("g")[1], "g-1")
    world.add(lost)
    if restarts:
        world.restart()
    world.wait(60)
    assert (requests(world)[0], counts(world)) == (first, [2, 1])
    grant(world, 1)
    world.add(pooled("c3"))
    if restarts:
        world.restart()
    world.wait(100)
    assert (len(world.where("g")), counts(world)) == (2, [2, 1])
    assert [one.annotations[CONSUMES] for one in world.pods()] == [one["metadata"]["name"] for one in requests(world)]


def test_a_pool_with_a_label_that_comes_after_boot_grows_from_zero():
    world = cloud(gang("g", 2), pool={"labels": LABELS | H100})
    (request,) = requests(world)
    assert nodes_to_add(request, request["template"], []) == 2
    assert suits(request["template"], LABELS | H100)
    assert not suits(request["template"], LABELS | {"nvidia.com/gpu.product": "L4"})
    grant(world)
    world.add(pooled("c1", gpus=0))
    assert world.reservations() == [("c1", "scale-up")]


def test_the_template_asks_for_no_dra_device_and_tolerates_the_gpus_taint():
    claims = {"resourceClaims": [{"name": "channel", "resourceClaimTemplateName": "channel"}]}
    pool = {"allocatable": POOL["allocatable"] | {f"devices/{CHANNEL}": 1}}
    world = cloud(nvidia_classes(), device_template("channel", CHANNEL), gang("g", 2, **claims), pool=pool)
    (container,) = template_of(world)["containers"]
    assert sorted(container["resources"]["requests"]) == ["cpu", "memory", "nvidia.com/gpu"]
    assert template_of(world)["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    assert container["ports"][0]["hostPort"]


def test_a_request_belongs_to_the_job_or_else_to_all_its_pods():
    world = cloud(gang("bare", 2))
    world.controller.run(job("train", 2))
    world.wait(5)
    owners = [[(one["kind"], one["name"]) for one in made["metadata"]["ownerReferences"]] for made in requests(world)]
    assert owners == [[("Pod", "bare-0"), ("Pod", "bare-1")], [("Job", "train")]]


def test_a_request_under_the_older_key_is_the_gangs_own_too():
    assert requests(cloud(gang("g", 2, notes={CONSUMED_BEFORE: "theirs"}))) == []


def test_a_suspended_job_is_resumed_so_that_karpenter_sees_its_pods():
    world = cloud(nodes("a1 a2"), pool=KARPENTER)
    world.controller.run(job("train", 2))
    world.add(gang("urgent", 2, priority=1000))
    world.wait(3)
    world.delete(*(one.name for one in world.pods() if one.terminating))
    world.wait(30)
    assert (len(world.where("urgent")), karpenter_buys(world)) == (2, 2)


def test_karpenter_is_not_shown_a_leader_whose_workers_do_not_exist():
    late = leader_worker_set(3, spec={"startupPolicy": "LeaderReady"})
    world = cloud(late, in_leader_worker_set(0, 3, **GATED), pool=KARPENTER)
    assert "pool cloud grows only for pods that exist" in world.said("j-0")
    assert (karpenter_buys(world), world.reservations()) == (0, [])


def test_a_dead_node_is_left_for_the_autoscaler_to_remove():
    world = cloud(pooled("c1 c2"), gang("g", 2), pool={"max_nodes": 2})
    world.patch("c2", status=NOT_READY)
    world.wait(5)
    assert marked(world) == ["c1"]
    world.terminate("g-1")
    world.wait(100)
    assert marked(world) == ["c1"]


def test_ordering_ends_once_nodes_have_come_scattered_twice():
    world = cloud(gang("g", 2, required="leaf"), max_earmarks=0)
    for names in ("c1 d1", "e1 f1"):
        assert counts(world) == [2]
        grant(world)
        world.add(pooled(names))
        world.wait(200)
    world.wait(7200)
    assert (requests(world), "so no more are ordered" in world.said("g-0")) == ([], True)


def test_a_lone_pod_that_only_a_hold_keeps_out_gets_a_node():
    world = cloud(nodes("a1 a2"), gang("g", 1, notes={keys.SPARES: "1"}))
    world.add(pod("lone"))
    world.wait(5)
    assert (counts(world), world.where("lone")) == ([1], [])


def test_of_lone_pods_only_as_many_look_unschedulable_as_the_limit_lets_run():
    lone = [pod(f"p-{index}", **DIRECT) for index in range(6)]
    world = cloud(lone, pool=KARPENTER, queues={"default": {"limit": 8}})
    assert karpenter_buys(world) == 1
    world.add(pooled("c1"))
    world.wait(30)
    assert (len(world.where("p-")), karpenter_buys(world)) == (1, 0)
    world.delete(next(one.name for one in world.pods() if one.live), "c1")
    world.wait(30)
    assert karpenter_buys(world) == 1


def test_cluster_autoscaler_is_kept_from_those_that_kube_scheduler_has_marked():
    def seen():
        return sum(CONSUMES not in one.annotations for one in world.pods())

    world = cloud([pod(f"p-{index}") for index in range(6)], queues={"default": {"limit": 8}})
    assert seen() == 1
    world.reconfigure(queues={"default": {"limit": 24}})
    world.wait(5)
    assert seen() == 3


def test_a_gang_whose_nodes_are_on_order_is_not_told_that_it_never_fits():
    world = cloud(nodes("a1"), gang("g", 3))
    answer = world.explain("g")
    assert (answer.cause, "it waits for new nodes: needs 3 nodes" in answer.reason) == ("on-order", True)
    assert world.pods("g-0")[0].reported[0] == "OnOrder"


def test_nothing_is_ordered_into_a_booking():
    times = {"from": timestamp(START), "until": timestamp(START + 86400)}
    options = {"pool": {"labels": LABELS | {ZONE: "z"}}, "bookings": [{"name": "work", "domain": "zone=z", **times}]}
    world = cloud(node("a1", labels={ZONE: "z"}), gang("g", 2), **options)
    assert (requests(world), "pool cloud would add nodes booked by work" in world.said("g-0")) == ([], True)


BEYOND_THE_SETTINGS = {
    "has too little ephemeral-storage on a node": {"requests": {"ephemeral-storage": "10Gi"}},
    "does not match its selector on kubernetes.io/os": {"nodeSelector": {"kubernetes.io/os": "linux"}},
}


@pytest.mark.parametrize(("said", "options"), BEYOND_THE_SETTINGS.items(), ids=BEYOND_THE_SETTINGS)
def test_a_present_node_shows_what_the_settings_leave_out(said, options):
    world = cloud(gang("g", 3, **options))
    assert (requests(world), f"no nodes are ordered: pool cloud {said}" in world.said("g-0")) == ([], True)
    world.add(pooled("c1", labels={"kubernetes.io/os": "linux"}, size={"ephemeral-storage": "1Ti"}))
    world.wait(15)
    assert counts(world) == [2]


@pytest.mark.parametrize(
    ("pool", "required", "said"),
    [({"together": []}, "leaf", "is not said to keep its nodes in one leaf"), ({"max_nodes": 2}, "", "2 more nodes")],
)
def test_the_reason_says_why_nothing_is_ordered(pool, required, said):
    assert said in cloud(nodes("a1"), gang("g", 4, required=required), pool=pool).said("g-0")
