"""What the history says of a job."""

import pytest

from scheduler.kube import samples
from scheduler.model import formats, keys
from scheduler.model.formats import StopRecord, SuspensionRecord
from tests.builders import gang, merged, node, pod, template, thing
from tests.history.tape import HOUR, job, members, owned_by

H100 = samples.H100


def suspend(tape, victim, room_for):
    record = SuspensionRecord(
        2, victim["metadata"]["uid"], "berth", tape.now, "preempted", "default", room_for=room_for, reason="Preempted"
    )
    tape.patch(victim, spec={"suspend": True}, metadata={"annotations": {keys.SUSPENSION: formats.encode(record)}})


def test_a_job_that_waits_runs_is_preempted_and_runs_again(tape):
    train, urgent = job("train", 2, annotations={keys.USER: "someone"}), job("urgent", namespace="other")
    tape.add(train, first := members(train, 2))
    tape.condition(first, keys.PLACED, "False", "OverQuota", "its queue is at its limit")
    tape.wait(60)
    tape.condition(first, keys.PLACED, "False", "Full", "needs 2 nodes")
    tape.wait(600)
    tape.bind(first, "a1 b1")
    tape.wait(HOUR)
    tape.add(urgent, newcomer := members(urgent, 1))
    suspend(tape, train, newcomer[0]["metadata"]["uid"])
    tape.stop(first)
    tape.wait(HOUR / 2)
    tape.patch(train, spec={"suspend": False}, metadata={"annotations": {keys.SUSPENSION: ""}})
    tape.add(second := members(train, 2))
    tape.bind(second, "a1 a2")
    tape.wait(2 * HOUR)
    assert (tape.job("train").outcome, tape.job("train").gpu_hours) == ("running", 48)
    tape.finish(second)
    tape.condition(train, "Complete")

    found = tape.job("train")
    assert (found.user, found.gpus, found.outcome, found.ended) == ("someone", 16, "succeeded", tape.time)
    assert found.gpu_hours_by_model == {H100: 48}
    assert [(wait.seconds, wait.cause, wait.reason) for wait in found.waits] == [
        (660, "full", "needs 2 nodes"),
        (1800, "suspended", "preempted"),
    ]
    assert [(run.nodes, run.spans, run.outcome, run.stopped_by) for run in found.runs] == [
        (["a1", "b1"], {"leaf": 2, "node": 2}, "preempted", "other/urgent"),
        (["a1", "a2"], {"leaf": 1, "node": 2}, "succeeded", ""),
    ]
    assert [one.name for one in tape.history(stopped_by="other/urgent").jobs] == ["train"]
    assert [one.name for one in tape.history(stopped=True).jobs] == ["train"]
    assert tape.history(stopped_by="other/urg").jobs == tape.history(stopped_by="other/%").jobs == []


@pytest.mark.parametrize(("age", "expected"), [(0, ("moved", "berth")), (600, ("evicted", "eviction-api"))])
def test_berths_record_explains_an_eviction_unless_it_is_left_from_one_that_was_refused(tape, age, expected):
    tape.add(pods := gang("bare", 2))
    tape.bind(pods, "a1 a2")
    tape.wait(HOUR)
    tape.patch(
        pods, metadata={"annotations": {keys.STOP: formats.encode(StopRecord(1, tape.now - age, "Moved", "moved"))}}
    )
    tape.condition(pods, "DisruptionTarget", reason="EvictionByEvictionAPI")
    tape.terminate(pods)
    tape.finish(pods)  # It exits with 0 on SIGTERM.
    found = tape.job("bare")
    assert [(stop.kind, stop.stopped_by) for stop in found.runs[0].stops] == [expected]
    assert (found.kind, found.outcome) == ("Gang", expected[0])


def test_losing_one_of_its_independent_pods_is_a_stop_that_does_not_end_the_run(tape):
    tape.add(sweep := job("sweep", 2), pods := members(sweep, 2, labels={}, schedulerName="default-scheduler"))
    tape.bind(pods, "a1 a2")
    tape.wait(HOUR)
    tape.condition(pods[0], "DisruptionTarget", reason="PreemptionByScheduler")
    tape.stop(pods[:1])
    tape.add(members(sweep, 1, labels={}, schedulerName="default-scheduler"))
    tape.wait(HOUR)
    tape.finish(pods[1:])
    (run,) = tape.job("sweep").runs
    assert (run.outcome, run.stopped_by, run.gpu_hours, run.partial_seconds) == ("succeeded", "", 24, 0)
    assert [stop.stopped_by for stop in run.stops] == ["default-scheduler"]


def test_a_gang_that_starts_in_part_holds_gpus_in_vain_until_it_is_whole(tape):
    tape.add(train := job("train", 3), pods := members(train, 3))
    tape.bind(pods[:2], "a1 a2")
    tape.wait(HOUR)
    assert (tape.job("train").gpus, tape.job("train").runs[0].partial_gpu_hours) == (24, 16)
    tape.bind(pods[2:], "b1")
    tape.wait(HOUR)
    (run,) = tape.job("train").runs
    assert (run.partial_seconds, run.partial_gpu_hours, run.gpu_hours) == (HOUR, 16, 40)


def test_a_restart_whose_new_pods_bind_while_the_old_linger_is_a_new_run(tape):
    tape.add(train := job("train"), first := members(train, 1))
    tape.bind(first, "a1")
    tape.wait(HOUR)
    tape.terminate(first)
    tape.add(second := members(train, 1))
    tape.bind(second, "a2")
    tape.wait(20)
    tape.delete(first)
    assert [(run.nodes, run.outcome) for run in tape.job("train").runs] == [(["a1"], "deleted"), (["a2"], "")]


def test_a_job_is_its_top_controller_though_its_pods_are_seen_first(tape):
    top = job("model", 2, kind="Deployment")
    replica_set = job("model-abc", 2, kind="ReplicaSet", **owned_by(top))
    tape.add(pods := members(replica_set, 2, labels={}))
    tape.bind(pods, "a1 a2")
    tape.wait(10)
    tape.add(replica_set)
    tape.wait(10)
    tape.add(top)
    assert [(one.kind, one.name, one.gpus) for one in tape.history().jobs] == [("Deployment", "model", 16)]


def test_the_workers_of_a_leader_with_no_gpu_belong_to_its_set(tape):
    spec = {
        "replicas": 1,
        "leaderWorkerTemplate": {"size": 2, "leaderTemplate": template(0), "workerTemplate": template()},
    }
    top = thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec, uid="top")
    leaders = job("serve", 1, 0, kind="StatefulSet", **owned_by(top))
    (leader,) = members(leaders, 1, 0, labels={"leaderworkerset.sigs.k8s.io/name": "serve"})
    workers = job("serve-0", 1, kind="StatefulSet", **owned_by(leader))
    tape.add(top, leaders, leader, workers, pods := members(workers, 1, labels={}))
    tape.bind(pods, "a1")
    assert [(one.kind, one.name, one.outcome) for one in tape.history().jobs] == [
        ("LeaderWorkerSet", "serve", "running")
    ]


def test_an_owner_that_never_comes_delays_the_history_only_for_a_while(tape):
    tape.add(members(job("gone"), 1))
    assert tape.history().jobs == []
    tape.wait(31)
    assert tape.job("gone").outcome == "waiting"


def test_each_job_of_a_cron_job_is_its_own_and_jobs_without_gpus_are_left_out(tape):
    cron = thing("batch/v1", "CronJob", "nightly", {})
    tape.run("nightly-1", "a1", 1, **owned_by(cron))
    tape.run("nightly-2", "a1", 1, **owned_by(cron))
    tape.run("cpus", "a1", 1, gpus=0)
    assert [one.name for one in tape.history().jobs] == ["nightly-2", "nightly-1"]


def test_a_name_that_is_used_again_is_another_job(tape):
    for hours in (1, 2):
        tape.add(pods := gang("bare", 1))
        tape.bind(pods, "a1")
        tape.wait(hours * HOUR)
        tape.finish(pods)
    assert [one.gpu_hours for one in tape.history().jobs] == [16, 8]


def test_kueue_says_the_queue_why_it_waits_and_for_whom_it_was_preempted(tape):
    api, queued = "kueue.x-k8s.io/v1beta2", {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
    train, urgent = job("train", 2, **queued), job("urgent", uid="0" * 36, **queued)
    workload = thing(api, "Workload", "job-train", {"queueName": "team", "priority": 7}, **owned_by(train))
    tape.add(
        thing(api, "LocalQueue", "team", {"clusterQueue": "research"}),
        merged(train, {"spec": {"suspend": True}}),
        workload,
    )
    tape.condition(workload, "QuotaReserved", "False", "Pending", "insufficient unused quota")
    tape.wait(HOUR)
    found = tape.job("train")
    assert (found.queue, found.gpus, found.priority, found.waits[0].cause) == ("research", 16, 7, "not-admitted")
    tape.condition(workload, "Admitted")
    tape.patch(train, spec={"suspend": False})
    tape.add(pods := members(train, 2, schedulerName="default-scheduler"))
    tape.bind(pods, "a1 a2")
    tape.wait(HOUR)
    tape.add(urgent)
    tape.patch(train, spec={"suspend": True})
    tape.stop(pods)
    tape.condition(workload, "Evicted", reason="Preempted", message=f"Preempted (UID: x, JobUID: {'0' * 36})")
    assert [(run.outcome, run.stopped_by) for run in tape.job("train").runs] == [("preempted", "default/urgent")]


def test_a_volcano_job_waits_with_no_pods_and_ends_by_its_phase(tape):
    spec = {"queue": "research", "tasks": [{"name": "w", "replicas": 2, "template": template()}]}
    train = thing("batch.volcano.sh/v1alpha1", "Job", "train", spec)
    group = thing(
        "scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"queue": "research", "minMember": 2}, **owned_by(train)
    )
    tape.add(group | {"status": {"phase": "Pending"}}, train)
    tape.wait(HOUR)
    tape.patch(train, status={"state": {"phase": "Aborted", "lastTransitionTime": tape.time}})
    found = tape.job("train")
    assert (found.kind, found.queue, found.gpus, found.outcome) == ("VolcanoJob", "research", 16, "aborted")
    assert [(wait.seconds, wait.cause) for wait in found.waits] == [(HOUR, "not-admitted")]


def test_time_on_hold_is_told_from_waiting(tape):
    tape.add(merged(train := job("train"), {"spec": {"suspend": True}}))
    tape.wait(HOUR)
    tape.patch(train, spec={"suspend": False})
    tape.add(pods := members(train, 1))
    tape.condition(pods, "PodScheduled", "False", "Unschedulable", "0/4 nodes are available")
    tape.wait(2 * HOUR)
    tape.bind(pods, "a1")
    (wait,) = tape.job("train").waits
    assert (wait.seconds, wait.held_seconds, wait.cause) == (3 * HOUR, HOUR, "unschedulable")


def test_slices_shares_and_claims_count_as_their_part_of_a_card(new_tape):
    tape = new_tape(fleet=[node("a1", labels={"nvidia.com/gpu.memory": "81920"})])
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    pods = [
        pod("slice", 0, requests={"nvidia.com/mig-3g.40gb": "1"}),
        pod("share", 1, requests={"nvidia.com/gpumem": "20480"}),
        pod("claim", 0, resourceClaims=[{"name": "gpu", "resourceClaimName": "two"}]),
    ]
    tape.add(thing("resource.k8s.io/v1", "ResourceClaim", "two", {"devices": {"requests": [request]}}), pods)
    tape.bind(pods, "a1 a1 a1")
    tape.wait(HOUR)
    assert {one.name: (one.gpus, one.gpu_hours) for one in tape.history().jobs} == {
        "slice": (0.5, 0.5),
        "share": (0.25, 0.25),
        "claim": (2, 2),
    }


def test_a_tenant_cannot_put_its_use_on_another_teams_queue_or_job(new_tape):
    tape = new_tape(queues={"theirs": {"namespaces": ["theirs"]}, "own": {"namespaces": ["default"]}})
    record = formats.encode(formats.BindingRecord(1, "berth", "theirs", 0))
    forged = merged(
        pod("p", notes={keys.BINDING: record}), {"metadata": owned_by(theirs := job("big", namespace="theirs"))}
    )
    tape.add(theirs, forged)
    tape.bind([forged], "a1")
    tape.wait(HOUR)
    assert tape.usage("queue,job") == {("own", "default/big"): 8}


def test_a_controller_that_gives_up_its_gpus_ends_as_a_gpu_job(tape):
    tape.add(model := job("model", kind="StatefulSet"), pods := members(model, 1))
    tape.bind(pods, "a1")
    tape.wait(HOUR)
    tape.patch(model, spec={"template": template(0)})
    tape.stop(pods)
    assert tape.job("model").ended == tape.time


def test_a_tenant_cannot_leave_its_queue_for_a_made_up_one(new_tape):
    tape = new_tape(queues={"own": {"namespaces": ["default"]}})
    tape.add(pod("p", labels={keys.QUEUE: "nowhere"}, schedulerName="default-scheduler"))
    assert tape.job("p").queue == "own"
