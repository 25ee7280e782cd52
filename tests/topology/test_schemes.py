import pytest

from scheduler.queries.models import NoQuery
from scheduler.queries.overview import topology
from tests.builders import gang, node, pod
from tests.world import World, still
from topology.options import TopologyOptions
from topology.schemes import read_site


def labelled(prefix, **values):
    return {prefix + key.replace("_", "-"): value for key, value in values.items()}


NVIDIA, AWS, OCI = "network.topology.nvidia.com/", "topology.k8s.aws/", "oci.oraclecloud.com/"
GKE = labelled("cloud.google.com/gce-topology-", host="h", subblock="L", block="S", cluster="C")
THREE, WITH_NVLINK = {"leaf": "L", "spine": "S", "core": "C"}, {"leaf": "L", "spine": "S", "core": "C", "nvlink": "N"}
SITES = {
    "topograph, at any depth": (
        labelled("fabric.topograph.run/tier-", **{"0": "L", "1": "S", "2": "C", "3": "X"})
        | {"accelerator.topograph.run/domain": "N"},
        WITH_NVLINK | {"tier-3": "X"},
    ),
    "topograph 0.5": (labelled(NVIDIA, leaf="L", spine="S", core="C", accelerator="N"), WITH_NVLINK),
    "topograph 0.1": (labelled(NVIDIA, block="L", spine="S", datacenter="C", accelerator="N"), WITH_NVLINK),
    "topograph 2024": (
        labelled("network.topology.kubernetes.io/", block="L", spine="S", datacenter="C", accelerator="N"),
        WITH_NVLINK,
    ),
    "topograph between releases": (labelled(NVIDIA, tier_0="L", tier_1="S", tier_2="C"), THREE),
    "gke": (GKE, THREE),
    "gke with racks": (GKE | {"nvidia.com/gpu.product": "NVIDIA-GB200"}, THREE | {"nvlink": "L"}),
    "aws, whose highest layer is nearest": (
        labelled(AWS, network_node_layer_1="C", network_node_layer_2="S", network_node_layer_3="L"),
        THREE,
    ),
    "aws with four layers": (
        labelled(AWS + "network-node-layer-", **{"1": "X", "2": "C", "3": "S", "4": "L"}) | {AWS + "zone-id": "Z"},
        THREE | {"tier-3": "X", "zone": "Z"},
    ),
    "a capacity block is no NVLink domain": ({AWS + "capacity-block-id": "cr-1", NVIDIA + "accelerator": "cr-1"}, {}),
    "oci": (
        {
            OCI + "rdma.local_block_id": "L",
            OCI + "rdma.network_block_id": "S",
            OCI + "rdma.hpc_island_id": "C",
            OCI + "host.gpu_memory_fabric_id": "N",
        },
        WITH_NVLINK,
    ),
    "coreweave": (
        labelled("backend.coreweave.cloud/", leafgroup="L", superpod="0", fabric="C"),
        THREE | {"spine": "0"},
    ),
    "older coreweave": (
        labelled("ib.coreweave.cloud/", leafgroup="L", superpod="S", fabric="C")
        | {"ds.coreweave.com/nvlink.domain": "N"},
        WITH_NVLINK,
    ),
    "nebius, whose tier 0 is NVLink": (
        labelled("topology.nebius.com/", tier_0="N", tier_1="L", tier_2="S", gpu_cluster_id="C"),
        WITH_NVLINK,
    ),
    "placeholders": (
        {
            OCI + "rdma.local_block_id": "no-imds-data",
            "backend.coreweave.cloud/leafgroup": "",
            "topology.kubernetes.io/zone": "0",
        },
        {},
    ),
    "an all-zero clique": ({"nvidia.com/gpu.clique": "00000000-0000-0000-0000-000000000000.7"}, {}),
}


@pytest.mark.parametrize(("labels", "expected"), SITES.values(), ids=SITES)
def test_labels_are_recognised_without_settings(labels, expected):
    assert {label.level: label.value for label in read_site(labels, TopologyOptions()).labels} == expected


def test_settings_override_the_schemes():
    world = still(
        [node(f"a{i}", labels={"rack": f"r{i // 2}"}) for i in range(4)], topology={"levels": {"leaf": "rack"}}
    )
    assert (world.place(2, required="rack").fits, world.place(3, required="leaf").fits) == (True, False)


def test_providers_can_be_mixed_and_equal_values_are_not_one_domain():
    others = [node("g1", leaf=None, labels={"cloud.google.com/gce-topology-subblock": "A"}), node("u1", leaf=None)]
    world = still(node("a1"), others)
    found = topology(world.facts(), NoQuery())
    assert found.schemes == {"topograph": 1, "gke": 1}
    assert [entry.name for entry in found.nodes if entry.missing_levels] == ["u1"]
    assert not world.place(2, required="leaf").fits


def test_the_same_leaf_name_under_two_spines_is_two_leaves():
    world = still(node("x1", leaf="r1", spine="s"), node("y1", leaf="r1", spine="t"))
    assert (world.place(2, required="leaf").fits, world.place(2).spans["leaf"]) == (False, 2)


def test_unlabelled_nodes_are_never_one_leaf():
    world = World(node("a1"), node("u1", leaf=None), node("u2", leaf=None), gang("g", 2, required="leaf"))
    assert "2 nodes without the label fabric.topograph.run/tier-0" in world.said("g-0")
    world.add(pod("free", nodeSelector={"kubernetes.io/hostname": "u2"}), node("u1", leaf="A"))
    assert (world.where("g"), world.where("free")) == (["a1", "u1"], ["u2"])
