"""A copy of the cluster that a thread can read while the loop goes on."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scheduler.cluster.budgets import Budgets
from scheduler.gangs.demand import Demand
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model import hami
from scheduler.model.amounts import Amounts
from scheduler.model.autoscaling import REQUEST_KIND
from scheduler.model.cancellation import checkpoint
from scheduler.model.cards import UNKNOWN_CARDS
from scheduler.model.gpu_use import GpuUse, IdleJob
from scheduler.model.indexes import is_listed
from scheduler.model.objects import Key, Named
from scheduler.model.past_use import PastUse
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.tenancy import may_stop
from scheduler.model.text import listed
from scheduler.placement.clearing import Blocker
from scheduler.placement.reservations import RANKING, VACANCIES, Claimant, Reservation, loads_of
from scheduler.placement.usage import Usage
from scheduler.placement.view import View
from scheduler.queues import bookings
from scheduler.queues.positions import Positions
from scheduler.queues.queue_order import equivalence_class
from scheduler.queues.quota_options import QuotaOption, QuotaSnapshot
from scheduler.queues.quotas import Quotas


class Occupant(NamedTuple):
    """Running pods that go together, or not at all."""

    pods: tuple[Pod, ...]
    gang: GangSummary | None = None
    implies: range = range(0)
    """The occupants that hold the rest of its gang."""
    reservations: tuple[Reservation, ...] = ()
    """Its gang's vacancies, which go with it."""

    def blocker(self, tier: float, cost: float) -> Blocker:
        blocker = Blocker.of(self.pods, tier, cost, self.implies)
        return blocker._replace(loads=[*blocker.loads, *loads_of(self.reservations)]) if self.reservations else blocker


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: Settings
    now: float
    view: View
    """With every reservation taken out."""
    reservations: list[Reservation]
    pods: dict[str, Pod]
    gangs: dict[str, GangSummary]
    unqueued: dict[str, GangSummary]
    """Lone pending pods with accelerators that are left to kube-scheduler."""
    objects: dict[Key, Named]
    budgets: Budgets
    usage: Usage
    capacity: Amounts
    past_use: PastUse
    past_cards: Mapping[str, float]
    """By account: decayed use."""
    terminating: list[Pod]
    leaving: list[Pod]
    """Terminating or evicted, and not yet overdue, so that their room can be counted on."""
    being_bound: list[Pod]
    spoken_for: frozenset[str]
    """UIDs of the pods that Berth is evicting or deleting."""
    not_suspendable: frozenset[str]
    """UIDs of the jobs that Berth has failed to suspend."""
    deciding: bool
    namespaces: frozenset[str]
    """All that a message may name."""
    gpu_use: GpuUse
    giving_way: Mapping[str, IdleJob]

    @property
    def quotas(self) -> Quotas:
        return Quotas(self.settings.tree, self.usage.by_account)

    @cached_property
    def overdue(self) -> list[Pod]:
        """Terminating for so long that their room is not counted on."""
        leaving = {pod.uid for pod in self.leaving}
        return [pod for pod in self.terminating if pod.uid not in leaving]

    @cached_property
    def lingering(self) -> list[Pod]:
        """Those of the overdue whose grace period is still running."""
        return [pod for pod in self.overdue if (pod.deletion_due or 0) > self.now]

    @cached_property
    def quota_snapshot(self) -> QuotaSnapshot:
        reservations = [reservation for reservation in self.reservations if reservation.kind in RANKING]
        return QuotaSnapshot(self.settings, self.usage, self.budgets, self.view, reservations, self.now, self.capacity)

    @cached_property
    def warnings(self) -> list[str]:
        """Of settings that do not suit the cluster, and of pods that close their node."""
        found = [*self.quotas.warnings(self.capacity), *bookings.warnings(self.settings, self.view.fleet, self.now)]
        asking = [name for name, pool in self.settings.autoscaling.pools.items() if pool.provisioning_class]
        if asking and self.deciding and not is_listed(self.objects.get, REQUEST_KIND):
            found.append(f"pool {listed(asking)} is not used, since the cluster serves no {REQUEST_KIND}")
        for pod in self.pods.values() if self.view.booked(UNKNOWN_CARDS).any() else ():
            if pod.occupies and UNKNOWN_CARDS in dict(pod.on_cards):
                found.append(
                    f"node {pod.node} gets no GPU pods while {pod.full_name} is there: its {hami.ALLOCATED} is "
                    "missing or damaged, so it may be on any card"
                )
        return found

    @cached_property
    def _owners(self) -> set[str]:
        return {reservation.owner for reservation in self.reservations}

    def view_for(self, option: QuotaOption) -> View:
        return self.view.releasing(
            reservation for reservation in self.reservations if reservation.yields_to(option.claimant)
        ).excluding(option.exclusions)

    def reservations_against(self, claimant: Claimant) -> list[Reservation]:
        return [reservation for reservation in self.reservations if not reservation.yields_to(claimant)]

    def class_of(self, gang: GangSummary) -> Hashable:
        """Equal for gangs that would get the same verdict."""
        if gang.demand is None or gang.blocked:
            return gang.id
        return equivalence_class(gang.id, gang.demand, gang.id in self._owners or self.view.repels(gang.demand.request))

    @cached_property
    def jobs(self) -> dict[str, GangSummary]:
        """By id: the gangs that have members, and the lone pods that are pending."""
        every = self.gangs | self.unqueued
        return {
            gang.id: gang
            for gang in every.values()
            if gang.roster.pending or gang.roster.live or gang.roster.on_failed_node
        }

    @cached_property
    def waiting(self) -> dict[str, Demand]:
        """Where Berth only looks on, every scheduler's gangs, as it would try them."""
        ours = (gang for gang in self.jobs.values() if gang.served or not self.deciding)
        return {gang.id: gang.demand for gang in ours if gang.demand and gang.demand.pods}

    @cached_property
    def positions(self) -> Positions:
        return Positions(self.waiting, self.quota_snapshot, self.past_cards, self.capacity)

    @cached_property
    def gpu_pods(self) -> list[Pod]:
        """Those that occupy whole GPUs."""
        nodes, sliced = self.view.fleet.rows, self.view.fleet.sliced
        return [
            pod
            for pod in self.pods.values()
            if pod.size.gpu and pod.occupies and pod.node in nodes and not sliced[nodes[pod.node]]
        ]

    @cached_property
    def accelerated_pods(self) -> list[Pod]:
        """Those that count against a queue, with parts of GPUs and claimed ones."""
        counted = (pod for pod in self.pods.values() if pod.occupies and not pod.on_failed_node)
        return [pod for pod in counted if pod.shape.accelerated or pod.size.gpu]

    @cached_property
    def gpu_users(self) -> dict[str, Counter[str]]:
        """By node: the GPUs of each job."""
        users: dict[str, Counter[str]] = {}
        for pod in self.gpu_pods:
            users.setdefault(pod.node, Counter())[self.job_name(pod)] += pod.size.gpu
        return users

    @cached_property
    def gang_of(self) -> dict[str, GangSummary]:
        """By UID, for pending, live and stranded members."""
        rosters = ((gang, gang.roster) for gang in self.gangs.values())
        return {
            uid: gang for gang, roster in rosters for uid in (*roster.live, *roster.pending, *roster.on_failed_node)
        }

    def job_name(self, pod: Pod) -> str:
        """Its gang's; or else its top controller's, where that runs several pods at once; or else its own."""
        if (gang := self.gang_of.get(pod.uid)) and not gang.solo:
            return gang.full_name
        return f"{pod.namespace}/{pod.job.name}" if pod.job and pod.job.pods > 1 else pod.full_name

    def may_stop(self, pod: Pod) -> bool:
        return may_stop(pod, self.settings)

    def occupants(
        self,
        may_go: Callable[[Pod], bool],
        *,
        among: Callable[[Pod], bool] = lambda pod: not pod.belongs_to_node,
        shrink: bool = False,
        exclude: str | None,
    ) -> list[Occupant]:
        """Lone pods and whole gangs of which every pod may go.

        With `shrink`, an elastic gang's surplus goes apart, and so does a head that can outlive its workers.
        A member that is not `among` those to consider, or is in another queue, shields nobody.
        """
        gang_of, spoken_for, vacancies = self.gang_of, self.spoken_for, dict[str, list[Reservation]]()
        for reservation in self.reservations:
            if reservation.kind in VACANCIES:
                vacancies.setdefault(reservation.owner, []).append(reservation)
        found = [
            Occupant((pod,))
            for pod in self.pods.values()
            if pod.node
            and pod.uid not in gang_of
            and may_go(pod)
            and pod.live
            and pod.uid not in spoken_for
            and among(pod)
        ]
        for gang in self.gangs.values():
            checkpoint()
            if gang.id == exclude or gang.state in (PublicState.RESERVED, PublicState.BINDING):
                continue
            running = (pod for pod in gang.roster.live.values() if pod.uid not in spoken_for and among(pod))
            for pods in by_queue(running):
                in_parts = shrink and gang.served and len(pods) == len(gang.roster.live)
                increments, head = (gang.surplus, gang.roster.head) if in_parts else ((), None)
                first = len(found)
                found += [Occupant(increment, gang) for increment in increments if all(map(may_go, increment))]
                if all(map(may_go, pods)):
                    apart = {pod.uid for increment in increments for pod in increment}
                    if rest := tuple(pod for pod in pods if pod.uid not in apart and pod is not head):
                        found.append(Occupant(rest, gang, range(first, len(found)), tuple(vacancies.pop(gang.id, ()))))
                    if head:
                        found.append(Occupant((head,), gang, range(first, len(found))))
        return found


def by_queue(pods: Iterable[Pod]) -> list[list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.queue, []).append(pod)
    return list(found.values())
