import json

import pytest

from tests.builders import LEAF, node, nodes, pod, template, thing
from tests.world import World

KUEUE, KAI, VOLCANO = "kueue.x-k8s.io/", "kai.scheduler/", "scheduling.volcano.sh/v1beta1"
KUBEFLOW, RAY, JOBSET, INDEX = (
    "training.kubeflow.org/",
    "ray.io/",
    "jobset.sigs.k8s.io/",
    "batch.kubernetes.io/job-completion-index",
)
IN_VOLCANO = {"notes": {"scheduling.k8s.io/group-name": "g"}}


def group(api_version, **spec):
    return [thing(api_version, "PodGroup", "g", spec)]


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


def replicas(count, gpus=8, **more):
    return {"replicas": count, "template": template(gpus), **more}


def kubeflow(kind, role, index, gpus=8):
    labels = {KUBEFLOW + "job-name": "j", KUBEFLOW + "replica-type": role, KUBEFLOW + "replica-index": str(index)}
    return pod(f"{role}-{index}", gpus, owner=f"{kind}/j", labels=labels)


def in_job_set(role, job_index, index, attempt="0"):
    labels = {
        JOBSET + "jobset-name": "j",
        JOBSET + "replicatedjob-name": role,
        JOBSET + "job-index": str(job_index),
        JOBSET + "restart-attempt": attempt,
    }
    return pod(f"{role}-{job_index}-{index}", owner=f"Job/{role}-{job_index}", labels=labels, notes={INDEX: str(index)})


def replicated(name, jobs, pods, **more):
    return {"name": name, "replicas": jobs, "template": {"spec": {"parallelism": pods, "template": template()}}, **more}


def ray(name, node_type, gpus=8):
    return pod(
        name,
        gpus,
        owner="RayCluster/j",
        labels={RAY + "cluster": "j", RAY + "node-type": node_type, RAY + "group": "gpu"},
    )


CONTROLLERS = {
    "PyTorchJob": (
        thing(
            "kubeflow.org/v1",
            "PyTorchJob",
            "j",
            {"pytorchReplicaSpecs": {"Worker": replicas(2), "Master": replicas(1)}},
        ),
        [kubeflow("PyTorchJob", "master", 0), kubeflow("PyTorchJob", "worker", 0), kubeflow("PyTorchJob", "worker", 1)],
    ),
    "MPIJob": (
        thing(
            "kubeflow.org/v2beta1",
            "MPIJob",
            "j",
            {"mpiReplicaSpecs": {"Launcher": replicas(1, 0), "Worker": replicas(2)}},
        ),
        [kubeflow("MPIJob", "worker", 0), kubeflow("MPIJob", "worker", 1), kubeflow("MPIJob", "launcher", 0, 0)],
    ),
    "JobSet": (
        thing("jobset.x-k8s.io/v1alpha2", "JobSet", "j", {"replicatedJobs": [replicated("w", 2, 2)]}),
        [in_job_set("w", job_index, index) for job_index in range(2) for index in range(2)],
    ),
    "RayCluster": (
        thing(
            "ray.io/v1",
            "RayCluster",
            "j",
            {"headGroupSpec": replicas(1, 0), "workerGroupSpecs": [replicas(2, groupName="gpu")]},
        ),
        [ray("head", "head", 0), ray("x", "worker"), ray("y", "worker")],
    ),
}


@pytest.mark.parametrize(("controller", "in_rank_order"), CONTROLLERS.values(), ids=CONTROLLERS)
def test_size_and_rank_come_from_the_controller(controller, in_rank_order):
    world = World(nodes("a1 a2 a3 a4"), controller, in_rank_order[:0:-1])
    assert world.where("") == []
    world.add(in_rank_order[0])
    ranks = {pod.name: pod.record.rank for pod in world.pods()}
    assert [ranks[member["metadata"]["name"]] for member in in_rank_order] == list(range(len(in_rank_order)))


def test_a_train_jobs_initializer_runs_before_the_trainers_as_a_gang_of_its_own():
    jobs = [replicated("init", 1, 1), replicated("node", 1, 2, dependsOn=[{"name": "init", "status": "Complete"}])]
    world = World(
        nodes("a1 a2"),
        thing("jobset.x-k8s.io/v1alpha2", "JobSet", "j", {"replicatedJobs": jobs}),
        in_job_set("init", 0, 0),
    )
    assert (world.where("init"), world.holds()) == (["a1"], [])
    world.finish("init-0-0")
    world.add(in_job_set("node", 0, 0))
    assert world.where("node") == []
    world.add(in_job_set("node", 0, 1))
    assert world.where("node") == ["a1", "a2"]


def test_room_is_held_for_a_launcher_that_waits_for_its_workers():
    spec = {
        "launcherCreationPolicy": "WaitForWorkersReady",
        "mpiReplicaSpecs": {"Launcher": replicas(1, 0), "Worker": replicas(1)},
    }
    world = World(node("a1"), thing("kubeflow.org/v2beta1", "MPIJob", "j", spec), kubeflow("MPIJob", "worker", 0))
    assert (world.where("worker"), world.holds()) == (["a1"], [("a1", "late member")])
    world.add(kubeflow("MPIJob", "launcher", 0, 0))
    assert (world.where("launcher"), world.holds()) == (["a1"], [])
