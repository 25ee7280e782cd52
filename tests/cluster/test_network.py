"""Networks that were declared to Kueue, KAI or Volcano."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import LEAF, SPINE, gang, hypernode, node, nodes, pod, template, thing, topology
from tests.world import World, chosen, still

RACK, ROW, HOST = "example.com/rack", "example.com/row", "kubernetes.io/hostname"
KAI = "kai.scheduler/v1alpha1"


def racked(names):
    return [node(name, leaf=None, labels={RACK: name[0], ROW: "north"}) for name in names.split()]


def places(world):
    """Each node's domains, by level."""
    known = world.ledger.nodes
    return {name: {label.level: label.value for label in known[name].site.labels} for name in known}


def job_pods(count, **annotations):
    spec = {"parallelism": count, "template": template()}
    job = thing("batch/v1", "Job", "j", spec, annotations=annotations)
    return [job, *(pod(f"p-{index}", owner="Job/j", notes=annotations) for index in range(count))]


def test_a_kueue_job_starts_by_its_label_and_a_topology_makes_that_a_level():
    world = World(racked("a1 b1 b2 c1"), job_pods(2, **{"kueue.x-k8s.io/podset-required-topology": RACK}))
    assert world.where("p") == ["b1", "b2"]
    world.add(topology("t", "topology.kubernetes.io/zone", ROW, RACK, HOST))
    assert places(world)["a1"] == {"leaf": "a", "spine": "north"}
    world.delete("t")
    assert places(world)["a1"] == {}


def test_a_topology_adds_to_recognised_labels_but_never_takes_from_them():
    labelled = node("a1", spine="s", labels={ROW: "north"})
    assert places(still(labelled, topology("t", ROW)))["a1"] == {"leaf": "A", "spine": "s"}
    assert places(still(labelled, topology("t", ROW, SPINE, LEAF)))["a1"] == {
        "leaf": "A",
        "spine": "s",
        "core": "north",
    }


def test_the_settings_win():
    declared = topology("t", ROW, RACK), hypernode("h", 1, "a1")
    assert places(still(racked("a1"), *declared, topology={"levels": {"leaf": ROW}}))["a1"] == {"leaf": "north"}


@pytest.mark.parametrize(
    ("level", "refusal"), [("leaf", ""), ("rack", "in one leaf"), (RACK, "in one leaf"), ("host", "one node")]
)
def test_kai_aliases_are_not_taken_for_berths_levels(level, refusal):
    declared = topology("t", ROW, RACK, HOST, api=KAI, aliases=("leaf", "rack", "host"))
    asked = {"kai.scheduler/topology": "t", "kai.scheduler/topology-required-placement": level}
    world = World(racked("a1 b1"), declared, job_pods(2, **asked))
    assert world.where("p") == ([] if refusal else ["a1", "b1"])
    assert refusal in world.said("p-0")
    assert not still(racked("a1 b1"), declared).place(2, required="leaf").fits


TREE = [
    hypernode("left", 1, "a1", "a2", tier_name="tor"),
    hypernode("middle", 1, pattern="^b[0-9]+$", tier_name="tor"),
    hypernode("right", 1, labels={RACK: "c"}, tier_name="tor"),
    hypernode("upper", 2, children=["left", "middle"], tier_name="leaf"),
]
IN_TREE = {
    "a1": {"leaf": "left", "spine": "upper"},
    "a2": {"leaf": "left", "spine": "upper"},
    "b1": {"leaf": "middle", "spine": "upper"},
    "c1": {"leaf": "right"},
    "d1": {},
}


@settings(max_examples=30)
@given(st.permutations([*TREE, *racked("a1 a2 b1 c1 d1")]))
def test_hypernodes_make_the_same_tree_in_any_order(documents):
    assert places(still(documents)) == IN_TREE


def test_changes_to_hypernodes_and_to_nodes_are_followed():
    world = still(TREE, racked("a1 a2 b1 c1 d1"))
    world.patch("d1", metadata={"labels": {RACK: "c"}})
    world.patch("c1", metadata={"labels": {RACK: "z"}})
    world.add(hypernode("upper", 2, children=["right"]), hypernode("left", 1, "a2"))
    world.delete("middle", "b1")
    assert places(world) == {"a1": {}, "a2": {"leaf": "left"}, "c1": {}, "d1": {"leaf": "right", "spine": "upper"}}


@pytest.mark.parametrize(
    ("limit", "placed"),
    [
        ({"highestTierAllowed": 1}, 0),
        ({"highestTierAllowed": 2}, 3),
        ({"highestTierName": "tor"}, 0),
        ({"highestTierName": "leaf"}, 3),
    ],
)
def test_volcano_tiers_go_by_the_hypernodes(limit, placed):
    group = thing("scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"minMember": 3, "networkTopology": limit})
    members = [pod(f"p-{index}", notes={"scheduling.k8s.io/group-name": "g"}) for index in range(3)]
    world = World(TREE, racked("a1 a2 b1 c1 d1"), group, members)
    assert sorted(world.where("p")) == ["a1", "a2", "b1"][:placed]
    assert placed or "needs 3 nodes in one leaf" in world.said("p-0")


def test_a_tier_can_stand_for_nvlink():
    world = World(nodes("a1 a2 a3"), hypernode("rack", 0, "a2", "a3"), volcano_tiers={0: "nvlink"})
    world.add(gang("g", 2, required="nvlink"))
    assert (world.where("g"), places(world)["a2"]) == (["a2", "a3"], {"nvlink": "rack", "leaf": "A"})


def test_hypernodes_that_make_no_tree_are_reported():
    overlapping = hypernode("x", 1, "a1", children=["y"]), hypernode("y", 1, "a1", children=["x"])
    answer = still(racked("a1"), *overlapping, hypernode("top", 7, children=["x", "top"])).place(1)
    assert chosen(answer) == ["a1"]
    assert answer.warnings == [
        "node a1: it is in the HyperNodes x, y of one tier, and the first is used",
        "node a1: HyperNode tier 7 is ignored; add it to the setting volcano_tiers",
    ]


def test_a_broken_pattern_is_named():
    with pytest.raises(AssertionError, match=r"skipped HyperNode h: regexMatch '\(' is not a regular expression"):
        still(hypernode("h", 1, pattern="("))
