"""How much of its budget of GPU-hours each queue has spent."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from scheduler.model.history import DAY
from scheduler.model.past_use import PastUse
from scheduler.model.queues import GpuBudget
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp

NEARLY_SPENT = 0.8


class Spending(NamedTuple):
    budget: GpuBudget
    gpu_hours: float
    renews: float
    namespaces: frozenset[str]
    """Those that have spent any."""

    @property
    def state(self) -> Literal["ok", "nearly-spent", "spent"]:
        if self.gpu_hours >= self.budget.gpu_hours:
            return "spent"
        return "nearly-spent" if self.gpu_hours >= NEARLY_SPENT * self.budget.gpu_hours else "ok"

    def worded(self, queue: str) -> str:
        standing = f"queue {queue} has spent {self.gpu_hours:,.1f} of its {self.budget.gpu_hours:,g} GPU-hours"
        when = "so" if self.state == "spent" else "and once all are spent,"
        return f"{standing}, {when} its jobs start only on what nobody else wants, until {timestamp(self.renews)}"


def period_of(budget: GpuBudget, now: float) -> tuple[float, float]:
    today = datetime.fromtimestamp(now // DAY * DAY, UTC)
    if budget.period == "month":
        first = today.replace(day=1)
        return first.timestamp(), (first + timedelta(31)).replace(day=1).timestamp()
    first, days = (today - timedelta(today.weekday()), 7) if budget.period == "week" else (today, 1)
    return first.timestamp(), first.timestamp() + days * DAY


def spending(settings: Settings, past: PastUse, now: float) -> dict[str, Spending]:
    """By queue, for those that have a budget."""
    budgets = {name: queue.budget for name, queue in settings.queues.items() if queue.budget}
    periods = {name: period_of(budget, now) for name, budget in budgets.items()}
    seconds, namespaces = dict.fromkeys(budgets, 0.0), {name: set[str]() for name in budgets}
    earliest = min((since for since, _ in periods.values()), default=now + DAY)
    for day, meters in past.days.items():
        for meter, used in meters.items() if day * DAY >= earliest else ():
            for name, *_ in settings.tree.path(meter.queue):
                if name in periods and day * DAY >= periods[name][0]:
                    seconds[name] += used.allocated
                    namespaces[name].add(meter.namespace)
    return {
        name: Spending(budget, seconds[name] / 3600, periods[name][1], frozenset(namespaces[name]))
        for name, budget in budgets.items()
    }
