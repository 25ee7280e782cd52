import pytest

from tests.builders import gang, nodes, pod
from tests.world import World, chosen, still


def listening(document, *ports):
    document["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80} | port for port in ports]
    return document


PAIRS = {
    "the same port": ({}, {}, True),
    "another protocol": ({}, {"protocol": "UDP"}, False),
    "every address and one": ({}, {"hostIP": "127.0.0.2"}, True),
    "one address and every": ({"hostIP": "127.0.0.2"}, {"hostIP": "0.0.0.0"}, True),
    "the same address": ({"hostIP": "127.0.0.2"}, {"hostIP": "127.0.0.2"}, True),
    "two addresses": ({"hostIP": "127.0.0.2"}, {"hostIP": "127.0.0.3"}, False),
    "a port of the container alone": ({"hostPort": 0}, {}, False),
}


@pytest.mark.parametrize(("first", "second", "conflict"), PAIRS.values(), ids=PAIRS)
def test_which_ports_conflict(first, second, conflict):
    holder = listening(pod("holder", 0, on="a1", namespace="elsewhere"), first)
    answer = still(nodes("a1"), holder, listening(pod("asker", 1), second)).explain("asker")
    assert (not answer.fits, "host port TCP/80" in answer.reason) == (conflict, conflict)


def test_any_number_of_distinct_ports_is_followed():
    holders = [listening(pod(f"holder-{port}", 0, on="a1"), {"hostPort": port}) for port in range(1000, 1100)]
    askers = [listening(pod(f"asker-{port}", 1), {"hostPort": port}) for port in (1099, 1100)]
    world = still(nodes("a1"), holders, askers)
    assert [world.explain(name).fits for name in ("asker-1099", "asker-1100")] == [False, True]


def test_a_port_in_use_is_no_concern_of_pods_without_one():
    world = still(nodes("a1"), listening(pod("exporter", 0, on="a1"), {}))
    assert not world.ledger.view().occupancy.repels
    assert world.place(1).not_checked == ["admission and ResourceQuotas"]


def test_a_rule_between_pods_does_not_displace_a_port():
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "none"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world = still(nodes("a1"), listening(pod("holder", 0, on="a1"), {}), listening(pod("p", affinity=affinity), {}))
    assert not world.explain("p").fits


def test_members_on_the_host_network_go_one_to_a_node():
    members = [listening(member, {"hostPort": 0}) for member in gang("g", 3, 1, hostNetwork=True)]
    assert World(nodes("a1 a2 a3"), members).where("g") == ["a1", "a2", "a3"]


def test_the_pod_that_has_the_port_is_the_one_evicted():
    world = World(nodes("a1"), pod("bystander", 1, on="a1"), listening(pod("holder", 1, on="a1"), {}))
    world.add(listening(gang("urgent", 1, 1, priority=1000)[0], {}))
    world.wait(5)
    assert world.removed == ["holder"]
    world.add(listening(pod("latecomer", 1), {}))
    world.delete("holder")
    assert (world.where("urgent"), world.where("latecomer")) == (["a1"], [])


@pytest.mark.parametrize(("read_only", "expected"), [(True, ["a1", "a1"]), (False, ["a1", "a2"])])
def test_a_disk_without_a_claim_is_shared_on_a_node_only_by_readers(read_only, expected):
    disk = {"name": "disk", "iscsi": {"iqn": "iqn.2026-01.com.example:disk", "readOnly": read_only}}
    assert chosen(still(nodes("a1 a2"), gang("g", 2, 1, volumes=[disk])).explain("g")) == expected
