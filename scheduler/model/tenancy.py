"""What a pod's own word does not decide: which queue it is in, and whether Berth may stop it."""

from scheduler.model import keys
from scheduler.model.objects import Terms
from scheduler.model.pod import Pod
from scheduler.model.queues import DEFAULT_QUEUE, SYSTEM_CRITICAL
from scheduler.model.settings import Settings
from scheduler.model.text import listed


def stated_queue(pod: Pod) -> str:
    """Empty if it names none, and so is in its namespace's usual queue."""
    return pod.labels.get(keys.QUEUE) or pod.annotations.get(keys.QUEUE, "")


def queue_of(pod: Pod, foreign: str, settings: Settings) -> tuple[str, Terms | None]:
    """The pod's queue, and any error or note about it. `foreign` is the queue that another scheduler's key names."""
    if not settings.queues:
        return DEFAULT_QUEUE, None
    tree = settings.tree
    home = tree.home_of(pod.namespace)
    if pod.binding:
        return pod.binding.queue if pod.binding.queue in settings.queues else home, None
    own = stated_queue(pod)
    asked = own or (foreign if foreign in settings.queues and tree.admits(foreign, pod.namespace) else home)
    if not tree.admits(asked, pod.namespace):
        known = asked in settings.queues or asked == DEFAULT_QUEUE
        what = (
            f"queue {asked} does not admit pods of namespace {pod.namespace}"
            if known
            else f"unknown queue {asked[:80]!r}"
        )
        usable = listed((name for name in {home, *settings.queues} if tree.admits(name, pod.namespace)), 10)
        return home, Terms(error=f"{what}; its namespace may use {usable or 'no queue'}")
    if foreign and not own and asked != foreign:
        return asked, Terms(notes=(f"Berth has no queue {foreign[:80]!r} for this namespace, so it uses {asked}",))
    return asked, None


def is_infrastructure(pod: Pod, settings: Settings) -> bool:
    """A DaemonSet's, a static or a system-critical pod, which is never stopped and which no booking keeps out.

    Anyone can claim each of those. So the claim is not believed in a team's namespace, or of a pod that asks Berth for
    accelerators.
    """
    if not (pod.belongs_to_node or pod.priority >= SYSTEM_CRITICAL) or settings.tree.names(pod.namespace):
        return False
    return not (pod.shape.accelerated or pod.size.gpu) or pod.scheduler not in settings.served_names


def may_stop(pod: Pod, settings: Settings) -> bool:
    return settings.preempts_pods_of(pod.scheduler) and not is_infrastructure(pod, settings)
