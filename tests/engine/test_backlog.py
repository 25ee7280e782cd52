"""What others pay for one gang's sake is bounded: GPUs idle under earmarks, and waits and moves in a backlog."""

import random

import pytest

from scheduler.analysis.backlog import backlog, worth_losing
from scheduler.engine.idle_budget import IdleBudget
from scheduler.gangs.demand import Demand
from scheduler.model import keys
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.placement.holds import Claimant
from scheduler.sim.replay import MULTI_NODE, Scenario, replay
from scheduler.sim.trace import Job
from tests.builders import decode, flatten, gang, merged, node, nodes, pod
from tests.engine.test_moves import MOVABLE, MOVE, exits, fragmented, on
from tests.engine.test_patience import PATIENT
from tests.job_controller import job
from tests.world import World

HOUR, DAY = 3600, 86400
SPENT = 0.01 * 14 * DAY / (0.5 - 0.01)
"""With half of the cluster idle."""


def draining(*, blocker=None, starving=None, other=None, others=3, max_earmark_idle=0.01, **settings):
    """a1 is idle under the earmark of `g`, which waits for a2. The others could use it."""
    world = World(
        nodes("a1 a2"), pod("blocker", on="a2", **blocker or {}), max_earmark_idle=max_earmark_idle, **settings
    )
    world.add(gang("g", 2, **starving or {}))
    world.wait(700)
    world.add([pod(f"other-{number}", **other or {}) for number in range(others)])
    return world


@pytest.mark.parametrize(
    ("options", "spent"),
    [({}, SPENT), ({"max_earmark_idle": None, "defragmentation": {"mode": "move"}}, 0.005 * 14 * DAY / (0.5 - 0.005))],
    ids=["stated", "by default in move mode"],
)
def test_an_earmark_is_let_go_once_it_has_idled_its_share(options, spent):
    world = draining(**options)
    world.wait(spent - 100)
    assert world.where("other") == []
    world.wait(800)
    assert (world.where("other"), world.holds()) == (["a1"], [])
    assert "max_earmark_idle" in world.said("g-0")


@pytest.mark.parametrize(
    "options",
    [
        {"blocker": {"activeDeadlineSeconds": 23 * HOUR}},
        {"starving": {"priority": 5, "preemptionPolicy": "Never"}},
        {"starving": {"labels": {keys.QUEUE: "q"}}, "queues": {"q": {"guaranteed": 16}}, "preemption": "off"},
        {"other": {"nodeSelector": {"kubernetes.io/hostname": "a2"}}},
        {"other": {"labels": {keys.QUEUE: "q"}}, "queues": {"q": {"limit": 4}}},
        {"max_earmark_idle": Settings().max_earmark_idle},
        {"other": {"labels": {keys.QUEUE: "q"}}, "queues": {"q": {}}},
        {"others": 2},
        {"max_earmark_idle": 1, "defragmentation": {"mode": "move"}},
    ],
    ids=["timed", "outranks", "guaranteed", "no use", "over quota", "default", "another queue", "no overload", "off"],
)
def test_idling_that_is_not_counted(options):
    world = draining(**options)
    world.wait(22 * HOUR)
    assert ("a1", "earmark") in world.holds()
    world.finish("blocker")
    assert world.where("g") == ["a1", "a2"]


def test_a_gang_is_cut_once_and_then_keeps_its_earmark_whatever_it_costs():
    world = draining()
    world.wait(SPENT + 2.9 * DAY)
    assert world.holds() == []
    world.wait(0.2 * DAY)
    world.add(pod("later"))
    world.finish("other-0")
    world.wait(20 * HOUR)
    assert world.where("other") == []
    world.finish("blocker")
    assert world.where("g") == ["a1", "a2"]


@pytest.mark.parametrize(
    "apart", [{"priority": 5, "preemptionPolicy": "Never"}, {"labels": {keys.QUEUE: "q"}}], ids=str
)
def test_a_pause_does_not_bar_a_higher_priority_or_another_queue(apart):
    world = draining(queues={"q": {}})
    world.wait(SPENT + 700)
    world.add(gang("important", 2, **apart))
    world.wait(700)
    world.finish("other-0")
    world.add(pod("later"))
    world.finish("blocker")
    assert (world.where("important"), world.where("other")) == (["a1", "a2"], [])


def test_what_is_overdrawn_is_paid_back_within_17_days():
    budget, spender = IdleBudget(0.01, 0), object()
    budget.charge(spender, Claimant("g", 0, 0), 0.5, 0, timed=False)
    assert budget.follow_clock(SPENT + 1)
    budget.release(spender, 30 * DAY)
    assert budget.next_due == pytest.approx(47 * DAY)


@pytest.mark.parametrize(("pods", "earmarked"), [(2, True), (1, False)])
def test_a_pause_bars_a_gang_for_six_weeks_times_its_share_of_the_cluster(pods, earmarked):
    world = draining()
    world.wait(SPENT + 700)
    world.delete("g-0", "g-1")
    world.add(gang("small", pods, gpus=2 // pods))  # An eighth of the cluster, which is five days and a quarter.
    world.add(node("a3"), node("a4"), pod("in-a3", on="a3"), pod("in-a4", on="a4"))  # Now half of that.
    world.wait(2.6 * DAY)
    assert not any(world.engine.snapshot().holds)
    world.wait(0.1 * DAY)
    assert bool(world.holds()) == earmarked


@pytest.mark.parametrize(
    ("behind", "ends", "days", "waits"),
    [(0, {}, 0, True), (3, {}, 0, False), (3, {"soon": 900}, 0, True), (3, {}, 1.5, False), (3, {}, 4, True)],
)
def test_in_a_backlog_a_patient_gang_waits_only_on_odds_that_fall_with_its_wait(behind, ends, days, waits):
    world = World(nodes("a1 a2 b1 b2"))
    for number in range(6):
        world.add(pod(f"past-{number}"))
        world.wait(10 * HOUR)
        world.finish(f"past-{number}")
    deadline = {"activeDeadlineSeconds": ends["soon"]} if ends else {}
    world.add(pod("in-a", on="a1", **deadline), pod("in-b", on="b1"))
    since = {"metadata": {"creationTimestamp": timestamp(world.now - days * DAY)}}
    world.add([merged(one, since) for one in gang("g", 2, notes=PATIENT)], gang("later", 3)[:behind])
    world.wait(5)
    assert world.where("g") == ([] if waits else ["a2", "b2"])


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        (gang("later", 2), 1),
        ([gang("later", 2), gang("last", 2)], 1),
        (pod("half"), 0.5),
        (pod("little", 1), 0),
        (gang("never", 4), 0),
        (gang("incomplete", 2, count=1), 0),
        (gang("held", 2, notes={keys.HOLD: "true"}), 0),
        (gang("limited", 2, labels={keys.QUEUE: "q"}), 0),
        (pod("elsewhere", nodeSelector={"pool": "other"}), 0),
    ],
    ids=lambda value: flatten([value])[0]["metadata"]["name"] if not isinstance(value, int | float) else "",
)
def test_a_backlog_is_of_work_that_waits_only_for_the_same_nodes(others, expected):
    cluster = nodes("a1 a2", labels={"pool": "main"}), nodes("b1", labels={"pool": "other"})
    world = World(*cluster, [pod(f"in-{name}", on=name) for name in ("a1", "a2", "b1")], queues={"q": {"limit": 8}})
    world.add(gang("g", 2, nodeSelector={"pool": "main"}), others)
    snapshot = world.engine.snapshot()
    (own,) = (one for one in snapshot.gangs.values() if one.name == "g")
    assert backlog(snapshot, own.id, own.demand) == expected


@pytest.mark.parametrize(
    ("hours", "waited", "behind", "moved"),
    [(5, 0, None, True), (5, 0, 0, False), (3, 0, 0, True), (5, 0, -1, True), (5, 40, 0, True)],
    ids=["no backlog", "too dear", "cheap", "only lower priority waits", "it has waited long"],
)
def test_in_a_backlog_a_move_must_be_cheap(hours, waited, behind, moved):
    world = fragmented(defragmentation=MOVE | {"cooldown": 0}, max_earmarks=0)
    world.add(pod("filler", 3, on="a2"))  # Leaves upkeep nowhere to put it.
    world.wait(hours * HOUR)
    since = {"metadata": {"creationTimestamp": timestamp(world.now - waited * HOUR)}}
    world.add([] if behind is None else gang("later", 2, priority=behind), merged(pod("big"), since), settle=False)
    world.delete("filler")
    exits(world, 1000)
    assert (world.where("big") == ["a1"]) == moved


def test_the_shorter_the_backlog_the_more_a_move_may_lose():
    demand = Demand.of_pod(decode(pod("big")))
    assert [worth_losing(demand, behind, demand.created) / HOUR for behind in (1, 0.25)] == [8, 32]


def earmarking(mode="move", behind=4, seconds=700):
    busy = [pod("in-a1", 4, on="a1"), pod("in-b1", on="b1"), pod("in-b2", 1, on="b2")]
    world = World(nodes("a1 a2 b1 b2"), busy, defragmentation={"mode": mode}, max_earmarks=1)
    world.add(gang("g", 2, notes=PATIENT), gang("later", 4)[:behind])
    world.wait(seconds)
    return world


@pytest.mark.parametrize(
    ("options", "earmarked"),
    [({}, "a2 b2"), ({"behind": 0}, "a1 a2"), ({"mode": "report"}, "a1 a2"), ({"seconds": 2.5 * DAY}, "a2 b2")],
    ids=str,
)
def test_in_a_backlog_a_gang_that_moves_can_bring_closer_earmarks_what_frees_soonest(options, earmarked):
    assert [name for name, _ in earmarking(**options).holds()] == earmarked.split()


def test_such_an_earmark_follows_a_node_that_frees_in_another_domain():
    busy = [pod(f"in-{name}", gpus, on=name) for name, gpus in (("a1", 1), ("a2", 1), ("b1", 8))]
    world = World(nodes("a1 a2 b1"), busy, defragmentation={"mode": "move"}, max_earmarks=1)
    world.add(gang("g", 2, notes=PATIENT))
    world.wait(5)
    world.add(pod("later"))
    world.wait(700)
    assert [name for name, _ in world.holds()] == ["a1", "a2"]
    world.finish("in-b1")
    assert (world.where("later"), ("b1", "earmark") in world.holds()) == ([], True)


@pytest.mark.parametrize(("behind", "started"), [(0, ["a1", "b1"]), (4, [])])
def test_in_a_backlog_nobody_is_moved_to_start_a_patient_gang_spread_out(behind, started):
    world = World(nodes("a1 a2 b1 b2"), pod("in-a2", 4, on="a2"), pod("in-b2", on="b2"), defragmentation=MOVE)
    world.add(pod("filler", 4, on="a2"))
    on(world, "a1", job("small", 1, 2, notes=MOVABLE))
    world.add(gang("g", 2, notes=PATIENT), gang("later", 4)[:behind], settle=False)
    world.delete("filler")
    exits(world, 100)
    assert world.where("g") == started


def waits_among_small_jobs(seed, every, share):
    """Four gangs that each need the whole cluster, among 15 days of jobs that last 6 to 20 hours."""
    chance = random.Random(seed)
    small = [Job(at, chance.uniform(6, 20) * HOUR, 4) for at in range(0, 15 * DAY, every)]
    large = [Job(day * DAY + 1, HOUR, 32) for day in range(1, 9, 2)]
    cluster, jobs = list(map(decode, nodes("a1 a2 a3 a4"))), sorted(small + large)
    waits = replay(Scenario(cluster, jobs, Settings(max_earmark_idle=share)), "berth").wait_seconds
    return waits["2+ GPUs, one node"], waits[MULTI_NODE]


@pytest.mark.parametrize("seed", range(3))
def test_the_cap_costs_gangs_nothing_on_a_cluster_that_keeps_up(seed):
    assert waits_among_small_jobs(seed, 4 * HOUR, 0.01) == waits_among_small_jobs(seed, 4 * HOUR, 1)


def test_in_an_overload_the_cap_shortens_the_waits_of_small_jobs_at_the_gangs_cost():
    (small, large), (small_uncapped, large_uncapped) = (waits_among_small_jobs(1, 5400, share) for share in (0.01, 1))
    assert small.p50 < small_uncapped.p50
    assert large.p90 > large_uncapped.p90


def test_without_a_backlog_it_waits_though_its_odds_are_too_small_for_a_float():
    world = World([node(f"{leaf}{at}") for leaf, size in (("a", 40), ("b", 20), ("c", 20)) for at in range(size)])
    world.add([pod(f"past-{number}") for number in range(6)])
    world.wait(10 * HOUR)
    world.finish(*(f"past-{number}" for number in range(6)))
    world.add([pod(f"in-{number}", 1, on=f"a{number // 8}") for number in range(320)])
    world.add(gang("g", 40, notes=PATIENT))
    world.wait(5)
    assert (world.where("g"), world.explain("g").cause) == ([], "patient")
