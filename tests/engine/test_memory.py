"""Work that has come and gone leaves nothing behind."""

import gc

import pytest

from scheduler.model import keys
from tests.builders import gang, nodes, pod
from tests.world import World


@pytest.fixture
def world():
    world = World(nodes("a1 a2 b1 b2"), queues={"red": {"guaranteed": 16}, "blue": {}})
    churn(world, range(5))
    return world


def churn(world, numbers):
    """In each round a gang waits, is reserved, and starts."""
    for number in numbers:
        world.add(gang(f"r{number}", 2, labels={keys.QUEUE: "red"}), pod(f"p{number}", 1))
        world.add(gang(f"b{number}", 3, labels={keys.QUEUE: "blue"}))
        world.wait(700)
        world.delete(f"r{number}-0", f"r{number}-1", f"p{number}")
        assert all(document["spec"].get("nodeName") for key, document in world.store.items() if key[0] == "Pod")
        world.delete(*(f"b{number}-{rank}" for rank in range(3)))
    world.wait(3600)
    world.writes, world.decisions, world.events = [], [], []


def test_scheduling_makes_no_cycles_for_the_collector_which_seldom_runs(world):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        churn(world, range(5, 10))
        gc.collect()
        ours = {type(one).__qualname__ for one in gc.garbage if type(one).__module__.startswith("scheduler.")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert ours == set()
