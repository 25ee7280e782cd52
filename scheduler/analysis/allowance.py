"""Whom a gang may preempt. The search goes by this on its snapshot, and the engine again before each eviction.

Priority preempts within a queue, and urgent priority anywhere. Otherwise only a guarantee reaches into another queue:
some account on the gang's side of where the two meet must be within its guarantee, and every account on the victim's
side must stay at its own. The victim can then never do the same in return.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.model.amounts import NOTHING, Amounts, plus
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.queues import SYSTEM_CRITICAL, Account
from scheduler.placement.holds import Hold
from scheduler.queues.footing import Footing, Grant
from scheduler.queues.quotas import Excess, Quotas


def weight(pod: Pod) -> int:
    """In hundredths of a GPU, so that a pod without one is cheap but not free."""
    return 100 * pod.size.gpu + 1


class Debt(NamedTuple):
    """What another queue has borrowed."""

    accounts: Sequence[Account]
    """From its own up."""
    keys: Sequence[str]


class Allowance:
    def __init__(
        self,
        footing: Footing,
        budgets: Budgets,
        leaving: Iterable[Pod],
        demand: Demand,
        grant: Grant,
        holds: Iterable[Hold],
        being_bound: Iterable[Pod],
    ) -> None:
        self._footing, self._settings, self._budgets = footing, footing.settings, budgets
        self._demand, self._grant, self._debts = demand, grant, dict[str, Debt | None]()
        self.urgent = self._settings.is_urgent(demand.priority)
        self._as_they_are = footing.quotas(grant.claimant.owner, demand)
        self._soon = self._without(self._as_they_are, leaving)
        # Room that another queue may never use, held or with a bind that may yet fail, makes no borrower of it.
        holders = {hold.owner: hold.queue for hold in holds if hold.queue != demand.queue}
        self.running = self._without(self._soon, being_bound).without(
            (queue, footing.usage.held.get(owner, NOTHING)) for owner, queue in holders.items()
        )

    def amounts(self, pods: Iterable[Pod]) -> Amounts:
        return self._footing.usage.amounts((pod.node, pod.footprint) for pod in pods if not pod.stranded)

    def _without(self, quotas: Quotas, pods: Iterable[Pod]) -> Quotas:
        by_queue: dict[str, list[Pod]] = {}
        for pod in pods:
            by_queue.setdefault(pod.queue, []).append(pod)
        return quotas.without((queue, self.amounts(alike)) for queue, alike in by_queue.items())

    def debt_of(self, queue: str) -> Debt | None:
        if queue not in self._debts:
            tree, own = self._settings.tree, self._demand.queue
            claims = (self._as_they_are.claim(account, self._grant.asked) for account in tree.apart(own, queue))
            keys = next(filter(None, claims), None)
            self._debts[queue] = Debt(tree.apart(queue, own), keys) if keys else None
        return self._debts[queue]

    def outranks(self, pod: Pod) -> bool:
        return pod.priority < self._demand.priority and (self.urgent or pod.queue == self._demand.queue)

    def may_go(self, pod: Pod) -> bool:
        """Urgent work is not reclaimed, or it would preempt again at once."""
        if pod.priority >= SYSTEM_CRITICAL:
            return False
        return self.outranks(pod) or (
            self.debt_of(pod.queue) is not None and not self._settings.is_urgent(pod.priority)
        )

    def protected_until(self, pods: Sequence[Pod]) -> float:
        """By their queue's minimum run time, which counts from the first of them."""
        least = self._settings.tree.min_runtime(pods[0].queue)
        return least and least + min(pod.started or pod.created for pod in pods)

    def excess(self, victims: Iterable[Pod]) -> Excess | None:
        """The limit that the gang would be over even with these gone."""
        return self._without(self._soon, victims).over_limit(
            self._demand.queue, self._grant.asked, self._grant.earmarks
        )

    def tally(self) -> "Tally":
        return Tally(self, self._budgets)

    def permits(self, victims: Sequence[Sequence[Pod]]) -> bool:
        """Each entry is pods that go together."""
        tally, now = self.tally(), self._footing.now
        lightest_first = sorted(victims, key=lambda pods: sum(map(weight, pods)))
        return all(
            all(map(self.may_go, pods)) and self.protected_until(pods) <= now and tally.add(pods)
            for pods in lightest_first
        )


class Tally:
    """Victims taken so far, against the disruption budgets and the guarantees of their queues."""

    def __init__(self, allowance: Allowance, budgets: Budgets) -> None:
        self._allowance, self._budgets = allowance, budgets
        self._taken: set[str] = set()
        self._reclaimed: dict[str, Amounts] = {}
        self._spent: Counter[Key] = Counter()

    def _new(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self._taken]

    def _debt(self, pods: Sequence[Pod]) -> Debt | None:
        allowance = self._allowance
        return None if all(map(allowance.outranks, pods)) else allowance.debt_of(pods[0].queue)

    def cost(self, pods: Sequence[Pod]) -> Counter[Key] | None:
        """To each budget; or None if these cannot go too."""
        if debt := self._debt(pods):
            taken, quotas = self._allowance.amounts(self._new(pods)), self._allowance.running
            before = (self._reclaimed.get(account.name, NOTHING) for account in debt.accounts)
            if not all(
                quotas.can_spare(account, taken, debt.keys, gone)
                for account, gone in zip(debt.accounts, before, strict=True)
            ):
                return None
        return self._budgets.cost(self._new(pods), self._spent)

    def add(self, pods: Sequence[Pod]) -> bool:
        """Takes them if they can go too."""
        cost = self.cost(pods)
        if cost is None:
            return False
        self._spent.update(cost)
        if debt := self._debt(pods):
            taken = self._allowance.amounts(self._new(pods))
            for account in debt.accounts:
                self._reclaimed[account.name] = plus(self._reclaimed.get(account.name, NOTHING), taken)
        self._taken.update(pod.uid for pod in pods)
        return True
