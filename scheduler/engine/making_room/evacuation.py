"""Takes jobs off the nodes that are being drained, and movable ones off those that have a fault or are about to go.

Nothing is stored: what is wanted shows on the pods and the nodes, where a new leader finds it.
"""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.evacuation import Evacuee, evacuees, harm_in_stopping, jobs_with
from scheduler.analysis.movable import consent_ends, is_movable
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.victims import Victim
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import RETRY_SECONDS
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.commit import Commits, Proposal
from scheduler.engine.snapshots import Snapshots
from scheduler.model import keys
from scheduler.model.actions import Decision, Fault, Lane, Note, StopCause, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.departures import IMMINENT_NOTICE
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.selectors import CORDON
from scheduler.model.text import listed
from scheduler.placement.ledger import Ledger

_SETTLE_SECONDS = 15.0
"""A condition that is gone again by then moves nobody."""
_LOOK_SECONDS, _WHEN_NOBODY_COULD = 1.0, 5.0
_MOST_AT_ONCE = 50
"""Each costs a check on the loop."""
_CHORE = Chore("evacuation")


def _is_drained(pod: Pod, node: Node | None, now: float) -> bool:
    return node is not None and CORDON in node.taints and now < consent_ends(pod, now, keys.DRAIN)


def _is_at_risk(pod: Pod, node: Node | None, *, imminent: bool = False) -> bool:
    departure = node.departure if node else None
    return departure is not None and departure.concerns(pod.holds_gpus) and departure.imminent >= imminent


def _search(snapshot: Snapshot, nodes: Mapping[str, Node], leaving: Set[str]) -> list[Evacuee]:
    settings, now = snapshot.settings, snapshot.now

    def is_drained(pod: Pod) -> bool:
        return _is_drained(pod, nodes.get(pod.node), now)

    def is_at_risk(pod: Pod) -> bool:
        return pod.node in leaving and _is_at_risk(pod, nodes[pod.node])

    def may_go(job: Occupant) -> bool:
        movable = all(is_movable(pod, settings) for pod in job.pods) and not harm_in_stopping(snapshot, job.pods)
        return (movable or any(map(is_drained, job.pods))) and snapshot.budgets.cost(job.pods, {}) is not None

    def cannot_stay(pod: Pod) -> bool:
        return is_drained(pod) or _is_at_risk(pod, nodes.get(pod.node), imminent=True)

    there = (pod for pod in snapshot.pods.values() if pod.node in nodes and pod.live)
    leavers = {pod.uid for pod in there if is_drained(pod) or (is_at_risk(pod) and is_movable(pod, settings))}
    if not leavers:  # Saves listing everyone.
        return []
    jobs = filter(may_go, jobs_with(snapshot, lambda pod: pod.uid in leavers))
    return [one for one in evacuees(snapshot, jobs, nodes) if one.move or any(map(cannot_stay, one.occupant.pods))]


@dataclass(eq=False)
class Evacuation:
    _store: Store
    _ledger: Ledger
    _commits: Commits
    _snapshots: Snapshots
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _drained: set[str] = field(default_factory=set, init=False)
    """The UIDs of the running pods that have been asked to leave."""
    _leaving_since: dict[str, float] = field(default_factory=dict, init=False)
    """By node: from when its departure is believed."""
    _refused_until: dict[str, float] = field(default_factory=dict, init=False)
    """By UID."""
    _work: Work[Any] | None = field(default=None, init=False)
    _looked: tuple[int | None, float] = field(default=(None, -math.inf), init=False)
    """At which version of the cluster, and when."""
    _not_before: float = field(default=-math.inf, init=False)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and keys.DRAIN in new.annotations and new.live:
            self._drained.add(new.uid)
        elif old and self._drained:
            self._drained.discard(old.uid)

    def node_changed(self, name: str) -> None:
        node = self._ledger.nodes.get(name)
        if node and node.departure and self._store.settings.defragmentation.mode != "off":
            settled = self._work_queue.now() + (0 if node.departure.imminent else _SETTLE_SECONDS)
            self._leaving_since[name] = min(settled, self._leaving_since.get(name, settled))
        else:
            self._leaving_since.pop(name, None)

    @property
    def next_due(self) -> float:
        if not (self._drained or self._leaving_since) or (self._work and self._work in self._workers):
            return math.inf
        version, at = self._looked
        if version != self._snapshots.cluster_version():
            return self._not_before
        times = (*self._leaving_since.values(), *self._refused_until.values())
        return max(min((when for when in times if when > at), default=math.inf), self._not_before)

    def run(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        self._refused_until = {uid: until for uid, until in self._refused_until.items() if until > now}
        self._drained = {uid for uid in self._drained if now < consent_ends(self._store.pods[uid], now, keys.DRAIN)}
        leaving = {name for name, since in self._leaving_since.items() if since <= now}
        names = leaving.union(pod.node for uid in self._drained if self._is_drained(pod := self._store.pods[uid]))
        self._looked, self._not_before = (self._snapshots.cluster_version(), now), now + _LOOK_SECONDS
        if names - leaving or self._may_hold_work(leaving):
            search = partial(
                _search, self._snapshots.take(), {name: self._ledger.nodes[name] for name in names}, leaving
            )
            self._work = self._workers.start(Lane.SEARCH, _CHORE, search, self._searched)

    def _may_hold_work(self, names: Set[str]) -> bool:
        """A large cluster always has some nodes with a fault, and most of them are empty."""
        unused, departures = self._ledger.unused(), (self._ledger.nodes[name].departure for name in names)
        in_use = unused.whole_gpus(unused.free) < unused.whole_gpus(unused.allocatable)
        return any(one and one.imminent for one in departures) or bool(in_use[unused.fleet.rows_of(names)].any())

    def _is_drained(self, pod: Pod) -> bool:
        return _is_drained(pod, self._ledger.nodes.get(pod.node), self._work_queue.now())

    def _searched(self, found: list[Evacuee] | Exception) -> None:
        now = self._work_queue.now()
        if isinstance(found, Exception):
            self._looked, self._not_before = (None, now), now + RETRY_SECONDS
            return None if isinstance(found, Cancelled) else self._outbox.add(Fault(_CHORE.full_name, found))
        ready = [one for one in found if self._refused_until.keys().isdisjoint(pod.uid for pod in one.occupant.pods)]
        if ready:
            self._looked = None, now
        for proposal in map(self._proposal_for, ready[:_MOST_AT_ONCE]):
            if self._commits.stands(proposal):
                self._commits.commit(proposal)
        self._not_before = now + (_LOOK_SECONDS if ready else _WHEN_NOBODY_COULD)
        return None

    def _proposal_for(self, evacuee: Evacuee) -> Proposal:
        job, move, nodes = evacuee.occupant, evacuee.move, self._ledger.nodes
        victim = Victim(job.pods, job.gang)
        if drained := {pod.node for pod in job.pods if self._is_drained(pod)}:
            reason, cause, why = "Drained", StopCause.DRAIN, f"node {listed(drained)} is being drained"
        else:
            leaving = (nodes[pod.node] for pod in job.pods if _is_at_risk(pod, nodes.get(pod.node)))
            why = listed({f"node {node.name} {node.departure.why}" for node in leaving if node.departure})
            reason, cause = "NodeLeaving", StopCause.NODE_LEAVING
        is_imminent = any(_is_at_risk(pod, nodes.get(pod.node), imminent=True) for pod in job.pods)
        details = {"why": why, "to": listed(set(move.nodes.values())) if move else ""}
        return Proposal(
            Chore(victim.name),
            [victim],
            reason,
            f"{'moved' if move else 'stopped'}, as {why}",
            lambda _: cause,
            partial(self._is_permitted, job, bool(drained), is_imminent),
            partial(self._outbox.add, Decision(Decided.EVACUATED, victim.name, details)),
            self._given_up,
            moves=[move] if move else (),
            longest_notice=IMMINENT_NOTICE if is_imminent else math.inf,
        )

    def _is_permitted(self, job: Occupant, was_drained: bool, was_imminent: bool, budgets_spent: bool) -> bool:
        """One whose node has come to be in more of a hurry is planned again, with less notice."""
        nodes = self._ledger.nodes
        pods = [pod for one in job.pods if (pod := self._store.pods.get(one.uid)) and pod.live]
        must_leave = any(
            self._is_drained(pod) if was_drained else _is_at_risk(pod, nodes.get(pod.node)) for pod in pods
        )
        is_imminent = any(_is_at_risk(pod, nodes.get(pod.node), imminent=True) for pod in pods)
        within_budgets = budgets_spent or self._store.budgets.cost(pods, {}) is not None
        return must_leave and is_imminent == was_imminent and within_budgets

    def _given_up(self, eviction: Eviction) -> None:
        if eviction.refused:
            uid, refusal = next(iter(eviction.refused.items()))
            self._refused_until[uid] = self._work_queue.now() + RETRY_SECONDS
            self._outbox.add(Note(eviction.remaining[uid], eviction.reason, f"it cannot leave yet: {refusal.message}"))
