"""The queue: who waits, in what order and why, and who runs."""

from collections.abc import Hashable, Iterator

from scheduler.analysis.forecast import UNFORESEEN, Start, forecast
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import START_UNKNOWN, Verdict, judge_gang, sentence
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp
from scheduler.queries.explain import others_word, standing
from scheduler.queries.facts import Facts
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
        self.snapshot, self.query, self.verdicts = facts.snapshot, query, _Verdicts(facts)
        self.queues = self.snapshot.settings.tree.within(query.queue) if query.queue else None

    def wants(self, namespace: str, queue: str, state: str) -> bool:
        query = self.query
        in_queue = self.queues is None or queue in self.queues
        return in_queue and query.namespace in ("", namespace) and query.state in ("", state)

    def jobs(self) -> Iterator[QueuedJob]:
        snapshot, ahead = self.snapshot, list[str]()
        starts = forecast(snapshot)
        for gang in _in_order(snapshot):
            if self.wants(gang.namespace, gang.speaker.queue, gang.state):
                yield self.row(gang, starts.get(gang.id, UNFORESEEN), ahead)
            ahead = [gang.full_name]
        yield from (row for _, row in lone_pods_that_run(snapshot) if self.wants(row.namespace, row.queue, row.state))

    def row(self, gang: GangSummary, start: Start, ahead: list[str]) -> QueuedJob:
        snapshot, verdict, pod = self.snapshot, self.verdicts.of(gang), gang.speaker
        position = snapshot.positions.of.get(gang.id)
        reason = _reason(snapshot, gang, verdict, None)
        if gang.preemption_note:
            reason += f"; {gang.preemption_note}".removesuffix(f"; {START_UNKNOWN}")
        has_room = verdict is not None and verdict.reason is None
        return QueuedJob(
            position=position,
            namespace=gang.namespace,
            name=gang.name,
            state=gang.state,
            queue=pod.queue,
            priority=gang.demand.priority if gang.demand else pod.priority,
            gpus=gang.gpus,
            pods=len(gang.roster.live) + len(gang.pending),
            since=timestamp(pod.started or pod.in_line_since),
            cause=verdict.reason.cause if verdict and verdict.reason else "",
            reason=reason,
            blocked_by=start.blocked_by or (ahead if position and position > 1 and not has_room else []),
            earliest_start_seconds=start.earliest_start_seconds,
            latest_start_seconds=start.latest_start_seconds,
        )


def lone_pods_that_run(snapshot: Snapshot) -> Iterator[tuple[Pod, QueuedJob]]:
    pods = (pod for pod in snapshot.pods.values() if (pod.shape.accelerated or pod.claimed) and pod.live)
    for pod in sorted(pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.uid not in snapshot.gang_of:
            row = QueuedJob(
                namespace=pod.namespace,
                name=pod.name,
                state=PublicState.RUNNING,
                queue=pod.queue,
                priority=pod.priority,
                gpus=pod.size.gpu,
                pods=1,
                since=timestamp(pod.started or pod.created),
            )
            yield pod, row
