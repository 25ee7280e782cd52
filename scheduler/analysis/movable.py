"""Which running jobs Berth may restart elsewhere."""

from collections import Counter
from collections.abc import Callable, Mapping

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


def is_movable(pod: Pod, settings: Settings) -> bool:
    """Its owner or its queue says so."""
    marked = (pod.labels.get(keys.MOVABLE) or pod.annotations.get(keys.MOVABLE, "")).strip().lower()
    return marked == "true" if marked else settings.tree.movable(pod.queue)


def is_served(pod: Pod, settings: Settings) -> bool:
    return pod.scheduler in settings.served_names and not is_infrastructure(pod, settings)


def can_have_destination(pod: Pod) -> bool:
    return bool(controller_key(pod)) and not (pod.device_claims or pod.scratch_volumes)


def may_move(pod: Pod, settings: Settings, now: float) -> bool:
    return (
        is_movable(pod, settings)
        and is_served(pod, settings)
        and can_have_destination(pod)
        and not (settings.queues and pod.grace > settings.timing.reclaim_grace)  # Its destination is held meanwhile.
        and now >= pod.running_since + settings.tree.min_runtime(pod.queue)
    )


def consent_ends(pod: Pod, now: float, key: str = keys.MOVE) -> float:
    """Until when `berth defrag --apply`, or the command whose key this is, has asked for it to be moved."""
    text = pod.annotations.get(key, "")
    asked = int(text) if text.isascii() and text.isdigit() and len(text) <= 10 else 0
    return asked + CONSENT_SECONDS if 0 < asked <= now + _CLOCK_SKEW else 0


def pods_by_job(snapshot: Snapshot) -> Counter[str]:
    return Counter(pod.job.uid for pod in snapshot.pods.values() if pod.job and not pod.finished)


def is_whole(snapshot: Snapshot, occupant: Occupant, of_job: Mapping[str, int]) -> bool:
    """It is under one controller, is all that suspending that one would stop, and lacks no member."""
    pods, gang, job = occupant.pods, occupant.gang, occupant.pods[0].job
    if job and (of_job[job.uid] != len(pods) or job.uid in snapshot.not_suspendable):
        return False
    if gang and (occupant.reservations or gang.pending or gang.roster.shortfall or len(pods) < len(gang.roster.live)):
        return False
    return len(pods) == 1 or len(set(map(controller_key, pods))) == 1


def movable(snapshot: Snapshot, wanted: Callable[[Pod], bool] = lambda _: True) -> list[Occupant]:
    settings, now, of_job = snapshot.settings, snapshot.now, pods_by_job(snapshot)
    return [
        one
        for one in snapshot.occupants(lambda pod: may_move(pod, settings, now) and wanted(pod), exclude=None)
        if is_whole(snapshot, one, of_job)
        and not (one.gang and one.gang.terms.spares)
        and (not snapshot.budgets or snapshot.budgets.cost(one.pods, {}) is not None)
    ]
