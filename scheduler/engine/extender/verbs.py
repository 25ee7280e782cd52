"""The decisions behind kube-scheduler's four calls. The watch drives the plans; these only carry them out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from scheduler.cluster.resolution import resolve
from scheduler.cluster.store import Store
from scheduler.engine.binding.attempts import Attempts
from scheduler.engine.binding.binder import Binder
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import Options, QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.reconciler import Reconciler
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import State
from scheduler.model.pod import Pod, hints_of
from scheduler.model.request import Seat
from scheduler.model.settings import NOT_URGENT
from scheduler.model.tenancy import is_infrastructure
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.score import TOP_SCORE
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.rules.census import Presence
from scheduler.placement.scoring import ShapeMix, score_nodes
from scheduler.placement.view import View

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
    error: str = ""
    """With one, kube-scheduler does not mark the pod Unschedulable, so no autoscaler buys nodes for it."""


class BindReply(NamedTuple):
    waits: bool = False
    """An Answer will follow."""
    error: str = ""


ALREADY_BOUND, WAITS = BindReply(), BindReply(waits=True)


class _Check(NamedTuple):
    """For each node offered to a lone pod."""

    suitable: Flags
    room: Flags
    reserved: Flags
    """It would have room but for reservations."""


class _Approval(NamedTuple):
    """The nodes that filter passed for a lone pod."""

    row_bits: bytes
    unknown: frozenset[str]

    def covers(self, node: str, row: int) -> bool:
        passed = 0 <= row < 8 * len(self.row_bits) and self.row_bits[row // 8] << row % 8 & 0x80
        return bool(passed) or node in self.unknown


@dataclass(eq=False)
class Verbs:
    _store: Store
    _ledger: Ledger
    _quota_check: QuotaCheck
    _cache: GangCache
    _mix: ShapeMix
    _ownership: Ownership
    _attempts: Attempts
    _binder: Binder
    _reconciler: Reconciler
    _work_queue: WorkQueue
    _approved: dict[str, _Approval] = field(default_factory=dict, init=False)
    _headed_for: dict[str, str] = field(default_factory=dict, init=False)
    """The node that each lone pod is about to be given. kube-scheduler scores the next pod before it binds this one."""

    def forget(self, uid: str) -> None:
        self._approved.pop(uid, None)
        self._headed_for.pop(uid, None)

    def filter(self, seen: Pod, names: Sequence[str]) -> Filtered:
        """`seen` is the pod as kube-scheduler has it."""
        pod = self._store.pods.get(seen.uid)
        self._headed_for.pop(seen.uid, None)
        self._attempts.note_filter_call()
        if not self._ownership.deciding:
            return _refuse(seen, names, INACTIVE)
        if pod and (node := pod.node or self._binder.node_of(pod.uid)):
            return _only(node, names)  # A repeat of a call whose reply was lost.
        if pod is None or not pod.pending:
            return _refuse(seen, names, WAITING)
        gang = self._cache.of[pod.uid]
        if gang.state is State.UNQUEUED or (gang.solo and gang.attempt):
            return self._filter_lone(gang, pod, seen, names)
        if gang.attempt and pod.uid in gang.attempt.seats:
            return _only(self._attempts.offer(gang, gang.attempt, seen, names), names)
        return _refuse(seen, names, WAITING)

    def is_filling_up(self, gang: Gang) -> bool:
        """Its members are coming right now, so a moment's wait in filter may spare each of them a refusal."""
        if gang.solo or gang.attempt or gang.arrivals is None:
            return False
        (first, latest), now = gang.arrivals, self._work_queue.now()
        gathering = gang in self._work_queue or gang.state is State.GATHERING
        return gathering and now < latest + _JOINING_GAP and now < first + LONGEST_LINGER

    def _rows(self, names: Sequence[str]) -> Ints:
        return np.fromiter(map(self._ledger.fleet.rows.get, names, repeat(-1)), np.int64, len(names))

    def _options_for(self, pod: Pod) -> Options:
        gang = self._cache.of.get(pod.uid)
        return self._quota_check.options_for(gang, gang.demand_of(pod) if gang else Demand.of_pod(pod))

    def _over_limit(self, pod: Pod) -> bool:
        return bool(self._store.settings.queues) and self._options_for(pod).rejection is not None

    def _view(self, pod: Pod) -> View:
        """Of the first way that has room anywhere, since kube-scheduler may offer only a sample of the nodes."""
        settings = self._store.settings
        avoids_some = pod.avoided or pod.share_limits or settings.tree.model_keys(pod.queue)
        if not (self._ledger.reservations or settings.bookings or avoids_some):
            return self._ledger.view()
        gang, demand = self._cache.of.get(pod.uid), Demand.of_pod(pod)
        options = self._options_for(pod).options or self._quota_check.quota_snapshot.choices(
            gang.id if gang else None, demand
        )
        *preferred, last = map(self._quota_check.view, options)
        return next((view for view in preferred if view.slots(pod.labelled_shape).any()), last)

    def _check(self, pod: Pod, rows: Ints) -> _Check:
        """A pod without GPUs is refused only room that is held or booked."""
        ledger, shape, known = self._ledger, pod.shape, rows >= 0
        view = self._view(pod)
        if not len(view.fleet):
            return _Check(known | (not shape.accelerated), ~known, known)
        room = view.room_for(shape)[rows] > 0
        reserved = (
            known & ~room & (ledger.unused().room_for(shape)[rows] > 0) if ledger.reservations else np.zeros_like(known)
        )
        if (gang := self._cache.of.get(pod.uid)) and gang.attempt and pod.uid in gang.attempt.seats:
            # Room that is being cleared is reserved on top of its victims, and would seem to take this seat too.
            seat = gang.attempt.seats[pod.uid]
            own = reserved & (rows == view.fleet.rows.get(seat.node, -1))
            room, reserved = room | own, reserved & ~own
        reserved_pods = view.occupancy.reserved if shape.rules else view.occupancy.reserved.repelling
        if reserved_pods.reservations:  # kube-scheduler applies the rules to the pods that it sees, but not to these.
            labelled = pod.labelled_shape
            barred = known & (view.let_in(labelled)[rows] == 0) & (ledger.unused().let_in(labelled)[rows] > 0)
            room, reserved = room & ~barred, reserved | barred
        for closed in view.closed_to(shape).values():
            room, reserved = room & ~closed[rows], reserved | (known & closed[rows])
        if shape.accelerated:
            return _Check(known & view.fleet.eligible(shape)[rows], room, reserved)
        return _Check(np.ones_like(known), ~reserved, reserved)

    def _filter_lone(self, gang: Gang, pod: Pod, seen: Pod, names: Sequence[str]) -> Filtered:
        rows = self._rows(names)
        check = self._check(pod, rows)
        passes = check.suitable & check.room
        if not passes.any() or (not gang.attempt and self._over_limit(pod)):
            if gang.attempt:
                self._attempts.offer(gang, gang.attempt, seen, names)
                self._attempts.withdraw(gang, pod.uid)  # Even if kube-scheduler offered its node, Berth now refuses it.
            self._reconciler.enqueue(gang)
            if seen.refusal or passes.any():
                return _refuse(seen, names, WAITING)
        elif gang.attempt:
            self._attempts.accept(gang.attempt, pod.uid)

        by_row = np.zeros(len(self._ledger.fleet) + 1, np.bool_)
        by_row[rows[passes]] = True
        unknown = frozenset(compress(names, (passes & (rows < 0)).tolist())) if by_row[-1] else frozenset()
        self._approved[pod.uid] = _Approval(np.packbits(by_row[:-1]).tobytes(), unknown)
        filtered = _sorted_out(names, check)
        if len(filtered.passed) == 1:  # Prioritize is then not called.
            self._headed_for[pod.uid] = filtered.passed[0]
        return filtered

    def preview(self, seen: Pod, names: Sequence[str]) -> Filtered:
        """What filter would say, without taking the pod in or approving anything."""
        store, gang = self._store, self._cache.of.get(seen.uid)
        if gang and gang.attempt and seen.uid in gang.attempt.seats and not gang.solo:
            return _only(gang.attempt.seats[seen.uid].node, names)
        decoded = store.as_decoded(seen.uid) if seen.uid in store.pods else seen
        pod, declaration = resolve(decoded, store.objects.get, store.settings)
        if (
            declaration.name
            or declaration.terms.error
            or declaration.terms.held
            or declaration.terms.after
            or self._over_limit(pod)
        ):
            return Filtered(unresolvable=dict.fromkeys(names, WAITING))
        return _sorted_out(names, self._check(pod, self._rows(names)))

    def prioritize(self, seen: Pod, names: Sequence[str]) -> list[int]:
        pod, gang = self._store.pods.get(seen.uid, seen), self._cache.of.get(seen.uid)
        if not self._ownership.deciding:
            return [0] * len(names)
        if gang and not gang.solo:
            seat = gang.attempt.seats.get(pod.uid) if gang.attempt else None
            return [TOP_SCORE if seat and name == seat.node else 0 for name in names]
        view = self._view(pod)
        rows, scores = self._rows(names), np.zeros(len(names), np.int64)
        if len(view.fleet):
            fitting = (rows >= 0) & (view.slots_without_rules(pod.shape)[rows] > 0)
            if pod.shape.preferences or pod.siblings:
                view = view.taking(self._seats_on_their_way(pod), Presence.PLANNED)
            scores[fitting] = score_nodes(view, pod.shape, rows[fitting], self._mix, hints_of([pod]))
        if pod.uid in self._approved and scores.any():
            self._headed_for[pod.uid] = names[int(scores.argmax())]
        listed: list[int] = scores.tolist()
        return listed

    def _seats_on_their_way(self, newcomer: Pod) -> Iterable[Seat]:
        """Of the other lone pods. One that has an attempt is in the ledger already."""
        for uid, node in self._headed_for.items():
            if uid != newcomer.uid and (gang := self._cache.of.get(uid)) and not gang.attempt:
                yield Seat(0, node, self._store.pods[uid].labelled_shape)

    def bind(self, uid: str, namespace: str, name: str, node: str) -> BindReply:
        pod = self._store.pods.get(uid)
        if pod is None or (pod.namespace, pod.name) != (namespace, name):
            return BindReply(error=f"berth: pod {namespace}/{name} with that UID is gone, or never came through filter")
        if pod.node:
            return (
                ALREADY_BOUND if pod.node == node else BindReply(error=f"berth: the pod is already bound to {pod.node}")
            )
        if sent_to := self._binder.node_of(uid):
            return WAITS if sent_to == node else BindReply(error=f"berth: the pod is being bound to {sent_to}")
        if not pod.pending:
            return BindReply(error="berth: the pod has ended or is being deleted")
        if not self._ownership.deciding:
            return BindReply(error=INACTIVE)
        gang = self._cache.of[uid]
        if gang.solo:
            error = self._bind_lone(gang, pod, node)
        else:
            error = (
                self._attempts.arrive(gang, gang.attempt, uid, node) if gang.attempt else "berth: the gang has no plan"
            )
        return BindReply(error=error) if error else WAITS

    def _bind_lone(self, gang: Gang, pod: Pod, node: str) -> str:
        """Why it is not sent to the node; empty if it is."""
        rows = self._rows([node])
        if pod.uid not in self._approved or not self._approved[pod.uid].covers(node, int(rows[0])):
            return f"berth: filter did not approve node {node} for this pod"
        check = self._check(pod, rows)
        overfull = rows[0] >= 0 and not self._ledger.unused().has_room(node, pod.shape.requests)
        failed = gang.blocked or (gang.attempt and gang.attempt.committed)
        unseen = self._attempts.ahead_of_kube_scheduler and rows[0] >= 0
        barred = unseen and not self._ledger.unused().let_in(pod.labelled_shape)[rows[0]]
        if not (check.suitable[0] and check.room[0]) or overfull or barred or failed or self._over_limit(pod):
            self._reconciler.enqueue(gang)
            return f"berth: node {node} can no longer take the pod"
        self._attempts.bind_alone(gang, pod, node)
        return ""

    def preempt(self, seen: Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        """The nodes on which kube-scheduler's own preemption may go on: none where it acts for or against a gang."""
        gang, reservations = self._cache.of.get(seen.uid), self._ledger.reservations
        if not self._ownership.deciding or (
            gang and (not gang.solo or reservations.of(gang.id, ReservationKind.CLEARING))
        ):
            return []
        pod = self._store.pods.get(seen.uid, seen)
        claimant, view = self._quota_check.claimant(gang, Demand.of_pod(pod)), self._view(pod)
        reserved = {
            node for reservation in reservations if not reservation.yields_to(claimant) for node in reservation.nodes
        }
        for closed in view.closed_to(pod.shape).values():
            reserved.update(view.fleet.node(row).name for row in np.flatnonzero(closed & view.fleet.present))
        running = {node: filter(None, map(self._store.pods.get, uids)) for node, uids in victims.items()}
        reserved.update(node for node, pods in running.items() if any(self._is_protected(one, pod) for one in pods))
        return [
            node for node, uids in victims.items() if node not in reserved and self._cache.of.keys().isdisjoint(uids)
        ]

    def _is_protected(self, victim: Pod, preemptor: Pod) -> bool:
        """kube-scheduler goes by priority alone, which says nothing between queues."""
        settings = self._store.settings
        if self._work_queue.now() < victim.running_since + settings.tree.min_runtime(victim.queue):
            return True
        urgent = settings.urgency(preemptor.queue, preemptor.priority) > NOT_URGENT
        return not (victim.queue == preemptor.queue or urgent or is_infrastructure(preemptor, settings))


def _sorted_out(names: Sequence[str], check: _Check) -> Filtered:
    def among(flags: Flags) -> Iterable[str]:
        return compress(names, flags.tobytes()) if flags.any() else ()

    suitable, room, reserved = check
    failed = dict.fromkeys(among(suitable & ~room & ~reserved), NO_ROOM)
    failed.update(dict.fromkeys(among(suitable & reserved), HELD))
    return Filtered(list(among(suitable & room)), failed, dict.fromkeys(among(~suitable), UNSUITABLE))


def _only(node: str | None, names: Sequence[str]) -> Filtered:
    others = dict.fromkeys(names, ELSEWHERE)
    return Filtered([node] if node and others.pop(node, None) else [], unresolvable=others)


def _refuse(seen: Pod, names: Sequence[str], why: str) -> Filtered:
    """The reply that names every node is large, so a first refusal is spared it."""
    return Filtered(everywhere=why) if seen.refusal else Filtered(unresolvable=dict.fromkeys(names, why))
