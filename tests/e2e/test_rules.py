"""Gangs with rules between pods start on their first plan, by the real kube-scheduler's judgement."""

import json
from collections import Counter

import pytest
import yaml

from tests.builders import gang, node, nodes, pod
from tests.pod_rules import HOST, ZONE, apart, beside, exclusive_job_set, of_gang, spread
from tests.tools import CASES, eventually

G = of_gang("g")


@pytest.fixture
def plans(replica):
    """How many it took since the test began: the first, and one for each that was dropped."""

    def made():
        lines = map(json.loads, replica.berth.log.split("\n")[:-1])
        return sum(line["message"] == "released" for line in lines)

    before = made()
    return lambda: 1 + made() - before


def zoned(**sizes):
    return [node(f"{zone}{at}", labels={ZONE: zone}) for zone, size in sizes.items() for at in range(size)]


def test_a_spread_over_hosts_puts_small_members_one_to_a_node(cluster, plans):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    cluster.create(gang("g", 4, 2, **spread(G, HOST)))
    assert cluster.bound("g", 4) == ["a1", "a2", "a3", "a4"]
    assert plans() == 1


@pytest.mark.parametrize("gates", [[], [{"name": "berth.dev/gang"}]], ids=["ungated", "gated"])
def test_a_spread_over_zones_takes_every_node_of_them(cluster, plans, gates):
    cluster.with_nodes(zoned(a=8, b=7, c=7))
    cluster.create(gang("g", 22, schedulingGates=gates, **spread(G, ZONE), **apart(G)))
    assert Counter(name[0] for name in cluster.bound("g", 22)) == {"a": 8, "b": 7, "c": 7}
    assert plans() == 1


def test_a_spread_over_zones_and_hosts_at_once(cluster, plans):
    cluster.with_nodes(zoned(a=2, b=2))
    cluster.create(gang("g", 12, 1, **spread(G, ZONE, HOST)))
    assert set(Counter(cluster.bound("g", 12)).values()) == {3}
    assert plans() == 1


def test_a_spread_gang_that_had_no_node_at_all_starts_once_it_has_preempted(cluster, plans):
    cluster.with_nodes(hosts := zoned(a=4, b=3))
    names = [host["metadata"]["name"] for host in hosts]
    cluster.create([pod(f"low-{name}", on=name, priorityClassName="low") for name in names])
    cluster.create(gang("g", 7, priorityClassName="high", **spread(G, ZONE)))
    cluster.delete(*eventually(lambda: len(going := cluster.terminating()) == 7 and going))
    assert sorted(cluster.bound("g", 7)) == names
    assert plans() == 1


def test_a_gang_evicts_the_pod_that_bars_it_and_starts_beside_the_one_it_needs(cluster, plans):
    barring = pod("shy", 0, on="b0", priorityClassName="low", **apart(G, ZONE))
    cluster.with_nodes(barring, pod("db", 0, on="b1", labels={"app": "db"}), zoned(a=2, b=2))
    cluster.create(gang("g", 2, priorityClassName="high", **beside({"app": "db"}, ZONE)))
    assert eventually(cluster.terminating) == ["shy"]
    cluster.delete("shy")
    assert cluster.bound("g", 2) == ["b0", "b1"]
    assert plans() == 1


def test_eight_exclusive_jobs_get_a_leaf_each(cluster, plans):
    cluster.with_nodes([node(f"{leaf}{index}") for leaf in "abcdefgh" for index in range(8)])
    job_set, jobs = exclusive_job_set("j", 8, 4)
    cluster.create_custom(job_set)
    cluster.create([job[0] for job in jobs])
    assert sorted(name[0] for name in cluster.bound("j", 8)) == list("abcdefgh")
    assert plans() == 1
    cluster.create([job[1:] for job in jobs])
    leaves = [name[0] for name in cluster.bound("j", 32)]
    assert [len(set(leaves[first : first + 4])) for first in range(0, 32, 4)] == [1] * 8


@pytest.mark.parametrize(
    ("case", "label", "sizes"),
    [
        ("jobset-exclusive-two-jobs", "fabric.topograph.run/tier-0", [1, 1]),
        ("lws-subgroups", "fabric.topograph.run/tier-0", [3, 2]),
        ("exclusive-by-any-label", "cloud.google.com/gke-nodepool", [1, 1]),
    ],
)
def test_recorded_cases_of_exclusive_domains(cluster, plans, case, label, sizes):
    documents = yaml.safe_load_all((CASES / f"{case}.yaml").read_text())
    items = [item for document in documents for item in document.get("items", [document])]
    hosts, pods = ([item for item in items if item["kind"] == kind] for kind in ("Node", "Pod"))
    cluster.with_nodes(hosts)
    cluster.create_custom(*(item for item in items if item["kind"] == "JobSet"))
    cluster.create(pods)
    domain_of = {host["metadata"]["name"]: host["metadata"]["labels"][label] for host in hosts}
    domains = [domain_of[name] for name in cluster.bound("", len(pods))]
    assert domains == [domain for domain, size in zip(dict.fromkeys(domains), sizes, strict=True) for _ in range(size)]
    assert plans() == 1
