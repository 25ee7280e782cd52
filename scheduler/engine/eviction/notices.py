"""Tells a job when it will be stopped, and hears that it has saved.

A notice stands only while something keeps asking for it, and is otherwise withdrawn. It outlives by a moment the stop
that it was given for, so that a stop which is planned again, or by a new leader, carries it on with the same deadline.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial

from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import Chore, WorkQueue
from scheduler.gangs.cache import GangCache
from scheduler.model import keys
from scheduler.model.actions import Annotate, Note, Subject
from scheduler.model.pod import Pod
from scheduler.model.tenancy import may_stop
from scheduler.model.text import timestamp

RENEWAL_SECONDS = 4.0
"""How often whoever wants a notice to stand must ask for it again."""
_LAPSE = 3 * RENEWAL_SECONDS
_TAKING_OVER = 30.0
"""What a new leader has to plan the stops that the last one had given notice of."""
_CLOCK_SKEW = 60.0
_TIMERS = Chore("notices")


@dataclass(eq=False)
class StopNotice:
    """To one gang, or to one lone pod."""

    stop_at: float
    given: float
    last_checkpoint: float | None = None
    """The newest before it was given."""
    lapses: float = -math.inf
    answered: bool = False
    believed: bool = True
    """Otherwise it was found on a pod, whose owner may have written it."""
    uids: set[str] = field(default_factory=set)
    written_at: float = -math.inf

    def is_over(self, now: float) -> bool:
        return self.answered or now >= self.stop_at


def longest_notice(pods: Iterable[Pod]) -> float:
    return max((pod.notice for pod in pods), default=0)


@dataclass(eq=False)
class Notices:
    _store: Store
    _cache: GangCache
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _of_pod: dict[str, StopNotice] = field(default_factory=dict, init=False)
    _sweeping: bool = field(default=False, init=False)

    def give(
        self, pods: Iterable[Pod], why: str, *, at: float | None = None, longest: float = math.inf
    ) -> dict[str, StopNotice]:
        """Or renews. Returns them by UID, for those of the pods whose gang takes notice.

        With `at`, that is when they are stopped, and not once they have had all the notice that they take.
        """
        groups: dict[str, list[Pod]] = {}
        for pod in pods:
            gang = self._cache.of.get(pod.uid)
            groups.setdefault(gang.id if gang else pod.uid, []).append(pod)
        given: dict[str, StopNotice] = {}
        for going in groups.values():
            # Those that stay are told too, since it may be they that save.
            members = self.with_gang(going[0])
            if seconds := min(longest_notice(members), longest):
                notice = self._tell(members, at or math.ceil(self._work_queue.now() + seconds), why)
                given |= dict.fromkeys((pod.uid for pod in going), notice)
        return given

    def with_gang(self, pod: Pod) -> list[Pod]:
        """As they are now, and only those that run."""
        gang = self._cache.of.get(pod.uid)
        pods = map(self._store.pods.get, gang.roster.live if gang else [pod.uid])
        return [one for one in pods if one and one.live]

    def _tell(self, members: Collection[Pod], stop_at: float, why: str) -> StopNotice:
        now = self._work_queue.now()
        earlier = {self._of_pod[pod.uid] for pod in members if pod.uid in self._of_pod}
        notice = min(earlier, key=lambda one: (not one.believed, one.stop_at), default=None)
        if notice is None:
            notice = StopNotice(stop_at, now, max((pod.checkpoint or 0 for pod in members), default=0))
            first = next(iter(members))
            self._outbox.add(Note(first, "Notice", f"it has until {timestamp(stop_at)} to save its work: {why}"))
        elif not notice.believed:
            notice.given, notice.believed = min(notice.stop_at - longest_notice(members), now), True
            notice.answered = any(self._answers(pod, notice) for pod in members)
        notice.stop_at, notice.lapses = min(notice.stop_at, stop_at), max(notice.lapses, now + _LAPSE)
        for pod in members:
            self._join(pod.uid, notice)
        if now >= notice.written_at + RENEWAL_SECONDS:  # A write may be lost, so it is repeated until it shows.
            unaware = [pod for pod in members if pod.stop_at != notice.stop_at]
            self._annotate(unaware, timestamp(notice.stop_at))
            notice.written_at = now if unaware else notice.written_at
        return notice

    def _join(self, uid: str, notice: StopNotice) -> None:
        self._leave(uid)
        self._of_pod[uid] = notice
        notice.uids.add(uid)
        if not self._sweeping:
            self._sweeping = True
            self._work_queue.call_at(self._work_queue.now() + RENEWAL_SECONDS, _TIMERS, self._sweep)

    def _leave(self, uid: str) -> None:
        if notice := self._of_pod.pop(uid, None):
            notice.uids.discard(uid)

    def _annotate(self, pods: Iterable[Pod], text: str | None) -> None:
        subjects = (Subject("Pod", pod.namespace, pod.name, pod.uid) for pod in pods)
        self._outbox.extend(Annotate(subject, {keys.STOP_AT: text}) for subject in subjects)

    def _answers(self, pod: Pod, notice: StopNotice) -> bool:
        """The time is by the pod's clock, so what counts most is that it is a new one."""
        if pod.checkpoint is None or pod.checkpoint == notice.last_checkpoint:
            return False
        skew = 1 if notice.last_checkpoint is None else _CLOCK_SKEW
        return notice.given - skew <= pod.checkpoint <= self._work_queue.now() + _CLOCK_SKEW

    def pod_changed(self, old: Pod | None, new: Pod | None) -> bool:
        """True if that answers a notice."""
        if not (new and new.live):
            if old and self._of_pod:
                self._leave(old.uid)
        elif (notice := self._of_pod.get(new.uid)) is None:
            if not (old and old.live and old.stop_at == new.stop_at):
                self._take_up(new, _LAPSE)
        elif notice.believed and old and old.checkpoint != new.checkpoint and self._answers(new, notice):
            notice.answered = True
            return True
        return False

    def _take_up(self, pod: Pod, lasts: float) -> None:
        if pod.stop_at is not None and self._ownership.deciding and may_stop(pod, self._store.settings):
            now = self._work_queue.now()
            self._join(pod.uid, StopNotice(pod.stop_at, now, lapses=now + lasts, believed=False))

    def leadership_changed(self) -> None:
        """Another leader may have given and withdrawn notices since, so only the pods can say which stand."""
        self._of_pod.clear()
        for pod in self._store.pods.values() if self._ownership.deciding else ():
            if pod.live:
                self._take_up(pod, _TAKING_OVER)

    def _sweep(self) -> None:
        now = self._work_queue.now()
        for notice in [notice for notice in dict.fromkeys(self._of_pod.values()) if now >= notice.lapses]:
            self._withdraw(notice)
        self._sweeping = bool(self._of_pod)
        if self._sweeping:
            self._work_queue.call_at(now + RENEWAL_SECONDS, _TIMERS, self._sweep)

    def _withdraw(self, notice: StopNotice) -> None:
        pods = [self._store.pods[uid] for uid in sorted(notice.uids)]
        if notice.believed:
            self._outbox.add(Note(pods[0], "NoticeWithdrawn", "it is not to be stopped after all"))
        for pod in pods:
            self._leave(pod.uid)
        if showing := [pod for pod in pods if pod.stop_at is not None]:
            self._annotate(showing, None)
            self._work_queue.call_at(self._work_queue.now() + _LAPSE, _TIMERS, partial(self._check_withdrawn, showing))

    def _check_withdrawn(self, pods: Iterable[Pod]) -> None:
        for pod in filter(None, (self._store.pods.get(pod.uid) for pod in pods)):
            if pod.live and pod.uid not in self._of_pod:
                self._take_up(pod, _LAPSE)
