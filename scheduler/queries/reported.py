"""Answers from a few namespaces alone, for someone who may not read the whole cluster and has not asked Berth itself.

Nothing can be planned without the other teams' pods. But the leader has written each waiting job's reason and position
on it, so these are its words.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.estimates import START_UNKNOWN
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause
from scheduler.model.tenancy import stated_queue
from scheduler.queries import models
from scheduler.queries.explain import state_of, subject_of, without_pods
from scheduler.queries.facts import Facts, Provenance
from scheduler.queries.listed_jobs import Listed, each_job, with_arrays_joined
from scheduler.queries.parts import OtherJobs

CAUSES = {cause.condition: cause for cause in Cause}
"""By the reason of a condition or an Event."""
HOW_TO_ASK = (
    "ask the running Berth as yourself, with --server URL and either --kube-token (your kubeconfig's token) or "
    "--token-file FILE (from `kubectl create token ACCOUNT`); in Python, berth.connect(URL, kube_token=True)"
)
_POSITION = re.compile(r"; number ([0-9]+) in line")


class _Report(NamedTuple):
    cause: str = ""
    reason: str = ""
    position: int | None = None


@dataclass(frozen=True)
class Reported:
    facts: Facts
    events: Mapping[str, tuple[str, str]]
    """By a suspended job's UID: the reason and message of Berth's latest report."""

    def _provenance(self, unknown: str) -> Provenance:
        not_checked = [f"{unknown}; for those, {HOW_TO_ASK}"]
        return {"age_seconds": round(self.facts.age, 1), "not_checked": not_checked, "warnings": [*self.facts.warnings]}

    def _report(self, job: GangSummary) -> _Report:
        """A member that came late, or is behind a gate, may have none yet."""
        pods = job.pending or tuple(job.roster.live.values())
        said = (self.events.get(pod.job.uid) if pod.placeholder and pod.job else pod.reported for pod in pods)
        reason, text = next(filter(None, said), ("", ""))
        if not text and job.pending:
            pod = job.pending[0]
            return _Report(reason=pod.placeholder or pod.refusal or f"its scheduler ({pod.scheduler}) has not said why")
        if not job.pending and (reason in CAUSES or text == f"gang {job.name} is placed"):
            return _Report()
        position = _POSITION.search(text)
        text = _POSITION.sub("", text).replace(f"; {START_UNKNOWN}", "").removeprefix(f"gang {job.name}: ")
        return _Report(CAUSES.get(reason, ""), text, int(position[1]) if position else None)

    def _jobs(self, query: models.QuotaQuery) -> list[Listed]:
        def order(job: GangSummary) -> tuple[float, bool, str]:
            return self._report(job).position or math.inf, not job.pending, job.full_name

        snapshot = self.facts.snapshot
        return [
            job
            for job in each_job(snapshot, sorted(snapshot.jobs.values(), key=order))
            if query.namespace in ("", job.first.namespace) and query.queue in ("", stated_queue(job.first))
        ]

    def _row(self, job: Listed) -> models.QueuedJob:
        report = self._report(job.gang) if job.gang else _Report()
        return job.row(self.facts.snapshot.now, queue=stated_queue(job.first), **report._asdict())

    def queue(self, query: models.QueueQuery) -> models.QueueAnswer:
        wanted = (job for job in self._jobs(query) if query.state in ("", job.state))
        rows = list(map(self._row, with_arrays_joined(wanted, lambda namespace: True)))
        in_line = filter(None, (self._report(job).position for job in self.facts.snapshot.jobs.values()))
        ahead = min(in_line, default=1) - 1
        others = [OtherJobs(state=PublicState.WAITING, jobs=ahead, ahead=ahead)] if ahead else []
        return models.QueueAnswer(
            jobs=rows[: query.limit], others=others, **self._provenance("estimated starts and other teams' jobs")
        )

    def quota(self, query: models.QuotaQuery) -> models.QuotaAnswer:
        snapshot, used, waiting = self.facts.snapshot, Counter[str](), Counter[str]()
        for pod in snapshot.pods.values():
            if pod.occupies and query.namespace in ("", pod.namespace):
                used[stated_queue(pod)] += pod.size.gpu
        rows = list(map(self._row, self._jobs(query)))
        waiting.update(row.queue for row in rows if row.state not in (PublicState.RUNNING, PublicState.DEGRADED))
        queues = [
            models.QueueQuota(
                name=name,
                parent="",
                depth=0,
                weight=None,
                guaranteed={},
                limit={},
                used={"gpu": used[name]},
                borrowed={},
                decayed_usage=None,
                share=None,
                fair_share=None,
                waiting_jobs=waiting[name],
            )
            for name in sorted({row.queue for row in rows} or {query.queue})
        ]
        provenance = self._provenance("guarantees, limits, bookings and other teams' use")
        limited = (row for row in rows if row.cause == Cause.OVER_QUOTA)
        provenance["warnings"] += [f"{row.namespace}/{row.name} {row.reason}" for row in limited][:3]
        return models.QuotaAnswer(queues=queues, bookings=[], **provenance)

    def explain(self, query: models.ExplainQuery) -> models.Explanation:
        subject = subject_of(self.facts.snapshot, query)
        if isinstance(subject, Pod):
            lone = (job for job in self.facts.snapshot.jobs.values() if subject.uid in job.roster.pending)
            subject = next(lone, subject)
        if isinstance(subject, GangSummary):
            state, report, minimum = subject.state, self._report(subject), subject.terms.minimum or 0
            nodes = {rank: pod.node for rank, pod in subject.live.items()} if not subject.pending else {}
            members = len(subject.live) + len(subject.pending)
        elif isinstance(subject, Pod):
            state, report, minimum, members = state_of(subject), _Report(reason=subject.refusal), 1, 1
            nodes = {0: subject.node} if subject.node else {}
        else:
            state, why = without_pods(subject)
            report, minimum, members, nodes = _Report(reason=why), subject.pods, 0, {}
        return models.Explanation(
            **_placement(report.cause, report.reason, nodes),
            name=f"{subject.namespace}/{subject.name}",
            state=state,
            members=members,
            minimum=minimum,
            place_in_line=report.position,
            best_spans={},
            **self._provenance("remedies, spans and estimated starts"),
        )

    def unknown_fit(self, known: str) -> models.PlacementAnswer:
        """With what Berth has told the caller's first waiting job, which says how full the cluster is."""
        first = next((row for row in map(self._row, self._jobs(models.QuotaQuery())) if row.cause), None)
        told = f"; {first.namespace}/{first.name} is told: {first.reason}" if first else ""
        return models.PlacementAnswer(
            **_placement(models.UNKNOWN_FIT, known + told, {}), **self._provenance("other teams' pods")
        )


def _placement(cause: str, reason: str, nodes: Mapping[int, str]) -> dict[str, Any]:
    assignments = [models.Assignment(rank=rank, node=nodes[rank]) for rank in sorted(nodes)]
    found = {"fits": bool(nodes), "assignments": assignments, "reason": reason, "cause": cause}
    return found | {"exact": False, "spans": {}, "remedies": [], "bottleneck": None}
