"""Whom a gang may preempt. The search goes by this on its snapshot, and the engine again before each eviction.

Priority preempts within a queue. Between queues only a guarantee does, and only what was borrowed.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.resources import Size
from scheduler.model.settings import Settings
from scheduler.placement.holds import Hold
from scheduler.queues.quotas import Quotas


def weight(pod: Pod) -> int:
    """In hundredths of a GPU, so that a pod without one is cheap but not free."""
    return 100 * pod.size.gpu + 1


def _usage_without(usage: Mapping[str, Size], pods: Iterable[Pod]) -> dict[str, Size]:
    left = dict(usage)
    for (queue, size), count in Counter((pod.queue, pod.size) for pod in pods).items():
        left[queue] = left.get(queue, Size()).plus(size, -count)
    return left


class Allowance:
    def __init__(
        self,
        settings: Settings,
        usage: Mapping[str, Size],
        budgets: Budgets,
        leaving: Iterable[Pod],
        demand: Demand,
        holds: Iterable[Hold],
        owner: str,
    ) -> None:
        self._settings, self._budgets, self._demand, self._held = settings, budgets, demand, Size()
        self._usage = _usage_without(usage, leaving)
        for hold in holds:
            if hold.owner == owner:
                self._held = self._held.plus(hold.quota)
            elif hold.queue != demand.queue and hold.queue in usage:  # What it may never use makes no borrower of it.
                self._usage[hold.queue] = self._usage[hold.queue].plus(hold.quota, -1)
        reclaims = Quotas(settings, usage).within_guarantee(demand.queue, demand.size, self._held)
        quotas = Quotas(settings, self._usage)
        self._borrowers = {queue for queue in self._usage if reclaims and quotas.borrowing(queue, Size())}

    def may_go(self, pod: Pod) -> bool:
        if pod.queue == self._demand.queue:
            return pod.priority < self._demand.priority
        return pod.queue in self._borrowers

    def over_limit(self, victims: Iterable[Pod]) -> bool:
        """The gang's queue could not take it even with these gone."""
        quotas = Quotas(self._settings, _usage_without(self._usage, victims))
        return bool(quotas.over_limit(self._demand.queue, self._demand.size, self._held))

    def tally(self) -> "Tally":
        return Tally(self._settings, self._usage, self._budgets, self._demand.queue)

    def permits(self, victims: Sequence[Sequence[Pod]]) -> bool:
        """Each entry is pods that go together."""
        tally = self.tally()
        lightest_first = sorted(victims, key=lambda pods: sum(map(weight, pods)))
        return all(all(map(self.may_go, pods)) and tally.add(pods) for pods in lightest_first)


class Tally:
    """Victims taken so far, against the disruption budgets and the guarantees of their queues."""

    def __init__(self, settings: Settings, usage: Mapping[str, Size], budgets: Budgets, own_queue: str) -> None:
        self._usage, self._budgets, self._own_queue = dict(usage), budgets, own_queue
        self._quotas = Quotas(settings, self._usage)
        self._taken: set[str] = set()
        self._spent: Counter[Key] = Counter()

    def cost(self, pods: Sequence[Pod]) -> Counter[Key] | None:
        """To each budget; or None if these cannot go too."""
        if pods[0].queue != self._own_queue and not self._quotas.borrowing(pods[0].queue, Size()):
            return None
        return self._budgets.cost((pod for pod in pods if pod.uid not in self._taken), self._spent)

    def add(self, pods: Sequence[Pod]) -> bool:
        """Takes them if they can go too."""
        cost = self.cost(pods)
        if cost is None:
            return False
        self._spent.update(cost)
        for pod in pods:
            if pod.uid not in self._taken:
                self._taken.add(pod.uid)
                self._usage[pod.queue] = self._quotas.used(pod.queue).plus(pod.size, -1)
        return True
