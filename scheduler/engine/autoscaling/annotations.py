"""What Berth writes on nodes and pods for an autoscaler to read. It clears only what it set."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.autoscaling.last_look import LastLook
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up import ScaleUp
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.gang import Gang
from scheduler.model import formats, keys
from scheduler.model.actions import Annotate, LiftGate, Subject
from scheduler.model.autoscaling import CONSUMED_BEFORE, CONSUMES, KEEPING, NAME_PREFIX, OF_CLASS
from scheduler.model.node import Protection
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOT_READY
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind

_BEFORE_REPEATING = 30.0
_NO_REQUEST = f"{NAME_PREFIX}over-quota"


def brings_own_request(pod: Pod) -> bool:
    return CONSUMED_BEFORE in pod.annotations or not pod.annotations.get(CONSUMES, NAME_PREFIX).startswith(NAME_PREFIX)


@dataclass(eq=False)
class AutoscalerAnnotations:
    _store: Store
    _ledger: Ledger
    _pools: Pools
    _work_queue: WorkQueue
    _outbox: Outbox
    _member_on: dict[str, str] = field(default_factory=dict, init=False)
    """By UID: the node of each running member of a gang."""
    _members: Counter[str] = field(default_factory=Counter, init=False)
    _sent: dict[Subject, tuple[object, float]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._last_look = LastLook(self._store, self._ledger)

    def _is_due(self, subject: Subject, write: object) -> bool:
        """Nothing answers these writes, so one that has not shown after a while is made again."""
        last, at = self._sent.get(subject, (None, -math.inf))
        if last == write and self._work_queue.now() < at + _BEFORE_REPEATING:
            return False
        self._sent[subject] = write, self._work_queue.now()
        return True

    def _annotate(self, subject: Subject, notes: Mapping[str, str | None]) -> None:
        if self._is_due(subject, notes):
            self._outbox.add(Annotate(subject, notes))

    # Pods.

    def pod_changed(self, uid: str, new: Pod | None, in_gang: bool) -> None:
        if not self._store.settings.autoscaling.pools:
            return
        if node := self._member_on.pop(uid, ""):
            self._members[node] -= 1
            if not self._members[node]:
                del self._members[node]
        if new and new.live and in_gang:
            self._member_on[uid] = new.node
            self._members[new.node] += 1

    def consume(self, gang: Gang, scale_ups: Sequence[ScaleUp]) -> None:
        """Ties its pods to their requests, or unties them. One that has no request of its own yet gets the last."""
        if not self._store.settings.autoscaling.pools:
            return
        classes = {one.subject.name: one.pool.provisioning_class for one in scale_ups if one.pool.provisioning_class}
        last = next(reversed(classes), None)
        for pod in (*gang.roster.pending.values(), *gang.roster.live.values()):
            if not (pod.live and pod.annotations.get(CONSUMES) in classes):
                self._tie(gang, pod, last, classes.get(last or ""))

    def withhold(self, gang: Gang) -> None:
        """On a full cluster kube-scheduler marks a pod unschedulable without asking Berth.

        Cluster Autoscaler leaves alone one that names a request, though there is no such request.
        """
        its_class = next(filter(None, (pool.provisioning_class for pool in self._pools.active.values())), None)
        for pod in gang.roster.pending.values():
            if its_class and pod.refusal and pod.scheduler not in self._store.settings.direct_names:
                self._tie(gang, pod, _NO_REQUEST, its_class)

    def _tie(self, gang: Gang, pod: Pod, request: str | None, its_class: str | None) -> None:
        has = pod.annotations.get(CONSUMES)
        if has != request and not (brings_own_request(pod) or pod.placeholder):
            self._annotate(Subject("Pod", pod.namespace, pod.name, pod.uid), {CONSUMES: request, OF_CLASS: its_class})
            self._work_queue.wake(gang, self._work_queue.now() + _BEFORE_REPEATING)

    def show(self, gang: Gang) -> None:
        """An autoscaler sees no gated pod. It is shown them all, since it first fits what it can on the held nodes."""
        for pod in gang.minimal_demand.pods.values() if gang.demands else ():
            if keys.GANG in pod.gates and not pod.placeholder:
                if self._is_due(Subject("Pod", pod.namespace, pod.name, pod.uid), LiftGate):
                    self._outbox.add(LiftGate(pod))
                self._work_queue.wake(gang, self._work_queue.now() + _BEFORE_REPEATING)

    # Nodes.

    @property
    def next_due(self) -> float:
        if not (self._store.settings.autoscaling.pools or self._store.protected or self._sent):
            return math.inf
        return min(self._last_look.next_due, self._last_look.at + _BEFORE_REPEATING if self._sent else math.inf)

    def protect_nodes(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        self._last_look.note(now)
        self._sent = {subject: sent for subject, sent in self._sent.items() if now < sent[1] + _BEFORE_REPEATING}
        pools = self._pools.active if self._store.settings.autoscaling.protect else {}
        in_use = {*self._members, *self._held()}
        wanted = in_use.intersection(node for name in pools for node in self._pools.nodes(name))
        for name in sorted(wanted | self._store.protected.keys()):
            if notes := self._changes(self._store.protected.get(name, Protection()), name in wanted):
                self._annotate(Subject("Node", "", name), notes)

    def _held(self) -> Iterator[str]:
        """A node that has died is left for the autoscaler to remove. One that is on order may still be booting."""
        for reservation in self._ledger.reservations:
            for node in filter(None, map(self._ledger.nodes.get, reservation.nodes)):
                if NOT_READY not in node.taints or reservation.kind is ReservationKind.SCALE_UP:
                    yield node.name

    def _changes(self, has: Protection, wanted: bool) -> Mapping[str, str | None]:
        scheduler = self._pools.scheduler
        if has.record and has.record.scheduler != scheduler:
            return {}
        own = set(has.record.keys) & KEEPING.keys() if has.record else set()
        if not wanted:
            return dict.fromkeys([*sorted(own), keys.PROTECTED]) if has.record else {}
        if not (missing := KEEPING.keys() - has.keys):
            return {}
        record = formats.ProtectionRecord(formats.VERSION, scheduler, tuple(sorted(own | missing)))
        return {key: KEEPING[key] for key in sorted(missing)} | {keys.PROTECTED: formats.encode(record)}
