"""The gang cache: which run of which gang each pod belongs to."""

from itertools import count

from scheduler.gangs.gang import Gang
from scheduler.gangs.roster import Roster
from scheduler.gangs.states import STOPPING
from scheduler.model.pod import Pod
from scheduler.workloads.declarations import Declaration


class GangCache:
    """A name can have several runs at once: one ending while the next gathers. A gang never spans namespaces.

    Each change returns the gangs that it touched.
    """

    def __init__(self) -> None:
        self.gangs: dict[str, Gang] = {}
        self.of: dict[str, Gang] = {}
        """By member UID."""
        self._runs: dict[tuple[str, str], list[Gang]] = {}
        self._by_record: dict[tuple[str, str, str], Gang] = {}
        """A Job leaves a run behind for each of its waves, and there may be thousands."""
        self._serial = count(1)

    def update(self, pod: Pod, declaration: Declaration) -> list[Gang]:
        gang = self.of.get(pod.uid)
        if gang and self._stays(gang, pod, declaration):
            return [self._join(gang, pod, declaration)]
        touched = self.remove(pod.uid)
        if declaration.name:
            touched.append(self._join(self._find(pod, declaration), pod, declaration))
        elif pod.pending:
            touched.append(self._join(self._create(pod.namespace, pod.name, solo=True), pod, declaration))
        return touched

    def _stays(self, gang: Gang, pod: Pod, declaration: Declaration) -> bool:
        roster = gang.roster
        if gang.attempt and pod.uid in gang.attempt.in_flight:
            return True
        if gang.solo:
            return not declaration.name
        if roster.members[pod.uid].node:
            # Its controller object may go before it does. But another controller may come, and make a service of it.
            return not (pod.live and declaration.service and not roster.declarations[pod.uid].service)
        if pod.record and roster.record and pod.record.run != roster.record.run:
            return False
        before = roster.declarations[pod.uid]
        return (before.name, before.lineage, before.whole) == (declaration.name, declaration.lineage, declaration.whole)

    def _find(self, pod: Pod, declaration: Declaration) -> Gang:
        runs = self._runs.get((pod.namespace, declaration.name), [])
        if declaration.service and pod.live and (joined := [gang for gang in runs if gang.accepts(declaration)]):
            found = joined  # Its replicas may each have started as a gang of their own.
        elif pod.record:
            if recorded := self._by_record.get((pod.namespace, declaration.name, pod.record.run)):
                return recorded
            found = [gang for gang in runs if not gang.roster.record and gang.accepts(declaration)] if pod.live else []
        else:
            found = [gang for gang in runs if gang.accepts(declaration) or self._same_end(gang, pod, declaration)]
        if not found:
            return self._create(pod.namespace, declaration.name, solo=False)
        return max(found, key=lambda gang: len(gang.roster.live))

    @staticmethod
    def _same_end(gang: Gang, pod: Pod, declaration: Declaration) -> bool:
        """Members of another scheduler's gang that have ended may be listed before those that still run."""
        return bool(pod.node) and not gang.roster.record and declaration.lineage in (gang.roster.lineages or {None})

    def _create(self, namespace: str, name: str, solo: bool) -> Gang:
        gang = Gang(f"{namespace}/{name}#{next(self._serial)}", namespace, name, solo, Roster(solo))
        self.gangs[gang.id] = gang
        if not solo:
            self._runs.setdefault((namespace, name), []).append(gang)
        return gang

    def _join(self, gang: Gang, pod: Pod, declaration: Declaration) -> Gang:
        gang.roster.put(pod, declaration)
        self.of[pod.uid] = gang
        if gang.roster.record and not gang.solo:
            self._by_record[gang.namespace, gang.name, gang.roster.record.run] = gang
        return gang

    def remove(self, uid: str) -> list[Gang]:
        gang = self.of.pop(uid, None)
        if gang is None:
            return []
        gang.roster.drop(uid)
        return [gang]

    def other_runs(self, gang: Gang) -> list[Gang]:
        return [] if gang.solo else [run for run in self._runs[gang.namespace, gang.name] if run is not gang]

    def regroup(self, gang: Gang) -> list[Gang]:
        """Moves pending members to the run they now belong to: a new one if theirs is over, or one that runs."""
        may_join_another = not (gang.roster.started or gang.attempt) and any(
            run.roster.started for run in self.other_runs(gang)
        )
        if gang.solo:
            return []
        homes: dict[Gang, None] = {}
        for pod in list(gang.roster.pending.values()) if gang.over or may_join_another else gang.of_next_wave:
            declaration = gang.roster.declarations[pod.uid]
            if (home := self._find(pod, declaration)) is not gang and (gang.roster.started or home.roster.started):
                self.remove(pod.uid)
                homes[self._join(home, pod, declaration)] = None
        for home in homes:
            if gang.state in STOPPING and not home.roster.started:
                home.setbacks.inherit(gang.setbacks)
        return list(homes)

    def discard(self, gang: Gang) -> None:
        for uid in list(gang.roster.members):
            self.remove(uid)
        del self.gangs[gang.id]
        if gang.roster.record:
            self._by_record.pop((gang.namespace, gang.name, gang.roster.record.run), None)
        if not gang.solo:
            runs = self._runs[gang.namespace, gang.name]
            runs.remove(gang)
            if not runs:
                del self._runs[gang.namespace, gang.name]
