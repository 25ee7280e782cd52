"""The queue: who waits, in what order and why, and who runs."""

from collections.abc import Hashable, Iterator
from typing import Any

from scheduler.analysis.forecast import UNFORESEEN, Start, forecast
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import Verdict, judge_gang, sentence
from scheduler.gangs.summary import GangSummary
from scheduler.queries.explain import others_word, standing, without_pods
from scheduler.queries.facts import Facts
from scheduler.queries.idle import UseNow
from scheduler.queries.listed_jobs import Listed, each_job, with_arrays_joined, without_pods_yet
from scheduler.queries.models import GangAnswer, GangsAnswer, NoQuery, QueueAnswer, QueuedJob, QueueQuery

_MOST_JUDGED = 50
"""Kinds of job that have a position, and as many again that have none. Each costs several plans."""
_NOT_JUDGED = "ask for its explanation"


class _Verdicts:
    def __init__(self, facts: Facts) -> None:
        self._snapshot, self._sight = facts.snapshot, facts.sight
        self._known, self._judged = dict[Hashable, Verdict](), {True: 0, False: 0}

    def of(self, gang: GangSummary) -> Verdict | None:
        if not self._sight.sees(gang.namespace):  # It will only be counted.
            return None
        if not gang.demand:
            return Verdict(reason=gang.blocked)
        key, placed = self._snapshot.class_of(gang), gang.id in self._snapshot.positions.of
        if (verdict := self._known.get(key)) is None and self._judged[placed] < _MOST_JUDGED:
            self._judged[placed] += 1
            verdict = self._known[key] = judge_gang(self._snapshot, gang, "none")
        return verdict


def _in_order(snapshot: Snapshot) -> list[GangSummary]:
    positions = snapshot.positions.of
    others = (gang for gang in snapshot.jobs.values() if gang.id not in positions)
    rest = sorted(others, key=lambda gang: (not gang.pending, gang.full_name))
    return [*map(snapshot.jobs.__getitem__, positions), *rest]


def _reason(snapshot: Snapshot, gang: GangSummary, verdict: Verdict | None, place: int | None) -> str:
    if not gang.pending:
        return standing(snapshot, gang)
    if verdict is None:
        return f"number {place} in line; {_NOT_JUDGED}" if place else _NOT_JUDGED
    return sentence(gang, verdict, place) or others_word(gang.pending[0], bool(gang.plan))


def list_gangs(facts: Facts, _: NoQuery) -> GangsAnswer:
    snapshot, verdicts = facts.snapshot, _Verdicts(facts)
    listed = [
        GangAnswer(
            name=gang.full_name,
            state=gang.state,
            running=len(gang.roster.live),
            pending=len(gang.pending),
            minimum=gang.terms.minimum or 0,
            gpus=gang.gpus,
            reason=_reason(snapshot, gang, verdicts.of(gang), snapshot.positions.of.get(gang.id)),
        )
        for gang in _in_order(snapshot)
        if gang.id in snapshot.gangs
    ]
    return GangsAnswer(gangs=listed, **facts.provenance())


def list_jobs(facts: Facts, query: QueueQuery) -> QueueAnswer:
    """The limit is on the rows that the caller will see."""
    jobs, shown = [], 0
    for job in _Listing(facts, query).jobs():
        jobs.append(job)
        shown += facts.sight.sees(job.namespace)
        if shown == query.limit:
            break
    return QueueAnswer(jobs=jobs, **facts.provenance(of_queues=True))


class _Listing:
    def __init__(self, facts: Facts, query: QueueQuery) -> None:
        self.facts, self.snapshot, self.query, self.verdicts = facts, facts.snapshot, query, _Verdicts(facts)
        self.queues = self.snapshot.settings.tree.within(query.queue) if query.queue else None

    def wants(self, job: Listed) -> bool:
        query = self.query
        in_queue = self.queues is None or job.first.queue in self.queues
        return in_queue and query.namespace in ("", job.first.namespace) and query.state in ("", job.state)

    def jobs(self) -> Iterator[QueuedJob]:
        snapshot, starts, use = self.snapshot, forecast(self.snapshot), UseNow(self.snapshot)
        wanted = filter(self.wants, each_job(snapshot, _in_order(snapshot)))
        # Other teams' tasks are counted one by one, as positions are.
        for job in with_arrays_joined(wanted, self.facts.sight.sees):
            waits = self.waiting(job.gang, starts.get(job.gang.id, UNFORESEEN)) if job.gang else {}
            yield job.row(snapshot.now, **waits, **use.of_job(job.pods))
        for job, workload in without_pods_yet(snapshot):
            if self.wants(job):
                size = {"gpus": workload.gpus, "pods": workload.pods}
                yield job.row(snapshot.now, reason=without_pods(workload)[1], **size)

    def waiting(self, gang: GangSummary, start: Start) -> dict[str, Any]:
        snapshot, verdict = self.snapshot, self.verdicts.of(gang)
        reason = _reason(snapshot, gang, verdict, None)
        if gang.progress_note not in reason:
            reason += f"; {gang.progress_note}"
        cause = verdict.reason.cause if verdict and verdict.reason else ""
        return {
            "position": snapshot.positions.of.get(gang.id),
            "priority": gang.demand.priority if gang.demand else gang.representative_pod.priority,
            "cause": cause,
            "reason": reason,
            **(start.for_one_that_does_not_fit() if cause else start)._asdict(),
        }
