"""A world that checks each decision and each write as it is made.

The checks do their own arithmetic on the world's objects, and ask the engine only what it holds and for whom.
"""

import math
from collections import Counter
from typing import NamedTuple

from scheduler.model.actions import Decision, Removal, Step
from scheduler.model.selectors import NOT_READY
from scheduler.model.settings import Timing
from scheduler.placement.reservations import VACANCIES
from tests.world import World

NODES = ("a1", "a2", "a3", "b1", "b2")
GPU, GPUS_EACH = "nvidia.com/gpu", 8
QUEUES = {"red": {"limit": 24, "guaranteed": 8}, "blue": {"guaranteed": 16}}
TIMING = Timing()
COOLDOWN = 1500
OVERDUE = 60
"""How long past its grace period a terminating pod may be counted on to go."""
TOLERATION = 300
LONGEST_RESERVATION = {
    "start": TIMING.reservation,
    "replacement": TIMING.replacement + TOLERATION,
    "restart": TIMING.replacement + TOLERATION,
    "resumption": TIMING.resumption + 30 + OVERDUE + 60,
    "spare": math.inf,  # It ends with its gang, which `settle` checks.
    "late member": TIMING.late_members,
    "backfill": math.inf,  # It ends when its gang starts, which the machine of promises checks.
    "destination": TIMING.resumption + 30 + OVERDUE + 2 * 60,
    "scale-up": math.inf,  # Each order has its own end, and the next may take over its nodes.
    "clearing": 30 + OVERDUE + 2 * 60,
}


class Job(NamedTuple):
    name: str
    size: int
    gpus: int
    priority: int
    queue: str
    required: str
    volume_leaf: str
    flaw: str
    """`cursed`: kube-scheduler refuses it every node. `crashes`: Berth's planner raises on it. `invalid`. `undying`:
    its pods terminate for ever."""
    controlled: bool = False
    """A Job makes its pods, and can be suspended."""
    spares: int = 0
    movable: bool = False
    patience: int = 0
    direct: bool = False

    @property
    def volume(self):
        return f"data-{self.name}"


def job_name(name):
    """Of a pod, a gang or a hold's owner."""
    return name.removeprefix("default/").partition("x")[0] + "x"


class Harsh(World):
    def __init__(self, *documents, **settings):
        self.jobs, self.cursing, self.rejecting = {}, True, set()
        self.lost_a_node = set()
        """The jobs that have had a member on a node that failed."""
        self.away_since, self.written_off = {}, set()
        """Both by the UIDs of pods on failed nodes. Berth may stop counting one that is written off."""
        self.moved_at = {}
        moving = {"mode": "move", "cooldown": COOLDOWN, "max_work_lost": 1}
        super().__init__(*documents, queues=QUEUES, timing=TIMING, defragmentation=moving, **settings)
        self.forbids, self.expects_faults = self._forbids, True

    def _boot(self):
        super()._boot()
        # Moves are not stored, so a new leader cannot know of one whose job has no pod left.
        self.moved_at = {name: move for name, move in self.moved_at.items() if self.pods(name)}
        self.written_off |= set(self.away_since)  # A new leader holds their seats only where there is room.
        self.held_since, self.evicted_for, self.failed_after_evicting = {}, set(), set()
        attempts = self.engine._parts.attempts
        reserve, bind_alone = attempts.reserve, attempts.bind_alone

        def checked_reserve(gang, demand, nodes, waves):
            self._note(self._check_claim, gang, {rank: nodes[rank] for rank in demand.pods})
            reserve(gang, demand, nodes, waves)

        def checked_bind_alone(gang, pod, node):
            if not (gang.attempt and gang.attempt.seats[pod.uid].node == node):
                self._note(self._check_claim, gang, {0: node})
            bind_alone(gang, pod, node)

        attempts.reserve, attempts.bind_alone, self.violations = checked_reserve, checked_bind_alone, []

    def _note(self, check, *arguments):
        """The engine would take a failed check for a fault of its own, and carry on."""
        try:
            check(*arguments)
        except AssertionError as violation:
            self.violations.append(violation)

    def _forbids(self, pod, node):
        job = self.jobs[job_name(pod)]
        out_of_reach = job.volume_leaf and not (self.has_volume(job) and node.startswith(job.volume_leaf))
        return bool(out_of_reach) or (job.flaw == "cursed" and self.cursing)

    def has_volume(self, job):
        return {("PersistentVolumeClaim", "default", job.volume), ("PersistentVolume", "", job.volume)} <= set(
            self.store
        )

    def members(self, job):
        return self.pods(job.name)

    def usage(self, queue, counted=lambda pod: pod.occupies):
        return sum(pod.size.gpu for pod in self.pods() if counted(pod) and self.jobs[job_name(pod.name)].queue == queue)

    def expected_to_go(self, pod):
        if pod.terminating:
            return self.now < pod.deletion_due + OVERDUE
        job = self.jobs[job_name(pod.name)]
        deleted = ("Job", "default", job.name) not in self.store
        return job.controlled and (deleted or self.controller.is_suspended(job.name))

    def _may_use(self, job, reservation):
        """Generous: it leaves out age and the guarantee's size, which tests of their own cover."""
        owner = self.jobs[job_name(reservation.owner)]
        if reservation.kind == "backfill":
            return self._may_pass(job, owner, reservation)
        if reservation.stalled:
            return True
        if reservation.kind == "spare":
            return (job.queue, job.priority) != (owner.queue, owner.priority)
        outranks = job.priority > owner.priority if job.queue == owner.queue else job.queue in QUEUES
        reclaims = reservation.kind == "clearing" and job.queue != owner.queue
        return (reclaims or reservation.kind in ("restart", "resumption", "destination", "scale-up")) and outranks

    def _may_pass(self, job, owner, reservation):
        """No job here has a time limit, so none backfills by one."""
        repairs = any(pod.live for pod in self.members(job)) or job.name in self.lost_a_node
        borrows = job.controlled and bool(reservation.lender)
        earlier = any(
            job_name(own.owner) == job.name and own.holder and own.holder.reserved_at <= reservation.holder.reserved_at
            for own in self.ledger.reservations
        )
        if job.queue == owner.queue:
            return repairs or borrows or earlier or job.priority > owner.priority or job.queue in QUEUES
        rivals = (job.size, job.gpus) == (owner.size, owner.gpus)
        guaranteed = self.usage(job.queue) < QUEUES.get(job.queue, {}).get("guaranteed", 0)
        return repairs or borrows or earlier or rivals or guaranteed

    def is_sound(self, node):
        """It is there and ready, has all its GPUs, and is not suspect."""
        found = self.ledger.nodes.get(node)
        return ("Node", node) in self.store and found and not (found.taints or found.degraded or found.suspect)

    def gpus_of(self, node):
        return dict(self.models["Node", node].allocatable).get(GPU, 0) if ("Node", node) in self.store else GPUS_EACH

    def _check_claim(self, gang, nodes):
        if not self.watching:
            return
        job = self.jobs[job_name(gang.name)]
        for node, pods in Counter(nodes.values()).items():
            held = sum(
                seat.shape.gpus
                for reservation in self.ledger.reservations
                for seat in reservation.seats
                if seat.node == node and reservation.owner != gang.id and not self._may_use(job, reservation)
            )
            assert gang.roster.live or not gang.roster.terms.held, f"{job.name} is planned though it is held"
            assert self.used(node)[GPU] + pods * job.gpus <= self.gpus_of(node), (
                f"{job.name} is planned past what {node} has"
            )
            assert self.used(node)[GPU] + pods * job.gpus + held <= GPUS_EACH, f"{job.name} takes room held on {node}"

    def _bind(self, action):
        pod, job = self.models.get(action.pod.key), self.jobs[job_name(action.pod.name)]
        if pod and pod.pending:
            assert self.used(action.node)[GPU] + job.gpus <= GPUS_EACH, "bound past allocatable"
            may_go_around = job.direct or self.settings.own_kube_scheduler
            assert may_go_around or self.at_bind.get(pod.key) == action.node, "bound around kube-scheduler"
            assert action.node.startswith(job.volume_leaf), "bound out of its volume's reach"
            assert job.flaw not in ("invalid", "crashes")
            run = self.engine._parts.cache.of[pod.uid]
            if action.record and not run.roster.started:
                assert len(run.attempt.arrived) >= job.size, "bound before the gang was whole"
            if job.required and self.watching:
                peers = {peer.node for peer in run.roster.live.values()} & self.ledger.nodes.keys()
                assert {node[0] for node in peers} <= {action.node[0]} or job.name in self.lost_a_node, "left its leaf"
        self._renew(job)
        super()._bind(action)
        if action.node in self.rejecting and pod and self.models[pod.key].node:
            self.patch(pod.name, settle=False, status={"phase": "Pending"})
            self.patch(pod.name, settle=False, status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})

    def _set_suspended(self, action):
        assert self.active, "suspended or resumed by a replica that does not lead"
        if action.step is Step.SUSPEND and self.watching:
            eviction = self.engine._parts.evictions._sent[action]
            if eviction.how is Removal.EVICTION:
                self._check_eviction(eviction, self.jobs[action.job.name])
        self._renew(self.jobs[action.job.name])
        super()._set_suspended(action)

    def patch(self, name, settle=True, **parts):
        self._disturb(name)
        super().patch(name, settle, **parts)

    def delete(self, *names, settle=True):
        for name in names:
            self._disturb(name)
        super().delete(*names, settle=settle)

    def _disturb(self, name):
        """A member that is lost, or comes nearer to being replaced, rightly renews its gang's holds."""
        for pod in self.pods():
            if name in (pod.name, pod.node) and pod.node:
                self._renew(self.jobs[job_name(pod.name)])

    def _renew(self, job):
        self.held_since = {key: since for key, since in self.held_since.items() if job_name(key[0]) != job.name}

    def _remove(self, action):
        assert self.active, "removed by a replica that does not lead"
        victim = self.jobs[job_name(action.pod.name)]
        has_job = ("Job", "default", victim.name) in self.store
        # A replacement can come through filter before a stalled watch shows the loss, and then looks like surplus.
        run = self.engine._parts.cache.of.get(action.pod.uid)
        seems_surplus = not self.watching and run and len(run.roster.live) > victim.size
        stoppable = has_job and action.how is not Removal.DRY_EVICTION and not seems_surplus
        assert not stoppable or victim.name in self.engine._parts.evictions.not_suspendable, (
            "fails a job that it could suspend"
        )
        if action.how is Removal.EVICTION and self.watching:
            self._check_eviction(self.engine._parts.evictions._sent[action], victim)
        super()._remove(action)

    def _staying_on(self, node, eviction):
        going = (pod for pod in self.pods() if pod.uid in eviction.remaining or self.expected_to_go(pod))
        return self.used(node)[GPU] - sum(pod.size.gpu for pod in going if pod.occupies and pod.node == node)

    def _check_move(self, eviction, victim):
        assert victim.movable and victim.controlled, "moves a job that did not allow it"
        last, at = self.moved_at.get(victim.name, (eviction, self.now))
        assert last is eviction or self.now >= at + COOLDOWN, "moves a job again too soon"
        self.moved_at[victim.name] = eviction, at if last is eviction else self.now
        kept = [
            reservation
            for reservation in self.ledger.reservations
            if reservation.kind == "destination" and job_name(reservation.owner) == victim.name
        ]
        if not eviction.removed:
            assert kept, "moves a job with nowhere to go"
            cleared = self.ledger.reservations.of(eviction.owner.id, "clearing") if eviction.owner.namespace else []
            seats = [seat for reservation in kept + cleared for seat in reservation.seats]
            for node in {seat.node for seat in seats}:
                coming = sum(seat.shape.gpus for seat in seats if seat.node == node)
                fits = ("Node", node) in self.store and self._staying_on(node, eviction) + coming <= GPUS_EACH
                assert fits, "a move is futile"
        self._renew(victim)
        if eviction.owner.namespace:
            self._renew(self.jobs[job_name(eviction.owner.name)])

    def _check_eviction(self, eviction, victim):
        if eviction.reason == "Moved":
            return self._check_move(eviction, victim)
        newcomer = self.jobs[job_name(eviction.owner.name)]
        assert eviction.owner.id not in self.failed_after_evicting, "evicts again, after failing to start"
        assert newcomer.flaw not in ("invalid", "crashes"), "evicts for a gang that cannot start"
        assert not newcomer.volume_leaf or self.has_volume(newcomer), "evicts for a gang that has no volume"
        short = any(pod.pending or (pod.node and not self.is_sound(pod.node)) for pod in self.members(newcomer))
        assert short, "evicts for a gang that has gone"
        if eviction.reason == "TakenBack":
            assert any(pod.lenders for pod in self.members(victim)), "takes back from a job that borrowed nothing"
        elif victim.queue == newcomer.queue:
            assert victim.priority < newcomer.priority, "evicts its equal or its better"
        elif not eviction.removed:
            owed = QUEUES.get(victim.queue, {}).get("guaranteed", 0)
            vacancies = (
                reservation
                for reservation in self.ledger.reservations.of_kind(*VACANCIES)
                if reservation.queue == victim.queue
            )
            kept = sum(seat.shape.gpus for reservation in vacancies for seat in reservation.seats)
            assert self.usage(victim.queue) + kept > owed, "evicts from a queue within its guarantee"
            working = self.usage(
                newcomer.queue,
                lambda pod: (
                    pod.occupies
                    and self.is_sound(pod.node)
                    and pod.uid not in eviction.remaining
                    and not self.expected_to_go(pod)
                ),
            )
            assert working < QUEUES[newcomer.queue]["guaranteed"], "reclaims beyond its guarantee"
        (reservation,) = self.ledger.reservations.of(eviction.owner.id, "clearing")
        for node, seats in Counter(seat.node for seat in reservation.seats).items():
            fits = ("Node", node) in self.store and self._staying_on(
                node, eviction
            ) + seats * newcomer.gpus <= GPUS_EACH
            assert fits, "evicts for a gang that would still not fit"
        self.evicted_for.add(eviction.owner.id)
        self._renew(newcomer)
        return self._renew(victim)

    def _carry_out(self, actions, resumed=False):
        for action in actions:
            if isinstance(action, Decision) and "kube-scheduler" in action.details.get("why", ""):
                failed = {owner for owner in self.evicted_for if owner.startswith(f"{action.gang}#")}
                self.failed_after_evicting |= failed if self.jobs[job_name(action.gang)].flaw == "cursed" else set()
        super()._carry_out(actions, resumed)
        for fault in self.faults:
            if str(fault.error) != "a planted fault":
                raise fault.error
        if self.violations:
            raise self.violations[0]

    def _has_failed(self, node):
        found = self.models.get(("Node", node))
        return found is None or NOT_READY in found.taints or self.gpus_of(node) < GPUS_EACH

    def _note_failures(self):
        away = [pod for pod in self.pods() if pod.occupies and self._has_failed(pod.node)]
        self.away_since = {pod.uid: self.away_since.get(pod.uid, self.now) for pod in away}
        for pod in away:
            job = self.jobs[job_name(pod.name)]
            self.lost_a_node.add(job.name)
            long_gone = self.now >= self.away_since[pod.uid] + TIMING.replacement + TOLERATION
            replaced = sum(one.occupies or one.pending for one in self.members(job)) > job.size
            stopping = self.expected_to_go(pod) or any(
                self.engine._parts.evictions.speaks_for(one.uid) for one in self.members(job)
            )
            if pod.terminating or long_gone or replaced or stopping or not (self.active and self.watching):
                self.written_off.add(pod.uid)

    def is_within_limit(self, queue):
        return self.usage(queue, lambda pod: pod.occupies and pod.uid not in self.written_off) <= QUEUES[queue]["limit"]

    def _check_spares(self):
        for reservation in self.ledger.reservations.of_kind("spare") if self.watching and self.active else ():
            job = self.jobs[job_name(reservation.owner)]
            run = self.engine._parts.cache.gangs.get(reservation.owner)
            needed = run and (run.attempt or any(pod.live for pod in self.members(job)))
            assert job.spares and needed, f"the spare of {reservation.owner} outlasts its gang"

    def settle(self):
        self._note_failures()
        super().settle()
        self._note_failures()
        self._check_spares()
        # Where victims stick, a gang may wait for others' to go instead, which is a new wait on other nodes.
        held = {
            (reservation.owner, reservation.kind, seat.node if reservation.kind == "clearing" else seat.rank)
            for reservation in self.ledger.reservations
            for seat in reservation.seats
        }
        # While the watch is stalled Berth rightly evicts the same victims again, as it has not seen them go.
        self.held_since = {key: self.held_since.get(key, self.now) if self.watching else self.now for key in held}
        for (owner, kind, _), since in self.held_since.items():
            assert self.now - since <= LONGEST_RESERVATION[kind] + 1, f"the {kind} of {owner} lasts for ever"
            assert self.jobs[job_name(owner)].flaw not in ("invalid", "crashes"), f"{owner} is broken, and holds room"

    def could_start(self, job):
        """Going by the pods that run, whatever is held."""
        if self.usage(job.queue) + job.size * job.gpus > QUEUES.get(job.queue, {}).get("limit", 999):
            return False
        slots = Counter()
        for node in NODES:
            if self.is_sound(node) and not self._forbids(job.name, node):
                slots[node[0] if job.required else ""] += (GPUS_EACH - self.used(node)[GPU]) // job.gpus
        return max(slots.values(), default=0) >= job.size
