"""Nodes whose HAMi plugin is down, has gone or has unlike cards, and what its webhook would have done for a pod."""

import pytest

from scheduler.model.amounts import CARD
from tests import hami
from tests.builders import merged, node, pod
from tests.engine.test_sharing import container, given
from tests.hami import GPU, REGISTER, fraction, register, shared_node
from tests.world import World, still

DIRECT = {"schedulerName": "berth-direct"}


@pytest.mark.parametrize("switched_on", [False, True])
def test_a_node_that_once_ran_hami_is_an_ordinary_one(switched_on):
    former = node("a1", metadata={"annotations": {REGISTER: register("a1", 8)}})
    world = World(former, pod("p-0", 4), pod("p-1", 4), hami=switched_on)
    assert (world.cards("p-0"), world.cards("p-1"), world.lock("a1")) == (("a1", []), ("a1", []), None)
    assert any(f"kubectl annotate node NAME {REGISTER}-" in text for text in world.ledger.fleet.warnings)


def plugin_offers(world, slots):
    world.patch("a1", status={"allocatable": {GPU: str(slots)}})


def test_pods_wait_while_the_plugin_is_down_and_the_node_is_not_held_against_them():
    world = World(shared_node("a1"))
    world.admits = lambda _: False
    world.add([fraction(f"p-{index}", 1000, **DIRECT) for index in range(4)])
    (first,) = (one.name for one in world.pods() if one.node)
    plugin_offers(world, 0)
    world.patch(first, status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})
    world.wait(120)
    waiting = [one for one in world.pods() if one.pending]
    assert [one.reported[0] for one in waiting] == ["Excluded"] * 3
    assert "1 node where HAMi's device plugin is down" in waiting[0].reported[1]
    assert not world.engine.keys("Avoidance")
    world.admits = lambda _: True
    plugin_offers(world, 80)
    world.wait(60)
    assert world.where("p-") == ["a1"] * 3


@pytest.mark.parametrize("own", [True, False], ids=["its own kube-scheduler", "a shared one"])
def test_a_pod_that_kube_scheduler_does_not_wake_for_the_plugins_return_still_starts(own):
    world = World(shared_node("a1"), own_kube_scheduler=own, take_over=False)
    plugin_offers(world, 0)
    world.refusal = f"0/1 nodes are available: 1 Insufficient {GPU}."
    world.add(fraction("p", 1000))
    schedule, world._schedule = world._schedule, lambda: False
    plugin_offers(world, 80)
    world.wait(31)
    assert bool(world.where("p")) == own
    world._schedule = schedule  # The end of its nomination wakes it.
    world.wait(10)
    assert world.where("p") == ["a1"]


def test_an_init_container_that_is_larger_than_the_main_one_shares_its_card():
    containers = {"initContainers": [container("load", 1, 10_000)], "containers": [container("main", 1, 8000)]}
    world = World(shared_node("a1", 1, memory=15_360), pod("p", **containers), fraction("fits", 5360))
    world.add(fraction("does-not", 1))
    assert (given(world, "p"), world.overcommitted()) == ([[("a1-0", 10_000, 0)], [("a1-0", 8000, 0)]], [])
    assert (world.where("fits"), world.where("does-not")) == (["a1"], [])


def test_an_init_container_has_the_card_of_the_container_to_which_the_kubelet_passes_it():
    running = [container("small", 1, 30_000), container("large", 1, 60_000)]
    world = World(shared_node("a1", 2), pod("p", initContainers=[container("load", 1, 50_000)], containers=running))
    (load,), (small,), (large,) = given(world, "p")
    assert load[0] == small[0] != large[0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"requests": {"nvidia.com/priority": "1"}}, "nvidia.com/priority is not honoured"),
        ({"notes": {"hami.io/gpu-scheduler-policy": "mutex"}}, "the GPU policy mutex is not honoured"),
    ],
)
def test_what_only_hamis_own_scheduler_does_is_reported(options, said):
    world = World(shared_node("a1"), pod("p", 1, **options))
    assert (world.where("p"), [text for _, text in world.events if text.startswith(said)] != []) == (["a1"], True)


def two_models():
    cards = (
        register("t", 1, 16_000, type="NVIDIA-Tesla T4"),
        register("a", 1, 24_000, type="NVIDIA-NVIDIA A10", index=1),
    )
    both = f"{cards[0][:-1]}, {cards[1][1:]}"
    return merged(shared_node("a1", 2, product="Tesla-T4"), {"metadata": {"annotations": {REGISTER: both}}})


def test_unlike_cards_count_each_as_its_own_model():
    world = World(two_models(), fraction("p", 18_000))
    used = {
        model: parts / CARD for model, parts in world.ledger.usage.by_account["default"].items() if "NVIDIA" in model
    }
    assert used == {"NVIDIA-NVIDIA-A10": 0.75}
    assert {"NVIDIA-TESLA-T4": CARD, "NVIDIA-NVIDIA-A10": CARD}.items() <= world.ledger.capacity().items()


def test_a_limit_on_one_of_a_nodes_models_holds_and_leaves_the_other_open():
    world = World(two_models(), queues={"default": {"limit": {"A10": 0}}})
    world.add(fraction("large", 18_000), fraction("small", 1000, notes={"nvidia.com/use-gputype": "T4"}))
    assert (world.where("large"), hami.cards_of(world.store[world._key("small")])) == ([], [0])


def test_a_node_with_two_models_under_nvidias_plugin_has_whole_gpus():
    labels = {"nvidia.com/gpu.count": "2", "nvidia.com/gpu.sharing-strategy": "none"}
    assert still(node("a1", 4, labels=labels)).place(1, 4).fits
