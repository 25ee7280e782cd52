"""A job that can be suspended is stopped that way, waits in line with its old age, and runs again."""

import pytest

from scheduler.model import keys
from scheduler.model.actions import Refusal, SetSuspended, Step
from tests.builders import budget, gang, merged, nodes, pod
from tests.job_controller import job
from tests.workloads.operators import (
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

URGENT = {"priority": 1000}


def running(*jobs, names="a1 a2", **settings):
    world = World(nodes(names), **settings)
    world.controller.run(*jobs)
    world.wait(5)
    return world


def exits(world):
    world.wait(3)
    world.delete(*(pod.name for pod in world.pods() if pod.terminating))
    world.wait(3)


def preempted(**settings):
    world = running(job("train", 2), **settings)
    world.add(gang("urgent", 2, **URGENT))
    exits(world)
    return world


def record_on(world, name):
    return world.store[world._key(name)]["metadata"].get("annotations", {}).get(keys.SUSPENSION)


def test_a_preempted_job_waits_without_pods_and_runs_again_with_no_failure():
    world = preempted()
    world.wait(20)
    assert (world.where("urgent"), world.pods("train"), world.removed) == (["a1", "a2"], [], [])
    waiting = world.explain("train")
    assert (waiting.state, waiting.place_in_line) == ("waiting", 1)
    assert "Job train was suspended: preempted by default/urgent" in waiting.reason
    assert any(name == "train" and "number 1 in line" in text for name, text in world.events)
    world.finish("urgent-0", "urgent-1")
    assert (world.where("train"), world.controller.failures["train"]) == (["a1", "a2"], 0)
    assert (record_on(world, "train"), world.reservations()) == (None, [])


def test_it_keeps_its_age_ahead_of_work_that_came_while_it_ran():
    world = running(job("train", 2))
    world.add(gang("later", 2))
    world.wait(5)
    world.add(gang("urgent", 2, **URGENT))
    exits(world)
    world.finish("urgent-0", "urgent-1")
    assert (world.where("train"), world.where("later")) == (["a1", "a2"], [])


@pytest.mark.parametrize("pods_come", [False, True])
def test_once_part_of_its_room_is_taken_the_rest_is_not_kept_idle(pods_come):
    world = preempted()
    world.controller.paused = True
    world.finish("urgent-0", "urgent-1")
    world.add(pod("vital", **URGENT), pod("small"))
    world.controller.paused = not pods_come
    world.wait(5)
    assert sorted(world.where("vital") + world.where("small")) == ["a1", "a2"]
    world.controller.paused = False
    world.finish("vital", "small")
    world.wait(5)
    assert world.where("train") == ["a1", "a2"]


def test_its_room_is_held_until_its_controller_brings_the_pods():
    world = preempted()
    world.controller.paused = True
    world.finish("urgent-0", "urgent-1")
    world.add(pod("thief"))
    assert "held for default/train" in world.said("thief")
    world.controller.paused = False
    world.wait(1)
    assert (world.where("train"), world.where("thief")) == (["a1", "a2"], [])


def test_room_is_not_held_for_ever_for_pods_that_never_come():
    world = preempted()
    world.controller.paused = True
    world.finish("urgent-0", "urgent-1")
    world.add(pod("other"))
    world.wait(world.settings.timing.resumption + 5)
    assert (world.where("other"), world.reservations()) == (["a1"], [])


@pytest.mark.parametrize("step", [Step.SUSPEND, Step.RESUME, Step.RELEASE])
@pytest.mark.parametrize("made", [False, True], ids=["before", "after"])
def test_a_new_leader_finishes_what_the_last_began(step, made):
    world = running(job("train", 2))
    world.delays = lambda action: isinstance(action, SetSuspended) and action.step is step

    def crash_if_there():
        if world.delayed:
            if made:
                world._set_suspended(world.delayed[0])
            world.delays = lambda _: False
            world.restart()

    world.add(gang("urgent", 2, **URGENT))
    crash_if_there()
    exits(world)
    assert world.where("urgent") == ["a1", "a2"]
    world.finish("urgent-0", "urgent-1")
    crash_if_there()
    world.wait(5)
    assert not world.delays(SetSuspended(None, step, None)), "the step was never reached"
    assert (world.where("train"), world.controller.failures["train"], record_on(world, "train")) == (
        ["a1", "a2"],
        0,
        None,
    )


def test_a_job_that_someone_else_suspended_is_never_resumed():
    world = running(job("train", 2))
    world.patch("train", spec={"suspend": True})
    exits(world)
    world.wait(3600)
    assert (world.controller.is_suspended("train"), world.reservations()) == (True, [])


def test_a_record_copied_to_another_job_gives_berth_no_say_over_it():
    world = preempted()
    copied = {"metadata": {"annotations": {keys.SUSPENSION: record_on(world, "train")}}, "spec": {"suspend": True}}
    world.controller.run(merged(job("copy", 1), copied))
    world.delete("train", "urgent-0", "urgent-1")
    world.wait(600)
    assert (world.controller.is_suspended("copy"), world.reservations()) == (True, [])


def test_resumed_by_hand_its_pods_wait_like_any_others_and_a_later_suspension_is_the_users():
    world = preempted()
    world.patch("train", spec={"suspend": False})
    assert [pod.pending for pod in world.pods("train")] == [True, True]
    world.patch("train", spec={"suspend": True})
    world.finish("urgent-0", "urgent-1")
    world.wait(600)
    assert (world.controller.is_suspended("train"), record_on(world, "train")) == (True, None)


def test_deleting_a_suspended_job_takes_it_out_of_line():
    world = preempted()
    world.delete("train")
    assert [run.name for run in world.facts().snapshot.gangs.values()] == ["urgent"]


def test_kueues_jobs_and_the_setting_leave_eviction_as_the_way():
    kueues = job("train", 2, retries=9, notes={"kueue.x-k8s.io/workload": "job-train-1a2b3"})
    for world in (running(kueues), running(job("train", 2, retries=9), suspend_jobs=False)):
        world.add(gang("urgent", 2, **URGENT))
        exits(world)
        assert (len(world.removed), world.controller.is_suspended("train")) == (2, False)


def test_without_the_right_to_suspend_it_evicts():
    world = running(job("train", 2))
    world.suspension_refusal = lambda _: Refusal("forbidden", denied=True)
    world.add(gang("urgent", 2, **URGENT))
    world.wait(5)
    exits(world)
    assert (len(world.removed), world.where("urgent")) == (2, ["a1", "a2"])


def test_a_disruption_budget_protects_a_job_from_suspension_too():
    world = running(job("train", 2))
    world.add(budget("guard", {keys.GANG: "train"}, 1), gang("urgent", 2, **URGENT))
    world.wait(60)
    assert not world.controller.is_suspended("train")
    world.remove_error = lambda *_: "the API server knows of a budget"
    world.delete("guard")
    world.wait(30)
    assert not world.controller.is_suspended("train")


IGNORING = {"podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


def per_index(limit, failures):
    notes = {"batch.kubernetes.io/job-index-failure-count": str(failures)}
    return {"retries": 2**31 - 1, "spec": {"backoffLimitPerIndex": limit}, "notes": notes}


@pytest.mark.parametrize(
    ("options", "nodes_needed", "evicted"),
    [
        ({"retries": 0}, 1, 0),
        ({"retries": 1}, 1, 1),
        ({"retries": 1}, 2, 0),
        ({"retries": 6}, 2, 2),
        ({"retries": 9, "spec": IGNORING}, 2, 2),
        (per_index(1, failures=0), 2, 2),
        (per_index(1, failures=1), 1, 0),
    ],
)
def test_a_job_of_lone_pods_loses_only_those_that_are_needed_if_it_can_bear_that(options, nodes_needed, evicted):
    world = World(nodes("a1 a2 a3 a4"))
    sized = options.get("spec", {}) | {"parallelism": 4, "completions": 4}
    world.controller.run(job("sweep", 1, **options | {"spec": sized}))
    world.add(gang("urgent", nodes_needed, **URGENT))
    world.wait(3)
    assert (world.controller.is_suspended("sweep"), len(world.removed)) == (not evicted, evicted)
    exits(world)
    assert len(world.where("urgent")) == nodes_needed


def test_reclaim_suspends_too():
    world = running(job("train", 2), queues={"owner": {"guaranteed": 16}})
    world.add(gang("own", 2, labels={keys.QUEUE: "owner"}))
    exits(world)
    assert (world.where("own"), world.controller.failures["train"]) == (["a1", "a2"], 0)


def test_a_rollback_suspends_and_the_job_starts_once_binds_work():
    world = World(nodes("a1 a2"))
    world.bind_error = lambda name: "refused" if name.endswith("-1") else ""
    world.controller.run(job("train", 2))
    world.wait(25)
    assert world.controller.is_suspended("train")
    world.bind_error = lambda _: ""
    exits(world)
    world.wait(60)
    assert (world.where("train"), world.controller.failures["train"]) == (["a1", "a2"], 0)


def test_a_suspended_job_preempts_in_its_turn():
    world = running(job("train", 2, priority=10), names="a1 a2 b1")
    world.add(gang("urgent", 2, **URGENT), pod("low"))
    exits(world)
    world.wait(5)
    world.finish("urgent-0")
    world.wait(10)
    exits(world)
    assert (len(world.where("train")), world.where("low"), world.controller.failures["train"]) == (2, [], 0)


def test_an_operator_that_takes_no_notice_has_its_pods_evicted():
    world = running(job("train", 2))
    world.controller.paused = True
    world.add(gang("urgent", 2, **URGENT))
    for _ in range(8):
        world.wait(30)
        exits(world)
    assert world.where("urgent") == ["a1", "a2"]


def _in_job(document):
    owner = {"kind": "JobSet", "name": "j", "uid": "j", "controller": True}
    child = merged(job("w-0", 2), {"metadata": {"ownerReferences": [owner]}})
    return [document, child, *(in_job_set("w", 0, index) for index in range(2))]


OPERATORS = {
    "JobSet": (_in_job(job_set(replicated("w", 1, 2))), ("suspend",)),
    "PyTorchJob": (
        [kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", Worker=replicas(2))]
        + [kubeflow("PyTorchJob", "worker", index) for index in range(2)],
        ("runPolicy", "suspend"),
    ),
    "MPIJob": (
        [kubeflow_job("MPIJob", "mpiReplicaSpecs", Worker=replicas(2))]
        + [kubeflow("MPIJob", "worker", index) for index in range(2)],
        ("runPolicy", "suspend"),
    ),
    "RayCluster": (
        [ray_cluster(replicas=2), ray("h", "head", 1), ray("w0", "worker", 7), ray("w1", "worker")],
        ("suspend",),
    ),
}


@pytest.mark.parametrize(("documents", "path"), OPERATORS.values(), ids=OPERATORS)
def test_each_operator_is_suspended_by_its_own_field_and_resumed_with_its_room_held(documents, path):
    def suspended():
        value = world.store[world._key("j")]["spec"]
        for name in path:
            value = value[name]
        return value

    world = World(nodes("a1 a2"), documents)
    members = [pod.name for pod in world.pods() if pod.live]
    world.add(gang("urgent", 2, **URGENT))
    world.wait(3)
    assert (suspended(), world.removed) == (True, [])
    world.delete(*members)
    assert (world.where("urgent"), world.explain("j").minimum) == (["a1", "a2"], len(members))
    world.wait(5)
    world.finish("urgent-0", "urgent-1")
    assert (suspended(), set(world.reservations())) == (False, {("a1", "resumption"), ("a2", "resumption")})
