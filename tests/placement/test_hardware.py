import pytest
import yaml

from scheduler.model import formats
from scheduler.queries.capacity import capacity
from scheduler.queries.models import CapacityQuery
from tests.builders import claim_template, device_slice, gang, node, nodes, pod, thing
from tests.claims import nvidia_classes
from tests.topology.matrices import PAIRS, matrix
from tests.world import World, chosen, still

GFD, GPU, MIG = "nvidia.com/gpu.", "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
BRIDGED = "NVIDIA-H100-NVL"


def reported(name, text, free=None, gpus=4, boot="now", **options):
    report = formats.encode(formats.DeviceReport(1, text, (), boot, free))
    return node(
        name,
        gpus,
        metadata={"annotations": {"berth.dev/devices": report}},
        status={"nodeInfo": {"bootID": "now"}},
        **options,
    )


def devices(world):
    return {
        (entry.kind, entry.resource): (entry.total, entry.free)
        for entry in capacity(world.facts(), CapacityQuery()).devices
    }


def test_slices_do_not_pass_for_gpus():
    shared = node("n2", 2, product="NVIDIA-A100-SHARED", labels={GFD + "replicas": "4"}, size={GPU: "8"})
    world = World(
        node("n3", labels={GFD + "replicas": "0"}, size={GPU: "0", MIG: "56"}), shared, node("n1", size={MIG: "0"})
    )
    assert devices(world) == {("whole", GPU): (8, 8), ("shared", GPU): (8, 8), ("mig", MIG): (56, 56)}
    world.add(pod("first"), pod("second"))
    assert (world.where("first"), world.where("second")) == (["n1"], [])
    assert "1 node offering slices, not whole GPUs" in world.said("second")


def test_mig_single_offers_slices_under_the_name_of_gpus():
    world = still(node("a1", 56, product="NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"))
    assert (devices(world), world.place(1, 2).fits, world.place(56, 1).fits) == ({("mig", GPU): (56, 56)}, False, True)


def test_slices_are_packed():
    world = World(
        nodes("a1 a2 b1", gpus=0, size={MIG: "14"}), [pod(f"p{i}", 0, requests={MIG: "1"}) for i in range(14)]
    )
    assert len(set(world.where("p"))) == 1


@pytest.mark.parametrize("resource", ["amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron", "google.com/tpu"])
def test_other_accelerators_get_gangs_and_placement(resource):
    world = World(nodes("a1 b1 b2", gpus=0, size={resource: "4"}))
    assert chosen(world.place(2, 4)) == ["b1", "b2"]
    world.add(gang("g", 2, 0, requests={resource: "4"}))
    assert world.where("g") == ["b1", "b2"]


def test_a_pair_goes_where_the_free_gpus_are_bridged():
    busy = [pod("x", 2, on="n1"), pod("y", 2, on="n2")]
    world = World(reported("n1", PAIRS, (1, 2)), reported("n2", PAIRS, (2, 3)), busy)
    assert world.place(1, 2).bottleneck.model_dump() == {
        "link": "NVLink",
        "inside_node": "NVLink",
        "sources": ["agent"],
        "caveat": "",
        "cards": "predicted",
    }
    world.add(pod("pair", 2))
    assert world.where("pair") == ["n2"]


def test_with_labels_alone_a_pair_is_not_guaranteed():
    slowest = still(node("n1", 4, product=BRIDGED), pod("x", 2, on="n1")).place(1, 2).bottleneck
    assert (slowest.inside_node, slowest.sources, "not guaranteed" in slowest.caveat) == ("NODE", ["catalogue"], True)


def test_a_free_list_that_lags_the_ledger_is_not_believed():
    assert still(reported("n1", PAIRS, (0, 1, 2, 3)), pod("x", 2, on="n1")).place(1, 2).bottleneck.inside_node == "SYS"


def uniform(link, **options):
    return matrix(4, lambda a, b: link, **options)


def test_nodes_are_ordered_by_their_slowest_link():
    links = ["SYS", "PHB", "NV4", "NODE", "PIX", "PXB"]
    world = World([reported(f"n{index}", uniform(link)) for index, link in enumerate(links)])
    world.add([pod(f"p{index}", 3) for index in range(6)])
    assert [links[int(name[1])] for name in world.where("p")] == ["NV4", "PIX", "PXB", "PHB", "NODE", "SYS"]


def test_gpus_on_one_numa_node_are_preferred():
    world = still(
        reported("n1", uniform("SYS", numa=lambda gpu: gpu)), reported("n2", uniform("SYS", numa=lambda gpu: gpu // 2))
    )
    assert chosen(world.place(1, 2)) == ["n2"]


def test_a_nic_beside_the_gpus_counts_only_between_nodes():
    world = still(
        [reported(f"n{i}", uniform("NV4", nics=[[link] * 4])) for i, link in enumerate(["SYS", "PIX", "NODE"])]
    )
    assert (chosen(world.place(2, 4)), chosen(world.place(1, 4))) == (["n1", "n2"], ["n0"])
    assert world.place(2, 4).bottleneck.link == "leaf"


def test_a_mesh_counts_as_nvlink_and_an_unknown_product_is_scheduled_all_the_same():
    assert still(node("a1", product="Tesla-V100-SXM2-32GB")).place(1).bottleneck.link == "NVLink"
    assert still(node("a1", product="Acme-9000")).place(1).bottleneck.link == "unknown"


def test_nodes_built_alike_share_one_layout():
    fleet = still(nodes("a1 a2 a3"), reported("b1", PAIRS, (0,)), reported("b2", PAIRS, (1,))).ledger.fleet
    assert len([layout for layout in fleet.layouts[0] if layout]) == 2


UNUSABLE = {
    "before the last reboot": reported("n1", PAIRS, boot="earlier"),
    "it shows 2 GPUs": reported("n1", matrix(2, lambda a, b: "NV4")),
    "row GPU1 is missing": reported("n1", PAIRS[: PAIRS.index("\nGPU1")]),
    "free GPUs that do not exist": reported("n1", PAIRS, (9,)),
    "format version 2": node("n1", 4, metadata={"annotations": {"berth.dev/devices": '{"v": 2}'}}),
    "truncated": node("n1", 4, metadata={"annotations": {"berth.dev/devices": '{"v"'}}),
}


@pytest.mark.parametrize(("warning", "document"), UNUSABLE.items(), ids=UNUSABLE)
def test_a_bad_annotation_falls_back_to_the_saved_matrix_and_is_reported(tmp_path, warning, document):
    (tmp_path / "pairs.txt").write_text(PAIRS)
    saved = {"file": tmp_path / "pairs.txt", "node_selector": {GFD + "count": "4"}}
    answer = still(document, topology={"matrices": [saved]}).place(1, 4)
    assert (answer.bottleneck.sources, answer.bottleneck.link) == (["saved matrix"], "SYS")
    assert warning in answer.warnings[0]


@pytest.mark.parametrize(
    ("condition", "status", "settings", "avoided"),
    [
        ("GpuMemWatch", "True", {}, True),
        ("GpuMemWatch", "False", {}, False),
        ("AcceleratedHardwareReady", "False", {}, True),
        ("AcceleratedHardwareReady", "True", {}, False),
        ("Ours", "False", {"bad_conditions": {"Ours": False}}, True),
    ],
)
def test_bad_gpu_conditions_have_either_polarity(condition, status, settings, avoided):
    world = still(node("a1", status={"conditions": [{"type": condition, "status": status}]}), **settings)
    assert (world.place(1).fits, world.place(1, resources={"cpu": "1"}, gpus=0).fits) == (not avoided, True)


def test_a_node_short_of_a_gpu_goes_last_even_though_it_packs_tighter():
    world = World(node("a1", size={GPU: "7"}), node("a2"), pod("p", 4))
    assert (world.where("p"), chosen(world.place(1, 4)), world.place(2, 4).fits) == (["a2"], ["a2"], True)


def test_preferred_affinity_and_soft_taints_steer():
    wish = {"weight": 50, "preference": {"matchExpressions": [{"key": "spot", "operator": "Exists"}]}}
    soft = {"taints": [{"key": "old", "effect": "PreferNoSchedule"}]}
    world = World(node("a1", labels={"spot": "y"}, spec=soft), node("a2"), node("a3", labels={"spot": "y"}))
    world.forbids = lambda pod, node: False
    world.add(
        pod(
            "p",
            tolerations=[{"key": "other"}],
            affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}},
        )
    )
    assert world.where("p") == ["a3"]


DRA = ("whole", "dra/gpu.nvidia.com")


def test_a_published_resource_slice(shared_data):
    world = still(node("node-1", 0), yaml.safe_load((shared_data / "dra/h100-8gpu-eks.yaml").read_text())["items"])
    assert (devices(world), world.place(1).bottleneck.link) == ({DRA: (8, 8)}, "NVLink")


def test_allocated_claims_count_once_and_only_the_newest_pool_generation():
    results = [{"driver": "gpu.nvidia.com", "pool": "a1", "device": f"gpu-{index}"} for index in range(3)]
    claim = thing("resource.k8s.io/v1", "ResourceClaim", "c", claim_template("t", 3)["spec"]["spec"])
    users = [pod(name, 0, on="a1", resourceClaims=[{"name": "g", "resourceClaimName": "c"}]) for name in "xy"]
    world = still(users, claim | {"status": {"allocation": {"devices": {"results": results}}}}, node("a1", 0))
    world.add(device_slice("a1", 8), device_slice("a1", 4, generation=2))
    assert devices(world) == {DRA: (4, 1)}
    world.delete("x", "y", "c")
    assert devices(world) == {DRA: (4, 4)}


def test_cel_selectors_are_listed_as_not_checked():
    picky = claim_template("t", 8, selectors=[{"cel": {"expression": "true"}}])
    members = gang("g", 1, 0, resourceClaims=[{"name": "g", "resourceClaimTemplateName": "t"}])
    answer = still(node("a1", 0), node("b1", 0), device_slice("b1", 8), members, picky, nvidia_classes()).explain("g")
    assert (chosen(answer), answer.not_checked[0]) == (["b1"], "CEL device selectors")
