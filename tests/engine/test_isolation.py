"""One tenant's gang, hold or fault does not reach another's."""

import pytest

from scheduler.analysis import verdicts
from scheduler.cluster import resolution
from scheduler.engine import admission, reconciler
from scheduler.engine.autoscaling.annotations import AutoscalerAnnotations
from scheduler.engine.making_room import preemption
from scheduler.model.request import Seat
from scheduler.placement.reservations import Claimant, Reservation, ReservationKind
from tests.builders import decode, gang, nodes, pod
from tests.world import START, World


def test_a_reservation_of_negative_priority_frees_no_full_node():
    world = World(nodes("a1 a2"), gang("busy", 2), gang("meek", 2, priority=-10))
    world.wait(601)
    assert world.reservations() == [("a1", "backfill"), ("a2", "backfill")]
    assert not world.place(1).fits
    world.add(gang("urgent", 2, priority=1000))
    assert sorted(world.removed) == ["busy-0", "busy-1"]


def test_a_reservation_that_yields_gives_away_no_other_hold_of_its_owner():
    world, shape = World(nodes("a1 a2"), gang("owner", 3, count=1)), decode(pod("any")).shape
    (owner,) = world.facts().snapshot.gangs
    world.ledger.reserve(
        Reservation(owner, ReservationKind.REPLACEMENT, (Seat(1, "a1", shape),), "default", START + 99)
    )
    backfill = Reservation(
        owner, ReservationKind.BACKFILL, (Seat(2, "a2", shape),), "default", START + 99, Claimant(owner, -1, START)
    )
    world.ledger.reserve(backfill)
    assert (world.place(1).assignments[0].node, world.place(2).fits) == ("a2", False)


STEPS = {
    "reading its pods": (resolution, "declare", lambda pod, *_: pod.name),
    "working out its demand": (reconciler, "demands_of", lambda run, *_: run.name),
    "planning it": (admission, "_count_slots", lambda _, demand: demand.pods[0].name),
    "searching for its victims": (preemption, "choose_victims", lambda _, owner, *__: owner),
    "wording its reason": (verdicts, "judge", lambda _, __, owner, *___: owner),
}


@pytest.mark.parametrize(("module", "name", "subject"), STEPS.values(), ids=STEPS)
def test_a_fault_in_one_gang_sets_only_it_aside(monkeypatch, module, name, subject):
    sound = getattr(module, name)

    def faulty(*arguments):
        if "bad" in subject(*arguments):
            raise RuntimeError("a planted fault")
        return sound(*arguments)

    monkeypatch.setattr(module, name, faulty)
    world = World(nodes("a1 a2 a3"), pod("low", on="a3"))
    world.expects_faults = True
    world.add(gang("bad", 4, priority=5))
    world.add(gang("good", 1), pod("lone"))
    assert len(world.where("good") + world.where("lone")) == 2
    assert "Berth failed" in world.said("bad-0")
    world.wait(3600)
    assert 0 < len(world.faults) < 15


def test_a_fault_in_one_part_keeps_a_pod_from_no_other(monkeypatch):
    monkeypatch.setattr(AutoscalerAnnotations, "pod_changed", lambda *_: 1 / 0)
    world = World(nodes("a1 a2"))
    world.expects_faults = True
    world.add(gang("train", 2))
    assert (sorted(world.where("train")), bool(world.faults)) == (["a1", "a2"], True)


def test_a_second_fault_is_logged_while_the_gang_backs_off_for_the_first():
    world = World(nodes("a1"), gang("large", 2))
    world.expects_faults = True
    (large,) = world.engine._parts.cache.gangs.values()
    for error in (KeyError("first"), KeyError("first"), KeyError("second")):
        world.engine._parts.work_queue.fail(large, error)
        world.settle()
    assert [fault.error.args for fault in world.faults] == [("first",), ("second",)]


def test_a_pod_that_ends_wakes_only_the_gangs_that_it_could_start(monkeypatch):
    queues = {f"q{index}": {} for index in range(30)}
    world = World(nodes("a1 a2"), gang("busy", 2), pod("sidecar", 0, on="a1"), queues=queues)
    for index, queue in enumerate(queues):
        world.add(gang(f"w{index}x", 1, labels={"berth.dev/queue": queue}), settle=False)
    world.settle()
    tried, count_slots = [], admission._count_slots
    monkeypatch.setattr(admission, "_count_slots", lambda *asked: tried.append(1) or count_slots(*asked))
    world.finish("sidecar")
    assert tried == []
    world.finish("busy-0")
    assert (len(tried), len(world.where("w"))) == (1, 1)
