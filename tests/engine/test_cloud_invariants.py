"""The state machine again, with a kube-scheduler of Berth's own that stalls, and a pool that an autoscaler grows."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from scheduler.engine.autoscaling.annotations import AutoscalerAnnotations
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up_book import ScaleUpBook
from scheduler.engine.binding.scheduled_condition import ScheduledConditionFixer
from scheduler.model.actions import CancelScaleUp, RequestScaleUp
from scheduler.model.autoscaling import KEEPING, REQUEST_KIND
from scheduler.model.text import timestamp
from tests.autoscaler import POOL, pooled, status
from tests.engine.harsh import GPUS_EACH, QUEUES, Harsh, Job, job_name
from tests.engine.machine import ANY, JOBS, Cluster, one_of, plant_faults
from tests.engine.soaking import assert_notices, run_machine
from tests.world import SCHEDULED

MOST_NODES = 4
LEAVES = st.sampled_from(["cccc", "cccc", "dddd", "cdcd", "c"])
"""Of the nodes that come for an order: all in one, or in two, or too few."""
ANSWERS = [
    {"Provisioned": "CapacityIsProvisioned"},
    {"Provisioned": "CapacityIsFound"},
    {"Provisioned": "CapacityIsNotFound"},
    {"Provisioned": "CapacityIsProvisioned", "BookingExpired": "CapacityReservationTimeExpired"},
    {"Failed": "OutOfResources"},
    {"CapacityRevoked": "Revoked"},
]


class Elastic(Harsh):
    def __init__(self, *documents):
        self.stalled = False
        self.started_on = {}
        """By request, the members that started on its nodes, where no other request could have brought those."""
        pools = {"cloud": POOL | {"max_nodes": MOST_NODES}}
        super().__init__(*documents, own_kube_scheduler=True, autoscaling={"pools": pools})

    def _schedule(self):
        return not self.stalled and super()._schedule()

    def requests(self):
        return [model for key, model in self.models.items() if key[0] == REQUEST_KIND]

    def pool(self):
        return [key[1] for key, model in self.models.items() if key[0] == "Node" and "pool" in model.labels]

    def is_protected(self, node):
        return KEEPING.items() <= self.store["Node", node]["metadata"].get("annotations", {}).items()

    def _signal(self, action):
        if isinstance(action, RequestScaleUp) and self.watching:
            self._check_order(self.jobs[job_name(action.record.gang)], action.record.nodes)
        if isinstance(action, CancelScaleUp) and self.watching:
            used = {pod.uid for pod in self.pods() if pod.live} & self.started_on.get(action.subject.name, set())
            assert not used, "deletes the request for nodes on which its gang runs"
        super()._signal(action)

    def _check_order(self, job, count):
        assert job.flaw not in ("invalid", "crashes") and not job.volume_leaf, "orders for a gang that cannot use them"
        assert job.controlled or len(self.members(job)) >= job.size, "orders for a gang that is incomplete"
        assert (count - 1) * GPUS_EACH < job.size * job.gpus, "orders more than the gang needs"
        assert len(self.pool()) + count <= MOST_NODES, "orders past the pool's size"
        others = self.usage(
            job.queue, lambda pod: pod.live and job_name(pod.name) != job.name and pod.uid not in self.written_off
        )
        within = others + job.size * job.gpus <= QUEUES.get(job.queue, {}).get("limit", 999)
        assert within, "orders for a gang that is over quota"


class Cloud(Cluster):
    kind_of_world = Elastic

    @rule(stalled=st.booleans())
    def stall_or_resume_kube_scheduler(self, stalled):
        self.world.stalled = stalled
        self.world.wait(1)

    @precondition(lambda self: any(pod.live for pod in self.world.pods()))
    @rule(which=ANY)
    def a_refusal_lands_after_the_bind(self, which):
        late = SCHEDULED | {"status": "False", "reason": "Unschedulable", "message": "late"}
        self.world._set_conditions(one_of([pod for pod in self.world.pods() if pod.live], which), late)
        self.world.settle()

    @precondition(lambda self: self.world.requests())
    @rule(which=ANY, reasons=st.sampled_from(ANSWERS))
    def the_autoscaler_answers(self, which, reasons):
        name = one_of(self.world.requests(), which).name
        self.world.started_on.pop(name, None)
        self.world.patch(name, status=status(timestamp(self.world.now), **reasons))

    @precondition(lambda self: self.world.requests())
    @rule(which=ANY, leaves=LEAVES)
    def nodes_come(self, which, leaves):
        world, request = self.world, one_of(self.world.requests(), which)
        earlier, alone = set(world.pool()), len(world.requests()) == 1 and not request.conditions
        if not request.granted:
            world.patch(request.name, status=status(timestamp(world.now), **ANSWERS[0]))
        for leaf in leaves[: min(request.record.nodes, MOST_NODES - len(earlier))]:
            self.serial += 1
            world.add(pooled(f"{leaf}{self.serial}"))
        if alone and world.watching:
            came, members = set(world.pool()) - earlier, world.pods(job_name(request.record.gang))
            world.started_on[request.name] = {pod.uid for pod in members if pod.live and pod.node in came}

    @initialize(job=JOBS, leaves=LEAVES)
    def start_grown(self, job, leaves):
        self.outgrow(job._replace(size=3, priority=0), leaves)
        self.outgrow(job._replace(size=3, priority=0), leaves)

    @rule(job=JOBS, leaves=LEAVES)
    def outgrow(self, job, leaves):
        """Left to chance, few orders would be filled."""
        self.submit(job._replace(size=max(job.size, 2), gpus=8, flaw="", volume_leaf=""), gated=False, late=0)
        self.world.wait(5)
        if self.world.requests():
            self.nodes_come(-1, leaves)

    @rule()
    def scale_down(self):
        world = self.world
        world.delete(*(node for node in world.pool() if not (world.used(node) or world.is_protected(node))))

    @rule()
    def calm_down(self):
        world = self.world
        world.stalled = False
        super().calm_down()
        world.wait(2)
        gangs = [request.record.gang for request in world.requests() if not request.conditions]
        assert len(gangs) == len(set(gangs)), "a gang waits for two requests"
        running = {pod.node for pod in world.pods() if pod.live and world.jobs[job_name(pod.name)].size > 1}
        for node in running.union(node for node, _ in world.reservations()).intersection(world.pool()):
            assert world.is_protected(node), f"{node} is in use, and may be scaled down"

    def teardown(self):
        super().teardown()
        self.world.wait(100)
        assert self.world.requests() == [], "a request outlives its gang"
        assert not any(map(self.world.is_protected, self.world.pool())), "an idle node stays protected"


@pytest.fixture(autouse=True)
def _planted(monkeypatch):
    plant_faults(monkeypatch)


def test_the_invariants_hold():
    run_machine(Cloud, 40)


GROWN = [("start_grown", Job("", 3, 8, 0, "default", "", "", ""), "cccc")]
FAULTS = {
    "nodes are not marked": ({(AutoscalerAnnotations, "_changes"): lambda *_: {}}, GROWN, "may be scaled down"),
    "requests are not deleted": (
        {(Pools, "cancel"): lambda *_: None, (Pools, "request_changed"): lambda *_: None},
        GROWN,
        "outlives",
    ),
    "a running gang's request is deleted": (
        {(ScaleUpBook, "_nodes_of"): lambda _, gang: set() if gang.roster.shortfall else {"c3"}},
        [*GROWN, ("delete", 1, False, True)],
        "on which its gang runs",
    ),
    "a late refusal is left standing": (
        {(ScheduledConditionFixer, "pod_changed"): lambda *_: None},
        [*GROWN, ("a_refusal_lands_after_the_bind", 0)],
        "marked as not scheduled",
    ),
}


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault(monkeypatch, patches, steps, complaint):
    assert_notices(Cloud, monkeypatch, patches, steps, complaint)
