"""For how long each queue had a job waiting that its guarantee had room for, by day and cause."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from scheduler.history.writer import Batch
from scheduler.model.amounts import in_units, is_about_gpus
from scheduler.model.gpu_models import is_model, key_matches, model_name
from scheduler.model.history import DAY
from scheduler.model.queues import Account, QueueTree
from scheduler.model.reasons import Cause
from scheduler.recorder.job_log import NOT_READY, JobLog
from scheduler.recorder.tracked import Tracked


class Shortfalls:
    def __init__(self, saved: Mapping[str, str]) -> None:
        self.seconds = Tracked("shortfall", float, saved)
        """By day, cause and queue, with spaces between."""

    def count(self, logs: Collection[JobLog], tree: QueueTree, now: float, seconds: float) -> None:
        if not any(account.guaranteed for account in tree.accounts.values()):
            return
        for queue, cause in dict(_short(logs, tree)).items():
            key = f"{int(now // DAY)} {cause or 'unknown'} {queue}"
            self.seconds.put(key, self.seconds.get(key, 0) + seconds)

    def add_rows(self, batch: Batch) -> None:
        for key in self.seconds.unsaved & self.seconds.keys():
            day, cause, queue = key.split(" ", 2)
            batch.add_shortfall(int(day), queue, cause, self.seconds[key])

    def sweep(self, now: float) -> None:
        for key in self.seconds.keys() - self.seconds.unsaved:
            if int(key.partition(" ")[0]) < now // DAY - 1:
                self.seconds.drop(key)


def _short(logs: Collection[JobLog], tree: QueueTree) -> Iterator[tuple[str, str]]:
    """Each queue with the cause of a job that it is owed room for. That of its oldest comes last."""
    waiting = [log for log in logs if _wanted(log) and log.cause not in NOT_READY and log.cause != Cause.NEVER_FITS]
    by_queue = defaultdict[tuple[str, str], float](float)
    for log in logs if waiting else ():
        for holding in log.holdings.values():
            by_queue[log.job.queue, holding.model] += holding.gpus
    used = defaultdict[str, dict[str, float]](dict)
    for (queue, model), gpus in by_queue.items():
        for account in tree.path(queue):
            used[account.name][model] = used[account.name].get(model, 0) + gpus
    for log in sorted(waiting, key=lambda log: -log.job.submitted):
        for account in tree.path(log.job.queue):
            if account.name in tree.accounts and _has_room(account, used[account.name], log):
                yield account.name, log.cause


def _wanted(log: JobLog) -> float:
    if log.pending or log.end or log.holdings:
        return log.pending_gpus if log.pending else 0
    return log.asked_gpus if log.cause else 0


def _has_room(account: Account, used: Mapping[str, float], log: JobLog) -> bool:
    def has_room(key: str) -> bool:
        in_use = sum(gpus for model, gpus in used.items() if not is_model(key) or key_matches(key, model))
        return in_use + _wanted(log) <= in_units(key, account.guaranteed[key]) + 1e-6

    keys = list(filter(is_about_gpus, account.guaranteed))
    models = list(filter(is_model, keys))
    suited = (key for key in models if not log.model or key_matches(key, model_name(log.model)))
    return bool(keys) and ("gpu" not in keys or has_room("gpu")) and (not models or any(map(has_room, suited)))
