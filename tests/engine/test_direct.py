"""Pods that Berth binds with no kube-scheduler, and those that it takes over from its own."""

from unittest.mock import Mock

import pytest
from pydantic import ValidationError

from scheduler.cluster import resolution
from scheduler.kube.scheduler_config import scheduler_config
from scheduler.model import keys
from scheduler.model.actions import Annotate, Bind, MarkScheduled, Nominate, ReserveVolume
from scheduler.model.settings import Settings
from tests.autoscaler import POOL
from tests.builders import claim_template, device_slice, gang, node, nodes, pod
from tests.claims import HOSTNAME, SELECTED_NODE, claim, mount, storage_class, volume
from tests.pod_rules import ZONE, apart, of_gang, spread
from tests.world import World
from topology.errors import InputError

DIRECT = {"schedulerName": "berth-direct"}
GATED = {"schedulingGates": [{"name": keys.GANG}]}
UNKNOWN = {"volumes": [{"name": "share", "azureFile": {"secretName": "s", "shareName": "s"}}]}


def kinds(world):
    return [type(write) for write in world.writes]


def scheduled(world, name):
    conditions = world.store[world.pods(name)[0].key]["status"].get("conditions", [])
    return next((one for one in conditions if one["type"] == "PodScheduled"), {})


@pytest.mark.parametrize("options", [{}, GATED], ids=["ungated", "gated"])
def test_each_pod_costs_one_bind_and_nothing_else(options):
    world = World(nodes("a1 b1 b2 c1"))
    world.add(gang("g", 2, **DIRECT, **options), pod("small", 1, **DIRECT), pod("web", 0, **DIRECT))
    world.wait(60)
    assert (world.where("g"), kinds(world)) == (["b1", "b2"], [Bind] * 4)


def test_both_paths_share_one_line_and_one_quota():
    world = World(nodes("a1 a2 a3"), pod("first", on="a1"), queues={"default": {"limit": 16}})
    world.add(gang("old", 2))
    world.wait(1)
    world.add(gang("new", 2, **DIRECT))
    assert "limit" in world.said("new-0")
    world.delete("first")
    assert (len(world.where("old")), world.where("new")) == (2, [])


def test_a_gang_with_members_on_both_paths_waits_for_kube_scheduler():
    world = World(nodes("a1 a2"))
    world.forbids = lambda *_: True
    world.add(gang("g", 2)[0], gang("g", 2, **DIRECT)[1])
    assert world.where("g") == []
    world.forbids = lambda *_: False
    world.wait(5)
    assert world.where("g") == ["a1", "a2"]


def test_a_pod_that_waits_is_marked_as_kube_scheduler_would_and_only_once():
    world = World(nodes("a1"), pod("busy", on="a1"), pod("p", **DIRECT))
    said = world.said("p")
    assert scheduled(world, "p") | {"status": "False", "reason": "Unschedulable"} == scheduled(world, "p")
    assert scheduled(world, "p")["message"] == f"berth: {said}"
    world.writes.clear()
    world.restart()
    world.wait(60)
    assert world.writes == []
    world.delete("busy")
    assert scheduled(world, "p")["status"] == "True"


def test_a_gang_that_new_nodes_would_not_help_does_not_look_unschedulable():
    world = World(gang("g", 2, **DIRECT), autoscaling={"pools": {"cloud": POOL}}, queues={"default": {"limit": 8}})
    world.wait(5)
    assert (scheduled(world, "g-0")["status"], scheduled(world, "g-0")["reason"]) == ("False", "OverQuota")


@pytest.mark.parametrize("members", [[pod("g", **DIRECT)], gang("g", 2, **DIRECT)], ids=["alone", "gang"])
def test_anothers_gate_is_honoured_and_its_condition_left_alone(members):
    world, name = World(nodes("a1 a2")), members[0]["metadata"]["name"]
    world.add(members[0] | {"spec": members[0]["spec"] | {"schedulingGates": [{"name": "example.com/q"}]}}, members[1:])
    world.wait(30)
    assert (world.where("g"), scheduled(world, name)) == ([], {})
    world.patch(name, spec={"schedulingGates": []})
    assert len(world.where("g")) == len(members)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]}, "its DRA claims"),
        (UNKNOWN, "spec.volumes.azureFile, a field that Berth does not know"),
        ({"tolerations": [{"key": "k", "operator": "Near", "value": "1"}]}, "the toleration operator Near"),
    ],
)
def test_nothing_is_bound_or_evicted_on_a_guess(options, cause):
    world = World(nodes("a1"), device_slice("a1", 8), claim_template("gpus", 1), pod("low", on="a1"))
    world.add(pod("p", priority=9, **DIRECT, **options), gang("g", 2, 0, **DIRECT, **options))
    for name in ("p", "g-0"):
        assert f"needs a kube-scheduler, for {cause}; use schedulerName: berth" in world.said(name)
    assert (world.where("p"), world.where("g"), world.removed, world.reservations()) == ([], [], [], [])


def test_rules_between_pods_hold_among_pods_that_come_together():
    web = {"app": "web"}
    world = World([node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "a3", "b1")])
    world.add([pod(f"web-{index}", 1, labels=web, **DIRECT, **apart(web)) for index in range(5)])
    world.add(gang("g", 4, 1, **DIRECT, **spread(of_gang("g"), ZONE)))
    assert sorted(world.where("web")) == ["a1", "a2", "a3", "b1"]
    assert sorted(name[0] for name in world.where("g")) == list("aabb")


def finish_binding(world, claim_name, volume_name):
    """As Kubernetes' volume controller does."""
    done = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "status": {"phase": "Bound"}}
    world.patch(claim_name, spec={"volumeName": volume_name}, **done)


def with_claims(of_class, **options):
    members = gang("g", 2, 4, **DIRECT, **options)
    for rank, member in enumerate(members):
        member["spec"]["volumes"] = [mount(f"data-{rank}")]
    return [claim(f"data-{rank}", of_class) for rank in range(2)], members


def selected(world, name):
    return world.store["PersistentVolumeClaim", "default", name]["metadata"]["annotations"].get(SELECTED_NODE)


def provision(world, name):
    made = volume(f"for-{name}", "fast", driver="csi", reach={HOSTNAME: selected(world, name)}, claim=f"default/{name}")
    finish_binding(world, name, f"for-{name}")  # The two watches can be in either order.
    world.add(made)


def test_the_smallest_free_volumes_are_taken_and_the_gang_waits_for_all_of_them():
    disks = [volume(f"disk-{size}", "local", size, reach={HOSTNAME: "b1"}) for size in (9, 2, 3)]
    world = World(nodes("a1 b1"), storage_class("local"), disks)
    world.add(*with_claims("local"))
    assert [write.volume for write in world.writes] == ["disk-2", "disk-3"]
    finish_binding(world, "data-0", "disk-2")
    assert world.where("g") == []
    finish_binding(world, "data-1", "disk-3")
    assert world.where("g") == ["b1", "b1"]


def test_a_volume_that_is_made_again_under_its_name_is_free_again():
    disk = volume("disk", "local", reach={HOSTNAME: "a1"})
    world = World(nodes("a1"), storage_class("local"))
    for name in ("first", "second"):
        world.add(disk, claim(f"{name}-data", "local"), pod(name, volumes=[mount(f"{name}-data")], **DIRECT))
        assert world.writes[-1].subject.name == f"{name}-data"
        world.delete(name, f"{name}-data", "disk")


@pytest.mark.parametrize(("of_class", "write"), [("local", ReserveVolume), ("fast", Annotate)])
def test_a_lost_write_for_a_volume_is_sent_again(of_class, write):
    disks = [volume(f"disk-{index}", "local", reach={HOSTNAME: "a1"}) for index in range(2)]
    world = World(nodes("a1"), storage_class("local"), storage_class("fast", "csi"), disks)
    world.loses = lambda signal: True
    world.add(*with_claims(of_class))
    world.loses = lambda signal: False
    world.wait(30)
    assert kinds(world).count(write) == 4


def test_a_provisioner_that_turns_a_node_down_gets_another():
    world = World(nodes("a1 a2"), storage_class("fast", "csi"), claim("data", "fast"))
    world.add(pod("p", volumes=[mount("data")], **DIRECT))
    assert selected(world, "data") == "a1"
    world.patch("data", metadata={"annotations": {SELECTED_NODE: ""}})
    assert 'the provisioner of persistentvolumeclaim "data" turned down node a1' in world.said("p")
    world.wait(5)
    provision(world, "data")
    assert world.where("p") == ["a2"]


def test_a_node_is_turned_down_though_no_pass_saw_it_selected():
    world = World(nodes("a1 a2"), storage_class("fast", "csi"), claim("data", "fast"))
    world.loses = lambda signal: True
    world.add(pod("p", volumes=[mount("data")], **DIRECT))
    world.loses = lambda signal: False
    world.patch("data", settle=False, metadata={"annotations": {SELECTED_NODE: "a1"}})
    world.patch("data", metadata={"annotations": {SELECTED_NODE: ""}})
    world.wait(5)
    assert selected(world, "data") == "a2"


def test_volumes_that_never_come_do_not_hold_the_room_for_ever():
    world = World(nodes("a1"), storage_class("fast", "csi"))
    world.add(*with_claims("fast"), pod("next", **DIRECT, priority=-1))
    provision(world, "data-0")
    world.wait(world.settings.timing.reservation)
    assert (world.where("g"), world.where("next")) == ([], ["a1"])
    assert "the volumes of g-1 were not ready in time" in world.said("g-0")


@pytest.mark.parametrize(
    "intruder", [pod("x", on="a1"), pod("x", 0, on="a1", **apart(of_gang("g")))], ids=["room", "rule"]
)
def test_what_another_scheduler_binds_meanwhile_is_seen_before_the_binds(intruder):
    world = World(nodes("a1"), storage_class("fast", "csi"))
    world.add(*with_claims("fast"))
    world.add(intruder)
    provision(world, "data-0")
    provision(world, "data-1")
    world.wait(10)
    assert (world.where("g"), world.reservations()) == ([], [])


def busy(*documents, **settings):
    """Its kube-scheduler never gets round to a pod."""
    world = World(*documents, **{"own_kube_scheduler": True} | settings)
    world._schedule = lambda: False
    return world


@pytest.mark.parametrize("options", [{}, GATED], ids=["ungated", "gated"])
def test_members_that_kube_scheduler_does_not_come_for_are_taken_over(options):
    world = busy(nodes("a1 a2"))
    world.add(gang("g", 2, **options))
    assert world.where("g") == []
    world.wait(0.1)
    assert world.where("g") == ["a1", "a2"]


def test_a_large_gang_is_taken_over_with_no_nominations():
    world = busy(nodes("a1 a2 a3"))
    world.add(gang("g", 24, 1))
    assert (len(world.where("g")), Nominate in kinds(world)) == (24, False)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"own_kube_scheduler": False}, {}),
        ({"take_over": False}, {}),
        ({}, UNKNOWN),
        ({}, {"volumes": [mount("data")]}),
    ],
)
@pytest.mark.parametrize("size", [2, 24])
def test_the_rest_are_left_to_kube_scheduler(settings, options, size):
    world = busy(
        nodes("a1 a2 a3"), storage_class("fast", "csi"), claim("data", "fast", mode="ReadWriteMany"), **settings
    )
    world.add(gang("g", size, 1, **options))
    world.wait(20)
    assert (world.where("g"), kinds(world).count(Nominate) >= size) == ([], True)


def test_a_lone_pod_is_not_bound_against_a_rule_of_pods_that_kube_scheduler_has_not_seen():
    world = busy(nodes("a1"))
    world.add(pod("web", 0, labels={"app": "web"}))
    (web,) = world.pods("web")
    assert world.engine.filter(web, ["a1"]).passed == ["a1"]
    world.add(gang("g", 2, 1, **DIRECT, **apart({"app": "web"})))
    assert "can no longer take" in world.engine.bind(web.uid, "default", "web", "a1").error


def test_a_late_refusal_on_a_bound_pod_is_put_right_even_if_a_write_is_lost():
    late = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    world = World(nodes("a1"), pod("ours", 1), pod("theirs", 1, on="a1", schedulerName="another"))
    world.patch("theirs", status=late)
    world.patch("ours", status=late)
    assert (scheduled(world, "ours")["status"], scheduled(world, "theirs")["status"]) == ("True", "False")
    world.loses = lambda signal: True
    world.patch("ours", status=late)
    world.loses = lambda signal: False
    world.wait(60)
    assert (scheduled(world, "ours")["status"], kinds(world).count(MarkScheduled)) == ("True", 3)


def test_a_declaration_is_read_once_on_the_way_to_the_bind(monkeypatch):
    world = World(nodes("a1 a2"))
    world.delays = lambda action: isinstance(action, Bind)
    monkeypatch.setattr(resolution, "declare", declare := Mock(wraps=resolution.declare))
    world.add(gang("g", 2, **DIRECT))
    for bind in world.delayed:  # The reply comes before the watch shows it.
        world.engine.write_finished(bind, None)
    assert ([one.node for one in world.engine._parts.store.pods.values()], declare.call_count) == (["a1", "a2"], 2)


def test_names():
    assert not Settings(scheduler_names=["berth-direct"]).direct_names
    with pytest.raises(ValidationError, match="give a name"):
        Settings(scheduler_names=[], direct_scheduler_names=[])
    with pytest.raises(InputError, match="no kube-scheduler is to call Berth"):
        scheduler_config("http://127.0.0.1", Settings(scheduler_names=[]))
