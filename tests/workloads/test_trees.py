"""Each convention that declares groups within groups."""

from collections import Counter

import pytest
import yaml

from tests.builders import CLIQUE, LEAF, SPINE, gang, node, nodes, pod, template, thing
from tests.tools import ROOT
from tests.workloads.operators import INDEX, KAI, KUEUE, leaves, placed
from tests.workloads.serving import racks, racks_of
from tests.world import World, chosen, still
from topology.errors import InputError


def uneven_spines():
    """Only s has two pairs of nodes under it, and it is the wider."""
    return nodes("a1 a2 a3 b1 b2 b3", spine="s") + nodes("c1 c2 c3 d1", spine="t")


@pytest.mark.parametrize("written", ["4@spine,2@leaf", " 4 @ Spine ; 2@LEAF, ", f"4@{SPINE},2@{LEAF}"])
def test_segments_within_segments(written):
    world = World(uneven_spines(), gang("g", 4, notes={"berth.dev/segments": written}))
    assert leaves(world.where("g")) == "aabb"
    assert leaves(chosen(still(uneven_spines()).place(4, segments=written))) == "aabb"


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({"berth.dev/segments": "2@leaf,4@spine"}, "4 does not divide 2; give the widest layer first"),
        ({"berth.dev/segments": "4"}, "write SIZE@LEVEL"),
        ({"berth.dev/segments": "four@leaf"}, "a size in berth.dev/segments is 'four'"),
        ({"berth.dev/segments": "3@leaf"}, "segment size 3 does not divide the 4 workers"),
        ({"berth.dev/segments": "4@spine,2@lief"}, "unknown level 'lief'"),
        ({"berth.dev/segments": ",".join(["2@leaf"] * 5)}, "has 5 layers, and may have 4"),
        ({"berth.dev/segments": "2@leaf", "berth.dev/segment-size": "2"}, "give berth.dev/segments, or else"),
    ],
)
def test_bad_segments_say_why(notes, message):
    assert message in World(uneven_spines(), gang("g", 4, notes=notes)).said("g-0")


def test_nested_segments_that_do_not_fit_name_both_layers_and_a_way_out():
    answer = still(uneven_spines()).place(8, segments="4@spine,2@leaf")
    assert "needs 2 segments of 4 pods, each in one spine, with each 2 in one leaf" in answer.reason
    assert any(remedy.summary.startswith("drop the segments in one leaf") for remedy in answer.remedies)


def test_preemption_clears_what_every_layer_needs():
    running = [pod(f"low-{name}", on=name, owner=f"ReplicaSet/{name}") for name in ("a2", "a3", "b3", "c3")]
    world = World(uneven_spines(), running, gang("g", 4, priority=5, notes={"berth.dev/segments": "4@spine,2@leaf"}))
    assert len(world.removed) == 1
    world.delete(*world.removed)
    assert leaves(world.where("g")) == "aabb"


def test_every_layer_of_kueues_slices_holds():
    layers = f'[{{"topology": "{SPINE}", "size": 4}}, {{"topology": "{LEAF}", "size": 2}}]'
    notes = {KUEUE + "podset-slice-required-topology-constraints": layers}
    job = thing("batch/v1", "Job", "j", {"parallelism": 4, "completions": 4, "template": template(notes=notes)})
    pods = [pod(f"j-{index}", owner="Job/j", notes=notes | {INDEX: str(index)}) for index in range(4)]
    assert leaves(World(uneven_spines(), job, pods).where("j")) == "aabb"


def test_kai_starts_with_so_many_of_its_subgroups():
    subgroups = [{"name": name, "minMember": 2} for name in "xyz"]
    group = thing("scheduling.run.ai/v2alpha2", "PodGroup", "g", {"subGroups": subgroups, "minSubGroup": 2})

    def members(name, count=2):
        marks = {"labels": {KAI + "subgroup-name": name}, "notes": {"pod-group-name": "g"}}
        return [pod(f"{name}-{index}", **marks) for index in range(count)]

    world = World(nodes("a1 a2 a3 a4 a5"), group, members("x"), members("y", 1), members("z", 1))
    assert world.said("x-0") == "gang g: 1 of 2 whole subgroups of the PodGroup present"
    world.add(members("z")[1])
    assert [len(world.where(name)) for name in "xyz"] == [2, 0, 2]


def kubernetes_group(kind, name, policy, parent="", level=""):
    spec = {"schedulingPolicy": policy, "parentCompositePodGroupName": parent}
    spec |= {"schedulingConstraints": {"topology": [{"key": level}]}} if level else {}
    return thing("scheduling.k8s.io/v1alpha3", kind, name, spec)


def pod_group(name, size, parent="model", level=""):
    members = [pod(f"{name}-{index}", schedulingGroup={"podGroupName": name}) for index in range(size)]
    return [kubernetes_group("PodGroup", name, {"gang": {"minCount": size}}, parent, level), *members]


def composite(name, groups, parent="", level=""):
    policy = {"gang": {"minGroupCount": groups}} if groups else {"basic": {}}
    return kubernetes_group("CompositePodGroup", name, policy, parent, level)


def test_a_composite_group_starts_whole_with_a_level_at_each_node():
    fleet = nodes("a1 a2", spine="t"), nodes("b1 b2 c1 c2 c3 d1", spine="s")
    world = World(*fleet, pod_group("prefill", 2, level=LEAF))
    assert "CompositePodGroup model, which gives the gang's size, was not found" in world.said("prefill-0")
    world.add(composite("model", 2, level=SPINE))
    assert world.said("prefill-0") == "gang model: 1 of 2 whole subgroups of composite group model present"
    world.add(pod_group("decode", 3, level=LEAF))
    assert (racks_of(world, "prefill"), racks_of(world, "decode")) == ("bb", "ccc")
    world.add(pod_group("extra", 1))
    assert world.where("extra") == ["d1"]


def test_a_composite_group_that_asks_for_nothing_leaves_its_groups_alone():
    world = World(nodes("a1 a2"), composite("model", 0), pod_group("prefill", 2), pod_group("decode", 2))
    assert [gang.name for gang in world.facts().snapshot.jobs.values()] == ["prefill", "decode"]


def test_composite_groups_in_a_circle_are_refused():
    world = World(nodes("a1"), composite("x", 1, "y"), composite("y", 1, "x"), pod_group("p", 1, "x"))
    assert "form a circle" in world.said("p-0")


def pod_gang(name, cliques, level="", base=""):
    def within(key):
        return {"packConstraint": {"required": key}} if key else {}

    groups = [{"name": one, "minReplicas": size, "podReferences": []} for one, size in cliques.items()]
    labels = {"grove.io/podgang": name} | ({"grove.io/base-podgang": base} if base else {})
    members = [
        pod(f"{one}-{index}", labels=labels | {"grove.io/podclique": one}, owner=f"PodClique/{one}")
        for one, size in cliques.items()
        for index in range(size)
    ]
    spec = {"podgroups": groups, "topologyConstraint": within(level)}
    return thing("scheduler.grove.io/v1alpha1", "PodGang", name, spec), members


def test_a_scaled_pod_gang_joins_its_base_whole_and_in_its_domain():
    base, members = pod_gang("model-0", {"prefill": 2, "decode": 3}, CLIQUE)
    world = World(racks(a=2, b=7), base, members[:-1])
    assert world.where("") == []
    world.add(members[-1])
    scaled, more = pod_gang("model-0-more-0", {"more": 2}, CLIQUE, base="model-0")
    world.add(more)
    assert racks_of(world) == "bbbbb"
    world.add(scaled)
    assert racks_of(world) == "bbbbbbb"


@pytest.mark.parametrize("replaced", [True, False])
def test_the_seat_of_a_member_that_grove_deletes_is_kept_for_a_moment(replaced):
    scaled = pod_gang("model-0-more-0", {"more": 1}, base="model-0")
    world = World(racks(a=3), *pod_gang("model-0", {"decode": 2}), *scaled)
    world.add(pod("waiter"))
    world.delete("decode-0")
    world.wait(5)
    world.add(pod_gang("model-0", {"decode": 2})[1][:replaced])
    world.wait(6)
    assert (len(world.where("decode")), len(world.where("waiter"))) == ((2, 0) if replaced else (1, 1))


def pod_clique_set(**layout):
    def clique(name, pods):
        return {"name": name, "spec": {"replicas": pods, "podSpec": template()["spec"]}}

    layout = {"cliques": [clique("prefill", 2), clique("decode", 3)], **layout}
    return thing("grove.io/v1alpha1", "PodCliqueSet", "model", {"template": layout})


def test_place_answers_for_a_pod_clique_set():
    scaling = {"name": "more", "cliqueNames": ["prefill"], "replicas": 2, "topologyConstraint": {"packDomain": "leaf"}}
    in_rack = {"topologyName": "fabric", "pack": {"required": "rack"}}
    manifest = pod_clique_set(podCliqueScalingGroups=[scaling], topologyConstraint=in_rack)
    levels = {"levels": [{"domain": "rack", "key": CLIQUE}]}
    binding = thing("grove.io/v1alpha1", "ClusterTopologyBinding", "fabric", levels, namespace="")
    assert leaves(chosen(placed(racks(a=5, b=7), manifest, binding))) == "bbbbbbb"
    smaller = placed(racks(a=5, b=4), manifest, binding)
    assert (leaves(chosen(smaller)), smaller.warnings[-1]) == ("aaaaa", "it would start at its minimum of 5 pods")
    with pytest.raises(InputError, match="names the clique decoder, which is not in cliques"):
        placed(racks(a=5), pod_clique_set(podCliqueScalingGroups=[{"name": "x", "cliqueNames": ["decoder"]}]))


def test_place_answers_for_one_slice_of_a_disaggregated_set():
    def role(name, replicas, size):
        group = {"size": size, "workerTemplate": template()}
        return {"name": name, "spec": {"replicas": replicas, "leaderWorkerTemplate": group}}

    policy = {"type": "ExclusiveSlice", "topology": CLIQUE}
    spec = {"roles": [role("prefill", 2, 2), role("decode", 1, 3)], "placementPolicy": policy}
    manifest = thing("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "model", spec)
    assert leaves(chosen(placed(racks(a=4, b=7), manifest))) == "bbbbbbb"
    assert "needs 7 nodes in one NVLink domain" in placed(racks(a=4, b=6), manifest).reason


def test_place_answers_for_the_example_of_two_leader_worker_sets():
    fleet = [
        node(f"{rack}{index}", 4, clique=f"c.{rack}") for rack, size in (("a", 4), ("b", 8)) for index in range(size)
    ]
    answer = placed(fleet, list(yaml.safe_load_all((ROOT / "deploy/examples/prefill-decode.yaml").read_text())))
    assert (Counter(leaves(chosen(answer))), answer.warnings) == ({"b": 8}, [])
