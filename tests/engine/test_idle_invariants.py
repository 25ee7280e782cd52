"""Jobs that work, idle and go dark at random: nobody who is busy, unmeasured or unwarned is stopped as idle."""

from itertools import count

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scheduler.cluster.store import Store
from scheduler.engine.making_room.idleness import Idleness, _Spell
from scheduler.engine.making_room.preemption import Preemption
from scheduler.model.actions import Remove, SetSuspended, Step, Work
from scheduler.workloads import holders
from tests.builders import gang, nodes, pod
from tests.engine.harsh import job_name
from tests.engine.measured import HOUR, MINUTE, Measured
from tests.engine.soaking import assert_notices, run_machine
from tests.job_controller import job

QUEUES = {name: {"when_idle": name, "namespaces": [name]} for name in ("report", "yield", "stop")}
ANY = st.integers(0, 63)
KINDS = st.sampled_from(["job", "job", "bare", "server"])


class Judged(Measured):
    """Each stop is held to the world's own account of the job."""

    def __init__(self):
        self.warned_at, self.stopped_as_idle = {}, set()
        super().__init__(nodes("a1 a2 a3 b1"), queues=QUEUES)

    def _check(self, name):
        if name in self.stopped_as_idle:
            return
        self.stopped_as_idle.add(name)
        pods = [one for one in self.pods(name) if one.live]
        uses = [self.reading.pods.get(one.uid) for one in pods]
        assert all(uses) and self.now < self.reading.expires, f"{name} is stopped, and is not measured"
        assert all(use.quiet_since and use.quiet_since <= self.now - HOUR for use in uses), (
            f"{name} is stopped while busy"
        )
        assert self.warned_at.get(name, self.now) <= self.now - 10 * MINUTE, f"{name} is stopped with no warning"
        for one in pods:
            assert not (one.owner and one.owner.kind == "ReplicaSet"), f"{name} is stopped, and serves"
            assert one.namespace != "report", f"{name} is stopped, and its queue only reports"
            waiting = [other for other in self.engine._parts.store.pods.values() if other.pending]
            assert one.namespace == "stop" or waiting, f"{name} is stopped while nobody waits"
            is_fresh = one.namespace == "stop" or min(other.created for other in waiting) <= self.reading.until
            assert is_fresh, f"{name} is stopped on a sample from before anyone waited"

    def _remove(self, action):
        if action.record and action.record.reason == "Idle":
            self._check(job_name(action.pod.name))
        super()._remove(action)

    def _set_suspended(self, action):
        if action.step is Step.SUSPEND and action.record.reason == "Idle":
            self._check(action.job.name)
        super()._set_suspended(action)

    def settle(self):
        super().settle()
        for name, message in self.events:
            if "unless it uses them" in message:
                self.warned_at[job_name(name)] = self.now
        self.events.clear()


class Idling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.serial, self.names = Judged(), count(), []

    @initialize(
        jobs=st.lists(
            st.tuples(KINDS, st.sampled_from([1, 2]), st.sampled_from(["yield", "yield", "stop"])),
            min_size=2,
            max_size=4,
        )
    )
    def start_idle(self, jobs, seconds=55 * MINUTE):
        for kind, size, queue in jobs:
            self.submit(kind, size, queue, 0, idles=True)
        self.world.wait(seconds)

    @rule(
        kind=KINDS,
        size=st.sampled_from([1, 1, 2, 4]),
        queue=st.sampled_from(list(QUEUES)),
        priority=st.sampled_from([-1, 0, 1]),
        idles=st.booleans(),
    )
    def submit(self, kind, size, queue, priority, idles):
        name, options = f"j{next(self.serial)}x", {"namespace": queue, "priority": priority}
        self.names.append(name)
        self.world.idle |= {name} if idles else set()
        if kind == "job":
            self.world.controller.run(job(name, size, **options))
        else:
            self.world.add(
                pod(name, owner=f"ReplicaSet/{name}", **options) if kind == "server" else gang(name, size, **options)
            )

    @rule(which=ANY)
    def work_or_idle(self, which):
        self.world.idle ^= {self.names[which % len(self.names)]}

    @precondition(lambda self: self.world.pods())
    @rule(which=ANY)
    def one_pods_series_go_or_return(self, which):
        pods = self.world.pods()
        self.world.unmeasured ^= {pods[which % len(pods)].name}

    @rule(up=st.sampled_from([True, True, False, None]))
    def prometheus(self, up):
        self.world.prometheus_is_up = up

    @rule(kinds=st.sampled_from([(Work,), (Remove, SetSuspended), (), ()]))
    def delay(self, kinds):
        self.world.delays = lambda action: isinstance(action, kinds)

    @rule()
    def resume(self):
        self.world.resume()

    @rule()
    def restart(self):
        self.world.restart()

    @rule(seconds=st.sampled_from([5, 70, 70, 400, 700]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @invariant()
    def no_job_fails_and_none_that_was_idle_comes_back(self):
        world = self.world
        assert not +world.controller.failures, "fails a job"
        back = [one.name for one in world.pods() if one.pending and job_name(one.name) in world.stopped_as_idle]
        assert not back, f"{back} come back"


def test_the_invariants_hold():
    run_machine(Idling, 40)


FULL = ("start_idle", [("job", 2, "yield"), ("bare", 2, "yield")], 65 * MINUTE + 5)
CLAIMANT = ("submit", "job", 4, "report", 0, False)
WHILE_IT_QUEUES = [FULL, ("delay", (Remove, SetSuspended)), CLAIMANT, ("wait", 70), ("delay", ())]
FAULTS = {
    "a job is not judged again at the write": (
        {(Preemption, "_is_permitted"): lambda *_: True, (Store, "is_still_idle"): lambda *_: True},
        [*WHILE_IT_QUEUES, ("work_or_idle", 0), ("wait", 55), ("resume",)],
        "stopped while busy",
    ),
    "a member with no series counts as idle": (
        {(Preemption, "_is_permitted"): lambda *_: True, (Store, "is_still_idle"): lambda *_: True},
        [*WHILE_IT_QUEUES, ("one_pods_series_go_or_return", 0), ("wait", 55), ("resume",)],
        "is not measured",
    ),
    "an old sample will do": ({(Preemption, "_were_sampled_again"): lambda *_: True}, [FULL, CLAIMANT], "from before"),
    "nobody is warned": (
        {(Idleness, "_warn"): lambda _, job: _Spell(job.since + HOUR)},
        [FULL, CLAIMANT, ("wait", 400)],
        "no warning",
    ),
    "a server counts": (
        {(holders, "serves"): lambda _: False},
        [("start_idle", [("server", 1, "stop")]), ("wait", 700)],
        "serves",
    ),
}


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps, complaint):
    assert_notices(Idling, monkeypatch, patches, steps, complaint)
