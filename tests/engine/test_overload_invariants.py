"""The state machine again, on a cluster so overloaded that its earmarks are paused and come back."""

from collections import Counter

import pytest
from hypothesis.stateful import initialize

from scheduler.engine import earmarking, idle_budget
from scheduler.engine.idle_budget import IdleBudget
from tests.engine.harsh import NODES, TIMING, Job
from tests.engine.machine import JOBS, Cluster, plant_faults
from tests.engine.soaking import run_machine

PLAIN = Job("", 1, 8, 0, "default", "", "", "")


class Overload(Cluster):
    @initialize(starving=JOBS)
    def start_busy(self, starving):
        """A node is idle under the gang's earmark, and the line behind it asks for more than the cluster has."""
        self._submit_plain(len(NODES) - 1)
        starving = starving._replace(size=3, gpus=8, priority=0, queue="default", volume_leaf="", flaw="")
        self.submit(starving, gated=False, late=0)
        self.world.wait(TIMING.earmark_after + 5)
        self._submit_plain(len(NODES) + 1)
        self.world.wait(TIMING.earmark_after)

    def _submit_plain(self, count):
        for _ in range(count):
            self.submit(PLAIN, gated=False, late=0)
        self.world.wait(10)


@pytest.fixture(autouse=True)
def _planted(monkeypatch):
    """Days are cut to minutes, so that a few steps span a pause."""
    plant_faults(monkeypatch)
    monkeypatch.setattr(idle_budget, "_KEPT", 1400)
    monkeypatch.setattr(idle_budget, "_NEEDED", 300)
    monkeypatch.setattr(earmarking, "LONGEST_BAR", 4200)


def test_the_invariants_hold(monkeypatch):
    changes, follow_clock = Counter(), IdleBudget.follow_clock

    def counting(budget, now):
        changed = follow_clock(budget, now)
        changes["paused" if budget.paused else "resumed"] += changed
        return changed

    monkeypatch.setattr(IdleBudget, "follow_clock", counting)
    run_machine(Overload, 20)
    assert min(changes["paused"], changes["resumed"]) >= 5
