"""Plays out where pods that have been stopped start again, and whom they preempt to do so."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from scheduler.analysis.evacuation import with_closed
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import Victim, Victims, choose_victims
from scheduler.gangs.demand import Demand
from scheduler.model.pod import Pod
from scheduler.model.request import Request, Seat
from scheduler.placement.planner import plan
from scheduler.placement.view import View
from topology.errors import InputError

_MOST_SEARCHES = 50


class Aftermath:
    def __init__(self, snapshot: Snapshot, closed: Collection[str], stopped: Iterable[Pod]) -> None:
        self._snapshot, self._view = snapshot, with_closed(snapshot.view, closed)
        self._gone = {pod.uid: pod for pod in (*snapshot.leaving, *stopped)}
        """The view and the quotas still count these."""
        self._spoken_for = {*snapshot.spoken_for, *self._gone}
        self._free: View = self._view.without(self._gone.values())
        self._searches = 0
        self.preempted: list[Victim] = []

    @property
    def is_complete(self) -> bool:
        """Otherwise there were too many to look for victims for each."""
        return self._searches <= _MOST_SEARCHES

    def stop(self, pods: Iterable[Pod]) -> None:
        new = {pod.uid: pod for pod in pods if pod.uid not in self._spoken_for}
        self._gone |= new
        self._spoken_for |= new.keys()
        self._free = self._free.without(new.values())

    def settle(self, pods: Iterable[Pod], seats: Sequence[Seat]) -> None:
        """The pods start again on these seats."""
        own = [self._gone.pop(pod.uid) for pod in pods if pod.uid in self._gone]
        self._view, self._free = self._view.without(own).taking(seats), self._free.taking(seats)

    def restart_whole(self, pods: Mapping[int, Pod], request: Request) -> dict[int, str]:
        """Those that still run are stopped too, if all could then start."""
        running = [pod for pod in pods.values() if pod.uid not in self._spoken_for]
        with suppress(InputError):
            if plan(self._free.without(running), request).nodes:
                self.stop(running)
                return self.restart(pods, request)
        return {}

    def restart(
        self, pods: Mapping[int, Pod], request: Request, pinned: Sequence[Seat] = (), *, may_preempt: bool = True
    ) -> dict[int, str]:
        """Empty if they would wait."""
        try:
            nodes = plan(self._free, request, pinned).nodes or {}
            if may_preempt and not nodes:
                nodes = self._preempting(pods, request, pinned)
        except InputError:
            return {}
        if nodes:
            self.settle(pods.values(), request.seats(nodes))
        return nodes

    def _preempting(self, pods: Mapping[int, Pod], request: Request, pinned: Sequence[Seat]) -> dict[int, str]:
        first = min(pods.values(), key=lambda pod: pod.priority)
        may_preempt = all(pod.preempts and self._snapshot.may_stop(pod) for pod in pods.values())
        if self._snapshot.settings.preemption != "evict" or not may_preempt or request.unchecked:
            return {}
        self._searches += 1
        if not self.is_complete:
            return {}
        then = replace(
            self._snapshot, view=self._view, leaving=list(self._gone.values()), spoken_for=frozenset(self._spoken_for)
        )
        demand = Demand(
            request, dict(pods), first.queue, first.priority, first.created, not pinned, pinned=tuple(pinned)
        )
        if not isinstance(found := choose_victims(then, None, demand), Victims):
            return {}
        self.preempted += found.victims
        self.stop(pod for victim in found.victims for pod in victim.pods)
        return found.nodes
