"""Suspends the jobs that borrow a gang's reserved nodes, once its other nodes are free."""

from dataclasses import dataclass, field
from functools import partial

from scheduler.analysis.victims import Victim, work_lost
from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import EXIT_MARGIN, RETRY_SECONDS, Evictions
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.making_room.commit import Commits, Newcomer, Proposal
from scheduler.engine.snapshots import Snapshots
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import LONGEST_BORROWERS_GRACE, Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import StopCause
from scheduler.model.decisions import Decided
from scheduler.model.pod import Pod
from scheduler.model.text import listed
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import RESUMING, ReservationKind
from scheduler.queues.line import Line

_MOST_REPRIEVES = 32
"""Each costs a check on the loop."""
_TOO_SLOW = "it borrowed reserved nodes, and has not left them in time"


@dataclass(eq=False)
class TakeBack:
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _job_pods: JobPods
    _line: Line
    _quota_check: QuotaCheck
    _commits: Commits
    _evictions: Evictions
    _recalls: Recalls
    _snapshots: Snapshots
    _work_queue: WorkQueue
    _outbox: Outbox
    _tried: SearchLog = field(default_factory=SearchLog, init=False)

    def borrowers(self, demand: Demand) -> list[Pod]:
        uids = sorted(self._store.borrowers[demand.lender])
        return [self._store.pods[uid] for uid in uids if not self._evictions.speaks_for(uid)]

    def forget(self, gang: Gang) -> None:
        self._tried.forget(gang)

    def consider(self, gang: Gang) -> None:
        """A job that was resumed for its turn has the same seats under another kind of reservation."""
        demand, reservations = gang.minimal_demand, self._ledger.reservations
        if not self._store.borrowers[demand.lender] or self._work_queue.now() < self._tried.of(gang).not_before:
            return
        nodes = {
            rank: seat.node
            for rank, seat in reservations.vacancies(gang.id, (ReservationKind.BACKFILL, *RESUMING)).items()
        }
        if nodes.keys() != demand.request.shapes().keys() or gang.why_eviction_is_unsafe:
            return
        newcomer = Newcomer(gang, demand, nodes)
        if not (victims := self._in_the_way(newcomer)):
            return
        proposal = Proposal(
            gang,
            victims,
            "TakenBack",
            f"the nodes that it borrowed were taken back for {gang.full_name}",
            lambda _: StopCause.TAKE_BACK,
            lambda _: self._store.settings.preemption == "evict",
            partial(self._stopping, newcomer, victims),
            partial(self._given_up, gang),
            newcomer,
            # A borrower had no disruption budget when it started, and gains nothing by adding one.
            forced=[pod for victim in victims for pod in victim.pods if self._store.budgets.covering(pod)],
        )
        if self._commits.stands(proposal):
            self._commits.commit(proposal)

    def _in_the_way(self, newcomer: Newcomer) -> list[Victim]:
        """Empty if it would not fit even without them. Where they share a node, those that would lose most stay."""
        demand, nodes, now = newcomer.demand, set(newcomer.nodes.values()), self._work_queue.now()
        jobs = {(pod.job or pod).uid: pod for pod in self.borrowers(demand) if pod.node in nodes}
        victims = sorted(map(self._as_victim, jobs.values()), key=lambda victim: -work_lost(victim.pods, now))
        option = self._quota_check.quota_snapshot.on(newcomer.gang.id, demand, newcomer.seats)
        view = demand.within(self._quota_check.view(option)).without(self._evictions.leaving())

        def fits_without(going: list[Victim]) -> bool:
            return view.without(pod for victim in going for pod in victim.pods).unseated(newcomer.seats) is None

        if not (victims and fits_without(victims)):
            return []
        for victim in victims[:_MOST_REPRIEVES]:
            if fits_without(rest := [other for other in victims if other is not victim]):
                victims = rest
        return victims

    def _as_victim(self, borrower: Pod) -> Victim:
        """Its whole job, with any pods that have joined it since."""
        gang = self._cache.of.get(borrower.uid)
        summary = self._snapshots.summary(gang) if gang else None
        peers = [
            *(self._job_pods.of(borrower.job.uid) if borrower.job else ()),
            *(gang.roster.live.values() if gang else ()),
        ]
        pods = {pod.uid: pod for pod in (borrower, *peers) if pod.live and not self._evictions.speaks_for(pod.uid)}
        return Victim(list(pods.values()), summary)

    def _stopping(self, newcomer: Newcomer, victims: list[Victim]) -> None:
        names = listed((victim.name for victim in victims), len(victims))
        pods = [pod for victim in victims for pod in victim.pods]
        self._outbox.decided(Decided.TOOK_BACK, newcomer.gang, victims=names, jobs=len(victims))
        deadline = self._work_queue.now() + min(max(pod.grace for pod in pods), LONGEST_BORROWERS_GRACE) + EXIT_MARGIN
        self._recalls.enforce(pods, deadline, partial(self._commits.is_awaited_by, newcomer), _TOO_SLOW)

    def _given_up(self, gang: Gang, eviction: Eviction) -> None:
        if eviction.refused:
            self._tried.postpone(gang, again := self._work_queue.now() + RETRY_SECONDS)
            self._work_queue.call_at(again, gang, partial(self._line.unpark, gang))
