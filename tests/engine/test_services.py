"""One gang of several controllers: its start, growth, rollouts, losses and preemption."""

import pytest

from tests.builders import CLIQUE, gang, node, nodes, pod, template, thing
from tests.workloads.serving import IN_ONE_RACK, SLICES, Deployment, Role, racks, racks_of
from tests.world import World


def service(notes=IN_ONE_RACK, **options):
    return Role("prefill", 2, 2, notes=notes, **options), Role("decode", 3, notes=notes, **options)


def started(fleet, *roles):
    return World(fleet, [role.object() for role in roles], [role.pods() for role in roles])


def gangs(world):
    return sorted(one.name for one in world.facts().snapshot.jobs.values() if one.roster.live or one.pending)


def test_prefill_waits_for_decode_and_both_take_the_rack_that_holds_them():
    prefill, decode = service()
    world = World(racks(a=4, b=7), prefill.object(), decode.object(), prefill.pods())
    assert world.said("prefill-0-0") == "gang model: 4 of 7 members present"
    world.add(decode.pods())
    assert (racks_of(world), gangs(world)) == ("b" * 7, ["model"])


def test_a_stated_size_waits_for_a_controller_that_does_not_exist_yet():
    prefill, decode = service(IN_ONE_RACK | {"berth.dev/gang-size": "7"})
    world = World(racks(a=4, b=7), prefill.object(), prefill.pods())
    assert world.where("") == []
    world.add(decode.object(), decode.pods())
    assert racks_of(world) == "b" * 7


def test_a_smaller_size_starts_whole_replicas_of_every_role():
    world = started(racks(a=6), *service({"berth.dev/gang-size": "4"}))
    assert (len(world.where("prefill")), len(world.where("decode"))) == (2, 3)


def test_one_controller_with_the_label_still_has_a_gang_for_each_replica():
    assert gangs(started(racks(a=4), Role("prefill", 2, 2))) == ["model-0-one", "model-1-one"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_role_that_comes_later_joins_the_replicas_that_run(restart):
    prefill, decode = service()
    world = started(racks(a=7), prefill)
    world.add(racks(b=3), decode.object())
    if restart:
        world.restart()
    world.add(decode.pods())
    assert (racks_of(world), gangs(world), world.removed) == ("a" * 7, ["model"], [])


def test_a_new_replica_joins_whole_and_in_the_rack_of_the_rest():
    prefill, decode = service()
    world = started(racks(a=2, b=8), prefill, decode)
    world.add(prefill.object(3), prefill.replica(2))
    world.wait(600)
    assert (world.where("prefill-2"), world.removed, world.explain("model").state) == ([], [], "running")
    world.add(node("b8", clique="c.b"))
    assert racks_of(world, "prefill-2") == "bb"


def test_each_replica_is_kept_within_a_rack_where_the_service_cannot_be():
    world = started(racks(a=5, b=3), Role("prefill", 2, 2), Role("decode", 3))
    assert all(len(set(racks_of(world, name))) == 1 for name in ("prefill-0", "prefill-1", "decode-0"))


def test_room_is_kept_for_the_workers_of_each_leader():
    prefill, decode = service(spec={"startupPolicy": "LeaderReady"})
    (first, first_worker), (second, second_worker), (third, *workers) = *prefill.pods(), *decode.pods()
    world = World(racks(a=3, b=9), prefill.object(), decode.object(), first, second, third)
    assert (racks_of(world), len(world.reservations())) == ("bbb", 4)
    leader, worker = prefill.replica(2)
    world.add(prefill.object(3), leader, gang("other", 4))
    world.add(second_worker, workers, worker, first_worker)
    assert (racks_of(world), world.reservations()) == ("b" * 9, [])


@pytest.mark.parametrize("size", [{}, {"berth.dev/gang-size": "5"}])
def test_a_replica_that_is_rolled_keeps_its_seats(size):
    prefill, decode = service(IN_ONE_RACK | size)
    world = started(racks(a=7), prefill, decode)
    before = world.where("prefill-1")
    world.add(pod("waiter"))
    world.delete(*prefill.names(1))
    prefill.options["requests"] = {"cpu": "7"}
    world.add(prefill.replica(1, "two"))
    assert (sorted(world.where("prefill-1")), world.where("waiter"), world.reservations()) == (sorted(before), [], [])


def test_a_service_that_is_rolled_all_at_once_keeps_its_room():
    roles = Role("prefill", 2), Role("decode", 3)
    world = started(racks(a=5), *roles)
    world.add(pod("waiter"))
    world.delete(*(name for role in roles for name in role.names(0)))
    for role in roles:
        world.add(role.replica(0, "two"))
    assert (racks_of(world), world.where("waiter")) == ("aaaaa", [])


def test_nothing_is_kept_for_replicas_that_are_scaled_away_or_deleted():
    prefill, decode = service()
    world = started(racks(a=7), prefill, decode)
    world.add(prefill.object(1))
    world.delete(*prefill.names(1))
    assert world.reservations() == []
    world.delete(*prefill.names(0), *decode.names(0))
    world.delete("prefill", "decode")
    assert world.reservations() == []


def test_a_new_replica_does_not_take_the_seats_of_one_that_restarts():
    prefill, decode = service()
    world = started(racks(a=7), prefill, decode)
    world.delete(*prefill.names(0))
    world.add(prefill.object(3), prefill.replica(2))
    world.add(prefill.replica(0))
    assert (len(world.where("prefill-0")), world.where("prefill-2")) == (2, [])


def test_a_replica_whose_node_fails_restarts_in_its_rack_and_the_others_run_on():
    prefill, decode = service()
    world = started(racks(a=2, b=8), prefill, decode)
    others = world.where("decode"), world.where("prefill-1")
    world.delete(world.where("prefill-0")[0])
    world.add(gang("waiter", 3))
    world.delete(*prefill.names(0))
    world.add(prefill.replica(0))
    assert (racks_of(world, "prefill-0"), (world.where("decode"), world.where("prefill-1"))) == ("bb", others)


def test_preemption_takes_a_replica_before_it_takes_the_service():
    world = started(racks(a=7), *service())
    world.add(gang("urgent", 1, priority=5))
    assert sorted(world.removed) == ["prefill-1-0", "prefill-1-1"]


def test_a_deployment_and_a_stateful_set_are_roles_too():
    router = Deployment("router", 2, labels={"berth.dev/gang": "model"}, notes=IN_ONE_RACK)
    marks = {"labels": {"berth.dev/gang": "model"}}
    spec = {"replicas": 2, "template": template(**marks)}
    first, second = (
        pod(
            f"cache-{at}", owner="StatefulSet/cache", labels=marks["labels"] | {"apps.kubernetes.io/pod-index": str(at)}
        )
        for at in range(2)
    )
    world = World(racks(a=3, b=4), thing("apps/v1", "StatefulSet", "cache", spec), router.running())
    assert world.where("") == []
    world.add(first)
    world.add(second)
    assert (racks_of(world), gangs(world)) == ("bbbb", ["model"])


def slice_roles(revision, replicas=1):
    labels = {SLICES + "name": "llm", SLICES + "slice": "0", SLICES + "revision": revision}
    return [Role(f"llm-0-{revision}-{name}", size, replicas, labels) for name, size in (("prefill", 2), ("decode", 3))]


def disaggregated_set(replicas=1):
    roles = [{"name": role.name.split("-")[-1], "spec": role.object()["spec"]} for role in slice_roles("x", replicas)]
    spec = {"roles": roles, "placementPolicy": {"type": "ExclusiveSlice", "topology": CLIQUE}}
    return thing("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "llm", spec)


def test_a_slice_waits_for_the_role_that_has_not_been_made():
    prefill, decode = slice_roles("one")
    world = World(racks(a=2, b=5), disaggregated_set(), prefill.object(), prefill.pods())
    assert "LeaderWorkerSet llm-0-one-decode, which is part of the gang, was not found" in world.said(
        "llm-0-one-prefill-0-0"
    )
    world.add(decode.object(), decode.pods())
    assert (racks_of(world), gangs(world)) == ("bbbbb", ["llm-0-one"])


def test_a_slices_next_revision_begins_where_all_of_it_will_fit():
    old, new = slice_roles("one", 2), slice_roles("two")
    world = started(racks(b=15), *old)
    world.add(racks(a=5), disaggregated_set(2), [role.object() for role in new])
    world.add([role.pods() for role in new])
    assert racks_of(world, "llm-0-two") == "bbbbb"


def test_jobs_that_share_a_label_and_state_no_size_stay_apart():
    marks = {"labels": {"berth.dev/gang": "sweep"}}
    jobs = [thing("batch/v1", "Job", name, {"parallelism": 2, "template": template(**marks)}) for name in "xy"]
    world = World(
        nodes("a1 a2 a3"), jobs, [pod(f"{name}-{at}", owner=f"Job/{name}", **marks) for name in "xy" for at in "01"]
    )
    assert len(world.where("")) == 2
