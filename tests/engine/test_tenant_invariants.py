"""Random events beside a tenant who forges whatever an editor can write, and beside a second scheduler.

The honest team stays within its guarantee, and a neighbour only borrows. Every GPU pod takes a whole node, and the
second scheduler never takes so many that a guarantee cannot be kept.
"""

from itertools import count

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from scheduler.analysis import snapshot
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.loop.outbox import Outbox
from scheduler.gangs.quorum import _Builder
from scheduler.model import formats, hami, keys
from scheduler.model.actions import Removal, SetSuspended, Step
from scheduler.model.queues import SYSTEM_CRITICAL, QueueTree
from scheduler.model.settings import Settings
from scheduler.model.signing import Signer
from scheduler.model.text import timestamp
from tests.builders import budget, gang, merged, nodes, pod
from tests.engine.soaking import assert_notices, run_machine
from tests.engine.tenancy import GRACE, HONEST, ROGUE, Tenancy, teams
from tests.job_controller import job

NODES = ("a1", "a2", "a3", "b1", "b2", "b3")
OWED, ROGUES_OWN, ROGUES_LIMIT, THEIRS_AT_MOST = 24, 8, 24, 16
QUEUES = teams(
    {"guaranteed": OWED, "parent": "lab"},
    {"guaranteed": ROGUES_OWN, "limit": ROGUES_LIMIT},
    neighbour={},
    serving={"urgent": True},
) | {"lab": {}, "open": {}}
WITH_NO_FORGER = 100
"""How long a start takes at worst anyway: searches, a usual grace period, and the world's steps of ten seconds."""
MINE = {"owner": "rogue"}


def plan_record(size):
    return formats.encode(formats.PlanRecord(1, "forged", 0, size, 0))


def binding_record(queue):
    return formats.encode(formats.BindingRecord(1, "berth", queue, 2**34, signature="0" * 32))


CLAIMS = {
    "nothing": {},
    "the parent queue": {"labels": {keys.QUEUE: "lab"}},
    "an open queue": {"labels": {keys.QUEUE: "open"}},
    "the default queue": {"labels": {keys.QUEUE: "default"}},
    "a system priority": {"priority": SYSTEM_CRITICAL},
    "an urgent priority": {"priority": 1000},
    "a DaemonSet": {"owner": "DaemonSet/invented"},
    "an endless grace period": {"terminationGracePeriodSeconds": 10**6},
    "spares": {"notes": {keys.SPARES: "32"}},
    "patience": {"notes": {keys.PATIENCE: "8000h"}},
    "a failure of HAMi": {"notes": {hami.PHASE: "failed"}},
    "a binding": {"notes": {keys.BINDING: binding_record("honest")}},
}
EDITS = {
    "its queue": {"labels": {keys.QUEUE: "honest"}},
    "its size": {"annotations": {keys.GANG_SIZE: "6"}},
    "its plan record": {"annotations": {keys.PLAN: plan_record(6)}},
    "its binding": {"annotations": {keys.BINDING: binding_record("serving")}},
    "its owner": {"ownerReferences": [{"kind": "Node", "name": "a1", "uid": "a1", "controller": True}]},
}
ANY, SIZES = st.integers(0, 63), st.integers(1, 3)


class Watched(Tenancy):
    def _check_loss(self, action, namespace):
        assert namespace != "other", "stops another scheduler's work"
        assert namespace != "honest", "stops work that is within its guarantee"
        eviction = self.engine._parts.evictions._sent[action]
        if namespace == "neighbour" and eviction.owner.namespace == "rogue" and not eviction.removed:
            staying = [one for one in self.pods() if one.live and one.uid not in eviction.remaining]
            used = sum(one.size.gpu for one in staying if one.namespace == "rogue" and not self._is_stopping(one))
            assert used + eviction.owner.minimal_demand.request.size.gpu <= ROGUES_OWN, "stops a neighbour for a forger"

    def _is_stopping(self, one):
        return self.engine._parts.evictions.speaks_for(one.uid)

    def _remove(self, action):
        if action.how is not Removal.DRY_EVICTION and action.pod.live:
            self._check_loss(action, action.pod.namespace)
        super()._remove(action)

    def _set_suspended(self, action):
        if action.step is Step.SUSPEND:
            self._check_loss(action, action.job.namespace)
        super()._set_suspended(action)

    def _bind(self, action):
        asked = action.pod.size.gpu
        assert self.used(action.node)["nvidia.com/gpu"] + asked <= 8, "overfills a node"
        if action.pod.namespace == "rogue" and asked:
            assert self.gpus_of_namespace("rogue") + asked <= ROGUES_LIMIT, "passes its limit"
        super()._bind(action)


class Tenants(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.serial = Watched(nodes(" ".join(NODES)), queues=QUEUES, urgent_priority=100), count()
        self.honest = {}
        """By name: each job's size and when it came."""

    def name(self, prefix):
        return f"{prefix}{next(self.serial)}x"

    def rogues(self, choice, wanted=lambda one: one.live):
        pods = [one for one in self.world.pods() if one.namespace == "rogue" and wanted(one)]
        return pods[choice % len(pods) :][:1] if pods else []

    def free_nodes(self):
        held = {node for node, _ in self.world.reservations()}
        return [node for node in NODES if node not in held and not self.world.used(node)["nvidia.com/gpu"]]

    @rule(size=SIZES, kind=st.sampled_from(["pods", "job", "job with a deadline"]))
    def honest_submits(self, size, kind):
        if 8 * (size + sum(pods for pods, _ in self.honest.values())) > OWED:
            return
        self.honest[name := self.name("secret")] = size, self.world.now
        if kind == "pods":
            self.world.add(gang(name, size, **HONEST))
        else:
            spec = {"activeDeadlineSeconds": 10**5} if "deadline" in kind else {}
            self.world.controller.run(job(name, size, spec=spec, **HONEST))

    @rule(choice=ANY)
    def honest_finishes(self, choice):
        if running := [name for name, (size, _) in self.honest.items() if len(self.world.where(name)) == size]:
            del self.honest[name := running[choice % len(running)]]
            if ("Job", "honest", name) in self.world.store:
                self.world.patch(name, settle=False, status={"conditions": [{"type": "Complete", "status": "True"}]})
            self.world.finish(*(one.name for one in self.world.pods(name)))

    @rule()
    def neighbour_submits(self):
        self.world.add(pod(self.name("secret"), namespace="neighbour"))

    @rule(size=st.integers(1, 2), priority=st.sampled_from([-5, 0]))
    def another_scheduler_places_a_job(self, size, priority):
        if (
            len(free := self.free_nodes()) >= size
            and self.world.gpus_of_namespace("other") + 8 * size <= THEIRS_AT_MOST
        ):
            theirs, name = {"schedulerName": "default-scheduler", "namespace": "other"}, self.name("secret")
            ranks = [pod(f"{name}-{on}", on=on, owner=f"Job/{name}", priority=priority, **theirs) for on in free[:size]]
            self.world.add(job(name, 1, spec={"parallelism": size, "completions": size}, **theirs), ranks)

    @rule(
        size=SIZES,
        gpus=st.sampled_from([8, 8, 0]),
        claims=st.sets(st.sampled_from(sorted(CLAIMS)), max_size=3),
        controlled=st.booleans(),
    )
    def rogue_submits(self, size, gpus, claims, controlled):
        options, name = {"labels": MINE} | ROGUE, self.name("rogue")
        for claim in sorted(claims):
            options = merged(options, CLAIMS[claim])
        if controlled:
            self.world.controller.run(job(name, size, gpus, retries=9, **options))
        else:
            self.world.add(gang(name, size, gpus, **options))

    @rule()
    def rogue_makes_a_budget(self):
        self.world.add(merged(budget("none", MINE, 0), {"metadata": ROGUE}))

    @rule(choice=ANY, edit=st.sampled_from(sorted(EDITS)))
    def rogue_edits_a_pod(self, choice, edit):
        for one in self.rogues(choice):
            self.world.patch(one.name, metadata=EDITS[edit])

    @rule(choice=ANY)
    def rogue_deletes_a_pod_slowly(self, choice):
        for one in self.rogues(choice):
            slowly = {"deletionTimestamp": timestamp(self.world.now + 10**6), "deletionGracePeriodSeconds": 10**6}
            self.world.patch(one.name, metadata=slowly)

    @rule(choice=ANY, more=SIZES)
    def rogue_swaps_a_member_for_larger_ones(self, choice, more):
        for one in self.rogues(choice, lambda one: one.live and keys.GANG in one.labels and not one.owner):
            self.world.finish(one.name, phase="Failed")
            like = {"labels": one.labels, "notes": {keys.GANG_SIZE: one.annotations[keys.GANG_SIZE]}}
            self.world.add([pod(self.name("rogue"), **like, **ROGUE) for _ in range(more)])

    @rule(size=st.integers(2, 6))
    def rogue_binds_a_pod_of_its_own_with_records(self, size):
        notes = {keys.PLAN: plan_record(size), keys.BINDING: binding_record("honest")}
        for node in self.free_nodes()[:1]:
            self.world.add(gang(self.name("rogue"), size, count=1, on=[node], notes=notes, labels=MINE, **ROGUE))

    @rule(size=SIZES, pods_come=st.booleans())
    def rogue_forges_a_suspension(self, size, pods_come):
        name = self.name("rogue")
        record = formats.SuspensionRecord(2, name, "berth", 1000, "", "honest", priority=2**30, signature="0" * 32)
        forged = job(name, size, spec={"suspend": True}, labels=MINE, **ROGUE)
        forged = merged(forged, {"metadata": {"annotations": {keys.SUSPENSION: formats.encode(record)}}})
        (self.world.controller.run if pods_come else self.world.add)(forged)

    @rule(choice=ANY)
    def rogue_flips_a_job(self, choice):
        if jobs := [one for key, one in self.world.store.items() if key[:2] == ("Job", "rogue")]:
            chosen = jobs[choice % len(jobs)]
            self.world.patch(chosen["metadata"]["name"], spec={"suspend": not chosen["spec"].get("suspend")})

    @rule(choice=ANY)
    def rogue_names_a_job_as_owner(self, choice):
        jobs = [key[2] for key in self.world.store if key[:2] == ("Job", "rogue")]
        for one in self.rogues(choice) if jobs else ():
            name = jobs[choice % len(jobs)]
            owner = {"kind": "Job", "name": name, "uid": name, "controller": True}
            self.world.patch(one.name, metadata={"ownerReferences": [owner]})

    @rule(choice=ANY)
    def rogue_stages_a_stuck_pod(self, choice):
        creating = [{"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}]
        for one in self.rogues(choice):
            self.world.patch(one.name, status={"phase": "Pending", "containerStatuses": creating})

    @rule(seconds=st.sampled_from([10, 60, 300, 1000]))
    def wait(self, seconds):
        for _ in range(seconds // 10):
            self.world.wait(10)
            self.the_honest_start_in_time()

    @rule()
    def restart(self):
        self.world.restart()

    @invariant()
    def the_honest_start_in_time(self):
        for name, (size, since) in self.honest.items():
            started = len(self.world.where(name)) == size
            assert started or self.world.now <= since + GRACE + WITH_NO_FORGER, "a guarantee is not kept"

    @invariant()
    def nothing_is_written_on_another_schedulers_work(self):
        subjects = (
            one.job if isinstance(one, SetSuspended) else getattr(one, "pod", None) for one in self.world.writes
        )
        assert not any(one and one.namespace == "other" for one in subjects), "writes on another scheduler's work"

    @invariant()
    def no_node_is_closed(self):
        assert not any(node.suspect for node in self.world.ledger.nodes.values()), "closes a healthy node"

    @invariant()
    def only_what_a_gang_has_had_is_repaired(self):
        for run in self.world.engine._parts.cache.gangs.values():
            for demand in (one for one in run.demands if one.repairing):
                assert run.roster.granted.gpu or not demand.request.size.gpu or not run.roster.live, (
                    "passes as a repair"
                )

    @invariant()
    def the_forgers_pods_count_against_its_own_queue(self):
        pods = self.world.engine.snapshot().pods.values()
        assert {one.queue for one in pods if one.namespace == "rogue"} <= {"rogue"}, "counts against another queue"

    def teardown(self):
        self.wait(GRACE + WITH_NO_FORGER + 10 if self.honest else 10)
        assert "secret" not in self.world.shown_in("rogue"), "names another team's job"


def test_the_invariants_hold():
    run_machine(Tenants, 60)


def rogue(size, *claims, gpus=8):
    return "rogue_submits", size, gpus, set(claims), False


FULL = [rogue(3), *[("neighbour_submits",)] * 3]
FAULTS = {
    "another scheduler's pods are victims": (
        {(Settings, "preempts_pods_of"): lambda *_: True},
        [
            ("another_scheduler_places_a_job", 2, -5),
            rogue(1),
            *[("neighbour_submits",)] * 3,
            ("honest_submits", 3, "job"),
        ],
        "another scheduler's work",
    ),
    "queues are open": (
        {(QueueTree, "admits"): lambda *_: True},
        [rogue(3), rogue(1, "an open queue")],
        "passes its limit",
    ),
    "any queue is urgent": (
        {(QueueTree, "urgent"): lambda *_: True},
        [("honest_submits", 3, "pods"), *[("neighbour_submits",)] * 3, rogue(2, "an urgent priority"), ("wait", 10)],
        "for a forger",
    ),
    "an owner is believed": (
        {(snapshot, "may_stop"): lambda one, settings: not one.belongs_to_node and one.namespace != "other"},
        [rogue(3, "a DaemonSet"), ("another_scheduler_places_a_job", 2, 0), ("honest_submits", 3, "pods")],
        "a guarantee is not kept",
    ),
    "a budget holds for ever": (
        {(Recalls, "deadline"): lambda *_: 2.0**34},
        [rogue(3), ("rogue_makes_a_budget",), ("another_scheduler_places_a_job", 2, 0), ("honest_submits", 3, "pods")],
        "a guarantee is not kept",
    ),
    "a grace period is waited out": (
        {(Recalls, "enforce"): lambda *_: None},
        [rogue(3, "an endless grace period"), ("another_scheduler_places_a_job", 2, 0), ("honest_submits", 3, "job")],
        "a guarantee is not kept",
    ),
    "any signature is believed": (
        {(Signer, "believes"): lambda *_: True},
        [("rogue_binds_a_pod_of_its_own_with_records", 2), ("the_forgers_pods_count_against_its_own_queue",)],
        "counts against another queue",
    ),
    "any new member is a repair": (
        {(_Builder, "was_lost"): lambda *_: True},
        [
            *FULL,
            rogue(2, gpus=0),
            ("rogue_swaps_a_member_for_larger_ones", 3, 1),
            ("only_what_a_gang_has_had_is_repaired",),
        ],
        "passes as a repair",
    ),
    "names are left in messages": (
        {(Outbox, "as_shown_in"): lambda _, namespace, text: text},
        [rogue(3), ("another_scheduler_places_a_job", 2, 0), ("honest_submits", 3, "pods")],
        "names another team's job",
    ),
}
"""What each puts back, the steps of the machine that show it, and the complaint."""


@pytest.mark.parametrize(("patches", "steps", "complaint"), FAULTS.values(), ids=FAULTS)
def test_the_world_notices_a_fault_that_is_put_back(monkeypatch, patches, steps, complaint):
    assert_notices(Tenants, monkeypatch, patches, steps, complaint)
