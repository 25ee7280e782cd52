"""Who holds the GPUs that a queue is guaranteed, and why it does not have them back."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scheduler.analysis.preemption_policy import PreemptionPolicy
from scheduler.analysis.snapshot import Snapshot, by_queue
from scheduler.analysis.victims import policy_on
from scheduler.gangs.demand import Demand
from scheduler.model.amounts import amount_of, plus, shown
from scheduler.model.pod import Pod
from scheduler.model.text import roughly
from scheduler.queues.quotas import Quotas

_MOST_NAMED = 3


class Loan(NamedTuple):
    queue: str
    """The borrower."""
    key: str
    amount: int
    jobs: list[str]
    """Its jobs that hold any of that key, the largest first."""
    why: str


def loans(snapshot: Snapshot, owner: str | None, demand: Demand) -> list[Loan]:
    """The largest first. There are none for a demand that no guarantee covers."""
    option = snapshot.quota_snapshot.choices(owner, demand)[0]
    if not option.claimant.guaranteed:
        return []
    return sorted(_loans(snapshot, policy_on(snapshot, demand, option), demand), key=lambda loan: -loan.amount)


def _loans(snapshot: Snapshot, policy: PreemptionPolicy, demand: Demand) -> Iterator[Loan]:
    quotas = snapshot.quotas
    for pods in by_queue(pod for pod in snapshot.accelerated_pods if not policy.is_own(pod)):
        if (borrowed := policy.borrowed_by(pods[0].queue)) is None:
            continue
        key = borrowed.keys[0]
        holding = [pod for pod in pods if amount_of(key, policy.amounts([pod]))]
        taken = policy.amounts(holding)
        if holding and all(quotas.borrows(account, taken, borrowed.keys) for account in borrowed.accounts):
            amount = min(amount_of(key, taken), *(quotas.borrowed(account, key) for account in borrowed.accounts))
            reasons = dict.fromkeys(_why(snapshot, policy, demand, pod) for pod in holding)
            yield Loan(pods[0].queue, key, amount, _jobs(snapshot, holding), ", or ".join(sorted(reasons)))


def _jobs(snapshot: Snapshot, pods: Sequence[Pod]) -> list[str]:
    gpus: dict[str, int] = {}
    for pod in pods:
        name = (snapshot.gang_of.get(pod.uid) or pod.job or pod).full_name
        gpus[name] = gpus.get(name, 0) + pod.size.gpu
    return sorted(gpus, key=lambda name: (-gpus[name], name))


def _why(snapshot: Snapshot, policy: PreemptionPolicy, demand: Demand, pod: Pod) -> str:
    settings = snapshot.settings
    if pod.terminating or pod.uid in snapshot.spoken_for:
        return "its pods are stopping"
    if not snapshot.may_stop(pod):
        return "another scheduler placed its pods"
    if settings.preemption != "evict":
        return f"preemption is set to {settings.preemption}"
    if not demand.preempts:
        return "the waiting job's preemptionPolicy is Never"
    if not policy.may_go(pod):
        return "its work is urgent"
    gang = snapshot.gang_of.get(pod.uid)
    if policy.protected_until([gang.representative_pod if gang else pod]) > snapshot.now:
        return f"it has a minimum run time of {roughly(settings.tree.min_runtime(pod.queue))}"
    if snapshot.budgets.cost([pod], {}) is None:
        return f"a disruption budget delays the reclaim by up to {roughly(settings.timing.reclaim_grace)}"
    return "it is reclaimed only once that lets the job start"


def worded(found: Sequence[Loan]) -> str:
    parts = [f"queue {loan.queue} has borrowed {shown(loan.key, loan.amount)} ({loan.why})" for loan in found]
    more = [f"{len(parts) - _MOST_NAMED:,} more queues borrow"] if len(parts) > _MOST_NAMED else []
    return ", and ".join([*parts[:_MOST_NAMED], *more])


class Owed(NamedTuple):
    gpus: int
    """That its waiting jobs ask for, as far as a guarantee covers them one after another."""
    first: str
    """The gang id of the first of those."""


def owed(snapshot: Snapshot) -> dict[str, Owed]:
    """By queue."""
    found, tree, usage = dict[str, Owed](), snapshot.settings.tree, dict(snapshot.usage.by_account)
    quotas = Quotas(tree, usage)
    for gang_id in snapshot.positions.of if snapshot.settings.queues else ():
        demand = snapshot.waiting[gang_id]
        options_for = (
            asked for asked in snapshot.positions.asks[gang_id].options_for if quotas.guarantee(demand.queue, asked)
        )
        if snapshot.jobs[gang_id].served and demand.request.size.gpu and (asked := next(options_for, None)):
            gpus, first = found.get(demand.queue, Owed(0, gang_id))
            found[demand.queue] = Owed(gpus + demand.request.size.gpu, first)
            usage |= {account.name: plus(quotas.used(account.name), asked) for account in tree.path(demand.queue)}
    return found
