"""Brings one gang up to date with its members, its attempt and the clock, and puts it in or out of the line."""

from scheduler.gangs import life
from scheduler.gangs.attempts import Attempts
from scheduler.gangs.contention import Contention
from scheduler.gangs.context import Context
from scheduler.gangs.demand import demands_of
from scheduler.gangs.gang import Gang
from scheduler.gangs.line import Line
from scheduler.gangs.reporter import Reporter
from scheduler.gangs.snapshot import GangSummary, summarise
from scheduler.model.actions import Nominate
from scheduler.model.text import timestamp
from scheduler.placement.diagnosis import Cause, Reason


class Reconciler:
    def __init__(
        self, context: Context, attempts: Attempts, line: Line, contention: Contention, reporter: Reporter | None
    ) -> None:
        self._context, self._attempts, self._line = context, attempts, line
        self._contention, self._reporter = contention, reporter
        self._summaries: dict[str, GangSummary] = {}
        self._unsummarised: set[Gang] = set()
        self._refusing: set[Gang] = set()
        self.version = 0

    def reconcile(self, gang: Gang) -> None:
        context, now = self._context, self._context.clock()
        if gang.attempt:
            self._attempts.review(gang, gang.attempt)
        life.tend(context, gang)
        if gang.closed:
            self._attempts.abandon(gang, "the gang is being removed")
        context.cache.regroup(gang)
        self._unsummarised.add(gang)
        self.version += 1
        self._expire_refusals(gang, now)

        wanting = not gang.attempt and not gang.closed and (gang.pending or (gang.shortfall and not gang.sought))
        found = demands_of(gang) if wanting else []
        if found and not isinstance(found, Reason) and now < gang.setbacks.until:
            text = f"{gang.setbacks.last}; trying again at {timestamp(gang.setbacks.until)}"
            found = Reason(Cause.BACKING_OFF, text if gang.setbacks.last else "waiting for its controller object")
            context.wake(gang, gang.setbacks.until)
        gang.blocked, gang.demands = (found, []) if isinstance(found, Reason) else (None, found)

        ours = context.active and context.manages_gang(gang)
        if ours and gang.demands:
            if gang.waiting_since is None:
                gang.waiting_since = _waiting_since(gang, now)
            self._contention.expire(gang)
            self._line.enter(gang)
            if not gang.demands[-1].pods:
                gang.seek_until = gang.seek_until or now + context.timing.replacement
                gang.sought = now >= gang.seek_until
                context.wake(gang, max(gang.seek_until, now + 1))
        else:
            self._line.leave(gang)
            self._contention.forget(gang)
        if ours and not gang.attempt:
            self._clear_stale_nominations(gang)
        if not gang.members and not gang.attempt:
            self._discard(gang)
        elif ours and self._reporter:
            self._reporter.touch(gang)

    def _expire_refusals(self, gang: Gang, now: float) -> None:
        setbacks = gang.setbacks
        before = sum(map(len, setbacks.refused.values()))
        current = {
            shape: {node: until for node, until in nodes.items() if until > now}
            for shape, nodes in setbacks.refused.items()
        }
        setbacks.refused = {shape: nodes for shape, nodes in current.items() if nodes}
        if setbacks.refused:
            self._refusing.add(gang)
            self._context.wake(gang, min(min(nodes.values()) for nodes in setbacks.refused.values()))
        else:
            self._refusing.discard(gang)
            setbacks.count += before > 0  # So that the next refusals last longer, and a still cluster goes quiet.

    def _clear_stale_nominations(self, gang: Gang) -> None:
        """One left by an earlier process would keep pods of equal priority off its node."""
        stale = {uid for uid, pod in gang.pending.items() if pod.nominated and not gang.solo}
        self._context.outbox += [Nominate(gang.pending[uid], "") for uid in sorted(stale - gang.denominated)]
        gang.denominated = stale

    def _discard(self, gang: Gang) -> None:
        for rank in list(gang.vacancies):
            self._context.end_vacancy(gang, rank)
        self._context.ledger.release_all(gang.id)
        self._refusing.discard(gang)
        self._context.cache.dirty.pop(gang, None)
        self._context.cache.discard(gang)
        if self._reporter:
            self._reporter.forget(gang)
        self._unsummarised.discard(gang)
        self._summaries.pop(gang.id, None)

    def forgive(self, node: str) -> None:
        """What kube-scheduler held against the node may have left with a pod."""
        for gang in self._refusing:
            for refused in gang.setbacks.refused.values():
                if refused.pop(node, None):
                    self._context.cache.touch(gang)

    def summaries(self) -> dict[str, GangSummary]:
        for gang in self._unsummarised:
            self._summaries[gang.id] = summarise(gang)
        self._unsummarised.clear()
        return self._summaries


def _waiting_since(gang: Gang, now: float) -> float:
    """Members that all carry a report of waiting for room did so under an earlier process, and keep that time."""
    lacked_room = {cause.condition for cause in (Cause.FULL, Cause.FRAGMENTED, Cause.HELD, Cause.TERMINATING)}
    pods = gang.pending.values()
    waited = pods and all(pod.reported and pod.reported[0] in lacked_room for pod in pods)
    return min(max(pod.created for pod in pods), now) if waited else now
