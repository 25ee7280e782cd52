"""What Berth writes on nodes and pods for an autoscaler to read. It clears only what it set."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up import ScaleUp
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.gang import Gang
from scheduler.model import formats, keys
from scheduler.model.actions import Annotate, LiftGate, Subject
from scheduler.model.autoscaling import CONSUMES, KEEPING, NAME_PREFIX, OF_CLASS
from scheduler.model.node import Protection
from scheduler.model.pod import Pod
from scheduler.placement.ledger import Ledger

_BETWEEN_LOOKS, _BEFORE_REPEATING = 1.0, 30.0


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
    _looked: tuple[int | None, float] = field(default=(None, -math.inf), init=False)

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
        if new and new.occupies and in_gang:
            self._member_on[uid] = new.node
            self._members[new.node] += 1

    def consume(self, gang: Gang, scale_up: ScaleUp | None) -> None:
        """Ties its pods to their request, or unties them."""
        if not self._store.settings.autoscaling.pools:
            return
        name, its_class = (scale_up.subject.name, scale_up.pool.provisioning_class) if scale_up else (None, None)
        for pod in (*gang.roster.pending.values(), *gang.roster.live.values()):
            has = pod.annotations.get(CONSUMES)
            if has != name and (has or NAME_PREFIX).startswith(NAME_PREFIX) and not pod.placeholder:
                self._annotate(Subject("Pod", pod.namespace, pod.name, pod.uid), {CONSUMES: name, OF_CLASS: its_class})
                self._work_queue.wake(gang, self._work_queue.now() + _BEFORE_REPEATING)

    def show(self, gang: Gang, seated: Collection[int]) -> None:
        """An autoscaler sees no gated pod. It is shown the members that lack a node, and no others."""
        for rank, pod in gang.minimal_demand.pods.items() if gang.demands else ():
            if rank not in seated and keys.GANG in pod.gates and not pod.placeholder:
                if self._is_due(Subject("Pod", pod.namespace, pod.name, pod.uid), LiftGate):
                    self._outbox.add(LiftGate(pod))
                self._work_queue.wake(gang, self._work_queue.now() + _BEFORE_REPEATING)

    # Nodes.

    @property
    def _version(self) -> int:
        return self._ledger.version + self._store.version

    @property
    def next_due(self) -> float:
        version, at = self._looked
        if not (self._store.settings.autoscaling.pools or self._store.protected or self._sent):
            return math.inf
        if version != self._version:
            return at + _BETWEEN_LOOKS
        return at + _BEFORE_REPEATING if self._sent else math.inf

    def protect_nodes(self) -> None:
        if (now := self._work_queue.now()) < self.next_due:
            return
        self._looked = self._version, now
        self._sent = {subject: sent for subject, sent in self._sent.items() if now < sent[1] + _BEFORE_REPEATING}
        pools = self._pools.active if self._store.settings.autoscaling.protect else {}
        in_use = {seat.node for reservation in self._ledger.reservations for seat in reservation.seats}.union(
            self._members
        )
        wanted = in_use.intersection(node for name in pools for node in self._pools.nodes(name))
        for name in sorted(wanted | self._store.protected.keys()):
            if notes := self._changes(self._store.protected.get(name, Protection()), name in wanted):
                self._annotate(Subject("Node", "", name), notes)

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
