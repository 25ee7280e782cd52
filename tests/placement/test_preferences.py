import json
from collections import Counter

import pytest

from scheduler.kube.dump import read_manifest
from scheduler.queries.manifests import place_manifest
from tests.builders import ZONE, apart, gang, node, nodes, pod, prefers, spread_anyway, template, thing
from tests.world import World, chosen, still

WEB = {"app": "web"}
ZONED = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "a3", "a4", "b1", "b2")]


def prefers_nodes(weight, name):
    fields = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    wish = {"weight": weight, "preference": fields}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def replicas(count, gpus=1, **spec):
    return [pod(f"web-{index}", gpus, labels=WEB, **spec) for index in range(count)]


def foreseen(world, count, **spec):
    deployment = thing("apps/v1", "Deployment", "web", {"replicas": count, "template": template(1, labels=WEB, **spec)})
    return place_manifest(world.facts(), read_manifest(json.dumps(deployment), world.settings))


@pytest.mark.parametrize("gpus", [0, 1])
def test_replicas_that_prefer_anti_affinity_and_a_zone_spread_get_both(gpus):
    world = World(ZONED, replicas(4, gpus, **apart(WEB)))
    assert (len(set(world.where("web"))), Counter(name[0] for name in world.where("web"))) == (4, {"a": 2, "b": 2})


def test_replicas_without_soft_rules_are_still_packed():
    assert len(set(World(ZONED, replicas(4)).where("web"))) == 1


def test_a_replica_counts_from_when_it_is_scored_since_kube_scheduler_goes_on_before_it_binds():
    world, names = World(ZONED), [entry["metadata"]["name"] for entry in ZONED]
    world.add(replicas(4, **apart(WEB)), settle=False)
    world.engine.advance()
    best = []
    for replica in world.pods():
        offered = world.engine.filter(replica, names).passed
        best.append(max(zip(world.engine.prioritize(replica, offered), offered, strict=True))[1])
    assert len(set(best)) == 4


def test_a_preference_that_cannot_be_met_keeps_nobody_waiting():
    assert World(node("a1"), replicas(3, **apart(WEB))).where("web") == ["a1"] * 3


def running(*names, labels=WEB, **options):
    return [pod(f"old-{index}", 1, on=name, labels=labels, **options) for index, name in enumerate(names)]


CHOICES = {
    "node affinity beats packing": (running("a1"), {"affinity": prefers_nodes(1, "b2")}, {"b2"}),
    "pod affinity beats packing": (
        [pod("big", 7, on="a1"), running("b1", labels={"app": "db"})],
        {"affinity": prefers("podAffinity", {"app": "db"})},
        {"b1"},
    ),
    "the heavier of two terms wins": (
        [running("a1"), pod("db", 1, on="a1", labels={"app": "db"})],
        {"affinity": prefers("podAffinity", {"app": "db"}, weight=60) | prefers("podAntiAffinity", WEB, weight=50)},
        {"a1"},
    ),
    "anti-affinity covers the whole domain": (
        running("a1"),
        {"affinity": prefers("podAntiAffinity", WEB, ZONE)},
        {"b1", "b2"},
    ),
    "pods of another namespace do not count": (
        running("a1", namespace="other"),
        {"affinity": prefers("podAntiAffinity", WEB)},
        {"a1"},
    ),
    "pods of another revision do not count": (
        running("a1", labels=WEB | {"revision": "1"}),
        {"topologySpreadConstraints": [spread_anyway(WEB) | {"matchLabelKeys": ["revision"]}]},
        {"a1"},
    ),
    "a node without the spread's label comes last": (
        [node("c1"), pod("big", 7, on="c1"), running("a1", "a1", "b1")],
        {"topologySpreadConstraints": [spread_anyway(WEB)]},
        {"b1", "b2"},
    ),
    "node affinity outweighs a mild skew": (
        running("a1", "a1", "a1", "b1", "b1"),
        {"affinity": prefers_nodes(1, "a2"), "topologySpreadConstraints": [spread_anyway(WEB)]},
        {"a2"},
    ),
    "one fewer among hundreds is still fewer": (
        [pod(f"old-{n}", 0, on=("a1", "a2", "b1", "b2")[n % 4], labels=WEB) for n in range(403)]
        + [pod("big", 7, on="a3")],
        {"topologySpreadConstraints": [spread_anyway(WEB)]},
        {"b1", "b2"},
    ),
}


@pytest.mark.parametrize(("others", "spec", "expected"), CHOICES.values(), ids=CHOICES)
def test_where_a_lone_pod_goes(others, spec, expected):
    world = World(ZONED, others, pod("new", 1, labels=WEB | {"revision": "2"}, **spec))
    assert world.where("new")[0] in expected


def test_the_answer_for_a_deployment_spreads_its_replicas_as_the_scheduler_will():
    answer = foreseen(still(ZONED), 4, **apart(WEB))
    assert (sorted(chosen(answer)), answer.exact) == (["a1", "a2", "b1", "b2"], False)
    assert not any("kept close" in warning for warning in answer.warnings)


def test_a_gang_is_kept_close_and_its_pods_say_which_preferences_gave_way():
    world = World(ZONED, gang("g", 4, 1, labels=WEB, **apart(WEB)))
    world.wait(5)
    (message,) = {pod.reported[1] for pod in world.pods()}
    assert len(set(world.where("g"))) == 1
    assert f"spread over {ZONE} and preferred anti-affinity over kubernetes.io/hostname; make that a hard" in message


def test_a_gang_whose_preferences_are_met_hears_nothing():
    world = World(ZONED, gang("g", 2, labels=WEB, affinity=prefers("podAntiAffinity", WEB)))
    assert world.explain("g").warnings == []


def test_among_equally_close_places_a_gang_takes_the_one_that_it_prefers():
    cluster = [nodes("a1 a2 b1 b2 c1 d1"), pod("db", 0, on="b2", labels={"app": "db"})]
    assert World(cluster, gang("g", 2, affinity=prefers("podAffinity", {"app": "db"}))).where("g") == ["b1", "b2"]
    assert World(cluster, gang("g", 2, affinity=prefers_nodes(100, "d1"))).where("g") == ["a1", "a2"]
