"""What a job's time limit is in its queue, and what stating one earns."""

from scheduler.model import keys
from scheduler.model.queues import QueueTree
from scheduler.model.text import roughly
from topology.errors import InputError

_HOUR = 3600.0
LONGEST_ADVANCE = 24 * _HOUR


def advance(limit: float | None) -> float:
    """How much older it counts in line: a day, over one plus its limit in hours. No limit earns nothing."""
    return 0 if limit is None else LONGEST_ADVANCE / (1 + limit / _HOUR)


def limit_in(tree: QueueTree, queue: str, stated: float | None) -> float | None:
    """Raises InputError for one above the queue's maximum."""
    default, most = tree.time_limits(queue)
    if stated is None:
        return min(filter(None, (default, most)), default=None)
    if most and stated > most:
        raise InputError(f"{keys.TIME_LIMIT} is {roughly(stated)}, and queue {queue} allows {roughly(most)}; lower it")
    return stated
