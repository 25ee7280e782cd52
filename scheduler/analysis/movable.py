"""Which running jobs Berth may restart elsewhere."""

from collections import Counter
from collections.abc import Callable, Collection

from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.model import keys
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.tenancy import is_infrastructure

CONSENT_SECONDS = 600.0
_CLOCK_SKEW = 60.0


def controller_key(pod: Pod) -> Key:
    """Empty if nothing would bring the pod back unharmed."""
    if not (pod.comes_back and pod.owner):
        return ()
    if pod.job:
        return pod.job.key if not pod.job.suspended and pod.job.in_line_since is None else ()
    return pod.owner.kind, pod.namespace, pod.owner.name


def may_move(pod: Pod, settings: Settings, now: float) -> bool:
    marked = (pod.labels.get(keys.MOVABLE) or pod.annotations.get(keys.MOVABLE, "")).strip().lower()
    return (
        (marked == "true" if marked else settings.tree.movable(pod.queue))
        and pod.scheduler in settings.served_names
        and not is_infrastructure(pod, settings)
        and bool(controller_key(pod))
        and not (pod.device_claims or pod.scratch_volumes)
        and not (settings.queues and pod.grace > settings.timing.reclaim_grace)  # Its destination is held meanwhile.
        and now >= pod.running_since + settings.tree.min_runtime(pod.queue)
    )


def consent_ends(pod: Pod, now: float) -> float:
    """Until when `berth defrag --apply` has asked for it to be moved."""
    text = pod.annotations.get(keys.MOVE, "")
    asked = int(text) if text.isascii() and text.isdigit() and len(text) <= 10 else 0
    return asked + CONSENT_SECONDS if 0 < asked <= now + _CLOCK_SKEW else 0


def movable(snapshot: Snapshot, wanted: Callable[[Pod], bool] = lambda _: True) -> list[Occupant]:
    """Each is under one controller, and is all that suspending that one would stop."""
    settings, now = snapshot.settings, snapshot.now
    of_job = Counter(pod.job.uid for pod in snapshot.pods.values() if pod.job and not pod.finished)

    def is_whole(pods: Collection[Pod]) -> bool:
        job = next(iter(pods)).job
        alone = job is None or (of_job[job.uid] == len(pods) and job.uid not in snapshot.not_suspendable)
        return alone and (len(pods) == 1 or len(set(map(controller_key, pods))) == 1)

    return [
        one
        for one in snapshot.occupants(lambda pod: may_move(pod, settings, now) and wanted(pod), exclude=None)
        if is_whole(one.pods)
        and not (one.gang and (one.reservations or one.gang.pending or len(one.pods) < len(one.gang.roster.live)))
        and not (one.gang and (one.gang.roster.shortfall or one.gang.terms.spares))
        and (not snapshot.budgets or snapshot.budgets.cost(one.pods, {}) is not None)
    ]
