"""Random jobs under every policy: nested queues, urgency, minimum run times, budgets, bookings and deadlines."""

from itertools import count

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from scheduler.analysis.preemption_policy import PreemptionPolicy
from scheduler.engine.eviction.deadlines import Deadlines
from scheduler.engine.eviction.recalls import Recalls
from scheduler.model import keys
from scheduler.model.actions import Removal, Step
from scheduler.model.queues import QueueTree
from scheduler.model.text import timestamp
from scheduler.placement.reservations import Reservation
from scheduler.queues import bookings
from tests.builders import budget, nodes
from tests.engine.soaking import assert_notices, run_machine
from tests.engine.tenancy import GRACE, Tenancy
from tests.job_controller import job

NODES = ("a1", "a2", "a3", "b1", "b2")
URGENT, MIN_RUNTIME, BOOKED_FOR = 100, 200, 900
QUEUES = {
    "lab": {"guaranteed": 24, "limit": 32},
    "llm": {"parent": "lab", "guaranteed": 16, "min_runtime": MIN_RUNTIME},
    "vision": {"parent": "lab", "guaranteed": 8, "limit": 16},
    "serving": {"urgent": True, "limit": 16},
    "course": {},
}
LEAVES = ("llm", "vision", "serving", "course")
SETTINGS = {"queues": QUEUES, "urgent_priority": URGENT}
TO_STOP = 60
"""A look for intruders, the usual grace period, and the world's steps of ten seconds."""


def lineage(queue):
    return [queue, *(lineage(parent) if (parent := QUEUES[queue].get("parent")) else ())]


def queue_of(pod):
    return pod.labels[keys.QUEUE]


def urgency(queue, priority):
    return priority if queue == "serving" and priority >= URGENT else -1


class Governed(Tenancy):
    booked_from = None
    """Leaf B is booked for llm."""

    def _boot(self):
        super()._boot()
        attempts = self.engine._parts.attempts
        reserve = attempts.reserve

        def checked_reserve(gang, demand, chosen, waves):
            self.late_backfills += self._overruns(gang, demand, set(chosen.values()))
            reserve(gang, demand, chosen, waves)

        attempts.reserve, self.late_backfills = checked_reserve, []

    def _overruns(self, gang, demand, chosen):
        """The reservations whose room it takes, though it does not outrank their owners, borrow, or end in time."""
        first = next(iter(demand.pods.values()), None)
        limit = first and self.store[first.job.key]["spec"].get("activeDeadlineSeconds")
        return [
            reservation.owner
            for reservation in self.ledger.reservations.of_kind("backfill")
            if first and reservation.owner != gang.id and reservation.nodes & chosen and not demand.repairing
            if reservation.queue == demand.queue and demand.priority <= reservation.holder.priority
            if not (self.ledger.reservations.of(gang.id) or (demand.may_borrow and "kept" not in first.labels))
            if not any(QUEUES[queue].get("guaranteed") for queue in lineage(demand.queue))
            if not (limit and self.now + limit <= reservation.needed_at + 60)
        ]

    def gpus(self, queue, counted=lambda pod: pod.occupies):
        return sum(pod.size.gpu for pod in self.pods() if counted(pod) and queue in lineage(queue_of(pod)))

    def is_booked(self, node):
        return node[0] == "b" and self.booked_from is not None and 0 <= self.now - self.booked_from < BOOKED_FOR

    def _bind(self, action):
        queue = queue_of(action.pod)
        assert self.used(action.node)["nvidia.com/gpu"] == 0, "overfills a node"
        assert queue == "llm" or not self.is_booked(action.node), "starts in another's booking"
        super()._bind(action)
        assert all(self.gpus(one) <= QUEUES[one].get("limit", 99) for one in lineage(queue)), "passes a limit"

    def _set_suspended(self, action):
        if action.step is Step.SUSPEND:
            self._check_stop(action, [pod for pod in self.pods(action.job.name) if pod.live])
        super()._set_suspended(action)

    def _remove(self, action):
        assert action.how is Removal.DRY_EVICTION or action.pod.terminating, "evicts a job that it could suspend"
        super()._remove(action)

    def _check_stop(self, action, pods):
        eviction = self.engine._parts.evictions._sent[action]
        if not pods:
            return
        queue, protected = queue_of(pods[0]), "kept" in pods[0].labels
        if eviction.reason == "TakenBack":
            assert all(pod.lenders for pod in pods), "takes back from a job that borrowed nothing"
            assert not protected and queue != "llm", "lends to a job that is protected"
            return
        if eviction.reason == "Booked":
            assert queue != "llm" and self.is_booked("b1"), "stops work for a booking that does not bar it"
            assert not protected or self.now >= self.booked_from + GRACE, "overrides a budget too soon"
            return
        demand, claimant = eviction.owner.minimal_demand, next(iter(eviction.owner.roster.pending.values()))
        assert queue != "llm" or self.now >= min(pod.started for pod in pods) + MIN_RUNTIME, (
            "cuts a minimum run time short"
        )
        if protected:
            created = self.models[claimant.job.key].switch.created
            assert queue != demand.queue and self.now >= created + GRACE, "overrides a budget too soon"
        if queue == demand.queue:
            assert pods[0].priority < demand.priority, "preempts its equal or its better"
        elif urgency(demand.queue, demand.priority) <= urgency(queue, pods[0].priority) and not eviction.removed:
            assert urgency(queue, pods[0].priority) < 0, "reclaims urgent work"
            apart = [one for one in lineage(queue) if one not in lineage(demand.queue)]
            assert all(self.gpus(one) > QUEUES[one].get("guaranteed", 0) for one in apart), "takes a guarantee"
            assert demand.queue in ("llm", "vision"), "reclaims with no guarantee"


class Policies(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = Governed(nodes(" ".join(NODES)), budget("none", {"kept": "yes"}, 0), **SETTINGS)
        self.serial, self.jobs = count(), {}
        """By name: each one's size, and how long it needs."""

    @rule(
        queue=st.sampled_from(LEAVES),
        size=st.sampled_from([1, 1, 2, 2, 4]),
        priority=st.sampled_from([0, 0, 5, URGENT]),
        needs=st.sampled_from([100, 500, 1500]),
        has_deadline=st.booleans(),
        protected=st.sampled_from([False, False, True]),
    )
    def submit(self, queue, size, priority, needs, has_deadline, protected):
        """A deadline leaves it 30 s more than it needs."""
        self.jobs[name := f"job{next(self.serial)}x"] = size, needs
        labels = {keys.QUEUE: queue, keys.GANG: name} | ({"kept": "yes"} if protected else {})
        spec = {"activeDeadlineSeconds": needs + 30} if has_deadline else {}
        self.world.controller.run(job(name, size, labels=labels, priority=priority, spec=spec))

    @rule(ahead=st.sampled_from([0, 300]))
    def book(self, ahead):
        world = self.world
        if world.booked_from is None:
            world.booked_from = start = world.now + ahead
            times = {"from": timestamp(start), "until": timestamp(start + BOOKED_FOR)}
            world.reconfigure(**SETTINGS, bookings=[{"name": "demo", "domain": "leaf=B", "queues": ["llm"]} | times])

    @rule(seconds=st.sampled_from([10, 60, 300, 700]))
    def wait(self, seconds):
        for _ in range(seconds // 10):
            self.world.wait(10)
            self._end_what_is_done()
            self.no_job_fails()
            self.a_booking_is_cleared()

    @rule()
    def restart(self):
        self.world.restart()

    def _end_what_is_done(self):
        world = self.world
        for name, (size, needs) in list(self.jobs.items()):
            running = [pod for pod in world.pods(name) if pod.live]
            if len(running) == size and world.now >= max(pod.started for pod in running) + needs:
                del self.jobs[name]
                world.patch(name, settle=False, status={"conditions": [{"type": "Complete", "status": "True"}]})
                world.finish(*(pod.name for pod in running))

    @invariant()
    def no_job_fails(self):
        assert not any(map(self.world.controller.has_ended, self.jobs)), "fails a job"

    @invariant()
    def a_booking_is_cleared(self):
        world = self.world
        for pod in (
            one for one in world.pods() if one.occupies and world.is_booked(one.node) and queue_of(one) != "llm"
        ):
            grace = GRACE if "kept" in pod.labels else 0
            assert world.now <= world.booked_from + grace + TO_STOP, "leaves other work in a booking"

    @invariant()
    def only_what_ends_in_time_backfills(self):
        assert not self.world.late_backfills, "backfills past a backfill reservation's start"

    def teardown(self):
        """As the others end, each gets its turn, but for those that a limit never lets start."""
        world = self.world

        def can_start(name):
            queue = world.store["Job", "default", name]["spec"]["template"]["metadata"]["labels"][keys.QUEUE]
            return all(8 * self.jobs[name][0] <= QUEUES[one].get("limit", 99) for one in lineage(queue))

        for _ in range(40 * len(self.jobs)):
            self.jobs = {name: (size, min(needs, 10)) for name, (size, needs) in self.jobs.items()}
            if any(map(can_start, self.jobs)):
                self.wait(60)
        assert not any(map(can_start, self.jobs)), "a job never runs"
        self.only_what_ends_in_time_backfills()


def test_the_invariants_hold():
    run_machine(Policies, 40)


def submit(queue, size, priority=0, needs=1500, has_deadline=False, protected=False):
    return "submit", queue, size, priority, needs, has_deadline, protected


FAULTS = {
    "a deadline runs in line": (
        {(Deadlines, "review"): lambda *_: None},
        [submit("course", 4), submit("course", 2, needs=100, has_deadline=True), ("wait", 300)],
        "fails a job",
    ),
    "a minimum run time is not kept": (
        {(PreemptionPolicy, "protected_until"): lambda *_: 0},
        [submit("llm", 4), submit("serving", 2, URGENT), ("wait", 10)],
        "cuts a minimum run time short",
    ),
    "a budget gets no time": (
        {(Recalls, "deadline"): lambda *_: 0},
        [submit("course", 4, protected=True), submit("llm", 2), ("wait", 10)],
        "overrides a budget too soon",
    ),
    "a parent's limit is not kept": (
        {(QueueTree, "path"): lambda tree, queue: tree._paths.get(queue, tree._paths["course"])[:1]},
        [submit("llm", 4), submit("vision", 1)],
        "passes a limit",
    ),
    "a booking closes nothing": (
        {(bookings, "exclusions"): lambda *_: ()},
        [("book", 0), submit("course", 4)],
        "starts in another's booking",
    ),
    "anything backfills": (
        {
            (Reservation, "yields_to"): lambda reservation, claimant: (
                claimant.owner == reservation.owner or reservation.kind == "backfill"
            )
        },
        [submit("course", 4), submit("course", 2), ("wait", 700), submit("course", 1, protected=True)],
        "backfills past a backfill reservation's start",
    ),
}
"""What each puts back, the steps of the machine that show it, and the complaint."""


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps, complaint):
    assert_notices(Policies, monkeypatch, patches, steps, complaint)
