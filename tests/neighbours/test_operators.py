"""Each example in deploy/examples, from its start to its end, under its real operator and webhooks."""

from contextlib import ExitStack
from itertools import groupby
from typing import NamedTuple

import pytest

from tests.builders import LEAF, gang, merged, node, nodes, pod, thing
from tests.e2e.control_plane import PODS
from tests.neighbours import operators
from tests.neighbours.jobs import (
    example,
    failures,
    nodes_of,
    path_of,
    running,
    runs,
    status_of,
    take_nodes,
    uids,
    waits,
)
from tests.neighbours.programs import standing
from tests.neighbours.stand_ins import ray_dashboard
from tests.tools import eventually
from tests.workloads.operators import EXCLUSIVE, job_set, replicated

TRAINERS = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}
IN_THE_RUNTIME = {"schedulerName": "berth", "containers": [{"name": "node", "image": "example.com/trainer:1.0"}]}
RUNTIME = thing(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    "torch-distributed",
    {
        "mlPolicy": {"numNodes": 1, "torch": {}},
        "template": {
            "spec": {
                "replicatedJobs": [
                    {"name": "node", "template": TRAINERS | {"spec": {"template": {"spec": IN_THE_RUNTIME}}}}
                ]
            }
        },
    },
    namespace="",
    uid=None,
)
RAY_CLUSTERS = "/apis/ray.io/v1/namespaces/default/rayclusters"


@pytest.fixture(scope="module", autouse=True)
def dashboard(control_plane):
    with ExitStack() as stack:
        server = stack.enter_context(ray_dashboard())
        stack.enter_context(operators.kuberay(control_plane, server.url))
        for name in ("job_set", "leader_worker_set", "trainer", "mpi_operator", "training_operator"):
            stack.enter_context(getattr(operators, name)(control_plane))
        stack.enter_context(standing(control_plane, RUNTIME))
        yield server


class Life(NamedTuple):
    pods: int
    """With GPUs."""
    nodes: int
    size_field: str
    size: int
    scaled_pods: int | None
    """None where the operator refuses to scale a job that runs."""
    ends: str
    """The condition that it then has. Empty for what is deleted instead."""


RAY_WORKERS = "/spec/workerGroupSpecs/0/replicas"
LIVES = {
    "jobset": Life(16, 8, "/spec/replicatedJobs/0/replicas", 3, None, "Completed"),
    "trainjob": Life(4, 4, "/spec/trainer/numNodes", 5, None, "Complete"),
    "pytorchjob": Life(4, 4, "/spec/pytorchReplicaSpecs/Worker/replicas", 4, 5, "Succeeded"),
    "mpijob": Life(4, 4, "/spec/mpiReplicaSpecs/Worker/replicas", 5, 5, "Succeeded"),
    "leaderworkerset": Life(8, 8, "/spec/replicas", 1, 4, ""),
    "raycluster": Life(4, 4, RAY_WORKERS, 5, 5, ""),
    "rayjob": Life(4, 4, RAY_WORKERS, 5, 5, "Complete"),
}


def fleet(count):
    """Two to a leaf and four to an NVLink domain, in an order of names that says nothing of that."""
    return [node(f"n{index * 5 % 9}", leaf=f"l{index // 2}", clique=f"c.{index // 4}") for index in range(count)]


def scale(cluster, job, life):
    path = path_of(job)
    if job["kind"] == "RayJob":
        path = f"{RAY_CLUSTERS}/{status_of(cluster, job)['rayClusterName']}"
    steps = [{"op": "replace", "path": life.size_field, "value": life.size}]
    return cluster.api.patch(path, json=steps, headers={"Content-Type": "application/json-patch+json"})


def end(cluster, job, life, dashboard):
    name = job["metadata"]["name"]
    if not life.ends:
        return cluster.api.delete(path_of(job)).raise_for_status()
    if job["kind"] == "RayJob":
        dashboard.status = "SUCCEEDED"
        ending = eventually(
            lambda: [one for one in cluster.pods(name).values() if "job-name" in one["metadata"]["labels"]]
        )
    else:
        ending = running(cluster, name, with_gpus=job["kind"] != "MPIJob")
    for one in ending:
        cluster.kubelets.report(one, "Succeeded")

    def states():
        status = status_of(cluster, job)
        true = [one["type"] for one in status.get("conditions", []) if one["status"] == "True"]
        return *true, status.get("jobDeploymentStatus")

    return eventually(lambda: life.ends in states(), "it has ended")


@pytest.mark.parametrize("kind", LIVES)
def test_an_examples_life(cluster, dashboard, kind):
    job, life, dashboard.status = example(kind), LIVES[kind], "RUNNING"
    name, machines = job["metadata"]["name"], fleet(life.nodes + 1)
    leaf_of = {one["metadata"]["name"]: one["metadata"]["labels"][LEAF] for one in machines}

    cluster.create(machines[: life.nodes - 1])
    cluster.create(job)
    waits(cluster, name, "gang")
    assert len(cluster.where(name)) == (4 if kind == "leaderworkerset" else 0), "it has started in part"
    cluster.create(machines[life.nodes - 1])
    first = runs(cluster, name, life.pods)
    leaves = [leaf for leaf, _ in groupby(map(leaf_of.get, nodes_of(first)))]
    assert len(leaves) == len(set(leaves)) or kind == "leaderworkerset", "its ranks are out of order"
    heads = eventually(lambda: running(cluster, name, with_gpus=False)) if kind == "raycluster" else []

    give_back = take_nodes(cluster, life.nodes)
    eventually(lambda: running(cluster, name) == [])
    give_back()
    second = runs(cluster, name, life.pods, but=first)
    assert failures(cluster, job) == []
    assert uids(heads) <= uids(running(cluster, name, with_gpus=False)), "its head was stopped"

    cluster.create(pod("waiting", 4))
    waits(cluster, "waiting", "needs")
    cluster.api.delete(f"{PODS}/{second[-1]['metadata']['name']}")
    third = runs(cluster, name, life.pods, but=second[-1:])
    assert (sorted(nodes_of(third)), cluster.where("waiting")) == (sorted(nodes_of(second)), [])
    cluster.delete("waiting")

    cluster.create(machines[-1])
    assert scale(cluster, job, life).is_success == (life.scaled_pods is not None)
    runs(cluster, name, life.scaled_pods or life.pods)

    cluster.create(gang("next", len(machines)))
    end(cluster, job, life, dashboard)
    runs(cluster, "next", len(machines))


@pytest.mark.parametrize(("policy", "left"), [("OnFailure", 3), ("Never", 0)])
def test_an_elastic_pytorch_job_gives_up_a_node_and_does_not_fail(cluster, policy, left):
    job = example("pytorchjob")
    workers = job["spec"]["pytorchReplicaSpecs"]["Worker"] | {"replicas": 4, "restartPolicy": policy}
    job["spec"] = {"pytorchReplicaSpecs": {"Worker": workers}, "elasticPolicy": {"minReplicas": 2, "maxReplicas": 4}}
    cluster.create(nodes("a1 a2 a3 a4"), job)
    first = runs(cluster, "ddp", 4)
    give_back = take_nodes(cluster, 1)
    eventually(lambda: len(uids(first) & uids(running(cluster, "ddp"))) == left)
    # It may have been resumed already, on three nodes, so only its generation shows that it was suspended.
    assert (cluster.api.get(path_of(job)).json()["metadata"]["generation"] > 1) == (not left)
    give_back()
    runs(cluster, "ddp", 4)
    assert "Failed" not in [one["type"] for one in status_of(cluster, job)["conditions"]]


def test_a_resumed_mpi_jobs_launcher_waits_for_its_workers(cluster):
    job = merged(example("mpijob"), {"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}})
    cluster.create(nodes("a1 a2 a3 a4"), job)
    cluster.bound("allreduce-launcher", 1)
    give_back = take_nodes(cluster, 4)
    cluster.kubelets.is_slow = lambda _: True
    give_back()
    cluster.bound("allreduce-worker", 4)
    waits(cluster, "allreduce-launcher", "waits until the workers are ready")
    assert cluster.where("allreduce-launcher") == []
    cluster.kubelets.is_slow = lambda _: False
    cluster.bound("allreduce-launcher", 1)
    assert failures(cluster, job) == []


@pytest.mark.parametrize("cause", ["a container restarts", "an update"])
def test_a_serving_replica_keeps_its_nodes(cluster, cause):
    job = merged(example("leaderworkerset"), {"spec": {"replicas": 1}})
    cluster.create(nodes("a1 a2 a3 a4"), job)
    first = runs(cluster, "serve", 4)
    cluster.create(pod("waiting"))
    waits(cluster, "waiting", "needs")
    if cause == "an update":
        labelled = {"workerTemplate": {"metadata": {"labels": {"version": "2"}}}}
        cluster.patch(path_of(job), {"spec": {"leaderWorkerTemplate": labelled}})
    else:
        cluster.kubelets.report(first[-1], "Running", restarts=1)
    runs(cluster, "serve", 4, but=first)
    assert cluster.where("waiting") == []


def test_a_job_set_has_a_leaf_for_each_job_and_keeps_them_through_a_restart(cluster):
    job = job_set(
        merged(replicated("w", 2, 2), {"template": {"spec": {"backoffLimit": 0}}}), annotations={EXCLUSIVE: LEAF}
    )
    job["spec"]["failurePolicy"] = {"maxRestarts": 1}
    cluster.create(nodes("a1 a2 b1 b2"), job)
    first = runs(cluster, "j-", 4)
    assert "".join(name[0] for name in nodes_of(first)) in ("aabb", "bbaa")
    cluster.create(pod("waiting"))
    waits(cluster, "waiting", "needs")
    cluster.kubelets.report(first[-1], "Failed", 1)
    runs(cluster, "j-", 4, but=first)
    assert (status_of(cluster, job)["restarts"], cluster.where("waiting")) == (1, [])


def test_the_stages_of_a_job_set_start_in_turn(cluster):
    after = {"dependsOn": [{"name": "prepare", "status": "Complete"}]}
    cluster.create(nodes("a1 a2"), job_set(replicated("prepare", 1, 1), replicated("train", 1, 2, **after)))
    cluster.kubelets.report(*runs(cluster, "j-prepare", 1), "Succeeded")
    runs(cluster, "j-train", 2)
