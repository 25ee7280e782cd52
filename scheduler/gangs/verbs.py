"""The decisions behind kube-scheduler's four calls. The watch drives the plans; these only carry them out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from scheduler.gangs.attempts import Attempts
from scheduler.gangs.cluster import resolve
from scheduler.gangs.context import Context
from scheduler.gangs.gang import Gang, State
from scheduler.model.actions import Bind
from scheduler.model.pod import Pod
from scheduler.placement.holds import HoldKind
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.score import TOP_SCORE
from scheduler.placement.scoring import score_nodes

# kube-scheduler writes these onto the pod, and each change of text wakes it, so they are fixed.
WAITING = "berth: waiting (see its events)"
ELSEWHERE = "berth: planned for another node"
NO_ROOM = "berth: no room"
HELD = "berth: held for another pod"
UNSUITABLE = "berth: unsuitable or not yet known"
INACTIVE = "berth: not deciding (starting, on standby, or cut off from the API server)"

LONGEST_LINGER = 4.0
"""Filter calls are serial, so this is the longest that one gang may keep other pods waiting."""
_JOINING_GAP = 0.3


class Filtered(NamedTuple):
    passed: Sequence[str] = ()
    failed: Mapping[str, str] = {}
    unresolvable: Mapping[str, str] = {}
    """Evicting something would not help."""
    everywhere: str = ""
    """Fail every node of the cluster with this. Counts that vary with the sample would wake the pod for ever."""


class Verbs:
    def __init__(self, context: Context, attempts: Attempts, enlist: Callable[[Pod], Gang]) -> None:
        self._context, self._attempts, self._enlist = context, attempts, enlist
        self._approved: dict[str, tuple[bytes, frozenset[str]]] = {}
        """For each lone pod, the rows that passed as bits, and the names that passed unknown."""

    def forget(self, uid: str) -> None:
        self._approved.pop(uid, None)

    def filter(self, seen: Pod, names: Sequence[str]) -> Filtered:
        """`seen` is the pod as kube-scheduler has it."""
        context = self._context
        pod, gang = context.cluster.pods.get(seen.uid), context.cache.of.get(seen.uid)
        self._attempts.last_filtered = context.clock()
        if not context.active:
            return _refuse(seen, names, INACTIVE)
        if pod and (node := pod.node or self._attempts.in_flight(pod.uid)):
            return _only(node, names)  # A repeat of a call whose reply was lost.
        if pod is None or not pod.pending:
            return _refuse(seen, names, WAITING)
        if gang and not gang.solo:
            if not gang.attempt or pod.uid not in gang.attempt.nodes:
                return _refuse(seen, names, WAITING)
            return _only(self._attempts.offer(gang, gang.attempt, seen, names), names)
        if gang and not gang.attempt:
            return _refuse(seen, names, WAITING)
        return self._filter_lone(pod, seen, gang, names)

    def about_to_start(self, uid: str) -> bool:
        """The pod's gang is filling up right now, so a moment's wait in filter may spare every member a refusal."""
        gang, now = self._context.cache.of.get(uid), self._context.clock()
        if gang is None or gang.solo or gang.attempt or gang.joined is None:
            return False
        self._attempts.keep_patient()
        gathering = gang in self._context.cache.dirty or gang.state is State.GATHERING
        return gathering and now < gang.joined[1] + _JOINING_GAP and now < gang.joined[0] + LONGEST_LINGER

    def _rows(self, names: Sequence[str]) -> Ints:
        return np.fromiter(map(self._context.ledger.fleet.rows.get, names, repeat(-1)), np.int64, len(names))

    def _check(self, pod: Pod, rows: Ints) -> tuple[Flags, Flags, Flags]:
        """Per row: suitable, has room, and has room but for holds. A pod without GPUs is refused only held room."""
        ledger, shape = self._context.ledger, pod.shape
        view, known = ledger.view(self._context.lone_claimant(pod)), rows >= 0
        if not len(view.fleet):
            return known | (not shape.accelerated), ~known, known
        room = view.room_for(shape)[rows] > 0
        held = known & ~room & (ledger.unused().room_for(shape)[rows] > 0) if ledger.holding else np.zeros_like(known)
        if shape.accelerated:
            return known & view.fleet.eligible(shape)[rows], room, held
        return np.ones_like(known), ~held, held

    def _over_quota(self, pod: Pod) -> bool:
        gang = self._context.cache.of.get(pod.uid)
        return not (gang and gang.attempt) and bool(self._context.quotas.over_limit(pod.queue, pod.size))

    def _filter_lone(self, pod: Pod, seen: Pod, gang: Gang | None, names: Sequence[str]) -> Filtered:
        rows = self._rows(names)
        suitable, room, held = self._check(pod, rows)
        passes = suitable & room
        if self._over_quota(pod) or not passes.any():
            if gang and gang.attempt:
                self._attempts.offer(gang, gang.attempt, seen, names)
            else:
                self._enlist(pod)
            if seen.refusal or passes.any():
                return _refuse(seen, names, WAITING)
        elif gang and gang.attempt:
            gang.attempt.accepted.add(pod.uid)

        by_row = np.zeros(len(self._context.ledger.fleet) + 1, np.bool_)
        by_row[rows[passes]] = True
        unknown = frozenset(compress(names, (passes & (rows < 0)).tolist())) if by_row[-1] else frozenset()
        self._approved[pod.uid] = np.packbits(by_row[:-1]).tobytes(), unknown
        return _sorted_out(names, suitable, room, held)

    def preview(self, seen: Pod, names: Sequence[str]) -> Filtered:
        """What filter would say, without taking the pod in or approving anything."""
        context = self._context
        pod, gang = context.cluster.pods.get(seen.uid), context.cache.of.get(seen.uid)
        if gang and gang.attempt and seen.uid in gang.attempt.nodes and not gang.solo:
            return _only(gang.attempt.nodes[seen.uid], names)
        pod, declaration = resolve(
            context.cluster.as_decoded(seen.uid) if pod else seen, context.cluster.objects.get, context.settings
        )
        if declaration.name or declaration.terms.error or self._over_quota(pod):
            return Filtered(unresolvable=dict.fromkeys(names, WAITING))
        return _sorted_out(names, *self._check(pod, self._rows(names)))

    def prioritize(self, seen: Pod, names: Sequence[str]) -> list[int]:
        context = self._context
        pod, gang = context.cluster.pods.get(seen.uid, seen), context.cache.of.get(seen.uid)
        if gang and not gang.solo:
            planned = gang.attempt and gang.attempt.nodes.get(pod.uid)
            return [TOP_SCORE if name == planned else 0 for name in names]
        view, rows = context.ledger.view(context.lone_claimant(pod)), self._rows(names)
        scores = np.zeros(len(names), np.int64)
        if len(view.fleet):
            fitting = (rows >= 0) & (view.slots(pod.shape)[rows] > 0)
            scores[fitting] = score_nodes(view, pod.shape, rows[fitting], context.mix)
        listed: list[int] = scores.tolist()
        return listed

    def bind(self, uid: str, namespace: str, name: str, node: str) -> str | None:
        """An error; empty if the pod is already there; or None if an Answer will follow."""
        context = self._context
        pod, gang = context.cluster.pods.get(uid), context.cache.of.get(uid)
        if pod is None or (pod.namespace, pod.name) != (namespace, name):
            return f"berth: pod {namespace}/{name} with that UID is gone, or never came through filter"
        if pod.node:
            return "" if pod.node == node else f"berth: the pod is already bound to {pod.node}"
        if sent_to := self._attempts.in_flight(uid):
            return None if sent_to == node else f"berth: the pod is being bound to {sent_to}"
        if not context.active or not pod.pending:
            return INACTIVE if pod.pending else "berth: the pod has ended or is being deleted"
        if gang and not gang.solo:
            return (
                self._attempts.arrive(gang, gang.attempt, uid, node) if gang.attempt else "berth: the gang has no plan"
            )

        rows = self._rows([node])
        bits, unknown = self._approved.get(uid, (b"", frozenset()))
        row = int(rows[0])
        if node not in unknown and not (0 <= row < 8 * len(bits) and bits[row // 8] << row % 8 & 0x80):
            return f"berth: filter did not approve node {node} for this pod"
        suitable, room, _ = self._check(pod, rows)
        overfull = row >= 0 and not context.ledger.unused().has_room(node, pod.shape.requests)
        if not (suitable[0] and room[0]) or overfull or self._over_quota(pod) or (gang and gang.blocked):
            self._enlist(pod)
            return f"berth: node {node} can no longer take the pod"
        self._attempts.send(Bind(pod, node))
        if gang:
            context.cache.remove(uid)
        return None

    def preempt(self, seen: Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        """The nodes on which kube-scheduler's own preemption may go on: none where it acts for or against a gang."""
        context = self._context
        gang = context.cache.of.get(seen.uid)
        own = context.ledger.holds_of(gang.id).values() if gang else ()
        if not context.active or (gang and not gang.solo) or any(hold.kind is HoldKind.PREEMPTION for hold in own):
            return []
        claimant = context.lone_claimant(context.cluster.pods.get(seen.uid, seen))
        held = {hold.node for hold in context.ledger.holds() if not hold.yields_to(claimant)}
        return [node for node, uids in victims.items() if node not in held and context.cache.of.keys().isdisjoint(uids)]


def _sorted_out(names: Sequence[str], suitable: Flags, room: Flags, held: Flags) -> Filtered:
    def among(flags: Flags) -> Iterable[str]:
        return compress(names, flags.tobytes()) if flags.any() else ()

    failed = dict.fromkeys(among(suitable & ~room & ~held), NO_ROOM)
    failed.update(dict.fromkeys(among(suitable & held), HELD))
    return Filtered(list(among(suitable & room)), failed, dict.fromkeys(among(~suitable), UNSUITABLE))


def _only(node: str | None, names: Sequence[str]) -> Filtered:
    others = dict.fromkeys(names, ELSEWHERE)
    return Filtered([node] if node and others.pop(node, None) else [], unresolvable=others)


def _refuse(seen: Pod, names: Sequence[str], why: str) -> Filtered:
    """The reply that names every node is large, so a first refusal is spared it."""
    return Filtered(everywhere=why) if seen.refusal else Filtered(unresolvable=dict.fromkeys(names, why))
