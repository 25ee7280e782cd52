"""Sends binds, retries those that are refused, and tells kube-scheduler how each ended."""

from dataclasses import dataclass
from functools import partial

from scheduler.cluster.store import PodChange, Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.mandate import Mandate
from scheduler.engine.outbox import Outbox
from scheduler.gangs.attempt import Attempt
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Answer, Bind, Refusal
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings

FIRST_RETRY, LONGEST_RETRY = 0.25, 4.0


@dataclass(slots=True)
class _Binding:
    bind: Bind
    gang: Gang
    attempt: Attempt
    give_up_at: float | None = None
    """Counted from its first refusal, since it may have queued for long behind the other members."""
    pause: float = FIRST_RETRY


class Binder:
    def __init__(self, settings: Settings, store: Store, agenda: Agenda, outbox: Outbox, mandate: Mandate) -> None:
        self._settings, self._store, self._agenda, self._outbox, self._mandate = (
            settings,
            store,
            agenda,
            outbox,
            mandate,
        )
        self._in_flight: dict[str, _Binding] = {}

    def send(self, gang: Gang, attempt: Attempt, bind: Bind) -> None:
        self._store.assume(bind.pod, bind.node)
        self._in_flight[bind.pod.uid] = _Binding(bind, gang, attempt)
        attempt.in_flight.add(bind.pod.uid)
        self._outbox.add(bind)

    def needs_no_kube_scheduler(self, pod: Pod) -> bool:
        """Berth has evaluated every rule that kube-scheduler would, and that has nothing more to do for the pod."""
        own = self._settings.own_kube_scheduler and pod.scheduler in self._settings.scheduler_names
        return own and not (pod.shape.not_checked or pod.gates or self._store.awaits_allocation(pod))

    def node_of(self, uid: str) -> str | None:
        """Where the pod is being bound, if it is."""
        return self._in_flight[uid].bind.node if uid in self._in_flight else None

    def awaits(self, bind: Bind) -> bool:
        return bind.pod.uid in self._in_flight and self._in_flight[bind.pod.uid].bind is bind

    def finished(self, bind: Bind, refusal: Refusal | None) -> list[PodChange]:
        if not self.awaits(bind):
            return []
        binding, now = self._in_flight[bind.pod.uid], self._agenda.now()
        if refusal is None:
            self._end(binding, "")
            return self._store.confirm(bind.pod.uid, bind.node, bind.record, now)
        self._outbox.decided("bind failed", binding.gang, error=refusal.message)
        if binding.give_up_at is None:
            binding.give_up_at = now + self._settings.timing.bind_retry
        if self._mandate.deciding and now < binding.give_up_at:
            retry_at = min(now + max(binding.pause, refusal.retry_after), binding.give_up_at)
            binding.pause = min(2 * binding.pause, LONGEST_RETRY)
            self._agenda.call_at(retry_at, binding.gang, partial(self._retry, binding, refusal))
        else:
            self._give_up(binding, refusal)
        return []

    def _retry(self, binding: _Binding, refusal: Refusal) -> None:
        if not self.awaits(binding.bind):
            return
        if self._mandate.deciding and self._store.can_keep(binding.bind.node, binding.bind.pod):
            self._outbox.add(binding.bind)
        else:
            self._give_up(binding, refusal)

    def _give_up(self, binding: _Binding, refusal: Refusal) -> None:
        pod = binding.bind.pod
        binding.attempt.error = f"the API server refused to bind {pod.name}: {refusal.message}"
        self._store.unassume(pod.uid)
        self._end(binding, f"berth: {refusal.message}")

    def pod_stopped_pending(self, pod: Pod) -> None:
        """The watch can show how a bind ended before its reply does."""
        if binding := self._in_flight.get(pod.uid):
            self._end(binding, "" if pod.node == binding.bind.node else "berth: the pod was deleted or bound elsewhere")

    def _end(self, binding: _Binding, error: str) -> None:
        uid = binding.bind.pod.uid
        del self._in_flight[uid]
        binding.attempt.in_flight.discard(uid)
        self._outbox.add(Answer(uid, error))
        self._agenda.touch(binding.gang)
