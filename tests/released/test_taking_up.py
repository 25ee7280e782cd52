"""What an earlier release left in a cluster is acted on, and not only read."""

import json
from pathlib import Path

from scheduler.model import keys
from scheduler.model.actions import CancelScaleUp, RequestScaleUp
from scheduler.model.text import timestamp
from tests.autoscaler import POOL, pooled, status
from tests.builders import gang, merged, nodes, pod
from tests.engine.tenancy import Tenancy

STORED = Path(__file__).with_name("format-1")


def stored(name):
    return json.loads((STORED / name).read_text())


def upgraded(*documents, **settings):
    world = Tenancy(*documents, active=False, **settings)
    world.revive()
    return world


def test_a_suspended_job_is_resumed_in_its_turn():
    world = upgraded(nodes("a1 a2"), gang("urgent", 2, on=["a1", "a2"]), queues={"llm": {}})
    world.controller.run(merged(stored("suspended-job.json"), {"spec": {"backoffLimit": 0}}) | {"status": {}})
    world.wait(60)
    world.add(gang("later", 2, labels={keys.QUEUE: "llm"}, priority=-1))
    assert world.controller.is_suspended("train")
    world.finish("urgent-0", "urgent-1")
    assert (world.seconds_until("train", 2), world.where("later")) == (0, [])
    assert keys.SUSPENSION not in world.store["Job", "default", "train"]["metadata"]["annotations"]


def test_an_order_is_neither_made_again_nor_cancelled_and_its_nodes_are_held():
    request = stored("provisioning-request.json")
    world = Tenancy(gang("big", 3), active=False, autoscaling={"pools": {"cloud": POOL}})
    world.add(merged(request, {"metadata": {"creationTimestamp": timestamp(world.now)}}))
    world.revive()
    world.wait(60)
    world.patch(request["metadata"]["name"], status=status(timestamp(world.now), Provisioned="CapacityIsProvisioned"))
    world.add(pooled("c1"), pod("thief"))
    assert (world.reservations(), world.where("thief")) == ([("c1", "scale-up")], [])
    assert not any(isinstance(write, RequestScaleUp | CancelScaleUp) for write in world.writes)


def test_a_running_gang_keeps_a_lost_members_seat_and_repairs_it_first():
    record = json.loads((STORED / "plan-record.json").read_text()) | {"size": 2, "newest": 0}
    members = [
        merged(member, {"metadata": {"annotations": {keys.PLAN: json.dumps(record | {"rank": rank})}}})
        for rank, member in enumerate(gang("g", 2, on=["a1", "a2"]))
    ]
    world = upgraded(nodes("a1 a2"), members, pod("waiting"))
    world.delete("g-1")
    assert (world.reservations(), world.where("waiting")) == ([("a2", "replacement")], [])
    world.add(gang("g", 2)[1])
    assert world.where("g") == ["a1", "a2"]
