"""What Berth does for each operator's jobs, which here act as they did in tests/neighbours."""

from itertools import groupby

import pytest

from scheduler.model.actions import AdmitGroup
from scheduler.model.text import timestamp
from tests.builders import gang, merged, nodes, pod, thing
from tests.job_controller import job
from tests.workloads.operators import (
    LWS,
    VOLCANO,
    group,
    in_job_set,
    in_leader_worker_set,
    job_set,
    kubeflow,
    kubeflow_job,
    leader_worker_set,
    leaves,
    ray,
    ray_cluster,
    ray_spec,
    replicas,
    replicated,
)
from tests.world import START, World

URGENT = {"priority": 1000}


def spec_of(world, kind):
    return world.store[kind, "default", "j"]["spec"]


def owned_by(kind, document):
    return merged(
        document, {"metadata": {"ownerReferences": [{"kind": kind, "name": "j", "uid": "j", "controller": True}]}}
    )


ELASTIC, AT_LEAST = {"elasticPolicy": {"minReplicas": 2}}, {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}}
SHRINKING = {
    "restarts on failure": ("PyTorchJob", "pytorch", ELASTIC, "OnFailure", True),
    "never restarts": ("PyTorchJob", "pytorch", ELASTIC, "Never", False),
    "restarts by exit code": ("PyTorchJob", "pytorch", ELASTIC, "ExitCode", False),
    "has a backoffLimit": ("PyTorchJob", "pytorch", ELASTIC | {"runPolicy": {"backoffLimit": 0}}, "OnFailure", False),
    "elastic only as a gang": ("PyTorchJob", "pytorch", AT_LEAST, "OnFailure", False),
    "a TFJob": ("TFJob", "tf", AT_LEAST, "", False),
    "with dynamic workers": ("TFJob", "tf", AT_LEAST | {"enableDynamicWorker": True}, "", True),
}


@pytest.mark.parametrize(("kind", "prefix", "spec", "policy", "bears_it"), SHRINKING.values(), ids=SHRINKING)
def test_a_kubeflow_job_shrinks_only_if_that_cannot_fail_it(kind, prefix, spec, policy, bears_it):
    elastic = kubeflow_job(kind, f"{prefix}ReplicaSpecs", spec, Worker=replicas(4, restartPolicy=policy))
    world = World(nodes("a1 a2 a3 a4"), elastic, [kubeflow(kind, "worker", index) for index in range(4)])
    world.add(gang("urgent", 1, **URGENT))
    world.wait(3)
    suspended = spec_of(world, kind).get("runPolicy", {}).get("suspend", False)
    assert (len(world.removed), suspended) == ((1, False) if bears_it else (0, True))


@pytest.mark.parametrize("names", ["a1 a2 b1 b2", "a1 b1 b2 b3", "a1 a2 a3 b1"])
def test_a_master_is_beside_the_first_workers_though_the_operator_gives_those_an_init_container(names):
    waits = {"initContainers": [{"name": "init-pytorch", "resources": {"requests": {"ephemeral-storage": "1Mi"}}}]}
    ddp = kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Master=replicas(1), Worker=replicas(3))
    members = [kubeflow("PyTorchJob", "master", 0), *(kubeflow("PyTorchJob", "worker", at, **waits) for at in range(3))]
    world = World(nodes(names, size={"ephemeral-storage": "1Ti"}), ddp, members)
    assert len(list(groupby(leaves(world.where("master") + world.where("worker"))))) == 2


def test_a_master_and_workers_that_differ_are_told_how_many_nodes_they_need_in_all():
    waits = {"initContainers": [{"name": "init-pytorch", "resources": {"requests": {"ephemeral-storage": "1Mi"}}}]}
    ddp = kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Master=replicas(1), Worker=replicas(3))
    members = [kubeflow("PyTorchJob", "master", 0), *(kubeflow("PyTorchJob", "worker", at, **waits) for at in range(3))]
    world = World(nodes("a1 a2 a3", size={"ephemeral-storage": "1Ti"}), ddp, members)
    assert "needs 4 nodes; the cluster has 3" in world.said("master-0")


def test_a_kubeflow_job_is_not_resumed_until_its_operator_has_seen_the_pods_go():
    workers = replicas(4, restartPolicy="Never")
    elastic = kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", ELASTIC, Worker=workers)
    world = World(nodes("a1 a2 a3 a4"), elastic, [kubeflow("PyTorchJob", "worker", index) for index in range(4)])
    world.add(gang("urgent", 1, **URGENT))
    world.wait(3)
    world.delete(*(f"worker-{index}" for index in range(4)))
    world.wait(3)
    assert spec_of(world, "PyTorchJob")["runPolicy"]["suspend"]
    world.wait(3)
    assert not spec_of(world, "PyTorchJob")["runPolicy"].get("suspend")


def test_a_launcher_is_never_surplus():
    elastic = kubeflow_job("MPIJob", "mpiReplicaSpecs", AT_LEAST, Launcher=replicas(1), Worker=replicas(2))
    members = [kubeflow("MPIJob", "launcher", 0), *(kubeflow("MPIJob", "worker", index) for index in range(2))]
    world = World(nodes("a1 a2 a3"), elastic, members, suspend_jobs=False)
    world.add(gang("urgent", 1, **URGENT))
    world.wait(3)
    assert world.removed == ["worker-1"]


def test_a_resumed_mpi_jobs_launcher_waits_for_its_workers():
    waits = {"launcherCreationPolicy": "WaitForWorkersReady"}
    world = World(
        nodes("a1 a2"), kubeflow_job("MPIJob", "mpiReplicaSpecs", waits, Launcher=replicas(1, 0), Worker=replicas(2))
    )
    world.add(kubeflow("MPIJob", "launcher", 0, 0), [kubeflow("MPIJob", "worker", index) for index in range(2)])
    world.become_ready("worker-0")
    assert "waits until the workers are ready" in world.said("launcher-0")
    assert (len(world.where("worker")), world.where("launcher"), len(world.reservations())) == (2, [], 1)
    world.become_ready("worker-1")
    assert (len(world.where("launcher")), world.reservations()) == (1, [])


def ray_pods(*workers, head_gpus=0):
    return [ray("head", "head", head_gpus), *(ray(name, "worker", 8 - head_gpus) for name in workers)]


def ray_job(**spec):
    spec |= {"rayClusterSpec": ray_spec(replicas=2)}
    return [thing("ray.io/v1", "RayJob", "j", spec), owned_by("RayJob", ray_cluster(replicas=2))]


BY_HAND = {"shutdownAfterJobFinishes": True, "submissionMode": "InteractiveMode", "jobId": "typed"}


@pytest.mark.parametrize(
    "objects",
    [ray_cluster(replicas=2), ray_job(), ray_job(**BY_HAND)],
    ids=["a cluster", "a job", "an interactive job"],
)
@pytest.mark.parametrize("restarts", [False, True], ids=["one leader", "two"])
def test_a_ray_head_stays_and_its_new_workers_wait_as_a_gang_with_its_age(objects, restarts):
    world = World(nodes("a1 a2"), objects, ray_pods("w0", "w1"))
    world.wait(10)
    world.add(gang("later", 2), gang("urgent", 2, **URGENT))
    world.wait(3)
    assert sorted(world.removed) == ["w0", "w1"]
    world.delete("w0", "w1")
    world.add(ray_pods("w2", "w3")[1:])
    if restarts:
        world.restart()
    world.finish("urgent-0")
    world.wait(100)
    assert (len(world.where("head")), world.where("w"), world.reservations()) == (1, [], [])
    world.finish("urgent-1")
    assert (len(world.where("w")), world.where("later")) == (2, [])


def test_new_ray_workers_do_not_go_ahead_of_older_work():
    world = World(nodes("a1 a2"), gang("older", 2, count=1))
    world.wait(10)
    world.add(ray_cluster(replicas=2), ray_pods("w0", "w1"))
    world.add(
        merged(gang("older", 2)[1], {"metadata": {"creationTimestamp": timestamp(START)}}), gang("urgent", 2, **URGENT)
    )
    world.wait(3)
    world.delete("w0", "w1")
    world.add(ray_pods("w2", "w3")[1:])
    world.finish("urgent-0", "urgent-1")
    assert (len(world.where("older")), world.where("w")) == (2, [])


def test_a_booking_takes_a_ray_clusters_workers_and_leaves_its_head_elsewhere():
    booking = {"name": "work", "domain": "leaf=A", "from": timestamp(START + 9000), "until": timestamp(START + 20000)}
    head = ray("head", "head", 0, nodeSelector={"kubernetes.io/hostname": "b1"})
    cluster = nodes("a1 a2"), nodes("b1", gpus=0), ray_cluster(replicas=2), head, ray_pods("w0", "w1")[1:]
    world = World(*cluster, bookings=[booking])
    world.wait(9010)
    assert (sorted(world.removed), spec_of(world, "RayCluster").get("suspend")) == (["w0", "w1"], None)


def test_a_ray_job_that_can_run_again_is_suspended_whole():
    world = World(nodes("a1 a2"), ray_job(shutdownAfterJobFinishes=True), ray_pods("w0", "w1"))
    world.add(gang("urgent", 2, **URGENT))
    world.wait(3)
    assert (world.removed, spec_of(world, "RayJob")["suspend"]) == ([], True)


def test_an_interactive_ray_job_whose_head_must_go_is_not_resumed():
    world = World(nodes("a1 a2"), ray_job(**BY_HAND), ray_pods("w0", "w1", head_gpus=1))
    world.add(gang("urgent", 2, **URGENT))
    world.wait(3)
    world.delete("head", "w0", "w1")
    world.finish("urgent-0", "urgent-1")
    world.wait(600)
    assert (spec_of(world, "RayJob")["suspend"], world.reservations()) == (True, [])
    assert any(name == "j" and text.endswith("so submit it again") for name, text in world.events)


def replica(revision):
    labels = {"metadata": {"labels": {LWS + "template-revision-hash": revision}}}
    return [merged(in_leader_worker_set(index, 2), labels) for index in range(2)]


def serving():
    world = World(nodes("a1 a2"), leader_worker_set(2), replica("old"))
    world.add(pod("waiting"))
    world.terminate("j-0", "j-1")
    world.delete("j-0", "j-1")
    world.wait(10)
    return world


@pytest.mark.parametrize("revision", ["old", "new"], ids=["a restart", "an update"])
def test_a_replica_that_is_made_again_keeps_its_nodes(revision):
    world = serving()
    world.add(replica(revision))
    assert (len(world.where("j-")), world.where("waiting"), world.reservations()) == (2, [], [])


def test_a_replica_that_is_scaled_away_frees_its_nodes():
    world = serving()
    world.patch("j", spec={"replicas": 0})
    assert len(world.where("waiting")) == 1


@pytest.mark.parametrize("names", [["berth"], ["berth", "volcano"]], ids=["beside Volcano", "in its place"])
def test_pod_groups_are_admitted_in_the_place_of_volcanos_scheduler(names):
    running = merged(group(VOLCANO, "runs")[0], {"status": {"phase": "Running"}})
    world = World(group(VOLCANO), running, active=False, scheduler_names=names)
    world.wait(60)
    world.loses = lambda signal: len(world.writes) < 2
    world.revive()
    world.wait(600)
    assert [write.subject.name for write in world.writes if isinstance(write, AdmitGroup)] == ["g", "g"] * (
        len(names) - 1
    )


def train_job(**spec):
    train = thing("trainer.kubeflow.org/v1alpha1", "TrainJob", "j", spec)
    children = [owned_by("TrainJob", job_set(replicated("w", 1, 2))), owned_by("JobSet", job("w-0", 2))]
    return World(nodes("a1 a2"), children, train, [in_job_set("w", 0, index) for index in range(2)])


def test_a_suspension_that_does_not_reach_the_job_set_is_undone():
    world = train_job()
    world.add(gang("urgent", 2, **URGENT))
    world.wait(3)
    assert spec_of(world, "TrainJob")["suspend"]
    world.wait(200)
    assert (len(world.removed), spec_of(world, "TrainJob")["suspend"]) == (2, False)


def test_a_resumed_job_that_brings_no_pods_says_so():
    world = train_job()
    world.add(gang("urgent", 2, **URGENT))
    world.wait(3)
    world.add(merged(world.store["JobSet", "default", "j"], {"spec": {"suspend": True}}))
    world.delete("w-0-0", "w-0-1")
    world.finish("urgent-0", "urgent-1")
    world.wait(600)
    assert world.events.count(("j", "it was resumed, and no pods have come; its JobSet j is still suspended")) == 1


def test_a_train_jobs_deadline_counts_from_its_last_resumption():
    world = train_job(activeDeadlineSeconds=1000)
    assert {one.job_deadline for one in world.engine.snapshot().pods.values()} == {START + 1000}
    resumed = {"type": "Suspended", "status": "False", "lastTransitionTime": timestamp(START + 500)}
    world.patch("j", status={"conditions": [resumed]})
    assert {one.job_deadline for one in world.engine.snapshot().pods.values()} == {START + 1500}


def test_a_large_job_has_time_for_an_operator_that_makes_five_calls_a_second():
    workers = [kubeflow("MPIJob", "worker", index, 1) for index in range(640)]
    large = kubeflow_job("MPIJob", "mpiReplicaSpecs", Worker=replicas(640, 1))
    world = World(nodes(" ".join(f"a{index}" for index in range(80))), large, workers)
    world.add(gang("urgent", 80, **URGENT))
    for first in range(0, 640, 80):
        world.wait(16)
        world.delete(*(f"worker-{index}" for index in range(first, first + 80)))
    assert (world.removed, len(world.where("urgent"))) == ([], 80)
    world.finish(*(f"urgent-{index}" for index in range(80)))
    world.wait(128)
    assert len(world.reservations()) == 640
