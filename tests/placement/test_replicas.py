"""Among nodes that are equally close: away from a replica's siblings, and where it starts warm."""

import json
from collections import Counter

import pytest

from tests.builders import LEAF, ZONE, apart, gang, node, nodes, pod, template, thing
from tests.workloads.operators import KUEUE, placed
from tests.workloads.serving import Deployment, Role
from tests.world import World, chosen

SIXTEEN = [node(f"a{index}") for index in range(16)]


@pytest.mark.parametrize("scheduler", ["berth", "berth-direct"])
def test_replicas_go_to_different_nodes(scheduler):
    world = World(SIXTEEN, pod("trainer"), Deployment("web", 4, 1, schedulerName=scheduler).running())
    assert len(set(world.where("web"))) == 4


def test_place_foresees_that():
    spec = {"replicas": 4, "template": template(1, labels={"app": "web"}, restartPolicy="Always")}
    assert len(set(chosen(placed(SIXTEEN, thing("apps/v1", "Deployment", "web", spec))))) == 4


def test_they_leave_the_last_whole_nodes_to_large_jobs():
    busy = [pod(f"full-{index}", on=f"a{index}") for index in range(12)], pod("x", 1, on="a12"), pod("y", 1, on="a13")
    world = World(SIXTEEN, *busy, Deployment("web", 4, 1).running())
    assert Counter(world.where("web")) == {"a12": 2, "a13": 2}


def test_where_no_job_needs_a_whole_node_they_take_any():
    assert len(set(World(nodes("a1 a2 a3"), Deployment("web", 3, 1).running()).where("web"))) == 3


def test_pods_that_are_no_replicas_are_still_packed():
    assert len(set(World(SIXTEEN, [pod(f"j-{at}", 1, labels={"a": "b"}) for at in range(4)]).where("j"))) == 1


def test_a_pods_own_wish_takes_the_place_of_the_default():
    drawn = apart({"app": "web"})["affinity"]["podAntiAffinity"]
    assert (
        len(set(World(SIXTEEN, Deployment("web", 3, 1, affinity={"podAffinity": drawn}).running()).where("web"))) == 1
    )


def zoned():
    return [node(f"{zone}{index}", labels={ZONE: zone}) for zone in "ab" for index in range(6)]


def test_then_they_go_to_different_zones():
    assert Counter(name[0] for name in World(zoned(), Deployment("web", 4).running()).where("web")) == {"a": 2, "b": 2}


def test_each_replica_of_several_nodes_is_packed_and_they_are_spread():
    role = Role("serve", 2, 2, labels={})
    assert sorted(
        "".join(name[0] for name in World(zoned(), role.object(), role.pods()).where(f"serve-{at}")) for at in "01"
    ) == ["aa", "bb"]


def test_they_go_to_another_rack_that_is_in_use_and_leave_an_idle_one_whole():
    fleet = nodes("a1 a2 a3 a4 b1 b2 b3 b4 b5 c1 c2 c3 c4 c5 c6")
    world = World(fleet, pod("other", on="b1"), Deployment("web", 4).running())
    assert Counter(name[0] for name in world.where("web")) == {"a": 2, "b": 2}


def limited(share, mode="Required"):
    rule = {"topologyKey": LEAF, "maxShareAllowingPlacement": share, "enforcementMode": mode}
    selectors = [{"key": "app", "operator": "In", "values": ["web"]}]
    return {KUEUE + "podset-topology-spreading": json.dumps({"workloadLabelSelectors": selectors, "rules": [rule]})}


@pytest.mark.parametrize("share", ["0.5", "500m", 0.5])
def test_kueues_rule_closes_a_domain_that_has_over_its_share(share):
    role = Role("serve", 2, 4, labels={"app": "web"}, notes=limited(share))
    world = World(nodes("a1 a2 a3 a4 a5 a6 b1 b2"), role.object(), role.pods())
    assert Counter(name[0] for name in world.where("serve")) == {"a": 4, "b": 2}
    assert "domain that has over 50% of its like" in world.said("serve-3-0")
    world.add(nodes("c1 c2"))
    assert world.where("serve-3") == ["c1", "c2"]


@pytest.mark.parametrize("scheduler", ["berth", "berth-direct"])
@pytest.mark.parametrize(("mode", "running"), [("Required", 1), ("Preferred", 3)])
def test_only_a_required_share_makes_a_replica_wait(scheduler, mode, running):
    web = Deployment("web", 3, notes=limited("0.5", mode), schedulerName=scheduler)
    assert len(World(nodes("a1 a2 a3"), web.running()).where("web")) == running


@pytest.mark.parametrize(("share", "message"), [("45", "must be between 0 and 1"), ([], "cannot be read")])
def test_a_bad_rule_says_why(share, message):
    assert message in World(nodes("a1"), Deployment("web", 1, notes=limited(share)).running()).said("web-1-0")


def having(name, *images):
    return node(name, status={"images": [{"names": [image], "sizeBytes": size} for image, size in images]})


def running(*images):
    return {
        "containers": [
            pod("x")["spec"]["containers"][0] | {"image": images[0]},
            *({"image": one} for one in images[1:]),
        ]
    }


@pytest.mark.parametrize(
    ("asked", "listed"),
    [
        ("vllm", "docker.io/library/vllm:latest"),
        ("r.example:5000/a:1", "r.example:5000/a:1"),
        ("a:1@sha256:f", "a@sha256:f"),
    ],
)
@pytest.mark.parametrize("warm", ["a2", "a3"])
def test_a_pod_prefers_a_node_that_has_its_image(asked, listed, warm):
    fleet = [having(name, *[(listed, 10**10)] * (name == warm)) for name in ("a1", "a2", "a3")]
    assert World(fleet, pod("p", **running(asked))).where("p") == [warm]


def test_a_large_image_counts_for_more_than_small_ones():
    fleet = having("a1", ("proxy:1", 10**7), ("logs:1", 10**7)), having("a2", ("model:1", 10**10))
    assert World(*fleet, pod("p", **running("model:1", "proxy:1", "logs:1"))).where("p") == ["a2"]


def test_a_gang_is_warm_only_where_it_is_no_further_apart():
    warm = [having(name, ("model:1", 10**10)) for name in ("b1", "b2", "c1")]
    world = World(nodes("a1 a2 d1 d2 d3"), warm, gang("g", 2, **running("model:1")))
    assert world.where("g") == ["b1", "b2"]
    world.delete("g-0", "g-1")
    world.add(gang("h", 3, **running("model:1")))
    assert world.where("h") == ["d1", "d2", "d3"]


def test_an_image_that_a_node_has_dropped_draws_nobody():
    world = World(having("a1"), having("a2", ("model:1", 10**10)))
    world.add(having("a2"), pod("p", **running("model:1")))
    assert world.where("p") == ["a1"]


def test_a_workload_goes_back_to_where_it_last_ran():
    web = Deployment("web", 1)
    world = World(nodes("a1 a2 a3"), web.pod(1, 0, on="a3"))
    world.delete("web-1-0")
    world.add(web.running(2))
    assert world.where("web") == ["a3"]
