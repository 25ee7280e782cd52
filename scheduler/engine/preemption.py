"""Preempts for a gang that does not fit. The search runs on a snapshot, so its result is judged again as things are."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.allowance import Allowance
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import NotYet, Victims, choose_victims
from scheduler.cluster.budgets import Budgets
from scheduler.cluster.store import Store
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.evictions import RETRY_SECONDS, Eviction, Evictions, longest_exit, overdue_at
from scheduler.engine.kept_room import KeptRoom
from scheduler.engine.outages import Outages
from scheduler.engine.outbox import Outbox
from scheduler.engine.recalls import Recalls
from scheduler.engine.suspensions import Suspensions
from scheduler.engine.workers import Workers
from scheduler.gangs.cache import GangCache
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Note, Removal, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.pod import Pod
from scheduler.model.settings import NOT_URGENT, Settings
from scheduler.model.tenancy import may_stop
from scheduler.model.text import counted, listed, timestamp
from scheduler.placement.holds import AWAITING_PODS, CLAIMING, VACANCIES, Claimant, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.queues.footing import Grant
from topology.errors import InputError

_LONGEST_PAUSE = 16.0
_SPARE_SECONDS, _LONGEST_SPARED = 60.0, 3600.0


@dataclass
class _Track:
    searched_version: int | None = None
    """Of the cluster, at the last search."""
    searched_at: float = -math.inf
    searches: int = 0
    not_before: float = -math.inf
    spared: dict[str, float] = field(default_factory=dict)
    """Pods whose eviction was refused, with when each may be tried again."""
    refusals: int = 0
    unprotected_at: float = math.inf
    note: str = ""


@dataclass(eq=False)
class Preemption:
    _settings: Settings
    _store: Store
    _ledger: Ledger
    _cache: GangCache
    _entitlements: Entitlements
    _evictions: Evictions
    _recalls: Recalls
    _kept_room: KeptRoom
    _suspensions: Suspensions
    _outages: Outages
    _workers: Workers
    _agenda: Agenda
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)

    def note(self, gang: Gang) -> str:
        """What preemption is doing for the gang, or why it does nothing."""
        track = self._tracks.get(gang)
        if not gang.demands or (track and track.note):
            return track.note if track else ""
        demand = gang.minimal_demand
        doubt = self._doubt(gang, demand)
        if self._agenda.now() < (until := self._outages.passes_at):
            self._agenda.wake(gang, until)
            doubt = doubt or f"many nodes have just failed, and have until {timestamp(until)} to come back"
        return f"nothing is preempted for it, as {doubt}" if doubt and self._outranks_anyone(gang, demand) else ""

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        if self._evictions.kind_for(gang) is not Removal.DELETION:
            self._evictions.cancel(gang)
        self._ledger.release_all(gang.id, HoldKind.PREEMPTION)
        if track := self._tracks.get(gang):
            self._tracks[gang] = _Track(spared=track.spared, refusals=track.refusals)

    def hold_expired(self, gang: Gang) -> None:
        """If its evictions were never answered, holding the room again at once would hold it for ever."""
        unanswered = self._evictions.kind_for(gang) is not None
        self.stop(gang)
        if unanswered:
            self._tracks.setdefault(gang, _Track()).not_before = self._agenda.now() + _SPARE_SECONDS

    def pod_runs_on(self, pod: Pod) -> None:
        """Room that was held on top of it will not come free, unless a recall is to see to that."""
        holds = self._ledger.holds.of_kind(HoldKind.PREEMPTION, HoldKind.RESUMPTION)
        for hold in () if self._recalls.awaits(pod.uid) else holds:
            if pod.node not in hold.nodes or not (hold.destination or hold.kind is HoldKind.PREEMPTION):
                continue
            if gang := self._cache.gangs.get(hold.owner) if hold.kind is HoldKind.PREEMPTION else None:
                self.stop(gang)
                self._agenda.touch(gang)
            else:
                self._kept_room.drop(hold)

    def forget(self, gang: Gang) -> None:
        self._tracks.pop(gang, None)
        self._recalls.claimant_started(gang)

    def search_again(self, gang: Gang) -> None:
        """The last search came to nothing, for a reason that has passed."""
        if track := self._tracks.get(gang):
            track.searched_version = None

    def is_new(self, gang: Gang) -> bool:
        return gang not in self._tracks or not self._tracks[gang].searches

    def due_at(self, gang: Gang, version: int) -> float:
        """When the next search for it is due, if the cluster stays at this version."""
        demand, track = gang.minimal_demand, self._tracks.get(gang) or _Track()
        if not demand.pods:  # Its member's node may only have blinked, and a replacement may never come.
            return math.inf
        due = max(track.not_before, self._outages.passes_at)
        promised = self._store.promised_ends.values()
        if track.searched_version == version:
            overstays = (end for end in promised if end > track.searched_at)
            due = max(due, min([track.unprotected_at, *track.spared.values(), *overstays]))
        if due < math.inf and not self._outranks_anyone(gang, demand):
            due = max(due, min(promised, default=math.inf) if self._may_preempt(demand) else math.inf)
        if due == math.inf or self._doubt(gang, demand):
            return math.inf
        return math.inf if demand.absent and self._entitlements.objection(gang, demand) else due

    def _may_preempt(self, demand: Demand) -> bool:
        return self._settings.preemption != "off" and demand.preempts

    def _outranks_anyone(self, gang: Gang, demand: Demand) -> bool:
        if not self._may_preempt(demand):
            return False
        own = self._store.priorities.get(demand.queue)
        if own and min(own) < demand.priority:
            return True
        settings = self._store.settings
        if len(self._store.priorities) <= bool(own):
            return False
        if settings.urgency(demand.queue, demand.priority) > NOT_URGENT:
            return True
        may_claim = any(account.guaranteed for account in settings.tree.path(demand.queue))
        return may_claim and any(one.claimant.guaranteed for one in self._entitlements.footing.choices(gang.id, demand))

    def _doubt(self, gang: Gang, demand: Demand) -> str:
        if gang.setbacks.evicted_in_vain(demand.request):
            return "it did not start after the last preemption; mend that cause and submit it again"
        doubts = demand.request.unchecked
        if gang.setbacks.refused:
            doubts.append("kube-scheduler's refusals")
        return f"Berth cannot be sure it would then start: {listed(doubts)}" if doubts else ""

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any]:
        track, demand, now = self._tracks.setdefault(gang, _Track()), gang.minimal_demand, self._agenda.now()
        track.searched_version, track.searched_at, track.searches = version, now, track.searches + 1
        track.not_before, track.unprotected_at = now + min(track.searches, _LONGEST_PAUSE), math.inf
        track.spared = {uid: until for uid, until in track.spared.items() if until > now and uid in self._store.pods}
        search = partial(choose_victims, snapshot(), gang.id, demand, frozenset(track.spared))
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _searched(self, gang: Gang, demand: Demand, found: Victims | NotYet | Exception | None) -> None:
        track = self._tracks[gang]
        if isinstance(found, Cancelled):
            track.not_before = self._agenda.now() + self._workers.time_limit * track.searches
            return self._set_note(gang, f"the search for victims took over {self._workers.time_limit:g} s")
        if isinstance(found, Exception) and not isinstance(found, InputError):  # The report names an unknown level.
            raise found
        if isinstance(found, NotYet):
            track.unprotected_at = found.until
            return self._set_note(
                gang, f"work that it might preempt has its minimum run time until {timestamp(found.until)}"
            )
        if not isinstance(found, Victims):
            return self._set_note(gang, track.note if track.spared else "")
        victims = {pod.uid: pod for victim in found.victims for pod in victim.pods}
        if any(map(self._evictions.speaks_for, victims)) or not self._stands(gang, demand, found):
            self.search_again(gang)
        elif self._settings.preemption == "report":
            self._report(gang, found)
        elif (found.forced or found.lingering) and self._agenda.now() < (due := self._recalls.deadline(gang, demand)):
            self._await_grace(gang, found, due)
        elif victims and demand.stands_in:
            # Nobody goes on the word of an annotation, or for pods that may never come. Its own will search again.
            self._suspensions.resume(gang, demand, found.nodes)
        else:
            self._hold(gang, demand, found, victims.values())
            if victims:
                message = f"preempted by {gang.full_name} (priority {demand.priority}, queue {demand.queue})"
                justified = partial(self._justified, demand, found)
                on_progress = partial(self._progressed, demand, found, longest_exit(victims.values()))
                forced = frozenset(pod.uid for pod in found.forced)
                self._evictions.begin(
                    Eviction(gang, victims, Removal.DRY_EVICTION, "Preempted", message, justified, on_progress, forced)
                )
            if leaving := [pod for pod in self._leaving_from(found) if pod.queue != demand.queue]:
                self._recall(gang, demand, found, [pod for pod in leaving if pod.terminating])

    def _await_grace(self, gang: Gang, found: Victims, due: float) -> None:
        self._tracks[gang].unprotected_at, note = due, f"another queue's pods are stopped for it at {timestamp(due)}"
        if note != self._tracks[gang].note:
            warning = (
                f"another queue needs its room, and it is stopped at {timestamp(due)} whatever its disruption budget"
            )
            self._outbox.extend(Note(pod, "Recalled", warning) for pod in found.forced)
        self._set_note(gang, note)

    def _recall(self, gang: Gang, demand: Demand, found: Victims, stopping: Collection[Pod]) -> None:
        """These pods of other queues are not waited for beyond the deadline. Its clock runs from now at the latest."""
        allowance = self._allowance(demand, self._grant(gang, demand, found), found)
        job, nodes = next((pod.job for pod in demand.pods.values()), None), set(found.nodes.values())

        def still_wanted() -> bool:
            kept = self._kept_room.destination(job.key) if job else None  # It may be suspended meanwhile.
            holds = [*self._ledger.holds.of(gang.id, HoldKind.PREEMPTION), *filter(None, [kept])]
            return any(hold.nodes == nodes for hold in holds)

        ours = (pod for pod in stopping if may_stop(pod, self._store.settings) and allowance.may_go(pod))
        self._recalls.enforce(ours, self._recalls.deadline(gang, demand), still_wanted)

    def _report(self, gang: Gang, found: Victims) -> None:
        names = _names(found)
        note = f"preemption would evict {names}, but is set to report" if names else ""
        if names and note != self._tracks[gang].note:
            self._outbox.decided("would preempt", gang, victims=names)
        self._set_note(gang, note)

    def _hold(self, gang: Gang, demand: Demand, found: Victims, victims: Collection[Pod]) -> None:
        ledger, now, holder = self._ledger, self._agenda.now(), self._holder(gang, demand, found)
        awaited = [overdue_at(pod) for pod in self._leaving_from(found) if pod.terminating]
        expires = max([now + longest_exit([*victims, *found.lingering]), *awaited])
        ledger.release_all(gang.id, *CLAIMING, *AWAITING_PODS)
        ledger.release_vacancies(gang.id, demand.pods)
        seats = tuple(demand.request.seats(found.nodes))
        ledger.hold(Hold(gang.id, HoldKind.PREEMPTION, seats, demand.queue, expires, holder))
        self._agenda.touch(gang)

    def _holder(self, gang: Gang, demand: Demand, found: Victims) -> Claimant:
        """With the guarantee that it has once the victims in its own queue have gone."""
        grant = self._grant(gang, demand, found)
        return grant.claimant._replace(guaranteed=self._allowance(demand, grant, found).guarantee)

    def _leaving_from(self, found: Victims) -> list[Pod]:
        nodes = set(found.nodes.values())
        return [pod for pod in (*self._evictions.leaving(), *found.lingering) if pod.node in nodes]

    def _justified(self, demand: Demand, found: Victims, eviction: Eviction) -> bool:
        if eviction.removed:  # The victims' work is lost by now, and all that matters is that the newcomer starts.
            return self._would_start(eviction.owner, demand, found, eviction.remaining.values())
        return self._stands(eviction.owner, demand, found, budgets_spent=eviction.how is Removal.EVICTION)

    def _stands(self, gang: Gang, demand: Demand, found: Victims, *, budgets_spent: bool = False) -> bool:
        """The victims are as they were found, the gang may still preempt them, and it would then start."""
        if self._agenda.now() < self._outages.passes_at:
            return False
        now_running = [[self._store.pods.get(pod.uid) for pod in victim.pods] for victim in found.victims]
        victims = [[pod for pod in pods if pod and pod.live] for pods in now_running]
        if victims != now_running:
            return False
        for summary in {victim.gang for victim in found.victims if victim.gang}:
            run = self._cache.gangs.get(summary.id)
            if (
                run is None
                or (run.attempt and run.attempt.starts_gang)
                or run.roster.live.keys() != summary.roster.live.keys()
            ):
                return False
        if any(victim.pods[0].uid in self._cache.of for victim in found.victims if not victim.gang):
            return False
        distinct = {pod.uid: pod for pods in victims for pod in pods}.values()
        allowance = self._allowance(demand, self._grant(gang, demand, found), found, budgets_spent)
        with_vacancies = zip(victims, (victim.holds for victim in found.victims), strict=True)
        return allowance.permits(with_vacancies) and self._would_start(gang, demand, found, distinct)

    def _grant(self, gang: Gang, demand: Demand, found: Victims) -> Grant:
        return self._entitlements.footing.on(gang.id, demand, demand.request.seats(found.nodes))

    def _allowance(self, demand: Demand, grant: Grant, found: Victims, budgets_spent: bool = True) -> Allowance:
        budgets, leaving = Budgets() if budgets_spent else self._store.budgets, self._evictions.leaving()
        footing, being_bound = self._entitlements.footing, self._store.being_bound()
        as_it_is = footing, budgets, leaving, demand, grant, self._ledger.holds, being_bound
        victims = (pod for victim in found.victims for pod in victim.pods if pod.uid in self._store.pods)
        return Allowance(*as_it_is, giving_up=victims, forcing=bool(found.forced))

    def _would_start(self, gang: Gang, demand: Demand, found: Victims, victims: Collection[Pod]) -> bool:
        grant = self._grant(gang, demand, found)
        if not gang.still_asks(demand) or self._allowance(demand, grant, found).excess(victims):
            return False
        view = demand.within(self._entitlements.view(grant))
        lingering = (pod for pod in found.lingering if pod.uid in self._store.terminating)
        going = {pod.uid: pod for pod in (*victims, *self._evictions.leaving(), *lingering)}
        owners = {hold.owner for victim in found.victims for hold in victim.holds}
        view = view.releasing(hold for owner in owners for hold in self._ledger.holds.of(owner, *VACANCIES))
        view, seats = view.without(going.values()), demand.request.seats(found.nodes)
        return view.unseated(seats) is None and view.waves(seats) is not None

    def _progressed(self, demand: Demand, found: Victims, exit_seconds: float, eviction: Eviction) -> None:
        gang, now = eviction.owner, self._agenda.now()
        if eviction.ended:
            return self._given_up(eviction) if eviction.remaining else None
        # The grace period runs from each eviction, and a large set takes a while to get through.
        for hold in self._ledger.holds.of(gang.id, HoldKind.PREEMPTION):
            if hold.expires < now + exit_seconds:
                self._ledger.extend(hold, now + exit_seconds + RETRY_SECONDS)
        if eviction.removed == 1:
            names, pods = _names(found), len({pod.uid for victim in found.victims for pod in victim.pods})
            jobs = len({victim.gang or victim.pods[0].uid for victim in found.victims})
            gang.setbacks.note_eviction(demand.request)
            self._outbox.decided("preempted", gang, victims=names, pods=pods, jobs=jobs)
            self._set_note(gang, f"preempting {names} ({counted(pods, 'pod')})")
            if others := [pod for victim in found.victims for pod in victim.pods if pod.queue != demand.queue]:
                self._recall(gang, demand, found, others)

    def _given_up(self, eviction: Eviction) -> None:
        gang, track = eviction.owner, self._tracks[eviction.owner]
        self._ledger.release_all(gang.id, HoldKind.PREEMPTION)
        self._agenda.touch(gang)
        self._set_note(gang, "")
        if eviction.refused:
            uid, refusal = next(iter(eviction.refused.items()))
            pod = eviction.remaining[uid]
            error = f"{pod.full_name}: {refusal.message}"
            # A pod that passed dry and was then refused would have the others evicted in vain at each try.
            pause = min(_SPARE_SECONDS * 2 ** min(track.refusals, 10), _LONGEST_SPARED)
            until = self._agenda.now() + pause if eviction.how is Removal.DRY_EVICTION else math.inf
            track.spared |= dict.fromkeys(eviction.refused, until)
            track.refusals += 1
            # The API server's message can name another team's objects in any form.
            shown = error if pod.namespace == gang.namespace else pod.full_name
            self._set_note(gang, f"preemption was refused: {shown}")
            self._outbox.decided("preemption refused", gang, error=error)

    def _set_note(self, gang: Gang, note: str) -> None:
        if self._tracks[gang].note != note:
            self._tracks[gang].note = note
            self._agenda.touch(gang)


def _names(found: Victims) -> str:
    return listed({victim.name for victim in found.victims})
