"""What is done for a gang that does not fit: preempt for it or, once it has waited long, earmark nodes.

One search runs at a time, on a snapshot. Its result is checked against the cluster as it is by then.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from scheduler.gangs.context import Context
from scheduler.gangs.demand import Demand
from scheduler.gangs.earmarks import Earmark, choose_earmark, freed_nodes
from scheduler.gangs.gang import Gang
from scheduler.gangs.line import Line
from scheduler.gangs.snapshot import Snapshot
from scheduler.gangs.victims import Preemption, choose_victims, overdrawn
from scheduler.model.actions import Remove, Work
from scheduler.model.pod import Pod
from scheduler.model.text import counted, listed, timestamp
from scheduler.placement.holds import Hold, HoldKind
from topology.errors import InputError

Found = TypeVar("Found")

_SCAN_SECONDS = 1.0
_LONGEST_SEARCH_PAUSE = 16.0
_EARMARK_REFRESH = 600.0
_EXIT_MARGIN = 60.0
"""How long after the victims' grace period their room stays held."""
_LONGEST_GRACE = 3600.0


@dataclass
class _Track:
    """The cluster version that each search last saw, and when it may run again."""

    victims_version: int = -1
    victims_after: float = 0
    searches: int = 0
    earmark_version: int = -1
    earmark_after: float = 0
    earmarked_since: float | None = None


class Contention:
    def __init__(self, context: Context, line: Line, snapshot: Callable[[], Snapshot]) -> None:
        self._context, self._line, self._snapshot = context, line, snapshot
        self._tracks: dict[Gang, _Track] = {}
        self.searching = False
        self._scanned_version, self._scanned_at, self._next_due = -1, -math.inf, math.inf

    @property
    def _version(self) -> int:
        return self._context.ledger.version + self._context.cluster.version

    @property
    def next_due(self) -> float:
        if self.searching:
            return math.inf
        changed = self._tracks and self._version != self._scanned_version
        return min(self._next_due, self._scanned_at + _SCAN_SECONDS if changed else math.inf)

    def forget(self, gang: Gang) -> None:
        """The gang has left the line."""
        if self._tracks.pop(gang, None) or gang.outlook:
            self._next_due = min(self._next_due, self._context.clock() + _SCAN_SECONDS)
        self._context.ledger.release_all(gang.id, HoldKind.PREEMPTION, HoldKind.EARMARK)
        gang.outlook = ""

    def expire(self, gang: Gang) -> None:
        context = self._context
        holds = context.ledger.holds_of(gang.id).values()
        hold = next((hold for hold in holds if hold.kind in (HoldKind.PREEMPTION, HoldKind.EARMARK)), None)
        if hold and hold.expires > context.clock():
            context.wake(gang, hold.expires)
        elif hold:
            self.forget(gang)
            rest = context.clock() + context.timing.earmark_after
            self._tracks[gang] = _Track(earmark_after=rest if hold.kind is HoldKind.EARMARK else 0)

    def notice(self, gang: Gang) -> bool:
        """The gang did not fit. True if a first search for victims has begun."""
        if gang.id in self._context.ledger.earmarkers:
            self._follow_freed_nodes(gang)
        if gang in self._tracks:
            return False
        self._tracks[gang] = _Track()
        self._next_due = min(self._next_due, self._context.clock())
        return not self.searching and self._may_preempt(gang) and self._consider(gang) == 0

    def _follow_freed_nodes(self, gang: Gang) -> None:
        ledger, demand = self._context.ledger, gang.demands[-1]
        holds = {key[1]: hold for key, hold in ledger.holds_of(gang.id).items() if isinstance(key, tuple)}
        nodes = {rank: hold.node for rank, hold in holds.items()}
        view = ledger.view(self._context.claimant(gang, demand)._replace(ends_by=None, repairing=False))
        for rank, node in freed_nodes(view, demand.request, nodes).items():
            ledger.hold((HoldKind.EARMARK, rank), holds[rank]._replace(node=node))

    def scan(self) -> None:
        now = self._context.clock()
        if now < self.next_due:
            return
        self._scanned_version, self._scanned_at, self._next_due = self._version, now, math.inf
        for gang in self._line.heads():
            self._tracks.setdefault(gang, _Track())
            due = self._consider(gang)
            self._next_due = min(self._next_due, due)
            if self.searching:
                return

    def _consider(self, gang: Gang) -> float:
        """Begins a search for the gang if one is due, and returns 0; or else when one may be."""
        context, track, now = self._context, self._tracks[gang], self._context.clock()
        demand = gang.demands[-1]
        holds = {hold.kind for hold in context.ledger.holds_of(gang.id).values()}
        if not demand.essential or not demand.pods or HoldKind.PREEMPTION in holds:
            return math.inf
        due = math.inf
        if track.victims_version != self._version and self._may_preempt(gang):
            if now >= track.victims_after:
                track.victims_version, track.searches = self._version, track.searches + 1
                track.victims_after = now + min(track.searches, _LONGEST_SEARCH_PAUSE)
                search = partial(
                    choose_victims,
                    self._snapshot(),
                    demand,
                    context.claimant(gang, demand),
                    context.held(gang),
                )
                return self._begin(gang, search, self._preempt)
            due = track.victims_after

        earmark_at = max((gang.waiting_since or now) + context.timing.earmark_after, track.earmark_after)
        if track.earmark_version == self._version or not context.settings.max_earmarks:
            return due
        if now < earmark_at:
            return min(due, earmark_at)
        claimant = context.claimant(gang, demand)._replace(ends_by=None, repairing=False)
        ahead = [
            owner
            for owner in context.ledger.earmarkers
            if not next(iter(context.ledger.holds_of(owner).values())).yields_to(claimant)
        ]
        if (
            len(ahead) >= context.settings.max_earmarks
            or self._line.objection(gang, demand)
            or gang.setbacks.refused
            or gang.vacancies
        ):
            self._set_earmark(gang, demand, None)
            return due
        track.earmark_version, track.earmark_after = self._version, now + _EARMARK_REFRESH
        return self._begin(gang, partial(choose_earmark, self._snapshot(), demand, claimant), self._set_earmark)

    def _may_preempt(self, gang: Gang) -> bool:
        context, demand = self._context, gang.demands[-1]
        if context.settings.preemption == "off" or not all(pod.preempts for pod in demand.pods.values()):
            return False
        reclaims = context.claimant(gang, demand).guaranteed
        if not any(
            priority < demand.priority if queue == demand.queue else reclaims
            for queue, priority in context.cluster.running
        ):
            return False
        doubts = demand.request.unchecked + ["kube-scheduler's refusals"] * bool(gang.setbacks.refused)
        if doubts and not gang.outlook:
            self._set_outlook(
                gang, f"nothing is preempted for it, as Berth cannot be sure it would then start: {listed(doubts)}"
            )
        return not doubts and (len(demand.pods) == demand.request.pods or not self._line.objection(gang, demand))

    def _begin(
        self, gang: Gang, search: Callable[[], Found | None], act: Callable[[Gang, Demand, Found | None], None]
    ) -> float:
        request = gang.demands[-1].request

        def run() -> Found | None:
            try:
                return search()
            except InputError:
                return None  # An unknown level, which the report names.

        def finish(found: Found | None) -> None:
            self.searching, self._next_due = False, self._context.clock()
            if gang in self._line and gang in self._tracks and gang.demands[-1].request == request:
                act(gang, gang.demands[-1], found)

        self.searching = True
        self._context.outbox.append(Work(run, finish))
        return 0

    def _set_outlook(self, gang: Gang, outlook: str) -> None:
        if gang.outlook != outlook:
            gang.outlook = outlook
            self._context.cache.touch(gang)

    def _hold(
        self, gang: Gang, demand: Demand, nodes: dict[int, str], kind: HoldKind, expires: float, needed_at: float = 0
    ) -> None:
        context, shapes = self._context, demand.request.shapes()
        guaranteed = context.claimant(gang, demand).guaranteed
        holds = {
            (kind, rank): Hold(
                gang.id,
                node,
                shapes[rank].requests,
                kind,
                demand.priority,
                expires,
                demand.queue,
                guaranteed,
                demand.created,
                needed_at,
            )
            for rank, node in nodes.items()
        }
        if holds != context.ledger.holds_of(gang.id):
            context.ledger.release_all(gang.id, HoldKind.EARMARK)
            for key, hold in holds.items():
                context.ledger.hold(key, hold)
            context.cache.touch(gang)

    def _set_earmark(self, gang: Gang, demand: Demand, earmark: Earmark | None) -> None:
        context, track = self._context, self._tracks[gang]
        if earmark is None:
            if gang.id in context.ledger.earmarkers:
                context.ledger.release_all(gang.id, HoldKind.EARMARK)
                self._set_outlook(gang, "")
            return
        if track.earmarked_since is None:
            track.earmarked_since = context.clock()
            context.decided("earmarked", gang, nodes=len(set(earmark.nodes.values())))
        expires = track.earmarked_since + context.timing.earmark_limit
        self._hold(gang, demand, earmark.nodes, HoldKind.EARMARK, expires, earmark.backfill_until)
        track.earmark_version = self._version
        start = (
            "its start time is unknown" if earmark.start is None else f"it should start by {timestamp(earmark.start)}"
        )
        self._set_outlook(gang, f"{counted(len(set(earmark.nodes.values())), 'node')} earmarked for it; {start}")

    def _preempt(self, gang: Gang, demand: Demand, found: Preemption | None) -> None:
        context = self._context
        if found is None or (victims := self._still_valid(gang, demand, found)) is None:
            return None
        names = listed({unit.gang.full_name if unit.gang else unit.pods[0].full_name for unit in found.victims})
        if context.settings.preemption == "report":
            outlook = f"preemption would evict {names}, but is set to report" if victims else ""
            if victims and outlook != gang.outlook:
                context.decided("would preempt", gang, victims=names)
            return self._set_outlook(gang, outlook)

        leaving = self._leaving(found.nodes)
        grace = min(max((pod.grace for pod in victims + leaving), default=30), _LONGEST_GRACE)
        for rank in found.nodes:
            context.end_vacancy(gang, rank)
        self._hold(gang, demand, found.nodes, HoldKind.PREEMPTION, context.clock() + grace + _EXIT_MARGIN)
        if not victims:
            return None
        context.removing.update(pod.uid for pod in victims)
        for run in {context.cache.of.get(pod.uid) for pod in victims}:
            if run:
                run.closed = run.live.keys() <= context.removing
                context.cache.touch(run)
        for key, budget in context.cluster.budgets.items():
            # Until its controller has counted these, the budget would be spent a second time.
            context.cluster.budgets[key] = replace(budget, allowed=budget.allowed - sum(map(budget.covers, victims)))
        why = f"preempted by {gang.full_name} (priority {demand.priority}, queue {demand.queue})"
        context.outbox.append(Remove(tuple(victims), evict=True, on_behalf_of=gang.id, why=why))
        context.decided(
            "preempted",
            gang,
            victims=names,
            pods=len(victims),
            jobs=len({unit.gang or unit.pods[0].uid for unit in found.victims}),
        )
        self._set_outlook(gang, f"preempting {names} ({counted(len(victims), 'pod')})")

    def _still_valid(self, gang: Gang, demand: Demand, found: Preemption) -> list[Pod] | None:
        """The victims that are still there, if evicting them lets the gang start."""
        context, pods = self._context, self._context.cluster.pods
        for unit in found.victims:
            run = context.cache.gangs.get(unit.gang.id) if unit.gang else None
            if unit.gang and (
                not run or run.attempt or run.live.keys() != {pod.uid for pod in unit.gang.live.values()}
            ):
                return None
        chosen = [pods.get(pod.uid) for unit in found.victims for pod in unit.pods]
        victims = [pod for pod in chosen if pod and pod.live]
        if len(victims) != len(chosen) or overdrawn(context.cluster.budgets.values(), victims):
            return None
        view = demand.within(context.ledger.view(context.claimant(gang, demand)))
        view = view.without(victims + self._leaving(found.nodes))
        shapes = demand.request.shapes()
        return None if view.unseated([(node, shapes[rank]) for rank, node in found.nodes.items()]) else victims

    def _leaving(self, nodes: dict[int, str]) -> list[Pod]:
        wanted = set(nodes.values())
        return [pod for pod in self._context.leaving() if pod.node in wanted]

    def removal_failed(self, action: Remove, error: str) -> None:
        context = self._context
        for pod in action.pods:
            if (current := context.cluster.pods.get(pod.uid)) and current.live:
                context.removing.discard(pod.uid)
                if run := context.cache.of.get(pod.uid):
                    run.closed, run.cut_since = False, run.cut_since if action.evict else context.clock()
                    context.cache.touch(run)
        context.cluster.restore_budgets()
        if action.evict and (gang := context.cache.gangs.get(action.on_behalf_of)):
            self.forget(gang)
            self._tracks[gang] = _Track(victims_after=context.clock() + _EXIT_MARGIN, searches=8)
            self._set_outlook(gang, f"preemption was refused: {error}")
            context.decided("preemption refused", gang, error=error)
