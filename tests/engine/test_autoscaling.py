"""A gang gets the nodes that it lacks from an autoscaler, and nothing is bought that would not help."""

import pytest
from pydantic import ValidationError

from scheduler.model import keys
from scheduler.model.actions import Annotate, CancelScaleUp, RequestScaleUp, Signal
from scheduler.model.autoscaling import CONSUMES, KEEPING, REQUEST_KIND
from scheduler.model.indexes import LISTED
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from tests.autoscaler import LABELS, POOL, karpenter_buys, nodes_to_add, pooled, status
from tests.builders import ZONE, gang, node, nodes, pod, segments
from tests.world import World

GATED = {"schedulingGates": [{"name": keys.GANG}]}
KARPENTER = {"provisioning_class": ""}


def cloud(*documents, pool=None, protect=True, **settings):
    world = World(*documents, autoscaling={"pools": {"cloud": POOL | (pool or {})}, "protect": protect}, **settings)
    world.wait(5)
    return world


def requests(world):
    return [document for key, document in world.store.items() if key[0] == REQUEST_KIND]


def counts(world):
    return [request["spec"]["podSets"][0]["count"] for request in requests(world)]


def says(world, **reasons):
    world.patch(requests(world)[0]["metadata"]["name"], status=status(timestamp(world.now), **reasons))


def grant(world, *which):
    for at in which or range(len(requests(world))):
        granted = status(timestamp(world.now), Provisioned="CapacityIsProvisioned")
        world.patch(requests(world)[at]["metadata"]["name"], status=granted)


def marked(world):
    notes = {key[1]: one["metadata"].get("annotations", {}) for key, one in world.store.items() if key[0] == "Node"}
    return sorted(name for name, has in notes.items() if KEEPING.items() <= has.items())


def hidden(world, name):
    return bool(world.engine.filter(world.pods(name)[0], ["a1"]).error)


def test_only_the_missing_nodes_are_ordered_and_each_is_held_as_it_comes():
    world = cloud(nodes("a1"), gang("g", 3))
    (name,) = (request["metadata"]["name"] for request in requests(world))
    assert (counts(world), {one.annotations[CONSUMES] for one in world.pods()}) == ([2], {name})
    says(world, Provisioned="CapacityIsProvisioned")
    world.add(gang("thief", 1, nodeSelector={"kubernetes.io/hostname": "c1"}), pooled("c1"))
    assert "2 nodes on order from pool cloud, of which 1 came" in world.explain("g").reason
    world.wait(2)
    assert (world.where("thief"), marked(world)) == ([], ["c1"])
    world.add(pooled("c2"))
    world.wait(100)
    assert (sorted(world.where("g")), marked(world), counts(world)) == (["a1", "c1", "c2"], ["c1", "c2"], [2])
    world.delete("thief-0", "g-0", "g-1", "g-2")
    world.wait(2)
    assert (requests(world), marked(world), world.reservations()) == ([], [], [])


def test_scattered_nodes_do_not_satisfy_the_request():
    scattered = pooled("a1 b1")
    world = cloud(scattered, gang("g", 2, required="leaf"))
    (request,) = requests(world)
    assert (nodes_to_add(request, request["template"], scattered), world.reservations()) == (2, [])
    world.add(pooled("c1 c2"))
    assert world.where("g") == ["c1", "c2"]


@pytest.mark.parametrize(
    ("present", "waiting", "pool", "count"),
    [
        ([], gang("g", 4, 4, required="leaf"), {}, 2),
        (nodes("a1"), gang("g", 4, notes=segments(2, "leaf")), {}, 4),
        (nodes("a1", labels={ZONE: "z"}), gang("g", 3, required="zone"), {"labels": LABELS | {ZONE: "z"}}, 2),
        ([], gang("g", 2, required="nvlink"), {"together": ["nvlink"]}, 2),
        ([], gang("g", 2, tolerations=[{"key": "spot", "operator": "Exists"}]), {"taints": [{"key": "spot"}]}, 2),
        (nodes("a1"), [*gang("g", 3, count=2), gang("g", 3, 0, requests={"cpu": "1"})[2]], {}, 1),
    ],
    ids=["from nothing", "segments", "the pool's own zone", "a rack", "a taint", "a launcher"],
)
def test_how_many_are_ordered(present, waiting, pool, count):
    assert counts(cloud(present, waiting, pool=pool)) == [count]


@pytest.mark.parametrize(
    ("waiting", "options"),
    [
        (gang("g", 3), {"queues": {"default": {"limit": 16}}}),
        (
            gang("g", 3),
            {"queues": {"default": {"limit": {"L4": 8}}}, "pool": {"labels": {"nvidia.com/gpu.product": "L4"}}},
        ),
        (gang("g", 3, count=2), {}),
        (gang("g", 3, notes={keys.HOLD: "true"}), {}),
        (gang("g", 3), {"pool": {"max_nodes": 1}}),
        (gang("g", 2, 16), {}),
        (gang("g", 2, nodeSelector={"pool": "other"}), {}),
        (gang("g", 2), {"pool": {"taints": [{"key": "spot"}]}}),
        (gang("g", 2, required="leaf"), {"pool": {"together": []}}),
        (gang("g", 2, required="nvlink"), {}),
        (gang("g", 2, required="laef"), {}),
    ],
    ids=[
        "quota",
        "quota of the model",
        "incomplete",
        "held",
        "max_nodes",
        "size",
        "selector",
        "taint",
        "leaf",
        "nvlink",
        "typo",
    ],
)
def test_nothing_is_ordered_and_no_autoscaler_sees_it(waiting, options):
    assert counts(cloud(nodes("a1"), gang("g", 3))) == [2]
    world = cloud(nodes("a1"), waiting, **options)
    world.wait(100)
    assert (requests(world), hidden(world, "g")) == ([], True)


def test_a_gang_that_brings_its_own_request_is_left_to_it():
    world = cloud(nodes("a1"), gang("g", 2, notes={CONSUMES: "theirs"}))
    assert (requests(world), {one.annotations[CONSUMES] for one in world.pods()}) == ([], {"theirs"})


@pytest.mark.parametrize("options", [{"pool": {"max_nodes": 5}}, {"queues": {"default": {"limit": 40}}}], ids=str)
def test_orders_together_stay_within_the_pool_and_the_quota(options):
    world = cloud([gang(name, 2) for name in "fgh"], **options)
    world.wait(100)
    assert counts(world) == [2, 2]


@pytest.mark.parametrize(
    ("reasons", "come", "lasts", "why"),
    [
        ({"Failed": "Expired"}, "", 0, "the autoscaler failed: it says Expired"),
        ({"CapacityRevoked": "Revoked"}, "c1 d1", 0, "the nodes were taken back"),
        ({"Provisioned": "CapacityIsNotFound"}, "", 1795, "gave no nodes: it says CapacityIsNotFound"),
        ({"Provisioned": "CapacityIsFound"}, "", 120, "counted nodes that it cannot use"),
        ({"Provisioned": "CapacityIsProvisioned", "BookingExpired": "Expired"}, "", 900, "0 of 2 nodes came"),
        ({"Provisioned": "CapacityIsProvisioned"}, "c1 d1", 120, "not in the domain"),
    ],
    ids=["failed", "revoked", "no stock", "found", "expired", "wrong domain"],
)
def test_an_order_that_comes_to_nothing_is_dropped_and_made_again_after_a_rest(reasons, come, lasts, why):
    world = cloud(nodes("a1"), gang("g", 2, required="leaf"), max_earmarks=0)
    says(world, **reasons)
    world.add(pooled(come))
    if lasts:
        world.wait(lasts - 10)
        assert counts(world) == [2]
    world.wait(20)
    assert (requests(world), world.reservations(), marked(world)) == ([], [], [])
    assert why in world.explain("g").reason
    world.wait(60)
    assert counts(world) == [2]


def test_a_node_that_comes_after_the_booking_has_expired_is_still_held():
    world = cloud(gang("g", 2))
    says(world, Provisioned="CapacityIsProvisioned", BookingExpired="CapacityReservationTimeExpired")
    world.wait(800)
    world.add(pod("thief"), pooled("c1", gpus=0))
    world.add(pooled("c1"))
    world.add(pooled("c2"))
    assert (sorted(world.where("g")), world.where("thief")) == (["c1", "c2"], [])


def test_when_too_few_come_it_keeps_them_and_asks_for_the_rest():
    world = cloud(gang("g", 3))
    says(world, Provisioned="CapacityIsProvisioned")
    world.add(pooled("c1 c2"))
    first = requests(world)
    world.wait(920)
    assert (counts(world), requests(world)[:1], marked(world)) == ([3, 1], first, ["c1", "c2"])
    world.add(pooled("c3"))
    assert len(world.where("g")) == 3


def test_two_orders_share_out_the_nodes_by_leaf():
    world = cloud(nodes("a1"), gang("f", 2, required="leaf"), gang("g", 2, required="leaf"))
    grant(world)
    for name in ("c1", "d1", "d2", "c2"):
        world.add(pooled(name))
    assert (world.where("f"), world.where("g")) == (["c1", "c2"], ["d1", "d2"])


def test_a_gang_that_finds_room_elsewhere_cancels_its_order():
    world = cloud(nodes("a1 a2"), pod("busy", on="a2"), gang("g", 2))
    world.finish("busy")
    assert (len(world.where("g")), requests(world)) == (2, [])
    assert not any(CONSUMES in one.annotations for one in world.pods())


def test_a_running_gang_is_told_that_its_nodes_are_taken_back():
    world = cloud(gang("g", 2))
    grant(world)
    world.add(pooled("c1 c2"))
    says(world, CapacityRevoked="Revoked")
    assert (("g-0", "the autoscaler is taking back its nodes: it says Revoked") in world.events, requests(world)) == (
        True,
        [],
    )


def test_a_new_leader_takes_up_the_order_and_the_nodes_that_came():
    world = cloud(pooled("b1"), pod("busy", on="b1"))
    world.add(gang("g", 2))
    world.wait(5)
    grant(world)
    world.add(pooled("c1"), gang("thief", 1, nodeSelector={"kubernetes.io/hostname": "c1"}))
    before = requests(world)
    world.restart()
    world.wait(100)
    assert (requests(world), world.reservations(), world.where("thief")) == (before, [("c1", "scale-up")], [])


def test_a_request_whose_gang_went_while_berth_was_down_is_deleted():
    world = cloud(gang("g", 2))
    world.active = False
    world.restart()
    world.delete("g-0", "g-1")
    world.revive()
    world.wait(40)
    assert requests(world) == []


@pytest.mark.parametrize("lost", [RequestScaleUp, CancelScaleUp, Annotate])
def test_a_write_that_is_lost_is_made_again(lost):
    world = cloud()
    world.loses = lambda signal: isinstance(signal, lost)
    world.add(gang("g", 2))
    world.wait(10)
    if requests(world):
        says(world, Failed="Expired")
    world.loses = lambda _: False
    world.wait(130)
    (request,) = requests(world)
    assert {one.annotations[CONSUMES] for one in world.pods()} == {request["metadata"]["name"]}
    world.writes.clear()
    world.wait(600)
    assert [write for write in world.writes if isinstance(write, Signal)] == []


def test_gangs_and_spares_are_protected_and_only_berths_own_marks_are_cleared():
    theirs = {"karpenter.sh/do-not-disrupt": "true"}
    world = cloud(pooled("c1", metadata={"annotations": theirs}), pooled("c2 c3 d1"), node("e1"), pod("lone", on="d1"))
    world.add(gang("g", 2, required="leaf", notes={keys.SPARES: "1"}), gang("outside", 1, on=["e1"]))
    world.wait(2)
    assert marked(world) == ["c1", "c2", "c3"]
    world.restart()
    world.delete("g-0", "g-1")
    world.wait(2)
    assert [world.store["Node", name]["metadata"]["annotations"] for name in ("c1", "c2")] == [theirs, {}]


def test_switching_protection_off_clears_the_marks():
    world = cloud(pooled("c1 c2"), gang("g", 2))
    assert marked(world) == ["c1", "c2"]
    assert marked(cloud(list(world.store.values()), protect=False)) == []


def test_karpenter_buys_what_a_gang_with_room_in_part_lacks():
    world = cloud(nodes("a1 a2 a3 a4 a5"), gang("g", 8, **GATED), gang("huge", 20, **GATED), pool=KARPENTER)
    assert (karpenter_buys(world), requests(world), hidden(world, "g-")) == (3, [], False)
    assert all(one.gates for one in world.pods("huge"))
    world.add(pooled("c1 c2 c3"))
    assert len(world.where("g-")) == 8


def test_a_lone_pod_is_left_to_the_autoscaler_unless_it_is_over_quota():
    world = cloud(node("a1"), pod("busy", on="a1"), pod("lone", 4), pod("over"), queues={"default": {"limit": 12}})
    assert (requests(world), hidden(world, "lone"), hidden(world, "over")) == ([], False, True)


@pytest.mark.parametrize("pools", [True, False], ids=["no CRD", "no pools"])
def test_nothing_changes_without_the_crd_or_without_pools(pools):
    world = cloud() if pools else World()
    if pools:
        world.engine.remove((LISTED, "", REQUEST_KIND))
    world.add(pooled("c1 c2"), gang("runs", 2), gang("g", 2))
    world.wait(100)
    assert ([write for write in world.writes if isinstance(write, Signal)], hidden(world, "g-")) == ([], False)
    assert any("serves no ProvisioningRequest" in text for text in world.engine.snapshot().warnings) == pools


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"labels": {}}, "at least one label"),
        ({"allocatable": {"cpu": "lots"}}, "not a quantity"),
        ({"max": 1}, "max_nodes"),
    ],
)
def test_a_pool_that_is_badly_described_is_refused(change, said):
    with pytest.raises(ValidationError, match=said):
        Settings(autoscaling={"pools": {"cloud": POOL | change}})
