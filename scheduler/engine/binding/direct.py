"""Which members Berth brings to bind itself: those with a direct schedulerName, and those that it takes over."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from scheduler.cluster.store import Store
from scheduler.engine.binding.volumes import ASK_AGAIN, VolumeBinder
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.attempt import Attempt
from scheduler.gangs.gang import Gang
from scheduler.model import keys
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.text import listed
from scheduler.model.versions import UNREAD_VERSION
from scheduler.placement.ledger import Ledger

_SECONDS_PER_MEMBER = 0.003
"""About the least that a nomination and kube-scheduler's round trips take."""


@dataclass(eq=False)
class Direct:
    _store: Store
    _ledger: Ledger
    _volumes: VolumeBinder
    _work_queue: WorkQueue

    def binds(self, pod: Pod) -> bool:
        """No kube-scheduler will ever come for it."""
        return pod.scheduler in self._store.settings.direct_names

    def obstacle(self, gang: Gang) -> Reason | None:
        """A pod is never bound on a guess."""
        ours = (pod for pod in gang.roster.pending.values() if self.binds(pod) and not pod.placeholder)
        for pod in {(pod.shape, bool(pod.device_claims)): pod for pod in ours}.values():
            if beyond := self._beyond_berth(pod):
                names = self._store.settings.scheduler_names
                way_out = f"use schedulerName: {names[0]}" if names else "install Berth with one, and use its name"
                return Reason(Cause.INVALID, f"pod {pod.name} needs a kube-scheduler, for {listed(beyond)}; {way_out}")
        return None

    def _beyond_berth(self, pod: Pod) -> tuple[str, ...]:
        return pod.shape.not_checked + (("its DRA claims",) if self._store.claims_devices(pod) else ())

    def own_members(self, gang: Gang, attempt: Attempt) -> set[str]:
        """All of them, if kube-scheduler could not get through so many before they would be taken over anyway."""
        seats = attempt.seats
        if len(seats) * _SECONDS_PER_MEMBER > self._take_over_delay and self.may_take_over(gang, attempt):
            return set(seats)
        return {uid for uid in seats if self.binds(gang.roster.pending[uid])}

    def take_over_at(self, attempt: Attempt) -> float:
        """Never once kube-scheduler has turned a planned node down, since it may know better."""
        return math.inf if attempt.first_refused else attempt.progressed + self._take_over_delay

    @property
    def _take_over_delay(self) -> float:
        settings = self._store.settings
        wanted = UNREAD_VERSION.key not in self._store.objects if settings.take_over is None else settings.take_over
        return settings.timing.take_over if wanted else math.inf

    def may_take_over(self, gang: Gang, attempt: Attempt) -> bool:
        rest = attempt.seats.keys() - attempt.arrived - attempt.own
        if self._node_beyond_berth(attempt, rest):
            return False
        return all(self._needs_no_kube_scheduler(gang.roster.pending[uid]) for uid in rest) and self._rules_allow(
            attempt
        )

    def _node_beyond_berth(self, attempt: Attempt, uids: Iterable[str]) -> str:
        """The first on which one of these members would need a kube-scheduler."""
        for seat in (attempt.seats[uid] for uid in uids) if self._ledger.fleet.beyond_berth else ():
            node = self._ledger.nodes.get(seat.node)
            if node and any(one.concerns(dict(seat.shape.requests)) for one in node.unchecked):
                return seat.node
        return ""

    def _needs_no_kube_scheduler(self, pod: Pod) -> bool:
        """Berth has evaluated every rule that kube-scheduler would, and that has nothing more to do for the pod."""
        settings = self._store.settings
        own = settings.own_kube_scheduler and pod.scheduler in settings.scheduler_names
        ungated = pod.gates in ((), (keys.GANG,))
        return own and ungated and not (self._beyond_berth(pod) or self._volumes.awaits_volumes(pod))

    def _rules_allow(self, attempt: Attempt) -> bool:
        return self._ledger.unused().waves(list(attempt.seats.values())) is not None

    def bring(self, gang: Gang, attempt: Attempt) -> tuple[str, str] | None:
        """Members arrive once they have their volumes. Returns one that never will, and why."""
        for uid in [uid for uid in attempt.seats if uid in attempt.own and uid not in attempt.arrived]:
            pod, node = gang.roster.pending[uid], self._ledger.nodes.get(attempt.seats[uid].node)
            if not self._volumes.awaits_volumes(pod):
                attempt.arrived.add(uid)
            elif node is None:
                return uid, f"node {attempt.seats[uid].node} has gone"
            elif why := self._volumes.ask(pod, node):
                return uid, why
            else:
                self._work_queue.wake(gang, self._work_queue.now() + ASK_AGAIN)
        return None

    def recheck_before_bind(self, gang: Gang, attempt: Attempt) -> str:
        """What has changed since the plan that kube-scheduler would have noticed."""
        if obstacle := self.obstacle(gang):
            return obstacle.text
        if node := self._node_beyond_berth(attempt, attempt.own):
            return f"node {node} now needs a kube-scheduler"
        return "" if self._rules_allow(attempt) else "other pods have moved, and the rules between pods no longer hold"
