"""Which queue a job is counted against. It is settled once the job has run."""

from scheduler.model.history import PastJob
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.settings import Settings
from scheduler.recorder.job_log import JobLog


def note_own_queue(log: JobLog, named: str, settings: Settings) -> None:
    """As its pod or its controller names it."""
    if log.runs or (log.queue_is_stated and not _is_berths_choice(log.job, settings)):
        return
    if named or log.queue_is_stated or log.job.queue == DEFAULT_QUEUE:
        log.job.queue = _permitted(named, log.job, settings)


def note_stated_queue(log: JobLog, named: str, settings: Settings) -> None:
    """As another scheduler states it, which may be heard only after the job has started."""
    if named and not (log.runs and log.queue_is_stated) and not _is_berths_choice(log.job, settings):
        log.job.queue, log.queue_is_stated = _permitted(named, log.job, settings), True


def _is_berths_choice(job: PastJob, settings: Settings) -> bool:
    return bool(settings.queues) and job.scheduler in settings.served_names


def _permitted(named: str, job: PastJob, settings: Settings) -> str:
    """A team can neither use another's queue, nor leave its own for one that Berth does not know."""
    tree = settings.tree
    is_foreign = not (named in settings.queues or tree.names(job.namespace) or _is_berths_choice(job, settings))
    return named if named and (is_foreign or tree.admits(named, job.namespace)) else tree.home_of(job.namespace)
