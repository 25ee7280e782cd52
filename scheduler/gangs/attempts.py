"""Carries one plan through kube-scheduler: reserve, nominate, wait at bind, bind all."""

import hashlib
import re
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from scheduler.gangs import life
from scheduler.gangs.context import Context
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Attempt, Gang, Setbacks, Vacancy
from scheduler.model.actions import Answer, Bind, Decision, Nominate, Note
from scheduler.model.formats import VERSION, PlanRecord
from scheduler.model.pod import Pod
from scheduler.model.request import Seat
from scheduler.model.text import listed
from scheduler.placement.holds import Hold, HoldKind

_SAMPLE_FLOOR = 100
"""kube-scheduler stops looking at this many feasible nodes at the least, so a shorter list is all there is."""
_PASSING = 1.0
"""A refusal can come of an event that kube-scheduler has yet to see. It counts once it has lasted this long."""
_FIRST_NUDGE, _LONGEST_NUDGE = 0.5, 8.0
_BOUNCE = 0.1
"""Long enough for kube-scheduler to write its refusal, which can erase a nomination that came meanwhile."""
_REFUSAL_SECONDS = 120
_ABOUT_NODES = re.compile(r"nodes are available: \d")
"""kube-scheduler counts the nodes for each reason, unless the fault is the pod's own, such as an unbound claim."""


class Attempts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_flight: dict[str, tuple[Bind, Gang | None]] = {}
        self._progressed = self._busy = 0.0
        self.last_filtered = 0.0

    def keep_patient(self) -> None:
        """Nominations are still going out, or filter is lingering, so members that have not turned up are not lost."""
        self._busy = self._context.clock()

    def reserve(self, gang: Gang, demand: Demand, nodes: dict[int, str]) -> None:
        context, now = self._context, self._context.clock()
        context.ledger.release_all(gang.id, HoldKind.PREEMPTION, HoldKind.EARMARK)
        gang.outlook, gang.demands = "", []
        gang.sought |= len(nodes) > len(demand.pods)
        kind = HoldKind.LATE if demand.starts_gang else HoldKind.REPLACEMENT
        expires = now + (context.timing.late_members if demand.starts_gang else context.timing.replacement)
        for role in demand.request.roles:
            for rank in role.ranks:
                if pod := demand.pods.get(rank):
                    context.ledger.release(gang.id, rank)
                    until = now + context.timing.reservation
                    hold = Hold(
                        gang.id, nodes[rank], pod.shape.requests, HoldKind.RESERVATION, pod.priority, until, pod.queue
                    )
                    context.ledger.hold(pod.uid, hold)
                    context.outbox.append(Nominate(pod, nodes[rank]))
                else:
                    seat = Seat(rank, nodes[rank], role.shape, role.segmented, role.anywhere)
                    context.keep_vacant(gang, Vacancy(seat, kind, expires))
        if demand.pods:
            record = gang.record or _first_record(gang, demand)
            gang.attempt = Attempt(
                {pod.uid: nodes[rank] for rank, pod in demand.pods.items()},
                {pod.uid: replace(record, rank=rank) for rank, pod in demand.pods.items()},
                gang.terms,
                demand.starts_gang,
                began=now,
                progressed=now,
                nudged=now,
            )
        fleet = context.ledger.fleet
        context.decided("reserved", gang, pods=len(nodes), spans=fleet.fabric.spans(fleet.rows_of(nodes.values())))
        context.cache.touch(gang)

    def review(self, gang: Gang, attempt: Attempt) -> None:
        context, now = self._context, self._context.clock()
        if attempt.committed is not None:
            if not attempt.unsettled:
                self._conclude(gang, attempt)
            return None
        if (gang.over and not gang.succeeded) or not attempt.nodes.keys() <= gang.pending.keys():
            return self.abandon(gang, "a member went away")
        if gang.terms != attempt.terms:
            return self.abandon(gang, "the gang's terms changed")
        if not attempt.nodes.keys() - attempt.arrived:
            return self._commit(gang, attempt)

        # A member that filter accepted may be waiting for its volume, and gets the whole time.
        unheard = attempt.nodes.keys() - attempt.accepted
        deadline = attempt.began + context.timing.reservation
        if unheard:
            # Members that kube-scheduler has not turned down itself may only be far back in its queue.
            turned_down = any(_own_refusal(gang.pending[uid]) for uid in unheard)
            waiting_from = max(attempt.progressed, 0 if turned_down else self.last_filtered)
            deadline = min(deadline, waiting_from + context.timing.bind_wait)
        if now >= deadline:
            return self._time_out(gang, attempt)
        for uid, when in list(attempt.bounced.items()):
            if now < when:
                context.wake(gang, when)
            elif attempt.bounced.pop(uid) and uid in unheard:
                context.outbox.append(Nominate(gang.pending[uid], attempt.nodes[uid]))
        # While kube-scheduler is getting through other members, these are only queued, and a nudge is a wasted write.
        pause = min(_FIRST_NUDGE * 2**attempt.nudges, _LONGEST_NUDGE)
        nudge_at = min(max(attempt.nudged, self._progressed, self._busy) + pause, attempt.nudged + _LONGEST_NUDGE)
        if unheard and now >= nudge_at:
            if problem := self._unusable_node(gang, attempt):
                return self.abandon(gang, problem)
            context.outbox += [Nominate(gang.pending[uid], attempt.nodes[uid]) for uid in sorted(unheard)]
            attempt.nudged, attempt.nudges, nudge_at = now, min(attempt.nudges + 1, 8), now + 2 * pause
        context.wake(gang, min(deadline, nudge_at) if unheard else deadline)

    def _time_out(self, gang: Gang, attempt: Attempt) -> None:
        stuck = [gang.pending[uid] for uid in sorted(attempt.nodes.keys() - attempt.arrived)]
        said = next(filter(None, map(_own_refusal, stuck)), "")
        for pod in stuck:
            if _ABOUT_NODES.search(_own_refusal(pod)) or pod.uid in attempt.accepted:
                self._refuse(gang, pod, [attempt.nodes[pod.uid]])
        why = f"kube-scheduler did not bring {listed(pod.name for pod in stuck)} to bind in time"
        self._context.back_off(gang, f"{why}: {said[:400]}" if said else why)
        self.abandon(gang, why)

    def _refuse(self, gang: Gang, pod: Pod, nodes: Collection[str]) -> None:
        until = self._context.clock() + _REFUSAL_SECONDS * 2 ** min(gang.setbacks.count, 5)
        gang.setbacks.refused.setdefault(pod.shape, {}).update(dict.fromkeys(nodes, until))

    def abandon(self, gang: Gang, why: str) -> None:
        """Lets go of a plan of which nothing is bound."""
        context, attempt = self._context, gang.attempt
        if attempt is None or attempt.committed is not None:
            return
        gang.attempt = None
        context.outbox += [Answer(uid, f"berth: plan dropped: {why}") for uid in sorted(attempt.arrived)]
        context.outbox += [Nominate(gang.pending[uid], "") for uid in attempt.nodes if uid in gang.pending]
        context.ledger.release_all(gang.id, HoldKind.RESERVATION)
        self._restore_vacancies(gang)
        context.decided("released", gang, why=why)
        context.cache.touch(gang)

    def _restore_vacancies(self, gang: Gang) -> None:
        for rank, vacancy in list(gang.vacancies.items()):
            if not gang.live:
                self._context.end_vacancy(gang, rank)
            elif rank not in self._context.ledger.holds_of(gang.id):
                self._context.keep_vacant(gang, vacancy)

    def offer(self, gang: Gang, attempt: Attempt, pod: Pod, names: Collection[str]) -> str | None:
        """The planned node, if kube-scheduler offers it. `pod` is as kube-scheduler sees it."""
        node, now = attempt.nodes[pod.uid], self._context.clock()
        if node in names:
            if pod.uid not in attempt.accepted:
                attempt.accepted.add(pod.uid)
                attempt.progressed = self._progressed = now
            return node
        if attempt.committed is not None:
            return None
        attempt.accepted.discard(pod.uid)
        attempt.bounced[pod.uid] = now + (_PASSING / 2 if pod.nominated == node else _BOUNCE)
        self._context.cache.touch(gang)
        if pod.nominated == node and now >= attempt.first_refused.setdefault(pod.uid, now) + _PASSING:
            member = gang.pending[pod.uid]
            self._refuse(gang, member, [node, *self._never_offered(member, names)])
            gang.setbacks.last = f"kube-scheduler turned down node {node} for {pod.name}"
            gang.setbacks.last += f", for a reason among: {', '.join(member.shape.unchecked)}" * bool(
                member.shape.unchecked
            )
            self.abandon(gang, gang.setbacks.last)
        return None

    def _never_offered(self, pod: Pod, names: Collection[str]) -> list[str]:
        """Saves finding them out one plan at a time."""
        if len(names) >= _SAMPLE_FLOOR:
            return []
        view = self._context.ledger.view()
        roomy = (view.fleet.node(row).name for row in np.flatnonzero(view.slots(pod.shape)))
        planned = {hold.node for hold in self._context.ledger.holds()}
        return [name for name in roomy if name not in names and name not in planned]

    def arrive(self, gang: Gang, attempt: Attempt, uid: str, node: str) -> str | None:
        """An error, or None to wait for an Answer."""
        if attempt.nodes.get(uid) != node or uid not in attempt.accepted:
            return f"berth: filter did not approve node {node} for this pod"
        if attempt.committed is not None and uid not in attempt.unsettled:
            return f"berth: {attempt.error}"
        attempt.arrived.add(uid)
        attempt.progressed = self._context.clock()
        if len(attempt.arrived) == len(attempt.nodes):
            self.review(gang, attempt)
        return None

    def withdraw(self, uid: str) -> None:
        gang = self._context.cache.of.get(uid)
        if gang and gang.attempt and gang.attempt.committed is None:
            gang.attempt.arrived.discard(uid)
            gang.attempt.accepted.discard(uid)
            self._context.cache.touch(gang)

    def _unusable_node(self, gang: Gang, attempt: Attempt) -> str:
        """Another scheduler may have taken the room, or the node may have gone; the API server checks neither."""
        view = self._context.ledger.unused()
        pods = [(gang.pending[uid], node) for uid, node in attempt.nodes.items()]
        if node := view.unseated([(node, pod.shape) for pod, node in pods]):
            return f"node {node} can no longer take its members"
        confined = [node for pod, node in pods if gang.declarations[pod.uid].terms.required]
        return view.fleet.split(confined, attempt.terms.required) if attempt.starts_gang and not gang.live else ""

    def _commit(self, gang: Gang, attempt: Attempt) -> None:
        if problem := self._unusable_node(gang, attempt):
            return self.abandon(gang, problem)
        attempt.committed, attempt.unsettled = self._context.clock(), set(attempt.nodes)
        for uid, node in attempt.nodes.items():
            self.send(Bind(gang.pending[uid], node, attempt.records[uid]), gang)

    def send(self, bind: Bind, gang: Gang | None = None) -> None:
        """The room counts as used from now, so that nothing else is bound into it meanwhile."""
        pod, owner = bind.pod, self._context.cache.of.get(bind.pod.uid)
        self._context.ledger.convert(owner.id if owner else "", pod.uid, bind.node, pod.shape.requests, pod.queue)
        self._in_flight[pod.uid] = bind, gang
        self._context.outbox.append(bind)

    def in_flight(self, uid: str) -> str | None:
        return self._in_flight[uid][0].node if uid in self._in_flight else None

    def bind_finished(self, uid: str, error: str) -> None:
        context = self._context
        if uid not in self._in_flight:
            return None
        bind, gang = self._in_flight[uid]
        if not error:
            decoded = context.cluster.as_decoded(uid)
            return context.cluster.apply(replace(decoded, node=bind.node, record=bind.record, nominated=""))
        context.outbox.append(Decision("bind failed", gang.full_name if gang else bind.pod.full_name, {"error": error}))
        if gang and gang.attempt and gang.attempt.committed is not None:
            if context.active and context.clock() < gang.attempt.committed + context.timing.bind_retry:
                retry = Bind(bind.pod, bind.node, bind.record, delay=min(max(2 * bind.delay, 0.25), 4))
                self._in_flight[uid] = retry, gang
                return context.outbox.append(retry)
            gang.attempt.error = f"the API server refused to bind {bind.pod.name}: {error}"
        context.ledger.discharge(uid)
        self.settle(uid, "", f"berth: {error}")

    def settle(self, uid: str, node: str, error: str) -> None:
        """Ends a bind that was sent: the pod is on `node`, or else `error` says why not."""
        if uid in self._in_flight:
            bind, gang = self._in_flight.pop(uid)
            self._context.outbox.append(Answer(uid, "" if node == bind.node else error))
            if node == bind.node and not gang:
                self._context.outbox.append(
                    Decision("pod bound", bind.pod.full_name, {"node": node, "gpus": bind.pod.size.gpu})
                )
            if gang and gang.attempt:
                gang.attempt.unsettled.discard(uid)
                self._context.cache.touch(gang)

    def _conclude(self, gang: Gang, attempt: Attempt) -> None:
        context, now = self._context, self._context.clock()
        gang.attempt = None
        unbound = [uid for uid in attempt.nodes if uid not in gang.members or not gang.members[uid].node]
        for uid in attempt.nodes.keys() - set(unbound):
            context.end_vacancy(gang, attempt.records[uid].rank)
        self._restore_vacancies(gang)
        if not unbound:
            pod, fleet = gang.members[next(iter(attempt.nodes))], context.ledger.fleet
            context.decided(
                "bound" if attempt.starts_gang else "joined",
                gang,
                pods=len(attempt.nodes),
                queue=pod.queue,
                priority=pod.priority,
                waited=round(now - (gang.waiting_since or now), 3),
                spans=fleet.fabric.spans(fleet.rows_of(attempt.nodes.values())),
            )
            gang.setbacks, gang.waiting_since = Setbacks(), None
        elif attempt.starts_gang and gang.live:
            gang.cut_since = gang.cut_since or now
        if attempt.error and context.active:
            if attempt.starts_gang and gang.shortfall:
                life.roll_back(context, gang, attempt.error)
            else:
                context.back_off(gang, attempt.error)
                context.outbox += [
                    Note(gang.pending[uid], "BindFailed", attempt.error) for uid in unbound if uid in gang.pending
                ]


def _own_refusal(pod: Pod) -> str:
    """kube-scheduler's message, where it refused the pod without asking Berth."""
    return "" if "berth:" in pod.refusal else pod.refusal


def _first_record(gang: Gang, demand: Demand) -> PlanRecord:
    pods = demand.pods.values()
    run = hashlib.sha256(" ".join(sorted(pod.uid for pod in pods)).encode()).hexdigest()[:12]
    return PlanRecord(
        VERSION, run, 0, gang.terms.minimum or 1, max(pod.created for pod in pods), demand.request.segment_base
    )
