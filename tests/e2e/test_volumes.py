from tests import claims
from tests.builders import gang, nodes, pod
from tests.claims import HOSTNAME, claim, mount, volume
from tests.tools import eventually


def local_disks(*hosts):
    return [volume(f"disk-{index}", "local", reach={HOSTNAME: host}) for index, host in enumerate(hosts)]


def test_members_with_local_volumes_go_where_there_are_some(cluster):
    cluster.create(local_disks("a1", "b1", "b2", "b2"))
    members = gang("g", 3, 1)
    for rank, member in enumerate(members):
        cluster.create(claim(f"data-{rank}", "local"))
        member["spec"]["volumes"] = [mount(f"data-{rank}")]
    cluster.with_nodes(nodes("a1 a2 b1 b2"))
    eventually(lambda: cluster.api.get("/api/v1/persistentvolumes").text.count('"Available"') == 4)
    cluster.create(members)
    assert sorted(cluster.bound("g", 3)) == ["b1", "b2", "b2"]


def test_members_that_share_a_local_volume_share_its_node(cluster):
    cluster.create(local_disks("b1"), claim("data", "local"))
    cluster.with_nodes(nodes("a1 a2 b1"))
    cluster.create(gang("g", 3, 2, volumes=[mount("data")]))
    assert cluster.bound("g", 3) == ["b1"] * 3


def test_a_gang_with_scratch_volumes_preempts(cluster):
    cluster.create(local_disks("b1", "b2"))
    low = [pod(f"low-{name}", on=name, priorityClassName="low") for name in ("a1", "a2", "b1", "b2")]
    cluster.with_nodes(low, nodes("a1 a2 b1 b2"))
    cluster.create(gang("urgent", 2, volumes=[claims.scratch("tmp", "local")], priorityClassName="high"))
    eventually(lambda: cluster.terminating() == ["low-b1", "low-b2"], "the pods beside the disks are evicted")
    cluster.delete("low-b1", "low-b2")
    assert cluster.bound("urgent", 2) == ["b1", "b2"]


def test_a_gang_whose_claim_is_being_deleted_evicts_nobody(cluster):
    cluster.create(volume("v", reach={HOSTNAME: ["a1", "a2"]}, claim="default/data"))
    cluster.create(claim("data", volume="v", finalizers=["example.com/kept"]))
    cluster.api.delete(path := "/api/v1/namespaces/default/persistentvolumeclaims/data").raise_for_status()
    cluster.with_nodes(nodes("a1 a2"), [pod(f"low-{name}", on=name, priorityClassName="low") for name in ("a1", "a2")])
    cluster.create(gang("urgent", 2, volumes=[mount("data")], priorityClassName="high"))
    cluster.says("urgent-0", 'persistentvolumeclaim "data" is being deleted')
    cluster.patch(path, {"metadata": {"finalizers": None}})
    cluster.says("urgent-0", 'persistentvolumeclaim "data" not found')
    assert cluster.terminating() == []


def test_a_field_that_berth_does_not_know_is_seen_through_the_watch(cluster, replica):
    cluster.with_nodes(nodes("a1"))
    share = {"name": "share", "azureFile": {"secretName": "s", "shareName": "s"}}
    cluster.create(pod("p", volumes=[share], schedulerName="another"))
    answer = eventually(lambda: replica.berth.http.get("/v1/explain/default/p").json().get("not_checked"))
    assert answer == ["spec.volumes.azureFile, a field that Berth does not know"]


def test_gangs_whose_claim_is_missing_keep_no_other_waiting(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    cluster.create([gang(f"broken{index}", 4, volumes=[mount("absent")]) for index in range(3)], gang("sound", 2))
    cluster.bound("sound", 2)
    cluster.says("broken0-0", 'persistentvolumeclaim "absent" not found')
    assert not any(member["status"].get("nominatedNodeName") for member in cluster.pods("broken").values())
