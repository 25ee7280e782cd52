"""Which ranks stay together: segments as each operator cuts them, and domains for parts of a gang."""

import pytest

from tests.builders import LEAF, SPINE, gang, node, nodes, pod, segments, template, thing
from tests.workloads.operators import (
    KAI,
    KUEUE,
    LWS,
    group,
    in_job_set,
    in_leader_worker_set,
    job_set,
    kubeflow,
    kubeflow_job,
    leader_worker_set,
    leaves,
    placed,
    ray,
    ray_cluster,
    replicas,
    replicated,
)
from tests.world import World, chosen

IN_A_LEAF = {KUEUE + "podset-required-topology": LEAF}


def kai_segments(size=None):
    return {KAI + "segment-topology-required-placement": LEAF} | ({KAI + "segment-size": str(size)} if size else {})


def slices(size):
    return {KUEUE + "podset-slice-required-topology": LEAF, KUEUE + "podset-slice-size": str(size)}


def test_bare_pods_are_ranked_by_the_numbers_in_their_names():
    fleet = [node(f"{leaf}{index}") for leaf in "ab" for index in range(8)]
    world = World(fleet, gang("w", 16, ranked=False, notes=segments(8, "leaf"))[::-1])
    assert {found.name: found.record.rank for found in world.pods()} == {f"w-{rank}": rank for rank in range(16)}
    assert leaves(world.where("w")) in ("a" * 8 + "b" * 8, "b" * 8 + "a" * 8)


def test_the_jobs_of_one_gang_are_ranked_by_number_too():
    declared = {"labels": {"berth.dev/gang": "g"}, "notes": {"berth.dev/gang-size": "2"}}
    world = World(node("a1"), pod("x", 1, owner="Job/part-10", **declared), pod("y", 1, owner="Job/part-9", **declared))
    assert {found.name: found.record.rank for found in world.pods()} == {"y": 0, "x": 1}


def test_kai_lets_the_last_segment_be_short():
    job = kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Worker=replicas(6, notes=kai_segments(4)))
    workers = [kubeflow("PyTorchJob", "worker", index, notes=kai_segments(4)) for index in range(6)]
    fleet = nodes("a1 a2 b1 b2 b3 b4 c1")
    assert leaves(World(fleet, job, workers).where("worker")) == leaves(chosen(placed(fleet, job))) == "bbbbaa"
    assert not placed(nodes("a1 b1 b2 b3 b4 c1"), job).fits


def test_an_elastic_job_grows_by_its_short_last_segment():
    elastic = {"elasticPolicy": {"minReplicas": 3}}
    job = kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", elastic, Worker=replicas(5, notes=kai_segments(3)))
    world = World(nodes("a1 a2 a3 b1"), job, [kubeflow("PyTorchJob", "worker", index) for index in range(5)])
    assert leaves(world.where("worker")) == "aaa"
    world.add(node("b2"))
    assert leaves(world.where("worker")) == "aaabb"


SUBGROUPS = {
    "even": (4, "LeaderWorker", "a1 a2 b1 b2 c1", [[0, 1], [2, 3]]),
    "the leader joins the first": (5, "LeaderWorker", "a1 a2 b1 b2 b3", [[0, 1, 2], [3, 4]]),
    "the leader is left out": (5, "LeaderExcluded", "a1 a2 b1 b2 c1", [[0], [1, 2], [3, 4]]),
}


@pytest.mark.parametrize(("size", "policy", "fleet", "by_leaf"), SUBGROUPS.values(), ids=SUBGROUPS)
@pytest.mark.parametrize("asks", [kai_segments(), {LWS + "subgroup-exclusive-topology": LEAF}], ids=["kai", "own"])
def test_a_leader_worker_sets_subgroups_are_its_segments(asks, size, policy, fleet, by_leaf):
    workload = leader_worker_set(size, asks, subGroupPolicy={"subGroupSize": 2, "subGroupPolicyType": policy})
    notes = asks | {LWS + "subgroup-size": "2", LWS + "subgroup-policy-type": policy}
    world = World(nodes(fleet), workload, [in_leader_worker_set(index, size, notes) for index in range(size)])
    for where in (leaves(world.where("j")), leaves(chosen(placed(nodes(fleet), workload)))):
        assert sorted([rank for rank in range(size) if where[rank] == leaf] for leaf in set(where)) == by_leaf


def test_each_pod_set_has_slices_of_its_own_size():
    jobs = job_set(replicated("p", 1, 3, slices(3)), replicated("free", 1, 2), replicated("q", 2, 2, slices(2)))
    where = leaves(chosen(placed(nodes("a1 a2 b1 b2 b3 c1 c2 d1 e1"), jobs)))
    assert (where[:3], set(where[3:5]), {where[5:7], where[7:]}) == ("bbb", {"d", "e"}, {"aa", "cc"})


def test_pods_with_no_index_get_the_ranks_of_their_own_pod_set():
    cluster = ray_cluster(replicas=2, template=template(notes=slices(2)))
    cluster["spec"]["workerGroupSpecs"].append({"groupName": "cpu", "replicas": 1, "template": template(0)})
    pods = [ray("head", "head", 0), ray("c", "worker", 0, group="cpu")]
    world = World(nodes("a1 b1"), cluster, pods, [ray(f"w{index}", "worker", notes=slices(2)) for index in range(2)])
    assert world.where("") == []
    world.add(node("b2"))
    assert world.where("w") == ["b1", "b2"]


def test_segments_cover_every_job_of_a_gang_that_has_several():
    declared = {"labels": {"berth.dev/gang": "g"}, "notes": {"berth.dev/gang-size": "4"} | slices(2)}
    jobs = [thing("batch/v1", "Job", name, {"parallelism": 2, "template": template(**declared)}) for name in "xy"]
    assert not placed(nodes("a1 a2 b1 c1"), jobs).fits
    assert placed(nodes("a1 a2 b1 b2"), jobs).fits


def test_smaller_slices_are_offered_where_they_would_fit():
    answer = placed(nodes("a1 a2 b1 b2"), job_set(replicated("p", 1, 4, slices(4))))
    assert [remedy.summary for remedy in answer.remedies if remedy.action == "relax"] == [
        "use segments of 2, to span 2 leaves"
    ]


def two_pod_sets(notes, other_notes=None):
    of = {"p": notes, "q": other_notes or notes}
    jobs = job_set(*(replicated(role, 1, 2, of[role]) for role in "pq"))
    return jobs, [in_job_set(role, 0, index, notes=of[role]) for role in "pq" for index in range(2)]


def test_kueues_required_level_holds_for_each_pod_set_alone():
    world = World(nodes("a1 a2 a3 b1"), *two_pod_sets(IN_A_LEAF))
    assert world.where("") == []
    world.add(node("b2"))
    assert {leaves(world.where("p")), leaves(world.where("q"))} == {"aa", "bb"}


def test_pod_sets_may_require_different_levels():
    fleet = nodes("a1 a2", spine="x") + nodes("b1 c1", spine="y")
    world = World(fleet, *two_pod_sets({KUEUE + "podset-required-topology": SPINE}, IN_A_LEAF))
    assert (sorted(world.where("p")), world.where("q")) == (["b1", "c1"], ["a1", "a2"])


def test_pod_sets_with_one_group_name_share_their_domain():
    world = World(nodes("a1 a2 a3 b1 b2"), *two_pod_sets(IN_A_LEAF | {KUEUE + "podset-group-name": "all"}))
    assert "needs 4 nodes in one leaf" in world.said("p-0-0")
    world.add(node("a4"))
    assert leaves(world.where("")) == "aaaa"


def test_berths_own_required_level_wins_over_kueues():
    jobs, _ = two_pod_sets(IN_A_LEAF | {"berth.dev/required-topology": "spine"})
    assert placed(nodes("a1 b1 c1 d1", spine="x"), jobs).fits


def test_a_replacement_stays_in_its_pod_sets_domain():
    world = World(nodes("a1 a2 b1 b2"), *two_pod_sets(IN_A_LEAF))
    home, lost = world.where("p")
    world.delete("p-0-1", lost)
    world.add(node("c1"), in_job_set("p", 0, 1, notes=IN_A_LEAF))
    assert world.where("p") == [home]
    world.add(node(f"{home[0]}3"))
    assert world.where("p") == [home, f"{home[0]}3"]


def test_a_held_seat_is_given_up_once_its_pod_set_has_gone_elsewhere():
    world = World(nodes("a1 a2 b1 b2"), *two_pod_sets(IN_A_LEAF))
    gone, _ = world.where("p")
    world.delete("p-0-0", "p-0-1", gone)
    world.add(nodes("c1 c2"), [in_job_set("p", 0, index, notes=IN_A_LEAF) for index in range(2)])
    assert sorted(world.where("p")) == ["c1", "c2"]


def test_a_pod_set_that_is_split_by_a_new_label_is_reported():
    world = World(nodes("a1 a2 b1 b2"), *two_pod_sets(IN_A_LEAF))
    assert world.explain("j").reason == ""
    world.patch("a1", metadata={"labels": {LEAF: "C"}})
    assert "split across 2 leaf domains" in world.said("p-0-0")
    assert "split across 2 leaf domains" in world.explain("j").reason


def test_room_for_a_pod_set_that_comes_late_is_held_in_one_domain():
    after = [{"name": "lead", "status": "Ready"}]
    jobs = job_set(replicated("lead", 1, 1), replicated("w", 1, 2, IN_A_LEAF, dependsOn=after))
    world = World(nodes("a1 b1 c1"), jobs, in_job_set("lead", 0, 0))
    assert world.where("lead") == []
    world.add(node("c2"))
    assert [name for name, _ in world.reservations()] == ["c1", "c2"]
    world.add([in_job_set("w", 0, index, notes=IN_A_LEAF) for index in range(2)])
    assert sorted(world.where("w")) == ["c1", "c2"]


def test_kai_subgroups_keep_to_their_own_levels_and_their_parents():
    def confined(name, level, **more):
        return {"name": name, "topologyConstraint": {"requiredTopologyLevel": level}, **more}

    subgroups = [
        confined("serve", SPINE),
        *(confined(name, LEAF, parent="serve", minMember=2) for name in "pq"),
        {"name": "r", "minMember": 1},
    ]
    pods = [
        pod(name, labels={KAI + "subgroup-name": name[0]}, notes={"pod-group-name": "g"})
        for name in ("p0", "p1", "q0", "q1", "r0")
    ]
    fleet = nodes("a1 a2 b1 c1", spine="x") + nodes("d1 d2", spine="y")
    world = World(fleet, group("scheduling.run.ai/v2alpha2", subGroups=subgroups), pods)
    assert world.where("") == []
    world.add(node("b2", spine="x"))
    assert ({leaves(world.where("p")), leaves(world.where("q"))}, len(world.where("r"))) == ({"aa", "bb"}, 1)
