from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scheduler.queries.capacity import capacity
from scheduler.queries.drain import drain
from scheduler.queries.models import CapacityQuery, DrainQuery
from tests.builders import CLIQUE, LEAF, budget, decode, gang, merged, node, nodes, pod, segments
from tests.world import World, still
from topology.errors import InputError, NotFound

CORDONED = {"spec": {"unschedulable": True}}


def test_every_member_gives_the_whole_reason():
    world = World(
        nodes("a1 a2 b1 b2 b3"), node("a3", **CORDONED), pod("small", 1, on="b3"), gang("g", 3, required="leaf")
    )
    for rank in range(3):
        assert "needs 3 nodes in one leaf; the best leaf has 2 free (1 node cordoned)" in world.said(f"g-{rank}")
        assert "uncordon a3, or move default/small to a1" in world.said(f"g-{rank}")


@pytest.mark.parametrize(("taken", "advised"), [(4, "a2"), (8, "b1")])
def test_a_move_is_advised_to_another_gpu_model_only_for_want_of_room(taken, advised):
    fleet = [nodes("a1 a2"), node("b1", 2, product="NVIDIA-L4")]
    running = [pod("small", 1, on="a1"), pod("large", taken, on="a2"), pod("inference", 1, on="b1")]
    assert still(fleet, running).place(1).remedies[0].moves == {"default/small": advised}


def test_free_gpus_that_do_not_fit():
    free = (18, 18, 17, 16, 16, 16, 16, 15, 14, 9)
    racks = [node(f"r{rack}-{index}", 4, leaf=None, clique=f"u.{rack}") for rack in range(10) for index in range(18)]
    busy = [pod(f"p{rack}-{index}", 4, on=f"r{rack}-{index}") for rack in range(10) for index in range(free[rack], 18)]
    answer = still(racks, busy).place(128, 4, segment_size=16, segment_level="nvlink")
    assert (answer.fits, answer.cause) == (False, "fragmented")
    assert (
        "needs 8 segments of 16 pods, each in one NVLink domain; the cluster has room for 7; 620 GPUs are free"
        in answer.reason
    )
    move, relax, add = answer.remedies
    assert (add.racks, add.summary.endswith("in 1 new NVLink domain)")) == ([1] * 16, True)
    assert (move.action, [name[:2] for name in move.nodes], relax.segment_size) == ("move", ["r7"], 8)


CAUSES = {
    "never-fits": ([], {"pods": 5}, "exceeds even the empty cluster"),
    "full": ([pod("p", on="a1")], {"pods": 4}, "needs 4 nodes; the cluster has 3 free"),
    "fragmented": ([pod("p", 4, on="a1"), pod("q", 4, on="b1")], {"pods": 3}, "24 GPUs are free, but not together"),
    "excluded": (
        [node("a1", **CORDONED)],
        {"pods": 2, "node_selector": {"fabric.topograph.run/tier-0": "A"}},
        "2 nodes not matching the node selector, affinity or volumes, 1 node cordoned",
    ),
    "held": ([merged(gang("g", 1)[0], {"status": {"nominatedNodeName": "a1"}})], {"pods": 4}, "held for default/g"),
    "over-quota": ([], {"pods": 2, "queue": "red"}, "limit of 8 GPUs"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_no_says_which_kind_it_is(cause):
    extra, query, text = CAUSES[cause]
    answer = still(nodes("a1 a2 b1 b2"), extra, queues={"red": {"limit": 8}}).place(**query)
    assert (answer.fits, answer.cause) == (False, cause)
    assert text in answer.reason


@example([("a", 0, False), ("a", 0, True)], 2, 2, None, 8, False)
@settings(max_examples=max(settings().max_examples, 300))
@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from([0, 0, 1, 4, 8]), st.sampled_from([False, False, True])),
        min_size=2,
        max_size=9,
    ),
    st.integers(1, 3),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([None, "leaf", "spine", "node"]),
    st.sampled_from([4, 8]),
    st.booleans(),
)
def test_every_remedy_makes_the_gang_fit(machines, segments, size, required, gpus, with_launcher):
    fleet = {
        f"{leaf}{i}": node(f"{leaf}{i}", spine="s" if leaf < "c" else "t", spec={"unschedulable": off})
        for i, (leaf, _, off) in enumerate(machines)
    }
    pods = {
        f"default/p{name}": pod(f"p{name}", used, on=name)
        for name, (_, used, _) in zip(fleet, machines, strict=True)
        if used
    }
    roles = [{"pods": segments * size, "gpus_per_pod": gpus}] + [
        {"pods": 1, "resources": {"cpu": "100"}}
    ] * with_launcher
    query = {"roles": roles, "required": required} | (
        {"segment_size": size, "segment_level": "leaf"} if size > 1 else {}
    )

    for remedy in still(list(fleet.values()), list(pods.values())).place(**query).remedies:
        changed, moved, asked = dict(fleet), dict(pods), dict(query)
        for index, name in enumerate(remedy.nodes):
            if remedy.action == "uncordon":
                changed[name] = merged(fleet[name], {"spec": {"unschedulable": False}})
            elif remedy.action == "add-nodes":
                place = {LEAF: f"new{remedy.nodes[:index].count(name)}"} if remedy.like else {}
                fresh = {"metadata": {"name": f"new{index}", "labels": place}, "spec": {"unschedulable": False}}
                changed[f"new{index}"] = merged(fleet[name], fresh)
        for name, target in remedy.moves.items():
            moved[name] = merged(pods[name], {"spec": {"nodeName": target}})
        asked |= {"required": remedy.required or None} if remedy.required is not None else {}
        asked |= {"segment_size": remedy.segment_size} if remedy.segment_size else {}
        after = still(list(changed.values()), list(moved.values()))
        assert after.place(**asked).fits, remedy
        assert all(after.used(name)["nvidia.com/gpu"] <= 8 for name in changed)


def test_added_nodes_are_as_few_as_will_do():
    (remedy,) = still(nodes("a1 b1 b2")).place(4, required="leaf").remedies
    assert (remedy.action, [name[0] for name in remedy.nodes]) == ("add-nodes", ["b", "b"])


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(14, 18), st.integers(0, 18)), min_size=1, max_size=3),
    st.integers(1, 4),
    st.sampled_from([2, 9, 16]),
    st.sampled_from([None, "leaf", "nvlink"]),
)
def test_racks_that_cannot_grow_get_new_ones_beside_them(racks, segments, size, required):
    fleet = {
        f"r{rack}-{index}": node(f"r{rack}-{index}", 4, clique=f"u.{rack}")
        for rack, (count, _) in enumerate(racks)
        for index in range(count)
    }
    busy = [pod(f"p{name}", 4, on=name) for name in fleet if int(name[3:]) < racks[int(name[1])][1]]
    query = {"pods": segments * size, "gpus": 4, "segment_size": size, "segment_level": "nvlink", "required": required}
    answer = still(list(fleet.values()), busy).place(**query)
    offered = [remedy for remedy in answer.remedies if remedy.action == "add-nodes"]
    assert len(offered) == (not answer.fits and not (required == "nvlink" and segments * size > 18))
    for remedy in offered:
        for index, (model, rack) in enumerate(zip(remedy.nodes, remedy.racks, strict=True)):
            labels = {CLIQUE: f"new.{rack}"} if rack else {}
            fleet[f"new{index}"] = merged(fleet[model], {"metadata": {"name": f"new{index}", "labels": labels}})
        assert still(list(fleet.values()), busy).place(**query).fits
        assert max(Counter(machine["metadata"]["labels"][CLIQUE] for machine in fleet.values()).values()) <= 18


def test_explain_takes_a_pod_or_a_gang_of_any_scheduler():
    world = still(
        nodes("a1 a2"),
        gang("g", 3, count=2, schedulerName="volcano"),
        pod("lone", 9),
        pod("fine", schedulerName="other"),
    )
    assert world.explain("g") == world.explain("g-1")
    assert (world.explain("g").cause, world.explain("lone").cause) == ("waiting-for-members", "never-fits")
    assert "its scheduler (other) has not placed it" in world.explain("fine").reason
    with pytest.raises(NotFound, match="default/absent"):
        world.explain("absent")


def test_a_running_gang_is_shown_beside_the_best_now_possible():
    world = still(nodes("a1 a2 b1"), gang("g", 2, on=["a1", "b1"]))
    assert (world.explain("g").spans["leaf"], world.explain("g").best_spans["leaf"]) == (2, 1)
    assert [spread.name for spread in capacity(world.facts(), CapacityQuery()).spread_gangs] == ["default/g"]


def test_a_query_reserves_nothing():
    world = World(node("a1"))
    assert (world.place(1).fits, world.place(1).fits, world.reservations()) == (True, True, [])


def test_capacity_counts_slots_fragments_and_stranded_gpus():
    world = still(
        nodes("a1 a2 a3 b1 b2"),
        node("b3", **CORDONED),
        pod("p", 2, on="a3"),
        pod("hog", 0, on="b2", requests={"cpu": "180"}),
    )
    answer = capacity(world.facts(), CapacityQuery())
    (devices,) = answer.devices
    assert (devices.total, devices.free, devices.unavailable) == (48, 38, 8)
    assert (answer.largest_gang, answer.fragmented_gpus, answer.stranded_gpus) == (
        {"node": 1, "leaf": 2, "cluster": 4},
        6,
        7,
    )
    assert capacity(world.facts(), CapacityQuery(gpus_per_pod=2)).slots == 19


@pytest.mark.parametrize(
    ("spare", "outcome"), [("a3", "members replaced"), ("b1 b2", "restarts elsewhere"), ("b1", "cannot be placed")]
)
def test_drain_says_what_breaks_and_who_can_be_placed_again(spare, outcome):
    running = gang("g", 2, required="leaf", on=["a1", "a2"], labels={"app": "g"})
    world = still(
        nodes(f"a1 a2 {spare}"),
        running,
        pod("daemon", 0, on="a1", owner="DaemonSet/d"),
        budget("keep", {"app": "g"}, 0),
    )
    before = world.place(1)
    answer = drain(world.facts(), DrainQuery(nodes=["a1"]))
    assert [(broken.name, broken.idle_gpus, broken.outcome) for broken in answer.gangs] == [("default/g", 8, outcome)]
    assert (answer.pods, answer.blocking_budgets, world.place(1)) == ([], ["default/keep"], before)


def test_drain_takes_a_domain_by_its_path_where_names_repeat():
    facts = still(node("x1", leaf="r1", spine="s"), node("y1", leaf="r1", spine="t"), pod("p", on="y1")).facts()
    with pytest.raises(InputError, match="give the path: s/r1, t/r1"):
        drain(facts, DrainQuery(domain="leaf=r1"))
    assert [(moved.name, moved.to) for moved in drain(facts, DrainQuery(domain="leaf=t/r1")).pods] == [
        ("default/p", "x1")
    ]


def test_a_cluster_without_nodes_is_no_error():
    world = World(gang("g", 2), pod("lone"))
    assert (world.place(1).cause, capacity(world.facts(), CapacityQuery()).slots) == ("never-fits", 0)
    assert world.engine.filter(decode(pod("cpu", 0)), ["unknown"]).passed == ["unknown"]


def test_another_schedulers_segments_start_after_its_launcher():
    declared = {"notes": segments(2, "leaf"), "schedulerName": "other"}
    (launcher, *_), (_, *workers) = (
        gang("g", 5, gpus, on=["a1", "a1", "a2", "b1", "b2"], **declared) for gpus in (0, 8)
    )
    (broken,) = drain(still(nodes("a1 a2 a3 b1 b2 b3"), launcher, workers).facts(), DrainQuery(nodes=["b1"])).gangs
    assert broken.moves == {"default/g-3": "b3"}


def test_a_wider_level_is_offered_where_the_required_one_is_a_plain_label():
    fleet = [node(name, spine="S", labels={"example.com/rack": name}) for name in ("a1", "a2", "b1")]
    remedies = still(fleet).place(2, required="example.com/rack").remedies
    assert any(remedy.summary.startswith("require one leaf instead") for remedy in remedies)
