"""The nodes on which jobs fail more often than chance explains."""

import math
from collections import Counter
from collections.abc import Iterable

from scheduler.model.history import PastJob, Run
from scheduler.model.text import timestamp
from scheduler.queries.past_jobs import FailingNode

_FAILURES = ("failed", "node-lost")
_FEWEST_JOBS = 3
"""One job that fails again and again says more about the job."""
_FALSE_ALARMS = 0.05
"""The chance that any node is listed, where runs fail alike everywhere."""
_MOST_NAMED = 10


def failing_nodes(jobs: Iterable[PastJob], since: float, until: float) -> list[FailingNode]:
    """The likeliest first. A run that failed counts against each of its nodes."""
    runs, failures = Counter[str](), dict[str, list[tuple[PastJob, Run]]]()
    for job in jobs:
        for run in (run for run in job.runs if run.ended and since <= run.ended < until):
            runs.update(run.nodes)
            for node in run.nodes if run.outcome in _FAILURES else ():
                failures.setdefault(node, []).append((job, run))
    all_runs, all_failed, found = runs.total(), sum(map(len, failures.values())), []
    for node, failed in failures.items():
        others, others_failed = all_runs - runs[node], all_failed - len(failed)
        surprise = _surprise(len(failed), runs[node], (others_failed + 1) / (others + 2))
        if len({job.id for job, _ in failed}) >= _FEWEST_JOBS and surprise > math.log(len(runs) / _FALSE_ALARMS):
            row = FailingNode(
                name=node,
                runs=runs[node],
                failed=len(failed),
                share_elsewhere=round(others_failed / max(others, 1), 3),
                last_failed=timestamp(max(run.ended or 0 for _, run in failed)),
                jobs=list(dict.fromkeys(f"{job.namespace}/{job.name}" for job, _ in failed))[:_MOST_NAMED],
            )
            found.append((-surprise, node, row))
    return [row for *_, row in sorted(found)]


def _surprise(failed: int, runs: int, usual_share: float) -> float:
    """By Chernoff's bound, so many failures have a chance of at most e to the minus this."""
    if failed <= runs * usual_share:
        return 0
    outcomes = (failed, usual_share), (runs - failed, 1 - usual_share)
    return sum(count * math.log(count / (runs * share)) for count, share in outcomes if count)
