"""Each controller's own arithmetic: how many pods, in which order, and what happens as it goes on."""

from itertools import compress

import msgspec
import pytest

from scheduler.kube.dump import Dump
from scheduler.workloads.controllers import CONTROLLERS
from tests.builders import LEAF, node, nodes, pod, template, thing
from tests.workloads.operators import (
    EXCLUSIVE,
    IN_VOLCANO,
    KAI,
    RAY,
    VOLCANO,
    group,
    in_job_set,
    in_leader_worker_set,
    job_set,
    kubeflow,
    kubeflow_job,
    leader_worker_set,
    placed,
    ray,
    ray_cluster,
    ray_spec,
    replicas,
    replicated,
)
from tests.world import World, chosen
from topology.errors import InputError

IN_RANK_ORDER = {
    "PyTorchJob": (
        kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Worker=replicas(2), Master=replicas(1)),
        [kubeflow("PyTorchJob", "master", 0), kubeflow("PyTorchJob", "worker", 0), kubeflow("PyTorchJob", "worker", 1)],
    ),
    "TFJob": (
        kubeflow_job("TFJob", "tfReplicaSpecs", PS=replicas(1, 0), Worker=replicas(1), Chief=replicas(1)),
        [kubeflow("TFJob", "chief", 0), kubeflow("TFJob", "worker", 0), kubeflow("TFJob", "ps", 0, 0)],
    ),
    "JAXJob": (
        kubeflow_job("JAXJob", "jaxReplicaSpecs", Worker=replicas(2)),
        [kubeflow("JAXJob", "worker", 0), kubeflow("JAXJob", "worker", 1)],
    ),
    "XGBoostJob": (
        kubeflow_job("XGBoostJob", "xgbReplicaSpecs", worker=replicas(1), master={"template": template()}),
        [kubeflow("XGBoostJob", "master", 0), kubeflow("XGBoostJob", "worker", 0)],
    ),
    "PaddleJob": (
        kubeflow_job("PaddleJob", "paddleReplicaSpecs", Worker=replicas(1), Master=replicas(2, 0)),
        [
            kubeflow("PaddleJob", "master", 0, 0),
            kubeflow("PaddleJob", "master", 1, 0),
            kubeflow("PaddleJob", "worker", 0),
        ],
    ),
    "MPIJob": (
        kubeflow_job("MPIJob", "mpiReplicaSpecs", Launcher=replicas(1, 0), Worker=replicas(2)),
        [kubeflow("MPIJob", "worker", 0), kubeflow("MPIJob", "worker", 1), kubeflow("MPIJob", "launcher", 0, 0)],
    ),
    "MPIJob whose launcher works": (
        kubeflow_job(
            "MPIJob", "mpiReplicaSpecs", {"runLauncherAsWorker": True}, Launcher=replicas(1), Worker=replicas(2)
        ),
        [kubeflow("MPIJob", "launcher", 0), kubeflow("MPIJob", "worker", 1), kubeflow("MPIJob", "worker", 2)],
    ),
    "JobSet": (
        job_set(replicated("w", 2, 2)),
        [in_job_set("w", job_index, index) for job_index in range(2) for index in range(2)],
    ),
    "RayCluster": (ray_cluster(replicas=2), [ray("head", "head", 0), ray("x", "worker"), ray("y", "worker")]),
    "StatefulSet with a first ordinal": (
        thing(
            "apps/v1",
            "StatefulSet",
            "j",
            {
                "replicas": 2,
                "ordinals": {"start": 7},
                "podManagementPolicy": "Parallel",
                "selector": {"matchLabels": {"berth.dev/gang": "g"}},
                "template": template(labels={"berth.dev/gang": "g"}, restartPolicy="Always"),
            },
        ),
        [
            pod(
                f"j-{index}",
                owner="StatefulSet/j",
                labels={"berth.dev/gang": "g", "apps.kubernetes.io/pod-index": index},
            )
            for index in ("7", "8")
        ],
    ),
}


@pytest.mark.parametrize(("controller", "in_rank_order"), IN_RANK_ORDER.values(), ids=IN_RANK_ORDER)
def test_size_and_rank_come_from_the_controller(controller, in_rank_order):
    world = World(nodes("a1 a2 a3 a4"), controller, in_rank_order[:0:-1])
    assert world.where("") == []
    world.add(in_rank_order[0])
    ranks = {pod.name: pod.record.rank for pod in world.pods()}
    assert [ranks[member["metadata"]["name"]] for member in in_rank_order] == list(range(len(in_rank_order)))


@pytest.mark.parametrize(("controller", "in_rank_order"), IN_RANK_ORDER.values(), ids=IN_RANK_ORDER)
def test_a_manifest_gives_the_pods_that_the_controller_makes(controller, in_rank_order):
    with_gpus = [bool(one["spec"]["containers"][0]["resources"]["limits"]) for one in in_rank_order]
    fleet = nodes("a1 a2 a3 a4")[: sum(with_gpus)]
    answer = placed(fleet, controller)
    assert [one.rank for one in answer.assignments] == list(range(len(in_rank_order)))
    assert len(set(compress(chosen(answer), with_gpus))) == len(fleet)


@pytest.mark.parametrize(
    ("kind", "field"), [("PyTorchJob", "pytorchReplicaSpecs"), ("PaddleJob", "paddleReplicaSpecs")]
)
@pytest.mark.parametrize(("least", "count"), [(2, 4), (3, 2)])
def test_an_elastic_job_needs_its_minimum_but_no_more_than_are_created(kind, field, least, count):
    job = kubeflow_job(kind, field, {"elasticPolicy": {"minReplicas": least}}, Worker=replicas(count))
    world = World(nodes("a1 a2"), job, [kubeflow(kind, "worker", index) for index in range(count)])
    assert world.where("worker") == ["a1", "a2"]


def test_room_is_held_for_a_launcher_that_waits_for_its_workers():
    waits = {"launcherCreationPolicy": "WaitForWorkersReady"}
    job = kubeflow_job("MPIJob", "mpiReplicaSpecs", waits, Launcher=replicas(1, 0), Worker=replicas(1))
    world = World(node("a1"), job, kubeflow("MPIJob", "worker", 0))
    assert (world.where("worker"), world.reservations()) == (["a1"], [("a1", "late member")])
    world.become_ready("worker-0")
    world.add(kubeflow("MPIJob", "launcher", 0, 0))
    assert (world.where("launcher"), world.reservations()) == (["a1"], [])


def test_an_mpi_job_that_states_no_count_has_no_workers():
    job = kubeflow_job("MPIJob", "mpiReplicaSpecs", Launcher=replicas(1, 0), Worker={"template": template()})
    assert chosen(placed(node("a1"), job)) == ["a1"]


FROM_THE_FIRST_SNAPSHOTS = [
    (ray_cluster(minReplicas=0), ray("head", "head", 0), ray("x", "worker")),
    (
        kubeflow_job("MPIJob", "mpiReplicaSpecs", Launcher={"template": template(0)}, Worker={"template": template()}),
        kubeflow("MPIJob", "launcher", 0, 0),
        kubeflow("MPIJob", "worker", 0),
    ),
]


@pytest.mark.parametrize(("controller", "leader", "worker"), FROM_THE_FIRST_SNAPSHOTS)
def test_a_count_that_the_first_snapshots_left_out_is_one(controller, leader, worker):
    (_, restored), *_ = Dump(generate=lambda: [controller, node("a1")]).objects(print)
    world = World(node("a1"), controller | {"spec": msgspec.to_builtins(restored.spec)}, leader)
    assert world.where("") == []
    world.add(worker)
    assert world.where("") == ["a1", "a1"]


SCRATCH = {"metadata": {"name": "scratch"}, "spec": {"storageClassName": "absent"}}
WITH_CLAIMS = {
    "StatefulSet": thing("apps/v1", "StatefulSet", "j", {"template": template(), "volumeClaimTemplates": [SCRATCH]}),
    "LeaderWorkerSet": leader_worker_set(1, volumeClaimTemplates=[SCRATCH]),
}


@pytest.mark.parametrize("manifest", WITH_CLAIMS.values(), ids=WITH_CLAIMS)
def test_the_claims_that_a_controller_adds_to_each_pod_are_not_passed_over(manifest):
    assert "volumes that are yet to be made" in placed(node("a1"), manifest).not_checked


RAY_WORKERS = {
    "above its maximum": ({"replicas": 4, "maxReplicas": 2}, 2),
    "below its minimum": ({"replicas": 1, "minReplicas": 3, "maxReplicas": 4}, 3),
    "unstated": ({"minReplicas": 0, "maxReplicas": 4}, 0),
    "suspended": ({"replicas": 2, "minReplicas": 2, "suspend": True}, 0),
    "suspended while autoscaling": ({"replicas": 2, "minReplicas": 2, "suspend": True, "autoscaling": True}, 0),
    "of several hosts": ({"replicas": 3, "maxReplicas": 2, "numOfHosts": 2}, 4),
}


@pytest.mark.parametrize(("workers", "count"), RAY_WORKERS.values(), ids=RAY_WORKERS)
def test_a_ray_worker_group_is_sized_as_kuberay_does(workers, count):
    fleet, pods = nodes("a1 a2 a3 a4 a5 a6"), [ray("head", "head", 0), *(ray(f"w{i}", "worker") for i in range(count))]
    world = World(fleet, ray_cluster(**workers), pods[1:])
    assert world.where("") == []
    world.add(pods[0])
    assert len(world.where("")) == len(chosen(placed(fleet, ray_cluster(**workers)))) == count + 1


def test_an_autoscaled_replica_of_several_hosts_joins_whole():
    world = World(nodes("a1 a2 a3"), ray_cluster(replicas=1, numOfHosts=2, autoscaling=True), ray("head", "head", 0))
    world.add([ray(f"w{host}", "worker", replica=0, host=host) for host in range(2)])
    world.add(ray_cluster(replicas=2, numOfHosts=2, autoscaling=True))
    world.add([ray(f"x{host}", "worker", replica=1, host=host) for host in range(2)])
    assert (len(world.where("w")), world.where("x")) == (2, [])
    world.add(node("a4"))
    assert len(world.where("x")) == 2


@pytest.mark.parametrize(("autoscaling", "mode"), [(True, "K8sJobMode"), (False, "SidecarMode")])
def test_the_containers_that_kuberay_adds_to_the_head_count(autoscaling, mode):
    one_cpu = node("a1", size={"cpu": "1"})
    assert placed(one_cpu, thing("ray.io/v1", "RayJob", "j", {"rayClusterSpec": ray_spec()})).fits
    job = thing("ray.io/v1", "RayJob", "j", {"rayClusterSpec": ray_spec(autoscaling), "submissionMode": mode})
    assert not placed(one_cpu, job).fits


def test_a_ray_job_on_an_existing_cluster_has_only_its_submitter():
    spec = {"clusterSelector": {RAY + "cluster": "shared"}}
    in_b = template(0, nodeSelector={LEAF: "B"})
    answer = placed(nodes("a1 b1"), thing("ray.io/v1", "RayJob", "j", spec | {"submitterPodTemplate": in_b}))
    assert (chosen(answer), "its submitter alone" in str(answer.warnings)) == (["b1"], True)
    with pytest.raises(InputError, match="RayJob j creates no pods"):
        placed(node("a1"), thing("ray.io/v1", "RayJob", "j", spec | {"submissionMode": "HTTPMode"}))


JOB_TEMPLATE = {
    "metadata": {"annotations": {KAI + "topology-required-placement": LEAF}},
    "spec": {"parallelism": 2, "template": template()},
}
IN_ONE_LEAF = ray_spec(replicas=2, template=template(notes={"berth.dev/required-topology": "leaf"}))
MAKERS = {
    "CronJob": thing("batch/v1", "CronJob", "j", {"jobTemplate": JOB_TEMPLATE}),
    "RayJob": thing("ray.io/v1", "RayJob", "j", {"rayClusterSpec": IN_ONE_LEAF}),
    "RayCronJob": thing("ray.io/v1", "RayCronJob", "j", {"jobTemplate": {"rayClusterSpec": IN_ONE_LEAF}}),
    "RayService": thing("ray.io/v1", "RayService", "j", {"rayClusterConfig": IN_ONE_LEAF}),
}


@pytest.mark.parametrize("manifest", MAKERS.values(), ids=MAKERS)
def test_a_manifest_is_answered_for_the_object_that_it_makes(manifest):
    assert "in one leaf" in placed(nodes("a1 b1"), manifest).reason
    assert set(chosen(placed(nodes("a1 b1 b2"), manifest))) == {"b1", "b2"}


@pytest.mark.parametrize("controller", CONTROLLERS.values(), ids=CONTROLLERS)
def test_an_object_with_an_empty_spec_is_answered_or_refused_with_a_cause(controller):
    try:
        answer = placed(node("a1"), thing(f"{controller.group}/{controller.versions[0]}", controller.kind, "j", {}))
    except InputError as error:
        assert "has no pods" in str(error) or "has no runtimeRef" in str(error)
    else:
        assert chosen(answer) == ["a1"]


AFTER_INIT = job_set(
    replicated("init", 1, 1), replicated("node", 1, 2, dependsOn=[{"name": "init", "status": "Complete"}])
)


@pytest.mark.parametrize("declared", [{}, IN_VOLCANO], ids=["by itself", "in a group that counts both"])
def test_a_train_jobs_initializer_runs_before_the_trainers_as_a_gang_of_its_own(declared):
    world = World(nodes("a1 a2"), AFTER_INIT, group(VOLCANO, minMember=3), in_job_set("init", 0, 0, **declared))
    assert (world.where("init"), world.reservations()) == (["a1"], [])
    world.finish("init-0-0")
    world.add(in_job_set("node", 0, 0, **declared))
    assert world.where("node") == []
    world.add(in_job_set("node", 0, 1, **declared))
    assert world.where("node") == ["a1", "a2"]


def test_each_replicated_job_may_have_a_group_of_its_own():
    def member(role, index):
        return in_job_set(role, 0, index, notes={"scheduling.k8s.io/group-name": role})

    jobs = job_set(replicated("lead", 1, 1), replicated("w", 1, 2, dependsOn=[{"name": "lead", "status": "Ready"}]))
    groups = group(VOLCANO, "lead", minMember=1), group(VOLCANO, "w", minMember=2)
    world = World(nodes("a1 b1 b2"), jobs, *groups, member("lead", 0))
    assert (world.where("lead"), world.reservations()) == (["a1"], [])
    world.add(member("w", 0))
    assert world.where("w") == []
    world.add(member("w", 1))
    assert world.where("w") == ["b1", "b2"]


def test_a_resumed_job_set_does_not_wait_for_jobs_that_have_succeeded():
    status = {"status": {"replicatedJobsStatus": [{"name": "w", "succeeded": 1}]}}
    world = World(nodes("a1 a2"), job_set(replicated("w", 2, 2)) | status, in_job_set("w", 1, 0))
    assert world.where("w") == []
    world.add(in_job_set("w", 1, 1))
    assert world.where("w") == ["a1", "a2"]


def test_a_job_set_placed_by_node_selector_has_no_pods_that_come_late():
    notes = {EXCLUSIVE: LEAF, "alpha.jobset.sigs.k8s.io/node-selector": "true"}
    world = World(nodes("a1 a2"), job_set(replicated("w", 1, 2), annotations=notes), in_job_set("w", 0, 0, notes=notes))
    assert world.said("w-0-0") == "gang j: 1 of 2 members present"


def test_a_leader_does_not_start_alone_because_its_group_says_one():
    waits = leader_worker_set(3, spec={"startupPolicy": "LeaderReady"})
    world = World(nodes("a1 a2"), waits, group(VOLCANO, minMember=1), in_leader_worker_set(0, 3, **IN_VOLCANO))
    assert world.where("j") == []
    world.add(node("a3"))
    assert (len(world.where("j")), len(world.reservations())) == (1, 2)


STATED = {
    "by Berth's keys": ({}, {"labels": {"berth.dev/gang": "g"}, "notes": {"berth.dev/gang-size": "2"}}),
    "by a PodGroup": ({}, IN_VOLCANO),
    "on the Deployment": ({"scheduling.volcano.sh/group-min-member": "2"}, {}),
    "not at all": ({}, {"labels": {"berth.dev/gang": "g"}}),
}


@pytest.mark.parametrize(("annotations", "declared"), STATED.values(), ids=STATED)
def test_a_deployment_rolls_one_pod_at_a_time(annotations, declared):
    def scaled(name, count):
        owners = [{"kind": "Deployment", "name": "d", "uid": "d", "controller": True}]
        return thing("apps/v1", "ReplicaSet", name, replicas(count), ownerReferences=owners, annotations=annotations)

    def replica(name):
        return pod(name, owner=f"ReplicaSet/{name[:3]}", **declared)

    world = World(nodes("a1 a2 a3"), group(VOLCANO, minMember=2), scaled("old", 2), replica("old-0"))
    assert world.where("old") == []
    world.add(replica("old-1"))
    for step in range(2):
        world.add(scaled("new", step + 1), replica(f"new-{step}"))
        assert len(world.where("new")) == step + 1
        world.add(scaled("old", 1 - step))
        world.delete(f"old-{step}")
    assert (world.reservations(), len(world.facts().snapshot.gangs)) == ([], 1)
