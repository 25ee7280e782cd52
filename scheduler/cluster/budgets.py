"""PodDisruptionBudgets, counted over a whole set of victims, since dry evictions do not add up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from scheduler.model.objects import DisruptionBudget, Key
from scheduler.model.pod import Pod


class Budgets:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[Key, DisruptionBudget]] = {}
        self._spent: Counter[Key] = Counter()
        self._spent_by: dict[str, list[DisruptionBudget]] = {}

    def __iter__(self) -> Iterator[DisruptionBudget]:
        return (budget for budgets in self._by_namespace.values() for budget in budgets.values())

    def __bool__(self) -> bool:
        return bool(self._by_namespace)

    def publish(self, budget: DisruptionBudget) -> None:
        """A new status is taken to count the evictions so far."""
        self._by_namespace.setdefault(budget.namespace, {})[budget.key] = budget
        del self._spent[budget.key]

    def withdraw(self, budget: DisruptionBudget) -> None:
        del self._by_namespace[budget.namespace][budget.key], self._spent[budget.key]
        if not self._by_namespace[budget.namespace]:
            del self._by_namespace[budget.namespace]

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        return [budget for budget in self._by_namespace.get(pod.namespace, {}).values() if budget.covers(pod)]

    def protecting(self, pod: Pod) -> list[DisruptionBudget]:
        """Those that the Eviction API would consult. It refuses a pod that has two, unless that has not started."""
        covering = [] if pod.phase == "Pending" else self.covering(pod)
        return [] if len(covering) == 1 and covering[0].lets_unready_go and not pod.ready else covering

    def left(self, budget: DisruptionBudget) -> int:
        return max(budget.allowed - self._spent[budget.key], 0)

    def spend(self, pod: Pod) -> None:
        """Until its controller has counted an eviction, a budget would be spent a second time."""
        self._spent_by[pod.uid] = self.protecting(pod)
        self._spent.update(budget.key for budget in self._spent_by[pod.uid])

    def refund(self, uid: str) -> None:
        """The pod has gone, or is not to be evicted after all."""
        for budget in self._spent_by.pop(uid, ()):
            if self._by_namespace.get(budget.namespace, {}).get(budget.key) is budget:
                self._spent[budget.key] -= 1

    def cost(self, pods: Iterable[Pod], so_far: Mapping[Key, int]) -> Counter[Key] | None:
        """What evicting these takes from each budget, or None if one cannot bear that on top of `so_far`."""
        cost: Counter[Key] = Counter()
        for pod in pods if self else ():
            protecting = self.protecting(pod)
            if len(protecting) > 1:
                return None
            for budget in protecting:
                cost[budget.key] += 1
                if cost[budget.key] + so_far.get(budget.key, 0) > self.left(budget):
                    return None
        return cost

    def copy(self) -> "Budgets":
        """For reading only."""
        copied = Budgets()
        copied._by_namespace = {namespace: dict(budgets) for namespace, budgets in self._by_namespace.items()}
        copied._spent = self._spent.copy()
        return copied
