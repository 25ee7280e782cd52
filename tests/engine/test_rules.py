"""Rules between pods, from the plan to the bind, and in preemption, earmarks, reasons and remedies."""

from collections import Counter

import pytest

from scheduler.kube.samples import LEAF
from scheduler.model.actions import Nominate
from tests.builders import gang, node, nodes, pod, segments, template, thing
from tests.pod_rules import HOST, ZONE, apart, beside, exclusive_job_set, of_gang, spread
from tests.world import World, chosen, still

G, DB = of_gang("g"), {"app": "db"}


def zoned(names):
    return [node(name, labels={ZONE: name[0], "pool": name[0]}) for name in names.split()]


def namespace(name, **labels):
    return thing("v1", "Namespace", name, {}, labels=labels, namespace="")


def reservations(world):
    return sum(decision.what == "reserved" for decision in world.decisions)


def keep_zones_even(world, prefix):
    """Has the stand-in for kube-scheduler apply a zone spread of 1, counting the members that wait at bind."""

    def forbids(_, node):
        counts = Counter(name[0] for name in (*world.where(prefix), *world.at_bind.values()))
        return counts[node[0]] > min(counts[name[0]] for name in world.ledger.nodes)

    world.forbids = forbids


@pytest.mark.parametrize("rule", [spread(G, HOST), apart(G)], ids=["spread", "anti-affinity"])
def test_small_members_go_one_to_a_node_in_the_first_plan(rule):
    world = World(nodes("a1 a2 a3 a4"), gang("g", 4, 2, **rule))
    assert world.where("g") == ["a1", "a2", "a3", "a4"]
    assert reservations(world) == 1


def test_members_are_nominated_in_an_order_that_their_spread_allows():
    world = World(zoned("a1 a2 a3 a4 a5 b1 b2 b3"))
    keep_zones_even(world, "g")
    world.add(gang("g", 6, **spread(G, ZONE)))
    assert [name[0] for name in world.where("g")] == list("aaabbb")
    zones = [write.node[0] for write in world.writes if isinstance(write, Nominate)]
    assert [sorted(zones[at : at + 2]) for at in range(0, len(zones), 2)] == [["a", "b"]] * 3


def test_pods_that_come_one_by_one_find_their_seats_in_the_order_of_their_spread():
    pods = template(labels=G, notes={"berth.dev/gang-size": "4"}, **spread(G, ZONE))
    world = World(zoned("a1 a2 b1 b2"), thing("apps/v1", "StatefulSet", "g", {"replicas": 4, "template": pods}))
    keep_zones_even(world, "g")
    for member in gang("g", 4, ranked=False, owner="StatefulSet/g", **spread(G, ZONE)):
        world.add(member)
    assert [name[0] for name in world.where("g")] == list("abab")


def test_each_job_of_an_exclusive_job_set_has_a_leaf_to_itself():
    job_set, jobs = exclusive_job_set("j", 8, 4)
    world = World([node(f"{leaf}{index}") for leaf in "abcdefgh" for index in range(32)], job_set)
    world.add([job[0] for job in jobs])
    assert sorted(name[0] for name in world.where("j")) == list("abcdefgh")
    assert reservations(world) == 1
    world.add([job[1:] for job in jobs])
    assert [len(set(world.where(f"j-w-{job}-"))) for job in range(8)] == [4] * 8
    assert [len({name[0] for name in world.where(f"j-w-{job}-")}) for job in range(8)] == [1] * 8


def test_a_second_exclusive_job_set_waits_for_a_leaf_and_says_who_has_them():
    (first, running), (second, waiting) = exclusive_job_set("j", 2, 1), exclusive_job_set("k", 1, 1)
    world = World(nodes("a1 a2 b1 b2"), first, second, running)
    world.add(waiting)
    assert f"in the same {LEAF} as default/j-w-0-0" in world.said("k-w-0-0")
    left = world.where("j-w-0")[0]
    world.delete("j-w-0-0", "j-w-1-0")
    assert world.where("k") == [left]


def test_a_replacement_takes_its_old_seat_while_another_is_still_missing():
    members = gang("g", 6, **spread(G, ZONE))
    world = World(zoned("a1 a2 a3 b1 b2 b3"), members)
    before = world.where("g")
    world.delete("g-0", "g-1")
    world.add(gang("g", 6, **spread(G, ZONE))[0])
    assert world.where("g-0") == before[:1]


@pytest.mark.parametrize("whose", ["its own", "the other pod's"])
def test_a_gang_keeps_off_the_zone_of_a_pod_by_anti_affinity(whose):
    mine, theirs = (apart(DB, ZONE), {}) if whose == "its own" else ({}, apart(G, ZONE))
    world = World(zoned("a1 a2 a3 b1 b2 b3 b4"), pod("db", 0, on="a3", labels=DB, **theirs), gang("g", 2, **mine))
    assert world.where("g") == ["b1", "b2"]


def test_a_gang_that_a_pod_bars_holds_up_no_gang_of_the_same_size():
    world = World(zoned("a1 a2"), pod("db", 0, on="a1", **apart(G, ZONE)), gang("g", 2))
    world.wait(1)
    world.add(gang("h", 2))
    assert world.where("h") == ["a1", "a2"]


def test_a_gang_starts_when_the_pod_that_it_must_be_beside_does():
    world = World(zoned("a1 a2 b1 b2"), gang("g", 2, **beside(DB, ZONE)))
    assert f"4 nodes with no pod matching app=db in the same {ZONE}" in world.said("g-0")
    world.add(pod("db", 0, on="b2", labels=DB))
    assert world.where("g") == ["b1", "b2"]


def test_a_gang_starts_when_the_label_that_barred_it_changes():
    world = World(zoned("a1 a2"), pod("db", 0, on="a1", labels=DB), gang("g", 2, **apart(DB, ZONE)))
    assert world.where("g") == []
    world.patch("db", metadata={"labels": {"app": "cache"}})
    assert world.where("g") == ["a1", "a2"]


def test_a_namespace_selector_goes_by_the_labels_of_namespaces():
    rule = apart(DB, ZONE, namespaceSelector={"matchLabels": {"tier": "prod"}})
    others = pod("db", 0, on="a1", labels=DB, namespace="shop")
    assert "no Namespaces were read" in " ".join(still(zoned("a1"), gang("g", 1, **rule)).explain("g").not_checked)
    world = World(zoned("a1 a2"), namespace("default"), namespace("shop", tier="prod"), others, gang("g", 2, **rule))
    assert "as shop/db, which its anti-affinity avoids" in world.explain("g").reason
    world.patch("shop", metadata={"labels": {"tier": "test"}})
    assert world.where("g") == ["a1", "a2"]


def test_label_keys_narrow_a_rule_to_pods_of_the_same_revision():
    old = pod("old", 0, on="a1", labels={"app": "web", "revision": "1"})
    rule = apart({"app": "web"}, matchLabelKeys=["revision"])
    world = World(nodes("a1 a2"), old, gang("g", 2, 1, labels={"app": "web", "revision": "2"}, **rule))
    assert world.where("g") == ["a1", "a2"]


@pytest.mark.parametrize(
    ("fields", "zones"),
    [
        ({}, ""),
        ({"nodeTaintsPolicy": "Honor"}, "aabb"),
        ({"maxSkew": 2}, "aabb"),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 3}, ""),
    ],
)
def test_a_tainted_zone_holds_a_spread_down_unless_its_fields_say_otherwise(fields, zones):
    tainted = node("c1", labels={ZONE: "c"}, spec={"taints": [{"key": "repair", "effect": "NoSchedule"}]})
    world = World(zoned("a1 a2 b1 b2"), tainted, gang("g", 4, **spread(G, ZONE, **fields)))
    assert "".join(name[0] for name in world.where("g")) == zones
    assert zones or f"has room for 2 under its spread over {ZONE}, with maxSkew 1" in world.said("g-0")


def test_a_lone_pod_keeps_out_of_a_domain_that_is_held_for_one_that_bars_it():
    world = World(zoned("a1 a2 b1"))
    world.forbids = lambda pod, node: pod == "g-1"
    world.add(gang("g", 2, 4, **apart(DB, ZONE)))
    ((held, _), _) = world.reservations()
    world.add(pod("db", 0, labels=DB))
    assert world.where("db")[0][0] != held[0]


def test_a_rule_that_berth_does_not_know_is_learned_as_too_many_here():
    world = World([node(f"a{index}") for index in range(40)])
    world.forbids = lambda pod, node: list(world.at_bind.values()).count(node) >= 2
    world.add(gang("g", 8, 1))
    world.wait(10)
    assert list(Counter(world.where("g")).values()) == [2, 2, 2, 2]
    assert reservations(world) == 3


def test_a_limit_seen_on_two_nodes_does_not_keep_a_gang_off_a_third():
    world = World(nodes("a1 a2 a3"))
    world.forbids = lambda pod, node: node != "a3"
    world.add(gang("g", 8, 1))
    world.wait(20)
    assert world.where("g") == ["a3"] * 8


def test_a_plan_that_other_pods_overtake_is_made_again_with_no_node_banned():
    world = World(zoned("a1 a2 b1 b2"))
    world.forbids = lambda pod, node: True
    world.add(gang("g", 2, **spread({"app": "web"}, ZONE), labels={"app": "web"}))
    keep_zones_even(world, "")
    world.add([pod(f"web-{index}", 0, on="a1", labels={"app": "web"}) for index in range(2)])
    world.wait(2)
    assert world.where("g") == ["b1", "b2"]


def low_work(names):
    return [pod(f"low-{name}", on=name, priority=-1) for name in names.split()]


@pytest.mark.parametrize("rule", [apart(G), spread(G, HOST)], ids=["anti-affinity", "spread"])
def test_a_gang_with_rules_preempts(rule):
    world = World(nodes("a1 a2 a3"), low_work("a1 a2 a3"), gang("g", 2, 2, priority=9, **rule))
    assert len(world.removed) == 2
    world.delete(*world.removed)
    assert len(set(world.where("g"))) == 2


def test_a_gang_evicts_the_lower_pod_whose_anti_affinity_bars_it_and_no_other():
    barring = pod("db", 0, on="a3", priority=-1, **apart(G, ZONE))
    world = World(zoned("a1 a2 a3"), barring, low_work("a3"), gang("g", 2, priority=9))
    assert world.removed == ["db"]
    assert world.where("g") == []
    world.delete("db")
    assert world.where("g") == ["a1", "a2"]


def test_a_gang_that_is_barred_whatever_is_freed_evicts_nobody_and_holds_nothing():
    barring = pod("db", 0, on="a1", priority=99, restartPolicy="Always", **apart(G, ZONE))
    world = World(zoned("a1 a2"), barring, low_work("a1 a2"), gang("g", 2, priority=9))
    world.wait(3 * world.settings.timing.earmark_after)
    assert (world.removed, world.reservations()) == ([], [])
    assert f"2 nodes in the same {ZONE} as default/db, whose anti-affinity bars it" in world.said("g-0")


def test_a_pod_that_comes_to_bar_the_gang_stops_its_evictions():
    world = World(zoned("a1 a2"), low_work("a1 a2"))
    world.delays = lambda action: True
    world.add(gang("g", 2, priority=9))
    world.add(pod("db", 0, on="a1", priority=99, **apart(G, ZONE)))
    world.delays = lambda action: False
    world.resume()
    assert world.removed == []


@pytest.mark.parametrize("seen", ["at once", "late"])
def test_a_foreign_bind_on_a_planned_node_does_not_stop_preemption(seen):
    world = World(nodes("a1 a2 a3 a4"), low_work("a3"), pod("high", on="a4", priority=99))
    world.forbids = lambda pod, node: node == "a2"
    world.add(gang("g", 2, priority=9, **apart(G)))
    world.wait(0.2 if seen == "at once" else 3)
    world.add(pod("foreign", on="a2", priority=99, schedulerName="other"))
    world.wait(60)
    assert world.removed == ["low-a3"]


def test_a_reservation_follows_the_rules_and_leaves_the_reason_whole():
    running = [pod(f"run-{name}", on=name, restartPolicy="Never") for name in ("a1", "a2", "b1")]
    world = World(zoned("a1 a2 b1"), running, gang("g", 2, 2, **apart(G, ZONE)))
    world.wait(2 * world.settings.timing.earmark_after)
    assert [(name[0], kind) for name, kind in world.reservations()] == [("a", "backfill"), ("b", "backfill")]
    assert "needs room for 2 pods" in world.said("g-0")
    assert "2 nodes reserved for it" in world.said("g-0")


def test_a_remedy_moves_the_pod_in_the_way_to_where_its_own_rule_allows():
    world = still(zoned("a1 a2 b1"), pod("db", 0, on="a1", **apart(G, ZONE)), gang("g", 2))
    moves = next(remedy.moves for remedy in world.explain("g").remedies if remedy.action == "move")
    assert moves == {"default/db": "b1"}


def test_any_label_is_a_level_in_keys_and_in_queries():
    pools = [node(name, leaf=None, labels={"pool": name[0]}) for name in ("a1", "b1", "b2", "c1", "c2", "c3")]
    assert World(pools, gang("g", 2, required="pool")).where("g")[0][0] in "bc"
    pairs = World(pools, gang("g", 4, notes=segments(2, "pool"))).where("g")
    assert sorted(pairs[0][0] + pairs[2][0]) == sorted(pairs[1][0] + pairs[3][0]) == ["b", "c"]
    assert chosen(still(pools).place(3, required="pool")) == ["c1", "c2", "c3"]
    refused = still(pools).place(4, required="pool")
    assert refused.reason.endswith("needs 4 nodes in one pool; the best pool has 3")
    assert "drop the required level, to span 3 pools" in [remedy.summary for remedy in refused.remedies]
    assert "unknown level 'pools'" in (said := World(pools, gang("g", 2, required="pools")).said("g-0"))
    assert "the nearest: pool" in said


def test_an_exclusive_topology_may_be_any_label():
    job_set, jobs = exclusive_job_set("j", 2, 2, "pool")
    pools = [node(name, leaf="one", labels={"pool": name[0]}) for name in ("a1", "a2", "b1", "b2")]
    world = World(pools, job_set, [job[0] for job in jobs])
    assert sorted(name[0] for name in world.where("j")) == ["a", "b"]
