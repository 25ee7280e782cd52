"""The one way in which Berth removes running pods: with an owner, a deadline, and a result for each pod.

Evictions are all tried dry before any is made. Once one is made, those that are refused are retried, since stopping
halfway would cost the victims their work and gain the newcomer nothing.

Jobs that take notice are told after the dry round, and each goes once it has saved. The others go with the last.

Where a pod's controller can be suspended, that takes the place of its real eviction or deletion. The dry eviction is
still made, so that the API server judges the disruption budgets by its own rules.
"""

import math
from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.notices import RENEWAL_SECONDS, Notices
from scheduler.engine.eviction.suspension_records import LONGEST_WHY, SuspensionRecords
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Requester, WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.gangs.gang import Gang
from scheduler.model.actions import (
    WITHHELD,
    Announcement,
    Decision,
    Note,
    Refusal,
    Removal,
    Remove,
    SetSuspended,
    Step,
    Subject,
)
from scheduler.model.decisions import Decided
from scheduler.model.formats import VERSION, StopRecord
from scheduler.model.pod import Pod
from scheduler.model.retry import RETRY

RETRY_SECONDS = 60.0
EXIT_MARGIN = 60.0
"""How long past its grace period a pod is still expected to go."""
LONGEST_GRACE = 3600.0
USUAL_GRACE = 30
TIME_TO_SUSPEND = USUAL_GRACE + EXIT_MARGIN
"""For a controller to begin deleting its pods, which does not depend on their grace periods."""
_PODS_PER_SECOND = 4
"""The MPI Operator, which is the slowest, makes five calls a second."""
_CANNOT_RESUME = "; its Job sets no completions and a pod has succeeded, so it cannot resume and this work is lost"
_JUDGING_SHARE = 0.1
"""Of the time, for checking that a large eviction is still justified while its writes go out."""


def overdue_at(pod: Pod) -> float:
    """From then on, the room of a terminating pod is not counted on."""
    due = math.inf if pod.deletion_due is None else pod.deletion_due
    return due - max(pod.grace - LONGEST_GRACE, 0) + EXIT_MARGIN


def longest_exit(pods: Collection[Pod]) -> float:
    return min(max((pod.grace for pod in pods), default=0), LONGEST_GRACE) + EXIT_MARGIN + operator_time(len(pods))


def operator_time(pods: int) -> float:
    """What an operator needs to delete or to create so many, beyond the margin that every deadline has."""
    return max(pods / _PODS_PER_SECOND - EXIT_MARGIN / 2, 0)


class Evictions:
    def __init__(
        self,
        store: Store,
        cache: GangCache,
        records: SuspensionRecords,
        notices: Notices,
        work_queue: WorkQueue,
        outbox: Outbox,
        ownership: Ownership,
    ) -> None:
        self._records, self._notices = records, notices
        self._store, self._cache, self._work_queue, self._outbox, self._ownership = (
            store,
            cache,
            work_queue,
            outbox,
            ownership,
        )
        self._of_owner: dict[Requester, Eviction] = {}
        self._of_pod: dict[str, Eviction] = {}
        self._sent: dict[Remove | SetSuspended, Eviction] = {}
        self._removed: dict[str, float] = {}
        """Until the watch shows them terminating, with when each is overdue."""
        self._reprieved: set[str] = set()
        """They ran on after a suspension, so another that is not Berth's says nothing of them."""
        self._newly_reprieved: list[Pod] = []
        self.version = 0

    @property
    def spoken_for(self) -> frozenset[str]:
        return frozenset(self._removed).union(self._of_pod)

    @property
    def not_suspendable(self) -> frozenset[str]:
        return self._records.denied

    def speaks_for(self, uid: str) -> bool:
        return uid in self._removed or uid in self._of_pod

    def is_under_way(self, uid: str) -> bool:
        return uid in self._of_pod

    def is_removing(self, uid: str) -> bool:
        """For real, and not only dry."""
        eviction = self._of_pod.get(uid)
        is_real = eviction is not None and eviction.how is not Removal.DRY_EVICTION and uid not in eviction.held_back
        return is_real or uid in self._removed

    def is_doomed(self, uid: str) -> bool:
        """Past calling off. Until the first pod of an eviction has gone, the newcomer may yet find other room."""
        eviction = self._of_pod.get(uid)
        begun = eviction and (eviction.removed or eviction.how is Removal.DELETION) and uid not in eviction.held_back
        return uid in self._removed or bool(begun)

    @property
    def awaiting_results(self) -> bool:
        return bool(self._sent)

    def leaving(self) -> list[Pod]:
        """The pods whose room will soon be free."""
        now, pods = self._work_queue.now(), self._store.pods
        overdue = self._removed | {uid: overdue_at(pods[uid]) for uid in self._store.terminating}
        return [pods[uid] for uid in sorted(overdue) if now < overdue[uid]]

    def begin(self, eviction: Eviction) -> None:
        self.cancel(eviction.owner)
        self._of_owner[eviction.owner] = eviction
        self._of_pod |= dict.fromkeys(eviction.remaining, eviction)
        if eviction.how is Removal.DRY_EVICTION or not self._waits_for_notice(eviction):
            self._send_round(eviction)

    # Notice.

    def notice_ends(self, owner: Requester) -> float | None:
        """Of the victims that are waited for, for its sake."""
        eviction = self._of_owner.get(owner)
        if not (eviction and eviction.notices and eviction.held_back):
            return None
        return max(notice.stop_at for notice in eviction.notices.values())

    def _waits_for_notice(self, eviction: Eviction) -> bool:
        """Gives it, the first time. False if there are pods that may go now."""
        if eviction.notices is None:
            self._give_notice(eviction)
            if eviction.notices:
                eviction.held_back = set(eviction.remaining)
                self._look_at_notices_later(eviction)
                self._work_queue.add(*[eviction.owner] if isinstance(eviction.owner, Gang) else ())
        if eviction.held_back:
            eviction.let_go(self._work_queue.now())
        eviction.busy = not eviction.only_waits
        return not eviction.busy

    def _give_notice(self, eviction: Eviction) -> None:
        going = (pod for uid, pod in eviction.remaining.items() if eviction.notices is None or uid in eviction.notices)
        eviction.notices = self._notices.give(going, eviction.message, longest=eviction.longest_notice)

    def _look_at_notices_later(self, eviction: Eviction) -> None:
        now = self._work_queue.now()
        ends = (notice.stop_at for notice in (eviction.notices or {}).values() if notice.stop_at > now)
        when = min([now + RENEWAL_SECONDS, *ends])
        self._work_queue.call_at(when, eviction.owner, partial(self._look_at_notices, eviction))

    def _look_at_notices(self, eviction: Eviction) -> None:
        if eviction.ended:
            return None
        self._look_at_notices_later(eviction)
        if not (eviction.busy or (self._ownership.deciding and self._is_justified(eviction))):
            return self.cancel(eviction.owner)
        if self._ownership.deciding:
            self._give_notice(eviction)
        return self._go_on(eviction)

    def notice_answered(self) -> None:
        for eviction in self._of_owner.values():
            if eviction.held_back:
                self._work_queue.call_at(-math.inf, eviction.owner, partial(self._go_on, eviction))

    def _go_on(self, eviction: Eviction) -> None:
        if eviction.ended or eviction.busy or not self._ownership.deciding:
            return None
        if not eviction.remaining:
            return self._end(eviction)
        if not self._waits_for_notice(eviction):
            eviction.passed.clear()  # The disruption budgets may have changed since the dry round.
            eviction.give_up_at, eviction.failures = math.inf, 0
            self._send_round(eviction)
        return None

    # Rounds of writes.

    def kind_for(self, owner: Requester) -> Removal | None:
        """What is under way for its sake."""
        return self._of_owner[owner].how if owner in self._of_owner else None

    def cancel(self, owner: Requester) -> None:
        if eviction := self._of_owner.get(owner):
            eviction.refused = {}
            self._end(eviction)

    def _send_round(self, eviction: Eviction) -> None:
        dry = eviction.how is Removal.DRY_EVICTION
        remaining = {uid: pod for uid, pod in eviction.remaining.items() if dry or uid not in eviction.held_back}
        stops = [stop for stop in eviction.stops.values() if any(pod.uid in remaining for pod in stop.pods)]
        by_controller = {pod.uid for stop in stops for pod in stop.pods if not dry}
        step, signer = Step.DRY_SUSPEND if dry else Step.SUSPEND, self._store.signer
        writes: dict[str, Remove | SetSuspended] = {
            stop.job.uid: SetSuspended(
                stop.job, step, replace(stop.record, reason=eviction.why(stop.pods[0])[0]), signer
            )
            for stop in stops
        }
        for uid, pod in remaining.items():
            if uid not in by_controller and not (dry and uid in eviction.forced):
                how = Removal.DELETION if uid in eviction.forced else eviction.how
                writes[uid] = Remove(pod, how, eviction.grace, None if dry else self._stop_record(eviction, pod))
        if dry:
            writes = {uid: write for uid, write in writes.items() if uid not in eviction.passed}
        eviction.refused, eviction.unanswered = {}, set(writes)
        if not writes:
            return self._round_ended(eviction)
        self._sent |= dict.fromkeys(writes.values(), eviction)
        self._outbox.extend(writes.values())
        self._touch_victims(eviction)

    def _stop_record(self, eviction: Eviction, pod: Pod) -> StopRecord | None:
        if pod.terminating or not pod.shape.accelerated:
            return None
        reason, message = eviction.why(pod)
        why = self._outbox.as_shown_in(pod.namespace, message)[:LONGEST_WHY]
        return StopRecord(VERSION, self._work_queue.now(), reason, why, eviction.room_for)

    def clear_to_send(self, write: Remove | SetSuspended) -> bool:
        """Judged at the moment of the write, which may have queued. One that is no longer justified ends here."""
        eviction = self._sent.get(write)
        if eviction is None or eviction.ended or not self._ownership.deciding:
            return False
        if (began := self._work_queue.now()) >= eviction.judge_after:
            if not self._is_justified(eviction):
                self.cancel(eviction.owner)
            eviction.judge_after = began + (self._work_queue.now() - began) / _JUDGING_SHARE
        return not eviction.ended

    def _is_justified(self, eviction: Eviction) -> bool:
        try:
            return eviction.justified(eviction)
        except Exception as error:
            self._work_queue.fail(eviction.owner, error)
            return False

    def _tell_owner(self, eviction: Eviction) -> None:
        try:
            eviction.on_progress(eviction)
        except Exception as error:
            self._work_queue.fail(eviction.owner, error)

    def awaits(self, write: Remove | SetSuspended) -> bool:
        return write in self._sent

    def finished(self, remove: Remove, refusal: Refusal | None) -> None:
        eviction, uid = self._sent.pop(remove), remove.pod.uid
        if refusal is None and remove.how is not Removal.DRY_EVICTION:
            self._count_removed(eviction, remove.pod)
        if eviction.ended:
            return
        if refusal and refusal is not WITHHELD and uid in eviction.remaining:
            eviction.refused[uid] = refusal
        self._answered(eviction, uid, refusal)

    def _answered(self, eviction: Eviction, uid: str, refusal: Refusal | None) -> None:
        eviction.unanswered.discard(uid)
        if eviction.how is Removal.DRY_EVICTION:
            if refusal is None:
                eviction.passed.add(uid)
            elif not refusal.passing:  # If a suspension was denied, the next search may spare part of the job.
                return self._end(eviction)
        if not eviction.unanswered:
            self._round_ended(eviction)

    def suspension_finished(self, write: SetSuspended, refusal: Refusal | None) -> None:
        eviction, uid = self._sent.pop(write), write.job.uid
        if refusal is None and write.step is Step.SUSPEND:
            self._count_suspended(eviction, uid)
        elif refusal and refusal.denied:
            self._records.deny(uid)
            eviction.stops.pop(uid, None)
        if eviction.ended:
            return
        if refusal and refusal is not WITHHELD and uid in eviction.stops:
            eviction.refused |= {pod.uid: refusal for pod in eviction.stops[uid].pods if pod.uid in eviction.remaining}
        self._answered(eviction, uid, refusal)

    def _count_suspended(self, eviction: Eviction, job_uid: str) -> None:
        if stop := eviction.stops.pop(job_uid, None):
            self._outbox.add(
                Decision(Decided.SUSPENDED, stop.job.full_name, {"kind": stop.job.kind, "why": stop.record.why})
            )
            if stop.record.ended:  # Its pods will soon have gone, and no placeholder speaks for it.
                subject = Subject(stop.job.kind, stop.job.namespace, stop.job.name, stop.job.uid)
                reason = eviction.why(stop.pods[0])[0]
                self._outbox.add(Announcement(subject, reason, f"suspended for good, as {stop.record.why}"))
            delay = operator_time(len(stop.pods))
            self._records.expect_stopped(job_uid, self._work_queue.now() + TIME_TO_SUSPEND + delay)
            for pod in stop.pods:
                self._count_removed(eviction, pod, delay)

    def follow_job(self, old: Pod | None, new: Pod | None) -> None:
        """The pods of a suspended job are as good as evicted, whoever suspended it, and until it is resumed."""
        if old and old.job and new and new.live and (new.job and new.job.uid) != old.job.uid:
            self._reprieve(new)  # It has been given another owner, or none.
        if not (new and new.job):
            return
        # A pod that is bound under a suspended job most likely shows that the watch of jobs has yet to see it resumed.
        was_suspended = bool(old and (old.live or old.pending) and old.job and old.job.suspended)
        if new.job.suspended and not was_suspended:
            if (eviction := self._of_pod.get(new.uid)) and eviction.how is not Removal.DRY_EVICTION:
                self._count_suspended(eviction, new.job.uid)  # The watch is ahead of the reply.
            if new.live and new.uid not in self._reprieved:
                self._removed.setdefault(new.uid, self._work_queue.now() + TIME_TO_SUSPEND)
                self._records.expect_stopped(new.job.uid, self._removed[new.uid])
                self.version += 1
        elif was_suspended and new.live and not (new.job.suspended or new.job.finished):
            self._reprieve(new)

    def take_reprieved(self) -> list[Pod]:
        """The pods that were counted as leaving, and run on."""
        for pod in self._records.take_overdue():
            self._reprieve(pod)
        pods, self._newly_reprieved = self._newly_reprieved, []
        return pods

    @property
    def next_due(self) -> float:
        return -math.inf if self._newly_reprieved else self._records.next_due

    def _reprieve(self, pod: Pod) -> None:
        if self._removed.pop(pod.uid, None) is not None:
            self.version += 1
            self._reprieved.add(pod.uid)
            self._newly_reprieved.append(pod)
            self._store.budgets.refund(pod.uid)
            self._work_queue.add(*filter(None, [self._cache.of.get(pod.uid)]))

    def _count_removed(self, eviction: Eviction, pod: Pod, delay: float = 0) -> None:
        lost = _CANNOT_RESUME if pod.job and pod.job.ends_if_stopped else ""
        reason, message = eviction.why(pod)
        self._outbox.add(Note(pod, reason, message + lost))
        if pod.uid in self._store.pods and self._store.pods[pod.uid].live:
            self._removed[pod.uid] = self._work_queue.now() + longest_exit([pod]) + delay
        eviction.removed += 1
        if eviction.removed == 1:
            self._touch_victims(eviction)
        self._drop(eviction, pod.uid)
        if not eviction.ended:
            self._tell_owner(eviction)

    def _round_ended(self, eviction: Eviction) -> None:
        now = self._work_queue.now()
        if not eviction.remaining:
            self._end(eviction)
        elif eviction.how is Removal.DRY_EVICTION and not eviction.refused:
            if not (self._ownership.deciding and self._is_justified(eviction)):
                return self._end(eviction)
            if self._waits_for_notice(eviction):
                return None
            eviction.how, eviction.give_up_at, eviction.failures = Removal.EVICTION, math.inf, 0
            for pod in eviction.remaining.values():
                self._store.budgets.spend(pod)
            self._tell_owner(eviction)
            self._send_round(eviction)
        elif eviction.how is not Removal.DRY_EVICTION and eviction.only_waits:
            eviction.busy = False
            self._go_on(eviction)
        elif now >= eviction.give_up_at:
            self._end(eviction)
        else:
            eviction.give_up_at = min(eviction.give_up_at, now + RETRY_SECONDS)
            asked = max((refusal.retry_after for refusal in eviction.refused.values()), default=0)
            pause, eviction.failures = RETRY.pause(eviction.failures, asked), eviction.failures + 1
            self._work_queue.call_at(
                min(now + pause, eviction.give_up_at), eviction.owner, partial(self._retry, eviction)
            )

    def _retry(self, eviction: Eviction) -> None:
        if eviction.ended:
            return
        if eviction.remaining and self._ownership.deciding:
            self._send_round(eviction)
        else:
            self._round_ended(eviction)

    def _end(self, eviction: Eviction) -> None:
        eviction.ended = True
        eviction.refused = {uid: refusal for uid, refusal in eviction.refused.items() if not refusal.passing}
        del self._of_owner[eviction.owner]
        for uid in eviction.remaining:
            del self._of_pod[uid]
            self._store.budgets.refund(uid)
        self._touch_victims(eviction)
        self._tell_owner(eviction)

    def _drop(self, eviction: Eviction, uid: str) -> None:
        self.version += 1
        if eviction.remaining.pop(uid, None) and not eviction.ended:
            del self._of_pod[uid]

    def _touch_victims(self, eviction: Eviction) -> None:
        self.version += 1
        self._work_queue.add(*(self._cache.of[uid] for uid in eviction.remaining if uid in self._cache.of))

    def pod_stopped(self, uid: str) -> None:
        """It is terminating, has ended or has gone, whether by Berth's doing or not."""
        self._removed.pop(uid, None)
        self._reprieved.discard(uid)
        if eviction := self._of_pod.get(uid):
            self._drop(eviction, uid)
