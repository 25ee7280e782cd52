"""What is done with the GPUs that are allocated: who holds them idle, and who could do with less."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from scheduler.analysis.idleness import cards_of, idle_jobs, utilisation, when_idle
from scheduler.analysis.smaller_slices import Underused, underused_jobs
from scheduler.analysis.snapshot import Snapshot
from scheduler.model.gpu_use import IdleJob
from scheduler.model.objects import Workload
from scheduler.model.past_use import Meter
from scheduler.model.pod import Pod
from scheduler.model.prices import cost_of
from scheduler.model.text import by_number
from scheduler.model.utilisation import Utilisation, summed
from scheduler.queries.facts import Facts
from scheduler.queries.models import IdleAnswer, IdleJobAnswer, ModelUse, QuotaQuery, UnderusedJob
from scheduler.workloads.holders import holder_of
from scheduler.workloads.jobs import owners_of
from scheduler.workloads.users import stated_user
from topology.errors import InputError


class UseNow:
    """For one answer. Each part is worked out only if it is asked for."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.is_measured = bool(snapshot.settings.gpu_use.prometheus_url or snapshot.gpu_use.until)

    @cached_property
    def idle(self) -> list[IdleJob]:
        return [job for job in idle_jobs(self._snapshot) if job.seconds >= self._snapshot.settings.gpu_use.idle_after]

    @cached_property
    def underused(self) -> list[Underused]:
        idle = self._idle_by_pod
        return [one for one in underused_jobs(self._snapshot) if one.pods[0].uid not in idle]

    @cached_property
    def cards(self) -> dict[Meter, Utilisation]:
        return utilisation(self._snapshot, self.idle) if self.is_measured else {}

    @cached_property
    def _idle_by_pod(self) -> dict[str, IdleJob]:
        return {uid: job for job in self.idle for uid in job.holders}

    @cached_property
    def _advice_by_pod(self) -> dict[str, str]:
        return {pod.uid: one.advice for one in self.underused for pod in one.pods}

    def of_job(self, pods: Iterable[Pod]) -> dict[str, Any]:
        """The fields of its row. There are none unless all its GPUs are measured."""
        uses = self._snapshot.gpu_use.pods
        holders = [pod for pod in pods if pod.holds_gpus] if uses else []
        if not (holders and all(pod.uid in uses for pod in holders)):
            return {}
        idle = self._idle_by_pod.get(holders[0].uid)
        return {
            "activity": round(max(uses[pod.uid].busiest for pod in holders), 3),
            "busy_gpus": round(sum(uses[pod.uid].mean * holder_of(pod).devices for pod in holders), 3),
            "idle_seconds": int(idle.seconds) if idle else None,
            "advice": self._advice_by_pod.get(holders[0].uid, ""),
        }


def by_model(cards: Iterable[tuple[Meter, Utilisation]]) -> list[ModelUse]:
    totals = summed((meter.model, used) for meter, used in cards)
    return [
        ModelUse(model=model, **{name: round(amount, 3) for name, amount in totals[model]._asdict().items()})
        for model in sorted(totals)
    ]


def idle(facts: Facts, query: QuotaQuery) -> IdleAnswer:
    snapshot, now = facts.snapshot, UseNow(facts.snapshot)
    if not now.is_measured:
        raise InputError("GPU use is not measured here; set gpu_use.prometheus_url, or ask a Berth that has it")
    queues = snapshot.settings.tree.within(query.queue) if query.queue else None

    def is_asked_about(one: Pod | Meter) -> bool:
        return query.namespace in ("", one.namespace) and (queues is None or one.queue in queues)

    jobs = [_idle_row(snapshot, job) for job in now.idle if is_asked_about(job.pods[0])]
    underused = [
        UnderusedJob(**_whose(snapshot, one.name, one.pods), advice=one.advice)
        for one in now.underused
        if is_asked_about(one.pods[0])
    ]
    models = by_model(entry for entry in now.cards.items() if is_asked_about(entry[0]))
    return IdleAnswer(
        jobs=sorted(jobs, key=lambda job: (-job.gpus * job.idle_seconds, job.namespace, job.name)),
        idle_after_seconds=snapshot.settings.gpu_use.idle_after,
        underused=sorted(underused, key=lambda job: (-job.gpus, job.namespace, job.name)),
        models=models,
        **facts.provenance(_unmeasured(models)),
    )


def _unmeasured(models: Collection[ModelUse]) -> list[str]:
    allocated = sum(one.allocated for one in models)
    missing = round(allocated - sum(one.measured for one in models), 2)
    return [f"{missing:,g} of the {allocated:,g} allocated GPUs, which have no fresh samples"] if missing > 0 else []


def _whose(snapshot: Snapshot, name: str, holders: Sequence[Pod]) -> dict[str, Any]:
    first, lookup = holders[0], snapshot.objects.get
    owners = (lookup((owner.kind, first.namespace, owner.name)) for owner in owners_of(first, lookup))
    speakers: list[Pod | Workload] = [first, *(owner for owner in owners if isinstance(owner, Workload))]
    return {
        "namespace": first.namespace,
        "name": name,
        "queue": first.queue,
        "gpus": sum(holder_of(pod).devices for pod in holders),
        "user": stated_user(*(place for one in speakers for place in (one.annotations, one.labels))),
    }


def _idle_row(snapshot: Snapshot, job: IdleJob) -> IdleJobAnswer:
    holders = [pod for pod in job.pods if pod.holds_gpus]
    cards = (entry for pod in holders for entry in cards_of(snapshot, pod).items())
    cost = cost_of(((model, Utilisation(count * job.seconds)) for model, count in cards), snapshot.settings.prices)
    controller = holders[0].job or holders[0].owner
    return IdleJobAnswer(
        **_whose(snapshot, job.name, holders),
        idle_seconds=int(job.seconds),
        kind=controller.kind if controller else "Pod",
        nodes=sorted({pod.node for pod in holders}, key=by_number),
        when_idle=when_idle(job, snapshot.settings),
        idle_cost=round(cost.whole, 2) if cost else None,
    )
