"""Follows the queues' budgets of GPU-hours, and warns those that near or pass theirs."""

import math
from dataclasses import dataclass, field

from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.actions import Announcement, Decision, Subject
from scheduler.model.decisions import Decided
from scheduler.placement.ledger import Ledger
from scheduler.queues.gpu_budgets import NEARLY_SPENT, Spending, spending
from scheduler.queues.history import History

_LEAST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0


@dataclass(eq=False)
class GpuBudgets:
    _store: Store
    _ledger: Ledger
    _history: History
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    next_due: float = field(default=-math.inf, init=False)
    _told: dict[str, tuple[float, str]] = field(default_factory=dict, init=False)
    """By queue: the end of the period, and the state, of its last warning."""

    def reconsider(self) -> None:
        self.next_due = -math.inf

    def follow_clock(self) -> frozenset[str]:
        """Returns the queues whose budget is spent."""
        settings, now = self._store.settings, self._work_queue.now()
        if now < self.next_due:
            return settings.tree.spent
        if any(queue.budget for queue in settings.queues.values()):
            self._history.follow(now, refresh_after=0)
        found = spending(settings, self._history.as_counted(), now)
        self.next_due = min((min(now + self._pause(one), one.renews) for one in found.values()), default=math.inf)
        for queue, one in found.items() if self._ownership.deciding else ():
            self._warn(queue, one)
        return frozenset(queue for queue, one in found.items() if one.state == "spent")

    def _pause(self, one: Spending) -> float:
        """Even with every GPU, it could not reach its next state sooner."""
        if one.state == "spent":
            return _LONGEST_PAUSE
        hours_left = one.budget.gpu_hours * (NEARLY_SPENT if one.state == "ok" else 1) - one.gpu_hours
        soonest = 3600 * hours_left / self._ledger.gpus if self._ledger.gpus else 0
        return min(max(soonest, _LEAST_PAUSE), _LONGEST_PAUSE)

    def _warn(self, queue: str, one: Spending) -> None:
        before, self._told[queue] = self._told.get(queue), (one.renews, one.state)
        if one.state == "ok" or before == self._told[queue]:
            return
        reason = "BudgetSpent" if one.state == "spent" else "BudgetNearlySpent"
        what = Decided.BUDGET_SPENT if one.state == "spent" else Decided.BUDGET_NEARLY_SPENT
        self._outbox.add(Decision(what, "", {"queue": queue, "gpu_hours": round(one.gpu_hours, 1)}))
        for namespace in sorted(one.namespaces & self._store.namespaces):
            self._outbox.add(Announcement(Subject("Namespace", namespace, namespace), reason, one.worded(queue)))
