import json

import pytest

from tests.builders import LEAF, node, nodes, pod, template, thing
from tests.workloads.operators import (
    IN_VOLCANO,
    KAI,
    KUEUE,
    RAY,
    VOLCANO,
    group,
    in_job_set,
    job_set,
    placed,
    replicated,
)
from tests.world import World, chosen


def job(parallelism=3, **annotations):
    return [
        thing("batch/v1", "Job", "j", {"parallelism": parallelism, "template": template()}, annotations=annotations)
    ]


GANGS_OF_THREE = {
    "scheduler-plugins": (
        group("scheduling.x-k8s.io/v1alpha1", minMember=3),
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    ),
    "older scheduler-plugins": (
        group("scheduling.sigs.k8s.io/v1alpha1", minMember=3),
        {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}},
    ),
    "labels alone": (
        [],
        {
            "labels": {
                "pod-group.scheduling.sigs.k8s.io/name": "g",
                "pod-group.scheduling.sigs.k8s.io/min-available": "3",
            }
        },
    ),
    "volcano": (group(VOLCANO, minMember=3), IN_VOLCANO),
    "volcano's owner annotation": (job(5, **{"scheduling.volcano.sh/group-min-member": "3"}), {"owner": "Job/j"}),
    "kueue pod group": (
        [],
        {"labels": {KUEUE + "pod-group-name": "g"}, "notes": {KUEUE + "pod-group-total-count": "3"}},
    ),
    "kueue topology on a Job": (job(), {"owner": "Job/j", "notes": {KUEUE + "podset-preferred-topology": LEAF}}),
    "kai PodGroup": (group("scheduling.run.ai/v2alpha2", minMember=3), {"notes": {"pod-group-name": "g"}}),
    "kai owner annotation": (job(5, **{KAI + "batch-min-member": "3"}), {"owner": "Job/j"}),
    "yunikorn": (
        [],
        {
            "labels": {"applicationId": "g"},
            "notes": {
                "yunikorn.apache.org/task-group-name": "w",
                "yunikorn.apache.org/task-groups": json.dumps([{"Name": "w", "minMember": 3}]),
            },
        },
    ),
    "kubernetes 1.35": (
        [
            thing(
                "scheduling.k8s.io/v1alpha1",
                "Workload",
                "w",
                {"podGroups": [{"name": "g", "policy": {"gang": {"minCount": 3}}}]},
            )
        ],
        {"workloadRef": {"name": "w", "podGroup": "g"}},
    ),
    "kubernetes 1.36": (
        group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"gang": {"minCount": 3}}),
        {"schedulingGroup": {"podGroupName": "g"}},
    ),
    "the label on a Job's template": (job(), {"owner": "Job/j", "labels": {"berth.dev/gang": "g"}}),
}


@pytest.mark.parametrize("objects_first", [True, False])
@pytest.mark.parametrize(("objects", "declared"), GANGS_OF_THREE.values(), ids=GANGS_OF_THREE)
def test_each_convention_makes_a_gang(objects, declared, objects_first):
    members = [pod(f"p-{index}", **declared) for index in range(3)]
    world = World(nodes("a1 a2 b1 b2 b3"), objects * objects_first, members[:2])
    world.add(objects)
    world.wait(10)
    assert world.where("p") == []
    world.add(members[2])
    assert world.where("p") == ["b1", "b2", "b3"]


NOT_GANGS = {
    "a Job that did not ask": (job(), {"owner": "Job/j"}),
    "a Deployment": (
        [thing("apps/v1", "ReplicaSet", "r", {"replicas": 3, "template": template()})],
        {"owner": "ReplicaSet/r"},
    ),
    "a Deployment with Volcano's own group": (group(VOLCANO, minMember=1), {"owner": "ReplicaSet/r", **IN_VOLCANO}),
    "the basic policy": (
        group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"basic": {}}),
        {"schedulingGroup": {"podGroupName": "g"}},
    ),
    "a RayJob's submitter": (
        group(VOLCANO, minMember=3),
        {"owner": "Job/j", "labels": {RAY + "originated-from-crd": "RayJob"}, **IN_VOLCANO},
    ),
}


@pytest.mark.parametrize(("objects", "declared"), NOT_GANGS.values(), ids=NOT_GANGS)
def test_what_did_not_ask_is_no_gang(objects, declared):
    world = World(node("a1"), objects, pod("p", **declared))
    world.wait(3)
    assert (world.where("p"), list(world.facts().snapshot.gangs)) == (["a1"], [])


IN_ONE_LEAF = {
    "volcano tier": (group(VOLCANO, minMember=2, networkTopology={"highestTierAllowed": 1}), IN_VOLCANO),
    "volcano tier name": (group(VOLCANO, minMember=2, networkTopology={"highestTierName": "leaf"}), IN_VOLCANO),
    "volcano subgroups": (
        group(
            VOLCANO,
            subGroupPolicy=[{"subGroupSize": 2, "minSubGroups": 1, "networkTopology": {"highestTierAllowed": 1}}],
        ),
        IN_VOLCANO,
    ),
    "kueue": (job(2), {"owner": "Job/j", "notes": {KUEUE + "podset-required-topology": LEAF}}),
    "kueue slices": (
        job(2),
        {"owner": "Job/j", "notes": {KUEUE + "podset-slice-required-topology": LEAF, KUEUE + "podset-slice-size": "2"}},
    ),
    "kueue slice constraints": (
        job(2),
        {
            "owner": "Job/j",
            "notes": {
                KUEUE + "podset-slice-required-topology-constraints": json.dumps([{"topology": LEAF, "size": 2}])
            },
        },
    ),
    "kai": (job(2, **{KAI + "topology-required-placement": LEAF}), {"owner": "Job/j"}),
    "kubernetes": (
        group(
            "scheduling.k8s.io/v1beta1",
            schedulingPolicy={"gang": {"minCount": 2}},
            schedulingConstraints={"topology": [{"key": LEAF}]},
        ),
        {"schedulingGroup": {"podGroupName": "g"}},
    ),
}


@pytest.mark.parametrize(("objects", "declared"), IN_ONE_LEAF.values(), ids=IN_ONE_LEAF)
def test_each_conventions_topology_is_enforced(objects, declared):
    world = World(nodes("a1 b1"), objects, [pod(f"p-{index}", **declared) for index in range(2)])
    assert "in one leaf" in world.said("p-0")
    world.add(node("b2"))
    assert world.where("p") == ["b1", "b2"]


def test_each_role_must_reach_its_own_minimum():
    def task(name, role):
        return pod(name, 1, notes=IN_VOLCANO["notes"] | {"volcano.sh/task-spec": role})

    world = World(
        node("a1"), group(VOLCANO, minMember=2, minTaskMember={"ps": 1}), task("w-0", "worker"), task("w-1", "worker")
    )
    assert world.said("w-0") == "gang g: 0 of 1 member of role ps present"
    world.add(task("ps", "ps"))
    assert len(world.where("")) == 3


def test_a_field_that_is_not_honoured_is_reported():
    world = World(node("a1"), group("scheduling.run.ai/v2alpha2", minMember=1, preemptibility="non-preemptible"))
    world.add(pod("member", 1, notes={"pod-group-name": "g"}), pod("lone", 0, notes={"gpu-fraction": "0.5"}))
    assert "preemptibility is not honoured" in world.said("member")
    assert world.events == [("lone", "gpu-fraction is not honoured")]


def test_a_kueue_pod_set_without_a_level_may_run_outside_it():
    shared = {"labels": {KUEUE + "pod-group-name": "g"}}
    size = {KUEUE + "pod-group-total-count": "3"}
    workers = [pod(f"w-{i}", notes=size | {KUEUE + "podset-required-topology": LEAF}, **shared) for i in range(2)]
    world = World(
        nodes("a1 a2"),
        node("cpu1", 0, labels={"pool": "cpu"}),
        workers,
        pod("launcher", 0, notes=size, nodeSelector={"pool": "cpu"}, **shared),
    )
    assert (world.where("w"), world.where("launcher")) == (["a1", "a2"], ["cpu1"])


@pytest.mark.parametrize(("min_member", "started"), [(2, 2), (6, 0)])
def test_volcano_ignores_task_minimums_when_min_member_is_below_their_sum(min_member, started):
    workers = [pod(f"w-{index}", notes=IN_VOLCANO["notes"] | {"volcano.sh/task-spec": "w"}) for index in range(6)]
    world = World(nodes("a1 a2"), group(VOLCANO, minMember=min_member, minTaskMember={"w": 6}), workers)
    assert len(world.where("w")) == started


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_volcano_manifest_may_need_fewer_than_its_tasks_replicas(kind):
    spec = {"minAvailable": 2, "tasks": [{"name": "w", "replicas": 6, "template": template()}]}
    manifest = thing("batch.volcano.sh/v1alpha1", kind, "j", spec if kind == "Job" else {"jobTemplate": {"spec": spec}})
    assert chosen(placed(nodes("a1 a2"), manifest)) == ["a1", "a2"]


@pytest.mark.parametrize("asks", ["podset-preferred-topology", "podset-required-topology"])
def test_kueue_admits_a_deployments_pods_one_by_one(asks):
    def replica(name, **spec):
        return pod(name, owner="ReplicaSet/r", notes={KUEUE + asks: LEAF, KUEUE + "workload": name}, **spec)

    world = World(
        nodes("a1 b1 b2"),
        thing("apps/v1", "ReplicaSet", "r", {"replicas": 3, "template": template()}),
        [replica(f"r-{host}", nodeSelector={"kubernetes.io/hostname": host}) for host in ("a1", "b2")],
        replica("r-over-quota", schedulingGates=[{"name": KUEUE + "admission"}]),
    )
    assert world.where("r") == ["a1", "b2"]


def test_pod_sets_go_to_the_racks_that_kueue_chose():
    admitted = {KUEUE + "podset-required-topology": LEAF, KUEUE + "workload": "w"}
    pods = [
        in_job_set(role, 0, index, notes=admitted, nodeSelector={LEAF: rack})
        for role, rack in (("p", "B"), ("q", "A"))
        for index in range(2)
    ]
    world = World(nodes("a1 a2 a3 a4 b1 b2"), job_set(replicated("p", 1, 2), replicated("q", 1, 2)), pods)
    assert (world.where("p"), world.where("q")) == (["b1", "b2"], ["a1", "a2"])


def indexed_by_kueue(name, index):
    labels = {KUEUE + "pod-group-name": "g", KUEUE + "pod-group-pod-index": str(index)}
    return pod(name, 1, labels=labels, notes={KUEUE + "pod-group-total-count": "2", KUEUE + "pod-index-offset": "5"})


def test_kueues_offset_is_taken_off_the_index():
    world = World(node("a1"), indexed_by_kueue("x", 6), indexed_by_kueue("y", 5))
    assert {found.name: found.record.rank for found in world.pods()} == {"x": 1, "y": 0}
    world.add(indexed_by_kueue("z", 4))
    assert "is 4, which is below kueue.x-k8s.io/pod-index-offset, 5" in world.said("z")


@pytest.mark.parametrize(
    ("subgroups", "message"),
    [
        ([{"name": "x", "parent": "y"}], "role x has the parent role y, which is not declared"),
        ([{"name": "x", "parent": "y"}, {"name": "y", "parent": "x"}], "form a circle"),
    ],
)
def test_kai_subgroups_must_form_a_tree(subgroups, message):
    world = World(node("a1"), group("scheduling.run.ai/v2alpha2", minMember=1, subGroups=subgroups))
    world.add(pod("p", notes={"pod-group-name": "g"}))
    assert message in world.said("p")
