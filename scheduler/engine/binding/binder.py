"""Sends binds, retries those that are refused, and tells kube-scheduler how each ended.

On a node with HAMi's device plugin each bind takes the node's lock, which the plugin removes once the kubelet has asked
about the pod. So they go one after another.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from scheduler.cluster.store import PodChange, Store
from scheduler.engine.binding.hami_cards import CardChooser
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.attempt import Attempt
from scheduler.gangs.gang import Gang
from scheduler.model.actions import WITHHELD, Answer, Bind, Refusal
from scheduler.model.decisions import Decided
from scheduler.model.pod import Pod
from scheduler.model.retry import LONGEST_WRITE, RETRY
from scheduler.model.settings import Settings


@dataclass(slots=True)
class _Binding:
    bind: Bind
    gang: Gang
    attempt: Attempt
    term: int
    """In which it was last judged."""
    give_up_at: float | None = None
    """Counted from its first refusal, since it may have queued for long behind the other members."""
    failures: int = 0
    doubted_until: float = -math.inf
    """A try that got no clear answer may land until then."""
    refusal: Refusal | None = None
    """Set while it waits to be sent again."""
    lock: str = ""
    """The last one that was in its way."""


@dataclass(eq=False)
class Binder:
    _settings: Settings
    _store: Store
    _cards: CardChooser
    _work_queue: WorkQueue
    _outbox: Outbox
    _ownership: Ownership
    _in_flight: dict[str, _Binding] = field(default_factory=dict, init=False)
    _in_turn: dict[str, dict[str, _Binding]] = field(default_factory=dict, init=False)
    """By node and UID: those that need its lock. Only the first has been sent."""
    _carried_over: set[Attempt] = field(default_factory=set, init=False)

    def carry_over(self, attempts: Iterable[Attempt]) -> None:
        """These were planned in an earlier term, so each bind that they have yet to send is judged again first."""
        self._carried_over = set(attempts)

    def send(self, gang: Gang, attempt: Attempt, binds: Sequence[Bind]) -> None:
        seated: dict[str, list[Pod]] = {}
        for bind in binds:
            seated.setdefault(bind.node, []).append(bind.pod)
        cards = self._cards.choose(seated, networked=not gang.solo)
        term = self._ownership.term - 1 if attempt in self._carried_over else self._ownership.term
        for bind in binds:
            uid = bind.pod.uid
            bind = replace(bind, binding=self._store.signer.signed(bind.binding, uid))
            self._in_flight[uid] = binding = _Binding(bind, gang, attempt, term)
            attempt.in_flight.add(uid)
            if uid in cards and cards[uid] is None:
                self._give_up(binding, Refusal(f"the cards of node {bind.node} no longer have room for it"), "Berth")
                continue
            self._store.assume(bind.pod, bind.node, cards.get(uid))
            if uid in cards:
                binding.bind = replace(bind, slices=cards[uid])
                self._in_turn.setdefault(bind.node, {})[uid] = binding
            if uid not in cards or len(self._in_turn[bind.node]) == 1:
                self._outbox.add(binding.bind)

    def unlocked(self, node: str) -> None:
        first = next(iter(self._in_turn.get(node, {}).values()), None)
        if first and first.refusal and first.refusal.lock:
            self._retry(first, first.refusal)

    def node_of(self, uid: str) -> str | None:
        """Where the pod is being bound, if it is."""
        return self._in_flight[uid].bind.node if uid in self._in_flight else None

    def awaits(self, bind: Bind) -> bool:
        return bind.pod.uid in self._in_flight and self._in_flight[bind.pod.uid].bind is bind

    def clear_to_send(self, bind: Bind) -> bool:
        return self.awaits(bind) and self._in_flight[bind.pod.uid].term == self._ownership.term

    def finished(self, bind: Bind, refusal: Refusal | None) -> list[PodChange]:
        if not self.awaits(bind):
            return []
        binding, now = self._in_flight[bind.pod.uid], self._work_queue.now()
        if not ((pod := self._store.pods.get(bind.pod.uid)) and pod.pending):  # A fault kept that news from here.
            self.pod_stopped_pending(pod or bind.pod)
            return []
        if refusal is None:
            changes = self._store.confirm(bind.pod.uid, bind.binding, bind.record, now)
            self._end(binding, "")
            return changes
        if refusal.in_doubt:
            binding.doubted_until = now + LONGEST_WRITE
        if not (refusal.lock or refusal is WITHHELD):
            self._outbox.decided(Decided.BIND_FAILED, binding.gang, error=refusal.message)
        if binding.give_up_at is None or refusal.lock not in ("", binding.lock):
            timing, binding.lock, binding.failures = self._settings.timing, refusal.lock, 0
            binding.give_up_at = now + (timing.node_lock if refusal.lock else timing.bind_retry)
        if self._ownership.deciding and now < binding.give_up_at:
            binding.refusal = refusal
            retry_at = min(now + RETRY.pause(binding.failures, refusal.retry_after), binding.give_up_at)
            binding.failures += 1
            self._work_queue.call_at(retry_at, binding.gang, partial(self._retry, binding, refusal))
        else:
            self._give_up(binding, refusal)
        return []

    def _retry(self, binding: _Binding, refusal: Refusal) -> None:
        if not self.awaits(binding.bind) or binding.refusal is not refusal:
            return
        binding.refusal = None
        if self._ownership.deciding and self._store.can_keep(binding.bind.node, binding.bind.pod):
            binding.term = self._ownership.term
            self._outbox.add(binding.bind)
        else:
            self._give_up(binding, refusal)

    def _give_up(self, binding: _Binding, refusal: Refusal, who: str = "the API server") -> None:
        """Its room stays taken while a try may yet land. Standing by is no fault of the gang's, to roll it back for."""
        pod, who = binding.bind.pod, "Berth" if refusal.lock else who
        if not self.awaits(binding.bind):
            return
        if self._work_queue.now() < binding.doubted_until:
            self._work_queue.call_at(binding.doubted_until, binding.gang, partial(self._give_up, binding, refusal, who))
            return
        if self._ownership.deciding and binding.term == self._ownership.term and refusal is not WITHHELD:
            binding.attempt.error = f"{who} refused to bind {pod.name}: {refusal.message}"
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
        self._work_queue.add(binding.gang)
        if uid in (line := self._in_turn.get(node := binding.bind.node, {})):
            was_first = next(iter(line)) == uid
            del line[uid]
            if not line:
                del self._in_turn[node]
            elif was_first:
                following = next(iter(line.values()))
                following.refusal = Refusal(f"node {node} can no longer take it")
                self._work_queue.call_at(
                    self._work_queue.now(), following.gang, partial(self._retry, following, following.refusal)
                )
