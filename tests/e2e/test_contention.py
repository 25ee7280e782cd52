from tests.builders import budget, gang, node, nodes, pod, template, thing
from tests.tools import eventually

HIGH = {"priorityClassName": "high"}


def evicted(cluster, count):
    return eventually(lambda: len(names := cluster.terminating()) >= count and names, f"{count} evictions")


def admit(cluster, prefix, members, victims):
    """Ends the victims' grace, and checks that there were no others."""
    names = evicted(cluster, victims)
    cluster.delete(*names)
    placed = cluster.bound(prefix, members)
    assert (len(names), cluster.terminating()) == (victims, [])
    return names, placed


def test_a_victim_gang_goes_whole_and_is_told_by_whom(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    cluster.create(gang("l1", 2), gang("l2", 2))
    cluster.bound("l", 4)
    cluster.create(gang("high", 2, **HIGH))
    victims, _ = admit(cluster, "high", 2, victims=2)
    assert victims in (["l1-0", "l1-1"], ["l2-0", "l2-1"])
    cluster.has_event(victims[0], "preempted by default/high")


def test_a_lone_pod_shrinks_an_elastic_job_by_one(cluster):
    cluster.with_nodes(node("a1"))
    cluster.create(gang("low", 1, 1, count=8))
    cluster.bound("low", 8)
    cluster.create(pod("high", 1, **HIGH))
    assert admit(cluster, "high", 1, victims=1) == (["low-7"], ["a1"])


def test_a_cpu_pod_in_the_way_goes_too(cluster):
    low = [
        pod("v1", on="a1"),
        pod("v2", on="a2", requests={"cpu": "1"}),
        pod("v3", 0, on="a2", requests={"cpu": "180"}),
    ]
    cluster.with_nodes(low, nodes("a1 a2"))
    cluster.create(gang("high", 2, required="leaf", **HIGH))
    assert admit(cluster, "high", 2, victims=3) == (["v1", "v2", "v3"], ["a1", "a2"])


def test_each_pod_fits_but_the_gang_needs_one_eviction(cluster):
    cluster.with_nodes(pod("va", on="a2"), pod("vb", on="b2"), nodes("a1 a2 b1 b2"))
    cluster.create(gang("high", 2, required="leaf", **HIGH))
    (victim,), placed = admit(cluster, "high", 2, victims=1)
    assert [name[0] for name in placed] == [victim[1]] * 2


def test_the_first_node_stays_held_while_the_slow_victim_exits(cluster):
    cluster.with_nodes(pod("fast", on="a1"), pod("slow", on="a2", terminationGracePeriodSeconds=60), nodes("a1 a2"))
    cluster.create(gang("high", 2, **HIGH))
    evicted(cluster, 2)
    assert cluster.pods()["slow"]["metadata"]["deletionGracePeriodSeconds"] == 60
    cluster.delete("fast")
    cluster.create(pod("fast"))
    cluster.says("fast", "needs 1 node")
    assert admit(cluster, "high", 2, victims=1) == (["slow"], ["a1", "a2"])
    assert cluster.where("fast") == []


def test_a_disruption_budget_is_counted_over_all_victims(cluster):
    cluster.with_nodes(nodes("a1 a2 a3"))
    labels = {"app": "web"}
    pods = template(labels=labels, restartPolicy="Always")
    spec = {
        "replicas": 3,
        "podManagementPolicy": "Parallel",
        "serviceName": "web",
        "selector": {"matchLabels": labels},
        "template": pods,
    }
    guard = budget("web", labels, 0)
    guard["spec"]["minAvailable"] = 2
    cluster.create(thing("apps/v1", "StatefulSet", "web", spec), guard)
    cluster.bound("web", 3)
    cluster.set_phase("Running", "web-0", "web-1", "web-2")
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
    eventually(lambda: cluster.api.get(path).json()["status"]["disruptionsAllowed"] == 1)

    cluster.create(gang("two", 2, **HIGH))
    cluster.says("two-0", "needs 2 nodes")
    assert cluster.terminating() == []
    cluster.create(gang("one", 1, **HIGH))
    admit(cluster, "one", 1, victims=1)
