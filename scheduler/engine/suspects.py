"""Learns from the node: a kubelet that rejects a pod, or a pod that never starts while its siblings run.

One job's word only makes that job try other nodes first. A node is closed to everyone once a second namespace says the
same, or the job is seen to run elsewhere and its owner cannot have staged the fault. A job that accuses node after node
is more likely at fault itself, and is then not believed.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from scheduler.cluster.effects import Buckets
from scheduler.cluster.store import PodChange, Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.guards import Guards
from scheduler.engine.mandate import Mandate
from scheduler.engine.outbox import Outbox
from scheduler.model import hami
from scheduler.model.actions import Announcement, Decision, Note, Subject
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.suspicion import Avoidance, Suspicion, family_of
from scheduler.model.text import timestamp
from scheduler.placement.ledger import Ledger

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


class _Testimony(NamedTuple):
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
    _mandate: Mandate
    _guards: Guards
    _agenda: Agenda
    _outbox: Outbox
    _testimony: dict[Family, dict[str, _Testimony]] = field(default_factory=dict, init=False)
    """By the node that it is about."""
    _witnesses: Buckets[str, Family] = field(default_factory=Buckets, init=False)
    _records: dict[str, _Record] = field(default_factory=dict, init=False)
    _closed: dict[str, str] = field(default_factory=dict, init=False)
    """With the namespace on whose word alone, if any."""
    _running: Buckets[Family, str] = field(default_factory=Buckets, init=False)
    _creating: Buckets[Family, str] = field(default_factory=Buckets, init=False)
    """Pods that are not timed yet, since no sibling runs."""
    _timed: dict[str, float] = field(default_factory=dict, init=False)
    _stuck: set[str] = field(default_factory=set, init=False)
    _timers: list[tuple[float, str, Family]] = field(default_factory=list, init=False)
    """With the UID of a pod that may be stuck, or none for testimony that lapses."""
    _changed: dict[Family, None] = field(default_factory=dict, init=False)

    def pod_changed(self, old: Pod | None, new: Pod | None, gang_name: str) -> None:
        pod = new or old
        if not (pod and pod.node and pod.shape.accelerated and self._settings.max_suspect_share):
            return
        if not self._mandate.covers_pod(pod):
            return
        family, now = (pod.namespace, family_of(pod, gang_name)), self._agenda.now()
        running = bool(new and new.live and new.phase == "Running")
        creating = bool(new and new.live and new.creating and new.binding)
        self._running.set(family, pod.uid, running)
        self._creating.set(family, pod.uid, creating and pod.uid not in self._timed and pod.uid not in self._stuck)
        if not creating:
            self._timed.pop(pod.uid, None)
            if pod.uid in self._stuck:
                self._stuck_no_longer(family, pod, started=running)
        recent = old is not None or now < (pod.started or pod.created) + self._settings.timing.suspect
        if new and recent and (why := _rejection(new)) and why != (old and _rejection(old)):
            self._testify(family, new, why, _weight_of_rejection(old, new))
        elif running and old and _rejection(old):
            self._withdraw(family, pod.node)
        if self._running[family]:
            self._time_siblings(family)
        if running and family in self._testimony:
            self._changed[family] = None

    def _time_siblings(self, family: Family) -> None:
        for uid in list(self._creating[family]):
            self._creating.set(family, uid, False)
            self._timed[uid] = self._agenda.now() + self._settings.timing.stuck
            heapq.heappush(self._timers, (self._timed[uid], uid, family))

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
        self._testify(
            family, pod, why, _Weight.NEEDS_A_SECOND_NAMESPACE if staged else _Weight.NEEDS_THE_JOB_TO_RUN_ELSEWHERE
        )

    def _withdraw(self, family: Family, node: str) -> None:
        if node in self._testimony.get(family, {}):
            self._testimony[family][node] = _Testimony("", -math.inf)
            self._changed[family] = None

    def _runs_elsewhere(self, family: Family, node: str) -> bool:
        return any(uid in self._store.pods and self._store.pods[uid].node != node for uid in self._running[family])

    def _testify(self, family: Family, pod: Pod, why: str, weight: _Weight) -> None:
        said, now = self._testimony.setdefault(family, {}), self._agenda.now()
        self._changed[family] = None
        if pod.node not in said and len(said) >= max(self._most, _MOST_BELIEVED + 1):
            return
        record = self._records.get(pod.node, _Record(0, -math.inf))
        strikes = record.strikes if now < record.until + _LONGEST else 0
        until = max(record.until, now + self._settings.timing.suspect)
        if now >= record.until:
            until = now + min(self._settings.timing.suspect * 2 ** min(strikes, 20), _LONGEST)
        if pod.node not in said and self._mandate.deciding:
            self._outbox.add(Note(pod, "SuspectNode", f"node {pod.node} is avoided until {timestamp(until)}: {why}"))
        said[pod.node] = _Testimony(why, until, weight)
        self._witnesses.set(pod.node, family, True)
        heapq.heappush(self._timers, (until, "", family))

    @property
    def _most(self) -> int:
        return math.ceil(self._settings.max_suspect_share * len(self._ledger.nodes))

    @property
    def next_due(self) -> float:
        return -math.inf if self._changed else self._timers[0][0] if self._timers else math.inf

    def settle(self) -> list[PodChange]:
        while self._timers and self._timers[0][0] <= self._agenda.now():
            when, uid, family = heapq.heappop(self._timers)
            if not uid:
                self._changed[family] = None
            elif self._timed.get(uid) == when:
                del self._timed[uid]
                pod = self._store.pods[uid]
                if self._runs_elsewhere(family, pod.node):
                    self._stuck.add(uid)
                    self._never_started(family, pod)
        changed, self._changed = self._changed, {}
        changes: list[PodChange] = []
        for family in changed:
            self._guards.once("/".join(family), changes.extend, self._review(family))
        return changes

    def _review(self, family: Family) -> Iterator[PodChange]:
        before, now = self._testimony.pop(family, {}), self._agenda.now()
        said = {
            node: one._replace(runs_elsewhere=one.runs_elsewhere or self._runs_elsewhere(family, node))
            for node, one in before.items()
            if one.until > now
        }
        if said:
            self._testimony[family] = said
        yield from self._publish(("Avoidance", *family), Avoidance("Avoidance", *family, frozenset(said)), bool(said))
        for node in before:
            self._witnesses.set(node, family, node in said)
            yield from self._judge(node)

    def _judge(self, node: str) -> Iterator[PodChange]:
        said = ((family, self._testimony[family][node]) for family in sorted(self._witnesses[node]))
        heard = {family: one for family, one in said if one.weight}
        believed = {family: one for family, one in heard.items() if len(self._testimony[family]) <= _MOST_BELIEVED}
        namespaces = {namespace for namespace, _ in heard}
        alone = next(iter(namespaces)) if len(namespaces) == 1 else ""
        enough = (one for one in believed.values() if one.weight is _Weight.NEEDS_THE_JOB_TO_RUN_ELSEWHERE)
        proved = any(one.runs_elsewhere for one in enough) if alone else bool(believed)
        closed = proved and (node in self._closed or self._may_close_another(alone))
        latest = max(heard.values(), key=lambda one: one.until, default=_Testimony("", 0))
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

    def _close(self, node: str, testimony: _Testimony) -> None:
        now = self._agenda.now()
        self._records = {name: one for name, one in self._records.items() if now < one.until + _LONGEST}
        strikes, until = self._records.get(node, _Record(0, -math.inf))
        self._records[node] = _Record(strikes + (now >= until), testimony.until)
        if node not in self._closed and self._mandate.deciding:
            message = f"GPU pods avoid it until {timestamp(testimony.until)}: {testimony.why}"
            self._outbox.add(Announcement(Subject("Node", "", node, node), "SuspectNode", message))
            self._outbox.add(Decision("node suspected", "", {"node": node, "why": testimony.why}))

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
