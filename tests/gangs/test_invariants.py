"""The design's invariants, under random arrivals, deletions, node loss, late events, failed binds and restarts."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scheduler.model.resources import Size
from tests.builders import decode, gang, node, nodes, pod
from tests.world import World, still

NODES = ("a1", "a2", "a3", "b1", "b2")
GPU, LIMIT = "nvidia.com/gpu", 24


class Checked(World):
    """Checks each bind at the moment that it is made."""

    def _bind(self, action):
        ledger, bound = self.core.context.ledger, self.models.get(action.pod.key)
        if bound and bound.pending:
            assert self.used(action.node)[GPU] + action.pod.size.gpu <= 8, "past allocatable"
            promised = [hold for hold in ledger.holds() if hold.node == action.node and hold.kind == "reservation"]
            assert (
                self.used(action.node)[GPU] + action.pod.size.gpu + sum(dict(hold.requests)[GPU] for hold in promised)
                <= 8
            ), "into held room"
            assert self.at_bind.get(action.pod.key) == action.node, "around kube-scheduler"
            run = self.core.context.cache.of.get(action.pod.uid)
            if action.record and run and not run.started and run.attempt:
                assert len(run.attempt.arrived) >= action.record.size, "before the gang was whole"
        super()._bind(action)


class Cluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = Checked(nodes(" ".join(NODES)), queues={"red": {"limit": LIMIT}})
        self.unborn, self.gone, self.serial, self.sizes = [], [], 0, {}

    def names(self):
        return [pod.name for pod in self.world.pods()]

    @rule(
        size=st.integers(1, 4),
        gpus=st.sampled_from([2, 4, 8]),
        required=st.sampled_from(["", "leaf"]),
        priority=st.integers(0, 2),
        queued=st.booleans(),
        gated=st.booleans(),
        now=st.integers(0, 4),
    )
    def submit(self, size, gpus, required, priority, queued, gated, now):
        self.serial += 1
        name, options = (
            f"j{self.serial}x",
            {"priority": priority, "labels": {"berth.dev/queue": "red"} if queued else {}},
        )
        options["schedulingGates"] = [{"name": "berth.dev/gang"}] * gated
        self.sizes[name] = size, required
        members = (
            gang(name, size, gpus, required=required, owner=f"Job/{name}", **options)
            if size > 1
            else [pod(name, gpus, **options)]
        )
        self.unborn += members[now + 1 :]
        self.world.add(members[: now + 1])

    @precondition(lambda self: self.unborn)
    @rule(data=st.data())
    def arrive(self, data):
        self.world.add(self.unborn.pop(data.draw(st.integers(0, len(self.unborn) - 1))))

    @precondition(lambda self: self.names())
    @rule(data=st.data(), recreated=st.booleans())
    def delete(self, data, recreated):
        name = data.draw(st.sampled_from(self.names()))
        document = self.world.store[self.world._key(name)]
        self.gone.append(decode(document | {"spec": document["spec"] | {"nodeName": ""}}))
        self.world.delete(name)
        if recreated:
            self.serial += 1
            meta = {key: value for key, value in document["metadata"].items() if "Timestamp" not in key}
            self.unborn.append(
                document
                | {
                    "metadata": meta | {"uid": f"again-{self.serial}"},
                    "spec": document["spec"] | {"nodeName": ""},
                    "status": {},
                }
            )

    @precondition(lambda self: self.names())
    @rule(data=st.data(), phase=st.sampled_from(["Succeeded", "Failed"]))
    def finish(self, data, phase):
        if running := [pod.name for pod in self.world.pods() if pod.live]:
            self.world.finish(data.draw(st.sampled_from(running)), phase=phase)

    @rule(name=st.sampled_from(NODES))
    def node_comes_or_goes(self, name):
        self.world.delete(name) if ("Node", name) in self.world.store else self.world.add(node(name))

    @rule()
    def repeat_events(self):
        for model in self.world.models.values() if self.world.watching else ():
            self.world.core.apply(model)
        for stale in self.gone[-2:] if self.world.watching else ():
            if self.world.core._deleted.get(stale.uid):
                self.world.core.filter(stale, list(NODES))
        self.world.settle()

    @rule()
    def delay_or_resume_the_watch(self):
        self.world.watching = not self.world.watching
        self.world.add(node("idle1", 0))

    @rule(rank=st.sampled_from(["-0", "-1", "-2", "none"]))
    def refuse_binds(self, rank):
        self.world.bind_error = lambda name: "refused" * name.endswith(rank)

    @rule(binds=st.integers(1, 3))
    def crash_soon(self, binds):
        self.world.crash_after_binds = binds

    @rule()
    def restart(self):
        self.world.revive()

    @rule(seconds=st.sampled_from([1, 40, 700]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @invariant()
    def the_books_can_be_rebuilt_from_the_api_server(self):
        if self.world.watching:
            ours, fresh = (
                world.core.context.ledger.unused() for world in (self.world, still(list(self.world.store.values())))
            )
            assert {name: ours.free_of(GPU)[row] for name, row in ours.fleet.rows.items()} == {
                name: fresh.free_of(GPU)[row] for name, row in fresh.fleet.rows.items()
            }

    @invariant()
    def holds_expire(self):
        if self.world.active:
            assert all(
                self.world.now - 1 <= hold.expires < np.inf
                for hold in self.world.core.context.ledger.holds()
                if self.world.core.next_due > self.world.now
            )

    @invariant()
    def no_queue_is_above_its_limit(self):
        assert (
            sum(pod.size.gpu for pod in self.world.pods() if pod.occupies and "berth.dev/queue" in pod.labels) <= LIMIT
        )

    def teardown(self):
        world = self.world
        world.watching, world.crash_after_binds, world.bind_error = True, None, lambda name: ""
        world.add(nodes(" ".join(NODES)))
        if not world.active:
            world.revive()
        for _ in range(6):
            world.delete(*(pod.name for pod in world.pods() if pod.terminating))
            world.wait(1000)
        world.writes.clear()
        world.wait(600)
        assert world.writes == [], "a still cluster is written to"
        snapshot = world.core.snapshot()
        for run in snapshot.gangs.values():
            if (
                run.demand
                and run.pending
                and not snapshot.holds
                and not snapshot.quotas.over_limit(run.demand.queue, run.demand.size)
            ):
                assert run.demand.plan(snapshot.view).nodes is None, f"{run.name} fits, and was left waiting"
        world.delete(*self.names())
        context = world.core.context
        assert (world.holds(), context.cache.gangs, context.removing, +context.absent) == ([], {}, set(), Counter())
        assert set(context.ledger.usage.values()) <= {Size()}


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=max(settings().max_examples // 5, 300), stateful_step_count=30)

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
