"""Volcano's subgroups, which pod labels make and ranks do not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.queries.manifests import place_manifest
from tests.builders import decode, gang, node, nodes, pod, template, thing
from tests.world import World, chosen, still

IN_LEAF = {"highestTierAllowed": 1}


def policy(name, size, least=0, topology=IN_LEAF):
    selecting = {"labelSelector": {"matchLabels": {"task": name}}, "matchLabelKeys": ["part"]}
    return {"name": name, "subGroupSize": size, "minSubGroups": least, "networkTopology": topology, **selecting}


def group(*policies, **spec):
    return thing("scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"subGroupPolicy": policies, **spec})


def member(name, task="", part="", gpus=8):
    return pod(name, gpus, labels={"task": task, "part": part}, notes={"scheduling.k8s.io/group-name": "g"})


def subgroup(task, part, size):
    """Named so that the members of different subgroups alternate in name order."""
    return [member(f"{index}-{task}{part}", task, part) for index in range(size)]


def leaves(world, name):
    return [found.node[0] for found in world.pods() if found.live and found.name.endswith(f"-{name}")]


def test_labels_and_not_names_say_which_pods_stay_together():
    world = World(nodes("a1 a2 b1 b2"), group(policy("w", 2, 2)), subgroup("w", "x", 2), subgroup("w", "y", 2))
    assert sorted([leaves(world, "wx"), leaves(world, "wy")]) == [["a", "a"], ["b", "b"]]


@pytest.mark.parametrize("name", ["", "subgroup x"])
def test_a_policy_is_never_its_own_parent_whatever_its_name(name):
    policies = group(policy("w", 2, 2) | {"name": name})
    world = World(nodes("a1 a2 b1 b2"), policies, subgroup("w", "x", 2), subgroup("w", "y", 2))
    assert sorted([leaves(world, "wx"), leaves(world, "wy")]) == [["a", "a"], ["b", "b"]]


def test_each_policy_has_its_own_level():
    fleet = nodes("a1 b1 c1", spine="s"), nodes("d1 d2", spine="t")
    policies = group(policy("near", 2, 1), policy("wide", 3, 1, {"highestTierAllowed": 2}))
    world = World(*fleet, policies, subgroup("near", "0", 2), subgroup("wide", "0", 3))
    assert (leaves(world, "near0"), sorted(leaves(world, "wide0"))) == (["d", "d"], ["a", "b", "c"])


def test_subgroups_of_unlike_sizes_and_a_pod_in_none():
    policies = group(policy("prefill", 3, 1), policy("decode", 2, 1), minMember=6)
    pods = [subgroup("prefill", "0", 3), subgroup("decode", "0", 2), member("router")]
    world = World(nodes("a1 a2 b1 b2 c1 d1"), policies, pods)
    assert world.where("") == []
    world.delete("d1")
    world.add(node("b3"))
    assert (leaves(world, "prefill0"), leaves(world, "decode0")) == (["b"] * 3, ["a"] * 2)
    assert world.where("router") == ["c1"]


@pytest.mark.parametrize("topology", [IN_LEAF, None])
def test_only_whole_subgroups_count_or_start(topology):
    (first, second), (third, fourth) = subgroup("w", "x", 2), subgroup("w", "y", 2)
    world = World(nodes("a1 a2 b1 b2"), group(policy("w", 2, 1, topology)), first, third)
    assert world.said("0-wx") == "gang g: 0 of 1 whole subgroup of policy w present"
    world.add(fourth)
    assert (len(leaves(world, "wx")), len(leaves(world, "wy"))) == (0, 2)
    world.add(second)
    assert len(leaves(world, "wx")) == 2


def test_each_policy_must_reach_its_own_minimum():
    policies = group(policy("prefill", 2, 1), policy("decode", 2, 1))
    world = World(nodes("a1 a2 b1 b2"), policies, subgroup("prefill", "0", 2), subgroup("prefill", "1", 2))
    assert world.said("0-prefill0") == "gang g: 0 of 1 whole subgroup of policy decode present"
    world.add(subgroup("decode", "0", 2))
    assert [len(leaves(world, name)) for name in ("prefill0", "prefill1", "decode0")] == [2, 0, 2]


@pytest.mark.parametrize("restart", [False, True])
def test_a_replacement_rejoins_its_own_subgroup(restart):
    world = World(nodes("a1 a2 b1 b2"), group(policy("w", 2, 2)), subgroup("w", "x", 2), subgroup("w", "y", 2))
    before = leaves(world, "wx"), leaves(world, "wy")
    world.delete("0-wx", "1-wy")
    if restart:
        world.restart()
    world.add(member("new-wy", "w", "y"))
    world.add(member("new-wx", "w", "x"))
    assert (leaves(world, "wx"), leaves(world, "wy")) == before


@pytest.mark.parametrize("binds", range(1, 5))
def test_a_start_that_is_cut_off_is_finished_with_each_subgroup_together(binds):
    world = World(nodes("a1 a2 b1 b2 b3"), group(policy("prefill", 3, 1), policy("decode", 2, 1)))
    world.crash_after_binds = binds
    world.add(subgroup("prefill", "0", 3), subgroup("decode", "0", 2))
    assert len(world.where("")) == binds
    world.revive()
    assert (leaves(world, "prefill0"), leaves(world, "decode0")) == (["b"] * 3, ["a"] * 2)


def test_a_subgroup_that_is_lost_whole_gets_its_room_back():
    world = World(nodes("a1 a2 b1 b2"), group(policy("w", 2, 2)), subgroup("w", "x", 2), subgroup("w", "y", 2))
    before = leaves(world, "wx")
    world.delete("0-wx", "1-wx")
    world.add(pod("other"), subgroup("w", "z", 2))
    assert (leaves(world, "wz"), world.where("other"), world.reservations()) == (before, [], [])


def test_preemption_takes_a_whole_subgroup_that_its_policy_can_spare():
    policies = group(policy("a", 2, 1), policy("z", 2, 1))
    pods = subgroup("a", "0", 2), subgroup("a", "1", 2), subgroup("z", "0", 2)
    world = World(nodes("a1 a2 b1 b2 c1 c2"), policies, *pods)
    world.add(gang("urgent", 1, priority=10))
    assert sorted(world.removed) == ["0-a1", "1-a1"]


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([policy("w", 2, 1)], "subgroup w-x has 3 pods, and subGroupSize is 2"),
        ([policy("w", 0)], "subGroupSize is '0'"),
    ],
)
def test_a_policy_that_cannot_be_kept_says_why(policies, message):
    world = World(nodes("a1 a2 a3"), group(*policies), subgroup("w", "x", 3))
    assert message in world.said("0-wx")
    assert world.where("") == []


@settings(max_examples=40)
@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_subgroups_that_just_fit_are_placed_in_any_order_of_arrival(sizes, chance):
    fleet = [node(f"{leaf}{index}") for leaf, size in zip("abcd", sizes, strict=False) for index in range(size)]
    policies = [policy(f"t{size}", size, sizes.count(size)) for size in set(sizes)]
    pods = [one for part, size in enumerate(sizes) for one in subgroup(f"t{size}", f"p{part}", size)]
    chance.shuffle(pods)
    world = World(fleet, group(*policies))
    for one in pods:
        assert world.where("") == []
        world.add(one)
    for part, size in enumerate(sizes):
        found = leaves(world, f"t{size}p{part}")
        assert (len(found), len(set(found))) == (size, 1)


def volcano_job(task, **spec):
    tasks = [{"name": "w", "replicas": 4, "template": template(), **task}]
    return [decode(thing("batch.volcano.sh/v1alpha1", "Job", "j", {"tasks": tasks, **spec}))]


def test_a_volcano_job_manifest_is_answered_with_its_topology():
    facts = still(nodes("a1 a2 a3 b1 c1 c2")).facts()
    partitions = {"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2, "networkTopology": IN_LEAF}}
    assert sorted(chosen(place_manifest(facts, volcano_job(partitions)))) == ["a1", "a2", "c1", "c2"]
    assert "needs 4 nodes in one leaf" in place_manifest(facts, volcano_job({}, networkTopology=IN_LEAF)).reason
    elastic = volcano_job({"minAvailable": 3}, networkTopology=IN_LEAF)
    assert chosen(place_manifest(facts, elastic)) == ["a1", "a2", "a3"]
