"""Carries one plan out: reserve, nominate, wait at bind, bind all."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.engine.binding.binder import Binder
from scheduler.engine.binding.direct import Direct
from scheduler.engine.binding.records import binding_record, plan_record
from scheduler.engine.binding.run_clocks import RunClocks
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.attempt import Attempt
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Answer, Bind, Nominate
from scheduler.model.cards import shares_in
from scheduler.model.decisions import Decided
from scheduler.model.formats import BindingRecord
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.model.resources import NVIDIA_GPU
from scheduler.model.retry import Backoff
from scheduler.model.settings import Settings
from scheduler.model.text import listed
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, CLAIMING, VACANCIES, Reservation, ReservationKind

BINDS_AT_ONCE = 1024
"""Booking this many takes about 20 ms. A larger gang's reservation is turned into binds over several passes."""
_SAMPLE_FLOOR = 100
"""kube-scheduler stops looking at this many feasible nodes at the least, so a shorter list is all there is."""
_TRANSIENT = 1.0
"""A refusal can come of an event that kube-scheduler has yet to see. It counts once it has lasted this long."""
_BETWEEN_NUDGES = Backoff(0.5, 8.0)
_BOUNCE = 0.1
"""Long enough for kube-scheduler to write its refusal, which can erase a nomination that came meanwhile."""
_ABOUT_NODES = re.compile(r"nodes are available: \d")
"""kube-scheduler counts the nodes for each reason, unless the fault is the pod's own, such as an unbound claim."""
_ABOUT_PODS = re.compile(r"pods? (anti-)?affinity rules|topology spread constraints")
"""After these it may not try a pod again for five minutes. It is not woken by a nudge, by a member that only waits at
bind, or in 1.34 by the going of a pod whose own anti-affinity was in the way."""
_NUDGES_BEFORE_TAKING_OVER = 2
_WATCH_LAG = 5.0


class Conclusion(NamedTuple):
    """How the binds of an attempt ended."""

    attempt: Attempt
    unbound: list[str]


@dataclasses.dataclass(eq=False)
class Attempts:
    _settings: Settings
    _ledger: Ledger
    _quota_check: QuotaCheck
    _binder: Binder
    _direct: Direct
    _clocks: RunClocks
    _work_queue: WorkQueue
    _outbox: Outbox

    def __post_init__(self) -> None:
        self._timing = self._settings.timing
        self._last_filtered = self._no_nudges_from = self._bound_own_at = -math.inf

    @property
    def ahead_of_kube_scheduler(self) -> bool:
        """It may have chosen a node without seeing pods that Berth has bound."""
        return self._work_queue.now() < self._bound_own_at + _WATCH_LAG

    def note_filter_call(self) -> None:
        self._last_filtered = self._work_queue.now()

    def postpone_nudges(self) -> None:
        """Nominations are still going out, or filter is lingering, so members that have not turned up are not lost."""
        self._no_nudges_from = self._work_queue.now()

    def reserve(self, gang: Gang, demand: Demand, nodes: dict[int, str], waves: Sequence[Sequence[int]]) -> None:
        """`waves` are as in a Placement."""
        ledger, now = self._ledger, self._work_queue.now()
        seats = demand.request.seats(nodes)
        binding = self._binding_record(gang, demand, seats)
        cleared = list(ledger.reservations.of(gang.id, ReservationKind.CLEARING)) if demand.starts_gang else []
        ledger.release_all(gang.id, ReservationKind.CLEARING, *CLAIMING, *AWAITING_PODS)
        taken = ledger.release_vacancies(gang.id, demand.pods)
        if absent := demand.to_keep(seats):
            moved = ledger.release_vacancies(gang.id, nodes)
            kind = ReservationKind.LATE if demand.starts_gang else ReservationKind.REPLACEMENT
            lasts = self._timing.late_members if demand.starts_gang else self._timing.replacement
            expires = max((reservation.expires for reservation in moved), default=now + lasts)
            ledger.reserve(Reservation(gang.id, kind, absent, demand.queue, expires))
        if present := {demand.pods[seat.rank].uid: seat for seat in seats if seat.rank in demand.pods}:
            records = binding, plan_record(gang, demand)
            attempt = Attempt(present, *records, gang.roster.terms, demand.starts_gang, now, now, 0, taken, cleared)
            gang.attempt = attempt
            self._reserve_in_batches(gang, attempt, demand.queue)
            attempt.own = self._direct.own_members(gang, attempt)
            if others := {rank: pod.uid for rank, pod in demand.pods.items() if pod.uid not in attempt.own}:
                uids = ([others[rank] for rank in wave if rank in others] for wave in reversed(waves))
                attempt.later_waves = [wave for wave in uids if wave] or [
                    [uid for uid in present if uid not in attempt.own]
                ]
                self._call_next_wave(gang, attempt)
        self._outbox.decided(Decided.RESERVED, gang, pods=len(nodes), spans=self._spans(seats))
        self._work_queue.add(gang)

    def _binding_record(self, gang: Gang, demand: Demand, seats: list[Seat]) -> BindingRecord:
        settings, lenders = self._quota_check.quota_snapshot.settings, self._quota_check.lenders(gang, demand, seats)
        return binding_record(settings, gang, demand, seats, self._ledger.reservations, lenders, self._work_queue.now())

    def _reserve_in_batches(self, gang: Gang, attempt: Attempt, queue: str) -> None:
        uids, expires = list(attempt.seats), self._work_queue.now() + self._timing.reservation
        for first in range(0, len(uids), BINDS_AT_ONCE):
            batch = uids[first : first + BINDS_AT_ONCE]
            reservation = Reservation(
                gang.id, ReservationKind.START, tuple(attempt.seats[uid] for uid in batch), queue, expires
            )
            self._ledger.reserve(reservation)
            attempt.unsent.append((reservation, batch))

    def _spans(self, seats: Collection[Seat]) -> dict[str, int]:
        fleet = self._ledger.fleet
        return fleet.fabric.spans(fleet.rows_of({seat.node for seat in seats}))

    def _call_next_wave(self, gang: Gang, attempt: Attempt) -> None:
        wave = attempt.later_waves.pop()
        attempt.called.update(wave)
        attempt.nudged, attempt.nudges = self._work_queue.now(), 0
        self._nominate(gang, attempt, wave)

    def _nominate(self, gang: Gang, attempt: Attempt, uids: Collection[str]) -> None:
        self._outbox.extend(Nominate(gang.roster.pending[uid], attempt.seats[uid].node) for uid in uids)

    def review(self, gang: Gang, attempt: Attempt) -> Conclusion | None:
        """Moves the attempt on with the clock and the members."""
        if attempt.committed:
            if attempt.own:
                self._bound_own_at = self._work_queue.now()
            if attempt.unsent:
                self._send_next_batch(gang, attempt)
            return None if attempt.in_flight or attempt.unsent else self._conclude(gang, attempt)
        if gang.over and not gang.roster.succeeded:
            self.abandon(gang, "its running members went away")
        elif not attempt.seats.keys() <= gang.roster.pending.keys():
            self.abandon(gang, "a member went away")
        elif gang.roster.terms != attempt.terms:
            self.abandon(gang, "the gang's terms changed")
        elif not self._ledger.reservations.of(gang.id, ReservationKind.START):
            self._time_out(gang, attempt)
        elif failure := attempt.own and self._direct.bring(gang, attempt):
            self._fail_on_volumes(gang, attempt, *failure)
        elif len(attempt.arrived) == len(attempt.seats):
            self._commit(gang, attempt)
        elif unheard := attempt.unheard:
            # The others may be waiting for their volumes, and get the whole of the reservation for that.
            self._chase(gang, attempt, unheard)
        return None

    def _chase(self, gang: Gang, attempt: Attempt, unheard: list[str]) -> None:
        now, take_over_at = self._work_queue.now(), self._direct.take_over_at(attempt)
        if now < take_over_at < math.inf:
            self._work_queue.wake(gang, take_over_at)
        elif now >= take_over_at and self._take_over(gang, attempt):
            return None
        # Members that kube-scheduler has not turned down itself may only be far back in its queue.
        turned_down = any(_own_refusal(gang.roster.pending[uid]) for uid in unheard)
        stalled_from = attempt.progressed if turned_down else max(attempt.progressed, self._last_filtered)
        if now >= (deadline := stalled_from + self._timing.bind_wait):
            return self._time_out(gang, attempt)
        due = [uid for uid, when in attempt.bounced.items() if when <= now]
        attempt.bounced = {uid: when for uid, when in attempt.bounced.items() if when > now}
        self._nominate(gang, attempt, [uid for uid in due if uid not in attempt.accepted])
        # While kube-scheduler is getting through other members, these are only queued, and a nudge is a wasted write.
        pause = _BETWEEN_NUDGES.pause(attempt.nudges)
        nudge_at = min(max(attempt.nudged, self._no_nudges_from) + pause, attempt.nudged + _BETWEEN_NUDGES.longest)
        if now >= nudge_at:
            if problem := self._unusable_node(gang, attempt) or self._overtaken(gang, attempt, unheard[0]):
                return self.abandon(gang, problem)
            asleep = any(_may_be_asleep(gang.roster.pending[uid]) for uid in unheard)
            if asleep and attempt.nudges >= _NUDGES_BEFORE_TAKING_OVER and self._take_over(gang, attempt):
                return None
            self._nominate(gang, attempt, unheard)
            attempt.nudged, attempt.nudges, nudge_at = now, min(attempt.nudges + 1, 8), now + 2 * pause
        self._work_queue.wake(gang, min(deadline, nudge_at, *attempt.bounced.values()))

    def _take_over(self, gang: Gang, attempt: Attempt) -> bool:
        """Stands in for kube-scheduler. Later waves rest on the members that it has left, so they go too."""
        if may := self._direct.may_take_over(gang, attempt):
            attempt.own |= attempt.seats.keys() - attempt.arrived
            self._work_queue.add(gang)
        return may

    def _fail_on_volumes(self, gang: Gang, attempt: Attempt, uid: str, why: str) -> None:
        now = self._work_queue.now()
        gang.setbacks.refuse(gang.roster.pending[uid].shape, {attempt.seats[uid].node: 0}, why, now)
        gang.setbacks.back_off(why, now)
        gang.setbacks.note_failed_start()
        self.abandon(gang, why)

    def _time_out(self, gang: Gang, attempt: Attempt) -> None:
        if uid := min(attempt.own - attempt.arrived, default=""):
            why = f"the volumes of {gang.roster.pending[uid].name} were not ready in time"
            return self._fail_on_volumes(gang, attempt, uid, why)
        now, missing = self._work_queue.now(), attempt.called - attempt.arrived
        stuck = [gang.roster.pending[uid] for uid in attempt.seats if uid in missing]
        why = f"kube-scheduler did not bring {listed(pod.name for pod in stuck)} to bind in time"
        if any(pod.device_claims and pod.uid in attempt.accepted for pod in stuck):
            why += f"; if its devices take over {self._timing.reservation:g} s to attach, raise timing.reservation"
        for pod in stuck:
            if (_ABOUT_NODES.search(_own_refusal(pod)) and not _misses_new_cards(pod)) or pod.uid in attempt.accepted:
                gang.setbacks.refuse(pod.shape, {attempt.seats[pod.uid].node: _most_beside(attempt, pod.uid)}, why, now)
        said = next(filter(None, map(_own_refusal, stuck)), "")
        gang.setbacks.back_off(f"{why}: {said[:400]}" if said else why, now)
        gang.setbacks.note_failed_start(unheard=not said and attempt.accepted <= attempt.arrived)
        self.abandon(gang, why)

    def stand_by(self, gang: Gang) -> None:
        """Its plan is dropped, but not the room that was cleared for it, which those ahead in line would take."""
        if (attempt := gang.attempt) is None or attempt.committed:
            return
        self.abandon(gang, "Berth has stopped deciding")
        for reservation in attempt.room_cleared:
            self._ledger.reserve(dataclasses.replace(reservation, seats=tuple(attempt.seats.values())))

    def abandon(self, gang: Gang, why: str) -> None:
        """Lets go of a plan of which nothing is bound."""
        attempt, pending = gang.attempt, gang.roster.pending
        if attempt is None or attempt.committed:
            return
        gang.attempt = None
        self._outbox.extend(Answer(uid, f"berth: plan dropped: {why}") for uid in sorted(attempt.arrived))
        self._outbox.extend(Nominate(pending[uid], "") for uid in sorted(attempt.called) if uid in pending)
        self._ledger.release_all(gang.id, ReservationKind.START)
        self._restore_vacancies(gang, attempt, attempt.seats)
        self._outbox.decided(Decided.RELEASED, gang, why=why)
        self._work_queue.add(gang)

    def _restore_vacancies(self, gang: Gang, attempt: Attempt, unbound: Collection[str]) -> None:
        if not gang.roster.live:
            return self._ledger.release_all(gang.id, *VACANCIES)
        ranks = {attempt.seats[uid].rank for uid in unbound}
        for reservation in attempt.vacancies_taken:
            if seats := tuple(seat for seat in reservation.seats if seat.rank in ranks):
                self._ledger.reserve(dataclasses.replace(reservation, seats=seats))

    def offer(self, gang: Gang, attempt: Attempt, pod: Pod, names: Collection[str]) -> str | None:
        """The planned node, if kube-scheduler offers it. `pod` is as kube-scheduler sees it."""
        node, now = attempt.seats[pod.uid].node, self._work_queue.now()
        if pod.uid not in attempt.called:
            return None
        if node in names:
            self.accept(attempt, pod.uid)
            if attempt.later_waves and len(attempt.accepted) == len(attempt.called):
                self._call_next_wave(gang, attempt)
            return node
        if attempt.committed:
            return None
        attempt.accepted.discard(pod.uid)
        attempt.bounced[pod.uid] = now + (_TRANSIENT / 2 if pod.nominated == node else _BOUNCE)
        self._work_queue.add(gang)
        if pod.nominated == node and now >= attempt.first_refused.setdefault(pod.uid, now) + _TRANSIENT:
            if not attempt.seats.keys() <= gang.roster.pending.keys():
                return None  # The review drops the plan.
            known = self._unusable_node(gang, attempt) or self._overtaken(gang, attempt, pod.uid)
            self.abandon(gang, known or self._learn_from_refusal(gang, attempt, gang.roster.pending[pod.uid], names))
        return None

    def _learn_from_refusal(self, gang: Gang, attempt: Attempt, member: Pod, names: Collection[str]) -> str:
        """For a rule that Berth does not know. Returns what happened."""
        node = attempt.seats[member.uid].node
        why = f"kube-scheduler turned down node {node} for {member.name}"
        if member.shape.unchecked:
            why += f", for a reason among: {', '.join(member.shape.unchecked)}"
        limits = dict.fromkeys(self._never_offered(member, names), 0) | {node: _most_beside(attempt, member.uid)}
        gang.setbacks.refuse(member.shape, limits, why, self._work_queue.now())
        gang.setbacks.note_failed_start()
        return why

    def _overtaken(self, gang: Gang, attempt: Attempt, uid: str) -> str:
        """Pods that came or went since the plan may have left the member against its spread or its affinity."""
        shape, node = gang.roster.pending[uid].labelled_shape, attempt.seats[uid].node
        if not (shape.rules.spread or shape.rules.affinity):
            return ""
        view = self._ledger.unused().taking(attempt.seats[other] for other in attempt.accepted)
        if view.let_in(shape)[view.fleet.rows[node]] or not gang.setbacks.take_free_retry():
            return ""
        return f"other pods have moved, and the rules between pods no longer allow node {node}"

    def accept(self, attempt: Attempt, uid: str) -> None:
        if uid not in attempt.accepted:
            attempt.accepted.add(uid)
            attempt.progressed = self._no_nudges_from = self._work_queue.now()

    def _never_offered(self, pod: Pod, names: Collection[str]) -> list[str]:
        """Saves finding them out one plan at a time."""
        if len(names) >= _SAMPLE_FLOOR:
            return []
        view = self._ledger.view()
        roomy = (view.fleet.node(row).name for row in np.flatnonzero(view.slots(pod.labelled_shape)))
        ruled_in = set(names).union(*(reservation.nodes for reservation in self._ledger.reservations))
        return [name for name in roomy if name not in ruled_in]

    def arrive(self, gang: Gang, attempt: Attempt, uid: str, node: str) -> str:
        """Why the member may not wait at bind; empty if it may."""
        if uid not in attempt.accepted or attempt.seats[uid].node != node:
            return f"berth: filter did not approve node {node} for this pod"
        if attempt.committed:
            return f"berth: {attempt.error}"
        attempt.arrived.add(uid)
        attempt.progressed = self._work_queue.now()
        if len(attempt.arrived) == 1:
            self._work_queue.add(gang)
        if len(attempt.arrived) == len(attempt.seats):
            self.review(gang, attempt)
        return ""

    def withdraw(self, gang: Gang, uid: str) -> None:
        if gang.attempt and not gang.attempt.committed:
            gang.attempt.arrived.discard(uid)
            gang.attempt.accepted.discard(uid)
            self._work_queue.add(gang)

    def _unusable_node(self, gang: Gang, attempt: Attempt) -> str:
        """Another scheduler may have taken the room, or the node may have gone; the API server checks neither."""
        view, roster = self._ledger.unused(), gang.roster
        members = ((seat, roster.pending[uid]) for uid, seat in attempt.seats.items())
        seats = [Seat(seat.rank, seat.node, pod.shape, identity=pod.identity) for seat, pod in members]
        if node := view.unseated(seats):
            return f"node {node} can no longer take its members"
        if not attempt.starts_gang or roster.live or not roster.confined:
            return ""
        return roster.split(view.fleet, {uid: seat.node for uid, seat in attempt.seats.items()})

    def _commit(self, gang: Gang, attempt: Attempt) -> None:
        if problem := self._unusable_node(gang, attempt):
            return self.abandon(gang, problem)
        if attempt.own and (doubt := self._direct.recheck_before_bind(gang, attempt)):
            if not gang.setbacks.take_free_retry():
                gang.setbacks.back_off(doubt, self._work_queue.now())
            return self.abandon(gang, doubt)
        self._send_next_batch(gang, attempt)

    def _send_next_batch(self, gang: Gang, attempt: Attempt) -> None:
        reservation, uids = attempt.unsent.pop(0)
        if reserved := reservation in self._ledger.reservations:
            self._ledger.release(reservation, filled=gang.roster.pending.keys() >= set(uids))
        else:
            attempt.error = "its reservation ran out while its binds were being sent"
        ready = {uid: None for uid in uids if reserved and uid in gang.roster.pending}
        self._outbox.extend(Answer(uid, "berth: the pod can no longer be bound") for uid in uids if uid not in ready)
        self._send_binds(gang, attempt, ready)
        if attempt.unsent:
            self._work_queue.add(gang)

    def bind_alone(self, gang: Gang, pod: Pod, node: str) -> None:
        """A lone pod goes where kube-scheduler chose, which need not be where room was reserved for it."""
        now, seat, planned = self._work_queue.now(), Seat(0, node, pod.shape), gang.attempt
        as_planned = planned and planned.seats[pod.uid].node == node
        binding = planned.binding if planned and as_planned else self._binding_record(gang, gang.demand_of(pod), [seat])
        for reservation in self._ledger.reservations.of(gang.id):
            self._ledger.release(reservation, filled=reservation.nodes == {node})
        gang.attempt = Attempt({pod.uid: seat}, binding, None, gang.roster.terms, True, now, now)
        gang.attempt.arrived.add(pod.uid)
        self._send_binds(gang, gang.attempt, [pod.uid])
        self._work_queue.add(gang)

    def _send_binds(self, gang: Gang, attempt: Attempt, uids: Iterable[str]) -> None:
        record, seats = attempt.record, [(gang.roster.pending[uid], attempt.seats[uid]) for uid in uids]
        if seats and not attempt.committed:
            ends = self._clocks.ends(gang, [pod for pod, _ in seats], self._work_queue.now())
            attempt.binding = replace(attempt.binding, ends=ends)
        attempt.committed = True
        if attempt.own:
            self._bound_own_at = self._work_queue.now()
        gang.setbacks.kube_scheduler_responded()
        binds = [
            Bind(pod, seat.node, attempt.binding, record and replace(record, rank=seat.rank)) for pod, seat in seats
        ]
        self._binder.send(gang, attempt, binds)

    def _conclude(self, gang: Gang, attempt: Attempt) -> Conclusion:
        gang.attempt, members = None, gang.roster.members
        unbound = [uid for uid in attempt.seats if uid not in members or not members[uid].node]
        self._restore_vacancies(gang, attempt, unbound)
        if unbound:
            return Conclusion(attempt, unbound)
        pod, now = members[next(iter(attempt.seats))], self._work_queue.now()
        waited = 0 if gang.waiting_since is None else round(now - gang.waiting_since, 3)
        if gang.solo:
            self._outbox.decided(Decided.POD_BOUND, gang, node=pod.node, gpus=pod.size.gpu, waited=waited)
        else:
            self._outbox.decided(
                Decided.BOUND if attempt.starts_gang else Decided.JOINED,
                gang,
                pods=len(attempt.seats),
                queue=pod.queue,
                priority=pod.priority,
                waited=waited,
                spans=self._spans(attempt.seats.values()),
            )
        gang.setbacks.clear()
        return Conclusion(attempt, [])


def _most_beside(attempt: Attempt, uid: str) -> int:
    """How many of the member's kind its node may take, now that it was refused there.

    kube-scheduler counts the members that are nominated to the node, so with several even the first can be too many.
    """
    seat = attempt.seats[uid]
    alike = {other for other, one in attempt.seats.items() if (one.node, one.shape) == (seat.node, seat.shape)} - {uid}
    return max(len(alike & attempt.accepted), 1) if alike else 0


def _may_be_asleep(pod: Pod) -> bool:
    return bool(_ABOUT_PODS.search(_own_refusal(pod))) or _misses_new_cards(pod)


def _misses_new_cards(pod: Pod) -> bool:
    """kube-scheduler wakes a pod for a node's new GPUs only if all would fit, even the resources that it ignores."""
    return bool(shares_in(pod.shape.requests)) and f"Insufficient {NVIDIA_GPU}" in _own_refusal(pod)


def _own_refusal(pod: Pod) -> str:
    """kube-scheduler's message, where it refused the pod without asking Berth."""
    return "" if "berth:" in pod.refusal else pod.refusal
