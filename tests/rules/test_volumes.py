from itertools import permutations

import pytest

from tests import claims
from tests.builders import gang, merged, node, nodes, pod, template, thing
from tests.claims import HOSTNAME, ZONE, claim, mount, scratch, storage_class, volume
from tests.world import World, chosen, still

DISK = "disk.example.com"
ZONED = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2")]
LOW = {"priority": -1}


def with_claims(members, of_class, size=1, **options):
    """Gives each member a claim of its own."""
    for member in members:
        member["spec"]["volumes"] = [mount(member["metadata"]["name"])]
    return [[claim(member["metadata"]["name"], of_class, size, **options) for member in members], members]


def local(host, *sizes):
    return [volume(f"{host}-{index}", "local", size, reach={HOSTNAME: host}) for index, size in enumerate(sizes)]


BROKEN = {
    'persistentvolumeclaim "data" not found': [],
    'persistentvolumeclaim "data" is being deleted': [
        claim("data", volume="v", deletionTimestamp=claims.A_WHILE_AGO),
        volume("v"),
    ],
    'persistentvolumeclaim "data" has lost its volume v': [claim("data", volume="v") | {"status": {"phase": "Lost"}}],
    'persistentvolumeclaim "data" is bound to PersistentVolume v, which does not exist': [claim("data", volume="v")],
    'persistentvolumeclaim "data" is not bound to a volume yet': [
        claim("data", "now"),
        storage_class("now", waits=False),
    ],
    'persistentvolumeclaim "data" is not bound, and its StorageClass gone does not exist': [claim("data", "gone")],
    'StorageClass local has no volume for persistentvolumeclaim "data"': [
        claim("data", "local"),
        storage_class("local"),
    ],
}


@pytest.mark.parametrize(("reason", "objects"), BROKEN.items(), ids=BROKEN)
def test_a_gang_whose_claim_is_unusable_evicts_nobody_and_holds_nothing(reason, objects):
    world = World(nodes("a1 a2 a3"), gang("old", 2, on=["a1", "a2"], **LOW), objects)
    world.add(gang("urgent", 2, volumes=[mount("data")], priority=1000))
    world.wait(900)
    assert (world.removed, world.reservations(), world.where("urgent")) == ([], [], [])
    assert reason in world.said("urgent-0")
    assert reason in world.explain("urgent").reason


def test_broken_gangs_keep_no_sound_one_waiting_and_start_once_mended():
    world = World(nodes("a1 a2 a3 a4"), [gang(f"broken{index}", 4, volumes=[mount("data")]) for index in range(3)])
    assert world.reservations() == []
    world.add(gang("sound", 2))
    assert world.where("sound") == ["a1", "a2"]
    world.finish("sound-0", "sound-1")
    world.add(claim("data", volume="v", mode="ReadWriteMany"), volume("v"))
    assert len(world.where("broken")) == 4


def test_a_gang_with_scratch_volumes_preempts_where_they_can_be_made():
    world = World(ZONED, storage_class("fast", DISK, zones=["b"]))
    world.add([pod(f"low-{name}", on=name, **LOW) for name in ("a1", "a2", "b1", "b2")])
    members = gang("urgent", 2, volumes=[scratch("tmp", "fast")], priority=1000)
    world.add(members)
    assert 'persistentvolumeclaim "urgent-0-tmp" not found' in world.said("urgent-0")
    assert world.removed == []
    for meta in (member["metadata"] for member in members):
        world.add(claims.give(claim(f"{meta['name']}-tmp", "fast"), meta["name"], meta["uid"]))
    world.wait(5)
    assert sorted(world.removed) == ["low-b1", "low-b2"]
    world.delete(*world.removed)
    assert world.where("urgent") == ["b1", "b2"]


@pytest.mark.parametrize(("volumes", "removed"), [(2, ["low-a1", "low-a2"]), (1, [])])
def test_with_volumes_that_any_node_can_reach_a_gang_preempts_only_if_there_are_enough(volumes, removed):
    world = World(nodes("a1 a2"), [pod(f"low-{name}", on=name, **LOW) for name in ("a1", "a2")], storage_class("nfs"))
    world.add([volume(f"v{index}", "nfs") for index in range(volumes)], with_claims(gang("urgent", 2), "nfs"))
    world.wait(5)
    assert sorted(world.removed) == removed
    assert removed or "whether StorageClass nfs has a free volume for every claim" in world.said("urgent-0")


def test_a_scratch_claim_left_by_an_earlier_pod_of_the_name_is_not_used():
    left = claims.give(claim("p-tmp", "fast"), "p", "an-earlier-uid")
    world = still(node("a1"), storage_class("fast", DISK), left, pod("p", volumes=[scratch("tmp", "fast")]))
    assert 'persistentvolumeclaim "p-tmp" was not made for pod p' in world.explain("p").reason


def test_a_volume_confines_its_pod_whatever_the_order_of_arrival():
    objects = [claim("data", volume="v"), volume("v", reach={ZONE: "b"}), pod("p", volumes=[mount("data")]), ZONED]
    assert {tuple(chosen(still(list(order)).explain("p"))) for order in permutations(objects)} == {("b1",)}


def test_a_finished_gang_stays_finished_when_an_object_that_it_was_read_from_goes():
    group = thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 2})
    members = [
        pod(f"g-{rank}", labels={"scheduling.x-k8s.io/pod-group": "g"}, volumes=[mount("data")]) for rank in "01"
    ]
    world = World(nodes("a1 a2"), group, claim("data", volume="v"), volume("v"), members)
    assert world.where("g") == ["a1", "a2"]
    world.finish("g-0", "g-1")
    world.delete("g", "data")
    assert (world.place(2).fits, world.reservations()) == (True, [])


def test_the_reason_says_where_the_volume_is():
    by_label = merged(volume("v"), {"metadata": {"labels": {ZONE: "b__c"}}})
    world = still(ZONED, claim("data", volume="v"), by_label, gang("g", 3, volumes=[mount("data")]))
    assert f"2 nodes out of reach of its volume in {ZONE}=b, c" in world.explain("g").reason


def test_a_running_pod_is_not_moved_away_from_its_volume():
    disk = claim("data", volume="v"), volume("v", reach={HOSTNAME: "a1"})
    free_to_move = still(nodes("a1 a2"), pod("p", 1, on="a1"), pod("q", 1, on="a2"))
    pinned = still(nodes("a1 a2"), *disk, pod("p", 1, on="a1", volumes=[mount("data")]), pod("q", 1, on="a2"))
    moves = [
        [one.summary for one in world.place(1).remedies if one.action == "move"] for world in (free_to_move, pinned)
    ]
    assert "default/p" in moves[0][0]
    assert not any("default/p" in summary for summary in moves[1])


def test_members_are_spread_over_the_nodes_that_have_local_volumes_left():
    disks = local("a1", 1), local("a2", 1, 1), local("b1", 1)
    world = still(ZONED, storage_class("local"), *disks, with_claims(gang("g", 3, 1), "local"))
    answer = world.explain("g")
    assert (sorted(chosen(answer)), answer.exact) == (["a1", "a2", "a2"], True)
    world.delete("a2-0", "b1-0")
    assert "short of local-volumes/local" in world.explain("g").reason


@pytest.mark.parametrize(("kept", "started"), [(True, ["a1"]), (False, [])])
def test_a_stateful_sets_late_members_need_free_volumes_unless_its_claims_were_kept(kept, started):
    named = {"labels": {"berth.dev/gang": "db"}}
    claims_of_each = [{"metadata": {"name": "data"}, "spec": claim("", "local")["spec"]}]
    spec = {"replicas": 2, "template": template(**named), "volumeClaimTemplates": claims_of_each}
    world = World(nodes("a1 a2"), storage_class("local"), thing("apps/v1", "StatefulSet", "db", spec))
    world.add(volume("v", "local", reach={HOSTNAME: "a1"}, claim="default/data-db-0" if kept else ""))
    world.add(claim("data-db-0", "local", volume="v" if kept else ""))
    world.add(pod("db-0", owner="StatefulSet/db", volumes=[mount("data-db-0")], **named))
    assert world.where("db") == started


def test_a_claim_that_a_pod_names_twice_needs_two_free_volumes_as_it_does_for_kube_scheduler():
    world = still(ZONED, storage_class("local"), local("a1", 1), local("b1", 1, 1), claim("data", "local"))
    world.add(pod("p", volumes=[mount("data"), mount("data", "again")]))
    assert chosen(world.explain("p")) == ["b1"]


def test_many_free_volumes_that_come_after_their_pod_are_followed():
    world = still(ZONED, storage_class("local"), claim("data", "local", 2), pod("p", volumes=[mount("data")]))
    world.add(local("a1", *[1] * 100), local("b2", 2))
    assert chosen(world.explain("p")) == ["b2"]
    world.delete("b2-0")
    assert not world.explain("p").fits


def test_local_volumes_that_are_too_small_do_not_count():
    world = still(ZONED, storage_class("local"), local("a1", 1, 1), local("b1", 5), local("b2", 9))
    world.add(with_claims(gang("g", 2, 1), "local", 4))
    assert chosen(world.explain("g")) == ["b1", "b2"]


def test_a_local_volume_stays_with_the_member_for_which_it_has_just_been_reserved():
    world = still(ZONED, storage_class("local"), local("a1", 1), with_claims(gang("g", 2, 1), "local"))
    world.add(volume("kept", "local", reach={HOSTNAME: "b2"}, claim="default/g-0"))
    assert chosen(world.explain("g")) == ["b2", "a1"]


def test_a_volume_that_is_being_made_keeps_its_pod_on_that_node():
    pinned = claim("data", "fast", annotations={claims.SELECTED_NODE: "b2"})
    assert chosen(
        still(ZONED, storage_class("fast", DISK), pinned, pod("p", volumes=[mount("data")])).explain("p")
    ) == ["b2"]


def test_a_driver_that_reports_capacity_makes_volumes_only_where_it_has_some():
    rooms = [claims.capacity(name, "lvm", size, {HOSTNAME: name}) for name, size in (("a1", 1), ("b2", 9))]
    world = still(ZONED, storage_class("lvm", DISK), claims.csi_driver(DISK, reports_capacity=True), rooms)
    world.add(claim("data", "lvm", 5), pod("p", volumes=[mount("data")]))
    assert chosen(world.explain("p")) == ["b2"]


SHARED = {
    "a ReadWriteOnce claim keeps the members on one node": ("fast", "ReadWriteOnce", 4, ["b1", "b1"]),
    "so does a local volume, which is counted once": ("local", "ReadWriteOnce", 4, ["b1", "b1"]),
    "and if they do not fit on one, they wait": ("fast", "ReadWriteOnce", 6, []),
    "a ReadWriteMany claim does not": ("fast", "ReadWriteMany", 6, ["b1", "b2"]),
    "a ReadWriteOncePod claim serves only one of them": ("fast", "ReadWriteOncePod", 1, []),
}


@pytest.mark.parametrize(("of_class", "mode", "gpus", "expected"), SHARED.values(), ids=SHARED)
def test_members_that_share_an_unbound_claim(of_class, mode, gpus, expected):
    halves = [pod(f"half-{name}", 4, on=name) for name in ("a1", "a2")]
    world = still(ZONED, halves, storage_class("fast", DISK), storage_class("local"), local("b1", 1))
    world.add(claim("data", of_class, mode=mode), gang("g", 2, gpus, volumes=[mount("data")]))
    answer = world.explain("g")
    assert chosen(answer) == expected
    assert expected or "default/data" in answer.reason


@pytest.mark.parametrize(("priority", "removed"), [(0, []), (1000, ["holder"])])
def test_a_read_write_once_pod_claim_is_used_by_one_pod_in_the_cluster(priority, removed):
    world = World(nodes("a1 a2"), claim("data", volume="v", mode="ReadWriteOncePod"), volume("v"))
    world.add(pod("holder", 1, on="a2", volumes=[mount("data")]))
    world.add(gang("next", 1, 1, volumes=[mount("data")], priority=priority))
    world.wait(5)
    assert (world.where("next"), world.removed) == ([], removed)
    assert removed or "ReadWriteOncePod claim default/data" in world.said("next-0")
    world.delete("holder")
    assert len(world.where("next")) == 1


def limited(most, *names):
    return [storage_class("fast", DISK), [claims.csi_node(name, {DISK: most}) for name in names]]


def test_attach_limits_cap_the_members_on_a_node():
    world = still(nodes("a1 a2"), limited(2, "a1", "a2"), with_claims(gang("g", 4, 1), "fast"))
    assert chosen(world.explain("g")) == ["a1", "a1", "a2", "a2"]
    world.add(volume("left", driver=DISK), claims.attachment("left", "a1", DISK))
    assert not world.explain("g").fits
    world.add(node("b1"))  # It states no limit.
    assert chosen(world.explain("g")) == ["b1"] * 4


def test_an_in_tree_provisioners_volumes_count_against_the_limit_of_its_csi_successor():
    limits = [claims.csi_node(name, {"ebs.csi.aws.com": 1}) for name in ("a1", "a2")]
    world = still(nodes("a1 a2"), limits, storage_class("gp2", "kubernetes.io/aws-ebs"))
    world.add(with_claims(gang("g", 2, 1), "gp2"))
    answer = world.explain("g")
    assert (chosen(answer), answer.not_checked) == (["a1", "a2"], [])


def test_a_volume_that_members_share_is_attached_once():
    world = still(nodes("a1 a2"), limited(1, "a1", "a2"), claim("data", volume="v"), volume("v", driver=DISK))
    world.add(volume("left", driver=DISK), claims.attachment("left", "a1", DISK))
    world.add(gang("g", 4, 1, volumes=[mount("data")]))
    assert chosen(world.explain("g")) == ["a2"] * 4


def test_a_pod_is_evicted_for_its_attachment():
    world = World(node("a1"), limited(1, "a1"), claim("old", volume="v"), volume("v", driver=DISK))
    world.add(pod("diskless", 1, on="a1", **LOW), pod("holder", 1, on="a1", volumes=[mount("old")], **LOW))
    world.add(with_claims(gang("urgent", 1, 1), "fast"))
    world.wait(5)
    assert world.removed == ["holder"]
    world.delete("holder")
    assert world.where("urgent") == ["a1"]
