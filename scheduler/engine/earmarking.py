"""Keeps the nodes and the quota that free for a gang that has waited long, so that smaller work cannot starve it."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any

from scheduler.analysis.earmarks import Earmark, choose_earmark, freed_nodes
from scheduler.analysis.patience import choose_closer
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import START_UNKNOWN
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.idle_budget import LONGEST_BAR, IdleBudget
from scheduler.engine.outbox import Outbox
from scheduler.engine.patience import Patience
from scheduler.engine.workers import Workers
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Decision, Lane, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.settings import Settings
from scheduler.model.text import counted, timestamp
from scheduler.placement.holds import AWAITING_PODS, VACANCIES, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.queues.footing import Grant
from topology.errors import InputError

_REFRESH_SECONDS = 600.0
_PAUSED = "its earmark is paused, since earmarks have kept as much idle as max_earmark_idle allows"


class _Keep(IntEnum):
    NOTHING = 0
    QUOTA = 1
    NODES = 2


@dataclass
class _Track:
    searched_version: int | None = None
    not_before: float = -math.inf
    expires: float | None = None
    """Kept when the gang leaves the line for a while, so that coming back renews nothing."""
    start: float | None = None
    kept: _Keep = _Keep.NOTHING
    """What the last search was for."""
    closer: bool = False
    """It was for the fewest leaves."""
    anywhere: bool = False


@dataclass(eq=False)
class Earmarking:
    _settings: Settings
    _ledger: Ledger
    _entitlements: Entitlements
    _patience: Patience
    _budget: IdleBudget
    _workers: Workers
    _agenda: Agenda
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)

    def _earmark_of(self, gang: Gang) -> Hold | None:
        return next(iter(self._ledger.holds.of(gang.id, HoldKind.EARMARK)), None)

    def note(self, gang: Gang) -> str:
        if (hold := self._earmark_of(gang)) is None:
            return _PAUSED if self._budget.has_cut(gang) else ""
        start = self._tracks[gang].start
        when = START_UNKNOWN if start is None else f"it should start by {timestamp(start)}"
        return f"{counted(len(hold.nodes), 'node') if hold.seats else 'quota is'} earmarked for it; {when}"

    def reconsider(self) -> None:
        """The queues or the bookings have changed."""
        for gang in self._tracks:
            self.search_again(gang)

    @property
    def next_due(self) -> float:
        return self._budget.next_due

    def follow_clock(self) -> bool:
        """Whether earmarks have been paused, or may begin again."""
        now = self._agenda.now()
        for gang in self._budget.charged:
            if not ((hold := self._earmark_of(gang)) and hold.seats):
                self._budget.release(gang, now)
        if changed := self._budget.follow_clock(now):
            self._outbox.add(Decision("earmarks paused" if self._budget.paused else "earmarks resumed", "", {}))
            self.reconsider()
        return changed

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._ledger.release_all(gang.id, HoldKind.EARMARK)
        self._budget.release(gang, self._agenda.now())
        self.search_again(gang)

    def search_again(self, gang: Gang) -> None:
        """Without waiting for the refresh. The rest after an expiry stands."""
        if (track := self._tracks.get(gang)) and track.searched_version is not None:
            track.searched_version, track.not_before = None, -math.inf

    def forget(self, gang: Gang) -> None:
        self._tracks.pop(gang, None)
        self._budget.forget(gang)

    def hold_expired(self, gang: Gang) -> None:
        self._tracks[gang] = _Track(not_before=self._agenda.now() + self._settings.timing.earmark_after)

    def _grants(self, gang: Gang, demand: Demand) -> list[Grant]:
        """One earmark is never laid over another's by backfill, or by a rival."""
        choices = self._entitlements.footing.choices(gang.id, demand)
        plain: dict[str, Any] = {"ends_by": None, "repairing": False, "request": None}
        return [one._replace(claimant=one.claimant._replace(**plain)) for one in choices]

    def _may_keep(self, gang: Gang, demand: Demand) -> _Keep:
        """Nodes are kept for `max_earmarks` gangs in all, and quota alone for one in each queue."""
        holds = self._ledger.holds
        if (
            gang.setbacks.refused
            or not demand.pods
            or holds.of(gang.id, HoldKind.PREEMPTION, HoldKind.ORDER, *VACANCIES, *AWAITING_PODS)
        ):
            return _Keep.NOTHING
        first = self._grants(gang, demand)[0]
        if demand.absent and not first.excess and self._entitlements.objection(gang, demand):
            return _Keep.NOTHING
        ahead = [hold for hold in holds.of_kind(HoldKind.EARMARK) if not hold.yields_to(first.claimant)]
        in_turn = sum(bool(hold.seats) for hold in ahead) < self._settings.max_earmarks
        # Only a queue's patience goes beyond the count, since a pod can state any.
        patient = self._patience.until(gang) is not None and (in_turn or demand.patience is None)
        barred = self._budget.bars(gang, first.claimant) and self._agenda.now() < self._overdue_from(gang)
        if not first.excess and (patient or (in_turn and not barred)):
            return _Keep.NODES
        next_in_queue = not any(hold.queue == demand.queue for hold in ahead)
        return _Keep.QUOTA if next_in_queue and self._is_limited(demand) else _Keep.NOTHING

    def _is_limited(self, demand: Demand) -> bool:
        return any(account.limit for account in self._ledger.usage.tree.path(demand.queue))

    def _starving_from(self, gang: Gang) -> float:
        if not self._settings.max_earmarks or gang.waiting_since is None:
            return math.inf
        return gang.waiting_since + self._settings.timing.earmark_after

    def _overdue_from(self, gang: Gang) -> float:
        """From then on a pause does not bar it. Lone pods are too many to be let through."""
        request = gang.minimal_demand.request
        if request.pods == 1 or gang.waiting_since is None:
            return math.inf
        return gang.waiting_since + LONGEST_BAR * request.size.gpu / max(self._ledger.gpus, 1)

    def due_at(self, gang: Gang, version: int) -> float:
        """When its earmark is next to be chosen or given up, if the cluster stays at this version."""
        track, now = self._tracks.get(gang) or _Track(), self._agenda.now()
        if until := self._patience.until(gang):
            ordinary = track.searched_version is not None and not track.closer
            return now if ordinary else min(until, track.not_before)
        if track.closer:
            return now
        due, hold = self._starving_from(gang), self._earmark_of(gang)
        if due == math.inf or track.searched_version == version:
            return math.inf
        if now < due or (now < track.not_before and track.kept is not _Keep.QUOTA):
            return max(due, track.not_before)
        keep = self._may_keep(gang, gang.minimal_demand)
        if not (hold or keep):
            return overdue if self._budget.paused and now < (overdue := self._overdue_from(gang)) else math.inf
        return due if keep > track.kept else max(due, track.not_before)

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any] | None:
        track, demand = self._tracks.setdefault(gang, _Track()), gang.minimal_demand
        until, keep = self._patience.until(gang), self._may_keep(gang, demand)
        if not keep or (track.closer and not until and self._agenda.now() < self._starving_from(gang)):
            self._tracks[gang] = _Track(expires=None if self._budget.has_cut(gang) else track.expires)
            self._release(gang)
            if until:
                self._patience.give_up(gang)
            return None
        track.searched_version, track.not_before, track.kept = version, self._agenda.now() + _REFRESH_SECONDS, keep
        asked, track.closer = (snapshot(), demand, self._grants(gang, demand)), until is not None
        search = (
            partial(choose_closer, *asked, until) if until else partial(choose_earmark, *asked, keep is _Keep.NODES)
        )
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _release(self, gang: Gang) -> None:
        if hold := self._earmark_of(gang):
            self._ledger.release(hold)
            self._agenda.touch(gang)

    def _searched(self, gang: Gang, demand: Demand, earmark: Earmark | Exception | None) -> None:
        if isinstance(earmark, Exception) and not isinstance(earmark, (InputError, Cancelled)):
            raise earmark
        if not isinstance(earmark, Earmark) or self._may_keep(gang, demand) < self._tracks[gang].kept:
            if self._tracks[gang].closer:  # What it has gathered stays its own, until the search that follows.
                return self._patience.give_up(gang)
            return self._release(gang)
        track, seats = self._tracks[gang], tuple(demand.request.seats(earmark.nodes))
        if not gang.still_asks(demand) or not set(earmark.nodes.values()) <= self._ledger.nodes.keys():
            return self.search_again(gang)
        if track.expires is None:
            track.expires = self._agenda.now() + self._settings.timing.earmark_limit
            self._outbox.decided("earmarked", gang, nodes=len(set(earmark.nodes.values())))
        grant, track.start, track.anywhere = earmark.grant, earmark.start, earmark.anywhere
        if seats:
            self._budget.charge(gang, grant.claimant, earmark.idle, self._agenda.now(), timed=track.start is not None)
        claim = grant.asked if self._is_limited(demand) else {}
        self._replace(
            gang,
            Hold(
                gang.id,
                HoldKind.EARMARK,
                seats,
                demand.queue,
                track.expires,
                grant.claimant._replace(request=demand.bare_request),
                earmark.backfill_until,
                claim=claim,
            ),
        )
        self._agenda.touch(gang)

    def _replace(self, gang: Gang, hold: Hold) -> None:
        old = self._earmark_of(gang)
        if old is None or (old.seats, old.terms, old.claim) != (hold.seats, hold.terms, hold.claim):
            self._ledger.release_all(gang.id, HoldKind.EARMARK)
            self._ledger.hold(hold)

    def follow_freed_nodes(self, gang: Gang) -> None:
        """Any node that frees in the earmarked domain is as good as the one that was expected to."""
        if (hold := self._earmark_of(gang)) and hold.seats and not self._tracks[gang].closer:
            demand, rows = gang.minimal_demand, self._ledger.fleet.rows_of(hold.nodes)
            grants = self._grants(gang, demand)
            open_there = (one for one in grants if not any(closed.nodes[rows].any() for closed in one.closures))
            view = self._entitlements.view(next(open_there, grants[0]))
            nodes = {seat.rank: seat.node for seat in hold.seats}
            if moved := freed_nodes(view, demand.request, nodes, anywhere=self._tracks[gang].anywhere):
                seats = tuple(
                    seat._replace(node=moved[seat.rank]) if seat.rank in moved else seat for seat in hold.seats
                )
                self._replace(gang, dataclasses.replace(hold, seats=seats))
