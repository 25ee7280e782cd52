"""Which annotations hold, release, move or bring forward a job. Nothing here can put a job ahead of where it was."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.objects import ClusterObject, Named, Workload
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.time_limits import LONGEST_ADVANCE
from scheduler.workloads.controllers import position
from scheduler.workloads.declarations import declare
from scheduler.workloads.jobs import job_of, maker_of, placeholders, pods_called
from topology.errors import InputError, NotFound

_STEP = 1e-5
"""Seconds between jobs that step back to the same place."""


class Edit(NamedTuple):
    job: str
    target: Pod | Workload
    annotations: Mapping[str, str | None]


class _Member(NamedTuple):
    pod: Pod
    job: str
    held: bool
    queue: str
    """As it is written, since the settings that give a namespace its queue are not known here."""
    workload: Workload | None

    def place_beside(self, other: "_Member") -> float:
        """The earliest that it may be. Its queue may give it a shorter time limit than the other states."""
        unknown = other.pod.time_left and not self.pod.time_left
        return (
            max(self.pod.submitted - LONGEST_ADVANCE, self.pod.stepped_back_to) if unknown else self.pod.place_in_line
        )


def _believed(value: Named) -> Named:
    """Only Berth can tell its own records. A forged one can do no more here than make its job step back."""
    if isinstance(value, Workload) and value.switch and value.switch.record:
        return replace(value, switch=replace(value.switch, proven=True))
    return value


class Namespace:
    """The jobs of one namespace."""

    def __init__(self, name: str, values: Sequence[ClusterObject], settings: Settings) -> None:
        self._name, self._settings = name, settings
        self._objects = {value.key: _believed(value) for value in values if isinstance(value, Named)}
        pods = [value for value in values if isinstance(value, Pod) and not (value.finished or value.terminating)]
        self._members = {pod.uid: self._member(pod) for pod in (*pods, *self._placeholders())}

    def _placeholders(self) -> Iterator[Pod]:
        for job in (one for one in self._objects.values() if isinstance(one, Workload)):
            record = job.switch.record if job.switch and job.switch.suspended else None
            if record and not record.ended and (maker := maker_of(job, self._objects.get)):
                yield from placeholders(job, maker, replace(record, queue=""))

    def _member(self, pod: Pod) -> _Member:
        lookup = self._objects.get
        declared, job = declare(pod, lookup, self._settings), job_of(pod, lookup, self._settings)
        limits = filter(None, (declared.terms.time_limit, job.record.time_left if job and job.record else None))
        pod = replace(pod, job=job, time_left=min(limits, default=None), stepped_back_to=declared.stepped_back_to)
        queue = pod.labels.get(keys.QUEUE) or pod.annotations.get(keys.QUEUE) or declared.terms.queue
        return _Member(pod, declared.name or pod.name, declared.terms.held, queue, position(pod, lookup).workload)

    def _find(self, name: str) -> list[_Member]:
        """As `berth explain` does: a gang, a pod, or a controller."""
        every, jobs = self._members.values(), {name}
        if not any(member.job == name for member in every):
            called = pods_called((member.pod for member in every), self._objects.get, self._name, name)
            jobs = {self._members[pod.uid].job for pod in called}
        return [member for member in every if member.job in jobs]

    def _controllers_called(self, name: str) -> list[Workload]:
        found = [one for one in self._objects.values() if isinstance(one, Workload) and one.name == name]
        if not found:
            raise NotFound(f"there is no job, gang or pod {self._name}/{name}")
        return found

    def _targets(self, members: Sequence[_Member]) -> list[Pod | Workload]:
        """A controller where it makes only these, since one write then also covers the pods that come later."""
        chosen = {member.pod.uid for member in members}
        others = (one.workload for uid, one in self._members.items() if uid not in chosen)
        shared = {workload.key for workload in others if workload}
        targets = (
            one.workload if one.workload and (one.pod.placeholder or one.workload.key not in shared) else one.pod
            for one in members
        )
        return list({target.key: target for target in targets}.values())

    def hold(self, name: str) -> list[Edit]:
        members = self._find(name)
        if members and not any(member.pod.pending for member in members):
            raise InputError(f"{self._name}/{name} has started; only a job that waits can be held")
        targets: Iterable[Pod | Workload] = self._targets(members) or self._controllers_called(name)
        return [Edit(name, target, {keys.HOLD: "true"}) for target in targets]

    def release(self, name: str) -> list[Edit]:
        members = self._find(name)
        workloads = [one.workload for one in members if one.workload] if members else self._controllers_called(name)
        parents = (self._objects.get((one.owner.kind, self._name, one.owner.name)) for one in workloads if one.owner)
        carriers: list[Pod | Workload] = [member.pod for member in members if not member.pod.placeholder]
        carriers += [*workloads, *(parent for parent in parents if isinstance(parent, Workload))]
        held = {one.key: one for one in carriers if keys.HOLD in one.annotations}
        return [Edit(name, target, {keys.HOLD: None}) for target in held.values()]

    def consent_to_moves(self, nodes: Mapping[str, str], now: float) -> list[Edit]:
        """Of the pods with these names, which the plan found on these nodes."""
        found = {one.pod.name: one for one in self._members.values() if nodes.get(one.pod.name) == one.pod.node}
        if gone := sorted(nodes.keys() - found.keys()):
            raise InputError(f"{self._name}/{gone[0]} is not on {nodes[gone[0]]}; the plan is stale, or not for here")
        return [Edit(one.job, one.pod, {keys.MOVE: f"{now:.0f}"}) for one in found.values()]

    def top(self, name: str) -> tuple[list[Edit], list[str]]:
        """The others of its queue and priority step back to just behind it. With those that outrank it by priority."""
        own = [member for member in self._find(name) if member.pod.pending]
        if not own:
            raise InputError(f"{self._name}/{name} is not waiting") if self._find(name) else self._missing(name)
        since, priority = max(member.pod.place_in_line for member in own), min(member.pod.priority for member in own)
        apart = {member.job for member in self._members.values() if member.pod.node or member.held}
        apart.update(member.job for member in own)
        others: dict[str, list[_Member]] = {}
        schedulers = {own[0].pod.scheduler, *self._settings.served_names}
        for member in sorted(self._members.values(), key=lambda member: (member.place_beside(own[0]), member.job)):
            if member.job not in apart and member.queue == own[0].queue and member.pod.scheduler in schedulers:
                others.setdefault(member.job, []).append(member)
        ranks = {job: min(member.pod.priority for member in members) for job, members in others.items()}
        equals = [members for job, members in others.items() if ranks[job] == priority]
        edits: list[Edit] = []
        for members in equals:  # Those that stepped back before move on too, or they would pass these.
            place = members[0].place_beside(own[0])
            if place < since + _STEP * 1.5 and (edits or place <= since):
                since += _STEP
                noted = {keys.IN_LINE_SINCE: f"{since:.6f}"}
                edits += [Edit(members[0].job, target, noted) for target in self._targets(members)]
        return edits, [job for job in others if ranks[job] > priority]

    def _missing(self, name: str) -> InputError:
        return InputError(f"{self._controllers_called(name)[0].kind} {self._name}/{name} has no pods that wait")
