"""The state machine holds, and it notices when a mended fault is put back."""

import math

import pytest

from scheduler.engine.eviction import evictions
from scheduler.engine.making_room import commit
from scheduler.gangs.setbacks import Setbacks
from scheduler.model.actions import Work
from scheduler.placement.reservations import Reservation, ReservationBook
from tests.engine.harsh import Job
from tests.engine.machine import Cluster, plant_faults
from tests.engine.soaking import assert_notices, run_machine


@pytest.fixture(autouse=True)
def _planted(monkeypatch):
    plant_faults(monkeypatch)


def test_the_invariants_hold():
    run_machine(Cluster, 100)


def submit(size, priority=0, flaw=""):
    return "submit", Job("", size, 8, priority, "default", "", "", flaw), False, 0


FAULTS = {
    "the result of a search is acted on unchecked": (
        {(commit.Commits, name): lambda *_, **__: True for name in ("stands", "_is_justified")},
        [submit(4), ("delay", (Work,)), submit(5, 1000), ("node_comes_or_goes", "a1"), ("resume", 0, True)],
        "evicts for a gang that would still not fit",
    ),
    "a hold that is not a backfill reservation is given away": (
        {
            (ReservationBook, "yielding"): lambda book, claimant: [
                reservation for reservation in book if reservation.yields_to(claimant)
            ],
            (Reservation, "yields_to"): lambda reservation, claimant: (
                claimant.owner == reservation.owner or reservation.kind != "start"
            ),
        },
        [submit(5), ("delete", 0, False, False), submit(1), ("wait", 5)],
        "takes room held",
    ),
    "a terminating pod is taken to end soon": (
        {(module, "overdue_at"): lambda pod: math.inf for module in (evictions, commit)},
        [submit(4, flaw="undying"), submit(2, 1000), ("wait", 700)],
        "lasts for ever",
    ),
    "a gang that failed to start evicts again": (
        {(Setbacks, "evicted_in_vain"): lambda *_: False},
        [submit(5), submit(2, 1000, "cursed"), ("terminating_pods_go", False), ("wait", 40), submit(5), ("wait", 700)],
        "evicts again",
    ),
}
"""What each puts back, the steps of the machine that show it, and the complaint."""


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps, complaint):
    assert_notices(Cluster, monkeypatch, patches, steps, complaint)
