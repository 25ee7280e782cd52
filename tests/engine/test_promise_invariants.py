"""Random jobs with time limits, deadlines and none, under restarts: the first in line starts when it was promised."""

import math
import re
from itertools import count

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from scheduler.engine.making_room.searches import Searches
from scheduler.engine.making_room.take_back import TakeBack
from scheduler.kube.common import seconds
from scheduler.model import keys
from scheduler.placement.reservations import Reservation
from tests.builders import nodes
from tests.engine.soaking import assert_notices, run_machine
from tests.engine.timed import HOUR, Timed

_PROMISE = re.compile(r"it should start by (\S+Z)")
KINDS = ("time limit", "deadline", "borrower", "borrower", "declines")
NEEDS = st.sampled_from([300, HOUR, 5 * HOUR, 30 * HOUR])


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.serial = Timed(nodes("a1 a2 a3 b1 b2")), count()
        self.first, self.promised, self.runs_before = None, math.inf, 0
        """The Job whose reservation is the earliest, and the soonest start that it has been told."""

    @initialize(needs=st.lists(NEEDS, min_size=2, max_size=4), size=st.sampled_from([4, 5]))
    def start_busy(self, needs, size):
        for one in needs:
            self.submit(1, one, "time limit")
        self.submit(size, HOUR, "borrower")
        self.wait(700)

    @rule(size=st.sampled_from([1, 1, 1, 2, 3, 5]), needs=NEEDS, kind=st.sampled_from(KINDS))
    def submit(self, size, needs, kind, gpus=8):
        options = {
            "time limit": {"limit": needs + 60},
            "deadline": {"activeDeadlineSeconds": needs + 60},
            "declines": {"notes": {keys.BACKFILL: "false"}},
        }
        self.world.submit(f"job{next(self.serial)}x", size, needs, gpus=gpus, **options.get(kind, {}))
        self._follow()

    @rule(needs=NEEDS, kind=st.sampled_from(KINDS), gpus=st.sampled_from([1, 4]))
    def submit_part_of_a_node(self, needs, kind, gpus):
        self.submit(1, needs, kind, gpus)

    @rule(seconds=st.sampled_from([20, 700, HOUR, 6 * HOUR]))
    def wait(self, seconds):
        for _ in range(4):
            self.world.wait(seconds / 4)
            self._follow()

    @rule()
    def restart(self):
        """Reservations are made again from the line, where a short job may have come ahead since."""
        snapshot = self.world.engine.snapshot()
        leads = [snapshot.jobs[one].representative_pod.job.name for one in list(snapshot.positions.of)[:1]]
        self.world.restart()
        if leads != [self.first]:
            self.first, self.promised = None, math.inf
        self._follow()

    def _follow(self):
        world = self.world
        if self.first and world.starts[self.first][self.runs_before :]:
            assert world.starts[self.first][self.runs_before] <= self.promised, "starts later than it was promised"
            self.first, self.promised = None, math.inf
        assert world.now <= self.promised + 1, "has not started when it was promised"
        jobs, reserved = world.engine.snapshot().jobs, world.ledger.reservations.of_kind("backfill")
        if earliest := min(reserved, key=lambda one: one.holder.reserved_at, default=None):
            name, told = jobs[earliest.owner].representative_pod.job.name, jobs[earliest.owner].progress_note
            if self.first is None and (promise := _PROMISE.search(told)):
                self.first, self.promised, self.runs_before = name, seconds(promise[1]) + 1, len(world.starts[name])

    @invariant()
    def no_job_fails_or_is_taken_back_twice(self):
        assert not +self.world.controller.failures, "fails a job"
        assert all(len(starts) <= 2 for starts in self.world.starts.values()), "takes a job back twice"

    def teardown(self):
        for _ in range(2 * len(self.world.needs) + 1):
            if self.world.needs:
                self.wait(31 * HOUR)
        assert not self.world.needs, "a job never ends"
        self.no_job_fails_or_is_taken_back_twice()


def test_the_invariants_hold():
    run_machine(Promises, 20)


def starving(kind):
    return [("start_busy", [HOUR, 5 * HOUR], 5), ("submit", 1, 30 * HOUR, kind), ("wait", 20)]


FAULTS = {
    "nothing is taken back": ({(TakeBack, "consider"): lambda *_: None}, starving("borrower")),
    "any deadline backfills": (
        {(Reservation, "yields_to"): lambda one, claimant: claimant.owner == one.owner or bool(claimant.ends_by)},
        [*starving("declines"), ("submit", 1, 30 * HOUR, "deadline")],
    ),
    "a new leader starts others before it reserves": (
        {(Searches, "did_not_fit"): lambda *_: None},
        [*starving("declines"), ("restart",)],
    ),
}


@pytest.mark.parametrize(("patches", "steps"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps):
    assert_notices(Promises, monkeypatch, patches, steps, "it was promised")
