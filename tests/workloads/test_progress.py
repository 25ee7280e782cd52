"""Controllers as they go on: later waves, retries, scaling, suspension and restarts."""

import pytest

from tests.builders import node, nodes, pod, template, thing
from tests.workloads.operators import (
    INDEX,
    in_job_set,
    job_set,
    kubeflow,
    kubeflow_job,
    ray,
    ray_cluster,
    replicas,
    replicated,
)
from tests.world import World

ASKS = {"berth.dev/gang": "j"}
INDEXED = pytest.mark.parametrize("indexed", [True, False], ids=["indexed", "not indexed"])
RESTARTED = pytest.mark.parametrize("restart", [False, True], ids=["live", "after a restart"])


def job(parallelism, completions, name="j"):
    spec = {"parallelism": parallelism, "completions": completions, "template": template(labels=ASKS)}
    return thing("batch/v1", "Job", name, spec)


def task(index, indexed=True, name="t"):
    return pod(f"{name}-{index}", owner="Job/j", labels=ASKS, notes={INDEX: str(index)} if indexed else {})


def succeed(world, index, indexed):
    """In order. The Job's status follows its pods."""
    world.finish(f"t-{index}")
    done = {"completedIndexes": f"0-{index}"} if indexed else {}
    world.patch("j", status={"succeeded": index + 1, **done})


def running(world):
    return sorted(found.name for found in world.pods() if found.live)


@INDEXED
@RESTARTED
def test_each_wave_of_a_job_starts_whole(indexed, restart):
    world = World(nodes("a1 a2 a3"), job(2, 6), task(0, indexed), task(1, indexed))
    seen = []
    for index in range(4):
        succeed(world, index, indexed)
        world.add(task(index + 2, indexed))
        if restart:
            world.restart()
        seen.append(running(world))
    assert seen == [["t-1"], ["t-2", "t-3"], ["t-3"], ["t-4", "t-5"]]
    assert world.reservations() == []


@INDEXED
def test_a_later_wave_waits_for_room_for_all_of_it(indexed):
    world = World(nodes("a1 a2"), job(2, 4), task(0, indexed), task(1, indexed))
    for index in range(2):
        succeed(world, index, indexed)
    world.add(pod("other", on="a1"), task(2, indexed), task(3, indexed))
    assert world.where("t") == []
    world.delete("other")
    assert running(world) == ["t-2", "t-3"]


@INDEXED
def test_the_last_wave_is_known_from_the_status_when_earlier_pods_are_gone(indexed):
    status = {"succeeded": 4} | ({"completedIndexes": "0-3"} if indexed else {})
    world = World(nodes("a1 a2 a3 a4"), job(4, 6) | {"status": status}, task(4, indexed))
    assert running(world) == []
    world.add(task(5, indexed))
    assert running(world) == ["t-4", "t-5"]


def test_a_pod_of_the_next_wave_waits_even_if_it_is_listed_first():
    world = World(nodes("a1 a2 a3"), job(2, 4), task(0, False), task(1, False))
    succeed(world, 0, False)
    world.add(task(2, False))
    assert running(World(*reversed(world.store.values()))) == ["t-1"]


@INDEXED
def test_a_retry_joins_its_wave_though_another_member_is_done(indexed):
    world = World(nodes("a1 a2 a3"), job(3, 3), [task(index, indexed) for index in range(3)])
    succeed(world, 0, indexed)
    world.finish("t-1", phase="Failed")
    world.add(task(1, indexed, "again"))
    assert running(world) == ["again-1", "t-2"]


@INDEXED
def test_a_resumed_job_starts_whole_with_what_is_left(indexed):
    world = World(nodes("a1 a2 a3"), job(3, 3), [task(index, indexed) for index in range(3)])
    succeed(world, 0, indexed)
    world.delete("t-1", "t-2")
    world.add(task(1, indexed))
    assert running(world) == []
    world.add(task(2, indexed))
    assert running(world) == ["t-1", "t-2"]


def test_an_index_that_has_failed_for_good_is_not_waited_for():
    world = World(nodes("a1 a2 a3"), job(3, 3) | {"status": {"failedIndexes": "1"}}, task(0), task(2))
    assert running(world) == ["t-0", "t-2"]


@INDEXED
def test_a_job_that_is_scaled_up_as_it_runs_grows(indexed):
    world = World(nodes("a1 a2 a3"), job(2, 2), task(0, indexed), task(1, indexed))
    world.patch("j", spec={"parallelism": 3, "completions": 3})
    world.add(task(2, indexed))
    assert running(world) == ["t-0", "t-1", "t-2"]


def test_a_job_may_be_scaled_in_a_later_wave():
    world = World(nodes("a1 a2 a3"), job(2, 6) | {"status": {"completedIndexes": "0,1"}}, task(2), task(3))
    world.patch("j", spec={"parallelism": 3})
    world.add(task(4))
    assert running(world) == ["t-2", "t-3", "t-4"]


SCALED = {
    "PyTorchJob": (
        lambda count: kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Worker=replicas(count)),
        lambda index: kubeflow("PyTorchJob", "worker", index),
    ),
    "RayCluster": (
        lambda count: ray_cluster(replicas=count - 1),
        lambda index: ray(f"worker-{index}", "worker" if index else "head"),
    ),
    "JobSet": (lambda count: job_set(replicated("worker", 1, count)), lambda index: in_job_set("worker", 0, index)),
}


@pytest.mark.parametrize(("sized", "member"), SCALED.values(), ids=SCALED)
def test_a_gang_follows_its_controller_up_and_down_and_holds_nothing_after(sized, member):
    world = World(nodes("a1 a2 a3"), sized(2), member(0), member(1))
    world.add(sized(3), last := member(2))
    assert len(running(world)) == 3
    world.add(sized(2))
    world.delete(last["metadata"]["name"])
    assert (world.explain("j").state, world.reservations(), world.removed) == ("running", [], [])


@pytest.mark.parametrize(("sized", "member"), SCALED.values(), ids=SCALED)
def test_a_suspended_gang_holds_nothing_and_resumes_whole(sized, member):
    world = World(nodes("a1 a2"), sized(2), member(0), member(1))
    world.patch("j", spec={"suspend": True, "runPolicy": {"suspend": True}})
    world.delete(*running(world))
    assert world.reservations() == []
    world.add(sized(2), member(0))
    assert running(world) == []
    world.add(member(1))
    assert len(running(world)) == 2


def test_a_job_set_that_restarts_is_a_new_gang_while_its_old_pods_linger():
    world = World(nodes("a1 a2"), job_set(replicated("w", 1, 2)), in_job_set("w", 0, 0), in_job_set("w", 0, 1))
    world.delete("w-0-0")
    world.add(in_job_set("w", 0, 0, attempt="1"))
    assert running(world) == ["w-0-1"]
    world.delete("w-0-1")
    world.add(in_job_set("w", 0, 1, attempt="1"))
    assert running(world) == ["w-0-0", "w-0-1"]


def test_one_job_of_a_job_set_may_restart_while_the_others_run():
    members = [in_job_set("w", job_index, 0) for job_index in range(2)]
    world = World(nodes("a1 a2"), job_set(replicated("w", 2, 1)), members)
    world.delete("w-1-0")
    world.add(node("b1"), in_job_set("w", 1, 0))
    assert world.where("w") == ["a1", "a2"]


@RESTARTED
def test_a_resumed_job_set_starts_whole_with_what_each_of_its_jobs_has_left(restart):
    def child(job_index, **status):
        return job(3, 3, f"w-{job_index}") | {"status": status}

    members = [in_job_set("w", job_index, index, gpus=1) for job_index in range(3) for index in range(3)]
    world = World(nodes("a1 a2"), job_set(replicated("w", 3, 3)), [child(index) for index in range(3)], members)
    world.finish("w-0-0", "w-0-1", "w-0-2", "w-1-0")
    world.finish("w-2-0", phase="Failed")
    world.add(child(1, succeeded=1, completedIndexes="0"), child(2, failedIndexes="0"))
    world.patch("j", status={"replicatedJobsStatus": [{"name": "w", "succeeded": 1}]})
    world.delete(*running(world))
    if restart:
        world.restart()
    *first, last = (in_job_set("w", job_index, index, gpus=1) for job_index in (1, 2) for index in (1, 2))
    world.add(first)
    assert world.said("w-1-1") == "gang j: 3 of 4 members present"
    world.add(last)
    assert (len(running(world)), world.explain("w-1-1").state, world.reservations()) == (4, "running", [])


def test_the_short_last_wave_of_a_job_in_a_job_set_starts():
    last = job(2, 3, "w-0") | {"status": {"succeeded": 2}}
    assert running(World(nodes("a1 a2"), job_set(replicated("w", 1, 2)), last, in_job_set("w", 0, 2))) == ["w-0-2"]
