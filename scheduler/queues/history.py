"""Past use of GPUs: decayed for fair share, by day for reports, and as run times for estimates.

Use is counted in seconds of whole cards.
"""

import math
from collections.abc import Mapping

from scheduler.gangs.gang import Gang
from scheduler.model.amounts import CARD
from scheduler.model.history import DAY, by_day
from scheduler.model.past_use import Day, Meter, PastUse
from scheduler.model.pod import Pod
from scheduler.model.run_times import JobKind, RunTimes
from scheduler.model.settings import Settings
from scheduler.model.utilisation import UNUSED, Utilisation
from scheduler.placement.usage import Usage

_REFRESH_SECONDS = 60.0


class History:
    def __init__(self, settings: Settings, usage: Usage, now: float) -> None:
        self._settings, self._usage = settings, usage
        self._rates: dict[Meter, tuple[float, float]] = {}
        """Cards in use, and up to when that has been counted."""
        self._decayed: dict[str, float] = {}
        """By queue, as of the last refresh."""
        self._recent: dict[str, float] = {}
        self._days: dict[int, dict[Meter, Utilisation]] = {}
        self._published: dict[int, Day] = {}
        self._changed_days: set[int] = set()
        self._refreshed = now
        self._run_times = RunTimes()
        self.by_account: Mapping[str, float] = {}
        """Decayed use, as the cards that would come to as much if they were used for ever. Replaced at each refresh."""

    @property
    def _mean_life(self) -> float:
        return self._settings.fair_share.half_life / math.log(2)

    def reconfigure(self, settings: Settings, now: float) -> None:
        self.refresh(now)
        self._settings = settings
        self.refresh(now)

    def pod_stopped(self, pod: Pod, gang: Gang | None, now: float) -> None:
        """By itself or by its owner's doing. A gang's run counts once, as its last member stops."""
        if pod.shape.accelerated and not (gang and len(gang.roster.live) > 1):
            kind = JobKind.of(pod, gang.name, gang.roster.terms.minimum or 1) if gang else JobKind.of(pod, "", 1)
            self._run_times = self._run_times.plus(kind, now - (pod.started or pod.created))

    def follow(self, now: float, refresh_after: float = _REFRESH_SECONDS) -> None:
        changed, self._usage.changed_meters = self._usage.changed_meters, set()
        for meter in changed:
            self._count(meter, now)
        if now >= self._refreshed + refresh_after:
            self.refresh(now)

    def _count(self, meter: Meter, now: float) -> None:
        cards, since = self._rates.pop(meter, (0, now))
        if parts := self._usage.running.get(meter):
            self._rates[meter] = parts / CARD, max(now, since)
        if now <= since:
            return
        self._add(meter, Utilisation(cards), since, now)
        if life := self._mean_life:
            self._recent[meter.queue] = self._recent.get(meter.queue, 0) - cards * life * math.expm1(
                (since - now) / life
            )

    def count_activity(self, cards: Mapping[Meter, Utilisation], since: float, until: float) -> None:
        """What is allocated is counted by the ledger, and not from these."""
        for meter, used in cards.items():
            if used.measured:
                self._add(meter, used._replace(allocated=0), since, until)

    def _add(self, meter: Meter, cards: Utilisation, since: float, until: float) -> None:
        for day, seconds in by_day(max(since, until - (self._settings.usage.days + 1) * DAY), until):
            meters = self._days.setdefault(day, {})
            meters[meter] = meters.get(meter, UNUSED).plus(cards, seconds)
            self._changed_days.add(day)

    def refresh(self, now: float) -> None:
        for meter in list(self._rates):
            self._count(meter, now)
        life, before, by_account = self._mean_life, self._refreshed, dict[str, float]()
        kept = math.exp(min(before - now, 0) / life) if life else 0
        queues = self._decayed.keys() | self._recent.keys()
        decayed = {queue: self._decayed.get(queue, 0) * kept + self._recent.get(queue, 0) for queue in queues}
        self._decayed = {queue: seconds for queue, seconds in decayed.items() if seconds >= 1 and life}
        self._recent, self._refreshed = {}, now
        for queue, seconds in self._decayed.items():
            for account in self._settings.tree.path(queue):
                by_account[account.name] = by_account.get(account.name, 0) + seconds / life
        if by_account or self.by_account:
            self.by_account = by_account
        oldest = now // DAY - self._settings.usage.days
        self._days = {day: meters for day, meters in self._days.items() if day > oldest}
        unchanged = {day: meters for day, meters in self._published.items() if day not in self._changed_days}
        self._published = {day: unchanged.get(day) or dict(meters) for day, meters in self._days.items()}
        self._changed_days = set()

    def as_counted(self) -> PastUse:
        """Up to the last refresh at least. It is safe to hand to a thread."""
        return PastUse(self._refreshed, self._decayed, self._published, self._run_times)

    def restore(self, saved: PastUse, now: float) -> None:
        """In place of all that was counted here."""
        self.follow(now)
        self._rates = {meter: (cards, now) for meter, (cards, _) in self._rates.items()}
        self._refreshed, self._decayed, self._recent = min(saved.at, now), dict(saved.decayed), {}
        self._run_times = saved.run_times
        self._days, self._published = {day: dict(meters) for day, meters in saved.days.items()}, {}
        self.refresh(now)
