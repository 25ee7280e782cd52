"""The invariants, checked on every event of a pod or a Job. It asks Berth nothing.

Limits of time are in calm seconds, which pass only while the control plane and the replicas are left alone.
"""

import copy
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from loadtests.soak.state import (
    GPUS_EACH,
    State,
    gpus,
    has_condition,
    index_of,
    is_leaving,
    is_placed,
    is_suspended,
    job_of,
    name_of,
    needs_one_leaf,
    node_of,
    queue_of,
    takes_room,
)
from scheduler.model import keys

HEALING = 90
"""For which a gang may stay cut off, or a bound pod marked as not scheduled. `timing.rollback` fits within it."""
WAITING = 45
"""For which a job may wait though it fits. The first back-off after a failed start fits within it."""
STARTING = 30
"""Within which a job starts once another has been stopped for it."""
NOTICE = 10
"""After which no more pods may go to a node that is down."""
CROSSING = 5
"""Seconds by the wall clock for which a suspension may have been on its way while the newcomer found other room."""
EARMARK_AFTER, MOST_EARMARKS = 600, 2
"""As Berth's defaults have them."""
_FOR_WHOM = re.compile(
    r"(?:preempted by|moved to make room for|the nodes that it borrowed were taken back for) default/(\w+)"
)


@dataclass
class Debt:
    """A job was stopped so that one would start."""

    victim: str
    newcomer: str
    stranded: set[str]
    """The newcomer's pods on nodes that were down."""
    room: set[str]
    """The victim's nodes."""
    waited: float = 0


class Observer:
    def __init__(self, nodes, queues, timeline):
        self.state, self._timeline = State(nodes, queues), timeline
        self.violations, self.checked, self.excused = [], Counter(), Counter()
        self._now, self._calm, self._restored = None, 0, False
        self._debts, self._wrong_since = [], {}
        self._whole_since, self._waiting_since, self._died = {}, {}, defaultdict(set)

    @property
    def settled(self):
        return not self._debts and not self._wrong_since

    def complain(self, what):
        if what not in self.violations:
            self.violations.append(what)
            self._timeline.say(f"VIOLATION: {what}")

    def see_lists(self, pods, jobs, now):
        """The order of what happened meanwhile is not known, so binds are judged by how it all ended."""
        state, pod_names, job_names = self.state, set(map(name_of, pods)), set(map(name_of, jobs))
        for pod in [pod for name, pod in state.pods.items() if name not in pod_names]:
            self._note_pod("DELETED", pod)
        bound = [pod for pod in pods if self._note_pod("ADDED", pod)]
        for job in [job for name, job in state.jobs.items() if name not in job_names]:
            self.see_job("DELETED", job, now)
        for job in jobs:
            self.see_job("ADDED", job, now)
        for pod in bound:
            self._check_bind(pod)
        for name in state.jobs:
            self._note_wholeness(name, now)
        self._restored = False
        self.checked["lists"] += 1

    def save(self):
        return copy.deepcopy((self.state.lost, self._debts))

    def restore(self, saved):
        """etcd is back to when this was saved. The next lists are a new start, and no change that anybody made."""
        (self.state.lost, self._debts), self._restored = saved, True
        self._wrong_since, self._whole_since = {}, {}

    def see_pod(self, kind, pod, now):
        if self._note_pod(kind, pod):
            self._check_bind(pod)
        self._note_wholeness(job_of(pod), now)

    def _note_pod(self, kind, pod):
        """True if it has just been bound."""
        state, name, job = self.state, name_of(pod), job_of(pod)
        before = state.pods.get(name)
        ended = kind == "DELETED" or pod["status"]["phase"] == "Failed"
        if ended and before and is_placed(before) and node_of(before) in state.down:
            state.lost[job].add(index_of(pod))
            self._died[job].add(name)
        (state.remove if kind == "DELETED" else state.put)(pod)
        bound = not ended and takes_room(pod) and not (before and node_of(before) == node_of(pod))
        if bound:
            state.lost[job].discard(index_of(pod))
            self._timeline.trace(f"{name} is bound to {node_of(pod)} with {gpus(pod)} GPUs")
        elif before and takes_room(before) and (ended or not takes_room(pod)):
            self._timeline.trace(f"{name} has left {node_of(before)}")
        return bound

    def _check_bind(self, pod):
        state, name, node, queue = self.state, name_of(pod), node_of(pod), queue_of(pod)
        self.checked[f"binds by {pod['spec']['schedulerName']}"] += 1
        if (used := state.used(node_of)[node]) > GPUS_EACH:
            self.complain(f"{name} overfills {node}: {used} GPUs of {GPUS_EACH}")
        if self._calm > state.down.get(node, self._calm) + NOTICE:
            self.complain(f"{name} went to the dead node {node}")
        if queue in state.limits:
            self.checked["binds under a limit"] += 1
            if state.used(lambda one: node_of(one) not in state.down and queue_of(one))[queue] > state.limits[queue]:
                self.complain(f"{name} takes queue {queue} past its limit")
        if needs_one_leaf(pod):
            self.checked["binds within a leaf"] += 1
            peers = {node_of(peer) for peer in state.members(job_of(pod), is_placed)} - state.down.keys()
            if len({state.leaf_of[one] for one in peers}) > 1:
                self.complain(f"{name} left its gang's leaf")
        overtaken = self._close(lambda debt: node in debt.room and state.outranks(pod, debt.newcomer))
        self.excused["stops whose room went to more important work of the newcomer's queue"] += overtaken
        reclaimed = self._close(lambda debt: node in debt.room and state.reclaims_from(pod, debt.newcomer))
        self.excused["stops whose room another queue reclaimed"] += reclaimed

    def _note_wholeness(self, job, now):
        if job not in self.state.jobs or self.state.missing(job):
            self._whole_since.pop(job, None)
            return
        if job not in self._whole_since:
            self._whole_since[job] = now
            self.checked["jobs whole"] += 1
        members = set(map(name_of, self.state.members(job, is_placed)))
        self.checked["starts after a stop"] += self._close(
            lambda one: one.newcomer == job and not one.stranded & members
        )

    def _close(self, which):
        before, self._debts = len(self._debts), [debt for debt in self._debts if not which(debt)]
        return before - len(self._debts)

    def see_job(self, kind, job, now):
        state, name = self.state, name_of(job)
        if kind == "DELETED" or is_leaving(job):
            state.jobs.pop(name, None)
            self.excused["stops for a job that was withdrawn"] += self._close(lambda debt: debt.newcomer == name)
            return
        before, state.jobs[name] = state.jobs.get(name), job
        if has_condition(job, "Failed"):
            self.complain(f"{name} failed")
        elif job.get("status", {}).get("failed", 0) > len(self._died[name]):
            self.complain(f"{name} had more failures counted than it lost pods with their nodes")
        if before and has_condition(job, "Complete") and not has_condition(before, "Complete"):
            self.checked["jobs complete"] += 1
        if before and is_suspended(job) != is_suspended(before) and not self._restored:
            if is_suspended(job):
                state.lost.pop(name, None)
                self._check_stop(name, _record(job).get("why", ""), now)
            else:
                self._timeline.trace(f"{name} is resumed")
                self.checked["resumptions"] += 1

    def _check_stop(self, victim, why, now):
        self._timeline.trace(f"{victim} is suspended: {why}")
        self.checked["suspensions"] += 1
        if moved := why.startswith("moved"):
            self.checked["moves"] += 1
            self._debts.append(Debt(victim, victim, set(map(name_of, self.state.members(victim, is_placed))), set()))
        if named := _FOR_WHOM.match(why):
            self._check_stop_for(victim, named[1], now)
        elif "rolled back" in why:
            self.checked["rollbacks"] += 1
            if now > self._whole_since.get(victim, now) + CROSSING:
                self.complain(f"{victim} was rolled back though it was whole")
        elif not moved:
            self.complain(f"{victim} was suspended for nobody: {why!r}")

    def _check_stop_for(self, victim, newcomer, now):
        stranded = set(map(name_of, self.state.stranded(newcomer)))
        room = set(map(node_of, self.state.members(victim, takes_room)))
        if newcomer not in self.state.jobs:
            self.excused["stops for a job that was withdrawn"] += 1
        elif self.state.missing(newcomer):
            self._debts.append(Debt(victim, newcomer, set(), room))
        elif stranded:
            self._debts.append(Debt(victim, newcomer, stranded, set()))
        elif now > self._whole_since.get(newcomer, now) + CROSSING:
            self.complain(f"{victim} was stopped for {newcomer}, which was running already")
        else:
            self.excused["stops that crossed the newcomer's binds"] += 1

    def node_down(self, node):
        """Room that was cleared may have gone with it, so those who wait for some get their time afresh."""
        self.state.down[node] = self._calm
        for debt in self._debts:
            debt.waited = 0

    def node_back(self, node):
        state = self.state
        del state.down[node]
        survivors = {name for name, pod in state.pods.items() if node_of(pod) == node and is_placed(pod)}
        self.checked["pods that outlived a blink"] += len(survivors)
        for debt in self._debts:
            if debt.stranded & survivors and debt.victim != debt.newcomer:
                self.complain(f"{debt.victim} was stopped for {debt.newcomer}, whose node only blinked")
        self._close(lambda debt: debt.stranded & survivors and debt.victim != debt.newcomer)

    def check_lasting(self, now, disturbed=False):
        passed = 0 if disturbed or self._now is None else now - self._now
        self._now, self._calm = now, self._calm + passed
        for debt in self._debts:
            debt.waited += passed if debt.newcomer in self.state.jobs and self.state.asks(debt.newcomer) else 0
            if debt.waited > STARTING:
                self.complain(f"{debt.victim} was stopped for {debt.newcomer}, which did not start")
        self._close(lambda debt: debt.waited > STARTING)
        wrong = dict(self._wrongs(now))
        self._wrong_since = {what: self._wrong_since.get(what, self._calm) for what in wrong}
        for what, since in self._wrong_since.items():
            if self._calm > since + wrong[what]:
                self.complain(what)

    def _wrongs(self, now):
        """What may be so for a time, each with how long."""
        state = self.state
        for name, pod in state.pods.items():
            if takes_room(pod) and has_condition(pod, "PodScheduled", "False"):
                yield f"{name} is bound, and marked as not scheduled", HEALING
        held = self._seats_held(now)
        for name, job in state.jobs.items():
            if state.members(name, is_placed) and state.missing(name) - state.lost[name]:
                yield f"{name} is left in part", HEALING
            if is_suspended(job) and not _record(job):
                yield f"{name} is left suspended with no record", WAITING
            if state.asks(name):
                self.checked["looks at a waiting job"] += 1
                if state.fits(name, held):
                    yield f"{name} fits, and is left {'suspended' if is_suspended(job) else 'waiting'}", WAITING

    def _seats_held(self, now):
        """For members that are lost or stranded, and for jobs old enough for a backfill reservation."""
        state = self.state
        self._waiting_since = {name: self._waiting_since.get(name, now) for name in state.jobs}
        old = [name for name, since in self._waiting_since.items() if now > since + EARMARK_AFTER and state.asks(name)]
        reserved = {name: state.asks(name) for name in sorted(old, key=state.asks)[-MOST_EARMARKS:]}
        seats = {name: len(state.lost[name]) + len(state.stranded(name)) for name in state.jobs}
        return {name: count for name, count in (seats | reserved).items() if count}


def _record(job):
    return json.loads(job["metadata"].get("annotations", {}).get(keys.SUSPENSION, "{}"))
