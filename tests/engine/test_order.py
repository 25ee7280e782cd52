"""One order: in the listing, in explanations, on the pods, and in what happens."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.kube.common import seconds
from scheduler.model import keys
from scheduler.queries.line import list_jobs
from scheduler.queries.models import QueueQuery
from scheduler.workloads.steering import Namespace
from tests.builders import gang, node, nodes, pod
from tests.job_controller import job
from tests.world import World
from topology.errors import InputError, NotFound


def listed(world, **query):
    return {job.name: job for job in list_jobs(world.facts(), QueueQuery(**query)).jobs}


def line(world):
    return [name for name, job in listed(world).items() if job.position]


def submit(world, *jobs):
    for one in jobs:
        world.add(one)
        world.wait(1)


def full(names="a1 a2", **options):
    return [nodes(names), [pod(f"busy-{name}", on=name, priority=99, **options) for name in names.split()]]


JOBS = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.sampled_from([0, 1, 400])), min_size=2, max_size=7
)
QUEUES = st.fixed_dictionaries(
    {
        name: st.fixed_dictionaries({"weight": st.integers(1, 3), "guaranteed": st.sampled_from([0, 16])})
        for name in "abc"
    }
)


@settings(max_examples=60)
@given(JOBS, st.none() | QUEUES, st.integers(1, 2))
def test_jobs_of_one_shape_start_in_the_order_given(jobs, queues, size):
    """Room comes free for one at a time. Within one queue, that is by the end of the job before."""
    hosts = [f"a{index}" for index in range(size * (len(jobs) if queues else 1))]
    world = World(full(" ".join(hosts)), queues=queues or {}, preemption="off")
    for index, (queue, priority, pause) in enumerate(jobs):
        world.add(gang(f"j{index}x", size, priority=priority, labels={keys.QUEUE: queue} if queues else {}))
        world.wait(pause)
    promised, started = line(world), []
    for turn in range(len(jobs)):
        blockers = [f"busy-{host}" for host in hosts[turn * size :][:size]]
        world.delete(*(blockers or [pod.name for pod in world.pods(started[-1])]))
        started += [name for name in promised if world.where(name) and name not in started]
        assert started == promised[: turn + 1]


def test_the_listing_the_explanation_and_the_pod_give_one_position():
    world = World(full(), queues={"small": {"limit": 8}})
    submit(world, gang("first", 2), gang("vast", 3), gang("over", 2, labels={keys.QUEUE: "small"}), pod("lone"))
    submit(world, gang("last", 2))
    world.wait(400)
    jobs, expected = listed(world), {"first": 1, "lone": 2, "last": 3, "over": None, "vast": None}
    assert {name: jobs[name].position for name in expected} == expected
    for name, position in expected.items():
        on_pod = re.search(r"number (\d+) in line", world.said(world.pods(name)[0].name))
        assert (world.explain(name).place_in_line, on_pod and int(on_pod[1])) == (position, position), name
    assert (jobs["vast"].cause, jobs["over"].cause) == ("never-fits", "over-quota")


def test_filters_keep_the_positions():
    world = World(full(), queues={"org": {}, "team": {"parent": "org"}})
    submit(world, gang("mine", 2, priority=1), gang("theirs", 2, namespace="lab", labels={keys.QUEUE: "team"}))
    position = listed(world)["theirs"].position
    for query in ({"queue": "org"}, {"namespace": "lab"}):
        assert {name: job.position for name, job in listed(world, **query).items()} == {"theirs": position}
    assert list(listed(world, state="running")) == ["busy-a1", "busy-a2"]


def test_a_start_is_unknown_until_deadlines_or_run_times_tell():
    assert listed(World(full(), gang("g", 2)))["g"].latest_start_seconds is None
    row = listed(World(full(activeDeadlineSeconds=3600), gang("g", 2)))["g"]
    assert 0 < row.earliest_start_seconds < 3600 <= row.latest_start_seconds < 3700
    assert sorted(row.blocked_by) == ["default/busy-a1", "default/busy-a2"]

    world = World(node("a1"))
    for index in range(40):
        world.add(pod(f"past-{index}"))
        world.wait(1000 + index)
        world.finish(f"past-{index}")
    submit(world, pod("past-40"), pod("past-41"), pod("past-42"))
    jobs = listed(world)
    for name, wait, blocker in (("past-41", 1020, "past-40"), ("past-42", 2040, "past-41")):
        assert wait / 4 < jobs[name].earliest_start_seconds < wait < jobs[name].latest_start_seconds < wait * 4
        assert jobs[name].blocked_by == [f"default/{blocker}"]


def steer(world, verb, name):
    own = [value for value in world.models.values() if getattr(value, "namespace", "") == "default"]
    edits = getattr(Namespace("default", own, world.settings), verb)(name)
    for edit in edits[0] if verb == "top" else edits:
        notes = world.store[edit.target.key]["metadata"]["annotations"]
        for key, text in edit.annotations.items():
            notes.update({key: text}) if text else notes.pop(key)
        world.patch(edit.target.name)
    world.wait(1)


def test_a_held_job_keeps_its_age_and_no_room():
    world = World(full())
    submit(world, gang("old", 2), gang("new", 2))
    world.wait(400)
    steer(world, "hold", "old")
    assert (line(world), listed(world)["old"].state, world.explain("old").cause) == (["new"], "held", "on-hold")
    assert "default/old" not in {reservation.owner for reservation in world.ledger.reservations}
    steer(world, "release", "old")
    assert line(world) == ["old", "new"]
    for name in ("old", "new"):
        steer(world, "hold", name)
    world.delete("busy-a1", "busy-a2")
    assert (world.where(""), world.reservations()) == ([], [])
    steer(world, "release", "new")
    assert world.where("new") == ["a1", "a2"]


def test_top_passes_its_own_and_no_other_team():
    world = World(full())
    submit(world, gang("one", 2), gang("theirs", 2, namespace="lab"), gang("two", 2), gang("three", 2))
    world.wait(400)
    steer(world, "top", "three")
    assert line(world) == ["theirs", "three", "one", "two"]
    steer(world, "top", "two")
    assert line(world) == ["theirs", "two", "three", "one"]
    world.delete("busy-a1", "busy-a2")
    assert world.where("theirs") == ["a1", "a2"]


@pytest.mark.parametrize("since", ["1", "-5", "soon", "nan"])
def test_nobody_can_write_themselves_forward(since):
    world = World(full())
    submit(world, gang("honest", 2), gang("eager", 2, notes={keys.IN_LINE_SINCE: since}))
    assert line(world)[0] == "honest"


def test_only_what_waits_can_be_steered():
    world = World(nodes("a1 a2"), gang("g", 2))
    for verb, said in (("hold", "has started"), ("top", "is not waiting")):
        with pytest.raises(InputError, match=said):
            steer(world, verb, "g")
    with pytest.raises(NotFound):
        steer(world, "release", "absent")


def test_top_passes_a_preempted_job_a_direct_one_and_a_short_one():
    world = World(node("a1"), queues={"lab": {"namespaces": ["default"]}})
    world.controller.run(job("preempted", 1))
    world.wait(60)
    short = pod("short", notes={keys.TIME_LIMIT: "5m"})
    submit(world, pod("direct", schedulerName="berth-direct"), short, pod("mine"), pod("high", priority=9))
    world.wait(60)
    world.delete(*(pod.name for pod in world.pods() if pod.terminating))
    assert line(world) == ["short", "preempted", "direct", "mine"]
    steer(world, "top", "mine")
    assert line(world) == ["mine", "short", "preempted", "direct"]


def test_an_array_is_one_row_with_its_age_elapsed_time_and_nodes():
    world = World(nodes("a1 a2"))
    tasks = job("sweep", 5)
    del tasks["spec"]["template"]["metadata"]["labels"][keys.GANG]
    world.controller.run(tasks)
    world.wait(100)
    world.add(gang("g", 2))
    (sweep, waiting) = listed(world).values()
    assert (sweep.name, sweep.position, sweep.pods, sweep.running_pods, sweep.gpus) == ("sweep", 1, 5, 2, 40)
    assert (sweep.age_seconds, sweep.elapsed_seconds, sweep.nodes) == (100, 100, ["a1", "a2"])
    assert (waiting.position, waiting.elapsed_seconds, waiting.nodes) == (4, None, [])
    assert [(row.name, row.pods) for row in listed(world, state="running").values()] == [("sweep", 2)]


def test_short_tasks_say_nothing_of_another_job_that_has_run_for_long():
    world = World(nodes("a1 a2"), pod("week", on="a1"))
    for index in range(30):
        world.add(pod(f"task-{index}"))
        world.wait(20)
        world.finish(f"task-{index}")
    submit(world, gang("g", 2), gang("behind", 2))
    assert [(job.latest_start_seconds, job.blocked_by) for job in listed(world, limit=1).values()] == [
        (None, ["default/week"])
    ]


def test_a_job_that_waits_for_other_than_gpus_is_not_told_now_or_of_a_false_blocker():
    world = World(nodes("a1 a2"), [pod(f"cpu-{on}", 0, on=on, requests={"cpu": "190"}) for on in ("a1", "a2")])
    submit(world, pod("first", requests={"cpu": "50"}), pod("second", requests={"cpu": "60"}))
    assert [(job.latest_start_seconds, job.blocked_by) for job in listed(world).values()] == [(None, [])] * 2


def test_the_pod_the_queue_and_the_explanation_give_one_promised_start():
    world = World(full(activeDeadlineSeconds=3600), gang("g", 2))
    world.wait(700)
    promised = seconds(re.search(r"it should start by (\S+Z)", world.said("g-0"))[1])
    assert listed(world)["g"].latest_start_seconds == world.explain("g").latest_start_seconds == promised - world.now


def test_searches_go_in_the_order_that_is_shown():
    queues = {"owed": {"guaranteed": 32}, "borrower": {}}
    busy = [pod(f"busy-{on}", on=on, labels={keys.QUEUE: "owed"}) for on in ("a1", "a2")]
    world = World(nodes("a1 a2"), busy, queues=queues, max_earmarks=1)
    world.add(gang("small-share", 1, labels={keys.QUEUE: "borrower"}), gang("owed", 2, labels={keys.QUEUE: "owed"}))
    world.wait(700)
    assert line(world) == ["owed", "small-share"]
    assert [one.gang for one in world.decisions if one.what == "reserved ahead"] == ["default/owed"]
