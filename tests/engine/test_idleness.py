"""Idle work gives way, and nothing else is taken for it."""

import pytest

from scheduler.api.queries import respond
from scheduler.model import keys, past_use
from scheduler.model.actions import StopCause, Stopped
from scheduler.model.gpu_use import Peaks
from scheduler.queries.models import ExplainQuery, QueueQuery, QuotaQuery, UsageQuery
from scheduler.queries.sight import Sight
from tests.builders import budget, gang, node, nodes, pod
from tests.engine.measured import HOUR, MINUTE, Measured
from tests.engine.tenancy import HONEST, ROGUE, teams
from tests.job_controller import job

NOTEBOOK = {"owner": "StatefulSet/notebook", "labels": {"notebook-name": "notebook"}}


def idling(*documents, when_idle="yield", seconds=HOUR + 5 * MINUTE + 5, queue=None, **settings):
    """The pods whose names begin with `idle` have been so for that long."""
    settings = {"queues": {"default": {"when_idle": when_idle} | (queue or {})}} | settings
    jobs = [one for one in documents if isinstance(one, dict) and one["kind"] == "Job"]
    world = Measured(*(one for one in documents if one not in jobs), **settings)
    world.controller.run(*jobs)
    world.idle.add("idle")
    world.wait(seconds)
    return world


def listed(world, facts=None):
    return [one.name for one in respond(facts or world.facts(), "Idle", QuotaQuery()).jobs]


def test_by_default_it_is_only_listed_and_a_waiting_job_waits():
    world = idling(nodes("a1"), pod("idle", on="a1", notes={keys.USER: "someone"}), when_idle=None, prices={"H100": 2})
    world.add(pod("waits"))
    world.wait(10 * MINUTE)
    (row,) = respond(world.facts(), "Idle", QuotaQuery()).jobs
    assert (row.name, row.user, row.gpus, row.idle_seconds, row.idle_cost) == ("idle", "someone", 8, 4440, 19.73)
    assert (world.removed, world.told("idle", "idle")) == ([], 0)


def test_it_is_warned_once_and_not_stopped_while_nobody_waits():
    world = idling(nodes("a1 a2"), job("idle", 1), seconds=5 * HOUR)
    world.add(pod("fits"))
    world.wait(HOUR)
    assert (len(world.where("idle")), world.told("idle-", "unless it uses them by")) == (1, 1)


def test_it_gives_way_to_a_lower_priority_and_stays_suspended_with_no_failure():
    world = idling(nodes("a1 a2"), job("idle", 2, priority=100))
    world.add(pod("humble", priority=-5))
    assert "waiting for a new sample of default/idle" in world.said("humble")
    assert world.seconds_until("humble") <= 2 * MINUTE
    world.delete("humble")
    world.restart()
    world.wait(5 * HOUR)
    assert (world.where("idle"), +world.controller.failures) == ([], {})
    assert "its GPUs were idle for 64 min, and default/humble needed them" in world.explain("idle").reason
    world.patch("idle", spec={"suspend": False})
    world.wait(30 * MINUTE)
    assert len(world.where("idle")) == 2


def test_it_goes_before_a_lower_priority_and_a_borrower_though_it_is_within_its_guarantee():
    queues = teams({"guaranteed": 16}, {"guaranteed": 8, "when_idle": "yield"}, other={})
    running = pod("low", on="a1", priority=-9, **HONEST), pod("borrows", on="a2", namespace="other")
    world = idling(nodes("a1 a2 a3"), *running, pod("idle", on="a3", priority=9, **ROGUE), queues=queues)
    world.add(pod("new", **HONEST))
    world.seconds_until("new")
    assert (world.removed, world.stops) == (["idle"], [Stopped("rogue", StopCause.IDLE)])
    assert "honest/new" not in world.shown_in("rogue")


def test_a_busy_victim_beside_an_idle_one_comes_back():
    world = idling(nodes("a1 a2"), job("idle", 1), job("low", 1, priority=-1))
    world.add(gang("new", 2))
    world.seconds_until("new", 2)
    world.delete("new-0", "new-1")
    world.wait(10 * MINUTE)
    assert (len(world.where("low")), world.where("idle"), world.told("low", "idle")) == (1, [], 0)
    assert sorted(stop.cause for stop in world.stops) == ["idle", "priority"]


SPARED = {
    "it has begun to work again": lambda world: world.idle.clear(),
    "its series have gone": lambda world: world.unmeasured.add("idle"),
    "one member's series have gone": lambda world: world.unmeasured.add("idle-1"),
    "Prometheus is down": lambda world: setattr(world, "prometheus_is_up", False),
    "the monitor hangs": lambda world: setattr(world, "prometheus_is_up", None),
    "its queue no longer asks for it": lambda world: world.reconfigure(queues={"default": {}}),
}


@pytest.mark.parametrize("change", SPARED.values(), ids=SPARED)
def test_it_is_judged_again_just_before(change):
    world = idling(nodes("a1 a2"), gang("idle", 2, on=["a1", "a2"]))
    world.add(pod("waits"))
    change(world)
    world.wait(20 * MINUTE)
    assert world.removed == []


def test_doubt_about_an_idle_job_does_not_keep_a_higher_priority_waiting():
    world = idling(nodes("a1 a2"), pod("idle", on="a1", priority=9), pod("low", on="a2", priority=-1))
    world.prometheus_is_up = None
    world.add(pod("new"))
    assert (world.seconds_until("new") <= 4 * MINUTE, world.removed) == (True, ["low"])


def test_a_new_leader_warns_before_it_stops():
    world = idling(nodes("a1"), pod("idle", on="a1"))
    world.restart()
    world.add(pod("waits"))
    assert 10 * MINUTE <= world.seconds_until("waits") <= 14 * MINUTE


def not_ready(document):
    document["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    return document


EXEMPT = {
    "a Deployment's replica": pod("idle", on="a1", owner="ReplicaSet/llm"),
    "a StatefulSet's": pod("idle", on="a1", owner="StatefulSet/llm"),
    "Ray Serve's": pod("idle", on="a1", owner="RayCluster/llm", labels={"ray.io/serve": "true"}),
    "an unknown operator's": pod("idle", on="a1", owner="Model/llm", restartPolicy="Always"),
    "one that pulls its image": pod("idle", on="a1") | {"status": {"phase": "Pending"}},
    "one that is not ready": not_ready(pod("idle", on="a1")),
}


@pytest.mark.parametrize("document", EXEMPT.values(), ids=EXEMPT)
def test_servers_and_jobs_that_are_starting_are_exempt_unless_their_queue_says_otherwise(document):
    world = idling(nodes("a1"), document, when_idle="stop")
    assert (listed(world), world.removed) == ([], [])
    assert idling(nodes("a1"), document, when_idle="stop", queue={"idle_exempt": []}).removed == ["idle"]


def test_the_time_counts_from_when_it_became_ready():
    world = idling(nodes("a1"), not_ready(pod("idle", on="a1")), when_idle=None)
    world.patch("idle", status={"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": world.time}]})
    world.wait(HOUR - 2 * MINUTE)
    assert listed(world) == []
    world.wait(4 * MINUTE)
    assert listed(world) == ["idle"]


def test_one_busy_member_keeps_a_gang_or_an_array():
    world = Measured(nodes("a1 a2 a3 a4"), gang("g", 2), queues={"default": {"when_idle": "stop"}})
    world.controller.run(job("array", 1, spec={"parallelism": 2, "completions": 2}, retries=9))
    world.idle |= {"g-0", world.pods("array")[0].name}
    world.wait(2 * HOUR)
    assert (listed(world), len(world.where(""))) == ([], 4)


def test_a_gang_that_waits_for_a_lost_member_is_not_idle():
    world = Measured(nodes("a1 a2"), gang("idle", 2), queues={"default": {"when_idle": "stop", "idle_exempt": []}})
    world.idle.add("idle")
    world.delete("a2", next(one.name for one in world.pods() if one.node == "a2"))
    world.wait(2 * HOUR)
    assert world.told("idle", "were idle") == 0


def test_an_array_is_not_stopped_for_its_own_next_task():
    world = idling(nodes("a1"), job("idle", 1, spec={"parallelism": 2, "completions": 2}), queue={"idle_exempt": []})
    world.wait(HOUR)
    assert (listed(world), len(world.where("idle"))) == (["idle"], 1)


def test_stop_needs_no_claimant_and_a_notebooks_replacement_is_held_until_it_is_released():
    world = idling(nodes("a1"), pod("idle-0", on="a1", **NOTEBOOK), when_idle="stop")
    assert (world.removed, world.pods()) == (["idle-0"], [])
    world.add(pod("idle-0", **NOTEBOOK))
    world.restart()
    world.wait(HOUR)
    assert (world.where("idle"), "berth release default/idle-0" in world.said("idle-0")) == ([], True)
    world.annotate("idle-0", {keys.HOLD: None})
    assert world.where("idle") == ["a1"]


def test_a_disruption_budget_and_a_minimum_run_time_are_kept():
    protected = pod("idle", on="a1", labels={"app": "a"}), budget("b", {"app": "a"}, 0)
    world = idling(nodes("a1"), *protected, when_idle="stop", seconds=3 * HOUR)
    assert (world.removed, world.told("idle", "a disruption budget protects it")) == ([], 1)
    world = idling(nodes("a1"), pod("idle", on="a1"), when_idle="stop", queue={"min_runtime": 2 * HOUR})
    assert world.removed == []
    world.wait(HOUR)
    assert world.removed == ["idle"]


@pytest.mark.parametrize(("spec", "settings"), [({"schedulerName": "other"}, {}), ({}, {"preemption": "report"})])
def test_what_berth_may_not_stop_is_only_listed(spec, settings):
    world = idling(nodes("a1"), pod("idle", on="a1", **spec), when_idle="stop", **settings)
    assert (listed(world), world.removed, world.events) == (["idle"], [], [])


def test_use_stands_beside_allocation_and_outlasts_a_restart():
    running = [pod(name, on=f"a{at}") for at, name in enumerate(("idle", "busy", "dark"), 1)]
    world = Measured(nodes("a1 a2 a3"), running, prices={"H100": 2, "gpu": 9})
    world.idle.add("idle")
    world.unmeasured.add("dark")
    world.wait(2 * HOUR)
    jobs = respond(world.facts(), "Queue", QueueQuery()).jobs
    assert [(one.name, one.activity, one.busy_gpus) for one in jobs] == [
        ("busy", 0.9, 7.2),
        ("dark", None, None),
        ("idle", 0, 0),
    ]
    (model,) = respond(world.facts(), "Quota", QuotaQuery()).queues[0].models
    assert (model.allocated, model.measured, model.busy, model.idle) == (24, 16, 7.2, 8)
    assert respond(world.facts(), "Idle", QuotaQuery()).not_checked[0].startswith("8 of the 24 allocated GPUs")
    saved = past_use.encode(world.engine.past_use())
    world.restart()
    world.engine.restore_past_use(past_use.decode(saved))
    used = respond(world.facts(), "Usage", UsageQuery())
    hours = used.gpu_hours, used.measured_gpu_hours, used.busy_gpu_hours, used.idle_gpu_hours
    assert (hours, used.cost, used.idle_cost) == ((48, 32, 14.4, 16), 96, 32)


def test_another_teams_idle_jobs_are_only_counted():
    running = pod("idle-mine", on="a1", **HONEST), pod("idle-theirs", on="a2", notes={keys.USER: "hidden"}, **ROGUE)
    facts = idling(nodes("a1 a2"), *running, when_idle=None).facts().seen_by(Sight(frozenset(["honest"]), False))
    answer = respond(facts, "Idle", QuotaQuery())
    assert ([one.name for one in answer.jobs], [(one.state, one.gpus) for one in answer.others]) == (
        ["idle-mine"],
        [("idle", 8)],
    )
    assert not any(word in answer.model_dump_json() for word in ("rogue", "theirs", "hidden", "a2"))


SLICED = node(
    "m1",
    0,
    labels={"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"},
    size={"nvidia.com/mig-1g.10gb": "4", "nvidia.com/mig-3g.40gb": "1"},
)


@pytest.mark.parametrize(
    ("gpus", "peaks", "others", "advice"),
    [
        (1, (0.1, 6000, 1), [SLICED], "nvidia.com/mig-1g.10gb would do"),
        (1, (0.1, 9500, 1), [SLICED], "nvidia.com/mig-3g.40gb would do"),
        (1, (0.3, 6000, 1), [SLICED], "nvidia.com/mig-3g.40gb would do"),
        (1, (0.2, 6000, 1), [], "1/4 of a card would do, though no node offers such a slice"),
        (1, (0.1, 60_000, 1), [SLICED], ""),
        (1, (0.9, 6000, 1), [SLICED], ""),
        (8, (0.9, 6000, 1), [], "no pod used more than 1 of its 8 GPUs; ask for 1"),
        (8, (0.1, 6000, 8), [SLICED], ""),
    ],
)
def test_a_job_that_uses_little_is_told_once_what_would_do(gpus, peaks, others, advice):
    world = Measured(nodes("a1"), others, pod("small", gpus, on="a1"))
    world.peaks["small"] = Peaks(world.now - HOUR, *peaks)
    world.wait(10 * MINUTE)
    said = respond(world.facts(), "Explain", ExplainQuery(namespace="default", name="small")).advice
    assert (said.endswith(advice), bool(said), world.told("small", "in the last")) == (True, bool(advice), bool(advice))
