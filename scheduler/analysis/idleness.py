"""Which jobs are idle, and how busy the allocated GPUs are. A job is as busy as its busiest GPU."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from networkx.utils import UnionFind

from scheduler.analysis.movable import is_served
from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.states import PublicState
from scheduler.model.amounts import CARD
from scheduler.model.cancellation import checkpoint
from scheduler.model.gpu_models import is_model
from scheduler.model.gpu_use import IdleJob, idle_since
from scheduler.model.past_use import Meter
from scheduler.model.pod import Pod
from scheduler.model.queues import WhenIdle
from scheduler.model.settings import Settings
from scheduler.model.utilisation import Utilisation, summed
from scheduler.workloads.holders import holder_of


def _ties_of(snapshot: Snapshot, pod: Pod) -> tuple[str, ...]:
    gang = snapshot.gang_of.get(pod.uid)
    return *([pod.job.uid] if pod.job else ()), *([gang.id] if gang else ())


def jobs_among(snapshot: Snapshot, uids: Collection[str]) -> list[list[Pod]]:
    """For each job that has one of these pods, all its pods that run or wait, those with GPUs first."""
    if not uids:
        return []
    tied: UnionFind[str] = UnionFind()
    jobs: dict[str, list[Pod]] = {}
    grouped = [(pod, ties) for pod in snapshot.pods.values() if (ties := _ties_of(snapshot, pod))]
    for ties in {ties for _, ties in grouped if len(ties) > 1}:
        tied.union(*ties)
    for pod, ties in grouped:
        if (pod.occupies and not pod.terminating) or (pod.pending and not pod.placeholder):
            jobs.setdefault(tied[ties[0]], []).append(pod)
    checkpoint()
    lone = (pod for pod in map(snapshot.pods.get, uids) if pod and pod.live and not _ties_of(snapshot, pod))
    whole = (pods for pods in jobs.values() if any(pod.live and pod.uid in uids for pod in pods))
    return [*([pod] for pod in lone), *(sorted(pods, key=lambda pod: not pod.holds_gpus) for pods in whole)]


def name_of(snapshot: Snapshot, pod: Pod) -> str:
    """Of its job."""
    return (pod.job or snapshot.gang_of.get(pod.uid) or pod).name


def idle_jobs(snapshot: Snapshot) -> list[IdleJob]:
    """For however short a time."""
    quiet = {uid: None for uid, use in snapshot.gpu_use.pods.items() if use.quiet_since is not None}
    return [job for pods in jobs_among(snapshot, quiet) if (job := _if_idle(snapshot, pods))]


def _if_idle(snapshot: Snapshot, pods: Sequence[Pod]) -> IdleJob | None:
    uses, tree, holders = snapshot.gpu_use.pods, snapshot.settings.tree, [pod for pod in pods if pod.holds_gpus]
    times = [idle_since(holder_of(pod), uses.get(pod.uid), tree.idle_exempt(pod.queue)) for pod in holders]
    if not holders or None in times or _waits_for_room(snapshot, pods):
        return None
    if "starting" in tree.idle_exempt(holders[0].queue):
        times += [pod.ready_since for pod in pods]
    if None in times:
        return None
    since, sampled = max(filter(None, times)), min(uses[pod.uid].sampled for pod in holders)
    ties = frozenset(tie for pod in pods for tie in _ties_of(snapshot, pod))
    running, uids = tuple(pod for pod in pods if pod.live), tuple(pod.uid for pod in holders)
    return IdleJob(name_of(snapshot, holders[0]), running, uids, ties, since, max(sampled - since, 0))


def _waits_for_room(snapshot: Snapshot, pods: Sequence[Pod]) -> bool:
    """A gang that is short of a member can do nothing, and that is not its owner's doing."""
    gangs = {gang for pod in pods if pod.occupies and (gang := snapshot.gang_of.get(pod.uid))}
    return any(gang.state is not PublicState.RUNNING for gang in gangs)


def when_idle(job: IdleJob, settings: Settings) -> WhenIdle:
    """The mildest that any of its queues says. Another scheduler would only start its job again."""
    ours = all(is_served(pod, settings) for pod in job.pods)
    if not ours or settings.preemption != "evict":
        return "report"
    said = {settings.tree.when_idle(pod.queue) for pod in job.pods if pod.holds_gpus}
    return "report" if "report" in said else "yield" if "yield" in said else "stop"


def cards_of(snapshot: Snapshot, pod: Pod) -> dict[str, float]:
    """By model."""
    amounts = snapshot.usage.amounts([(pod.node, pod.footprint)])
    return {model: parts / CARD for model, parts in amounts.items() if is_model(model)}


def utilisation(snapshot: Snapshot, idle: Collection[IdleJob]) -> dict[Meter, Utilisation]:
    """In cards."""
    idle_pods = {uid for job in idle for uid in job.holders}

    def measured() -> Iterator[tuple[Meter, Utilisation]]:
        for uid, use in snapshot.gpu_use.pods.items():
            if (pod := snapshot.pods.get(uid)) and pod.live:
                for model, cards in cards_of(snapshot, pod).items():
                    used = Utilisation(0, cards, cards * use.mean, cards * (uid in idle_pods))
                    yield Meter(pod.queue, pod.namespace, model), used

    allocated = ((meter, Utilisation(parts / CARD)) for meter, parts in snapshot.usage.running.items())
    return summed(chain(allocated, measured()))
