"""Preempts for a gang that does not fit."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scheduler.analysis.preemption_policy import PreemptionPolicy
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.victims import NotYet, Victims, choose_victims
from scheduler.cluster.budgets import Budgets
from scheduler.cluster.store import Store
from scheduler.engine.eviction.eviction import Eviction
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.notices import longest_notice
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.search_log import SearchLog
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.commit import Commits, Newcomer, Proposal
from scheduler.engine.recovery.outages import Outages
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Lane, Note, Removal, Work
from scheduler.model.cancellation import Cancelled
from scheduler.model.decisions import Decided
from scheduler.model.gpu_use import FRESH_SECONDS
from scheduler.model.pod import Pod
from scheduler.model.retry import Backoff
from scheduler.model.settings import NOT_URGENT
from scheduler.model.tenancy import may_stop
from scheduler.model.text import counted, listed, timestamp
from scheduler.placement.ledger import Ledger
from scheduler.queues.line import Line
from topology.errors import InputError

_LONGEST_PAUSE = 16.0
_AFTER_REFUSAL = Backoff(60.0, 3600.0)


@dataclass
class _Track:
    eviction_refused: dict[str, float] = field(default_factory=dict)
    """Pods whose eviction was refused, with when each may be tried again."""
    refusals: int = 0
    unprotected_at: float = math.inf
    note: str = ""
    chose_idle_at: float = -math.inf
    """Idle jobs are stopped for it only on samples that were taken after this."""


@dataclass(eq=False)
class Preemption:
    _store: Store
    _ledger: Ledger
    _line: Line
    _quota_check: QuotaCheck
    _commits: Commits
    _evictions: Evictions
    _recalls: Recalls
    _outages: Outages
    _workers: Workers
    _work_queue: WorkQueue
    _outbox: Outbox
    _tracks: dict[Gang, _Track] = field(default_factory=dict, init=False)
    _searched_for: SearchLog = field(default_factory=SearchLog, init=False)

    def note(self, gang: Gang) -> str:
        """What preemption is doing for the gang, or why it does nothing."""
        track = self._tracks.get(gang)
        if until := self._evictions.notice_ends(gang):
            return f"the jobs that stop for it have until {timestamp(until)} to save their work"
        if not gang.demands or (track and track.note):
            return track.note if track else ""
        doubt = gang.why_eviction_is_unsafe
        if self._work_queue.now() < (until := self._outages.passes_at):
            self._work_queue.wake(gang, until)
            doubt = doubt or f"many nodes have just failed, and have until {timestamp(until)} to come back"
        return f"nothing is preempted for it, as {doubt}" if doubt and self._outranks_anyone(gang) else ""

    def stop(self, gang: Gang) -> None:
        """The gang has left the line."""
        self._commits.withdraw(gang)
        self._searched_for.forget(gang)
        if track := self._tracks.get(gang):
            self._tracks[gang] = _Track(eviction_refused=track.eviction_refused, refusals=track.refusals)

    def reservation_expired(self, gang: Gang) -> None:
        """If its evictions were never answered, reserving the room again at once would keep it for ever."""
        unanswered = self._evictions.kind_for(gang) is not None
        self.stop(gang)
        if unanswered:
            self._searched_for.postpone(gang, self._work_queue.now() + _AFTER_REFUSAL.first)

    def pod_runs_on(self, pod: Pod) -> None:
        for gang in self._commits.pod_runs_on(pod):
            self.stop(gang)
            self._work_queue.add(gang)

    def forget(self, gang: Gang) -> None:
        self._tracks.pop(gang, None)
        self._recalls.claimant_started(gang)

    def search_again(self, gang: Gang) -> None:
        self._searched_for.repeat(gang)

    def is_new(self, gang: Gang) -> bool:
        return not self._searched_for.of(gang).count

    # Searching.

    @property
    def is_active(self) -> bool:
        store, running = self._store, self._store.priorities
        if store.settings.preemption == "off" or store.promised_ends or store.giving_way or len(running) > 1:
            return store.settings.preemption != "off"
        waiting = self._line.priorities
        return any(queue != own or min(running[queue]) < priority for queue in running for own, priority in waiting)

    def due_at(self, gang: Gang, version: int) -> float:
        demand, last = gang.minimal_demand, self._searched_for.of(gang)
        if not demand.pods:  # Its member's node may only have blinked, and a replacement may never come.
            return math.inf
        due = max(last.not_before, self._outages.passes_at)
        promised = self._store.promised_ends.values()
        if last.version == version:
            track, overstays = self._tracks[gang], (end for end in promised if end > last.at)
            due = max(due, min([track.unprotected_at, *track.eviction_refused.values(), *overstays]))
        if due < math.inf and not self._outranks_anyone(gang):
            due = max(due, min(promised, default=math.inf) if self._may_preempt(demand) else math.inf)
        if due == math.inf or gang.why_eviction_is_unsafe:
            return math.inf
        return math.inf if demand.absent and self._quota_check.rejection(gang, demand) else due

    def _may_preempt(self, demand: Demand) -> bool:
        return self._store.settings.preemption != "off" and demand.preempts

    def _outranks_anyone(self, gang: Gang) -> bool:
        if not self._may_preempt(demand := gang.minimal_demand):
            return False
        own = self._store.priorities.get(demand.queue)
        if self._store.giving_way or (own and min(own) < demand.priority):
            return True
        settings = self._store.settings
        if demand.queue in settings.tree.over_budget:
            return False
        if not settings.tree.over_budget.isdisjoint(self._store.started_over_budget):
            return True
        if len(self._store.priorities) <= bool(own):
            return False
        if settings.urgency(demand.queue, demand.priority) > NOT_URGENT:
            return True
        may_claim = any(account.guaranteed for account in settings.tree.path(demand.queue))
        return may_claim and any(
            one.claimant.guaranteed for one in self._quota_check.quota_snapshot.choices(gang.id, demand)
        )

    def begin(self, gang: Gang, version: int, snapshot: Callable[[], Snapshot]) -> Work[Any]:
        track, demand, now = self._tracks.setdefault(gang, _Track()), gang.minimal_demand, self._work_queue.now()
        self._searched_for.note(gang, version, now, min(self._searched_for.of(gang).count + 1, _LONGEST_PAUSE))
        track.unprotected_at = math.inf
        track.eviction_refused = {
            uid: until for uid, until in track.eviction_refused.items() if until > now and uid in self._store.pods
        }
        search = partial(choose_victims, snapshot(), gang.id, demand, frozenset(track.eviction_refused))
        return self._workers.start(Lane.SEARCH, gang, search, partial(self._searched, gang, demand))

    def _searched(self, gang: Gang, demand: Demand, found: Victims | NotYet | Exception | None) -> None:
        track, limit = self._tracks[gang], self._workers.time_limit
        if isinstance(found, Cancelled):
            self._searched_for.postpone(gang, self._work_queue.now() + limit * self._searched_for.of(gang).count)
            return self._set_note(gang, f"the search for victims took over {limit:g} s")
        if isinstance(found, Exception) and not isinstance(found, InputError):  # The report names an unknown level.
            raise found
        if isinstance(found, NotYet):
            track.unprotected_at = found.until
            return self._set_note(
                gang, f"work that it might preempt has its minimum run time until {timestamp(found.until)}"
            )
        if not isinstance(found, Victims):
            return self._set_note(gang, track.note if track.eviction_refused else "")
        return self._propose(Newcomer(gang, demand, found.nodes), found)

    # Carrying out.

    def _propose(self, newcomer: Newcomer, found: Victims) -> None:
        gang, demand, policy = newcomer.gang, newcomer.demand, self._policy(newcomer, found)
        causes = {victim.pods[0].uid: policy.cause(victim.pods[0]) for victim in found.victims}
        proposal = Proposal(
            gang,
            found.victims,
            "Preempted",
            f"preempted by {gang.full_name} (priority {demand.priority}, queue {demand.queue})",
            lambda pod: causes[pod.uid],
            partial(self._is_permitted, newcomer, found),
            partial(self._stopping, newcomer, found),
            partial(self._given_up, gang),
            Newcomer(gang, demand, found.nodes, policy.guarantee),
            forced=found.forced,
            lingering=found.lingering,
            idle=found.idle,
        )
        if not self._commits.stands(proposal):
            self.search_again(gang)
        elif self._store.settings.preemption == "report":
            self._report(gang, found)
        elif (found.forced or found.lingering) and self._work_queue.now() < self._forced_from(newcomer, found):
            self._await_grace(newcomer, found)
        elif not self._were_sampled_again(gang, found):
            self._set_note(
                gang, f"waiting for a new sample of {listed(job.full_name for job in found.idle)}, found idle"
            )
        else:
            self._commits.commit(proposal)
            if any(pod.notice and pod.queue != demand.queue for pod in proposal.pods.values()):
                self._recalls.deadline(gang, demand)  # Their notice counts toward it.
            if leaving := [pod for pod in self._commits.leaving_for(proposal) if pod.queue != demand.queue]:
                self._recall(newcomer, found, (pod for pod in leaving if pod.terminating))

    def _were_sampled_again(self, gang: Gang, found: Victims) -> bool:
        """Each reading changes the cluster's version, and so brings another search."""
        track, now, use = self._tracks[gang], self._work_queue.now(), self._store.gpu_use
        if found.idle and now > track.chose_idle_at + 2 * FRESH_SECONDS:
            track.chose_idle_at = now
        return all(use.sampled_while_quiet(job) >= track.chose_idle_at for job in found.idle)

    def _policy(self, newcomer: Newcomer, found: Victims, budgets_spent: bool = True) -> PreemptionPolicy:
        budgets, leaving = Budgets() if budgets_spent else self._store.budgets, self._evictions.leaving()
        quota_snapshot, being_bound = self._quota_check.quota_snapshot, self._store.being_bound()
        option = quota_snapshot.on(newcomer.gang.id, newcomer.demand, newcomer.seats)
        as_it_is = quota_snapshot, budgets, leaving, newcomer.demand, option, self._ledger.reservations, being_bound
        idle = {pod.uid for job in found.idle for pod in job.pods}
        victims = (pod for victim in found.victims for pod in victim.pods if pod.uid in self._store.pods)
        return PreemptionPolicy(*as_it_is, idle, giving_up=victims, forcing=bool(found.forced))

    def _is_permitted(self, newcomer: Newcomer, found: Victims, budgets_spent: bool) -> bool:
        if self._work_queue.now() < self._outages.passes_at:
            return False
        if any(job.holders[0] not in self._store.giving_way for job in found.idle):
            return False
        policy = self._policy(newcomer, found, budgets_spent)
        victims = [
            ([self._store.pods[pod.uid] for pod in victim.pods], victim.reservations) for victim in found.victims
        ]
        distinct = {pod.uid: pod for pods, _ in victims for pod in pods}.values()
        return policy.permits(victims) and not policy.excess(distinct)

    def _forced_from(self, newcomer: Newcomer, found: Victims) -> float:
        """Early enough for their notice to be over by the deadline."""
        return self._recalls.deadline(newcomer.gang, newcomer.demand) - longest_notice(found.forced)

    def _await_grace(self, newcomer: Newcomer, found: Victims) -> None:
        gang, due = newcomer.gang, self._recalls.deadline(newcomer.gang, newcomer.demand)
        self._tracks[gang].unprotected_at = self._forced_from(newcomer, found)
        note = f"another queue's pods are stopped for it at {timestamp(due)}"
        if note != self._tracks[gang].note:
            warning = (
                f"another queue needs its room, and it is stopped at {timestamp(due)} whatever its disruption budget"
            )
            self._outbox.extend(Note(pod, "Recalled", warning) for pod in found.forced)
        self._set_note(gang, note)

    def _recall(self, newcomer: Newcomer, found: Victims, stopping: Iterable[Pod]) -> None:
        """These pods of other queues are not waited for beyond the deadline. Its clock runs from now at the latest."""
        policy, deadline = self._policy(newcomer, found), self._recalls.deadline(newcomer.gang, newcomer.demand)
        ours = (pod for pod in stopping if may_stop(pod, self._store.settings) and policy.may_go(pod))
        self._recalls.enforce(ours, deadline, partial(self._commits.is_awaited_by, newcomer))

    def _report(self, gang: Gang, found: Victims) -> None:
        names = _names(found)
        note = f"preemption would evict {names}, but is set to report" if names else ""
        if names and note != self._tracks[gang].note:
            self._outbox.decided(Decided.WOULD_PREEMPT, gang, victims=names)
        self._set_note(gang, note)

    def _stopping(self, newcomer: Newcomer, found: Victims) -> None:
        names, pods = _names(found), {pod.uid: pod for victim in found.victims for pod in victim.pods}.values()
        jobs = len({victim.gang or victim.pods[0].uid for victim in found.victims})
        self._outbox.decided(Decided.PREEMPTED, newcomer.gang, victims=_names(found, jobs), pods=len(pods), jobs=jobs)
        self._set_note(newcomer.gang, f"preempting {names} ({counted(len(pods), 'pod')})")
        if others := [pod for pod in pods if pod.queue != newcomer.demand.queue]:
            self._recall(newcomer, found, others)

    def _given_up(self, gang: Gang, eviction: Eviction) -> None:
        track = self._tracks[gang]
        self._set_note(gang, "")
        if eviction.refused:
            uid, refusal = next(iter(eviction.refused.items()))
            pod = eviction.remaining[uid]
            error = f"{pod.full_name}: {refusal.message}"
            # A pod that passed dry and was then refused would have the others evicted in vain at each try.
            pause = _AFTER_REFUSAL.pause(track.refusals) if eviction.how is Removal.DRY_EVICTION else math.inf
            track.eviction_refused |= dict.fromkeys(eviction.refused, self._work_queue.now() + pause)
            track.refusals += 1
            # The API server's message can name another team's objects in any form.
            shown = error if pod.namespace == gang.namespace else pod.full_name
            self._set_note(gang, f"preemption was refused: {shown}")
            self._outbox.decided(Decided.PREEMPTION_REFUSED, gang, error=error)

    def _set_note(self, gang: Gang, note: str) -> None:
        if self._tracks[gang].note != note:
            self._tracks[gang].note = note
            self._work_queue.add(gang)


def _names(found: Victims, most: int = 3) -> str:
    return listed({victim.name for victim in found.victims}, most)
