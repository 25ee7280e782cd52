"""The doctor's check of what would change for the jobs that another scheduler has now, were they Berth's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from scheduler.analysis.snapshot import Snapshot
from scheduler.cli.findings import Finding
from scheduler.cluster.resolution import resolve
from scheduler.model import keys
from scheduler.model.amounts import Cards, amount_of, amounts_of
from scheduler.model.pod import Pod
from scheduler.model.suspension import KUEUE_KEYS
from scheduler.model.tenancy import is_infrastructure
from scheduler.model.text import counted, listed, roughly
from scheduler.workloads.controllers.job import COMPLETION_INDEX
from scheduler.workloads.declarations import Declaration, declare
from scheduler.workloads.jobs import owners_of

_CHECK = "under Berth"
_NAMES_SHOWN = 10
_GANG_SCHEDULERS = ("volcano", "kai-scheduler", "yunikorn", "scheduler-plugins-scheduler")
_Difference = tuple[str, str]
"""What the jobs would do, and the way out."""


def differences(snapshot: Snapshot) -> Iterator[Finding]:
    settings, jobs = snapshot.settings, defaultdict[str, list[Pod]](list)
    for pod in snapshot.pods.values():
        theirs = pod.scheduler not in settings.served_names and not is_infrastructure(pod, settings)
        if theirs and pod.shape.accelerated and (pod.pending or pod.live):
            jobs[f"{pod.namespace}/{_job_name(snapshot, pod)}"].append(pod)
    found, used = defaultdict[_Difference, list[str]](list), Counter[str]()
    for name, pods in sorted(jobs.items(), key=lambda entry: entry[1][0].created):
        as_berths = replace(pods[0], scheduler=settings.served_names[0], node="", phase="Pending")
        pod, declared = resolve(as_berths, snapshot.objects.get, settings)
        for difference in (*_of_job(pods, pod, declared), *_of_limits(snapshot, pods, pod.queue, used)):
            found[difference].append(name)
    for (fact, remedy), names in found.items():
        yield Finding("warning", _CHECK, f"{listed(names, _NAMES_SHOWN)} {fact}", remedy)
    if jobs and not found:
        yield Finding("ok", _CHECK, f"found no difference for {counted(len(jobs), 'GPU job')} of other schedulers")


def _job_name(snapshot: Snapshot, pod: Pod) -> str:
    if owners := list(owners_of(pod, snapshot.objects.get)):
        return (pod.job or owners[-1]).name
    return declare(pod, snapshot.objects.get, snapshot.settings).name or pod.name


def _of_job(pods: Sequence[Pod], pod: Pod, declared: Declaration) -> Iterator[_Difference]:
    terms, by_kueue = declared.terms, not KUEUE_KEYS.isdisjoint({*pod.labels, *pod.annotations})
    if terms.error:
        yield f"would not start: {terms.error}", "mend the job, or the settings"
    for note in terms.notes:
        yield f"would run, but {note}", "see whether it depends on that"
    if len(pods) > 1 and declared.name and not (by_kueue or pods[0].scheduler in _GANG_SCHEDULERS):
        yield "would start whole or not at all, and now may start in part", "nothing, unless its pods are independent"
    if len(pods) > 1 and not declared.name and COMPLETION_INDEX in {*pod.labels, *pod.annotations}:
        yield "would start pod by pod, as it declares no gang", f"if its pods need each other, label them {keys.GANG}"
    if pod.shape.not_checked:
        yield f"would need a kube-scheduler, for {listed(pod.shape.not_checked)}", "do not give it to berth-direct"
    if pod.time_left and not terms.time_limit:
        yield f"would be ended after its queue's {roughly(pod.time_left)}", f"state its own {keys.TIME_LIMIT}"
    if pod.job and pod.job.suspendable and not terms.never_borrows:
        yield (
            "might borrow reserved nodes, and be restarted once for it",
            f'if it must not, give it {keys.BACKFILL}: "false"',
        )
    if by_kueue:
        yield "would be evicted, not suspended, while Kueue manages it", "take it out of Kueue, or set preemption: off"


def _of_limits(snapshot: Snapshot, pods: Sequence[Pod], queue: str, used: Counter[str]) -> Iterator[_Difference]:
    """Of the jobs that run, the oldest are counted first."""
    running = [pod for pod in pods if pod.live]
    fleet, asked = snapshot.view.fleet, Counter[str]()
    for pod in running:
        rows = fleet.rows_of([pod.node])
        asked.update(amounts_of(pod.footprint, Cards.of(fleet.node(rows[0])) if len(rows) else None))
    for account in snapshot.settings.tree.path(queue) if running else ():
        for key, limit in account.limit.items():
            used[f"{account.name} {key}"] += amount_of(key, asked)
            if amount_of(key, asked) and used[f"{account.name} {key}"] > limit:
                yield (
                    f"would have waited at the limit of queue {account.name} on {key}",
                    "raise it, if that is not meant",
                )
