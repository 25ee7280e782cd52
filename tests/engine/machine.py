"""Random events in a harsh world, and the design's invariants that must hold after each.

Searches, binds and evictions are delayed, and single ones refused; pods terminate for ever; the watch lags and
relists; Berth crashes; nodes die, lose GPUs and reject pods; and jobs come with negative priorities, volumes, queues,
spares, patience, flaws and controllers that can be suspended or moved. Some are bound with no kube-scheduler.
"""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from scheduler.engine import Engine, admission
from scheduler.engine.binding import attempts
from scheduler.gangs.demand import Demand
from scheduler.model import keys
from scheduler.model.actions import PLACED, Bind, Removal, Remove, SetSuspended, Work
from tests import job_controller
from tests.builders import decode, gang, node, nodes, pod, thing
from tests.engine.harsh import GPU, NODES, QUEUES, TIMING, Harsh, Job, job_name

PLANTED_CPU = 7000
"""The planner raises on pods that ask for this much."""
JOBS = st.builds(
    Job,
    name=st.just(""),
    size=st.sampled_from([1, 1, 2, 2, 3, 4]),
    gpus=st.sampled_from([8, 8, 4, 2]),
    priority=st.sampled_from([0, -10, 1, 1000]),
    queue=st.sampled_from(["default", "default", *QUEUES]),
    required=st.sampled_from(["", "", "leaf"]),
    volume_leaf=st.sampled_from(["", "", "", "", "a", "b"]),
    flaw=st.sampled_from([""] * 6 + ["undying", "undying", "cursed", "cursed", "crashes", "invalid"]),
    controlled=st.booleans(),
    spares=st.sampled_from([0, 0, 0, 1]),
    movable=st.booleans(),
    patience=st.sampled_from([0, 0, 600]),
    direct=st.sampled_from([False, False, True]),
)
ANY = st.integers(0, 63)


def one_of(things, choice):
    return things[choice % len(things)]


def volume_objects(job):
    leaf = {"key": next(key for key, value in node("a1")["metadata"]["labels"].items() if value == "A")}
    term = {"matchExpressions": [leaf | {"operator": "In", "values": [job.volume_leaf.upper()]}]}
    volume = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}, "accessModes": ["ReadWriteMany"]}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        thing("v1", "PersistentVolumeClaim", job.volume, {"volumeName": job.volume}, annotations=bound),
        thing("v1", "PersistentVolume", job.volume, volume, namespace=""),
    ]


def pod_objects(job, gated):
    options = {"priority": job.priority, "notes": {"berth.dev/spares": str(job.spares)}}
    options["notes"] |= {keys.MOVABLE: str(job.movable), keys.PATIENCE: f"{job.patience}s"}
    if job.queue != "default":
        options["labels"] = {"berth.dev/queue": job.queue}
    if job.direct:
        options["schedulerName"] = "berth-direct"
    if gated:
        options["schedulingGates"] = [{"name": "berth.dev/gang"}]
    if job.volume_leaf:
        options["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": job.volume}}]
    if job.flaw == "crashes":
        options["requests"] = {"cpu": f"{PLANTED_CPU}m"}
    if job.flaw == "invalid":
        options["notes"]["berth.dev/required-topolgy"] = "leaf"
    if job.controlled:
        options["notes"] |= {"berth.dev/required-topology": job.required} if job.required else {}
        return [job_controller.job(job.name, job.size, job.gpus, retries=20, **options)]
    options["owner"] = f"Job/{job.name}"
    if job.size == 1 and job.flaw != "crashes":
        return [pod(job.name, job.gpus, **options)]
    return gang(job.name, job.size, job.gpus, required=job.required, **options)


def rebuilt(world):
    """It is told what was learned against nodes, which the API server does not keep."""
    engine = Engine(world.settings.model_copy(update={"max_suspect_share": 0}), lambda: world.now)
    for model in (*world.listings, *world.models.values()):
        engine.apply(model)
    for learned in world.engine._parts.store.objects.values():
        if learned.kind in ("Suspicion", "Avoidance"):
            engine.apply(learned)
    engine.advance()
    return engine


def books(engine):
    store, ledger = engine._parts.store, engine._parts.ledger
    view = ledger.unused()
    usage = Counter({(name, key): n for name, amounts in ledger.usage.by_account.items() for key, n in amounts.items()})
    for reservation in ledger.reservations:
        for account in ledger.usage.tree.path(reservation.queue):
            usage.subtract({(account.name, key): n for key, n in ledger.usage.amounts(reservation.quota_loads).items()})
    room = {
        (name, resource): int(view.free[column, row])
        for name, row in view.fleet.rows.items()
        for resource, column in view.columns.items()
        if view.free[column, row]
    }
    pods = {uid: pod for uid, pod in store.pods.items() if not pod.placeholder}
    gangs = {uid: gang.name for uid, gang in engine._parts.cache.of.items() if uid in pods and not pods[uid].finished}
    return pods, store.objects, ledger.nodes, room, {queue: n for queue, n in usage.items() if n}, gangs


class Cluster(RuleBasedStateMachine):
    kind_of_world = Harsh

    def __init__(self):
        super().__init__()
        self.world = self.kind_of_world(nodes(" ".join(NODES)))
        self.unborn, self.gone, self.serial = [], [], 0

    @initialize(jobs=st.lists(JOBS, max_size=6))
    def start_busy(self, jobs):
        for job in jobs:
            self.submit(job._replace(priority=min(job.priority, 0)), gated=False, late=0)

    @rule(job=JOBS, gated=st.booleans(), late=st.sampled_from([0, 0, 0, 1, 2]))
    def submit(self, job, gated, late):
        self.serial += 1
        job = job._replace(name=f"j{self.serial}x", required=job.required if job.size > 1 else "")
        job = job._replace(controlled=job.controlled and job.flaw != "crashes", spares=job.spares * (job.size > 1))
        job = job._replace(direct=job.direct and job.flaw != "cursed")
        self.world.jobs[job.name] = job
        documents = pod_objects(job, gated) + (volume_objects(job) if job.volume_leaf else [])
        if job.controlled:
            self.world.add(documents[1:])
            return self.world.controller.run(documents[0])
        cut = max(len(documents) - late, 1)
        self.unborn += documents[cut:]
        self.world.add(documents[:cut])

    @rule(job=JOBS)
    def submit_urgent(self, job):
        self.submit(job._replace(priority=1000), gated=False, late=0)

    @rule(job=JOBS, gpus=st.sampled_from([2, 4]), where=st.sampled_from(NODES))
    def fragment(self, job, gpus, where):
        """A small movable job starts while only one node is open."""
        others = [name for name in NODES if name != where and ("Node", name) in self.world.store]
        for name in others:
            self.world.patch(name, settle=False, spec={"unschedulable": True})
        small = job._replace(size=1, gpus=gpus, flaw="", volume_leaf="", controlled=True, movable=True)
        self.submit(small, gated=False, late=0)
        for name in others:
            self.world.patch(name, settle=False, spec={"unschedulable": False})
        self.world.settle()

    @precondition(lambda self: self.unborn)
    @rule(which=ANY)
    def arrive(self, which):
        self.world.add(self.unborn.pop(which % len(self.unborn)))

    def _delete(self, victim, recreated):
        document = self.world.store[victim.key]
        fresh = document | {"spec": document["spec"] | {"nodeName": ""}, "status": {}}
        self.gone.append(decode(fresh))
        self.world.delete(victim.name, settle=False)
        if recreated and not self.world.jobs[job_name(victim.name)].controlled:
            self.serial += 1
            meta = {key: value for key, value in document["metadata"].items() if "Timestamp" not in key}
            notes = {key: value for key, value in meta["annotations"].items() if key != "berth.dev/plan"}
            self.unborn.append(fresh | {"metadata": meta | {"uid": f"again-{self.serial}", "annotations": notes}})

    @precondition(lambda self: self.world.pods())
    @rule(which=ANY, whole=st.booleans(), recreated=st.booleans())
    def delete(self, which, whole, recreated):
        chosen = one_of(self.world.pods()[::-1], which)
        for victim in self.world.pods(job_name(chosen.name)) if whole else [chosen]:
            self._delete(victim, recreated)
        self.world.settle()

    @precondition(lambda self: any(pod.live for pod in self.world.pods()))
    @rule(which=ANY, how=st.sampled_from(["Succeeded", "Failed", "terminates"]))
    def end(self, which, how):
        name = one_of([pod.name for pod in self.world.pods() if pod.live], which)
        self.world.terminate(name) if how == "terminates" else self.world.finish(name, phase=how)

    @precondition(lambda self: any(pod.terminating for pod in self.world.pods()))
    @rule(recreated=st.booleans())
    def terminating_pods_go(self, recreated):
        for victim in self.world.pods():
            if victim.terminating and self.world.jobs[job_name(victim.name)].flaw != "undying":
                self._delete(victim, recreated)
        self.world.settle()

    @rule(name=st.sampled_from(NODES))
    def node_comes_or_goes(self, name):
        self.world.delete(name) if ("Node", name) in self.world.store else self.world.add(node(name))

    @rule(name=st.sampled_from(NODES), ready=st.sampled_from(["True", "Unknown"]), gpus=st.sampled_from([8, 8, 7]))
    def node_fails_or_recovers(self, name, ready, gpus):
        status = {"conditions": [{"type": "Ready", "status": ready}], "allocatable": {GPU: str(gpus)}}
        if ("Node", name) in self.world.store:
            self.world.patch(name, status=status)

    @rule(names=st.lists(st.sampled_from(NODES), max_size=2))
    def kubelets_reject_pods(self, names):
        self.world.rejecting = set(names)

    @rule(paused=st.booleans())
    def pause_or_resume_the_controller(self, paused):
        self.world.controller.paused = paused
        self.world.settle()

    @precondition(lambda self: self.world.watching)
    @rule()
    def repeat_events(self):
        for model in self.world.models.values():
            self.world.engine.apply(model)
        for stale in self.gone[-2:]:
            if self.world.engine._parts.offered_pods.was_deleted(stale.uid):
                self.world.engine.filter(stale, list(NODES))
        self.world.settle()

    @rule()
    def delay_or_resume_the_watch(self):
        self.world.watching = not self.world.watching
        self.world.add(node("idle1", 0))

    @rule()
    def relist(self):
        self.world.relist()

    @rule(kinds=st.sampled_from([(Work,), (Work,), (Remove,), (Work, Remove), (Bind,), (SetSuspended,), ()]))
    def delay(self, kinds):
        self.world.delays = lambda action: isinstance(action, kinds)

    @precondition(lambda self: self.world.delayed)
    @rule(which=ANY, every=st.booleans())
    def resume(self, which, every):
        self.world.resume() if every else self.world.resume(which % len(self.world.delayed))

    @rule(ending=st.sampled_from(["-0", "-1", "-2", "x", "none"]))
    def refuse_binds(self, ending):
        self.world.bind_error = lambda name: "refused" if name.endswith(ending) else ""

    @rule(ending=st.sampled_from(["-0", "-1", "x", "none"]), dry_too=st.booleans())
    def refuse_removals(self, ending, dry_too):
        def error(name, how):
            return "refused" if name.endswith(ending) and (dry_too or how is not Removal.DRY_EVICTION) else ""

        self.world.remove_error = error

    @rule(binds=st.integers(1, 3))
    def crash_soon(self, binds):
        self.world.crash_after_binds = binds

    @rule()
    def restart(self):
        self.world.revive()

    @rule(seconds=st.sampled_from([1, 5, 40, 100, 700]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule()
    def calm_down(self):
        """With the faults lifted, no start stays cut off, and nothing that fits is left waiting unexplained."""
        world = self.world
        world.watching, world.crash_after_binds, world.controller.paused = True, None, False
        world.bind_error, world.remove_error, world.delays = lambda *_: "", lambda *_: "", lambda _: False
        world.add(node("idle1", 0))
        world.resume()
        if not world.active:
            world.revive()
        world.wait(TIMING.rollback + TIMING.bind_wait + TIMING.report_interval + 5)
        for job in world.jobs.values():
            members = world.members(job)
            self._check_not_cut_off(job, members)
            if len(members) == job.size and all(pod.pending for pod in members) and job.flaw in ("", "undying"):
                self._check_not_left_waiting(job, members[0])

    @precondition(lambda self: any(pod.pending for pod in self.world.pods()))
    @rule(which=ANY, how=st.sampled_from(["hold", "hold", "release", "step back"]))
    def steer(self, which, how):
        world = self.world
        job = world.jobs[job_name(one_of([pod for pod in world.pods() if pod.pending], which).name)]
        noted = {keys.IN_LINE_SINCE: f"{world.now:.0f}"} if how == "step back" else {keys.HOLD: str(how == "hold")}
        for member in world.members(job):
            world.patch(member.name, settle=False, metadata={"annotations": noted})
        world.settle()

    def _check_not_cut_off(self, job, members):
        running = [pod for pod in members if pod.live and pod.record]
        if running and len(running) < job.size and not (job.controlled or any(pod.finished for pod in members)):
            left_out = [pod for pod in members if pod.pending and not pod.uid.startswith("again")]
            lost_one = any(pod.terminating or pod.uid.startswith("again") for pod in members) or len(members) < job.size
            on_failed_node = any(self.world.engine._parts.store.pods[pod.uid].on_failed_node for pod in running)
            assert lost_one or on_failed_node or not left_out, f"{job.name} is neither finished nor rolled back"

    def _check_not_left_waiting(self, job, first):
        world = self.world
        run = world.engine._parts.cache.of[first.uid]
        if (
            run.roster.terms.held
            or not world.could_start(job)
            or run.setbacks.retry_at > world.now
            or run.setbacks.refused
        ):
            return
        others = {
            reservation.owner.partition("#")[0]
            for reservation in world.ledger.reservations
            if reservation.owner != run.id
        }
        reason = world.explain(first.name)
        excused = (reason.cause == "over-quota" and others) or (reason.cause == "patient" and job.patience)
        assert excused or any(owner in reason.reason for owner in others), f"{job.name} fits: {reason.reason}"

    @invariant()
    def the_store_equals_a_fresh_rebuild(self):
        world = self.world
        if world.watching and not world.engine._parts.binder._in_flight:
            for kept, fresh in zip(books(world.engine), books(rebuilt(world)), strict=True):
                assert kept == fresh, {
                    key: (kept.get(key), fresh.get(key)) for key in kept | fresh if kept.get(key) != fresh.get(key)
                }

    @invariant()
    def no_queue_is_above_its_limit(self):
        assert self.world.is_within_limit("red"), "a queue is above its limit"

    def teardown(self):
        world = self.world
        world.cursing, world.rejecting = False, set()
        for member in world.pods():
            if keys.HOLD in member.annotations:
                world.patch(member.name, settle=False, metadata={"annotations": {keys.HOLD: "false"}})
        world.add(nodes(" ".join(NODES)))
        self.calm_down()
        for _ in range(4):
            self.terminating_pods_go(recreated=False)
            world.wait(1000)
        self.calm_down()
        self._check_still()
        for member in world.pods():
            waits = member.reported and member.reported[0] not in (PLACED, "Degraded", "MemberLost", "Split")
            assert not member.marked_unscheduled, f"{member.name} is bound, and marked as not scheduled"
            assert not (member.live and waits), f"{member.name} runs, and still says {member.reported}"
            in_gang = member.pending and not world.engine._parts.cache.of[member.uid].solo
            assert not (in_gang and member.nominated), f"{member.name} is left nominated"
        self._check_none_left_suspended()
        world.delete(*(job.name for job in world.jobs.values() if job.controlled))
        world.delete(*(pod.name for pod in world.pods()))
        engine = world.engine
        assert (world.reservations(), engine._parts.cache.gangs, engine.snapshot().spoken_for) == ([], {}, set())
        assert (world.ledger.usage.by_account, world.ledger.usage.running) == ({}, {})

    def _check_none_left_suspended(self):
        """As the others end, each gets its turn."""
        world = self.world
        for _ in range(len(world.jobs) + 3):
            suspended = [
                job.name for job in world.jobs.values() if job.controlled and world.controller.is_suspended(job.name)
            ]
            if not suspended:
                return
            world.finish(*(pod.name for pod in world.pods() if pod.live))
            world.delete(*(pod.name for pod in world.pods() if pod.terminating))
            world.wait(2000)
        raise AssertionError(f"{suspended} are left suspended")

    def _check_still(self):
        """A back-off or refusal that ends, or a scale-up, is a change. A loop of reserving and releasing is not."""
        world = self.world

        runs = list(world.engine._parts.cache.gangs.values())

        def state():
            return (
                world.reservations(),
                sorted(reservation.owner for reservation in world.ledger.reservations),
                [run.setbacks.version for run in runs],
                sum(decision.what == "order failed" for decision in world.decisions),
                world.engine.snapshot().positions.of,
            )

        before = state()
        world.wait(120 + 2 * TIMING.report_interval)
        world.writes.clear()
        world.wait(300)
        assert world.writes == [] or state() != before, "a still cluster is written to"


def crashing(function):
    def wrapped(*arguments):
        (demand,) = (argument for argument in arguments if isinstance(argument, Demand))
        if any(role.shape.size.cpu == PLANTED_CPU for role in demand.request.roles):
            raise RuntimeError("a planted fault")
        return function(*arguments)

    return wrapped


def plant_faults(monkeypatch):
    monkeypatch.setattr(admission, "_count_slots", crashing(admission._count_slots))
    monkeypatch.setattr(Demand, "within", crashing(Demand.within))
    monkeypatch.setattr(attempts, "BINDS_AT_ONCE", 2)
