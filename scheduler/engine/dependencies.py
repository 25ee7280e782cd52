"""Keeps a job out of line until those that it comes `after` have succeeded."""

from collections.abc import Iterator
from enum import Enum, auto

from cachetools import LRUCache

from scheduler.cluster.effects import Buckets
from scheduler.cluster.store import Store
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.gang import Gang
from scheduler.model import keys
from scheduler.model.objects import Key, Workload
from scheduler.model.pod import Pod
from scheduler.model.reasons import IN_LINE_LATER, Cause, Reason
from scheduler.model.text import listed
from scheduler.workloads.controllers import CONTROLLERS
from scheduler.workloads.conventions.berth import predecessors
from topology.errors import InputError

_MOST_REMEMBERED = 65536
_WAY_OUT = f"or take it out of {keys.AFTER}"
_NOT_IN_LINE = {cause.condition for cause in (*IN_LINE_LATER, Cause.WAITING_FOR_MEMBERS, Cause.INVALID)}
_Name = tuple[str, str]
"""With its namespace."""


class _Outcome(Enum):
    MISSING = auto()
    UNFINISHED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    ENDLESS = auto()


class Dependencies:
    def __init__(self, store: Store, work_queue: WorkQueue) -> None:
        self._store, self._work_queue = store, work_queue
        self._awaited: dict[Gang, tuple[str, ...]] = {}
        self._waiting_for = Buckets[_Name, Gang]()
        self._bare_pods = Buckets[_Name, str]()
        """The UIDs of the pods with no controller, by the name of their gang or else their own."""
        self._seen_to_succeed = LRUCache[str, frozenset[str]](_MOST_REMEMBERED)
        """By the job that waits. A finished job is often deleted soon after."""

    def object_changed(self, key: Key) -> None:
        if self._awaited and len(key) == 3:
            self._work_queue.add(*self._waiting_for[key[1], key[2]])

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.phase, old.owner, old.labels) == (new.phase, new.owner, new.labels):
            return
        for pod, present in ((old, False), (new, True)):
            if pod and pod.owner is None:
                self._bare_pods.set(name := (pod.namespace, pod.labels.get(keys.GANG, pod.name)), pod.uid, present)
                if self._awaited:
                    self._work_queue.add(*self._waiting_for[name])

    def forget(self, gang: Gang) -> None:
        for name in self._awaited.pop(gang, ()):
            self._waiting_for.set((gang.namespace, name), gang, False)

    def obstacle(self, gang: Gang) -> Reason | None:
        names = () if gang.roster.started else gang.roster.terms.after
        if names != self._awaited.get(gang, ()):
            self.forget(gang)
            self._awaited |= {gang: names} if names else {}
            for name in names:
                self._waiting_for.set((gang.namespace, name), gang, True)
        pod = next(iter(gang.roster.pending.values()), None) if names else None
        if pod is None:
            return None
        outcomes = {name: self._outcome(gang.namespace, name) for name in names}
        waiter = pod.job.uid if pod.job else gang.id
        succeeded = {name for name in names if outcomes[name] is _Outcome.SUCCEEDED}
        self._seen_to_succeed[waiter] = seen = self._seen_to_succeed.get(waiter, frozenset()) | succeeded
        settled = (_Outcome.MISSING,) if _was_in_line(pod) else ()
        left = {name: outcome for name, outcome in outcomes.items() if name not in seen and outcome not in settled}
        return self._reason(gang, {gang.name, (pod.job or pod).name}, left) if left else None

    def _reason(self, gang: Gang, own_names: set[str], left: dict[str, _Outcome]) -> Reason:
        def among(outcome: _Outcome) -> str:
            return listed(name for name in left if left[name] is outcome)

        if failed := among(_Outcome.FAILED):
            return Reason(Cause.DEPENDENCY_FAILED, f"it comes after {failed}, which failed; run that again, {_WAY_OUT}")
        if endless := among(_Outcome.ENDLESS):
            text = f"it comes after {endless}, a kind whose success Berth cannot see; name a job, {_WAY_OUT}"
            return Reason(Cause.DEPENDENCY_FAILED, text)
        if cycle := self._cycle(gang.namespace, own_names, list(left)):
            others = (other for name in cycle for other in self._waiting_for[gang.namespace, name])
            self._work_queue.add(*(one for one in others if one.blocked and one.blocked.cause is Cause.DEPENDENCY))
            path = " -> ".join([cycle[-1], *cycle[:10]])
            return Reason(Cause.DEPENDENCY_FAILED, f"these jobs wait for each other: {path}; change one's {keys.AFTER}")
        if missing := among(_Outcome.MISSING):
            return Reason(Cause.DEPENDENCY, f"it comes after {missing}, which does not exist; submit that, {_WAY_OUT}")
        return Reason(Cause.DEPENDENCY, f"it waits for {listed(left)} to succeed")

    def _found(self, namespace: str, name: str) -> tuple[Workload | None, list[Pod]]:
        """Of several controllers with one name, as a TrainJob and its JobSet, the top one."""
        named = (self._store.objects.get((kind, namespace, name)) for kind in CONTROLLERS)
        workloads = [one for one in named if isinstance(one, Workload)]
        top = min(workloads, key=lambda one: (one.switch is None, one.owner is not None), default=None)
        return top, [] if top else [self._store.pods[uid] for uid in self._bare_pods[namespace, name]]

    def _outcome(self, namespace: str, name: str) -> _Outcome:
        workload, pods = self._found(namespace, name)
        if workload is None:
            phases = {pod.phase for pod in pods}
            ended = _Outcome.SUCCEEDED if phases == {"Succeeded"} else _Outcome.UNFINISHED
            return _Outcome.MISSING if not pods else _Outcome.FAILED if "Failed" in phases else ended
        if (switch := workload.switch) is None:
            return _Outcome.ENDLESS
        if switch.failed or (switch.suspended and switch.record and switch.record.ended):
            return _Outcome.FAILED
        return _Outcome.SUCCEEDED if switch.succeeded else _Outcome.UNFINISHED

    def _before(self, namespace: str, name: str) -> Iterator[str]:
        workload, pods = self._found(namespace, name)
        carriers: list[Workload | Pod] = (
            [workload, *(role.template for role in workload.roles)] if workload else [*pods[:1]]
        )
        for carrier in carriers if self._outcome(namespace, name) is _Outcome.UNFINISHED else ():
            try:
                yield from predecessors((carrier.annotations | carrier.labels).get(keys.AFTER, ""))
            except InputError:  # That job says so itself.
                continue

    def _cycle(self, namespace: str, own_names: set[str], first: list[str]) -> list[str]:
        """The way back to the job itself, which is last. Empty if there is none."""
        came_from, reached = dict.fromkeys(first, ""), list(first)
        for name in reached:
            if name in own_names:
                path = [name]
                while came_from[path[0]]:
                    path.insert(0, came_from[path[0]])
                return path
            for earlier in self._before(namespace, name):
                if earlier not in came_from:
                    came_from[earlier] = name
                    reached.append(earlier)
        return []


def _was_in_line(pod: Pod) -> bool:
    """Under an earlier process, which then saw its predecessors succeed."""
    record = pod.job.record if pod.job else None
    waited = pod.reported and pod.reported[0] not in _NOT_IN_LINE
    return bool(waited or (record and record.in_line_since is None))
