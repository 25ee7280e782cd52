"""Properties of preemption on random clusters."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import budget, gang, merged, nodes, pod
from tests.world import World, still

NODES = ("a1", "a2", "a3", "b1", "b2")
JOBS = st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 4, 8]), st.integers(0, 2), st.sampled_from(["", "leaf"]))


@settings(max_examples=max(settings().max_examples, 200))
@given(st.lists(JOBS, min_size=3, max_size=16), JOBS, st.booleans())
def test_no_eviction_is_futile_and_no_victim_needless(running, newcomer, with_launcher):
    world = World(nodes(" ".join(NODES)))
    for index, (size, gpus, priority, _) in enumerate(running):
        world.add(gang(f"r{index}x", size, gpus, priority=priority, preemptionPolicy="Never"))
        world.delete(*(pod.name for pod in world.pods() if pod.pending))
        world.wait(7 * index)
    size, gpus, priority, required = newcomer
    members = gang("new", size + with_launcher, gpus, required=required, priority=priority + 1)
    members[:with_launcher] = gang("new", size + 1, 3, required=required, priority=priority + 1)[:with_launcher]
    before = list(world.store.values())
    world.add(members)

    def fits_without(names):
        return still([doc for doc in before if doc["metadata"]["name"] not in names], members).explain("new").fits

    victims = set(world.removed)
    lower = {pod.name for pod in world.pods("r") if pod.priority <= priority}
    assert victims <= lower
    for victim in {name.partition("-")[0] for name in victims}:
        whole = {pod.name for pod in world.pods(victim)}
        assert whole <= victims
        assert not fits_without(victims - whole)
    world.delete(*victims)
    assert bool(world.where("new")) == fits_without(lower)


@settings(max_examples=max(settings().max_examples // 3, 60))
@given(st.lists(st.tuples(JOBS, st.sampled_from(["red", "blue", "green"])), min_size=4, max_size=10))
def test_victims_that_come_back_start_no_eviction_cycle(jobs):
    world = World(
        nodes("a1 a2 b1 b2"), queues={"red": {"guaranteed": 16}, "blue": {"guaranteed": 12, "limit": 24}, "green": {}}
    )

    def submit(index):
        (size, gpus, priority, required), queue = jobs[index]
        labels = {"berth.dev/queue": queue}
        world.add(
            gang(f"j{index}x", size, gpus, priority=priority, required=required, labels=labels, owner=f"Job/j{index}")
        )

    for index in range(len(jobs)):
        submit(index)
    for _ in range(3 * len(jobs)):
        world.wait(20)
        evicted = [pod.name for pod in world.pods() if pod.terminating]
        if not evicted:
            break
        world.delete(*evicted)
        for index in sorted({int(name[1 : name.index("x")]) for name in evicted}):
            submit(index)
    assert not evicted
    assert sum(pod.size.gpu for pod in world.pods() if pod.live and pod.labels["berth.dev/queue"] == "blue") <= 24


@pytest.mark.parametrize(
    ("status", "spec", "health", "goes"),
    [
        (
            {"conditions": [{"type": "Ready", "status": "True"}]},
            {"unhealthyPodEvictionPolicy": "AlwaysAllow"},
            1,
            False,
        ),
        ({}, {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, 0, True),
        ({}, {}, 0, False),
        ({}, {}, 1, True),
        ({"phase": "Pending"}, {}, 0, True),
    ],
)
def test_a_budget_protects_only_the_pods_that_the_eviction_api_would_keep(status, spec, health, goes):
    kept = merged(
        budget("b", {"app": "a"}, 0), {"spec": spec, "status": {"currentHealthy": health, "desiredHealthy": 1}}
    )
    world = World(nodes("a1"), kept, merged(pod("victim", on="a1", labels={"app": "a"}), {"status": status}))
    world.add(pod("high", priority=9))
    world.wait(5)
    assert world.removed == ["victim"] * goes
