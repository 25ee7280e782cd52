"""Whom a gang may preempt. The search goes by this on its snapshot, and the engine again before each eviction.

Priority preempts within a queue, and urgency anywhere. Otherwise only a guarantee reaches into another queue: some
account on the gang's side of where the two meet must be within its guarantee, and every account on the victim's side
must be above its own. The victim can then never do the same in return. Idle jobs, and those that started over
their queue's budget, give way whatever their priority and their guarantee.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from scheduler.analysis.snapshot import by_queue
from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.model.actions import StopCause
from scheduler.model.amounts import NOTHING, Amounts, amount_of, plus
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.queues import Account
from scheduler.model.settings import NOT_URGENT
from scheduler.model.tenancy import may_stop
from scheduler.placement.reservations import VACANCIES, Guarantee, Reservation, loads_of
from scheduler.queues.quota_options import QuotaOption, QuotaSnapshot
from scheduler.queues.quotas import Excess, Quotas


def weight(pod: Pod) -> int:
    """In hundredths of a GPU, so that a pod without one is cheap but not free."""
    return 100 * pod.size.gpu + 1


class BorrowedQuota(NamedTuple):
    """What another queue has borrowed."""

    accounts: Sequence[Account]
    """From its own up."""
    keys: Sequence[str]
    lender: Account
    """The account on the gang's side whose guarantee covers it."""


class PreemptionPolicy:
    def __init__(
        self,
        quota_snapshot: QuotaSnapshot,
        budgets: Budgets,
        leaving: Collection[Pod],
        demand: Demand,
        option: QuotaOption,
        reservations: Iterable[Reservation],
        being_bound: Iterable[Pod],
        idle: Container[str],
        *,
        giving_up: Iterable[Pod] = (),
        forcing: bool = False,
    ) -> None:
        """The gang's guarantee is reckoned without those of `giving_up` that it outranks in its own queue.

        `idle` has the UIDs of the pods that give way.
        With `forcing`, the disruption budgets of other queues have had their time.
        """
        self._quota_snapshot, self._settings, self._budgets, self.forcing = (
            quota_snapshot,
            quota_snapshot.settings,
            budgets,
            forcing,
        )
        self._demand, self._option, self._borrowed_in = demand, option, dict[str, BorrowedQuota | None]()
        self._as_they_are, self._idle = quota_snapshot.quotas(option.claimant.owner, demand), idle
        self._given_up_already = [pod for pod in leaving if self._is_own_victim(pod)]
        self._claiming = self._after_giving_up(giving_up)
        self._soon = self._without(self._as_they_are, leaving)
        # Room that another queue may never use, held or with a bind that may yet fail, makes no borrower of it.
        # The seats of a running gang's absent members do, or losing members would be a way to keep a loan.
        unused = (
            reservation
            for reservation in reservations
            if reservation.queue != demand.queue and reservation.kind not in VACANCIES
        )
        self.running = self._without(self._soon, being_bound).without(
            (reservation.queue, quota_snapshot.usage.amounts(reservation.quota_loads)) for reservation in unused
        )

    @property
    def urgent(self) -> bool:
        return self._option.claimant.urgency > NOT_URGENT

    @property
    def guarantee(self) -> Guarantee:
        return self._claiming.guarantee(self._demand.queue, self._option.asked)

    def is_own(self, pod: Pod) -> bool:
        return pod.queue == self._demand.queue

    def _is_own_victim(self, pod: Pod) -> bool:
        return self.is_own(pod) and self.outranks(pod)

    def _after_giving_up(self, pods: Iterable[Pod]) -> Quotas:
        gone = {pod.uid: pod for pod in (*self._given_up_already, *filter(self._is_own_victim, pods))}
        quotas, demand = self._without(self._as_they_are, gone.values()), self._demand
        return quotas.after_surge(demand.queue, self._option.asked) if demand.surges else quotas

    def amounts(self, pods: Iterable[Pod], reservations: Iterable[Reservation] = ()) -> Amounts:
        loads = ((pod.node, pod.footprint) for pod in pods if not pod.on_failed_node)
        return self._quota_snapshot.usage.amounts(chain(loads, loads_of(reservations)))

    def _without(self, quotas: Quotas, pods: Iterable[Pod]) -> Quotas:
        return quotas.without((alike[0].queue, self.amounts(alike)) for alike in by_queue(pods))

    def _borrowed_given(self, quotas: Quotas, queue: str) -> BorrowedQuota | None:
        tree, own = self._settings.tree, self._demand.queue
        if own in tree.over_budget:
            return None
        claims = ((quotas.claim(account, self._option.asked), account) for account in tree.apart(own, queue))
        return next((BorrowedQuota(tree.apart(queue, own), keys, account) for keys, account in claims if keys), None)

    def borrowed_by(self, queue: str) -> BorrowedQuota | None:
        if queue not in self._borrowed_in:
            self._borrowed_in[queue] = self._borrowed_given(self._claiming, queue)
        return self._borrowed_in[queue]

    def gives_way(self, pod: Pod) -> StopCause | None:
        """Why it goes for this gang whatever their priorities, if it does."""
        if pod.uid in self._idle:
            return StopCause.IDLE
        if pod.binding is None:
            return None
        if pod.overstays(self._quota_snapshot.now) or self._demand.lender in pod.lenders:
            return StopCause.TAKE_BACK
        over_budget = self._settings.tree.over_budget
        is_unwanted = pod.started_over_budget and pod.queue in over_budget and self._demand.queue not in over_budget
        return StopCause.BUDGET if is_unwanted else None

    def outranks(self, pod: Pod) -> bool:
        if self.gives_way(pod):
            return True
        if self.is_own(pod):
            return pod.priority < self._demand.priority
        return self._option.claimant.urgency > self._settings.urgency(pod.queue, pod.priority)

    def cause(self, victim: Pod) -> StopCause:
        if not self.outranks(victim):
            return StopCause.RECLAIM
        return self.gives_way(victim) or (StopCause.PRIORITY if self.is_own(victim) else StopCause.URGENCY)

    def may_go(self, pod: Pod) -> bool:
        """Urgent work is not reclaimed, or it would preempt again at once."""
        if self.outranks(pod):
            return True
        return self.borrowed_by(pod.queue) is not None and self._settings.urgency(pod.queue, pod.priority) == NOT_URGENT

    def may_force(self, pod: Pod) -> bool:
        return self.forcing and not self.is_own(pod)

    def protected_until(self, pods: Sequence[Pod]) -> float:
        """By their queue's minimum run time, which counts from the first of them."""
        least = self._settings.tree.min_runtime(pods[0].queue)
        if not least or any(pod.overstays(self._quota_snapshot.now) for pod in pods):
            return 0
        return least + min(pod.running_since for pod in pods)

    def excess(self, victims: Collection[Pod]) -> Excess | None:
        """The limit that the gang would be over even with these gone, or the guarantee on which it reclaims them."""
        queue, asked = self._demand.queue, self._option.asked
        if over := self._without(self._soon, victims).over_limit(queue, asked, self._option.reservations):
            return over
        quotas = self._after_giving_up(victims)
        for borrower in sorted({pod.queue for pod in victims if not self.outranks(pod)}):
            if (borrowed := self.borrowed_by(borrower)) and not self._borrowed_given(quotas, borrower):
                used, guaranteed = plus(quotas.used(borrowed.lender.name), asked), borrowed.lender.guaranteed
                key = next(
                    key for key in guaranteed if amount_of(key, asked) and amount_of(key, used) > guaranteed[key]
                )
                return Excess(borrowed.lender.name, key, f"queue {borrowed.lender.name} would be above its guarantee")
        return None

    def victim_set(self) -> "VictimSet":
        return VictimSet(self, self._budgets)

    def permits(self, victims: Iterable[tuple[Sequence[Pod], Sequence[Reservation]]]) -> bool:
        """Each entry is pods that go together, and the vacancies that go with them."""
        victim_set, now = self.victim_set(), self._quota_snapshot.now
        lightest_first = sorted(victims, key=lambda victim: sum(map(weight, victim[0])))
        return all(
            all(may_stop(pod, self._settings) and self.may_go(pod) for pod in pods)
            and self.protected_until(pods) <= now
            and victim_set.add(pods, reservations)
            for pods, reservations in lightest_first
        )


class VictimSet:
    """Victims taken so far, against the disruption budgets and the guarantees of their queues."""

    def __init__(self, policy: PreemptionPolicy, budgets: Budgets) -> None:
        self._policy, self._budgets = policy, budgets
        self._taken: set[str] = set()
        self._reclaimed: dict[str, Amounts] = {}
        self._spent: Counter[Key] = Counter()

    def _new(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self._taken]

    def _borrowed(self, pods: Sequence[Pod]) -> BorrowedQuota | None:
        policy = self._policy
        return None if all(map(policy.outranks, pods)) else policy.borrowed_by(pods[0].queue)

    def cost(self, pods: Sequence[Pod]) -> Counter[Key] | None:
        """To each budget; or None if these cannot go too."""
        if borrowed := self._borrowed(pods):
            taken, quotas = self._policy.amounts(self._new(pods)), self._policy.running
            before = (self._reclaimed.get(account.name, NOTHING) for account in borrowed.accounts)
            if not all(
                quotas.borrows(account, taken, borrowed.keys, gone)
                for account, gone in zip(borrowed.accounts, before, strict=True)
            ):
                return None
        return self._budgets.cost((pod for pod in self._new(pods) if not self._policy.may_force(pod)), self._spent)

    def add(self, pods: Sequence[Pod], reservations: Iterable[Reservation]) -> bool:
        """Takes them, with their gang's vacancies, if they can go too."""
        cost = self.cost(pods)
        if cost is None:
            return False
        self._spent.update(cost)
        if borrowed := self._borrowed(pods):
            taken = self._policy.amounts(self._new(pods), reservations)
            for account in borrowed.accounts:
                self._reclaimed[account.name] = plus(self._reclaimed.get(account.name, NOTHING), taken)
        self._taken.update(pod.uid for pod in pods)
        return True
