"""Adds each reading of GPU use to the jobs that it is of."""

from collections.abc import Iterator, Mapping

from scheduler.model.gpu_use import GpuUse, PodUse, idle_since
from scheduler.model.queues import QueueTree
from scheduler.model.utilisation import Utilisation
from scheduler.recorder.job_log import JobLog, Member


def count_reading(
    use: GpuUse, members: Mapping[str, Member], logs: Mapping[str, JobLog], tree: QueueTree
) -> Iterator[str]:
    """Gives the key of each log that it has changed."""
    by_job: dict[str, list[tuple[Member, PodUse]]] = {}
    for uid, own in use.pods.items():
        if (member := members.get(uid)) and member.holder:
            by_job.setdefault(str(member.job), []).append((member, own))
    for key, measured in by_job.items():
        log = logs[key]
        is_whole = log.running is not None and log.running.working == len(measured) and not log.in_part
        exempt = tree.idle_exempt(log.job.queue)
        is_idle = is_whole and all(one.holder and idle_since(one.holder, own, exempt) for one, own in measured)
        for member, own in measured:
            cards = Utilisation(0, member.gpus, member.gpus * own.mean, member.gpus * is_idle)
            log.count_activity(member.model, cards, use.since, use.until)
        yield key
