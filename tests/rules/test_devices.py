from itertools import permutations

import pytest

from tests import claims
from tests.builders import gang, node, nodes, pod
from tests.claims import CHANNEL, allocated, channel_slice, device_claim, device_template, gpu_slice, nvidia_classes
from tests.world import World, chosen, still

GPUS, MIG = "gpu.nvidia.com", "mig.nvidia.com"


def from_template(name):
    return {"resourceClaims": [{"name": "device", "resourceClaimTemplateName": name}]}


def by_name(name):
    return {"resourceClaims": [{"name": "device", "resourceClaimName": name}]}


def with_channels(names):
    return [nodes(names), [channel_slice(name) for name in names.split()], device_template("channel", CHANNEL)]


def test_members_that_each_claim_a_channel_go_one_to_a_node_in_the_first_plan():
    names = [f"a{index:02}" for index in range(18)]
    world = World(with_channels(" ".join(names)), nvidia_classes(), gang("g", 18, 1, **from_template("channel")))
    assert (world.where("g"), world.plans) == (names, 1)


def test_a_channel_in_use_is_counted_whatever_the_order_of_arrival():
    taken = allocated(device_claim("taken", CHANNEL), "a1", "compute-domain.nvidia.com", "channel-0")
    parts = [with_channels("a1 a2"), nvidia_classes(), taken, pod("p", 1, **from_template("channel"))]
    assert {tuple(chosen(still(list(order)).explain("p"))) for order in permutations(parts)} == {("a2",)}


def test_a_pod_is_evicted_for_its_channel():
    taken = allocated(device_claim("taken", CHANNEL), "a1", "compute-domain.nvidia.com", "channel-0")
    world = World(with_channels("a1"), nvidia_classes(), taken, pod("holder", 1, on="a1", **by_name("taken")))
    world.add(pod("bystander", 1, on="a1"), gang("urgent", 1, 1, priority=1000, **from_template("channel")))
    world.wait(5)
    assert world.removed == ["holder"]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], 'resourceclaim "c" not found'),
        ([device_claim("c", "typo")], 'deviceclass "typo" not found'),
        ([device_claim("c", GPUS, deletionTimestamp=claims.A_WHILE_AGO)], 'resourceclaim "c" is being deleted'),
    ],
)
def test_a_gang_whose_device_claim_is_unusable_holds_nothing(objects, reason):
    world = World(node("a1", 0), gpu_slice("a1", 8), nvidia_classes(), objects, gang("g", 1, 0, **by_name("c")))
    assert reason in world.said("g-0")
    assert (world.reservations(), world.where("g")) == ([], [])


def test_a_gpu_that_is_published_whole_and_in_halves_is_not_free_once_a_half_is_taken():
    world = still(node("a1", 0), gpu_slice("a1", 1, halved=True), nvidia_classes())
    world.add(device_template("whole", GPUS), device_template("half", MIG))
    world.add(pod("wants-whole", 0, **from_template("whole")), pod("wants-half", 0, **from_template("half")))

    def fitting():
        return [world.explain(name).fits for name in ("wants-whole", "wants-half")]

    assert fitting() == [True, True]
    world.add(allocated(device_claim("taken", MIG), "a1", GPUS, "gpu-0-half-0"))
    assert (fitting(), world.explain("wants-whole").cause) == ([False, True], "full")
    world.add(allocated(device_claim("taken", GPUS), "a1", GPUS, "gpu-0"))
    assert fitting() == [False, False]
    world.delete("taken")
    assert fitting() == [True, True]


def test_a_class_that_answers_for_an_extended_resource_has_one_pool_for_both_ways_of_asking():
    world = still(node("a1", 0), gpu_slice("a1", 4), nvidia_classes(), device_template("two", GPUS, 2))
    assert not world.place(1, 4, gpu_resource="nvidia.com/gpu").fits
    world.add(nvidia_classes(extended=True))
    assert world.place(1, 4, gpu_resource="nvidia.com/gpu").fits

    implicit = device_claim("made", GPUS, annotations={"resource.kubernetes.io/extended-resource-claim": "true"})
    world.add(pod("plain", 1, on="a1"), allocated(implicit, "a1", GPUS, "gpu-0"))
    world.add(pod("claims-two", 0, **from_template("two")))
    assert [world.place(1, gpus).fits for gpus in (3, 4)] + [world.explain("claims-two").fits] == [True, False, True]
    world.add(pod("plain-too", 2, on="a1"))
    assert not world.explain("claims-two").fits
    assert world.facts().snapshot.capacity["gpu"] == 4


def test_a_class_can_be_asked_for_by_its_own_name():
    members = gang("g", 2, 1, requests={f"deviceclass.resource.kubernetes.io/{CHANNEL}": "1"})
    assert chosen(still(with_channels("a1 a2"), nvidia_classes(), members).explain("g")) == ["a1", "a2"]


def test_a_class_of_one_model_counts_only_that_model_and_counts_it_as_gpus():
    of_model = f"device.driver == '{GPUS}' && device.attributes['{GPUS}'].productName == 'L4'"
    world = still(
        nodes("a1 a2", gpus=0), gpu_slice("a1", 8), gpu_slice("a2", 8, "L4"), claims.device_class("l4", of_model)
    )
    world.add(device_template("t", "l4", 2), pod("p", 0, **from_template("t")))
    (asking,) = world.facts().snapshot.pods.values()
    assert (chosen(world.explain("p")), asking.size.gpu, asking.shape.not_checked) == (["a2"], 2, ())


@pytest.mark.parametrize(
    "expression", ["device.driver == 'a' || device.driver == 'b'", "device.driver == 'a' && !(true && false)", "true"]
)
def test_a_class_with_other_selectors_is_not_counted_and_says_so(expression):
    world = still(node("a1"), claims.device_class("odd", expression), device_template("t", "odd"))
    world.add(pod("p", **from_template("t")))
    answer = world.explain("p")
    assert (answer.fits, answer.not_checked[0]) == (True, "the CEL selectors of DeviceClass odd")


def test_devices_on_the_network_are_not_counted_and_it_says_so():
    on_the_network = channel_slice("pool")
    on_the_network["spec"] |= {"nodeName": "", "allNodes": True}
    world = still(node("a1"), on_the_network, nvidia_classes(), device_template("t", CHANNEL))
    world.add(pod("p", **from_template("t")))
    answer = world.explain("p")
    assert answer.fits
    assert "that several nodes or claims can share" in answer.not_checked[0]


def test_more_pods_than_a_claim_can_be_reserved_for_are_not_vouched_for():
    taken = allocated(device_claim("c", GPUS), "a1", GPUS, "gpu-0")
    world = still(node("a1", 0), gpu_slice("a1", 1), nvidia_classes(), taken, pod("p", 0, **by_name("c")))
    world.add([pod(f"user-{index}", 0, on="a1", **by_name("c")) for index in range(255)])
    assert world.explain("p").not_checked == []
    world.add(pod("one-more", 0, on="a1", **by_name("c")))
    assert world.explain("p").not_checked == ['the limit of 256 pods on resourceclaim "c"']


def test_members_that_share_a_claim_share_its_node_and_its_device():
    world = still(nodes("a1 a2", gpus=0), gpu_slice("a2", 1), nvidia_classes(), device_claim("c", GPUS))
    world.add(gang("g", 3, 0, **by_name("c")))
    assert chosen(world.explain("g")) == ["a2"] * 3


def test_a_shared_gpu_has_room_for_what_its_claims_have_not_consumed():
    world = still(node("a1", 0), claims.shared_slice("a1", 2), nvidia_classes(), device_template("whole", GPUS))
    world.add(pod("whole", 0, **from_template("whole")))
    for size in (30, 50):
        world.add(claims.share_claim(f"of-{size}", size), pod(f"wants-{size}", 0, **by_name(f"of-{size}")))

    def fitting():
        return [world.explain(name).fits for name in ("wants-30", "wants-50", "whole")]

    world.add(claims.share_claim("first", 50, on=("a1", "gpu-0")))
    assert (fitting(), "capacity" in str(world.explain("wants-30").not_checked)) == ([True, True, True], False)
    world.add(claims.share_claim("second", 40, on=("a1", "gpu-1")))
    assert fitting() == [True, False, False]
    world.add(claims.share_claim("third", 20, on=("a1", "gpu-1")), claims.share_claim("last", 1, on=("a1", "gpu-0")))
    assert fitting() == [False, False, False]
    world.delete("first", "last")
    assert fitting() == [True, True, True]


def test_a_gpu_that_is_shared_on_terms_that_berth_does_not_know_is_left_to_kube_scheduler():
    published = claims.shared_slice("a1", 1)
    published["spec"]["devices"][0]["capacity"]["memory"]["requestPolicy"] = {"default": "8Gi", "validValues": ["8Gi"]}
    world = still(node("a1", 0), published, nvidia_classes(), claims.share_claim("c", 8), pod("p", 0, **by_name("c")))
    assert "requests for a device's capacity" in world.explain("p").not_checked
