"""The waiting line, and the one pass over it.

Gangs that ask for the same thing on the same footing form a class. If the oldest of a class cannot start, neither
can the rest, so a pass costs one look per class. It counts free slots once per shape, and plans only where
they suffice.
"""

import heapq
from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from scheduler.gangs.attempts import Attempts
from scheduler.gangs.context import Context
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.pod import Shape
from scheduler.model.request import Role
from scheduler.model.text import timestamp
from scheduler.placement.diagnosis import Cause, Reason
from scheduler.placement.scoring import score_nodes
from scheduler.placement.view import View
from topology.errors import InputError
from topology.fabric import CLUSTER

Standing = tuple[bool, bool, int, float, str]


def standing(gang: Gang) -> Standing:
    """Running gangs short of a member, then new ones, then growth; within each by priority, then age."""
    demand = gang.demands[-1]
    return not demand.repairing, not demand.essential, -demand.priority, demand.created, gang.id


class Line:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context, self._attempts = context, attempts
        self._classes: dict[Hashable, list[tuple[Standing, Gang]]] = {}
        self._entries: dict[Gang, tuple[Hashable, Standing]] = {}
        self._untried: set[Hashable] = set()
        self._gains = -1
        self._room: dict[tuple[Shape, str], int] = {}
        self.timer: Callable[[], AbstractContextManager[object]] = nullcontext
        """Entered around each plan."""

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._entries)

    def __contains__(self, gang: Gang) -> bool:
        return gang in self._entries

    def heads(self) -> list[Gang]:
        return [gang for _, gang in sorted(members[0] for members in self._classes.values())]

    @property
    def due(self) -> bool:
        return bool(self._untried) or (bool(self._classes) and self._gains != self._context.ledger.gains)

    def enter(self, gang: Gang) -> None:
        demand = gang.demands[-1]
        special = demand.pinned or self._context.ledger.holds_of(gang.id) or len(demand.pods) < demand.request.pods
        limits = frozenset((pod.time_limit, pod.job_deadline, pod.preempts) for pod in demand.pods.values())
        key = gang.id if special else (demand.request, demand.queue, demand.priority, limits)
        entry = key, standing(gang)
        if self._entries.get(gang) != entry:
            self.leave(gang)
            self._entries[gang] = entry
            insort(self._classes.setdefault(key, []), (entry[1], gang))
            self._untried.add(key)
        elif special:
            self._untried.add(key)

    def leave(self, gang: Gang) -> None:
        if gang in self._entries:
            key, place = self._entries.pop(gang)
            self._classes[key].remove((place, gang))
            if not self._classes[key]:
                del self._classes[key]
                self._untried.discard(key)

    def run(self) -> Iterator[Gang]:
        """Starts what can start, and yields each gang that cannot. The caller may stop the pass there."""
        context = self._context
        if self._gains != context.ledger.gains:
            self._gains, self._untried = context.ledger.gains, set(self._classes)
        self._room = {}
        by_queue: dict[str, list[Standing]] = {}
        for key in self._untried:
            place, gang = self._classes[key][0]
            heapq.heappush(by_queue.setdefault(gang.demands[-1].queue, []), place)
        capacity = context.ledger.capacity() if len(by_queue) > 1 else None

        def turn(queue: str) -> tuple[bool, bool, float, Standing]:
            place = by_queue[queue][0]
            if capacity is None:
                return False, False, 0, place
            size = context.cache.gangs[place[-1]].demands[-1].size
            return (
                place[0],
                not context.quotas.within_guarantee(queue, size),
                context.quotas.share(queue, capacity),
                place,
            )

        while by_queue:
            queue = min(by_queue, key=turn)
            gang = context.cache.gangs[heapq.heappop(by_queue[queue])[-1]]
            key = self._entries[gang][0]
            started = self._try(gang)
            if not started:
                self._untried.discard(key)
            elif key in self._classes:
                heapq.heappush(by_queue[queue], self._classes[key][0][0])
            if not by_queue[queue]:
                del by_queue[queue]
            if not started:
                yield gang

    def _try(self, gang: Gang) -> bool:
        context = self._context
        for demand in gang.demands:
            if self.objection(gang, demand):
                continue
            claimant = (
                context.claimant(gang, demand)
                if context.ledger.earmarkers or context.ledger.holds_of(gang.id)
                else None
            )
            try:
                if claimant is None or not context.ledger.yielding(claimant):
                    if not self._may_fit(demand):
                        continue
                    claimant = None
                view = context.ledger.view(claimant) if claimant else context.ledger.view()
                with self.timer():
                    nodes = self._best_node(view, demand.request.roles[0]) if gang.solo else demand.plan(view).nodes
            except InputError:
                return False  # An unknown level, which the report names.
            if nodes is not None:
                self.leave(gang)
                self._room = {}
                self._attempts.reserve(gang, demand, nodes)
                return True
        return False

    def objection(self, gang: Gang, demand: Demand) -> Reason | None:
        """Why the demand may not be granted, whatever room there is."""
        context = self._context
        if context.settings.queues and (
            text := context.quotas.over_limit(demand.queue, demand.size, context.held(gang))
        ):
            return Reason(Cause.OVER_QUOTA, text)
        absent, limit = demand.request.pods - len(demand.pods), context.settings.max_absent_members
        if absent and demand.starts_gang:
            if (barred := context.absent_barred_until.get(gang.namespace, 0)) > context.clock():
                context.wake(gang, barred)
                text = (
                    f"room held in this namespace for late members went unused; none is held until {timestamp(barred)}"
                )
                return Reason(Cause.BACKING_OFF, text)
            if context.absent[gang.namespace] + absent > limit:
                text = f"needs room held for {absent:,} pods that do not exist yet; a namespace may have {limit:,}"
                return Reason(Cause.OVER_QUOTA, text)
        return None

    def _may_fit(self, demand: Demand) -> bool:
        for role in demand.request.roles:
            level = "" if role.anywhere else demand.request.required
            if (role.shape, level) not in self._room:
                view = self._context.ledger.view()
                domain_of = view.fleet.fabric.domain_of[view.fleet.fabric.resolve(level) if level else CLUSTER]
                self._room[role.shape, level] = int(np.bincount(domain_of, view.slots(role.shape)).max(initial=0))
            if self._room[role.shape, level] < len(role.ranks):
                return False
        return True

    def _best_node(self, view: View, role: Role) -> dict[int, str] | None:
        slots = view.slots(role.shape)
        slots[view.fleet.rows_of(role.refused)] = 0
        rows = np.flatnonzero(slots)
        if not len(rows):
            return None
        best = rows[score_nodes(view, role.shape, rows, self._context.mix).argmax()]
        return {role.ranks[0]: view.fleet.node(best).name}
