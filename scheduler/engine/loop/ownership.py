"""Whether this replica decides, and for which pods."""

from collections.abc import Iterable

from scheduler.gangs.gang import Gang
from scheduler.model.pod import Pod


class Ownership:
    def __init__(self, scheduler_names: Iterable[str]) -> None:
        self.deciding = False
        self.term = 0
        """Counts the times that it has begun to decide. The cluster may have changed unseen between any two."""
        self._scheduler_names = frozenset(scheduler_names)
        self._adopted: set[str] = set()

    def adopt(self, pod: Pod) -> None:
        """A pending pod that came through filter is Berth's, whatever its schedulerName."""
        self._adopted.add(pod.uid)

    def forget(self, uid: str) -> None:
        self._adopted.discard(uid)

    def covers_pod(self, pod: Pod) -> bool:
        return pod.scheduler in self._scheduler_names or pod.uid in self._adopted or pod.binding is not None

    def has_had_its_seat(self, pod: Pod) -> bool:
        """Anyone can create a pod with a node and a plan record, but not make it run where there is no room."""
        return pod.binding is not None or (pod.phase == "Running" and self.covers_pod(pod))

    def covers(self, gang: Gang) -> bool:
        return any(map(self.covers_pod, gang.roster.members.values()))

    def decides_for(self, gang: Gang) -> bool:
        return self.deciding and self.covers(gang)
