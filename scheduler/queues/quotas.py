"""What each team queue may use."""

from collections import Counter
from collections.abc import Mapping

from scheduler.model.resources import Size
from scheduler.model.settings import Queue, Settings
from scheduler.model.text import counted

_OPEN = Queue()
NOTHING = Size()


def shown(resource: str, amount: int) -> str:
    if resource == "gpu":
        return counted(amount, "GPU")
    return f"{amount / 1000:g} CPUs" if resource == "cpu" else f"{amount / 2**30:g}Gi"


class Quotas:
    def __init__(self, settings: Settings, usage: Mapping[str, Size]) -> None:
        self._queues, self._usage = settings.queues, usage
        self.evicts = settings.preemption == "evict"

    def used(self, queue: str) -> Size:
        return self._usage.get(queue, Size())

    def has_guarantee(self, queue: str) -> bool:
        return bool(self._queues.get(queue, _OPEN).guaranteed)

    def over_limit(self, queue: str, asked: Size, counted_already: Size = NOTHING) -> str:
        """Empty if the queue can take what is asked, of which some may be in its usage as held room; else why not."""
        used = self.used(queue).plus(counted_already, -1)
        for name, limit in self._queues.get(queue, _OPEN).limit.items():
            has, wants = getattr(used, name), getattr(asked, name)
            if wants and has + wants > limit:
                standing = f"queue {queue} uses {shown(name, has)} of its limit of {shown(name, limit)}"
                return f"needs {shown(name, wants)}; {standing}"
        return ""

    def within_guarantee(self, queue: str, asked: Size, counted_already: Size = NOTHING) -> bool:
        """Work that asks for nothing the queue is guaranteed has no claim on others."""
        wanted = any(getattr(asked, name) for name in self._queues.get(queue, _OPEN).guaranteed)
        return wanted and not self.borrowing(queue, asked.plus(counted_already, -1))

    def borrowing(self, queue: str, more: Size) -> bool:
        guaranteed, after = self._queues.get(queue, _OPEN).guaranteed, self.used(queue).plus(more)
        return not guaranteed or any(getattr(after, name) > amount for name, amount in guaranteed.items())

    def share(self, queue: str, capacity: Size) -> float:
        """The weighted dominant share."""
        dominant = max(used / max(there, 1) for used, there in zip(self.used(queue), capacity, strict=True))
        return dominant / self._queues.get(queue, _OPEN).weight

    def warnings(self, capacity: Size) -> list[str]:
        promised: Counter[str] = Counter()
        for queue in self._queues.values():
            for name, amount in queue.guaranteed.items():
                promised[name] += amount
        return [
            f"queues are guaranteed {shown(name, amount)} in all, but the cluster has {shown(name, there)}"
            for name, amount in promised.items()
            if amount > (there := getattr(capacity, name))
        ]
