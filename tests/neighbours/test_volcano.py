"""Berth in the place of Volcano's scheduler, beside its controllers and an operator that waits for it."""

import pytest

from tests.builders import nodes, template, thing
from tests.neighbours import operators
from tests.neighbours.jobs import example, path_of, running, runs, status_of, take_nodes, waits
from tests.neighbours.programs import standing
from tests.tools import eventually


@pytest.fixture(scope="module")
def values():
    return {"extraSchedulerNames": ["volcano"]}


@pytest.fixture(scope="module", autouse=True)
def _programs(control_plane):
    with (
        standing(control_plane, *operators.volcano_queues()),
        operators.volcano_controllers(control_plane),
        operators.training_operator(control_plane, "--gang-scheduler-name=volcano"),
    ):
        yield


def volcano_job():
    """With the defaults of Volcano's webhook."""
    task = {"name": "worker", "replicas": 4, "minAvailable": 4, "template": template(schedulerName="volcano")}
    spec = {"schedulerName": "volcano", "queue": "default", "minAvailable": 4, "maxRetry": 3, "tasks": [task]}
    return thing("batch.volcano.sh/v1alpha1", "Job", "ddp", spec)


def pytorch_job():
    job = example("pytorchjob")
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        del role["template"]["spec"]["schedulerName"]
    return job


@pytest.mark.parametrize("make", [volcano_job, pytorch_job])
def test_a_job_that_was_written_for_volcano_starts_whole_is_preempted_and_ends(cluster, make):
    cluster.create(nodes("a1 a2 a3"), job := make())
    waits(cluster, "ddp", "needs 4 nodes")
    assert cluster.where("ddp") == []
    cluster.create(nodes("a4"))
    first = runs(cluster, "ddp", 4)
    take_nodes(cluster, 4)()
    for one in runs(cluster, "ddp", 4, but=first):
        cluster.kubelets.report(one, "Succeeded")
    eventually(
        lambda: (
            {"Completed", "Succeeded"}
            & {one.get("type", one["status"]) for one in status_of(cluster, job)["conditions"]}
        )
    )
    assert running(cluster, "ddp") == []


def test_berth_may_change_nothing_else_of_a_pod_group(cluster, replica):
    cluster.create(group := thing("scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"minMember": 2}))
    eventually(lambda: status_of(cluster, group).get("phase") == "Inqueue")
    attempt = cluster.trying_as(cluster.token_of("berth"))
    for change in ({"spec": {"minMember": 1}}, {"status": {"phase": "Completed"}}):
        assert "only move a PodGroup to the phase Inqueue" in attempt("PATCH", path_of(group), change)
