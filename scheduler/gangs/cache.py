"""The gang cache: which run of which gang each pod belongs to."""

from itertools import count

from scheduler.gangs.gang import Gang
from scheduler.model.pod import Pod
from scheduler.workloads.declarations import Declaration


class GangCache:
    """A name can have several runs at once: one ending while the next gathers. A gang never spans namespaces."""

    def __init__(self) -> None:
        self.gangs: dict[str, Gang] = {}
        self.of: dict[str, Gang] = {}
        """By member UID."""
        self.dirty: dict[Gang, None] = {}
        self._runs: dict[tuple[str, str], list[Gang]] = {}
        self._serial = count(1)

    def touch(self, gang: Gang) -> None:
        self.dirty[gang] = None

    def update(self, pod: Pod, declaration: Declaration) -> None:
        gang = self.of.get(pod.uid)
        if gang and not self._stays(gang, pod, declaration):
            self.remove(pod.uid)
            gang = None
        if gang or declaration.name:
            self._join(gang or self._find(pod, declaration), pod, declaration)

    def _stays(self, gang: Gang, pod: Pod, declaration: Declaration) -> bool:
        if gang.solo:
            return pod.pending and not declaration.name
        before = gang.declarations[pod.uid]
        if gang.members[pod.uid].node or (gang.attempt and pod.uid in gang.attempt.unsettled):
            return True  # Its controller object may go before it does.
        if pod.record and gang.record and pod.record.run != gang.record.run:
            return False
        return (before.name, before.lineage, before.whole) == (declaration.name, declaration.lineage, declaration.whole)

    def _find(self, pod: Pod, declaration: Declaration) -> Gang:
        runs = self._runs.get((pod.namespace, declaration.name), [])
        if pod.record:
            found = [gang for gang in runs if gang.record and gang.record.run == pod.record.run]
            found = found or [gang for gang in runs if pod.live and not gang.record and gang.accepts(declaration)]
        else:
            found = [gang for gang in runs if gang.accepts(declaration) or self._same_end(gang, pod, declaration)]
        return max(found, key=lambda gang: len(gang.live)) if found else self._create(pod.namespace, declaration.name)

    @staticmethod
    def _same_end(gang: Gang, pod: Pod, declaration: Declaration) -> bool:
        """Members of another scheduler's gang that have ended may be listed before those that still run."""
        return bool(pod.node) and not gang.record and declaration.lineage in (gang.lineages or {None})

    def _create(self, namespace: str, name: str, solo: bool = False) -> Gang:
        gang = Gang(f"{namespace}/{name}#{next(self._serial)}", namespace, name, solo)
        self.gangs[gang.id] = gang
        if not solo:
            self._runs.setdefault((namespace, name), []).append(gang)
        return gang

    def _join(self, gang: Gang, pod: Pod, declaration: Declaration) -> None:
        gang.put(pod, declaration)
        self.of[pod.uid] = gang
        self.touch(gang)

    def make_solo(self, pod: Pod, declaration: Declaration) -> Gang:
        gang = self._create(pod.namespace, pod.name, solo=True)
        self._join(gang, pod, declaration)
        return gang

    def remove(self, uid: str) -> None:
        if gang := self.of.pop(uid, None):
            gang.drop(uid)
            self.touch(gang)

    def regroup(self, gang: Gang) -> None:
        """Moves pending members to the run they now belong to: a new one if theirs is over, or one that runs."""
        running = [run for run in self._runs.get((gang.namespace, gang.name), ()) if run.started and run is not gang]
        if gang.solo or (not gang.over and (gang.started or gang.attempt or not running)):
            return
        for pod in list(gang.pending.values()):
            declaration = gang.declarations[pod.uid]
            if (home := self._find(pod, declaration)) is not gang and (gang.over or home.started):
                self.remove(pod.uid)
                self._join(home, pod, declaration)
                if gang.closed and not home.started:
                    home.setbacks = gang.setbacks

    def discard(self, gang: Gang) -> None:
        del self.gangs[gang.id]
        if not gang.solo:
            runs = self._runs[gang.namespace, gang.name]
            runs.remove(gang)
            if not runs:
                del self._runs[gang.namespace, gang.name]
