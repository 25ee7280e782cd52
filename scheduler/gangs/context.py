"""What the parts of the scheduler share: the cluster, the clock, timers and the outbox."""

import heapq
import math
from collections import Counter
from collections.abc import Callable

from scheduler.gangs.cluster import Cluster
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang, Vacancy
from scheduler.gangs.queues import counted_holds
from scheduler.model.actions import Action, Decision
from scheduler.model.pod import Pod
from scheduler.model.resources import Size
from scheduler.placement.holds import Claimant, Hold, HoldKind
from scheduler.placement.scoring import ShapeMix

_MAX_BACK_OFF = 3600


class Context:
    def __init__(self, cluster: Cluster, clock: Callable[[], float]) -> None:
        self.cluster, self.clock = cluster, clock
        self.settings, self.timing = cluster.settings, cluster.settings.timing
        self.ledger, self.cache, self.quotas = cluster.ledger, cluster.cache, cluster.quotas
        self.scheduler_names = set(self.settings.scheduler_names)
        self.mix = ShapeMix()
        self.outbox: list[Action] = []
        self.active = False
        self.offered: set[str] = set()
        """Pending pods that came through filter, which are Berth's whatever their schedulerName."""
        self.removing: set[str] = set()
        """Pods that Berth has asked to evict or delete."""
        self.absent: Counter[str] = Counter()
        """By namespace: late members with room held."""
        self.absent_barred_until: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._wake_at: dict[str, float] = {}

    def decided(self, what: str, gang: Gang, **details: object) -> None:
        self.outbox.append(Decision(what, gang.full_name, details))

    def manages(self, pod: Pod) -> bool:
        return pod.scheduler in self.scheduler_names or pod.uid in self.offered

    def manages_gang(self, gang: Gang) -> bool:
        return gang.record is not None or any(map(self.manages, gang.members.values()))

    def leaving(self) -> list[Pod]:
        pods = (self.cluster.pods.get(uid) for uid in sorted(self.cluster.terminating | self.removing))
        return [pod for pod in pods if pod and pod.occupies]

    def wake(self, gang: Gang, when: float) -> None:
        """Looks at the gang again no later than this. Each look must ask for the next."""
        if when < self._wake_at.get(gang.id, math.inf):
            self._wake_at[gang.id] = when
            heapq.heappush(self._timers, (when, gang.id))

    def fire_timers(self) -> None:
        now = self.clock()
        while self._timers and self._timers[0][0] <= now:
            when, gang_id = heapq.heappop(self._timers)
            if self._wake_at.get(gang_id) == when:
                del self._wake_at[gang_id]
                if gang_id in self.cache.gangs:
                    self.cache.touch(self.cache.gangs[gang_id])

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def back_off(self, gang: Gang, why: str, first: float = 5) -> float:
        setbacks = gang.setbacks
        delay = min(first * 2.0 ** min(setbacks.count, 12), _MAX_BACK_OFF)
        setbacks.count, setbacks.until, setbacks.last = setbacks.count + 1, self.clock() + delay, why
        return delay

    def held(self, gang: Gang) -> Size:
        return counted_holds(self.ledger.holds_of(gang.id).values())

    def claimant(self, gang: Gang, demand: Demand) -> Claimant:
        guaranteed = self.quotas.within_guarantee(demand.queue, demand.size, self.held(gang))
        return demand.claimant(gang.id, self.clock(), guaranteed)

    def lone_claimant(self, pod: Pod) -> Claimant:
        gang = self.cache.of.get(pod.uid)
        guaranteed = self.quotas.within_guarantee(pod.queue, pod.size)
        return Claimant(
            gang.id if gang else "", pod.priority, pod.ends_by(self.clock()), False, guaranteed, pod.created or math.inf
        )

    def keep_vacant(self, gang: Gang, vacancy: Vacancy) -> None:
        seat, member = vacancy.seat, next(iter((gang.live or gang.members).values()))
        self.end_vacancy(gang, seat.rank)
        gang.vacancies[seat.rank] = vacancy
        self.absent[gang.namespace] += vacancy.kind is HoldKind.LATE
        hold = Hold(
            gang.id, seat.node, seat.shape.requests, vacancy.kind, member.priority, vacancy.expires, member.queue
        )
        self.ledger.hold(seat.rank, hold)
        self.wake(gang, vacancy.expires)

    def end_vacancy(self, gang: Gang, rank: int) -> None:
        if vacancy := gang.vacancies.pop(rank, None):
            self.absent[gang.namespace] -= vacancy.kind is HoldKind.LATE
            self.ledger.release(gang.id, rank)
