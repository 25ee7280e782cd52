"""A job is its top controller, and what is said of it allows for the rest of the line."""

import pytest

from scheduler.model import keys
from scheduler.queries.line import list_jobs
from scheduler.queries.models import QueueQuery
from tests.builders import gang, merged, node, nodes, pod
from tests.job_controller import job
from tests.world import World, shown, still

CORDONED = {"spec": {"unschedulable": True}}


def array(name, pods, gpus=8, **options):
    made = job(name, pods, gpus, **options)
    del made["spec"]["template"]["metadata"]["labels"][keys.GANG]
    return made


def running(world, made):
    world.controller.run(made)
    return world


def test_an_array_is_explained_by_all_its_tasks_and_the_next_in_line():
    world = running(World(nodes("a1 a2")), array("sweep", 5))
    found = world.explain("sweep")
    assert (found.name, found.members, found.place_in_line) == ("default/sweep", 5, 1)
    assert found.reason.startswith("its 5 pods: 2 running, 3 waiting; the next is default/sweep-")
    assert "default/sweep: waiting (full), 5 pods" in shown(found)


def test_a_running_job_that_is_no_gang_shows_every_node_and_a_finished_one_every_pod():
    world = running(World(nodes("a1 a2")), array("ranks", 2))
    found = world.explain("ranks")
    assert (found.members, sorted(one.node for one in found.assignments)) == (2, ["a1", "a2"])
    world.controller.paused = True
    world.finish(*(one.name for one in world.pods("ranks")))
    found = world.explain("ranks")
    assert (found.state, found.members, found.reason) == ("finished", 2, "its 2 pods: 2 finished")


def test_a_move_of_one_job_s_ranks_restarts_one_job():
    world = running(World(node("a1")), array("ranks", 2, 1))
    world.add(
        node("a2"), pod("stays", 7, on="a2", owner="DaemonSet/agent", schedulerName="default-scheduler"), node("a3", 2)
    )
    (loss,) = world.place(1).remedies[0].losses
    assert (loss.name, loss.pods) == ("default/ranks", 2)


def test_a_job_that_kueue_holds_is_in_the_queue():
    label = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "team"}}}
    held = merged(job("large", 48, spec={"suspend": True}), label)
    world = still(node("a1"), held, job("no-gpus", 1, 0, spec={"suspend": True}))
    (row,) = list_jobs(world.facts(), QueueQuery()).jobs
    assert (row.namespace, row.name, row.state, row.pods, row.gpus) == ("default", "large", "held", 48, 384)
    assert row.reason == "Job large is suspended until Kueue admits it"
    assert list_jobs(world.facts(), QueueQuery(state="running")).jobs == []


@pytest.mark.parametrize("active", [True, False], ids=["deciding", "on a dump"])
def test_a_pod_that_berth_cannot_bind_by_itself_gets_one_answer(active):
    spec = {"schedulerName": "direct", "volumes": [{"name": "v", "gcePersistentDisk": {"pdName": "d"}}]}
    world = World(node("a1"), pod("p", **spec), active=active, direct_scheduler_names=["direct"])
    found = world.explain("p")
    assert (found.cause, "needs a kube-scheduler" in found.reason) == ("invalid", True)


def line_of(count, *more):
    world = World(node("a1"), pod("running", on="a1"), *more)
    for number in range(count):
        world.add(gang(f"g{number}", 1))
        world.wait(1)
    world.wait(60)
    return world


def test_nodes_to_add_allow_for_the_jobs_ahead():
    world = line_of(30)
    first, last = (world.explain(name).remedies[-1].summary for name in ("g0", "g29"))
    assert first == "add 1 leaf like leaf=A (1 node)"
    assert last == f"{first}, and up to 29 more for the 29 jobs ahead of it, which would take that room first"


def test_room_that_a_job_ahead_would_take_is_no_remedy():
    world = line_of(2, node("a2", **CORDONED))
    assert ["uncordon a2" in world.said(f"g{number}-0") for number in range(2)] == [True, False]
    assert [world.explain(name).remedies[0].action for name in ("g0", "g1")] == ["uncordon", "add-nodes"]


def test_a_job_ahead_that_cannot_use_the_room_changes_no_remedy():
    world = World(nodes("a1 a2 a3"), node("a4", **CORDONED), *(pod(f"p{n}", on=f"a{n}") for n in (1, 2, 3)))
    world.add(gang("large", 3))
    world.add(gang("small", 1))
    assert world.explain("small").remedies[0].summary == "uncordon a4"


@pytest.mark.parametrize("movable", ["one", "two"])
def test_a_move_is_advised_of_what_may_be_moved(movable):
    marked = {movable: {keys.MOVABLE: "true"}}
    pods = [pod(name, gpus, on=on, labels=marked.get(name)) for name, gpus, on in (("one", 1, "a1"), ("two", 4, "a2"))]
    assert still(nodes("a1 a2"), pods).place(1).remedies[0].pods == [f"default/{movable}"]
