"""The rules that came with Kubernetes 1.35 to 1.37, and what Berth does about those that are yet to come."""

import json

import pytest

from scheduler.kube.dump import decoded_item, snapshot_chunks, to_wire
from scheduler.kube.kinds import find_kind
from scheduler.model.actions import Nominate
from scheduler.model.amounts import CARD
from scheduler.model.versions import UNREAD_VERSION
from tests import claims
from tests.builders import decode, gang, merged, node, nodes, pod, template, thing
from tests.claims import claim, csi_driver, csi_node, device_template, gpu_slice, mount, nvidia_classes, volume
from tests.job_controller import job
from tests.workloads.operators import placed
from tests.world import World, still

DIRECT = {"schedulerName": "berth-direct"}
GPUS, MIG, DISK = "gpu.nvidia.com", "mig.nvidia.com", "disk.example.com"
CLAIMING = {"resourceClaims": [{"name": "device", "resourceClaimTemplateName": "device"}]}


def native_group(**spec):
    return thing("scheduling.k8s.io/v1beta1", "PodGroup", "g", {"disruptionMode": {"single": {}}} | spec)


def test_the_basic_policy_leaves_a_gang_its_size_and_makes_no_gang_of_others():
    grouped = {"schedulingGroup": {"podGroupName": "g"}}
    world = World(nodes("a1 a2"), native_group(schedulingPolicy={"basic": {}}))
    world.controller.run(job("train", 3, **grouped))
    assert (world.where("train"), world.explain("train").minimum) == ([], 3)
    world.add([pod(f"lone-{index}", **grouped) for index in range(3)])
    assert (len(world.where("lone")), [text for _, text in world.events if "honoured" in text]) == (2, [])


@pytest.mark.parametrize(("gang_policy", "fits"), [({}, False), ({"minCount": 2}, True)])
def test_a_job_states_its_own_gang(gang_policy, fits):
    leaf = {"topology": [{"key": "fabric.topograph.run/tier-0"}]}
    scheduling = {"schedulingPolicy": {"gang": gang_policy}, "schedulingConstraints": leaf}
    stated = thing("batch/v1", "Job", "j", {"parallelism": 3, "template": template(), "scheduling": scheduling})
    assert placed(nodes("a1 a2 b1"), stated).fits == fits


def with_one_dra_node(**settings):
    return World(node("a1", 0), gpu_slice("a1", 8), node("b1"), nvidia_classes(extended=True), **settings)


def test_direct_pods_keep_to_the_nodes_whose_plugin_offers_the_gpus():
    world = with_one_dra_node()
    world.add(pod("first", **DIRECT), pod("second", **DIRECT))
    assert (world.where("first"), world.where("second")) == (["b1"], [])
    assert "1 node that would need a kube-scheduler, for nvidia.com/gpu by DRA" in world.said("second")


def taken_over(world, members):
    world._schedule = lambda: False
    world.add(members)
    world.wait(2)
    return bool(world.where("g"))


@pytest.mark.parametrize(("on", "expected"), [("b1", True), ("a1", False)])
def test_a_gang_is_taken_over_unless_it_is_planned_on_such_a_node(on, expected):
    members = gang("g", 2, 4, nodeSelector={"kubernetes.io/hostname": on})
    assert taken_over(with_one_dra_node(own_kube_scheduler=True), members) == expected


@pytest.mark.parametrize(("setting", "expected"), [(None, False), (True, True)])
def test_on_a_version_that_was_not_read_take_over_is_off_unless_asked_for(setting, expected):
    world = World(nodes("a1 a2"), own_kube_scheduler=True, take_over=setting)
    world.engine.apply(UNREAD_VERSION)
    assert taken_over(world, gang("g", 2)) == expected


def taint_rule(selector, effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}}
    return thing("resource.k8s.io/v1", "DeviceTaintRule", "rule", spec, namespace="")


@pytest.mark.parametrize(
    ("rule", "usable"),
    [
        (taint_rule({"driver": GPUS, "pool": "a1", "device": "gpu-0"}), 3),
        (taint_rule({"pool": "a1"}, "NoExecute"), 2),
        (taint_rule({}), 0),
        (taint_rule({"driver": "other.example.com"}), 4),
        (taint_rule({}, "None"), 4),
        (taint_rule(None), 4),
    ],
)
def test_a_device_taint_rule_takes_gpus_out_of_use_until_it_goes(rule, usable):
    cluster = nodes("a1 a2", gpus=0), gpu_slice("a1", 2), gpu_slice("a2", 2), nvidia_classes()
    world = still(*cluster, rule)
    assert world.ledger.gpus == usable
    world.delete("rule")
    assert world.ledger.gpus == 4


def container(**fields):
    return {"containers": [{"name": "main", **fields}]}


NEEDS = {
    "RestartAllContainersOnContainerExits": container(restartPolicyRules=[{"action": "RestartAllContainers"}]),
    "UserNamespacesHostNetworkSupport": {"hostNetwork": True, "hostUsers": False},
    "VolumeBindMountOptions": container(volumeMounts=[{"name": "v", "bindMountOptions": ["noexec"]}]),
}


@pytest.mark.parametrize(("feature", "spec"), NEEDS.items(), ids=NEEDS)
def test_a_pod_goes_only_to_a_node_that_declares_the_feature_it_needs(feature, spec):
    world = World(nodes("a1"), pod("p", **DIRECT, **spec))
    assert f"1 node without the feature {feature}" in world.said("p")
    world.add(node("b1", status={"declaredFeatures": [feature]}))
    assert world.where("p") == ["b1"]


def test_other_new_fields_are_known_to_be_harmless():
    rules = container(restartPolicyRules=[{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}])
    assert World(nodes("a1"), pod("p", **DIRECT, **rules, evictionResponders=[{"name": "a"}])).where("p") == ["a1"]


@pytest.mark.parametrize(("required", "nodes_used"), [(True, ["b1"]), (False, ["a1", "b1"])])
def test_a_csi_driver_can_keep_its_pods_to_the_nodes_that_have_it(required, nodes_used):
    driver = merged(csi_driver(DISK), {"spec": {"preventPodSchedulingIfMissing": required}})
    data = volume("v", driver=DISK, mode="ReadWriteMany"), claim("data", volume="v", mode="ReadWriteMany")
    members = [pod(f"p-{index}", volumes=[mount("data")], **DIRECT) for index in range(2)]
    world = World(nodes("a1 b1"), driver, csi_node("b1", {DISK: None}), *data, members)
    assert sorted(world.where("p-")) == nodes_used


@pytest.mark.parametrize(
    ("operator", "value", "on_node", "fits"),
    [("Gt", "9", "10", True), ("Gt", "10", "10", False), ("Lt", "10", "-1", True), ("Gt", "9", "010", False)],
)
def test_a_toleration_compares_numbers(operator, value, on_node, fits):
    tainted = node("a1", spec={"taints": [{"key": "sla", "value": on_node, "effect": "NoSchedule"}]})
    world = World(tainted, pod("p", tolerations=[{"key": "sla", "operator": operator, "value": value}], **DIRECT))
    assert bool(world.where("p")) == fits


def test_the_room_to_which_another_scheduler_has_nominated_a_pod_is_held_for_a_while():
    theirs = pod("theirs", schedulerName="default-scheduler") | {"status": {"nominatedNodeName": "a1"}}
    world = World(nodes("a1"), theirs, pod("ours", **DIRECT))
    assert "held for default/theirs" in world.said("ours")
    world.wait(240)
    assert world.where("ours") == ["a1"]


def test_kube_schedulers_nomination_of_a_lone_pod_that_it_prepares_is_left():
    world = World(nodes("a1"))
    world._schedule = lambda: False
    world.add(pod("p", preemptionPolicy="Never") | {"status": {"nominatedNodeName": "a1"}})
    assert [write for write in world.writes if isinstance(write, Nominate)] == []


def mig_claim(profile):
    cel = {"expression": f"device.attributes['{GPUS}'].profile == '{profile}'"}
    request = {"name": "mig", "exactly": {"deviceClassName": MIG, "selectors": [{"cel": cel}]}}
    return merged(device_template("device", MIG), {"spec": {"spec": {"devices": {"requests": [request]}}}})


def mig_slice(on, *profiles):
    attributes = {"type": {"string": "mig"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}}
    devices = [
        {"name": f"m{at}", "attributes": attributes | {"profile": {"string": one}}} for at, one in enumerate(profiles)
    ]
    return merged(gpu_slice(on, 1), {"spec": {"devices": devices}})


def test_a_mig_claim_is_read_by_its_profile_and_charged_as_that():
    cluster = nodes("a1 b1", gpus=0), mig_slice("a1", *["1g.10gb"] * 7), mig_slice("b1", "3g.40gb", "3g.40gb")
    members = [pod(f"p-{index}", 0, **CLAIMING) for index in range(3)]
    world = World(*cluster, nvidia_classes(), mig_claim("3g.40gb"), members)
    assert (world.where("p-"), world.explain("p-2").not_checked) == (["b1", "b1"], [])
    used, model = world.ledger.usage.by_account["default"], "NVIDIA-H100-80GB-HBM3"
    assert (used[model], world.ledger.capacity()[model]) == (CARD, 2 * CARD)


NEW = {"novelty": "x"}
WITH_A_VOLUME = {"volumes": [mount("data")]}
STORAGE = [
    claims.storage_class("fast", DISK),
    csi_driver(DISK),
    csi_node("a1", {DISK: 9}),
    claims.capacity("room", "fast", 9, {}),
    volume("v", "fast", driver=DISK),
    claim("data", "fast"),
]
DEVICES = [gpu_slice("a1", 1), nvidia_classes()[0], device_template("device", GPUS), taint_rule(None)]


def with_novelty(document):
    return merged(document, {"spec": NEW}) if "spec" in document else document | NEW


@pytest.mark.parametrize(
    ("objects", "changed", "spec"),
    [(objects, one, spec) for objects, spec in ((STORAGE, WITH_A_VOLUME), (DEVICES, CLAIMING)) for one in objects],
    ids=lambda value: value.get("kind", "") if isinstance(value, dict) else "",
)
def test_an_unknown_field_of_any_object_behind_a_pod_is_not_checked(objects, changed, spec):
    world = still(node("a1", 0), objects, pod("p", 0, **spec), pod("plain", 0))
    assert world.explain("p").not_checked == []
    world.add(with_novelty(changed))
    path = f"{changed['kind']}.{'spec.' * ('spec' in changed)}novelty"
    assert world.explain("p").not_checked == [f"{path}, a field that Berth does not know"]
    assert world.pods("plain")[0].shape.not_checked == ()
    world.add(changed)
    assert world.explain("p").not_checked == []


def test_berth_binds_nothing_by_itself_to_a_node_with_an_unknown_field():
    world = World(with_novelty(node("a1")), pod("direct", **DIRECT))
    assert "for Node.spec.novelty, a field that Berth does not know" in world.said("direct")
    assert not taken_over(World(with_novelty(node("a1")), own_kube_scheduler=True), gang("g", 2, 4))


def test_a_watch_and_a_snapshot_note_the_same_fields():
    document = with_novelty(csi_driver(DISK))
    watched = decoded_item(find_kind("CSIDriver", ""), json.dumps(document).encode(), print)
    (saved,) = json.loads(b"".join(snapshot_chunks([to_wire(document, print)], 0)))["items"]
    assert (watched.unknown_fields, decode(saved).unknown_fields) == (("spec.novelty",), ("CSIDriver.spec.novelty",))
