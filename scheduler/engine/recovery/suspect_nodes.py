"""Learns from the node: a kubelet that rejects a pod, or a pod that never starts while its siblings run.

One job's word only makes that job try other nodes first. A node is closed to everyone once a second namespace says the
same, or the job is seen to run elsewhere and its owner cannot have staged the fault. A job that accuses node after node
is more likely at fault itself, and is then not believed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from scheduler.cluster.effects import Buckets
from scheduler.cluster.store import PodChange, Store
from scheduler.engine.loop.guards import Guards
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.model import hami
from scheduler.model.actions import Announcement, Decision, Note, Subject
from scheduler.model.decisions import Decided
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.retry import Backoff
from scheduler.model.settings import Settings
from scheduler.model.suspicion import Avoidance, Suspicion, family_of
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger

_TIMERS = Chore("suspect nodes")
_LONGEST = 86400.0
_MOST_BELIEVED = 2
_OF_THE_NODE = ("UnexpectedAdmissionError", "OutOf")
"""The kubelet's other rejections, such as TopologyAffinityError, follow from what the pod asks of a healthy node."""

Family = tuple[str, str]


class _Weight(IntEnum):
    """What it says against the node. In any case the job tries others first."""

    NONE = 0
    NEEDS_A_SECOND_NAMESPACE = 1
    NEEDS_THE_JOB_TO_RUN_ELSEWHERE = 2


class _FailureReport(NamedTuple):
    why: str
    until: float
    weight: _Weight = _Weight.NONE
    runs_elsewhere: bool = False


class _Record(NamedTuple):
    strikes: int
    until: float


@dataclass(eq=False)
class Suspects:
    _settings: Settings
    _store: Store
    _ledger: Ledger
    _ownership: Ownership
    _guards: Guards
    _work_queue: WorkQueue
    _outbox: Outbox
    _reports: dict[Family, dict[str, _FailureReport]] = field(default_factory=dict, init=False)
    """By the node that it is about."""
    _reporters: Buckets[str, Family] = field(default_factory=Buckets, init=False)
    _records: dict[str, _Record] = field(default_factory=dict, init=False)
    _closed: dict[str, str] = field(default_factory=dict, init=False)
    """With the namespace on whose word alone, if any."""
    _running: Buckets[Family, str] = field(default_factory=Buckets, init=False)
    _creating: Buckets[Family, str] = field(default_factory=Buckets, init=False)
    """Pods that are not timed yet, since no sibling runs."""
    _timed: dict[str, float] = field(default_factory=dict, init=False)
    _stuck: set[str] = field(default_factory=set, init=False)
    _changed: dict[Family, None] = field(default_factory=dict, init=False)

    def pod_changed(self, old: Pod | None, new: Pod | None, gang_name: str) -> None:
        pod = new or old
        if not (pod and pod.node and pod.shape.accelerated and self._settings.max_suspect_share):
            return
        if not self._ownership.covers_pod(pod):
            return
        family, now = (pod.namespace, family_of(pod, gang_name)), self._work_queue.now()
        running = bool(new and new.live and new.phase == "Running")
        creating = bool(new and new.live and new.creating and new.binding)
        self._running.set(family, pod.uid, running)
        self._creating.set(family, pod.uid, creating and pod.uid not in self._timed and pod.uid not in self._stuck)
        if not creating:
            self._timed.pop(pod.uid, None)
            if pod.uid in self._stuck:
                self._stuck_no_longer(family, pod, started=running)
        recent = old is not None or now < (pod.started or pod.created) + self._settings.timing.suspect
        # A plugin that is down shows on the node, and is over once it no longer does.
        explained = pod.node in self._ledger.nodes and self._ledger.nodes[pod.node].fault == hami.DOWN
        if new and recent and not explained and (why := _rejection(new)) and why != (old and _rejection(old)):
            self._record_failure(family, new, why, _weight_of_rejection(old, new))
        elif running and old and _rejection(old):
            self._withdraw(family, pod.node)
        if self._running[family]:
            self._time_siblings(family)
        if running and family in self._reports:
            self._changed[family] = None

    def _time_siblings(self, family: Family) -> None:
        for uid in list(self._creating[family]):
            self._creating.set(family, uid, False)
            self._timed[uid] = self._work_queue.now() + self._settings.timing.stuck
            self._work_queue.call_at(
                self._timed[uid], _TIMERS, partial(self._check_stuck, family, uid, self._timed[uid])
            )

    def _stuck_no_longer(self, family: Family, pod: Pod, started: bool) -> None:
        """If it is given up on, its replacement must not come back, however long ago it was found stuck."""
        self._stuck.discard(pod.uid)
        if not started:
            self._never_started(family, pod)
        else:
            self._withdraw(family, pod.node)

    def _never_started(self, family: Family, pod: Pod) -> None:
        """A pod that mounts what does not exist looks the same, so among teams this is no proof against the node."""
        why = f"the containers of {pod.full_name} did not start there, while its siblings ran"
        staged = self._store.settings.queues
        self._record_failure(
            family, pod, why, _Weight.NEEDS_A_SECOND_NAMESPACE if staged else _Weight.NEEDS_THE_JOB_TO_RUN_ELSEWHERE
        )

    def _withdraw(self, family: Family, node: str) -> None:
        if node in self._reports.get(family, {}):
            self._reports[family][node] = _FailureReport("", -math.inf)
            self._changed[family] = None

    def _runs_elsewhere(self, family: Family, node: str) -> bool:
        return any(uid in self._store.pods and self._store.pods[uid].node != node for uid in self._running[family])

    def _record_failure(self, family: Family, pod: Pod, why: str, weight: _Weight) -> None:
        said, now = self._reports.setdefault(family, {}), self._work_queue.now()
        self._changed[family] = None
        if pod.node not in said and len(said) >= max(self._most, _MOST_BELIEVED + 1):
            return
        record = self._records.get(pod.node, _Record(0, -math.inf))
        strikes = record.strikes if now < record.until + _LONGEST else 0
        until = max(record.until, now + self._settings.timing.suspect)
        if now >= record.until:
            until = now + Backoff(self._settings.timing.suspect, _LONGEST).pause(strikes)
        if pod.node not in said and self._ownership.deciding:
            self._outbox.add(Note(pod, "SuspectNode", f"node {pod.node} is avoided until {timestamp(until)}: {why}"))
        said[pod.node] = _FailureReport(why, until, weight)
        self._reporters.set(pod.node, family, True)
        self._work_queue.call_at(until, _TIMERS, lambda: self._changed.setdefault(family))

    @property
    def _most(self) -> int:
        return math.ceil(self._settings.max_suspect_share * len(self._ledger.nodes))

    @property
    def outdated(self) -> bool:
        return bool(self._changed)

    def _check_stuck(self, family: Family, uid: str, when: float) -> None:
        if self._timed.get(uid) == when:
            del self._timed[uid]
            if self._runs_elsewhere(family, (pod := self._store.pods[uid]).node):
                self._stuck.add(uid)
                self._never_started(family, pod)

    def settle(self) -> list[PodChange]:
        changed, self._changed = self._changed, {}
        changes: list[PodChange] = []
        for family in changed:
            self._guards.once("/".join(family), changes.extend, self._review(family))
        return changes

    def _review(self, family: Family) -> Iterator[PodChange]:
        before, now = self._reports.pop(family, {}), self._work_queue.now()
        said = {
            node: one._replace(runs_elsewhere=one.runs_elsewhere or self._runs_elsewhere(family, node))
            for node, one in before.items()
            if one.until > now
        }
        if said:
            self._reports[family] = said
        yield from self._publish(("Avoidance", *family), Avoidance("Avoidance", *family, frozenset(said)), bool(said))
        for node in before:
            self._reporters.set(node, family, node in said)
            yield from self._judge(node)

    def _judge(self, node: str) -> Iterator[PodChange]:
        said = ((family, self._reports[family][node]) for family in sorted(self._reporters[node]))
        heard = {family: one for family, one in said if one.weight}
        believed = {family: one for family, one in heard.items() if len(self._reports[family]) <= _MOST_BELIEVED}
        namespaces = {namespace for namespace, _ in heard}
        alone = next(iter(namespaces)) if len(namespaces) == 1 else ""
        enough = (one for one in believed.values() if one.weight is _Weight.NEEDS_THE_JOB_TO_RUN_ELSEWHERE)
        proved = any(one.runs_elsewhere for one in enough) if alone else bool(believed)
        closed = proved and (node in self._closed or self._may_close_another(alone))
        latest = max(heard.values(), key=lambda one: one.until, default=_FailureReport("", 0))
        if closed:
            self._close(node, latest)
            self._closed[node] = alone
        else:
            self._closed.pop(node, None)
        suspicion = Suspicion("Suspicion", "", node, latest.why, latest.until, closed)
        yield from self._publish(suspicion.key, suspicion, bool(believed))

    def _may_close_another(self, namespace: str) -> bool:
        """One namespace's word takes at most half of the share, so that a node that has failed can be closed."""
        own = sum(other == namespace for other in self._closed.values()) if namespace else 0
        return len(self._closed) < self._most and own < max(self._most // 2, 1)

    def _close(self, node: str, report: _FailureReport) -> None:
        now = self._work_queue.now()
        self._records = {name: one for name, one in self._records.items() if now < one.until + _LONGEST}
        strikes, until = self._records.get(node, _Record(0, -math.inf))
        self._records[node] = _Record(strikes + (now >= until), report.until)
        if node not in self._closed and self._ownership.deciding:
            message = f"GPU pods avoid it until {timestamp(report.until)}: {report.why}"
            self._outbox.add(Announcement(Subject("Node", "", node, node), "SuspectNode", message))
            self._outbox.add(Decision(Decided.NODE_SUSPECTED, "", {"node": node, "why": report.why}))

    def _publish(self, key: Key, value: Avoidance | Suspicion, exists: bool) -> list[PodChange]:
        return self._store.apply(value) if exists else self._store.remove(key)


def _weight_of_rejection(old: Pod | None, new: Pod) -> _Weight:
    """After a reboot the kubelet rejects the pods that it ran, if it is up before its device plugin."""
    if not new.rejection:
        return _Weight.NEEDS_A_SECOND_NAMESPACE
    had_run = old is not None and old.phase == "Running"
    return (
        _Weight.NONE
        if had_run or not new.rejection.startswith(_OF_THE_NODE)
        else _Weight.NEEDS_THE_JOB_TO_RUN_ELSEWHERE
    )


def _rejection(pod: Pod) -> str:
    """Only a pod that Berth bound speaks of its node, since anyone can send one to a node that is full."""
    failed = f"{hami.PHASE} is failed" if pod.allocation_failed and pod.on_cards else ""
    reason = (pod.rejection or failed) if pod.binding else ""
    return reason and f"its kubelet rejected {pod.full_name} ({reason})"
