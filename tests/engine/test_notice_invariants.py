"""Stops of every kind at random: no notice is skipped, outlasts its bound or is left behind."""

from itertools import count

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.notices import Notices
from scheduler.model import keys
from scheduler.model.actions import Annotate, Removal, Remove, SetSuspended, Step, Work
from scheduler.model.queues import QueueTree
from scheduler.model.text import timestamp
from tests.builders import gang, nodes
from tests.engine.harsh import job_name
from tests.engine.soaking import assert_notices, run_machine
from tests.engine.test_evacuation import BAD, FAULT, MENDED, ask_to_leave
from tests.job_controller import job
from tests.world import World

NODES = ("a1", "a2", "b1", "b2")
BOUNDS = {"brief": 40, "long": 300}
QUEUES = {name: {"max_notice": most, "namespaces": [name], "guaranteed": 8} for name, most in BOUNDS.items()}
ANY = st.integers(0, 63)
SLACK = 5
"""Seconds by which notice of a stop whose time is known may come early."""
LINGERS = 150
"""A notice may stand for this long past its time, as for a reservation whose other nodes free late."""
JOBS = {
    "size": st.sampled_from([1, 1, 2, 4]),
    "queue": st.sampled_from(list(QUEUES)),
    "priority": st.sampled_from([0, 1, 2]),
    "notice": st.sampled_from([0, 100, 100, 9000]),
    "kind": st.sampled_from(["job", "job", "movable", "limited", "bare"]),
}


class Told(World):
    """Each notice and each stop is held to the world's own account."""

    def __init__(self):
        self.asked, self.told_at, self.saved_at = {}, {}, {}
        super().__init__(nodes(" ".join(NODES)), queues=QUEUES, defragmentation={"mode": "move"}, **BAD)

    def due(self, pod):
        return min(self.asked[job_name(pod.name)], BOUNDS[pod.namespace])

    def _signal(self, action):
        pod = self.models.get(("Pod", action.subject.uid)) if isinstance(action, Annotate) else None
        super()._signal(action)
        if pod and keys.STOP_AT in action.notes:
            if (stop_at := self.models[pod.key].stop_at) is None:
                self.told_at.pop(pod.uid, None)
            else:
                since = self.told_at.setdefault(pod.uid, self.now)
                assert stop_at <= since + self.due(pod) + SLACK, f"the notice of {pod.name} outlasts its bound"

    def _check(self, pod):
        if pod.live and self.due(pod):
            assert pod.stop_at is not None, f"{pod.name} is stopped with no notice"
            has_saved = self.saved_at.get(job_name(pod.name), 0) >= self.told_at[pod.uid] - 1
            assert has_saved or self.now >= pod.stop_at, f"{pod.name} is stopped before its time, with no notice over"

    def _remove(self, action):
        if action.how is not Removal.DRY_EVICTION and action.pod.key in self.models:
            self._check(self.models[action.pod.key])
        super()._remove(action)

    def _set_suspended(self, action):
        for pod in self.pods(action.job.name) if action.step is Step.SUSPEND else ():
            self._check(pod)
        super()._set_suspended(action)


class Stopping(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.serial, self.calm_since = Told(), count(), 0

    @initialize(jobs=st.lists(st.fixed_dictionaries(JOBS), min_size=2, max_size=4))
    def start_busy(self, jobs):
        for one in jobs:
            self.submit(**one | {"priority": 0})

    @rule(**JOBS)
    def submit(self, size, queue, priority, notice, kind):
        name, notes = f"j{next(self.serial)}x", {keys.NOTICE: f"{notice}s"}
        notes |= {"movable": {keys.MOVABLE: "true"}, "limited": {keys.TIME_LIMIT: "10m"}}.get(kind, {})
        self.world.asked[name], options = notice, {"namespace": queue, "priority": priority, "notes": notes}
        if kind == "bare":
            self.world.add(gang(name, size, **options))
        else:
            self.world.controller.run(job(name, size, **options))

    @precondition(lambda self: any(pod.stop_at for pod in self.world.pods()))
    @rule(which=ANY)
    def save(self, which):
        world, told = self.world, [pod for pod in self.world.pods() if pod.stop_at]
        world.saved_at[job_name((pod := told[which % len(told)]).name)] = world.now
        world.annotate(pod.name, {keys.LAST_CHECKPOINT: f"{world.now:.3f}"})

    @precondition(lambda self: self.world.pods())
    @rule(which=ANY)
    def delete_a_job(self, which):
        world = self.world
        name = job_name(world.pods()[-1 - which % len(world.pods())].name)
        world.delete(*(key[2] for key in world.store if key[0] == "Job" and key[2] == name))
        world.delete(*(pod.name for pod in world.pods(name)))

    @rule(name=st.sampled_from(NODES), what=st.sampled_from(["drain", "fault", "mend"]))
    def trouble(self, name, what):
        if what == "drain":
            ask_to_leave(self.world, name)
        else:
            self.world.patch(name, **FAULT if what == "fault" else MENDED | {"spec": {"unschedulable": False}})

    @rule(ahead=st.sampled_from([None, 0, 50, 400]))
    def book(self, ahead):
        start = self.world.now + (ahead or 0)
        one = {"name": "b", "domain": "leaf=A", "from": timestamp(start), "until": timestamp(start + 900), "lead": 0}
        self.world.reconfigure(queues=QUEUES, bookings=[] if ahead is None else [one])

    @rule(kinds=st.sampled_from([(Work,), (Remove, SetSuspended)]), seconds=st.sampled_from([1, 30]))
    def delay(self, kinds, seconds):
        self.world.delays = lambda action: isinstance(action, kinds)
        self.world.wait(seconds)
        self.world.delays = lambda _: False
        self.world.resume()
        self.calm_since = self.world.now

    @rule(wholly=st.booleans())
    def restart(self, wholly):
        self.world.restart() if wholly else self.world.relist()
        self.calm_since = self.world.now

    @rule(seconds=st.sampled_from([3, 20, 90, 400]))
    def wait(self, seconds):
        self.world.wait(seconds)
        self.world.delete(*(pod.name for pod in self.world.pods() if pod.terminating))
        self.no_notice_is_left_behind_and_no_job_fails()

    @invariant()
    def no_notice_is_left_behind_and_no_job_fails(self):
        world = self.world
        for pod in (pod for pod in world.pods() if pod.live and pod.stop_at):
            assert world.now <= max(pod.stop_at, self.calm_since) + LINGERS, f"the notice of {pod.name} is left behind"
        there = (key[2] for key in world.store if key[0] == "Job")
        assert not any(world.controller.failures[name] for name in there), "fails a job"


def test_the_invariants_hold():
    run_machine(Stopping, 60)


PREEMPTED = [("submit", 4, "brief", 0, 9000, "job"), ("submit", 4, "brief", 1, 0, "bare")]
FAULTS = {
    "no notice is waited for": ({(Evictions, "_waits_for_notice"): lambda *_: False}, PREEMPTED, "with no notice"),
    "the queue sets no bound": ({(QueueTree, "max_notice"): lambda *_: 9000}, PREEMPTED, "outlasts its bound"),
    "a new leader starts it again": (
        {(Notices, "_take_up"): lambda *_: None},
        [*PREEMPTED, ("wait", 20), ("restart", True), ("wait", 3)],
        "outlasts its bound",
    ),
    "none is withdrawn": (
        {(Notices, "_withdraw"): lambda *_: None},
        [*PREEMPTED, ("delete_a_job", 0), ("wait", 400)],
        "left behind",
    ),
}


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps, complaint):
    assert_notices(Stopping, monkeypatch, patches, steps, complaint)
